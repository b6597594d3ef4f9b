//! Defines a connection to a database, and the sink that receives its rows.

use std::collections::{HashMap, HashSet};

use arrow::array::{AsArray, RecordBatch};
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::{
    Budget, Catalog, Column, Definitions, Diagnostic, Error, Result, Scan, TableName, TransactionStep, Type,
};

use crate::catalog::Listing;
use crate::{CurrentDatabase, Dialect, EncodedBatches, SchemaEditor, Toggle, types};

/// For each table name, facts that stay true until the table is altered or replaced.
pub type TableFingerprints = HashMap<String, HashSet<String>>;

pub type Canceller = Box<dyn FnOnce() + Send>;

/// A connection to a database. It is not used again after a transient error.
pub trait Session: Send {
    fn dialect(&self) -> &'static Dialect;

    fn execute(&mut self, sql: &str) -> Result<()>;

    /// Runs a query, and pushes the first [`RowSink::width`] values of each row to `rows`: binary values unchanged, and
    /// all others as text.
    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()>;

    /// Returns what ends this session's running statement from another thread, if the system allows that.
    fn canceller(&self) -> Option<Canceller> {
        None
    }

    /// Inserts rows into a table by the system's fastest method, and returns the row count.
    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64>;

    fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.run_all(&[self.dialect().transaction[step as usize]])
    }

    /// Starts a snapshot. Returns false if this database does not support snapshots.
    fn begin_snapshot(&mut self) -> Result<bool> {
        self.run_all(self.dialect().snapshot).map(|()| true)
    }

    /// Returns a catalog listing as rows of text, with NULL as an empty string.
    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        listing.by_query(self)
    }

    /// Returns the native definitions, or `None` if they would add nothing to [`Self::list`].
    fn definitions(&mut self, _catalog: &Catalog) -> Result<Option<Definitions>> {
        Ok(None)
    }

    /// `None` if a target in this system does not follow the source's schema.
    fn schema_editor(&mut self) -> Option<&mut dyn SchemaEditor> {
        None
    }

    /// See [`veilflow_connectors::QueryRunner::describe`].
    fn describe(&mut self, _sql: &str, _functions: &[String], _catalog: &Catalog) -> Result<Vec<Column>> {
        Err(Error::internal("this system does not describe queries"))
    }

    /// The ids of the functions, procedures and sequences that the database has.
    fn routines(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns the marks of all tables, or of one table, given its name and its earlier marks.
    fn table_fingerprints(&mut self, _table: Option<(&str, &HashSet<String>)>) -> Result<TableFingerprints> {
        Ok(TableFingerprints::new())
    }

    /// Records in the catalog what the session's user may lack the privileges to see.
    fn note_hidden_objects(&mut self, catalog: &mut Catalog, current_database: &CurrentDatabase) -> Result<()> {
        let sql = self.dialect().queries.hidden;
        crate::visibility::note(catalog, current_database, &crate::catalog::optional_query(self, sql, 4)?)
    }

    /// Rewrites statements from another server of this system that refer to features which this server lacks.
    fn adapt(&mut self, _statements: &mut [&mut String]) -> Result<Vec<Diagnostic>> {
        Ok(Vec::new())
    }

    /// Returns the statements that disable and enable the triggers of these tables, or `None` if that is not possible.
    fn triggers(
        &mut self,
        tables: &HashSet<&TableName>,
        current_database: &CurrentDatabase,
    ) -> Result<Option<Vec<Toggle>>> {
        let Some(sql) = self.dialect().write_dialect.triggers else { return Ok(None) };
        let rows =
            self.texts(sql, 4)?.into_iter().filter(|row| tables.contains(&current_database.name(&row[0], &row[1])));
        Ok(Some(
            rows.map(|row| Toggle { off: vec![row[2].clone()], on: vec![row[3].clone()], redefined: None }).collect(),
        ))
    }

    fn run_all(&mut self, statements: &[&str]) -> Result<()> {
        statements.iter().filter(|sql| !sql.is_empty()).try_for_each(|sql| self.execute(sql))
    }

    /// Returns the first `width` columns of a small result, with NULL as an empty string.
    fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        RowSink::gather(width, |rows| self.fetch(sql, rows))
    }
}

impl dyn Session + '_ {
    /// Runs a query that returns one integer. The result is `None` for NULL, or if there is no row.
    pub fn number(&mut self, sql: &str) -> Result<Option<i128>> {
        Ok(self.texts(sql, 1)?.first().and_then(|row| veilflow_connectors::parse::decimal(row[0].as_bytes(), 38, 0)))
    }

    /// Counts the rows of a FROM clause.
    pub fn count(&mut self, from: &str) -> Result<u64> {
        Ok(self.number(&format!("SELECT {} FROM {from}", self.dialect().count))?.unwrap_or(0) as u64)
    }

    /// Whether a FROM clause gives any row.
    pub fn has_any_row(&mut self, from: &str) -> Result<bool> {
        let sql = (self.dialect().first_rows)(&format!("1 AS veilflow0 FROM {from}"), 1);
        Ok(!self.texts(&sql, 1)?.is_empty())
    }

    /// Runs `work` in the time zone of the server's other clients, so that dates and times mean what they do to them.
    pub fn in_client_zone<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let [enter, leave] = self.dialect().client_zone.unwrap_or_default();
        self.run_all(&[enter])?;
        let outcome = work(self);
        let restored = self.run_all(&[leave]);
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// Runs `work` in a new transaction, which is rolled back on failure and left open on success.
    pub fn in_open_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(TransactionStep::Begin)?;
        work(self).inspect_err(|_| drop(self.transact(TransactionStep::Rollback)))
    }

    /// Runs `work` in a new transaction, which is rolled back on failure and committed on success.
    pub fn in_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = self.in_open_transaction(work)?;
        // A commit whose response was lost may have succeeded, so it must not be retried.
        self.transact(TransactionStep::Commit).map(|()| value).map_err(Error::non_transient)
    }
}

/// Receives the values of a result, row by row.
pub struct RowSink<'a> {
    batcher: Batcher,
    column: usize,
    nulls_invalid_dates: bool,
    /// Receives each batch, and returns whether more batches are wanted.
    deliver: &'a mut dyn FnMut(RecordBatch) -> bool,
}

impl<'a> RowSink<'a> {
    pub fn read(
        batcher: Batcher,
        nulls_invalid_dates: bool,
        deliver: &'a mut dyn FnMut(RecordBatch) -> bool,
        fetch: impl FnOnce(&mut RowSink) -> Result<()>,
    ) -> Result<()> {
        let mut rows = Self { batcher, column: 0, nulls_invalid_dates, deliver };
        fetch(&mut rows).and_then(|()| rows.flush())
    }

    /// See [`Session::texts`].
    pub fn gather(width: usize, fetch: impl FnOnce(&mut RowSink) -> Result<()>) -> Result<Vec<Vec<String>>> {
        let mut text_rows = Vec::new();
        let mut collect_batch = |batch: RecordBatch| {
            let row = |row| batch.columns().iter().map(|column| column.as_string::<i32>().value(row).into()).collect();
            text_rows.extend((0..batch.num_rows()).map(row));
            true
        };
        let scan = Scan::of_query(&[], Type::Null, width);
        let batcher = Batcher::new(scan, Budget::new(Budget::DEFAULT_MEMORY, 1), types::widen);
        RowSink::read(batcher, false, &mut collect_batch, fetch).map(|()| text_rows)
    }

    pub fn width(&self) -> usize {
        self.batcher.width()
    }

    /// The type that a column is read as.
    pub fn ty(&self, column: usize) -> &Type {
        self.batcher.ty(column)
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) -> Result<()> {
        match self.batcher.push(self.column, value) {
            Err(_)
                if self.nulls_invalid_dates && matches!(self.ty(self.column), Type::Date | Type::Timestamp { .. }) =>
            {
                self.batcher.push(self.column, None)?
            }
            outcome => outcome?,
        }
        self.column += 1;
        if self.column == self.width() {
            self.column = 0;
            if self.batcher.end_row() {
                return self.flush();
            }
        }
        Ok(())
    }

    /// Like [`Self::push`], for drivers that return binary values as hexadecimal text.
    pub fn push_text(&mut self, text: Option<&str>) -> Result<()> {
        match text.filter(|_| matches!(self.ty(self.column), Type::Bytes { .. })) {
            Some(text) => {
                self.push(Some(&hex::decode(text).map_err(|_| self.batcher.type_mismatch_error(self.column, &[]))?))
            }
            None => self.push(text.map(str::as_bytes)),
        }
    }

    fn flush(&mut self) -> Result<()> {
        match self.batcher.take()?.is_none_or(&mut self.deliver) {
            true => Ok(()),
            false => Err(Error::internal("no more rows are wanted")),
        }
    }
}
