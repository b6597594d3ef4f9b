//! Reads an SQL database: key ranges in parallel, and row ids with the system's own SQL.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use veilflow_connectors::batcher::{Batcher, Widen};
use veilflow_connectors::rows::{id_chunks, integer_key, numbered, select_from_query};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Column, Definitions, Diagnostic, Error, Grammar, QueryRunner, ROW_ID,
    Result, RowFinder, RowSet, SAMPLE_ROWS, Scan, Source, SourceCapabilities, Table, Type, quote,
};

use crate::pool::Pool;
use crate::{
    CurrentDatabase, Database, DatabaseMetadata, Dialect, InvalidDates, RowSink, Session, TableFingerprints, types,
};

const CHUNK_ROWS: std::ops::RangeInclusive<u64> = 32_768..=1_000_000;

pub struct DatabaseSource {
    dialect: &'static Dialect,
    current_database: CurrentDatabase,
    metadata: Arc<DatabaseMetadata>,
    marks: TableFingerprints,
    pool: Arc<Pool>,
    invalid_dates: Option<InvalidDates>,
    budget: Budget,
}

impl DatabaseSource {
    pub fn open(database: &Database, budget: Budget) -> Result<Self> {
        let (mut sessions, warning) = database.driver.snapshot(budget)?;
        let dialect = sessions[0].dialect();
        let current_database = CurrentDatabase::of(&mut *sessions[0])?;
        let marks = sessions[0].table_fingerprints(None)?;
        let mut metadata = DatabaseMetadata::read(&mut *sessions[0], &current_database)?;
        sessions[0].note_hidden_objects(&mut metadata.catalog, &current_database)?;
        sessions[0].run_all(&[dialect.unlock])?;
        let mut unprotected: Vec<String> = metadata.without_transactions.iter().map(ToString::to_string).collect();
        unprotected.sort();
        let engine = format!("the storage engine of {}", unprotected.join(", "));
        let engine_warning =
            (!unprotected.is_empty()).then(|| Diagnostic::no_snapshot(&engine, Dialect::STANDARD.snapshot_help));
        metadata.catalog.diagnostics.extend([dialect.unverified(), warning, engine_warning].into_iter().flatten());
        let invalid_dates = database.invalid_dates.filter(|_| dialect.invalid_date.is_some());
        let pool = Pool::of(sessions);
        Ok(Self { dialect, current_database, metadata: metadata.into(), marks, pool, invalid_dates, budget })
    }

    /// Runs `work` on one of the sessions.
    pub async fn run_on_session<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.pool.run(work).await
    }

    /// Returns the expression that selects a column.
    fn select_expression(&self, column: &Column) -> String {
        self.read_expression(&quote(&column.name), column)
    }

    fn read_expression(&self, sql: &str, column: &Column) -> String {
        (self.dialect.parse_column_type(column).read)(sql)
    }

    /// Returns the first column of the row key, if it is an integer and so can be split into ranges.
    fn range_key(table: &Table) -> Option<&Column> {
        let column = &table.columns[*table.row_key()?.first()?];
        matches!(column.ty, Type::Integer { .. }).then_some(column)
    }

    async fn stream(&self, sql: &str, scan: Scan) -> Result<Batches> {
        self.stream_checked(sql, scan, None, types::widen).await
    }

    /// Like [`Self::stream`], but the stream ends in an error if the table has lost any of `marks`.
    async fn stream_checked(
        &self,
        sql: &str,
        scan: Scan,
        marks: Option<HashSet<String>>,
        widen: Widen,
    ) -> Result<Batches> {
        let (sender, mut receiver) = mpsc::channel(1);
        let sql = self.dialect.requote(sql);
        let budget = self.budget;
        let nulls_invalid_dates = self.invalid_dates == Some(InvalidDates::SetNull);
        let reader = self.pool.start(move |session| {
            let table = scan.table.name.clone();
            let read = |rows: &mut RowSink| {
                session.in_client_zone(|session| session.fetch(&sql, rows))?;
                marks.map_or(Ok(()), |marks| check_same_table(session, &table.name, &marks))
            };
            let mut deliver = |batch| sender.blocking_send(batch).is_ok();
            RowSink::read(Batcher::new(scan, budget, widen), nulls_invalid_dates, &mut deliver, read)
                .map_err(|error| error.in_table(&table))
        });
        let final_error = stream::once(reader.await?)
            .filter_map(|outcome| async { outcome.unwrap_or_else(|error| Err(error.into())).err().map(Err) });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(final_error).boxed())
    }

    /// Applies the policy to each of these columns that has invalid dates, and returns a warning for each.
    async fn apply_date_policy(
        &self,
        table: &mut Table,
        columns: &[usize],
        policy: InvalidDates,
    ) -> Result<Vec<Diagnostic>> {
        let Some(test) = self.dialect.invalid_date else { return Ok(Vec::new()) };
        let mut warnings = Vec::new();
        for &index in columns {
            let label = table.label(index);
            let from = self.dialect.qualify(&table.name);
            let column = &mut table.columns[index];
            if !matches!(column.ty, Type::Date | Type::Timestamp { .. }) {
                continue;
            }
            let from = format!("{from} WHERE {}", test(&self.dialect.quote(&column.name)));
            let (count, effect) = match (self.pool.run(move |session| session.count(&from)).await?, policy) {
                (0, _) => continue,
                (count, InvalidDates::SetNull) => {
                    column.nullable = true;
                    (count, "become NULL")
                }
                (count, InvalidDates::Text) => {
                    (column.ty, column.default) = (Type::TEXT, None);
                    (count, "are kept as text")
                }
            };
            let message = format!("{count} values of {label} are not in the calendar, and {effect}");
            warnings.push(Diagnostic::warning(message, "`source.invalid_dates` asks for this"));
        }
        Ok(warnings)
    }

    /// Samples the newest and the oldest rows, judging by the key.
    async fn sample(&self, scan: &Scan, values: &str) -> Result<Batches> {
        let from = qualified(&scan.table);
        let half = SAMPLE_ROWS as u64 / 2;
        let is_large = self.metadata.estimated_rows.get(&scan.table.name) > Some(&(SAMPLE_ROWS as u64));
        let Some(key) =
            Self::range_key(&scan.table).filter(|_| self.dialect.reads_ranges).map(|column| quote(&column.name))
        else {
            return self.stream(&self.first(&format!("{values} FROM {from}"), SAMPLE_ROWS as u64), scan.clone()).await;
        };
        let query =
            |order: &str, rows| self.first(&format!("{values} FROM {from} ORDER BY {from}.{key} {order}"), rows);
        let mut batches = Vec::new();
        let queries =
            if is_large { vec![query("DESC", half), query("ASC", half)] } else { vec![query("DESC", 2 * half)] };
        for sql in queries {
            let mut bytes = 0;
            let is_wanted = |batch: &Result<arrow::array::RecordBatch>| {
                let before = bytes;
                bytes += batch.as_ref().map_or(0, |batch| batch.get_array_memory_size());
                std::future::ready(before < 2 * self.budget.batch_bytes())
            };
            batches.extend(self.stream(&sql, scan.clone()).await?.take_while(is_wanted).collect::<Vec<_>>().await);
        }
        Ok(stream::iter(batches).boxed())
    }
}

fn check_same_table(session: &mut dyn Session, name: &str, before: &HashSet<String>) -> Result<()> {
    let is_same =
        session.table_fingerprints(Some((name, before)))?.get(name).is_some_and(|now| now.is_superset(before));
    if is_same { Ok(()) } else { Err(Error::altered_during_run()) }
}

fn qualified(table: &Table) -> String {
    Dialect::STANDARD.qualify(&table.name)
}

#[async_trait]
impl RowFinder for DatabaseSource {
    fn grammar(&self) -> Grammar {
        self.dialect.grammar
    }

    async fn supports_id_lookup(&self, table: &Table) -> Result<bool> {
        Ok(self.dialect.id_lookup.is_some() && integer_key(table).is_some())
    }

    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String> {
        let name = quote(&table.name.name);
        let id = quote(ROW_ID);
        let Some(key) = integer_key(table) else {
            let sortable = |column: &Column| match self.dialect.sortable {
                Some(sortable) => Some(sortable(&self.select_expression(column))),
                None if column.native.is_some() && self.dialect.parse_column_type(column).is_large() => None,
                None => Some(quote(&column.name)),
            };
            let rows = numbered(table, &qualified(table), sortable, [list, condition]);
            return Ok(format!("SELECT {list} {id} FROM {rows} {name} WHERE {condition}"));
        };
        let column = quote(&key.name);
        let mut sql = String::new();
        if let Some((ids, (in_list, max_ids))) = among.zip(self.dialect.id_lookup) {
            let is_signed = matches!(key.ty, Type::Integer { signed: true, .. });
            let ids: Vec<String> =
                ids.iter().map(|id| if is_signed { (id as i64).to_string() } else { id.to_string() }).collect();
            let lists: Vec<_> = ids.chunks(max_ids).map(|ids| in_list(&column, &ids.join(","))).collect();
            sql = format!("({}) AND ", if lists.is_empty() { "1 = 0".into() } else { lists.join(" OR ") });
        }
        let id_expression = (self.dialect.id)(&column);
        Ok(format!("SELECT {list} {id_expression} AS {id} FROM {} {name} WHERE {sql}({condition})", qualified(table)))
    }

    fn text(&self, column: String, source_column: &Column) -> String {
        if matches!(source_column.ty, Type::Bytes { .. }) {
            (self.dialect.hex)(&column)
        } else {
            (self.dialect.as_text)(&self.read_expression(&column, source_column))
        }
    }

    fn count_as_text(&self) -> &'static str {
        self.dialect.count
    }

    fn first(&self, after_select: &str, rows: u64) -> String {
        (self.dialect.first_rows)(after_select, rows)
    }

    async fn query(&self, sql: &str, ids_of: &[&Table], texts: usize) -> Result<Batches> {
        self.stream(sql, Scan::of_query(ids_of, Type::signed(64), texts)).await
    }

    fn query_runner(&self) -> Option<&dyn QueryRunner> {
        self.dialect.describes_queries.then_some(self)
    }
}

#[async_trait]
impl QueryRunner for DatabaseSource {
    async fn describe(&self, sql: &str, functions: &[String]) -> Result<Vec<Column>> {
        let sql = self.dialect.requote(sql);
        let functions = functions.to_vec();
        let metadata = self.metadata.clone();
        self.pool.run(move |session| session.describe(&sql, &functions, &metadata.catalog)).await
    }

    async fn run(&self, sql: &str, scan: Scan) -> Result<Batches> {
        let sql = select_from_query(sql, &scan, |name, column| self.read_expression(name, column));
        self.stream_checked(&sql, scan, None, types::widen_result).await
    }
}

#[async_trait]
impl Source for DatabaseSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: self.dialect.system, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.current_database.identity
    }

    fn lineage(&self) -> &str {
        &self.current_database.lineage
    }

    fn is_origin(&self, lineage: &str) -> bool {
        let parts = self.dialect.address_parts + 1;
        self.lineage().splitn(parts, '/').last() == lineage.splitn(parts, '/').last()
    }

    fn catalog(&self) -> &Catalog {
        &self.metadata.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let metadata = self.metadata.clone();
        let read = self.pool.run(move |session| {
            Ok(session.definitions(&metadata.catalog)?.unwrap_or_else(|| metadata.definitions(session.dialect())))
        });
        read.await
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        ty.is_exact_number() || matches!(ty, Type::Boolean | Type::Time { .. } | Type::Timestamp { .. })
    }

    async fn inspect(&self, table: &mut Table, columns: &[usize]) -> Result<Vec<Diagnostic>> {
        let Some(policy) = self.invalid_dates else { return Ok(Vec::new()) };
        self.apply_date_policy(table, columns, policy).await
    }

    async fn widen_lossy_to_text(&self, table: &mut Table, columns: &[usize]) -> Result<()> {
        self.apply_date_policy(table, columns, InvalidDates::Text).await.map(drop)
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let whole = |estimated_rows| vec![Chunk { part: ChunkRange::Whole, estimated_rows }];
        if table.is_view || !self.dialect.reads_ranges {
            return Ok(whole(self.metadata.estimated_rows.get(&table.name).copied().unwrap_or(0)));
        }
        let name = self.dialect.qualify(&table.name);
        let key = Self::range_key(table).map(|column| self.dialect.quote(&column.name));
        let estimate = self.metadata.estimated_rows.get(&table.name).copied();
        let workers = self.budget.workers() as u64;
        let chunks = self.pool.run(move |session| {
            // A small estimate is replaced by a count, because that is cheap, and because a newly loaded table has a
            // small estimate whatever its size.
            let rows = match estimate.filter(|rows| rows > CHUNK_ROWS.start() || key.is_none()) {
                Some(rows) => rows,
                None => session.count(&name)?,
            };
            let count = rows / (rows / (8 * workers)).clamp(*CHUNK_ROWS.start(), *CHUNK_ROWS.end());
            let Some(key) = key.filter(|_| count > 1) else { return Ok(whole(rows)) };
            let mut key_bound = |aggregate: &str| {
                let number = session.number(&format!("SELECT {aggregate}({key}) FROM {name}"));
                number.map(|bound| bound.filter(|&number| i64::try_from(number).is_ok()))
            };
            let Some((min, max)) = key_bound("min")?.zip(key_bound("max")?) else { return Ok(whole(rows)) };
            let count = count.min((max - min + 1).min(u64::MAX.into()) as u64);
            let bound = |index: u64| (min + (max - min + 1) * i128::from(index) / i128::from(count)) as i64;
            let part = |index| ChunkRange::Keys {
                first: if index == 0 { i64::MIN } else { bound(index) },
                last: if index + 1 == count { i64::MAX } else { bound(index + 1) - 1 },
            };
            Ok((0..count).map(|index| Chunk { part: part(index), estimated_rows: rows / count }).collect())
        });
        chunks.await.map_err(|error| error.in_table(&table.name))
    }

    async fn chunks_of(&self, table: &Table, rows: &RowSet, whole: &[Chunk]) -> Result<Vec<Chunk>> {
        if integer_key(table).is_none() {
            // Use one chunk, because each chunk would have to number all the rows again.
            return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: rows.len() }]);
        }
        Ok(self.dialect.id_lookup.and_then(|_| id_chunks(rows, whole)).unwrap_or_else(|| whole.to_vec()))
    }

    fn finder(&self) -> Option<&dyn RowFinder> {
        Some(self)
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let values = scan.columns.iter().map(|carried| self.select_expression(&scan.table.columns[carried.column]));
        let mut values: Vec<String> =
            values.zip(0..).map(|(sql, position)| format!("{sql} AS veilflow{position}")).collect();
        let mut bounds = Vec::new();
        match (&chunk.part, Self::range_key(&scan.table).map(|column| quote(&column.name))) {
            (ChunkRange::Sample, _) => return self.sample(scan, &values.join(", ")).await,
            (ChunkRange::Matching(condition), _) => bounds.push(condition.clone()),
            (&ChunkRange::Keys { first, last }, Some(key)) => {
                bounds.extend((first > i64::MIN).then(|| format!("{key} >= {first}")));
                bounds.extend((last < i64::MAX).then(|| format!("{key} <= {last}")));
            }
            _ => {}
        }
        let condition = if bounds.is_empty() { "1 = 1".into() } else { bounds.join(" AND ") };
        let marks = self.marks.get(&scan.table.name.name).cloned();
        if !scan.with_ids {
            let sql = format!("SELECT {} FROM {} WHERE {condition}", values.join(", "), qualified(&scan.table));
            return self.stream_checked(&sql, scan.clone(), marks, types::widen).await;
        }
        values.push(String::new());
        let sql = self.select(&scan.table, &values.join(", "), scan.ids_in(&chunk.part).as_ref(), &condition).await?;
        self.stream_checked(&sql, scan.extended([Type::signed(64)]), marks, types::widen).await
    }
}
