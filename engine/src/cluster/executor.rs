//! The executor side of a cluster run: plans each run once, and writes the chunks that it receives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{ChunkId, Environment, Error, Receipt, Result, RunStamp, failpoint};
use veilflow_planner::{ExecutorContext, Flow, Goal, OpenFlow, Plan, Purpose, RunContext};
use veilflow_udfs::Key;

use super::ticket::{RunSpec, TableAssignment, Ticket, release_mismatch, table_fingerprint};
use crate::RunError;
use crate::session::PhysicalPlan;
use crate::staging::fan_out;

/// If a run sends no chunk for this long, its plan is dropped and its connections are closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

struct PlannedRun {
    plan: Plan,
    tables: Vec<OnceCell<PhysicalPlan>>,
}

pub struct Executor {
    key: Key,
    environment: Environment,
    /// The process's main runtime. Ballista's task runtime has no I/O driver, so it cannot use sockets.
    runtime: Handle,
    runs: Mutex<HashMap<String, Arc<OnceCell<PlannedRun>>>>,
}

impl Executor {
    pub fn new(key: Key, environment: Environment) -> Self {
        Self { key, environment, runtime: Handle::current(), runs: Mutex::default() }
    }

    pub async fn write_chunk(self: Arc<Self>, ticket: Ticket, chunk: usize) -> Result<Vec<Receipt>> {
        let assignment = ticket.open(&self.key)?;
        let runtime = self.runtime.clone();
        let id = assignment.run.id.clone();
        let run = self.runs.lock().unwrap_or_else(PoisonError::into_inner).entry(id.clone()).or_default().clone();
        let executor = self.clone();
        let keep_alive = run.clone();
        let write = async move { executor.write(&run, assignment, chunk).await };
        let written = AbortOnDropHandle::new(runtime.spawn(write)).await;
        runtime.spawn(async move {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            drop(keep_alive);
            self.runs.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, run| Arc::strong_count(run) > 1);
        });
        written?
    }

    async fn plan(&self, run: &RunSpec) -> Result<PlannedRun> {
        if run.version != env!("CARGO_PKG_VERSION") {
            return Err(release_mismatch());
        }
        let flow = Flow::parse(&run.flow, &Environment { folder: run.folder.clone(), ..self.environment.clone() });
        let context = RunContext {
            key: self.key.clone(),
            key_is_random: false,
            budget: run.budget,
            temp_dir: tempfile::env::temp_dir(),
            stamp: RunStamp::default(),
            resumes: false,
            executor_context: Some(ExecutorContext { snapshot_handle: run.snapshot_handle.clone() }),
            open_finder: veilflow_query::open_finder,
        };
        let goal = Goal::new(Purpose::Copy, run.depth);
        // The planning future is not `Send`, so it runs on a single thread.
        let planned = tokio::task::spawn_blocking(move || {
            let plan =
                async { OpenFlow::new(flow, Purpose::Copy, context).await.resolve(None).await?.lower(goal).await };
            Handle::current().block_on(plan)
        });
        let plan = planned.await?.map_err(|findings| {
            let help = "give each executor the variables and the files that the flow needs";
            Error::new(format!("an executor cannot plan the flow: {}", RunError::Refused(findings)), help)
        })?;
        Ok(PlannedRun { tables: plan.tables.iter().map(|_| OnceCell::new()).collect(), plan })
    }

    async fn write(
        &self,
        run: &OnceCell<PlannedRun>,
        assignment: TableAssignment,
        chunk: usize,
    ) -> Result<Vec<Receipt>> {
        let PlannedRun { plan, tables } = run.get_or_try_init(|| self.plan(&assignment.run)).await?;
        let table = assignment.table;
        let bind = async || {
            if table_fingerprint(plan, table).await? != assignment.outline {
                let message =
                    format!("an executor and the run see different versions of {}", plan.tables[table].table.name);
                let help =
                    "check that the executor has the same variables as the run, and that the source is unchanged";
                return Err(Error::new(message, help));
            }
            let mut table_plan = plan.tables[table].clone();
            table_plan.bind_with_chunks(assignment.chunks.clone(), assignment.rows.unpack()?, &self.key).await?;
            PhysicalPlan::new(table_plan.masked_rows()).await
        };
        let tables_differ = || {
            let help = "give the executor the same variables as the run";
            Error::new("an executor and the run see different tables", help)
        };
        let physical_plan = tables.get(table).ok_or_else(tables_differ)?.get_or_try_init(bind).await?;
        let routes: Vec<_> =
            plan.targets.iter().filter_map(|target| Some((target, target.routes[table].as_ref()?))).collect();
        let write = |index: usize, batches| {
            let (target_plan, route) = routes[index];
            let handle = &assignment.handles[index];
            let id = ChunkId { load: route.load, chunk };
            target_plan.target.write_remote_chunk(handle, &target_plan.work, id, batches)
        };
        let columns = routes.iter().map(|(_, route)| plan.tables[table].output_positions(&route.columns)).collect();
        let receipts = fan_out(physical_plan.chunk(chunk), columns, write).await?;
        failpoint("executed").map(|()| receipts)
    }
}
