//! The executor's side: plans each run once, and writes the chunks that it is sent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{ChunkPlace, Environment, Error, Receipt, Result, RunStamp, failpoint};
use veilflow_planner::{Flow, Goal, Joined, OpenFlow, Plan, Purpose, RunContext};
use veilflow_udfs::Key;

use super::ticket::{Run, Share, Ticket, other_release, outline};
use crate::RunError;
use crate::delivery::deal;
use crate::session::Runnable;

/// A run that sends no chunk for so long is forgotten, and its connections are closed.
const IDLE: Duration = Duration::from_secs(3);

struct Planned {
    plan: Plan,
    tables: Vec<OnceCell<Runnable>>,
}

pub struct Executor {
    key: Key,
    environment: Environment,
    /// Ballista's own has no reactor for sockets.
    runtime: Handle,
    runs: Mutex<HashMap<String, Arc<OnceCell<Planned>>>>,
}

impl Executor {
    pub fn new(key: Key, environment: Environment) -> Self {
        Self { key, environment, runtime: Handle::current(), runs: Mutex::default() }
    }

    pub async fn write_chunk(self: Arc<Self>, ticket: Ticket, chunk: usize) -> Result<Vec<Receipt>> {
        let share = ticket.open(&self.key)?;
        let runtime = self.runtime.clone();
        let id = share.run.id.clone();
        let run = self.runs.lock().unwrap_or_else(PoisonError::into_inner).entry(id.clone()).or_default().clone();
        let executor = self.clone();
        let held = run.clone();
        let write = async move { executor.write(&run, share, chunk).await };
        let written = AbortOnDropHandle::new(runtime.spawn(write)).await;
        runtime.spawn(async move {
            tokio::time::sleep(IDLE).await;
            drop(held);
            self.runs.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, run| Arc::strong_count(run) > 1);
        });
        written?
    }

    async fn plan(&self, run: &Run) -> Result<Planned> {
        if run.version != env!("CARGO_PKG_VERSION") {
            return Err(other_release());
        }
        let flow = Flow::parse(&run.flow, &Environment { folder: run.folder.clone(), ..self.environment.clone() });
        let context = RunContext {
            key: self.key.clone(),
            key_is_random: false,
            budget: run.budget,
            temp_dir: tempfile::env::temp_dir(),
            stamp: RunStamp::default(),
            resumes: false,
            joins: Some(Joined { snapshot_handle: run.snapshot_handle.clone() }),
            open_finder: veilflow_query::open_finder,
        };
        let goal = Goal::new(Purpose::Copy, run.depth);
        // Planning holds what cannot move between threads.
        let planned = tokio::task::spawn_blocking(move || {
            let plan =
                async { OpenFlow::new(flow, Purpose::Copy, context).await.resolve(None).await?.lower(goal).await };
            Handle::current().block_on(plan)
        });
        let plan = planned.await?.map_err(|findings| {
            let help = "give each executor the variables and the files that the flow needs";
            Error::new(format!("an executor cannot plan the flow: {}", RunError::Refused(findings)), help)
        })?;
        Ok(Planned { tables: plan.tables.iter().map(|_| OnceCell::new()).collect(), plan })
    }

    async fn write(&self, run: &OnceCell<Planned>, share: Share, chunk: usize) -> Result<Vec<Receipt>> {
        let Planned { plan, tables } = run.get_or_try_init(|| self.plan(&share.run)).await?;
        let table = share.table;
        let bind = async || {
            if outline(plan, table).await? != share.outline {
                let message = format!("an executor sees {} otherwise than the run does", plan.tables[table].table.name);
                return Err(Error::new(
                    message,
                    "check that its variables are the run's, and that the source is unchanged",
                ));
            }
            let mut table_plan = plan.tables[table].clone();
            table_plan.bind_to(share.chunks.clone(), share.rows.unpack()?, &self.key).await?;
            Runnable::new(table_plan.masked_rows(), Vec::new()).await
        };
        let other = || Error::new("an executor sees other tables than the run does", "check its variables");
        let runnable = tables.get(table).ok_or_else(other)?.get_or_try_init(bind).await?;
        let routes: Vec<_> =
            plan.targets.iter().filter_map(|target| Some((target, target.routes[table].as_ref()?))).collect();
        let write = |at: usize, batches| {
            let (target_plan, route) = routes[at];
            let handle = &share.handles[at];
            target_plan.target.write_through(handle, &target_plan.work, ChunkPlace { load: route.load, chunk }, batches)
        };
        let columns = routes.iter().map(|(_, route)| plan.tables[table].places(&route.columns)).collect();
        let receipts = deal(runnable.chunk(chunk), columns, write).await?;
        failpoint("executed").map(|()| receipts)
    }
}
