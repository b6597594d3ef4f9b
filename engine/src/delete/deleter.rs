//! Runs one transaction of a delete: stages the archived rows, excludes those that must be kept, and deletes the rest.

use veilflow_connectors::sql::{Joined, name_list};
use veilflow_connectors::{Batches, Error, Result, RowSet, TransactionStep, equijoin_condition, failpoint, quote};

use super::TableDeleteCounts;
use super::scope::{ChildReference, SelectedTable};
use super::scratch::{ScratchTables, reachable};

pub struct Deleter<'a> {
    pub scratch: ScratchTables<'a>,
    /// For each table, whether its staged rows count as deleted although they are still in the table.
    counts_as_deleted: Vec<bool>,
}

impl<'a> Deleter<'a> {
    pub fn new(scratch: ScratchTables<'a>) -> Self {
        Self { counts_as_deleted: vec![false; scratch.names.len()], scratch }
    }

    /// Deletes some rows of some tables, and counts the outcomes. Without `deletes`, the rows stay in their tables, but
    /// later transactions treat them as deleted.
    pub async fn run_transaction(
        &mut self,
        rows: Vec<(usize, Batches)>,
        deletes: bool,
    ) -> Result<Vec<TableDeleteCounts>> {
        let group: Vec<usize> = rows.iter().map(|(table, _)| *table).collect();
        self.scratch.editor.transact(TransactionStep::Begin).await?;
        let counts = self.delete_rows(rows, deletes).await;
        group.iter().for_each(|&table| self.counts_as_deleted[table] = !deletes);
        let end = if counts.is_ok() { TransactionStep::Commit } else { TransactionStep::Rollback };
        let ended = self.scratch.editor.transact(end).await;
        counts.and_then(|counts| ended.map(|()| counts))
    }

    async fn delete_rows(&mut self, rows: Vec<(usize, Batches)>, deletes: bool) -> Result<Vec<TableDeleteCounts>> {
        let scope = self.scratch.scope;
        let mut table_counts = Vec::new();
        for (table, batches) in rows {
            table_counts.push((table, self.stage_rows(table, batches).await?));
        }
        let group: Vec<usize> = table_counts.iter().map(|(table, _)| *table).collect();
        let has_cycle = group.iter().any(|&child| group.iter().any(|&parent| scope.is_child(child, parent)));
        // A kept row also keeps the rows that it refers to, transitively.
        let mut is_stable = false;
        while !is_stable {
            if has_cycle {
                self.exclude_ancestors(&mut table_counts, &group).await?;
            }
            is_stable = true;
            for (table, counts) in &mut table_counts {
                for reference in &scope.tables[*table].references {
                    let condition = self.referenced_condition(*table, reference);
                    let excluded = self.exclude(*table, &condition, &mut counts.deleted).await;
                    let excluded = excluded.map_err(|error| {
                        error.within(format_args!("cannot look for references in {}", reference.child.name))
                    })?;
                    counts.still_referenced += excluded;
                    is_stable &= excluded == 0 || !has_cycle;
                }
            }
        }
        if deletes {
            self.delete_staged(&table_counts).await?;
            failpoint("deleting")?;
        }
        Ok(table_counts.into_iter().map(|(_, counts)| counts).collect())
    }

    /// Stages the rows, and excludes those that are missing from the table or have changed.
    async fn stage_rows(&mut self, table: usize, batches: Batches) -> Result<TableDeleteCounts> {
        self.counts_as_deleted[table] = true;
        let selected = self.scratch.fill(table, batches).await?;
        let [exists, unchanged] = self.scratch.existence_conditions(table);
        let mut counts = TableDeleteCounts { selected, deleted: selected, ..TableDeleteCounts::default() };
        // Usually no row is missing or changed, and then one query on the table is enough.
        let differing = format!("{} WHERE NOT {unchanged}", self.scratch.names[table]);
        if !self.scratch.editor.locks_plain_reads() || self.scratch.editor.count(&differing).await? > 0 {
            counts.not_found = self.exclude(table, &format!("NOT {exists}"), &mut counts.deleted).await?;
            counts.changed = self.exclude(table, &format!("NOT {unchanged}"), &mut counts.deleted).await?;
        }
        Ok(counts)
    }

    /// Excludes each row that a kept row refers to, directly or indirectly. References are followed in memory, because
    /// each step would cost the database a scan of the scratch table.
    async fn exclude_ancestors(
        &mut self,
        table_counts: &mut [(usize, TableDeleteCounts)],
        group: &[usize],
    ) -> Result<()> {
        let scope = self.scratch.scope;
        let mut kept = RowSet::new();
        for &table in group {
            for reference in &scope.tables[table].references {
                let condition = self.referenced_condition(table, reference);
                kept |= self.scratch.numbers(table, &condition).await?;
            }
        }
        if kept.is_empty() {
            return Ok(());
        }
        let links = self.scratch.links(group, group).await?;
        let is_kept = self.scratch.in_numbers(&reachable(kept, links)).await?;
        for (table, counts) in table_counts {
            counts.still_referenced += self.exclude(*table, &is_kept, &mut counts.deleted).await?;
        }
        Ok(())
    }

    /// Deletes the staged rows from their tables. Fails unless exactly those rows were deleted.
    async fn delete_staged(&mut self, table_counts: &[(usize, TableDeleteCounts)]) -> Result<()> {
        let scope = self.scratch.scope;
        let to_delete = || table_counts.iter().filter(|(_, counts)| counts.deleted > 0);
        let removal = |&(index, _): &(usize, TableDeleteCounts)| {
            let SelectedTable { table, key, .. } = &scope.tables[index];
            (table, self.scratch.editor.delete_statement(table, key, &self.scratch.names[index]))
        };
        let removals: Vec<_> = to_delete().map(removal).collect();
        let names = removals.iter().map(|(table, _)| &table.name).joined(", ");
        let deleted = self.scratch.editor.delete_together(&removals).await.map_err(|error| error.within(&names))?;
        for &(table, _) in to_delete() {
            let [exists, _] = self.scratch.existence_conditions(table);
            let kept = self.scratch.editor.count(&format!("{} WHERE {exists}", self.scratch.names[table])).await?;
            if kept > 0 {
                let name = &scope.tables[table].table.name;
                let message = format!("a trigger or a rule keeps {kept} rows of {name} from being deleted");
                let help = "disable it during the delete, or remove the table from the archive's selection";
                return Err(Error::new(message, help));
            }
        }
        match deleted.unwrap_or(0).saturating_sub(to_delete().map(|(_, counts)| counts.deleted).sum()) {
            0 => Ok(()),
            others => Err(Error::new(
                format!(
                    "deleting from {names} would take along {others} other rows or large objects, \
                     through a trigger or a rule"
                ),
                "`restore` could not bring them back: disable the trigger or rule, or add their table \
                 to `access.relationships` and archive again",
            )),
        }
    }

    /// Returns the SQL condition that a kept row refers to a staged row.
    fn referenced_condition(&self, parent: usize, reference: &ChildReference) -> String {
        let (from, refers) = self.scratch.join_to_child(parent, &self.scratch.names[parent], reference);
        let mut sql = format!("EXISTS (SELECT 1 FROM {from} WHERE {refers}");
        sql.extend(reference.when.iter().map(|when| format!(" AND ({when})")));
        if let Some(child_index) = reference.child_index.filter(|&child_index| self.counts_as_deleted[child_index]) {
            let key = &self.scratch.scope.tables[child_index].key;
            let stage = &self.scratch.names[child_index];
            let list = name_list(key);
            // MySQL can read the table that it is deleting from only through a derived table.
            let deleted =
                if child_index == parent { format!("(SELECT DISTINCT {list} FROM {stage})") } else { stage.clone() };
            let on = equijoin_condition("veilflow_g", &quote(&reference.child.name.name), key.iter().zip(key));
            sql += &format!(" AND NOT EXISTS (SELECT 1 FROM {deleted} veilflow_g WHERE {on})");
        }
        sql + ")"
    }

    /// Removes the rows that meet a condition from a scratch table, updates `remaining`, and returns how many it
    /// removed.
    async fn exclude(&mut self, table: usize, condition: &str, remaining: &mut u64) -> Result<u64> {
        if *remaining == 0 {
            return Ok(0);
        }
        let stage = &self.scratch.names[table];
        self.scratch.editor.execute(&format!("DELETE FROM {stage} WHERE {condition}")).await?;
        let count = self.scratch.editor.count(stage).await?;
        Ok(std::mem::replace(remaining, count) - count)
    }
}
