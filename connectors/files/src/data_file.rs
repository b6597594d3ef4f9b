//! Describes one file of a table, in any format.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use object_store::ObjectMeta;
use tokio::sync::OnceCell;
use veilflow_connectors::{Column, Result, RowSet, Table};

use crate::blob::Blob;
use crate::formats::reader::{FormatReader, Piece};
use crate::{Format, Store};

#[derive(Clone)]
pub enum FileLocation {
    Stored(Store, ObjectMeta),
    /// A private temporary copy, which has no path and so stays open.
    Temporary(Blob),
}

impl FileLocation {
    pub async fn open(&self) -> Result<Blob> {
        match self {
            Self::Stored(store, object) => Blob::open(store, object).await,
            Self::Temporary(blob) => Ok(blob.clone()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Stored(_, object) => object.location.as_ref(),
            Self::Temporary(blob) => &blob.name,
        }
    }
}

pub struct DataFile {
    pub location: FileLocation,
    pub format: Format,
    pub reader: Arc<dyn FormatReader>,
    /// The checksum from the manifest.
    pub blake3: Option<String>,
    /// The partition columns and their values, from the names of the file's folders.
    pub partition_values: Vec<(String, Option<String>)>,
    pub pieces: OnceCell<Vec<Piece>>,
    /// The numbers of the rows that the file still has, but that are no longer in the table.
    pub deleted_rows: Option<Arc<RowSet>>,
}

impl DataFile {
    pub async fn pieces(&self) -> Result<&[Piece]> {
        let find = async || {
            let blob = self.location.open().await?;
            let reader = self.reader.clone();
            tokio::task::spawn_blocking(move || reader.pieces(&blob)).await?
        };
        self.pieces.get_or_try_init(find).await.map(Vec::as_slice)
    }

    /// For each column of the table, its name in this file, if the file stores it. Case is ignored, because Delta, Hive
    /// and people who export CSV ignore it.
    pub fn stored_names(&self, table: &Table) -> Vec<Option<&str>> {
        let stored = || self.reader.columns().iter().map(|column| column.name.as_str());
        let exact: HashSet<_> = stored().collect();
        let wanted: HashSet<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let by_lowercase: HashMap<_, _> =
            stored().filter(|name| !wanted.contains(name)).map(|name| (name.to_lowercase(), name)).collect();
        let find = |column: &Column| {
            exact.get(column.name.as_str()).or_else(|| by_lowercase.get(&column.name.to_lowercase())).copied()
        };
        table.columns.iter().map(find).collect()
    }

    pub fn missing_columns<'a>(&self, table: &'a Table) -> impl Iterator<Item = &'a Column> {
        let names = table.columns.iter().zip(self.stored_names(table));
        names.filter(|(_, stored)| stored.is_none()).map(|(column, _)| column)
    }
}
