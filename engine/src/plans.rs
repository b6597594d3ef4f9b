//! Caches the plans of one job. A flow is lowered at most once for each goal, and bound to its rows before it runs.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Error, RunStamp};
use veilflow_planner::{
    Finder, Flow, Goal, OpenFlow, Plan, Purpose, ResolvedFlow, RunContext, SubsetRows, TypeCheckDepth,
};
use veilflow_udfs::{Key, MASK_VERSION};

use crate::filtered_rows::rows_to_load;
use crate::subset::Selection;
use crate::{Options, Resume, RunError, cluster};

/// Opens a flow's source and targets with the caller's options.
pub async fn open(flow: Flow, purpose: Purpose, options: &Options) -> Result<OpenFlow, RunError> {
    if options.cluster.is_some() {
        cluster::check(&flow, options.key.is_some()).map_err(RunError::refused)?;
    }
    let key = options.key.clone().map_or_else(Key::random, Ok).map_err(Error::internal)?;
    let stamp = RunStamp {
        started_at: chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        flow_hash: flow.hash.clone(),
        key_fingerprint: flow.masks().then(|| key.fingerprint()),
        mask_version: flow.masks().then_some(MASK_VERSION),
    };
    let context = RunContext {
        key,
        key_is_random: options.key.is_none(),
        budget: options.budget(),
        temp_dir: options.temp_dir.clone(),
        stamp,
        resumes: options.resume != Resume::No,
        executor_context: None,
        open_finder: veilflow_query::open_finder,
    };
    Ok(OpenFlow::new(flow, purpose, context).await)
}

pub struct Plans {
    /// The unbound plans. Only the current plan is bound, because binding loads the values for `shuffle` rules.
    lowered: Vec<Plan>,
    pub current: Plan,
    is_bound: bool,
    /// The rows of a subset, once they are computed. They are valid for every plan of this snapshot.
    pub selection: Option<Selection>,
}

impl Plans {
    pub async fn new(flow: &Arc<ResolvedFlow>, goal: Goal) -> Result<Self, RunError> {
        let plan = flow.lower(goal).await?;
        Ok(Self { lowered: vec![plan.clone()], current: plan, is_bound: false, selection: None })
    }

    pub async fn switch_to(&mut self, goal: Goal) -> Result<(), RunError> {
        if self.current.goal == goal {
            return Ok(());
        }
        self.lowered.retain(|plan| Goal { purpose: goal.purpose, ..plan.goal.clone() } == goal);
        if self.lowered.iter().all(|plan| plan.goal != goal) {
            self.lowered.push(self.current.resolved.lower(goal.clone()).await?);
        }
        self.current = self.lowered.iter().find(|plan| plan.goal == goal).unwrap_or(&self.current).clone();
        self.is_bound = false;
        Ok(())
    }

    /// Computes exactly which rows are copied, unless that has been done already.
    pub async fn select(&mut self) -> Result<(), Error> {
        if self.selection.is_none() {
            let plan = &self.current;
            let finder = match plan.finder.clone() {
                Some(finder) => finder,
                None => Finder::new(&plan.source, plan.context()).await?,
            };
            self.selection = Some(Selection::of(plan, finder.get()).await?);
        }
        Ok(())
    }

    async fn bind(&mut self) -> Result<(), Error> {
        if self.is_bound {
            return Ok(());
        }
        if self.current.finder.is_some() && !self.current.is_replica() {
            self.select().await?;
        }
        let plan = &mut self.current;
        let key = plan.context().key.clone();
        for index in 0..plan.tables.len() {
            let mut rows = self.selection.as_ref().map(|selection| selection.rows[index].clone()).unwrap_or_default();
            if plan.is_replica() {
                rows = SubsetRows { ids: rows_to_load(plan, index).await?, ..SubsetRows::default() };
            }
            if !plan.goal.is_archive {
                rows.separate_ids = None;
            }
            plan.tables[index].bind(rows, &key).await?;
        }
        self.is_bound = true;
        Ok(())
    }

    /// Runs `work` on the plan for `purpose`. If a value does not fit its type, runs `work` again with wider types.
    pub async fn with_plan<T>(
        &mut self,
        purpose: Purpose,
        cancel: &CancellationToken,
        work: impl AsyncFn(&Self) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let mut goal = Goal { purpose, ..self.current.goal.clone() };
        loop {
            let prepared = cancel.run_until_cancelled(async {
                self.switch_to(goal.clone()).await?;
                Ok(self.bind().await?)
            });
            let outcome = match prepared.await.ok_or(RunError::Cancelled)? {
                Ok(()) => work(self).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(RunError::Failed(Error { misfit: Some(_), .. })) if goal.depth == TypeCheckDepth::Quick => {
                    goal.depth = TypeCheckDepth::Thorough
                }
                outcome => return outcome,
            }
        }
    }
}
