//! Creates and restores archives.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Archive, ArchivedTable, Endpoint, Environment, Error, Mode, Source, Target};
use veilflow_planner::{Flow, Goal, Purpose};

use crate::delete::find_reused_keys;
use crate::{Job, Options, Progress, Report, RunError, open_source};

impl Job {
    /// Copies the rows into a new folder, verifies the copy, and only then marks the folder as an archive.
    pub async fn archive(
        &mut self,
        progress: Arc<dyn Progress>,
        cancel: &CancellationToken,
    ) -> Result<Report, RunError> {
        let target = self.target_for_archive().map_err(RunError::refused)?;
        let archive_target = target.archive_target().ok_or_else(|| {
            RunError::refusal(
                "an archive is a folder of Parquet files",
                "give the flow a folder or an object store as its target",
            )
        })?;
        archive_target.check_for_archive().await.map_err(RunError::refused)?;
        self.plans
            .switch_to(Goal { purpose: Purpose::Copy, is_archive: true, ..self.plans.current.goal.clone() })
            .await?;
        self.scan_for_leaks(cancel).await?;
        let mut report = self.run(progress, cancel).await?;
        let plan = &self.plans.current;
        let target = &self.plans.current.targets[0];
        let table = |(index, table_plan): (usize, &veilflow_planner::TablePlan)| {
            let (selected_files, selected_rows) = table_plan.separate_counts();
            Some(ArchivedTable { name: target.load(index)?.table.name.clone(), selected_files, selected_rows })
        };
        let archive = Archive {
            source_lineage: plan.source.lineage().into(),
            source: report.source.clone(),
            has_start: plan.subset.has_start(),
            tables: plan.tables.iter().enumerate().filter_map(table).collect(),
            ..Archive::default()
        };

        let verification = self.verify(cancel).await?;
        if let Some(table) = verification.tables.iter().find(|check| !check.differences.is_empty()) {
            let message = format!(
                "the archived table {} differs from what was written: {}",
                table.name,
                table.differences.join("; ")
            );
            return Err(Error::new(message, "the folder is not a valid archive: remove it, and check its disk").into());
        }
        veilflow_connectors::failpoint("verified")?;
        archive_target.seal_archive(&archive).await?;
        report.verification = Some(verification);
        Ok(report)
    }

    /// Returns the flow's only target. Fails if the flow renames, partitions or updates tables, or runs on a cluster.
    fn target_for_archive(&self) -> Result<Arc<dyn Target>, Error> {
        let [target] = &self.plans.current.targets[..] else {
            return Err(Error::new("an archive needs exactly one target", "write a separate flow for each target"));
        };
        let is_reshaped = self.plans.current.tables.iter().enumerate().any(|(index, table_plan)| {
            target.load(index).is_some_and(|load| {
                let is_renamed = load.table.columns.iter().any(|column| column.renamed_from.is_some());
                is_renamed || load.table.name != table_plan.table.name || !load.partition_by.is_empty()
            })
        });
        if is_reshaped || target.work.options.mode == Mode::Update || self.options.cluster.is_some() {
            let help = "remove `map`, `column_map`, `schema`, `partition_by` and `mode` from the target";
            return Err(Error::new("an archive must keep the names and the layout of the source's tables", help));
        }
        Ok(target.target.clone())
    }
}

/// Opens an archive, and checks all its checksums.
pub async fn open_archive(url: &str, environment: &Environment, options: &Options) -> Result<Arc<dyn Source>, Error> {
    let source = open_source(url, environment, options).await?;
    if source.archive().is_none() {
        let help = "name a folder that `veilflow archive` has finished; `veilflow run` copies from other folders";
        return Err(Error::new(format!("{} is no archive", source.identity()), help));
    }
    source.verify_checksums().await.map(|()| source)
}

/// Plans the job that copies an archive, or another folder with a manifest, into `target`, which is a URL or a map as in a flow. Unless `target` sets
/// another mode, rows whose keys already exist are skipped.
pub async fn plan_restore(
    archive: &str,
    mut target: serde_json::Value,
    environment: &Environment,
    options: Options,
) -> Result<Job, RunError> {
    let opened = open_source(archive, environment, &options).await.map_err(RunError::refused)?;
    if !opened.has_manifest() {
        let help = "name a folder that `veilflow archive` or `veilflow run` has written; `veilflow run` copies from other sources";
        return Err(RunError::refusal(format!("{} has no manifest", opened.identity()), help));
    }
    opened.verify_checksums().await.map_err(RunError::refused)?;
    if !target.is_object() {
        target = serde_json::json!({"url": target});
    }
    if target["mode"].is_null() {
        target["mode"] = "append".into();
    }
    let budget = options.budget();
    let flow = Flow::build(&serde_json::json!({"source": archive, "target": target}), environment);
    let job = Job::plan(flow, Purpose::Copy, options).await?;
    if opened.archive().is_some()
        && let [planned] = &job.plans.current.targets[..]
        && planned.work.options.mode == Mode::Append
        && planned.target.capabilities().enforces_keys
        && let Some(url) = target["url"].as_str()
    {
        let endpoint = <dyn Endpoint>::parse(url, environment).map_err(RunError::refused)?;
        find_reused_keys(&*endpoint, &opened, budget).await.map_err(RunError::refused)?.into_result()?;
    }
    Ok(job)
}
