//! Stages a run: tables in private schemas are filled and indexed in parallel.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{
    Batches, ChunkId, CommitOutcome, Definition, DefinitionKind, Diagnostic, Error, FinishedChunk, Mode, Outage,
    Receipt, Result, Source, Staging, failpoint, total_rows,
};

use crate::bookkeeping::{self, Journal, Leftovers};
use crate::connect::{Server, Session, Steps, steps_for};
use crate::create::{self, ADD_EXTENSION_SCHEMAS, ForeignKeySteps};
use crate::load_plan::PostgresLoadPlan;
use crate::schema_plan::Phase;
use crate::writer::{ChunkWriter, TableWriter, table_writers};
use crate::{additions, large_objects, number_array, orphans, publish, transfer};

/// Below this many rows, building an index or checking a key takes less time than passing the work to another session.
const MIN_ROWS_FOR_PARALLEL: u64 = 20_000;

const MAX_SERIAL_TABLES: usize = 16;

/// Staging needs no synchronous commit, because the final commit also flushes all earlier writes.
const SETUP: &str = "SET synchronous_commit = off; SET check_function_bodies = off; SET default_tablespace = ''";

pub struct PostgresStaging {
    server: Arc<Server>,
    /// The session that holds the target's lock and commits the run.
    control: Arc<Session>,
    load_plan: PostgresLoadPlan,
    journal: Journal,
    table_writers: Vec<TableWriter>,
    /// For each load, the definitions to create once it is fully loaded, and its row count so far.
    seals: Vec<(Vec<usize>, AtomicU64)>,
    finished: Vec<FinishedChunk>,
    /// The ids of the definitions that the resumed run had already created.
    created: HashSet<String>,
    worker_setup: String,
    workers: usize,
    worker_pids: Mutex<BTreeSet<i32>>,
}

impl PostgresStaging {
    pub async fn open(
        server: Arc<Server>,
        control: Arc<Session>,
        load_plan: PostgresLoadPlan,
        resumed: Option<Leftovers>,
        workers: usize,
    ) -> Result<Self> {
        let schema_plan = &load_plan.schema_plan;
        let mut seals: Vec<(Vec<usize>, AtomicU64)> = schema_plan.tables.iter().map(|_| Default::default()).collect();
        for index in (0..schema_plan.phases.len()).filter(|&index| schema_plan.phases[index] == Some(Phase::Seal)) {
            if let Some(load) = schema_plan.load_of(&schema_plan.definitions[index].id) {
                seals[load].0.push(index);
            }
        }
        let mut staging = Self {
            journal: Journal::new(&control),
            worker_setup: format!(
                "{SETUP}; SET search_path = {}''; {ADD_EXTENSION_SCHEMAS}",
                schema_plan.search_path()
            ),
            server,
            control,
            load_plan,
            table_writers: Vec::new(),
            seals,
            finished: Vec::new(),
            created: HashSet::new(),
            workers,
            worker_pids: Mutex::default(),
        };
        match staging.start(resumed).await {
            Ok(()) => Ok(staging),
            Err(error) => {
                let _ = staging.abort(false).await;
                Err(error)
            }
        }
    }

    async fn start(&mut self, resumed: Option<Leftovers>) -> Result<()> {
        let control = &*self.control;
        control.run(SETUP).await?;
        match resumed {
            Some(leftovers) => (self.finished, self.created) = leftovers.adopt(control, &self.journal).await?,
            None => {
                self.journal.create(control).await?;
                additions::add_labels(control, &self.load_plan.migration, &self.load_plan.schema_plan.published)
                    .await?;
                // Creating a table mostly waits for the disk, so it pays to use more sessions than cores.
                let sessions = if self.seals.len() > MAX_SERIAL_TABLES { 2 * self.workers } else { 0 };
                self.in_parallel(create::start(control, &self.load_plan, sessions).await?).await?;
                self.distribute(create::inboxes(&self.load_plan).into_iter().map(|step| vec![step]).collect()).await?;
                self.journal.begin(control, &self.load_plan).await?;
            }
        }
        // The first worker connects meanwhile.
        let (table_writers, worker) =
            futures::try_join!(table_writers(control, &self.load_plan.schema_plan), self.worker())?;
        self.server.release(worker);
        self.table_writers = table_writers;
        Ok(())
    }

    async fn worker(&self) -> Result<Session> {
        if self.control.is_closed() {
            let message = "the connection to PostgreSQL that held the target's lock was lost";
            return Err(Error::new(message, "run again").outage(Outage::Lost));
        }
        let session = self.server.acquire(&self.worker_setup).await?;
        self.worker_pids.lock().unwrap_or_else(PoisonError::into_inner).insert(session.info.process);
        Ok(session)
    }

    fn chunk_writer(&self, load: usize) -> ChunkWriter {
        let schema_plan = &self.load_plan.schema_plan;
        let is_wanted = !(schema_plan.work.options.mode == Mode::Update && schema_plan.is_new(load));
        ChunkWriter {
            journal: self.journal.table.clone(),
            table_writer: is_wanted.then(|| self.table_writers[load].clone()),
        }
    }

    /// Runs the lists of statements concurrently, each on a worker session.
    async fn in_parallel(&self, step_lists: Vec<Steps>) -> Result<()> {
        let run = |statements| async move {
            let session = self.worker().await?;
            session.run_all(statements).await.map(|()| self.server.release(session))
        };
        stream::iter(step_lists).map(Ok).try_for_each_concurrent(2 * self.workers, run).await
    }

    /// Like [`Self::in_parallel`], but continues after a failure, and returns each error with its statement's purpose.
    async fn collect_failures(&self, step_lists: Vec<Steps>) -> Result<Vec<(String, Error)>> {
        let run = |statements| async move {
            let session = self.worker().await?;
            let outcomes: Vec<_> = session.run_each(statements).collect().await;
            self.server.release(session);
            let mut failures: Vec<_> =
                outcomes.into_iter().filter_map(|(purpose, outcome)| Some((purpose, outcome.err()?))).collect();
            // The statements that follow a failure in its transaction fail too.
            failures.dedup_by(|later, first| later.0 == first.0);
            Ok(failures)
        };
        stream::iter(step_lists).map(run).buffer_unordered(2 * self.workers).try_concat().await
    }

    /// Runs many short lists of statements, on several sessions if there are enough lists.
    async fn distribute(&self, step_lists: Vec<Steps>) -> Result<()> {
        if step_lists.len() <= MAX_SERIAL_TABLES {
            return self.control.run_all(step_lists.concat()).await;
        }
        self.in_parallel(step_lists.chunks(step_lists.len().div_ceil(self.workers)).map(<[Steps]>::concat).collect())
            .await
    }

    /// One transaction that creates these definitions and records them in the journal.
    fn journalled(&self, definitions: &[&Definition]) -> Steps {
        let steps = definitions.iter().flat_map(|definition| create::steps(&self.load_plan.schema_plan, definition));
        let record = self.journal.record_steps(definitions.iter().map(|definition| &definition.id));
        let begin = steps_for("keep the journal", ["BEGIN".into()]);
        let end = steps_for("keep the journal", [record, "COMMIT".into()]);
        [begin, steps.collect(), end].concat()
    }
}

#[async_trait]
impl Staging for PostgresStaging {
    fn finished(&self) -> &[FinishedChunk] {
        &self.finished
    }

    async fn discard(&self, load: usize) -> Result<()> {
        let is_partitioned =
            self.load_plan.schema_plan.is_new(load) && create::is_partitioned(self.load_plan.schema_plan.table(load));
        let only = if is_partitioned { "" } else { "ONLY" };
        let table = &self.table_writers[load].name;
        self.control
            .run(&format!("TRUNCATE {only} {table}; DELETE FROM {} WHERE id LIKE '{load}/%'", self.journal.table))
            .await
    }

    async fn write_chunk(&self, load: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt> {
        let session = self.worker().await?;
        let staged = &self.load_plan.schema_plan.staged;
        let rows = self.chunk_writer(load).write(&session, staged, ChunkId { load, chunk }, mark, batches).await?;
        self.server.release(session);
        self.seals[load].1.fetch_add(rows, Ordering::Relaxed);
        Ok(Receipt::of(rows))
    }

    fn handle(&self, load: usize) -> Option<String> {
        (!self.table_writers[load].has_object_names())
            .then(|| serde_json::json!([self.worker_setup, self.chunk_writer(load)]).to_string())
    }

    fn adopt(&self, chunk: &FinishedChunk) -> Result<()> {
        self.seals[chunk.load].1.fetch_add(chunk.receipt.rows, Ordering::Relaxed);
        Ok(())
    }

    async fn seal(&self, load: usize) -> Result<()> {
        let schema_plan = &self.load_plan.schema_plan;
        let (indexes, rows) = &self.seals[load];
        let is_large = rows.load(Ordering::Relaxed) >= MIN_ROWS_FOR_PARALLEL;
        if let Some(existing) = self.load_plan.target_state.tables.iter().find(|existing| existing.load == load) {
            let session = self.worker().await?;
            return transfer::check_inbox(&session, schema_plan, existing, is_large)
                .await
                .map(|()| self.server.release(session));
        }
        // Adding a constraint locks its table exclusively, so only plain indexes can be built concurrently.
        let can_build_concurrently = |definition: &&Definition| {
            is_large
                && matches!(definition.kind, DefinitionKind::Index | DefinitionKind::UniqueIndex)
                && definition.statements.len() == 1
                && !create::is_partitioned(schema_plan.table(load))
        };
        let pending = indexes
            .iter()
            .map(|&index| &schema_plan.definitions[index])
            .filter(|definition| !self.created.contains(&definition.id));
        let (concurrent, others): (Vec<&Definition>, Vec<_>) = pending.partition(can_build_concurrently);
        self.in_parallel(concurrent.chunks(1).map(|definitions| self.journalled(definitions)).collect()).await?;
        self.in_parallel((!others.is_empty()).then(|| self.journalled(&others)).into_iter().collect()).await
    }

    async fn link(&self, source: &dyn Source, receipts: &[Vec<Receipt>]) -> Result<Vec<Diagnostic>> {
        let schema_plan = &self.load_plan.schema_plan;
        let is_large = |load: usize| total_rows(&receipts[load]) >= MIN_ROWS_FOR_PARALLEL;
        let ForeignKeySteps { mut warnings, additions, validations } =
            create::link(&self.control, schema_plan, &is_large).await?;
        let sessions = if additions.len() > MAX_SERIAL_TABLES { self.workers } else { 1 };
        let additions = additions.chunks(additions.len().div_ceil(sessions).max(1)).map(<[Steps]>::concat);
        for step_lists in [additions.collect(), validations.into_values().collect()] {
            for (purpose, error) in self.collect_failures(step_lists).await? {
                let key = schema_plan.in_phase(Phase::Link).find(|key| purpose == format!("create the {key}"));
                let Some(key) = key else { return Err(error) };
                warnings.extend(orphans::allow_source_orphans(&self.control, schema_plan, source, key, error).await?);
            }
        }
        large_objects::fetch(&self.control, schema_plan, source).await.map(|()| warnings)
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let control = &*self.control;
        let rows = receipts.iter().map(|load_receipts| total_rows(load_receipts)).collect::<Vec<_>>();
        control.run("BEGIN; SET LOCAL synchronous_commit = on; SET LOCAL work_mem = '128MB'").await?;
        self.journal.check(control, rows.iter().sum()).await?;
        let committed =
            publish::publish(control, &self.worker().await?, &self.load_plan, &rows, !self.finished.is_empty()).await?;
        control.run(&format!("DROP TABLE IF EXISTS {}, {}.undo", self.journal.table, crate::STAGING)).await?;
        failpoint("committing")?;
        control.run("COMMIT").await.map_err(Error::at_commit)?;
        // Errors are ignored, because the leftovers are in private schemas and the next run clears them.
        let _ = bookkeeping::clear(control).await;
        let _ = bookkeeping::unlock(control).await;
        Ok(committed)
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        // The server continues a statement, and keeps its locks, after the client has disconnected.
        let worker_pids = number_array(self.worker_pids.lock().unwrap_or_else(PoisonError::into_inner).iter());
        let terminate_workers = format!(
            "ROLLBACK; SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE pid = ANY ({worker_pids}::int[]) AND usename = session_user AND datname = current_database()"
        );
        self.server.close_idle();
        let replacement;
        let mut session = &*self.control;
        if session.run(&terminate_workers).await.is_err() {
            replacement = self.server.connect().await?;
            session = &replacement;
            bookkeeping::lock(session).await?;
        }
        if !keeps_chunks {
            bookkeeping::clear(session).await?;
        }
        bookkeeping::unlock(session).await
    }
}
