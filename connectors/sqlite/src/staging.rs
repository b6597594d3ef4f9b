//! Loads a database in one transaction. A new database is built in a hidden file, which is renamed when it is complete.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use veilflow_connectors::disk::{CreatedFolders, lock_file, sync};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::{Batches, CommitOutcome, Error, Receipt, Result, Staging, TargetWork, failpoint, total_rows};

use crate::encode::EncodedColumn;
use crate::finish::{self, Orphans};
use crate::insert::Inserter;
use crate::target::SqliteLoadPlan;
use crate::{BUSY_TIMEOUT, driver_error, migration, open};

/// The hidden file in which a new database is built.
struct StagingFile {
    path: PathBuf,
    folders: CreatedFolders,
    _lock: File,
}

impl StagingFile {
    fn beside(target: &Path) -> Result<Self> {
        let folders = CreatedFolders::up_to(target.parent().unwrap_or(target))?;
        let path =
            target.with_file_name(format!(".{}.veilflow-staging", target.file_name().unwrap_or_default().display()));
        let lock = lock_file(&path).inspect_err(|_| folders.remove())?;
        lock.set_len(0).map_err(|cause| Error::io(format_args!("clear {}", path.display()), &cause))?;
        Ok(Self { path, folders, _lock: lock })
    }
}

impl Drop for StagingFile {
    fn drop(&mut self) {
        if std::fs::remove_file(&self.path).is_ok() {
            self.folders.remove();
        }
    }
}

/// The load's open transaction. Dropping the writer rolls it back.
struct Writer {
    connection: Connection,
    path: PathBuf,
    staging_file: Option<StagingFile>,
    work: Arc<TargetWork>,
    plan: SqliteLoadPlan,
    inserters: Vec<Inserter>,
    /// For each of the plan's `tables_to_check`, the rows that had no parent before the run.
    orphans: Vec<Orphans>,
    /// For each load and chunk, the number of rows written and how many of them matched an existing row.
    written: HashMap<(usize, usize), (u64, u64)>,
}

/// A batch's columns and row count. `None` marks the successful end of a chunk.
type BatchMessage = Option<(Vec<EncodedColumn>, usize)>;

impl Writer {
    fn begin(path: PathBuf, work: Arc<TargetWork>) -> Result<Self> {
        let staging_file = (!path.exists()).then(|| StagingFile::beside(&path)).transpose()?;
        let connection =
            open(staging_file.as_ref().map_or(&path, |file| &file.path), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let timeout = work.options.lock_timeout.unwrap_or(BUSY_TIMEOUT).min(Duration::from_secs(1 << 20));
        connection.busy_timeout(timeout).map_err(driver_error)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).map_err(driver_error)?;
        // An incomplete staging file is discarded, so its journal need not be on disk.
        let journal = if staging_file.is_some() {
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF"
        } else {
            // Rows that are replaced may be unmasked, and must not stay in free pages.
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
        };
        let begin = format!("{journal}; PRAGMA foreign_keys = OFF; PRAGMA cache_size = -16000; BEGIN IMMEDIATE");
        connection.execute_batch(&begin).map_err(driver_error)?;
        let mut plan = SqliteLoadPlan::of(&connection, &work)?;
        fail_on_blocking(std::mem::take(&mut plan.diagnostics))?;
        let orphans = plan.tables_to_check.iter().map(|table| finish::find_orphans(&connection, table)).collect();
        let loads = work.loads.iter().zip(&plan.existing).enumerate();
        let inserters: Vec<Inserter> = loads
            .map(|(index, (load, existing))| Inserter::new(index, load, existing.as_ref(), work.options.mode))
            .collect();
        for sql in migration::before_rows(&plan.migration).iter().chain(&plan.script.before_rows) {
            connection.execute(sql, []).map_err(driver_error)?;
        }
        for inserter in &inserters {
            connection.execute_batch(&inserter.before_rows).map_err(driver_error)?;
        }
        Ok(Self { connection, path, staging_file, work, plan, inserters, orphans, written: HashMap::new() })
    }

    fn write_chunk(&mut self, id: (usize, usize), mut messages: mpsc::Receiver<BatchMessage>) -> Result<u64> {
        let savepoint = self.connection.savepoint().map_err(driver_error)?;
        let mut total = 0;
        let mut matched = 0;
        while let Some((columns, rows)) =
            messages.blocking_recv().ok_or_else(|| Error::internal("a chunk was abandoned"))?
        {
            if !self.written.contains_key(&id) {
                matched += self.inserters[id.0].write(&savepoint, &columns, rows)?;
            }
            total += rows as u64;
        }
        savepoint.commit().map_err(driver_error)?;
        Ok(self.written.entry(id).or_insert((total, matched)).0)
    }

    /// Runs the statements that follow the rows, and enables the triggers again.
    fn finish_tables(&self) -> rusqlite::Result<()> {
        let Self { connection, work, plan, .. } = self;
        self.inserters.iter().try_for_each(|inserter| connection.execute_batch(&inserter.after_rows))?;
        plan.script.after_rows.iter().try_for_each(|sql| connection.execute(sql, []).map(drop))?;
        finish::advance_sequences(connection, work)?;
        finish::record_fingerprint(connection, work)?;
        finish::rebuild_search_indexes(connection, plan)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true).map(drop)
    }

    fn commit(self, rows: Vec<u64>) -> Result<CommitOutcome> {
        let mut matched = vec![0; rows.len()];
        self.written.iter().for_each(|((load, _), (_, count))| matched[*load] += count);
        let mode = self.work.options.mode;
        let tallies = rows.into_iter().zip(matched).map(|(rows, matched)| mode.count_outcome(rows, matched)).collect();
        self.finish_tables().map_err(driver_error)?;
        migration::finish(&self.connection, &self.plan.migration)?;
        for (sql, number) in self.work.options.after.iter().zip(1..) {
            let run = || self.connection.prepare(sql)?.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>();
            run().map_err(|error| after_statement_error(number, error))?;
        }
        let warnings = finish::check_keys(&self.connection, &self.work, &self.plan, &self.orphans)?;
        failpoint("committing")?;
        self.publish().map(|()| CommitOutcome { load_counts: tallies, warnings })
    }

    fn publish(self) -> Result<()> {
        self.connection.execute_batch("COMMIT").map_err(driver_error)?;
        drop(self.connection);
        let Some(staging_file) = self.staging_file else { return Ok(()) };
        sync(&staging_file.path)?;
        if self.path.exists() {
            let message = format!("another program created {} during the run", self.path.display());
            return Err(Error::new(message, "run again"));
        }
        std::fs::rename(&staging_file.path, &self.path)
            .map_err(|cause| Error::io(format_args!("write {}", self.path.display()), &cause))?;
        sync(&self.path.with_file_name("."))
    }
}

/// Omits the statement from the error, because it may contain a secret. rusqlite's message would include it.
fn after_statement_error(number: usize, error: rusqlite::Error) -> Error {
    let cause = if let rusqlite::Error::SqlInputError { msg, .. } = &error { msg.clone() } else { error.to_string() };
    Error::new(format!("cannot run statement {number} of `after`: {cause}"), "correct the statement")
}

pub struct SqliteStaging {
    work: Arc<TargetWork>,
    writer: Arc<Mutex<Option<Writer>>>,
}

impl SqliteStaging {
    pub fn open(path: PathBuf, work: Arc<TargetWork>) -> Result<Self> {
        Ok(Self { writer: Arc::new(Mutex::new(Some(Writer::begin(path, work.clone())?))), work })
    }

    fn spawn_with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<Writer>) -> Option<Result<T>> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let writer = self.writer.clone();
        spawn_blocking(move || {
            work(&mut writer.lock().unwrap_or_else(PoisonError::into_inner))
                .unwrap_or_else(|| Err(Error::internal("the run has ended")))
        })
    }
}

#[async_trait]
impl Staging for SqliteStaging {
    async fn write_chunk(&self, index: usize, chunk: usize, _: &str, mut batches: Batches) -> Result<Receipt> {
        let load = &self.work.loads[index];
        let (sender, receiver) = mpsc::channel(2);
        let task = self.spawn_with_writer(move |writer| Some(writer.as_mut()?.write_chunk((index, chunk), receiver)));
        while let Some(batch) = batches.try_next().await? {
            let encoded = EncodedColumn::of_batch(&batch, load)?;
            if sender.send(Some((encoded, batch.num_rows()))).await.is_err() {
                break;
            }
        }
        // If the writer has stopped, its result reports the cause.
        let _ = sender.send(None).await;
        Ok(Receipt::of(task.await?.map_err(|error| error.in_table(&load.table.name))?))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let rows = receipts.iter().map(|load_receipts| total_rows(load_receipts)).collect();
        self.spawn_with_writer(|writer| Some(writer.take()?.commit(rows))).await?
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.spawn_with_writer(|writer| {
            *writer = None;
            Some(Ok(()))
        })
        .await?
    }
}
