//! Runs SQL queries over any source, with the masking functions.

mod native;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{StreamExt, TryStreamExt};
pub use native::query_natively;
use veilflow_connectors::{Batches, Endpoint, Environment, Error, Result, Source, words_of};
use veilflow_planner::from_datafusion;
use veilflow_query::{SourceSchemaProvider, configure_for_source, memory_bounded_context, plan_query};
use veilflow_udfs::{Key, POLICIES, mask_functions};

use crate::Options;

/// Adds `mask_<policy>(value [, options as JSON])` for each policy.
///
/// ```
/// use veilflow_engine::datafusion::prelude::SessionContext;
/// use veilflow_engine::{Key, register_masks};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let context = SessionContext::new();
/// register_masks(&context, &Key::from_secret("0123456789abcdef0123456789abcdef")?);
/// let same = context.sql("SELECT 1 WHERE mask_email('ana@example.org') = 'ana@example.org'").await?;
/// assert_eq!(same.count().await?, 0);
/// # Ok(()) }
/// ```
pub fn register_masks(context: &SessionContext, key: &Key) {
    mask_functions(key).for_each(|function| context.register_udf(function));
}

/// Opens a source at one snapshot, and registers its tables under the name `catalog`. Tables in the source's default
/// schema go in the session's default schema, which is `public` unless it was changed.
pub async fn register_source(
    context: &SessionContext,
    catalog: &str,
    url: &str,
    environment: &Environment,
    options: &Options,
) -> Result<()> {
    register(context, catalog, &[open_source(url, environment, options).await?], "", options)
}

pub async fn open_source(url: &str, environment: &Environment, options: &Options) -> Result<Arc<dyn Source>> {
    <dyn Endpoint>::parse(url, environment)?.open_source(options.budget()).await
}

fn register(
    context: &SessionContext,
    name: &str,
    sources: &[Arc<dyn Source>],
    query: &str,
    options: &Options,
) -> Result<()> {
    let catalog = MemoryCatalogProvider::new();
    let default_schema = context.copied_config().options().catalog.default_schema.clone();
    let schemas = sources.iter().flat_map(|source| &source.catalog().tables).map(|table| table.name.schema.clone());
    for schema in schemas.chain([None]).collect::<BTreeSet<_>>() {
        let name = schema.clone().unwrap_or_else(|| default_schema.clone());
        let tables = SourceSchemaProvider {
            sources: sources.to_vec(),
            schema,
            query: query.to_lowercase(),
            depth: options.depth(),
            budget: options.budget(),
        };
        catalog.register_schema(&name, Arc::new(tables)).map_err(from_datafusion)?;
    }
    context.register_catalog(name, Arc::new(catalog));
    Ok(())
}

/// Runs one query, which cannot change anything or refer to a file. Tables with the same name in several sources are
/// read as one table. The masking functions are available only if the options have a key.
pub async fn query(sources: &[Arc<dyn Source>], sql: &str, options: &Options) -> Result<(SchemaRef, Batches)> {
    let budget = options.budget();
    let mut config = SessionConfig::new().with_target_partitions(budget.workers()).with_information_schema(true);
    sources.iter().take(1).for_each(|first| configure_for_source(&**first, config.options_mut()));
    let context = memory_bounded_context(config, budget, &options.temp_dir)?;
    options.key.iter().for_each(|key| register_masks(&context, key));
    register(&context, "datafusion", sources, sql, options)?;
    let is_mask_call = |pair: &[String]| {
        pair[1] == "("
            && pair[0].strip_prefix("mask_").is_some_and(|name| POLICIES.iter().any(|policy| policy.name == name))
    };
    if options.key.is_none() && words_of(sql).windows(2).any(is_mask_call) {
        return Err(Error::new("the masking functions need a key", "set VEILFLOW_KEY, or pass `--key-file`"));
    }
    let plan = plan_query(&context, sql, sources.first().map(|first| &**first), budget).await?;
    let rows =
        async { context.execute_logical_plan(plan).await?.execute_stream().await }.await.map_err(from_datafusion)?;
    Ok((rows.schema(), rows.map_err(from_datafusion).boxed()))
}
