//! Routes for comparisons, which run either within the request or as a job.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use veilflow_engine::{NoProgress, TableComparison, match_optim_tables};

use super::jobs::{Submission, accepted};
use crate::access::{Editor, Right};
use crate::app::Shared;
use crate::connections::UserScope;
use crate::jobs::{self, Compared, Job, RunRequest, audit_comparison};
use crate::reply::{Body, Reply, Result, reply};
use crate::store::Draft;

const SHOWN_DIFFERENCES: usize = 100;

pub fn routes() -> super::Routes {
    super::paths![[compare_now], [queue]]
}

/// Either two sources to compare, or an Optim flow with a compare node.
#[derive(Deserialize, ToSchema)]
struct CompareRequest {
    #[serde(flatten)]
    compared: Compared,
    pipelines: Option<Value>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CompareResult {
    /// An object with the table's `name`.
    table_info: Value,
    /// An object whose `matchKeys` lists the columns that rows were matched by.
    mapping_info: Value,
    /// Each column that differs, with the number of rows in which it differs.
    columns: Value,
    /// Up to 100 differences with their values. This is empty unless the user has the `read_source` right.
    records: Value,
    /// The table's counts, as `veilflow compare --json` prints them.
    summary: Value,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CompareResults {
    comparison_results: Vec<CompareResult>,
}

/// Run a comparison and return its result
#[utoipa::path(post, path = "/compare/submit", request_body = CompareRequest, responses((status = 201, body = Reply<CompareResults>)))]
async fn compare_now(
    Editor(user): Editor,
    State(app): Shared,
    Body(request): Body<CompareRequest>,
) -> Result<Reply<CompareResults>> {
    let scope = UserScope::new(&app, &user);
    let CompareRequest { compared, pipelines } = request;
    let shows_values = user.has(Right::ReadSource);
    let comparison = app.compute(async move |options| {
        let (matches, name) = match pipelines {
            Some(pipelines) => {
                let profiles = pipelines[0]["nodes"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|node| node["connection"]["name"].as_str());
                let name = profiles.collect::<Vec<_>>().join(" and ");
                let flow = json!({"pipelines": pipelines}).to_string();
                (match_optim_tables(&flow, &scope.environment(), &options).await?, name)
            }
            None => (compared.matches(&scope, &options).await?, format!("{} and {}", compared.a, compared.b)),
        };
        audit_comparison(&scope, &name, &matches, shows_values)?;
        Ok(veilflow_engine::compare(
            &matches,
            &compared.options(if shows_values { SHOWN_DIFFERENCES } else { 0 }),
            &options,
            &NoProgress,
        )
        .await?)
    });
    let result = |mut table: TableComparison| CompareResult {
        table_info: json!({"name": table.name}),
        mapping_info: json!({"matchKeys": table.key}),
        columns: json!(table.changed_columns),
        records: json!(std::mem::take(&mut table.examples)),
        summary: json!(table),
    };
    Ok(reply(CompareResults { comparison_results: comparison.await?.tables.into_iter().map(result).collect() })?
        .created("OPTTC0001I"))
}

/// Queue a comparison
///
/// Its report contains counts, but no cell values.
#[utoipa::path(post, path = "/compare", request_body = Compared, responses((status = 202, body = Reply<Submission>)))]
async fn queue(Editor(user): Editor, State(app): Shared, Body(compared): Body<Compared>) -> Result<Reply<Submission>> {
    let job = Draft::named(format!("Compare {} with {}", compared.a, compared.b), Job::default()).by(&user);
    accepted(jobs::submit(&app, &user, &job, &RunRequest::Compare(compared))?)
}
