//! Stores the state of a replica that is not an SQL database in a folder, and appends to a change log there.

use async_trait::async_trait;
use object_store::ObjectStoreExt;
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::{Batches, Load, ReplicaFolder, Result};

use crate::layout::folder_name;
use crate::{Format, Lease, StoreLocation, WriteOptions, write_files};

pub struct LakeReplicaFolder {
    pub place: StoreLocation,
    /// Set if the target is a change log instead of a copy.
    pub change_log_options: Option<WriteOptions>,
}

#[async_trait]
impl ReplicaFolder for LakeReplicaFolder {
    fn is_change_log(&self) -> bool {
        self.change_log_options.is_some()
    }

    async fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(Lease::take(&self.place.join(".veilflow-replica").open()?).await?))
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.place.open()?.read(name).await?.map(|(bytes, _)| bytes.into()))
    }

    async fn write(&self, name: &str, bytes: Option<Vec<u8>>) -> Result<()> {
        let store = self.place.open()?;
        let path = store.path(name)?;
        let Some(bytes) = bytes else { return store.remove(vec![path]).await };
        store.objects.put(&path, bytes.into()).await.map_err(|error| store.failed("write", name, &error))?;
        self.sync(name)
    }

    async fn append(&self, load: &Load, round: u64, batches: Batches) -> Result<()> {
        let Some(write_options) = self.change_log_options else { return Ok(()) };
        let stored = recast_load(load, |column| Format::Parquet.storage_type(&column.ty));
        let batches = recast(batches, load, &stored, Default::default());
        let folder = folder_name(&load.table.name);
        let files =
            write_files(&self.place.open()?, &folder, (round as usize, ""), &stored, batches, write_options).await?;
        files.iter().try_for_each(|file| self.sync(&file.path))
    }
}

impl LakeReplicaFolder {
    fn sync(&self, name: &str) -> Result<()> {
        let StoreLocation::Local(path) = self.place.join(name) else { return Ok(()) };
        path.ancestors().take(2).filter(|ancestor| ancestor.exists()).try_for_each(veilflow_connectors::disk::sync)
    }
}
