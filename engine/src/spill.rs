//! Bytes sorted into buckets, in memory while they fit and in private files beyond that.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use veilflow_connectors::{Budget, Error, Result};

/// Each may take a file.
const MOST_BUCKETS: u64 = 400;

#[derive(Default)]
struct Bucket {
    bytes: Vec<u8>,
    file: Option<File>,
}

pub struct Buckets {
    buckets: Vec<Mutex<Bucket>>,
    most_bytes: usize,
    folder: PathBuf,
    budget: Budget,
}

fn failed(cause: std::io::Error) -> Error {
    Error::io("use a temporary file", &cause)
}

impl Buckets {
    /// With enough of them for each to be worked on in memory, if about so many bytes come.
    pub fn new(expected_bytes: u64, budget: Budget, folder: PathBuf) -> Self {
        let each = (budget.working_bytes() / budget.workers() / 16) as u64;
        let count = (expected_bytes / each).clamp(1, MOST_BUCKETS) as usize;
        let buckets = (0..count).map(|_| Mutex::default()).collect();
        Self { buckets, most_bytes: budget.working_bytes() / 2 / count, folder, budget }
    }

    pub fn count(&self) -> usize {
        self.buckets.len()
    }

    /// Has `write` add to the bytes of the bucket of each hash that is given.
    pub fn add(&self, hashes: impl Iterator<Item = (usize, u64)>, write: impl Fn(usize, &mut Vec<u8>)) -> Result<()> {
        let mut sorted = vec![Vec::new(); self.count()];
        hashes.for_each(|(row, hash)| {
            write(row, &mut sorted[((hash as u32 as u64 * self.count() as u64) >> 32) as usize])
        });
        for (bucket, new) in self.buckets.iter().zip(sorted).filter(|(_, new)| !new.is_empty()) {
            let Bucket { bytes, file } = &mut *bucket.lock().unwrap_or_else(PoisonError::into_inner);
            bytes.extend(new);
            if bytes.len() > self.most_bytes {
                let file = match file {
                    Some(file) => file,
                    None => file.insert(tempfile::tempfile_in(&self.folder).map_err(failed)?),
                };
                file.write_all(bytes).map_err(failed)?;
                bytes.clear();
            }
        }
        Ok(())
    }

    pub fn take(&self, bucket: usize) -> Result<Vec<u8>> {
        let Bucket { mut bytes, file } =
            std::mem::take(&mut *self.buckets[bucket].lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(mut file) = file {
            let length = file.stream_position().map_err(failed)? as usize;
            self.budget.admit_working(length, || "the rows that are compared at one time".into())?;
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(failed)?;
        }
        Ok(bytes)
    }
}
