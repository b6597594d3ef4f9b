//! Routes for submitting, monitoring and cancelling runs. Some paths contain `spark`, to match Optim's API.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::flows::{FlowDetails, FlowFilter};
use crate::access::{Editor, User, Viewer};
use crate::app::{App, Shared};
use crate::connections::{Connection, UserScope};
use crate::flows::Outline;
use crate::jobs::{self, Job, Progress, Task};
use crate::reply::{ApiError, Body, Done, Ids, Page, Paging, Reply, Result, reply};
use crate::store::{Item, Level, Line, Run, RunFilter, Status};

const EVENT_INTERVAL: Duration = Duration::from_millis(300);

pub fn routes() -> super::Routes {
    super::paths![
        [submit],
        [list],
        [details],
        [remove],
        [runs],
        [status],
        [run],
        [log],
        [events],
        [report],
        [optim_report],
        [kill]
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    action: &'static str,
    message: &'static str,
    submission_id: String,
    success: bool,
    server_spark_version: &'static str,
}

fn submission(
    action: &'static str,
    message: &'static str,
    submission_id: String,
    success: bool,
) -> Result<Reply<Submission>> {
    reply(Submission {
        action,
        message,
        submission_id,
        success,
        server_spark_version: concat!("veilflow-", env!("CARGO_PKG_VERSION")),
    })
}

pub fn accepted(run: Run) -> Result<Reply<Submission>> {
    submission("CreateSubmissionResponse", "The run is queued", run.submission_id, true).map(Reply::accepted)
}

/// Queue a run of a flow, by its id or its name
#[utoipa::path(post, path = "/flow/submit/{id}", params(Task), responses((status = 202, body = Reply<Submission>)))]
async fn submit(
    Editor(user): Editor,
    State(app): Shared,
    Path(id): Path<String>,
    Query(task_options): Query<Task>,
) -> Result<Reply<Submission>> {
    accepted(jobs::submit_flow(&app, &user, &id, task_options)?)
}

#[derive(Serialize, ToSchema)]
struct JobSummary {
    /// The id of the job's flow. It is null for a restore, a delete or a comparison.
    flow_id: Option<String>,
    flow_revision: Option<u32>,
    last_run_id: Option<String>,
    last_run_status: Option<Status>,
    last_run_timestamp: Option<String>,
    source_connection_id: Option<String>,
    target_connection_id: Option<String>,
    target_connection_name: Option<String>,
    #[serde(flatten)]
    outline: Outline,
}

/// List jobs
#[utoipa::path(get, path = "/job/savedlist", params(FlowFilter, Paging), responses((status = 200, body = Reply<Page<Item<JobSummary>>>)))]
async fn list(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(filter): Query<FlowFilter>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<JobSummary>>>> {
    let id_of = |name: Option<&String>| Some(app.store.get::<Connection>(name?).ok()??.id);
    reply(app.store.list::<Job>(Some(&user), &filter.fields(), &paging)?.try_map(|job| {
        let last = app.store.last_run(&job.id)?;
        let id = job.id.clone();
        Ok(job.map(|Job { flow_revision, flow }| JobSummary {
            flow_id: flow_revision.map(|_| id),
            flow_revision,
            last_run_status: last.as_ref().map(|run| run.status),
            last_run_timestamp: last.as_ref().map(|run| run.submitted_at.clone()),
            last_run_id: last.map(|run| run.submission_id),
            source_connection_id: id_of(flow.outline.source_connection_name.as_ref()),
            target_connection_id: id_of(flow.outline.target_connection_names.first()),
            target_connection_name: flow.outline.target_connection_names.first().cloned(),
            outline: flow.outline,
        }))
    })?)
}

/// Get a job's flow as it was last submitted
#[utoipa::path(get, path = "/job/details/{id}", responses((status = 200, body = Reply<Item<FlowDetails>>)))]
async fn details(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Reply<Item<FlowDetails>>> {
    super::flows::details(&UserScope::new(&app, &user), app.store.visible::<Job>(&user, &id)?.map(|job| job.flow))
}

/// Remove jobs, with their runs and logs
#[utoipa::path(delete, path = "/job", request_body = Ids, responses((status = 200, body = Done), (status = 207, body = Done)))]
async fn remove(Editor(user): Editor, State(app): Shared, Body(ids): Body<Ids>) -> Result<Done> {
    ids.delete_each(|id| {
        app.store.remove_with::<Job>(&user, id, |db, job| {
            if db
                .prepare("SELECT 1 FROM run WHERE job_id = ? AND status IN ('SUBMITTED', 'RUNNING')")?
                .exists([&job.id])?
            {
                return Err(ApiError::conflict("a run of the job has not ended", "kill it first"));
            }
            Ok(db.execute("DELETE FROM run WHERE job_id = ?", [&job.id]).map(drop)?)
        })
    })
}

/// List runs, newest first
#[utoipa::path(get, path = "/job/runs", params(RunFilter, Paging), responses((status = 200, body = Reply<Page<Run>>)))]
async fn runs(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(filter): Query<RunFilter>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Run>>> {
    reply(app.store.runs(Some(&user), &filter, &paging)?)
}

fn visible_run(app: &App, user: &User, id: &str) -> Result<Run> {
    let run = app.store.run(id)?;
    app.store.visible::<Job>(user, &run.job_id).map(|_| run)
}

#[derive(Serialize, ToSchema)]
struct RunDetails {
    #[serde(flatten)]
    run: Run,
    progress: Option<Progress>,
    /// The whole log, including errors.
    std_out_log: String,
    /// Only the error lines of the log.
    std_err_log: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogsParam {
    /// Set this to `false` to omit the logs.
    logs: Option<bool>,
}

fn run_details(app: &App, run: Run, has_logs: bool) -> Result<RunDetails> {
    let id = &run.submission_id;
    let lines = if has_logs { app.store.whole_log(id)? } else { Vec::new() };
    let text = |Line { time, level, text }: &Line| format!("{time} {} {text}\n", level.word().to_uppercase());
    let std_out_log = lines.iter().map(text).collect();
    let std_err_log = lines.iter().filter(|line| line.level == Level::Error).map(text).collect();
    let progress =
        app.queue.monitor(id).map_or_else(|| app.store.part(id, "progress"), |monitor| Ok(Some(monitor.progress())))?;
    Ok(RunDetails { run, progress, std_out_log, std_err_log })
}

#[derive(Serialize, ToSchema)]
struct JobStatus {
    job_id: String,
    spark_runs: Vec<RunDetails>,
}

/// List a job's latest runs, newest first
#[utoipa::path(get, path = "/job/spark/status/{id}", responses((status = 200, body = Reply<JobStatus>)),
    params(("id" = String, Path), LogsParam, ("limit" = Option<u32>, Query, description = "The number of runs. The default is 25, and the maximum is 1,000.")))]
async fn status(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
    Query(logs_param): Query<LogsParam>,
) -> Result<Reply<JobStatus>> {
    let job_id = app.store.visible::<Job>(&user, &id)?.id;
    let paging = Paging { limit: Some(paging.limit.unwrap_or(25).min(1000)), ..paging };
    let runs = app.store.runs(None, &RunFilter { job_id: Some(job_id.clone()), status: None }, &paging)?;
    reply(JobStatus {
        job_id,
        spark_runs: runs.try_map(|run| run_details(&app, run, logs_param.logs != Some(false)))?.resources,
    })
}

/// Get a run
#[utoipa::path(get, path = "/job/spark/{id}", params(LogsParam), responses((status = 200, body = Reply<RunDetails>)))]
async fn run(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
    Query(logs_param): Query<LogsParam>,
) -> Result<Reply<RunDetails>> {
    reply(run_details(&app, visible_run(&app, &user, &id)?, logs_param.logs != Some(false))?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogFilter {
    level: Option<Level>,
}

/// Get a page of a run's log, oldest first
#[utoipa::path(get, path = "/job/log/{id}", params(Paging, LogFilter), responses((status = 200, body = Reply<Page<Line>>)))]
async fn log(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
    Query(filter): Query<LogFilter>,
) -> Result<Reply<Page<Line>>> {
    reply(app.store.log_page(&visible_run(&app, &user, &id)?.submission_id, filter.level, &paging)?)
}

/// Follow a run as server-sent events
///
/// Each event's data is the run without its logs. The stream ends when the run does.
#[utoipa::path(get, path = "/job/events/{id}", responses((status = 200, content_type = "text/event-stream", body = String)))]
async fn events(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<impl IntoResponse> {
    visible_run(&app, &user, &id)?;
    let events = futures::stream::unfold(Some(Duration::ZERO), move |pause| {
        let app = app.clone();
        let id = id.clone();
        async move {
            app.stop.run_until_cancelled(tokio::time::sleep(pause?)).await?;
            let details = run_details(&app, app.store.run(&id).ok()?, false).ok()?;
            Some((
                Event::default().json_data(&details),
                Some(EVENT_INTERVAL).filter(|_| !details.run.status.is_final()),
            ))
        }
    });
    Ok(Sse::new(events))
}

/// Get a run's report
///
/// The format is the one that the corresponding command prints with `--json`.
#[utoipa::path(get, path = "/job/report/{id}", responses((status = 200, body = Reply<Value>)))]
async fn report(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Reply<Value>> {
    let id = visible_run(&app, &user, &id)?.submission_id;
    let mut report: Value =
        app.store.part(&id, "report")?.ok_or_else(|| ApiError::not_found("report yet of the run", &id))?;
    app.store.part(&id, "deletion")?.into_iter().for_each(|receipt| report["deletion"] = receipt);
    reply(report)
}

/// Get a run's report through Optim's path
#[utoipa::path(get, path = "/job/report/spark_app_id/{id}/flow_id/{flow}", responses((status = 200, body = Reply<Value>)))]
async fn optim_report(viewer: Viewer, app: Shared, Path((id, flow)): Path<(String, String)>) -> Result<Reply<Value>> {
    if visible_run(&app, &viewer.0, &id)?.job_id != flow {
        return Err(ApiError::not_found("run of that flow", &id));
    }
    report(viewer, app, Path(id)).await
}

/// Cancel a queued or running run
#[utoipa::path(post, path = "/job/spark/submission/kill/{id}", responses((status = 200, body = Reply<Submission>)))]
async fn kill(Editor(user): Editor, State(app): Shared, Path(id): Path<String>) -> Result<Reply<Submission>> {
    app.store.owned::<Job>(&user, &app.store.run(&id)?.job_id)?;
    let success = jobs::kill(&app, &user, &id)?;
    submission(
        "KillSubmissionResponse",
        if success { "The run is being cancelled" } else { "The run has ended already" },
        id,
        success,
    )
}
