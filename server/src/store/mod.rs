//! The server's state, in one SQLite file. Rows hold JSON, whose fields may be added but never removed or renamed.

mod audit;
mod items;
mod runs;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use audit::{Entry, audit};
pub use items::{Draft, Item, Kind, new_id, put};
pub use runs::{Level, Line, Run, RunFilter, Status, log, save_run};
use rusqlite::{Connection, OptionalExtension, Params, ToSql, Transaction, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::reply::{ApiError, Page, Paging, Result};

/// The state's format version is the number of migrations that have been applied to it.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];
const READERS: usize = 4;

pub struct Store {
    writer: Mutex<Connection>,
    readers: Vec<Mutex<Connection>>,
}

/// Locks a mutex and ignores poisoning. The guarded values are always consistent, even after a panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(ApiError::internal)
}

/// Runs a query, and deserialises the JSON in the first column of each row.
pub fn select<T: DeserializeOwned>(db: &Connection, sql: &str, parameters: impl Params) -> Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let texts = statement.query_map(parameters, |row| row.get::<_, String>(0))?;
    texts
        .map(|text| serde_json::from_str(&text?).map_err(|_| ApiError::internal("a row of the state is damaged")))
        .collect()
}

/// SQL conditions that are joined with AND. Each has exactly one `?` parameter.
#[derive(Default)]
pub struct Conditions(Vec<(String, Box<dyn ToSql>)>);

impl Conditions {
    /// Adds a condition, unless `value` is `None`.
    pub fn and(mut self, sql: impl Into<String>, value: Option<impl ToSql + 'static>) -> Self {
        self.0.extend(value.map(|value| (sql.into(), Box::new(value) as _)));
        self
    }

    pub fn searching(self, column: &str, paging: &Paging) -> Self {
        self.and(
            format!("instr(lower({column}), lower(?))"),
            paging.search_name.clone().filter(|search| !search.is_empty()),
        )
    }
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut writer = Connection::open(path)?;
        let version: u32 = writer.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(pending) = MIGRATIONS.get(version as usize..) else {
            return Err(ApiError::bad_request(
                "the server's state is of a later format",
                "use a later release of Veilflow",
            ));
        };
        writer.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 16777216",
        )?;
        let migration = writer.transaction()?;
        pending.iter().try_for_each(|sql| migration.execute_batch(sql))?;
        migration.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        migration.commit()?;
        let readers = (0..READERS).map(|_| Connection::open(path).map(Mutex::new)).collect::<Result<_, _>>()?;
        Ok(Self { writer: writer.into(), readers })
    }

    pub fn reader(&self) -> MutexGuard<'_, Connection> {
        self.readers.iter().find_map(|reader| reader.try_lock().ok()).unwrap_or_else(|| locked(&self.readers[0]))
    }

    /// Runs `change` in a transaction, which is either durably committed or rolled back when this returns.
    pub fn write<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let mut writer = locked(&self.writer);
        let transaction = writer.transaction()?;
        let outcome = change(&transaction)?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Releases the space of deleted rows to the file system.
    pub fn shrink(&self) -> Result<()> {
        let writer = locked(&self.writer);
        Ok(writer.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
    }

    /// Returns one page of a table. `column` must evaluate to JSON, and `order` is ASC or DESC.
    fn page<T: DeserializeOwned>(
        &self,
        column: &str,
        table: &str,
        conditions: &Conditions,
        order: &str,
        paging: &Paging,
    ) -> Result<Page<T>> {
        let filter: String = conditions.0.iter().map(|(sql, _)| format!(" AND {sql}")).collect();
        let db = self.reader();
        let values = || params_from_iter(conditions.0.iter().map(|(_, value)| value));
        let rows = format!("FROM {table} WHERE true{filter}");
        let limit = paging.limit();
        let offset = paging.offset();
        // The subquery skips the offset in an index, so the skipped rows are never read.
        let wanted = format!("SELECT seq {rows} ORDER BY seq {order} LIMIT {limit} OFFSET {offset}");
        Ok(Page {
            resources: select(
                &db,
                &format!("SELECT {column} FROM {table} WHERE seq IN ({wanted}) ORDER BY seq {order}"),
                values(),
            )?,
            total_count: db.query_row(&format!("SELECT count(*) {rows}"), values(), |row| row.get::<_, i64>(0))? as u64,
        })
    }

    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(self.reader().query_row("SELECT value FROM setting WHERE name = ?", [name], |row| row.get(0)).optional()?)
    }

    pub fn set_setting(&self, name: &str, value: &str) -> Result<()> {
        self.write(|db| Ok(db.execute("REPLACE INTO setting VALUES (?, ?)", [name, value]).map(drop)?))
    }
}
