//! Removes an archive's selected rows from the source.

mod eraser;
mod scope;

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Endpoint, Error, failpoint};
use veilflow_planner::{Flow, Purpose};

use crate::{Job, Options, Progress, RunError, open_archive};
use eraser::Eraser;
use scope::{Doomed, Scope};

/// The most rows that one transaction deletes, unless they refer to one another in a ring.
const PIECE_ROWS: usize = 100_000;
/// How often the tables of a cycle are gone through in pieces, before what is left goes at once.
const ROUNDS: usize = 4;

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
    let scope = Scope::new(&job.plan, &archive, budget).await.map_err(RunError::Refused)?;
    let source = job.planner.source_label();
    // Its snapshot would keep a database from forgetting the rows, or even from deleting them.
    drop(job);
    let endpoint = endpoint.ok_or_else(|| Error::internal("a flow with no source was planned"))?;
    let eraser = Eraser::open(&*endpoint, &scope).await.map_err(RunError::refused)?;
    progress.started(&scope.tables.iter().map(|own| (own.table.name.to_string(), own.rows)).collect::<Vec<_>>());
    let tables = (scope.tables.iter())
        .map(|own| Fates { name: own.table.name.to_string(), selected: own.rows, ..Fates::default() })
        .collect();
    let mut deletion = Deletion { eraser, endpoint: &*endpoint, scope: &scope, tables, progress, budget, passes: 0 };
    let done = cancel.run_until_cancelled(deletion.run(is_confirmed)).await;
    let stopped = || Error::new("the delete was interrupted", "run it again: it goes on from where it stopped");
    done.ok_or_else(stopped)??;
    deletion.eraser.close().await?;
    Ok(Receipt {
        format_version: 1,
        status: if is_confirmed { "done" } else { "counted" },
        source,
        tables: deletion.tables,
    })
}

struct Deletion<'a> {
    eraser: Eraser<'a>,
    endpoint: &'a dyn Endpoint,
    scope: &'a Scope,
    tables: Vec<Fates>,
    progress: &'a dyn Progress,
    budget: veilflow_connectors::Budget,
    passes: usize,
}

impl Deletion<'_> {
    async fn run(&mut self, is_confirmed: bool) -> Result<(), Error> {
        for (group, is_cycle) in self.scope.children_first() {
            let is_large = group.iter().map(|&own| self.tables[own].selected).sum::<u64>() > PIECE_ROWS as u64;
            let rounds = if !is_confirmed || is_cycle && !is_large {
                0
            } else if is_cycle {
                ROUNDS
            } else {
                1
            };
            for _ in 0..rounds {
                for &table in &group {
                    self.in_pieces(table, !is_cycle).await?;
                }
            }
            if is_cycle || !is_confirmed {
                let rows = group.iter().map(|&own| (own, self.scope.tables[own].read())).collect();
                for (table, fates) in group.iter().zip(self.eraser.pass(rows, is_confirmed).await?) {
                    let own = &mut self.tables[*table];
                    // What the rounds have deleted is not found now.
                    let (not_found, deleted) =
                        (fates.not_found.saturating_sub(own.deleted), own.deleted + fates.deleted);
                    *own = Fates { name: own.name.clone(), not_found, deleted, ..fates };
                    self.progress.advanced(*table, own.selected);
                }
            }
            group.iter().for_each(|&table| self.progress.written(table));
        }
        Ok(())
    }

    async fn in_pieces(&mut self, table: usize, is_last: bool) -> Result<(), Error> {
        let mut batches = Doomed::read(&self.scope.tables[table]).fuse();
        loop {
            let (mut piece, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rows < PIECE_ROWS
                && bytes < self.budget.working_bytes()
                && let Some(batch) = batches.try_next().await?
            {
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
                piece.push(batch);
            }
            if piece.is_empty() {
                return Ok(());
            }
            let mut tries = 0..3;
            let fates = loop {
                let rows = vec![(table, futures::stream::iter(piece.clone()).map(Ok).boxed())];
                match self.eraser.pass(rows, true).await {
                    Err(error) if error.is_transient && tries.next().is_some() => {
                        self.eraser.reopen(self.endpoint).await?
                    }
                    outcome => break outcome?.remove(0),
                }
            };
            let own = &mut self.tables[table];
            own.deleted += fates.deleted;
            if is_last {
                own.not_found += fates.not_found;
                own.changed += fates.changed;
                own.still_referenced += fates.still_referenced;
                self.progress.advanced(table, fates.selected);
            }
            self.passes += 1;
            failpoint(format_args!("deleted:{}", self.passes))?;
        }
    }
}
