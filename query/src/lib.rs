//! Runs SQL over sources with DataFusion: the queries of `veilflow sql`, and the conditions and joins of a subset of files.
//!
//! A query must filter and sort as its source's database would. DataFusion compares text by its bytes, and knows nothing
//! of collations, enums or the types that come as text, so the database is asked about those values.

mod clock;
mod constants;
mod finder;
mod functions;
mod gaps;
mod native;
mod oracle;
mod origin;
mod rewrite;
mod tables;

use clock::Clock;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
pub use finder::{bounded_context, open_finder};
pub use native::NativeQuery;
use oracle::Oracle;
pub use tables::SourceTables;
use veilflow_connectors::{Budget, Error, Grammar, Result, Source};
use veilflow_planner::{from_datafusion, sql_limits};

/// Reads constants and orders NULL as this source does.
pub fn configure_for(source: &dyn Source, options: &mut ConfigOptions) {
    let grammar = source.finder().map(|finder| finder.grammar());
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.parse_float_as_decimal = true;
    if matches!(grammar, Some(Grammar::MySql | Grammar::Sqlite | Grammar::SqlServer | Grammar::Hive)) {
        options.sql_parser.default_null_ordering = "nulls_min".into();
    }
}

/// The query can change nothing, and name no file. It is read as the `first` of its sources would read it.
pub async fn plan_query(
    context: &SessionContext,
    sql: &str,
    first: Option<&dyn Source>,
    budget: Budget,
) -> Result<LogicalPlan> {
    sql_limits::check_size(sql).map_err(Error::from)?;
    gaps::check_text(sql).map_err(from_datafusion)?;
    let finder = first.and_then(Source::finder);
    let grammar = finder.map(|finder| finder.grammar());
    let clock = if let Some(finder) = finder { Clock::of(finder).await? } else { None };
    clock::register_functions(context, grammar);
    let state = context.state();
    let mut statement =
        state.sql_to_statement(sql, &state.config_options().sql_parser.dialect).map_err(from_datafusion)?;
    if let Statement::Statement(statement) = &mut statement {
        sql_limits::keep_cases_linear(&mut **statement);
        functions::rename(&mut **statement, grammar);
    }
    let plan = state.statement_to_plan(statement).await.map_err(from_datafusion)?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan).map_err(from_datafusion)?;
    // The first pass only gathers the questions.
    let mut oracle = Oracle::default();
    rewrite::exactly(plan.clone(), grammar, clock, &mut oracle).map_err(from_datafusion)?;
    oracle.ask(budget).await?;
    let plan = rewrite::exactly(plan, grammar, clock, &mut oracle)
        .and_then(|plan| plan.transform_up_with_subqueries(gaps::with_checked_sums));
    Ok(plan.map_err(from_datafusion)?.data)
}
