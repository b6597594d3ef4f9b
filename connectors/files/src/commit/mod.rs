//! Publishes a folder's tables atomically: by renaming local folders, by writing a manifest, or through the Delta log.

mod delta;
mod lease;
mod local;
mod remote;

use std::sync::Arc;

use async_trait::async_trait;
pub use lease::{Lease, put_if_unchanged};
use veilflow_connectors::{Diagnostic, Error, FinishedChunk, Load, LoadOptions, Result, TargetWork, WrittenFile};

use crate::manifest::{Entry, Manifest};
use crate::{Format, Store, StoreLocation};

pub fn protocol_for(place: &StoreLocation, format: Format) -> Result<Arc<dyn CommitProtocol>> {
    Ok(match place {
        StoreLocation::Local(root) if root.exists() && !root.is_dir() => {
            return Err(Error::new(format!("the target {place} is a file"), "name a folder, or write sqlite:FILE"));
        }
        _ if format == Format::Delta => Arc::new(delta::DeltaFolder(place.open()?)),
        StoreLocation::Local(root) => Arc::new(local::LocalFolder::new(root)),
        StoreLocation::Cloud { .. } => Arc::new(remote::RemoteFolder(place.open()?)),
    })
}

/// The current contents of a table's folder.
#[derive(Default)]
pub struct FolderContents {
    pub entry: Option<Entry>,
    /// Whether the folder has files that the entry does not list, or that have changed in size.
    pub has_unlisted_files: bool,
    /// Whether others made the table, as they can in Delta Lake.
    pub is_foreign: bool,
}

#[async_trait]
pub trait CommitProtocol: Send + Sync {
    fn can_resume(&self) -> bool {
        false
    }

    /// Warns of the guarantees that the protocol cannot give for this work.
    fn warnings(&self, _work: &TargetWork) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Returns the contents of each load's folder, in the order of the loads.
    async fn contents(&self, work: &TargetWork) -> Result<Vec<FolderContents>>;

    /// Converts the load to the types of the existing table, if the protocol cannot change those.
    fn adapt_load(&self, load: Load, _contents: &FolderContents, _options: &LoadOptions) -> Result<Load> {
        Ok(load)
    }

    /// Locks the folder, and removes what an earlier run left behind.
    async fn begin(&self, work: &TargetWork) -> Result<Box<dyn FolderTransaction>>;
}

#[async_trait]
pub trait FolderTransaction: Send + Sync {
    /// The store that new files are written to.
    fn store(&self) -> &Store;

    /// The suffix that makes this run's file names unique, if its files share a folder with those of other runs.
    fn tag(&self) -> &str {
        ""
    }

    fn finished(&self) -> &[FinishedChunk] {
        &[]
    }

    fn files_written(&self, _files: &[WrittenFile]) {}

    fn record_chunk(&self, _chunk: &FinishedChunk) -> Result<()> {
        Ok(())
    }

    /// Includes files that are already published in the new tables.
    fn keep_files(&self, _files: &[WrittenFile]) -> Result<()> {
        Ok(())
    }

    /// Commits, and releases the lock.
    async fn publish(&self, manifest: Manifest) -> Result<Vec<Diagnostic>>;

    async fn abort(&self, keeps_chunks: bool) -> Result<()>;
}
