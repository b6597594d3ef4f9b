//! Builds Arrow batches from rows of text, for sources that return their values as text.

use std::collections::HashMap;

use arrow::array::{RecordBatch, RecordBatchOptions};

use crate::parse::Decoder;
use crate::{Budget, Error, Result, Scan, Type, ValueForm};

/// Returns the next type to try for a value that does not fit the given type. Types only ever widen, so the retries
/// terminate.
pub type Widen = fn(&Type, &[u8]) -> Option<Type>;

const COLUMN_OVERHEAD_BYTES: usize = 512;

pub struct Batcher {
    pub scan: Scan,
    decoders: Vec<Decoder>,
    widen: Widen,
    budget: Budget,
    largest_value: usize,
    max_batch_bytes: usize,
    rows: usize,
    bytes: usize,
}

impl Batcher {
    pub fn new(scan: Scan, budget: Budget, widen: Widen) -> Self {
        let decoders = scan.columns.iter().map(|carried| match carried.form {
            ValueForm::Verbatim => Decoder::new(Type::BYTES),
            ValueForm::Neutral => Decoder::new(scan.table.columns[carried.column].ty.clone()),
        });
        // Each column adds a fixed cost to a batch, so a very wide table needs larger batches to amortise it.
        let max_batch_bytes = budget.batch_bytes().max(COLUMN_OVERHEAD_BYTES * scan.columns.len());
        let largest_value = budget.max_value_size();
        Self { decoders: decoders.collect(), scan, widen, budget, largest_value, max_batch_bytes, rows: 0, bytes: 0 }
    }

    pub fn width(&self) -> usize {
        self.decoders.len()
    }

    /// The type that the text of a column is read as.
    pub fn ty(&self, column: usize) -> &Type {
        &self.decoders[column].ty
    }

    /// The caller must push one value to each column for each row.
    #[inline]
    pub fn push(&mut self, column: usize, text: Option<&[u8]>) -> Result<()> {
        let Some(text) = text else {
            self.decoders[column].push_null();
            return Ok(());
        };
        if text.len() > self.largest_value {
            self.budget
                .check_value_size(text.len(), || self.scan.label(column))
                .map_err(|error| error.about(&self.scan.table.name))?;
        }
        self.bytes += text.len();
        self.decoders[column].push(text).ok_or_else(|| self.type_mismatch_error(column, text))
    }

    /// See [`Decoder::push_count`].
    pub fn push_count(&mut self, column: usize, count: i64) -> Result<()> {
        match self.decoders[column].push_count(count) {
            Some(()) => Ok(()),
            None => self.push(column, Some(itoa::Buffer::new().format(count).as_bytes())),
        }
    }

    #[cold]
    pub fn type_mismatch_error(&self, column: usize, text: &[u8]) -> Error {
        let label = self.scan.label(column);
        let ty = self.ty(column);
        let error = match (self.widen)(ty, text) {
            Some(wider) => Error::type_mismatch_error(&label, self.scan.columns[column].column, wider),
            None if matches!(ty, Type::Date | Type::Timestamp { .. }) => Error::new(
                format!("{label} holds a date that is not in the calendar, such as a zero date"),
                "set `source.invalid_dates` to `set_null` or `text` (for `veilflow sql`, add `--widen-first`), or correct the source",
            ),
            None if ty.arrow() == arrow::datatypes::DataType::Utf8 => Error::new(
                format!("{label} holds text that is not UTF-8"),
                "for a file, name its encoding, as in `source.encoding: windows-1252`; else correct the source",
            ),
            None => Error::new(
                format!("{label} holds a value that is not a valid {ty}"),
                "correct it, or exclude the column",
            ),
        };
        error.about(&self.scan.table.name)
    }

    /// Returns whether the batch is full.
    #[inline]
    pub fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.bytes += 8 * self.decoders.len();
        self.rows >= Budget::BATCH_ROWS || self.bytes >= self.max_batch_bytes
    }

    /// Finishes the current batch. Returns `None` if no row was added since the last one.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.rows)));
        self.bytes = 0;
        let columns = (0..self.width())
            .map(|column| self.decoders[column].finish().ok_or_else(|| self.type_mismatch_error(column, b"\xff")));
        let columns = columns.collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(self.scan.schema.clone(), columns, &options)
            .map(Some)
            .map_err(Error::internal)
    }
}

/// Maps object keys to column indexes. A lookup avoids hashing when all objects list their keys in the same order.
#[derive(Default)]
pub struct ColumnLookup {
    pub names: Vec<String>,
    by_name: HashMap<String, usize>,
}

impl ColumnLookup {
    pub fn add(&mut self, name: &str) -> usize {
        self.by_name.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }

    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        if self.names.get(likely).is_some_and(|candidate| candidate == name) {
            Some(likely)
        } else {
            self.by_name.get(name).copied()
        }
    }
}
