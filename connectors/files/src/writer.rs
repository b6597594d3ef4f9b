//! Writes batches as one file, and sends it on while it grows.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use veilflow_connectors::{Batches, Budget, Error, Form, Load, Result, WrittenFile};

use crate::partitions::Sorter;
use crate::{Format, Place, Store};

const BLOCK_BYTES: usize = 256 << 10;
/// S3 takes no part under 5 MiB, and 10,000 parts at most.
const PART_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Writing {
    pub format: Format,
    pub compression: Option<&'static str>,
    pub budget: Budget,
    pub cipher: Option<crate::formats::Cipher>,
}

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// It writes into [`Blocks`].
pub trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure>;
    fn finish(&mut self) -> Result<(), Failure>;

    /// See [`WrittenFile::guarded_formulas`].
    fn guarded_formulas(&self) -> Option<u64> {
        None
    }
}

#[derive(Default)]
pub struct Encoded {
    pub rows: u64,
    guarded_formulas: Option<u64>,
}

/// What has been written and not yet sent. Blocks of one size are reused by the allocator, where one buffer that
/// grows would ask the system for fresh pages again and again.
#[derive(Clone, Default)]
pub struct Blocks(Arc<Mutex<Vec<Vec<u8>>>>);

impl Blocks {
    pub fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl std::io::Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let block = match blocks.last_mut() {
            Some(block) if block.len() < BLOCK_BYTES => block,
            _ => blocks.push_mut(Vec::with_capacity(BLOCK_BYTES)),
        };
        let taken = bytes.len().min(BLOCK_BYTES - block.len());
        block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A file on its way to a store, where it shows only once it is whole.
pub struct Upload<'a> {
    store: &'a Store,
    path: String,
    writer: BufWriter,
    hasher: blake3::Hasher,
    pub blocks: Blocks,
}

impl<'a> Upload<'a> {
    pub fn new(store: &'a Store, path: String, budget: Budget) -> Result<Self> {
        let part_bytes = if matches!(store.place, Place::Local(_)) { budget.batch_bytes() * 2 } else { PART_BYTES };
        let writer =
            BufWriter::with_capacity(store.objects.clone(), store.path(&path)?, part_bytes).with_max_concurrency(2);
        Ok(Self { store, path, writer, hasher: blake3::Hasher::new(), blocks: Blocks::default() })
    }

    /// Ends the file if its rows have been counted, and else gives it up.
    pub async fn end(mut self, encoded: Result<Encoded>) -> Result<WrittenFile> {
        if encoded.is_err() {
            self.writer.abort().await.ok();
        }
        let Encoded { rows, guarded_formulas } = encoded?;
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

pub fn unwritable(load: &Load, format: Format, failure: Failure) -> Error {
    failure.downcast::<Error>().map(|error| *error).unwrap_or_else(|error| {
        Error::new(
            format!("{} cannot be written as {}: {error}", load.table.name, format.title()),
            "exclude that column",
        )
    })
}

/// Encodes all the batches, and lets the sink take the blocks after each.
pub async fn encode(
    load: &Load,
    mut batches: Batches,
    writing: Writing,
    blocks: Blocks,
    sink: &mut dyn Sink,
) -> Result<Encoded> {
    let mut next = batches.try_next().await?;
    let mut rows = 0;
    let unwritable = |failure| unwritable(load, writing.format, failure);
    let mut encoder = writing.format.encoder(blocks, load, next.as_ref(), writing).map_err(unwritable)?;
    while let Some(batch) = next {
        check_nulls(&batch, load)?;
        encoder.write(&batch).map_err(unwritable)?;
        rows += batch.num_rows() as u64;
        drop(batch);
        sink.send().await?;
        next = batches.try_next().await?;
    }
    encoder.finish().map_err(unwritable)?;
    sink.send().await.map(|()| Encoded { rows, guarded_formulas: encoder.guarded_formulas() })
}

#[async_trait::async_trait]
pub trait Sink: Send {
    /// Takes what has been written into its blocks.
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

/// Writes a chunk into a table's folder, as one file or as some for each partition. They are named by its number,
/// and by a tag.
pub async fn write_files(
    store: &Store,
    folder: &str,
    (number, tag): (usize, &str),
    load: &Load,
    batches: Batches,
    writing: Writing,
) -> Result<Vec<WrittenFile>> {
    let path = |partition: &str, turn: &str| {
        format!("{folder}/{partition}part-{number:05}{turn}{tag}.{}", writing.extension())
    };
    if load.partition_by.is_empty() {
        return Ok(vec![write_file(store, path("", ""), load, batches, writing).await?]);
    }
    let mut sorter = Sorter::new(load, batches, writing.budget.write_buffer_bytes());
    let mut files = Vec::new();
    let stored = sorter.stored();
    while let Some((partition, rows)) = sorter.next().await? {
        files.push(write_file(store, path(&partition, &format!("-{}", files.len())), &stored, rows, writing).await?);
    }
    Ok(files)
}

async fn write_file(
    store: &Store,
    path: String,
    load: &Load,
    batches: Batches,
    writing: Writing,
) -> Result<WrittenFile> {
    let mut upload = Upload::new(store, path, writing.budget)?;
    let encoded = encode(load, batches, writing, upload.blocks.clone(), &mut upload).await;
    upload.end(encoded).await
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
