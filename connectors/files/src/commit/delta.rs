//! Commits to a folder of Delta tables. Each table commits through its log, which keeps the earlier versions.

use std::collections::HashSet;

use async_trait::async_trait;
use veilflow_connectors::recast::recast_load;
use veilflow_connectors::{
    Column, Diagnostic, Error, FollowSchema, Load, LoadOptions, Mode, Result, TargetWork, failpoint,
};

use super::lease::Lease;
use super::{CommitProtocol, FolderContents, FolderTransaction};
use crate::Store;
use crate::delta::{DeltaLog, FILE_SUFFIX, has_delta_suffix};
use crate::layout::folder_name;
use crate::manifest::Manifest;

pub struct DeltaFolder(pub Store);

#[async_trait]
impl CommitProtocol for DeltaFolder {
    fn warnings(&self, work: &TargetWork) -> Vec<Diagnostic> {
        (work.loads.len() > 1).then(|| Diagnostic::no_transaction("Delta tables")).into_iter().collect()
    }

    async fn contents(&self, work: &TargetWork) -> Result<Vec<FolderContents>> {
        let mut contents = Vec::new();
        for name in work.loads.iter().map(|load| &load.table.name) {
            let log = DeltaLog::open(&self.0, &folder_name(name)).await?;
            let entry = log.entry_to_change(name, work.options.mode)?;
            let has_unlisted_files = entry.is_none() && !self.0.list(&log.folder).await?.iter().all(has_delta_suffix);
            contents.push(FolderContents { entry, has_unlisted_files, is_foreign: !log.is_made_by_veilflow() });
        }
        Ok(contents)
    }

    fn adapt_load(&self, load: Load, contents: &FolderContents, options: &LoadOptions) -> Result<Load> {
        let Some(entry) = &contents.entry else { return Ok(load) };
        let find_stored = |column: &Column| {
            let stored = entry.table.columns.iter().find(|stored| stored.name == column.name);
            stored.filter(|stored| !stored.absent)
        };
        let fits = |column: &Column| {
            find_stored(column)
                .is_some_and(|stored| stored.ty.arrow() == column.ty.arrow() || stored.ty.holds(&column.ty))
        };
        let width = entry.table.columns.iter().filter(|column| !column.absent).count();
        let partitions: Option<Vec<usize>> = entry.partition_by.iter().map(|name| load.position(name)).collect();
        let partitions = partitions.filter(|positions| load.partition_by.is_empty() || *positions == load.partition_by);
        let is_followed = matches!(options.follow_schema, FollowSchema::All | FollowSchema::Loaded)
            || options.follow_schema == FollowSchema::Recorded && !contents.is_foreign;
        let is_new = |column: &&Column| is_followed && column.nullable && find_stored(column).is_none();
        let is_same = width == load.columns.len() - load.carried().filter(is_new).count()
            && load.carried().all(|column| fits(column) || is_new(&column));
        let takes_new_schema = is_followed && options.mode == Mode::Replace;
        let partitions = partitions.or_else(|| takes_new_schema.then(|| load.partition_by.clone()));
        let Some(partition_by) = partitions.filter(|_| is_same || takes_new_schema) else {
            let message =
                format!("the Delta table {} has other columns, types or partitions than the new rows", load.table.name);
            return Err(Error::new(
                message,
                "alter it to match, or remove its folder; mode `replace` with `follow_schema: true` changes its columns",
            ));
        };
        let has_same_nulls =
            |column: &Column| find_stored(column).is_some_and(|stored| stored.nullable == column.nullable);
        if takes_new_schema && !(is_same && load.carried().all(has_same_nulls)) {
            return Ok(Load { partition_by, ..load });
        }
        let mut load = recast_load(&load, |column| {
            find_stored(column).filter(|stored| stored.ty.arrow() != column.ty.arrow()).unwrap_or(column).ty.clone()
        });
        for column in &mut load.table.columns {
            column.nullable = find_stored(column).map_or(column.nullable, |stored| stored.nullable);
        }
        Ok(Load { partition_by, ..load })
    }

    async fn begin(&self, work: &TargetWork) -> Result<Box<dyn FolderTransaction>> {
        let lease = Lease::take(&self.0).await?;
        let mut logs = Vec::new();
        for load in &work.loads {
            let log = DeltaLog::open(&self.0, &folder_name(&load.table.name)).await?;
            // In an existing table, a killed run's files cannot be distinguished from those of earlier versions.
            if !log.exists() {
                let leftovers = self.0.list(&log.folder).await?.into_iter().filter(has_delta_suffix);
                self.0.remove(leftovers.map(|object| object.location).collect()).await?;
            }
            logs.push(log);
        }
        Ok(Box::new(DeltaTransaction { tag: format!("{}{FILE_SUFFIX}", lease.tag), lease, logs }))
    }
}

struct DeltaTransaction {
    lease: Lease,
    tag: String,
    /// The tables' logs as they were when the run began.
    logs: Vec<DeltaLog>,
}

#[async_trait]
impl FolderTransaction for DeltaTransaction {
    fn store(&self) -> &Store {
        &self.lease.store
    }

    fn tag(&self) -> &str {
        &self.tag
    }

    async fn publish(&self, manifest: Manifest) -> Result<Vec<Diagnostic>> {
        self.lease.check().await?;
        let commits = self
            .logs
            .iter()
            .zip(&manifest.tables)
            .map(|(log, entry)| log.prepare(entry))
            .collect::<Result<Vec<_>>>()?;
        // A commit checks only the version, which another table in the same folder can have too.
        for log in self.logs.iter().filter(|log| log.exists()) {
            if DeltaLog::open(self.store(), &log.folder).await?.table_id() != log.table_id() {
                return Err(veilflow_connectors::error::target_changed_during_run());
            }
        }
        failpoint("moving")?;
        for (done, (log, commit)) in self.logs.iter().zip(commits).enumerate() {
            log.commit(commit).await.map_err(|error| match done {
                0 => error,
                _ => error.within(format_args!("after {done} tables were committed")),
            })?;
        }
        let mut warnings = Vec::new();
        for (log, entry) in self.logs.iter().zip(&manifest.tables) {
            if !log.replaces_unmasked_rows(entry).unwrap_or(true) {
                continue;
            }
            let subject = format!("the earlier versions of {}, which have unmasked values,", entry.table.name);
            warnings.push(match log.purge_history(self.store()).await {
                Ok(()) => Diagnostic::warning(format!("{subject} have been removed"), "no action is needed"),
                Err(error) => Diagnostic::warning(
                    format!("{subject} could not be removed: {error}"),
                    "run VACUUM on it, retaining 0 hours",
                ),
            });
        }
        self.lease.release().await.ok();
        Ok(warnings)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        let store = self.store();
        for log in &self.logs {
            let kept: HashSet<String> = DeltaLog::open(store, &log.folder).await?.paths().collect();
            let is_abandoned = |path: &str| path.contains(self.tag()) && !kept.contains(path);
            store.remove_matching(&log.folder, |path| is_abandoned(path.as_ref())).await?;
        }
        self.lease.release().await
    }
}
