//! Before a restore, finds the archived rows that would get the wrong parent, because the key of their deleted parent
//! has been reused for a new row.

use std::sync::Arc;

use veilflow_connectors::sql::name_list;
use veilflow_connectors::{Budget, Endpoint, Result, RowSet, Source, TransactionStep, equijoin_condition};
use veilflow_planner::Findings;

use super::scope::{DeleteScope, TransactionRows};
use super::scratch::ScratchTables;

/// A delete keeps the children of a changed row. So if a row differs from its archived version and its children are
/// gone, either its key was reused or it changed after the delete.
pub async fn find_reused_keys(endpoint: &dyn Endpoint, archive: &Arc<dyn Source>, budget: Budget) -> Result<Findings> {
    let mut findings = Findings::default();
    let is_origin =
        |database: &Arc<dyn Source>| archive.archive().is_some_and(|record| database.is_origin(&record.source_lineage));
    // An SQLite file that the restore is to create cannot be opened yet.
    let Some(database) = endpoint.open_source(budget).await.ok().filter(is_origin) else { return Ok(findings) };
    let (scope, _) = DeleteScope::of_selected_rows(&*database, archive, &[], budget).await;
    drop(database);
    let parents: Vec<usize> = (0..scope.tables.len()).filter(|&table| scope.has_children(table)).collect();
    if parents.is_empty() {
        return Ok(findings);
    }
    let mut scratch = ScratchTables::open(endpoint, &scope).await?;
    for parent in parents {
        let [exists, unchanged] = scratch.existence_conditions(parent);
        let differing = rows_where(&mut scratch, parent, &format!("NOT {unchanged} AND {exists}"), budget).await?;
        if differing.is_empty() {
            continue;
        }
        let selected = &scope.tables[parent];
        // A table may refer to itself, so the parents need a separate scratch table.
        let changed_parents = scratch.editor.add_stage(&selected.table, &selected.load).await?;
        scratch.editor.transact(TransactionStep::Begin).await?;
        scratch.editor.fill(&changed_parents, selected.read(move |number| differing.contains(number))).await?;
        scratch.editor.transact(TransactionStep::Commit).await?;
        for reference in &selected.references {
            let Some(child) = reference.child_index else { continue };
            let [exists, _] = scratch.existence_conditions(child);
            let pairs = reference.columns.iter().map(|(child_column, parent_column)| (child_column, parent_column));
            let refers = equijoin_condition(&scratch.names[child], "veilflow_p", pairs);
            let condition =
                format!("NOT {exists} AND EXISTS (SELECT 1 FROM {changed_parents} veilflow_p WHERE {refers})");
            let count = rows_where(&mut scratch, child, &condition, budget).await?.len();
            if count > 0 {
                let message = format!(
                    "{count} archived rows of {} refer by {} to rows of {} that now have different values, \
                     perhaps because their keys were used again",
                    reference.child.name,
                    name_list(reference.columns.iter().map(|(child_column, _)| child_column)),
                    selected.table.name
                );
                let help = "`veilflow compare` shows those rows. Give the new rows different keys, or restore into \
                    another database. If they are the archived rows and have only changed, run a flow whose \
                    source is the archive, in mode `append`";
                findings.error(None, message, help);
            }
        }
    }
    scratch.editor.clear().await?;
    Ok(findings)
}

/// Returns the numbers of a table's selected rows that meet a condition.
async fn rows_where(scratch: &mut ScratchTables<'_>, table: usize, condition: &str, budget: Budget) -> Result<RowSet> {
    let mut numbers = RowSet::new();
    let mut batches = scratch.scope.tables[table].read(|_| true);
    while let Some(transaction_rows) = TransactionRows::next(&mut batches, budget).await? {
        scratch.editor.transact(TransactionStep::Begin).await?;
        scratch.fill(table, transaction_rows.batches()).await?;
        numbers |= scratch.numbers(table, condition).await?;
        scratch.editor.transact(TransactionStep::Commit).await?;
    }
    Ok(numbers)
}
