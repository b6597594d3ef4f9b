//! Takes away the rows that fail a filter, and again and again those that refer to a removed row.

use std::collections::BTreeSet;
use std::mem::take;

use veilflow_connectors::{Result, RowSet};

use super::Walk;
use super::follow::collect_ids;
use super::start::all_rows;

impl Walk<'_> {
    pub(super) async fn remove(&mut self) -> Result<()> {
        let plan = self.plan;
        let finder = self.context.finder;
        // Tables with newly removed rows, parents first.
        let mut pending = BTreeSet::new();
        for (table, terms) in plan.subset.tables.iter().enumerate() {
            if terms.is_emptied || !terms.filters.is_empty() {
                let fails = (!terms.is_emptied)
                    .then(|| format!("CASE WHEN ({}) THEN 1 ELSE 0 END = 0", terms.filters.join(") AND (")));
                let rows = all_rows(finder, &plan.tables[table].table, fails.as_deref()).await?;
                self.counts.tables[table].filtered = self.take_away(table, rows, &mut pending);
            }
        }
        for (index, edge) in plan.subset.edges.iter().enumerate() {
            if edge.removes_orphans && edge.parent.is_some() && !edge.link.enforced {
                let rows = collect_ids(finder.orphans(&edge.link).await?).await?;
                self.counts.relationships[index].removed += self.take_away(edge.child, rows, &mut pending);
            }
        }
        while let Some((_, table)) = pending.pop_first() {
            let new = take(&mut self.tables[table].new);
            for index in self.tables[table].to_children.clone() {
                let edge = self.routes[index].edge;
                if !edge.sets_null {
                    let rows = self.left_without_a_parent(index, table, &new).await?;
                    self.counts.relationships[index].removed += self.take_away(edge.child, rows, &mut pending);
                }
            }
        }
        Ok(())
    }

    /// Where the parent's columns are not unique, a child stays while any of its parents does.
    async fn left_without_a_parent(&mut self, edge: usize, parent: usize, new: &RowSet) -> Result<RowSet> {
        let route = &mut self.routes[edge];
        let removed = &self.tables[parent].removed;
        let (mut children, mut staying) = (RowSet::new(), RowSet::new());
        route.down.follow(new, &self.context, |_, child| _ = children.insert(child)).await?;
        if !route.edge.has_one_parent() {
            let note = |child, parent| staying.extend((!removed.contains(parent)).then_some(child));
            route.up.follow(&children, &self.context, note).await?;
        }
        Ok(children - staying)
    }

    /// Returns how many of the rows were not removed before.
    fn take_away(&mut self, table: usize, mut rows: RowSet, pending: &mut BTreeSet<(usize, usize)>) -> u64 {
        let state = &mut self.tables[table];
        rows -= &state.removed;
        pending.extend((!rows.is_empty()).then_some((self.ranks[table], table)));
        state.removed |= &rows;
        state.new |= &rows;
        rows.len()
    }
}
