//! Picks the start rows of a table.

use std::collections::HashMap;

use arrow::array::{Array, AsArray};
use futures::TryStreamExt;
use veilflow_connectors::{Order, Result, RowFinder, RowSet, Table};
use veilflow_planner::{Sampling, SubsetStart};

use super::follow::{collect_ids, ids};

pub async fn all_rows(finder: &dyn RowFinder, table: &Table, condition: Option<&str>) -> Result<RowSet> {
    collect_ids(finder.pick(table, condition, &[], Order::Any).await?).await
}

/// Returns the columns that are hashed to decide whether `percent` samples a row.
fn sampling_key(table: &Table) -> Vec<usize> {
    table
        .row_key()
        .unwrap_or_else(|| (0..table.columns.len()).filter(|&column| !table.columns[column].absent).collect())
}

pub async fn start_rows(
    finder: &dyn RowFinder,
    table: &Table,
    start: &SubsetStart,
    removed: &RowSet,
) -> Result<RowSet> {
    let Sampling { percent, seed, order_by, every, group, limit } = &start.sampling;
    let key = if percent.is_some() { sampling_key(table) } else { Vec::new() };
    let columns: Vec<usize> = key.iter().copied().chain(group.iter().map(|group| group.by)).collect();
    let order = match limit {
        Some(limit) if percent.is_none() && group.is_none() => {
            Order::First(order_by, limit.saturating_mul(every.unwrap_or(1)).saturating_add(removed.len()))
        }
        None if every.is_none() && group.is_none() => Order::Any,
        _ => Order::Sorted(order_by),
    };
    let mut batches = finder.pick(table, start.condition.as_deref(), &columns, order).await?;
    // The hash must never change, or the same flow would sample different rows after an upgrade.
    let mut hasher = blake3::Hasher::new_keyed(&blake3::derive_key("veilflow percent v1", seed.as_bytes()));
    let mut rows = RowSet::new();
    let mut taken = 0;
    let mut sampled = 0;
    let mut groups = HashMap::<Option<String>, u64>::new();
    while Some(taken) != *limit
        && let Some(batch) = batches.try_next().await?
    {
        let text = |column: usize, row: usize| {
            Some(batch.column(1 + column).as_string::<i32>())
                .filter(|texts| texts.is_valid(row))
                .map(|texts| texts.value(row))
        };
        for (row, id) in ids(&batch, 0).flatten().enumerate().filter(|(_, id)| !removed.contains(*id)) {
            let is_sampled = percent.is_none_or(|percent| {
                hasher.reset();
                for column in 0..key.len() {
                    hasher.update(text(column, row).unwrap_or_default().as_bytes()).update(&[0]);
                }
                let draw = u32::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0]);
                f64::from(draw) < percent / 100.0 * 2f64.powi(32)
            });
            sampled += u64::from(is_sampled);
            let is_taken = is_sampled
                && Some(taken) != *limit
                && (sampled - 1) % every.unwrap_or(1) == 0
                && group.as_ref().is_none_or(|group| {
                    let value = text(key.len(), row).map(String::from);
                    if !groups.contains_key(&value) && Some(groups.len() as u64) == group.groups {
                        return false;
                    }
                    let count = groups.entry(value).or_default();
                    *count += 1;
                    *count <= group.rows.unwrap_or(u64::MAX)
                });
            taken += u64::from(is_taken && rows.insert(id));
        }
    }
    Ok(rows)
}
