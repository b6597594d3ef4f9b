//! Before a restore, finds the archived rows that would be attached to a stranger, because the key of their deleted
//! parent has been given to a new row.

use std::sync::Arc;

use veilflow_connectors::{Budget, Endpoint, Result, RowSet, Source, TransactionStep, equal, quote};
use veilflow_planner::Findings;

use super::scope::{Piece, Scope};
use super::stages::Stages;

/// A delete keeps the children of a row that has changed. So a row that differs from its archived self, and whose
/// children are gone, is either another row or has changed since.
pub async fn find_reused_keys(endpoint: &dyn Endpoint, archive: &Arc<dyn Source>, budget: Budget) -> Result<Findings> {
    let mut findings = Findings::default();
    let is_origin =
        |database: &Arc<dyn Source>| archive.archive().is_some_and(|record| database.is_origin(&record.source_lineage));
    // An SQLite file that the restore is to create cannot be opened yet.
    let Some(database) = endpoint.open_source(budget).await.ok().filter(is_origin) else { return Ok(findings) };
    let (scope, _) = Scope::of_selected_rows(&*database, archive, &[], budget).await;
    drop(database);
    let parents: Vec<usize> = (0..scope.tables.len()).filter(|&table| scope.has_children(table)).collect();
    if parents.is_empty() {
        return Ok(findings);
    }
    let mut stages = Stages::open(endpoint, &scope).await?;
    for parent in parents {
        let [found, unchanged] = stages.found(parent);
        let differing = rows_where(&mut stages, parent, &format!("NOT {unchanged} AND {found}"), budget).await?;
        if differing.is_empty() {
            continue;
        }
        let selected = &scope.tables[parent];
        // A table may be its own child, so the parents get a stage apart.
        let strangers = stages.editor.add_stage(&selected.table, &selected.load).await?;
        stages.editor.transact(TransactionStep::Begin).await?;
        stages.editor.fill(&strangers, selected.read(move |number| differing.contains(number))).await?;
        stages.editor.transact(TransactionStep::Commit).await?;
        for referrer in &selected.referrers {
            let Some(child) = referrer.place else { continue };
            let [found, _] = stages.found(child);
            let refers =
                equal(&stages.names[child], "veilflow_p", referrer.columns.iter().map(|(ours, theirs)| (ours, theirs)));
            let condition = format!("NOT {found} AND EXISTS (SELECT 1 FROM {strangers} veilflow_p WHERE {refers})");
            let count = rows_where(&mut stages, child, &condition, budget).await?.len();
            if count > 0 {
                let columns: Vec<String> = referrer.columns.iter().map(|(ours, _)| quote(ours)).collect();
                let message = format!(
                    "{count} archived rows of {} refer by {} to rows of {} that now have other values, perhaps because their keys were used again",
                    referrer.child.name,
                    columns.join(", "),
                    selected.table.name
                );
                let help = "`veilflow compare` shows those rows. Give new rows other keys, or restore into another database. If they are the archived rows and have only changed, run a flow whose source is the archive, in mode `append`";
                findings.error(None, message, help);
            }
        }
    }
    stages.editor.clear().await?;
    Ok(findings)
}

/// The numbers of a table's selected rows that meet a condition.
async fn rows_where(stages: &mut Stages<'_>, table: usize, condition: &str, budget: Budget) -> Result<RowSet> {
    let mut numbers = RowSet::new();
    let mut batches = stages.scope.tables[table].read(|_| true);
    while let Some(piece) = Piece::next(&mut batches, budget).await? {
        stages.editor.transact(TransactionStep::Begin).await?;
        stages.fill(table, piece.batches()).await?;
        numbers |= stages.numbers(table, condition).await?;
        stages.editor.transact(TransactionStep::Commit).await?;
    }
    Ok(numbers)
}
