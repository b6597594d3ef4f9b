//! Computes the rows of a subset. Sets of row ids grow to a fixed point, and each round visits only the new rows.

mod counts;
mod follow;
mod pairs;
mod remove;
mod start;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::sync::Arc;

pub use counts::{RelationshipCounts, SubsetCounts, TableCounts};
pub(crate) use follow::ids;
use follow::{FollowContext, Follower, collect_ids, slices};
use futures::{StreamExt, TryStreamExt, stream};
use pairs::PairBudget;
pub(crate) use start::all_rows;
use start::start_rows;
use tokio::sync::Semaphore;
use veilflow_connectors::{Diagnostic, LinkDirection, Result, RowFinder, RowSet};
use veilflow_planner::{Edge, Plan, RunContext, SubsetRows};

/// The number of parents whose children are counted at a time, for a relationship with a `limit`.
const PARENTS_PER_SLICE: usize = 1 << 19;

#[derive(Clone)]
pub struct Selection {
    /// The rows of each table in the plan.
    pub rows: Vec<SubsetRows>,
    pub counts: SubsetCounts,
}

impl Selection {
    pub async fn of(plan: &Plan, finder: &dyn RowFinder) -> Result<Self> {
        let RunContext { budget, temp_dir, .. } = plan.context();
        let pair_budget = PairBudget {
            bytes_left: budget.working_bytes().into(),
            run_bytes: budget.working_bytes() / 8 / budget.workers(),
            temp_dir,
        };
        let workers = budget.workers();
        let mut traversal =
            Traversal::new(plan, FollowContext { finder, pair_budget, workers, queries: Semaphore::new(workers) });
        traversal.remove().await?;
        if plan.subset.has_start() {
            traversal.seed().await?;
            traversal.grow().await?;
        } else {
            traversal.select_remaining().await?;
        }
        traversal.finish().await
    }

    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let with_orphans = self.counts.relationships.iter().filter(|counts| counts.orphans > 0);
        with_orphans.map(|counts| {
            let message = format!(
                "{}: the parent of {} of the copied rows does not exist in the source",
                counts.name, counts.orphans
            );
            Diagnostic::warning(
                message,
                "correct the source, or give the relationship `orphans: remove` or `parents: set_null`",
            )
        })
    }
}

#[derive(Default)]
struct TableState {
    removed: RowSet,
    selected: RowSet,
    /// The rows that are selected or required.
    copied: RowSet,
    /// Rows that were just removed or selected, and whose children have not been visited yet.
    new_rows: RowSet,
    /// Rows that were just required, and whose children have not been visited yet.
    new_required: RowSet,
    /// Rows that were just added to `copied`, and whose parents have not been visited yet.
    new_copied: RowSet,
    /// The indexes of the table's edges.
    to_children: Vec<usize>,
    to_parents: Vec<usize>,
}

struct EdgeState<'a> {
    edge: &'a Edge,
    down: Follower<'a>,
    up: Follower<'a>,
    /// The children that were reached through this edge, whose parents are therefore already copied.
    reached_children: RowSet,
}

struct Traversal<'a> {
    plan: &'a Plan,
    context: FollowContext<'a>,
    tables: Vec<TableState>,
    edge_states: Vec<EdgeState<'a>>,
    /// Each table's position in an order that puts parents before children, as far as cycles allow.
    ranks: Vec<usize>,
    counts: SubsetCounts,
}

fn parents_first(tables: &[TableState], edges: &[Edge]) -> Vec<usize> {
    let mut ranks = vec![0; tables.len()];
    let mut seen = vec![false; tables.len()];
    let mut next = 0..;
    let mut stack: Vec<(usize, bool)> = (0..tables.len()).map(|table| (table, false)).collect();
    while let Some((table, has_parents_ranked)) = stack.pop() {
        if has_parents_ranked {
            ranks[table] = next.next().unwrap_or(0);
        } else if !std::mem::replace(&mut seen[table], true) {
            stack.push((table, true));
            stack.extend(tables[table].to_parents.iter().filter_map(|&edge| Some((edges[edge].parent?, false))));
        }
    }
    ranks
}

impl<'a> Traversal<'a> {
    fn new(plan: &'a Plan, context: FollowContext<'a>) -> Self {
        let subset = &plan.subset;
        let mut tables: Vec<TableState> = plan.tables.iter().map(|_| TableState::default()).collect();
        let mut counts = SubsetCounts { has_start: subset.has_start(), ..SubsetCounts::default() };
        let table_counts = plan.tables.iter().zip(&subset.tables).map(|(table_plan, table_subset)| TableCounts {
            name: table_plan.table.name.to_string(),
            is_reference: table_subset.is_reference,
            ..Default::default()
        });
        counts.tables.extend(table_counts);
        let edge_state = |(index, edge): (usize, &'a Edge)| {
            tables[edge.child].to_parents.push(index);
            edge.parent.inspect(|&parent| tables[parent].to_children.push(index));
            let [child, parent] = [&edge.link.child, &edge.link.parent].map(|table| table.name.to_string());
            counts.relationships.push(RelationshipCounts {
                name: edge.label.clone(),
                child,
                parent,
                ..Default::default()
            });
            let rows = [Some(edge.child), edge.parent]
                .map(|table| table.map_or(0, |table| plan.tables[table].estimated_rows()));
            EdgeState {
                edge,
                down: Follower::new(edge, LinkDirection::Children, rows),
                up: Follower::new(edge, LinkDirection::Parents, rows),
                reached_children: RowSet::new(),
            }
        };
        let edge_states = subset.edges.iter().enumerate().map(edge_state).collect();
        Self { plan, context, ranks: parents_first(&tables, &subset.edges), tables, edge_states, counts }
    }

    /// Selects the start rows and requires the reference tables.
    async fn seed(&mut self) -> Result<()> {
        for (table, table_subset) in
            self.plan.subset.tables.iter().enumerate().filter(|(_, table_subset)| !table_subset.is_emptied)
        {
            let source_table = &self.plan.tables[table].table;
            for start in &table_subset.starts {
                let rows = start_rows(self.context.finder, source_table, start, &self.tables[table].removed).await?;
                self.counts.tables[table].started += self.select(table, rows);
            }
            if table_subset.is_reference {
                let rows = all_rows(self.context.finder, source_table, None).await? - &self.tables[table].removed;
                self.require(table, rows);
            }
        }
        Ok(())
    }

    /// Selects every row that was not removed, for a flow with no `start`. A table that is copied whole is only
    /// counted.
    async fn select_remaining(&mut self) -> Result<()> {
        let plan = self.plan;
        let finder = self.context.finder;
        for (table, state) in self.tables.iter_mut().enumerate() {
            let source_table = &plan.tables[table].table;
            let counts = &mut self.counts.tables[table];
            let sets_null =
                state.to_children.iter().chain(&state.to_parents).any(|&edge| plan.subset.edges[edge].sets_null);
            if state.removed.is_empty() && !sets_null {
                counts.selected = finder.count(source_table).await?;
            } else if !plan.subset.tables[table].is_emptied {
                state.copied = all_rows(finder, source_table, None).await? - &state.removed;
                counts.selected = state.copied.len();
            }
        }
        Ok(())
    }

    /// Returns how many of the rows were not selected before.
    fn select(&mut self, table: usize, mut rows: RowSet) -> u64 {
        rows -= &self.tables[table].selected;
        self.copy(table, rows.clone());
        let state = &mut self.tables[table];
        let count = rows.len();
        state.selected |= &rows;
        state.new_rows |= rows;
        count
    }

    /// Returns how many of the rows were not copied before.
    fn require(&mut self, table: usize, rows: RowSet) -> u64 {
        let new = self.copy(table, rows);
        self.tables[table].new_required |= &new;
        new.len()
    }

    fn copy(&mut self, table: usize, mut rows: RowSet) -> RowSet {
        let state = &mut self.tables[table];
        rows -= &state.copied;
        state.copied |= &rows;
        state.new_copied |= &rows;
        rows
    }

    /// Follows edges to children from the top down, and then edges to parents from the bottom up. In this order, most
    /// tables are visited only once, with all their new rows.
    async fn grow(&mut self) -> Result<()> {
        let mut top_down: BTreeSet<(usize, usize)> = self.ranks.iter().copied().zip(0..).collect();
        let mut bottom_up = top_down.clone();
        while let Some((toward, (_, table))) = top_down
            .pop_first()
            .map(|next| (LinkDirection::Children, next))
            .or_else(|| Some((LinkDirection::Parents, bottom_up.pop_last()?)))
        {
            for (index, reached_rows) in self.follow_edges(table, toward).await? {
                let edge = self.edge_states[index].edge;
                let reached_table =
                    if toward == LinkDirection::Children { edge.child } else { edge.parent.unwrap_or(table) };
                let (added, count) = match toward {
                    LinkDirection::Children => {
                        if edge.has_one_parent() {
                            self.edge_states[index].reached_children |=
                                reached_rows.clone() - &self.tables[reached_table].copied;
                        }
                        (self.select(reached_table, reached_rows), &mut self.counts.relationships[index].selected)
                    }
                    LinkDirection::Parents => {
                        (self.require(reached_table, reached_rows), &mut self.counts.relationships[index].required)
                    }
                };
                *count += added;
                if added > 0 {
                    top_down.insert((self.ranks[reached_table], reached_table));
                    bottom_up.insert((self.ranks[reached_table], reached_table));
                }
            }
        }
        Ok(())
    }

    /// Returns the rows that each edge reaches from a table's new rows, except removed rows.
    async fn follow_edges(&mut self, table: usize, toward: LinkDirection) -> Result<Vec<(usize, RowSet)>> {
        let state = &mut self.tables[table];
        let (new, new_required) = match toward {
            LinkDirection::Children => (take(&mut state.new_rows), take(&mut state.new_required)),
            LinkDirection::Parents => (take(&mut state.new_copied), RowSet::new()),
        };
        let tables = &self.tables;
        let context = &self.context;
        let edges =
            if toward == LinkDirection::Children { &tables[table].to_children } else { &tables[table].to_parents };
        let mut edge_states = self.edge_states.iter_mut();
        let mut skipped = 0;
        let mut traversals = Vec::new();
        for &index in edges {
            if let Some(edge_state) = edge_states.nth(index - skipped) {
                traversals.push(follow_edge(index, edge_state, toward, [&new, &new_required], tables, context));
            }
            skipped = index + 1;
        }
        stream::iter(traversals).buffered(context.workers).try_collect().await
    }

    async fn finish(mut self) -> Result<Selection> {
        let has_start = self.plan.subset.has_start();
        let mut rows: Vec<SubsetRows> = self.tables.iter().map(|_| SubsetRows::default()).collect();
        for (EdgeState { edge, up, .. }, counts) in self.edge_states.iter_mut().zip(&mut self.counts.relationships) {
            let copied = &self.tables[edge.child].copied;
            let mut kept = RowSet::new();
            let mut nulled = RowSet::new();
            match edge.parent.map(|parent| &self.tables[parent].copied) {
                None => {
                    nulled = all_rows(self.context.finder, &edge.link.child, Some(&edge.link.refers())).await? & copied
                }
                Some(parents) if edge.sets_null => {
                    up.follow(copied, &self.context, |child, parent| {
                        _ = if parents.contains(parent) { &mut kept } else { &mut nulled }.insert(child)
                    })
                    .await?;
                }
                Some(_) if has_start || edge.link.enforced || edge.removes_orphans => {}
                Some(_) => up.orphans = collect_ids(self.context.finder.orphans(&edge.link).await?).await?,
            }
            let orphans = take(&mut up.orphans);
            let orphans = if has_start { orphans & copied } else { orphans - &self.tables[edge.child].removed };
            counts.orphans = orphans.len();
            if edge.sets_null {
                let nulled = Arc::new((nulled - kept) | orphans);
                counts.nulled = nulled.len();
                let nullable = edge
                    .link
                    .child_columns
                    .iter()
                    .filter(|&&column| edge.link.child.may_be_null(column) && !nulled.is_empty());
                rows[edge.child].nulled.extend(nullable.map(|&column| (column, nulled.clone())));
            }
        }
        for ((state, rows), counts) in self.tables.into_iter().zip(&mut rows).zip(&mut self.counts.tables) {
            if has_start {
                (counts.selected, counts.required) = (state.selected.len(), state.copied.len() - state.selected.len());
            }
            counts.removed = state.removed.len();
            let is_whole = counts.removed == 0 && (!has_start || counts.is_reference);
            rows.ids = (!is_whole).then(|| Arc::new(state.copied));
            rows.separate_ids = (has_start && !counts.is_reference).then(|| Arc::new(state.selected));
        }
        Ok(Selection { rows, counts: self.counts })
    }
}

async fn follow_edge(
    index: usize,
    edge_state: &mut EdgeState<'_>,
    toward: LinkDirection,
    [new, new_required]: [&RowSet; 2],
    tables: &[TableState],
    context: &FollowContext<'_>,
) -> Result<(usize, RowSet)> {
    let edge = edge_state.edge;
    let mut reached_rows = RowSet::new();
    if toward == LinkDirection::Parents {
        let from = new - take(&mut edge_state.reached_children);
        if let Some(parent) = edge.parent.filter(|_| !edge.sets_null) {
            edge_state.up.follow(&from, context, |_, parent| _ = reached_rows.insert(parent)).await?;
            reached_rows -= &tables[parent].removed;
        }
    } else if edge.includes_children(true) {
        let from = if edge.includes_children(false) { new | new_required } else { new.clone() };
        let removed = &tables[edge.child].removed;
        let Some(limit) = edge.limit else {
            edge_state.down.follow(&from, context, |_, child| _ = reached_rows.insert(child)).await?;
            return Ok((index, reached_rows - removed));
        };
        for parents in slices(&from, PARENTS_PER_SLICE) {
            let mut child_counts = HashMap::<u64, u64>::new();
            let take_child = |parent, child| {
                if !removed.contains(child)
                    && *child_counts.entry(parent).and_modify(|count| *count += 1).or_insert(1) <= limit
                {
                    reached_rows.insert(child);
                }
            };
            edge_state.down.follow(&parents, context, take_child).await?;
        }
    }
    Ok((index, reached_rows))
}
