//! Encodes batches as one file, and uploads the file while it is being written.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use veilflow_connectors::{Batches, Budget, Error, Form, Load, Result, WrittenFile};

use crate::partitions::Partitioner;
use crate::{Format, Place, Store};

const BLOCK_BYTES: usize = 256 << 10;
/// S3 requires parts of at least 5 MiB, and allows at most 10,000 parts.
const PART_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Writing {
    pub format: Format,
    pub compression: Option<&'static str>,
    pub budget: Budget,
    pub cipher: Option<crate::formats::Cipher>,
}

pub type EncodeError = Box<dyn std::error::Error + Send + Sync>;

/// Encodes batches into a [`BlockBuffer`].
pub trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), EncodeError>;
    fn finish(&mut self) -> Result<(), EncodeError>;

    /// See [`WrittenFile::guarded_formulas`].
    fn guarded_formulas(&self) -> Option<u64> {
        None
    }
}

#[derive(Default)]
pub struct EncodeStats {
    pub rows: u64,
    guarded_formulas: Option<u64>,
}

/// Encoded bytes that have not been sent yet. The allocator reuses fixed-size blocks, whereas a growing buffer would
/// keep requesting new pages from the system.
#[derive(Clone, Default)]
pub struct BlockBuffer(Arc<Mutex<Vec<Vec<u8>>>>);

impl BlockBuffer {
    pub fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl std::io::Write for BlockBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let block = match blocks.last_mut() {
            Some(block) if block.len() < BLOCK_BYTES => block,
            _ => blocks.push_mut(Vec::with_capacity(BLOCK_BYTES)),
        };
        let count = bytes.len().min(BLOCK_BYTES - block.len());
        block.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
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
        let part_bytes = if matches!(store.place, Place::Local(_)) { budget.batch_bytes() * 2 } else { PART_BYTES };
        let writer =
            BufWriter::with_capacity(store.objects.clone(), store.path(&path)?, part_bytes).with_max_concurrency(2);
        Ok(Self { store, path, writer, hasher: blake3::Hasher::new(), blocks: BlockBuffer::default() })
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
    write_options: Writing,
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
            self.hasher.update(&block);
            self.writer.put(block.into()).await.map_err(|error| self.store.failed("write", &self.path, &error))?;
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
    write_options: Writing,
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
    write_options: Writing,
) -> Result<WrittenFile> {
    let mut upload = Upload::new(store, path, write_options.budget)?;
    let stats = encode(load, batches, write_options, upload.blocks.clone(), &mut upload).await;
    upload.finish(stats).await
}

/// Parquet would write a NULL in a required column as zero.
fn check_nulls(batch: &RecordBatch, load: &Load) -> Result<()> {
    match batch.columns().iter().zip(load.carried().zip(&load.columns)).position(|(values, (column, carried))| {
        !column.nullable && carried.form == Form::Neutral && values.logical_null_count() > 0
    }) {
        Some(index) => {
            Err(Error::new(format!("{} is NOT NULL, and has a NULL", load.label(index)), "correct the source"))
        }
        None => Ok(()),
    }
}
