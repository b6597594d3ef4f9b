//! Runs a query in the source database, which is the only sure way to get the database's own answer.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column as ColumnAt;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::{
    Batches, Column, Error, Grammar, Load, QueryRunner, Result, Scan, Source, Table, TableName, Type,
};
use veilflow_planner::{from_datafusion, widen_for_error};
use veilflow_query::{NativeQuery, configure_for_source};

use super::{query, register_masks};
use crate::Options;

/// Like [`query`], but a single PostgreSQL, MySQL or SQLite source runs the query itself where it can.
pub async fn query_natively(sources: &[Arc<dyn Source>], sql: &str, options: &Options) -> Result<(SchemaRef, Batches)> {
    let Some((source, runner, native)) = native_query(sources, sql, options) else {
        return query(sources, sql, options).await;
    };
    let columns = match runner.describe(&native.sql, &native.functions).await {
        Ok(columns) => columns,
        Err(error) if error.outage.is_some() => return Err(error),
        Err(rejection) => {
            return query(sources, sql, options).await.map_err(|error| Error {
                message: format!("the database rejects the query ({rejection}), and so does Veilflow: {error}"),
                ..error
            });
        }
    };
    let mut result = Table { name: TableName::bare("the result"), columns, ..Table::default() };
    number_repeated_names(&mut result.columns);
    if options.widen_first || source.capabilities().loose_types {
        widen(source, runner, &native.sql, &mut result).await?;
    }
    // DataFusion's tables convert such numbers to decimals before masking, so DataFusion must run this query.
    let is_masked = |column: &Column| native.masks.iter().any(|mask| mask.column == column.name);
    if result.columns.iter().any(|column| column.ty == Type::Numeric && is_masked(column)) {
        return query(sources, sql, options).await;
    }
    let scan = scan_of(source, &result);
    let (schema, outputs) = outputs(source, &native, &scan.schema, options)?;
    let output_schema = schema.clone();
    let project = move |batch: RecordBatch| {
        let columns = outputs.iter().map(|output| output.evaluate(&batch)?.into_array(batch.num_rows()));
        let columns = columns.collect::<Result<_, _>>().map_err(from_datafusion)?;
        RecordBatch::try_new(output_schema.clone(), columns).map_err(Error::internal)
    };
    Ok((schema, runner.run(&native.sql, scan).await?.map(move |batch| batch.and_then(&project)).boxed()))
}

fn native_query<'a>(
    sources: &'a [Arc<dyn Source>],
    sql: &str,
    options: &Options,
) -> Option<(&'a dyn Source, &'a dyn QueryRunner, NativeQuery)> {
    let [source] = sources else { return None };
    let finder = source.finder()?;
    let runner = finder.query_runner()?;
    // MySQL reports the standard dialect under ANSI_QUOTES.
    let grammar = if finder.grammar() == Grammar::Standard { Grammar::MySql } else { finder.grammar() };
    let native = NativeQuery::parse(sql, grammar).filter(|native| native.masks.is_empty() || options.key.is_some())?;
    Some((&**source, runner, native))
}

fn scan_of(source: &dyn Source, result: &Table) -> Scan {
    Scan::new(source, Arc::new(result.clone()), Load::of(result.clone()).columns).plain(|_| true)
}

/// Reads the whole result, and starts again with a wider type whenever a value does not fit.
async fn widen(source: &dyn Source, runner: &dyn QueryRunner, sql: &str, result: &mut Table) -> Result<()> {
    loop {
        let rows = runner.run(sql, scan_of(source, result)).await?;
        match rows.try_for_each(async |_| Ok(())).await {
            Ok(()) => return Ok(()),
            Err(error) => widen_for_error(error, result)?,
        };
    }
}

/// Returns the output schema, and the expression that computes each column from the database's result.
fn outputs(
    source: &dyn Source,
    native: &NativeQuery,
    result: &Schema,
    options: &Options,
) -> Result<(SchemaRef, Vec<Arc<dyn PhysicalExpr>>)> {
    let mut config = SessionConfig::new();
    configure_for_source(source, config.options_mut());
    let context = SessionContext::new_with_config(config);
    options.key.iter().for_each(|key| register_masks(&context, key));
    let input = DFSchema::try_from(result.clone()).map_err(from_datafusion)?;
    let mut fields = Vec::new();
    let mut outputs = Vec::<Arc<dyn PhysicalExpr>>::new();
    for (index, field) in result.fields().iter().enumerate() {
        let mask = native.masks.iter().find(|mask| mask.column == *field.name());
        fields.push((**field).clone().with_name(mask.map_or(field.name(), |mask| &mask.output_name)));
        outputs.push(match mask {
            Some(mask) => (context.parse_sql_expr(&mask.call, &input))
                .and_then(|call| context.create_physical_expr(call, &input))
                .map_err(from_datafusion)?,
            None => Arc::new(ColumnAt::new(field.name(), index)),
        });
    }
    Ok((Schema::new(fields).into(), outputs))
}

/// Makes column names unique, as the keys of a JSON object must be. PostgreSQL, for example, names every count `count`.
fn number_repeated_names(columns: &mut [Column]) {
    let mut used_names = HashSet::new();
    for column in columns {
        let name = column.name.clone();
        for number in 2.. {
            if used_names.insert(column.name.clone()) {
                break;
            }
            column.name = format!("{name}_{number}");
        }
    }
}
