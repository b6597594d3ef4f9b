//! Writes Parquet files under hidden external tables. A new table is one of those, renamed; one that exists is
//! filled from it by the server, in whatever format it has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use veilflow_connectors::error::refuse_blocking;
use veilflow_connectors::load::{Action, Inspection, Placement, TableByTable, commit_table_by_table};
use veilflow_connectors::recast::recast;
use veilflow_connectors::render::ticks;
use veilflow_connectors::target::drain;
use veilflow_connectors::work::repeated_key;
use veilflow_connectors::{Batches, Column, Committed, Error, Load, Mode, Receipt, Result, Staging, Type, Work};
use veilflow_files::{Format, Lease, Writing, write_files};
use veilflow_sql::{OURS, Session, matches, repeats};

use crate::describe::{
    Described, partitions, property, {self},
};
use crate::session::{HIVE, type_name};
use crate::target::{HiveTarget, TablePlan};

pub struct HiveStaging {
    target: HiveTarget,
    work: Arc<Work>,
    placements: Vec<Placement<TablePlan>>,
    /// For each table that is ready, how many of its rows were there already.
    matched: Mutex<HashMap<usize, u64>>,
    lease: Lease,
}

/// Drops the hidden tables whose names start so, and with them their files.
fn clear(session: &mut dyn Session, prefix: &str) -> Result<()> {
    let mut hidden = describe::tables(session)?.into_iter().filter(|table| table.starts_with(prefix));
    hidden.try_for_each(|table| session.execute(&format!("DROP TABLE {} PURGE", HIVE.quote(&table))))
}

/// A table that is dropped takes its files with it, as one of Hive's own would.
fn create(name: &str, columns: &[(String, String)], partition_by: &[String], location: &str) -> String {
    let list = |columns: Vec<&(String, String)>| {
        columns.iter().map(|(name, ty)| format!("{} {ty}", HIVE.quote(name))).collect::<Vec<_>>().join(", ")
    };
    let stored = list(columns.iter().filter(|(name, _)| !partition_by.contains(name)).collect());
    let naming = list(
        partition_by
            .iter()
            .filter_map(|partition_column| columns.iter().find(|(name, _)| name == partition_column))
            .collect(),
    );
    let naming = if naming.is_empty() { naming } else { format!("PARTITIONED BY ({naming})") };
    let (name, location) = (HIVE.quote(name), HIVE.literal(location));
    format!(
        "CREATE EXTERNAL TABLE {name} ({stored}) {naming} STORED AS PARQUET LOCATION {location} TBLPROPERTIES ('external.table.purge' = 'true')"
    )
}

/// Hive would show another date for one outside its years, and NULL for empty text that names a partition.
fn check(batch: RecordBatch, load: &Load) -> Result<RecordBatch> {
    const DAYS: std::ops::Range<i64> = -719_162..2_932_897;
    for (place, (values, column)) in batch.columns().iter().zip(load.carried()).enumerate() {
        let flaw = match column.ty {
            Type::Date | Type::Timestamp { .. } => {
                let ticks = ticks(values)?;
                let per_day = if column.ty == Type::Date { 1 } else { 86_400_000_000 };
                let is_far = (0..values.len())
                    .any(|row| values.is_valid(row) && !DAYS.contains(&ticks[row].div_euclid(per_day)));
                is_far.then_some("a date outside the years 1 to 9999")
            }
            _ if load.partition_by.contains(&place) => veilflow_connectors::texts(values, &column.ty)?
                .iter()
                .any(|text| text == Some(""))
                .then_some("empty text for a partition"),
            _ => None,
        };
        if let Some(flaw) = flaw {
            return Err(Error::new(
                format!("{} has {flaw}, which Hive cannot hold", load.label(place)),
                "mask or exclude the column",
            ));
        }
    }
    Ok(batch)
}

impl HiveStaging {
    pub async fn open(target: HiveTarget, work: Arc<Work>) -> Result<Self> {
        let lease = Lease::take(&target.warehouse.0.open()?).await?;
        let mut staging = Self { target, work, placements: Vec::new(), matched: Mutex::default(), lease };
        match staging.create_stages().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    fn folder(&self, index: usize) -> String {
        format!(
            "{}{}",
            self.placements[index]
                .details
                .name
                .replace(|character: char| !character.is_ascii_alphanumeric(), "_")
                .trim_start_matches('_'),
            self.lease.tag
        ) + &format!("-{index}")
    }

    fn location(&self, index: usize) -> String {
        format!("{}/{}", self.target.warehouse.1, self.folder(index))
    }

    /// What the names of this run's hidden tables start with.
    fn prefix(&self) -> String {
        format!("{OURS}_{}_", &self.lease.tag[1..])
    }

    fn stage(&self, index: usize) -> String {
        format!("{}{index}", self.prefix())
    }

    async fn with_filling<T: Send + 'static>(
        &self,
        index: usize,
        placement: &Placement<TablePlan>,
        step: impl FnOnce(&mut Filling) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let placement = placement.clone();
        let stage = self.stage(index);
        let mode = self.work.options.mode;
        let filled = self.target.pool.run(move |session| {
            session.execute("SET hive.exec.dynamic.partition.mode = nonstrict")?;
            step(&mut Filling { session, placement: &placement, stage, mode })
        });
        filled.await
    }

    async fn create_stages(&mut self) -> Result<()> {
        self.target.pool.run(|session| clear(session, OURS)).await?;
        let (placements, concerns) = self.inspect().await?;
        refuse_blocking(concerns)?;
        self.placements = placements;
        for (index, Placement { load, .. }) in self.placements.iter().enumerate() {
            let columns: Vec<_> = load.carried().map(|column| (column.name.clone(), type_name(&column.ty))).collect();
            let sql = create(&self.stage(index), &columns, &load.partition_names(), &self.location(index));
            self.target
                .pool
                .run(move |session| session.execute(&sql))
                .await
                .map_err(|error| error.in_table(&load.table.name))?;
        }
        Ok(())
    }
}

/// One table's statements.
struct Filling<'a> {
    session: &'a mut dyn Session,
    placement: &'a Placement<TablePlan>,
    stage: String,
    mode: Mode,
}

impl Filling<'_> {
    /// Hive finds the partitions, and for a merge works out all the table's rows to be. Returns how many matched.
    fn seal(&mut self, location: &str) -> Result<u64> {
        let Placement { load, action, details: TablePlan { name, merge_key, .. }, .. } = self.placement;
        let stage = HIVE.quote(&self.stage);
        if !load.partition_by.is_empty() {
            // It would refuse a value that is escaped in its folder's name.
            self.session.run_all(&["SET hive.msck.path.validation = ignore", &format!("MSCK REPAIR TABLE {stage}")])?;
        }
        let names = match action {
            Action::Add => merge_key.clone(),
            Action::Create | Action::Replace => load.key_in(&load.table, Mode::Merge).unwrap_or_default(),
        };
        let key: Vec<String> = names.iter().map(|name| HIVE.quote(name)).collect();
        if !key.is_empty() && load.may_repeat(&load.table, &names) && self.session.finds(&repeats(&stage, &key))? {
            return Err(repeated_key(&load.table.name, &names));
        }
        let Some(existing) = self.placement.details.existing.as_ref().filter(|_| !merge_key.is_empty()) else {
            return Ok(0);
        };
        let table = HIVE.quote(name);
        let on = matches("t", "s", &key);
        let matched = self.session.count(&format!("{stage} s LEFT SEMI JOIN {table} t ON {on}"))?;
        let result = format!("{}_all", self.stage);
        self.session.execute(&create(
            &result,
            &existing.columns,
            &existing.partition_by,
            &format!("{location}-all"),
        ))?;
        let is_new = |name: &String| self.carried(name).is_some();
        let of_match = |(name, _): &(String, String)| match (is_new(name), HIVE.quote(name)) {
            (true, name) => format!("CASE WHEN s.{} IS NULL THEN t.{name} ELSE s.{name} END", key[0]),
            (false, name) => format!("t.{name}"),
        };
        let old = format!(
            "SELECT {} FROM {table} t LEFT JOIN {stage} s ON {on}",
            existing.columns.iter().map(of_match).collect::<Vec<_>>().join(", ")
        );
        let new = format!("{} LEFT JOIN {table} t ON {on} WHERE t.{} IS NULL", self.select(existing, &stage), key[0]);
        let parts = [(self.mode.updates(), old), (self.mode != Mode::Update, new)]
            .into_iter()
            .filter(|(is_wanted, _)| *is_wanted);
        for (_, select) in parts {
            self.insert("INTO", &result, existing, &select)?;
        }
        Ok(matched)
    }

    fn carried(&self, name: &str) -> Option<&Column> {
        self.placement.load.carried().find(|column| column.name.to_lowercase() == name)
    }

    /// The rows of a stage, with the columns of the table.
    fn select(&self, existing: &Described, stage: &str) -> String {
        let value = |(name, _): &(String, String)| {
            if self.carried(name).is_some() || self.stage.ends_with("_all") {
                format!("s.{}", HIVE.quote(name))
            } else {
                "NULL".into()
            }
        };
        format!("SELECT {} FROM {stage} s", existing.columns.iter().map(value).collect::<Vec<_>>().join(", "))
    }

    fn insert(&mut self, how: &str, table: &str, existing: &Described, select: &str) -> Result<()> {
        let naming = if existing.partition_by.is_empty() {
            String::new()
        } else {
            format!("PARTITION ({})", HIVE.list(&existing.partition_by))
        };
        self.session.execute(&format!("INSERT {how} TABLE {} {naming} {select}", HIVE.quote(table)))
    }

    fn record(&mut self, table: &str) -> Result<()> {
        let Placement { load, mask_record, .. } = self.placement;
        let properties = property(&load.table, mask_record.as_deref());
        self.session.execute(&format!("ALTER TABLE {} SET TBLPROPERTIES ({properties})", HIVE.quote(table)))
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.session.execute(&format!("ALTER TABLE {} RENAME TO {}", HIVE.quote(from), HIVE.quote(to)))
    }

    fn fill(&mut self) -> Result<()> {
        let Placement { action, details: TablePlan { name, existing, merge_key }, .. } = self.placement;
        let (is_whole, existing) = match (action, existing) {
            (Action::Create, _) | (_, None) => return Ok(()),
            (Action::Replace, Some(existing)) => (true, existing),
            (Action::Add, Some(existing)) => (self.mode.updates(), existing),
        };
        if !merge_key.is_empty() {
            self.stage += "_all";
        }
        let stage = HIVE.quote(&self.stage);
        let table = HIVE.quote(name);
        self.insert(if is_whole { "OVERWRITE" } else { "INTO" }, name, existing, &self.select(existing, &stage))?;
        if is_whole && !existing.partition_by.is_empty() {
            // An overwrite leaves the partitions for which it has no rows.
            let kept = partitions(self.session, &self.stage)?;
            for old in partitions(self.session, name)?.iter().filter(|partition| !kept.contains(partition)) {
                let plain =
                    |encoded: &str| percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned();
                let pairs = old.split('/').filter_map(|segment| segment.split_once('='));
                let pairs: Vec<String> = pairs
                    .map(|(name, value)| format!("{} = {}", HIVE.quote(&plain(name)), HIVE.literal(&plain(value))))
                    .collect();
                self.session.execute(&format!("ALTER TABLE {table} DROP PARTITION ({})", pairs.join(", ")))?;
            }
        }
        self.record(name)
    }
}

#[async_trait]
impl TableByTable for HiveStaging {
    type Details = TablePlan;

    async fn confirm_lock(&self) -> Result<()> {
        self.lease.check().await
    }

    async fn inspect(&self) -> Result<Inspection<TablePlan>> {
        self.target.inspect(&self.work).await
    }

    async fn get_ready(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let location = self.location(index);
        let matched = self.with_filling(index, placement, move |filling| filling.seal(&location)).await?;
        self.matched.lock().unwrap_or_else(PoisonError::into_inner).insert(index, matched);
        Ok(())
    }

    async fn create(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let stage = self.stage(index);
        let name = placement.details.name.clone();
        self.with_filling(index, placement, move |filling| {
            filling.record(&stage).and_then(|()| filling.rename(&stage, &name))
        })
        .await
    }

    async fn fill(&self, index: usize, placement: &Placement<TablePlan>) -> Result<u64> {
        self.with_filling(index, placement, |filling| filling.fill()).await?;
        Ok(self.matched.lock().unwrap_or_else(PoisonError::into_inner).remove(&index).unwrap_or(0))
    }

    async fn undo_create(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let stage = self.stage(index);
        let name = placement.details.name.clone();
        self.with_filling(index, placement, move |filling| filling.rename(&name, &stage)).await
    }
}

#[async_trait]
impl Staging for HiveStaging {
    async fn write_chunk(&self, index: usize, chunk: usize, _: &str, batches: Batches) -> Result<Receipt> {
        let placement = &self.placements[index];
        if self.work.options.mode == Mode::Update && placement.action == Action::Create {
            return drain(batches).await.map(Receipt::of);
        }
        let load = placement.load.clone();
        let batches = recast(batches, &self.work.loads[index], &placement.load, Default::default())
            .map(move |batch| check(batch?, &load));
        let writing = Writing {
            format: Format::Parquet,
            compression: self.work.options.compression,
            budget: self.target.budget,
            cipher: None,
        };
        let mut named = placement.load.clone();
        // Hive finds the folder of a partition only in lower case.
        placement
            .load
            .partition_by
            .iter()
            .for_each(|&place| named.table.columns[placement.load.columns[place].column].name.make_ascii_lowercase());
        let files =
            write_files(&self.lease.store, &self.folder(index), (chunk, ""), &named, batches.boxed(), writing).await;
        // Another try might not write over every file of this one.
        Ok(Receipt::of(files.map_err(Error::lasting)?.iter().map(|file| file.rows).sum()))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        let committed = commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await?;
        self.abort(false).await.ok();
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        // After a lost lease, the other hidden tables are those of the run that has it now.
        let prefix = self.prefix();
        let cleared = self.target.pool.run(move |session| clear(session, &prefix)).await;
        self.lease.release().await.and(cleared)
    }
}
