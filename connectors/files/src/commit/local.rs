//! Commits to a local folder. Tables are written to a hidden staging folder and then moved into place, followed by the
//! manifest.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use tokio::task::{JoinHandle, spawn_blocking};
use veilflow_connectors::disk::sync;
use veilflow_connectors::{Diagnostic, Error, FinishedChunk, Load, Result, TargetWork, WrittenFile, failpoint};

use super::lease::LocalLock;
use super::{CommitProtocol, FolderContents, FolderTransaction};
use crate::layout::folder_name;
use crate::manifest::{self, Entry, Manifest};
use crate::{Store, StoreLocation};

/// The subfolder of the staging folder that holds the tables' old folders while they are being replaced.
const REPLACED_FOLDER: &str = ".replaced";
/// The subfolder of the staging folder with a manifest of only this run's tables, which a commit is about to move.
const PENDING_FOLDER: &str = ".pending";
/// A file in the staging folder. Its first line identifies the work and its key, and each further line records a
/// finished chunk.
const JOURNAL_FILE: &str = ".journal";

#[derive(Clone)]
pub struct LocalFolder {
    root: PathBuf,
    staging: PathBuf,
}

impl LocalFolder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), staging: root.join(".veilflow-staging") }
    }

    /// The tables that an interrupted commit had begun to move into place, by the names of their folders.
    fn half_published(&self) -> HashMap<String, Entry> {
        let staging = &self.staging;
        let pending = Manifest::read_local(&staging.join(PENDING_FOLDER))
            .ok()
            .flatten()
            .filter(|_| staging.join(manifest::FILE_NAME).exists());
        let entries = pending.into_iter().flat_map(|manifest| manifest.tables);
        entries
            .map(|entry| (folder_name(&entry.table.name), entry))
            .filter(|(folder, _)| !staging.join(folder).exists() || staging.join(REPLACED_FOLDER).join(folder).exists())
            .collect()
    }

    fn roll_back_commit(&self) -> Result<()> {
        for (folder, entry) in self.half_published() {
            let [placed, staged, replaced] =
                [&self.root, &self.staging, &self.staging.join(REPLACED_FOLDER)].map(|parent| parent.join(&folder));
            if !staged.exists() {
                rename(&placed, &staged)?;
            }
            if replaced.exists() {
                rename(&replaced, &placed)?;
            }
            // Someone else may have added files while the folder was in place.
            for path in unlisted_files(&self.staging, &folder, Some(&entry)) {
                let original = self.root.join(path.strip_prefix(&self.staging).map_err(Error::internal)?);
                original.parent().map_or(Ok(()), make_folder)?;
                rename(&path, &original)?;
            }
        }
        // Without the manifest, the remaining files no longer look like an interrupted commit.
        let manifest = self.staging.join(manifest::FILE_NAME);
        if manifest.exists() {
            fs::remove_file(manifest).map_err(|cause| Error::io("clear the staging folder", &cause))
        } else {
            Ok(())
        }
    }

    fn clear_staging(&self) -> Result<()> {
        self.roll_back_commit()?;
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

fn staging_error(cause: std::io::Error) -> Error {
    Error::io("write in the staging folder", &cause)
}

/// The chunks that an earlier run of this work wrote, if their files are intact.
fn finished_chunks(staging: &Path, work: &TargetWork) -> Result<Vec<FinishedChunk>> {
    let journal = fs::read_to_string(staging.join(JOURNAL_FILE)).unwrap_or_default();
    let mut lines = journal.lines();
    let (digest, key): (String, Option<String>) =
        lines.next().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default();
    work.key_conflict("the run to resume", key.as_deref()).map_or(Ok(()), Err)?;
    if digest != work.digest() {
        return Ok(Vec::new());
    }
    let is_intact = |file: &WrittenFile| {
        let hash = File::open(staging.join(&file.path))
            .and_then(|reader| Ok(blake3::Hasher::new().update_reader(reader)?.finalize()));
        hash.is_ok_and(|hash| hash.to_hex().as_str() == file.blake3)
    };
    let chunks = lines.filter_map(|line| serde_json::from_str::<FinishedChunk>(line).ok());
    let total = |chunk: &FinishedChunk| chunk.receipt.files.iter().map(|file| file.rows).sum::<u64>();
    let latest: HashMap<_, _> = chunks.map(|finished| ((finished.load, finished.chunk), finished)).collect();
    Ok(latest
        .into_values()
        .filter(|chunk| chunk.receipt.files.iter().all(is_intact) && total(chunk) == chunk.receipt.rows)
        .collect())
}

/// Lists the files under a folder recursively, or the path itself if it is a file.
fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_in(&entry.path())).collect(),
        Err(_) => path.symlink_metadata().iter().map(|_| path.into()).collect(),
    }
}

/// The files in a table's folder that its entry does not list, or lists with another size.
fn unlisted_files(root: &Path, folder: &str, entry: Option<&Entry>) -> Vec<PathBuf> {
    let files = entry.iter().flat_map(|entry| &entry.files);
    let sizes: HashMap<PathBuf, u64> = files.map(|file| (root.join(&file.path), file.bytes)).collect();
    let is_listed = |path: &PathBuf| path.metadata().is_ok_and(|file| sizes.get(path) == Some(&file.len()));
    files_in(&root.join(folder)).into_iter().filter(|path| !is_listed(path)).collect()
}

#[async_trait]
impl CommitProtocol for LocalFolder {
    fn can_resume(&self) -> bool {
        true
    }

    async fn contents(&self, work: &TargetWork) -> Result<Vec<FolderContents>> {
        let entries = Manifest::read_local(&self.root)?.into_iter().flat_map(|manifest| manifest.tables);
        let mut entries: HashMap<_, _> = entries.map(|entry| (entry.table.name.clone(), entry)).collect();
        let half_published = self.half_published();
        let contents_of = |load: &Load| {
            let name = folder_name(&load.table.name);
            let entry = entries.remove(&load.table.name);
            let folder =
                if half_published.contains_key(&name) { self.staging.join(REPLACED_FOLDER) } else { self.root.clone() };
            FolderContents {
                has_unlisted_files: !unlisted_files(&folder, &name, entry.as_ref()).is_empty(),
                entry,
                is_foreign: false,
            }
        };
        Ok(work.loads.iter().map(contents_of).collect())
    }

    async fn begin(&self, work: &TargetWork) -> Result<Box<dyn FolderTransaction>> {
        let mut staging_lock =
            StagingLock { folder: self.clone(), keeps_chunks: true, _lock: LocalLock::take(&self.root)? };
        self.roll_back_commit()?;
        let may_resume = work.resumes && !work.options.mode.adds();
        let finished = if may_resume { finished_chunks(&self.staging, work)? } else { Vec::new() };
        staging_lock.keeps_chunks = false;
        if finished.is_empty() {
            self.clear_staging()?;
        }
        let tables = work.loads.iter().map(|load| folder_name(&load.table.name));
        for inner in [PENDING_FOLDER.into(), REPLACED_FOLDER.into()].into_iter().chain(tables) {
            make_folder(&self.staging.join(inner))?;
        }
        let header = serde_json::json!([work.digest(), work.stamp.key_fingerprint]);
        let lines = [header].into_iter().chain(finished.iter().map(|chunk| serde_json::json!(chunk)));
        let mut journal = File::create(self.staging.join(JOURNAL_FILE)).map_err(staging_error)?;
        journal
            .write_all(lines.map(|line| format!("{line}\n")).collect::<String>().as_bytes())
            .map_err(staging_error)?;
        let folder = self.clone();
        let store = StoreLocation::Local(self.staging.clone()).open()?;
        Ok(Box::new(LocalTransaction {
            folder,
            store,
            finished,
            journal: journal.into(),
            syncs: Mutex::default(),
            staging_lock: Some(staging_lock).into(),
        }))
    }
}

/// The lock on a folder. Dropping it rolls back an unfinished commit and, unless `keeps_chunks` is set, removes the
/// staged files.
struct StagingLock {
    folder: LocalFolder,
    keeps_chunks: bool,
    _lock: LocalLock,
}

impl Drop for StagingLock {
    fn drop(&mut self) {
        let _ = if self.keeps_chunks { self.folder.roll_back_commit() } else { self.folder.clear_staging() };
    }
}

struct LocalTransaction {
    folder: LocalFolder,
    store: Store,
    finished: Vec<FinishedChunk>,
    journal: Mutex<File>,
    /// Background syncs of written files, so that the next chunk need not wait for the disk.
    syncs: Mutex<Vec<JoinHandle<Result<()>>>>,
    staging_lock: Mutex<Option<StagingLock>>,
}

impl LocalTransaction {
    fn release(&self, keeps_chunks: bool) {
        let staging_lock = self.staging_lock.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(mut staging_lock) = staging_lock {
            staging_lock.keeps_chunks = keeps_chunks;
        }
    }

    fn sync_later(&self, path: impl AsRef<Path>) {
        let path = self.folder.staging.join(path);
        self.syncs.lock().unwrap_or_else(PoisonError::into_inner).push(spawn_blocking(move || sync(&path)));
    }

    /// Syncs the files that the manifest lists, and removes all other files from the tables' staging folders.
    async fn sync_and_prune(&self, manifest: &Manifest) -> Result<()> {
        for entry in &manifest.tables {
            let folder = folder_name(&entry.table.name);
            let listed: HashSet<PathBuf> =
                entry.files.iter().map(|file| self.folder.staging.join(&file.path)).collect();
            // A killed run or a retried chunk leaves unlisted files.
            for path in files_in(&self.folder.staging.join(&folder)).iter().filter(|path| !listed.contains(*path)) {
                fs::remove_file(path).map_err(staging_error)?;
            }
            if !self.finished.is_empty() {
                self.files_written(&entry.files);
            }
            let folders = entry.files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
            for path in folders.chain([Path::new(&folder)]).collect::<HashSet<_>>() {
                self.sync_later(path);
            }
        }
        let syncs = std::mem::take(&mut *self.syncs.lock().unwrap_or_else(PoisonError::into_inner));
        for sync in syncs {
            sync.await??;
        }
        Ok(())
    }
}

#[async_trait]
impl FolderTransaction for LocalTransaction {
    fn store(&self) -> &Store {
        &self.store
    }

    fn finished(&self) -> &[FinishedChunk] {
        &self.finished
    }

    fn files_written(&self, files: &[WrittenFile]) {
        files.iter().for_each(|file| self.sync_later(&file.path));
    }

    fn record_chunk(&self, chunk: &FinishedChunk) -> Result<()> {
        let line = format!("{}\n", serde_json::json!(chunk));
        self.journal.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes()).map_err(staging_error)
    }

    fn keep_files(&self, files: &[WrittenFile]) -> Result<()> {
        for file in files {
            let [from, to] = [&self.folder.root, &self.folder.staging].map(|folder| folder.join(&file.path));
            to.parent().map_or(Ok(()), make_folder)?;
            let linked = fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop));
            linked.map_err(|cause| Error::io(format_args!("keep {}", from.display()), &cause))?;
        }
        self.files_written(files);
        Ok(())
    }

    async fn publish(&self, manifest: Manifest) -> Result<Vec<Diagnostic>> {
        self.sync_and_prune(&manifest).await?;
        let LocalFolder { root, staging } = &self.folder;
        let folders: Vec<String> = manifest.tables.iter().map(|entry| folder_name(&entry.table.name)).collect();
        manifest.write_local(&staging.join(PENDING_FOLDER))?;
        let previous = Manifest::read_local(root)?;
        let old_entries = previous.iter().flat_map(|previous| &previous.tables);
        let old_entries: HashMap<_, _> =
            old_entries.map(|entry| (folder_name(&entry.table.name), entry.clone())).collect();
        let dropped = old_entries.values().filter(|entry| manifest.dropped.contains(&entry.table.name.to_string()));
        let dropped_files: Vec<String> = dropped.flat_map(|entry| &entry.files).map(|file| file.path.clone()).collect();
        previous.into_iter().fold(manifest, Manifest::merge_over).write_local(staging)?;
        let replaced = staging.join(REPLACED_FOLDER);
        for folder in folders {
            if root.join(&folder).exists() {
                rename(&root.join(&folder), &replaced.join(&folder))?;
            }
            // The folder is checked after it has been moved aside, because no more files can arrive then.
            if !unlisted_files(&replaced, &folder, old_entries.get(&folder)).is_empty() {
                let message = format!("someone else wrote to {} during the run", root.join(&folder).display());
                return Err(Error::new(message, "nothing was changed: move their files away, and run again"));
            }
            rename(&staging.join(&folder), &root.join(&folder))?;
            failpoint("moving")?;
        }
        rename(&staging.join(manifest::FILE_NAME), &root.join(manifest::FILE_NAME))?;
        sync(root)?;
        let removed = StoreLocation::Local(root.clone()).open()?.remove_files(&dropped_files).await;
        self.release(false);
        let warning = |error| {
            Diagnostic::warning(
                format!("the copy is complete, but the files of a dropped table are left: {error}"),
                "remove them",
            )
        };
        Ok(removed.err().map(warning).into_iter().collect())
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        // A cancelled write may still be creating its file on another thread.
        let mut cleared = Ok(());
        if !keeps_chunks {
            for _ in 0..4 {
                cleared = self.folder.clear_staging();
                tokio::time::sleep(std::time::Duration::from_millis(15)).await;
            }
        }
        self.release(keeps_chunks);
        cleared
    }
}
