//! Stages rows as Parquet files in hidden external tables. To create a table, the commit renames its staging table. To
//! load an existing table, the server copies the staged rows into it, in that table's format.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use veilflow_connectors::editor::CONTROL_TABLE_PREFIX;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::load::{Action, Inspection, Placement, TableByTable, commit_table_by_table};
use veilflow_connectors::recast::recast;
use veilflow_connectors::render::ticks;
use veilflow_connectors::target::drain;
use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{Batches, CommitOutcome, Error, Load, Mode, Receipt, Result, Staging, TargetWork, Type};
use veilflow_files::{Format, Lease, WriteOptions, write_files};
use veilflow_sql::{INTERNAL_TABLE_PREFIX, Session, duplicate_keys_sql, keys_match_sql};

use crate::describe::{self, TableDescription, definition_property, partitions};
use crate::session::{HIVE, type_name};
use crate::target::{HiveTarget, TablePlan};

pub struct HiveStaging {
    target: HiveTarget,
    work: Arc<TargetWork>,
    placements: Vec<Placement<TablePlan>>,
    /// For each table that is ready to commit, the number of staged rows that match existing rows.
    matched: Mutex<HashMap<usize, u64>>,
    lease: Lease,
}

/// Drops the staging tables whose names start with `prefix`, together with their files.
pub fn drop_staging_tables(session: &mut dyn Session, prefix: &str) -> Result<()> {
    let mut staging_tables = describe::tables(session)?
        .into_iter()
        .filter(|table| table.starts_with(prefix) && !table.starts_with(CONTROL_TABLE_PREFIX));
    staging_tables.try_for_each(|table| session.execute(&format!("DROP TABLE {} PURGE", HIVE.quote(&table))))
}

/// The DDL for an external table. Dropping the table deletes its files, as it would for a managed table.
pub fn create_table_sql(name: &str, columns: &[(String, String)], partition_by: &[String], location: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE {} {} STORED AS PARQUET LOCATION {} TBLPROPERTIES ('external.table.purge' = 'true')",
        HIVE.quote(name),
        column_clauses(columns, partition_by),
        HIVE.literal(location)
    )
}

/// The name and the Hive type of each of a load's columns.
pub fn columns_of(load: &Load) -> Vec<(String, String)> {
    load.carried().map(|column| (column.name.clone(), type_name(&column.ty))).collect()
}

fn column_clauses(columns: &[(String, String)], partition_by: &[String]) -> String {
    let declare = |(name, ty): &(String, String)| format!("{} {ty}", HIVE.quote(name));
    let data_columns = columns.iter().filter(|(name, _)| !partition_by.contains(name));
    let data_columns = data_columns.map(declare).collect::<Vec<_>>().join(", ");
    let partition_columns = partition_by.iter().filter_map(|wanted| columns.iter().find(|(name, _)| name == wanted));
    let partition_columns = partition_columns.map(declare).collect::<Vec<_>>().join(", ");
    let partition_clause =
        if partition_columns.is_empty() { String::new() } else { format!("PARTITIONED BY ({partition_columns})") };
    format!("({data_columns}) {partition_clause}")
}

/// Rejects values that Hive would change: a date outside its range becomes another date, and an empty partition value
/// becomes NULL.
pub fn check_values(batch: RecordBatch, load: &Load) -> Result<RecordBatch> {
    const SUPPORTED_DAYS: std::ops::Range<i64> = -719_162..2_932_897;
    for (position, (values, column)) in batch.columns().iter().zip(load.carried()).enumerate() {
        let problem = match column.ty {
            Type::Date | Type::Timestamp { .. } => {
                let ticks = ticks(values)?;
                let per_day = if column.ty == Type::Date { 1 } else { 86_400_000_000 };
                let is_out_of_range = (0..values.len())
                    .any(|row| values.is_valid(row) && !SUPPORTED_DAYS.contains(&ticks[row].div_euclid(per_day)));
                is_out_of_range.then_some("a date outside the years 1 to 9999")
            }
            _ if load.partition_by.contains(&position) => veilflow_connectors::texts(values, &column.ty)?
                .iter()
                .any(|text| text == Some(""))
                .then_some("empty text for a partition"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Error::new(
                format!("{} has {problem}, which Hive cannot hold", load.label(position)),
                "mask or exclude the column",
            ));
        }
    }
    Ok(batch)
}

impl HiveStaging {
    pub async fn open(target: HiveTarget, work: Arc<TargetWork>) -> Result<Self> {
        let lease = Lease::take(&target.warehouse.open()?).await?;
        let mut staging = Self { target, work, placements: Vec::new(), matched: Mutex::default(), lease };
        match staging.create_staging_tables().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    fn folder(&self, index: usize) -> String {
        let name = &self.placements[index].system_plan.name;
        let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        format!("{}{}-{index}", name.trim_start_matches('_'), self.lease.tag)
    }

    fn location(&self, index: usize) -> String {
        format!("{}/{}", self.target.warehouse_location, self.folder(index))
    }

    /// The name prefix of this run's staging tables.
    fn prefix(&self) -> String {
        format!("{INTERNAL_TABLE_PREFIX}_{}_", &self.lease.tag[1..])
    }

    fn staging_table(&self, index: usize) -> String {
        format!("{}{index}", self.prefix())
    }

    async fn with_loader<T: Send + 'static>(
        &self,
        index: usize,
        placement: &Placement<TablePlan>,
        step: impl FnOnce(&mut TableLoader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let placement = placement.clone();
        let stage = self.staging_table(index);
        let mode = self.work.options.mode;
        let outcome = self.target.pool.run(move |session| {
            session.execute("SET hive.exec.dynamic.partition.mode = nonstrict")?;
            step(&mut TableLoader { session, placement: &placement, stage, mode })
        });
        outcome.await
    }

    async fn create_staging_tables(&mut self) -> Result<()> {
        self.target.pool.run(|session| drop_staging_tables(session, INTERNAL_TABLE_PREFIX)).await?;
        let (placements, diagnostics) = self.inspect().await?;
        fail_on_blocking(diagnostics)?;
        self.placements = placements;
        for (index, Placement { load, .. }) in self.placements.iter().enumerate() {
            let sql = create_table_sql(
                &self.staging_table(index),
                &columns_of(load),
                &load.partition_names(),
                &self.location(index),
            );
            let created = self.target.pool.run(move |session| session.execute(&sql)).await;
            created.map_err(|error| error.in_table(&load.table.name))?;
        }
        Ok(())
    }
}

/// Runs the statements that move one table's staged rows into the target.
struct TableLoader<'a> {
    session: &'a mut dyn Session,
    placement: &'a Placement<TablePlan>,
    stage: String,
    mode: Mode,
}

impl TableLoader<'_> {
    /// Registers the staged partitions and checks for duplicate keys. For a merge, it also computes the table's final
    /// rows in a second staging table. Returns how many staged rows match existing rows.
    fn seal(&mut self, location: &str) -> Result<u64> {
        let Placement { load, action, system_plan: TablePlan { name, merge_key, .. }, .. } = self.placement;
        let stage = HIVE.quote(&self.stage);
        if !load.partition_by.is_empty() {
            // Hive would otherwise reject a partition value that is escaped in its folder name.
            self.session.run_all(&["SET hive.msck.path.validation = ignore", &format!("MSCK REPAIR TABLE {stage}")])?;
        }
        let key_names = match action {
            Action::Add => merge_key.clone(),
            Action::Create | Action::Replace => load.matching_key(&load.table, Mode::Merge).unwrap_or_default(),
        };
        let key: Vec<String> = key_names.iter().map(|name| HIVE.quote(name)).collect();
        if !key.is_empty()
            && load.may_have_duplicate_keys(&load.table, &key_names)
            && self.session.has_any_row(&duplicate_keys_sql(&stage, &key))?
        {
            return Err(duplicate_key_error(&load.table.name, &key_names));
        }
        let Some(existing) = self.placement.system_plan.existing.as_ref().filter(|_| !merge_key.is_empty()) else {
            return Ok(0);
        };
        let table = HIVE.quote(name);
        let join_condition = keys_match_sql("t", "s", &key);
        let matched = self.session.count(&format!("{stage} s LEFT SEMI JOIN {table} t ON {join_condition}"))?;
        let merged_table = format!("{}_all", self.stage);
        let sql =
            create_table_sql(&merged_table, &existing.columns, &existing.partition_by, &format!("{location}-all"));
        self.session.execute(&sql)?;
        let merged_value = |(name, _): &(String, String)| match (self.is_carried(name), HIVE.quote(name)) {
            (true, name) => format!("CASE WHEN s.{} IS NULL THEN t.{name} ELSE s.{name} END", key[0]),
            (false, name) => format!("t.{name}"),
        };
        let existing_rows = format!(
            "SELECT {} FROM {table} t LEFT JOIN {stage} s ON {join_condition}",
            existing.columns.iter().map(merged_value).collect::<Vec<_>>().join(", ")
        );
        let new_rows = format!(
            "{} LEFT JOIN {table} t ON {join_condition} WHERE t.{} IS NULL",
            self.select(existing, &stage),
            key[0]
        );
        if self.mode.updates() {
            self.insert("INTO", &merged_table, existing, &existing_rows)?;
        }
        if self.mode != Mode::Update {
            self.insert("INTO", &merged_table, existing, &new_rows)?;
        }
        Ok(matched)
    }

    fn is_carried(&self, name: &str) -> bool {
        self.placement.load.carried().any(|column| column.name.to_lowercase() == name)
    }

    /// A query for the rows of a staging table, with the columns of the existing table.
    fn select(&self, existing: &TableDescription, stage: &str) -> String {
        let value = |(name, _): &(String, String)| {
            if self.is_carried(name) || self.stage.ends_with("_all") {
                format!("s.{}", HIVE.quote(name))
            } else {
                "NULL".into()
            }
        };
        format!("SELECT {} FROM {stage} s", existing.columns.iter().map(value).collect::<Vec<_>>().join(", "))
    }

    fn insert(
        &mut self,
        into_or_overwrite: &str,
        table: &str,
        existing: &TableDescription,
        select: &str,
    ) -> Result<()> {
        let partition_clause = if existing.partition_by.is_empty() {
            String::new()
        } else {
            format!("PARTITION ({})", HIVE.list(&existing.partition_by))
        };
        self.session
            .execute(&format!("INSERT {into_or_overwrite} TABLE {} {partition_clause} {select}", HIVE.quote(table)))
    }

    /// Copies the staged rows into a hidden table that supports MERGE, and returns its name.
    fn copy_to_transactional_table(&mut self) -> Result<String> {
        let load = &self.placement.load;
        let name = format!("{}_acid", self.stage);
        // Without the property, ORC would move the dates that the Julian calendar skips.
        self.session.execute(&format!(
            "CREATE TABLE {} {} STORED AS ORC TBLPROPERTIES ('transactional' = 'true', 'orc.proleptic.gregorian' = 'true')",
            HIVE.quote(&name),
            column_clauses(&columns_of(load), &load.partition_names())
        ))?;
        let table = TableDescription::of(self.session, &name)?;
        self.insert("INTO", &name, &table, &self.select(&table, &HIVE.quote(&self.stage))).map(|()| name)
    }

    fn record_definition(&mut self, table: &str) -> Result<()> {
        let Placement { load, mask_record, .. } = self.placement;
        let properties = definition_property(&load.table, mask_record.as_deref());
        self.session.execute(&format!("ALTER TABLE {} SET TBLPROPERTIES ({properties})", HIVE.quote(table)))
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.session.execute(&format!("ALTER TABLE {} RENAME TO {}", HIVE.quote(from), HIVE.quote(to)))
    }

    fn fill(&mut self) -> Result<()> {
        let Placement { action, system_plan: TablePlan { name, existing, merge_key }, .. } = self.placement;
        let (overwrites, existing) = match (action, existing) {
            (Action::Create, _) | (_, None) => return Ok(()),
            (Action::Replace, Some(existing)) => (true, existing),
            (Action::Add, Some(existing)) => (self.mode.updates(), existing),
        };
        if !merge_key.is_empty() {
            self.stage += "_all";
        }
        let stage = HIVE.quote(&self.stage);
        let table = HIVE.quote(name);
        self.insert(if overwrites { "OVERWRITE" } else { "INTO" }, name, existing, &self.select(existing, &stage))?;
        if overwrites && !existing.partition_by.is_empty() {
            // INSERT OVERWRITE does not touch partitions for which it has no rows, so those are dropped here.
            let staged_partitions = partitions(self.session, &self.stage)?;
            for stale_partition in
                partitions(self.session, name)?.iter().filter(|partition| !staged_partitions.contains(partition))
            {
                let decode =
                    |encoded: &str| percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned();
                let pairs = stale_partition.split('/').filter_map(|segment| segment.split_once('='));
                let pairs: Vec<String> = pairs
                    .map(|(name, value)| format!("{} = {}", HIVE.quote(&decode(name)), HIVE.literal(&decode(value))))
                    .collect();
                self.session.execute(&format!("ALTER TABLE {table} DROP PARTITION ({})", pairs.join(", ")))?;
            }
        }
        self.record_definition(name)
    }
}

#[async_trait]
impl TableByTable for HiveStaging {
    type SystemPlan = TablePlan;

    async fn confirm_lock(&self) -> Result<()> {
        self.lease.check().await
    }

    async fn inspect(&self) -> Result<Inspection<TablePlan>> {
        self.target.inspect(&self.work).await
    }

    async fn prepare_commit(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let location = self.location(index);
        let matched = self.with_loader(index, placement, move |loader| loader.seal(&location)).await?;
        self.matched.lock().unwrap_or_else(PoisonError::into_inner).insert(index, matched);
        Ok(())
    }

    async fn create(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let stage = self.staging_table(index);
        let name = placement.system_plan.name.clone();
        let is_for_replica = self.work.is_for_replica();
        self.with_loader(index, placement, move |loader| {
            let is_transactional = is_for_replica && describe::has_transactions(loader.session)?;
            let table = if is_transactional { loader.copy_to_transactional_table()? } else { stage };
            loader.record_definition(&table).and_then(|()| loader.rename(&table, &name))
        })
        .await
    }

    async fn fill(&self, index: usize, placement: &Placement<TablePlan>) -> Result<u64> {
        self.with_loader(index, placement, |loader| loader.fill()).await?;
        Ok(self.matched.lock().unwrap_or_else(PoisonError::into_inner).remove(&index).unwrap_or(0))
    }

    async fn undo_create(&self, index: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let hidden = format!("{}_undone", self.staging_table(index));
        let name = placement.system_plan.name.clone();
        self.with_loader(index, placement, move |loader| loader.rename(&name, &hidden)).await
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
            .map(move |batch| check_values(batch?, &load));
        let writing = WriteOptions {
            format: Format::Parquet,
            compression: self.work.options.compression,
            budget: self.target.budget,
            cipher: None,
        };
        let mut lowercased_load = placement.load.clone();
        // Hive finds a partition folder only if the column name in it is in lower case.
        placement.load.partition_by.iter().for_each(|&position| {
            lowercased_load.table.columns[placement.load.columns[position].column].name.make_ascii_lowercase()
        });
        let folder = self.folder(index);
        let files =
            write_files(&self.lease.store, &folder, (chunk, ""), &lowercased_load, batches.boxed(), writing).await;
        // The error is not retried, because a retry might not overwrite every file of this attempt.
        Ok(Receipt::of(files.map_err(Error::non_transient)?.iter().map(|file| file.rows).sum()))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let committed = commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await?;
        self.abort(false).await.ok();
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        // Drop only this run's staging tables: if the lease was lost, the others belong to its new holder.
        let prefix = self.prefix();
        let cleared = self.target.pool.run(move |session| drop_staging_tables(session, &prefix)).await;
        self.lease.release().await.and(cleared)
    }
}
