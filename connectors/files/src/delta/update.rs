//! Applies a replica's changes to a table in place. Old rows are marked in deletion vectors, and new rows are appended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use veilflow_connectors::KeySet;
use veilflow_connectors::target::drain;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use deltalake_core::kernel::transaction::{CommitBuilder, CommitProperties};
use deltalake_core::kernel::{Action, Add, LogicalFileView, Transaction};
use deltalake_core::protocol::DeltaOperation;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::{
    Batches, Error, FollowSchema, Load, LoadOptions, Mode, ReplicaPosition, Result, RowChanges, RowSet, Scan,
    WrittenFile, in_parallel, run_id,
};

use super::{DeltaLog, FILE_SUFFIX};
use crate::commit::FolderContents;
use crate::data_file::DataFile;
use crate::discover::{UnopenedFile, open_files};
use crate::layout::folder_name;
use crate::scan::read_pieces;
use crate::target::FolderTarget;
use crate::{Format, Store, write_files};

/// While keys are looked up, a row's id has its number in these low bits, and its file's index above them.
const ROW_BITS: u32 = 40;

/// In the names of the files that updates write. Those of a full load are not merged, as that would cost a whole table.
pub(super) const FILE_MARK: &str = "-update";

/// A table that is being changed in place.
pub(super) struct TableUpdate<'a> {
    pub target: &'a FolderTarget,
    pub store: &'a Store,
    pub log: DeltaLog,
    /// The replica's load, in the table's types.
    pub load: Load,
}

pub async fn update_table(
    target: &FolderTarget,
    store: &Store,
    changes: RowChanges,
    at: ReplicaPosition<'_>,
) -> Result<()> {
    let load = changes.load.clone();
    TableUpdate::open(target, store, &load).await?.apply(changes, at).await?;
    TableUpdate::open(target, store, &load).await?.compact().await
}

impl<'a> TableUpdate<'a> {
    async fn open(target: &'a FolderTarget, store: &'a Store, load: &Load) -> Result<Self> {
        let name = &load.table.name;
        let log = DeltaLog::open(store, &folder_name(name)).await?;
        let entry = log.entry_to_change(name, Mode::Merge)?.ok_or_else(|| Error::replica_lacks(name))?;
        let contents = FolderContents { entry: Some(entry), ..FolderContents::default() };
        let options = LoadOptions { mode: Mode::Merge, follow_schema: FollowSchema::Never, ..LoadOptions::default() };
        let stored = recast_load(load, |column| Format::Delta.storage_type(&column.ty));
        let load = target.protocol.adapt_load(stored, &contents, &options)?;
        Ok(Self { target, store, log, load })
    }

    async fn apply(&self, changes: RowChanges, at: ReplicaPosition<'_>) -> Result<()> {
        let files: Vec<LogicalFileView> = self.log.files().collect();
        let rows = recast(changes.rows, &changes.load, &self.load, Default::default());
        let (added, mut actions) = match changes.keys {
            None => {
                (self.write(rows).await?, files.iter().map(|file| Action::Remove(file.remove_action(true))).collect())
            }
            Some((key_load, keys)) => {
                let positions: Vec<usize> =
                    key_load.carried().filter_map(|column| self.load.position(&column.name)).collect();
                let columns = positions.iter().map(|&position| self.load.columns[position]).collect();
                let stored_key = Load { columns, ..self.load.clone() };
                let key_set = KeySet::new(&stored_key)?;
                let keys = recast(stream::iter([Ok(keys)]).boxed(), &key_load, &stored_key, Default::default());
                drain(key_set.collect(keys, (0..positions.len()).collect())).await?;
                // With a collation that ignores case, the source may return a row whose key is spelled differently.
                let added = self.write(key_set.collect(rows, positions)).await?;
                (added, self.delete(&files, &stored_key, key_set).await?)
            }
        };
        actions.extend(added.into_iter().map(Action::Add));
        if actions.is_empty() {
            return Ok(());
        }
        let properties = CommitProperties::default()
            .with_application_transaction(Transaction::new(at.task, at.round as i64))
            .with_metadata(HashMap::from([("veilflowPosition".to_owned(), at.position.into())]));
        self.commit(CommitBuilder::from(properties).with_actions(actions), DeltaOperation::Update { predicate: None })
            .await
    }

    pub async fn commit(&self, builder: CommitBuilder, operation: DeltaOperation) -> Result<()> {
        self.log.commit_change(builder, operation).await?;
        let version = self.log.state.as_ref().map_or(0, |state| state.version() + 1);
        self.store.sync(&format!("{}/_delta_log/{version:020}.json", self.log.folder))
    }

    /// Writes rows into new files, and returns the actions that add those to the table.
    pub async fn write(&self, rows: Batches) -> Result<Vec<Add>> {
        let tag = format!("-{}{FILE_MARK}{FILE_SUFFIX}", run_id()?);
        let written =
            write_files(self.store, &self.log.folder, (0, &tag), &self.load, rows, self.target.write_options(None))
                .await?;
        let (empty, written): (Vec<WrittenFile>, Vec<WrittenFile>) =
            written.into_iter().partition(|file| file.rows == 0);
        self.store.remove_files(&empty.into_iter().map(|file| file.path).collect::<Vec<_>>()).await?;
        written.iter().try_for_each(|file| self.store.sync(&file.path))?;
        written.iter().map(|file| self.log.add_action(&self.load.table.name, file)).collect()
    }

    pub async fn open_files(&self, files: Vec<UnopenedFile>) -> Result<Arc<[DataFile]>> {
        open_files(&self.load.table.name, files, None, self.target.budget).await
    }

    /// Returns the actions that remove the rows with these keys.
    async fn delete(&self, files: &[LogicalFileView], key: &Load, keys: KeySet) -> Result<Vec<Action>> {
        let mut unopened_files = Vec::new();
        for file in files {
            unopened_files.push(self.log.unopened(self.store, file).await?);
        }
        let data_files = self.open_files(unopened_files).await?;
        let mut actions = Vec::new();
        let mut additions = Vec::new();
        let mut vectors = Vec::new();
        for (index, found) in self.find_rows(&data_files, key, keys).await? {
            let file = &files[index];
            let deleted_before = self.log.deleted_rows(file).await?.unwrap_or_default();
            if found.is_subset(&deleted_before) {
                continue;
            }
            actions.push(Action::Remove(file.remove_action(true)));
            let deleted = found | deleted_before;
            let rows: u64 = data_files[index].pieces().await?.iter().map(|piece| piece.rows).sum();
            if deleted.len() < rows {
                additions.push(Add {
                    path: file.path().into(),
                    partition_values: file.partition_values_map(),
                    size: file.size(),
                    modification_time: file.modification_time(),
                    data_change: true,
                    stats: Some(serde_json::json!({"numRecords": rows, "tightBounds": false}).to_string()),
                    ..Add::default()
                });
                vectors.push(deleted);
            }
        }
        if !vectors.is_empty() {
            actions.extend(self.log.enable_deletion_vectors()?);
        }
        let descriptors = self.log.write_deletion_vectors(self.store, &vectors).await?;
        let with_vector = |(add, vector)| Action::Add(Add { deletion_vector: Some(vector), ..add });
        actions.extend(additions.into_iter().zip(descriptors).map(with_vector));
        Ok(actions)
    }

    /// Reads the key's columns, and returns the numbers of the rows that have these keys, by the index of their file.
    async fn find_rows(&self, files: &Arc<[DataFile]>, key: &Load, keys: KeySet) -> Result<BTreeMap<usize, RowSet>> {
        let scan = Scan { with_ids: true, ..Scan::of_load(key) };
        let budget = self.target.budget;
        let mut searches = Vec::new();
        for (index, file) in files.iter().enumerate() {
            for (number, piece) in file.pieces().await?.iter().enumerate() {
                let part = (number..number + 1, ((index as u64) << ROW_BITS) + piece.range.start);
                let (files, scan, keys) = (files.clone(), scan.clone(), keys.clone());
                let batches = stream::once(async move { read_pieces(&files[index], &scan, part, None, budget).await });
                searches.push(batches.try_flatten().map(move |batch| keys.filter(&batch?, true)).boxed());
            }
        }
        let mut found = BTreeMap::<usize, RowSet>::new();
        let mut matches = in_parallel(searches, budget.workers());
        while let Some(batch) = matches.try_next().await? {
            for &id in batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values() {
                found.entry((id >> ROW_BITS) as usize).or_default().insert(id as u64 % (1 << ROW_BITS));
            }
        }
        Ok(found)
    }
}
