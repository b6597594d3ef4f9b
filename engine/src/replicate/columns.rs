//! Adds and drops a table's columns in place, where that gives the same table as a new load.

use arrow::array::{Array, AsArray, new_null_array};
use futures::TryStreamExt;
use veilflow_connectors::{ChangedKeys, Column, DefinitionKind, Error, Load, Result, WatchedTable, quote};
use veilflow_planner::{ColumnAction, Plan, RuleStep, TablePlan};

use super::Replicator;
use super::families::families;
use super::fingerprints::{Fingerprint, Fingerprinter};
use super::review::ReplicatedTable;
use crate::RunError;

pub(super) struct ColumnChanges {
    dropped: Vec<String>,
    added: Vec<String>,
}

impl ColumnChanges {
    /// `None` unless the new table is the old one, less some columns and with others at its end.
    pub fn between(old: &Fingerprint, new: &Fingerprint) -> Option<Self> {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            old.columns.iter().partition(|column| new.columns.iter().any(|new| new.name == column.name));
        let (first, added) = new.columns.split_at_checked(kept.len())?;
        let is_same = (&old.table, &old.rows) == (&new.table, &new.rows) && !kept.is_empty() && first.iter().eq(kept);
        is_same.then(|| Self {
            dropped: dropped.iter().map(|column| column.name.clone()).collect(),
            added: added.iter().map(|column| column.name.clone()).collect(),
        })
    }
}

impl Replicator<'_> {
    /// A table that cannot be altered is left to be loaded again.
    pub(super) async fn alter_tables(
        &mut self,
        plan: &Plan,
        fingerprinter: &Fingerprinter<'_>,
        tables: &[ReplicatedTable],
    ) -> Result<(), RunError> {
        let has_changes = tables.iter().any(|table| table.column_changes.is_some());
        for family in if has_changes { families(plan, tables) } else { Vec::new() } {
            let [table] = family[..] else { continue };
            let Some(changes) = table.column_changes.as_ref().filter(|_| self.sink.is_database()) else { continue };
            let serial = self.state.schema.tables[table.state_index].watched.serial;
            if self.loads.is_loading(serial) || matches!(self.touched.tables.get(&serial), Some(ChangedKeys::All)) {
                continue;
            }
            // An alteration that is cut short must lead to a new load.
            self.save("loading").await?;
            if self.alter(plan, fingerprinter, table, changes).await.unwrap_or(false) {
                let tracked = &mut self.state.schema.tables[table.state_index];
                tracked.made = Some(table.made.clone());
                tracked.is_loaded = true;
            }
        }
        Ok(())
    }

    async fn alter(
        &mut self,
        plan: &Plan,
        fingerprinter: &Fingerprinter<'_>,
        table: &ReplicatedTable,
        changes: &ColumnChanges,
    ) -> Result<bool> {
        let load: &Load = plan.targets[0].load(table.index).ok_or_else(|| Error::internal("a table has no load"))?;
        let watched = &self.state.schema.tables[table.state_index].watched;
        let mut additions = Vec::new();
        for column in changes.added.iter().filter_map(|name| load.table.column(name)) {
            let mut parts = fingerprinter.parts_of_column(load, column);
            let has_default = column.native.as_ref().is_some_and(|native| native.default.is_some());
            let is_plain = parts.all(|part| part.kind == DefinitionKind::Default && column.default.is_some())
                && has_default == column.default.is_some()
                && !(column.counts_up || column.was_generated || column.generated_from.is_some());
            if !is_plain {
                return Ok(false);
            }
            let changed = self.touched.tables.get(&watched.serial);
            let Some(value) = common_value(plan, &plan.tables[table.index], column, watched, changed).await? else {
                return Ok(false);
            };
            additions.push((column, value));
        }
        self.drop_foreign_keys_on(&table.made.0, &changes.dropped).await?;
        self.sink.alter_table(&load.table, &changes.dropped, additions).await
    }
}

/// The text of the value that a new column has in the target's rows, apart from those that the round replaces anyway.
/// `None` if the rows differ in it.
async fn common_value(
    plan: &Plan,
    table: &TablePlan,
    column: &Column,
    watched: &WatchedTable,
    changed: Option<&ChangedKeys>,
) -> Result<Option<Option<String>>> {
    let (Some(index), Some(finder)) = (table.table.column_index(column.defined_name()), plan.source.finder()) else {
        return Ok(None);
    };
    if column.absent {
        return Ok(column.default.is_none().then_some(None));
    }
    let source_column = &table.table.columns[index];
    let unchanged = match changed {
        Some(ChangedKeys::Some(keys)) if (1..=watched.max_keys_per_query()).contains(&keys.len()) => {
            format!("({}) IS NOT TRUE", watched.condition(&keys.iter().map(|key| &**key).collect::<Vec<_>>()))
        }
        _ => "1 = 1".into(),
    };
    let list = format!("{} AS veilflow_value,", finder.text(quote(&source_column.name), source_column));
    let rows = finder.select(&table.table, &list, None, &unchanged).await?;
    let query = finder.first(&format!("DISTINCT veilflow_value FROM ({rows}) veilflow_rows"), 2);
    let batches: Vec<_> = finder.query(&query, &[], 1).await?.try_collect().await?;
    let values: Vec<Option<&str>> = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).collect();
    let steps = table.treatments[index].steps();
    let keeps_null = |step: &RuleStep| match &step.action {
        ColumnAction::Keep => true,
        ColumnAction::Mask(mask, row) if row.is_empty() => mask
            .apply(&new_null_array(&source_column.ty.arrow(), 1), &[])
            .is_ok_and(|masked| masked.logical_null_count() == 1),
        _ => false,
    };
    Ok(match values[..] {
        [None] if steps.iter().all(keeps_null) => Some(None),
        [Some(text)] if !table.treatments[index].is_masked() => Some(Some(text.into())),
        _ => None,
    })
}
