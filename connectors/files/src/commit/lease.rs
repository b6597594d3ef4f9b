//! Keeps a second run from writing to a folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use object_store::{ObjectMeta, PutMode, UpdateVersion};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::disk::{MadeFolders, lock_file};
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::{Error, Result};

use crate::{Place, Store};

const LOCK: &str = ".veilflow-lock";
const RENEWAL: Duration = Duration::from_secs(2);
/// A lease that has not been renewed for so long is that of a run which was killed.
const PATIENCE: Duration = Duration::from_secs(10);

/// It makes the folder, and takes it away again if it is left empty.
pub struct LocalLock {
    path: PathBuf,
    folders: MadeFolders,
    _file: File,
}

impl LocalLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK);
        let folders = MadeFolders::up_to(folder)?;
        Ok(Self { _file: lock_file(&path).inspect_err(|_| folders.remove())?, path, folders })
    }
}

impl Drop for LocalLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        self.folders.remove();
    }
}

/// An object store has no locks, so there it is a file that its holder writes again and again.
pub struct Lease {
    pub store: Store,
    /// Ends the names of the files that the holder writes.
    pub tag: String,
    /// Those of the runs that held it and were killed.
    pub killed: Vec<String>,
    local: Mutex<Option<LocalLock>>,
    renewal: Option<AbortOnDropHandle<()>>,
}

/// The tags of the runs that the lease names, and the file itself.
pub async fn holders(store: &Store) -> Result<Option<(Vec<String>, ObjectMeta)>> {
    let tags = |text: &[u8]| {
        String::from_utf8_lossy(text)
            .split(' ')
            .filter(|word| word.len() == 17 && word.starts_with('-'))
            .map(String::from)
            .collect()
    };
    Ok(store.read(LOCK).await?.map(|(text, object)| (tags(&text), object)))
}

/// Writes a file only if it is still as it was seen, and returns its new version. `None` if it is not.
pub async fn put_over(
    store: &Store,
    path: &str,
    bytes: Vec<u8>,
    seen: Option<UpdateVersion>,
) -> Result<Option<UpdateVersion>> {
    match store
        .objects
        .put_opts(&store.path(path)?, bytes.into(), seen.map_or(PutMode::Create, PutMode::Update).into())
        .await
    {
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
        let mut lease = Self { store: store.clone(), tag, killed: Vec::new(), local: None.into(), renewal: None };
        if let Place::Local(folder) = &store.place {
            lease.local = Some(LocalLock::take(folder)?).into();
            return Ok(lease);
        }
        let found = holders(store).await?;
        if let Some((tags, object)) = &found {
            // Clocks may differ, so it is watched and not dated.
            for _ in 0..PATIENCE.as_secs() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if store.head(LOCK).await?.is_none_or(|now| now.e_tag != object.e_tag) {
                    return Err(target_is_busy());
                }
            }
            lease.killed.clone_from(tags);
        }
        let store = store.clone();
        let tags = [&lease.killed[..], &[lease.tag.clone()]].concat().join(" ");
        let text = move |turn: u64| format!("{tags} {turn}").into_bytes();
        let mut held = put_over(&store, LOCK, text(0), found.map(|(_, object)| version(object)))
            .await?
            .ok_or_else(target_is_busy)?;
        let renew = async move {
            for turn in 1.. {
                tokio::time::sleep(RENEWAL).await;
                held = put_over(&store, LOCK, text(turn), Some(held.clone())).await.ok().flatten().unwrap_or(held);
            }
        };
        lease.renewal = Some(AbortOnDropHandle::new(tokio::spawn(renew)));
        Ok(lease)
    }

    /// Fails if another run has taken this one for killed, and so may have removed its files.
    pub async fn check(&self) -> Result<()> {
        match self.renewal.is_none()
            || holders(&self.store).await?.is_some_and(|(tags, _)| tags.last() == Some(&self.tag))
        {
            true => Ok(()),
            false => Err(Error::new("another run took the target while this one stood still", "run again")),
        }
    }

    pub async fn release(&self) -> Result<()> {
        self.local.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(renewal) = &self.renewal else { return Ok(()) };
        renewal.abort();
        if self.check().await.is_ok() { self.store.remove(vec![self.store.path(LOCK)?]).await } else { Ok(()) }
    }
}
