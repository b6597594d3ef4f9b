//! Implements a folder as a target, and checks its contents for conflicts with a run.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::schema::Migration;
use veilflow_connectors::{
    Archive, ArchiveTarget, Batches, Budget, ChunkId, Diagnostic, Error, LakeTarget, Load, Mode, Receipt,
    ReplicaFolder, ReplicaPosition, Result, RowChanges, Source, Staging, TableName, Target, TargetCapabilities,
    TargetCheck, TargetWork, WrittenFile,
};

use crate::commit::{self, CommitProtocol, FolderContents};
use crate::formats::{Cipher, ReadOptions};
use crate::layout::folder_name;
use crate::manifest::Manifest;
use crate::runs::Retention;
use crate::staging::FolderStaging;
use crate::{FileSource, Format, LakeReplicaFolder, Store, StoreLocation, WriteOptions, existing_rows, write_files};

#[derive(Clone)]
pub struct FolderTarget {
    place: StoreLocation,
    identity: String,
    pub format: Format,
    pub protocol: Arc<dyn CommitProtocol>,
    pub budget: Budget,
    cipher: Option<Cipher>,
    pub retention: Retention,
}

impl FolderTarget {
    pub fn new(
        place: StoreLocation,
        format: Option<Format>,
        cipher: Option<Cipher>,
        retention: Retention,
        budget: Budget,
    ) -> Result<Self> {
        let format = format.unwrap_or(Format::Parquet);
        let identity = place.identity();
        let protocol = commit::protocol_for(&place, format)?;
        Ok(Self { place, identity, format, protocol, budget, cipher, retention })
    }

    /// Returns each load in its stored types with the current contents of its folder, and the findings about the
    /// target.
    pub async fn inspect(&self, work: &TargetWork) -> Result<(Vec<(Load, FolderContents)>, Vec<Diagnostic>)> {
        let mut loads = Vec::new();
        let mut diagnostics = self.protocol.warnings(work);
        diagnostics.extend(self.place.unverified());
        if self.place.open()?.head(Archive::FILE_NAME).await?.is_some() {
            diagnostics.push(Diagnostic::error(
                format!("{} is an archive, which is never changed", self.place),
                "name another folder",
            ));
        }
        for (load, contents) in work.loads.iter().zip(self.protocol.contents(work).await?) {
            let stored = recast_load(load, |column| self.format.storage_type(&column.ty));
            let load = self.protocol.adapt_load(stored, &contents, &work.options).unwrap_or_else(|error| {
                diagnostics.push(error.into());
                load.clone()
            });
            diagnostics.extend(self.conflicts(work, &load, &contents));
            loads.push((load, contents));
        }
        Ok((loads, diagnostics))
    }

    /// `loads` are in their stored types.
    pub async fn migration(&self, work: &TargetWork, loads: &[Load]) -> Result<Migration> {
        let entries = match self.format {
            Format::Delta => {
                self.protocol.contents(work).await?.into_iter().filter_map(|contents| contents.entry).collect()
            }
            _ => Manifest::read_or_empty(&self.place.open()?).await?.tables,
        };
        Ok(crate::migration::plan(work, loads, &entries))
    }

    /// `name` is the number and the tag that go into the file names.
    pub async fn write(
        &self,
        store: &Store,
        work: &TargetWork,
        load: &Load,
        name: (usize, &str),
        batches: Batches,
    ) -> Result<Vec<WrittenFile>> {
        let write_options = self.write_options(work.options.compression);
        write_files(store, &folder_name(&load.table.name), name, load, batches, write_options).await
    }

    pub fn write_options(&self, compression: Option<&'static str>) -> WriteOptions {
        WriteOptions { format: self.format.data_file_format(), compression, budget: self.budget, cipher: self.cipher }
    }

    fn conflicts(&self, work: &TargetWork, load: &Load, contents: &FolderContents) -> Vec<Diagnostic> {
        let mode = work.options.mode;
        let place = self.table_location(&load.table.name);
        if Path::new(&work.source).starts_with(self.place.join(&folder_name(&load.table.name)).identity()) {
            return vec![Diagnostic::error(format!("the target's table {place} is the source"), "name another folder")];
        }
        let is_other_format = |file: &WrittenFile| {
            Format::from_file_name(&file.path).is_some_and(|(format, _)| format != self.format.data_file_format())
        };
        match contents.entry.as_ref().filter(|entry| entry.rows > 0) {
            None if contents.has_unlisted_files && mode == Mode::Create => vec![Diagnostic::holds_rows(place)],
            _ if contents.has_unlisted_files => vec![Diagnostic::error(
                format!("{place} holds files that the target's manifest does not list, or that have been changed"),
                "move them away: a run removes and changes only what Veilflow wrote",
            )],
            Some(_) if mode == Mode::Create => vec![Diagnostic::holds_rows(place)],
            Some(entry)
                if mode.adds()
                    && (entry.files.iter().any(is_other_format) || entry.partition_by != load.partition_names()) =>
            {
                let message = format!("{place} has another format or other partitions than the flow asks for");
                vec![Diagnostic::error(
                    message,
                    "give the target the same `format` and `partition_by`, or use mode `replace`",
                )]
            }
            Some(entry) if mode.adds() => existing_rows::conflicts(work, load, entry),
            _ => Vec::new(),
        }
    }
}

#[async_trait]
impl Target for FolderTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            // Verbatim pages cannot be copied into an encrypted file.
            system: if self.cipher.is_some() { "encrypted" } else { self.format.system() },
            writers: self.budget.workers(),
            can_resume: self.protocol.can_resume(),
            has_partitions: true,
            rebuilds_tables: self.format == Format::Delta,
            loads_beside_edits: self.format == Format::Delta,
            stores_definitions: self.format != Format::Delta,
            compressions: self.format.compressions(),
            ..TargetCapabilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn resolved_location(&self) -> Option<String> {
        Some(self.place.to_string())
    }

    fn table_location(&self, table: &TableName) -> String {
        self.place.join(&folder_name(table)).to_string()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(FileSource::open(Some(&self.place), &ReadOptions::with_cipher(self.cipher), self.budget).await?))
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        let (loads, diagnostics) = self.inspect(work).await?;
        let loads: Vec<Load> = loads.into_iter().map(|(load, _)| load).collect();
        let schema_changes = self.migration(work, &loads).await?.changes;
        Ok(TargetCheck { schema_changes, ..diagnostics.into() })
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        Ok(Arc::new(FolderStaging::open(self.clone(), work.clone()).await?))
    }

    fn lake(&self) -> Option<&dyn LakeTarget> {
        matches!(self.format, Format::Parquet | Format::Delta).then_some(self)
    }

    fn archive_target(&self) -> Option<&dyn ArchiveTarget> {
        Some(self)
    }

    async fn write_remote_chunk(
        &self,
        handle: &str,
        work: &TargetWork,
        at: ChunkId,
        batches: Batches,
    ) -> Result<Receipt> {
        let (path, tag): (String, String) = serde_json::from_str(handle).map_err(Error::internal)?;
        let place = self.place.with_path(|_| path.into());
        if matches!(place, StoreLocation::Local(_)) && !place.is_local_folder() {
            let help = "mount the target's folder at the same path on every machine, or write to an object store";
            return Err(Error::new(format!("there is no folder {place} on this machine"), help));
        }
        let load = recast_load(&work.loads[at.load], |column| self.format.storage_type(&column.ty));
        let batches = recast(batches, &work.loads[at.load], &load, Default::default());
        // An executor that is presumed lost may still be writing this chunk, so the file names must differ.
        let tag = format!("-{}{tag}", &veilflow_connectors::run_id()?[..8]);
        let files = self.write(&place.open()?, work, &load, (at.chunk, &tag), batches).await?;
        Ok(Receipt { rows: files.iter().map(|file| file.rows).sum(), files })
    }
}

#[async_trait]
impl LakeTarget for FolderTarget {
    fn replica_folder(&self) -> Box<dyn ReplicaFolder> {
        Box::new(LakeReplicaFolder {
            place: self.place.clone(),
            change_log_options: (self.format == Format::Parquet).then(|| self.write_options(None)),
        })
    }

    async fn update_table(&self, changes: RowChanges, at: ReplicaPosition<'_>) -> Result<()> {
        crate::delta::update_table(self, &self.place.open()?, changes, at).await
    }

    async fn drop_table(&self, table: &TableName) -> Result<()> {
        let store = self.place.open()?;
        let mut paths: Vec<_> =
            store.list(&folder_name(table)).await?.into_iter().map(|object| object.location).collect();
        // A change log is never truncated.
        if self.format != Format::Delta {
            return Ok(());
        }
        // Removing the newest versions first leaves a valid Delta table at every step.
        paths.sort_by_key(|path| std::cmp::Reverse((path.as_ref().contains("_delta_log/"), path.clone())));
        for path in paths {
            store.remove_files(&[path.into()]).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl ArchiveTarget for FolderTarget {
    async fn check_for_archive(&self) -> Result<()> {
        if self.format != Format::Parquet {
            return Err(Error::new("an archive is a folder of Parquet files", "remove `format`"));
        } else if !self.place.open()?.list("").await?.iter().all(|object| object.location.as_ref().starts_with('.')) {
            let help = "name a new folder; `{run}` in its path becomes the run's time";
            return Err(Error::new(format!("{} holds files, and an archive overwrites nothing", self.place), help));
        }
        Ok(())
    }

    async fn seal_archive(&self, archive: &Archive) -> Result<()> {
        let store = self.place.open()?;
        let (manifest, _) =
            store.read(crate::manifest::FILE_NAME).await?.ok_or_else(|| Error::internal("no manifest"))?;
        commit::put_if_unchanged(&store, Archive::FILE_NAME, archive.bytes(&manifest), None)
            .await?
            .ok_or_else(target_is_busy)?;
        let StoreLocation::Local(folder) = &self.place else { return Ok(()) };
        veilflow_connectors::disk::sync(&folder.join(Archive::FILE_NAME))
            .and_then(|()| veilflow_connectors::disk::sync(folder))
    }
}
