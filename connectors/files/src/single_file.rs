//! Writes one table to a single file or to standard output. Chunks are staged in private files until the commit.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::ipc::reader::FileReader;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::disk::{CreatedFolders, scratch_file, sync};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::recast::recast_load;
use veilflow_connectors::{
    Batches, Budget, CommitOutcome, Diagnostic, Error, Mode, Receipt, Result, Source, Staging, TableName, Target,
    TargetCapabilities, TargetCheck, TargetWork, failpoint, total_rows,
};

use crate::formats::encoder::{BlockBuffer, Encoder};
use crate::formats::{TextEncoder, guard_warning, write_rows};
use crate::runs::Retention;
use crate::writer::{EncodeStats, Sink, Upload, encode, write_error};
use crate::{FileSource, Format, StoreLocation, WriteOptions};

#[derive(Clone)]
pub struct SingleFileTarget {
    /// `None` for standard output.
    place: Option<StoreLocation>,
    identity: String,
    write_options: WriteOptions,
    retention: Retention,
}

impl SingleFileTarget {
    pub fn new(
        place: Option<StoreLocation>,
        format: Option<Format>,
        compression: Option<&'static str>,
        retention: Retention,
        budget: Budget,
    ) -> Result<Self> {
        let format = format.unwrap_or(Format::Csv);
        if format == Format::Delta {
            return Err(Error::new("a Delta table cannot be a single file", "name a folder"));
        }
        let identity = place.as_ref().map_or("standard output".into(), StoreLocation::identity);
        Ok(Self {
            place,
            identity,
            retention,
            write_options: WriteOptions { format, compression, budget, cipher: None },
        })
    }

    fn label(&self) -> String {
        self.place.as_ref().map_or("standard output".into(), StoreLocation::to_string)
    }

    async fn diagnostics(&self, work: &TargetWork) -> Result<Vec<Diagnostic>> {
        let label = self.label();
        let mode = work.options.mode;
        let mut diagnostics = Vec::new();
        if work.loads.len() > 1 {
            let message = format!("{label} holds one table, and the flow has {}", work.loads.len());
            diagnostics.push(Diagnostic::error(
                message,
                "name one in `access.tables`, or name a folder and give it a `format`",
            ));
        }
        if mode.adds() {
            let message = format!("mode `{}` needs a manifest, which a single file does not have", mode.name());
            diagnostics.push(Diagnostic::error(message, "name a folder and give it a `format`, or use mode `replace`"));
        }
        if let Some(place) = self.place.as_ref().filter(|_| mode == Mode::Create)
            && place.parent().open()?.head(place.name()).await?.is_some_and(|object| object.size > 0)
        {
            diagnostics.push(Diagnostic::holds_rows(label));
        }
        Ok(diagnostics)
    }
}

#[async_trait]
impl Target for SingleFileTarget {
    fn capabilities(&self) -> TargetCapabilities {
        let WriteOptions { format, budget, .. } = self.write_options;
        // Typed formats are staged as Arrow, which cannot carry a verbatim row group.
        let system = if format.is_typed() { "" } else { format.system() };
        TargetCapabilities {
            system,
            writers: budget.workers(),
            compressions: format.compressions(),
            ..TargetCapabilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn resolved_location(&self) -> Option<String> {
        Some(self.label())
    }

    fn table_location(&self, _: &TableName) -> String {
        self.label()
    }

    async fn open_copy(&self, work: &TargetWork) -> Result<Arc<dyn Source>> {
        let Some(place) = &self.place else {
            return Err(Error::new("standard output cannot be read back", "write a file to verify it"));
        };
        let store = place.parent().open()?;
        let format = self.write_options.format;
        let Some(object) = store.head(place.name()).await? else {
            return Err(Error::new(format!("there is no file {place}"), "run the flow first"));
        };
        let stored = work.loads.first().map(|load| recast_load(load, |column| format.storage_type(&column.ty)));
        let table = stored.map(|load| load.table).unwrap_or_default();
        Ok(Arc::new(FileSource::of_table(&store, vec![object], format, table, self.write_options.budget).await?))
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        Ok(self.diagnostics(work).await?.into())
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        let folder = self.place.as_ref().map_or_else(tempfile::env::temp_dir, StoreLocation::scratch_folder);
        let mut target = self.clone();
        target.write_options.compression = work.options.compression.or(self.write_options.compression);
        let created_folders = CreatedFolders::up_to(&folder)?;
        Ok(Arc::new(SingleFileStaging {
            target,
            work: work.clone(),
            folder,
            created_folders,
            chunks: Mutex::default(),
            guarded_formulas: 0.into(),
        }))
    }
}

struct SingleFileStaging {
    target: SingleFileTarget,
    work: Arc<TargetWork>,
    folder: PathBuf,
    created_folders: CreatedFolders,
    /// Each chunk's staged file: encoded rows for a text format, and Arrow for a typed format.
    chunks: Mutex<BTreeMap<usize, File>>,
    guarded_formulas: AtomicU64,
}

struct WriterSink<W>(BlockBuffer, W);

#[async_trait]
impl<W: Write + Send> Sink for WriterSink<W> {
    async fn send(&mut self) -> Result<()> {
        let written = self.0.take().iter().try_for_each(|block| self.1.write_all(block));
        written.and_then(|()| self.1.flush()).map_err(|cause| Error::io("write the rows", &cause))
    }
}

impl SingleFileStaging {
    async fn concatenate(&self, blocks: BlockBuffer, sink: &mut dyn Sink) -> Result<EncodeStats> {
        let chunks = std::mem::take(&mut *self.chunks.lock().unwrap_or_else(PoisonError::into_inner));
        let Some(load) = self.work.loads.first() else { return Ok(EncodeStats::default()) };
        let write_options = self.target.write_options;
        if write_options.format.is_typed() {
            let open = |file| FileReader::try_new(BufReader::new(file), None).map(futures::stream::iter);
            let batches = futures::stream::iter(chunks.into_values()).map(open).try_flatten();
            return encode(load, batches.map_err(Error::internal).boxed(), write_options, blocks, sink).await;
        }
        let write_error = |failure| write_error(load, write_options.format, failure);
        let mut text = vec![0; 1 << 20];
        let mut encoder = TextEncoder::new(blocks, load, write_options).map_err(write_error)?;
        for mut file in chunks.into_values() {
            while let count @ 1.. = file.read(&mut text).map_err(|cause| Error::io("read the rows back", &cause))? {
                encoder.append(&text[..count]).map_err(write_error)?;
                sink.send().await?;
            }
        }
        encoder.finish().map_err(write_error)?;
        sink.send().await.map(|()| EncodeStats::default())
    }
}

#[async_trait]
impl Staging for SingleFileStaging {
    async fn write_chunk(&self, index: usize, chunk: usize, _: &str, mut batches: Batches) -> Result<Receipt> {
        let load = &self.work.loads[index];
        let format = self.target.write_options.format;
        let mut rows = 0;
        let mut guarded_formulas = 0;
        let mut staged = WriterSink(BlockBuffer::default(), scratch_file(&self.folder)?);
        if format.is_typed() {
            let write_options = WriteOptions { format: Format::Arrow, compression: None, ..self.target.write_options };
            rows = encode(load, batches, write_options, staged.0.clone(), &mut staged).await?.rows;
        } else {
            let mut text = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                guarded_formulas += write_rows(format, load, &batch, &mut text)?;
                staged.1.write_all(&text).map_err(|cause| Error::io("write the rows", &cause))?;
                text.clear();
                rows += batch.num_rows() as u64;
            }
        }
        staged.1.rewind().map_err(Error::internal)?;
        self.guarded_formulas.fetch_add(guarded_formulas, Ordering::Relaxed);
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner).insert(chunk, staged.1);
        Ok(Receipt::of(rows))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        failpoint("committing")?;
        fail_on_blocking(self.target.diagnostics(&self.work).await?)?;
        if let Some(place) = &self.target.place {
            let store = place.parent().open()?;
            let mut upload = Upload::new(&store, place.name().into(), self.target.write_options.budget)?;
            let stats = self.concatenate(upload.blocks.clone(), &mut upload).await;
            upload.finish(stats).await?;
            if let StoreLocation::Local(path) = place {
                sync(path).and_then(|()| sync(&self.folder))?;
            }
        } else {
            let mut output = WriterSink(BlockBuffer::default(), std::io::stdout());
            self.concatenate(output.0.clone(), &mut output).await?;
        }
        let leftovers = self.target.retention.prune().await;
        let tallies =
            receipts.iter().map(|load_receipts| self.work.options.mode.count_outcome(total_rows(load_receipts), 0));
        let guarded_formulas = self.guarded_formulas.load(Ordering::Relaxed);
        let warnings = self.work.loads.iter().filter_map(|load| guard_warning(&load.table.name, guarded_formulas));
        Ok(CommitOutcome { load_counts: tallies.collect(), warnings: warnings.chain(leftovers).collect() })
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.created_folders.remove();
        Ok(())
    }
}
