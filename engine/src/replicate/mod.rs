//! Keeps a masked copy up to date.
//!
//! The source's log says which keys have changed. The flow's ordinary plan reads those rows from a snapshot, and they
//! replace the target's rows. Each commit therefore leaves the target as the source was at one moment, and a round is
//! idempotent.

mod backlog;
mod change_log;
mod check;
mod columns;
mod control;
mod families;
mod fault;
mod fingerprints;
mod foreign_keys;
mod loads;
mod materialized_views;
mod monitor;
mod review;
mod round;
mod rows;
mod shadows;
mod sink;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use check::check;
pub use check::check_replication;
pub(crate) use check::refuse_tables_of_replicas;
use chrono::Utc;
pub use control::{Event, EventKind};
use fault::{into_error, is_transient, outage_of};
use loads::Loads;
use materialized_views::RefreshSchedule;
use monitor::Monitor;
pub use monitor::{ReplicationObserver, Status};
use sink::ReplicaSink;
use state::{SchemaState, State, TrackedTable};
use std::collections::HashSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{ChangeLog, ChangeSet, Error, Outage, TableName};
use veilflow_planner::{Flow, Purpose, Replication};

use crate::{Options, RunError};

/// How often an idle source is polled, to detect schema changes and to advance its replication slot.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How often it is polled while a table waits or is being loaded.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(500);
const HISTORY_PERIOD: Duration = Duration::from_secs(300);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// With `until_caught_up`, or before the first commit, the task fails after this many consecutive retries.
const MAX_RETRIES: u32 = 7;
/// A schema change during a round can cause any error, so an error counts only after this many rounds have failed.
const MAX_FAILED_ROUNDS: u32 = 2;

#[derive(Clone, Default)]
pub struct ReplicateOptions {
    /// Whether to stop once the target has every change that the source had at the start.
    pub until_caught_up: bool,
    /// Suspended tables to check and load again.
    pub resume_tables: Vec<String>,
}

struct Replicator<'a> {
    /// The flow, with its mode set to `replace`.
    flow: Flow,
    /// Whether the flow, as it is written, may replace tables that others have made.
    may_replace: bool,
    policy: Replication,
    options: &'a Options,
    log: Box<dyn ChangeLog>,
    sink: ReplicaSink,
    state: State,
    /// The changes that have been read from the log, but not yet committed.
    touched: ChangeSet,
    monitor: &'a Monitor,
    cancel: &'a CancellationToken,
    loads: Loads,
    refresh: RefreshSchedule,
    /// The warnings that have been reported.
    reported: HashSet<String>,
    /// The foreign keys that have been found in the target, added to it, or refused by it.
    checked_keys: HashSet<String>,
    /// The tables that cannot be loaded until a transaction in the source has ended.
    waiting: Vec<TableName>,
    /// The tables that the last round left out without suspending them, each with the reason.
    held_back: Vec<(String, String)>,
    /// How many rounds have failed since the last commit.
    failed_rounds: u32,
    /// The statistics for the next entry in the history.
    period: HistoryPeriod,
}

struct HistoryPeriod {
    started: Instant,
    changes: u64,
    max_lag_ms: u64,
}

impl HistoryPeriod {
    fn start() -> Self {
        Self { started: Instant::now(), changes: 0, max_lag_ms: 0 }
    }
}

fn no_changes(options: &Options) -> ChangeSet {
    ChangeSet { bytes_left: options.budget().working_bytes(), ..ChangeSet::default() }
}

/// Opens the source's log and the target, and reads the stored state.
async fn open(flow: &Flow, options: &Options) -> Result<(Box<dyn ChangeLog>, ReplicaSink, Option<State>), RunError> {
    let (source, endpoint, task) = endpoints(flow, options).await?;
    let (log, target) = futures::try_join!(source.open_log(&task), endpoint.open_target(options.budget()))?;
    let (sink, state) = ReplicaSink::open(endpoint, target, &task).await?;
    Ok((log, sink, state))
}

async fn has_started(flow: &Flow, options: &Options) -> Result<bool, RunError> {
    let (_, endpoint, task) = endpoints(flow, options).await?;
    Ok(ReplicaSink::has_started(&*endpoint, &*endpoint.open_target(options.budget()).await?, &task).await?)
}

type SharedEndpoint = Arc<dyn veilflow_connectors::Endpoint>;

/// Returns the source, the target and the task's name. The name is derived from the target's location, so it is stable.
async fn endpoints(flow: &Flow, options: &Options) -> Result<(SharedEndpoint, SharedEndpoint, String), RunError> {
    let Some((source, target)) = flow.source().zip(flow.only_target()) else {
        crate::Job::plan(flow.clone(), Purpose::Copy, options.clone()).await?;
        return Err(RunError::refusal("a replica needs exactly one target", "write a separate flow for each target"));
    };
    let label = match target.to_string() {
        url if url.contains("://") => url,
        path => std::path::absolute(path.trim_start_matches("sqlite:"))
            .map_or(path.clone(), |absolute| absolute.display().to_string()),
    };
    Ok((source, target, format!("veilflow_{}", &blake3::hash(label.as_bytes()).to_hex()[..16])))
}

/// Removes the slot and the publication from the source, and the position from the target. The target's tables remain.
pub async fn remove_replication(flow: &Flow, options: &Options) -> Result<(), RunError> {
    let (source, _, task) = endpoints(flow, options).await?;
    // The slot is removed first, because it fills the source's disk even if the target no longer exists.
    source.open_log(&task).await?.remove().await?;
    if !has_started(flow, options).await? {
        return Ok(());
    }
    let (_, mut sink, _) = open(flow, options).await?;
    sink.commit(Vec::new(), None, "", None).await.map_err(|(_, error)| error)?;
    Ok(sink.close_editor().await?)
}

/// Replicates until it is cancelled or, with `until_caught_up`, until it has caught up. It reconnects automatically.
pub async fn replicate(
    flow: &Flow,
    replicate_options: &ReplicateOptions,
    options: &Options,
    observer: Arc<dyn ReplicationObserver>,
    cancel: &CancellationToken,
) -> Result<Status, RunError> {
    let (source, _, task) = endpoints(flow, options).await?;
    let monitor = Arc::new(Monitor::new(observer));
    let _watcher = AbortOnDropHandle::new(tokio::spawn(monitor.clone().watch(source, task)));
    let mut failures = 0;
    let mut resumed = replicate_options.resume_tables.clone();
    loop {
        let position_before = monitor.status().position;
        let work = async {
            let mut replicator = Replicator::open(flow, options, &monitor, cancel).await?;
            replicator.resume(&resumed)?;
            replicator.run(replicate_options.until_caught_up, &mut resumed).await
        };
        let error = match cancel.run_until_cancelled(Box::pin(work)).await {
            None | Some(Ok(())) => return Ok(monitor.status()),
            Some(Err(error)) => error,
        };
        let position = monitor.status().position;
        failures = if position == position_before { failures + 1 } else { 1 };
        // Before the first commit, an unreachable server may mean that the URL is wrong.
        let has_run = !position.is_empty();
        let is_retryable = is_transient(&error) || has_run && outage_of(&error) == Some(Outage::Unreachable);
        if !is_retryable || failures > MAX_RETRIES && (replicate_options.until_caught_up || !has_run) {
            return Err(error);
        }
        monitor.report_outage(into_error(error).to_string());
        let delay = MAX_RETRY_DELAY.min(Duration::from_millis(50) * 2u32.pow(failures.min(10)));
        cancel.run_until_cancelled(tokio::time::sleep(delay)).await;
    }
}

impl<'a> Replicator<'a> {
    async fn open(
        flow: &Flow,
        options: &'a Options,
        monitor: &'a Monitor,
        cancel: &'a CancellationToken,
    ) -> Result<Self, RunError> {
        // The check runs first, so that a refused flow creates no control tables.
        if monitor.status().position.is_empty() && !has_started(flow, options).await? {
            check(flow, options, true).await?;
        }
        let (mut log, sink, state) = open(flow, options).await?;
        let key_fingerprint = options.key.as_ref().filter(|_| flow.masks()).map(|key| key.fingerprint());
        let mut reported = HashSet::new();
        let mut state = match state {
            Some(state) if state.schema.flow_hash == flow.hash => state,
            Some(state) => check(flow, options, false).await.map(|_| state)?,
            None => {
                let (warnings, source_lineage) = check(flow, options, true).await?;
                for warning in warnings.iter() {
                    monitor.observer.on_event(&Event::new(EventKind::History, warning.message.clone()));
                    reported.insert(warning.message.clone());
                }
                let schema =
                    SchemaState { format_version: state::FORMAT_VERSION, source_lineage, ..SchemaState::default() };
                State { schema, ..State::default() }
            }
        };
        if flow.masks() && state.schema.key_fingerprint.is_some() && state.schema.key_fingerprint != key_fingerprint {
            let help = "use the original key, or run with `--remove` and start again with mode `replace`";
            return Err(RunError::refusal("the replica was masked with another key", help));
        }
        if *state.schema.is_change_log.get_or_insert(sink.is_change_log()) != sink.is_change_log() {
            let message = "the target's `format` has changed since the replica began";
            return Err(RunError::refusal(message, "restore it, or run with `--remove` and use a new folder"));
        }
        let endpoint = flow.source().ok_or_else(|| Error::internal("no source"))?;
        let source = endpoint.open_source(options.budget().with_max_workers(1)).await?;
        if source.lineage() != state.schema.source_lineage {
            let help = "run with `--remove`, and start again with mode `replace`";
            return Err(RunError::refusal("the target is a replica of another database", help));
        }
        drop(source);
        state.schema.key_fingerprint = key_fingerprint;
        // The server's settings may have changed since the replica began.
        let mut findings = veilflow_planner::Findings::default();
        findings.add_all(None, log.check().await?);
        findings.into_result()?;
        let new_position = log.attach(Some(&*state.position).filter(|position| !position.is_empty())).await?;
        monitor.opened(&sink.control.task, state.schema.tables.iter().any(|table| table.is_loaded));
        let mut replicator = Self {
            flow: flow.clone().with_replace_mode(),
            may_replace: flow.replaces(),
            policy: flow.replication.clone().unwrap_or_default(),
            options,
            log,
            sink,
            state,
            touched: no_changes(options),
            monitor,
            cancel,
            loads: Loads::default(),
            refresh: RefreshSchedule::default(),
            reported,
            checked_keys: HashSet::new(),
            waiting: Vec::new(),
            held_back: Vec::new(),
            failed_rounds: 0,
            period: HistoryPeriod::start(),
        };
        if let Some(position) = new_position {
            if !replicator.state.position.is_empty() {
                let details = "the source's log no longer has the position, so every table is loaded again";
                replicator.record_event(EventKind::Exception, &TableName::default(), details.into());
            }
            replicator.state.position = position;
            replicator.state.schema.tables.iter_mut().for_each(|table| table.is_loaded = false);
            replicator.save("loading").await?;
        }
        Ok(replicator)
    }

    fn resume(&mut self, names: &[String]) -> Result<(), RunError> {
        for name in names {
            let mut tables = self.state.schema.tables.iter_mut();
            let missing = || RunError::refusal(format!("the replica has no table {name}"), "check its spelling");
            let table =
                tables.find(|table| table.watched.name.to_string().eq_ignore_ascii_case(name)).ok_or_else(missing)?;
            table.resume();
            table.hidden_as = None;
            table.is_loaded = false;
        }
        Ok(())
    }

    async fn run(&mut self, until_caught_up: bool, resumed: &mut Vec<String>) -> Result<(), RunError> {
        let default_interval =
            if self.sink.is_database() { Duration::from_millis(100) } else { Duration::from_secs(10) };
        loop {
            let next = tokio::time::Instant::now() + self.policy.interval.unwrap_or(default_interval);
            self.monitor.fall_behind(Utc::now());
            loop {
                match Box::pin(self.round(until_caught_up)).await {
                    Ok(true) => break self.failed_rounds = 0,
                    Ok(false) => {}
                    Err(error) if self.failed_rounds >= MAX_FAILED_ROUNDS || is_transient(&error) => return Err(error),
                    Err(_) => self.failed_rounds += 1,
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            resumed.clear();
            let is_busy = !self.waiting.is_empty() || self.loads.is_running();
            if until_caught_up && !is_busy {
                self.close_period();
                self.save("stopped").await?;
                return Ok(self.sink.close_editor().await?);
            }
            let timeout = if is_busy { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
            let timeout = timeout.max(next.saturating_duration_since(tokio::time::Instant::now()));
            if let Some(first_change) = self.log.wait(&self.state.schema.watched(), timeout).await? {
                self.monitor.fall_behind(first_change);
                tokio::time::sleep_until(next).await;
            }
        }
    }

    /// Stores the state, without changing any rows.
    async fn save(&mut self, status: &str) -> Result<(), Error> {
        self.state.round += u64::from(self.sink.is_database());
        let state = self.loads.storable(&self.state);
        self.sink.commit(Vec::new(), Some(&state), status, self.oldest_change()).await.map_err(|(_, error)| error)
    }

    /// The time of the oldest change that the target lacks.
    fn oldest_change(&self) -> Option<chrono::DateTime<Utc>> {
        self.touched.since.into_iter().chain(self.loads.started()).min()
    }

    /// Records a warning, unless this process has done so before.
    fn warn_once(&mut self, table: &TableName, message: String) {
        if self.reported.insert(message.clone()) {
            self.record_event(EventKind::Exception, table, message);
        }
    }

    fn record_event(&mut self, kind: EventKind, table: &TableName, details: String) {
        let table = if table.name.is_empty() { String::new() } else { table.to_string() };
        let event = Event { table, ..Event::new(kind, details) };
        // A retried round produces the same events again.
        let is_same = |earlier: &Event| (&earlier.table, &earlier.details) == (&event.table, &event.details);
        if !self.sink.control.events.iter().any(is_same) {
            self.monitor.observer.on_event(&event);
            self.sink.control.events.push(event);
        }
    }

    fn is_worth_retrying(&self, error: &RunError) -> bool {
        self.failed_rounds < MAX_FAILED_ROUNDS || is_transient(error)
    }

    /// Suspends a table. Returns the error instead if the flow stops on errors, or if a retry may succeed.
    fn suspend(&mut self, table: &mut TrackedTable, error: Error) -> Result<(), RunError> {
        let reason = format!("{}; {}", error.message, error.help);
        let error = RunError::from(error);
        if table.suspended.is_none() {
            if self.is_worth_retrying(&error) || self.policy.stops_on_error {
                return Err(error);
            }
            self.record_event(EventKind::Exception, &table.watched.name, format!("suspended: {reason}"));
            table.suspended = Some(reason);
            table.is_loaded = false;
        }
        Ok(())
    }

    /// Like [`Self::suspend`], for the table at this index in the state.
    fn suspend_at(&mut self, index: usize, error: Error) -> Result<(), RunError> {
        let mut table = self.state.schema.tables[index].clone();
        self.suspend(&mut table, error).map(|()| self.state.schema.tables[index] = table)
    }

    fn record_lag(&mut self, lag_ms: u64) {
        self.period.max_lag_ms = self.period.max_lag_ms.max(lag_ms);
        if self.period.started.elapsed() >= HISTORY_PERIOD {
            self.close_period();
        }
    }

    fn close_period(&mut self) {
        let HistoryPeriod { changes, max_lag_ms, .. } = std::mem::replace(&mut self.period, HistoryPeriod::start());
        let details = serde_json::json!({"changes": changes, "greatest_lag_ms": max_lag_ms}).to_string();
        self.sink.control.events.push(Event::new(EventKind::History, details));
    }

    fn on_commit(&mut self, changes: u64) {
        self.period.changes += changes;
        let loaded_rows = std::mem::take(&mut self.loads.loaded_rows);
        self.refresh.are_views_stale |= changes + loaded_rows > 0;
        let tables = self.state.schema.tables.iter();
        let suspended = tables.filter_map(|table| Some((table.watched.name.to_string(), table.suspended.clone()?)));
        let suspended = suspended.chain(self.held_back.iter().cloned()).chain(self.loads.failed_objects());
        let suspended = suspended.chain(self.refresh.failures.iter().cloned());
        self.monitor.committed(self.loads.started(), |status| {
            status.suspended = suspended.collect();
            status.position.clone_from(&self.state.position);
            status.changes += changes;
            status.loaded_rows += loaded_rows;
        });
    }
}
