//! Removes an archive's selected rows from the source.

mod eraser;
mod holds;
mod reused_keys;
mod scope;
mod stages;
mod triggers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use eraser::Eraser;
pub(crate) use reused_keys::find_reused_keys;
use scope::{PIECE_ROWS, Piece, Scope};
use serde::Serialize;
use stages::Stages;
use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Batches, Budget, Endpoint, Error, Outage, RowSet, failpoint};
use veilflow_planner::{Flow, Purpose};

use crate::{Job, Options, Progress, RunError, open_archive};

/// How often the tables of a cycle are gone through in pieces, before what is left goes at once.
const ROUNDS: usize = 4;
/// How long one transaction is tried for, while others hold locks on its rows.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct Receipt {
    pub format_version: u32,
    /// `done`, or `counted` if nothing was to be deleted yet.
    pub status: &'static str,
    pub source: String,
    pub tables: Vec<Fates>,
}

/// What became of a table's selected rows.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Fates {
    pub name: String,
    pub selected: u64,
    pub deleted: u64,
    pub not_found: u64,
    pub changed: u64,
    pub parent_changed: u64,
    pub still_referenced: u64,
}

/// Unless `is_confirmed`, it only counts. It can be stopped at any time, and run again.
pub async fn delete(
    flow: Flow,
    archive: &str,
    is_confirmed: bool,
    options: Options,
    progress: &dyn Progress,
    cancel: &CancellationToken,
) -> Result<Receipt, RunError> {
    let environment = veilflow_connectors::Environment { folder: Default::default(), ..flow.environment().clone() };
    let archive = open_archive(archive, &environment, &options).await.map_err(RunError::refused)?;
    let (endpoint, budget) = (flow.source(), options.budget());
    let job = Job::plan(flow, Purpose::Preview, options).await?;
    let scope = Scope::new(job.current_plan(), &archive, budget).await?;
    let source = job.current_plan().source_label();
    // Its snapshot would keep a database from forgetting the rows, or even from deleting them.
    drop(job);
    let endpoint = endpoint.ok_or_else(|| Error::internal("a flow with no source was planned"))?;
    let stages = Stages::open(&*endpoint, &scope).await.map_err(RunError::refused)?;
    progress
        .started(&scope.tables.iter().map(|doomed| (doomed.table.name.to_string(), doomed.rows)).collect::<Vec<_>>());
    let tables = (scope.tables.iter())
        .map(|doomed| Fates { name: doomed.table.name.to_string(), selected: doomed.rows, ..Fates::default() })
        .collect();
    let held = Arc::default();
    let mut deletion = Deletion { endpoint: &*endpoint, scope: &scope, tables, held, progress, budget, passes: 0 };
    let done = cancel.run_until_cancelled(deletion.run(stages, is_confirmed)).await;
    let done = done.unwrap_or_else(|| Err(Error::new("the delete was interrupted", "run it again")));
    done.map_err(|error| if is_confirmed { deletion.with_what_is_gone(error) } else { error })?;
    Ok(Receipt {
        format_version: 1,
        status: if is_confirmed { "done" } else { "counted" },
        source,
        tables: deletion.tables,
    })
}

struct Deletion<'a> {
    endpoint: &'a dyn Endpoint,
    scope: &'a Scope,
    tables: Vec<Fates>,
    /// The numbers of the rows that stay with a changed parent.
    held: Arc<RowSet>,
    progress: &'a dyn Progress,
    budget: Budget,
    passes: usize,
}

impl<'a> Deletion<'a> {
    async fn run(&mut self, mut stages: Stages<'a>, is_confirmed: bool) -> Result<(), Error> {
        if is_confirmed {
            stages.check_rights().await?;
        }
        self.held = holds::held_by_changes(&mut stages, self.budget).await?.into();
        let mut eraser = Eraser::new(stages);
        for (group, is_cycle) in self.scope.children_first() {
            let is_large = group.iter().map(|&table| self.tables[table].selected).sum::<u64>() > PIECE_ROWS as u64;
            let rounds = match (is_confirmed, is_cycle) {
                (true, false) => 1,
                (true, true) if is_large => ROUNDS,
                _ => 0,
            };
            for &table in std::iter::repeat_n(&group, rounds).flatten() {
                eraser = self.in_pieces(eraser, table, !is_cycle).await?;
            }
            if is_cycle || !is_confirmed {
                let rows = || group.iter().map(|&table| (table, self.rows(table))).collect();
                let all;
                (eraser, all) = self.pass(eraser, rows, is_confirmed).await?;
                for (table, fates) in group.iter().zip(all) {
                    let sum = &mut self.tables[*table];
                    // What the rounds have deleted is not found now.
                    let not_found = fates.not_found.saturating_sub(sum.deleted);
                    let deleted = sum.deleted + fates.deleted;
                    *sum = Fates { name: sum.name.clone(), selected: sum.selected, not_found, deleted, ..fates };
                    self.progress.advanced(*table, fates.selected);
                }
            }
            for &table in &group {
                self.tables[table].parent_changed = self.held.range_cardinality(self.scope.tables[table].numbers());
                self.progress.advanced(table, self.tables[table].parent_changed);
                self.progress.written(table);
            }
        }
        eraser.stages.editor.clear().await
    }

    fn rows(&self, table: usize) -> Batches {
        let held = self.held.clone();
        self.scope.tables[table].read(move |number| !held.contains(number))
    }

    /// It is tried again after a wait for a lock, and on a new connection if its own is lost. So the eraser that it
    /// returns may be another.
    async fn pass(
        &self,
        mut eraser: Eraser<'a>,
        rows: impl Fn() -> Vec<(usize, Batches)>,
        deletes: bool,
    ) -> Result<(Eraser<'a>, Vec<Fates>), Error> {
        let start = Instant::now();
        let mut tries = 0..3;
        loop {
            match eraser.pass(rows(), deletes).await {
                Err(error) if error.outage == Some(Outage::Locked) && start.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(500)).await
                }
                // A count rests on the stages of its earlier passes.
                Err(error) if error.is_transient && deletes && tries.next().is_some() => {
                    // It holds the lock that the next one needs.
                    drop(eraser);
                    eraser = Eraser::new(Stages::open(self.endpoint, self.scope).await?);
                }
                outcome => return outcome.map(|fates| (eraser, fates)),
            }
        }
    }

    async fn in_pieces(&mut self, mut eraser: Eraser<'a>, table: usize, is_last: bool) -> Result<Eraser<'a>, Error> {
        let mut batches = self.rows(table);
        while let Some(piece) = Piece::next(&mut batches, self.budget).await? {
            let fates;
            (eraser, fates) = self.pass(eraser, || vec![(table, piece.batches())], true).await?;
            let fates = &fates[0];
            let sum = &mut self.tables[table];
            sum.deleted += fates.deleted;
            if is_last {
                sum.not_found += fates.not_found;
                sum.changed += fates.changed;
                sum.still_referenced += fates.still_referenced;
                self.progress.advanced(table, fates.selected);
            }
            self.passes += 1;
            failpoint(format_args!("deleted:{}", self.passes))?;
        }
        Ok(eraser)
    }

    fn with_what_is_gone(&self, error: Error) -> Error {
        let gone = self.tables.iter().filter(|fates| fates.deleted > 0);
        let gone: Vec<String> = gone.map(|fates| format!("{} rows of {}", fates.deleted, fates.name)).collect();
        let doubt = if error.is_transient { ", unless the transaction under way was committed" } else { "" };
        if gone.is_empty() {
            return Error { message: format!("{error}; no row was deleted{doubt}"), ..error };
        }
        let message = format!("{error}; {} had been deleted by then, and no others{doubt}", gone.join(", "));
        let next =
            "The archive has those rows. The same command goes on from here, and `veilflow restore` brings them back";
        Error { message, help: format!("{}. {next}", error.help), ..error }
    }
}
