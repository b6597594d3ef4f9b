//! One connection to a database.

use std::collections::{HashMap, HashSet};

use arrow::array::{AsArray, RecordBatch};
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::{
    Budget, Catalog, Column, Concern, Definitions, Error, Result, Scan, TableName, TransactionStep, Type,
};

use crate::catalog::Listing;
use crate::{CurrentDatabase, Dialect, Parcels, Toggle, types};

/// By the name of each table, facts that stay true of it for as long as it is the same table.
pub type Marks = HashMap<String, HashSet<String>>;

/// After an error that is transient, a session is not used again.
pub trait Session: Send {
    fn dialect(&self) -> &'static Dialect;

    fn execute(&mut self, sql: &str) -> Result<()>;

    /// Gives `rows` the first [`RowSink::width`] values of each row: bytes as they are, and all else as text.
    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()>;

    /// Adds rows to a table by the system's fastest way, and counts them.
    fn load(&mut self, table: &TableName, columns: &[Column], parcels: Parcels) -> Result<u64>;

    fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.run_all(&[self.dialect().transaction[step as usize]])
    }

    /// Returns whether this database has snapshots.
    fn begin_snapshot(&mut self) -> Result<bool> {
        self.run_all(self.dialect().snapshot).map(|()| true)
    }

    /// Rows of text, with NULL as the empty one.
    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        listing.by_query(self)
    }

    /// `None` if no more is known than [`Self::list`] tells.
    fn definitions(&mut self, _catalog: &Catalog) -> Result<Option<Definitions>> {
        Ok(None)
    }

    /// See [`veilflow_connectors::QueryRunner::describe`].
    fn describe(&mut self, _sql: &str, _functions: &[String], _catalog: &Catalog) -> Result<Vec<Column>> {
        Err(Error::internal("this system does not describe queries"))
    }

    /// The ids of the functions, procedures and sequences that the database has.
    fn routines(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Of all tables, or of one that had these.
    fn marks(&mut self, _table: Option<(&str, &HashSet<String>)>) -> Result<Marks> {
        Ok(Marks::new())
    }

    /// Notes in the catalog what the session's user may not see.
    fn note_unseen(&mut self, _catalog: &mut Catalog) -> Result<()> {
        Ok(())
    }

    /// Changes statements that another server of this system wrote, where this one lacks what they name.
    fn adapt(&mut self, _statements: &mut [&mut String]) -> Result<Vec<Concern>> {
        Ok(Vec::new())
    }

    /// How to keep the triggers of some tables from firing. `None` if there is no way.
    fn triggers(
        &mut self,
        tables: &HashSet<&TableName>,
        current_database: &CurrentDatabase,
    ) -> Result<Option<Vec<Toggle>>> {
        let Some(sql) = self.dialect().writing.triggers else { return Ok(None) };
        let rows =
            self.texts(sql, 4)?.into_iter().filter(|row| tables.contains(&current_database.name(&row[0], &row[1])));
        Ok(Some(rows.map(|row| Toggle { off: vec![row[2].clone()], on: vec![row[3].clone()] }).collect()))
    }

    fn run_all(&mut self, statements: &[&str]) -> Result<()> {
        statements.iter().filter(|sql| !sql.is_empty()).try_for_each(|sql| self.execute(sql))
    }

    /// The first `width` columns of a small result, with NULL as empty text.
    fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        RowSink::gather(width, |rows| self.fetch(sql, rows))
    }
}

impl dyn Session + '_ {
    /// The one value of a result. `None` for NULL, or no row.
    pub fn number(&mut self, sql: &str) -> Result<Option<i128>> {
        Ok(self.texts(sql, 1)?.first().and_then(|row| veilflow_connectors::parse::decimal(row[0].as_bytes(), 38, 0)))
    }

    /// How many rows a FROM clause gives.
    pub fn count(&mut self, from: &str) -> Result<u64> {
        Ok(self.number(&format!("SELECT {} FROM {from}", self.dialect().count))?.unwrap_or(0) as u64)
    }

    /// Whether a FROM clause gives any row.
    pub fn finds(&mut self, from: &str) -> Result<bool> {
        let sql = (self.dialect().first_rows)(&format!("1 AS veilflow0 FROM {from}"), 1);
        Ok(!self.texts(&sql, 1)?.is_empty())
    }

    /// Has dates and times in `work` mean what they do to the server's other clients.
    pub fn in_client_zone<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let [enter, leave] = self.dialect().client_zone.unwrap_or_default();
        self.run_all(&[enter])?;
        let outcome = work(self);
        let left = self.run_all(&[leave]);
        outcome.and_then(|done| left.map(|()| done))
    }

    /// Leaves `work` to be committed, or rolls it back.
    pub fn uncommitted<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(TransactionStep::Begin)?;
        work(self).inspect_err(|_| drop(self.transact(TransactionStep::Rollback)))
    }

    /// Commits `work`, or rolls it back.
    pub fn in_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let done = self.uncommitted(work)?;
        // A commit that lost its answer may have happened, and so is not tried again.
        self.transact(TransactionStep::Commit).map(|()| done).map_err(Error::lasting)
    }
}

/// Takes the values of a result, row by row.
pub struct RowSink<'a> {
    batcher: Batcher,
    column: usize,
    nulls_invalid_dates: bool,
    /// Returns whether more is wanted.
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
        let mut all = Vec::new();
        let mut keep = |batch: RecordBatch| {
            let row = |row| batch.columns().iter().map(|column| column.as_string::<i32>().value(row).into()).collect();
            all.extend((0..batch.num_rows()).map(row));
            true
        };
        let scan = Scan::of_query(&[], Type::Null, width);
        RowSink::read(Batcher::new(scan, Budget::new(Budget::DEFAULT_MEMORY, 1), types::widen), false, &mut keep, fetch)
            .map(|()| all)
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

    /// For a driver that has bytes only as hexadecimal text.
    pub fn push_text(&mut self, text: Option<&str>) -> Result<()> {
        match text.filter(|_| matches!(self.ty(self.column), Type::Bytes { .. })) {
            Some(text) => self.push(Some(&hex::decode(text).map_err(|_| self.batcher.misfit(self.column, &[]))?)),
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
