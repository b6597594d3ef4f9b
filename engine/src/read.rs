//! Streams a masked table as batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::StreamExt;
use veilflow_connectors::{Batches, Budget, Error, Result, exact_cast, in_parallel};
use veilflow_planner::TablePlan;

use crate::session::PhysicalPlan;

/// A masked table. It can be read any number of times, and returns the same rows each time.
#[derive(Clone)]
pub struct MaskedTable {
    schema: SchemaRef,
    physical_plan: PhysicalPlan,
    workers: usize,
}

impl MaskedTable {
    pub(crate) async fn new(plan: &TablePlan, budget: Budget) -> Result<Self> {
        let fields =
            plan.carried().map(|column| &plan.table.columns[column]).map(|column| column.ty.field(&column.name));
        Ok(Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            physical_plan: PhysicalPlan::new(plan.masked_rows()).await?,
            workers: budget.workers(),
        })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The stream must be polled inside a Tokio runtime. Dropping the stream stops the work.
    pub fn batches(&self) -> Batches {
        let cast = |batches: Batches| {
            let schema = self.schema();
            batches.map(move |batch| cast_batch(batch.map_err(suggest_widening)?, &schema)).boxed()
        };
        in_parallel(self.physical_plan.chunks().map(cast).collect(), self.workers)
    }
}

fn suggest_widening(error: Error) -> Error {
    match error.misfit {
        Some(_) => Error { help: "read again with the option `widen_first`".into(), ..error },
        None => error,
    }
}

/// Casts a batch to `schema`, which unpacks its dictionaries.
fn cast_batch(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().zip(schema.fields()).map(|(column, field)| exact_cast(column, field.data_type()));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?).map_err(Error::internal)
}
