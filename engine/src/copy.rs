//! Runs a bound plan: prepares the staging areas, writes the chunks and commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use veilflow_connectors::Error;

use crate::error::unless_cancelled;
use crate::plans::Plans;
use crate::schedule::write_tables;
use crate::staging::StagedTargets;
use crate::write::WritePlanner;
use crate::{LeakScan, Options, Progress, Report, Resume, RunError, cluster};

/// A run that fails after this long keeps its staged chunks, so that `--resume` can reuse them.
const KEEP_CHUNKS_AFTER: Duration = Duration::from_secs(60);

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
    let mut staged_targets = StagedTargets::default();
    let resumes = options.resume != Resume::No;
    if plan.targets.is_empty() {
        return Err(Error::internal("the job was planned for a preview, and has no target").into());
    }
    if let Err(error) = staged_targets.prepare(plan, options.resume).await {
        staged_targets.abort(0, resumes).await;
        return Err(RunError::refused(error));
    }
    let sizes = plan.tables.iter().map(|table_plan| (table_plan.table.name.to_string(), table_plan.estimated_rows()));
    progress.started(&sizes.collect::<Vec<_>>());
    let writers = plan.targets.iter().map(|target_plan| target_plan.target.capabilities().writers);
    let workers = writers.fold(plan.context().budget.workers(), usize::min).min(plan.source.max_readers());
    let staged_targets = Arc::new(staged_targets);
    let mut committed = Vec::new();
    let writing_started = Instant::now();
    let written = async {
        let writer = WritePlanner { staged_targets: staged_targets.clone(), progress: progress.clone() };
        let remote = match &options.cluster {
            Some(url) => Some(cluster::connect(url, plan, &writer).await?),
            None => None,
        };
        let receipts = write_tables(plan, writer, remote, workers, cancel).await?;
        let warnings = unless_cancelled(cancel, staged_targets.link(plan, &receipts)).await?;
        progress.committing();
        let failure = staged_targets.commit(&receipts, &mut committed).await.err();
        let planned = Report::new(plan, plans.selection.as_ref());
        let mut report = planned.finished(&receipts, &committed, staged_targets.reused.keys(), started.elapsed());
        report.warn_of_key_conflicts(plan);
        let leaks = leak_scan.map(LeakScan::findings).unwrap_or_default();
        report.findings.add_all(None, leaks.iter().cloned());
        report.findings.add_all(None, warnings);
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
        let keeps_chunks = !plan.masks_with_random_key() && (resumes || writing_started.elapsed() > KEEP_CHUNKS_AFTER);
        staged_targets.abort(committed.len(), keeps_chunks).await;
    }
    outcome
}
