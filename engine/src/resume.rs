//! Decides which of an earlier run's chunks need not be written again.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Finished, Receipt, Result, Source, Staging};
use veilflow_planner::TablePlan;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Resume {
    #[default]
    No,
    /// Reuses the chunks of tables that are provably as they were.
    IfUnchanged,
    /// Also reuses the tables that were finished, whatever has happened to them since.
    NewSnapshot,
}

/// What a chunk was read from.
#[derive(Default, Serialize, Deserialize)]
struct Mark {
    layout: Option<String>,
    chunks: usize,
    source: String,
}

pub async fn mark(source: &dyn Source, table: &TablePlan) -> Result<String> {
    let mark = Mark { layout: table.layout(), chunks: table.chunks().len(), source: source.mark(&table.table).await? };
    Ok(serde_json::json!(mark).to_string())
}

/// The receipts of the chunks that stay. If any of a table's cannot, the target discards them all.
pub async fn reusable(
    source: &dyn Source,
    table: &TablePlan,
    staging: &dyn Staging,
    load: usize,
    resume: Resume,
) -> Result<HashMap<usize, Receipt>> {
    let finished: Vec<&Finished> =
        staging.finished().iter().filter(|finished_chunk| finished_chunk.load == load).collect();
    if finished.is_empty() {
        return Ok(HashMap::new());
    }
    let marks: Vec<Mark> =
        finished.iter().map(|finished_chunk| serde_json::from_str(&finished_chunk.mark).unwrap_or_default()).collect();
    let is_whole = marks.iter().all(|mark| {
        mark.chunks == finished.len() && mark.chunks == table.chunks().len() && mark.layout == marks[0].layout
    });
    // Rows move between chunks when they change, so part of a table from another snapshot could miss some.
    if resume != Resume::NewSnapshot || !is_whole {
        let layout = table.layout();
        for (finished_chunk, mark) in finished.iter().zip(&marks) {
            let chunk = table.chunks().get(finished_chunk.chunk);
            let rows = table.takes_all_rows().then_some(finished_chunk.receipt.rows);
            let is_same = match chunk.filter(|_| layout.is_some() && mark.layout == layout) {
                Some(chunk) => source.is_unchanged(&table.table, chunk, &mark.source, rows).await?,
                None => false,
            };
            if !is_same {
                return staging.discard(load).await.map(|()| HashMap::new());
            }
        }
    }
    Ok(finished.into_iter().map(|finished_chunk| (finished_chunk.chunk, finished_chunk.receipt.clone())).collect())
}
