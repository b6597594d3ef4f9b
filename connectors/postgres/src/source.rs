//! Reads page ranges in parallel, under one exported snapshot.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::rows::{integer_key, select_from_query, side_effects_error};
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Column, Comparison, Definitions, Error, Grammar, LargeObjects, Outage,
    QueryRunner, ReplicaSource, Result, RowFinder, RowSet, Scan, Source, SourceCapabilities, Table, TableName, Type,
    ValueForm,
};

use crate::connect::{RESET_TO_CLIENT_DEFAULTS, Server, ServerInfo, Session};
use crate::create::ADD_EXTENSION_SCHEMAS;
use crate::error::{STANDBY_HELP, describe};
use crate::locks::{self, RELEASE_LOCKS, SAVEPOINT_BEFORE_LOCKS, query_with_lock_retry};
use crate::reader::copy_out;
use crate::storage::{PREPARE_STORAGE_QUERY, TableStorage};
use crate::types::Types;
use crate::{DEFAULT_SCHEMA, SYSTEM, catalog, definitions, large_objects};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const QUERY_SETUP: &str = "RESET lc_monetary; RESET intervalstyle; SET work_mem = '64MB'";

/// Exports the snapshot. Also returns the oldest transaction that is invisible to the snapshot and may have written to
/// this database.
const EXPORT_SNAPSHOT: &str = "
    SELECT json_build_array(pg_export_snapshot(), CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmin(own) ELSE coalesce(
        (SELECT min(id::text::numeric)::text::xid8 FROM pg_snapshot_xip(own) id WHERE NOT EXISTS (
            SELECT FROM pg_stat_activity WHERE backend_xid = id::xid AND datname <> current_database())),
        pg_snapshot_xmax(own)) END::xid::text::int8, own::text)
    FROM pg_current_snapshot() own";

struct SourceTable {
    oid: u32,
    is_partitioned: bool,
    storage: OnceCell<Arc<TableStorage>>,
}

pub struct PostgresSource {
    reader_pool: Arc<Server>,
    query_pool: Arc<Server>,
    /// Keeps the snapshot alive.
    snapshot_session: Session,
    /// Held while `snapshot_session` has table locks.
    snapshot_session_lock: tokio::sync::Mutex<()>,
    identity: String,
    snapshot: String,
    visibility: String,
    join_snapshot: String,
    /// A transaction id. No row that the snapshot sees was written by that transaction or a later one.
    horizon: u32,
    catalog: Catalog,
    /// The background task that reads the definitions, if the budget allows a separate session for it.
    definitions: Mutex<Option<AbortOnDropHandle<Result<Definitions>>>>,
    relations: HashMap<TableName, SourceTable>,
    budget: Budget,
    skips_lock_waits: AtomicBool,
}

impl PostgresSource {
    /// `joined` is a snapshot that another session has exported.
    pub async fn open(server: Server, snapshot_session: Session, joined: Option<&str>, budget: Budget) -> Result<Self> {
        let join =
            joined.map(|snapshot| format!("SET TRANSACTION SNAPSHOT {};", literal(snapshot))).unwrap_or_default();
        let (snapshot, horizon, visibility): (String, u32, String) = snapshot_session
            .json(&format!(
                "{PREPARE_STORAGE_QUERY}; COMMIT; {BEGIN}; {join} {EXPORT_SNAPSHOT}; {SAVEPOINT_BEFORE_LOCKS}"
            ))
            .await?;
        let ServerInfo { identity, lineage, standby, .. } = &snapshot_session.info;
        // A synchronized scan would start in the middle of the table, and so change the order of the rows.
        let join_snapshot =
            format!("SET synchronize_seqscans = off; {BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(&snapshot));
        let reader_pool = Arc::new(server);
        let pool = reader_pool.clone();
        let setup = format!("{join_snapshot}; {SAVEPOINT_BEFORE_LOCKS}");
        let read_definitions = async move {
            let session = pool.acquire(&setup).await?;
            definitions::read(&session).await.inspect(|_| pool.release(session))
        };
        let definitions = (budget.workers() > 1).then(|| AbortOnDropHandle::new(tokio::spawn(read_definitions)));
        let (relations, types) = catalog::read(&snapshot_session, "nspname !~ '^_veilflow'").await?;
        snapshot_session.run(RELEASE_LOCKS).await?;
        let (extension_tables, relations): (Vec<_>, Vec<_>) =
            relations.into_iter().partition(|relation| relation.belongs_to_extension);
        let mut tables: Vec<Table> = relations.iter().map(|relation| relation.table(&types)).collect();
        let natives = tables.iter_mut().flat_map(|table| &mut table.columns).flat_map(|column| &mut column.native);
        for native in natives.filter(|native| native.type_name.starts_with("money")) {
            native.money_digits = Some(snapshot_session.info.money_digits).filter(|digits| *digits != 2);
        }
        let to_entry = |catalog::Relation { name, oid, kind, .. }| {
            (name, SourceTable { oid, is_partitioned: kind == 'p', storage: OnceCell::new() })
        };
        Ok(Self {
            query_pool: Arc::new(reader_pool.sibling()),
            reader_pool,
            identity: if *standby { format!("{identity} standby of {lineage}") } else { identity.clone() },
            horizon,
            snapshot_session,
            snapshot,
            visibility,
            join_snapshot,
            definitions: definitions.into(),
            snapshot_session_lock: Default::default(),
            catalog: Catalog {
                default_schema: Some(DEFAULT_SCHEMA.into()),
                tables,
                external_children: extension_tables.iter().map(|relation| relation.table(&types)).collect(),
                ..Catalog::default()
            },
            relations: relations.into_iter().map(to_entry).collect(),
            budget,
            skips_lock_waits: false.into(),
        })
    }

    fn max_lock_wait(&self) -> Duration {
        if self.skips_lock_waits.load(Ordering::Relaxed) { Duration::ZERO } else { locks::MAX_LOCK_WAIT }
    }

    /// A session that uses the snapshot and has locked these tables.
    async fn join(&self, server: &Server, setup: &str, tables: &[&Table]) -> Result<Session> {
        if self.snapshot_session.is_closed() {
            let help = if self.snapshot_session.info.standby { STANDBY_HELP } else { "run again" };
            return Err(Error::new("the connection to PostgreSQL that held the source's snapshot was lost", help)
                .outage(Outage::Lost));
        }
        let session = server.acquire(&format!("{}; {setup}; {SAVEPOINT_BEFORE_LOCKS}", self.join_snapshot)).await?;
        let restore_timeout = if self.max_lock_wait().is_zero() { "" } else { "SET LOCAL lock_timeout = '60s'" };
        let names = || tables.iter().map(|table| &table.name).joined(" or ");
        let lock = format!("{}; {restore_timeout}", locks::lock_and_check_unaltered(tables));
        match query_with_lock_retry(&session, &lock, self.max_lock_wait()).await {
            Ok(Some(true)) => Ok(session),
            Ok(_) => Err(Error::altered_during_run().within(names())),
            Err(error) => Err(error.within(names())),
        }
    }

    async fn reader(&self, tables: &[&Table]) -> Result<Session> {
        self.query_pool.close_idle();
        self.join(&self.reader_pool, "", tables).await
    }

    /// A session in which a user's SQL behaves as it would in `psql`.
    async fn client_session(&self, tables: &[&Table]) -> Result<Session> {
        self.reader_pool.close_idle();
        let setup = format!("{RESET_TO_CLIENT_DEFAULTS}; {QUERY_SETUP}; {ADD_EXTENSION_SCHEMAS}");
        self.join(&self.query_pool, &setup, tables).await
    }

    async fn storage(&self, table: &Table) -> Result<&Arc<TableStorage>> {
        let relation =
            self.relations.get(&table.name).ok_or_else(|| Error::internal("a table is not in the catalog"))?;
        let read = async || {
            let _guard = self.snapshot_session_lock.lock().await;
            TableStorage::of(&self.snapshot_session, table, relation.oid, relation.is_partitioned, self.max_lock_wait())
                .await
                .map(Arc::new)
        };
        relation.storage.get_or_try_init(read).await
    }
}

/// An SQL expression for the column, in a format that the decoder of its neutral type can read.
fn decodable(name: &str, column: &Column) -> String {
    match column.ty {
        // `concat` uses the type's output function, which a cast to text does not always do.
        Type::Other => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
        _ => name.into(),
    }
}

fn pages(part: &ChunkRange) -> String {
    match part {
        ChunkRange::Pages { start, end: Some(end) } => format!("ctid >= '({start},0)' AND ctid < '({end},0)'"),
        ChunkRange::Pages { start, end: None } => format!("ctid >= '({start},0)'"),
        ChunkRange::Matching(condition) => condition.clone(),
        _ => "true".into(),
    }
}

/// Converts the columns from `first` on, one for each of `storages`, to row ids.
fn with_ids(batches: Batches, first: usize, storages: Vec<Arc<TableStorage>>) -> Batches {
    let convert = move |batch: RecordBatch| {
        let mut columns = batch.columns().to_vec();
        columns[first..].iter_mut().zip(&storages).for_each(|(column, storage)| *column = storage.ids(column));
        let named = batch.schema_ref().fields().iter().zip(columns).map(|(field, column)| (field.name(), column, true));
        std::future::ready(RecordBatch::try_from_iter_with_nullable(named).map_err(Error::internal))
    };
    batches.and_then(convert).boxed()
}

#[async_trait]
impl RowFinder for PostgresSource {
    fn grammar(&self) -> Grammar {
        Grammar::Postgres
    }

    async fn supports_id_lookup(&self, table: &Table) -> Result<bool> {
        Ok(self.storage(table).await?.has_ctids || integer_key(table).is_some())
    }

    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String> {
        Ok(self.storage(table).await?.select(table, list, among, condition))
    }

    /// A foreign key compares by the parent's type and collation. Any other collation overrides the default one.
    fn comparable(&self, column: String, child: &Column, parent: &Column) -> String {
        let is_padded = |column: &Column| matches!(column.ty, Type::Text { padded: true, .. });
        let collation =
            |column: &Column| (column.native.as_ref().and_then(|native| native.collation.clone()), column.ignores_case);
        let child_collation = collation(child);
        let parent_collation = collation(parent);
        let default = (None, false);
        let is_text = matches!(child.ty, Type::Text { .. });
        let column = if is_text && is_padded(parent) && !is_padded(child) { column + "::bpchar" } else { column };
        let needs_default_collation = is_text
            && child_collation != default
            && child_collation != parent_collation
            && (child.ignores_case || parent_collation != default);
        if needs_default_collation { column + " COLLATE \"default\"" } else { column }
    }

    fn comparison(&self, column: &Column) -> Comparison {
        let collation = column.native.as_ref().and_then(|native| native.collation.as_deref());
        let by_bytes = collation
            .map_or(self.snapshot_session.info.sorts_by_bytes, |name| [r#""C""#, r#""POSIX""#].contains(&name));
        match column.ty {
            _ if column.ignores_case => Comparison::Lax,
            Type::Text { padded: false, .. } if by_bytes => Comparison::ByBytes,
            Type::Text { padded: false, .. } | Type::Enum => Comparison::Collated,
            _ => Comparison::Lax,
        }
    }

    async fn query(&self, sql: &str, ids_of: &[&Table], texts: usize) -> Result<Batches> {
        let mut storages = Vec::new();
        for table in ids_of {
            storages.push(self.storage(table).await?.clone());
        }
        let session = self.client_session(ids_of).await?;
        let batches =
            copy_out(&self.query_pool, session, sql, true, Scan::of_query(ids_of, Type::BYTES, texts), self.budget)
                .await?;
        Ok(with_ids(batches, 0, storages))
    }

    fn query_runner(&self) -> Option<&dyn QueryRunner> {
        Some(self)
    }
}

#[async_trait]
impl QueryRunner for PostgresSource {
    async fn describe(&self, sql: &str, functions: &[String]) -> Result<Vec<Column>> {
        let session = self.client_session(&[]).await?;
        let names: Vec<String> = functions.iter().map(|name| literal(name)).collect();
        let volatile = format!(
            "SELECT to_json(min(proname::text)) FROM pg_catalog.pg_proc
             WHERE provolatile = 'v' AND lower(proname) = ANY (ARRAY[{}]::text[]) AND proname <> 'random'",
            names.join(", ")
        );
        if let Some(function) = session.json::<Option<String>>(&volatile).await? {
            return Err(side_effects_error(&function));
        }
        let statement = session.prepare(sql).await.map_err(describe)?;
        let types = Types::load(&session, statement.columns().iter().map(|column| column.type_().oid())).await?;
        let columns = statement.columns().iter();
        Ok(columns
            .map(|column| Column::new(column.name(), types.neutral(column.type_().oid(), column.type_modifier())))
            .collect())
    }

    async fn run(&self, sql: &str, scan: Scan) -> Result<Batches> {
        let sql = select_from_query(sql, &scan, decodable);
        copy_out(&self.query_pool, self.client_session(&[]).await?, &sql, true, scan, self.budget).await
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: SYSTEM, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let task = self.definitions.lock().unwrap_or_else(PoisonError::into_inner).take();
        match task {
            Some(task) => task.await?,
            None => {
                let _guard = self.snapshot_session_lock.lock().await;
                definitions::read(&self.snapshot_session).await
            }
        }
    }

    async fn mark(&self, table: &Table) -> Result<String> {
        let files = self.storage(table).await?.files.as_deref().unwrap_or_default();
        Ok(format!("{} {} {}", self.snapshot_session.info.lineage, blake3::hash(files.as_bytes()), self.horizon))
    }

    /// Any change leaves either a row from a newer transaction or fewer rows.
    async fn is_unchanged(&self, table: &Table, chunk: &Chunk, mark: &str, rows: Option<u64>) -> Result<bool> {
        let storage = self.storage(table).await?;
        let current_mark = self.mark(table).await?;
        let Some(((marked_files, horizon), (current_files, _))) =
            mark.rsplit_once(' ').zip(current_mark.rsplit_once(' '))
        else {
            return Ok(false);
        };
        if !storage.has_ctids || marked_files != current_files {
            return Ok(false);
        }
        let query = format!(
            "SELECT json_build_array(count(*), count(*) FILTER (WHERE age(xmin) <= age({}::xid))) FROM {} WHERE {}",
            literal(horizon),
            storage.from,
            pages(&chunk.part)
        );
        let session = self.reader(&[table]).await?;
        let (count, newer): (u64, u64) = session.json(&format!("{query}; {RELEASE_LOCKS}")).await?;
        self.reader_pool.release(session);
        Ok(newer == 0 && rows.is_none_or(|rows| rows == count))
    }

    fn lineage(&self) -> &str {
        &self.snapshot_session.info.lineage
    }

    fn replica_source(&self) -> Option<&dyn ReplicaSource> {
        Some(self)
    }

    fn snapshot_handle(&self) -> Option<String> {
        Some(self.snapshot.clone())
    }

    fn large_objects(&self) -> Option<&dyn LargeObjects> {
        Some(self)
    }

    fn finder(&self) -> Option<&dyn RowFinder> {
        Some(self)
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let storage = self.storage(table).await?;
        let count = storage.bytes.div_ceil(self.budget.chunk_bytes(storage.bytes)).min(storage.max_pages);
        if count < 2 || !storage.has_ctids {
            return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: storage.rows }]);
        }
        // On a partitioned table, a range covers those pages of every partition.
        let bound = |index: u64| storage.max_pages * index / count;
        let part =
            |index| ChunkRange::Pages { start: bound(index), end: (index + 1 < count).then(|| bound(index + 1)) };
        Ok((0..count).map(|index| Chunk { part: part(index), estimated_rows: storage.rows / count }).collect())
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let columns = scan.columns.iter().map(|carried| {
            let column = &scan.table.columns[carried.column];
            match carried.form {
                ValueForm::Neutral => decodable(&quote(&column.name), column),
                ValueForm::Verbatim => quote(&column.name),
            }
        });
        let list = columns.joined(", ");
        let storage = self.storage(&scan.table).await?;
        let pages = pages(&chunk.part);
        let session = self.reader(&[&scan.table]).await?;
        let is_view = scan.table.is_view;
        if scan.with_ids {
            let query = storage.select(&scan.table, &(list + ","), scan.ids_in(&chunk.part).as_ref(), &pages);
            let batches =
                copy_out(&self.reader_pool, session, &query, is_view, scan.extended([Type::BYTES]), self.budget)
                    .await?;
            return Ok(with_ids(batches, scan.columns.len(), vec![storage.clone()]));
        }
        let query = match chunk.part {
            ChunkRange::Sample => storage.sample(&list),
            _ => format!("SELECT {list} FROM {} WHERE {pages}", storage.from),
        };
        copy_out(&self.reader_pool, session, &query, is_view, scan.clone(), self.budget).await
    }
}

impl ReplicaSource for PostgresSource {
    fn visibility(&self) -> &str {
        &self.visibility
    }

    fn stop_waiting_for_locks(&self) {
        self.skips_lock_waits.store(true, Ordering::Relaxed);
    }

    /// The server casts each item of an IN list separately, which takes as long as finding its row.
    fn key_condition(&self, table: &veilflow_connectors::WatchedTable, keys: &[&str]) -> Option<String> {
        let [(_, column)] = &table.key[..] else { return None };
        matches!(column.ty, Type::Integer { .. } | Type::Uuid)
            .then(|| format!("{} = ANY ({})", quote(&column.name), literal(&format!("{{{}}}", keys.join(",")))))
    }
}

#[async_trait]
impl LargeObjects for PostgresSource {
    async fn read_pieces(&self, ids: &[u32]) -> Result<Batches> {
        let scan = Scan::of_query(&[], Type::Null, 0).extended([Type::signed(64), Type::signed(64), Type::BYTES]);
        copy_out(&self.reader_pool, self.reader(&[]).await?, &large_objects::pieces(ids), false, scan, self.budget)
            .await
    }
}
