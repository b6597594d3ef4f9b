//! A flow from its checks to its commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Error, RunStamp, TableName, best_match};
use veilflow_planner::{Depth, Flow, Plan, Planner, Purpose, Rows, Setting, from_datafusion};
use veilflow_udfs::{Key, MASK_VERSION};

use crate::delivery::Delivery;
use crate::schedule::write_tables;
use crate::subset::Selection;
use crate::write::WritePlanner;
use crate::{
    Graph, LeakScan, MaskedTable, Options, Progress, Report, Resume, RunError, TablePreview, Verification, cluster,
    leaks, preconditions, preview, verify,
};

/// A run that fails later than this keeps its finished chunks, out of sight, for `--resume`.
const WORTH_RESUMING: Duration = Duration::from_secs(60);

/// A flow that has passed its checks. It holds the source's snapshot until it is dropped.
pub struct Job {
    pub(crate) planner: Planner,
    pub(crate) plan: Plan,
    purpose: Purpose,
    depth: Depth,
    pub(crate) cluster: Option<String>,
    /// The rows of a subset, once they are known. They hold for any plan of this snapshot.
    selection: Option<Selection>,
    is_bound: bool,
    pub(crate) key: Key,
    /// Whether the key is the user's, or has made a copy.
    has_key: bool,
    resume: Resume,
    /// The result of [`Self::scan_for_leaks`].
    leak_scan: Option<LeakScan>,
    started: Instant,
}

/// A flow whose source and targets are open, as far as they could be opened.
pub(crate) struct Opened {
    pub planner: Planner,
    purpose: Purpose,
    options: Options,
    key: Key,
    started: Instant,
}

impl Opened {
    pub async fn new(flow: Flow, purpose: Purpose, options: Options) -> Result<Self, RunError> {
        let started = Instant::now();
        let started_at = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        options
            .cluster
            .iter()
            .try_for_each(|_| cluster::check(&flow, options.key.is_some()))
            .map_err(RunError::refused)?;
        let key = options.key.clone().map_or_else(Key::random, Ok).map_err(Error::internal)?;
        let key_fingerprint = flow.masks().then(|| key.fingerprint());
        let setting = Setting {
            is_archive: false,
            budget: options.budget(),
            temp_dir: options.temp_dir.clone(),
            stamp: RunStamp {
                started_at,
                flow_hash: flow.hash.clone(),
                key_fingerprint,
                mask_version: flow.masks().then_some(MASK_VERSION),
            },
            key_is_random: options.key.is_none(),
            resumes: options.resume != Resume::No,
            joins: None,
            replica: None,
        };
        Ok(Self { planner: Planner::open(flow, purpose, setting).await, purpose, options, key, started })
    }

    pub async fn plan(self) -> Result<Job, RunError> {
        let Self { planner, purpose, options, key, started } = self;
        let is_bound = false;
        let depth = options.depth();
        let has_key = options.key.is_some();
        let Options { cluster, resume, .. } = options;
        let plan = planner.plan(&key, purpose, depth).await.map_err(RunError::Refused)?;
        let mut job = Job {
            planner,
            plan,
            purpose,
            depth,
            cluster,
            selection: None,
            is_bound,
            key,
            has_key,
            resume,
            leak_scan: None,
            started,
        };
        job.meet_demands().await.map(|()| job)
    }
}

impl Job {
    /// Opens the source and the target and runs every check. Writes nothing.
    pub async fn plan(flow: Flow, purpose: Purpose, options: Options) -> Result<Self, RunError> {
        Opened::new(flow, purpose, options).await?.plan().await
    }

    async fn meet_demands(&mut self) -> Result<(), RunError> {
        let asked: Vec<_> =
            self.plan.targets.iter_mut().map(|target| std::mem::take(&mut target.preconditions)).collect();
        if asked.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let check = async |job: &Self| Ok(preconditions::check(&job.plan, &asked).await?);
        match self.perform(Purpose::Verify, &CancellationToken::new(), check).await? {
            findings if findings.has_errors() => Err(RunError::Refused(findings)),
            _ => self.plan_again(Purpose::Copy, self.depth).await,
        }
    }

    pub(crate) async fn plan_as_archive(&mut self) -> Result<(), RunError> {
        self.planner.setting.is_archive = true;
        self.plan_again(Purpose::Copy, self.depth).await
    }

    /// Plans again at the same snapshot, to load some of a replica's tables whole.
    pub(crate) async fn narrow_to(&mut self, tables: Option<HashSet<TableName>>) -> Result<(), RunError> {
        self.planner.setting.replica.iter_mut().for_each(|replica| replica.loads.clone_from(&tables));
        self.plan_again(Purpose::Copy, Depth::Quick).await?;
        self.meet_demands().await
    }

    /// What the run would do. Its row counts are estimates, unless [`Self::count`] has been called.
    pub fn report(&self) -> Report {
        Report::new(&self.planner, &self.plan, self.selection.as_ref())
    }

    /// The DataFusion plan of each table, as text.
    pub fn explain(&self) -> Result<Vec<String>, RunError> {
        let plans =
            self.plan.tables.iter().zip(0..).map(|(table, index)| {
                table.logical_plan(index, self.plan.destinations(index)).map_err(from_datafusion)
            });
        Ok(plans.map(|plan| plan.map(|plan| plan.display_indent().to_string())).collect::<Result<_, _>>()?)
    }

    pub fn graph(&self) -> Graph {
        Graph::new(&self.plan, self.selection.as_ref().map(|selection| &selection.counts))
    }

    /// Works out exactly which rows are copied, even where that is all of them.
    pub async fn count(&mut self) -> Result<(), RunError> {
        if self.selection.is_none() {
            let plan = &mut self.plan;
            let Setting { budget, temp_dir, .. } = &self.planner.setting;
            let finder = match plan.finder.take() {
                Some(finder) => finder,
                None => veilflow_planner::Finder::new(plan.source.clone(), *budget, temp_dir).await?,
            };
            self.selection = Some(Selection::of(plan, finder.get(), *budget, temp_dir).await?);
        }
        Ok(())
    }

    async fn bind(&mut self) -> Result<(), RunError> {
        if self.planner.setting.replica.is_some() {
            for index in (0..self.plan.tables.len()).filter(|_| !self.is_bound) {
                let is_loaded = self.plan.targets.iter().any(|target| target.routes[index].is_some());
                let ids = if is_loaded {
                    crate::replicate::filtered(self, index, None).await?
                } else {
                    Some(Default::default())
                };
                self.plan.tables[index].bind(Rows { ids, ..Rows::default() }, &self.key).await?;
            }
            self.is_bound = true;
        } else if self.plan.finder.is_some() {
            self.count().await?;
        }
        for (index, table) in self.plan.tables.iter_mut().enumerate().filter(|_| !self.is_bound) {
            let mut rows = self.selection.as_ref().map(|selection| selection.rows[index].clone()).unwrap_or_default();
            rows.apart.take_if(|_| !self.planner.setting.is_archive);
            table.bind(rows, &self.key).await?;
        }
        self.is_bound = true;
        Ok(())
    }

    async fn plan_again(&mut self, purpose: Purpose, depth: Depth) -> Result<(), RunError> {
        self.plan = self.planner.plan(&self.key, purpose, depth).await.map_err(RunError::Refused)?;
        (self.purpose, self.depth, self.is_bound) = (purpose, depth, false);
        Ok(())
    }

    /// Does `work` on a plan for `purpose`, and once more with wider types if a value does not fit its own.
    async fn perform<T>(
        &mut self,
        purpose: Purpose,
        cancel: &CancellationToken,
        work: impl AsyncFn(&Self) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let mut depth = self.depth;
        loop {
            let prepared = cancel.run_until_cancelled(async {
                if self.purpose != purpose || depth != self.depth {
                    self.plan_again(purpose, depth).await?;
                }
                self.bind().await
            });
            let outcome = match prepared.await.ok_or(RunError::Cancelled)? {
                Ok(()) => work(self).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(RunError::Failed(Error { misfit: Some(_), .. })) if depth == Depth::Quick => {
                    depth = Depth::Thorough
                }
                outcome => return outcome,
            }
        }
    }

    /// Makes the copy. `cancel` stops it at any time before the commit begins.
    pub async fn run(&mut self, progress: Arc<dyn Progress>, cancel: &CancellationToken) -> Result<Report, RunError> {
        if self.planner.flow().deletes_after_archive && !self.planner.setting.is_archive {
            let error = Error::new(
                "the flow has `after_archive`, which only `veilflow archive` acts on",
                "run that, or remove the key",
            );
            return Err(RunError::refused(error));
        }
        if self.plan.finder.is_some() {
            progress.selecting();
        }
        let report = self.perform(Purpose::Copy, cancel, async |job| job.copy(&progress, cancel).await).await?;
        self.has_key = true;
        Ok(report)
    }

    /// Searches all that the flow would write for the real values of its masked columns, and refuses a flow that leaks
    /// them. It writes nothing. A later [`Self::verify`] reports its result.
    pub async fn scan_for_leaks(&mut self, cancel: &CancellationToken) -> Result<(), RunError> {
        if !self.planner.flow().masks() {
            return Ok(());
        }
        let work = async |job: &Self| {
            let scan = leaks::scan(&job.planner.setting, &job.plan, job.planner.flow().keeps_unlisted(), None);
            Ok(cancel.run_until_cancelled(scan).await.ok_or(RunError::Cancelled)??)
        };
        let scan = self.perform(Purpose::Verify, cancel, work).await?;
        if !scan.passed() {
            return Err(RunError::Refused(scan.findings()));
        }
        self.leak_scan = Some(scan);
        Ok(())
    }

    /// Compares the target with what the flow gives now, and searches it for real values. After [`Self::run`], that is
    /// at the same snapshot.
    pub async fn verify(&mut self, cancel: &CancellationToken) -> Result<Verification, RunError> {
        let work = async |job: &Self| {
            let verified =
                cancel.run_until_cancelled(verify::verify(&job.planner, &job.plan, job.has_key, job.leak_scan.clone()));
            Ok(verified.await.ok_or(RunError::Cancelled)??)
        };
        self.perform(Purpose::Verify, cancel, work).await
    }

    /// The first `rows` rows of each table that `is_wanted`.
    pub async fn preview(
        &mut self,
        rows: usize,
        is_wanted: impl Fn(&str) -> bool,
        cancel: &CancellationToken,
    ) -> Result<Vec<TablePreview>, RunError> {
        let work = async |job: &Self| {
            let mut previews = Vec::new();
            for table in job.plan.tables.iter().filter(|table| is_wanted(&table.table.name.to_string())) {
                previews.push(
                    cancel.run_until_cancelled(preview::preview(table, rows)).await.ok_or(RunError::Cancelled)??,
                );
            }
            Ok(previews)
        };
        self.perform(Purpose::Preview, cancel, work).await
    }

    /// One table's masked rows, in no set order. They come from this job's snapshot, which they keep alive.
    pub async fn read(&mut self, table: &str, cancel: &CancellationToken) -> Result<MaskedTable, RunError> {
        let work = async |job: &Self| {
            let names: Vec<String> =
                job.plan.tables.iter().map(|table_plan| table_plan.table.name.to_string()).collect();
            let Some(index) = best_match(table, 0..names.len(), |&index| &names[index]) else {
                let near = veilflow_udfs::closest(table, names.iter().map(String::as_str));
                let help = near.map_or("name one of its tables".into(), |near| format!("did you mean `{near}`?"));
                return Err(RunError::refused(Error::new(format!("the flow has no table {table}"), help)));
            };
            Ok(MaskedTable::new(&job.plan.tables[index], job.planner.setting.budget).await?)
        };
        self.perform(Purpose::Preview, cancel, work).await
    }

    async fn copy(&self, progress: &Arc<dyn Progress>, cancel: &CancellationToken) -> Result<Report, RunError> {
        let plan = &self.plan;
        let mut delivery = Delivery::default();
        let resumes = self.resume != Resume::No;
        if plan.targets.is_empty() {
            return Err(Error::internal("the job was planned for a preview, and has no target").into());
        }
        if let Err(error) = delivery.prepare(plan, self.resume).await {
            delivery.abort(0, resumes).await;
            return Err(RunError::refused(error));
        }
        progress.started(
            &plan
                .tables
                .iter()
                .map(|table_plan| (table_plan.table.name.to_string(), table_plan.estimated_rows()))
                .collect::<Vec<_>>(),
        );
        let writers = plan
            .targets
            .iter()
            .map(|target_plan| target_plan.target.abilities().writers)
            .chain([plan.source.most_readers()]);
        let workers = writers.fold(self.planner.setting.budget.workers(), usize::min);
        let delivery = Arc::new(delivery);
        let (mut committed, began) = (Vec::new(), Instant::now());
        let written = async {
            let run = WritePlanner { delivery: delivery.clone(), progress: progress.clone() };
            let remote = match &self.cluster {
                Some(url) => Some(cluster::connect(url, &self.planner, plan, self.depth, &self.key, &run).await?),
                None => None,
            };
            let receipts = write_tables(plan, run, remote, workers, cancel).await?;
            let warnings =
                cancel.run_until_cancelled(delivery.link(plan, &receipts)).await.ok_or(RunError::Cancelled)??;
            progress.committing();
            let failure = delivery.commit(&receipts, &mut committed).await.err();
            let mut report =
                self.report().finished(&receipts, &committed, delivery.reused.keys(), self.started.elapsed());
            report.warn_of_taken_keys(&self.plan);
            let leaks = self.leak_scan.as_ref().map(LeakScan::findings).unwrap_or_default();
            leaks.iter().for_each(|leak| report.findings.add(None, leak.clone()));
            warnings.into_iter().for_each(|warning| report.findings.add(None, warning));
            match failure {
                None => Ok(report),
                Some(error) if committed.is_empty() => Err(error.into()),
                Some(error) => Err(RunError::Partial {
                    error: error.within(&plan.targets[committed.len()].label),
                    report: report.into(),
                }),
            }
        };
        let advise = |error| plan.targets.iter().fold(error, |error, target| target.work.advise(error));
        let outcome = match written.await {
            Err(RunError::Failed(error)) => Err(advise(error).into()),
            Err(RunError::Partial { error, report }) => Err(RunError::Partial { error: advise(error), report }),
            outcome => outcome,
        };
        if outcome.is_err() {
            delivery
                .abort(committed.len(), self.has_repeatable_key() && (resumes || began.elapsed() > WORTH_RESUMING))
                .await;
        }
        outcome
    }

    fn has_repeatable_key(&self) -> bool {
        !(self.planner.setting.key_is_random && self.planner.flow().masks())
    }
}
