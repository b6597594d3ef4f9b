//! Runs SQL over sources with DataFusion: `veilflow sql` queries, and the conditions and joins of a subset of files.
//!
//! A query must filter and sort as its source database would. DataFusion compares text by bytes, and knows nothing
//! about collations, enums or other types that are read as text, so the database is asked to compare those values.

mod clock;
mod constants;
mod finder;
mod functions;
mod incompatibilities;
mod lookups;
mod native;
mod origin;
mod rewrite;
mod tables;

use clock::Clock;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
pub use finder::{memory_bounded_context, open_finder};
use lookups::Lookups;
pub use native::NativeQuery;
pub use tables::SourceSchemaProvider;
use veilflow_connectors::{Budget, Error, Grammar, Result, Source};
use veilflow_planner::{from_datafusion, sql_limits};

/// Configures DataFusion to parse literals and sort NULLs as this source does.
pub fn configure_for_source(source: &dyn Source, options: &mut ConfigOptions) {
    let grammar = source.finder().map(|finder| finder.grammar());
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.parse_float_as_decimal = true;
    if matches!(grammar, Some(Grammar::MySql | Grammar::Sqlite | Grammar::SqlServer | Grammar::Hive)) {
        options.sql_parser.default_null_ordering = "nulls_min".into();
    }
}

/// Plans a query, which must be read-only and cannot name a file. It is interpreted in the dialect of `first_source`.
pub async fn plan_query(
    context: &SessionContext,
    sql: &str,
    first_source: Option<&dyn Source>,
    budget: Budget,
) -> Result<LogicalPlan> {
    sql_limits::check_size(sql).map_err(Error::from)?;
    incompatibilities::check_set_operators(sql).map_err(from_datafusion)?;
    let finder = first_source.and_then(Source::finder);
    let grammar = finder.map(|finder| finder.grammar());
    let clock = if let Some(finder) = finder { Clock::of(finder).await? } else { None };
    clock::register_functions(context, grammar);
    let state = context.state();
    let mut statement =
        state.sql_to_statement(sql, &state.config_options().sql_parser.dialect).map_err(from_datafusion)?;
    if let Statement::Statement(statement) = &mut statement {
        if let Some(grammar) = grammar {
            incompatibilities::check_syntax(statement, grammar).map_err(from_datafusion)?;
        }
        sql_limits::keep_cases_linear(&mut **statement);
        functions::translate_calls(&mut **statement, grammar);
    }
    let plan = state.statement_to_plan(statement).await.map_err(from_datafusion)?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan).map_err(from_datafusion)?;
    // The first pass only collects the lookups. The second pass uses their results.
    let mut lookups = Lookups::default();
    rewrite::match_database(plan.clone(), grammar, clock, &mut lookups).map_err(from_datafusion)?;
    lookups.run_pending(budget).await?;
    let plan = rewrite::match_database(plan, grammar, clock, &mut lookups)
        .and_then(|plan| plan.transform_up_with_subqueries(incompatibilities::with_checked_sums));
    Ok(plan.map_err(from_datafusion)?.data)
}
