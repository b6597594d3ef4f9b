//! What a system must do to be read from.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::rows::id_chunks;
use crate::{Catalog, Column, Concern, Definitions, ROW_ID, Result, RowFinder, RowSet, Table, Type};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An open source. All that is read through it comes from one snapshot, which lasts until it is dropped.
#[async_trait]
pub trait Source: Send + Sync {
    fn abilities(&self) -> SourceAbilities;

    /// The same under any URL of this database or folder.
    fn identity(&self) -> &str;

    /// The same for as long as the database lasts, through restarts too.
    fn lineage(&self) -> &str {
        self.identity()
    }

    /// Whether rows that were archived under this lineage came from here.
    fn is_origin(&self, lineage: &str) -> bool {
        self.lineage() == lineage
    }

    fn catalog(&self) -> &Catalog;

    /// Makes text of those of these columns whose stored values their neutral type would not give back.
    async fn spell_out(&self, _table: &mut Table, _columns: &[usize]) -> Result<()> {
        Ok(())
    }

    fn archive(&self) -> Option<&crate::Archive> {
        None
    }

    /// How many chunks the memory budget lets it read at once.
    fn most_readers(&self) -> usize {
        usize::MAX
    }

    /// Checks all that has a checksum.
    async fn audit(&self) -> Result<()> {
        Ok(())
    }

    /// All that the schema defines, its tables too.
    async fn definitions(&self) -> Result<Definitions>;

    /// The state in which a table is being read, for a later run to ask about. By default it is never the same.
    async fn mark(&self, _table: &Table) -> Result<String> {
        crate::work::run_id()
    }

    /// Whether a chunk provably has the rows that it had at `mark`. `rows` is how many, if all were counted then.
    async fn is_unchanged(&self, table: &Table, _chunk: &Chunk, mark: &str, _rows: Option<u64>) -> Result<bool> {
        Ok(self.mark(table).await? == mark)
    }

    /// `None` if replication needs nothing special of the snapshot.
    fn replica_source(&self) -> Option<&dyn crate::ReplicaSource> {
        None
    }

    /// What another process needs to read at this snapshot, by [`crate::Endpoint::join_source`]. Without it, that
    /// process must find the same [`Self::mark`].
    fn snapshot_handle(&self) -> Option<String> {
        None
    }

    fn large_objects(&self) -> Option<&dyn LargeObjects> {
        None
    }

    /// The layout in which a column's values will come. It may be a dictionary of the plain one.
    fn field(&self, table: &Table, carried: Carried) -> Field {
        carried.plain_field(table)
    }

    /// Whether a column can come as [`Form::Verbatim`].
    fn travels_verbatim(&self, table: &Table, column: usize) -> bool {
        table.columns[column].native.as_ref().is_some_and(|native| native.travels_verbatim)
    }

    /// Whether a column can hold a value that its type cannot.
    fn may_misfit(&self, ty: &Type) -> bool {
        may_misfit(ty)
    }

    /// Settles what only a look at some of a table's columns can, before they are read as their types.
    async fn inspect(&self, _table: &mut Table, _columns: &[usize]) -> Result<Vec<Concern>> {
        Ok(Vec::new())
    }

    /// Cuts a table into chunks that hold each row once. An empty table has one too.
    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>>;

    /// Chunks that hold all of `rows`, given those of the whole table. Unless it is [`Part::Ids`], a chunk holds
    /// other rows too.
    async fn chunks_of(&self, table: &Table, rows: &RowSet, whole: &[Chunk]) -> Result<Vec<Chunk>> {
        let looks_up = match self.finder() {
            Some(finder) => finder.looks_up(table).await?,
            None => false,
        };
        Ok(looks_up.then(|| id_chunks(rows, whole)).flatten().unwrap_or_else(|| whole.to_vec()))
    }

    /// `None` if the source runs no SQL. A row's id is then its place in the table.
    fn finder(&self) -> Option<&dyn RowFinder> {
        None
    }

    /// The rows of a chunk, in batches within the budget. Any chunk may be read again, and many at once.
    /// The batches have the scan's columns, and the rows' ids if [`Scan::with_ids`] is set.
    /// A value that its column's type cannot hold is a [`crate::Misfit`].
    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches>;
}

/// Large objects that are stored outside the rows that refer to them.
#[async_trait]
pub trait LargeObjects: Send + Sync {
    /// Reads the pieces of those objects that exist. Each row has an id, an offset and bytes.
    async fn read_pieces(&self, ids: &[u32]) -> Result<Batches>;
}

pub fn may_misfit(ty: &Type) -> bool {
    matches!(ty, Type::Decimal { .. } | Type::Timestamp { .. }) || ty.is_nested()
}

#[derive(Clone, Copy, Debug)]
pub struct SourceAbilities {
    pub system: &'static str,
    /// Whether columns commonly hold values outside their declared types, so that a look before planning pays.
    pub loose_types: bool,
    /// Whether verbatim values come in compressed blocks, of which no row can be left out or looked at.
    pub verbatim_in_blocks: bool,
}

/// The unit of parallel work and of progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub part: Part,
    pub estimated_rows: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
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
    /// Some of the row groups, stripes or runs of lines of a file.
    Pieces {
        file: usize,
        start: usize,
        end: usize,
    },
    /// Some small files, each whole.
    Files {
        start: usize,
        end: usize,
    },
    /// The one with this number of the spans that the source has cut a table into.
    Span(usize),
    /// So many of the scan's `rows`, from this one on.
    Ids {
        first: u64,
        count: u64,
    },
    /// About [`SAMPLE_ROWS`] from all over the table, the newest among them.
    Sample,
}

pub const SAMPLE_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As the Arrow type of the column's [`crate::Type`].
    Neutral,
    /// As bytes that only the source's own system understands.
    Verbatim,
}

/// A column on its way from a source to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Carried {
    /// Its index in the table.
    pub column: usize,
    pub form: Form,
}

impl Carried {
    pub fn plain_field(self, table: &Table) -> Field {
        let column = &table.columns[self.column];
        match self.form {
            Form::Neutral => column.ty.field(&column.name),
            Form::Verbatim => Field::new(&column.name, DataType::Binary, true),
        }
    }
}

/// Some columns of a table.
#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Arc<Table>,
    pub columns: Vec<Carried>,
    pub schema: SchemaRef,
    /// The rows that [`Part::Ids`] counts in.
    pub rows: Option<Arc<RowSet>>,
    /// Whether batches have the rows' ids as one more column, after those of `schema`.
    pub with_ids: bool,
}

impl Scan {
    pub fn new(source: &dyn Source, table: Arc<Table>, columns: Vec<Carried>) -> Self {
        let fields: Vec<Field> = columns.iter().map(|&carried| source.field(&table, carried)).collect();
        Self { table, columns, schema: Arc::new(Schema::new(fields)), rows: None, with_ids: false }
    }

    /// Has some of the table's columns come as plain arrays, and never as dictionaries.
    pub fn plain(self, is_wanted: impl Fn(usize) -> bool) -> Self {
        let fields =
            self.columns.iter().zip(self.schema.fields()).map(|(carried, field)| match is_wanted(carried.column) {
                true => carried.plain_field(&self.table).into(),
                false => field.clone(),
            });
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..self }
    }

    /// Some of its columns, by their places in it, and no ids.
    pub fn projected(&self, places: &[usize]) -> Result<Self> {
        let schema = self.schema.project(places).map_err(crate::Error::internal)?.into();
        Ok(Self {
            columns: places.iter().map(|&place| self.columns[place]).collect(),
            schema,
            with_ids: false,
            ..self.clone()
        })
    }

    /// The scan with more columns at its end, for a reader to decode a query's result by.
    pub fn extended(&self, types: impl IntoIterator<Item = Type>) -> Self {
        let mut table = (*self.table).clone();
        let mut columns = self.columns.clone();
        let mut fields = self.schema.fields().to_vec();
        for ty in types {
            columns.push(Carried { column: table.columns.len(), form: Form::Neutral });
            fields.push(ty.field(ROW_ID).into());
            table.columns.push(Column::new(ROW_ID, ty));
        }
        Self { table: Arc::new(table), columns, schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    /// For the result of [`RowFinder::query`].
    pub fn of_query(ids_of: &[&Table], id_type: Type, texts: usize) -> Self {
        let table =
            Table { name: ids_of.first().map(|table| table.name.clone()).unwrap_or_default(), ..Table::default() };
        let empty = Self {
            table: table.into(),
            columns: Vec::new(),
            schema: Schema::empty().into(),
            rows: None,
            with_ids: false,
        };
        empty.extended([vec![id_type; ids_of.len()], vec![Type::TEXT; texts]].concat())
    }

    /// The ids of a chunk, if it is one of ids.
    pub fn ids_in(&self, part: &Part) -> Option<RowSet> {
        let (&Part::Ids { first, count }, Some(rows)) = (part, &self.rows) else { return None };
        let mut ids = rows.iter();
        ids.advance_to(first);
        RowSet::from_sorted_iter(ids.take(count as usize)).ok()
    }

    /// The name of the scan's `index`th column, for messages.
    pub fn label(&self, index: usize) -> String {
        self.table.label(self.columns[index].column)
    }
}
