//! Routes for health checks, branding, metrics, the audit log and pruning.

use crate::jobs::Replica;
use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::access::{Admin, Viewer};
use crate::app::{Shared, now, time_text};
use crate::reply::{ApiError, Body, Done, Page, Paging, Reply, Result, done, reply};
use crate::store::{Entry, RunFilter, Status, to_json};

const BRANDING: &str = "branding";
const MAX_LOGO_BYTES: usize = 512 << 10;
const BUCKET_SECONDS: [f64; 7] = [0.005, 0.025, 0.05, 0.25, 1.0, 10.0, f64::INFINITY];

pub fn routes() -> super::Routes {
    super::paths![[live], [ready], [config, set_branding], [metrics], [audit], [export_audit], [prune]]
}

/// Check that the server is responding
#[utoipa::path(get, path = "/status/livez", security(()), responses((status = 200, body = Done)))]
async fn live() -> Result<Done> {
    done()
}

/// Check that the server can read its state and has enough disk space to run jobs
#[utoipa::path(get, path = "/status/readyz", security(()), responses((status = 200, body = Done)))]
async fn ready(State(app): Shared) -> Result<Done> {
    app.store.count_runs(Status::Running).and(app.check_space()).and(done())
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
struct Branding {
    name: Option<String>,
    #[schema(example = "#0f766e")]
    colour: Option<String>,
    /// A `data:image/` URL of up to 512 KiB.
    logo: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Config {
    is_product_archive: bool,
    is_product_dp: bool,
    is_product_tdm: bool,
    version: &'static str,
    has_sso: bool,
    branding: Branding,
}

/// Get the settings that the login page needs
#[utoipa::path(get, path = "/config", security(()), responses((status = 200, body = Reply<Config>)))]
async fn config(State(app): Shared) -> Result<Reply<Config>> {
    let branding = app.store.setting(BRANDING)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    let version = env!("CARGO_PKG_VERSION");
    let has_sso = app.settings.sso.is_some();
    reply(Config { is_product_archive: true, is_product_dp: true, is_product_tdm: true, version, has_sso, branding })
}

/// Set the UI's name, colour and logo
#[utoipa::path(put, path = "/config", request_body = Branding, responses((status = 200, body = Done)))]
async fn set_branding(Admin(admin): Admin, State(app): Shared, Body(branding): Body<Branding>) -> Result<Done> {
    if branding.colour.as_ref().is_some_and(|colour| {
        colour.strip_prefix('#').and_then(|digits| hex::decode(digits).ok()).is_none_or(|bytes| bytes.len() != 3)
    }) {
        return Err(ApiError::bad_request("the colour is not understood", "write one such as #0f766e"));
    } else if branding.logo.as_ref().is_some_and(|logo| !logo.starts_with("data:image/") || logo.len() > MAX_LOGO_BYTES)
    {
        return Err(ApiError::bad_request(
            "the logo is no `data:image/` URL of up to 512 KiB",
            "choose a smaller picture",
        ));
    } else if branding.name.as_ref().is_some_and(|name| name.chars().count() > 60) {
        return Err(ApiError::bad_request("the name is over 60 characters", "shorten it"));
    }
    app.store.set_setting(BRANDING, &to_json(&branding)?)?;
    app.store.audit(&admin, "update", ("setting", BRANDING), Value::Null).and(done())
}

#[derive(Default)]
pub struct Metrics {
    /// Response counts, indexed by the first digit of the HTTP status.
    response_counts: [AtomicU64; 10],
    buckets: [AtomicU64; BUCKET_SECONDS.len()],
    microseconds: AtomicU64,
}

impl Metrics {
    pub fn count(&self, status: StatusCode, time: Duration) {
        self.response_counts[usize::from(status.as_u16() / 100)].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(time.as_micros() as u64, Relaxed);
        for (bucket, _) in
            self.buckets.iter().zip(BUCKET_SECONDS).filter(|(_, upper_bound)| time.as_secs_f64() <= *upper_bound)
        {
            bucket.fetch_add(1, Relaxed);
        }
    }
}

/// Get metrics in the Prometheus text format
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "text/plain", body = String)))]
async fn metrics(_user: Viewer, State(app): Shared) -> Result<impl IntoResponse> {
    let mut text = String::new();
    let Metrics { response_counts, buckets, microseconds } = &app.metrics;
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
        let _ = writeln!(text, "# HELP veilflow_{name} {help}\n# TYPE veilflow_{name} {kind}");
        text.extend(samples.iter().map(|(rest, value)| format!("veilflow_{name}{rest} {value}\n")));
    };
    let runs = [Status::Submitted, Status::Running, Status::Finished, Status::Failed, Status::Killed]
        .map(|status| Ok((format!("{{status=\"{}\"}}", status.word()), app.store.count_runs(status)? as f64)));
    family("runs", "gauge", "Runs that are kept, by status.", runs.into_iter().collect::<Result<_>>()?);
    let running =
        app.store.runs(None, &RunFilter { status: Some(Status::Running), job_id: None }, &Paging::ALL)?.resources;
    let replicas: Vec<_> = running
        .iter()
        .filter_map(|run| {
            Some((format!("{{run=\"{}\"}}", run.submission_id), app.queue.monitor(&run.submission_id)?.replica()?))
        })
        .collect();
    let mut replica_gauge = |name, help, value: fn(&Replica) -> f64| {
        family(name, "gauge", help, replicas.iter().map(|(labels, replica)| (labels.clone(), value(replica))).collect())
    };
    replica_gauge("replication_lag_seconds", "The age of the oldest change that a replica lacks.", |replica| {
        replica.lag_ms as f64 / 1e3
    });
    replica_gauge("replication_suspended_tables", "Tables that get no changes.", |replica| {
        replica.suspended.len() as f64
    });
    replica_gauge("replication_outage", "1 while a replication is reconnecting.", |replica| {
        replica.outage.is_some().into()
    });
    replica_gauge("replication_log_at_risk", "1 while the source keeps too much log for a replica.", |replica| {
        replica.retention_warning.is_some().into()
    });
    family(
        "free_bytes",
        "gauge",
        "Free space on the fullest disk that is written to.",
        vec![(String::new(), app.free_bytes() as f64)],
    );
    let classes =
        (2..6).map(|class| (format!("{{status=\"{class}xx\"}}"), response_counts[class].load(Relaxed) as f64));
    family("requests_total", "counter", "Requests answered.", classes.collect());
    let counts = buckets.each_ref().map(|bucket| bucket.load(Relaxed) as f64);
    let bounds =
        BUCKET_SECONDS.iter().map(|bound| format!("_bucket{{le=\"{}\"}}", bound.to_string().replace("inf", "+Inf")));
    let totals =
        [("_sum".into(), microseconds.load(Relaxed) as f64 / 1e6), ("_count".into(), counts[counts.len() - 1])];
    family("request_seconds", "histogram", "Time taken to answer.", bounds.zip(counts).chain(totals).collect());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}

/// Get a page of the audit log, newest first
#[utoipa::path(get, path = "/audit", params(Paging), responses((status = 200, body = Reply<Page<Entry>>)))]
async fn audit(_user: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Result<Reply<Page<Entry>>> {
    reply(app.store.audit_page(&paging)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportParams {
    /// Returns only the entries whose number is greater than this.
    after: Option<i64>,
}

/// Export the audit log as JSON Lines, oldest first
#[utoipa::path(get, path = "/audit/export", params(ExportParams), responses((status = 200, content_type = "application/jsonl", body = String)))]
async fn export_audit(_user: Admin, State(app): Shared, Query(export): Query<ExportParams>) -> impl IntoResponse {
    let mut after = export.after.unwrap_or(0);
    let pieces = std::iter::from_fn(move || match app.store.audit_after(after) {
        Ok(entries) => {
            after = entries.last()?.number;
            Some(Ok(entries.iter().map(|entry| format!("{}\n", json!(entry))).collect::<String>()))
        }
        Err(error) => Some(Err(veilflow_engine::Error::from(error))),
    });
    ([(header::CONTENT_TYPE, "application/jsonl")], axum::body::Body::from_stream(futures::stream::iter(pieces)))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Retention {
    AgeBased,
    TableDiskUsageBased,
}

#[derive(Deserialize, ToSchema)]
struct Pruning {
    retention_policy: Retention,
    older_than_days: Option<u16>,
    /// The maximum total size of the ended runs to keep, including their logs.
    max_table_size_bytes: Option<u64>,
    batch_size: Option<u32>,
    #[serde(default)]
    dry_run: bool,
}

/// Remove old runs with their logs and reports
///
/// The audit log is kept.
#[utoipa::path(post, path = "/maintenance/disk/prune", request_body = Pruning, responses((status = 200, body = Done)))]
async fn prune(Admin(admin): Admin, State(app): Shared, Body(pruning): Body<Pruning>) -> Result<Done> {
    let (before, mut remaining_bytes) = match pruning {
        Pruning { retention_policy: Retention::AgeBased, older_than_days: Some(days), .. } => {
            (time_text(chrono::Utc::now() - chrono::TimeDelta::days(days.into())), 0)
        }
        Pruning { retention_policy: Retention::TableDiskUsageBased, max_table_size_bytes: Some(bytes), .. } => {
            (now(), bytes)
        }
        _ => {
            return Err(ApiError::bad_request(
                "the policy has no limit",
                "give `older_than_days` for AGE_BASED, or `max_table_size_bytes`",
            ));
        }
    };
    let work = move || {
        let mut runs = app.store.ended_runs(&before)?;
        while let Some((_, bytes)) = runs.pop_if(|(_, bytes)| *bytes <= remaining_bytes) {
            remaining_bytes -= bytes;
        }
        let summary =
            json!({"dry_run": pruning.dry_run, "runs": runs.len(), "bytes": runs.iter().map(|run| run.1).sum::<u64>()});
        if !pruning.dry_run {
            app.store.remove_runs(&runs, pruning.batch_size.unwrap_or(200) as usize)?;
            app.store.audit(&admin, "prune", ("run", ""), summary.clone())?;
        }
        let mut reply = done()?;
        reply.summary = Some(summary);
        Ok(reply)
    };
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}
