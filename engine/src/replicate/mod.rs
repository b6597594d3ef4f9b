//! Keeps a masked copy fresh.
//!
//! The log tells which keys have changed. Their rows are read from a snapshot by the flow's ordinary plan, and take
//! the place of the target's. So each commit leaves the target as the source was at one moment, and to do a round
//! twice changes nothing.

mod change_log;
mod check;
mod control;
mod fault;
mod outlet;
mod round;
mod rows;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use check::check;
pub use check::check_replication;
pub use control::{Event, EventKind};
use fault::{in_one, is_passing, kind_of};
use outlet::Outlet;
pub(crate) use rows::rows_to_load;
use serde::Serialize;
use state::{Known, Schema, State};
use tokio_util::sync::CancellationToken;
use veilflow_connectors::{ChangeLog, Error, Outage, TableName, Touched};
use veilflow_planner::{Flow, Purpose, Replication};

use crate::{Options, Progress, RunError};

/// A source that nothing writes to is looked at so often, for changes of its schema and to move its slot on.
const IDLE: Duration = Duration::from_secs(3);
const HISTORY_SLOT: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// With `until_caught_up`, or before the first commit, so many failures in a row end the task.
const MOST_TRIES: u32 = 7;
/// A round that meets a change of the schema half-way can fail in any way, so a fault counts only after so many.
const MOST_DOUBTS: u32 = 2;

pub trait Observer: Send + Sync {
    /// Of the tables that are loaded whole.
    fn progress(self: Arc<Self>) -> Arc<dyn Progress>;
    fn committed(&self, status: &Status);
    fn noted(&self, event: &Event);
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub task: String,
    pub position: String,
    /// Since this process started.
    pub changes: u64,
    pub loaded_rows: u64,
    /// How long the oldest change of the last commit had waited.
    pub lag_ms: u64,
    /// Each with why.
    pub suspended: Vec<(String, String)>,
}

#[derive(Clone, Default)]
pub struct ReplicateOptions {
    /// Stops once the target has all that the source had at the start.
    pub until_caught_up: bool,
    /// Suspended tables to check and load again.
    pub resume_tables: Vec<String>,
}

struct Replicator<'a> {
    /// In mode `replace`.
    flow: Flow,
    policy: Replication,
    options: &'a Options,
    log: Box<dyn ChangeLog>,
    outlet: Outlet,
    state: State,
    /// What has been read from the log, and is not yet committed.
    touched: Touched,
    observer: &'a Arc<dyn Observer>,
    cancel: &'a CancellationToken,
    status: &'a mut Status,
    loaded_rows: u64,
    /// How many rounds have failed since the last commit.
    doubts: u32,
    /// When the present slot of the history began, with its changes and its greatest lag.
    slot: (Instant, u64, u64),
}

/// Opens the log and the target. The task's name comes from where the target is, and so is the same each time.
async fn open(flow: &Flow, options: &Options) -> Result<(Box<dyn ChangeLog>, Outlet, Option<State>), RunError> {
    let (source, endpoint, task) = ends(flow, options).await?;
    let (log, target) = futures::try_join!(source.open_log(&task), endpoint.open_target(options.budget()))?;
    let (outlet, state) = Outlet::open(endpoint, target, &task).await?;
    Ok((log, outlet, state))
}

async fn has_begun(flow: &Flow, options: &Options) -> Result<bool, RunError> {
    let (_, endpoint, task) = ends(flow, options).await?;
    Ok(Outlet::has_begun(&*endpoint, &*endpoint.open_target(options.budget()).await?, &task).await?)
}

type End = Arc<dyn veilflow_connectors::Endpoint>;

async fn ends(flow: &Flow, options: &Options) -> Result<(End, End, String), RunError> {
    let Some((source, target)) = flow.source().zip(flow.only_target()) else {
        crate::Job::plan(flow.clone(), Purpose::Copy, options.clone()).await?;
        return Err(RunError::refused(Error::new("a replica has one target", "write a flow for each")));
    };
    let label = match target.to_string() {
        url if url.contains("://") => url,
        path => std::path::absolute(path.trim_start_matches("sqlite:"))
            .map_or(path.clone(), |absolute| absolute.display().to_string()),
    };
    Ok((source, target, format!("veilflow_{}", &blake3::hash(label.as_bytes()).to_hex()[..16])))
}

/// Removes the slot and the publication from the source, and the position from the target. Its tables stay.
pub async fn remove_replication(flow: &Flow, options: &Options) -> Result<(), RunError> {
    let (source, _, task) = ends(flow, options).await?;
    // The slot goes first, as it fills the source's disk even when the target is gone.
    source.open_log(&task).await?.remove().await?;
    if !has_begun(flow, options).await? {
        return Ok(());
    }
    let (_, mut outlet, _) = open(flow, options).await?;
    outlet.commit(Vec::new(), None, "", 0).await.map_err(|(_, error)| error)?;
    Ok(outlet.stand_back().await?)
}

/// Runs until it is cancelled, or has caught up if that is all that is asked. It reconnects by itself.
pub async fn replicate(
    flow: &Flow,
    how: &ReplicateOptions,
    options: &Options,
    observer: Arc<dyn Observer>,
    cancel: &CancellationToken,
) -> Result<Status, RunError> {
    let mut status = Status::default();
    let mut failures = 0;
    let mut resumed = how.resume_tables.clone();
    loop {
        let position = status.position.clone();
        let work = async {
            let mut replicator = Replicator::open(flow, options, &observer, cancel, &mut status).await?;
            replicator.resume(&resumed)?;
            replicator.run(how.until_caught_up, &mut resumed).await
        };
        let error = match cancel.run_until_cancelled(Box::pin(work)).await {
            None | Some(Ok(())) => return Ok(status),
            Some(Err(error)) => error,
        };
        failures = if status.position == position { failures + 1 } else { 1 };
        // Before the first commit, a server that cannot be reached may be a wrong URL.
        let has_run = !status.position.is_empty();
        let may_pass = is_passing(&error) || has_run && kind_of(&error) == Some(Outage::Unreachable);
        if !may_pass || failures > MOST_TRIES && (how.until_caught_up || !has_run) {
            return Err(error);
        }
        let details = format!("{}; trying again", in_one(error));
        observer.noted(&Event::new(EventKind::Exception, details));
        let pause = LONGEST_PAUSE.min(Duration::from_millis(50) * 2u32.pow(failures.min(10)));
        cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}

impl<'a> Replicator<'a> {
    async fn open(
        flow: &Flow,
        options: &'a Options,
        observer: &'a Arc<dyn Observer>,
        cancel: &'a CancellationToken,
        status: &'a mut Status,
    ) -> Result<Self, RunError> {
        // What is refused must not even get control tables.
        if status.position.is_empty() && !has_begun(flow, options).await? {
            check(flow, options, true).await?;
        }
        let (mut log, outlet, state) = open(flow, options).await?;
        let key_fingerprint = options.key.as_ref().filter(|_| flow.masks()).map(|key| key.fingerprint());
        let mut state = match state {
            Some(state) if state.schema.flow_hash == flow.hash => state,
            Some(state) => check(flow, options, false).await.map(|_| state)?,
            None => {
                let (warnings, source_lineage) = check(flow, options, true).await?;
                for warning in warnings.iter() {
                    observer.noted(&Event::new(EventKind::History, warning.message.clone()));
                }
                State {
                    schema: Schema { format_version: state::FORMAT_VERSION, source_lineage, ..Schema::default() },
                    ..State::default()
                }
            }
        };
        if flow.masks()
            && state
                .schema
                .key_fingerprint
                .as_ref()
                .is_some_and(|stored_fingerprint| Some(stored_fingerprint) != key_fingerprint.as_ref())
        {
            let help = "use that key, or run with `--remove` and start afresh with mode `replace`";
            return Err(RunError::refused(Error::new("the replica was masked with another key", help)));
        }
        let source = flow
            .source()
            .ok_or_else(|| Error::internal("no source"))?
            .open_source(options.budget().with_at_most(1))
            .await?;
        if source.lineage() != state.schema.source_lineage {
            let help = "run with `--remove`, and start afresh with mode `replace`";
            return Err(RunError::refused(Error::new("the target is a replica of another database", help)));
        }
        drop(source);
        state.schema.key_fingerprint = key_fingerprint;
        let fresh = log.attach(Some(&*state.position).filter(|position| !position.is_empty())).await?;
        status.task.clone_from(&outlet.control.task);
        let touched = Touched { bytes_left: options.budget().working_bytes(), ..Touched::default() };
        let policy = flow.replication.clone().unwrap_or_default();
        let flow = flow.clone().replacing();
        let slot = (Instant::now(), 0, 0);
        let mut replicator = Self {
            flow,
            policy,
            options,
            log,
            outlet,
            state,
            touched,
            observer,
            cancel,
            status,
            loaded_rows: 0,
            doubts: 0,
            slot,
        };
        if let Some(position) = fresh {
            if !replicator.state.position.is_empty() {
                replicator.note(
                    EventKind::Exception,
                    &TableName::default(),
                    "the source's log no longer has the position, so all is loaded again".into(),
                );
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
            let missing =
                || RunError::refused(Error::new(format!("the replica has no table {name}"), "check its spelling"));
            let table =
                tables.find(|table| table.watched.name.to_string().eq_ignore_ascii_case(name)).ok_or_else(missing)?;
            table.resume();
            table.is_loaded = false;
        }
        Ok(())
    }

    async fn run(&mut self, until_caught_up: bool, resumed: &mut Vec<String>) -> Result<(), RunError> {
        let usual = if self.outlet.is_database() { Duration::from_millis(100) } else { Duration::from_secs(10) };
        loop {
            let next = tokio::time::Instant::now() + self.policy.interval.unwrap_or(usual);
            loop {
                match Box::pin(self.round()).await {
                    Ok(true) => break self.doubts = 0,
                    Ok(false) => {}
                    Err(error) if self.doubts >= MOST_DOUBTS || is_passing(&error) => return Err(error),
                    Err(_) => self.doubts += 1,
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            resumed.clear();
            if until_caught_up {
                self.close_slot();
                self.save("stopped").await?;
                return Ok(self.outlet.stand_back().await?);
            }
            tokio::time::sleep_until(next).await;
            self.log.wait(&self.state.schema.watched(), IDLE).await?;
        }
    }

    /// Stores the state with no rows.
    async fn save(&mut self, status: &str) -> Result<(), Error> {
        self.state.round += u64::from(self.outlet.is_database());
        self.outlet.commit(Vec::new(), Some(&self.state), status, self.status.lag_ms).await.map_err(|(_, error)| error)
    }

    fn note(&mut self, kind: EventKind, table: &TableName, details: String) {
        let table = if table.name.is_empty() { String::new() } else { table.to_string() };
        let event = Event { table, ..Event::new(kind, details) };
        // A round that is begun again finds the same.
        let is_same = |earlier: &Event| (&earlier.table, &earlier.details) == (&event.table, &event.details);
        if !self.outlet.control.events.iter().any(is_same) {
            self.observer.noted(&event);
            self.outlet.control.events.push(event);
        }
    }

    /// Fails instead, if the flow says so or the fault may pass.
    fn suspend(&mut self, table: &mut Known, error: Error) -> Result<(), RunError> {
        let why = format!("{}; {}", error.message, error.help);
        let error = RunError::from(error);
        if table.suspended.is_none() {
            if self.doubts < MOST_DOUBTS || self.policy.stops_on_error || is_passing(&error) {
                return Err(error);
            }
            self.note(EventKind::Exception, &table.watched.name, format!("suspended: {why}"));
            (table.suspended, table.is_loaded) = (Some(why), false);
        }
        Ok(())
    }

    /// The same for a table of the state.
    fn fail(&mut self, place: usize, error: Error) -> Result<(), RunError> {
        let mut table = self.state.schema.tables[place].clone();
        self.suspend(&mut table, error).map(|()| self.state.schema.tables[place] = table)
    }

    fn tally(&mut self, lag_ms: u64) {
        self.slot.2 = self.slot.2.max(lag_ms);
        if self.slot.0.elapsed() >= HISTORY_SLOT {
            self.close_slot();
        }
    }

    fn close_slot(&mut self) {
        let (_, changes, lag_ms) = std::mem::replace(&mut self.slot, (Instant::now(), 0, 0));
        let details = serde_json::json!({"changes": changes, "greatest_lag_ms": lag_ms}).to_string();
        self.outlet.control.events.push(Event::new(EventKind::History, details));
    }

    fn committed(&mut self, changes: u64, lag_ms: u64) {
        let status = &mut *self.status;
        let tables = self.state.schema.tables.iter();
        status.suspended =
            tables.filter_map(|table| Some((table.watched.name.to_string(), table.suspended.clone()?))).collect();
        (status.position, status.lag_ms) = (self.state.position.clone(), lag_ms);
        status.changes += changes;
        status.loaded_rows += std::mem::take(&mut self.loaded_rows);
        self.slot.1 += changes;
        self.observer.committed(status);
    }
}
