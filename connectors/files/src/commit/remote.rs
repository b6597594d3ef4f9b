//! Commits to a folder in an object store. File names are unique to the run, and writing the manifest is the commit.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::{Diagnostic, Result, TargetWork, failpoint};

use super::lease::{Lease, put_if_unchanged, read_holders, version};
use super::{CommitProtocol, FolderContents, FolderTransaction};
use crate::Store;
use crate::layout::folder_name;
use crate::manifest::{self, Manifest};

pub struct RemoteFolder(pub Store);

#[async_trait]
impl CommitProtocol for RemoteFolder {
    async fn contents(&self, work: &TargetWork) -> Result<Vec<FolderContents>> {
        let manifest = Manifest::read_or_empty(&self.0).await?;
        let tags = read_holders(&self.0).await?.map(|(tags, _)| tags).unwrap_or_default();
        let files = manifest.tables.iter().flat_map(|entry| &entry.files);
        let sizes: HashMap<&str, u64> = files.map(|file| (file.path.as_str(), file.bytes)).collect();
        let replaced: HashSet<&str> = manifest.replaced.iter().map(String::as_str).collect();
        let objects = self.0.list("").await?;
        let unknown = objects
            .iter()
            .filter(|object| object.size > 0 && sizes.get(object.location.as_ref()) != Some(&object.size));
        let paths = unknown.map(|object| object.location.as_ref());
        let unlisted = paths.filter(|path| !replaced.contains(path) && !tags.iter().any(|tag| path.contains(tag)));
        let folders_with_unlisted: HashSet<&str> = unlisted.filter_map(|path| Some(path.split_once('/')?.0)).collect();
        let entries: HashMap<_, _> = manifest.tables.iter().map(|entry| (&entry.table.name, entry)).collect();
        let names = work.loads.iter().map(|load| &load.table.name);
        let contents_of = |name| FolderContents {
            entry: entries.get(name).copied().cloned(),
            is_foreign: false,
            has_unlisted_files: folders_with_unlisted.contains(folder_name(name).as_str()),
        };
        Ok(names.map(contents_of).collect())
    }

    async fn begin(&self, _: &TargetWork) -> Result<Box<dyn FolderTransaction>> {
        Ok(Box::new(RemoteTransaction(Lease::take(&self.0).await?)))
    }
}

struct RemoteTransaction(Lease);

impl RemoteTransaction {
    /// Removes the files that this run or a killed run wrote or replaced, unless the manifest lists them. Then releases
    /// the lease.
    async fn clean_up(&self) -> Result<()> {
        let Lease { store, tag, killed_tags, .. } = &self.0;
        let manifest = Manifest::read_or_empty(store).await?;
        let kept: HashSet<&str> = manifest.paths().collect();
        let replaced: HashSet<&str> = manifest.replaced.iter().map(String::as_str).collect();
        let is_removable =
            |path: &str| replaced.contains(path) || killed_tags.iter().chain([tag]).any(|tag| path.contains(tag));
        store.remove_matching("", |path| is_removable(path.as_ref()) && !kept.contains(path.as_ref())).await?;
        self.0.release().await
    }
}

#[async_trait]
impl FolderTransaction for RemoteTransaction {
    fn store(&self) -> &Store {
        &self.0.store
    }

    fn tag(&self) -> &str {
        &self.0.tag
    }

    async fn publish(&self, mut manifest: Manifest) -> Result<Vec<Diagnostic>> {
        let store = self.store();
        let mut expected = None;
        if let Some((previous, object)) = Manifest::read(store).await? {
            store.remove(previous.replaced.iter().map(|path| store.path(path)).collect::<Result<_>>()?).await?;
            let before: Vec<String> = previous.paths().map(String::from).collect();
            (manifest, expected) = (manifest.merge_over(previous), Some(version(object)));
            let kept: HashSet<&str> = manifest.paths().collect();
            manifest.replaced = before.iter().filter(|path| !kept.contains(path.as_str())).cloned().collect();
        }
        self.0.check().await?;
        failpoint("moving")?;
        put_if_unchanged(store, manifest::FILE_NAME, manifest.bytes()?, expected).await?.ok_or_else(target_is_busy)?;
        let leftovers_warning = |error| {
            Diagnostic::warning(
                format!("the copy is complete, but old files are left: {error}"),
                "the next run removes them",
            )
        };
        Ok(self.clean_up().await.err().map(leftovers_warning).into_iter().collect())
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.clean_up().await
    }
}
