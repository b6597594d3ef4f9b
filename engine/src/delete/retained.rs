//! Before anything is deleted, finds the selected rows that must be kept because they descend from a changed row.

use veilflow_connectors::{Budget, Result, RowSet, TransactionStep};

use super::scope::TransactionRows;
use super::scratch::{ScratchTables, reachable};

/// Returns the numbers of the rows to keep, except those that have changed themselves.
pub async fn retained_rows(scratch: &mut ScratchTables<'_>, budget: Budget) -> Result<RowSet> {
    let scope = scratch.scope;
    // The scratch tables of `kept_parents` contain only the rows that are kept.
    let mut changed = RowSet::new();
    let mut kept = RowSet::new();
    let mut kept_parents = Vec::<usize>::new();
    for (group, is_cycle) in scope.children_first().into_iter().rev() {
        let kept_before = kept.len();
        for &table in &group {
            let is_child = kept_parents.iter().any(|&parent| scope.is_child(table, parent));
            if !is_child && !scope.has_children(table) {
                continue;
            }
            let [exists, unchanged] = scratch.existence_conditions(table);
            let mut batches = scope.tables[table].read(|_| true);
            while let Some(transaction_rows) = TransactionRows::next(&mut batches, budget).await? {
                scratch.editor.transact(TransactionStep::Begin).await?;
                scratch.fill(table, transaction_rows.batches()).await?;
                let differing = scratch.numbers(table, &format!("NOT {unchanged} AND {exists}")).await?;
                kept |= &differing;
                changed |= differing;
                kept.extend(scratch.links(&[table], &kept_parents).await?.into_iter().map(|(child, _)| child));
                scratch.editor.transact(TransactionStep::Commit).await?;
            }
        }
        if kept.len() == kept_before {
            continue;
        }
        scratch.editor.transact(TransactionStep::Begin).await?;
        if is_cycle {
            for &table in &group {
                scratch.fill(table, scope.tables[table].read(|_| true)).await?;
            }
            let links = scratch.links(&group, &group).await?;
            kept = reachable(kept, links.into_iter().map(|(child, parent)| (parent, child)).collect());
        }
        for &table in group.iter().filter(|&&table| scope.has_children(table)) {
            let wanted = kept.clone();
            scratch.fill(table, scope.tables[table].read(move |number| wanted.contains(number))).await?;
            kept_parents.push(table);
        }
        scratch.editor.transact(TransactionStep::Commit).await?;
    }
    Ok(kept - changed)
}
