//! Stages the masked rows on this machine and writes them only at the commit, because Cassandra can neither rename a
//! table nor roll back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use scylla::errors::ExecutionError;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, MaybeUnset, Row};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::heartbeat::{Heartbeat, LOCK_TTL_SECONDS};
use veilflow_connectors::load::{Action, Inspection, Placement, TableByTable, commit_table_by_table};
use veilflow_connectors::recast::recast;
use veilflow_connectors::table_metadata::{LEDGER, StoredTableMetadata};
use veilflow_connectors::work::{duplicate_key_error, run_id};
use veilflow_connectors::{
    Batches, CommitOutcome, Error, Mode, Receipt, Result, Staging, TableName, TargetWork, literal, quote,
};

use crate::catalog::SURROGATE_KEY;
use crate::spool::Spool;
use crate::target::{CassandraTarget, TablePlan};
use crate::values::{self, is_sent_as_json};
use crate::{Cluster, driver_error};

const MAX_CONCURRENT_WRITES: usize = 128;

pub struct CassandraStaging {
    target: CassandraTarget,
    work: Arc<TargetWork>,
    placements: Vec<Placement<TablePlan>>,
    spool: Spool,
    run_id: String,
    lock: Heartbeat,
}

fn ledger_name(cluster: &Cluster, schema: Option<&String>) -> String {
    cluster.qualify(&TableName { schema: schema.cloned(), name: LEDGER.into() })
}

async fn create_ledger(cluster: &Cluster, schema: Option<&String>) -> Result<()> {
    let ledger = ledger_name(cluster, schema);
    cluster.execute(&format!("CREATE TABLE IF NOT EXISTS {ledger} (name text PRIMARY KEY, kept text)")).await
}

fn is_applied(rows: &[Row]) -> bool {
    rows.first().is_some_and(|row| row.columns.first() == Some(&Some(CqlValue::Boolean(true))))
}

/// Takes or renews the lock, which is a ledger row under a name that no table can have. A run may take back a lock that
/// has expired, because it stages nothing on the server.
async fn claim_lock(cluster: Cluster, run_id: String) -> Result<bool> {
    let ledger = ledger_name(&cluster, None);
    let update = format!("UPDATE {ledger} USING TTL {LOCK_TTL_SECONDS} SET kept = '{run_id}' WHERE name = '$lock'");
    Ok(is_applied(&cluster.run(&format!("{update} IF kept IN (null, '{run_id}')")).await?))
}

/// Converts a batch to rows of the target's CQL types.
fn to_cql_rows(batch: &RecordBatch, placement: &Placement<TablePlan>) -> Result<Vec<Vec<Option<CqlValue>>>> {
    let mut rows = vec![Vec::with_capacity(placement.system_plan.columns.len()); batch.num_rows()];
    for (position, ((values, column), (_, cql))) in
        batch.columns().iter().zip(placement.load.carried()).zip(&placement.system_plan.columns).enumerate()
    {
        let values = values::to_cql_values(values, &column.ty, cql)
            .map_err(|error| error.within(placement.load.label(position)))?;
        rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
    }
    Ok(rows)
}

impl CassandraStaging {
    pub async fn open(target: CassandraTarget, work: Arc<TargetWork>) -> Result<Self> {
        let run_id = run_id()?;
        let cluster = target.cluster.clone();
        create_ledger(&cluster, None).await?;
        let lock_holder = run_id.clone();
        let lock = Heartbeat::start(move |_| claim_lock(cluster.clone(), lock_holder.clone()).boxed()).await?;
        let (placements, diagnostics) = target.inspect(&work).await?;
        let staging = Self { placements, target, work, spool: Spool::new()?, run_id, lock };
        match fail_on_blocking(diagnostics) {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    async fn prepare_statement(&self, cql: String) -> Result<PreparedStatement> {
        self.target.cluster.session.prepare(cql).await.map_err(|error| driver_error(&error, true))
    }

    /// Writes a table's spooled rows, and returns how many of them already existed.
    async fn write_rows(&self, index: usize, placement: &Placement<TablePlan>) -> Result<u64> {
        let plan = &placement.system_plan;
        let cluster = &self.target.cluster;
        let mode = self.work.options.mode;
        let table = cluster.qualify(&placement.load.table.name);
        let marker = |(_, cql): &(String, String)| if is_sent_as_json(cql) { "fromJson(?)" } else { "?" };
        let (mut names, mut markers): (Vec<_>, Vec<_>) =
            plan.columns.iter().map(|column| (quote(&column.0), marker(column))).unzip();
        if plan.key.is_empty() {
            names.push(quote(SURROGATE_KEY));
            markers.push("uuid()");
        }
        let mut insert = self
            .prepare_statement(format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), markers.join(", ")))
            .await?;
        insert.set_is_idempotent(!plan.key.is_empty());
        // In a mode that adds rows, each row is looked up by its key before it is written.
        let mut select = None;
        if mode.adds() && plan.holds_rows && !plan.key.is_empty() {
            let equality = |&position: &usize| format!("{} = {}", names[position], markers[position]);
            let key_condition = plan.key.iter().map(equality).collect::<Vec<_>>().join(" AND ");
            let cql = format!("SELECT {} FROM {table} WHERE {key_condition}", names[plan.key[0]]);
            select = Some(self.prepare_statement(cql).await?);
        }
        let row_error = |error: ExecutionError| driver_error(&error, false);
        let (insert, select) = (&insert, &select);
        let write = |row: Vec<Option<CqlValue>>| async move {
            let mut exists = false;
            if let Some(select) = select {
                let result = cluster.session.execute_unpaged(select, plan.key_of(&row)).await.map_err(row_error)?;
                exists = result.into_rows_result().is_ok_and(|result| result.rows_num() > 0);
            }
            if mode == if exists { Mode::Append } else { Mode::Update } {
                return Ok(u64::from(exists));
            }
            // Writing NULL leaves a tombstone, so in a new row the column is left unset instead.
            let is_left_unset = |(value, column): (&Option<CqlValue>, &(String, String))| {
                value.is_none() && !exists && !is_sent_as_json(&column.1)
            };
            let values: Vec<_> = row
                .iter()
                .zip(&plan.columns)
                .map(|cell| if is_left_unset(cell) { MaybeUnset::Unset } else { MaybeUnset::Set(cell.0) })
                .collect();
            cluster.session.execute_unpaged(insert, values).await.map(|_| u64::from(exists)).map_err(row_error)
        };
        let rows = stream::iter(self.spool.read(index))
            .map(|batch| Ok::<_, Error>(stream::iter(to_cql_rows(&batch?, placement)?).map(Ok::<_, Error>)))
            .try_flatten();
        rows.map_ok(write)
            .boxed()
            .try_buffer_unordered(MAX_CONCURRENT_WRITES)
            .try_fold(0, |sum, matched| std::future::ready(Ok(sum + matched)))
            .await
    }

    /// Creates a keyspace with the same replication settings as the keyspace in the URL.
    async fn create_keyspace(&self, name: &str) -> Result<()> {
        let cluster = &self.target.cluster;
        let query =
            format!("replication FROM system_schema.keyspaces WHERE keyspace_name = {}", literal(&cluster.keyspace));
        let rows = cluster.select_json(&query).await?;
        let options = rows.iter().filter_map(|row| row["replication"].as_object()).flatten();
        let options: Vec<String> = options
            .map(|(key, value)| format!("{}: {}", literal(key), literal(value.as_str().unwrap_or_default())))
            .collect();
        let create =
            format!("CREATE KEYSPACE IF NOT EXISTS {} WITH replication = {{{}}}", quote(name), options.join(", "));
        cluster.execute(&create).await
    }

    async fn run_all(&self, statements: &[String]) -> Result<()> {
        for cql in statements {
            self.target.cluster.run(cql).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl TableByTable for CassandraStaging {
    type SystemPlan = TablePlan;

    async fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm().await
    }

    async fn inspect(&self) -> Result<Inspection<TablePlan>> {
        self.target.inspect(&self.work).await
    }

    async fn create(&self, _: usize, placement: &Placement<TablePlan>) -> Result<()> {
        if let Some(keyspace) = &placement.load.table.name.schema
            && placement.system_plan.is_in_new_keyspace
        {
            self.create_keyspace(keyspace).await?;
        }
        self.run_all(&placement.system_plan.create).await
    }

    async fn fill(&self, index: usize, placement: &Placement<TablePlan>) -> Result<u64> {
        let cluster = &self.target.cluster;
        let table = &placement.load.table;
        match placement.action {
            Action::Create => self.run_all(&placement.system_plan.create_indexes).await?,
            Action::Replace if placement.system_plan.holds_rows => {
                cluster.run(&format!("TRUNCATE {}", cluster.qualify(&table.name))).await?;
            }
            Action::Replace | Action::Add => {}
        }
        // The record precedes the rows, because a failure can leave some of them written.
        let schema = table.name.schema.as_ref();
        let kept = StoredTableMetadata::text(table, placement.mask_record.as_deref());
        let values = format!("{}, {}", literal(&table.name.name), literal(&kept));
        create_ledger(cluster, schema).await?;
        cluster.run(&format!("INSERT INTO {} (name, kept) VALUES ({values})", ledger_name(cluster, schema))).await?;
        self.write_rows(index, placement).await
    }

    async fn undo_create(&self, _: usize, placement: &Placement<TablePlan>) -> Result<()> {
        let cluster = &self.target.cluster;
        cluster.execute(&format!("DROP TABLE IF EXISTS {}", cluster.qualify(&placement.load.table.name))).await
    }
}

#[async_trait]
impl Staging for CassandraStaging {
    async fn write_chunk(&self, index: usize, chunk: usize, _: &str, batches: Batches) -> Result<Receipt> {
        let batches = recast(batches, &self.work.loads[index], &self.placements[index].load, self.target.fine_times);
        self.spool.write(index, chunk, batches).await.map(Receipt::of)
    }

    /// Checks for values that do not fit and for duplicate keys, before any table is changed.
    async fn seal(&self, index: usize) -> Result<()> {
        let placement = &self.placements[index];
        let plan = &placement.system_plan;
        if placement.action == Action::Create && !plan.may_repeat_keys {
            return Ok(());
        }
        let table = &placement.load.table.name;
        let mut keys = std::collections::HashSet::new();
        for batch in self.spool.read(index) {
            let rows = to_cql_rows(&batch?, placement)?;
            if plan.may_repeat_keys {
                for row in &rows {
                    if !keys.insert(blake3::hash(format!("{:?}", plan.key_of(row)).as_bytes())) {
                        let names: Vec<_> =
                            plan.key_of(&plan.columns).into_iter().map(|(name, _)| name.clone()).collect();
                        return Err(duplicate_key_error(table, &names));
                    }
                }
            }
            self.target.budget.check_working_size(keys.len() * 64, || format!("the keys of {table}"))?;
        }
        Ok(())
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let committed = commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await?;
        self.abort(false).await.ok();
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.lock.stop();
        let cluster = &self.target.cluster;
        let ledger = ledger_name(cluster, None);
        cluster.execute(&format!("DELETE FROM {ledger} WHERE name = '$lock' IF kept = '{}'", self.run_id)).await
    }
}
