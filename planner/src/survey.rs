//! Looks at values before a run: to sample them, and to widen types that do not hold them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::{
    Budget, Carried, Chunk, Error, Form, Meaning, Part, Result, SAMPLE_ROWS, Scan, Source, Table,
};
use veilflow_udfs::{Kind, Slot};

use crate::ChunkedTable;
use crate::preconditions::slot;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Depth {
    /// Trusts the declared types, or the first rows where types are loose. A run that meets a misfit plans again.
    Quick,
    /// Reads every value that might not fit.
    Thorough,
}

const QUICK_BATCHES: usize = 8;

/// Reads `columns` of the table, widening each until all its values fit.
pub async fn widen(
    source: &dyn Source,
    table: &mut Table,
    mut columns: Vec<usize>,
    chunks: &[Chunk],
    depth: Depth,
) -> Result<()> {
    let (chunks, batches) = match depth {
        Depth::Quick if !source.abilities().loose_types => return Ok(()),
        Depth::Quick => (&chunks[..1], QUICK_BATCHES),
        Depth::Thorough => (chunks, usize::MAX),
    };
    columns.retain(|&column| source.may_misfit(&table.columns[column].ty));
    while !columns.is_empty() {
        let carried: Vec<Carried> = columns.drain(..).map(|column| Carried { column, form: Form::Neutral }).collect();
        for (index, chunk) in chunks.iter().enumerate() {
            loop {
                let scan = Scan::new(source, Arc::new(table.clone()), carried.clone());
                let read =
                    async { source.read(&scan, chunk).await?.take(batches).try_for_each(|_| async { Ok(()) }).await };
                let Err(error) = read.await else { break };
                let widened = widen_for(error, table)?;
                // The chunks before this one were read under the narrower type.
                if index > 0 && !columns.contains(&widened) {
                    columns.push(widened);
                }
            }
        }
    }
    Ok(())
}

/// Some rows from all over a table.
pub struct Sample {
    /// With its types widened to hold them.
    pub table: Table,
    /// Columns that are read apart, as blobs are, need not have the same rows.
    batches: Vec<RecordBatch>,
    /// Whether it has every row.
    is_whole: bool,
}

/// A sample ends with the batch that takes it past this.
const SAMPLE_BYTES: usize = 8 << 20;
/// The most rows of a table that is read whole for its documents.
const MOST_WHOLE_ROWS: u64 = 100_000;

impl Sample {
    /// Reads no column whose type alone says all that discovery needs.
    pub async fn read(source: &dyn Source, table: &Table, columns: &[usize]) -> Result<Self> {
        Self::of_chunks(source, table, columns, &[Chunk { part: Part::Sample, estimated_rows: 0 }], SAMPLE_BYTES).await
    }

    /// All the rows of a small table, if this sample lacks some.
    pub async fn completed(&self, source: &dyn Source, columns: &[usize], budget: Budget) -> Result<Option<Self>> {
        let rows = |sample: &Self| sample.batches.first().map_or(0, RecordBatch::num_rows);
        if self.is_whole {
            return Ok(None);
        }
        let chunks = source.chunks(&self.table).await?;
        if chunks.iter().map(|chunk| chunk.estimated_rows).sum::<u64>() > MOST_WHOLE_ROWS {
            return Ok(None);
        }
        let most_bytes = (budget.working_bytes() / budget.workers() / 4).min(2 * SAMPLE_BYTES);
        let whole = Self::of_chunks(source, &self.table, columns, &chunks, most_bytes).await?;
        Ok((rows(&whole) >= rows(self)).then_some(whole))
    }

    async fn of_chunks(
        source: &dyn Source,
        table: &Table,
        columns: &[usize],
        chunks: &[Chunk],
        most_bytes: usize,
    ) -> Result<Self> {
        let of_kind = |is_wanted: &dyn Fn(&Slot) -> bool| -> Vec<usize> {
            let is_read = |&column: &usize| {
                table.columns[column].meaning != Some(Meaning::LargeObject) && is_wanted(&slot(&table.columns[column]))
            };
            columns.iter().copied().filter(is_read).collect()
        };
        // Large blobs would leave the other columns few rows.
        let is_blob = |slot: &Slot| slot.kind == Kind::Bytes && slot.max_chars.is_none();
        let is_time = |slot: &Slot| matches!(slot.kind, Kind::Date | Kind::Timestamp);
        let is_telling =
            |slot: &Slot| !is_blob(slot) && !matches!(slot.kind, Kind::Geometry | Kind::SearchVector | Kind::Boolean);
        let all = of_kind(&is_telling);
        let without_times = of_kind(&|slot| is_telling(slot) && !is_time(slot));
        let blobs = of_kind(&is_blob);
        let mut table = table.clone();
        let (rows, is_cut) = match read_rows(source, &mut table, &all, chunks, most_bytes).await {
            // A date such as MySQL's 0000-00-00 can be copied, and cannot be read.
            Err(error) if error.outage.is_none() && without_times.len() < all.len() => {
                read_rows(source, &mut table, &without_times, chunks, most_bytes).await?
            }
            rows => rows?,
        };
        let blobs = read_rows(source, &mut table, &blobs, chunks, most_bytes / 8).await;
        let is_sample = chunks.iter().any(|chunk| matches!(chunk.part, Part::Sample));
        let is_whole = !is_cut && (!is_sample || rows.num_rows() < SAMPLE_ROWS / 4);
        // A blob that is too large to read is not text.
        Ok(Self { table, batches: [rows].into_iter().chain(blobs.map(|(rows, _)| rows)).collect(), is_whole })
    }

    /// Empty for a column that was not read.
    pub fn values(&self, column: usize) -> ArrayRef {
        let column = &self.table.columns[column];
        let read = self.batches.iter().find_map(|rows| rows.column_by_name(&column.name));
        read.cloned().unwrap_or_else(|| new_empty_array(&column.ty.arrow()))
    }
}

/// Reads up to about `most_bytes` of the chunks, and widens the types that need it. Says whether that cut them short.
async fn read_rows(
    source: &dyn Source,
    table: &mut Table,
    columns: &[usize],
    chunks: &[Chunk],
    most_bytes: usize,
) -> Result<(RecordBatch, bool)> {
    let carried: Vec<Carried> = columns.iter().map(|&column| Carried { column, form: Form::Neutral }).collect();
    loop {
        let scan = Scan::new(source, Arc::new(table.clone()), carried.clone()).plain(|_| true);
        let mut batches = Vec::new();
        let mut bytes = 0;
        let read = async {
            for chunk in chunks.iter().filter(|_| !columns.is_empty()) {
                let mut rows = source.read(&scan, chunk).await?;
                while let Some(batch) = rows.try_next().await? {
                    bytes += batch.get_array_memory_size();
                    batches.push(batch);
                    if bytes >= most_bytes {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        match read.await {
            Ok(()) => {
                return Ok((concat_batches(&scan.schema, &batches).map_err(Error::internal)?, bytes >= most_bytes));
            }
            Err(error) => drop(widen_for(error, table)?),
        }
    }
}

/// Widens the column that a misfit names, and returns it. Any other error stays one.
pub fn widen_for(error: Error, table: &mut Table) -> Result<usize> {
    let Error { misfit: Some(misfit), .. } = &error else { return Err(error) };
    if table.columns[misfit.column].ty == misfit.wider {
        return Err(Error::internal(error));
    }
    table.columns[misfit.column].ty = misfit.wider.clone();
    Ok(misfit.column)
}

impl ChunkedTable {
    /// All the columns that can be read, in plain layouts, and in types that are wide enough.
    pub async fn open(source: &Arc<dyn Source>, table: &Table, depth: Depth, budget: Budget) -> Result<Self, Error> {
        table.obstacle.clone().map_or(Ok(()), Err)?;
        let is_readable = |&column: &usize| !table.columns[column].absent && table.columns[column].obstacle.is_none();
        let columns: Vec<_> = (0..table.columns.len()).filter(is_readable).collect();
        let mut table = table.clone();
        source.inspect(&mut table, &columns).await?;
        let chunks = source.chunks(&table).await?;
        widen(&**source, &mut table, columns.clone(), &chunks, depth).await?;
        let carried = columns.into_iter().map(|column| Carried { column, form: Form::Neutral }).collect();
        let whole = Scan::new(&**source, table.into(), carried).plain(|_| true);
        Ok(Self::new(source.clone(), whole, chunks, budget))
    }
}
