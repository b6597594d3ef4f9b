//! Encodes batches as one file, and uploads the file while it is being written.

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use veilflow_connectors::{Batches, Budget, Error, Load, Result, ValueForm, WrittenFile};

use crate::formats::encoder::{BlockBuffer, EncodeError, WriteOptions};
use crate::partitions::Partitioner;
use crate::{Format, Store, StoreLocation};

/// S3 requires parts of at least 5 MiB, and allows at most 10,000 parts.
const PART_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct EncodeStats {
    pub rows: u64,
    guarded_formulas: Option<u64>,
}

/// A file that is being uploaded. It becomes visible in the store only when it is complete.
pub struct Upload<'a> {
    store: &'a Store,
    path: String,
    writer: BufWriter,
    hasher: blake3::Hasher,
    pub blocks: BlockBuffer,
}

impl<'a> Upload<'a> {
    pub fn new(store: &'a Store, path: String, budget: Budget) -> Result<Self> {
        let part_bytes =
            if matches!(store.place, StoreLocation::Local(_)) { budget.batch_bytes() * 2 } else { PART_BYTES };
        let writer =
            BufWriter::with_capacity(store.objects.clone(), store.path(&path)?, part_bytes).with_max_concurrency(2);
        Ok(Self { store, path, writer, hasher: blake3::Hasher::new(), blocks: BlockBuffer::default() })
    }

    pub async fn put(&mut self, block: Vec<u8>) -> Result<()> {
        self.hasher.update(&block);
        self.writer.put(block.into()).await.map_err(|error| self.store.failed("write", &self.path, &error))
    }

    /// Completes the upload if encoding succeeded, and aborts it otherwise.
    pub async fn finish(mut self, stats: Result<EncodeStats>) -> Result<WrittenFile> {
        if stats.is_err() {
            self.writer.abort().await.ok();
        }
        let EncodeStats { rows, guarded_formulas } = stats?;
        self.writer.shutdown().await.map_err(|error| self.store.failed("write", &self.path, &error))?;
        Ok(WrittenFile {
            rows,
            bytes: self.hasher.count(),
            blake3: self.hasher.finalize().to_hex().to_string(),
            path: self.path,
            guarded_formulas,
        })
    }
}

pub fn write_error(load: &Load, format: Format, failure: EncodeError) -> Error {
    failure.downcast::<Error>().map(|error| *error).unwrap_or_else(|error| {
        Error::new(
            format!("{} cannot be written as {}: {error}", load.table.name, format.title()),
            "exclude that column",
        )
    })
}

/// Encodes all the batches, and flushes the blocks to the sink after each batch.
pub async fn encode(
    load: &Load,
    mut batches: Batches,
    write_options: WriteOptions,
    blocks: BlockBuffer,
    sink: &mut dyn Sink,
) -> Result<EncodeStats> {
    let mut next = batches.try_next().await?;
    let mut rows = 0;
    let write_error = |failure| write_error(load, write_options.format, failure);
    let mut encoder = write_options.format.encoder(blocks, load, next.as_ref(), write_options).map_err(write_error)?;
    while let Some(batch) = next {
        check_nulls(&batch, load)?;
        encoder.write(&batch).map_err(write_error)?;
        rows += batch.num_rows() as u64;
        drop(batch);
        sink.send().await?;
        next = batches.try_next().await?;
    }
    encoder.finish().map_err(write_error)?;
    sink.send().await.map(|()| EncodeStats { rows, guarded_formulas: encoder.guarded_formulas() })
}

#[async_trait::async_trait]
pub trait Sink: Send {
    /// Sends the blocks that have been written so far.
    async fn send(&mut self) -> Result<()>;
}

#[async_trait::async_trait]
impl Sink for Upload<'_> {
    async fn send(&mut self) -> Result<()> {
        for block in self.blocks.take() {
            self.put(block).await?;
        }
        Ok(())
    }
}

/// Writes a chunk into a table's folder, as one file, or as one or more files for each partition. The file names
/// contain the chunk's number and a tag.
pub async fn write_files(
    store: &Store,
    folder: &str,
    (number, tag): (usize, &str),
    load: &Load,
    batches: Batches,
    write_options: WriteOptions,
) -> Result<Vec<WrittenFile>> {
    let path = |partition: &str, sequence: &str| {
        format!("{folder}/{partition}part-{number:05}{sequence}{tag}.{}", write_options.extension())
    };
    if load.partition_by.is_empty() {
        return Ok(vec![write_file(store, path("", ""), load, batches, write_options).await?]);
    }
    let mut partitioner = Partitioner::new(load, batches, write_options.budget.write_buffer_bytes());
    let mut files = Vec::new();
    let stored = partitioner.stored();
    while let Some((partition, rows)) = partitioner.next().await? {
        files.push(
            write_file(store, path(&partition, &format!("-{}", files.len())), &stored, rows, write_options).await?,
        );
    }
    Ok(files)
}

async fn write_file(
    store: &Store,
    path: String,
    load: &Load,
    batches: Batches,
    write_options: WriteOptions,
) -> Result<WrittenFile> {
    let mut upload = Upload::new(store, path, write_options.budget)?;
    let stats = encode(load, batches, write_options, upload.blocks.clone(), &mut upload).await;
    upload.finish(stats).await
}

/// Parquet would write a NULL in a required column as zero.
fn check_nulls(batch: &RecordBatch, load: &Load) -> Result<()> {
    for (index, (values, (column, carried))) in
        batch.columns().iter().zip(load.carried().zip(&load.columns)).enumerate()
    {
        if !column.nullable && carried.form == ValueForm::Neutral && values.logical_null_count() > 0 {
            return Err(Error::new(format!("{} is NOT NULL, and has a NULL", load.label(index)), "correct the source"));
        }
    }
    Ok(())
}
