//! One transaction of a delete. Archived rows are staged, those that must stay are struck from the stage, and the
//! rest are deleted.

use veilflow_connectors::{Batches, Editor, Endpoint, Error, Result, Step, equal, failpoint, quote};

use super::Fates;
use super::scope::{Doomed, Referrer, Scope};

pub struct Eraser<'a> {
    /// `None` while it is being opened again.
    editor: Option<Box<dyn Editor>>,
    scope: &'a Scope,
    /// By table.
    stages: Vec<String>,
    /// Whether each stage holds rows that count as gone, though they are still in their table.
    is_gone: Vec<bool>,
}

impl<'a> Eraser<'a> {
    pub async fn open(endpoint: &dyn Endpoint, scope: &'a Scope) -> Result<Self> {
        let mut eraser = Self { editor: None, scope, stages: Vec::new(), is_gone: vec![false; scope.tables.len()] };
        eraser.reopen(endpoint).await.map(|()| eraser)
    }

    pub async fn reopen(&mut self, endpoint: &dyn Endpoint) -> Result<()> {
        (self.editor, self.stages) = (None, Vec::new());
        let editor = self.editor.insert(endpoint.open_editor().await?);
        for own in &self.scope.tables {
            self.stages
                .push(editor.add_stage(&own.table, &own.load).await.map_err(|error| error.within(&own.table.name))?);
        }
        Ok(())
    }

    pub async fn close(&mut self) -> Result<()> {
        self.editor()?.clear().await
    }

    fn editor(&mut self) -> Result<&mut (dyn Editor + 'static)> {
        self.editor.as_deref_mut().ok_or_else(|| Error::internal("the database is not open"))
    }

    /// Settles the fates of some rows of some tables. Without `deletes`, later passes take them for deleted.
    pub async fn pass(&mut self, rows: Vec<(usize, Batches)>, deletes: bool) -> Result<Vec<Fates>> {
        let group: Vec<usize> = rows.iter().map(|(table, _)| *table).collect();
        self.editor()?.transact(Step::Begin).await?;
        let fates = self.settle(rows, deletes).await;
        group.iter().for_each(|&table| self.is_gone[table] = !deletes);
        match fates {
            Ok(fates) => self.editor()?.transact(Step::Commit).await.map(|()| fates),
            Err(error) => {
                self.editor()?.transact(Step::Rollback).await.ok().map_or(Err(error.clone()), |()| Err(error))
            }
        }
    }

    async fn settle(&mut self, rows: Vec<(usize, Batches)>, deletes: bool) -> Result<Vec<Fates>> {
        let mut all = Vec::new();
        for (table, batches) in rows {
            let name = &self.scope.tables[table].table.name;
            all.push((table, self.stage(table, batches).await.map_err(|error| error.within(name))?));
        }
        // A row that stays keeps the rows that it refers to, and so on.
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            let is_ring = |own: &Referrer| all.iter().any(|(table, _)| own.place == Some(*table));
            let has_ring = all.iter().any(|(table, _)| self.scope.tables[*table].referrers.iter().any(is_ring));
            for (table, fates) in &mut all {
                for referrer in &self.scope.tables[*table].referrers {
                    let condition = self.refers(*table, referrer)?;
                    let struck = self.strike(*table, &condition, &mut fates.deleted).await?;
                    fates.still_referenced += struck;
                    is_settled &= struck == 0 || !has_ring;
                }
            }
        }
        if deletes {
            let mut statements = Vec::new();
            for (table, _) in all.iter().filter(|(_, fates)| fates.deleted > 0) {
                let (Doomed { table, key, .. }, stage) = (&self.scope.tables[*table], self.stages[*table].clone());
                statements.push(self.editor()?.removal(table, key, &stage));
            }
            self.editor()?.delete_together(&statements).await?;
            failpoint("deleting")?;
        }
        Ok(all.into_iter().map(|(_, fates)| fates).collect())
    }

    /// Leaves in the stage the rows that the table has, unchanged.
    async fn stage(&mut self, index: usize, batches: Batches) -> Result<Fates> {
        let (Doomed { table, key, .. }, stage) = (&self.scope.tables[index], self.stages[index].clone());
        self.is_gone[index] = true;
        let editor = self.editor()?;
        let selected = editor.fill(&stage, batches).await?;
        let found = format!(
            "SELECT 1 FROM {} veilflow_t WHERE {}",
            editor.table(table),
            equal("veilflow_t", &stage, key.iter().zip(key))
        );
        let same = table.columns.iter().map(|own| {
            let name = quote(&own.name);
            format!(" AND {}", editor.same(own, &format!("veilflow_t.{name}"), &format!("{stage}.{name}")))
        });
        let differs = format!("NOT EXISTS ({found}{})", same.collect::<String>());
        let mut fates = Fates { selected, deleted: selected, ..Fates::default() };
        // Nearly always none is missing, and one look at the table is then enough.
        let (missing, before) = (format!("NOT EXISTS ({found})"), fates.deleted);
        if editor.count(&format!("{stage} WHERE {differs}")).await? > 0 || !self.editor()?.reads_hold() {
            fates.not_found = self.strike(index, &missing, &mut fates.deleted).await?;
            self.strike(index, &differs, &mut fates.deleted).await?;
            fates.changed = before - fates.not_found - fates.deleted;
        }
        Ok(fates)
    }

    /// Whether a row that is to stay refers to a staged row.
    fn refers(&mut self, parent: usize, referrer: &Referrer) -> Result<String> {
        let (child, alias) = (self.editor()?.table(&referrer.child), quote(&referrer.child.name.name));
        let on = equal(&alias, &self.stages[parent], referrer.columns.iter().map(|(own, theirs)| (own, theirs)));
        let mut sql = format!("EXISTS (SELECT 1 FROM {child} {alias} WHERE {on}");
        sql.extend(referrer.when.iter().map(|when| format!(" AND ({when})")));
        if let Some(place) = referrer.place.filter(|&place| self.is_gone[place]) {
            let (key, stage) = (&self.scope.tables[place].key, &self.stages[place]);
            let list = key.iter().map(|own| quote(own)).collect::<Vec<_>>().join(", ");
            // MySQL reads the table that it deletes from only by way of a copy.
            let gone = if place == parent { format!("(SELECT DISTINCT {list} FROM {stage})") } else { stage.clone() };
            sql += &format!(
                " AND NOT EXISTS (SELECT 1 FROM {gone} veilflow_g WHERE {})",
                equal("veilflow_g", &alias, key.iter().zip(key))
            );
        }
        Ok(sql + ")")
    }

    /// Takes rows out of a stage that has `left` rows, and counts them.
    async fn strike(&mut self, table: usize, condition: &str, left: &mut u64) -> Result<u64> {
        if *left == 0 {
            return Ok(0);
        }
        let stage = self.stages[table].clone();
        self.editor()?.execute(&format!("DELETE FROM {stage} WHERE {condition}")).await?;
        let now = self.editor()?.count(&stage).await?;
        Ok(std::mem::replace(left, now) - now)
    }
}
