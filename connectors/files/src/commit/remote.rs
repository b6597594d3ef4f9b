//! A folder in an object store. Files get names that no other run's have, and the manifest is the commit.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::{Concern, Result, Work, failpoint};

use super::lease::{Lease, holders, put_over, version};
use super::{Claim, CommitProtocol, FolderContents};
use crate::Store;
use crate::layout::folder_name;
use crate::manifest::{
    Manifest, {self},
};

pub struct Bucket(pub Store);

fn listed(manifest: &Manifest) -> impl Iterator<Item = &str> {
    manifest.tables.iter().flat_map(|entry| &entry.files).map(|file| file.path.as_str())
}

#[async_trait]
impl CommitProtocol for Bucket {
    async fn contents(&self, work: &Work) -> Result<Vec<FolderContents>> {
        let manifest = Manifest::read(&self.0).await?;
        let tags = holders(&self.0).await?.map(|(tags, _)| tags).unwrap_or_default();
        let known: HashSet<&str> = manifest
            .iter()
            .flat_map(|(manifest, _)| listed(manifest).chain(manifest.replaced.iter().map(String::as_str)))
            .collect();
        let objects = self.0.list("").await?;
        let paths = objects.iter().filter(|object| object.size > 0).map(|object| object.location.as_ref());
        let others = paths.filter(|path| !known.contains(path) && !tags.iter().any(|tag| path.contains(tag)));
        let crowded: HashSet<&str> = others.filter_map(|path| Some(path.split_once('/')?.0)).collect();
        let entries: HashMap<_, _> = manifest
            .iter()
            .flat_map(|(manifest, _)| &manifest.tables)
            .map(|entry| (&entry.table.name, entry))
            .collect();
        let names = work.loads.iter().map(|load| &load.table.name);
        let of_table = |name| FolderContents {
            entry: entries.get(name).copied().cloned(),
            has_others: crowded.contains(folder_name(name).as_str()),
        };
        Ok(names.map(of_table).collect())
    }

    async fn claim(&self, _: &Work) -> Result<Box<dyn Claim>> {
        Ok(Box::new(Leased(Lease::take(&self.0).await?)))
    }
}

struct Leased(Lease);

impl Leased {
    /// Removes what this run or a killed one wrote or replaced, unless the manifest lists it.
    async fn sweep(&self) -> Result<()> {
        let Lease { store, tag, killed, .. } = &self.0;
        let manifest = Manifest::read(store).await?;
        let kept: HashSet<&str> = manifest.iter().flat_map(|(manifest, _)| listed(manifest)).collect();
        let replaced: HashSet<&str> =
            manifest.iter().flat_map(|(manifest, _)| &manifest.replaced).map(String::as_str).collect();
        let is_ours = |path: &str| replaced.contains(path) || killed.iter().chain([tag]).any(|tag| path.contains(tag));
        let paths = store.list("").await?.into_iter().map(|object| object.location);
        store.remove(paths.filter(|path| is_ours(path.as_ref()) && !kept.contains(path.as_ref())).collect()).await?;
        self.0.release().await
    }
}

#[async_trait]
impl Claim for Leased {
    fn store(&self) -> &Store {
        &self.0.store
    }

    fn tag(&self) -> &str {
        &self.0.tag
    }

    async fn publish(&self, mut manifest: Manifest) -> Result<Vec<Concern>> {
        let store = self.store();
        let mut seen = None;
        if let Some((earlier, object)) = Manifest::read(store).await? {
            store.remove(earlier.replaced.iter().map(|path| store.path(path)).collect::<Result<_>>()?).await?;
            let before: Vec<String> = listed(&earlier).map(String::from).collect();
            (manifest, seen) = (manifest.over(earlier), Some(version(object)));
            let kept: HashSet<&str> = listed(&manifest).collect();
            manifest.replaced = before.iter().filter(|path| !kept.contains(path.as_str())).cloned().collect();
        }
        self.0.check().await?;
        failpoint("moving")?;
        put_over(store, manifest::FILE_NAME, manifest.bytes()?, seen).await?.ok_or_else(target_is_busy)?;
        let left = |error| {
            Concern::warning(
                format!("the copy is complete, but old files are left: {error}"),
                "the next run removes them",
            )
        };
        Ok(self.sweep().await.err().map(left).into_iter().collect())
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.sweep().await
    }
}
