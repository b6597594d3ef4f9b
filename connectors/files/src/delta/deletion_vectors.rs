//! Reads and writes deletion vectors, each of which lists the rows of one file that are no longer in the table.

use delta_kernel::actions::deletion_vector::{DeletionVectorDescriptor as KernelDescriptor, DeletionVectorStorageType};
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use deltalake_core::kernel::{Action, DeletionVectorDescriptor, LogicalFileView, MetadataExt, StorageType};
use veilflow_connectors::{Error, Result, RowSet};

use super::DeltaLog;
use super::features::protocol_with_deletion_vectors;
use crate::Store;

impl DeltaLog {
    fn to_kernel(&self, vector: DeletionVectorDescriptor) -> Result<KernelDescriptor> {
        let DeletionVectorDescriptor { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } = vector;
        let storage_type = match storage_type {
            StorageType::UuidRelativePath => DeletionVectorStorageType::PersistedRelative,
            // The library panics on a vector that is shorter than its header.
            StorageType::Inline if path_or_inline_dv.len() < 10 => {
                return Err(self.error("a deletion vector is damaged"));
            }
            StorageType::Inline => DeletionVectorStorageType::Inline,
            StorageType::AbsolutePath => return Err(self.error("it has a deletion vector outside its folder")),
        };
        KernelDescriptor::try_new(storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality)
            .map_err(|error| self.error(error))
    }

    /// `None` if the file has no deletion vector.
    pub async fn deleted_rows(&self, file: &LogicalFileView) -> Result<Option<RowSet>> {
        let Some(vector) = file.deletion_vector_descriptor() else { return Ok(None) };
        let vector = self.to_kernel(vector)?;
        let storage = self.store.engine(None).storage_handler();
        let root = self.store.root_url().clone();
        let rows = tokio::task::spawn_blocking(move || vector.read(storage, &root)).await?;
        Ok(Some(rows.map_err(|error| self.error(error))?.iter().collect()))
    }

    /// Writes the vectors into one new file of the table, and returns what the log must say of each.
    pub(super) async fn write_deletion_vectors(
        &self,
        store: &Store,
        vectors: &[RowSet],
    ) -> Result<Vec<DeletionVectorDescriptor>> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(Error::internal)?;
        let mut bytes = Vec::new();
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        let mut descriptors = Vec::new();
        for rows in vectors {
            let mut vector = KernelDeletionVector::new();
            vector.add_deleted_row_indexes(rows.iter());
            let written = writer.write_deletion_vector(vector).map_err(|error| self.error(error))?;
            descriptors.push(DeletionVectorDescriptor {
                storage_type: StorageType::UuidRelativePath,
                path_or_inline_dv: z85::encode(id),
                offset: Some(written.offset),
                size_in_bytes: written.size_in_bytes,
                cardinality: written.cardinality,
            });
        }
        writer.finalize().map_err(|error| self.error(error))?;
        let Some(first) = descriptors.first() else { return Ok(descriptors) };
        let url = self.to_kernel(first.clone())?.absolute_path(self.store.root_url()).ok().flatten();
        let url = url.ok_or_else(|| Error::internal("a deletion vector has no path"))?;
        store.write_durably(&format!("{}{}", self.folder, url.path()), bytes).await.map(|()| descriptors)
    }

    /// The actions that let the table have deletion vectors, or none if it already may.
    pub(super) fn enable_deletion_vectors(&self) -> Result<Vec<Action>> {
        const SETTING: &str = "delta.enableDeletionVectors";
        let Some(state) = &self.state else { return Ok(Vec::new()) };
        let mut actions: Vec<Action> =
            protocol_with_deletion_vectors(state.protocol())?.map(Action::Protocol).into_iter().collect();
        if state.metadata().configuration().get(SETTING).is_none_or(|value| value != "true") {
            let metadata = state.metadata().clone().add_config_key(SETTING.into(), "true".into());
            actions.push(Action::Metadata(metadata.map_err(|error| self.error(error))?));
        }
        Ok(actions)
    }
}
