//! Routes that check, count, preview and draft flows. None of them writes to a source or a target.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use veilflow_engine::{CancellationToken, Options, Purpose, RunError, TablePreview, draft_flow};

use crate::access::{Editor, Right, User, Viewer};
use crate::app::{App, Shared};
use crate::connections::UserScope;
use crate::flows::{FlowEndpoints, SavedFlow};
use crate::jobs::Job;
use crate::reply::{ApiError, Body, Page, Paging, Problem, Reply, Result, reply};

const MAX_PREVIEW_ROWS: u32 = 1000;

pub fn routes() -> super::Routes {
    super::paths![[plan], [preview], [preview_flow], [preview_job], [discover], [import]]
}

#[derive(Deserialize, ToSchema)]
struct PlanRequest {
    /// The text of the flow, which does not have to be saved.
    text: String,
    /// Whether to count exactly which rows are copied. This reads keys from the source.
    #[serde(default)]
    counts: bool,
    /// Whether to skip checking the targets.
    #[serde(default)]
    source_only: bool,
}

#[derive(Serialize, ToSchema)]
struct Plan {
    findings: Vec<Problem>,
    /// The report, as `veilflow plan --json` prints it. It is null if any finding is an error.
    report: Option<Value>,
    /// The graph has `tables`, each with `name` and `labels`, and `arrows`, each with `child`, `parent` and `columns`.
    graph: Option<Value>,
}

/// Check a flow, and report what it would do
#[utoipa::path(post, path = "/flow/plan", request_body = PlanRequest, responses((status = 200, body = Reply<Plan>)))]
async fn plan(Editor(user): Editor, State(app): Shared, Body(request): Body<PlanRequest>) -> Result<Reply<Plan>> {
    let mut scope = UserScope::new(&app, &user);
    let key = Some(app.key.clone());
    let planned = app.compute(async move |options| {
        let options = Options { key, ..options };
        let (flow, endpoints) = scope.parse_flow_with_targets(&request.text)?;
        if flow.replication.is_some() && !request.source_only {
            veilflow_engine::replicate::check_replication(&flow, &options).await?;
        }
        let skips_targets = request.source_only || flow.replication.is_some();
        let mut job =
            veilflow_engine::Job::plan(flow, if skips_targets { Purpose::Preview } else { Purpose::Copy }, options)
                .await?;
        if request.counts {
            let tables: Vec<String> = job.report().tables.into_iter().map(|table| table.name).collect();
            scope.app.store.audit(
                &user,
                "count",
                ("connection", &endpoints.source.unwrap_or_default()),
                json!({"tables": tables}),
            )?;
            job.count().await?;
        }
        let report = job.report();
        Ok(Plan {
            findings: Problem::all(&report.findings),
            report: Some(json!(report)),
            graph: Some(job.graph().json()),
        })
    });
    reply(planned.await.unwrap_or_else(|error| Plan { findings: error.errors, report: None, graph: None }))
}

/// If the user lacks the `use_key` right, the rows are masked with a random key.
async fn previews(
    app: &Arc<App>,
    user: User,
    text: String,
    tables: Vec<String>,
    rows: u32,
) -> Result<Vec<TablePreview>> {
    user.require_right(Right::ReadSource)?;
    let key = user.has(Right::UseKey).then(|| app.key.clone());
    let scope = UserScope::new(app, &user);
    app.compute(async move |options| {
        let flow = scope.parse_flow(&text)?;
        let options = Options { key, ..options };
        let source = FlowEndpoints::of(&flow).source.unwrap_or_default();
        let mut job = veilflow_engine::Job::plan(flow, Purpose::Preview, options).await?;
        let is_wanted = |name: &str| tables.is_empty() || tables.iter().any(|table| table == name);
        let previews = job.preview(rows.min(MAX_PREVIEW_ROWS) as usize, is_wanted, &CancellationToken::new()).await?;
        let read: Value = previews
            .iter()
            .map(|table| (table.name.clone(), table.columns.iter().map(|column| &*column.name).collect::<Value>()))
            .collect();
        scope.app.store.audit(&user, "preview", ("connection", &source), json!({"tables": read})).map(|()| previews)
    })
    .await
}

#[derive(Deserialize, ToSchema)]
struct PreviewRequest {
    text: String,
    /// The tables to preview, named as in the plan. An empty list means all tables.
    #[serde(default)]
    tables: Vec<String>,
    /// The number of rows for each table. The default is 10, and the maximum is 1,000.
    rows: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct ColumnChange {
    name: String,
    /// The masking rule, or null if the column is copied unchanged.
    rule: Option<String>,
    before: Vec<Option<String>>,
    after: Vec<Option<String>>,
}

#[derive(Serialize, ToSchema)]
struct TableChange {
    name: String,
    columns: Vec<ColumnChange>,
}

/// Preview rows of an unsaved flow, before and after masking
///
/// This requires the `read_source` right.
#[utoipa::path(post, path = "/flow/preview", request_body = PreviewRequest, responses((status = 200, body = Reply<Page<TableChange>>)))]
async fn preview(
    Viewer(user): Viewer,
    State(app): Shared,
    Body(request): Body<PreviewRequest>,
) -> Result<Reply<Page<TableChange>>> {
    let change = |TablePreview { name, columns }| {
        let columns = columns.into_iter().map(|column| ColumnChange {
            name: column.name,
            rule: column.rule,
            before: column.before,
            after: column.after,
        });
        TableChange { name, columns: columns.collect() }
    };
    let tables = previews(&app, user, request.text, request.tables, request.rows.unwrap_or(10)).await?;
    reply(Page { total_count: tables.len() as u64, resources: tables.into_iter().map(change).collect() })
}

#[derive(Serialize, ToSchema)]
struct SampleColumn {
    name: String,
    rule: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct SampleRows {
    name: String,
    columns: Vec<SampleColumn>,
    rows: Vec<Vec<Option<String>>>,
    total_count: usize,
}

async fn samples(app: &Arc<App>, user: User, text: String, paging: &Paging) -> Result<Reply<Page<SampleRows>>> {
    let sample = |TablePreview { name, columns }| {
        let total_count = columns.first().map_or(0, |column| column.after.len());
        let rows =
            (0..total_count).map(|row| columns.iter().map(|column| column.after[row].clone()).collect()).collect();
        SampleRows {
            name,
            columns: columns.into_iter().map(|column| SampleColumn { name: column.name, rule: column.rule }).collect(),
            rows,
            total_count,
        }
    };
    let tables = previews(app, user, text, Vec::new(), paging.limit.unwrap_or(10)).await?;
    reply(Page { total_count: tables.len() as u64, resources: tables.into_iter().map(sample).collect() })
}

/// Preview rows of each table, as a saved flow would write them
///
/// This requires the `read_source` right.
#[utoipa::path(get, path = "/flow/preview/{id}", responses((status = 200, body = Reply<Page<SampleRows>>)),
    params(("id" = String, Path), ("limit" = Option<u32>, Query, description = "The number of rows for each table.")))]
async fn preview_flow(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<SampleRows>>> {
    let text = app.store.visible::<SavedFlow>(&user, &id)?.body.text;
    samples(&app, user, text, &paging).await
}

/// Preview rows of each table, as a job's last submitted flow would write them
///
/// This requires the `read_source` right.
#[utoipa::path(get, path = "/job/preview/{id}", responses((status = 200, body = Reply<Page<SampleRows>>)),
    params(("id" = String, Path), ("limit" = Option<u32>, Query, description = "The number of rows for each table.")))]
async fn preview_job(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<SampleRows>>> {
    let text = app.store.visible::<Job>(&user, &id)?.body.flow.text;
    samples(&app, user, text, &paging).await
}

#[derive(Deserialize, ToSchema)]
struct Discovery {
    source: String,
    target: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct FlowText {
    text: String,
}

/// Find personal data in a source, and draft a flow that masks it
///
/// Each rule has a comment that gives the reason for it.
#[utoipa::path(post, path = "/flow/discover", request_body = Discovery, responses((status = 200, body = Reply<FlowText>)))]
async fn discover(
    Editor(user): Editor,
    State(app): Shared,
    Body(Discovery { source, target }): Body<Discovery>,
) -> Result<Reply<FlowText>> {
    let scope = UserScope::new(&app, &user);
    scope.connection(&source)?;
    app.store.audit(&user, "discover", ("connection", &source), Value::Null)?;
    let drafted = app.compute(async move |_| {
        Ok(draft_flow(&source, target.as_deref().unwrap_or("TARGET"), &scope.environment()).await?)
    });
    reply(FlowText { text: drafted.await? })
}

/// Translate an Optim flow into a Veilflow flow
#[utoipa::path(post, path = "/flow/import", request_body = Value, responses((status = 200, body = Reply<FlowText>)))]
async fn import(Editor(user): Editor, State(app): Shared, Body(document): Body<Value>) -> Result<Reply<FlowText>> {
    if document["pipelines"].is_null() {
        return Err(ApiError::bad_request("this is no Optim flow", "send the JSON that Optim gives for one flow"));
    }
    let flow = UserScope::new(&app, &user).parse_flow(&format!("{document:#}"))?;
    // Errors about connections are ignored, because the connections may be added later.
    let is_valid = !flow.findings().iter().any(|finding| {
        finding.severity == veilflow_engine::Severity::Error
            && finding.kind != veilflow_engine::ErrorKind::MissingConnection
    });
    reply(FlowText {
        text: flow.yaml().filter(|_| is_valid).ok_or_else(|| RunError::Refused(flow.findings().clone()))?,
    })
}
