//! Removes the rows that fail a filter and, transitively, the rows that refer to a removed row.

use std::collections::BTreeSet;
use std::mem::take;

use veilflow_connectors::{Result, RowSet};

use super::Traversal;
use super::follow::collect_ids;
use super::start::all_rows;

impl Traversal<'_> {
    pub(super) async fn remove(&mut self) -> Result<()> {
        let plan = self.plan;
        let finder = self.context.finder;
        // Tables with newly removed rows, parents first.
        let mut pending = BTreeSet::new();
        for (table, table_subset) in plan.subset.tables.iter().enumerate() {
            if table_subset.is_emptied || !table_subset.filters.is_empty() {
                let fails_filter = (!table_subset.is_emptied)
                    .then(|| format!("CASE WHEN ({}) THEN 1 ELSE 0 END = 0", table_subset.filters.join(") AND (")));
                let rows = all_rows(finder, &plan.tables[table].table, fails_filter.as_deref()).await?;
                self.counts.tables[table].filtered = self.mark_removed(table, rows, &mut pending);
            }
        }
        for (index, edge) in plan.subset.edges.iter().enumerate() {
            if edge.removes_orphans && edge.parent.is_some() && !edge.link.enforced {
                let rows = collect_ids(finder.orphans(&edge.link).await?).await?;
                self.counts.relationships[index].removed += self.mark_removed(edge.child, rows, &mut pending);
            }
        }
        while let Some((_, table)) = pending.pop_first() {
            let new = take(&mut self.tables[table].new_rows);
            for index in self.tables[table].to_children.clone() {
                let edge = self.edge_states[index].edge;
                if !edge.sets_null {
                    let rows = self.orphaned_children(index, table, &new).await?;
                    self.counts.relationships[index].removed += self.mark_removed(edge.child, rows, &mut pending);
                }
            }
        }
        Ok(())
    }

    /// Returns the children that have lost their parent. If the parent's columns are not unique, a child is kept while
    /// any of its parents is kept.
    async fn orphaned_children(&mut self, edge: usize, parent: usize, new: &RowSet) -> Result<RowSet> {
        let edge_state = &mut self.edge_states[edge];
        let removed = &self.tables[parent].removed;
        let mut children = RowSet::new();
        let mut kept = RowSet::new();
        edge_state.down.follow(new, &self.context, |_, child| _ = children.insert(child)).await?;
        if !edge_state.edge.has_one_parent() {
            let keep_child = |child, parent| kept.extend((!removed.contains(parent)).then_some(child));
            edge_state.up.follow(&children, &self.context, keep_child).await?;
        }
        Ok(children - kept)
    }

    /// Returns how many of the rows were not removed before.
    fn mark_removed(&mut self, table: usize, mut rows: RowSet, pending: &mut BTreeSet<(usize, usize)>) -> u64 {
        let state = &mut self.tables[table];
        rows -= &state.removed;
        pending.extend((!rows.is_empty()).then_some((self.ranks[table], table)));
        state.removed |= &rows;
        state.new_rows |= &rows;
        rows.len()
    }
}
