//! Arrow's own files and streams.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Budget, Column, Load, Result, Scan};

use super::Opening;
use crate::blob::Blob;
use crate::data_file::{Contents, Piece, Reader, batch_of, columns_of, conform, windowed};
use crate::writer::{Blocks, Encoder, Failure, Writing};

const TITLE: &str = "Arrow";

pub struct ArrowFile {
    columns: Vec<Column>,
    /// `None` for a stream, which has no list of them.
    batches: Option<u64>,
    held_bytes: u64,
}

/// `first` is the place of a batch in a file.
fn open(
    blob: &Blob,
    projection: Option<Vec<usize>>,
    first: u64,
) -> Result<(Box<dyn RecordBatchReader + Send>, Option<u64>), ArrowError> {
    let bytes = blob.reader(0..blob.len, 8 << 10);
    if blob.bytes(0..6)? != "ARROW1" {
        return Ok((Box::new(StreamReader::try_new(bytes, projection)?), None));
    }
    let mut file = FileReader::try_new(bytes, projection)?;
    let batches = file.num_batches() as u64;
    if first > 0 {
        file.set_index(first as usize)?;
    }
    Ok((Box::new(file), Some(batches)))
}

/// The size of the largest batch, unpacked. Whatever is damaged is left for the reader to find.
fn largest_batch(blob: &Blob) -> u64 {
    let number = |at: u64| Some(i64::from_le_bytes(*blob.bytes(at..at.checked_add(8)?).ok()?.first_chunk()?));
    // A message has four bytes of ones, and the length of its header.
    let header_length =
        |at: u64| number(at).filter(|word| *word as i32 == -1).and_then(|word| u64::try_from(word >> 32).ok());
    let mut next = [0, 8, 16, 32, 64].into_iter().find(|&at| header_length(at).is_some());
    let sizes = std::iter::from_fn(|| {
        let start = next? + 8;
        let body = next? + 8 + header_length(next?)?;
        let header = blob.bytes(start..body).ok()?;
        let message = arrow::ipc::root_as_message(&header).ok()?;
        let length = u64::try_from(message.bodyLength()).ok()?;
        next = body.checked_add(length);
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        // Each packed buffer starts with its unpacked length.
        let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        let large = buffers.into_iter().flatten().filter(|buffer| buffer.length() > 256).take(if blob.is_remote() {
            16
        } else {
            usize::MAX
        });
        let unpacked =
            large.filter_map(|buffer| u64::try_from(number(body.checked_add_signed(buffer.offset())?)?).ok());
        Some(unpacked.fold(length, u64::saturating_add))
    });
    // Each look at an object store is a request.
    sizes.take(if blob.is_remote() { 3 } else { usize::MAX }).max().unwrap_or(0)
}

/// Once any dictionary is spelled out.
fn bytes_of_a_row(values: &dyn Array) -> usize {
    match values.as_any_dictionary_opt() {
        Some(dictionary) => bytes_of_a_row(dictionary.values()),
        None => values.to_data().get_slice_memory_size().unwrap_or(0) / values.len().max(1),
    }
}

impl ArrowFile {
    pub fn open(blob: &Blob, opening: &Opening) -> Result<Self> {
        let held_bytes = largest_batch(blob);
        opening.budget.admit_whole(held_bytes, || format!("{} has a batch", blob.name))?;
        let (reader, batches) = blob.guarded(TITLE, || open(blob, None, 0))?;
        Ok(Self { columns: columns_of(&reader.schema(), &opening.table, &blob.name)?, batches, held_bytes })
    }
}

impl Contents for ArrowFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        /// The rows of a batch are not known until it is read.
        const ROW_BYTES: u64 = 16;
        let Some(batches) = self.batches else {
            return Ok(vec![Piece::whole(blob, blob.len / ROW_BYTES / self.columns.len().max(1) as u64)]);
        };
        let step = batches.div_ceil(blob.len.div_ceil(8 << 20).clamp(1, 256)).max(1);
        let bytes = blob.len / batches.max(1) * step;
        let piece = |first| Piece {
            range: first..batches.min(first + step),
            bytes,
            rows: bytes / ROW_BYTES / self.columns.len().max(1) as u64,
            is_counted: false,
        };
        Ok((0..batches).step_by(step as usize).map(piece).collect())
    }

    fn read(
        &self,
        blob: Blob,
        scan: &Scan,
        pieces: &[Piece],
        window: Option<Range<usize>>,
        budget: Budget,
    ) -> Result<Reader> {
        let wanted: std::collections::HashSet<_> = scan.schema.fields().iter().map(|field| field.name()).collect();
        let projection = (0..self.columns.len()).filter(|&at| wanted.contains(&self.columns[at].name)).collect();
        let first = pieces[0].range.start;
        let end = pieces[pieces.len() - 1].range.end;
        let scan = scan.clone();
        let mut reader = blob.guarded(TITLE, || open(&blob, Some(projection), first))?.0.take((end - first) as usize);
        let whole = std::iter::from_fn(move || blob.guarded(TITLE, || reader.next().transpose()).transpose());
        let sliced = whole.flat_map(move |batch| match batch {
            Ok(batch) => {
                let row_bytes = batch.columns().iter().map(|values| bytes_of_a_row(values)).sum::<usize>() + 1;
                let step = (budget.batch_bytes() / row_bytes).clamp(1, Budget::BATCH_ROWS);
                (0..batch.num_rows())
                    .step_by(step)
                    .map(|start| Ok(batch.slice(start, step.min(batch.num_rows() - start))))
                    .collect()
            }
            Err(error) => vec![Err(error)],
        });
        Ok(windowed(Box::new(sliced.map(move |batch| conform(&batch?, &scan, budget))), window))
    }
}

pub struct ArrowEncoder(FileWriter<Blocks>, SchemaRef);

impl ArrowEncoder {
    pub fn new(out: Blocks, load: &Load, writing: Writing) -> Result<Self, Failure> {
        let compression = match writing.compression {
            Some("lz4") => Some(CompressionType::LZ4_FRAME),
            Some("zstd") => Some(CompressionType::ZSTD),
            _ => None,
        };
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        Ok(Self(FileWriter::try_new_with_options(out, &load.schema(), options)?, load.schema()))
    }
}

impl Encoder for ArrowEncoder {
    /// A file can have but one dictionary for a column, so it has none.
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let columns =
            batch.columns().iter().zip(self.1.fields()).map(|(values, field)| exact_cast(values, field.data_type()));
        Ok(self.0.write(&batch_of(self.1.clone(), columns.collect::<Result<_>>()?, batch.num_rows())?)?)
    }

    fn finish(&mut self) -> Result<(), Failure> {
        Ok(self.0.finish()?)
    }
}
