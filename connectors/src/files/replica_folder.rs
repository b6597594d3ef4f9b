//! The folder in which a replica that is no SQL database keeps its state, and in which a change log grows.

use object_store::ObjectStoreExt;

use super::layout::folder_name;
use super::{Format, Lease, Place, Writing, recast, recast_load, write_files};
use crate::{Batches, Load, Result};

pub struct ReplicaFolder {
    pub(crate) place: Place,
    /// Set if the target is a change log, and not a copy.
    pub(crate) log: Option<Writing>,
}

impl ReplicaFolder {
    pub fn is_change_log(&self) -> bool {
        self.log.is_some()
    }

    /// Keeps a second replicator away for as long as the result is held.
    pub async fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(Lease::take(&self.place.join(".veilflow-replica").open()?).await?))
    }

    pub async fn read(&self, name: &str) -> Result<Option<bytes::Bytes>> {
        Ok(self.place.open()?.read(name).await?.map(|(bytes, _)| bytes))
    }

    /// With no bytes, it removes the file.
    pub async fn write(&self, name: &str, bytes: Option<Vec<u8>>) -> Result<()> {
        let store = self.place.open()?;
        let Some(bytes) = bytes else { return store.remove(vec![store.path(name)?]).await };
        store
            .objects
            .put(&store.path(name)?, bytes.into())
            .await
            .map_err(|error| store.failed("write", name, &error))?;
        self.sync(name)
    }

    /// Adds a file to a table's log. One of the same round, from a try that did not end, gives way to it.
    pub async fn append(&self, load: &Load, round: u64, batches: Batches) -> Result<()> {
        let Some(writing) = self.log else { return Ok(()) };
        let stored = recast_load(load, |column| Format::Parquet.holder(&column.ty));
        let batches = recast(batches, load, &stored, Default::default());
        let folder = folder_name(&load.table.name);
        let files = write_files(&self.place.open()?, &folder, (round as usize, ""), &stored, batches, writing).await?;
        files.iter().try_for_each(|file| self.sync(&file.path))
    }

    fn sync(&self, name: &str) -> Result<()> {
        let Place::Local(path) = self.place.join(name) else { return Ok(()) };
        path.ancestors().take(2).filter(|ancestor| ancestor.exists()).try_for_each(crate::disk::sync)
    }
}
