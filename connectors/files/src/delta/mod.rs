//! Reads the files of a Delta table from its log, and commits changes to them.

mod column_mapping;
mod compaction;
mod deletion_vectors;
mod features;
mod update;

use features::{TableWithUsedFeatures, protocol_for_schema};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use deltalake_core::DeltaTable;
use deltalake_core::kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use deltalake_core::kernel::transaction::{CommitBuilder, PROTOCOL};
use deltalake_core::kernel::{Action, Add, LogicalFileView, Metadata, MetadataExt, StructType};
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use deltalake_core::operations::create::CreateBuilder;
use deltalake_core::protocol::{DeltaOperation, SaveMode, checkpoints};
use deltalake_core::table::state::DeltaTableState;
use object_store::ObjectMeta;
use object_store::prefix::PrefixStore;
pub use update::update_table;
use veilflow_connectors::table_metadata::{PROPERTY, StoredTableMetadata};
use veilflow_connectors::{Column, Error, Mode, Result, RunStamp, Table, TableName, WrittenFile};

use crate::discover::UnopenedFile;
use crate::formats::reader::columns_of;
use crate::manifest::Entry;
use crate::{Format, Store, StoreLocation, clouds, partitions};

/// The suffix of the files that a run writes for a Delta table. They are not part of the table until its log lists
/// them.
pub const FILE_SUFFIX: &str = "-delta";

pub fn has_delta_suffix(object: &ObjectMeta) -> bool {
    let name = object.location.filename().unwrap_or_default();
    name.starts_with("part-") && name.split('.').next().is_some_and(|stem| stem.ends_with(FILE_SUFFIX))
}

/// The number of a file's rows that are in the table, if the log has it.
fn live_rows(file: &LogicalFileView) -> Option<u64> {
    let deleted = file.deletion_vector_descriptor().map_or(0, |vector| vector.cardinality as u64);
    Some((file.num_records()? as u64).saturating_sub(deleted))
}

pub struct DeltaLog {
    /// The table's folder, relative to the root of the store.
    pub folder: String,
    label: String,
    store: LogStoreRef,
    /// `None` if there is no table yet.
    state: Option<DeltaTableState>,
}

pub enum Commit {
    Create(Box<CreateBuilder>),
    Change(Vec<Action>, Box<DeltaOperation>),
}

impl DeltaLog {
    pub async fn open(store: &Store, folder: &str) -> Result<Self> {
        let place = store.place.join(folder);
        let prefix: object_store::path::Path = store.prefix.parts().chain(store.path(folder)?.parts()).collect();
        // The library decodes a URL's path twice, so it gets a store that is rooted at the table. It sorts listings
        // only for the scheme `file`.
        let table_store = Arc::new(PrefixStore::new(store.root.clone(), prefix));
        let url = "file:///".parse().map_err(Error::internal)?;
        let log_store = default_logstore(table_store.clone(), table_store, &url, &StorageConfig::default());
        let mut log = Self { folder: folder.into(), label: place.to_string(), store: log_store, state: None };
        if !store.list(format!("{folder}/_delta_log").trim_start_matches('/')).await?.is_empty() {
            let state = DeltaTableState::try_new(&*log.store, None).await.map_err(|error| log.error(error))?;
            PROTOCOL.can_read_from(&TableWithUsedFeatures::for_reading(&state)?).map_err(|error| log.error(error))?;
            log.state = Some(state);
        }
        Ok(log)
    }

    pub fn exists(&self) -> bool {
        self.state.is_some()
    }

    pub fn is_made_by_veilflow(&self) -> bool {
        self.state.iter().all(|state| state.metadata().configuration().contains_key(PROPERTY))
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        let message = format!("the Delta table {}: {}", self.label, clouds::without_secrets(&cause.to_string()));
        Error::new(message, "docs/files.md lists the features of Delta that are read and written")
    }

    pub fn files(&self) -> impl Iterator<Item = LogicalFileView> {
        self.state.iter().flat_map(|state| state.log_data().into_iter().collect::<Vec<_>>())
    }

    fn path_of(&self, file: &LogicalFileView) -> String {
        format!("{}/{}", self.folder, file.path()).trim_start_matches('/').into()
    }

    /// Finds one of the table's files in the store. Its deletion vector is not read.
    pub async fn unopened(&self, store: &Store, file: &LogicalFileView) -> Result<UnopenedFile> {
        let unopened = UnopenedFile::listed(store, &self.path_of(file), file.size() as u64).await?;
        let partition_values =
            file.partition_values_map().into_iter().map(|(name, text)| (name, text.filter(|text| !text.is_empty())));
        Ok(UnopenedFile { format: Some(Format::Parquet), partition_values: partition_values.collect(), ..unopened })
    }

    pub fn readable_table(&self, name: &TableName) -> Result<Table> {
        Ok(self.table(name)?.ok_or_else(|| self.error("it has no version"))?.0)
    }

    /// The paths of the table's files, relative to the root of the store.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files().map(|file| self.path_of(&file))
    }

    /// Returns the table's definition, and the fingerprint of the key that masked it.
    fn table(&self, name: &TableName) -> Result<Option<(Table, Option<String>)>> {
        let Some(state) = &self.state else { return Ok(None) };
        let settings = state.metadata().configuration();
        if self.files().any(|file| file.path().starts_with('/') || file.path().contains(":/")) {
            return Err(self.error("it has files outside its folder, as a shallow clone does"));
        }
        let schema: Schema = state.schema().as_ref().try_into_arrow().map_err(|error| self.error(error))?;
        let from_schema =
            Table { name: name.clone(), columns: columns_of(&schema, name, &self.label)?, ..Table::default() };
        let kept = settings.get(PROPERTY).and_then(|json| StoredTableMetadata::parse(json));
        let column_types = |table: &Table| -> HashMap<_, _> {
            let stored = table.columns.iter().filter(|column| !column.absent);
            stored.map(|column| (column.name.clone(), (column.ty.arrow(), column.nullable))).collect()
        };
        Ok(Some(match kept {
            // Another writer may have altered the table since Veilflow stored its definition.
            Some(kept) if column_types(&kept.table) == column_types(&from_schema) => {
                (Table { name: name.clone(), definition: None, ..kept.table }, kept.key_fingerprint)
            }
            kept => (from_schema, kept.and_then(|kept| kept.key_fingerprint)),
        }))
    }

    /// Describes the existing table. Fails if the table has rules that a run in this mode would break.
    pub fn entry_to_change(&self, name: &TableName, mode: Mode) -> Result<Option<Entry>> {
        let (Some(state), Some((table, key_fingerprint))) = (&self.state, self.table(name)?) else { return Ok(None) };
        PROTOCOL.can_write_to(&TableWithUsedFeatures::new(state)?).map_err(|error| self.error(error))?;
        if !matches!(mode, Mode::Create | Mode::Append) {
            PROTOCOL.check_append_only(state.snapshot()).map_err(|error| self.error(error))?;
        }
        let file = |file: LogicalFileView| WrittenFile {
            path: self.path_of(&file),
            rows: live_rows(&file).unwrap_or(1),
            bytes: file.size() as u64,
            blake3: String::new(),
            guarded_formulas: None,
        };
        let files: Vec<_> = self.files().map(file).collect();
        let run = RunStamp::of_mask_record(key_fingerprint.as_deref());
        let partition_by = state.metadata().partition_columns().to_vec();
        Ok(Some(Entry {
            table,
            rows: files.iter().map(|file| file.rows).sum(),
            files,
            run,
            partition_by,
            loaded_from: None,
        }))
    }

    /// Builds the commit that leaves the table with exactly the entry's files.
    pub fn prepare(&self, entry: &Entry) -> Result<Commit> {
        let before: HashSet<_> = self.paths().collect();
        let after: HashSet<_> = entry.files.iter().map(|file| &file.path).collect();
        let added = entry
            .files
            .iter()
            .filter(|file| !before.contains(&file.path))
            .map(|file| self.add_action(&entry.table.name, file).map(Action::Add));
        let removed = self.files().filter(|file| !after.contains(&self.path_of(file)));
        let removed = removed.map(|file| Ok(Action::Remove(file.remove_action(true))));
        let mut actions = added.chain(removed).collect::<Result<Vec<_>>>()?;
        let kept = StoredTableMetadata::text(&entry.table, entry.run.mask_record().as_deref());
        let columns = || entry.table.columns.iter().filter(|column| !column.absent);
        let fields =
            columns().map(|column| arrow::datatypes::Field::new(&column.name, column.ty.arrow(), column.nullable));
        let schema: StructType =
            (&Schema::new(fields.collect::<Vec<_>>())).try_into_kernel().map_err(|error| self.error(error))?;
        let Some(state) = &self.state else {
            actions.extend(protocol_for_schema(None, &schema)?.map(Action::Protocol));
            let create = CreateBuilder::new()
                .with_log_store(self.store.clone())
                .with_columns(schema.fields().cloned())
                .with_partition_columns(&entry.partition_by)
                .with_configuration([(PROPERTY, Some(kept))])
                .with_raise_if_key_not_exists(false);
            return Ok(Commit::Create(create.with_actions(actions).into()));
        };
        let removes_files = actions.iter().any(|action| matches!(action, Action::Remove(_)));
        let mode = if removes_files { SaveMode::Overwrite } else { SaveMode::Append };
        let old = self.table(&entry.table.name)?.map(|(table, _)| table.columns).unwrap_or_default();
        let is_as_before = |column: &Column| {
            old.iter().any(|old| {
                (&old.name, old.ty.arrow(), old.nullable, old.absent)
                    == (&column.name, column.ty.arrow(), column.nullable, false)
            })
        };
        let keeps_schema =
            old.iter().filter(|column| !column.absent).count() == columns().count() && columns().all(is_as_before);
        let schema = if keeps_schema { state.schema().as_ref().clone() } else { schema };
        actions.extend(protocol_for_schema(Some(state.protocol()), &schema)?.map(Action::Protocol));
        let mut metadata = state.metadata().clone();
        if metadata.partition_columns() != entry.partition_by {
            let mut fields = serde_json::json!(metadata);
            fields["partitionColumns"] = entry.partition_by.clone().into();
            metadata = serde_json::from_value(fields).map_err(Error::internal)?;
        }
        if !keeps_schema {
            metadata = metadata.with_schema(&schema).map_err(|error| self.error(error))?;
        }
        metadata = metadata.add_config_key(PROPERTY.into(), kept).map_err(|error| self.error(error))?;
        if metadata != *state.metadata() {
            actions.push(Action::Metadata(metadata));
        }
        let write = DeltaOperation::Write { mode, partition_by: Some(entry.partition_by.clone()), predicate: None };
        Ok(Commit::Change(actions, write.into()))
    }

    fn add_action(&self, table: &TableName, file: &WrittenFile) -> Result<Add> {
        let path = &file.path[self.folder.len() + 1..];
        let partition_values: HashMap<_, _> = partitions::of_path(path).into_iter().collect();
        if let Some((name, _)) = partition_values.iter().find(|(_, text)| text.as_deref() == Some("")) {
            let message = format!("{} has empty text, which Delta reads as NULL in a partition", table.label(name));
            return Err(Error::new(message, "partition by another column"));
        }
        Ok(Add {
            path: path.into(),
            partition_values,
            size: file.bytes as i64,
            modification_time: chrono::Utc::now().timestamp_millis(),
            data_change: true,
            stats: Some(serde_json::json!({ "numRecords": file.rows }).to_string()),
            ..Add::default()
        })
    }

    /// Whether committing the entry removes all existing rows, and may hide values that they have in the clear.
    pub fn replaces_unmasked_rows(&self, entry: &Entry) -> Result<bool> {
        let Some((old, _)) = self.table(&entry.table.name)? else { return Ok(false) };
        let hides_more = |new: &Column| {
            [&*new.name, new.defined_name()]
                .into_iter()
                .filter_map(|name| old.column(name))
                .filter(|old| !old.absent)
                .any(|old| match &old.partial_rules {
                    Some(_) => new.absent || new.is_masked && new.partial_rules != old.partial_rules,
                    None => !old.is_masked && (new.is_masked || new.absent),
                })
        };
        let kept: HashSet<&String> = entry.files.iter().map(|file| &file.path).collect();
        Ok(entry.table.columns.iter().any(hides_more) && !self.paths().any(|path| kept.contains(&path)))
    }

    /// Removes every trace of deleted rows: their files, their folders, and the log entries with their statistics and
    /// partition values. A commit with no files supersedes the commit that deleted the rows.
    pub async fn purge_history(&self, store: &Store) -> Result<()> {
        let objects = store.list(&self.folder).await?;
        let replaced = Self::open(store, &self.folder).await?;
        let metadata = replaced.state.as_ref().ok_or_else(|| self.error("it has no version"))?.metadata().clone();
        // A checkpoint keeps the removals of this period, with their partition values.
        let forgetful =
            metadata.clone().add_config_key("delta.deletedFileRetentionDuration".into(), "interval 0 seconds".into());
        replaced.set_metadata(forgetful.map_err(|error| self.error(error))?).await?;
        let mut table = DeltaTable::new(self.store.clone());
        table.load().await.map_err(|error| self.error(error))?;
        checkpoints::create_checkpoint(&table, None).await.map_err(|error| self.error(error))?;
        Self::open(store, &self.folder).await?.set_metadata(metadata).await?;
        let kept: HashSet<String> = replaced.paths().collect();
        let is_old = |path: &object_store::path::Path| match path.as_ref().contains("_delta_log/") {
            true => path.filename() != Some("_last_checkpoint"),
            false => matches!(path.extension(), Some("parquet" | "crc")) && !kept.contains(path.as_ref()),
        };
        let old: Vec<_> = objects.into_iter().map(|object| object.location).filter(is_old).collect();
        store.remove(old.clone()).await?;
        if let StoreLocation::Local(root) = &store.place {
            for file in old.iter().map(|path| root.join(path.as_ref())) {
                _ = file.ancestors().skip(1).try_for_each(std::fs::remove_dir);
            }
        }
        Ok(())
    }

    async fn set_metadata(&self, metadata: Metadata) -> Result<()> {
        let write = DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None };
        self.commit(Commit::Change(vec![Action::Metadata(metadata)], write.into())).await
    }

    /// The id that the table got when it was created.
    pub fn table_id(&self) -> Option<&str> {
        self.state.as_ref().map(|state| state.metadata().id())
    }

    /// Fails if anyone has committed since the log was opened.
    pub async fn commit(&self, commit: Commit) -> Result<()> {
        match commit {
            Commit::Create(create) => (*create).await.map(drop).map_err(|error| self.commit_error(error)),
            Commit::Change(actions, operation) => {
                self.commit_change(CommitBuilder::default().with_actions(actions), *operation).await
            }
        }
    }

    async fn commit_change(&self, builder: CommitBuilder, operation: DeltaOperation) -> Result<()> {
        let state = self.state.as_ref().map(TableWithUsedFeatures::new).transpose()?;
        let commit =
            builder.with_max_retries(0).build(state.as_ref().map(|state| state as _), self.store.clone(), operation);
        commit.await.map(drop).map_err(|error| self.commit_error(error))
    }

    fn commit_error(&self, cause: impl std::fmt::Display) -> Error {
        Error { help: "if another writer committed first, run again".into(), ..self.error(cause) }
    }
}
