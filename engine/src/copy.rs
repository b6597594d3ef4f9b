//! Runs a bound plan, from its staging areas to its commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use veilflow_connectors::Error;

use crate::delivery::Delivery;
use crate::plans::Plans;
use crate::schedule::write_tables;
use crate::write::WritePlanner;
use crate::{LeakScan, Options, Progress, Report, Resume, RunError, cluster};

/// A run that fails later than this keeps its finished chunks, out of sight, for `--resume`.
const WORTH_RESUMING: Duration = Duration::from_secs(60);

/// Stages all tables in all targets, and commits them.
pub async fn copy(
    plans: &Plans,
    options: &Options,
    leak_scan: Option<&LeakScan>,
    started: Instant,
    progress: &Arc<dyn Progress>,
    cancel: &CancellationToken,
) -> Result<Report, RunError> {
    let plan = &plans.current;
    let mut delivery = Delivery::default();
    let resumes = options.resume != Resume::No;
    if plan.targets.is_empty() {
        return Err(Error::internal("the job was planned for a preview, and has no target").into());
    }
    if let Err(error) = delivery.prepare(plan, options.resume).await {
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
    let workers = writers.fold(plan.context().budget.workers(), usize::min);
    let delivery = Arc::new(delivery);
    let mut committed = Vec::new();
    let began = Instant::now();
    let written = async {
        let run = WritePlanner { delivery: delivery.clone(), progress: progress.clone() };
        let remote = match &options.cluster {
            Some(url) => Some(cluster::connect(url, plan, &run).await?),
            None => None,
        };
        let receipts = write_tables(plan, run, remote, workers, cancel).await?;
        let warnings =
            cancel.run_until_cancelled(delivery.link(plan, &receipts)).await.ok_or(RunError::Cancelled)??;
        progress.committing();
        let failure = delivery.commit(&receipts, &mut committed).await.err();
        let mut report = Report::new(plans).finished(&receipts, &committed, delivery.reused.keys(), started.elapsed());
        report.warn_of_taken_keys(plan);
        let leaks = leak_scan.map(LeakScan::findings).unwrap_or_default();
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
            .abort(committed.len(), !plan.masks_with_random_key() && (resumes || began.elapsed() > WORTH_RESUMING))
            .await;
    }
    outcome
}
