//! Converts a table's changes to the rows of an append-only log.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::filter;
use arrow::row::{RowConverter, SortField};
use futures::{StreamExt, stream};
use veilflow_connectors::{Batches, Column, Error, Load, Result, Table, Type, exact_cast};

use super::rows::TableChange;

/// Each row starts with its kind (`upsert`, `delete` or `truncate`) and the round. A `truncate` precedes the other rows
/// of its round, and a `delete` has only the key.
pub async fn entries(change: TableChange<'_>, round: u64) -> Result<(Load, Batches)> {
    let rows = change.rows.await?;
    let nullable_columns = change.load.carried().map(|column| Column { nullable: true, ..column.clone() });
    let leading_columns = [Column::new("_change", Type::TEXT), Column::new("_round", Type::signed(64))];
    let columns = leading_columns.into_iter().chain(nullable_columns).collect();
    let load = Load::of(Table { name: change.load.table.name.clone(), columns, ..Table::default() });
    let schema = load.schema();
    // `given` has some of the table's columns, each with its index. The other columns are NULL.
    let entry = Arc::new(move |kind: &str, rows: usize, given: Vec<(usize, ArrayRef)>| {
        let mut columns: Vec<ArrayRef> =
            schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect();
        columns[0] = Arc::new(StringArray::from(vec![kind; rows]));
        columns[1] = Arc::new(Int64Array::from_value(round as i64, rows));
        for (index, values) in given {
            columns[index + 2] = exact_cast(&values, schema.field(index + 2).data_type())?;
        }
        RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
    });
    let upsert_entry = entry.clone();
    let upsert = move |batch: RecordBatch| {
        upsert_entry("upsert", batch.num_rows(), batch.columns().iter().cloned().enumerate().collect())
    };
    let Some((key, keys)) = change.keys else {
        let truncate = stream::iter([entry("truncate", 1, Vec::new())]);
        return Ok((load, truncate.chain(rows.map(move |batch| upsert(batch?))).boxed()));
    };
    let key_indexes: Vec<usize> = key.carried().filter_map(|column| change.load.position(&column.name)).collect();
    let types: Vec<_> = keys.columns().iter().map(|column| column.data_type().clone()).collect();
    let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect()).map_err(Error::internal)?;
    let encode = Arc::new(move |columns: Vec<&ArrayRef>| -> Result<Vec<Vec<u8>>> {
        let columns =
            columns.into_iter().zip(&types).map(|(column, ty)| exact_cast(column, ty)).collect::<Result<Vec<_>>>()?;
        let rows = converter.convert_columns(&columns).map_err(Error::internal)?;
        Ok(rows.iter().map(|row| row.as_ref().to_vec()).collect())
    });
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let upserted_keys = seen.clone();
    let encoder = encode.clone();
    let upsert_key_indexes = key_indexes.clone();
    let upserts = rows.map(move |batch| {
        let batch = batch?;
        let encoded = encoder(upsert_key_indexes.iter().map(|&index| batch.column(index)).collect())?;
        upserted_keys.lock().unwrap_or_else(PoisonError::into_inner).extend(encoded);
        upsert(batch)
    });
    let deletes = async move {
        let changed_keys = encode(keys.columns().iter().collect())?;
        let seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        let is_deleted: BooleanArray = changed_keys.iter().map(|key| Some(!seen.contains(key))).collect();
        let given = key_indexes
            .into_iter()
            .zip(keys.columns())
            .map(|(index, key_column)| Ok((index, filter(key_column, &is_deleted).map_err(Error::internal)?)));
        entry("delete", is_deleted.true_count(), given.collect::<Result<_>>()?)
    };
    Ok((load, upserts.chain(stream::once(deletes)).boxed()))
}
