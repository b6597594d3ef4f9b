//! Reads and writes `_manifest.json`, which lists the tables of a folder, their definitions and their files.

use std::fmt::Display;
use std::path::Path;

use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use veilflow_connectors::{Definitions, Error, Result, RunStamp, Table, WrittenFile};

use crate::Store;

pub const FILE_NAME: &str = "_manifest.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    pub tables: Vec<Entry>,
    /// The DDL that recreates the tables in a database of the source's system.
    #[serde(default)]
    pub definitions: Definitions,
    /// In an object store, the files that this commit replaced. They are removed after the manifest is written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The tables of the previous manifest that the source no longer has.
    #[serde(skip)]
    pub dropped: std::collections::BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub table: Table,
    pub rows: u64,
    pub files: Vec<WrittenFile>,
    pub run: RunStamp,
    /// The partition columns, whose values are in the names of the files' folders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition_by: Vec<String>,
    /// The [`veilflow_connectors::schema::origin`] of the run that wrote all the rows, and the table's id in its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_from: Option<(String, String)>,
}

impl Manifest {
    pub fn new(tables: Vec<Entry>, definitions: Definitions) -> Self {
        Self { format_version: FORMAT_VERSION, tables, definitions, replaced: Vec::new(), dropped: Default::default() }
    }

    /// Adds the tables of the previous manifest that this manifest does not replace.
    pub fn merge_over(mut self, mut previous: Self) -> Self {
        let names: std::collections::HashSet<_> = self.tables.iter().map(|entry| entry.table.name.clone()).collect();
        previous.tables.retain(|entry| {
            !names.contains(&entry.table.name) && !self.dropped.contains(&entry.table.name.to_string())
        });
        for entry in &mut previous.tables {
            entry.table.definition.take_if(|id| self.definitions.find(id).is_some());
        }
        let ids: std::collections::HashSet<&str> =
            previous.tables.iter().filter_map(|entry| entry.table.definition.as_deref()).collect();
        previous.definitions.keep(|all, definition| ids.contains(all.root(&definition.id)));
        let others = previous
            .definitions
            .iter()
            .filter(|definition| self.definitions.find(previous.definitions.root(&definition.id)).is_none());
        self.definitions = others.chain(self.definitions.iter()).cloned().collect::<Vec<_>>().into();
        self.tables.splice(..0, previous.tables);
        self
    }

    /// Returns the manifest with its file's metadata, or `None` if the folder has no manifest.
    pub async fn read(store: &Store) -> Result<Option<(Self, ObjectMeta)>> {
        let Some((bytes, object)) = store.read(FILE_NAME).await? else { return Ok(None) };
        Ok(Some((Self::parse(&bytes, store.place.join(FILE_NAME))?, object)))
    }

    /// Like [`Self::read`], but a folder with no manifest gives one that lists nothing.
    pub async fn read_or_empty(store: &Store) -> Result<Self> {
        let empty = || Self::new(Vec::new(), Definitions::default());
        Ok(Self::read(store).await?.map_or_else(empty, |(manifest, _)| manifest))
    }

    /// The paths of all the tables' files.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().flat_map(|entry| &entry.files).map(|file| file.path.as_str())
    }

    /// Reads the manifest of a local folder, if it has one.
    pub fn read_local(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let read = || std::fs::read(&path).map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause));
        path.exists().then(|| Self::parse(&read()?, path.display())).transpose()
    }

    fn parse(bytes: &[u8], path: impl Display) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let damaged = |error| {
            Error::new(format!("{path} is damaged: {error}"), "restore it, or remove it to read the files alone")
        };
        match serde_json::from_slice::<Header>(bytes).map_err(damaged)?.format_version {
            FORMAT_VERSION => serde_json::from_slice(bytes).map_err(damaged),
            version => Err(Error::new(
                format!("{path} has format version {version}, and this release reads version {FORMAT_VERSION}"),
                "use a later release of Veilflow",
            )),
        }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(self).map_err(Error::internal)
    }

    pub fn write_local(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        std::fs::write(&path, self.bytes()?)
            .map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))?;
        veilflow_connectors::disk::sync(&path)
    }
}
