//! Runs the chunks of all tables, a limited number at once, and seals each table after its last chunk.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Error, Receipt, failpoint};
use veilflow_planner::Plan;

use crate::RunError;
use crate::cluster::RemoteWriter;
use crate::error::unless_cancelled;
use crate::session::PhysicalPlan;
use crate::staging::Receipts;
use crate::write::{WritePlanner, write_chunk};

/// The delay before each retry of a chunk that failed with a transient error.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// The most chunks submitted to a cluster at once. The scheduler runs one on each executor core, and queues the rest.
const MAX_CLUSTER_JOBS: usize = 512;

#[derive(Clone, Copy)]
enum Task {
    Write { table: usize, chunk: usize },
    Seal { table: usize },
}

type Tasks = JoinSet<Result<(Task, Vec<Receipt>), Error>>;

/// Writes and seals all tables. No task is left running when this function returns.
pub async fn write_tables(
    plan: &Plan,
    writer: WritePlanner,
    remote: Option<Arc<dyn RemoteWriter>>,
    workers: usize,
    cancel: &CancellationToken,
) -> Result<Receipts, RunError> {
    let mut tasks = JoinSet::new();
    let outcome = unless_cancelled(cancel, run_tasks(plan, writer, remote, workers, &mut tasks)).await;
    tasks.shutdown().await;
    outcome
}

async fn with_retries<F: Future<Output = Result<Vec<Receipt>, Error>>>(write: impl Fn() -> F) -> F::Output {
    for delay in RETRY_DELAYS {
        match write().await {
            Err(error) if error.is_transient => tokio::time::sleep(delay).await,
            outcome => return outcome,
        }
    }
    write().await
}

async fn run_tasks(
    plan: &Plan,
    writer: WritePlanner,
    remote: Option<Arc<dyn RemoteWriter>>,
    workers: usize,
    tasks: &mut Tasks,
) -> Result<Receipts, Error> {
    let workers = if remote.is_some() { MAX_CLUSTER_JOBS } else { workers };
    // The largest table goes first, so that its keys are built while the others load.
    let mut order: Vec<usize> = (0..plan.tables.len()).collect();
    order.sort_by_key(|&table| Reverse(plan.tables[table].estimated_rows()));
    let mut unwritten: Vec<usize> = plan.tables.iter().map(|table| table.chunks().len()).collect();
    let mut queue: VecDeque<Task> = order
        .into_iter()
        .flat_map(|table| (0..unwritten[table]).map(move |chunk| Task::Write { table, chunk }))
        .collect();
    let mut receipts: Receipts = unwritten.iter().map(|&chunks| vec![Vec::new(); chunks]).collect();
    let mut cached_plan = None::<(usize, PhysicalPlan)>;
    let mut written = 0;
    let mut writing = 0;
    loop {
        // The target does the sealing, which holds no rows in memory here, so a seal does not occupy a worker.
        while let Some(task) = queue
            .pop_front_if(|next| tasks.len() < 2 * workers && (writing < workers || matches!(next, Task::Seal { .. })))
        {
            writing += usize::from(matches!(task, Task::Write { .. }));
            match task {
                Task::Write { table, chunk }
                    if let Some(reused) = writer.staged_targets.reused.get(&(table, chunk)).cloned() =>
                {
                    writer.progress.advanced(table, reused.first().map_or(0, |receipt| receipt.rows));
                    tasks.spawn(std::future::ready(Ok((task, reused))))
                }
                Task::Write { table, chunk } if let Some(remote) = remote.clone() => {
                    tasks.spawn(async move { Ok((task, with_retries(|| remote.write_chunk(table, chunk)).await?)) })
                }
                Task::Write { table, chunk } => {
                    let physical_plan = match cached_plan.take().filter(|(planned_table, _)| *planned_table == table) {
                        Some((_, physical_plan)) => physical_plan,
                        None => {
                            let logical_plan = plan.tables[table].logical_plan(table, String::new());
                            PhysicalPlan::with_extensions(logical_plan, vec![Arc::new(writer.clone())]).await?
                        }
                    };
                    cached_plan = Some((table, physical_plan.clone()));
                    tasks.spawn(
                        async move { Ok((task, with_retries(|| write_chunk(physical_plan.clone(), chunk)).await?)) },
                    )
                }
                Task::Seal { table } => {
                    let staged_targets = writer.staged_targets.clone();
                    tasks.spawn(async move { staged_targets.seal(table).await.map(|()| (task, Vec::new())) })
                }
            };
        }
        let Some(done) = tasks.join_next().await else { return Ok(receipts) };
        if let (Task::Write { table, chunk }, receipt) = done?? {
            writing -= 1;
            written += 1;
            failpoint(format_args!("chunk:{written}"))?;
            receipts[table][chunk] = receipt;
            unwritten[table] -= 1;
            if unwritten[table] == 0 {
                writer.progress.written(table);
                queue.push_front(Task::Seal { table });
            }
        }
    }
}
