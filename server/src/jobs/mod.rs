//! The durable job queue. Runs of the same job execute one at a time, and the number of concurrent jobs is limited.

mod monitor;
mod output;
mod request;
mod runner;
mod schedule;
mod webhook;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
pub use monitor::{Progress, Replica, RunMonitor};
pub use output::{Archived, Extracted, Output};
pub use request::{Compared, FlowTask, RunRequest, Task, audit_comparison};
use rusqlite::Connection;
pub use schedule::{Schedule, pause_schedules};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use utoipa::ToSchema;
pub use webhook::{Webhook, WebhookSecrets};

use crate::access::{Role, User};
use crate::app::{App, now, time_text};
use crate::flows::SavedFlow;
use crate::reply::{ApiError, Paging, Result};
use crate::store::{Draft, Item, Kind, Level, Run, RunFilter, Status, audit, locked, log, put, save_run, select};

const MAX_QUEUED: i64 = 10_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// A flow as it was last submitted, or a restore, delete or comparison, which has no saved flow.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub flow_revision: Option<u32>,
    #[serde(flatten)]
    pub flow: SavedFlow,
}

impl Kind for Job {
    const KIND: &'static str = "job";
}

/// A notification is kept until its user dismisses it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    level: Level,
    submission_id: Option<String>,
}

impl Kind for Notification {
    const KIND: &'static str = "notification";
}

fn notify(db: &Connection, user: (&str, &str), title: String, text: String, notification: Notification) -> Result<()> {
    let user = User { id: user.0.into(), ..User::without_account(user.1, None) };
    put(db, &Draft { description: Some(text), ..Draft::named(title, notification) }.by(&user))
}

#[derive(Default)]
pub struct Queue {
    /// The runs in progress. The lock is held while a run changes status, so that `kill` sees a consistent state.
    running: Mutex<HashMap<String, Arc<RunMonitor>>>,
    wake: Notify,
}

impl Queue {
    pub fn monitor(&self, run: &str) -> Option<Arc<RunMonitor>> {
        locked(&self.running).get(run).cloned()
    }
}

/// Returns the job's owner. A job runs with its owner's rights, so it gains none when an admin submits it.
fn owner(app: &App, job: &Item<Job>) -> Result<User> {
    let gone = || {
        ApiError::conflict(
            format!("the job's owner, {}, is gone or disabled", job.user_name),
            "save a copy of the flow, and run that",
        )
    };
    let user = User::find(&app.store, &job.user_id, None)?.ok_or_else(gone)?;
    user.require_role(Role::Editor).map(|()| user)
}

/// Runs the checks that need no connection, and queues the run.
pub fn submit(app: &Arc<App>, user: &User, job: &Item<Job>, request: &RunRequest) -> Result<Run> {
    app.check_space()?;
    request.check(app, &owner(app, job)?)?;
    if app.store.count_runs(Status::Submitted)? >= MAX_QUEUED {
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "10,000 runs are waiting already", "submit it later"));
    }
    let job_id = job.id.clone();
    let job_name = job.name.clone();
    let task = request.task();
    let mut run =
        Run { job_id, job_name, task, user_id: user.id.clone(), user_name: user.name.clone(), ..Run::default() };
    app.store.write(|db| {
        let continuous =
            "SELECT count(*) FROM run WHERE status IN ('SUBMITTED', 'RUNNING') AND body ->> 'task' = 'replicate'";
        if request.is_continuous()
            && db.query_row(continuous, [], |row| row.get::<_, u32>(0))? as usize + 2 > app.settings.jobs
        {
            let help = "stop one, schedule the task `catch_up` instead, or start the server with more `--jobs`";
            return Err(ApiError::conflict("replications would leave no place for other jobs", help));
        }
        put(db, job)?;
        enqueue(db, &mut run, request)?;
        audit(db, user, "submit", (Job::KIND, &job.name), json!({"run": run.submission_id, "task": run.task}))
    })?;
    app.queue.wake.notify_one();
    Ok(run)
}

fn enqueue(db: &Connection, run: &mut Run, request: &RunRequest) -> Result<()> {
    run.add(db)?;
    run.set_part(db, "order", request)?;
    log(db, &run.submission_id, Level::Info, &format!("{} submitted `{}` to {}", run.user_name, run.job_name, run.task))
}

pub fn submit_flow(app: &Arc<App>, user: &User, key: &str, task_options: Task) -> Result<Run> {
    let flow = app.store.owned::<SavedFlow>(user, key)?;
    let flow_revision = Some(flow.revision);
    let text = flow.body.text.clone();
    let request = RunRequest::of_flow(app, user, text, task_options)?;
    submit(app, user, &flow.map(|flow| Job { flow_revision, flow }), &request)
}

/// Cancels a run. Returns `false` if the run had already ended.
pub fn kill(app: &App, user: &User, id: &str) -> Result<bool> {
    let running = locked(&app.queue.running);
    let mut run = app.store.run(id)?;
    if run.status.is_final() {
        return Ok(false);
    }
    app.store.write(|db| {
        log(db, id, Level::Warning, &format!("{} cancelled the run", user.name))?;
        if !running.contains_key(id) {
            run.status = Status::Killed;
            run.end_time = Some(now());
            save_run(db, &run)?;
        }
        audit(db, user, "kill", (Job::KIND, &run.job_name), json!({"run": id}))
    })?;
    running.get(id).inspect(|monitor| monitor.cancel.cancel());
    Ok(true)
}

/// Records a run's final status, and notifies the user who submitted it.
fn end(db: &Connection, run: &mut Run, status: Status, error: Option<&ApiError>) -> Result<()> {
    let began = run.start_time.as_ref().and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok());
    run.duration_ms = began.map(|start| (chrono::Utc::now() - start.to_utc()).num_milliseconds().max(0) as u64);
    run.status = status;
    run.end_time = Some(now());
    run.errors = error.map(|error| error.errors.clone()).unwrap_or_default();
    for problem in &run.errors {
        let place = problem.line.map(|line| format!(" (line {line})")).unwrap_or_default();
        log(
            db,
            &run.submission_id,
            if problem.is_error { Level::Error } else { Level::Warning },
            &format!("{}{place}; {}", problem.message, problem.help),
        )?;
    }
    let (level, outcome_text) = match status {
        Status::Finished => (Level::Info, "has finished"),
        Status::Killed => (Level::Warning, "was cancelled"),
        _ => (Level::Error, "has failed"),
    };
    log(db, &run.submission_id, level, &format!("the run {outcome_text}"))?;
    let text = error
        .map(|error| error.envelope.message.clone())
        .or(run.rows.map(|rows| format!("{rows} rows")))
        .unwrap_or_default();
    let notification = Notification { level, submission_id: Some(run.submission_id.clone()) };
    notify(db, (&run.user_id, &run.user_name), format!("{} {outcome_text}", run.job_name), text, notification)?;
    save_run(db, run)
}

/// Marks the runs that the last shutdown or crash interrupted as failed. A replication is queued again as a new run.
pub fn recover(app: &Arc<App>) -> Result<()> {
    let interrupted = app.store.runs(None, &RunFilter { status: Some(Status::Running), job_id: None }, &Paging::ALL)?;
    for mut run in interrupted.resources {
        let error = ApiError::bad_request(
            "the server stopped during the run",
            "submit it again; a target that had not committed is as it was",
        );
        let continuous = app.store.part::<RunRequest>(&run.submission_id, "order")?.filter(RunRequest::is_continuous);
        let mut next = Run { status: Status::Submitted, start_time: None, ..run.clone() };
        app.store.write(|db| {
            end(db, &mut run, Status::Failed, Some(&error))?;
            continuous.iter().try_for_each(|request| enqueue(db, &mut next, request))
        })?;
        tokio::spawn(webhook::announce(app.clone(), run));
    }
    Ok(())
}

fn claim(app: &App) -> Result<Option<Arc<RunMonitor>>> {
    const NEXT: &str = "SELECT body FROM run WHERE status = 'SUBMITTED'
                        AND job_id NOT IN (SELECT job_id FROM run WHERE status = 'RUNNING') ORDER BY seq LIMIT 1";
    let mut running = locked(&app.queue.running);
    if running.len() >= app.settings.jobs {
        return Ok(None);
    }
    let Some(run) = select::<Run>(&app.store.reader(), NEXT, [])?.pop() else { return Ok(None) };
    app.check_space()?;
    let run = Run { status: Status::Running, start_time: Some(now()), ..run };
    app.store.write(|db| save_run(db, &run))?;
    let monitor = Arc::new(RunMonitor::new(app, run));
    running.insert(monitor.run.submission_id.clone(), monitor.clone());
    Ok(Some(monitor))
}

async fn execute(app: Arc<App>, monitor: Arc<RunMonitor>) {
    let engine_app = app.clone();
    let engine_monitor = monitor.clone();
    let mut run = monitor.run.clone();
    let outcome = app.on_engine(async move || runner::execute(&engine_app, &engine_monitor).await).await;
    let progress = monitor.progress();
    let (status, error) = match &outcome {
        // The next start marks the run as failed, as it does after a crash.
        Err(_) if app.stop.is_cancelled() => return,
        Err(_) if monitor.cancel.is_cancelled() => (Status::Killed, None),
        Err(error) => (Status::Failed, Some(error)),
        Ok(_) => (Status::Finished, None),
    };
    run.rows = outcome.as_ref().ok().copied().flatten();
    let mut record = || {
        let mut running = locked(&app.queue.running);
        app.store.write(|db| {
            monitor.write_unsaved(db)?;
            run.set_part(db, "progress", &progress)?;
            end(db, &mut run, status, error)
        })?;
        running.remove(&run.submission_id);
        Ok::<_, ApiError>(())
    };
    // If the disk is full, retry until there is space to record the outcome.
    while record().is_err() && !app.stop.is_cancelled() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    app.queue.wake.notify_one();
    tokio::spawn(webhook::announce(app, run));
}

fn prune(app: &App) -> Result<()> {
    let oldest = time_text(chrono::Utc::now() - chrono::TimeDelta::days(app.settings.keep_days.into()));
    app.store.write(|db| Ok(db.execute("DELETE FROM token WHERE expires < ?", [now()])?))?;
    app.store.remove_runs(&app.store.ended_runs(&oldest)?, 200)
}

/// Starts runs, fires schedules and prunes old runs, until the server stops and all runs have cleaned up.
pub async fn work(app: Arc<App>) {
    let mut runs = JoinSet::new();
    let mut pruned = None::<Instant>;
    while !app.stop.is_cancelled() {
        // Anything that fails for lack of disk space is retried in the next iteration, and `readyz` reports the
        // problem.
        let _ = schedule::fire_due(&app);
        if pruned.is_none_or(|last_pruning| last_pruning.elapsed() > PRUNE_INTERVAL) {
            let app = app.clone();
            runs.spawn_blocking(move || drop(prune(&app)));
            pruned = Some(Instant::now());
        }
        while let Ok(Some(monitor)) = claim(&app) {
            runs.spawn(execute(app.clone(), monitor));
        }
        while runs.try_join_next().is_some() {}
        app.stop.run_until_cancelled(tokio::time::timeout(Duration::from_secs(1), app.queue.wake.notified())).await;
    }
    while runs.join_next().await.is_some() {}
}
