//! One transaction of a delete. Archived rows are staged, those that must stay are struck from the stage, and the
//! rest are deleted.

use veilflow_connectors::{Batches, Error, Result, RowSet, TransactionStep, equal, failpoint, quote};

use super::Fates;
use super::scope::Referrer;
use super::stages::{Stages, reach};

pub struct Eraser<'a> {
    pub stages: Stages<'a>,
    /// Whether each stage holds rows that count as gone, though they are still in their table.
    is_gone: Vec<bool>,
}

impl<'a> Eraser<'a> {
    pub fn new(stages: Stages<'a>) -> Self {
        Self { is_gone: vec![false; stages.names.len()], stages }
    }

    /// Settles the fates of some rows of some tables. Without `deletes`, later passes take them for deleted.
    pub async fn pass(&mut self, rows: Vec<(usize, Batches)>, deletes: bool) -> Result<Vec<Fates>> {
        let group: Vec<usize> = rows.iter().map(|(table, _)| *table).collect();
        self.stages.editor.transact(TransactionStep::Begin).await?;
        let fates = self.settle(rows, deletes).await;
        group.iter().for_each(|&table| self.is_gone[table] = !deletes);
        let ended = self
            .stages
            .editor
            .transact(if fates.is_ok() { TransactionStep::Commit } else { TransactionStep::Rollback })
            .await;
        fates.and_then(|fates| ended.map(|()| fates))
    }

    async fn settle(&mut self, rows: Vec<(usize, Batches)>, deletes: bool) -> Result<Vec<Fates>> {
        let scope = self.stages.scope;
        let mut all = Vec::new();
        for (table, batches) in rows {
            all.push((table, self.stage(table, batches).await?));
        }
        let group: Vec<usize> = all.iter().map(|(table, _)| *table).collect();
        let has_ring = group.iter().any(|&child| group.iter().any(|&parent| scope.is_child(child, parent)));
        // A row that stays keeps the rows that it refers to, and so on.
        let mut is_settled = false;
        while !is_settled {
            if has_ring {
                self.strike_chains(&mut all, &group).await?;
            }
            is_settled = true;
            for (table, fates) in &mut all {
                for referrer in &scope.tables[*table].referrers {
                    let condition = self.is_referred_to(*table, referrer);
                    let struck = self.strike(*table, &condition, &mut fates.deleted).await;
                    let struck = struck.map_err(|error| {
                        error.within(format_args!("cannot look for references in {}", referrer.child.name))
                    })?;
                    fates.still_referenced += struck;
                    is_settled &= struck == 0 || !has_ring;
                }
            }
        }
        if deletes {
            self.remove(&all).await?;
            failpoint("deleting")?;
        }
        Ok(all.into_iter().map(|(_, fates)| fates).collect())
    }

    /// Leaves in the stage the rows that the table has, unchanged.
    async fn stage(&mut self, table: usize, batches: Batches) -> Result<Fates> {
        self.is_gone[table] = true;
        let selected = self.stages.fill(table, batches).await?;
        let [found, unchanged] = self.stages.found(table);
        let mut fates = Fates { selected, deleted: selected, ..Fates::default() };
        // Nearly always none is missing, and one look at the table is then enough.
        let differing = format!("{} WHERE NOT {unchanged}", self.stages.names[table]);
        if !self.stages.editor.reads_hold() || self.stages.editor.count(&differing).await? > 0 {
            fates.not_found = self.strike(table, &format!("NOT {found}"), &mut fates.deleted).await?;
            fates.changed = self.strike(table, &format!("NOT {unchanged}"), &mut fates.deleted).await?;
        }
        Ok(fates)
    }

    /// Strikes each row that a staying one refers to, with all that it refers to in turn. Links are followed in
    /// memory, as each would cost the database a pass over the stage.
    async fn strike_chains(&mut self, all: &mut [(usize, Fates)], group: &[usize]) -> Result<()> {
        let scope = self.stages.scope;
        let mut kept = RowSet::new();
        for &table in group {
            for referrer in &scope.tables[table].referrers {
                let condition = self.is_referred_to(table, referrer);
                kept |= self.stages.numbers(table, &condition).await?;
            }
        }
        if kept.is_empty() {
            return Ok(());
        }
        let links = self.stages.links(group, group).await?;
        let is_marked = self.stages.mark(&reach(kept, links)).await?;
        for (table, fates) in all {
            fates.still_referenced += self.strike(*table, &is_marked, &mut fates.deleted).await?;
        }
        Ok(())
    }

    /// Deletes the staged rows from their tables, and fails unless just those went.
    async fn remove(&mut self, all: &[(usize, Fates)]) -> Result<()> {
        let scope = self.stages.scope;
        let doomed = || all.iter().filter(|(_, fates)| fates.deleted > 0);
        let removal = |&(place, _): &(usize, Fates)| {
            let (table, key) = (&scope.tables[place].table, &scope.tables[place].key);
            (table, self.stages.editor.removal(table, key, &self.stages.names[place]))
        };
        let removals: Vec<_> = doomed().map(removal).collect();
        let names = removals.iter().map(|(table, _)| table.name.to_string()).collect::<Vec<_>>().join(", ");
        let gone = self.stages.editor.delete_together(&removals).await.map_err(|error| error.within(&names))?;
        for &(table, _) in doomed() {
            let [found, _] = self.stages.found(table);
            let kept = self.stages.editor.count(&format!("{} WHERE {found}", self.stages.names[table])).await?;
            if kept > 0 {
                let message = format!(
                    "a trigger or a rule keeps {kept} rows of {} from being deleted",
                    scope.tables[table].table.name
                );
                return Err(Error::new(
                    message,
                    "disable it for the delete, or take the table out of the archive's selection",
                ));
            }
        }
        match gone.unwrap_or(0).saturating_sub(doomed().map(|(_, fates)| fates.deleted).sum()) {
            0 => Ok(()),
            others => Err(Error::new(
                format!(
                    "deleting from {names} would take along {others} other rows or large objects, through a trigger or a rule"
                ),
                "only what `restore` brings back may go: disable it, or add their table to `access.relationships` and archive again",
            )),
        }
    }

    /// Whether a row that is to stay refers to a staged row.
    fn is_referred_to(&self, parent: usize, referrer: &Referrer) -> String {
        let (from, refers) = self.stages.reference(parent, &self.stages.names[parent], referrer);
        let mut sql = format!("EXISTS (SELECT 1 FROM {from} WHERE {refers}");
        sql.extend(referrer.when.iter().map(|when| format!(" AND ({when})")));
        if let Some(place) = referrer.place.filter(|&place| self.is_gone[place]) {
            let key = &self.stages.scope.tables[place].key;
            let stage = &self.stages.names[place];
            let list = key.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ");
            // MySQL reads the table that it deletes from only by way of a copy.
            let gone = if place == parent { format!("(SELECT DISTINCT {list} FROM {stage})") } else { stage.clone() };
            let on = equal("veilflow_g", &quote(&referrer.child.name.name), key.iter().zip(key));
            sql += &format!(" AND NOT EXISTS (SELECT 1 FROM {gone} veilflow_g WHERE {on})");
        }
        sql + ")"
    }

    /// Takes rows out of a stage that has `left` rows, and counts them.
    async fn strike(&mut self, table: usize, condition: &str, left: &mut u64) -> Result<u64> {
        if *left == 0 {
            return Ok(0);
        }
        let stage = &self.stages.names[table];
        self.stages.editor.execute(&format!("DELETE FROM {stage} WHERE {condition}")).await?;
        let now = self.stages.editor.count(stage).await?;
        Ok(std::mem::replace(left, now) - now)
    }
}
