//! Keeps a second run from writing to a folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use object_store::{ObjectMeta, PutMode, UpdateVersion};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::disk::{CreatedFolders, lock_file};
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::{Error, Result};

use crate::{Store, StoreLocation};

const LOCK_FILE: &str = ".veilflow-lock";
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// A lease that has not been renewed for this long belongs to a run that was killed.
const LEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The lock on a local folder. It creates the folder, and removes it again if the folder is left empty.
pub struct LocalLock {
    path: PathBuf,
    folders: CreatedFolders,
    _file: File,
}

impl LocalLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK_FILE);
        let folders = CreatedFolders::up_to(folder)?;
        Ok(Self { _file: lock_file(&path).inspect_err(|_| folders.remove())?, path, folders })
    }
}

impl Drop for LocalLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        self.folders.remove();
    }
}

/// The lock on a folder. An object store has no locks, so there the lease is a file that its holder keeps rewriting.
pub struct Lease {
    pub store: Store,
    /// The suffix of the names of the files that the holder writes.
    pub tag: String,
    /// The tags of earlier holders that were killed.
    pub killed_tags: Vec<String>,
    local: Mutex<Option<LocalLock>>,
    renewal: Option<AbortOnDropHandle<()>>,
}

/// Returns the tags of the runs that the lock file lists, and the file's metadata.
pub async fn read_holders(store: &Store) -> Result<Option<(Vec<String>, ObjectMeta)>> {
    let tags = |text: &[u8]| {
        String::from_utf8_lossy(text)
            .split(' ')
            .filter(|word| word.len() == 17 && word.starts_with('-'))
            .map(String::from)
            .collect()
    };
    Ok(store.read(LOCK_FILE).await?.map(|(text, object)| (tags(&text), object)))
}

/// Writes a file if it still has the version `expected`, or is still absent if that is `None`. Returns the new version,
/// or `None` on a conflict.
pub async fn put_if_unchanged(
    store: &Store,
    path: &str,
    bytes: Vec<u8>,
    expected: Option<UpdateVersion>,
) -> Result<Option<UpdateVersion>> {
    let mode = expected.map_or(PutMode::Create, PutMode::Update);
    match store.objects.put_opts(&store.path(path)?, bytes.into(), mode.into()).await {
        Ok(put) => Ok(Some(put.into())),
        Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(None),
        Err(error) => Err(store.failed("write", path, &error)),
    }
}

pub fn version(object: ObjectMeta) -> UpdateVersion {
    UpdateVersion { e_tag: object.e_tag, version: object.version }
}

impl Lease {
    pub async fn take(store: &Store) -> Result<Self> {
        let tag = format!("-{}", veilflow_connectors::work::run_id()?);
        let mut lease = Self { store: store.clone(), tag, killed_tags: Vec::new(), local: None.into(), renewal: None };
        if let StoreLocation::Local(folder) = &store.place {
            lease.local = Some(LocalLock::take(folder)?).into();
            return Ok(lease);
        }
        let previous = read_holders(store).await?;
        if let Some((tags, object)) = &previous {
            // Clocks may differ, so watch the file for changes instead of trusting its timestamp.
            for _ in 0..LEASE_TIMEOUT.as_secs() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if store.head(LOCK_FILE).await?.is_none_or(|current| current.e_tag != object.e_tag) {
                    return Err(target_is_busy());
                }
            }
            lease.killed_tags.clone_from(tags);
        }
        let store = store.clone();
        let tags = [&lease.killed_tags[..], &[lease.tag.clone()]].concat().join(" ");
        let text = move |renewal_count: u64| format!("{tags} {renewal_count}").into_bytes();
        let expected = previous.map(|(_, object)| version(object));
        let mut lock_version =
            put_if_unchanged(&store, LOCK_FILE, text(0), expected).await?.ok_or_else(target_is_busy)?;
        let renew = async move {
            for renewal_count in 1.. {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                let renewed =
                    put_if_unchanged(&store, LOCK_FILE, text(renewal_count), Some(lock_version.clone())).await;
                lock_version = renewed.ok().flatten().unwrap_or(lock_version);
            }
        };
        lease.renewal = Some(AbortOnDropHandle::new(tokio::spawn(renew)));
        Ok(lease)
    }

    /// Fails if another run has taken over the lease, because that run may have removed this run's files.
    pub async fn check(&self) -> Result<()> {
        match self.renewal.is_none()
            || read_holders(&self.store).await?.is_some_and(|(tags, _)| tags.last() == Some(&self.tag))
        {
            true => Ok(()),
            false => Err(Error::new("another run took the target while this run was stalled", "run again")),
        }
    }

    pub async fn release(&self) -> Result<()> {
        self.local.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(renewal) = &self.renewal else { return Ok(()) };
        renewal.abort();
        if self.check().await.is_ok() { self.store.remove(vec![self.store.path(LOCK_FILE)?]).await } else { Ok(()) }
    }
}
