//! Stages each chunk as separate files, next to the existing rows that the table keeps.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::recast::recast;
use veilflow_connectors::schema::origin;
use veilflow_connectors::target::drain;
use veilflow_connectors::{
    Batches, CommitOutcome, FinishedChunk, Load, Mode, Receipt, Result, Staging, Target, TargetWork, WrittenFile,
    failpoint, total_rows,
};

use crate::Format;
use crate::commit::FolderTransaction;
use crate::existing_rows::ExistingRows;
use crate::formats::guard_warning;
use crate::manifest::{Entry, Manifest};
use crate::target::FolderTarget;

pub struct FolderStaging {
    target: FolderTarget,
    transaction: Box<dyn FolderTransaction>,
    work: Arc<TargetWork>,
    /// The work's loads, converted to the types that the format stores.
    loads: Vec<Load>,
    /// The existing rows of each load, by its index, if the mode adds rows.
    existing: HashMap<usize, ExistingRows>,
}

impl FolderStaging {
    pub async fn open(target: FolderTarget, work: Arc<TargetWork>) -> Result<Self> {
        let transaction = target.protocol.begin(&work).await?;
        let mut staging = Self { target, transaction, work, loads: Vec::new(), existing: HashMap::new() };
        match staging.inspect_target().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.transaction.abort(staging.work.resumes).await.and(Err(error)),
        }
    }

    async fn inspect_target(&mut self) -> Result<()> {
        let (loads, diagnostics) = self.target.inspect(&self.work).await?;
        let mode = self.work.options.mode;
        let mut copy = None;
        fail_on_blocking(diagnostics)?;
        for (index, (load, contents)) in loads.into_iter().enumerate() {
            if let Some(entry) = contents.entry.filter(|entry| entry.rows > 0 && mode.adds()) {
                let copy = match &copy {
                    Some(copy) => copy,
                    None => copy.insert(self.target.open_copy(&self.work).await?),
                };
                let existing = ExistingRows::read(Arc::clone(copy), &entry, &load, mode, self.target.budget).await?;
                self.existing.insert(index, existing);
            }
            self.loads.push(load);
        }
        Ok(())
    }

    async fn write(&self, load: &Load, number: usize, batches: Batches) -> Result<Vec<WrittenFile>> {
        let name = (number, self.transaction.tag());
        let files = self.target.write(self.transaction.store(), &self.work, load, name, batches).await?;
        self.transaction.files_written(&files);
        Ok(files)
    }

    /// Stages the existing rows that the table keeps, and returns their files. Rewritten files are numbered from
    /// `next`.
    async fn stage_existing(&self, existing: &ExistingRows, next: usize) -> Result<Vec<WrittenFile>> {
        let Some(chunks) = existing.without_updated_rows().await? else {
            return self.transaction.keep_files(&existing.entry.files).map(|()| existing.entry.files.clone());
        };
        let written = futures::stream::iter(chunks.into_iter().zip(next..))
            .map(|(batches, number)| self.write(&existing.load, number, batches));
        written.boxed().buffered(self.target.budget.workers()).try_concat().await
    }
}

#[async_trait]
impl Staging for FolderStaging {
    fn finished(&self) -> &[FinishedChunk] {
        self.transaction.finished()
    }

    async fn write_chunk(&self, index: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt> {
        let load = &self.loads[index];
        let batches = recast(batches, &self.work.loads[index], load, Default::default());
        let (rows, files) = match self.existing.get(&index) {
            Some(existing) => {
                let (batches, matches) = existing.filter_new_rows(chunk, batches);
                let files = self.write(load, existing.first_number + chunk, batches).await?;
                (matches.lock().unwrap_or_else(PoisonError::into_inner).rows, files)
            }
            None if self.work.options.mode == Mode::Update => {
                (drain(batches).await?, self.write(load, chunk, futures::stream::empty().boxed()).await?)
            }
            None => {
                self.write(load, chunk, batches).await.map(|files| (files.iter().map(|file| file.rows).sum(), files))?
            }
        };
        let finished = FinishedChunk { load: index, chunk, mark: mark.into(), receipt: Receipt { rows, files } };
        self.transaction.record_chunk(&finished).map(|()| finished.receipt)
    }

    fn handle(&self, load: usize) -> Option<String> {
        let is_plain = !self.existing.contains_key(&load) && self.work.options.mode != Mode::Update;
        (is_plain && self.target.format != Format::Delta)
            .then(|| serde_json::json!([self.transaction.store().place.path(), self.transaction.tag()]).to_string())
    }

    fn adopt(&self, chunk: &FinishedChunk) -> Result<()> {
        self.transaction.files_written(&chunk.receipt.files);
        self.transaction.record_chunk(chunk)
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let mut entries = Vec::new();
        let mut load_counts = Vec::new();
        let mut warnings = Vec::new();
        for (index, (load, receipts)) in self.loads.iter().zip(receipts).enumerate() {
            let mut files: Vec<WrittenFile> = receipts.iter().flat_map(|receipt| receipt.files.clone()).collect();
            warnings
                .extend(guard_warning(&load.table.name, files.iter().filter_map(|file| file.guarded_formulas).sum()));
            let mut table = load.table.clone();
            let mut run = self.work.stamp.clone();
            let mut matched = 0;
            if let Some(existing) = self.existing.get(&index) {
                files.splice(..0, self.stage_existing(existing, existing.first_number + receipts.len()).await?);
                (table, matched) = (existing.load.table.clone(), existing.matched());
                run.key_fingerprint = run.key_fingerprint.or(existing.entry.run.key_fingerprint.clone());
                run.mask_version = run.mask_version.or(existing.entry.run.mask_version);
            }
            load_counts.push(self.work.options.mode.count_outcome(total_rows(receipts), matched));
            let rows = files.iter().map(|file| file.rows).sum();
            let loaded_from = origin(&self.work).map(|origin| (origin, load.source_id.clone()));
            entries.push(Entry { table, rows, files, run, partition_by: load.partition_names(), loaded_from });
        }
        failpoint("committing")?;
        fail_on_blocking(self.target.inspect(&self.work).await?.1)?;
        let mut manifest = Manifest::new(entries, self.work.definitions.clone());
        manifest.dropped = self.target.migration(&self.work, &self.loads).await?.dropped;
        warnings.extend(self.transaction.publish(manifest).await?);
        warnings.extend(self.target.retention.prune().await);
        Ok(CommitOutcome { load_counts, warnings })
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        self.transaction.abort(keeps_chunks).await
    }
}
