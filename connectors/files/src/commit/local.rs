//! A local folder. Tables are written into a hidden one and then moved into place, and the manifest last.

use std::collections::{HashMap, HashSet};
use std::fs::{
    File, {self},
};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use tokio::task::{JoinHandle, spawn_blocking};
use veilflow_connectors::disk::sync;
use veilflow_connectors::{Concern, Error, Finished, Load, Result, Work, WrittenFile, failpoint};

use super::lease::LocalLock;
use super::{Claim, CommitProtocol, FolderContents};
use crate::layout::folder_name;
use crate::manifest::{
    Manifest, {self},
};
use crate::{Place, Store};

/// Inside the staging folder, where the tables' old folders wait while new ones take their place.
const REPLACED: &str = ".replaced";
/// Inside the staging folder, where a manifest of the run's own tables says what a commit is about to move.
const PENDING: &str = ".pending";
/// Inside the staging folder: a line for the work and its key, and then one for each finished chunk.
const JOURNAL: &str = ".journal";

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    staging: PathBuf,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), staging: root.join(".veilflow-staging") }
    }

    /// The tables that a commit which was cut short had already begun to move into place.
    fn unpublished(&self) -> HashSet<String> {
        let staging = &self.staging;
        let pending = Manifest::read_in(&staging.join(PENDING))
            .ok()
            .flatten()
            .filter(|_| staging.join(manifest::FILE_NAME).exists());
        let folders = pending.iter().flat_map(|manifest| &manifest.tables).map(|entry| folder_name(&entry.table.name));
        folders
            .filter(|folder| !staging.join(folder).exists() || staging.join(REPLACED).join(folder).exists())
            .collect()
    }

    fn take_back_commit(&self) -> Result<()> {
        for folder in self.unpublished() {
            let [placed, staged, replaced] =
                [&self.root, &self.staging, &self.staging.join(REPLACED)].map(|parent| parent.join(&folder));
            if !staged.exists() {
                rename(&placed, &staged)?;
            }
            if replaced.exists() {
                rename(&replaced, &placed)?;
            }
        }
        // With its manifest gone, whatever else is left no longer looks like a commit.
        let manifest = self.staging.join(manifest::FILE_NAME);
        if manifest.exists() {
            fs::remove_file(manifest).map_err(|cause| Error::io("clear the staging folder", &cause))
        } else {
            Ok(())
        }
    }

    fn clear_staging(&self) -> Result<()> {
        self.take_back_commit()?;
        match fs::remove_dir_all(&self.staging) {
            Err(cause) if self.staging.exists() => {
                Err(Error::io(format_args!("remove {}", self.staging.display()), &cause))
            }
            _ => Ok(()),
        }
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(|cause| Error::io(format_args!("move {} into place", to.display()), &cause))
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::io(format_args!("make the folder {}", path.display()), &cause))
}

fn unwritable_journal(cause: std::io::Error) -> Error {
    Error::io("write in the staging folder", &cause)
}

/// The chunks that an earlier run of this work wrote, if their files are whole.
fn finished_chunks(staging: &Path, work: &Work) -> Result<Vec<Finished>> {
    let journal = fs::read_to_string(staging.join(JOURNAL)).unwrap_or_default();
    let mut lines = journal.lines();
    let (digest, key): (String, Option<String>) =
        lines.next().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default();
    work.key_conflict("the run to resume", key.as_deref()).map_or(Ok(()), Err)?;
    let is_whole = |file: &WrittenFile| {
        let hash = File::open(staging.join(&file.path))
            .and_then(|reader| Ok(blake3::Hasher::new().update_reader(reader)?.finalize()));
        hash.is_ok_and(|hash| hash.to_hex().as_str() == file.blake3)
    };
    let chunks =
        lines.filter_map(|line| serde_json::from_str::<Finished>(line).ok()).filter(|_| digest == work.digest());
    let total = |chunk: &Finished| chunk.receipt.files.iter().map(|file| file.rows).sum::<u64>();
    let latest: HashMap<_, _> = chunks.map(|finished| ((finished.load, finished.chunk), finished)).collect();
    Ok(latest
        .into_values()
        .filter(|chunk| chunk.receipt.files.iter().all(is_whole) && total(chunk) == chunk.receipt.rows)
        .collect())
}

/// The path itself, or all that is under it.
fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_in(&entry.path())).collect(),
        Err(_) => path.symlink_metadata().iter().map(|_| path.into()).collect(),
    }
}

#[async_trait]
impl CommitProtocol for Folder {
    fn can_resume(&self) -> bool {
        true
    }

    async fn contents(&self, work: &Work) -> Result<Vec<FolderContents>> {
        let entries = Manifest::read_in(&self.root)?.into_iter().flat_map(|manifest| manifest.tables);
        let mut entries: HashMap<_, _> = entries.map(|entry| (entry.table.name.clone(), entry)).collect();
        let unpublished = self.unpublished();
        let of_load = |load: &Load| {
            let name = folder_name(&load.table.name);
            let entry = entries.remove(&load.table.name);
            let folder = if unpublished.contains(&name) { self.staging.join(REPLACED) } else { self.root.clone() };
            FolderContents {
                has_others: files_in(&folder.join(name)).len() > entry.as_ref().map_or(0, |entry| entry.files.len()),
                entry,
            }
        };
        Ok(work.loads.iter().map(of_load).collect())
    }

    async fn claim(&self, work: &Work) -> Result<Box<dyn Claim>> {
        let held = Held { folder: self.clone(), keeps_chunks: true.into(), _lock: LocalLock::take(&self.root)? };
        self.take_back_commit()?;
        let may_resume = work.resumes && !work.options.mode.adds();
        let finished = if may_resume { finished_chunks(&self.staging, work)? } else { Vec::new() };
        held.keeps_chunks.store(false, Ordering::Relaxed);
        if finished.is_empty() {
            self.clear_staging()?;
        }
        let tables = work.loads.iter().map(|load| folder_name(&load.table.name));
        [PENDING.into(), REPLACED.into()]
            .into_iter()
            .chain(tables)
            .try_for_each(|inner| make_folder(&self.staging.join(inner)))?;
        let header = serde_json::json!([work.digest(), work.stamp.key_fingerprint]);
        let lines = [header].into_iter().chain(finished.iter().map(|chunk| serde_json::json!(chunk)));
        let mut journal = File::create(self.staging.join(JOURNAL)).map_err(unwritable_journal)?;
        journal
            .write_all(lines.map(|line| format!("{line}\n")).collect::<String>().as_bytes())
            .map_err(unwritable_journal)?;
        let folder = self.clone();
        let store = Place::Local(self.staging.clone()).open()?;
        Ok(Box::new(Staged {
            folder,
            store,
            finished,
            journal: journal.into(),
            syncs: Mutex::default(),
            held: Some(held).into(),
        }))
    }
}

/// The lock on a folder. Dropping it removes all that was not published.
struct Held {
    folder: Folder,
    keeps_chunks: AtomicBool,
    _lock: LocalLock,
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = if *self.keeps_chunks.get_mut() { self.folder.take_back_commit() } else { self.folder.clear_staging() };
    }
}

struct Staged {
    folder: Folder,
    store: Store,
    finished: Vec<Finished>,
    journal: Mutex<File>,
    /// Files on their way to the disk, which need not hold up the next chunk.
    syncs: Mutex<Vec<JoinHandle<Result<()>>>>,
    held: Mutex<Option<Held>>,
}

impl Staged {
    fn release(&self, keeps_chunks: bool) {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner).take();
        held.inspect(|held| held.keeps_chunks.store(keeps_chunks, Ordering::Relaxed));
    }

    fn sync_later(&self, path: impl AsRef<Path>) {
        let path = self.folder.staging.join(path);
        self.syncs.lock().unwrap_or_else(PoisonError::into_inner).push(spawn_blocking(move || sync(&path)));
    }

    /// Has all that the manifest lists reach the disk, and nothing else stay.
    async fn settle(&self, manifest: &Manifest) -> Result<()> {
        for entry in &manifest.tables {
            let folder = folder_name(&entry.table.name);
            let listed: HashSet<PathBuf> =
                entry.files.iter().map(|file| self.folder.staging.join(&file.path)).collect();
            // A run that was killed, or a chunk that was tried again, leaves other files.
            for path in files_in(&self.folder.staging.join(&folder)).iter().filter(|path| !listed.contains(*path)) {
                fs::remove_file(path).map_err(unwritable_journal)?;
            }
            if !self.finished.is_empty() {
                self.written(&entry.files);
            }
            let folders = entry.files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
            folders
                .chain([Path::new(&folder)])
                .collect::<HashSet<_>>()
                .into_iter()
                .for_each(|path| self.sync_later(path));
        }
        let syncs = std::mem::take(&mut *self.syncs.lock().unwrap_or_else(PoisonError::into_inner));
        for sync in syncs {
            sync.await??;
        }
        Ok(())
    }
}

#[async_trait]
impl Claim for Staged {
    fn store(&self) -> &Store {
        &self.store
    }

    fn finished(&self) -> &[Finished] {
        &self.finished
    }

    fn written(&self, files: &[WrittenFile]) {
        files.iter().for_each(|file| self.sync_later(&file.path));
    }

    fn note(&self, chunk: &Finished) -> Result<()> {
        let line = format!("{}\n", serde_json::json!(chunk));
        self.journal
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(line.as_bytes())
            .map_err(unwritable_journal)
    }

    fn keep(&self, files: &[WrittenFile]) -> Result<()> {
        for file in files {
            let [from, to] = [&self.folder.root, &self.folder.staging].map(|folder| folder.join(&file.path));
            to.parent().map_or(Ok(()), make_folder)?;
            let linked = fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop));
            linked.map_err(|cause| Error::io(format_args!("keep {}", from.display()), &cause))?;
        }
        self.written(files);
        Ok(())
    }

    async fn publish(&self, manifest: Manifest) -> Result<Vec<Concern>> {
        self.settle(&manifest).await?;
        let Folder { root, staging } = &self.folder;
        let folders: Vec<String> = manifest.tables.iter().map(|entry| folder_name(&entry.table.name)).collect();
        manifest.write_in(&staging.join(PENDING))?;
        Manifest::read_in(root)?.into_iter().fold(manifest, Manifest::over).write_in(staging)?;
        for folder in folders {
            if root.join(&folder).exists() {
                rename(&root.join(&folder), &staging.join(REPLACED).join(&folder))?;
            }
            rename(&staging.join(&folder), &root.join(&folder))?;
            failpoint("moving")?;
        }
        rename(&staging.join(manifest::FILE_NAME), &root.join(manifest::FILE_NAME))?;
        sync(root)?;
        self.release(false);
        Ok(Vec::new())
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        // A write that was given up may still be making its file, on another thread.
        let mut cleared = Ok(());
        for _ in (0..4).filter(|_| !keeps_chunks) {
            cleared = self.folder.clear_staging();
            tokio::time::sleep(std::time::Duration::from_millis(15)).await;
        }
        self.release(keeps_chunks);
        cleared
    }
}
