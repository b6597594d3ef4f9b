//! Reads ranges of row ids in parallel, on connections that all see the same state of the database.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use veilflow_connectors::disk::path_identity;
use veilflow_connectors::rows::{by_text, id_list, numbered};
use veilflow_connectors::sql::{name_list, quote};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Column, Definitions, Error, Grammar, QueryRunner, ROW_ID, Result,
    RowFinder, RowSet, SAMPLE_ROWS, Scan, Source, SourceCapabilities, Table, Type,
};

use crate::decode::Decoder;
use crate::{SYSTEM, catalog, definitions, driver_error, open, query_rows, types};

const MAX_CONNECTIONS: usize = 8;
const MIN_CHUNK_ROWS: u64 = 65_536;

pub struct SqliteSource {
    identity: String,
    /// The size and modification time of the database file and its WAL, from just before they were opened.
    file_state: String,
    catalog: Arc<Catalog>,
    without_row_ids: HashSet<String>,
    idle: Arc<Mutex<Vec<Connection>>>,
    /// One permit for each idle connection.
    permits: Arc<Semaphore>,
    budget: Budget,
}

impl SqliteSource {
    pub fn open(path: &Path, budget: Budget) -> Result<Self> {
        let stat = |suffix: &str| {
            let metadata = std::fs::metadata(format!("{}{suffix}", path_identity(path))).ok();
            metadata.filter(|metadata| metadata.len() > 0).map(|metadata| (metadata.len(), metadata.modified().ok()))
        };
        let file_state = format!("{:?}", ["", "-wal"].map(stat));
        let connections = open_snapshot(path, budget.workers().min(MAX_CONNECTIONS))?;
        let max_row_bytes = budget.max_row_size().try_into().unwrap_or(i32::MAX);
        for connection in &connections {
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, max_row_bytes).map_err(driver_error)?;
        }
        let without_row_ids =
            query_rows(&connections[0], "SELECT name FROM pragma_table_list WHERE wr", [], |row| row.get(0));
        Ok(Self {
            without_row_ids: without_row_ids.map_err(driver_error)?.into_iter().collect(),
            identity: path_identity(path),
            catalog: catalog::read(&connections[0]).map_err(|error| driver_error(error).within(path.display()))?.into(),
            file_state,
            permits: Arc::new(Semaphore::new(connections.len())),
            idle: Arc::new(Mutex::new(connections)),
            budget,
        })
    }

    /// An alias of the row id that no column shadows. `None` if there is none, or if the table has no row ids.
    fn row_id(&self, table: &Table) -> Option<&'static str> {
        let is_free = |name: &&str| table.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(name));
        let has_ids = !table.is_view && !self.without_row_ids.contains(&table.name.name);
        ["_rowid_", "rowid", "oid"].into_iter().find(is_free).filter(|_| has_ids)
    }

    async fn stream(&self, sql: String, scan: Scan) -> Result<Batches> {
        let (sender, mut receiver) = mpsc::channel(1);
        let budget = self.budget;
        let reader =
            self.spawn_with_connection(move |connection| read_rows(connection, &sql, &scan, budget, &sender)).await?;
        let final_error = stream::once(reader)
            .filter_map(|outcome| async { outcome.unwrap_or_else(|error| Err(error.into())).err().map(Err) });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(final_error).boxed())
    }

    /// Starts `work` on a blocking thread as soon as a connection is free.
    async fn spawn_with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<JoinHandle<Result<T>>> {
        let permit = self.permits.clone().acquire_owned().await.map_err(Error::internal)?;
        let idle = self.idle.clone();
        Ok(spawn_blocking(move || {
            let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
            let connection = idle().pop().ok_or_else(|| Error::internal("no idle connection"))?;
            let outcome = work(&connection);
            idle().push(connection);
            drop(permit);
            outcome
        }))
    }
}

/// Opens connections and starts a read transaction on each. SQLite cannot share a snapshot, so if another program
/// commits in the meantime, only the first connection is kept.
fn open_snapshot(path: &Path, count: usize) -> Result<Vec<Connection>> {
    let in_file = |error| driver_error(error).within(path.display());
    let watcher = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let version = || watcher.query_row("PRAGMA data_version", [], |row| row.get::<_, i64>(0)).map_err(in_file);
    let begin = |_| -> Result<Connection> {
        let connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1").map_err(in_file)?;
        Ok(connection)
    };
    let before = version()?;
    let mut connections = vec![begin(0)?];
    connections.extend((1..count).map(begin).map_while(Result::ok));
    if version().ok() != Some(before) {
        connections.truncate(1);
    }
    Ok(connections)
}

#[async_trait]
impl RowFinder for SqliteSource {
    fn grammar(&self) -> Grammar {
        Grammar::Sqlite
    }

    async fn supports_id_lookup(&self, table: &Table) -> Result<bool> {
        Ok(self.row_id(table).is_some())
    }

    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String> {
        let name = quote(&table.name.name);
        let (id, from) = match self.row_id(table) {
            Some(id) => (id, name),
            None => (ROW_ID, format!("{} AS {name}", numbered(table, &name, by_text("BINARY"), [list, condition]))),
        };
        let among = among.map(|ids| format!("{id} IN ({}) AND ", id_list(ids))).unwrap_or_default();
        Ok(format!("SELECT {list} {id} AS {ROW_ID} FROM {from} WHERE {among}({condition})"))
    }

    fn text(&self, column: String, _: &Column) -> String {
        format!("iif(typeof({column}) = 'blob', hex({column}), CAST({column} AS TEXT))")
    }

    async fn query(&self, sql: &str, ids_of: &[&Table], texts: usize) -> Result<Batches> {
        self.stream(sql.into(), Scan::of_query(ids_of, Type::signed(64), texts)).await
    }

    fn query_runner(&self) -> Option<&dyn QueryRunner> {
        Some(self)
    }
}

#[async_trait]
impl QueryRunner for SqliteSource {
    /// SQLite's functions have no side effects, so none is refused.
    async fn describe(&self, sql: &str, _: &[String]) -> Result<Vec<Column>> {
        let sql = sql.to_owned();
        let describe = move |connection: &Connection| {
            let statement = connection.prepare(&sql).map_err(driver_error)?;
            let column = |column: rusqlite::Column| {
                Column::new(column.name(), types::neutral(column.decl_type().unwrap_or_default()))
            };
            Ok(statement.columns().map(column).collect())
        };
        self.spawn_with_connection(describe).await?.await?
    }

    async fn run(&self, sql: &str, scan: Scan) -> Result<Batches> {
        self.stream(sql.into(), scan).await
    }
}

#[async_trait]
impl Source for SqliteSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: SYSTEM, loose_types: true, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let catalog = self.catalog.clone();
        let read = move |connection: &Connection| definitions::read(connection, &catalog).map_err(driver_error);
        self.spawn_with_connection(read).await?.await?
    }

    async fn mark(&self, _: &Table) -> Result<String> {
        Ok(format!("{} {}", self.identity, self.file_state))
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        *ty != Type::BYTES
    }

    /// SQLite stores and compares dates, times and UUIDs as text, so a column with nonstandard spellings is read as
    /// text.
    async fn widen_lossy_to_text(&self, table: &mut Table, columns: &[usize]) -> Result<()> {
        for &index in columns {
            let from = quote(&table.name.name);
            let name = quote(&table.columns[index].name);
            let is_standard = match table.columns[index].ty {
                Type::Uuid => format!("{name} = lower({name}) AND length({name}) = 36"),
                Type::Date => format!("{name} IS date({name})"),
                Type::Time { .. } => format!("{name} IS time({name})"),
                Type::Timestamp { .. } => format!(
                    "{name} IS datetime({name}) OR substr({name}, 11, 1) = ' ' AND {name} GLOB '*.*[1-9]' \
                     AND substr({name}, 21) NOT GLOB '*[^0-9]*'"
                ),
                _ => continue,
            };
            let sql = format!(
                "SELECT coalesce(min(typeof({name}) = 'text') AND NOT min({is_standard}), 0) FROM {from} \
                 WHERE {name} IS NOT NULL"
            );
            let is_lossy =
                move |connection: &Connection| connection.query_row(&sql, [], |row| row.get(0)).map_err(driver_error);
            if self.spawn_with_connection(is_lossy).await?.await?? {
                table.columns[index].ty = Type::TEXT;
            }
        }
        Ok(())
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let name = quote(&table.name.name);
        let id = self.row_id(table);
        let workers = self.budget.workers() as u64;
        if table.is_view {
            return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: 0 }]);
        }
        let chunks = self.spawn_with_connection(move |connection| {
            let rows = connection
                .query_row(&format!("SELECT count(*) FROM {name}"), [], |row| row.get::<_, i64>(0))
                .map_err(driver_error)? as u64;
            let count = (rows / MIN_CHUNK_ROWS).min(8 * workers);
            let bounds = id.filter(|_| count > 1).and_then(|id| {
                let sql = format!("SELECT (SELECT min({id}) FROM {name}), (SELECT max({id}) FROM {name})");
                connection.query_row(&sql, [], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?))).ok()
            });
            let Some((min, max)) = bounds else {
                return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: rows }]);
            };
            let bound = |index: u64| {
                i128::from(min) + (i128::from(max) - i128::from(min) + 1) * i128::from(index) / i128::from(count)
            };
            let part = |index| ChunkRange::Keys { first: bound(index) as i64, last: (bound(index + 1) - 1) as i64 };
            Ok((0..count).map(|index| Chunk { part: part(index), estimated_rows: rows / count }).collect())
        });
        chunks.await?.await?.map_err(|error| error.in_table(&table.name))
    }

    fn finder(&self) -> Option<&dyn RowFinder> {
        Some(self)
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let columns = name_list(scan.columns.iter().map(|carried| &scan.table.columns[carried.column].name));
        let name = quote(&scan.table.name.name);
        let condition = match (&chunk.part, self.row_id(&scan.table)) {
            (ChunkRange::Keys { first, last }, Some(id)) => format!("{id} BETWEEN {first} AND {last}"),
            (ChunkRange::Sample, Some(id)) => {
                let end = |order| {
                    format!("SELECT * FROM (SELECT {id} FROM {name} ORDER BY 1 {order} LIMIT {})", SAMPLE_ROWS / 2)
                };
                format!("{id} IN ({} UNION {}) ORDER BY {id} DESC", end("ASC"), end("DESC"))
            }
            (ChunkRange::Sample, None) => format!("1 LIMIT {SAMPLE_ROWS}"),
            _ => "1".into(),
        };
        if !scan.with_ids {
            return self.stream(format!("SELECT {columns} FROM {name} WHERE {condition}"), scan.clone()).await;
        }
        let sql = self.select(&scan.table, &(columns + ","), scan.ids_in(&chunk.part).as_ref(), &condition).await?;
        self.stream(sql, scan.extended([Type::signed(64)])).await
    }
}

/// Stops early if the receiver has been dropped.
fn read_rows(
    connection: &Connection,
    sql: &str,
    scan: &Scan,
    budget: Budget,
    batches: &mpsc::Sender<RecordBatch>,
) -> Result<()> {
    let in_table = |error| driver_error(error).in_table(&scan.table.name);
    let mut statement = connection.prepare(sql).map_err(in_table)?;
    let mut rows = statement.raw_query();
    let mut decoders: Vec<Decoder> =
        scan.columns.iter().map(|carried| Decoder::new(&scan.table.columns[carried.column].ty, carried.form)).collect();
    loop {
        let mut count = 0;
        let mut bytes = 0;
        while count < Budget::BATCH_ROWS && bytes < budget.batch_bytes() {
            let row = rows.next().map_err(|error| match error.sqlite_error_code() {
                // A function has failed, and its message may quote its argument.
                Some(rusqlite::ErrorCode::Unknown) => Error::failed_on_value("SQLITE_ERROR").in_table(&scan.table.name),
                _ => in_table(error),
            });
            let Some(row) = row? else { break };
            for (index, decoder) in decoders.iter_mut().enumerate() {
                let value = row.get_ref(index).map_err(in_table)?;
                if let ValueRef::Text(value) | ValueRef::Blob(value) = value {
                    budget.check_value_size(value.len(), || scan.label(index))?;
                    bytes += value.len();
                }
                decoder.push(value).ok_or_else(|| {
                    Error::type_mismatch_error(&scan.label(index), scan.columns[index].column, decoder.wider(value))
                })?;
            }
            count += 1;
            bytes += 8 * decoders.len();
        }
        if count == 0 {
            return Ok(());
        }
        let columns = decoders.iter_mut().map(Decoder::finish).collect::<Result<_>>()?;
        if batches.blocking_send(RecordBatch::try_new(scan.schema.clone(), columns).map_err(Error::internal)?).is_err()
        {
            return Ok(());
        }
    }
}
