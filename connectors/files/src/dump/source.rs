//! Reads a dump as a database. One pass finds its schema and its blocks of rows, which are then decoded in parallel.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use veilflow_connectors::disk::scratch_file;
use veilflow_connectors::dump::{Dump, DumpDialect, Lines, RowBlock};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Definitions, Error, ROW_ID, Result, SAMPLE_ROWS, Scan, Source,
    SourceCapabilities, Table, Type,
};

use crate::blob::Blob;
use crate::{Format, StoreLocation};

const READ_BYTES: u64 = 1 << 20;
/// How much of a file's text shows whether it is a dump.
const START_BYTES: u64 = 8 << 10;

pub struct DumpSource {
    identity: String,
    /// Changes whenever the file does.
    version: String,
    dialect: &'static DumpDialect,
    dump: Arc<Dump>,
    /// The dump's text, which is a private copy if the file is compressed.
    text: Blob,
    budget: Budget,
}

/// Returns a reader of the file's text if the file is compressed.
fn decompressor(file: &Blob) -> std::io::Result<Option<Box<dyn Read>>> {
    let reader = file.reader(0..file.len, 64 << 10);
    Ok(match &file.bytes(0..file.len.min(4))?[..] {
        [0x1f, 0x8b, ..] => Some(Box::new(flate2::read::MultiGzDecoder::new(reader))),
        [0x28, 0xb5, 0x2f, 0xfd] => Some(Box::new(zstd::Decoder::new(reader)?)),
        _ => None,
    })
}

fn not_plain_error(place: &StoreLocation) -> Error {
    let help = format!("convert it with `pg_restore --file dump.sql {place}`, and name dump.sql as the source");
    Error::new(format!("{place} is a dump in one of pg_dump's binary formats"), help)
}

/// `None` if the file is not a dump, and is not named like one.
fn find_dialect(file: &Blob, place: &StoreLocation) -> Result<Option<&'static DumpDialect>> {
    let mut start = Vec::new();
    let reader = decompressor(file).ok().flatten().unwrap_or_else(|| Box::new(file.reader(0..file.len, START_BYTES)));
    // A damaged file is reported when it is read in full.
    reader.take(START_BYTES).read_to_end(&mut start).ok();
    if start.starts_with(b"PGDMP") || start.starts_with(b"toc.dat\0") {
        return Err(not_plain_error(place));
    }
    let text = String::from_utf8_lossy(&start);
    let is_sql = text.trim_start_matches('\u{feff}').starts_with(['-', '/', 'S', 'P', 'B', 'm', '\n', '\r']);
    match DumpDialect::all().find(|dialect| is_sql && (dialect.recognizes)(&text)) {
        None if super::compression_of(place.name()).is_none() => Ok(None),
        None if start.starts_with(b"\xff\xfe") => Err(Error::new(
            format!("{place} is in UTF-16, as PowerShell's `>` writes it, which also damages a dump's text"),
            "make it again with pg_dump's `--file` or mysqldump's `--result-file`",
        )),
        None => Err(Error::new(
            format!("{place} is not a dump from pg_dump, mysqldump or mariadb-dump"),
            "run it in a database, and name that database as the source",
        )),
        dialect => Ok(dialect),
    }
}

/// Returns the text as a local file, in which the blocks can be read in any order.
fn local_text(file: Blob) -> Result<Blob> {
    let reader = file.try_decode("compressed", || decompressor(&file))?;
    let Some(mut reader) =
        reader.or_else(|| file.is_remote().then(|| Box::new(file.reader(0..file.len, READ_BYTES)) as _))
    else {
        return Ok(file);
    };
    let mut copy = scratch_file(&tempfile::env::temp_dir())?;
    let mut buffer = vec![0; READ_BYTES as usize];
    while let count @ 1.. = file.try_decode("compressed", || reader.read(&mut buffer))? {
        std::io::Write::write_all(&mut copy, &buffer[..count])
            .map_err(|cause| Error::io("keep a copy of the dump's text", &cause))?;
    }
    copy.rewind().map_err(Error::internal)?;
    Blob::of_file(&file.name, copy)
}

impl DumpSource {
    /// `None` if there is no dump at this place.
    pub async fn open(place: &StoreLocation, budget: Budget) -> Result<Option<Self>> {
        if let StoreLocation::Local(folder) = place
            && folder.join("toc.dat").is_file()
        {
            return Err(not_plain_error(place));
        } else if place.is_local_folder() || place.name().is_empty() || Format::from_file_name(place.name()).is_some() {
            return Ok(None);
        }
        let store = place.parent().open()?;
        let Some(object) = store.head(place.name()).await? else { return Ok(None) };
        let file = Blob::open(&store, &object).await?;
        let place = place.clone();
        let open = move || {
            let Some(dialect) = find_dialect(&file, &place)? else { return Ok(None) };
            let text = local_text(file)?;
            let mut input = BufReader::with_capacity(READ_BYTES as usize, text.reader(0..text.len, READ_BYTES));
            let mut dump =
                (dialect.index)(&mut Lines::new(&mut input, budget)).map_err(|error| error.within(&place))?;
            dump.catalog.diagnostics.extend(place.unverified());
            Ok(Some(Self {
                identity: place.identity(),
                version: format!("{object:?}"),
                dialect,
                dump: dump.into(),
                text,
                budget,
            }))
        };
        spawn_blocking(open).await?
    }

    fn blocks(&self, table: &Table) -> &[RowBlock] {
        self.dump.blocks.get(&table.name).map_or(&[], Vec::as_slice)
    }

    fn read_blocks(&self, scan: &Scan, range: Range<usize>) -> Batches {
        let blocks = self.blocks(&scan.table);
        let mut next_id: u64 = blocks[..range.start].iter().map(|block| block.rows).sum();
        let Self { dump, text, budget, .. } = self;
        let (dump, text, budget, scan) = (dump.clone(), text.clone(), *budget, scan.clone());
        let decode = move |index: usize| {
            let block = &dump.blocks[&scan.table.name][index];
            let bytes = text.bytes(block.bytes.clone()).map_err(|cause| Error::io("read the dump", &cause))?;
            let mut batches = (dump.decode)(&bytes, &block.layout, &scan, budget)?;
            if batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>() != block.rows {
                return Err(Error::new("the dump changed during the run", "run again"));
            }
            for batch in batches.iter_mut().filter(|_| scan.with_ids) {
                *batch = with_ids(batch, next_id)?;
                next_id += batch.num_rows() as u64;
            }
            Ok(stream::iter(batches).map(Ok))
        };
        stream::iter(range).map(decode).try_flatten().boxed()
    }

    /// Takes rows from the start and the middle of the table, and its last rows.
    async fn sample(&self, scan: &Scan) -> Result<Batches> {
        let count = self.blocks(&scan.table).len();
        let picked = std::collections::BTreeSet::from([0, count / 2, count.saturating_sub(1)]);
        let share = SAMPLE_ROWS / picked.len();
        let mut sample = Vec::new();
        for index in picked.into_iter().filter(|index| *index < count) {
            let batches: Vec<RecordBatch> = self.read_blocks(scan, index..index + 1).try_collect().await?;
            let Some(first) = batches.first() else { continue };
            let rows = arrow::compute::concat_batches(first.schema_ref(), &batches).map_err(Error::internal)?;
            let half = share / 2;
            match rows.num_rows() {
                all if all <= share => sample.push(rows),
                all => sample.extend([rows.slice(0, half), rows.slice(all - half, half)]),
            }
        }
        Ok(stream::iter(sample).map(Ok).boxed())
    }
}

fn with_ids(batch: &RecordBatch, first: u64) -> Result<RecordBatch> {
    let ids = Int64Array::from_iter_values((first as i64..).take(batch.num_rows()));
    let fields =
        [batch.schema_ref().fields().to_vec(), vec![Field::new(ROW_ID, DataType::Int64, true).into()]].concat();
    RecordBatch::try_new(Schema::new(fields).into(), [batch.columns(), &[Arc::new(ids) as _]].concat())
        .map_err(Error::internal)
}

#[async_trait]
impl Source for DumpSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: self.dialect.capabilities.system, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.dump.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.dump.definitions.clone())
    }

    async fn mark(&self, _: &Table) -> Result<String> {
        Ok(blake3::hash(format!("{} {}", self.identity, self.version).as_bytes()).to_string())
    }

    fn supports_verbatim(&self, table: &Table, column: usize) -> bool {
        (self.dump.supports_verbatim)(&table.columns[column])
    }

    fn verbatim_form(&self) -> &'static str {
        self.dialect.capabilities.verbatim_form.unwrap_or(self.dialect.capabilities.system)
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        veilflow_connectors::source::may_have_type_mismatch(ty)
            || matches!(ty, Type::Date | Type::Time { .. } | Type::Boolean)
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let size = |block: &RowBlock| block.bytes.end - block.bytes.start;
        let blocks = self.blocks(table);
        let chunk_bytes = self.budget.chunk_bytes(blocks.iter().map(size).sum());
        let chunk = |range: Range<usize>| Chunk {
            estimated_rows: blocks[range.clone()].iter().map(|block| block.rows).sum(),
            part: ChunkRange::Pieces { file: 0, start: range.start, end: range.end },
        };
        let mut chunks = Vec::new();
        let (mut start, mut bytes) = (0, 0);
        for (index, block) in blocks.iter().enumerate() {
            if bytes >= chunk_bytes {
                chunks.push(chunk(start..index));
                (start, bytes) = (index, 0);
            }
            bytes += size(block);
        }
        chunks.push(chunk(start..blocks.len()));
        Ok(chunks)
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        match chunk.part {
            ChunkRange::Pieces { start, end, .. } => Ok(self.read_blocks(scan, start..end)),
            ChunkRange::Sample => self.sample(scan).await,
            _ => Err(Error::internal("a dump has no such chunk")),
        }
    }
}
