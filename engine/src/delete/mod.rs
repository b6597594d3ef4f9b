//! Removes an archive's selected rows from the source.

mod deleter;
mod restore_rules;
mod retained;
mod reused_keys;
mod scope;
mod scratch;
mod triggers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use deleter::Deleter;
pub(crate) use reused_keys::find_reused_keys;
use scope::{DeleteScope, MAX_TRANSACTION_ROWS, TransactionRows};
use scratch::ScratchTables;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{Batches, Budget, Endpoint, Error, Outage, RowSet, failpoint};
use veilflow_planner::{Flow, Purpose};

use crate::{Job, Options, Progress, RunError, open_archive};

/// How many times the tables of a cycle are processed in small transactions, before one transaction deletes the rest.
const CYCLE_ROUNDS: usize = 4;
/// How long a transaction is retried while other sessions hold locks on its rows.
const LOCK_RETRY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct DeleteReport {
    pub format_version: u32,
    /// `done`, or `counted` for a dry run.
    pub status: &'static str,
    pub source: String,
    pub tables: Vec<TableDeleteCounts>,
}

/// The outcomes for a table's selected rows.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableDeleteCounts {
    pub name: String,
    pub selected: u64,
    pub deleted: u64,
    pub not_found: u64,
    pub changed: u64,
    pub parent_changed: u64,
    pub still_referenced: u64,
}

/// Deletes an archive's selected rows, or only counts them unless `is_confirmed`. It is safe to stop and run again.
pub async fn delete(
    flow: Flow,
    archive: &str,
    is_confirmed: bool,
    options: Options,
    progress: &dyn Progress,
    cancel: &CancellationToken,
) -> Result<DeleteReport, RunError> {
    let environment = veilflow_connectors::Environment { folder: Default::default(), ..flow.environment().clone() };
    let archive = open_archive(archive, &environment, &options).await.map_err(RunError::refused)?;
    let endpoint = flow.source();
    let budget = options.budget();
    let job = Job::plan(flow, Purpose::Preview, options).await?;
    let scope = DeleteScope::new(job.current_plan(), &archive, budget).await?;
    let source = job.current_plan().source_label();
    // The job's snapshot would stop the database from vacuuming the rows, or even from deleting them.
    drop(job);
    let endpoint = endpoint.ok_or_else(|| Error::internal("a flow with no source was planned"))?;
    let scratch = ScratchTables::open(&*endpoint, &scope).await.map_err(RunError::refused)?;
    let names_and_rows: Vec<_> =
        scope.tables.iter().map(|selected| (selected.table.name.to_string(), selected.rows)).collect();
    progress.started(&names_and_rows);
    let no_outcomes = |(name, selected)| TableDeleteCounts { name, selected, ..TableDeleteCounts::default() };
    let tables = names_and_rows.into_iter().map(no_outcomes).collect();
    let retained = Arc::default();
    let mut deletion =
        Deletion { endpoint: &*endpoint, scope: &scope, tables, retained, progress, budget, transactions: 0 };
    let outcome = cancel.run_until_cancelled(deletion.run(scratch, is_confirmed)).await;
    let outcome = outcome.unwrap_or_else(|| Err(Error::new("the delete was interrupted", "run it again")));
    outcome.map_err(|error| if is_confirmed { deletion.with_deleted_counts(error) } else { error })?;
    let status = if is_confirmed { "done" } else { "counted" };
    Ok(DeleteReport { format_version: 1, status, source, tables: deletion.tables })
}

struct Deletion<'a> {
    endpoint: &'a dyn Endpoint,
    scope: &'a DeleteScope,
    tables: Vec<TableDeleteCounts>,
    /// The numbers of the rows that are kept because one of their ancestors has changed.
    retained: Arc<RowSet>,
    progress: &'a dyn Progress,
    budget: Budget,
    transactions: usize,
}

impl<'a> Deletion<'a> {
    async fn run(&mut self, mut scratch: ScratchTables<'a>, is_confirmed: bool) -> Result<(), Error> {
        if is_confirmed {
            scratch.check_privileges().await?;
        }
        self.retained = retained::retained_rows(&mut scratch, self.budget).await?.into();
        let mut deleter = Deleter::new(scratch);
        for (group, is_cycle) in self.scope.children_first() {
            let is_large =
                group.iter().map(|&table| self.tables[table].selected).sum::<u64>() > MAX_TRANSACTION_ROWS as u64;
            let rounds = match (is_confirmed, is_cycle) {
                (true, false) => 1,
                (true, true) if is_large => CYCLE_ROUNDS,
                _ => 0,
            };
            for &table in std::iter::repeat_n(&group, rounds).flatten() {
                deleter = self.delete_in_steps(deleter, table, !is_cycle).await?;
            }
            if is_cycle || !is_confirmed {
                let rows = || group.iter().map(|&table| (table, self.rows(table))).collect();
                let group_counts;
                (deleter, group_counts) = self.run_transaction(deleter, rows, is_confirmed).await?;
                for (table, counts) in group.iter().zip(group_counts) {
                    let total = &mut self.tables[*table];
                    // Rows that the earlier rounds deleted are now reported as not found, so they are subtracted.
                    total.not_found = counts.not_found.saturating_sub(total.deleted);
                    total.deleted += counts.deleted;
                    total.changed = counts.changed;
                    total.still_referenced = counts.still_referenced;
                    self.progress.advanced(*table, counts.selected);
                }
            }
            for &table in &group {
                self.tables[table].parent_changed = self.retained.range_cardinality(self.scope.tables[table].numbers());
                self.progress.advanced(table, self.tables[table].parent_changed);
                self.progress.written(table);
            }
        }
        deleter.scratch.editor.clear().await
    }

    fn rows(&self, table: usize) -> Batches {
        let retained = self.retained.clone();
        self.scope.tables[table].read(move |number| !retained.contains(number))
    }

    /// Runs one transaction. Retries after a lock timeout, and reconnects if the connection is lost, so the returned
    /// deleter may be a new one.
    async fn run_transaction(
        &self,
        mut deleter: Deleter<'a>,
        rows: impl Fn() -> Vec<(usize, Batches)>,
        deletes: bool,
    ) -> Result<(Deleter<'a>, Vec<TableDeleteCounts>), Error> {
        let start = Instant::now();
        let mut reconnects = 0..3;
        loop {
            match deleter.run_transaction(rows(), deletes).await {
                Err(error) if error.outage == Some(Outage::Locked) && start.elapsed() < LOCK_RETRY_TIMEOUT => {
                    tokio::time::sleep(Duration::from_millis(500)).await
                }
                // A dry run cannot reconnect, because it depends on the rows staged by its earlier transactions.
                Err(error) if error.is_transient && deletes && reconnects.next().is_some() => {
                    // The old session holds the lock that the new one needs.
                    drop(deleter);
                    deleter = Deleter::new(ScratchTables::open(self.endpoint, self.scope).await?);
                }
                outcome => return outcome.map(|counts| (deleter, counts)),
            }
        }
    }

    async fn delete_in_steps(
        &mut self,
        mut deleter: Deleter<'a>,
        table: usize,
        is_last: bool,
    ) -> Result<Deleter<'a>, Error> {
        let mut batches = self.rows(table);
        while let Some(transaction_rows) = TransactionRows::next(&mut batches, self.budget).await? {
            let counts;
            (deleter, counts) =
                self.run_transaction(deleter, || vec![(table, transaction_rows.batches())], true).await?;
            let counts = &counts[0];
            let total = &mut self.tables[table];
            total.deleted += counts.deleted;
            if is_last {
                total.not_found += counts.not_found;
                total.changed += counts.changed;
                total.still_referenced += counts.still_referenced;
                self.progress.advanced(table, counts.selected);
            }
            self.transactions += 1;
            failpoint(format_args!("deleted:{}", self.transactions))?;
        }
        Ok(deleter)
    }

    fn with_deleted_counts(&self, error: Error) -> Error {
        let deleted = self.tables.iter().filter(|counts| counts.deleted > 0);
        let deleted = deleted.map(|counts| format!("{} rows of {}", counts.deleted, counts.name)).joined(", ");
        let caveat = if error.is_transient { ", unless the last transaction was committed" } else { "" };
        if deleted.is_empty() {
            return Error { message: format!("{error}; no row was deleted{caveat}"), ..error };
        }
        let message = format!("{error}; only {deleted} had been deleted{caveat}");
        let recovery = "The deleted rows are in the archive. Run the same command to continue, \
            or `veilflow restore` to restore them";
        Error { message, help: format!("{}. {recovery}", error.help), ..error }
    }
}
