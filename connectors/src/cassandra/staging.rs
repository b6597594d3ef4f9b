//! Cassandra can neither rename a table nor roll back. So the masked rows wait on this machine until all are read,
//! and only the commit writes them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, MaybeUnset, Row};

use super::catalog::STAND_IN_KEY;
use super::spool::Spool;
use super::target::{CassandraTarget, Placing, Survey};
use super::values::{self, goes_as_json};
use super::{Cluster, failure};
use crate::error::refuse_blocking;
use crate::heartbeat::{Heartbeat, LIFE_SECONDS};
use crate::kept::{Kept, LEDGER};
use crate::recast::recast;
use crate::work::{repeated_key, run_id};
use crate::{
    Batches, Committed, Error, Mode, Receipt, Result, Staging, TableName, Work, failpoint, literal, quote, total_rows,
};

const WRITES_AT_ONCE: usize = 128;

pub struct CassandraStaging {
    target: CassandraTarget,
    work: Arc<Work>,
    survey: Survey,
    spool: Spool,
    run: String,
    lock: Heartbeat,
}

fn ledger(cluster: &Cluster, schema: Option<&String>) -> String {
    cluster.qualify(&TableName { schema: schema.cloned(), name: LEDGER.into() })
}

async fn create_ledger(cluster: &Cluster, schema: Option<&String>) -> Result<()> {
    cluster
        .run(&format!("CREATE TABLE IF NOT EXISTS {} (name text PRIMARY KEY, kept text)", ledger(cluster, schema)))
        .await
        .map(drop)
}

fn is_applied(rows: &[Row]) -> bool {
    rows.first().is_some_and(|row| row.columns.first() == Some(&Some(CqlValue::Boolean(true))))
}

/// The lock is the row of a name that no table has. One that has lapsed can be taken back, as nothing is staged there.
async fn claim(cluster: Cluster, run: String) -> Result<bool> {
    let update =
        format!("UPDATE {} USING TTL {LIFE_SECONDS} SET kept = '{run}' WHERE name = '$lock'", ledger(&cluster, None));
    Ok(is_applied(&cluster.run(&format!("{update} IF kept IN (null, '{run}')")).await?))
}

/// The rows of a batch, as values of the target's types.
fn rows_of(batch: &RecordBatch, placing: &Placing) -> Result<Vec<Vec<Option<CqlValue>>>> {
    let mut rows = vec![Vec::with_capacity(placing.columns.len()); batch.num_rows()];
    for (place, ((values, column), (_, cql))) in
        batch.columns().iter().zip(placing.load.carried()).zip(&placing.columns).enumerate()
    {
        let values = values::of(values, &column.ty, cql).map_err(|error| error.within(placing.load.label(place)))?;
        rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
    }
    Ok(rows)
}

impl CassandraStaging {
    pub async fn open(target: CassandraTarget, work: Arc<Work>) -> Result<Self> {
        let (run, cluster) = (run_id()?, target.cluster.clone());
        create_ledger(&cluster, None).await?;
        let claimant = run.clone();
        let lock = Heartbeat::start(move |_| claim(cluster.clone(), claimant.clone()).boxed()).await?;
        let mut staging = Self { survey: target.survey(&work).await?, target, work, spool: Spool::new()?, run, lock };
        match refuse_blocking(std::mem::take(&mut staging.survey.concerns)) {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    async fn prepared(&self, cql: String) -> Result<PreparedStatement> {
        self.target.cluster.session.prepare(cql).await.map_err(|error| failure(&error, true))
    }

    /// Returns how many of the rows were there already.
    async fn fill(&self, index: usize) -> Result<u64> {
        let (own, cluster, mode) = (&self.survey.placings[index], &self.target.cluster, self.work.options.mode);
        let (table, looks_first) = (cluster.qualify(&own.load.table.name), own.looks_first(mode));
        let marker = |(_, cql): &(String, String)| if goes_as_json(cql) { "fromJson(?)" } else { "?" };
        let (mut names, mut markers): (Vec<_>, Vec<_>) =
            own.columns.iter().map(|own| (quote(&own.0), marker(own))).unzip();
        if own.key.is_empty() {
            names.push(quote(STAND_IN_KEY));
            markers.push("uuid()");
        }
        let mut insert = self
            .prepared(format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), markers.join(", ")))
            .await?;
        insert.set_is_idempotent(!own.key.is_empty());
        let same_key =
            own.key.iter().map(|&at| format!("{} = {}", names[at], markers[at])).collect::<Vec<_>>().join(" AND ");
        let select = match looks_first {
            true => Some(self.prepared(format!("SELECT {} FROM {table} WHERE {same_key}", names[own.key[0]])).await?),
            false => None,
        };
        let (insert, select) = (&insert, &select);
        let write = |row: Vec<Option<CqlValue>>| async move {
            let mut is_there = false;
            if let Some(select) = select {
                let found = cluster
                    .session
                    .execute_unpaged(select, own.key.iter().map(|&at| &row[at]).collect::<Vec<_>>())
                    .await;
                is_there = found
                    .map_err(|error| failure(&error, false))?
                    .into_rows_result()
                    .is_ok_and(|own| own.rows_num() > 0);
            }
            if mode == if is_there { Mode::Append } else { Mode::Update } {
                return Ok(u64::from(is_there));
            }
            // A NULL that is written leaves a tombstone.
            let is_needless = |(value, column): (&Option<CqlValue>, &(String, String))| {
                value.is_none() && !is_there && !goes_as_json(&column.1)
            };
            let values: Vec<_> = row
                .iter()
                .zip(&own.columns)
                .map(|own| if is_needless(own) { MaybeUnset::Unset } else { MaybeUnset::Set(own.0) })
                .collect();
            cluster
                .session
                .execute_unpaged(insert, values)
                .await
                .map(|_| u64::from(is_there))
                .map_err(|error| failure(&error, false))
        };
        let rows = stream::iter(self.spool.read(index))
            .map(|batch| Ok::<_, Error>(stream::iter(rows_of(&batch?, own)?).map(Ok::<_, Error>)))
            .try_flatten();
        rows.map_ok(write)
            .boxed()
            .try_buffer_unordered(WRITES_AT_ONCE)
            .try_fold(0, |sum, own| std::future::ready(Ok(sum + own)))
            .await
    }

    async fn publish(&self, index: usize) -> Result<u64> {
        let (own, cluster) = (&self.survey.placings[index], &self.target.cluster);
        let (table, schema) = (&own.load.table, own.load.table.name.schema.as_ref());
        for cql in &own.create {
            cluster.run(cql).await?;
        }
        if own.holds_rows && self.work.options.mode == Mode::Replace {
            cluster.run(&format!("TRUNCATE {}", cluster.qualify(&table.name))).await?;
        }
        let matched = self.fill(index).await?;
        let [name, kept] =
            [&table.name.name, &Kept::text(table, own.key_fingerprint.as_deref())].map(|own| literal(own));
        create_ledger(cluster, schema).await?;
        cluster
            .run(&format!("INSERT INTO {} (name, kept) VALUES ({name}, {kept})", ledger(cluster, schema)))
            .await
            .map(|_| matched)
    }

    /// A new keyspace is replicated as the URL's own is.
    async fn create_keyspaces(&self) -> Result<()> {
        let cluster = &self.target.cluster;
        for name in &self.survey.new_keyspaces {
            let own = cluster
                .objects(&format!(
                    "replication FROM system_schema.keyspaces WHERE keyspace_name = {}",
                    literal(&cluster.keyspace)
                ))
                .await?;
            let pairs = own.iter().filter_map(|own| own["replication"].as_object()).flatten();
            let pairs: Vec<String> = pairs
                .map(|(key, value)| format!("{}: {}", literal(key), literal(value.as_str().unwrap_or_default())))
                .collect();
            cluster
                .run(&format!(
                    "CREATE KEYSPACE IF NOT EXISTS {} WITH replication = {{{}}}",
                    quote(name),
                    pairs.join(", ")
                ))
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Staging for CassandraStaging {
    async fn write_chunk(&self, index: usize, chunk: usize, _: &str, batches: Batches) -> Result<Receipt> {
        let batches =
            recast(batches, &self.work.loads[index], &self.survey.placings[index].load, self.target.fine_times);
        self.spool.write(index, chunk, batches).await.map(Receipt::of)
    }

    /// Finds what it can of a failure before any table is changed.
    async fn seal(&self, index: usize) -> Result<()> {
        let own = &self.survey.placings[index];
        let mut keys = std::collections::HashSet::new();
        for batch in self.spool.read(index).take_while(|_| own.create.is_empty() || own.may_repeat) {
            for row in rows_of(&batch?, own)?.iter().filter(|_| own.may_repeat) {
                let key: Vec<_> = own.key.iter().map(|&at| &row[at]).collect();
                if !keys.insert(blake3::hash(format!("{key:?}").as_bytes())) {
                    let names: Vec<String> = own.key.iter().map(|&at| own.columns[at].0.clone()).collect();
                    return Err(repeated_key(&own.load.table.name, &names));
                }
            }
            self.target.budget.admit_working(keys.len() * 64, || format!("the keys of {}", own.load.table.name))?;
        }
        Ok(())
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        failpoint("committing")?;
        self.lock.confirm().await?;
        self.create_keyspaces().await?;
        // New tables go first, as they can be taken back.
        let (placings, mut matched) = (&self.survey.placings, vec![0; receipts.len()]);
        let mut order: Vec<usize> = (0..receipts.len()).collect();
        order.sort_by_key(|&own| placings[own].create.is_empty());
        for (done, &index) in order.iter().enumerate() {
            match self.publish(index).await {
                Ok(count) => matched[index] = count,
                Err(error) => {
                    for own in order[..=done].iter().map(|&own| &placings[own]).filter(|own| !own.create.is_empty()) {
                        self.target
                            .cluster
                            .run(&format!("DROP TABLE IF EXISTS {}", self.target.cluster.qualify(&own.load.table.name)))
                            .await
                            .ok();
                    }
                    return Err(error.within(&placings[index].load.table.name));
                }
            }
        }
        self.abort(false).await.ok();
        let tallies =
            receipts.iter().zip(matched).map(|(own, matched)| self.work.options.mode.tally(total_rows(own), matched));
        Ok(Committed { tallies: tallies.collect(), warnings: Vec::new() })
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.lock.stop();
        let cluster = &self.target.cluster;
        cluster
            .run(&format!("DELETE FROM {} WHERE name = '$lock' IF kept = '{}'", ledger(cluster, None), self.run))
            .await
            .map(drop)
    }
}
