//! Reads Arrow IPC files and streams, and writes Arrow IPC files.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Budget, Column, Load, Result};

use super::OpenContext;
use crate::blob::Blob;
use crate::formats::encoder::{BlockBuffer, EncodeError, Encoder, WriteOptions};
use crate::formats::reader::{
    BatchIter, FormatReader, Piece, ReadRequest, batch_of, columns_of, conform, slice_rows, span,
};

const TITLE: &str = "Arrow";

pub struct ArrowFile {
    columns: Vec<Column>,
    /// The number of batches. `None` for a stream, which has no index of its batches.
    batches: Option<u64>,
    min_memory_bytes: u64,
}

/// `first` is the index of the batch to start at, in the file format.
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

/// The decompressed size of the largest batch. Damage is ignored here, and left for the reader to report.
fn largest_batch(blob: &Blob) -> u64 {
    let number = |at: u64| Some(i64::from_le_bytes(*blob.bytes(at..at.checked_add(8)?).ok()?.first_chunk()?));
    // A message starts with four 0xFF bytes, followed by the length of its header.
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
        // Each compressed buffer starts with its decompressed length.
        let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        let max_buffers = if blob.is_remote() { 16 } else { usize::MAX };
        let large = buffers.into_iter().flatten().filter(|buffer| buffer.length() > 256).take(max_buffers);
        let decompressed =
            large.filter_map(|buffer| u64::try_from(number(body.checked_add_signed(buffer.offset())?)?).ok());
        Some(decompressed.fold(length, u64::saturating_add))
    });
    // In an object store each read is a request, so only the first messages are checked.
    sizes.take(if blob.is_remote() { 3 } else { usize::MAX }).max().unwrap_or(0)
}

/// The average size of a value, after any dictionary is expanded.
fn average_value_bytes(values: &dyn Array) -> usize {
    match values.as_any_dictionary_opt() {
        Some(dictionary) => average_value_bytes(dictionary.values()),
        None => values.to_data().get_slice_memory_size().unwrap_or(0) / values.len().max(1),
    }
}

impl ArrowFile {
    pub fn open(blob: &Blob, context: &OpenContext) -> Result<Self> {
        let min_memory_bytes = largest_batch(blob);
        context.budget.check_part_size(min_memory_bytes, || format!("{} has a batch", blob.name))?;
        let (reader, batches) = blob.try_decode(TITLE, || open(blob, None, 0))?;
        Ok(Self { columns: columns_of(&reader.schema(), &context.table, &blob.name)?, batches, min_memory_bytes })
    }
}

impl FormatReader for ArrowFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn min_memory_bytes(&self) -> u64 {
        self.min_memory_bytes
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        /// An assumed size of a value, because a batch's row count is unknown until the batch is read.
        const ASSUMED_VALUE_BYTES: u64 = 16;
        let Some(batches) = self.batches else {
            return Ok(vec![Piece::whole(blob, blob.len / ASSUMED_VALUE_BYTES / self.columns.len().max(1) as u64)]);
        };
        let step = batches.div_ceil(blob.len.div_ceil(8 << 20).clamp(1, 256)).max(1);
        let bytes = blob.len / batches.max(1) * step;
        let piece = |first| Piece {
            range: first..batches.min(first + step),
            bytes,
            rows: bytes / ASSUMED_VALUE_BYTES / self.columns.len().max(1) as u64,
            is_counted: false,
        };
        Ok((0..batches).step_by(step as usize).map(piece).collect())
    }

    fn read(&self, ReadRequest { blob, scan, pieces, window, budget }: ReadRequest) -> Result<BatchIter> {
        let wanted: std::collections::HashSet<_> = scan.schema.fields().iter().map(|field| field.name()).collect();
        let projection = (0..self.columns.len()).filter(|&at| wanted.contains(&self.columns[at].name)).collect();
        let Range { start: first, end } = span(pieces);
        let scan = scan.clone();
        let mut reader =
            blob.try_decode(TITLE, || open(&blob, Some(projection), first))?.0.take((end - first) as usize);
        let stored_batches =
            std::iter::from_fn(move || blob.try_decode(TITLE, || reader.next().transpose()).transpose());
        let sliced = stored_batches.flat_map(move |batch| match batch {
            Ok(batch) => {
                let row_bytes = batch.columns().iter().map(|values| average_value_bytes(values)).sum::<usize>() + 1;
                let step = (budget.batch_bytes() / row_bytes).clamp(1, Budget::BATCH_ROWS);
                (0..batch.num_rows())
                    .step_by(step)
                    .map(|start| Ok(batch.slice(start, step.min(batch.num_rows() - start))))
                    .collect()
            }
            Err(error) => vec![Err(error)],
        });
        Ok(slice_rows(Box::new(sliced.map(move |batch| conform(&batch?, &scan, budget))), window))
    }
}

pub struct ArrowEncoder(FileWriter<BlockBuffer>, SchemaRef);

impl ArrowEncoder {
    pub fn new(out: BlockBuffer, load: &Load, write_options: WriteOptions) -> Result<Self, EncodeError> {
        let compression = match write_options.compression {
            Some("lz4") => Some(CompressionType::LZ4_FRAME),
            Some("zstd") => Some(CompressionType::ZSTD),
            _ => None,
        };
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        Ok(Self(FileWriter::try_new_with_options(out, &load.schema(), options)?, load.schema()))
    }
}

impl Encoder for ArrowEncoder {
    /// A file allows only one dictionary for each column, so dictionaries are expanded.
    fn write(&mut self, batch: &RecordBatch) -> Result<(), EncodeError> {
        let columns =
            batch.columns().iter().zip(self.1.fields()).map(|(values, field)| exact_cast(values, field.data_type()));
        Ok(self.0.write(&batch_of(self.1.clone(), columns.collect::<Result<_>>()?, batch.num_rows())?)?)
    }

    fn finish(&mut self) -> Result<(), EncodeError> {
        Ok(self.0.finish()?)
    }
}
