//! Loads rows into hidden tables, each chunk in a transaction of its own.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::sync::mpsc;
use veilflow_connectors::error::{fail_on_blocking, target_is_busy};
use veilflow_connectors::schema::RECORD_TABLE;
use veilflow_connectors::target::drain;
use veilflow_connectors::{
    Batches, CommitOutcome, Diagnostic, Error, Mode, Receipt, Result, Staging, TargetWork, TransactionStep, total_rows,
};

use crate::catalog::{INTERNAL_TABLE_PREFIX, internal_tables};
use crate::journal::{self, Entry, JOURNAL};
use crate::load_plan::LoadPlan;
use crate::pool::Pool;
use crate::publish::Publisher;
use crate::target::DatabaseTarget;
use crate::{Dialect, EncodedBatch, Session};

const LOCK_TABLE: &str = "_veilflow_lock";

pub struct DatabaseStaging {
    dialect: &'static Dialect,
    work: Arc<TargetWork>,
    plan: Arc<LoadPlan>,
    pool: Arc<Pool>,
    /// The session that holds the target's lock.
    lock: Mutex<Option<Box<dyn Session>>>,
}

/// Acquires a session-level lock. Returns false if the system has no such lock.
pub fn lock_for_session(session: &mut dyn Session) -> Result<bool> {
    let Some(sql) = session.dialect().write_dialect.lock else { return Ok(false) };
    if session.number(sql)? == Some(1) { Ok(true) } else { Err(target_is_busy()) }
}

fn lock(session: &mut dyn Session) -> Result<()> {
    let dialect = session.dialect();
    if lock_for_session(session)? {
        return Ok(());
    }
    let table = dialect.quote(LOCK_TABLE);
    if !internal_tables(session)?.iter().any(|name| name == LOCK_TABLE) {
        session.execute(&dialect.create_hidden_table(&table, &format!("held {}", dialect.types.signed[2])))?;
        session.execute(&format!("INSERT INTO {table} VALUES (0)"))?;
    }
    session.transact(TransactionStep::Begin)?;
    session.execute(&format!("UPDATE {table} SET held = 1"))
}

/// Undoes the changes that a run left uncommitted, and drops its hidden tables.
fn clear(session: &mut dyn Session) -> Result<()> {
    let mut names = internal_tables(session)?;
    if names.iter().any(|name| name == JOURNAL) {
        journal::replay(session)?;
        names = internal_tables(session)?;
    }
    let mut stages = names.iter().filter(|name| {
        ![INTERNAL_TABLE_PREFIX, LOCK_TABLE, RECORD_TABLE].contains(&name.as_str())
            && !name.starts_with(veilflow_connectors::editor::CONTROL_TABLE_PREFIX)
    });
    stages.try_for_each(|stage| session.execute(&format!("DROP TABLE {}", session.dialect().quote(stage))))
}

impl DatabaseStaging {
    pub fn open(target: DatabaseTarget, work: Arc<TargetWork>) -> Result<Self> {
        let mut lock_session = target.session(&work)?;
        let mut session = target.session(&work)?;
        lock(&mut *lock_session)?;
        clear(&mut *session)?;
        let mut plan = LoadPlan::of(&mut *session, &target.current_database, &work)?;
        fail_on_blocking(std::mem::take(&mut plan.diagnostics))?;
        Self::create(&mut *session, &plan, &work).inspect_err(|_| drop(clear(&mut *session)))?;
        let dialect = target.dialect;
        let pool_work = work.clone();
        let pool = Pool::on_demand(2 * target.budget.workers(), move || target.session(&pool_work));
        Ok(Self { dialect, work, plan: plan.into(), pool, lock: Some(lock_session).into() })
    }

    fn create(session: &mut dyn Session, plan: &LoadPlan, work: &TargetWork) -> Result<()> {
        let dialect = session.dialect();
        session.execute(&journal::create(dialect))?;
        let schemas = plan.new_schemas.iter().map(|schema| dialect.quote(schema));
        let in_other_schemas = plan.placements.iter().filter(|placement| placement.stage.schema.is_some());
        let sequences = plan.sequences.iter().filter(|(_, is_new)| *is_new).map(|(sequence, _)| sequence);
        let undo_statements = (schemas.clone().map(|schema| format!("DROP SCHEMA {schema}")))
            .chain(in_other_schemas.map(|placement| format!("DROP TABLE {}", dialect.qualify(&placement.stage))))
            .chain(sequences.clone().map(|sequence| format!("DROP SEQUENCE {}", dialect.quote(&sequence.name))));
        journal::write(session, &undo_statements.map(Entry::with_undo).collect::<Vec<_>>())?;
        for sql in schemas.filter_map(|schema| Some(dialect.write_dialect.create_schema?(&schema))) {
            session.run_all(&[&sql])?;
        }
        for sequence in sequences {
            sequence
                .statements
                .iter()
                .try_for_each(|sql| session.execute(sql))
                .map_err(|error| error.within(sequence))?;
        }
        let mut tables = plan.placements.iter().zip(&work.loads);
        tables.try_for_each(|(placement, load)| {
            session.execute(&placement.create).map_err(|error| error.in_table(&load.table.name))
        })
    }

    async fn load(&self, index: usize, mut batches: Batches) -> Result<u64> {
        let load = &self.work.loads[index];
        let placement = &self.plan.placements[index];
        // `None` marks the end of the rows. If the channel closes without it, the chunk is incomplete and must fail.
        let (sender, mut receiver) = mpsc::channel::<Option<EncodedBatch>>(1);
        let plan = self.plan.clone();
        let loader = self.pool.start(move |session| {
            let placement = &plan.placements[index];
            let abandoned = || Some(Err(Error::internal("the chunk was given up")));
            let mut encoded_batches = std::iter::from_fn(|| {
                receiver.blocking_recv().map_or_else(abandoned, |encoded_batch| encoded_batch.map(Ok))
            });
            match session.dialect().write_dialect.loads_in_transaction {
                true => session
                    .in_transaction(|session| session.load(&placement.stage, &placement.columns, &mut encoded_batches)),
                false => session.load(&placement.stage, &placement.columns, &mut encoded_batches),
            }
        });
        let loader = loader.await?;
        while let Some(batch) = batches.try_next().await? {
            let encoded_batch = EncodedBatch::of(&batch, load, &placement.columns, self.dialect)?;
            if encoded_batch.rows > 0 && sender.send(Some(encoded_batch)).await.is_err() {
                break;
            }
        }
        sender.send(None).await.ok();
        loader.await?.map_err(|error| error.in_table(&load.table.name))
    }

    async fn release(&self) -> Result<()> {
        self.pool.wait_until_idle().await;
        let settings = self.dialect.write_dialect.settings;
        let lock_session = self.lock.lock().unwrap_or_else(PoisonError::into_inner).take();
        let cleared = self.pool.run(move |session| {
            let Some(mut lock_session) = lock_session else { return Ok(()) };
            let cleared = session.run_all(settings).and_then(|()| clear(session));
            lock_session.transact(TransactionStep::Rollback).ok();
            cleared
        });
        cleared.await
    }
}

#[async_trait]
impl Staging for DatabaseStaging {
    async fn write_chunk(&self, index: usize, _: usize, _: &str, batches: Batches) -> Result<Receipt> {
        if self.work.options.mode == Mode::Update && self.plan.placements[index].existing.is_none() {
            return Ok(Receipt::of(drain(batches).await?));
        }
        let can_retry = self.dialect.write_dialect.loads_in_transaction;
        self.load(index, batches)
            .await
            .map(Receipt::of)
            .map_err(|error| if can_retry { error } else { error.non_transient() })
    }

    async fn seal(&self, index: usize) -> Result<()> {
        let plan = self.plan.clone();
        let work = self.work.clone();
        let sealed = self.pool.run(move |session| Publisher { session, plan: &plan, work: &work }.seal(index));
        sealed.await.map_err(|error| error.in_table(&self.work.loads[index].table.name))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let plan = self.plan.clone();
        let work = self.work.clone();
        let rows: Vec<u64> = receipts.iter().map(|table_receipts| total_rows(table_receipts)).collect();
        let published = self.pool.run(move |session| Publisher { session, plan: &plan, work: &work }.publish(&rows));
        let mut committed = published.await?;
        if let Err(error) = self.release().await {
            let message = format!("the rows are committed, but triggers or keys may still be off: {error}");
            let help = "run again: the next run starts by turning them back on";
            committed.warnings.push(Diagnostic::warning(message, help));
        }
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.release().await
    }
}
