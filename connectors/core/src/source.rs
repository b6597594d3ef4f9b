//! Defines the traits that a connector implements to be read from.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::rows::id_chunks;
use crate::{Catalog, Column, Definitions, Diagnostic, ROW_ID, Result, RowFinder, RowSet, Table, Type};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An open source. All reads come from one snapshot, which lasts until the source is dropped.
#[async_trait]
pub trait Source: Send + Sync {
    fn capabilities(&self) -> SourceCapabilities;

    /// Identifies this database or folder, whichever URL was used to reach it.
    fn identity(&self) -> &str;

    /// Identifies the database for its whole lifetime, including across restarts.
    fn lineage(&self) -> &str {
        self.identity()
    }

    /// Whether rows that were archived with this lineage came from this source.
    fn is_origin(&self, lineage: &str) -> bool {
        self.lineage() == lineage
    }

    fn catalog(&self) -> &Catalog;

    /// Changes to text the type of each of these columns whose stored values would not round-trip through its neutral
    /// type.
    async fn widen_lossy_to_text(&self, _table: &mut Table, _columns: &[usize]) -> Result<()> {
        Ok(())
    }

    fn archive(&self) -> Option<&crate::Archive> {
        None
    }

    /// Whether this is a folder that a run has written.
    fn has_manifest(&self) -> bool {
        false
    }

    /// How many chunks can be read at once within the memory budget.
    fn max_readers(&self) -> usize {
        usize::MAX
    }

    /// Verifies all checksums that the source has.
    async fn verify_checksums(&self) -> Result<()> {
        Ok(())
    }

    /// Returns all objects in the schema, including its tables.
    async fn definitions(&self) -> Result<Definitions>;

    /// Returns a token for the state in which a table is being read, so that a later run can detect changes. The
    /// default is random, and so never matches.
    async fn mark(&self, _table: &Table) -> Result<String> {
        crate::work::run_id()
    }

    /// Whether a chunk provably has the same rows as at `mark`. `rows` is its row count then, if all rows were counted.
    async fn is_unchanged(&self, table: &Table, _chunk: &Chunk, mark: &str, _rows: Option<u64>) -> Result<bool> {
        Ok(self.mark(table).await? == mark)
    }

    /// `None` if replication needs nothing special of the snapshot.
    fn replica_source(&self) -> Option<&dyn crate::ReplicaSource> {
        None
    }

    /// Returns the handle that another process passes to [`crate::Endpoint::join_source`] to read this snapshot.
    /// Without a handle, that process must see the same [`Self::mark`].
    fn snapshot_handle(&self) -> Option<String> {
        None
    }

    fn large_objects(&self) -> Option<&dyn LargeObjects> {
        None
    }

    /// Returns the Arrow field in which a column is read. It may be a dictionary-encoded form of the plain field.
    fn field(&self, table: &Table, carried: Carried) -> Field {
        carried.plain_field(table)
    }

    /// Whether a column can be read as [`ValueForm::Verbatim`].
    fn supports_verbatim(&self, table: &Table, column: usize) -> bool {
        table.columns[column].native.as_ref().is_some_and(|native| native.supports_verbatim)
    }

    /// Names the form of the verbatim values. A target must have the same [`crate::TargetCapabilities::verbatim_form`].
    fn verbatim_form(&self) -> &'static str {
        self.capabilities().system
    }

    /// Whether a column of this type can contain a value that the neutral type cannot represent.
    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        may_have_type_mismatch(ty)
    }

    /// Examines the values of these columns before they are decoded, and corrects the table's description where needed.
    async fn inspect(&self, _table: &mut Table, _columns: &[usize]) -> Result<Vec<Diagnostic>> {
        Ok(Vec::new())
    }

    /// Splits a table into chunks, with each row in exactly one. An empty table also has one chunk.
    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>>;

    /// Returns chunks that cover `rows`, given the chunks of the whole table. A chunk also contains other rows, unless
    /// it is a [`ChunkRange::Ids`].
    async fn chunks_of(&self, table: &Table, rows: &RowSet, whole: &[Chunk]) -> Result<Vec<Chunk>> {
        let looks_up = match self.finder() {
            Some(finder) => finder.supports_id_lookup(table).await?,
            None => false,
        };
        Ok(looks_up.then(|| id_chunks(rows, whole)).flatten().unwrap_or_else(|| whole.to_vec()))
    }

    /// `None` if the source runs no SQL. A row's id is then its position in the table.
    fn finder(&self) -> Option<&dyn RowFinder> {
        None
    }

    /// Reads a chunk, in batches that fit the budget. A chunk may be read again, and many may be read at once. The
    /// batches have the scan's columns, and the row ids if [`Scan::with_ids`] is set. A value that does not fit its
    /// column's type causes a [`crate::TypeMismatch`].
    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches>;
}

/// Large objects that are stored outside the rows that refer to them.
#[async_trait]
pub trait LargeObjects: Send + Sync {
    /// Reads the pieces of those objects that exist. Each row has an id, an offset and bytes.
    async fn read_pieces(&self, ids: &[u32]) -> Result<Batches>;
}

pub fn may_have_type_mismatch(ty: &Type) -> bool {
    matches!(ty, Type::Decimal { .. } | Type::Timestamp { .. }) || ty.is_nested()
}

#[derive(Clone, Copy, Debug)]
pub struct SourceCapabilities {
    pub system: &'static str,
    /// Whether columns often hold values outside their declared types, so that it pays to check them before planning.
    pub loose_types: bool,
    /// Whether verbatim values are read as compressed blocks, whose rows cannot be filtered or inspected.
    pub verbatim_in_blocks: bool,
}

/// The unit of parallel work and of progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub part: ChunkRange,
    pub estimated_rows: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChunkRange {
    Whole,
    /// From page `start` up to, but not including, `end`.
    Pages {
        start: u64,
        end: Option<u64>,
    },
    Keys {
        first: i64,
        last: i64,
    },
    /// A range of a file's row groups, stripes or blocks of lines.
    Pieces {
        file: usize,
        start: usize,
        end: usize,
    },
    /// The rows for which an SQL condition is true. Only a source with a change log gets such a chunk.
    Matching(String),
    /// A range of small files, each read whole.
    Files {
        start: usize,
        end: usize,
    },
    /// The index of one of the spans into which the source has split the table.
    Span(usize),
    /// `count` ids from [`Scan::rows`], starting at the id `first`.
    Ids {
        first: u64,
        count: u64,
    },
    /// About [`SAMPLE_ROWS`] rows from across the table, including the newest.
    Sample,
}

pub const SAMPLE_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueForm {
    /// As the Arrow type of the column's [`crate::Type`].
    Neutral,
    /// As bytes that only the source's own system understands.
    Verbatim,
}

/// A column that is copied from a source to a target, and the form in which its values are passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Carried {
    /// The column's index in the table.
    pub column: usize,
    pub form: ValueForm,
}

impl Carried {
    pub fn plain_field(self, table: &Table) -> Field {
        let column = &table.columns[self.column];
        match self.form {
            ValueForm::Neutral => column.ty.field(&column.name),
            ValueForm::Verbatim => Field::new(&column.name, DataType::Binary, true),
        }
    }
}

/// The columns to read from a table.
#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Arc<Table>,
    pub columns: Vec<Carried>,
    pub schema: SchemaRef,
    /// The row ids that a [`ChunkRange::Ids`] refers to.
    pub rows: Option<Arc<RowSet>>,
    /// Whether batches have the rows' ids as one more column, after those of `schema`.
    pub with_ids: bool,
}

impl Scan {
    pub fn new(source: &dyn Source, table: Arc<Table>, columns: Vec<Carried>) -> Self {
        let fields: Vec<Field> = columns.iter().map(|&carried| source.field(&table, carried)).collect();
        Self { table, columns, schema: Arc::new(Schema::new(fields)), rows: None, with_ids: false }
    }

    /// The scan that reads a load's columns back, as plain arrays.
    pub fn of_load(load: &crate::Load) -> Self {
        Self {
            table: load.table.clone().into(),
            columns: load.columns.clone(),
            schema: load.schema(),
            rows: None,
            with_ids: false,
        }
    }

    /// Requests plain arrays, never dictionaries, for the table's columns that `is_wanted` selects.
    pub fn plain(self, is_wanted: impl Fn(usize) -> bool) -> Self {
        let fields =
            self.columns.iter().zip(self.schema.fields()).map(|(carried, field)| match is_wanted(carried.column) {
                true => carried.plain_field(&self.table).into(),
                false => field.clone(),
            });
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..self }
    }

    /// Returns a scan of the columns at these positions in this scan, without row ids.
    pub fn projected(&self, positions: &[usize]) -> Result<Self> {
        let schema = self.schema.project(positions).map_err(crate::Error::internal)?.into();
        let columns = positions.iter().map(|&position| self.columns[position]).collect();
        Ok(Self { columns, schema, with_ids: false, ..self.clone() })
    }

    /// Returns the scan with extra columns appended, so that a reader can decode a query's result with it.
    pub fn extended(&self, types: impl IntoIterator<Item = Type>) -> Self {
        let mut table = (*self.table).clone();
        let mut columns = self.columns.clone();
        let mut fields = self.schema.fields().to_vec();
        for ty in types {
            columns.push(Carried { column: table.columns.len(), form: ValueForm::Neutral });
            fields.push(ty.field(ROW_ID).into());
            table.columns.push(Column::new(ROW_ID, ty));
        }
        Self { table: Arc::new(table), columns, schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    /// Creates the scan that decodes the result of [`RowFinder::query`].
    pub fn of_query(ids_of: &[&Table], id_type: Type, texts: usize) -> Self {
        let name = ids_of.first().map(|table| table.name.clone()).unwrap_or_default();
        let table = Arc::new(Table { name, ..Table::default() });
        let empty = Self { table, columns: Vec::new(), schema: Schema::empty().into(), rows: None, with_ids: false };
        empty.extended([vec![id_type; ids_of.len()], vec![Type::TEXT; texts]].concat())
    }

    /// Returns a chunk's row ids, if the chunk is a [`ChunkRange::Ids`].
    pub fn ids_in(&self, part: &ChunkRange) -> Option<RowSet> {
        let (&ChunkRange::Ids { first, count }, Some(rows)) = (part, &self.rows) else { return None };
        let mut ids = rows.iter();
        ids.advance_to(first);
        RowSet::from_sorted_iter(ids.take(count as usize)).ok()
    }

    /// The name of the scan's `index`th column, for messages.
    pub fn label(&self, index: usize) -> String {
        self.table.label(self.columns[index].column)
    }
}
