//! Moves rows from the inboxes into the target's existing tables.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Diagnostic, Error, LoadCounts, Mode, Result};

use crate::connect::{Session, Steps};
use crate::load_plan::PostgresLoadPlan;
use crate::locks::SET_SHORT_LOCK_TIMEOUT;
use crate::target_state::{ExistingTable, InboundKey, ReversibleStatement};
use crate::transfer::{Operation, Transfer};
use crate::{number_array, qualified};

/// From these sizes on, truncating a table and rebuilding its indexes is faster than changing it row by row.
const MIN_ROWS_TO_REBUILD: u64 = 5_000;
const MIN_BYTES_TO_REBUILD: u64 = 512 << 10;
/// Rebuilding takes locks, and a server's lock table holds only a few thousand.
const MAX_TABLES_TO_REBUILD: usize = 200;

pub struct TableFiller<'a> {
    load_plan: &'a PostgresLoadPlan,
    /// A second session, which reads inboxes while the committing session writes.
    inbox_reader: &'a Session,
    rows: &'a [u64],
    mode: Mode,
    /// Foreign keys that are dropped, and added again at the end.
    recreated_keys: Vec<&'a ReversibleStatement>,
    /// The remaining foreign keys between the tables, as the indexes of the child and the parent.
    kept_keys: Vec<(usize, usize)>,
    /// Tables that `replace` must change row by row, because rows that are not deleted refer to them.
    row_by_row: HashSet<usize>,
    truncated: HashSet<usize>,
}

/// The table's index, the operation, and its SQL.
type Statement = (usize, Operation, String);
/// The row count of each operation on each table.
type RowCounts = HashMap<(usize, Operation), u64>;

impl<'a> TableFiller<'a> {
    pub fn new(load_plan: &'a PostgresLoadPlan, inbox_reader: &'a Session, rows: &'a [u64]) -> Self {
        let tables = &load_plan.target_state.tables;
        let mode = load_plan.schema_plan.work.options.mode;
        let index_by_oid: HashMap<u32, usize> = tables.iter().map(|existing| existing.relation.oid).zip(0..).collect();
        // A table with no key rejects DELETE if it is in a publication, so it is truncated whatever its size.
        let is_large = |existing: &ExistingTable| {
            rows[existing.load] >= MIN_ROWS_TO_REBUILD
                || existing.properties.bytes >= MIN_BYTES_TO_REBUILD
                || existing.table.primary_key.is_none()
        };
        let is_worth_rebuilding = |existing: &ExistingTable| match mode {
            Mode::Merge => rows[existing.load] >= MIN_ROWS_TO_REBUILD.max(existing.properties.rows / 2),
            mode => !mode.adds() && is_large(existing),
        };
        let mut large: Vec<usize> = (0..tables.len())
            .filter(|&index| tables[index].properties.is_owned && is_worth_rebuilding(&tables[index]))
            .collect();
        large.sort_by_key(|&index| std::cmp::Reverse(rows[tables[index].load]));
        large.truncate(MAX_TABLES_TO_REBUILD);
        let mut recreated_keys = Vec::new();
        let mut kept_keys = Vec::new();
        let mut row_by_row = HashSet::new();
        let mut referenced = HashSet::new();
        for InboundKey { child, parent, recreate, .. } in &load_plan.target_state.keys {
            let Some(&parent) = index_by_oid.get(parent) else { continue };
            let is_worth_recreating = |child: usize| {
                [child, parent].iter().all(|&index| tables[index].properties.is_owned)
                    && (large.contains(&child) || large.contains(&parent))
            };
            match (index_by_oid.get(child).copied(), recreate) {
                (Some(child), Some(recreate))
                    if is_worth_recreating(child) && recreated_keys.len() < 2 * MAX_TABLES_TO_REBUILD =>
                {
                    recreated_keys.push(recreate);
                    continue;
                }
                (Some(child), _) => kept_keys.push((child, parent)),
                (None, _) => row_by_row.extend((mode == Mode::Replace).then_some(parent)),
            }
            referenced.insert(parent);
        }
        while let Some(&(_, parent)) =
            kept_keys.iter().find(|(child, parent)| row_by_row.contains(child) && !row_by_row.contains(parent))
        {
            row_by_row.insert(parent);
        }
        // A merge never truncates, because a reader with an older snapshot would not see the unchanged rows.
        let truncated = large.into_iter().filter(|index| !referenced.contains(index) && !mode.adds()).collect();
        Self { load_plan, inbox_reader, rows, mode, recreated_keys, kept_keys, row_by_row, truncated }
    }

    fn tables(&self) -> &'a [ExistingTable] {
        &self.load_plan.target_state.tables
    }

    /// The statements that disable and restore triggers, rules and anything else that would change or reject the rows.
    fn suspensions(&self) -> Vec<ReversibleStatement> {
        let mut suspensions: Vec<ReversibleStatement> =
            self.tables().iter().flat_map(|existing| existing.properties.suspensions.clone()).collect();
        for (index, existing) in
            self.tables().iter().enumerate().filter(|(index, _)| self.mode.updates() || self.row_by_row.contains(index))
        {
            let transfer = self.transfer(index);
            let name = qualified(&existing.table.name);
            let identities = existing.relation.columns.iter().filter(|attribute| attribute.is_always_identity);
            for column in identities.filter(|attribute| !transfer.is_key(&attribute.name)) {
                let set = |clause| format!("ALTER TABLE {name} ALTER {} SET GENERATED {clause}", quote(&column.name));
                suspensions.push((set("BY DEFAULT"), set("ALWAYS")));
            }
        }
        suspensions
    }

    pub async fn lock_and_disable_triggers(&self, session: &Session) -> Result<()> {
        let lock = |(index, existing): (usize, &ExistingTable)| {
            let clause = if self.truncated.contains(&index) {
                "ACCESS EXCLUSIVE"
            } else if existing.has_right("UPDATE") || existing.has_right("DELETE") {
                "EXCLUSIVE"
            } else {
                "ROW EXCLUSIVE"
            };
            (format!("lock {}", existing.table.name), format!("LOCK {} IN {clause} MODE", existing.rows()))
        };
        lock_all(
            session,
            self.load_plan.rebuild.locks().into_iter().chain(self.tables().iter().enumerate().map(lock)).collect(),
        )
        .await?;
        self.load_plan.target_state.confirm(session).await?;
        if self.mode == Mode::Create {
            let has_rows = self.load_plan.target_state.have_rows(session).await?;
            if let Some((existing, _)) = self.tables().iter().zip(has_rows).find(|(_, holds_rows)| *holds_rows) {
                return Err(Diagnostic::holds_rows(&existing.table.name).into());
            }
        }
        session
            .run_for("suspend the target's triggers", self.suspensions().into_iter().map(|(disable, _)| disable))
            .await
    }

    pub async fn restore_triggers(&self, session: &Session) -> Result<()> {
        session
            .run_for("restore the target's triggers", self.suspensions().into_iter().map(|(_, restore)| restore))
            .await
    }

    pub async fn fill(&self, session: &Session, tallies: &mut [LoadCounts]) -> Result<()> {
        if self.tables().is_empty() {
            return Ok(());
        }
        let changes_before = self.outside_changes(session).await?;
        let mut counts = RowCounts::new();
        let truncated = || self.truncated.iter().map(|&index| &self.tables()[index]);
        let rebuilt: Vec<&ReversibleStatement> = truncated()
            .flat_map(|existing| &existing.properties.indexes)
            .chain(self.recreated_keys.iter().copied())
            .collect();
        let emptied = truncated().map(|existing| format!("TRUNCATE {}", existing.rows()));
        session
            .run_for("empty the target's tables", rebuilt.iter().rev().map(|(drop, _)| drop.clone()).chain(emptied))
            .await?;
        session.run("SET CONSTRAINTS ALL DEFERRED").await?;

        let groups = self.groups();
        if self.mode == Mode::Replace {
            for group in groups.iter().rev() {
                let emptied =
                    group.iter().filter(|index| !self.row_by_row.contains(index) && !self.truncated.contains(index));
                let steps = emptied
                    .map(|&index| (index, Operation::Delete, format!("DELETE FROM {}", self.tables()[index].rows())));
                self.execute(session, steps.collect(), &mut counts).await?;
            }
        }
        self.load(session, self.row_by_row.clone(), &mut counts).await?;
        for group in &groups {
            let tables = group.iter().copied().filter(|index| !self.row_by_row.contains(index));
            self.load(session, tables.collect(), &mut counts).await?;
        }
        session.run_for("check the target's constraints", ["SET CONSTRAINTS ALL IMMEDIATE".into()]).await?;
        session.run_for("rebuild the target's keys", rebuilt.iter().map(|(_, create)| create.clone())).await?;

        let changes_after = self.outside_changes(session).await?;
        let changed = changes_after.iter().zip(&changes_before).position(|(after, before)| after != before);
        if let Some(key) = changed.and_then(|position| self.load_plan.target_state.outside_keys().nth(position)) {
            let message = format!(
                "the run would change rows of {}, which is outside the flow, through its foreign key",
                key.child_name
            );
            return Err(Error::new(message, "add that table to the flow, or empty it"));
        }
        for (index, existing) in self.tables().iter().enumerate() {
            let rows = self.rows[existing.load];
            let count = |operation| counts.get(&(index, operation)).copied();
            let inserted = count(Operation::Insert).or(count(Operation::Upsert)).unwrap_or(0);
            let matched = count(Operation::Count).unwrap_or(rows.saturating_sub(inserted));
            if inserted != rows && !self.mode.adds() && !self.row_by_row.contains(&index) {
                return Err(Error::internal(format_args!("{} took {inserted} of {rows} rows", existing.table.name)));
            }
            tallies[existing.load] = self.mode.count_outcome(rows, matched);
        }
        Ok(())
    }

    /// The number of rows that this transaction has changed in each table outside the flow that refers to a loaded
    /// table.
    async fn outside_changes(&self, session: &Session) -> Result<Vec<u64>> {
        let oids = number_array(self.load_plan.target_state.outside_keys().map(|key| key.child));
        let query = format!(
            "SELECT to_json(array(
                SELECT (SELECT sum(pg_stat_get_xact_tuples_updated(part) + pg_stat_get_xact_tuples_deleted(part))
                        FROM (SELECT relid::oid FROM pg_partition_tree(root) UNION SELECT root) parts(part))
                FROM unnest({oids}::oid[]) root))"
        );
        session.json(&query).await
    }

    /// Groups the tables so that parents precede their children. The last group has the tables that are in a cycle or
    /// depend on one.
    fn groups(&self) -> Vec<Vec<usize>> {
        let count = self.tables().len();
        let mut parents = vec![0; count];
        let mut children = vec![Vec::new(); count];
        for &(child, parent) in self.kept_keys.iter().filter(|(child, parent)| child != parent) {
            parents[child] += 1;
            children[parent].push(child);
        }
        let mut ready: Vec<usize> = (0..count).filter(|&index| parents[index] == 0).collect();
        let mut groups: Vec<_> = Vec::new();
        while let Some(index) = ready.pop() {
            groups.push(vec![index]);
            for &child in &children[index] {
                parents[child] -= 1;
                ready.extend((parents[child] == 0).then_some(child));
            }
        }
        groups.push((0..count).filter(|&index| parents[index] > 0).collect());
        groups
    }

    fn transfer(&self, index: usize) -> Transfer<'a> {
        let matches_rows = self.mode.adds() || self.row_by_row.contains(&index);
        Transfer::new(&self.load_plan.schema_plan, &self.tables()[index], matches_rows)
    }

    /// Whether some of these tables refer to one another, or to themselves.
    fn have_mutual_keys(&self, tables: &HashSet<usize>) -> bool {
        self.kept_keys.iter().any(|(child, parent)| tables.contains(child) && tables.contains(parent))
    }

    async fn load(&self, session: &Session, tables: HashSet<usize>, counts: &mut RowCounts) -> Result<()> {
        let mut steps = Vec::new();
        let have_mutual_keys = self.have_mutual_keys(&tables);
        for index in tables {
            let transfer = self.transfer(index);
            let is_row_by_row = self.row_by_row.contains(&index);
            if self.truncated.contains(&index)
                && !have_mutual_keys
                && self.rows[self.tables()[index].load] >= MIN_ROWS_TO_REBUILD
            {
                let copied = transfer.copy_from_inbox(session, self.inbox_reader).await;
                if let Some(rows) = copied.map_err(|error| error.in_table(&self.tables()[index].table.name))? {
                    counts.insert((index, Operation::Insert), rows);
                    continue;
                }
            }
            let operations = match transfer.upsert().filter(|_| self.mode == Mode::Merge && !have_mutual_keys) {
                Some(upsert) => vec![(Operation::Upsert, Some(upsert))],
                None => vec![
                    (Operation::Delete, is_row_by_row.then(|| transfer.delete_missing())),
                    (
                        Operation::Update,
                        transfer.update(is_row_by_row).filter(|_| self.mode.updates() || is_row_by_row),
                    ),
                    (Operation::Insert, (self.mode != Mode::Update).then(|| transfer.insert_new())),
                    (Operation::Count, (self.mode == Mode::Update).then(|| transfer.count_matches())),
                ],
            };
            steps.extend(operations.into_iter().filter_map(|(operation, sql)| Some((index, operation, sql?))));
        }
        self.execute(session, steps, counts).await
    }

    /// Statements on tables that refer to one another run as one statement, so that keys are checked only at its end.
    async fn execute(&self, session: &Session, mut steps: Vec<Statement>, counts: &mut RowCounts) -> Result<()> {
        steps.sort();
        let needs_one_statement =
            steps.len() > 1 && self.have_mutual_keys(&steps.iter().map(|(index, ..)| *index).collect());
        let (together, alone): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|(_, operation, _)| needs_one_statement && *operation != Operation::Count);
        if !together.is_empty() {
            let part = |((.., sql), n): (&Statement, usize)| {
                (format!("s{n} AS ({sql} RETURNING 1)"), format!("(SELECT count(*) FROM s{n})"))
            };
            let (parts, results): (Vec<_>, Vec<_>) = together.iter().zip(0..).map(part).unzip();
            let query = format!("WITH {} SELECT to_json(ARRAY[{}])", parts.join(", "), results.join(", "));
            let results: Vec<u64> = session.json(&query).await?;
            counts.extend(together.iter().map(|(index, operation, _)| (*index, *operation)).zip(results));
        }
        for (index, operation, sql) in alone {
            let count = if operation >= Operation::Upsert {
                session.json(&sql).await
            } else {
                session.execute_on_values(&sql).await
            };
            counts.insert((index, operation), count.map_err(|error| error.in_table(&self.tables()[index].table.name))?);
        }
        Ok(())
    }
}

/// Locks all the tables. It waits long for a table only while it holds no other lock, because the server might abort
/// another user's transaction to break a deadlock.
async fn lock_all(session: &Session, mut locks: Steps) -> Result<()> {
    const MAX_ATTEMPTS: usize = 20;
    let lock_timeout: String = session.json("SELECT to_json(current_setting('lock_timeout'))").await?;
    if locks.len() > 1 {
        for _ in 0..MAX_ATTEMPTS {
            session.run("SAVEPOINT unlocked").await?;
            session.run_all(locks[..1].to_vec()).await?;
            session.run(SET_SHORT_LOCK_TIMEOUT).await?;
            let outcomes: Vec<_> = session.run_each(locks[1..].to_vec()).collect().await;
            let Some(busy) = outcomes.iter().position(|(_, outcome)| outcome.is_err()) else {
                return session
                    .run(&format!("RELEASE unlocked; SET LOCAL lock_timeout = {}", literal(&lock_timeout)))
                    .await;
            };
            session.run("ROLLBACK TO unlocked; RELEASE unlocked").await?;
            locks.swap(0, busy + 1);
        }
    }
    session.run_all(locks).await
}
