//! Converts a table's changes to the rows of an append-only log.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, new_null_array};
use futures::{StreamExt, stream};
use veilflow_connectors::target::drain;
use veilflow_connectors::{Batches, Column, Error, KeySet, Load, ReplicaFolder, Result, Table, Type, exact_cast};

use super::rows::TableChange;

/// Each row starts with its kind (`upsert`, `delete` or `truncate`) and the round. A `truncate` precedes the other rows
/// of its round, and a `delete` has only the key.
pub async fn entries(folder: &dyn ReplicaFolder, change: TableChange<'_>, round: u64) -> Result<(Load, Batches)> {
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
    let keys = if change.is_filtered { keys_in_log(folder, &key, keys).await? } else { keys };
    let upserted = KeySet::new(&key)?;
    let upserts = upserted.collect(rows, key_indexes.clone()).map(move |batch| upsert(batch?));
    let deletes = async move {
        let deleted = upserted.filter(&keys, false)?;
        entry("delete", deleted.num_rows(), key_indexes.into_iter().zip(deleted.columns().iter().cloned()).collect())
    };
    Ok((load, upserts.chain(stream::once(deletes)).boxed()))
}

/// Keeps the keys that the log already has. Any other may belong to a row that a filter has always left out.
async fn keys_in_log(folder: &dyn ReplicaFolder, key: &Load, keys: RecordBatch) -> Result<RecordBatch> {
    let positions: Vec<usize> = (0..keys.num_columns()).collect();
    let changed = KeySet::new(key)?;
    drain(changed.collect(stream::iter([Ok(keys.clone())]).boxed(), positions.clone())).await?;
    // The entry of a truncation has no key.
    let mut stored_key = key.clone();
    stored_key.table.columns.iter_mut().for_each(|column| column.nullable = true);
    let entries = folder.read_entries(&stored_key).await?.map(move |batch| changed.filter(&batch?, true));
    let logged = KeySet::new(key)?;
    drain(logged.collect(entries.boxed(), positions)).await?;
    logged.filter(&keys, true)
}
