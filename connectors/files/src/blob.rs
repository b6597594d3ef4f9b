//! Gives blocking readers access to the bytes of one local or remote file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use object_store::local::LocalFileSystem;
use object_store::{GetOptions, ObjectMeta};
use veilflow_connectors::{Error, Result};

use crate::{Store, StoreLocation};

/// The largest request to an object store that a sequential reader makes to read ahead.
const MAX_REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Blob {
    /// The file's name in messages.
    pub name: Arc<str>,
    pub len: u64,
    origin: Origin,
    /// The last I/O error. It is kept because a decoder's error does not distinguish a failed read from a damaged file.
    io_error: Arc<Mutex<Option<Error>>>,
    read_ahead: Option<Arc<ReadAhead>>,
}

#[derive(Clone)]
enum Origin {
    File(Arc<File>),
    Object(Arc<(Store, ObjectMeta)>),
}

/// Buffers byte ranges that are read in an interleaved way, each from start to end. The ranges of one lane, such as a
/// column, share one buffered window.
struct ReadAhead {
    /// The byte ranges in file order, each with the number of its lane.
    ranges: Vec<(Range<u64>, usize)>,
    window_bytes: u64,
    windows: Mutex<HashMap<usize, (u64, Bytes)>>,
}

impl Blob {
    fn new(name: &str, len: u64, origin: Origin) -> Self {
        Self { name: name.into(), len, origin, io_error: Arc::default(), read_ahead: None }
    }

    pub fn of_file(name: &str, file: File) -> Result<Self> {
        let len = file.metadata().map_err(|cause| Error::io(format_args!("read {name}"), &cause))?.len();
        Ok(Self::new(name, len, Origin::File(file.into())))
    }

    /// Opens a file. Reading fails if the file has changed since it was listed.
    pub async fn open(store: &Store, object: &ObjectMeta) -> Result<Self> {
        let name = object.location.as_ref();
        if let StoreLocation::Cloud { .. } = store.place {
            return Ok(Self::new(name, object.size, Origin::Object((store.clone(), object.clone()).into())));
        }
        // Opening through the store would use another thread, which costs more than reading a small file.
        let path = store.prefix.parts().chain(object.location.parts()).collect();
        let path =
            LocalFileSystem::new().path_to_filesystem(&path).map_err(|error| store.failed("read", name, &error))?;
        let open = || File::open(path).and_then(|file| Ok((is_unchanged(&file.metadata()?, object)?, file)));
        match open().map_err(|cause| Error::io(format_args!("read {name}"), &cause))? {
            (true, file) => Self::of_file(name, file),
            _ => Err(changed_error(name)),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.origin, Origin::Object(_))
    }

    /// Combines small reads within these ranges into a few requests, whose buffers total about `max_bytes`.
    pub fn with_read_ahead(self, mut ranges: Vec<(Range<u64>, usize)>, max_bytes: usize) -> Self {
        ranges.sort_by_key(|(range, _)| range.start);
        let lane_count = ranges.iter().map(|(_, lane)| lane).collect::<std::collections::HashSet<_>>().len();
        let window_bytes = ((max_bytes / lane_count.max(1)) as u64).clamp(64 << 10, MAX_REQUEST_BYTES);
        Self {
            read_ahead: self.is_remote().then(|| ReadAhead { ranges, window_bytes, windows: Mutex::default() }.into()),
            ..self
        }
    }

    pub fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.end > self.len || range.start > range.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let Some(read_ahead) = &self.read_ahead else { return self.fetch(range) };
        let next = read_ahead.ranges.partition_point(|(lane_range, _)| lane_range.end <= range.start);
        let within = read_ahead.ranges.get(next).filter(|(lane_range, _)| lane_range.start <= range.start);
        let Some((lane_range, lane)) = within else { return self.fetch(range) };
        let mut windows = read_ahead.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, window) = windows.entry(*lane).or_default();
        if range.start < *start || range.end > *start + window.len() as u64 {
            let end = (range.start + read_ahead.window_bytes).min(lane_range.end).max(range.end).min(self.len);
            (*window, *start) = (self.fetch(range.start..end)?, range.start);
        }
        Ok(window.slice((range.start - *start) as usize..(range.end - *start) as usize))
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        let fetched = match &self.origin {
            _ if range.is_empty() => Ok(Bytes::new()),
            Origin::File(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                let read = veilflow_connectors::disk::read_at(file, &mut bytes, range.start);
                read.map(|()| bytes.into()).map_err(|cause| Error::io(format_args!("read {}", self.name), &cause))
            }
            Origin::Object(object) => {
                let (store, object) = &**object;
                let options = GetOptions::new().with_range(Some(range)).with_if_match(object.e_tag.clone());
                let request = async { store.objects.get_opts(&object.location, options).await?.bytes().await };
                tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(request)).map_err(|error| {
                    match error {
                        object_store::Error::Precondition { .. } => changed_error(&self.name),
                        error => store.failed("read", &self.name, &error),
                    }
                })
            }
        };
        fetched.map_err(|error| {
            *self.io_error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
            io::ErrorKind::Other.into()
        })
    }

    /// Reads a range sequentially, starting with reads of `step` bytes.
    pub fn reader(&self, range: Range<u64>, step: u64) -> BlobReader {
        BlobReader { blob: self.clone(), range, step, buffered: Bytes::new() }
    }

    /// Runs a decoder that recurses through a file's schema before the depth can be checked. Only the part of the stack
    /// that is used occupies memory.
    pub fn with_large_stack<T: Send>(&self, read: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let stack_bytes = (8 << 20) + self.len.min(1 << 20) as usize * 256;
        let runtime = tokio::runtime::Handle::current();
        std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, move || {
                let _runtime_guard = runtime.enter();
                read()
            });
            let reader = reader.map_err(|cause| Error::io("start a thread", &cause))?;
            reader.join().unwrap_or_else(|_| Err(Error::internal("a reader stopped unexpectedly")))
        })
    }

    /// Runs a decoder and replaces its panic or error, because a damaged file may cause either, and the decoder's
    /// message may quote the file's data.
    pub fn try_decode<T, E>(&self, format: &str, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(read)).ok().and_then(Result::ok).ok_or_else(|| {
            self.io_error.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(|| {
                Error::new(
                    format!(
                        "{} is not a whole {format} file: it is truncated, damaged, encrypted or of another format",
                        self.name
                    ),
                    "copy or export it again",
                )
            })
        })
    }
}

fn is_unchanged(file: &std::fs::Metadata, object: &ObjectMeta) -> io::Result<bool> {
    // A local file's ETag starts with its inode, which reveals a replacement with the same size and modification time.
    #[cfg(unix)]
    if object.e_tag.iter().any(|tag| !tag.starts_with(&format!("{:x}-", std::os::unix::fs::MetadataExt::ino(file)))) {
        return Ok(false);
    }
    Ok((file.len(), file.modified()?) == (object.size, object.last_modified.into()))
}

fn changed_error(name: &str) -> Error {
    Error::new(format!("{name} changed during the run"), "run again")
}

pub struct BlobReader {
    blob: Blob,
    /// The range that remains to be read after `buffered`.
    range: Range<u64>,
    step: u64,
    buffered: Bytes,
}

impl Read for BlobReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.buffered.is_empty() && !self.range.is_empty() {
            let left = (self.range.end - self.range.start).min(out.len() as u64);
            if let Origin::File(file) = &self.blob.origin
                && left >= self.step
            {
                veilflow_connectors::disk::read_at(file, &mut out[..left as usize], self.range.start)?;
                self.range.start += left;
                return Ok(left as usize);
            }
            let end = self.range.end.min(self.range.start + self.step.max(left));
            (self.buffered, self.range.start) = (self.blob.bytes(self.range.start..end)?, end);
            if self.blob.is_remote() && self.blob.read_ahead.is_none() {
                self.step = MAX_REQUEST_BYTES.min(self.step * 4);
            }
        }
        let count = out.len().min(self.buffered.len());
        self.buffered.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let current = self.range.start - self.buffered.len() as u64;
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.blob.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => current.checked_add_signed(offset),
        };
        match position.ok_or(io::ErrorKind::InvalidInput)? {
            position if (current..self.range.start).contains(&position) => {
                self.buffered.advance((position - current) as usize)
            }
            position => (self.range.start, self.buffered) = (position, Bytes::new()),
        }
        Ok(self.range.start - self.buffered.len() as u64)
    }
}
