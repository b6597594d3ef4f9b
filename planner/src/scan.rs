//! Scans a table in chunks, with one partition for each chunk. This is the leaf of every plan.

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
use veilflow_connectors::{Batches, Budget, Chunk, ChunkRange, Error, ROW_ID, Result, RowSet, Scan, Source};

use crate::rate_limit::RateLimiter;
use crate::{row_order, to_datafusion};

/// A column that the scan computes and appends to the table's columns.
#[derive(Clone)]
pub enum ExtraColumn {
    RowId,
    /// For `shuffle`: each value's position among the shuffled values of `column`. `starts` holds the first position of
    /// each chunk.
    ShufflePosition {
        column: usize,
        moves_nulls: bool,
        starts: Vec<u64>,
    },
}

impl ExtraColumn {
    pub fn position_column_name(column: usize) -> String {
        format!("_veilflow_place_{column}")
    }

    fn field(&self) -> Field {
        match self {
            Self::RowId => Field::new(ROW_ID, DataType::Int64, true),
            Self::ShufflePosition { column, .. } => {
                Field::new(Self::position_column_name(*column), DataType::UInt64, true)
            }
        }
    }
}

/// Marks the rows that take part in a shuffle. NULL and blank values stay in place unless `moves_nulls` is set.
pub fn shuffled_rows(values: &ArrayRef, moves_nulls: bool) -> BooleanBuffer {
    if moves_nulls {
        return BooleanBuffer::new_set(values.len());
    }
    let texts = values.as_string_opt::<i32>();
    let is_shuffled =
        |row| values.is_valid(row) && texts.is_none_or(|texts| !texts.value(row).trim_end_matches(' ').is_empty());
    BooleanBuffer::collect_bool(values.len(), is_shuffled)
}

#[derive(Clone)]
pub struct ChunkedTable {
    pub source: Arc<dyn Source>,
    /// A scan of all columns and of the subset's rows. A plan's projection picks the columns that are read.
    pub base_scan: Scan,
    pub chunks: Vec<Chunk>,
    pub extras: Vec<ExtraColumn>,
    /// The columns that are set to NULL in the given rows, because the parent row is not copied.
    pub nulled: Vec<(usize, Arc<RowSet>)>,
    /// For an archive: the number of leading chunks that hold only selected rows, the selected rows, and the other
    /// rows.
    pub archive_split: Option<(usize, [Arc<RowSet>; 2])>,
    pub budget: Budget,
    /// Admits one batch at a time among the batches that exceed a worker's share of memory.
    pub large_batch_gate: Arc<Semaphore>,
    pub rate_limiter: Option<Arc<RateLimiter>>,
    /// The secret seed for reordering each chunk's rows, if their order would reveal a masked serial number.
    pub reorder_seed: Option<blake3::Hash>,
}

impl ChunkedTable {
    pub fn new(source: Arc<dyn Source>, whole: Scan, chunks: Vec<Chunk>, budget: Budget) -> Self {
        Self {
            source,
            base_scan: whole,
            chunks,
            extras: Vec::new(),
            nulled: Vec::new(),
            archive_split: None,
            budget,
            large_batch_gate: Semaphore::new(1).into(),
            rate_limiter: None,
            reorder_seed: None,
        }
    }

    /// The chunks that contain `ids`, or all chunks for `None`. There is always at least one.
    pub async fn chunks_of(&self, ids: Option<&RowSet>) -> Result<Vec<Chunk>> {
        match ids {
            None => Ok(self.chunks.clone()),
            Some(ids) if ids.is_empty() => {
                Ok(vec![Chunk { part: ChunkRange::Ids { first: 0, count: 0 }, estimated_rows: 0 }])
            }
            Some(ids) => self.source.chunks_of(&self.base_scan.table, ids, &self.chunks).await,
        }
    }

    /// Reads a chunk. `projection` holds indexes into [`TableProvider::schema`].
    pub fn read(self: &Arc<Self>, projection: Vec<usize>, chunk: usize) -> Batches {
        let table = self.clone();
        let opened = stream::once(async move { ChunkReader::open(table, projection, chunk).await });
        let batches = opened.map_ok(|reader| stream::try_unfold(reader, ChunkReader::next)).try_flatten().boxed();
        let Some(seed) = self.reorder_seed else { return batches };
        row_order::shuffle_rows(
            batches,
            16 * self.budget.batch_bytes(),
            blake3::keyed_hash(seed.as_bytes(), &chunk.to_le_bytes()),
        )
    }
}

impl fmt::Debug for ChunkedTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {} chunks", self.base_scan.table.name, self.chunks.len())
    }
}

/// An open chunk.
struct ChunkReader {
    table: Arc<ChunkedTable>,
    batches: Batches,
    schema: SchemaRef,
    projection: Vec<usize>,
    /// The table's columns that are in `batches`. The row ids, if any, follow them.
    read: Vec<usize>,
    /// The rows to keep, if the chunk also contains other rows.
    row_filter: Option<Arc<RowSet>>,
    /// The next shuffle position for each extra column.
    next_positions: Vec<u64>,
    /// Held from the time a large batch is returned until the next batch is requested.
    permit: Option<OwnedSemaphorePermit>,
}

impl ChunkReader {
    async fn open(table: Arc<ChunkedTable>, projection: Vec<usize>, index: usize) -> Result<Self> {
        let whole = &table.base_scan;
        let chunk = &table.chunks[index];
        let mut read: Vec<usize> = projection.iter().copied().filter(|&column| column < whole.columns.len()).collect();
        // A source needs to read at least one column to count rows.
        read.extend((projection.is_empty() && !whole.columns.is_empty()).then_some(0));
        let rows = table.archive_split.as_ref().map(|(first, rows)| rows[usize::from(index >= *first)].clone());
        let rows = rows.or_else(|| whole.rows.clone());
        let row_filter = rows.clone().filter(|_| !matches!(chunk.part, ChunkRange::Ids { .. }));
        let scan = Scan {
            with_ids: rows.is_some()
                || !table.nulled.is_empty()
                || table.extras.iter().any(|extra| matches!(extra, ExtraColumn::RowId)),
            rows,
            ..whole.projected(&read)?
        };
        let batches = match chunk.part {
            ChunkRange::Ids { count: 0, .. } => stream::empty().boxed(),
            _ => table.source.read(&scan, chunk).await?,
        };
        let first_positions = table.extras.iter().map(|extra| match extra {
            ExtraColumn::ShufflePosition { starts, .. } => starts.get(index).copied().unwrap_or(0),
            ExtraColumn::RowId => 0,
        });
        let schema = Arc::new(table.schema().project(&projection).map_err(Error::internal)?);
        let next_positions = first_positions.collect();
        Ok(Self { table, batches, schema, projection, read, row_filter, next_positions, permit: None })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        self.permit = None;
        let Some(batch) = self.batches.try_next().await? else { return Ok(None) };
        if let Some(rate_limiter) = &self.table.rate_limiter {
            rate_limiter.throttle(&batch).await;
        }
        if self.table.budget.is_oversized(batch.get_array_memory_size()) {
            self.permit = self.table.large_batch_gate.clone().acquire_owned().await.ok();
        } else {
            // A file reader never yields, so without this a cancelled run could not stop.
            tokio::task::yield_now().await;
        }
        Ok(Some((self.build_output(batch).map_err(Error::internal)?, self)))
    }

    fn build_output(&mut self, mut batch: RecordBatch) -> Result<RecordBatch, arrow::error::ArrowError> {
        let id_column = self.read.len();
        let contained_in = |batch: &RecordBatch, rows: &RowSet| {
            BooleanArray::from_unary(batch.column(id_column).as_primitive::<Int64Type>(), |id| rows.contains(id as u64))
        };
        if let Some(row_filter) = &self.row_filter {
            batch = filter_record_batch(&batch, &contained_in(&batch, row_filter))?;
        }
        let mut read = batch.columns().to_vec();
        let position = |column: usize| self.read.iter().position(|&read_column| read_column == column);
        for (at, rows) in self.table.nulled.iter().filter_map(|(column, rows)| Some((position(*column)?, rows))) {
            read[at] = nullif(&read[at], &contained_in(&batch, rows))?;
        }
        let columns = self.projection.iter().map(|&column| {
            let Some(extra) = column.checked_sub(self.table.base_scan.columns.len()) else {
                return read[position(column).unwrap_or(0)].clone();
            };
            let ExtraColumn::ShufflePosition { column, moves_nulls, .. } = self.table.extras[extra] else {
                return read[id_column].clone();
            };
            let mut next_positions = self.next_positions[extra]..;
            let shuffled = shuffled_rows(&read[position(column).unwrap_or(0)], moves_nulls);
            let numbered: UInt64Array =
                shuffled.iter().map(|is_shuffled| is_shuffled.then(|| next_positions.next())?).collect();
            self.next_positions[extra] = next_positions.start;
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
            self.base_scan.schema.fields().iter().cloned().chain(self.extras.iter().map(|extra| extra.field().into()));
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
    /// Distributes the chunks round-robin over `partitions`. Each partition reads one chunk at a time.
    pub fn plan(
        &self,
        projection: Option<&Vec<usize>>,
        partitions: usize,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let table = Arc::new(self.clone());
        let full_schema = self.schema();
        let count = partitions.min(self.chunks.len());
        let projection = projection.cloned().unwrap_or_else(|| (0..full_schema.fields().len()).collect());
        let schema = Arc::new(full_schema.project(&projection)?);
        let partition = |first: usize| {
            let projection = projection.clone();
            let chunks = (first..self.chunks.len()).step_by(count).collect();
            Arc::new(ChunkPartition { table: table.clone(), schema: schema.clone(), projection, chunks }) as _
        };
        let partitions = (0..count).map(partition).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), partitions, None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct ChunkPartition {
    table: Arc<ChunkedTable>,
    schema: SchemaRef,
    projection: Vec<usize>,
    chunks: Vec<usize>,
}

impl PartitionStream for ChunkPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let table = self.table.clone();
        let projection = self.projection.clone();
        let batches = stream::iter(self.chunks.clone()).flat_map(move |chunk| table.read(projection.clone(), chunk));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(to_datafusion)))
    }
}
