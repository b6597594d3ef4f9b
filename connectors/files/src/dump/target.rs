//! Writes a dump. Each chunk is compressed by itself into a private spool file, and the commit joins the pieces.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use flate2::write::GzEncoder;
use futures::TryStreamExt;
use veilflow_connectors::disk::{CreatedFolders, read_at, scratch_file, sync};
use veilflow_connectors::dump::{DumpDialect, DumpWriter};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::{
    Batches, Budget, CommitOutcome, Diagnostic, Error, Mode, Receipt, Result, Source, Staging, TableName, Target,
    TargetCapabilities, TargetCheck, TargetWork, failpoint, total_rows,
};

use super::DumpSource;
use crate::StoreLocation;
use crate::runs::Retention;
use crate::writer::{EncodeStats, Upload};

#[derive(Clone)]
pub struct DumpTarget {
    place: StoreLocation,
    identity: String,
    compression: Option<&'static str>,
    retention: Retention,
    budget: Budget,
    /// `None` until the source is known.
    dialect: Option<&'static DumpDialect>,
}

impl DumpTarget {
    pub fn new(place: StoreLocation, compression: Option<&'static str>, retention: Retention, budget: Budget) -> Self {
        Self { identity: place.identity(), place, compression, retention, budget, dialect: None }
    }

    async fn diagnostics(&self, work: &TargetWork) -> Result<Vec<Diagnostic>> {
        let place = &self.place;
        let mode = work.options.mode;
        let mut diagnostics = Vec::from_iter(place.unverified());
        if mode.adds() {
            let message = format!("a dump is written whole, so mode `{}` cannot add to {place}", mode.name());
            diagnostics.push(Diagnostic::error(message, "use mode `create` or `replace`"));
        } else if work.options.compression.is_some_and(|asked| asked != self.compression.unwrap_or("none")) {
            let message = format!("`compression` does not match the name of {place}");
            diagnostics.push(Diagnostic::error(message, "remove it, and end the name in .sql, .sql.gz or .sql.zst"));
        } else if mode == Mode::Create
            && place.parent().open()?.head(place.name()).await?.is_some_and(|file| file.size > 0)
        {
            let help = "mode `create` never overwrites: set `mode: replace` on the target, or put `{run}` in its name";
            diagnostics.push(Diagnostic::error(format!("{place} exists already"), help));
        }
        Ok(diagnostics)
    }
}

#[async_trait]
impl Target for DumpTarget {
    fn capabilities(&self) -> TargetCapabilities {
        let of_dialect = self.dialect.map_or(TargetCapabilities::PLAIN, |dialect| dialect.capabilities);
        TargetCapabilities { writers: self.budget.workers(), compressions: &["gzip", "zstd", "none"], ..of_dialect }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn for_source(&self, source: &dyn Source) -> Result<Option<Arc<dyn Target>>> {
        // Files with a manifest keep the types of the database that they were copied from.
        let mut columns = source.catalog().tables.iter().flat_map(|table| &table.columns);
        let system = columns
            .find_map(|column| column.native.as_ref())
            .map_or(source.capabilities().system, |native| &native.system);
        let dialect = DumpDialect::all().find(|dialect| dialect.capabilities.system == system).ok_or_else(|| {
            let message = "a dump is in the dialect of its source, which must be PostgreSQL, MySQL, MariaDB or SQLite";
            Error::new(message, "name a folder or a .db file as the target")
        })?;
        Ok(Some(Arc::new(Self { dialect: Some(dialect), ..self.clone() })))
    }

    fn resolved_location(&self) -> Option<String> {
        Some(self.place.to_string())
    }

    fn table_location(&self, table: &TableName) -> String {
        table.to_string()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        let missing = || Error::new(format!("there is no file {}", self.place), "run the flow first");
        Ok(Arc::new(DumpSource::open(&self.place, self.budget).await?.ok_or_else(missing)?))
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        let writer = self.dialect.map(|dialect| (dialect.writer)(work)).transpose()?;
        Ok([self.diagnostics(work).await?, writer.map(|writer| writer.warnings()).unwrap_or_default()].concat().into())
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        let dialect = self
            .dialect
            .ok_or_else(|| Error::new("these rows cannot be written as a dump", "name a folder or a .db file"))?;
        let writer = (dialect.writer)(work)?;
        let folder = self.place.scratch_folder();
        let created_folders = CreatedFolders::up_to(&folder)?;
        let spool = Spool { file: scratch_file(&folder)?, length: Mutex::default() };
        let pieces = Mutex::default();
        Ok(Arc::new(DumpStaging {
            target: self.clone(),
            work: work.clone(),
            writer,
            folder,
            created_folders,
            spool,
            pieces,
        }))
    }
}

/// A file that several chunks append to at once.
struct Spool {
    file: File,
    length: Mutex<u64>,
}

impl Spool {
    fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let mut length = self.length.lock().unwrap_or_else(PoisonError::into_inner);
        (&self.file).write_all(bytes).map_err(|cause| Error::io("write the rows", &cause))?;
        *length += bytes.len() as u64;
        Ok(*length - bytes.len() as u64..*length)
    }
}

/// Where the bytes of each chunk are in the spool, by its load and its number.
type Pieces = BTreeMap<(usize, usize), Vec<Range<u64>>>;

struct DumpStaging {
    target: DumpTarget,
    work: Arc<TargetWork>,
    writer: Box<dyn DumpWriter>,
    folder: PathBuf,
    created_folders: CreatedFolders,
    spool: Spool,
    /// The large objects are kept as one more load, after the last.
    pieces: Mutex<Pieces>,
}

impl DumpStaging {
    /// Each piece is a whole gzip member or zstd frame. Their concatenation is a valid file of that format.
    fn store(&self, text: &[u8]) -> Result<Range<u64>> {
        let compressed = match self.target.compression {
            _ if text.is_empty() => return Ok(0..0),
            None => return self.spool.append(text),
            Some("zstd") => zstd::bulk::Compressor::new(1).and_then(|mut compressor| {
                compressor.include_checksum(true)?;
                compressor.compress(text)
            }),
            Some(_) => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(text).and_then(|()| encoder.finish())
            }
        };
        self.spool.append(&compressed.map_err(Error::internal)?)
    }

    async fn upload(&self, upload: &mut Upload<'_>) -> Result<EncodeStats> {
        let mut pieces = std::mem::take(&mut *self.pieces.lock().unwrap_or_else(PoisonError::into_inner));
        let mut ranges = vec![self.store(self.writer.opening().as_bytes())?];
        for load in 0..self.work.loads.len() {
            let [before, after] = self.writer.brackets(load);
            let later = pieces.split_off(&(load + 1, 0));
            ranges.push(self.store(before.as_bytes())?);
            ranges.extend(std::mem::replace(&mut pieces, later).into_values().flatten());
            ranges.push(self.store(after.as_bytes())?);
        }
        ranges.extend(pieces.into_values().flatten().chain([self.store(self.writer.closing().as_bytes())?]));
        for range in ranges {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            read_at(&self.spool.file, &mut bytes, range.start)
                .map_err(|cause| Error::io("read the rows back", &cause))?;
            upload.put(bytes).await?;
        }
        Ok(EncodeStats::default())
    }
}

#[async_trait]
impl Staging for DumpStaging {
    async fn write_chunk(&self, load: usize, chunk: usize, _: &str, mut batches: Batches) -> Result<Receipt> {
        let mut ranges = Vec::new();
        let mut text = Vec::new();
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            self.writer.write_rows(load, &batch, &mut text)?;
            rows += batch.num_rows() as u64;
            if text.len() >= self.target.budget.batch_bytes() {
                ranges.push(self.store(&text)?);
                text.clear();
            }
        }
        ranges.push(self.store(&text)?);
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner).insert((load, chunk), ranges);
        Ok(Receipt::of(rows))
    }

    async fn link(&self, source: &dyn Source, _: &[Vec<Receipt>]) -> Result<Vec<Diagnostic>> {
        let Some(objects) = source.large_objects() else { return Ok(Vec::new()) };
        let mut ranges = Vec::new();
        for ids in self.writer.large_object_ids().chunks(1000) {
            let mut batches = objects.read_pieces(ids).await?;
            while let Some(batch) = batches.try_next().await? {
                let mut text = Vec::new();
                self.writer.write_large_objects(&batch, &mut text);
                ranges.push(self.store(&text)?);
            }
        }
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner).insert((self.work.loads.len(), 0), ranges);
        Ok(Vec::new())
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let DumpTarget { place, budget, retention, .. } = &self.target;
        failpoint("committing")?;
        fail_on_blocking(self.target.diagnostics(&self.work).await?)?;
        let store = place.parent().open()?;
        let mut upload = Upload::new(&store, place.name().into(), *budget)?;
        let stats = self.upload(&mut upload).await;
        upload.finish(stats).await?;
        if let StoreLocation::Local(path) = place {
            sync(path).and_then(|()| sync(&self.folder))?;
        }
        let load_counts = receipts.iter().map(|chunks| self.work.options.mode.count_outcome(total_rows(chunks), 0));
        Ok(CommitOutcome { load_counts: load_counts.collect(), warnings: retention.prune().await })
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.created_folders.remove();
        Ok(())
    }
}
