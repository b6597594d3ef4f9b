//! A table's change as rows of an append-only log.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::filter;
use arrow::row::{RowConverter, SortField};
use futures::{StreamExt, stream};
use veilflow_connectors::{Batches, Column, Error, Load, Result, Table, Type, exact_cast};

use super::rows::Change;

/// Each row starts with `upsert`, `delete` or `truncate`, and with the round. A `truncate` comes before its round's
/// other rows, and a `delete` has the key alone.
pub async fn entries(change: Change<'_>, round: u64) -> Result<(Load, Batches)> {
    let rows = change.rows.await?;
    let nullable_columns = change.load.carried().map(|column| Column { nullable: true, ..column.clone() });
    let columns = [Column::new("_change", Type::TEXT), Column::new("_round", Type::signed(64))]
        .into_iter()
        .chain(nullable_columns)
        .collect();
    let load = Load::of(Table { name: change.load.table.name.clone(), columns, ..Table::default() });
    let schema = load.schema();
    // `given` has some of the table's columns, by their places.
    let entry = Arc::new(move |kind: &str, rows: usize, given: Vec<(usize, ArrayRef)>| {
        let mut columns: Vec<ArrayRef> =
            schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect();
        (columns[0], columns[1]) =
            (Arc::new(StringArray::from(vec![kind; rows])), Arc::new(Int64Array::from_value(round as i64, rows)));
        for (place, values) in given {
            columns[place + 2] = exact_cast(&values, schema.field(place + 2).data_type())?;
        }
        RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
    });
    let for_rows = entry.clone();
    let upsert = move |batch: RecordBatch| {
        for_rows("upsert", batch.num_rows(), batch.columns().iter().cloned().enumerate().collect())
    };
    let Some((key, keys)) = change.keys else {
        let truncate = stream::iter([entry("truncate", 1, Vec::new())]);
        return Ok((load, truncate.chain(rows.map(move |batch| upsert(batch?))).boxed()));
    };
    let places: Vec<usize> = key.carried().filter_map(|column| change.load.position(&column.name)).collect();
    let types: Vec<_> = keys.columns().iter().map(|column| column.data_type().clone()).collect();
    let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect()).map_err(Error::internal)?;
    let encode = Arc::new(move |columns: Vec<&ArrayRef>| -> Result<Vec<Vec<u8>>> {
        let columns =
            columns.into_iter().zip(&types).map(|(column, ty)| exact_cast(column, ty)).collect::<Result<Vec<_>>>()?;
        Ok(converter
            .convert_columns(&columns)
            .map_err(Error::internal)?
            .iter()
            .map(|row| row.as_ref().to_vec())
            .collect())
    });
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let (noted, encoder, at) = (seen.clone(), encode.clone(), places.clone());
    let upserts = rows.map(move |batch| {
        let batch = batch?;
        noted
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(encoder(at.iter().map(|&place| batch.column(place)).collect())?);
        upsert(batch)
    });
    let deletes = async move {
        let all = encode(keys.columns().iter().collect())?;
        let seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        let gone: BooleanArray = all.iter().map(|key| Some(!seen.contains(key))).collect();
        let given = places
            .into_iter()
            .zip(keys.columns())
            .map(|(place, key_column)| Ok((place, filter(key_column, &gone).map_err(Error::internal)?)));
        entry("delete", gone.true_count(), given.collect::<Result<_>>()?)
    };
    Ok((load, upserts.chain(stream::once(deletes)).boxed()))
}
