//! Runs the chunks of all tables, a bounded number at once, and seals each table as its last chunk ends.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Error, Receipt, failpoint};
use veilflow_planner::Plan;

use crate::RunError;
use crate::cluster::Remote;
use crate::delivery::Receipts;
use crate::session::Runnable;
use crate::write::{WritePlanner, write_chunk};

/// Before each further try of a step whose connection failed.
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// Its scheduler runs as many of them as its executors have cores.
const QUEUED_IN_A_CLUSTER: usize = 512;

#[derive(Clone, Copy)]
enum Task {
    Write { table: usize, chunk: usize },
    Seal { table: usize },
}

type Tasks = JoinSet<Result<(Task, Vec<Receipt>), Error>>;

/// When this returns, no work is left running.
pub async fn write_tables(
    plan: &Plan,
    run: WritePlanner,
    remote: Option<Arc<dyn Remote>>,
    workers: usize,
    cancel: &CancellationToken,
) -> Result<Receipts, RunError> {
    let mut tasks = JoinSet::new();
    let outcome = cancel.run_until_cancelled(drive(plan, run, remote, workers, &mut tasks)).await;
    tasks.shutdown().await;
    Ok(outcome.ok_or(RunError::Cancelled)??)
}

async fn with_retries<F: Future<Output = Result<Vec<Receipt>, Error>>>(write: impl Fn() -> F) -> F::Output {
    for pause in PAUSES {
        match write().await {
            Err(error) if error.is_transient => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
    }
    write().await
}

async fn drive(
    plan: &Plan,
    run: WritePlanner,
    remote: Option<Arc<dyn Remote>>,
    workers: usize,
    tasks: &mut Tasks,
) -> Result<Receipts, Error> {
    let workers = if remote.is_some() { QUEUED_IN_A_CLUSTER } else { workers };
    // The largest table goes first, so that its keys are built while the others load.
    let mut order: Vec<usize> = (0..plan.tables.len()).collect();
    order.sort_by_key(|&table| Reverse(plan.tables[table].estimated_rows()));
    let mut unwritten: Vec<usize> = plan.tables.iter().map(|table| table.chunks().len()).collect();
    let mut queue: VecDeque<Task> = order
        .into_iter()
        .flat_map(|table| (0..unwritten[table]).map(move |chunk| Task::Write { table, chunk }))
        .collect();
    let mut receipts: Receipts = unwritten.iter().map(|&chunks| vec![Vec::new(); chunks]).collect();
    let mut physical = None::<(usize, Runnable)>;
    let mut written = 0;
    let mut writing = 0;
    loop {
        // Sealing is the target's work and holds no rows, so it goes on beside the workers.
        while let Some(step) = queue
            .pop_front_if(|next| tasks.len() < 2 * workers && (writing < workers || matches!(next, Task::Seal { .. })))
        {
            writing += usize::from(matches!(step, Task::Write { .. }));
            match step {
                Task::Write { table, chunk }
                    if let Some(earlier) = run.delivery.reused.get(&(table, chunk)).cloned() =>
                {
                    run.progress.advanced(table, earlier.first().map_or(0, |receipt| receipt.rows));
                    tasks.spawn(std::future::ready(Ok((step, earlier))))
                }
                Task::Write { table, chunk } if let Some(remote) = remote.clone() => {
                    tasks.spawn(async move { Ok((step, with_retries(|| remote.write_chunk(table, chunk)).await?)) })
                }
                Task::Write { table, chunk } => {
                    let runnable = match physical.take().filter(|(planned_table, _)| *planned_table == table) {
                        Some((_, runnable)) => runnable,
                        None => {
                            Runnable::new(
                                plan.tables[table].logical_plan(table, String::new()),
                                vec![Arc::new(run.clone())],
                            )
                            .await?
                        }
                    };
                    physical = Some((table, runnable.clone()));
                    tasks.spawn(async move { Ok((step, with_retries(|| write_chunk(runnable.clone(), chunk)).await?)) })
                }
                Task::Seal { table } => {
                    let delivery = run.delivery.clone();
                    tasks.spawn(async move { delivery.seal(table).await.map(|()| (step, Vec::new())) })
                }
            };
        }
        let Some(done) = tasks.join_next().await else { return Ok(receipts) };
        if let (Task::Write { table, chunk }, receipt) = done?? {
            (writing, written) = (writing - 1, written + 1);
            failpoint(format_args!("chunk:{written}"))?;
            receipts[table][chunk] = receipt;
            unwritten[table] -= 1;
            if unwritten[table] == 0 {
                run.progress.written(table);
                queue.push_front(Task::Seal { table });
            }
        }
    }
}
