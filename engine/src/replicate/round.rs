//! Runs one round of replication: takes a snapshot, reads the log up to it, and updates the target to match.

use std::collections::HashSet;

use veilflow_connectors::{Catalog, CatchUp, Readiness, Table, TableName, WatchedTable};
use veilflow_planner::{Findings, Goal, OnSchemaChange, Plan, Purpose, Replica};

use super::backlog::{ReadLog, SLICE_CHANGES};
use super::control::EventKind;
use super::fingerprints::Fingerprinter;
use super::monitor::age_ms;
use super::review::ReplicatedTable;
use super::state::{SchemaState, TrackedTable};
use super::{Replicator, no_changes, rows};
use crate::{RunError, plans};

impl Replicator<'_> {
    /// Returns whether the target has caught up with the snapshot. If not, the next round must start at once.
    pub(super) async fn round(&mut self, until_caught_up: bool) -> Result<bool, RunError> {
        self.sink.roll_back().await;
        self.finish_background_load().await?;
        self.log.prepare().await?;
        let tables = &self.state.schema.tables;
        let mut options = self.options.clone();
        let may_load = tables.is_empty()
            || tables.iter().any(|table| table.is_checked && !table.is_loaded && table.suspended.is_none());
        if self.log.parallel_snapshot_stops_writers() && !may_load {
            options.threads = 1;
        }
        let opened = plans::open(self.flow.clone(), Purpose::Copy, &options).await?;
        let Some(source) = opened.source().cloned() else { return Ok(opened.resolve(None).await.map(|_| false)?) };
        if let Some(source) = source.replica_source() {
            source.stop_waiting_for_locks();
        }
        let watched = self.state.schema.watched();
        let may_slice = !may_load && self.sink.takes_slices().await?;
        let enough_changes = if may_slice { self.touched.changes + SLICE_CHANGES } else { u64::MAX };
        let position = match self.log.catch_up(&*source, &watched, &mut self.touched, enough_changes).await? {
            CatchUp::NeedsSnapshot => return Ok(false),
            CatchUp::Unfinished => None,
            CatchUp::Finished(position) => Some(position),
        };
        self.touched.since.inspect(|since| self.monitor.fall_behind(*since));
        if let Some(position) = position.as_ref().filter(|_| !self.touched.renames.is_empty()) {
            // A rename must not be applied twice, so the position moves past the renames now. That skips the other
            // changes before the position, so the tables that they affect are reloaded.
            std::mem::take(&mut self.touched.renames).iter().for_each(|rename| self.state.schema.rename(rename));
            for table in &mut self.state.schema.tables {
                table.is_loaded &= !self.touched.tables.contains_key(&table.watched.serial);
            }
            self.state.position.clone_from(position);
        }
        let is_new_flow = self.state.schema.flow_hash != self.flow.hash;
        let ignores = self.policy.on_schema_change == OnSchemaChange::Ignore;
        let mut schema = self.state.schema.clone();
        let (dropped_tables, lost_hidden_column) = schema.sync_with(source.catalog(), ignores && !is_new_flow);
        if is_new_flow {
            schema.forget_renames();
        }
        let fires_triggers = !self.sink.disables_keys_and_triggers().await?;
        let replica = Replica { fires_triggers, ..self.replica(&schema, source.catalog().clone(), is_new_flow) };
        let resolved = opened.resolve(Some(replica)).await?;
        let plan = resolved.lower(Goal::new(Purpose::Copy, options.depth())).await?;
        let mut obstacles = Findings::default();
        obstacles.add_all(None, plan.obstacles_to_replication());
        obstacles.into_result()?;
        self.held_back.clear();
        let fingerprinter = Fingerprinter::new(&plan);
        let mut replicated = self.review_tables(&plan, &fingerprinter, &mut schema, &lost_hidden_column).await?;
        // The log was read with the previous tables and keys, so the round must be repeated if those have changed.
        let as_json =
            |all: &[WatchedTable]| all.iter().map(|table| serde_json::json!(table).to_string()).collect::<HashSet<_>>();
        let is_stale = !as_json(&schema.watched()).is_subset(&as_json(&watched));
        schema.flow_hash.clone_from(&self.flow.hash);
        // A dropped table stays in the state until it has been dropped in the target too.
        let is_dropped =
            |table: &TrackedTable| table.made.is_some() && self.policy.on_schema_change == OnSchemaChange::Apply;
        schema.tables.extend(dropped_tables.into_iter().filter(is_dropped));
        self.state.schema = schema;
        self.alter_tables(&plan, &fingerprinter, &replicated).await?;
        let needs_snapshot = self.publish_tables(&plan, &mut replicated).await?;
        if is_stale
            || needs_snapshot
            || !self.load_due_tables(&plan, &fingerprinter, &replicated, source.catalog().tables.len()).await?
        {
            return Ok(false);
        }
        let read = match position {
            Some(position) => Some(ReadLog { position, written_tables: HashSet::new() }),
            None => self.read_backlog(&plan, &replicated, &watched).await?,
        };
        let Some(read) = read else { return Ok(false) };
        if !self.apply(&plan, &replicated, read).await? {
            return Ok(false);
        }
        self.add_foreign_keys(&plan, &replicated).await?;
        self.refresh_views(&plan, until_caught_up && self.waiting.is_empty()).await?;
        Ok(true)
    }

    /// Makes the log cover the tables, and takes out those that must wait. Returns whether a new snapshot is needed.
    async fn publish_tables(&mut self, plan: &Plan, replicated: &mut Vec<ReplicatedTable>) -> Result<bool, RunError> {
        let tables: Vec<&Table> = replicated.iter().map(|table| &*plan.tables[table.index].table).collect();
        let was_covered = self.log.covers(&tables).await?;
        // A table that has left the log has missed changes. That is stored before the log hides it again.
        let mut has_gap = false;
        for (table, _) in replicated.iter().zip(&was_covered).filter(|(_, is_covered)| !**is_covered) {
            has_gap |= std::mem::take(&mut self.state.schema.tables[table.state_index].is_loaded);
        }
        if has_gap {
            self.save("loading").await?;
        }
        self.log.set_tables(&tables).await?;
        let is_unloaded =
            |(table, _): &(&ReplicatedTable, &Table)| !self.state.schema.tables[table.state_index].is_loaded;
        let unloaded: Vec<&Table> = replicated.iter().zip(tables).filter(is_unloaded).map(|(_, table)| table).collect();
        let readiness = self.log.readiness(&unloaded).await?;
        let waiting = unloaded.iter().zip(&readiness).filter(|(_, readiness)| **readiness == Readiness::AwaitsWriters);
        let waiting: Vec<TableName> = waiting.map(|(table, _)| table.name.clone()).collect();
        for name in waiting.iter().filter(|name| !self.waiting.contains(name)).cloned().collect::<Vec<_>>() {
            self.record_event(EventKind::Exception, &name, "waits for a transaction that writes to it to end".into());
        }
        replicated.retain(|table| !waiting.contains(&plan.tables[table.index].table.name));
        self.waiting = waiting;
        Ok(readiness.contains(&Readiness::AwaitsNextSnapshot))
    }

    fn replica(&self, schema: &SchemaState, mut catalog: Catalog, is_new_flow: bool) -> Replica {
        schema.amend(&mut catalog);
        catalog.has_changed = !is_new_flow;
        let mut ignored = Vec::new();
        let mut checked_tables = HashSet::new();
        for (index, table) in schema.tables.iter().enumerate() {
            ignored.extend(table.is_ignored.then_some((index, None)));
            let columns = (0..table.columns.len()).filter(|&column| table.columns[column].is_ignored);
            ignored.extend(columns.map(|column| (index, Some(column))));
            let has_first_rows = table.was_empty && self.touched.tables.contains_key(&table.watched.serial);
            if table.is_checked && !has_first_rows || table.suspended.is_some() {
                checked_tables.insert(table.watched.name.clone());
            }
        }
        let keeps_names = self.policy.on_schema_change == OnSchemaChange::Ignore;
        Replica {
            catalog: catalog.into(),
            ignored,
            keeps_names,
            checked_tables,
            must_decode: !self.sink.is_database(),
            ..Replica::default()
        }
    }

    /// Whether the target has the table, and can take its changes.
    pub(super) fn is_current(&self, table: &TrackedTable) -> bool {
        table.is_loaded && table.suspended.is_none() && !self.loads.is_loading(table.watched.serial)
    }

    async fn apply(&mut self, plan: &Plan, replicated: &[ReplicatedTable], read: ReadLog) -> Result<bool, RunError> {
        let mut changes = Vec::new();
        let mut outcome = Ok(());
        for table in replicated {
            let tracked = &self.state.schema.tables[table.state_index];
            let is_due = self.is_current(tracked) && !read.written_tables.contains(&tracked.watched.serial);
            let Some(keys) = self.touched.tables.get(&tracked.watched.serial).filter(|_| is_due) else {
                continue;
            };
            match rows::change(plan, table.index, &tracked.watched, keys) {
                Ok(change) => changes.push(change),
                Err(error) => outcome = Err((Some(table.index), error)),
            }
        }
        let mut state = self.state.clone();
        let loading = self.loads.running_tables();
        state.position = read.position;
        state.round += 1;
        for table in state.schema.tables.iter_mut().filter(|table| !loading.contains(&table.watched.serial)) {
            table.is_behind = false;
            table.was_empty &= !self.touched.tables.contains_key(&table.watched.serial);
        }
        if outcome.is_ok() {
            let stored = state.without_loads(&loading);
            let status = if loading.is_empty() { "running" } else { "loading" };
            outcome = self.sink.commit(std::mem::take(&mut changes), Some(&stored), status, self.oldest_change()).await;
        }
        drop(changes);
        if let Err((index, error)) = outcome {
            let failed_table = replicated.iter().find(|table| Some(table.index) == index);
            let Some(&ReplicatedTable { state_index, .. }) = failed_table else { return Err(error.into()) };
            match &error.misfit {
                Some(misfit) => {
                    let declared = plan.source.catalog().tables[state_index].columns[misfit.column].ty.clone();
                    self.state.schema.tables[state_index].columns[misfit.column].wider =
                        Some((misfit.wider.clone(), declared));
                }
                None => self.suspend_at(state_index, error)?,
            }
            return Ok(false);
        }
        self.log.confirm(&state.position);
        self.state = state;
        self.loads.settle();
        let mut applied = std::mem::replace(&mut self.touched, no_changes(self.options));
        let changes = std::mem::take(&mut applied.changes);
        self.record_lag(age_ms(applied.since.take()));
        // A load reads an earlier snapshot, so its tables get these changes afterwards.
        applied.tables.retain(|serial, _| loading.contains(serial));
        self.touched.merge_from(applied);
        self.on_commit(changes);
        Ok(true)
    }
}
