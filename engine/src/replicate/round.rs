//! Runs one round of replication: takes a snapshot, reads the log up to it, and updates the target to match.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::schema::flat::without_counter;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Catalog, Column, DefinitionKind, Definitions, Error, Readiness, Table, TableName, WatchedTable,
};
use veilflow_planner::{Findings, Goal, OnSchemaChange, Plan, Purpose, Replica, Treatment, TypeCheckDepth};

use super::control::EventKind;
use super::fault::into_error;
use super::state::{SchemaState, TrackedTable};
use super::{Replicator, no_changes, rows, shadows};
use crate::{Job, RunError, plans};

fn short_hash(value: serde_json::Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

/// A hash of what decides, beside a table's columns and keys, which rows it accepts: its checks, its partitions and
/// the types of its columns.
fn constraining_definitions(all: &Definitions, table: &Table) -> String {
    let id = table.definition.as_deref().unwrap_or_default();
    let mut is_needed = vec![false; all.iter().count()];
    all.index_of(id).into_iter().for_each(|index| is_needed[index] = true);
    all.mark_dependencies_and_parts(&mut is_needed, |index| {
        use DefinitionKind::*;
        matches!(all[index].kind, Check | Partition | Type | Domain)
    });
    let needed = all.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed);
    let texts = needed.map(|(definition, _)| {
        (&definition.statements, definition.shape.as_ref().map(|shape| without_counter(&shape.tail)))
    });
    short_hash(serde_json::json!(texts.collect::<Vec<_>>()))
}

/// A table in the plan that is replicated to the target.
struct ReplicatedTable {
    /// The table's index in the plan.
    index: usize,
    state_index: usize,
    /// The table's name in the target, and a hash of its definition.
    made: (TableName, String),
}

impl Replicator<'_> {
    /// Returns whether the target has caught up with the snapshot. If not, the next round must start at once.
    pub(super) async fn round(&mut self) -> Result<bool, RunError> {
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
        let Some(position) = self.log.catch_up(&*source, &watched, &mut self.touched).await? else { return Ok(false) };
        if !self.touched.renames.is_empty() {
            // A rename must not be applied twice, so the position moves past the renames now. That skips the other
            // changes before the position, so the tables that they affect are reloaded.
            std::mem::take(&mut self.touched.renames).iter().for_each(|rename| self.state.schema.rename(rename));
            for table in &mut self.state.schema.tables {
                table.is_loaded &= !self.touched.tables.contains_key(&table.watched.serial);
            }
            self.state.position.clone_from(&position);
        }
        let is_new_flow = self.state.schema.flow_hash != self.flow.hash;
        let ignores = self.policy.on_schema_change == OnSchemaChange::Ignore;
        let mut schema = self.state.schema.clone();
        let (dropped_tables, lost_hidden_column) = schema.sync_with(source.catalog(), ignores && !is_new_flow);
        if is_new_flow {
            schema.forget_renames();
        }
        let resolved = opened.resolve(Some(self.replica(&schema, source.catalog().clone(), is_new_flow))).await?;
        let plan = resolved.lower(Goal::new(Purpose::Copy, options.depth())).await?;
        let mut obstacles = Findings::default();
        obstacles.add_all(None, plan.obstacles_to_replication());
        obstacles.into_result()?;
        self.held_back.clear();
        let mut replicated = self.review_tables(&plan, &mut schema, &lost_hidden_column).await?;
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
        let needs_snapshot = self.publish_tables(&plan, &mut replicated).await?;
        if is_stale
            || needs_snapshot
            || !self.load_due_tables(&plan, &replicated, source.catalog().tables.len()).await?
        {
            return Ok(false);
        }
        self.apply(&plan, &replicated, position).await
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
        Replica { catalog: catalog.into(), ignored, keeps_names, checked_tables, must_decode: !self.sink.is_database() }
    }

    /// Decides whether to replicate, reload or suspend each table, and records the decision in `schema`.
    async fn review_tables(
        &mut self,
        plan: &Plan,
        schema: &mut SchemaState,
        lost_hidden_column: &[bool],
    ) -> Result<Vec<ReplicatedTable>, RunError> {
        let target = &plan.targets[0];
        let state_indexes: HashMap<TableName, usize> =
            schema.tables.iter().map(|table| table.watched.name.clone()).zip(0..).collect();
        for (name, finding) in &plan.failed_tables {
            let error = Error { outage: finding.outage, ..Error::new(&finding.message, &finding.help) };
            self.suspend(&mut schema.tables[state_indexes[name]], error)?;
        }
        let routed: Vec<usize> = (0..plan.tables.len()).filter(|&index| target.routes[index].is_some()).collect();
        let tables: Vec<&Table> = routed.iter().map(|&index| &*plan.tables[index].table).collect();
        let obstacles = self.log.check_followable(&tables).await?;
        let mut replicated = Vec::new();
        let rebuilds_tables = target.target.capabilities().rebuilds_tables;
        let has_begun = schema.tables.iter().any(|table| table.made.is_some());
        for (index, obstacle) in routed.into_iter().zip(obstacles) {
            let table_plan = &plan.tables[index];
            let (Some(route), Some(load)) = (&target.routes[index], target.load(index)) else {
                continue;
            };
            let state_index = state_indexes[&table_plan.table.name];
            let name = &table_plan.table.name;
            let tracked = &mut schema.tables[state_index];
            if has_begun
                && tracked.made.is_none()
                && let Some(original) = shadows::original_of(plan, index)
            {
                let reason = format!(
                    "it looks like a working copy of {original}, and lacks that table's rules; skip it, or give it rules of its own"
                );
                if !std::mem::replace(&mut tracked.is_shadow, true) {
                    self.record_event(EventKind::Exception, name, format!("left out: {reason}"));
                }
                self.held_back.push((name.to_string(), reason));
                continue;
            }
            let is_hidden = |column: usize| {
                table_plan.treatments[column].is_left_out() || table_plan.treatments[column].is_masked()
            };
            let lacks_rule = |&column: &usize| {
                let was_hidden = tracked.columns[column].was_hidden;
                let needs_rule = was_hidden.unwrap_or(lost_hidden_column[state_index] || !self.flow.keeps_unlisted());
                // A column with no rule stays an error after the table is resumed, or the flow is edited elsewhere.
                (tracked.is_checked || tracked.made.is_some() && self.flow.masks())
                    && needs_rule
                    && matches!(table_plan.treatments[column], Treatment::Copied)
                    && route.columns.contains(&column)
            };
            let columns = load.table.columns.iter().map(|column| {
                let native = column.native.as_ref();
                let native = native.map(|native| (&native.type_name, &native.collation, &native.generated));
                (&column.name, &column.ty, column.nullable, native)
            });
            let keys: Vec<_> = load.table.keys().map(|key| &key.columns).collect();
            let made = (load.table.name.clone(), short_hash(serde_json::json!([columns.collect::<Vec<_>>(), keys])));
            let is_changed = tracked.made.as_ref().is_some_and(|made_before| *made_before != made);
            let table_error = match (0..table_plan.treatments.len()).find(lacks_rule) {
                Some(column) => Some(Error::new(
                    format!("{} is new, and has no rule", table_plan.table.label(column)),
                    "add a rule to the flow, or `keep` to copy the column, and start again",
                )),
                None if is_changed && tracked.is_checked && self.policy.on_schema_change != OnSchemaChange::Apply => {
                    let help = "resume the table, which recreates it in the target";
                    Some(Error::new(format!("the definition of {name} has changed"), help))
                }
                None => obstacle.map(Error::from),
            };
            if tracked.suspended.is_none()
                && let Some(table_error) = table_error
            {
                self.suspend(tracked, table_error)?;
            }
            if tracked.suspended.is_some() {
                continue;
            } else if is_changed
                || tracked.made.is_none() && self.state.schema.tables.iter().any(|table| table.made.is_some())
            {
                let columns = load.table.columns.iter().map(|column| format!("{} {}", column.name, column.ty));
                let verb = if is_changed { "altered" } else { "created" };
                let details = format!("{verb} as {} ({})", made.0, columns.joined(", "));
                self.record_event(EventKind::SchemaChange, name, details);
            }
            let rules = table_plan
                .steps()
                .map(|step| (step.rule.to_value(), step.when.as_ref().map(|condition| condition.expr.to_string())));
            let subset = &plan.subset.tables[index];
            let hidden: Vec<bool> = (0..table_plan.treatments.len())
                .filter(|&column| !tracked.columns[column].is_ignored)
                .map(is_hidden)
                .collect();
            let ids: Vec<_> =
                tracked.columns.iter().filter(|column| !column.is_ignored).map(|column| column.id).collect();
            let rules: Vec<_> = rules.collect();
            let contents = short_hash(serde_json::json!([rules, hidden, ids, subset.filters, subset.is_emptied]));
            let key = rows::locator_columns(table_plan, &route.columns, self.sink.is_change_log());
            let signature = |(position, column): &(usize, Column)| (*position, column.name.clone(), column.ty.clone());
            let is_same_key = key.iter().map(signature).eq(tracked.watched.key.iter().map(signature));
            // A table is reloaded if a new version of its rules produces different values.
            let version = table_plan.steps().map(|step| step.rule.version()).max();
            let version =
                version.filter(|&version| version > 1).map(|version| format!(" v{version}")).unwrap_or_default();
            let contents = format!("{contents} {}{version}", table_plan.table.storage);
            if tracked.is_behind || contents != tracked.contents || !is_same_key {
                self.touched.add(tracked.watched.serial, None);
                tracked.is_behind = true;
            }
            for (column, tracked_column) in tracked.columns.iter_mut().enumerate() {
                tracked_column.was_hidden = Some(is_hidden(column));
            }
            let had_definitions = !tracked.definitions.is_empty();
            let definitions = constraining_definitions(&target.work.definitions, &load.table);
            let is_redefined = std::mem::replace(&mut tracked.definitions, definitions) != tracked.definitions;
            tracked.is_loaded &= !(is_changed || is_redefined && had_definitions && rebuilds_tables);
            tracked.is_checked = true;
            tracked.contents = contents;
            tracked.watched.key = key;
            replicated.push(ReplicatedTable { index, state_index, made });
        }
        // A table that the flow no longer includes must be reloaded if it is included again.
        let kept: HashSet<usize> = replicated.iter().map(|table| table.state_index).collect();
        for (state_index, table) in schema.tables.iter_mut().enumerate() {
            table.is_loaded &= kept.contains(&state_index);
        }
        Ok(replicated)
    }

    /// Drops and loads whole tables. The state's tables from `first_dropped` on no longer exist in the source.
    async fn load_due_tables(
        &mut self,
        plan: &Plan,
        replicated: &[ReplicatedTable],
        first_dropped: usize,
    ) -> Result<bool, RunError> {
        let tables = &mut self.state.schema.tables;
        let accepts_rows = self.sink.accepts_rows();
        let is_due = |table: &&ReplicatedTable| {
            !tables[table.state_index].is_loaded
                || !accepts_rows && self.touched.tables.contains_key(&tables[table.state_index].watched.serial)
        };
        let due: Vec<&ReplicatedTable> = replicated.iter().filter(is_due).collect();
        if due.is_empty() && tables.len() == first_dropped {
            return Ok(true);
        }
        due.iter().for_each(|table| tables[table.state_index].is_loaded = false);
        self.save("loading").await?;
        let rebuilds_tables = plan.targets[0].target.capabilities().rebuilds_tables;
        let must_drop = |table: &&&ReplicatedTable| {
            let made = self.state.schema.tables[table.state_index].made.as_ref();
            made.is_some_and(|(name, hash)| *name != table.made.0 || *hash != table.made.1 && !rebuilds_tables)
        };
        let recreated = due.iter().filter(must_drop).map(|table| table.state_index);
        for state_index in recreated.chain(first_dropped..self.state.schema.tables.len()).collect::<Vec<_>>() {
            let Some((name, _)) = self.state.schema.tables[state_index].made.clone() else { continue };
            match self.sink.drop_table(&name).await {
                Err(error) if state_index < first_dropped => {
                    return self.suspend_at(state_index, error).map(|()| false);
                }
                dropped => dropped?,
            }
            self.state.schema.tables[state_index].made = None;
        }
        for dropped_table in self.state.schema.tables.split_off(first_dropped) {
            self.record_event(EventKind::SchemaChange, &dropped_table.watched.name, "dropped".into());
        }
        due.iter().for_each(|table| self.state.schema.tables[table.state_index].made = Some(table.made.clone()));
        self.save("loading").await?;
        if self.sink.is_change_log() {
            for table in &due {
                let tracked = &mut self.state.schema.tables[table.state_index];
                tracked.is_loaded = true;
                tracked.is_behind = true;
                self.touched.add(tracked.watched.serial, None);
            }
        } else if !due.is_empty() {
            self.sink.close_editor().await?;
            let together = self.load_tables(plan, &due).await;
            // If loading the tables together failed, loading them one at a time shows which table caused the error.
            if together.is_err() {
                for table in &due {
                    let alone = if due.len() == 1 { together.clone() } else { self.load_tables(plan, &[table]).await };
                    alone.or_else(|error| self.suspend_at(table.state_index, error))?;
                }
            }
        }
        Ok(true)
    }

    async fn load_tables(&mut self, plan: &Plan, tables: &[&ReplicatedTable]) -> Result<(), Error> {
        let names = tables.iter().map(|table| self.state.schema.tables[table.state_index].watched.name.clone());
        let progress = self.observer.clone().progress();
        let goal = Goal { tables_to_load: Some(names.collect()), ..Goal::new(Purpose::Copy, TypeCheckDepth::Quick) };
        let mut job = Job::new(&plan.resolved, goal, self.options.clone()).await.map_err(into_error)?;
        let report = job.run(progress, self.cancel).await.map_err(into_error)?;
        for table in tables {
            let tracked = &mut self.state.schema.tables[table.state_index];
            let loaded = &job.current_plan().tables[table.index].table;
            let declared = &plan.source.catalog().tables[table.state_index];
            for ((column, loaded), declared) in tracked.columns.iter_mut().zip(&loaded.columns).zip(&declared.columns) {
                column.wider = (loaded.ty != declared.ty).then(|| (loaded.ty.clone(), declared.ty.clone()));
            }
            tracked.is_loaded = true;
            self.touched.tables.remove(&tracked.watched.serial);
            let rows = report.tables[table.index].rows.unwrap_or(0);
            tracked.was_empty = rows == 0 && self.flow.masks();
            self.loaded_rows += rows;
        }
        Ok(())
    }

    async fn apply(&mut self, plan: &Plan, replicated: &[ReplicatedTable], position: String) -> Result<bool, RunError> {
        let lag_ms =
            self.touched.since.map_or(0, |since| (chrono::Utc::now() - since).num_milliseconds().max(0) as u64);
        self.record_lag(lag_ms);
        let mut changes = Vec::new();
        let mut outcome = Ok(());
        for table in replicated {
            let tracked = &self.state.schema.tables[table.state_index];
            let Some(keys) = self.touched.tables.get(&tracked.watched.serial).filter(|_| tracked.suspended.is_none())
            else {
                continue;
            };
            match rows::change(plan, table.index, &tracked.watched, keys) {
                Ok(change) => changes.push(change),
                Err(error) => outcome = Err((Some(table.index), error)),
            }
        }
        let mut state = self.state.clone();
        state.position = position;
        state.round += 1;
        for table in &mut state.schema.tables {
            table.is_behind = false;
            table.was_empty &= !self.touched.tables.contains_key(&table.watched.serial);
        }
        if outcome.is_ok() {
            outcome = self.sink.commit(std::mem::take(&mut changes), Some(&state), "running", lag_ms).await;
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
        let changes = std::mem::replace(&mut self.touched, no_changes(self.options)).changes;
        self.on_commit(changes, lag_ms);
        Ok(true)
    }
}
