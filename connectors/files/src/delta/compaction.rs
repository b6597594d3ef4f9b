//! Rewrites the files that a replica's updates leave behind: many small ones, and those with many deleted rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltalake_core::kernel::transaction::CommitBuilder;
use deltalake_core::kernel::{Action, Add, LogicalFileView};
use deltalake_core::protocol::DeltaOperation;
use veilflow_connectors::{Result, Scan};

use super::live_rows;
use super::update::{FILE_MARK, TableUpdate};
use crate::discover::UnopenedFile;
use crate::scan::read_files;

/// This many files of about the same size are merged, so that a row is rewritten only a few times as its file grows.
const FILES_PER_MERGE: usize = 8;
/// A larger file is not merged with others.
const SMALL_FILE_BYTES: i64 = 8 << 20;

/// Returns the groups of files that are each rewritten as one.
fn groups_to_rewrite(files: impl Iterator<Item = LogicalFileView>) -> Vec<Vec<LogicalFileView>> {
    let mut groups = Vec::new();
    let mut by_partition_and_size = BTreeMap::<_, Vec<LogicalFileView>>::new();
    for file in files {
        let Some(rows) = live_rows(&file) else { continue };
        let deleted = file.deletion_vector_descriptor().map_or(0, |vector| vector.cardinality as u64);
        if deleted > rows / 2 {
            groups.push(vec![file]);
        } else if file.size() < SMALL_FILE_BYTES && file.path().contains(FILE_MARK) {
            let partition: BTreeMap<_, _> = file.partition_values_map().into_iter().collect();
            let size_class = rows.max(1).ilog(FILES_PER_MERGE as u64);
            by_partition_and_size.entry((partition, size_class)).or_default().push(file);
        }
    }
    for mut files in by_partition_and_size.into_values() {
        while files.len() >= FILES_PER_MERGE {
            groups.push(files.split_off(files.len() - FILES_PER_MERGE));
        }
    }
    groups
}

impl TableUpdate<'_> {
    /// The commit is marked as changing no data, so that a reader of the table's changes skips it.
    pub async fn compact(&self) -> Result<()> {
        let mut actions = Vec::new();
        for group in groups_to_rewrite(self.log.files()) {
            let mut unopened_files = Vec::new();
            for file in &group {
                let deleted_rows = self.log.deleted_rows(file).await?.map(Arc::new);
                unopened_files.push(UnopenedFile { deleted_rows, ..self.log.unopened(self.store, file).await? });
                actions.push(Action::Remove(file.remove_action(false)));
            }
            let files = self.open_files(unopened_files).await?;
            let rows = read_files(files, &Scan::of_load(&self.load), (0..group.len(), 0), self.target.budget);
            let added = self.write(rows).await?;
            actions.extend(added.into_iter().map(|add| Action::Add(Add { data_change: false, ..add })));
        }
        if actions.is_empty() {
            return Ok(());
        }
        let operation = DeltaOperation::Optimize { predicate: None, target_size: SMALL_FILE_BYTES };
        self.commit(CommitBuilder::default().with_actions(actions), operation).await
    }
}
