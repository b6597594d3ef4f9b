//! Arrow's own files and streams.

use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};

use super::Opening;
use crate::files::blob::Blob;
use crate::files::data_file::{Contents, Piece, Reader, batch_of, columns_of, conform, windowed};
use crate::files::writer::{Blocks, Encoder, Failure, Writing};
use crate::render::exact_cast;
use crate::{Budget, Column, Load, Result, Scan};

const TITLE: &str = "Arrow";

pub struct ArrowFile {
    columns: Vec<Column>,
    /// `None` for a stream, which has no list of them.
    batches: Option<u64>,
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

impl ArrowFile {
    pub fn open(blob: &Blob, opening: &Opening) -> Result<Self> {
        let (reader, batches) = blob.guarded(TITLE, || open(blob, None, 0))?;
        Ok(Self { columns: columns_of(&reader.schema(), &opening.table, &blob.name)?, batches })
    }
}

impl Contents for ArrowFile {
    fn columns(&self) -> &[Column] {
        &self.columns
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
        let projection =
            (0..self.columns.len()).filter(|&own| scan.schema.index_of(&self.columns[own].name).is_ok()).collect();
        let (first, end, scan) = (pieces[0].range.start, pieces[pieces.len() - 1].range.end, scan.clone());
        let mut reader = blob.guarded(TITLE, || open(&blob, Some(projection), first))?.0.take((end - first) as usize);
        let whole = std::iter::from_fn(move || blob.guarded(TITLE, || reader.next().transpose()).transpose());
        let sliced = whole.flat_map(move |batch| match batch {
            Ok(batch) => {
                let row_bytes =
                    batch.columns().iter().map(|own| own.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>()
                        / batch.num_rows().max(1)
                        + 1;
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
