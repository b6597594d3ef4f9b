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
use veilflow_connectors::rows::{has_effects, integer_key, select_from_query};
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, Column, Comparison, Definitions, Error, Form, Grammar, LargeObjects, Outage, Part,
    QueryRunner, ReplicaSource, Result, RowFinder, RowSet, Scan, Source, SourceAbilities, Table, TableName, Type,
};

use crate::connect::{AS_A_CLIENT, Server, ServerInfo, Session};
use crate::create::FIND_EXTENSIONS;
use crate::error::{ON_A_STANDBY, describe};
use crate::extent::{Extent, PREPARE_MEASURE};
use crate::locks::{
    MARK_UNLOCKED, UNLOCK, giving_way, {self},
};
use crate::reader::copy_out;
use crate::types::Types;
use crate::{DEFAULT_SCHEMA, SYSTEM, catalog, definitions, large_objects};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const FINDER_SETUP: &str = "RESET lc_monetary; RESET intervalstyle; SET work_mem = '64MB'";

/// Exports the snapshot, with the oldest transaction that it does not see and that can have written here.
const EXPORT: &str = "
    SELECT json_build_array(pg_export_snapshot(), CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmin(own) ELSE coalesce(
        (SELECT min(id::text::numeric)::text::xid8 FROM pg_snapshot_xip(own) id WHERE NOT EXISTS (
            SELECT FROM pg_stat_activity WHERE backend_xid = id::xid AND datname <> current_database())),
        pg_snapshot_xmax(own)) END::xid::text::int8, own::text)
    FROM pg_current_snapshot() own";

struct Relation {
    oid: u32,
    is_partitioned: bool,
    extent: OnceCell<Arc<Extent>>,
}

pub struct PostgresSource {
    readers: Arc<Server>,
    finders: Arc<Server>,
    /// Keeps the snapshot alive.
    holder: Session,
    /// Held while the holder has locks.
    turn: tokio::sync::Mutex<()>,
    identity: String,
    snapshot: String,
    visibility: String,
    join_snapshot: String,
    /// No row that the snapshot sees has been changed by this transaction or a later one.
    horizon: u32,
    catalog: Catalog,
    /// Being read on a session of their own, if there is one to spare.
    definitions: Mutex<Option<AbortOnDropHandle<Result<Definitions>>>>,
    relations: HashMap<TableName, Relation>,
    budget: Budget,
    gives_way: AtomicBool,
}

impl PostgresSource {
    /// `joined` is a snapshot that another session has exported.
    pub async fn open(server: Server, holder: Session, joined: Option<&str>, budget: Budget) -> Result<Self> {
        let join =
            joined.map(|snapshot| format!("SET TRANSACTION SNAPSHOT {};", literal(snapshot))).unwrap_or_default();
        let (snapshot, horizon, visibility): (String, u32, String) =
            holder.json(&format!("{PREPARE_MEASURE}; COMMIT; {BEGIN}; {join} {EXPORT}; {MARK_UNLOCKED}")).await?;
        let ServerInfo { identity, lineage, standby, .. } = &holder.facts;
        // A scan that joined another in progress would start in the middle, and lose the table's order.
        let join_snapshot =
            format!("SET synchronize_seqscans = off; {BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(&snapshot));
        let readers = Arc::new(server);
        let pool = readers.clone();
        let setup = format!("{join_snapshot}; {MARK_UNLOCKED}");
        let read_definitions = async move {
            let session = pool.take(&setup).await?;
            definitions::read(&session).await.inspect(|_| pool.give_back(session))
        };
        let definitions = (budget.workers() > 1).then(|| AbortOnDropHandle::new(tokio::spawn(read_definitions)));
        let (relations, types) = catalog::read(&holder, "nspname !~ '^_veilflow'").await?;
        holder.run(UNLOCK).await?;
        let (outside, relations): (Vec<_>, Vec<_>) =
            relations.into_iter().partition(|relation| relation.is_of_extension);
        let mut tables: Vec<Table> = relations.iter().map(|relation| relation.table(&types)).collect();
        let natives = tables.iter_mut().flat_map(|table| &mut table.columns).flat_map(|column| &mut column.native);
        for native in natives.filter(|native| native.type_name.starts_with("money")) {
            native.money_digits = Some(holder.facts.money_digits).filter(|digits| *digits != 2);
        }
        let stored = |relation: catalog::Relation| {
            (
                relation.name,
                Relation { oid: relation.oid, is_partitioned: relation.kind == 'p', extent: OnceCell::new() },
            )
        };
        Ok(Self {
            finders: Arc::new(readers.sibling()),
            readers,
            identity: if *standby { format!("{identity} standby of {lineage}") } else { identity.clone() },
            horizon,
            holder,
            snapshot,
            visibility,
            join_snapshot,
            definitions: definitions.into(),
            turn: Default::default(),
            catalog: Catalog {
                default_schema: Some(DEFAULT_SCHEMA.into()),
                tables,
                outside_children: outside.iter().map(|relation| relation.table(&types)).collect(),
                ..Catalog::default()
            },
            relations: relations.into_iter().map(stored).collect(),
            budget,
            gives_way: false.into(),
        })
    }

    fn patience(&self) -> Duration {
        if self.gives_way.load(Ordering::Relaxed) { Duration::ZERO } else { locks::PATIENCE }
    }

    /// A session in the snapshot, which has locked these tables.
    async fn join(&self, server: &Server, setup: &str, tables: &[&Table]) -> Result<Session> {
        if self.holder.is_closed() {
            let help = if self.holder.facts.standby { ON_A_STANDBY } else { "run again" };
            return Err(Error::new("the connection to PostgreSQL that held the source's snapshot was lost", help)
                .outage(Outage::Lost));
        }
        let session = server.take(&format!("{}; {setup}; {MARK_UNLOCKED}", self.join_snapshot)).await?;
        let later_waits = if self.patience().is_zero() { "" } else { "SET LOCAL lock_timeout = '60s'" };
        let names = || tables.iter().map(|table| table.name.to_string()).collect::<Vec<_>>().join(" or ");
        match giving_way(&session, &format!("{}; {later_waits}", locks::lock_unaltered(tables)), self.patience()).await
        {
            Ok(Some(true)) => Ok(session),
            Ok(_) => Err(Error::altered_meanwhile().within(names())),
            Err(error) => Err(error.within(names())),
        }
    }

    async fn reader(&self, tables: &[&Table]) -> Result<Session> {
        self.finders.close_idle();
        self.join(&self.readers, "", tables).await
    }

    /// A session in which a user's SQL means what it would in `psql`.
    async fn client_session(&self, tables: &[&Table]) -> Result<Session> {
        self.readers.close_idle();
        self.join(&self.finders, &format!("{AS_A_CLIENT}; {FINDER_SETUP}; {FIND_EXTENSIONS}"), tables).await
    }

    async fn extent(&self, table: &Table) -> Result<&Arc<Extent>> {
        let relation =
            self.relations.get(&table.name).ok_or_else(|| Error::internal("a table is not in the catalog"))?;
        let read = async || {
            let _turn = self.turn.lock().await;
            Extent::of(&self.holder, table, relation.oid, relation.is_partitioned, self.patience()).await.map(Arc::new)
        };
        relation.extent.get_or_try_init(read).await
    }
}

/// A value in a form that the decoder of its neutral type reads.
fn decodable(name: &str, column: &Column) -> String {
    match column.ty {
        // `concat` gives the type's own output, which a cast to text does not always.
        Type::Other => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
        _ => name.into(),
    }
}

fn pages(part: &Part) -> String {
    match part {
        Part::Pages { start, end: Some(end) } => format!("ctid >= '({start},0)' AND ctid < '({end},0)'"),
        Part::Pages { start, end: None } => format!("ctid >= '({start},0)'"),
        _ => "true".into(),
    }
}

/// Turns the columns from `first` on, one for each of `extents`, into row ids.
fn with_ids(batches: Batches, first: usize, extents: Vec<Arc<Extent>>) -> Batches {
    let convert = move |batch: RecordBatch| {
        let mut columns = batch.columns().to_vec();
        columns[first..].iter_mut().zip(&extents).for_each(|(column, extent)| *column = extent.ids(column));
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

    async fn looks_up(&self, table: &Table) -> Result<bool> {
        Ok(self.extent(table).await?.has_ctids || integer_key(table).is_some())
    }

    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String> {
        Ok(self.extent(table).await?.select(table, list, among, condition))
    }

    /// A foreign key compares by the parent's type and collation. The default collation yields to any other.
    fn comparable(&self, column: String, child: &Column, parent: &Column) -> String {
        let is_padded = |column: &Column| matches!(column.ty, Type::Text { padded: true, .. });
        let collation =
            |column: &Column| (column.native.as_ref().and_then(|native| native.collation.clone()), column.ignores_case);
        let mine = collation(child);
        let theirs = collation(parent);
        let default = (None, false);
        let is_text = matches!(child.ty, Type::Text { .. });
        let column = if is_text && is_padded(parent) && !is_padded(child) { column + "::bpchar" } else { column };
        let yields = is_text && mine != default && mine != theirs && (child.ignores_case || theirs != default);
        if yields { column + " COLLATE \"default\"" } else { column }
    }

    fn comparison(&self, column: &Column) -> Comparison {
        let collation = column.native.as_ref().and_then(|native| native.collation.as_deref());
        let by_bytes =
            collation.map_or(self.holder.facts.sorts_by_bytes, |name| [r#""C""#, r#""POSIX""#].contains(&name));
        match column.ty {
            _ if column.ignores_case => Comparison::Lax,
            Type::Text { padded: false, .. } if by_bytes => Comparison::ByBytes,
            Type::Text { padded: false, .. } | Type::Enum => Comparison::Collated,
            _ => Comparison::Lax,
        }
    }

    async fn query(&self, sql: &str, ids_of: &[&Table], texts: usize) -> Result<Batches> {
        let mut extents = Vec::new();
        for table in ids_of {
            extents.push(self.extent(table).await?.clone());
        }
        let session = self.client_session(ids_of).await?;
        let batches =
            copy_out(&self.finders, session, sql, true, Scan::of_query(ids_of, Type::BYTES, texts), self.budget)
                .await?;
        Ok(with_ids(batches, 0, extents))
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
            return Err(has_effects(&function));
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
        copy_out(&self.finders, self.client_session(&[]).await?, &sql, true, scan, self.budget).await
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn abilities(&self) -> SourceAbilities {
        SourceAbilities { system: SYSTEM, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let begun = self.definitions.lock().unwrap_or_else(PoisonError::into_inner).take();
        match begun {
            Some(reading) => reading.await?,
            None => {
                let _turn = self.turn.lock().await;
                definitions::read(&self.holder).await
            }
        }
    }

    async fn mark(&self, table: &Table) -> Result<String> {
        let files = self.extent(table).await?.files.as_deref().unwrap_or_default();
        Ok(format!("{} {} {}", self.holder.facts.lineage, blake3::hash(files.as_bytes()), self.horizon))
    }

    /// A change leaves a row from a newer transaction, or else fewer rows.
    async fn is_unchanged(&self, table: &Table, chunk: &Chunk, mark: &str, rows: Option<u64>) -> Result<bool> {
        let (extent, now) = (self.extent(table).await?, self.mark(table).await?);
        let Some(((storage, horizon), (own_storage, _))) = mark.rsplit_once(' ').zip(now.rsplit_once(' ')) else {
            return Ok(false);
        };
        if !extent.has_ctids || storage != own_storage {
            return Ok(false);
        }
        let query = format!(
            "SELECT json_build_array(count(*), count(*) FILTER (WHERE age(xmin) <= age({}::xid))) FROM {} WHERE {}",
            literal(horizon),
            extent.from,
            pages(&chunk.part)
        );
        let session = self.reader(&[table]).await?;
        let (count, newer): (u64, u64) = session.json(&format!("{query}; {UNLOCK}")).await?;
        self.readers.give_back(session);
        Ok(newer == 0 && rows.is_none_or(|rows| rows == count))
    }

    fn lineage(&self) -> &str {
        &self.holder.facts.lineage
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
        let extent = self.extent(table).await?;
        let count = extent.bytes.div_ceil(self.budget.chunk_bytes(extent.bytes)).min(extent.most_pages);
        if count < 2 || !extent.has_ctids {
            return Ok(vec![Chunk { part: Part::Whole, estimated_rows: extent.rows }]);
        }
        // On a partitioned table, a range covers those pages of every partition.
        let bound = |index: u64| extent.most_pages * index / count;
        let part = |index| Part::Pages { start: bound(index), end: (index + 1 < count).then(|| bound(index + 1)) };
        Ok((0..count).map(|index| Chunk { part: part(index), estimated_rows: extent.rows / count }).collect())
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let columns = scan.columns.iter().map(|carried| {
            let column = &scan.table.columns[carried.column];
            match carried.form {
                Form::Neutral => decodable(&quote(&column.name), column),
                Form::Verbatim => quote(&column.name),
            }
        });
        let list = columns.collect::<Vec<_>>().join(", ");
        let extent = self.extent(&scan.table).await?;
        let pages = pages(&chunk.part);
        let session = self.reader(&[&scan.table]).await?;
        let is_view = scan.table.is_view;
        if scan.with_ids {
            let query = extent.select(&scan.table, &(list + ","), scan.ids_in(&chunk.part).as_ref(), &pages);
            let batches =
                copy_out(&self.readers, session, &query, is_view, scan.extended([Type::BYTES]), self.budget).await?;
            return Ok(with_ids(batches, scan.columns.len(), vec![extent.clone()]));
        }
        let query = match chunk.part {
            Part::Sample => extent.sample(&list),
            _ => format!("SELECT {list} FROM {} WHERE {pages}", extent.from),
        };
        copy_out(&self.readers, session, &query, is_view, scan.clone(), self.budget).await
    }
}

impl ReplicaSource for PostgresSource {
    fn visibility(&self) -> &str {
        &self.visibility
    }

    fn stop_waiting_for_locks(&self) {
        self.gives_way.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl LargeObjects for PostgresSource {
    async fn read_pieces(&self, ids: &[u32]) -> Result<Batches> {
        let scan = Scan::of_query(&[], Type::Null, 0).extended([Type::signed(64), Type::signed(64), Type::BYTES]);
        copy_out(&self.readers, self.reader(&[]).await?, &large_objects::pieces(ids), false, scan, self.budget).await
    }
}
