//! Stores the state of a replica that is not an SQL database in a folder, and appends to a change log there.

use crate::discover::{UnopenedFile, open_files};
use crate::scan::read_files;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::{Batches, Load, ReplicaFolder, Result, Scan, TableName};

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
        match bytes {
            Some(bytes) => store.write_durably(name, bytes).await,
            None => store.remove(vec![store.path(name)?]).await,
        }
    }

    async fn read_entries(&self, load: &Load) -> Result<Batches> {
        let Some(WriteOptions { cipher, budget, .. }) = self.change_log_options else {
            return Ok(stream::empty().boxed());
        };
        let store = self.place.open()?;
        let stored = recast_load(load, |column| Format::Parquet.storage_type(&column.ty));
        let files = store.list(&folder_name(&load.table.name)).await?.into_iter();
        let files = files
            .filter(|file| file.location.extension() == Some("parquet"))
            .map(|file| UnopenedFile::new(&store, file));
        let files = open_files(&stored.table.name, files.collect(), cipher, budget).await?;
        let range = 0..files.len();
        Ok(recast(read_files(files, &Scan::of_load(&stored), (range, 0), budget), &stored, load, Default::default()))
    }

    async fn remove_entries(&self, table: &TableName) -> Result<()> {
        self.place.open()?.remove_matching(&folder_name(table), |path| path.extension() == Some("parquet")).await
    }

    async fn append(&self, load: &Load, round: u64, batches: Batches) -> Result<()> {
        let Some(write_options) = self.change_log_options else { return Ok(()) };
        let stored = recast_load(load, |column| Format::Parquet.storage_type(&column.ty));
        let batches = recast(batches, load, &stored, Default::default());
        let folder = folder_name(&load.table.name);
        let store = self.place.open()?;
        let files = write_files(&store, &folder, (round as usize, ""), &stored, batches, write_options).await?;
        files.iter().try_for_each(|file| store.sync(&file.path))
    }
}
