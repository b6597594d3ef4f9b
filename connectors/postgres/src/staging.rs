//! A run in progress: tables in private schemas, filled and indexed in parallel.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{
    Batches, ChunkPlace, Committed, Concern, Definition, Error, Finished, Kind, Mode, Outage, Receipt, Result, Source,
    Staging, failpoint, total_rows,
};

use crate::blueprint::Phase;
use crate::connect::{Server, Session};
use crate::create::{
    FIND_EXTENSIONS, Steps, {self},
};
use crate::ledger::{
    Journal, Leftovers, {self},
};
use crate::survey::PostgresLoadPlan;
use crate::writer::{Inlet, Receiver, receivers};
use crate::{large_objects, orphans, publish, transfer};

/// Below so many rows, an index is built or a key is checked sooner than another session could be asked to.
const MANY_ROWS: u64 = 20_000;

const MANY_TABLES: usize = 16;

/// Staged rows need not wait for the disk: the commit that publishes them does, and for all before it too.
/// A session that watches its client gives up its locks soon after a run is killed.
const SETUP: &str = "SET synchronous_commit = off; SET check_function_bodies = off; SET default_tablespace = '';
    DO $$ BEGIN SET client_connection_check_interval = 500; EXCEPTION WHEN OTHERS THEN END $$";

pub struct PostgresStaging {
    server: Arc<Server>,
    /// Holds the lock, and publishes.
    control: Arc<Session>,
    survey: PostgresLoadPlan,
    journal: Journal,
    receivers: Vec<Receiver>,
    /// For each load, what is made when it has its rows, and how many it has so far.
    seals: Vec<(Vec<usize>, AtomicU64)>,
    finished: Vec<Finished>,
    /// The definitions that the run being resumed had made.
    done: HashSet<String>,
    worker_setup: String,
    workers: usize,
    processes: Mutex<BTreeSet<i32>>,
}

impl PostgresStaging {
    pub async fn open(
        server: Arc<Server>,
        control: Arc<Session>,
        survey: PostgresLoadPlan,
        resumed: Option<Leftovers>,
        workers: usize,
    ) -> Result<Self> {
        let blueprint = &survey.blueprint;
        let mut seals: Vec<(Vec<usize>, AtomicU64)> = blueprint.tables.iter().map(|_| Default::default()).collect();
        for index in (0..blueprint.phases.len()).filter(|&index| blueprint.phases[index] == Some(Phase::Seal)) {
            blueprint.load_of(&blueprint.definitions[index].id).into_iter().for_each(|load| seals[load].0.push(index));
        }
        let mut staging = Self {
            journal: Journal::new(&control),
            worker_setup: format!("{SETUP}; SET search_path = {}''; {FIND_EXTENSIONS}", blueprint.search_path()),
            server,
            control,
            survey,
            receivers: Vec::new(),
            seals,
            finished: Vec::new(),
            done: HashSet::new(),
            workers,
            processes: Mutex::default(),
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
            Some(leftovers) => (self.finished, self.done) = leftovers.adopt(control, &self.journal).await?,
            None => {
                self.journal.create(control).await?;
                // Making a table is much waiting for the disk, so there is work for more sessions than cores.
                let sessions = if self.seals.len() > MANY_TABLES { 2 * self.workers } else { 0 };
                self.in_parallel(create::start(control, &self.survey, sessions).await?).await?;
                self.share_out(create::inboxes(&self.survey).into_iter().map(|step| vec![step]).collect()).await?;
                self.journal.begin(control, &self.survey).await?;
            }
        }
        // The first worker connects meanwhile.
        let (receivers, worker) = futures::try_join!(receivers(control, &self.survey.blueprint), self.worker())?;
        self.server.give_back(worker);
        self.receivers = receivers;
        Ok(())
    }

    async fn worker(&self) -> Result<Session> {
        if self.control.is_closed() {
            let message = "the connection to PostgreSQL that held the target's lock was lost";
            return Err(Error::new(message, "run again").outage(Outage::Lost));
        }
        let session = self.server.take(&self.worker_setup).await?;
        self.processes.lock().unwrap_or_else(PoisonError::into_inner).insert(session.facts.process);
        Ok(session)
    }

    fn inlet(&self, load: usize) -> Inlet {
        let blueprint = &self.survey.blueprint;
        let is_wanted = !(blueprint.work.options.mode == Mode::Update && blueprint.is_new(load));
        Inlet { journal: self.journal.table.clone(), receiver: is_wanted.then(|| self.receivers[load].clone()) }
    }

    /// Does each piece of work on a session of its own, some at once.
    async fn in_parallel(&self, pieces: Vec<Steps>) -> Result<()> {
        let run = |statements| async move {
            let session = self.worker().await?;
            session.run_all(statements).await.map(|()| self.server.give_back(session))
        };
        stream::iter(pieces).map(Ok).try_for_each_concurrent(2 * self.workers, run).await
    }

    /// The same, but it goes on after a statement that fails, and returns each failure with what it was for.
    async fn failures_of(&self, pieces: Vec<Steps>) -> Result<Vec<(String, Error)>> {
        let run = |statements| async move {
            let session = self.worker().await?;
            let outcomes: Vec<_> = session.outcomes(statements).collect().await;
            self.server.give_back(session);
            let mut failures: Vec<_> =
                outcomes.into_iter().filter_map(|(purpose, outcome)| Some((purpose, outcome.err()?))).collect();
            // The statements that follow a failure in its transaction fail too.
            failures.dedup_by(|later, first| later.0 == first.0);
            Ok(failures)
        };
        stream::iter(pieces).map(run).buffer_unordered(2 * self.workers).try_concat().await
    }

    /// Does many small pieces of work, on more sessions than one if that pays.
    async fn share_out(&self, pieces: Vec<Steps>) -> Result<()> {
        if pieces.len() <= MANY_TABLES {
            return self.control.run_all(pieces.concat()).await;
        }
        self.in_parallel(pieces.chunks(pieces.len().div_ceil(self.workers)).map(<[Steps]>::concat).collect()).await
    }

    /// One transaction that makes these definitions, and says so in the journal.
    fn journalled(&self, definitions: &[&Definition]) -> Steps {
        let steps = create::steps(&self.survey.blueprint, definitions.iter().copied());
        let [begin, note, commit] =
            ["BEGIN".into(), self.journal.note(definitions.iter().map(|definition| &definition.id)), "COMMIT".into()]
                .map(|sql| ("keep the journal".to_owned(), sql));
        [vec![begin], steps, vec![note, commit]].concat()
    }
}

#[async_trait]
impl Staging for PostgresStaging {
    fn finished(&self) -> &[Finished] {
        &self.finished
    }

    async fn discard(&self, load: usize) -> Result<()> {
        let is_partitioned =
            self.survey.blueprint.is_new(load) && create::is_partitioned(self.survey.blueprint.table(load));
        let only = if is_partitioned { "" } else { "ONLY" };
        let table = &self.receivers[load].name;
        self.control
            .run(&format!("TRUNCATE {only} {table}; DELETE FROM {} WHERE id LIKE '{load}/%'", self.journal.table))
            .await
    }

    async fn write_chunk(&self, load: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt> {
        let session = self.worker().await?;
        let at = ChunkPlace { load, chunk };
        let rows = self.inlet(load).write(&session, &self.survey.blueprint.staged, at, mark, batches).await?;
        self.server.give_back(session);
        self.seals[load].1.fetch_add(rows, Ordering::Relaxed);
        Ok(Receipt::of(rows))
    }

    fn handle(&self, load: usize) -> Option<String> {
        (!self.receivers[load].follows_names())
            .then(|| serde_json::json!([self.worker_setup, self.inlet(load)]).to_string())
    }

    fn adopt(&self, chunk: &Finished) -> Result<()> {
        self.seals[chunk.load].1.fetch_add(chunk.receipt.rows, Ordering::Relaxed);
        Ok(())
    }

    async fn seal(&self, load: usize) -> Result<()> {
        let blueprint = &self.survey.blueprint;
        let (indexes, rows) = &self.seals[load];
        let is_large = rows.load(Ordering::Relaxed) >= MANY_ROWS;
        if let Some(existing) = self.survey.target_state.tables.iter().find(|existing| existing.load == load) {
            let session = self.worker().await?;
            return transfer::check_inbox(&session, blueprint, existing, is_large)
                .await
                .map(|()| self.server.give_back(session));
        }
        // A constraint locks its table against all else, so only plain indexes can be built side by side.
        let stands_alone = |definition: &&Definition| {
            is_large
                && matches!(definition.kind, Kind::Index | Kind::UniqueIndex)
                && definition.statements.len() == 1
                && !create::is_partitioned(blueprint.table(load))
        };
        let pending = indexes
            .iter()
            .map(|&index| &blueprint.definitions[index])
            .filter(|definition| !self.done.contains(&definition.id));
        let (alone, others): (Vec<&Definition>, Vec<_>) = pending.partition(stands_alone);
        self.in_parallel(alone.chunks(1).map(|definitions| self.journalled(definitions)).collect()).await?;
        self.in_parallel((!others.is_empty()).then(|| self.journalled(&others)).into_iter().collect()).await
    }

    async fn link(&self, source: &dyn Source, receipts: &[Vec<Receipt>]) -> Result<Vec<Concern>> {
        let blueprint = &self.survey.blueprint;
        let is_large = |load: usize| total_rows(&receipts[load]) >= MANY_ROWS;
        let links = create::link(&self.control, blueprint, &is_large).await?;
        let mut warnings = links.warnings;
        let shares = if links.additions.len() > MANY_TABLES { self.workers } else { 1 };
        let additions = links.additions.chunks(links.additions.len().div_ceil(shares).max(1)).map(<[Steps]>::concat);
        for pieces in [additions.collect(), links.validations.into_values().collect()] {
            for (purpose, error) in self.failures_of(pieces).await? {
                let key = blueprint.of_phase(Phase::Link).find(|key| purpose == format!("create the {key}"));
                let Some(key) = key else { return Err(error) };
                warnings.extend(orphans::excuse(&self.control, blueprint, source, key, error).await?);
            }
        }
        large_objects::fetch(&self.control, blueprint, source).await.map(|()| warnings)
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        let control = &*self.control;
        let rows = receipts.iter().map(|load_receipts| total_rows(load_receipts)).collect::<Vec<_>>();
        control.run("BEGIN; SET LOCAL synchronous_commit = on; SET LOCAL work_mem = '128MB'").await?;
        self.journal.check(control, rows.iter().sum()).await?;
        let committed =
            publish::publish(control, &self.worker().await?, &self.survey, &rows, !self.finished.is_empty()).await?;
        control.run(&format!("DROP TABLE IF EXISTS {}, {}.undo", self.journal.table, crate::STAGING)).await?;
        failpoint("committing")?;
        control.run("COMMIT").await.map_err(Error::at_commit)?;
        // What is left is out of sight, and the next run clears it.
        let _ = ledger::clear(control).await;
        let _ = ledger::unlock(control).await;
        Ok(committed)
    }

    async fn abort(&self, keeps_chunks: bool) -> Result<()> {
        // A server goes on with a statement, and keeps its locks, after the client has left.
        let processes: Vec<String> =
            self.processes.lock().unwrap_or_else(PoisonError::into_inner).iter().map(i32::to_string).collect();
        let end_workers = format!(
            "ROLLBACK; SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE pid = ANY ('{{{}}}'::int[]) AND usename = session_user AND datname = current_database()",
            processes.join(",")
        );
        self.server.close_idle();
        let replacement;
        let mut session = &*self.control;
        if session.run(&end_workers).await.is_err() {
            replacement = self.server.connect().await?;
            session = &replacement;
            ledger::lock(session).await?;
        }
        if !keeps_chunks {
            ledger::clear(session).await?;
        }
        ledger::unlock(session).await
    }
}
