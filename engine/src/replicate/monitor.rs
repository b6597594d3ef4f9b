//! Keeps a replication's status current, even while its rounds are held up.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use veilflow_connectors::Endpoint;

use super::{Event, EventKind};
use crate::Progress;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RETENTION_INTERVAL: Duration = Duration::from_secs(10);

pub trait ReplicationObserver: Send + Sync {
    /// Returns the receiver of progress events for full table loads.
    fn progress(self: Arc<Self>) -> Arc<dyn Progress>;
    /// Called after each commit, and every second once the replica has been loaded.
    fn on_status(&self, status: &Status);
    fn on_event(&self, event: &Event);
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub task: String,
    pub position: String,
    /// The number of changes applied since this process started.
    pub changes: u64,
    pub loaded_rows: u64,
    /// The age of the oldest change that has not reached the target.
    pub lag_ms: u64,
    /// Each suspended table, with the reason.
    pub suspended: Vec<(String, String)>,
    /// Why the task is reconnecting, if it is.
    pub outage: Option<String>,
    /// Set while the source keeps a dangerous amount of its log for this replica.
    pub retention_warning: Option<String>,
}

pub struct Monitor {
    pub observer: Arc<dyn ReplicationObserver>,
    state: Mutex<MonitorState>,
}

#[derive(Default)]
struct MonitorState {
    status: Status,
    /// The time of the oldest change that the target lacks. While the log cannot be read, the earliest possible one.
    behind_since: Option<DateTime<Utc>>,
    /// Whether the target has a replica whose lag means something.
    is_loaded: bool,
}

pub fn age_ms(time: Option<DateTime<Utc>>) -> u64 {
    time.map_or(0, |time| (Utc::now() - time).num_milliseconds().max(0) as u64)
}

impl Monitor {
    pub fn new(observer: Arc<dyn ReplicationObserver>) -> Self {
        Self { observer, state: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, MonitorState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        let state = self.lock();
        Status { lag_ms: age_ms(state.behind_since), ..state.status.clone() }
    }

    pub fn opened(&self, task: &str, is_loaded: bool) {
        let mut state = self.lock();
        state.status.task = task.into();
        state.is_loaded |= is_loaded;
    }

    pub fn fall_behind(&self, time: DateTime<Utc>) {
        let mut state = self.lock();
        state.behind_since = Some(state.behind_since.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn report_outage(&self, cause: String) {
        self.fall_behind(Utc::now());
        self.observer.on_event(&Event::new(EventKind::Exception, format!("{cause}; trying again")));
        self.lock().status.outage = Some(cause);
    }

    /// `behind_since` is the time of the oldest change that the commit has left for later.
    pub fn committed(&self, behind_since: Option<DateTime<Utc>>, change: impl FnOnce(&mut Status)) {
        let mut state = self.lock();
        change(&mut state.status);
        state.status.outage = None;
        state.behind_since = behind_since;
        state.is_loaded = true;
        drop(state);
        self.observer.on_status(&self.status());
    }

    /// Reports the status and watches the source's log, until it is dropped.
    pub async fn watch(self: Arc<Self>, source: Arc<dyn Endpoint>, task: String) {
        let report = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                if self.lock().is_loaded {
                    self.observer.on_status(&self.status());
                }
            }
        };
        let check_retention = async {
            loop {
                tokio::time::sleep(RETENTION_INTERVAL).await;
                // The rounds report a source that cannot be reached.
                let Ok(warning) = async { source.open_log(&task).await?.retention_warning().await }.await else {
                    continue;
                };
                let warning = warning.map(|warning| format!("{}; {}", warning.message, warning.help));
                let earlier = std::mem::replace(&mut self.lock().status.retention_warning, warning.clone());
                if let (None, Some(warning)) = (earlier, warning) {
                    self.observer.on_event(&Event::new(EventKind::Exception, warning));
                }
            }
        };
        tokio::join!(report, check_retention);
    }
}
