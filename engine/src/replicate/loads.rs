//! Drops and loads whole tables, and gives the target the source's views and functions.
//!
//! Where the target allows it, a long load goes on beside the rounds, which keep the changes of its tables until it ends.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;
use veilflow_connectors::{Error, TableName, Type};
use veilflow_planner::{Findings, Goal, Plan, Purpose, TypeCheckDepth};

use super::control::EventKind;
use super::families::due_families;
use super::fault::into_error;
use super::fingerprints::Fingerprinter;
use super::review::ReplicatedTable;
use super::rows::keys_to_look_up;
use super::state::State;
use super::{MAX_FAILED_ROUNDS, Replicator};
use crate::{Job, RunError};

/// How long a round waits for a load before it goes on with the other tables.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Loads {
    running: Option<RunningLoad>,
    /// The tables whose loads no round has committed yet. After a restart they must be loaded again.
    unsettled: HashSet<u64>,
    /// How many loads in a row have failed beside the rounds.
    failures: u32,
    /// The hash of the views and functions that could not be created, and the reason.
    object_failure: Option<(String, String)>,
    pub loaded_rows: u64,
}

struct RunningLoad {
    serials: HashSet<u64>,
    /// The hash of the objects that the target has afterwards, unless some are left out.
    objects: Option<String>,
    started: DateTime<Utc>,
    task: JoinHandle<Result<FinishedLoad, RunError>>,
    _cancels_task: DropGuard,
}

struct FinishedLoad {
    /// The loaded tables, by their serial numbers.
    tables: HashMap<u64, LoadedTable>,
    warnings: Findings,
}

struct LoadedTable {
    rows: u64,
    /// See [`super::state::TrackedColumn::wider`]. The keys are the names of the columns.
    wider: HashMap<String, (Type, Type)>,
}

impl Loads {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_loading(&self, serial: u64) -> bool {
        self.running.as_ref().is_some_and(|load| load.serials.contains(&serial))
    }

    pub fn running_tables(&self) -> HashSet<u64> {
        self.running.as_ref().map(|load| load.serials.clone()).unwrap_or_default()
    }

    pub fn started(&self) -> Option<DateTime<Utc>> {
        self.running.as_ref().map(|load| load.started)
    }

    /// The state as it may be stored between two rounds.
    pub fn storable(&self, state: &State) -> State {
        state.without_loads(&self.unsettled)
    }

    /// Call this once a round has committed the changes of all tables that are not being loaded.
    pub fn settle(&mut self) {
        self.unsettled = self.running_tables();
    }

    pub fn failed_objects(&self) -> Option<(String, String)> {
        self.object_failure.as_ref().map(|(_, reason)| ("the set of views and functions".into(), reason.clone()))
    }
}

impl Replicator<'_> {
    /// Returns `false` if the round must be repeated. The state's tables from `first_dropped` on no longer exist in the
    /// source.
    pub(super) async fn load_due_tables(
        &mut self,
        plan: &Plan,
        fingerprinter: &Fingerprinter<'_>,
        replicated: &[ReplicatedTable],
        first_dropped: usize,
    ) -> Result<bool, RunError> {
        if self.loads.is_running() {
            return Ok(true);
        }
        for table in replicated {
            let tracked = &mut self.state.schema.tables[table.state_index];
            if let Some(keys) = self.touched.tables.get(&tracked.watched.serial).filter(|_| tracked.is_loaded) {
                let are_all_changed = keys_to_look_up(&plan.tables[table.index], keys).is_none();
                // Only a load changes a lake's record of its rules, and removes the versions that were not masked.
                let has_new_rules = tracked.is_behind && !self.sink.is_database() && !self.sink.is_change_log();
                tracked.is_loaded = !has_new_rules && self.sink.can_update(&table.made.0, are_all_changed).await?;
            }
        }
        let tables = &self.state.schema.tables;
        let objects = fingerprinter.objects(replicated.iter().map(|table| tables[table.state_index].watched.serial));
        self.loads.object_failure.take_if(|(failed, _)| *failed != objects);
        let lacks_objects = objects != self.state.schema.objects && self.loads.object_failure.is_none();
        let is_unloaded = |table: &ReplicatedTable| !tables[table.state_index].is_loaded;
        let abandoned = self.abandoned_tables(plan, first_dropped);
        if !lacks_objects
            && abandoned.is_empty()
            && tables.len() == first_dropped
            && !replicated.iter().any(is_unloaded)
        {
            return Ok(true);
        }
        let due_families = due_families(plan, fingerprinter, replicated, is_unloaded, lacks_objects);
        let due = due_families.concat();
        due.iter().for_each(|table| self.state.schema.tables[table.state_index].is_loaded = false);
        self.save("loading").await?;
        self.drop_foreign_keys(plan, replicated).await?;
        if !self.drop_tables(plan, &due, abandoned, first_dropped).await? {
            return Ok(false);
        }
        due.iter().for_each(|table| self.state.schema.tables[table.state_index].made = Some(table.made.clone()));
        self.save("loading").await?;
        if self.sink.is_change_log() {
            for table in &due {
                let tracked = &mut self.state.schema.tables[table.state_index];
                if tracked.has_exposed_entries {
                    self.sink.remove_entries(&table.made.0).await?;
                }
                tracked.has_exposed_entries = false;
                tracked.is_loaded = true;
                tracked.is_behind = true;
                self.touched.add(tracked.watched.serial, None);
            }
            return Ok(true);
        }
        if !due.is_empty() {
            // After repeated failures the rounds wait for the load, so as to find the table at fault.
            let may_go_on = plan.targets[0].target.capabilities().loads_beside_edits
                && due.len() < replicated.len()
                && self.loads.failures < MAX_FAILED_ROUNDS;
            let together = self.load(plan, replicated, &due, &objects, may_go_on).await;
            // If loading the tables together failed, loading them one at a time shows which table caused the error.
            if let Err(error) = together {
                for family in &due_families {
                    let alone = match due_families.len() {
                        1 => Err(error.clone()),
                        _ => self.load(plan, replicated, family, &objects, false).await,
                    };
                    if let Err(error) = alone {
                        family.iter().try_for_each(|table| self.suspend_at(table.state_index, error.clone()))?;
                    }
                }
            }
            if !self.loads.is_running() {
                self.loads.failures = 0;
            }
        } else if lacks_objects && let Err(error) = self.load(plan, replicated, &[], &objects, false).await {
            let reason = format!("{}; {}", error.message, error.help);
            let error = RunError::from(error);
            if self.is_worth_retrying(&error) || self.policy.stops_on_error {
                return Err(error);
            }
            self.record_event(EventKind::Exception, &TableName::default(), reason.clone());
            self.loads.object_failure = Some((objects, reason));
        }
        Ok(true)
    }

    /// The state's indexes of the tables that the replica has made, and that the flow now leaves out.
    fn abandoned_tables(&self, plan: &Plan, first_dropped: usize) -> Vec<usize> {
        let routed = plan.tables.iter().zip(&plan.targets[0].routes).filter(|(_, route)| route.is_some());
        let included: HashSet<&TableName> = routed.map(|(table, _)| &table.table.name).collect();
        let is_abandoned = |&index: &usize| {
            let table = &self.state.schema.tables[index];
            table.made.is_some()
                && table.suspended.is_none()
                && !table.is_ignored
                && !included.contains(&table.watched.name)
        };
        (0..first_dropped).filter(is_abandoned).collect()
    }

    /// Drops the tables that are gone from the source or the flow, and the due tables that a load cannot change as they
    /// need.
    async fn drop_tables(
        &mut self,
        plan: &Plan,
        due: &[&ReplicatedTable],
        abandoned: Vec<usize>,
        first_dropped: usize,
    ) -> Result<bool, RunError> {
        let rebuilds_tables = plan.targets[0].target.capabilities().rebuilds_tables;
        let must_drop = |table: &&&ReplicatedTable| {
            let made = self.state.schema.tables[table.state_index].made.as_ref();
            made.is_some_and(|(name, hash)| *name != table.made.0 || *hash != table.made.1 && !rebuilds_tables)
        };
        let recreated = due.iter().filter(must_drop).map(|table| table.state_index);
        let gone = abandoned.iter().copied().chain(first_dropped..self.state.schema.tables.len());
        for state_index in recreated.chain(gone).collect::<Vec<_>>() {
            let Some((name, _)) = self.state.schema.tables[state_index].made.clone() else { continue };
            if abandoned.contains(&state_index) {
                self.sink.remove_entries(&name).await?;
            }
            match self.sink.drop_table(&name).await {
                Err(error) if state_index < first_dropped => {
                    return self.suspend_at(state_index, error).map(|()| false);
                }
                dropped => dropped?,
            }
            self.state.schema.tables[state_index].made = None;
        }
        for index in abandoned {
            let name = self.state.schema.tables[index].watched.name.clone();
            self.record_event(EventKind::SchemaChange, &name, "dropped, because the flow no longer includes it".into());
        }
        for dropped_table in self.state.schema.tables.split_off(first_dropped) {
            self.record_event(EventKind::SchemaChange, &dropped_table.watched.name, "dropped".into());
        }
        Ok(true)
    }

    /// Loads these tables, and the views and functions that need only them and the current tables. With `may_go_on`, it
    /// may return while the load is still running.
    async fn load(
        &mut self,
        plan: &Plan,
        replicated: &[ReplicatedTable],
        tables: &[&ReplicatedTable],
        objects: &str,
        may_go_on: bool,
    ) -> Result<(), Error> {
        self.sink.close_editor().await?;
        let tracked = |table: &ReplicatedTable| &self.state.schema.tables[table.state_index];
        let kept = replicated.iter().map(tracked).filter(|table| self.is_current(table));
        let goal = Goal {
            tables_to_load: Some(tables.iter().map(|table| tracked(table).watched.name.clone()).collect()),
            kept_tables: kept.map(|table| table.watched.name.clone()).collect(),
            ..Goal::new(Purpose::Copy, TypeCheckDepth::Quick)
        };
        let objects = (tables.len() + goal.kept_tables.len() == replicated.len()).then(|| objects.to_owned());
        let places: Vec<(u64, usize, usize)> =
            tables.iter().map(|table| (tracked(table).watched.serial, table.index, table.state_index)).collect();
        let serials: HashSet<u64> = places.iter().map(|(serial, ..)| *serial).collect();
        for table in tables {
            self.state.schema.tables[table.state_index].is_loaded = true;
        }
        self.touched.tables.retain(|serial, _| !serials.contains(serial));
        self.loads.unsettled.extend(&serials);
        let flow = plan.resolved.clone();
        let options = self.options.clone();
        let progress = self.monitor.observer.clone().progress();
        let cancel = self.cancel.child_token();
        let _cancels_task = cancel.clone().drop_guard();
        let load = async move || {
            let planned = cancel.run_until_cancelled(Job::new(&flow, goal, options)).await;
            let mut job = planned.ok_or(RunError::Cancelled)??;
            let report = job.run(progress, &cancel).await?;
            let plan = job.current_plan();
            let loaded = |(serial, index, catalog_index): (u64, usize, usize)| {
                let columns =
                    plan.tables[index].table.columns.iter().zip(&plan.source.catalog().tables[catalog_index].columns);
                let widened = columns.filter(|(loaded, declared)| loaded.ty != declared.ty);
                let wider =
                    widened.map(|(loaded, declared)| (declared.name.clone(), (loaded.ty.clone(), declared.ty.clone())));
                (serial, LoadedTable { rows: report.tables[index].rows.unwrap_or(0), wider: wider.collect() })
            };
            let tables = places.into_iter().map(loaded).collect();
            Ok(FinishedLoad { tables, warnings: report.findings })
        };
        // The future of a job is not `Send`, so it gets a thread to itself.
        let mut task = tokio::task::spawn_blocking(move || Handle::current().block_on(load()));
        let started = Utc::now();
        let outcome =
            if may_go_on { tokio::time::timeout(PATIENCE, &mut task).await.ok() } else { Some((&mut task).await) };
        let Some(outcome) = outcome else {
            self.loads.running = Some(RunningLoad { serials, objects, started, task, _cancels_task });
            return Ok(());
        };
        self.record_load(
            &serials,
            objects,
            outcome.map_err(Error::from).and_then(|outcome| outcome.map_err(into_error)),
        )
    }

    pub(super) async fn finish_background_load(&mut self) -> Result<(), RunError> {
        self.loads.started().inspect(|started| self.monitor.fall_behind(*started));
        let Some(load) = self.loads.running.take_if(|load| load.task.is_finished()) else { return Ok(()) };
        let outcome = load.task.await.map_err(Error::from).and_then(|outcome| outcome.map_err(into_error));
        let has_failed = self.record_load(&load.serials, load.objects, outcome).is_err();
        self.loads.failures = if has_failed { self.loads.failures + 1 } else { 0 };
        Ok(self.sink.close_editor().await?)
    }

    fn record_load(
        &mut self,
        serials: &HashSet<u64>,
        objects: Option<String>,
        outcome: Result<FinishedLoad, Error>,
    ) -> Result<(), Error> {
        let tables = self.state.schema.tables.iter_mut().filter(|table| serials.contains(&table.watched.serial));
        let load = match outcome {
            Ok(load) => load,
            Err(error) => {
                tables.for_each(|table| table.is_loaded = false);
                return Err(error);
            }
        };
        for table in tables {
            let LoadedTable { rows, wider } = &load.tables[&table.watched.serial];
            table.columns.iter_mut().for_each(|column| column.wider = wider.get(&column.name).cloned());
            table.was_empty = *rows == 0 && self.flow.masks();
            self.loads.loaded_rows += rows;
        }
        if let Some(objects) = objects {
            self.state.schema.objects = objects;
            self.loads.object_failure = None;
        }
        load.warnings.iter().for_each(|warning| self.warn_once(&TableName::default(), warning.message.clone()));
        Ok(())
    }
}
