//! Decides which of an earlier run's chunks need not be written again.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use veilflow_connectors::{FinishedChunk, Receipt, Result, Source, Staging};
use veilflow_planner::TablePlan;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Resume {
    #[default]
    No,
    /// Reuses the chunks of tables that are provably unchanged.
    IfUnchanged,
    /// Also reuses the tables that were written completely, even if they have changed in the source since.
    NewSnapshot,
}

/// The state of the source table when a chunk was read.
#[derive(Default, Serialize, Deserialize)]
struct ChunkMark {
    layout: Option<String>,
    chunks: usize,
    source: String,
}

pub async fn mark(source: &dyn Source, table: &TablePlan) -> Result<String> {
    let mark = ChunkMark {
        layout: table.layout_hash(),
        chunks: table.chunks().len(),
        source: source.mark(&table.table).await?,
    };
    Ok(serde_json::json!(mark).to_string())
}

/// Returns the receipts of a table's reusable chunks. If any chunk is not reusable, the target discards all of them.
pub async fn reusable_chunks(
    source: &dyn Source,
    table: &TablePlan,
    staging: &dyn Staging,
    load: usize,
    resume: Resume,
) -> Result<HashMap<usize, Receipt>> {
    let finished: Vec<&FinishedChunk> =
        staging.finished().iter().filter(|finished_chunk| finished_chunk.load == load).collect();
    if finished.is_empty() {
        return Ok(HashMap::new());
    }
    let marks: Vec<ChunkMark> =
        finished.iter().map(|finished_chunk| serde_json::from_str(&finished_chunk.mark).unwrap_or_default()).collect();
    let is_complete = marks.iter().all(|mark| {
        mark.chunks == finished.len() && mark.chunks == table.chunks().len() && mark.layout == marks[0].layout
    });
    // An update can move a row to another chunk, so mixing chunks from two snapshots could lose rows.
    if resume != Resume::NewSnapshot || !is_complete {
        let layout = table.layout_hash();
        for (finished_chunk, mark) in finished.iter().zip(&marks) {
            let chunk = table.chunks().get(finished_chunk.chunk);
            let rows = table.selects_all_rows().then_some(finished_chunk.receipt.rows);
            let is_reusable = match chunk.filter(|_| layout.is_some() && mark.layout == layout) {
                Some(chunk) => source.is_unchanged(&table.table, chunk, &mark.source, rows).await?,
                None => false,
            };
            if !is_reusable {
                return staging.discard(load).await.map(|()| HashMap::new());
            }
        }
    }
    Ok(finished.into_iter().map(|finished_chunk| (finished_chunk.chunk, finished_chunk.receipt.clone())).collect())
}
