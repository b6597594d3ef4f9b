//! What a format's reader does, and the conversion of its batches to a scan's types.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, make_array, new_null_array,
};
use arrow::datatypes::{DataType, FieldRef, Schema};
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Budget, Column, Diagnostic, Error, Result, Scan, TableName, Type, best_match};

use crate::blob::Blob;

pub type BatchIter = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A part of a file that can be read independently.
#[derive(Clone)]
pub struct Piece {
    /// The unit depends on the format: bytes, rows or batches.
    pub range: Range<u64>,
    pub bytes: u64,
    pub rows: u64,
    /// Whether `rows` is an upper bound. Otherwise it is an estimate.
    pub is_counted: bool,
}

impl Piece {
    /// A single piece for a file that can only be read from its start.
    pub fn whole(blob: &Blob, estimated_rows: u64) -> Self {
        Self { range: 0..blob.len, bytes: blob.len, rows: estimated_rows, is_counted: false }
    }

    /// A range of a text file's bytes, whose rows have been counted.
    pub fn of_text(range: Range<u64>, rows: u64) -> Self {
        Self { bytes: range.end - range.start, range, rows, is_counted: true }
    }

    /// How many row ids are reserved for the piece.
    pub fn id_count(&self) -> u64 {
        if self.is_counted { self.rows } else { 1 << 40 }
    }
}

/// What to read from one file.
pub struct ReadRequest<'a> {
    pub blob: Blob,
    /// Contains only columns of this file.
    pub scan: &'a Scan,
    /// Consecutive pieces, and at least one.
    pub pieces: &'a [Piece],
    /// Selects rows, counted from the start of the first piece.
    pub window: Option<Range<usize>>,
    pub budget: Budget,
}

/// The range that consecutive pieces cover together.
pub fn span(pieces: &[Piece]) -> Range<u64> {
    pieces[0].range.start..pieces[pieces.len() - 1].range.end
}

/// An opened file: its metadata, and the code that reads its format.
pub trait FormatReader: Send + Sync {
    fn columns(&self) -> &[Column];

    /// Warnings about how the file is interpreted.
    fn diagnostics(&self) -> &[Diagnostic] {
        &[]
    }

    /// The size of the largest unit that must be in memory at once, such as a stripe or a batch.
    fn min_memory_bytes(&self) -> u64 {
        0
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>>;

    fn read(&self, request: ReadRequest) -> Result<BatchIter>;

    /// Whether a text column is stored as a dictionary.
    fn is_dictionary(&self, _name: &str) -> bool {
        false
    }

    fn travels_verbatim(&self, _column: &Column, _budget: Budget) -> bool {
        false
    }
}

/// The maximum nesting of structs, lists and maps. The code that handles their values is recursive.
pub const MAX_DEPTH: usize = 32;

pub fn too_deep(file: &str) -> Error {
    Error::new(format!("{file} has a column that nests more than {MAX_DEPTH} deep"), "export that column as JSON text")
}

fn nests_within(ty: &DataType, depth: usize) -> bool {
    use DataType::*;
    let inner: &[FieldRef] = match ty {
        Struct(fields) => fields,
        Map(pair, _) => return nests_within(pair.data_type(), depth),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            std::slice::from_ref(item)
        }
        _ => return true,
    };
    depth > 0 && inner.iter().all(|field| nests_within(field.data_type(), depth - 1))
}

/// The columns of a file in a typed format.
pub fn columns_of(schema: &Schema, table: &TableName, file: &str) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    let mut names = HashSet::new();
    for field in schema.fields() {
        if !nests_within(field.data_type(), MAX_DEPTH) {
            return Err(too_deep(file));
        }
        let label = table.label(field.name());
        let ty = Type::of(field);
        if !names.insert(field.name()) {
            return Err(Error::new(format!("{label} is in {file} twice"), "rename one of them"));
        }
        let unreadable_reason = ty.is_none().then(|| {
            let message = format!("{label} has the type {}, which cannot be read exactly", field.data_type());
            Diagnostic::error(message, "exclude the column, or export it as text")
        });
        let nullable = field.is_nullable() || *field.data_type() == DataType::Null;
        columns.push(Column { nullable, unreadable_reason, ..Column::new(field.name(), ty.unwrap_or(Type::Other)) });
    }
    Ok(columns)
}

/// Like [`exact_cast`], but matches struct fields by name. A field that was added after the file was written is NULL.
fn cast_by_name(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let data = || values.to_data().into_builder().data_type(to.clone());
    let built = match (values.data_type(), to) {
        (from, _) if from == to => return Ok(values.clone()),
        (DataType::Struct(stored), DataType::Struct(fields)) => {
            let field = |field: &FieldRef| match best_match(field.name(), 0..stored.len(), |&at| stored[at].name()) {
                Some(at) => cast_by_name(values.as_struct().column(at), field.data_type()),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            let columns = fields.iter().map(field).collect::<Result<_>>()?;
            StructArray::try_new_with_length(fields.clone(), columns, values.nulls().cloned(), values.len())
                .map(Into::into)
        }
        (DataType::List(_), DataType::List(item)) => {
            data().child_data(vec![cast_by_name(values.as_list::<i32>().values(), item.data_type())?.to_data()]).build()
        }
        (DataType::Map(..), DataType::Map(pair, _)) if let DataType::Struct(fields) = pair.data_type() => {
            let parts = values.as_map().entries().columns().iter().zip(fields);
            let parts = parts.map(|(part, field)| cast_by_name(part, field.data_type())).collect::<Result<_>>()?;
            StructArray::try_new(fields.clone(), parts, None)
                .and_then(|pairs| data().child_data(vec![pairs.into()]).build())
        }
        _ => return exact_cast(values, to),
    };
    built.map(make_array).map_err(|_| Error::new(format!("a value does not fit the type {to}"), "exclude the column"))
}

/// Puts the columns in the scan's order and types.
pub fn conform(batch: &RecordBatch, scan: &Scan, budget: Budget) -> Result<RecordBatch> {
    let by_name: HashMap<_, _> =
        batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns()).collect();
    let column = |(index, field): (usize, &FieldRef)| -> Result<ArrayRef> {
        let values = by_name.get(field.name()).ok_or_else(|| Error::internal("a column was not read"))?;
        if values.get_buffer_memory_size() > budget.max_value_size() && !values.is_empty() {
            let row_bytes = |row| values.slice(row, 1).to_data().get_slice_memory_size().unwrap_or(0);
            budget.check_value_size((0..values.len()).map(row_bytes).max().unwrap_or(0), || scan.label(index))?;
        }
        cast_by_name(values, field.data_type()).map_err(|error| error.within(scan.label(index)))
    };
    let columns = scan.schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    batch_of(scan.schema.clone(), columns, batch.num_rows())
}

pub fn batch_of(schema: Arc<Schema>, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
        .map_err(Error::internal)
}

/// Keeps only the rows in `window`, for a format that cannot skip rows.
pub fn slice_rows(mut batches: BatchIter, window: Option<Range<usize>>) -> BatchIter {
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
