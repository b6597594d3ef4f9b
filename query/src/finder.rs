//! Finds rows with DataFusion, for a source that has no SQL engine.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Batches, Budget, Carried, Column, Error, Grammar, ROW_ID, Result, RowFinder, RowSet, Scan, Source, Table, Type,
    ValueForm, exact_cast, quote, texts,
};
use veilflow_planner::{ChunkedTable, ExtraColumn, from_datafusion};

struct DataFusionFinder(SessionContext);

const WITHOUT_ACCENTS: &str = "veilflow_without_accents";

fn without_accents() -> ScalarUDF {
    let strip = |text: &str| text.nfd().filter(|character| !is_combining_mark(*character)).collect::<String>();
    let apply = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let texts: StringArray = arrays[0].as_string::<i32>().iter().map(|text| text.map(strip)).collect();
        Ok(ColumnarValue::Array(Arc::new(texts)))
    };
    create_udf(WITHOUT_ACCENTS, vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(apply))
}

/// True for SQLite's `RTRIM`, and for most of the collations of MySQL and MariaDB.
fn ignores_trailing_spaces(collation: &str) -> bool {
    let is_of_mysql = ["_ci", "_cs", "_bin"].iter().any(|ending| collation.ends_with(ending));
    collation == "RTRIM" || is_of_mysql && !collation.contains("nopad") && !collation.contains("_0900_")
}

/// Opens a row finder over all of a source's readable tables. Joins spill to `temp_dir`.
pub fn open_finder<'a>(
    source: &'a Arc<dyn Source>,
    budget: Budget,
    temp_dir: &'a Path,
) -> BoxFuture<'a, Result<Arc<dyn RowFinder>>> {
    Box::pin(async move {
        /// The estimated memory that a hash join needs for each row of its build side.
        const HASH_JOIN_BYTES_PER_ROW: u64 = 128;
        let mut tables = Vec::new();
        for table in source.catalog().tables.iter().filter(|table| table.unreadable_reason.is_none()) {
            let carried = (0..table.columns.len()).map(|column| Carried { column, form: ValueForm::Neutral }).collect();
            let whole = Scan::new(&**source, Arc::new(table.clone()), carried).plain(|_| true);
            tables.push(ChunkedTable {
                extras: vec![ExtraColumn::RowId],
                ..ChunkedTable::new(source.clone(), whole, source.chunks(table).await?, budget)
            });
        }
        let max_rows =
            tables.iter().map(|table| table.chunks.iter().map(|chunk| chunk.estimated_rows).sum::<u64>()).max();
        let memory = 2 * budget.working_bytes();
        let mut config = SessionConfig::new().with_target_partitions(budget.workers().max(2));
        // Only a sort-merge join can spill.
        config.options_mut().optimizer.prefer_hash_join =
            max_rows.unwrap_or(0) < memory as u64 / HASH_JOIN_BYTES_PER_ROW;
        let context = memory_bounded_context(config, budget, temp_dir)?;
        context.register_udf(without_accents());
        for table in tables {
            let name = TableReference::bare(registered_name(&table.base_scan.table));
            context.register_table(name, Arc::new(table)).map_err(from_datafusion)?;
        }
        Ok(Arc::new(DataFusionFinder(context)) as _)
    })
}

/// Creates a session whose operators spill to disk when they exceed their share of the memory budget.
pub fn memory_bounded_context(mut config: SessionConfig, budget: Budget, temp_dir: &Path) -> Result<SessionContext> {
    let memory = 2 * budget.working_bytes();
    config.options_mut().execution.sort_spill_reservation_bytes = memory / 64;
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory))).with_temp_file_path(temp_dir);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().map_err(from_datafusion)?);
    veilflow_planner::sql_limits::bounded_functions(budget).for_each(|function| context.register_udf(function));
    veilflow_planner::sql_limits::UNBOUNDED_FUNCTIONS.iter().for_each(|name| context.deregister_udf(name));
    Ok(context)
}

fn registered_name(table: &Table) -> String {
    table.name.schema.iter().chain([&table.name.name]).joined(".")
}

#[async_trait]
impl RowFinder for DataFusionFinder {
    fn grammar(&self) -> Grammar {
        Grammar::DataFusion
    }

    async fn supports_id_lookup(&self, _: &Table) -> Result<bool> {
        Ok(false)
    }

    async fn select(&self, table: &Table, list: &str, _: Option<&RowSet>, condition: &str) -> Result<String> {
        let from = format!("{} AS {}", quote(&registered_name(table)), quote(&table.name.name));
        Ok(format!("SELECT {list} {ROW_ID} FROM {from} WHERE {condition}"))
    }

    /// Compares keys as the database that the files were copied from did, according to the manifest.
    fn comparable(&self, column: String, key_column: &Column, parent: &Column) -> String {
        let is_padded = |column: &Column| {
            matches!(column.ty, Type::Text { padded: true, .. })
                || column.native.iter().filter_map(|native| native.collation.as_deref()).any(ignores_trailing_spaces)
        };
        match (&key_column.ty, &parent.ty) {
            (Type::Numeric, _) | (_, Type::Numeric) => {
                format!(r"regexp_replace(CAST({column} AS TEXT), '(\.[0-9]*[1-9])0+$|\.0*$', '\1')")
            }
            (Type::Text { .. }, Type::Text { .. }) => {
                let column =
                    if is_padded(key_column) || is_padded(parent) { format!("rtrim({column})") } else { column };
                let column = if parent.ignores_accents { format!("{WITHOUT_ACCENTS}({column})") } else { column };
                if parent.ignores_case { format!("lower({column})") } else { column }
            }
            _ => column,
        }
    }

    /// [`Self::query`] converts the values to text, because DataFusion cannot cast every type to text.
    fn text(&self, column: String, _: &Column) -> String {
        column
    }

    async fn query(&self, sql: &str, ids_of: &[&Table], _: usize) -> Result<Batches> {
        let batches = async { self.0.sql(sql).await?.execute_stream().await }.await.map_err(from_datafusion)?;
        let id_columns = ids_of.len();
        let to_ids_and_text = move |batch: RecordBatch| {
            let columns = batch.columns().iter().enumerate().map(|(index, values)| {
                let ty = Type::of(batch.schema_ref().field(index)).unwrap_or(Type::Other);
                let values = if index < id_columns {
                    exact_cast(values, &DataType::Int64)?
                } else {
                    Arc::new(texts(values, &ty)?)
                };
                Ok((index.to_string(), values, true))
            });
            RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?).map_err(Error::internal)
        };
        Ok(batches.map_err(from_datafusion).and_then(move |batch| std::future::ready(to_ids_and_text(batch))).boxed())
    }
}
