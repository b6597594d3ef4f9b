//! Buffers masked rows in one private temporary file, because the target has nowhere to stage them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use veilflow_connectors::disk::{read_at, scratch_file};
use veilflow_connectors::{Batches, Error, Result};

type ByteRanges = Vec<Range<u64>>;

pub struct Spool {
    file: Mutex<File>,
    /// The byte range of each batch in the file, by load index and chunk index.
    ranges: Mutex<BTreeMap<(usize, usize), ByteRanges>>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: scratch_file(&tempfile::env::temp_dir())?.into(), ranges: Mutex::default() })
    }

    /// Stores a chunk, replacing any earlier attempt at it, and returns its number of rows.
    pub async fn write(&self, load: usize, chunk: usize, mut batches: Batches) -> Result<u64> {
        let mut ranges = Vec::new();
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let encode = || {
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                writer.write(&batch).and_then(|()| writer.into_inner())
            };
            let bytes = encode().map_err(Error::internal)?;
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            let start = file.seek(SeekFrom::End(0)).and_then(|start| file.write_all(&bytes).map(|()| start));
            let start = start.map_err(|cause| Error::io("keep the masked rows in the temporary folder", &cause))?;
            ranges.push(start..start + bytes.len() as u64);
            rows += batch.num_rows() as u64;
        }
        self.ranges.lock().unwrap_or_else(PoisonError::into_inner).insert((load, chunk), ranges);
        Ok(rows)
    }

    pub fn read(&self, load: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let ranges = self.ranges.lock().unwrap_or_else(PoisonError::into_inner);
        let ranges: Vec<_> =
            ranges.range((load, 0)..(load + 1, 0)).flat_map(|(_, chunk_ranges)| chunk_ranges.clone()).collect();
        ranges.into_iter().map(|range| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let read = read_at(&self.file.lock().unwrap_or_else(PoisonError::into_inner), &mut bytes, range.start);
            read.map_err(|cause| Error::io("read the masked rows back", &cause))?;
            let batch = StreamReader::try_new(&bytes[..], None).and_then(|mut reader| reader.next().transpose());
            batch.map_err(Error::internal)?.ok_or_else(|| Error::internal("a batch is missing from the temporary file"))
        })
    }
}
