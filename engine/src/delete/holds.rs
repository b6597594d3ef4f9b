//! Before anything is deleted, finds the selected rows that stay with a changed one: its children, and theirs.

use veilflow_connectors::{Budget, Result, RowSet, TransactionStep};

use super::scope::Piece;
use super::stages::{Stages, reach};

/// Returns the numbers of those that have not changed themselves.
pub async fn held_by_changes(stages: &mut Stages<'_>, budget: Budget) -> Result<RowSet> {
    let scope = stages.scope;
    // The stages of the `holders` have just their rows that stay.
    let mut changed = RowSet::new();
    let mut staying = RowSet::new();
    let mut holders = Vec::<usize>::new();
    for (group, is_cycle) in scope.children_first().into_iter().rev() {
        let before = staying.len();
        for &table in &group {
            let is_child = holders.iter().any(|&parent| scope.is_child(table, parent));
            if !is_child && !scope.has_children(table) {
                continue;
            }
            let [found, unchanged] = stages.found(table);
            let mut batches = scope.tables[table].read(|_| true);
            while let Some(piece) = Piece::next(&mut batches, budget).await? {
                stages.editor.transact(TransactionStep::Begin).await?;
                stages.fill(table, piece.batches()).await?;
                let differing = stages.numbers(table, &format!("NOT {unchanged} AND {found}")).await?;
                (staying, changed) = (staying | &differing, changed | differing);
                staying.extend(stages.links(&[table], &holders).await?.into_iter().map(|(child, _)| child));
                stages.editor.transact(TransactionStep::Commit).await?;
            }
        }
        if staying.len() == before {
            continue;
        }
        stages.editor.transact(TransactionStep::Begin).await?;
        if is_cycle {
            for &table in &group {
                stages.fill(table, scope.tables[table].read(|_| true)).await?;
            }
            let links = stages.links(&group, &group).await?;
            staying = reach(staying, links.into_iter().map(|(child, parent)| (parent, child)).collect());
        }
        for &table in group.iter().filter(|&&table| scope.has_children(table)) {
            let wanted = staying.clone();
            stages.fill(table, scope.tables[table].read(move |number| wanted.contains(number))).await?;
            holders.push(table);
        }
        stages.editor.transact(TransactionStep::Commit).await?;
    }
    Ok(staying - changed)
}
