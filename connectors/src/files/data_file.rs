//! One file of a table, whatever its format.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, FieldRef, Schema};
use object_store::ObjectMeta;
use tokio::sync::OnceCell;

use super::blob::Blob;
use super::{Format, Store};
use crate::render::exact_cast;
use crate::{Budget, Column, Concern, Error, Result, Scan, TableName, Type};

pub type Reader = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A part of a file that can be read by itself.
#[derive(Clone)]
pub struct Piece {
    /// In the format's own terms.
    pub range: Range<u64>,
    pub bytes: u64,
    pub rows: u64,
    /// Whether it has at most `rows`. If not, that is a guess.
    pub is_counted: bool,
}

impl Piece {
    /// All of a file that can only be read from its start.
    pub fn whole(blob: &Blob, estimated_rows: u64) -> Self {
        Self { range: 0..blob.len, bytes: blob.len, rows: estimated_rows, is_counted: false }
    }

    /// How many ids are set aside for its rows.
    pub fn ids(&self) -> u64 {
        if self.is_counted { self.rows } else { 1 << 40 }
    }
}

/// What a format's reader has learnt of a file.
pub trait Contents: Send + Sync {
    fn columns(&self) -> &[Column];

    /// What the user should know of how it is read.
    fn concerns(&self) -> &[Concern] {
        &[]
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>>;

    /// The scan has only columns of this file. `window` has the rows to read, counted from the first of the pieces.
    fn read(
        &self,
        blob: Blob,
        scan: &Scan,
        pieces: &[Piece],
        window: Option<Range<usize>>,
        budget: Budget,
    ) -> Result<Reader>;

    /// Whether a text column is stored as a dictionary.
    fn is_dictionary(&self, _name: &str) -> bool {
        false
    }

    fn travels_verbatim(&self, _column: &Column, _budget: Budget) -> bool {
        false
    }
}

#[derive(Clone)]
pub enum Whereabouts {
    Listed(Store, ObjectMeta),
    /// A private copy, which has no name to be opened by.
    Held(Blob),
}

impl Whereabouts {
    pub async fn open(&self) -> Result<Blob> {
        match self {
            Self::Listed(store, object) => Blob::open(store, object).await,
            Self::Held(blob) => Ok(blob.clone()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Listed(_, object) => object.location.as_ref(),
            Self::Held(blob) => &blob.name,
        }
    }
}

pub struct DataFile {
    pub whereabouts: Whereabouts,
    pub format: Format,
    pub contents: Arc<dyn Contents>,
    /// The checksum that the manifest gives.
    pub blake3: Option<String>,
    /// The columns that have one value in all its rows, which its folders name.
    pub constants: Vec<(String, Option<String>)>,
    pub pieces: OnceCell<Vec<Piece>>,
}

impl DataFile {
    pub async fn pieces(&self) -> Result<&[Piece]> {
        let find = async || {
            let (blob, contents) = (self.whereabouts.open().await?, self.contents.clone());
            tokio::task::spawn_blocking(move || contents.pieces(&blob)).await?
        };
        self.pieces.get_or_try_init(find).await.map(Vec::as_slice)
    }

    pub fn has(&self, name: &str) -> bool {
        let is_meant = |own: &Column| {
            own.name == name || self.format.is_table_of_text() && own.name.to_lowercase() == name.to_lowercase()
        };
        self.contents.columns().iter().any(is_meant)
    }
}

/// The columns of a file that has its own types.
pub fn columns_of(schema: &Schema, table: &TableName, file: &str) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for field in schema.fields() {
        let (label, ty) = (table.label(field.name()), Type::of(field));
        if columns.iter().any(|column| column.name == *field.name()) {
            return Err(Error::new(format!("{label} is in {file} twice"), "rename one of them"));
        }
        let obstacle = ty.is_none().then(|| {
            let message = format!("{label} has the type {}, which cannot be read exactly", field.data_type());
            Concern::error(message, "exclude the column, or export it as text")
        });
        let nullable = field.is_nullable() || *field.data_type() == DataType::Null;
        columns.push(Column { nullable, obstacle, ..Column::new(field.name(), ty.unwrap_or(Type::Other)) });
    }
    Ok(columns)
}

/// Puts the columns in the scan's order and types.
pub fn conform(batch: &RecordBatch, scan: &Scan, budget: Budget) -> Result<RecordBatch> {
    let column = |(index, field): (usize, &FieldRef)| -> Result<ArrayRef> {
        let values = batch.column_by_name(field.name()).ok_or_else(|| Error::internal("a column was not read"))?;
        if values.get_buffer_memory_size() > budget.largest_value() && !values.is_empty() {
            let row_bytes = |row| values.slice(row, 1).to_data().get_slice_memory_size().unwrap_or(0);
            budget.admit((0..values.len()).map(row_bytes).max().unwrap_or(0), || scan.label(index))?;
        }
        exact_cast(values, field.data_type()).map_err(|error| error.within(scan.label(index)))
    };
    batch_of(
        scan.schema.clone(),
        scan.schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?,
        batch.num_rows(),
    )
}

pub fn batch_of(schema: Arc<Schema>, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
        .map_err(Error::internal)
}

/// For a format that cannot skip rows.
pub fn windowed(mut batches: Reader, window: Option<Range<usize>>) -> Reader {
    let Some(window) = window else { return batches };
    let mut seen = 0;
    Box::new(std::iter::from_fn(move || {
        let batch = (seen < window.end).then(|| batches.next())??;
        Some(batch.map(|batch| {
            let [start, end] = [window.start, window.end].map(|row| row.saturating_sub(seen).min(batch.num_rows()));
            seen += batch.num_rows();
            batch.slice(start, end - start)
        }))
    }))
}
