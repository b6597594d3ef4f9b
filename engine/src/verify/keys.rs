//! Checks a copy's unique keys and relationships by querying the copy.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use veilflow_connectors::{Batches, Link, LinkDirection, Result, RowFinder, Table};
use veilflow_planner::{Edge, Plan, TargetPlan};

use super::Verification;
use crate::subset::ids;

async fn count(batches: Batches, count_batch: impl Fn(&arrow::array::RecordBatch) -> usize) -> Result<u64> {
    batches.try_fold(0, |total, batch| std::future::ready(Ok(total + count_batch(&batch) as u64))).await
}

async fn count_orphans(finder: &dyn RowFinder, link: &Link) -> Result<u64> {
    count(finder.follow(link, LinkDirection::Parents, None, false).await?, |batch| {
        ids(batch, 1).filter(Option::is_none).count()
    })
    .await
}

pub struct KeyChecker<'a> {
    pub plan: &'a Plan,
    pub target: &'a TargetPlan,
    /// The tables of the copy, by their index in the plan.
    pub copies: HashMap<usize, Arc<Table>>,
    pub copy_finder: &'a dyn RowFinder,
    pub source_finder: &'a dyn RowFinder,
}

impl KeyChecker<'_> {
    /// Whether the target system enforces keys itself.
    fn enforces_keys(&self) -> bool {
        self.target.target.capabilities().enforces_keys
    }

    pub async fn check(&self, verification: &mut Verification) -> Result<()> {
        for index in 0..self.plan.tables.len() {
            let Some((copy, load)) = self.copies.get(&index).zip(self.target.load(index)) else { continue };
            for key in load.table.keys().filter(|key| !key.indirect) {
                let Some(columns) = copy.column_indexes(&key.columns) else { continue };
                let duplicates = match self.enforces_keys() && copy.is_unique_on(&columns) {
                    true => 0,
                    false => {
                        count(self.copy_finder.duplicates(copy, &columns).await?, |batch| batch.num_rows()).await?
                    }
                };
                verification.tables[index].keys_checked += 1;
                let difference = format!(
                    "{duplicates} values of the unique key ({}) are in more than one row",
                    key.columns.join(", ")
                );
                verification.tables[index].differences.extend((duplicates > 0).then_some(difference));
            }
        }
        for edge in &self.plan.subset.edges {
            let Some(link) = self.link_in_copy(edge) else {
                verification.unchecked.extend(edge.parent.map(|_| {
                    format!(
                        "{}: the relationship has a `when`, or one of its tables or columns is not in the copy",
                        edge.label
                    )
                }));
                continue;
            };
            let copy_orphans = if link.enforced { 0 } else { count_orphans(self.copy_finder, &link).await? };
            let source_orphans = if copy_orphans == 0 {
                0
            } else {
                count_orphans(self.source_finder, &Link { enforced: false, ..edge.link.clone() }).await?
            };
            verification.tables[edge.child].keys_checked += 1;
            let difference =
                format!("{copy_orphans} rows have no parent under {}, and {source_orphans} in the source", edge.label);
            verification.tables[edge.child].differences.extend((copy_orphans > source_orphans).then_some(difference));
        }
        Ok(())
    }

    fn link_in_copy(&self, edge: &Edge) -> Option<Link> {
        let side = |index: usize, columns: &[usize]| {
            let copy = self.copies.get(&index)?;
            let names: Vec<String> = columns
                .iter()
                .map(|&column| Some(self.target.column_name(index, column)?.into()))
                .collect::<Option<_>>()?;
            Some((copy.clone(), copy.column_indexes(&names)?, names))
        };
        let (child, child_columns, names) = side(edge.child, &edge.link.child_columns)?;
        let (parent, parent_columns, _) = side(edge.parent?, &edge.link.parent_columns)?;
        let enforced = self.enforces_keys()
            && child.foreign_keys.iter().any(|key| key.enforced && key.columns == names && key.parent == parent.name);
        edge.link.when.is_none().then_some(Link { child, child_columns, parent, parent_columns, when: None, enforced })
    }
}
