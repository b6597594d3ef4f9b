//! Partitions bytes into buckets by hash. A bucket that outgrows its share of memory spills to a private file.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use veilflow_connectors::{Budget, Error, Result};

/// Each bucket may need an open file.
const MAX_BUCKETS: u64 = 400;

#[derive(Default)]
struct Bucket {
    bytes: Vec<u8>,
    file: Option<File>,
}

pub struct Buckets {
    buckets: Vec<Mutex<Bucket>>,
    max_bucket_bytes: usize,
    folder: PathBuf,
    budget: Budget,
}

fn temp_file_error(cause: std::io::Error) -> Error {
    Error::io("use a temporary file", &cause)
}

impl Buckets {
    /// Creates enough buckets for each one to be processed in memory, given about `expected_bytes` in total.
    pub fn new(expected_bytes: u64, budget: Budget, folder: PathBuf) -> Self {
        let bucket_bytes = (budget.working_bytes() / budget.workers() / 16) as u64;
        let count = (expected_bytes / bucket_bytes).clamp(1, MAX_BUCKETS) as usize;
        let buckets = (0..count).map(|_| Mutex::default()).collect();
        Self { buckets, max_bucket_bytes: budget.working_bytes() / 2 / count, folder, budget }
    }

    pub fn count(&self) -> usize {
        self.buckets.len()
    }

    /// For each row and its hash, calls `write` to append the row to the bucket that the hash selects.
    pub fn add(&self, hashes: impl Iterator<Item = (usize, u64)>, write: impl Fn(usize, &mut Vec<u8>)) -> Result<()> {
        let mut partitions = vec![Vec::new(); self.count()];
        hashes.for_each(|(row, hash)| {
            write(row, &mut partitions[((hash as u32 as u64 * self.count() as u64) >> 32) as usize])
        });
        for (bucket, added) in self.buckets.iter().zip(partitions).filter(|(_, added)| !added.is_empty()) {
            let Bucket { bytes, file } = &mut *bucket.lock().unwrap_or_else(PoisonError::into_inner);
            bytes.extend(added);
            if bytes.len() > self.max_bucket_bytes {
                let file = match file {
                    Some(file) => file,
                    None => file.insert(tempfile::tempfile_in(&self.folder).map_err(temp_file_error)?),
                };
                file.write_all(bytes).map_err(temp_file_error)?;
                bytes.clear();
            }
        }
        Ok(())
    }

    pub fn take(&self, bucket: usize) -> Result<Vec<u8>> {
        let Bucket { mut bytes, file } =
            std::mem::take(&mut *self.buckets[bucket].lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(mut file) = file {
            let length = file.stream_position().map_err(temp_file_error)? as usize;
            self.budget.check_working_size(length, || "the rows that are compared at once".into())?;
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(temp_file_error)?;
        }
        Ok(bytes)
    }
}
