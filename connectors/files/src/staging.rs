//! Writes each chunk as files of its own, beside the rows that a table is to keep.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::error::refuse_blocking;
use veilflow_connectors::target::drain;
use veilflow_connectors::{
    Batches, Committed, Finished, Load, Mode, Receipt, Result, Staging, Target, Work, WrittenFile, failpoint,
    total_rows,
};

use crate::commit::Claim;
use crate::earlier::Earlier;
use crate::formats::tell_of_guards;
use crate::manifest::{Entry, Manifest};
use crate::target::FolderTarget;
use crate::{Format, recast};

pub struct FolderStaging {
    target: FolderTarget,
    claim: Box<dyn Claim>,
    work: Arc<Work>,
    /// The work's, in the types that they are stored in.
    loads: Vec<Load>,
    /// By load, the rows that a mode which adds must keep.
    earlier: HashMap<usize, Earlier>,
}

impl FolderStaging {
    pub async fn open(target: FolderTarget, work: Arc<Work>) -> Result<Self> {
        let claim = target.protocol.claim(&work).await?;
        let mut staging = Self { target, claim, work, loads: Vec::new(), earlier: HashMap::new() };
        match staging.take_stock().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.claim.abort(staging.work.resumes).await.and(Err(error)),
        }
    }

    async fn take_stock(&mut self) -> Result<()> {
        let (loads, concerns) = self.target.survey(&self.work).await?;
        let mode = self.work.options.mode;
        let mut copy = None;
        refuse_blocking(concerns)?;
        for (index, (load, contents)) in loads.into_iter().enumerate() {
            if let Some(entry) = contents.entry.filter(|entry| entry.rows > 0 && mode.adds()) {
                let copy = match &copy {
                    Some(copy) => copy,
                    None => copy.insert(self.target.open_copy(&self.work).await?),
                };
                self.earlier
                    .insert(index, Earlier::read(Arc::clone(copy), &entry, &load, mode, self.target.budget).await?);
            }
            self.loads.push(load);
        }
        Ok(())
    }

    async fn write(&self, load: &Load, number: usize, batches: Batches) -> Result<Vec<WrittenFile>> {
        let files =
            self.target.write(self.claim.store(), &self.work, load, (number, self.claim.tag()), batches).await?;
        self.claim.written(&files);
        Ok(files)
    }

    /// The files that hold a table's earlier rows, beside the new ones, which are numbered up to `next`.
    async fn stage_earlier(&self, earlier: &Earlier, next: usize) -> Result<Vec<WrittenFile>> {
        let Some(chunks) = earlier.without_updated_rows().await? else {
            return self.claim.keep(&earlier.entry.files).map(|()| earlier.entry.files.clone());
        };
        let written = futures::stream::iter(chunks.into_iter().zip(next..))
            .map(|(batches, number)| self.write(&earlier.load, number, batches));
        written.boxed().buffered(self.target.budget.workers()).try_concat().await
    }
}

#[async_trait]
impl Staging for FolderStaging {
    fn finished(&self) -> &[Finished] {
        self.claim.finished()
    }

    async fn write_chunk(&self, index: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt> {
        let load = &self.loads[index];
        let batches = recast(batches, &self.work.loads[index], load, Default::default());
        let (rows, files) = match self.earlier.get(&index) {
            Some(earlier) => {
                let (batches, sifted) = earlier.sift(chunk, batches);
                let files = self.write(load, earlier.first_number + chunk, batches).await?;
                (sifted.lock().unwrap_or_else(PoisonError::into_inner).rows, files)
            }
            None if self.work.options.mode == Mode::Update => {
                (drain(batches).await?, self.write(load, chunk, futures::stream::empty().boxed()).await?)
            }
            None => {
                self.write(load, chunk, batches).await.map(|files| (files.iter().map(|file| file.rows).sum(), files))?
            }
        };
        let finished = Finished { load: index, chunk, mark: mark.into(), receipt: Receipt { rows, files } };
        self.claim.note(&finished).map(|()| finished.receipt)
    }

    fn handle(&self, load: usize) -> Option<String> {
        let is_plain = !self.earlier.contains_key(&load) && self.work.options.mode != Mode::Update;
        (is_plain && self.target.format != Format::Delta)
            .then(|| serde_json::json!([self.claim.store().place.path(), self.claim.tag()]).to_string())
    }

    fn adopt(&self, chunk: &Finished) -> Result<()> {
        self.claim.written(&chunk.receipt.files);
        self.claim.note(chunk)
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        let mut entries = Vec::new();
        let mut tallies = Vec::new();
        let mut warnings = Vec::new();
        for (index, (load, receipts)) in self.loads.iter().zip(receipts).enumerate() {
            let mut files: Vec<WrittenFile> = receipts.iter().flat_map(|receipt| receipt.files.clone()).collect();
            warnings
                .extend(tell_of_guards(&load.table.name, files.iter().filter_map(|file| file.guarded_formulas).sum()));
            let mut table = load.table.clone();
            let mut run = self.work.stamp.clone();
            let mut matched = 0;
            if let Some(earlier) = self.earlier.get(&index) {
                files.splice(..0, self.stage_earlier(earlier, earlier.first_number + receipts.len()).await?);
                (table, matched) = (earlier.load.table.clone(), earlier.matched());
                run.key_fingerprint = run.key_fingerprint.or(earlier.entry.run.key_fingerprint.clone());
                run.mask_version = run.mask_version.or(earlier.entry.run.mask_version);
            }
            tallies.push(self.work.options.mode.tally(total_rows(receipts), matched));
            let rows = files.iter().map(|file| file.rows).sum();
            entries.push(Entry { table, rows, files, run, partition_by: load.partition_names() });
        }
        failpoint("committing")?;
        refuse_blocking(self.target.survey(&self.work).await?.1)?;
        warnings.extend(self.claim.publish(Manifest::new(entries, self.work.definitions.clone())).await?);
        Ok(Committed { tallies, warnings })
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        self.claim.abort(keeps_chunks).await
    }
}
