//! Commits table by table, for systems that have no transaction over several tables.

use async_trait::async_trait;

use super::Action;
use crate::error::fail_on_blocking;
use crate::{CommitOutcome, Diagnostic, Error, Load, Mode, Receipt, Result, failpoint, total_rows};

/// How one table will be written. `details` holds what is specific to the system.
#[derive(Clone)]
pub struct Placement<Details> {
    /// The load, with the target system's names and types.
    pub load: Load,
    pub action: Action,
    pub mask_record: Option<String>,
    pub system_plan: Details,
}

/// A placement for each load, and the errors and warnings from inspecting the target.
pub type Inspection<Details> = (Vec<Placement<Details>>, Vec<Diagnostic>);

/// The steps of a table-by-table commit. `index` is the table's position among the run's loads.
#[async_trait]
pub trait TableByTable: Sync {
    type SystemPlan: Send + Sync;

    /// Fails if another run may have acquired the target's lock.
    async fn confirm_lock(&self) -> Result<()>;

    /// Inspects the current state of the target.
    async fn inspect(&self) -> Result<Inspection<Self::SystemPlan>>;

    /// Does the steps for a table that can fail and that can be done before any table is changed.
    async fn prepare_commit(&self, _index: usize, _placement: &Placement<Self::SystemPlan>) -> Result<()> {
        Ok(())
    }

    /// Creates the table atomically. Fails if the name is already in use.
    async fn create(&self, index: usize, placement: &Placement<Self::SystemPlan>) -> Result<()>;

    /// Completes the table's action. Returns how many of the new rows were already in the table.
    async fn fill(&self, index: usize, placement: &Placement<Self::SystemPlan>) -> Result<u64>;

    /// Drops a table that [`Self::create`] created.
    async fn undo_create(&self, index: usize, placement: &Placement<Self::SystemPlan>) -> Result<()>;
}

/// `prepared` has the placements for which the rows were staged.
pub async fn commit_table_by_table<System: TableByTable>(
    system: &System,
    prepared: &[Placement<System::SystemPlan>],
    mode: Mode,
    receipts: &[Vec<Receipt>],
) -> Result<CommitOutcome> {
    failpoint("committing")?;
    system.confirm_lock().await?;
    let (placements, diagnostics) = system.inspect().await?;
    fail_on_blocking(diagnostics)?;
    if let Some((changed, _)) = placements.iter().zip(prepared).find(|(now, before)| now.action != before.action) {
        let verb = if changed.action == Action::Create { "dropped" } else { "created" };
        let message =
            format!("the target's table {} was {verb} by someone else during the run", changed.load.table.name);
        return Err(Error::new(message, "nothing was changed, so run again"));
    }
    for (index, placement) in placements.iter().enumerate() {
        system.prepare_commit(index, placement).await.map_err(|error| error.in_table(&placement.load.table.name))?;
    }
    system.confirm_lock().await?;
    // New tables go first, because they can be dropped again if a later table fails.
    let mut order: Vec<_> = placements.iter().enumerate().collect();
    order.sort_by_key(|(_, placement)| placement.action != Action::Create);
    let mut created = Vec::new();
    let mut tallies = vec![Default::default(); placements.len()];
    for (index, placement) in order {
        let published = async {
            if placement.action == Action::Create {
                system.create(index, placement).await?;
                created.push(index);
            }
            system.fill(index, placement).await
        };
        match published.await {
            Ok(matched) => tallies[index] = mode.count_outcome(total_rows(&receipts[index]), matched),
            Err(error) => {
                for index in created {
                    system.undo_create(index, &placements[index]).await.ok();
                }
                let mut error = error.in_table(&placement.load.table.name);
                if placement.action != Action::Create {
                    error.message +=
                        "; this table may be partly written, and so may others that the target already had";
                }
                return Err(error);
            }
        }
    }
    Ok(CommitOutcome { load_counts: tallies, warnings: Vec::new() })
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures::executor::block_on;

    use super::*;
    use crate::Table;

    /// Records each step, and fails the one that `failing` names.
    struct Recorder {
        actions_at_commit: Vec<Action>,
        failing: &'static str,
        steps: Mutex<Vec<String>>,
    }

    impl Recorder {
        fn step(&self, step: String) -> Result<()> {
            let fails = step == self.failing;
            self.steps.lock().unwrap().push(step);
            if fails { Err(Error::new("refused", "")) } else { Ok(()) }
        }
    }

    fn placements(actions: &[Action]) -> Vec<Placement<()>> {
        let placement =
            |&action| Placement { load: Load::of(Table::default()), action, mask_record: None, system_plan: () };
        actions.iter().map(placement).collect()
    }

    #[async_trait]
    impl TableByTable for Recorder {
        type SystemPlan = ();

        async fn confirm_lock(&self) -> Result<()> {
            if self.failing == "lock" { Err(Error::new("lost", "")) } else { Ok(()) }
        }

        async fn inspect(&self) -> Result<Inspection<()>> {
            Ok((placements(&self.actions_at_commit), Vec::new()))
        }

        async fn create(&self, index: usize, _: &Placement<()>) -> Result<()> {
            self.step(format!("create {index}"))
        }

        async fn fill(&self, index: usize, _: &Placement<()>) -> Result<u64> {
            self.step(format!("fill {index}")).map(|()| 0)
        }

        async fn undo_create(&self, index: usize, _: &Placement<()>) -> Result<()> {
            self.step(format!("undo {index}"))
        }
    }

    const PREPARED: [Action; 3] = [Action::Add, Action::Create, Action::Create];

    fn steps(actions_at_commit: [Action; 3], failing: &'static str) -> (bool, String) {
        let system = Recorder { actions_at_commit: actions_at_commit.into(), failing, steps: Mutex::default() };
        let receipts = vec![Vec::new(); 3];
        let outcome = block_on(commit_table_by_table(&system, &placements(&PREPARED), Mode::Append, &receipts));
        (outcome.is_ok(), system.steps.into_inner().unwrap().join(", "))
    }

    #[test]
    fn new_tables_go_first_and_only_created_tables_are_dropped_on_failure() {
        assert_eq!(steps(PREPARED, ""), (true, "create 1, fill 1, create 2, fill 2, fill 0".into()));
        assert_eq!(steps(PREPARED, "create 2"), (false, "create 1, fill 1, create 2, undo 1".into()));
        assert_eq!(steps(PREPARED, "fill 2"), (false, "create 1, fill 1, create 2, fill 2, undo 1, undo 2".into()));
    }

    #[test]
    fn nothing_is_written_without_the_lock_or_after_a_concurrent_create_or_drop() {
        assert_eq!(steps(PREPARED, "lock"), (false, String::new()));
        assert_eq!(steps([Action::Add, Action::Create, Action::Add], ""), (false, String::new()));
        assert_eq!(steps([Action::Create; 3], ""), (false, String::new()));
    }
}
