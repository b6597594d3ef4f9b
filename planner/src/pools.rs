//! Loads the values that masks need before a run: the tables for `lookup`, and the columns for `shuffle`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use veilflow_connectors::{Budget, Endpoint, Environment, Error, Result, Source, Table, exact_cast};
use veilflow_udfs::{Rule, ValuePool};

use crate::finding::Placed;
use crate::keys::ColumnRules;
use crate::names::{ColumnId, Name, find_column};
use crate::sampling::{self, TypeCheckDepth};
use crate::scan::{ChunkedTable, shuffled_rows};
use crate::selection::Selection;
use crate::{Findings, Place};

/// The rows of each `from`, sorted so that their storage order does not matter. `None` if loading failed.
#[derive(Default)]
pub struct Lookups(HashMap<String, Option<(Table, RecordBatch)>>);

fn lookup_source<'a>(rule: &'a Rule, masked_column: &'a str) -> Option<(&'a str, &'a str)> {
    Some((rule.text("from")?, rule.text("column").unwrap_or(masked_column)))
}

impl Lookups {
    pub async fn load(
        rules_by_column: &HashMap<ColumnId, ColumnRules>,
        source: &Arc<dyn Source>,
        selection: &Selection,
        environment: &Environment,
        budget: Budget,
        findings: &mut Findings,
    ) -> Self {
        let mut columns_by_source: HashMap<&str, Vec<Placed<String>>> = HashMap::new();
        for (&id, column_rules) in rules_by_column.iter().filter(|(id, _)| !selection.is_left_out(**id)) {
            for placed in &column_rules.rules {
                if let Some((from, column)) = lookup_source(&placed.rule, &selection.column(id).name) {
                    columns_by_source
                        .entry(from)
                        .or_default()
                        .push(Placed { value: column.into(), place: placed.place_of(Some("from")) });
                }
            }
        }
        let mut lookups = Self::default();
        for (from, columns) in columns_by_source {
            let place = columns[0].place;
            let opened = if from.contains('/') || from.ends_with(".parquet") {
                open_file(from, environment, budget).await.map_err(|error| findings.add(place, error)).ok()
            } else {
                find_table(from, place, selection, findings).map(|table| (source.clone(), table))
            };
            let loaded = match opened {
                Some((source, table)) => {
                    read(&*source, table, &columns, budget).await.map_err(|error| findings.add(place, error)).ok()
                }
                None => None,
            };
            lookups.0.insert(from.into(), loaded);
        }
        lookups
    }

    /// Returns `Some(None)` if the rule has no `from`, and `None` if loading failed, which has already been reported.
    pub fn pool(&self, rule: &Rule, masked_column: &str) -> Option<Option<ValuePool>> {
        let Some((from, column)) = lookup_source(rule, masked_column) else { return Some(None) };
        let (table, rows) = self.0.get(from)?.as_ref()?;
        let values = rows.column_by_name(&table.columns[find_column(table, column)?].name)?.clone();
        Some(Some(ValuePool { name: from.into(), values, cumulative_counts: Arc::default() }))
    }
}

/// Finds a table of the flow's source. Its excluded columns are marked as absent.
fn find_table(from: &str, place: Place, selection: &Selection, findings: &mut Findings) -> Option<Table> {
    let name = Name::of_table(&Placed { value: from.into(), place }, findings)?;
    let index = *name.tables(selection, findings).first()?;
    let mut table = selection.catalog.tables[index].clone();
    for (position, column) in table.columns.iter_mut().enumerate() {
        column.absent |= selection.excluded.contains(&(index, position));
    }
    Some(table)
}

async fn open_file(from: &str, environment: &Environment, budget: Budget) -> Result<(Arc<dyn Source>, Table)> {
    let source = <dyn Endpoint>::parse(from, environment)?.open_source(budget).await?;
    match &source.catalog().tables[..] {
        [table] => Ok((source.clone(), table.clone())),
        _ => Err(Error::new("`from` must hold one table", "name a single file")),
    }
}

/// Rows with a NULL in one of the wanted columns are left out.
async fn read(
    source: &dyn Source,
    mut table: Table,
    wanted: &[Placed<String>],
    budget: Budget,
) -> Result<(Table, RecordBatch)> {
    let readable = sampling::readable_columns(&table);
    let find = |name: &Placed<String>| {
        let missing = || {
            Error::new(
                format!("{} has no column `{}` that may be read", table.name, name.value),
                "name one of its columns with `column`",
            )
        };
        find_column(&table, &name.value).filter(|column| readable.contains(column)).ok_or_else(missing)
    };
    let wanted: Vec<usize> = wanted.iter().map(find).collect::<Result<_>>()?;
    let mut columns = table.row_key().unwrap_or(readable);
    let key_width = columns.len();
    wanted.iter().for_each(|column| columns.extend((!columns.contains(column)).then_some(column)));
    let chunks = source.chunks(&table).await?;
    sampling::widen(source, &mut table, columns.clone(), &chunks, TypeCheckDepth::Thorough).await?;
    let scan = sampling::decoded_scan(source, table.clone(), &columns).plain(|_| true);
    let mut batches = Vec::new();
    let mut bytes = 0;
    for chunk in &chunks {
        let mut rows = source.read(&scan, chunk).await?;
        while let Some(batch) = rows.try_next().await? {
            bytes += batch.get_array_memory_size();
            budget.check_working_size(bytes, || format!("the rows of the lookup table {}", table.name))?;
            batches.push(batch);
        }
    }
    let rows = concat_batches(&scan.schema, &batches).map_err(Error::internal)?;
    let key = &rows.columns()[..key_width];
    let keys = converter(key.iter().map(|values| values.data_type()))?.convert_columns(key).map_err(Error::internal)?;
    let has_no_nulls = |&row: &u32| {
        rows.columns()
            .iter()
            .zip(&columns)
            .all(|(values, column)| !wanted.contains(column) || values.is_valid(row as usize))
    };
    let mut order: Vec<u32> = (0..rows.num_rows() as u32).filter(has_no_nulls).collect();
    order.sort_by_key(|&row| keys.row(row as usize));
    Ok((table, take_record_batch(&rows, &UInt32Array::from(order)).map_err(Error::internal)?))
}

fn converter<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<RowConverter> {
    RowConverter::new(types.into_iter().cloned().map(SortField::new).collect()).map_err(Error::internal)
}

/// An empty pool, for validating a rule before the values are loaded.
pub fn empty_pool(data_type: &DataType) -> ValuePool {
    ValuePool { name: String::new(), values: new_empty_array(data_type), cumulative_counts: Arc::default() }
}

/// Returns a column's sorted distinct values, and for each chunk the number of shuffled values that precede it.
pub async fn shuffle_pool(
    table: &Arc<ChunkedTable>,
    column: usize,
    moves_nulls: bool,
) -> Result<(ValuePool, Vec<u64>)> {
    /// The memory for each distinct value in the map and then in the pool, in addition to the value's bytes.
    const ENTRY_OVERHEAD_BYTES: usize = 64;
    let name = table.base_scan.table.label(column);
    let data_type = table.base_scan.table.columns[column].ty.arrow();
    let converter = converter([&data_type])?;
    let mut counts = HashMap::<Box<[u8]>, u64>::new();
    let mut starts = Vec::new();
    let mut total = 0;
    let mut bytes = 0;
    for chunk in 0..table.chunks.len() {
        starts.push(total);
        let mut batches = table.read(vec![column], chunk);
        while let Some(batch) = batches.try_next().await? {
            let values: ArrayRef = exact_cast(batch.column(0), &data_type)?;
            let rows = converter.convert_columns(std::slice::from_ref(&values)).map_err(Error::internal)?;
            for row in shuffled_rows(&values, moves_nulls).set_indices().map(|row| rows.row(row).data()) {
                total += 1;
                match counts.get_mut(row) {
                    Some(count) => *count += 1,
                    None => bytes += counts.insert(row.into(), 1).map_or(2 * row.len() + ENTRY_OVERHEAD_BYTES, |_| 0),
                }
            }
            table
                .budget
                .check_working_size(bytes, || format!("the distinct values of {name}, which `shuffle` holds,"))?;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable();
    let parser = converter.parser();
    let values = converter
        .convert_rows(counts.iter().map(|(row, _)| parser.parse(row)))
        .map_err(Error::internal)?
        .swap_remove(0);
    let ends = counts.iter().scan(0, |end, (_, count)| {
        *end += count;
        Some(*end)
    });
    Ok((ValuePool { name, values, cumulative_counts: ends.collect() }, starts))
}
