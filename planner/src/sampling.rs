//! Reads values before a run, to sample tables and to widen the column types that are too narrow.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::{
    Budget, Carried, Chunk, ChunkRange, Column, Error, Result, SAMPLE_ROWS, Scan, SemanticType, Source, Table,
    ValueForm,
};
use veilflow_udfs::{ColumnSpec, Kind};

use crate::ChunkedTable;
use crate::constraints::column_spec;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum TypeCheckDepth {
    /// Trusts the declared types, or the first rows if the source is loosely typed. If a value then does not fit, the
    /// run is planned again.
    Quick,
    /// Reads every value that might not fit.
    Thorough,
}

const QUICK_BATCHES: usize = 8;

/// Whether the source has the column's values, and allows them to be read.
pub fn is_readable(column: &Column) -> bool {
    !column.absent && column.unreadable_reason.is_none()
}

pub fn readable_columns(table: &Table) -> Vec<usize> {
    (0..table.columns.len()).filter(|&column| is_readable(&table.columns[column])).collect()
}

/// A scan that decodes the values of `columns`, instead of passing them verbatim.
pub fn decoded_scan(source: &dyn Source, table: impl Into<Arc<Table>>, columns: &[usize]) -> Scan {
    let carried = columns.iter().map(|&column| Carried { column, form: ValueForm::Neutral });
    Scan::new(source, table.into(), carried.collect())
}

/// Reads `columns` of the table, widening each until all its values fit.
pub async fn widen(
    source: &dyn Source,
    table: &mut Table,
    mut columns: Vec<usize>,
    chunks: &[Chunk],
    depth: TypeCheckDepth,
) -> Result<()> {
    let (chunks, batches) = match depth {
        TypeCheckDepth::Quick if !source.capabilities().loose_types => return Ok(()),
        TypeCheckDepth::Quick => (&chunks[..1], QUICK_BATCHES),
        TypeCheckDepth::Thorough => (chunks, usize::MAX),
    };
    columns.retain(|&column| source.may_have_type_mismatch(&table.columns[column].ty));
    while !columns.is_empty() {
        let checked = std::mem::take(&mut columns);
        for (index, chunk) in chunks.iter().enumerate() {
            loop {
                let scan = decoded_scan(source, table.clone(), &checked);
                let read =
                    async { source.read(&scan, chunk).await?.take(batches).try_for_each(|_| async { Ok(()) }).await };
                let Err(error) = read.await else { break };
                let widened = widen_for_error(error, table)?;
                // The earlier chunks were read with the narrower type, so they must be read again.
                if index > 0 && !columns.contains(&widened) {
                    columns.push(widened);
                }
            }
        }
    }
    Ok(())
}

/// Rows sampled from across a table.
pub struct Sample {
    /// The table, with its types widened to fit the sampled values.
    pub table: Table,
    /// Blob columns are read into a separate batch, which may have different rows.
    batches: Vec<RecordBatch>,
    /// Whether the sample contains every row of the table.
    is_complete: bool,
}

/// Sampling stops after the batch that reaches this size.
const SAMPLE_BYTES: usize = 8 << 20;
/// The maximum row count of a table that is read in full to find all its document paths.
const MAX_FULL_READ_ROWS: u64 = 100_000;

impl Sample {
    /// Samples `columns`, except those that discovery classifies by their type alone.
    pub async fn read(source: &dyn Source, table: &Table, columns: &[usize]) -> Result<Self> {
        Self::read_for_checks(source, table, &without_booleans(table, columns)).await
    }

    /// Like [`Self::read`], with the boolean columns too, because a constraint may use them.
    pub async fn read_for_checks(source: &dyn Source, table: &Table, columns: &[usize]) -> Result<Self> {
        let sample = Chunk { part: ChunkRange::Sample, estimated_rows: 0 };
        Self::read_chunks(source, table, columns, &[sample], SAMPLE_BYTES).await
    }

    /// Reads a small table in full. Returns `None` if the table is large, or this sample is already complete.
    pub async fn read_in_full(&self, source: &dyn Source, columns: &[usize], budget: Budget) -> Result<Option<Self>> {
        let rows = |sample: &Self| sample.batches.first().map_or(0, RecordBatch::num_rows);
        if self.is_complete {
            return Ok(None);
        }
        let chunks = source.chunks(&self.table).await?;
        if chunks.iter().map(|chunk| chunk.estimated_rows).sum::<u64>() > MAX_FULL_READ_ROWS {
            return Ok(None);
        }
        let max_bytes = (budget.working_bytes() / budget.workers() / 4).min(2 * SAMPLE_BYTES);
        let columns = without_booleans(&self.table, columns);
        let full = Self::read_chunks(source, &self.table, &columns, &chunks, max_bytes).await?;
        Ok((rows(&full) >= rows(self)).then_some(full))
    }

    async fn read_chunks(
        source: &dyn Source,
        table: &Table,
        columns: &[usize],
        chunks: &[Chunk],
        max_bytes: usize,
    ) -> Result<Self> {
        let of_kind = |is_wanted: &dyn Fn(&ColumnSpec) -> bool| -> Vec<usize> {
            let is_read = |&column: &usize| {
                table.columns[column].meaning != Some(SemanticType::LargeObject)
                    && is_wanted(&column_spec(&table.columns[column]))
            };
            columns.iter().copied().filter(is_read).collect()
        };
        // Blobs are read separately, because large ones would leave room for few rows of the other columns.
        let is_blob = |column_spec: &ColumnSpec| column_spec.kind == Kind::Bytes && column_spec.max_chars.is_none();
        let is_time = |column_spec: &ColumnSpec| matches!(column_spec.kind, Kind::Date | Kind::Timestamp);
        let is_informative = |column_spec: &ColumnSpec| {
            !is_blob(column_spec) && !matches!(column_spec.kind, Kind::Geometry | Kind::SearchVector)
        };
        let all = of_kind(&is_informative);
        let without_times = of_kind(&|column_spec| is_informative(column_spec) && !is_time(column_spec));
        let blobs = of_kind(&is_blob);
        let mut table = table.clone();
        let (rows, is_truncated) = match read_rows(source, &mut table, &all, chunks, max_bytes).await {
            // A date such as MySQL's 0000-00-00 can be copied verbatim, but cannot be decoded.
            Err(error) if error.outage.is_none() && without_times.len() < all.len() => {
                read_rows(source, &mut table, &without_times, chunks, max_bytes).await?
            }
            rows => rows?,
        };
        let blobs = read_rows(source, &mut table, &blobs, chunks, max_bytes / 8).await;
        let is_sample = chunks.iter().any(|chunk| matches!(chunk.part, ChunkRange::Sample));
        let is_complete = !is_truncated && (!is_sample || rows.num_rows() < SAMPLE_ROWS / 4);
        // A blob that is too large to read is not text, so a failure to read the blobs is ignored.
        Ok(Self { table, batches: [rows].into_iter().chain(blobs.map(|(rows, _)| rows)).collect(), is_complete })
    }

    /// Empty for a column that was not read.
    pub fn values(&self, column: usize) -> ArrayRef {
        let column = &self.table.columns[column];
        let read = self.batches.iter().find_map(|rows| rows.column_by_name(&column.name));
        read.cloned().unwrap_or_else(|| new_empty_array(&column.ty.arrow()))
    }
}

fn without_booleans(table: &Table, columns: &[usize]) -> Vec<usize> {
    columns.iter().copied().filter(|&column| column_spec(&table.columns[column]).kind != Kind::Boolean).collect()
}

/// Reads up to about `max_bytes` of the chunks, widening types as needed. Also returns whether it reached the limit.
async fn read_rows(
    source: &dyn Source,
    table: &mut Table,
    columns: &[usize],
    chunks: &[Chunk],
    max_bytes: usize,
) -> Result<(RecordBatch, bool)> {
    loop {
        let scan = decoded_scan(source, table.clone(), columns).plain(|_| true);
        let mut batches = Vec::new();
        let mut bytes = 0;
        let read = async {
            if columns.is_empty() {
                return Ok(());
            }
            for chunk in chunks {
                let mut rows = source.read(&scan, chunk).await?;
                while let Some(batch) = rows.try_next().await? {
                    bytes += batch.get_array_memory_size();
                    batches.push(batch);
                    if bytes >= max_bytes {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        match read.await {
            Ok(()) => {
                return Ok((concat_batches(&scan.schema, &batches).map_err(Error::internal)?, bytes >= max_bytes));
            }
            Err(error) => drop(widen_for_error(error, table)?),
        }
    }
}

/// If the error is about a value that does not fit, widens that column and returns its index. Otherwise fails.
pub fn widen_for_error(error: Error, table: &mut Table) -> Result<usize> {
    let Error { misfit: Some(misfit), .. } = &error else { return Err(error) };
    if table.columns[misfit.column].ty == misfit.wider {
        return Err(Error::internal(error));
    }
    table.columns[misfit.column].ty = misfit.wider.clone();
    Ok(misfit.column)
}

impl ChunkedTable {
    /// Opens all readable columns, as plain arrays rather than dictionaries, with types that are wide enough.
    pub async fn open(source: &Arc<dyn Source>, table: &Table, depth: TypeCheckDepth, budget: Budget) -> Result<Self> {
        table.unreadable_reason.clone().map_or(Ok(()), Err)?;
        let columns = readable_columns(table);
        let mut table = table.clone();
        source.inspect(&mut table, &columns).await?;
        let chunks = source.chunks(&table).await?;
        widen(&**source, &mut table, columns.clone(), &chunks, depth).await?;
        let full_scan = decoded_scan(&**source, table, &columns).plain(|_| true);
        Ok(Self::new(source.clone(), full_scan, chunks, budget))
    }
}
