//! The bytes of one file, local or not, for readers that block.

use std::collections::HashMap;
use std::fs::File;
use std::io::{
    Read, Seek, SeekFrom, {self},
};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use object_store::local::LocalFileSystem;
use object_store::{GetOptions, ObjectMeta};
use veilflow_connectors::{Error, Result};

use crate::{Place, Store};

/// What one request to an object store asks for, where the reader goes on from there.
const REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Blob {
    /// For messages.
    pub name: Arc<str>,
    pub len: u64,
    origin: Origin,
    /// A library's error does not tell a failed read from a damaged file.
    failure: Arc<Mutex<Option<Error>>>,
    lanes: Option<Arc<Lanes>>,
}

#[derive(Clone)]
enum Origin {
    File(Arc<File>),
    Object(Arc<(Store, ObjectMeta)>),
}

/// Stretches that are read side by side, each from its start to its end. A lane holds one window at a time.
struct Lanes {
    /// In order, each with its lane.
    stretches: Vec<(Range<u64>, usize)>,
    window_bytes: u64,
    windows: Mutex<HashMap<usize, (u64, Bytes)>>,
}

impl Blob {
    pub fn of_file(name: &str, file: File) -> Result<Self> {
        let len = file.metadata().map_err(|cause| Error::io(format_args!("read {name}"), &cause))?.len();
        Ok(Self { name: name.into(), len, origin: Origin::File(file.into()), failure: Arc::default(), lanes: None })
    }

    /// Opens a file, if it is still the one that was listed.
    pub async fn open(store: &Store, object: &ObjectMeta) -> Result<Self> {
        let name = object.location.as_ref();
        if let Place::Cloud { .. } = store.place {
            let origin = Origin::Object((store.clone(), object.clone()).into());
            return Ok(Self { name: name.into(), len: object.size, origin, failure: Arc::default(), lanes: None });
        }
        // The store's own way takes another thread, which costs more than reading a small file.
        let path = store.prefix.parts().chain(object.location.parts()).collect();
        let path =
            LocalFileSystem::new().path_to_filesystem(&path).map_err(|error| store.failed("read", name, &error))?;
        let open = || File::open(path).and_then(|file| Ok((is_as_listed(&file.metadata()?, object)?, file)));
        match open().map_err(|cause| Error::io(format_args!("read {name}"), &cause))? {
            (true, file) => Self::of_file(name, file),
            _ => Err(changed(name)),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.origin, Origin::Object(_))
    }

    /// Has many small reads within these stretches become few requests, which together hold about `most_bytes`.
    pub fn with_lanes(self, mut stretches: Vec<(Range<u64>, usize)>, most_bytes: usize) -> Self {
        stretches.sort_by_key(|(range, _)| range.start);
        let lanes = stretches.iter().map(|(_, lane)| lane).collect::<std::collections::HashSet<_>>().len();
        let window_bytes = ((most_bytes / lanes.max(1)) as u64).clamp(64 << 10, REQUEST_BYTES);
        Self {
            lanes: self.is_remote().then(|| Lanes { stretches, window_bytes, windows: Mutex::default() }.into()),
            ..self
        }
    }

    pub fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.end > self.len || range.start > range.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let within = self.lanes.as_ref().and_then(|lanes| {
            let (stretch, lane) =
                lanes.stretches.get(lanes.stretches.partition_point(|(stretch, _)| stretch.end <= range.start))?;
            (stretch.start <= range.start).then_some((lanes, stretch, *lane))
        });
        let Some((lanes, stretch, lane)) = within else { return self.fetch(range) };
        let mut windows = lanes.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, window) = windows.entry(lane).or_default();
        if range.start < *start || range.end > *start + window.len() as u64 {
            let end = (range.start + lanes.window_bytes).min(stretch.end).max(range.end).min(self.len);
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
                        object_store::Error::Precondition { .. } => changed(&self.name),
                        error => store.failed("read", &self.name, &error),
                    }
                })
            }
        };
        fetched.map_err(|error| {
            *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
            io::ErrorKind::Other.into()
        })
    }

    /// Reads a range from its start, at first in steps of `step` bytes.
    pub fn reader(&self, range: Range<u64>, step: u64) -> BlobReader {
        BlobReader { blob: self.clone(), range, step, ahead: Bytes::new() }
    }

    /// For a library that recurses through a file's schema before its depth can be known. Only the part of the
    /// stack that is used takes memory.
    pub fn on_deep_stack<T: Send>(&self, read: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let stack_bytes = (8 << 20) + self.len.min(1 << 20) as usize * 256;
        let runtime = tokio::runtime::Handle::current();
        std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, move || {
                let _inside = runtime.enter();
                read()
            });
            let reader = reader.map_err(|cause| Error::io("start a thread", &cause))?;
            reader.join().unwrap_or_else(|_| Err(Error::internal("a reader stopped unexpectedly")))
        })
    }

    /// Runs a reader, which may panic on a damaged file, and whose messages may quote its bytes.
    pub fn guarded<T, E>(&self, format: &str, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(read)).ok().and_then(Result::ok).ok_or_else(|| {
            self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(|| {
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

fn is_as_listed(file: &std::fs::Metadata, object: &ObjectMeta) -> io::Result<bool> {
    // A local file's tag starts with its inode, which tells of another file of the same size and time.
    #[cfg(unix)]
    if object.e_tag.iter().any(|tag| !tag.starts_with(&format!("{:x}-", std::os::unix::fs::MetadataExt::ino(file)))) {
        return Ok(false);
    }
    Ok((file.len(), file.modified()?) == (object.size, object.last_modified.into()))
}

fn changed(name: &str) -> Error {
    Error::new(format!("{name} changed during the run"), "run again")
}

pub struct BlobReader {
    blob: Blob,
    /// What is left after `ahead`.
    range: Range<u64>,
    step: u64,
    ahead: Bytes,
}

impl Read for BlobReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && !self.range.is_empty() {
            let left = (self.range.end - self.range.start).min(out.len() as u64);
            if let (Origin::File(file), true) = (&self.blob.origin, left >= self.step) {
                veilflow_connectors::disk::read_at(file, &mut out[..left as usize], self.range.start)?;
                self.range.start += left;
                return Ok(left as usize);
            }
            let end = self.range.end.min(self.range.start + self.step.max(left));
            (self.ahead, self.range.start) = (self.blob.bytes(self.range.start..end)?, end);
            if self.blob.is_remote() && self.blob.lanes.is_none() {
                self.step = REQUEST_BYTES.min(self.step * 4);
            }
        }
        let count = out.len().min(self.ahead.len());
        self.ahead.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let now = self.range.start - self.ahead.len() as u64;
        let place = match to {
            SeekFrom::Start(place) => Some(place),
            SeekFrom::End(offset) => self.blob.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => now.checked_add_signed(offset),
        };
        match place.ok_or(io::ErrorKind::InvalidInput)? {
            place if (now..self.range.start).contains(&place) => self.ahead.advance((place - now) as usize),
            place => (self.range.start, self.ahead) = (place, Bytes::new()),
        }
        Ok(self.range.start - self.ahead.len() as u64)
    }
}
