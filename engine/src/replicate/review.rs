//! Decides, for each table in a round, whether it is replicated, altered, reloaded or suspended.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{Column, Error, Table, TableName};
use veilflow_planner::{OnSchemaChange, Plan, Treatment};

use super::columns::ColumnChanges;
use super::control::EventKind;
use super::fingerprints::{Fingerprinter, rule_text, short_hash};
use super::state::{SchemaState, TrackedTable};
use super::{Replicator, rows, shadows};
use crate::RunError;

/// A table in the plan that is replicated to the target.
pub(super) struct ReplicatedTable {
    /// The table's index in the plan.
    pub index: usize,
    pub state_index: usize,
    /// The table's name in the target, and a hash of its columns and keys.
    pub made: (TableName, String),
    /// Set if the table differs from the target's only by these columns. It then counts as not loaded until it has been
    /// altered.
    pub column_changes: Option<ColumnChanges>,
}

impl Replicator<'_> {
    /// Records its decisions in `schema`, and returns the tables that are not suspended.
    pub(super) async fn review_tables(
        &mut self,
        plan: &Plan,
        fingerprinter: &Fingerprinter<'_>,
        schema: &mut SchemaState,
        lost_hidden_column: &[bool],
    ) -> Result<Vec<ReplicatedTable>, RunError> {
        let target = &plan.targets[0];
        let is_new_flow = schema.flow_hash != self.flow.hash;
        let state_indexes: HashMap<TableName, usize> =
            schema.tables.iter().map(|table| table.watched.name.clone()).zip(0..).collect();
        for (name, finding) in &plan.failed_tables {
            let error = Error { outage: finding.outage, ..Error::new(&finding.message, &finding.help) };
            self.suspend(&mut schema.tables[state_indexes[name]], error)?;
        }
        let routed: Vec<usize> = (0..plan.tables.len()).filter(|&index| target.routes[index].is_some()).collect();
        let is_kept = |&index: &usize| schema.tables[state_indexes[&plan.tables[index].table.name]].made.is_some();
        if is_new_flow && schema.tables.iter().any(|table| table.made.is_some()) && !routed.iter().any(is_kept) {
            let message = "the target is a replica of other tables, all of which this flow would drop";
            let help = "add these tables to the replica's flow, or end the replica with `--remove`";
            return Err(RunError::refusal(message, help));
        }
        let tables: Vec<&Table> = routed.iter().map(|&index| &*plan.tables[index].table).collect();
        let obstacles = self.log.check_followable(&tables).await?;
        let mut replicated = Vec::new();
        let rebuilds_tables = target.target.capabilities().rebuilds_tables;
        let has_begun = schema.tables.iter().any(|table| table.made.is_some());
        let made_names: HashSet<TableName> =
            self.state.schema.tables.iter().filter_map(|table| Some(table.made.as_ref()?.0.clone())).collect();
        // The first start has checked the target, and a change log only adds files.
        let guards_names = !(made_names.is_empty() || self.may_replace || self.sink.is_change_log());
        let mut has_looked = false;
        for (index, obstacle) in routed.into_iter().zip(obstacles) {
            let table_plan = &plan.tables[index];
            let (Some(route), Some(load)) = (&target.routes[index], target.load(index)) else {
                continue;
            };
            let state_index = state_indexes[&table_plan.table.name];
            let name = &table_plan.table.name;
            let tracked = &mut schema.tables[state_index];
            let subset = &plan.subset.tables[index];
            tracked.shows_all_rows = !subset.is_emptied && subset.filters.is_empty();
            tracked.hidden_as.take_if(|_| !tracked.shows_all_rows);
            if let Some(former_name) = &tracked.hidden_as {
                let reason = format!(
                    "its rows were left out when it was called {former_name}; skip it under its new name, or copy it with `--resume-table`"
                );
                self.hold_back(tracked, reason);
                continue;
            }
            if has_begun
                && tracked.made.is_none()
                && let Some(original) = shadows::original_of(plan, index, &self.state.schema)
            {
                let reason = format!(
                    "it looks like a working copy of {original}, and lacks that table's rules; skip it, or give it rules of its own"
                );
                self.hold_back(tracked, reason);
                continue;
            }
            let is_hidden = |column: usize| {
                table_plan.treatments[column].is_left_out() || table_plan.treatments[column].is_masked()
            };
            let is_copied = |column: usize| {
                matches!(table_plan.treatments[column], Treatment::Copied) && route.columns.contains(&column)
            };
            let has_lost_rule = |&column: &usize| tracked.columns[column].was_hidden == Some(true) && is_copied(column);
            if let Some(column) = (0..table_plan.treatments.len()).find(has_lost_rule)
                && (tracked.is_checked || self.flow.masks())
            {
                let reason = format!(
                    "{} was masked or excluded, and now has no rule; give it one, which may be `keep`, or restore a foreign key that brought it",
                    table_plan.table.label(column)
                );
                self.hold_back(tracked, reason);
                continue;
            }
            tracked.is_held_back = false;
            let lacks_rule = |&column: &usize| {
                let needs_rule = tracked.columns[column].was_hidden.is_none()
                    && (lost_hidden_column[state_index] || !self.flow.keeps_unlisted());
                // A column with no rule stays an error after the table is resumed, or the flow is edited elsewhere.
                (tracked.is_checked || tracked.made.is_some() && self.flow.masks()) && needs_rule && is_copied(column)
            };
            let columns = load.table.columns.iter().map(|column| {
                let native = column.native.as_ref();
                let native = native.map(|native| (&native.type_name, &native.collation, &native.generated));
                (&column.name, &column.ty, column.nullable, native)
            });
            let keys: Vec<_> = load.table.keys().map(|key| &key.columns).collect();
            let made = (load.table.name.clone(), short_hash(json!([columns.collect::<Vec<_>>(), keys])));
            let is_changed = tracked.made.as_ref().is_some_and(|made_before| *made_before != made);
            let without_rule = (0..table_plan.treatments.len()).filter(lacks_rule);
            let without_rule: Vec<String> = without_rule.map(|column| table_plan.table.label(column)).collect();
            let mut is_taken = false;
            if guards_names && tracked.suspended.is_none() && !made_names.contains(&made.0) {
                if !std::mem::replace(&mut has_looked, true) {
                    self.sink.forget_tables();
                }
                is_taken = self.sink.has_table(&made.0).await?;
            }
            let table_error = match without_rule.split_first() {
                Some((first, others)) => Some(Error::new(
                    format!(
                        "{first} is new, and has no rule{}",
                        others.iter().map(|other| format!(", nor has {other}")).joined("")
                    ),
                    "add a rule to the flow, or `keep` to copy the column, and start again",
                )),
                None if is_taken => Some(Error::new(
                    format!("the target has a table {} that this replica did not make", made.0),
                    "drop or rename it, or use mode `replace`, and resume the table",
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
            let rules: Vec<_> = table_plan.steps().map(rule_text).collect();
            let hidden: Vec<bool> = (0..table_plan.treatments.len())
                .filter(|&column| !tracked.columns[column].is_ignored)
                .map(is_hidden)
                .collect();
            let ids: Vec<_> =
                tracked.columns.iter().filter(|column| !column.is_ignored).map(|column| column.id).collect();
            let contents = short_hash(json!([rules, hidden, ids, subset.filters, subset.is_emptied]));
            let key = rows::locator_columns(table_plan, &route.columns, self.sink.is_change_log());
            let signature = |(position, column): &(usize, Column)| (*position, column.name.clone(), column.ty.clone());
            let is_same_key = key.iter().map(signature).eq(tracked.watched.key.iter().map(signature));
            // A table is reloaded if a new version of its rules produces different values.
            let version = table_plan.steps().map(|step| step.rule.version()).max();
            let version =
                version.filter(|&version| version > 1).map(|version| format!(" v{version}")).unwrap_or_default();
            let contents = format!("{contents} {}{version}", table_plan.table.storage);
            let fingerprint = fingerprinter.table(index, load);
            // A state with no fingerprint is from a release that gave a database's tables no triggers and no record.
            let is_redefined = tracked
                .fingerprint
                .as_ref()
                .map_or(self.sink.is_database(), |old| !old.has_definition_of(&fingerprint));
            let may_alter = tracked.is_loaded
                && is_changed
                && !tracked.is_behind
                && tracked.made.as_ref().is_some_and(|(name, _)| *name == made.0)
                && key.iter().map(|(_, column)| &column.name).eq(tracked
                    .watched
                    .key
                    .iter()
                    .map(|(_, column)| &column.name));
            let old_fingerprint = tracked.fingerprint.as_ref().filter(|_| may_alter);
            let column_changes = old_fingerprint.and_then(|old| ColumnChanges::between(old, &fingerprint));
            if column_changes.is_none() && (tracked.is_behind || contents != tracked.contents || !is_same_key) {
                self.touched.add(tracked.watched.serial, None);
                tracked.is_behind = true;
            }
            for (column, tracked_column) in tracked.columns.iter_mut().enumerate() {
                let inputs = table_plan.table.columns[column].generated_from.iter().flatten();
                let mut inputs = inputs.filter_map(|name| table_plan.table.column_index(name));
                let is_recomputed = matches!(table_plan.treatments[column], Treatment::Recomputed);
                tracked_column.was_hidden = Some(is_hidden(column) || is_recomputed && inputs.any(is_hidden));
            }
            // Only a load renews what the target keeps beside the rows, such as statistics and earlier versions.
            let old_fingerprint = tracked.fingerprint.iter();
            let with_new_values: Vec<&str> =
                old_fingerprint.flat_map(|old| old.columns_with_other_values(&fingerprint)).collect();
            let hides = |name: &&str| load.table.column(name).is_some_and(|column| column.is_masked || column.absent);
            tracked.has_exposed_entries |=
                is_new_flow && self.sink.is_change_log() && with_new_values.iter().any(hides);
            tracked.is_loaded &= !(is_changed || is_redefined && rebuilds_tables) && with_new_values.is_empty();
            tracked.fingerprint = Some(fingerprint);
            tracked.is_checked = true;
            tracked.contents = contents;
            tracked.watched.key = key;
            replicated.push(ReplicatedTable { index, state_index, made, column_changes });
        }
        // A table that the flow no longer includes must be reloaded if it is included again.
        let kept: HashSet<usize> = replicated.iter().map(|table| table.state_index).collect();
        for (state_index, table) in schema.tables.iter_mut().enumerate() {
            table.is_loaded &= kept.contains(&state_index);
        }
        Ok(replicated)
    }

    /// Leaves a table out of this round. Unlike a suspended table, it comes back as soon as the reason has gone.
    fn hold_back(&mut self, table: &mut TrackedTable, reason: String) {
        if !std::mem::replace(&mut table.is_held_back, true) {
            self.record_event(EventKind::Exception, &table.watched.name, format!("left out: {reason}"));
        }
        self.held_back.push((table.watched.name.to_string(), reason));
    }
}
