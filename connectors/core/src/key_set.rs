//! A set of a table's keys, for finding rows among batches.

use std::sync::{Arc, PoisonError, RwLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use futures::StreamExt;

use crate::{Batches, Error, Load, Result, exact_cast};

/// Its clones share their keys.
#[derive(Clone)]
pub struct KeySet(Arc<Shared>);

struct Shared {
    converter: RowConverter,
    types: Vec<DataType>,
    keys: RwLock<foldhash::HashSet<Box<[u8]>>>,
}

impl KeySet {
    /// `key` has only the key's columns.
    pub fn new(key: &Load) -> Result<Self> {
        let types: Vec<DataType> = key.carried().map(|column| column.ty.arrow()).collect();
        let converter =
            RowConverter::new(types.iter().cloned().map(SortField::new).collect()).map_err(Error::internal)?;
        Ok(Self(Arc::new(Shared { converter, types, keys: RwLock::default() })))
    }

    fn encode<'a>(&self, columns: impl Iterator<Item = &'a ArrayRef>) -> Result<Rows> {
        let columns =
            columns.zip(&self.0.types).map(|(values, ty)| exact_cast(values, ty)).collect::<Result<Vec<_>>>()?;
        self.0.converter.convert_columns(&columns).map_err(Error::internal)
    }

    /// Passes the batches on, and adds the keys in their columns at `positions` to the set.
    pub fn collect(&self, batches: Batches, positions: Vec<usize>) -> Batches {
        let set = self.clone();
        let collect = move |batch: RecordBatch| {
            let rows = set.encode(positions.iter().map(|&position| batch.column(position)))?;
            set.0.keys.write().unwrap_or_else(PoisonError::into_inner).extend(rows.iter().map(|row| row.data().into()));
            Ok(batch)
        };
        batches.map(move |batch| collect(batch?)).boxed()
    }

    /// Keeps the rows whose keys are in the set, or those whose keys are not. The batch starts with the key's columns.
    pub fn filter(&self, batch: &RecordBatch, keeps_members: bool) -> Result<RecordBatch> {
        let rows = self.encode(batch.columns().iter())?;
        let keys = self.0.keys.read().unwrap_or_else(PoisonError::into_inner);
        let is_kept =
            BooleanBuffer::collect_bool(rows.num_rows(), |row| keys.contains(rows.row(row).data()) == keeps_members);
        filter_record_batch(batch, &is_kept.into()).map_err(Error::internal)
    }
}
