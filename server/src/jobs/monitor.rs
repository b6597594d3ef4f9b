//! Tracks the progress and the log of a run while it executes.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilflow_engine::CancellationToken;
use veilflow_engine::replicate::{Event, EventKind, ReplicationObserver, Status};

use crate::app::App;
use crate::reply::Result;
use crate::store::{Level, Run, locked, log};

const MAX_SAMPLES: usize = 400;
const FIRST_SAMPLE_STEP_MS: u64 = 100;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// The current phase: `planning`, `selecting`, `copying`, `committing` or `replicating`.
    phase: String,
    tables: Vec<TableProgress>,
    /// The number of rows processed so far. For a replication, this includes the changes applied.
    rows: u64,
    /// Progress samples, spread over the whole run.
    samples: Vec<Sample>,
    replica: Option<Replica>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct TableProgress {
    name: String,
    estimated_rows: u64,
    rows: u64,
    is_written: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct Sample {
    elapsed_ms: u64,
    /// The number of rows processed up to this sample.
    rows: u64,
    lag_ms: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Replica {
    position: String,
    changes: u64,
    /// The age of the oldest change that has not reached the target.
    pub lag_ms: u64,
    /// The reason for each suspended table, by table name.
    pub suspended: std::collections::BTreeMap<String, String>,
    /// Why the replication is reconnecting, if it is.
    pub outage: Option<String>,
    /// Set while the source keeps a dangerous amount of its log for this replica.
    pub retention_warning: Option<String>,
}

pub struct RunMonitor {
    pub run: Run,
    pub cancel: CancellationToken,
    /// This is set when the run starts executing on the engine.
    pub(super) app: OnceLock<Arc<App>>,
    began: Instant,
    progress: Mutex<Progress>,
    /// Log lines that could not be saved yet because the disk is full.
    unsaved: Mutex<Vec<(Level, String)>>,
}

impl RunMonitor {
    pub(super) fn new(app: &App, run: Run) -> Self {
        let progress = Progress { phase: "planning".into(), ..Progress::default() }.into();
        Self {
            run,
            cancel: app.stop.child_token(),
            app: OnceLock::new(),
            began: Instant::now(),
            progress,
            unsaved: Mutex::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        let mut progress = locked(&self.progress).clone();
        progress.samples.push(self.sample(&progress));
        progress
    }

    pub fn replica(&self) -> Option<Replica> {
        locked(&self.progress).replica.clone()
    }

    fn sample(&self, progress: &Progress) -> Sample {
        let lag_ms = progress.replica.as_ref().map(|replica| replica.lag_ms);
        Sample { elapsed_ms: self.began.elapsed().as_millis() as u64, rows: progress.rows, lag_ms }
    }

    fn count(&self, progress: &mut Progress, rows: u64) {
        progress.rows += rows;
        let sample = self.sample(progress);
        let step = FIRST_SAMPLE_STEP_MS.max(sample.elapsed_ms / MAX_SAMPLES as u64);
        if progress.samples.last().is_none_or(|last| sample.elapsed_ms >= last.elapsed_ms + step) {
            progress.samples.push(sample);
        }
        if progress.samples.len() > MAX_SAMPLES {
            progress.samples = progress.samples.drain(..).step_by(2).collect();
        }
    }

    /// Writes the lines to disk before it returns. If that fails, they are kept for the next write.
    pub fn log_all(&self, lines: impl IntoIterator<Item = (Level, String)>) {
        let mut unsaved = locked(&self.unsaved);
        unsaved.extend(lines);
        if self.app.get().is_some_and(|app| app.store.write(|db| self.write(db, &unsaved)).is_ok()) {
            unsaved.clear();
        }
    }

    pub fn log(&self, level: Level, text: impl Into<String>) {
        self.log_all([(level, text.into())]);
    }

    fn write(&self, db: &Connection, lines: &[(Level, String)]) -> Result<()> {
        lines.iter().try_for_each(|(level, text)| log(db, &self.run.submission_id, *level, text))
    }

    pub(super) fn write_unsaved(&self, db: &Connection) -> Result<()> {
        self.write(db, &locked(&self.unsaved))
    }

    fn enter(&self, phase: &str, line: String) {
        locked(&self.progress).phase = phase.into();
        self.log(Level::Info, line);
    }
}

impl veilflow_engine::Progress for RunMonitor {
    fn selecting(&self) {
        self.enter("selecting", "finding the rows of the subset".into());
    }

    fn started(&self, tables: &[(String, u64)]) {
        let table = |(name, rows): &(String, u64)| TableProgress {
            name: name.clone(),
            estimated_rows: *rows,
            rows: 0,
            is_written: false,
        };
        locked(&self.progress).tables = tables.iter().map(table).collect();
        let rows: u64 = tables.iter().map(|(_, rows)| rows).sum();
        self.enter("copying", format!("tables: {}, estimated rows: {rows}", tables.len()));
    }

    fn advanced(&self, table: usize, rows: u64) {
        let mut progress = locked(&self.progress);
        progress.tables.get_mut(table).into_iter().for_each(|table| table.rows += rows);
        self.count(&mut progress, rows);
    }

    fn written(&self, table: usize) {
        let line = locked(&self.progress).tables.get_mut(table).map(|table| {
            table.is_written = true;
            format!("{}: rows written: {}", table.name, table.rows)
        });
        self.log_all(line.map(|text| (Level::Info, text)));
    }

    fn committing(&self) {
        self.enter("committing", "committing".into());
    }
}

impl ReplicationObserver for RunMonitor {
    fn progress(self: Arc<Self>) -> Arc<dyn veilflow_engine::Progress> {
        self
    }

    fn on_status(&self, status: &Status) {
        let mut progress = locked(&self.progress);
        let Status { position, changes, lag_ms, suspended, outage, retention_warning, .. } = status.clone();
        let suspended = suspended.into_iter().collect();
        let earlier =
            progress.replica.replace(Replica { position, changes, lag_ms, suspended, outage, retention_warning });
        progress.phase = "replicating".into();
        self.count(&mut progress, changes.saturating_sub(earlier.map_or(0, |replica| replica.changes)));
    }

    fn on_event(&self, Event { kind, table, details, .. }: &Event) {
        let level = if *kind == EventKind::Exception { Level::Warning } else { Level::Info };
        self.log(level, if table.is_empty() { details.clone() } else { format!("{table}: {details}") });
    }
}
