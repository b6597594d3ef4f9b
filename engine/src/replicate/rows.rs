//! Finds a table's changed rows at a snapshot, and masks them and their keys.

use arrow::array::{ArrayRef, RecordBatch};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use veilflow_connectors::{
    Batches, ChangedKeys, Chunk, ChunkRange, Column, Error, Load, Result, Table, Type, UniqueKey, WatchedTable,
    in_parallel,
};
use veilflow_planner::{ColumnAction, Plan, RuleStep, SubsetRows, TablePlan};

use crate::filtered_rows::filtered_rows;
use crate::session::PhysicalPlan;

/// Returns the columns that locate a changed row in both the source and the target. They are the table's key if it is
/// usable, and otherwise some integer columns, which may match other rows too.
pub fn locator_columns(plan: &TablePlan, carried: &[usize], needs_key: bool) -> Vec<(usize, Column)> {
    let table = &plan.table;
    let columns = &table.columns;
    let is_usable = |&column: &usize| {
        let is_one_to_one = match plan.treatments[column].steps() {
            [] => true,
            [step @ RuleStep { action: ColumnAction::Mask(mask, row), .. }] => {
                mask.is_one_to_one() && step.is_repeatable() && row.is_empty()
            }
            _ => false,
        };
        let has_key_type = matches!(
            columns[column].ty,
            Type::Integer { .. }
                | Type::Decimal { .. }
                | Type::Text { .. }
                | Type::Uuid
                | Type::Date
                | Type::Timestamp { .. }
        );
        is_one_to_one && has_key_type && carried.contains(&column) && columns[column].generated_from.is_none()
    };
    let integers = || {
        let all =
            (0..columns.len()).filter(|&column| matches!(columns[column].ty, Type::Integer { .. })).filter(is_usable);
        let (not_null, nullable): (Vec<_>, Vec<_>) = all.take(4).partition(|&column| !table.may_be_null(column));
        if needs_key {
            Vec::new()
        } else if not_null.is_empty() {
            nullable
        } else {
            not_null
        }
    };
    let key = table.row_key().filter(|key| key.iter().all(is_usable)).unwrap_or_else(integers);
    key.into_iter().map(|column| (column, columns[column].clone())).collect()
}

/// The changes to one table in one round.
pub struct TableChange<'a> {
    /// The table's index in the plan.
    pub index: usize,
    pub load: Load,
    /// The new rows. They are fetched while the target deletes the old ones.
    pub rows: BoxFuture<'a, Result<Batches>>,
    /// The masked keys of the rows to delete from the target first, and the load that stages them. `None` means all
    /// rows.
    pub keys: Option<(Load, RecordBatch)>,
    /// Whether some of the keys may be of rows that the flow leaves out.
    pub is_filtered: bool,
}

pub fn change<'a>(
    plan: &'a Plan,
    index: usize,
    watched: &'a WatchedTable,
    keys: &'a ChangedKeys,
) -> Result<TableChange<'a>> {
    let target = &plan.targets[0];
    let (route, load) =
        target.routes[index].as_ref().zip(target.load(index)).ok_or_else(|| Error::internal("a table has no load"))?;
    let table = &plan.tables[index];
    let changed_keys = keys_to_look_up(table, keys).and_then(|keys| {
        let mut keys: Vec<&str> = keys.collect();
        // Sorting puts keys that are close in an index into the same query.
        keys.sort_unstable_by_key(|key| (key.len(), *key));
        watched.decode(&keys).map(|values| (keys, values))
    });
    let (keys, values) = changed_keys.unzip();
    let rows = masked_rows(plan, index, watched, keys, table.output_positions(&route.columns)).boxed();
    let keys = values.map(|key_values| masked_keys(table, load, &route.columns, watched, key_values)).transpose()?;
    let subset = &plan.subset.tables[index];
    Ok(TableChange {
        index,
        load: load.clone(),
        rows,
        keys,
        is_filtered: subset.is_emptied || !subset.filters.is_empty(),
    })
}

async fn masked_rows(
    plan: &Plan,
    index: usize,
    watched: &WatchedTable,
    keys: Option<Vec<&str>>,
    projection: Vec<usize>,
) -> Result<Batches> {
    let mut table = plan.tables[index].clone();
    let table_subset = &plan.subset.tables[index];
    match keys {
        Some(keys) if table_subset.filters.is_empty() && !table_subset.is_emptied => {
            let condition = |keys: &[&str]| plan.source.replica_source()?.key_condition(watched, keys);
            let chunk = |keys: &[&str]| Chunk {
                part: ChunkRange::Matching(condition(keys).unwrap_or_else(|| watched.condition(keys))),
                estimated_rows: keys.len() as u64,
            };
            let chunks = keys.chunks(watched.max_keys_per_query()).map(chunk).collect();
            table.bind_with_chunks(chunks, SubsetRows::default(), &plan.context().key).await?;
        }
        keys => {
            let ids = filtered_rows(plan, index, keys.as_deref().map(|keys| (watched, keys))).await?;
            table.bind(SubsetRows { ids, ..SubsetRows::default() }, &plan.context().key).await?;
        }
    }
    let physical_plan = PhysicalPlan::new(table.masked_rows()).await?;
    let rows = in_parallel(physical_plan.chunks().collect(), plan.context().budget.workers());
    Ok(rows.map(move |batch| batch?.project(&projection).map_err(Error::internal)).boxed())
}

/// `None` if the keys are not known, or so many rows have changed that scanning the table costs less than looking them up.
pub fn keys_to_look_up<'a>(
    table: &TablePlan,
    keys: &'a ChangedKeys,
) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let ChangedKeys::Some(keys) = keys else { return None };
    (keys.len() <= 10_000 || keys.len() as u64 <= table.estimated_rows() / 2).then(|| keys.iter().map(|key| &**key))
}

fn masked_keys(
    plan: &TablePlan,
    load: &Load,
    carried: &[usize],
    watched: &WatchedTable,
    values: Vec<ArrayRef>,
) -> Result<(Load, RecordBatch)> {
    let mut columns = Vec::new();
    let mut masked = Vec::new();
    for ((column, _), values) in watched.key.iter().zip(values) {
        let target_column = carried.iter().zip(load.carried()).find(|(carried_column, _)| *carried_column == column);
        columns.push(target_column.ok_or_else(|| Error::internal("a key is not carried"))?.1.clone());
        masked.push(match plan.treatments[*column].steps().first().and_then(RuleStep::mask) {
            Some(mask) => mask.apply(&values, &[]).map_err(|cause| {
                Error::new(cause.to_string(), "correct the source").within(plan.table.label(*column))
            })?,
            None => values,
        });
    }
    let primary_key =
        Some(UniqueKey { columns: columns.iter().map(|column| column.name.clone()).collect(), ..UniqueKey::default() });
    let load = Load::of(Table { name: load.table.name.clone(), columns, primary_key, ..Table::default() });
    let fields: Vec<_> = load.carried().map(|column| column.ty.field(&column.name)).collect();
    let batch = RecordBatch::try_new(arrow::datatypes::Schema::new(fields).into(), masked);
    Ok((load, batch.map_err(Error::internal)?))
}
