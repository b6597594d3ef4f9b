//! Checks a flow, and then runs, previews, streams or verifies it.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use veilflow_connectors::best_match;
use veilflow_planner::{Flow, Goal, Plan, Purpose, ResolvedFlow, from_datafusion, suggest};

use crate::copy::copy;
use crate::error::unless_cancelled;
use crate::plans::{self, Plans};
use crate::{
    Graph, LeakScan, MaskedTable, Options, Progress, Report, RunError, TablePreview, Verification, leaks,
    preconditions, preview, verify,
};

/// A flow that has passed its checks. It holds the source's snapshot until it is dropped.
pub struct Job {
    pub(crate) plans: Plans,
    pub(crate) options: Options,
    /// Whether the job has run. If so, its key is the one that masked the target, even if the key is random.
    has_run: bool,
    /// The result of [`Self::scan_for_leaks`].
    leak_scan: Option<LeakScan>,
    started: Instant,
}

impl Job {
    /// Opens the source and the target and runs every check. Writes nothing.
    pub async fn plan(flow: Flow, purpose: Purpose, options: Options) -> Result<Self, RunError> {
        let started = Instant::now();
        let flow = plans::open(flow, purpose, &options).await?.resolve(None).await?;
        let job = Self::new(&flow, Goal::new(purpose, options.depth()), options).await?;
        if purpose == Purpose::Copy {
            crate::replicate::refuse_tables_of_replicas(job.current_plan()).await?;
        }
        Ok(Self { started, ..job })
    }

    /// Lowers the flow to a plan, and checks its rows against the targets' preconditions, if there are any.
    pub(crate) async fn new(flow: &Arc<ResolvedFlow>, goal: Goal, options: Options) -> Result<Self, RunError> {
        let mut plans = Plans::new(flow, goal).await?;
        let by_target: Vec<_> = plans.current.targets.iter().map(|target| target.preconditions.clone()).collect();
        if by_target.iter().any(|preconditions| !preconditions.is_empty()) {
            let check = async |plans: &Plans| Ok(preconditions::check(&plans.current, &by_target).await?);
            plans.with_plan(Purpose::Verify, &CancellationToken::new(), check).await?.into_result()?;
            plans.switch_to(Goal { purpose: Purpose::Copy, ..plans.current.goal.clone() }).await?;
        }
        Ok(Self { plans, options, has_run: false, leak_scan: None, started: Instant::now() })
    }

    pub(crate) fn current_plan(&self) -> &Plan {
        &self.plans.current
    }

    /// Reports what the run would do. Row counts are estimates, unless [`Self::count`] has been called.
    pub fn report(&self) -> Report {
        Report::new(&self.plans.current, self.plans.selection.as_ref())
    }

    /// Returns the DataFusion plan of each table, as text.
    pub fn explain(&self) -> Result<Vec<String>, RunError> {
        let plans = self.plans.current.tables.iter().zip(0..).map(|(table, index)| {
            table.logical_plan(index, self.plans.current.destinations(index)).map_err(from_datafusion)
        });
        Ok(plans.map(|plan| plan.map(|plan| plan.display_indent().to_string())).collect::<Result<_, _>>()?)
    }

    pub fn graph(&self) -> Graph {
        Graph::new(&self.plans.current, self.plans.selection.as_ref().map(|selection| &selection.counts))
    }

    /// Counts exactly how many rows are copied, even if the flow has no subset.
    pub async fn count(&mut self) -> Result<(), RunError> {
        Ok(self.plans.select().await?)
    }

    /// Makes the copy. `cancel` stops it at any time before the commit begins.
    pub async fn run(&mut self, progress: Arc<dyn Progress>, cancel: &CancellationToken) -> Result<Report, RunError> {
        if self.plans.current.flow().deletes_after_archive && !self.plans.current.goal.is_archive {
            let message = "the flow has `after_archive`, which applies only to `veilflow archive`";
            return Err(RunError::refusal(message, "run `veilflow archive`, or remove `after_archive`"));
        }
        if self.plans.current.finder.is_some() && self.plans.selection.is_none() {
            progress.selecting();
        }
        let work = async |plans: &Plans| {
            copy(plans, &self.options, self.leak_scan.as_ref(), self.started, &progress, cancel).await
        };
        let report = self.plans.with_plan(Purpose::Copy, cancel, work).await?;
        self.has_run = true;
        Ok(report)
    }

    /// Searches the rows that the flow would write for the real values of its masked columns, and refuses the flow if
    /// any leak. Writes nothing. A later [`Self::verify`] reports the result.
    pub async fn scan_for_leaks(&mut self, cancel: &CancellationToken) -> Result<(), RunError> {
        if !self.plans.current.flow().masks() {
            return Ok(());
        }
        let work = async |plans: &Plans| unless_cancelled(cancel, leaks::scan(&plans.current, None)).await;
        let scan = self.plans.with_plan(Purpose::Verify, cancel, work).await?;
        if !scan.passed() {
            return Err(RunError::Refused(scan.findings()));
        }
        self.leak_scan = Some(scan);
        Ok(())
    }

    /// Compares the target with the flow's output, and searches the target for real values. After [`Self::run`], the
    /// comparison uses the same snapshot as the run.
    pub async fn verify(&mut self, cancel: &CancellationToken) -> Result<Verification, RunError> {
        let has_key = self.has_run || self.options.key.is_some();
        let work = async |plans: &Plans| {
            unless_cancelled(cancel, verify::verify(&plans.current, has_key, self.leak_scan.clone())).await
        };
        self.plans.with_plan(Purpose::Verify, cancel, work).await
    }

    /// Returns the first `rows` rows of each table whose name `is_wanted` accepts.
    pub async fn preview(
        &mut self,
        rows: usize,
        is_wanted: impl Fn(&str) -> bool,
        cancel: &CancellationToken,
    ) -> Result<Vec<TablePreview>, RunError> {
        let work = async |plans: &Plans| {
            let mut previews = Vec::new();
            for table in plans.current.tables.iter().filter(|table| is_wanted(&table.table.name.to_string())) {
                previews.push(unless_cancelled(cancel, preview::preview(table, rows)).await?);
            }
            Ok(previews)
        };
        self.plans.with_plan(Purpose::Preview, cancel, work).await
    }

    /// Streams one table's masked rows, in no particular order. The stream keeps this job's snapshot open.
    pub async fn read(&mut self, table: &str, cancel: &CancellationToken) -> Result<MaskedTable, RunError> {
        let work = async |plans: &Plans| {
            let names: Vec<String> =
                plans.current.tables.iter().map(|table_plan| table_plan.table.name.to_string()).collect();
            let Some(index) = best_match(table, 0..names.len(), |&index| &names[index]) else {
                let help = suggest(table, names.iter().map(String::as_str), "name one of its tables");
                return Err(RunError::refusal(format!("the flow has no table {table}"), help));
            };
            Ok(MaskedTable::new(&plans.current.tables[index], plans.current.context().budget).await?)
        };
        self.plans.with_plan(Purpose::Preview, cancel, work).await
    }
}
