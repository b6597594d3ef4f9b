//! The ways in which a folder's tables are published: by moving local folders, by a manifest, or by Delta's log.

mod delta;
mod lease;
mod local;
mod remote;

use std::sync::Arc;

use async_trait::async_trait;
pub use lease::{Lease, put_over};
use veilflow_connectors::{Concern, Error, Finished, Load, Result, Work, WrittenFile};

use crate::manifest::{Entry, Manifest};
use crate::{Format, Place, Store};

pub fn at(place: &Place, format: Format) -> Result<Arc<dyn CommitProtocol>> {
    Ok(match place {
        Place::Local(root) if root.exists() && !root.is_dir() => {
            return Err(Error::new(format!("the target {place} is a file"), "name a folder, or write sqlite:FILE"));
        }
        _ if format == Format::Delta => Arc::new(delta::Lake(place.open()?)),
        Place::Local(root) => Arc::new(local::Folder::new(root)),
        Place::Cloud { .. } => Arc::new(remote::Bucket(place.open()?)),
    })
}

/// What a table's folder holds.
#[derive(Default)]
pub struct FolderContents {
    pub entry: Option<Entry>,
    /// Whether it has files that the entry does not list.
    pub has_others: bool,
}

#[async_trait]
pub trait CommitProtocol: Send + Sync {
    fn can_resume(&self) -> bool {
        false
    }

    /// Warnings of what it cannot promise for this work.
    fn limits(&self, _work: &Work) -> Vec<Concern> {
        Vec::new()
    }

    /// One for each load.
    async fn contents(&self, work: &Work) -> Result<Vec<FolderContents>>;

    /// The load with the types of a table that keeps its own.
    fn fit(&self, load: Load, _stock: &FolderContents) -> Result<Load> {
        Ok(load)
    }

    /// Locks the folder, and clears what another run left.
    async fn claim(&self, work: &Work) -> Result<Box<dyn Claim>>;
}

#[async_trait]
pub trait Claim: Send + Sync {
    /// Where files are written.
    fn store(&self) -> &Store;

    /// What sets the names of this run's files apart, if they lie beside those of others.
    fn tag(&self) -> &str {
        ""
    }

    fn finished(&self) -> &[Finished] {
        &[]
    }

    fn written(&self, _files: &[WrittenFile]) {}

    fn note(&self, _chunk: &Finished) -> Result<()> {
        Ok(())
    }

    /// Has published files be part of the new tables too.
    fn keep(&self, _files: &[WrittenFile]) -> Result<()> {
        Ok(())
    }

    /// Commits, and gives up the lock.
    async fn publish(&self, manifest: Manifest) -> Result<Vec<Concern>>;

    async fn abort(&self, keeps_chunks: bool) -> Result<()>;
}
