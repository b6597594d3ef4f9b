//! The leaf of every plan: a table of chunks, with one partition for each.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion_catalog::{Session, TableProvider};
use datafusion_common::DataFusionError;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_expr::{Expr, TableType};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use veilflow_connectors::{Batches, Budget, Chunk, Error, Part, ROW_ID, Result, RowSet, Scan, Source};

use crate::pace::Pace;
use crate::{row_order, to_datafusion};

/// A column that the scan makes, after those of the table.
#[derive(Clone)]
pub enum Extra {
    RowId,
    /// For `shuffle`: each value's place among those of `column` that are dealt. `starts` has each chunk's first.
    Place {
        column: usize,
        deals_nulls: bool,
        starts: Vec<u64>,
    },
}

impl Extra {
    pub fn name_of_place(column: usize) -> String {
        format!("_veilflow_place_{column}")
    }

    fn field(&self) -> Field {
        match self {
            Self::RowId => Field::new(ROW_ID, DataType::Int64, true),
            Self::Place { column, .. } => Field::new(Self::name_of_place(*column), DataType::UInt64, true),
        }
    }
}

/// NULL and empty values stay where they are, unless the rule deals them too.
pub fn dealt_rows(values: &ArrayRef, deals_nulls: bool) -> BooleanBuffer {
    if deals_nulls {
        return BooleanBuffer::new_set(values.len());
    }
    let texts = values.as_string_opt::<i32>();
    let is_dealt =
        |row| values.is_valid(row) && texts.is_none_or(|texts| !texts.value(row).trim_end_matches(' ').is_empty());
    BooleanBuffer::collect_bool(values.len(), is_dealt)
}

#[derive(Clone)]
pub struct ChunkedTable {
    pub source: Arc<dyn Source>,
    /// Every column, and the rows of the subset. A plan's projection picks the columns that are read.
    pub whole: Scan,
    pub chunks: Vec<Chunk>,
    pub extras: Vec<Extra>,
    /// Columns that are NULL in some rows, because the parent that they refer to is not copied.
    pub nulled: Vec<(usize, Arc<RowSet>)>,
    /// For an archive: how many chunks hold the selected rows alone, and those rows, and the others.
    pub divided: Option<(usize, [Arc<RowSet>; 2])>,
    pub budget: Budget,
    /// Batches that need more than one worker's share of memory go through one at a time.
    pub large_batch_turn: Arc<Semaphore>,
    pub pace: Option<Arc<Pace>>,
    /// The secret by which the rows of each chunk are mixed, if their order would give a masked number back.
    pub mixing_seed: Option<blake3::Hash>,
}

impl ChunkedTable {
    pub fn new(source: Arc<dyn Source>, whole: Scan, chunks: Vec<Chunk>, budget: Budget) -> Self {
        Self {
            source,
            whole,
            chunks,
            extras: Vec::new(),
            nulled: Vec::new(),
            divided: None,
            budget,
            large_batch_turn: Semaphore::new(1).into(),
            pace: None,
            mixing_seed: None,
        }
    }

    /// The chunks that hold these rows, or all. There is always one.
    pub async fn chunks_of(&self, ids: Option<&RowSet>) -> Result<Vec<Chunk>> {
        match ids {
            None => Ok(self.chunks.clone()),
            Some(ids) if ids.is_empty() => {
                Ok(vec![Chunk { part: Part::Ids { first: 0, count: 0 }, estimated_rows: 0 }])
            }
            Some(ids) => self.source.chunks_of(&self.whole.table, ids, &self.chunks).await,
        }
    }

    /// Some columns of a chunk, by their indexes in [`TableProvider::schema`].
    pub fn read(self: &Arc<Self>, projection: Vec<usize>, chunk: usize) -> Batches {
        let table = self.clone();
        let opened = stream::once(async move { Reading::open(table, projection, chunk).await });
        let batches = opened.map_ok(|reading| stream::try_unfold(reading, Reading::next)).try_flatten().boxed();
        let Some(seed) = self.mixing_seed else { return batches };
        row_order::mixed(
            batches,
            16 * self.budget.batch_bytes(),
            blake3::keyed_hash(seed.as_bytes(), &chunk.to_le_bytes()),
        )
    }
}

impl fmt::Debug for ChunkedTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {} chunks", self.whole.table.name, self.chunks.len())
    }
}

/// An open chunk.
struct Reading {
    table: Arc<ChunkedTable>,
    batches: Batches,
    schema: SchemaRef,
    projection: Vec<usize>,
    /// The table's columns that `batches` have, before any ids.
    read: Vec<usize>,
    /// The rows to keep, if the chunk has others too.
    wanted: Option<Arc<RowSet>>,
    /// The next place of each extra column.
    places: Vec<u64>,
    /// Held by a large batch until the next is asked for.
    turn: Option<OwnedSemaphorePermit>,
}

impl Reading {
    async fn open(table: Arc<ChunkedTable>, projection: Vec<usize>, index: usize) -> Result<Self> {
        let whole = &table.whole;
        let chunk = &table.chunks[index];
        let mut read: Vec<usize> = projection.iter().copied().filter(|&column| column < whole.columns.len()).collect();
        // A source counts rows by their values.
        read.extend((projection.is_empty() && !whole.columns.is_empty()).then_some(0));
        let rows = table.divided.as_ref().map(|(first, rows)| rows[usize::from(index >= *first)].clone());
        let rows = rows.or_else(|| whole.rows.clone());
        let wanted = rows.clone().filter(|_| !matches!(chunk.part, Part::Ids { .. }));
        let scan = Scan {
            columns: read.iter().map(|&column| whole.columns[column]).collect(),
            schema: Arc::new(whole.schema.project(&read).map_err(Error::internal)?),
            with_ids: rows.is_some()
                || !table.nulled.is_empty()
                || table.extras.iter().any(|extra| matches!(extra, Extra::RowId)),
            rows,
            ..whole.clone()
        };
        let batches = match chunk.part {
            Part::Ids { count: 0, .. } => stream::empty().boxed(),
            _ => table.source.read(&scan, chunk).await?,
        };
        let places = table.extras.iter().map(|extra| {
            if let Extra::Place { starts, .. } = extra { starts.get(index).copied().unwrap_or(0) } else { 0 }
        });
        let schema = Arc::new(table.schema().project(&projection).map_err(Error::internal)?);
        Ok(Self { places: places.collect(), table, batches, schema, projection, read, wanted, turn: None })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        self.turn = None;
        let Some(batch) = self.batches.try_next().await? else { return Ok(None) };
        if let Some(pace) = &self.table.pace {
            pace.pay_for(&batch).await;
        }
        if self.table.budget.is_oversized(batch.get_array_memory_size()) {
            self.turn = self.table.large_batch_turn.clone().acquire_owned().await.ok();
        } else {
            // A file's reader never waits, so this is where a cancelled run stops.
            tokio::task::yield_now().await;
        }
        Ok(Some((self.shape(batch).map_err(Error::internal)?, self)))
    }

    fn shape(&mut self, mut batch: RecordBatch) -> Result<RecordBatch, arrow::error::ArrowError> {
        let id_column = self.read.len();
        let among = |batch: &RecordBatch, rows: &RowSet| {
            BooleanArray::from_unary(batch.column(id_column).as_primitive::<Int64Type>(), |id| rows.contains(id as u64))
        };
        if let Some(wanted) = &self.wanted {
            batch = filter_record_batch(&batch, &among(&batch, wanted))?;
        }
        let mut read = batch.columns().to_vec();
        let position = |column: usize| self.read.iter().position(|&read_column| read_column == column);
        for (at, rows) in self.table.nulled.iter().filter_map(|(column, rows)| Some((position(*column)?, rows))) {
            read[at] = nullif(&read[at], &among(&batch, rows))?;
        }
        let columns = self.projection.iter().map(|&column| {
            let Some(extra) = column.checked_sub(self.table.whole.columns.len()) else {
                return read[position(column).unwrap_or(0)].clone();
            };
            let Extra::Place { column, deals_nulls, .. } = self.table.extras[extra] else {
                return read[id_column].clone();
            };
            let mut places = self.places[extra]..;
            let dealt = dealt_rows(&read[position(column).unwrap_or(0)], deals_nulls);
            let numbered: UInt64Array = dealt.iter().map(|is_dealt| is_dealt.then(|| places.next())?).collect();
            self.places[extra] = places.start;
            Arc::new(numbered) as ArrayRef
        });
        RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.collect(),
            &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
        )
    }
}

#[async_trait]
impl TableProvider for ChunkedTable {
    fn schema(&self) -> SchemaRef {
        let fields =
            self.whole.schema.fields().iter().cloned().chain(self.extras.iter().map(|extra| extra.field().into()));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        self.plan(projection, self.chunks.len(), limit)
    }
}

impl ChunkedTable {
    /// Deals the chunks out to so many partitions, each of which reads one at a time.
    pub fn plan(
        &self,
        projection: Option<&Vec<usize>>,
        partitions: usize,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let table = Arc::new(self.clone());
        let all = self.schema();
        let count = partitions.min(self.chunks.len());
        let projection = projection.cloned().unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&projection)?);
        let partition = |first: usize| {
            let projection = projection.clone();
            let chunks = (first..self.chunks.len()).step_by(count).collect();
            Arc::new(Partition { table: table.clone(), schema: schema.clone(), projection, chunks }) as _
        };
        let partitions = (0..count).map(partition).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), partitions, None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Partition {
    table: Arc<ChunkedTable>,
    schema: SchemaRef,
    projection: Vec<usize>,
    chunks: Vec<usize>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (table, projection) = (self.table.clone(), self.projection.clone());
        let batches = stream::iter(self.chunks.clone()).flat_map(move |chunk| table.read(projection.clone(), chunk));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(to_datafusion)))
    }
}
