//! Refreshes a replica's materialized views. The source's log says nothing of its own refreshes.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Definition, DefinitionKind, Result, TableName, quote};
use veilflow_planner::Plan;

use super::Replicator;

const MIN_PAUSE: Duration = Duration::from_secs(60);
/// The pause after a refresh is at least this many times as long as the refresh, which locks out the views' readers.
const PAUSE_FACTOR: u32 = 10;

/// Each view that could not be refreshed, with the cause.
type Failures = Vec<(String, String)>;

pub(super) struct RefreshSchedule {
    pub are_views_stale: bool,
    pub failures: Failures,
    next: Instant,
    running: Option<(Instant, AbortOnDropHandle<Result<Failures>>)>,
}

impl Default for RefreshSchedule {
    /// An earlier process may have stopped before its refresh.
    fn default() -> Self {
        Self { are_views_stale: true, failures: Vec::new(), next: Instant::now(), running: None }
    }
}

impl Replicator<'_> {
    /// The refresh goes on beside the rounds. With `is_last_round`, it starts at once and is waited for.
    pub(super) async fn refresh_views(&mut self, plan: &Plan, is_last_round: bool) -> Result<()> {
        self.finish_refresh(is_last_round).await?;
        let is_due = self.refresh.are_views_stale && (is_last_round || Instant::now() >= self.refresh.next);
        if !is_due || self.refresh.running.is_some() || self.loads.is_running() || !self.sink.is_database() {
            return Ok(());
        }
        let work = &plan.targets[0].work;
        let system = plan.targets[0].target.capabilities().system;
        let views = work.definitions.of_kind(DefinitionKind::MaterializedView);
        let name = |view: &Definition| TableName {
            schema: work.options.schema.clone().or(view.schema.clone()),
            name: view.name.clone(),
        };
        let names: Vec<TableName> =
            views.filter(|view| view.system == system && !view.is_unpopulated).map(name).collect();
        if names.is_empty() && self.refresh.failures.is_empty() {
            return Ok(());
        }
        let endpoint = self.sink.endpoint.clone();
        let task = tokio::spawn(async move {
            let mut editor = endpoint.open_editor().await?;
            let mut failures = Vec::new();
            for view in names {
                let schema: String = view.schema.iter().map(|schema| quote(schema) + ".").collect();
                let refresh = format!("REFRESH MATERIALIZED VIEW {schema}{}", quote(&view.name));
                let Err(error) = editor.execute(&refresh).await else { continue };
                if error.is_transient {
                    return Err(error);
                }
                // Its rows are stale, and may predate a rule. This fails too if the view was never created.
                _ = editor.execute(&format!("{refresh} WITH NO DATA")).await;
                failures.push((view.to_string(), format!("it cannot be refreshed, and stays empty: {error}")));
            }
            Ok(failures)
        });
        self.refresh.are_views_stale = false;
        self.refresh.running = Some((Instant::now(), AbortOnDropHandle::new(task)));
        self.finish_refresh(is_last_round).await
    }

    async fn finish_refresh(&mut self, must_wait: bool) -> Result<()> {
        let Some((started, task)) = self.refresh.running.take_if(|(_, task)| must_wait || task.is_finished()) else {
            return Ok(());
        };
        let failures = task.await?.inspect_err(|_| self.refresh.are_views_stale = true)?;
        self.refresh.next = Instant::now() + MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
        for (view, reason) in &failures {
            self.warn_once(&TableName::default(), format!("the materialized view {view}: {reason}"));
        }
        self.refresh.failures = failures;
        self.on_commit(0);
        Ok(())
    }
}
