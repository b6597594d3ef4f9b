//! Finds the rows of a replicated table that pass the flow's filters.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{Error, Result, RowSet, WatchedTable};
use veilflow_planner::Plan;

use crate::subset::all_rows;

/// Returns the rows to copy in a full load of a table. `None` means all rows.
pub async fn rows_to_load(plan: &Plan, table: usize) -> Result<Option<Arc<RowSet>>> {
    let is_loaded = plan.targets.iter().any(|target| target.routes[table].is_some());
    if is_loaded { filtered_rows(plan, table, None).await } else { Ok(Some(Arc::default())) }
}

/// Returns the rows that pass a table's filters and, if `keys` is given, have one of those keys. `None` means all rows.
pub async fn filtered_rows(
    plan: &Plan,
    table: usize,
    keys: Option<(&WatchedTable, &[&str])>,
) -> Result<Option<Arc<RowSet>>> {
    let table_subset = &plan.subset.tables[table];
    let source_table = &plan.tables[table].table;
    let filters = table_subset.filters.iter().map(|filter| format!("({filter})"));
    let conditions: Vec<String> = match keys {
        _ if table_subset.is_emptied => Vec::new(),
        None if table_subset.filters.is_empty() => return Ok(None),
        None => vec![filters.collect::<Vec<_>>().join(" AND ")],
        Some((watched, keys)) => {
            let condition = |keys| filters.clone().chain([watched.condition(keys)]).collect::<Vec<_>>().join(" AND ");
            keys.chunks(watched.max_keys_per_query()).map(condition).collect()
        }
    };
    let finder = plan.source.finder().ok_or_else(|| Error::internal("the source runs no SQL"))?;
    let find = async |condition: String| all_rows(finder, source_table, Some(&condition)).await;
    let found = stream::iter(conditions).map(&find).buffer_unordered(plan.context().budget.workers());
    Ok(Some(found.try_fold(RowSet::new(), async |all, ids| Ok(all | ids)).await?.into()))
}
