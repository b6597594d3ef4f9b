//! Looks at values before a run: to sample them, and to widen types that do not hold them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::{Carried, Chunk, Error, Form, Part, Result, Scan, Source, Table};
use veilflow_udfs::Kind;

use crate::demands::slot;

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
    rows: RecordBatch,
}

impl Sample {
    /// Reads no column whose type alone says all that discovery needs.
    pub async fn read(source: &dyn Source, table: &Table, columns: impl Iterator<Item = usize>) -> Result<Self> {
        /// A sample ends with the batch that takes it past this.
        const MAX_BYTES: usize = 8 << 20;
        let is_telling = |&column: &usize| {
            matches!(
                slot(&table.columns[column]).kind,
                Kind::Text | Kind::Integer | Kind::Decimal | Kind::Json | Kind::Nested | Kind::Other
            )
        };
        let carried: Vec<Carried> =
            columns.filter(is_telling).map(|column| Carried { column, form: Form::Neutral }).collect();
        let mut table = table.clone();
        loop {
            let scan = Scan::new(source, Arc::new(table.clone()), carried.clone()).plain(|_| true);
            let (mut batches, mut bytes) = (Vec::new(), 0);
            let read = async {
                if carried.is_empty() {
                    return Ok(());
                }
                let mut rows = source.read(&scan, &Chunk { part: Part::Sample, estimated_rows: 0 }).await?;
                while bytes < MAX_BYTES
                    && let Some(batch) = rows.try_next().await?
                {
                    bytes += batch.get_array_memory_size();
                    batches.push(batch);
                }
                Ok(())
            };
            match read.await {
                Ok(()) => {
                    return Ok(Self { rows: concat_batches(&scan.schema, &batches).map_err(Error::internal)?, table });
                }
                Err(error) => drop(widen_for(error, &mut table)?),
            }
        }
    }

    /// Empty for a column that was not read.
    pub fn values(&self, column: usize) -> ArrayRef {
        let column = &self.table.columns[column];
        self.rows.column_by_name(&column.name).cloned().unwrap_or_else(|| new_empty_array(&column.ty.arrow()))
    }
}

/// Widens the column that a misfit names, and returns it. Any other error stays one.
fn widen_for(error: Error, table: &mut Table) -> Result<usize> {
    let Error { misfit: Some(misfit), .. } = &error else { return Err(error) };
    if table.columns[misfit.column].ty == misfit.wider {
        return Err(Error::internal(error));
    }
    table.columns[misfit.column].ty = misfit.wider.clone();
    Ok(misfit.column)
}
