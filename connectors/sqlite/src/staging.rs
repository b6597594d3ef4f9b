//! Loads in one transaction. A new database is built under a hidden name, and renamed when it is whole.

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
use veilflow_connectors::disk::{MadeFolders, lock_file, sync};
use veilflow_connectors::error::refuse_blocking;
use veilflow_connectors::{Batches, Committed, Error, Receipt, Result, Staging, Work, failpoint, total_rows};

use crate::encode::Encoded;
use crate::finish::{
    Orphans, {self},
};
use crate::insert::Inserter;
use crate::target::SqliteLoadPlan;
use crate::{BUSY_TIMEOUT, driver_error, open};

/// A database that has not got its name yet.
struct Draft {
    path: PathBuf,
    folders: MadeFolders,
    _lock: File,
}

impl Draft {
    fn beside(target: &Path) -> Result<Self> {
        let folders = MadeFolders::up_to(target.parent().unwrap_or(target))?;
        let path =
            target.with_file_name(format!(".{}.veilflow-staging", target.file_name().unwrap_or_default().display()));
        let lock = lock_file(&path).inspect_err(|_| folders.remove())?;
        lock.set_len(0).map_err(|cause| Error::io(format_args!("clear {}", path.display()), &cause))?;
        Ok(Self { path, folders, _lock: lock })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if std::fs::remove_file(&self.path).is_ok() {
            self.folders.remove();
        }
    }
}

/// Dropping it rolls back.
struct Writer {
    connection: Connection,
    path: PathBuf,
    draft: Option<Draft>,
    work: Arc<Work>,
    survey: SqliteLoadPlan,
    inserters: Vec<Inserter>,
    /// For each of the survey's children, the rows that had no parent before the run.
    orphans: Vec<Orphans>,
    /// For each load and chunk, its rows, and those of them whose keys were there.
    written: HashMap<(usize, usize), (u64, u64)>,
}

/// The columns of a batch, and its rows; `None` ends a chunk well.
type Message = Option<(Vec<Encoded>, usize)>;

impl Writer {
    fn begin(path: PathBuf, work: Arc<Work>) -> Result<Self> {
        let draft = (!path.exists()).then(|| Draft::beside(&path)).transpose()?;
        let connection = open(draft.as_ref().map_or(&path, |draft| &draft.path), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection
            .busy_timeout(work.options.lock_timeout.unwrap_or(BUSY_TIMEOUT).min(Duration::from_secs(1 << 20)))
            .map_err(driver_error)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).map_err(driver_error)?;
        // A draft that is cut short is thrown away, so its journal needs no disk.
        let journal = if draft.is_some() {
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF"
        } else {
            // Rows that are replaced may be unmasked, and must not stay in free pages.
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
        };
        connection
            .execute_batch(&format!(
                "{journal}; PRAGMA foreign_keys = OFF; PRAGMA cache_size = -16000; BEGIN IMMEDIATE"
            ))
            .map_err(driver_error)?;
        let mut survey = SqliteLoadPlan::of(&connection, &work)?;
        refuse_blocking(std::mem::take(&mut survey.concerns))?;
        let orphans = survey.children.iter().map(|table| finish::orphans(&connection, table)).collect();
        let loads = work.loads.iter().zip(&survey.existing).enumerate();
        let inserters: Vec<Inserter> = loads
            .map(|(index, (load, existing))| Inserter::new(index, load, existing.as_ref(), work.options.mode))
            .collect();
        survey
            .script
            .before_rows
            .iter()
            .try_for_each(|sql| connection.execute(sql, []).map(drop))
            .map_err(driver_error)?;
        inserters
            .iter()
            .try_for_each(|inserter| connection.execute_batch(&inserter.before_rows))
            .map_err(driver_error)?;
        Ok(Self { connection, path, draft, work, survey, inserters, orphans, written: HashMap::new() })
    }

    fn write_chunk(&mut self, id: (usize, usize), mut messages: mpsc::Receiver<Message>) -> Result<u64> {
        let savepoint = self.connection.savepoint().map_err(driver_error)?;
        let mut total = 0;
        let mut matched = 0;
        while let Some((columns, rows)) =
            messages.blocking_recv().ok_or_else(|| Error::internal("a chunk was given up"))?
        {
            if !self.written.contains_key(&id) {
                matched += self.inserters[id.0].write(&savepoint, &columns, rows)?;
            }
            total += rows as u64;
        }
        savepoint.commit().map_err(driver_error)?;
        Ok(self.written.entry(id).or_insert((total, matched)).0)
    }

    fn commit(self, rows: Vec<u64>) -> Result<Committed> {
        let mut matched = vec![0; rows.len()];
        self.written.iter().for_each(|((load, _), (_, count))| matched[*load] += count);
        let tallies =
            rows.into_iter().zip(matched).map(|(rows, matched)| self.work.options.mode.tally(rows, matched)).collect();
        self.inserters
            .iter()
            .try_for_each(|inserter| self.connection.execute_batch(&inserter.after_rows))
            .map_err(driver_error)?;
        self.survey
            .script
            .after_rows
            .iter()
            .try_for_each(|sql| self.connection.execute(sql, []).map(drop))
            .map_err(driver_error)?;
        finish::settle_sequences(&self.connection, &self.work)?;
        finish::record_fingerprint(&self.connection, &self.work)?;
        finish::rebuild_search_indexes(&self.connection, &self.survey)?;
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true).map_err(driver_error)?;
        for (sql, place) in self.work.options.after.iter().zip(1..) {
            let run = || self.connection.prepare(sql)?.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>();
            run().map_err(|error| after_failed(place, error))?;
        }
        let warnings = finish::check_keys(&self.connection, &self.work, &self.survey, &self.orphans)?;
        failpoint("committing")?;
        self.publish().map(|()| Committed { tallies, warnings })
    }

    fn publish(self) -> Result<()> {
        self.connection.execute_batch("COMMIT").map_err(driver_error)?;
        drop(self.connection);
        let Some(draft) = self.draft else { return Ok(()) };
        sync(&draft.path)?;
        if self.path.exists() {
            return Err(Error::new(format!("{} appeared during the run", self.path.display()), "run again"));
        }
        std::fs::rename(&draft.path, &self.path)
            .map_err(|cause| Error::io(format_args!("write {}", self.path.display()), &cause))?;
        sync(&self.path.with_file_name("."))
    }
}

/// The library's own words would repeat the statement, which may hold a secret.
fn after_failed(place: usize, error: rusqlite::Error) -> Error {
    let cause = if let rusqlite::Error::SqlInputError { msg, .. } = &error { msg.clone() } else { error.to_string() };
    Error::new(format!("cannot run statement {place} of `after`: {cause}"), "correct the statement")
}

pub struct SqliteStaging {
    work: Arc<Work>,
    writer: Arc<Mutex<Option<Writer>>>,
}

impl SqliteStaging {
    pub fn open(path: PathBuf, work: Arc<Work>) -> Result<Self> {
        Ok(Self { writer: Arc::new(Mutex::new(Some(Writer::begin(path, work.clone())?))), work })
    }

    fn start<T: Send + 'static>(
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
        let writing = self.start(move |writer| Some(writer.as_mut()?.write_chunk((index, chunk), receiver)));
        while let Some(batch) = batches.try_next().await? {
            let columns = batch.columns().iter().zip(load.carried()).zip(&load.columns);
            let encoded = columns
                .map(|((values, column), carried)| Encoded::new(values, &column.ty, carried.form))
                .collect::<Result<_>>()?;
            if sender.send(Some((encoded, batch.num_rows()))).await.is_err() {
                break;
            }
        }
        // If the writer has stopped, its own result says why.
        let _ = sender.send(None).await;
        Ok(Receipt::of(writing.await?.map_err(|error| error.in_table(&load.table.name))?))
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        let rows = receipts.iter().map(|load_receipts| total_rows(load_receipts)).collect();
        self.start(|writer| Some(writer.take()?.commit(rows))).await?
    }

    async fn abort(&self, _: bool) -> Result<()> {
        self.start(|writer| {
            *writer = None;
            Some(Ok(()))
        })
        .await?
    }
}
