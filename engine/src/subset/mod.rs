//! Works out the rows of a subset: grows sets of row ids to a fixed point, visiting only what is new in each round.

mod counts;
mod follow;
mod pairs;
mod remove;
mod start;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

pub use counts::{Counts, RelationshipCounts, TableCounts};
pub(crate) use follow::ids;
use follow::{Context, Follower, collect_ids, slices};
use futures::{StreamExt, TryStreamExt, stream};
use pairs::Room;
use start::{all_rows, start_rows};
use tokio::sync::Semaphore;
use veilflow_connectors::{Budget, Concern, Result, RowFinder, RowSet, Toward};
use veilflow_planner::{Edge, Plan, Rows};

/// Under a `limit`, the children of so many parents are counted at a time.
const COUNTED_PARENTS: usize = 1 << 19;

#[derive(Clone)]
pub struct Selection {
    /// For each table of the plan.
    pub rows: Vec<Rows>,
    pub counts: Counts,
}

impl Selection {
    pub async fn of(plan: &Plan, finder: &dyn RowFinder, budget: Budget, temp_dir: &Path) -> Result<Self> {
        let room = Room {
            bytes_left: budget.working_bytes().into(),
            run_bytes: budget.working_bytes() / 8 / budget.workers(),
            temp_dir,
        };
        let workers = budget.workers();
        let mut walk = Walk::new(plan, Context { finder, room, workers, queries: Semaphore::new(workers) });
        walk.remove().await?;
        if plan.subset.has_start() {
            walk.seed().await?;
            walk.grow().await?;
        } else {
            walk.keep_the_rest().await?;
        }
        walk.finish().await
    }

    pub fn warnings(&self) -> impl Iterator<Item = Concern> {
        let with_orphans = self.counts.relationships.iter().filter(|counts| counts.orphans > 0);
        with_orphans.map(|counts| {
            let message = format!(
                "{}: the parent of {} of the copied rows does not exist in the source",
                counts.name, counts.orphans
            );
            Concern::warning(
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
    /// Selected or required.
    copied: RowSet,
    /// Rows whose relationships have not been followed yet: new in `removed` or `selected`, new in `copied` with
    /// their children to come, and new in `copied` with their parents to come.
    new: RowSet,
    new_required: RowSet,
    new_copied: RowSet,
    /// Edges, by their indexes.
    to_children: Vec<usize>,
    to_parents: Vec<usize>,
}

struct Route<'a> {
    edge: &'a Edge,
    down: Follower<'a>,
    up: Follower<'a>,
    /// Children that came down this edge, and so have their parent already.
    arrived: RowSet,
}

struct Walk<'a> {
    plan: &'a Plan,
    context: Context<'a>,
    tables: Vec<TableState>,
    routes: Vec<Route<'a>>,
    /// Each table's place in an order that has parents before children, as far as cycles allow.
    ranks: Vec<usize>,
    counts: Counts,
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

impl<'a> Walk<'a> {
    fn new(plan: &'a Plan, context: Context<'a>) -> Self {
        let subset = &plan.subset;
        let mut tables: Vec<TableState> = plan.tables.iter().map(|_| TableState::default()).collect();
        let mut counts = Counts { has_start: subset.has_start(), ..Counts::default() };
        let table_counts = plan.tables.iter().zip(&subset.tables).map(|(table_plan, terms)| TableCounts {
            name: table_plan.table.name.to_string(),
            is_reference: terms.is_reference,
            ..Default::default()
        });
        counts.tables.extend(table_counts);
        let route = |(index, edge): (usize, &'a Edge)| {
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
            Route {
                edge,
                down: Follower::new(edge, Toward::Children, rows),
                up: Follower::new(edge, Toward::Parents, rows),
                arrived: RowSet::new(),
            }
        };
        let routes = subset.edges.iter().enumerate().map(route).collect();
        Self { plan, context, ranks: parents_first(&tables, &subset.edges), tables, routes, counts }
    }

    /// Selects the start rows and requires the reference tables.
    async fn seed(&mut self) -> Result<()> {
        for (table, terms) in self.plan.subset.tables.iter().enumerate().filter(|(_, terms)| !terms.is_emptied) {
            let source_table = &self.plan.tables[table].table;
            for start in &terms.starts {
                let rows = start_rows(self.context.finder, source_table, start, &self.tables[table].removed).await?;
                self.counts.tables[table].started += self.select(table, rows);
            }
            if terms.is_reference {
                let rows = all_rows(self.context.finder, source_table, None).await? - &self.tables[table].removed;
                self.require(table, rows);
            }
        }
        Ok(())
    }

    /// With no `start`, all that remains is selected. A table that is copied as it is needs only to be counted.
    async fn keep_the_rest(&mut self) -> Result<()> {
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
        state.new |= rows;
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

    /// Children are followed first, from the top, and then parents, from the bottom: a table is then mostly
    /// visited once, with all its new rows.
    async fn grow(&mut self) -> Result<()> {
        let mut down: BTreeSet<(usize, usize)> = self.ranks.iter().copied().zip(0..).collect();
        let mut up = down.clone();
        while let Some((toward, (_, table))) =
            down.pop_first().map(|next| (Toward::Children, next)).or_else(|| Some((Toward::Parents, up.pop_last()?)))
        {
            for (index, found) in self.follow_all(table, toward).await? {
                let edge = self.routes[index].edge;
                let reached = if toward == Toward::Children { edge.child } else { edge.parent.unwrap_or(table) };
                let added = match toward {
                    Toward::Children => {
                        if edge.has_one_parent() {
                            self.routes[index].arrived |= found.clone() - &self.tables[reached].copied;
                        }
                        (self.select(reached, found), &mut self.counts.relationships[index].selected)
                    }
                    Toward::Parents => (self.require(reached, found), &mut self.counts.relationships[index].required),
                };
                *added.1 += added.0;
                if added.0 > 0 {
                    down.insert((self.ranks[reached], reached));
                    up.insert((self.ranks[reached], reached));
                }
            }
        }
        Ok(())
    }

    /// What each edge leads to from a table's new rows, within what remains.
    async fn follow_all(&mut self, table: usize, toward: Toward) -> Result<Vec<(usize, RowSet)>> {
        let state = &mut self.tables[table];
        let (new, new_required) = match toward {
            Toward::Children => (take(&mut state.new), take(&mut state.new_required)),
            Toward::Parents => (take(&mut state.new_copied), RowSet::new()),
        };
        let tables = &self.tables;
        let context = &self.context;
        let new = &new;
        let new_required = &new_required;
        let edges = if toward == Toward::Children { &tables[table].to_children } else { &tables[table].to_parents };
        let mut routes = self.routes.iter_mut();
        let mut passed = 0;
        let mut traversals = Vec::new();
        for &index in edges {
            traversals.extend(
                routes
                    .nth(index - passed)
                    .map(|route| follow_one(index, route, toward, [new, new_required], tables, context)),
            );
            passed = index + 1;
        }
        stream::iter(traversals).buffered(context.workers).try_collect().await
    }

    async fn finish(mut self) -> Result<Selection> {
        let has_start = self.plan.subset.has_start();
        let mut rows: Vec<Rows> = self.tables.iter().map(|_| Rows::default()).collect();
        for (Route { edge, up, .. }, counts) in self.routes.iter_mut().zip(&mut self.counts.relationships) {
            let copied = &self.tables[edge.child].copied;
            let (mut kept, mut nulled) = (RowSet::new(), RowSet::new());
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
            rows.apart = (has_start && !counts.is_reference).then(|| Arc::new(state.selected));
        }
        Ok(Selection { rows, counts: self.counts })
    }
}

async fn follow_one(
    index: usize,
    route: &mut Route<'_>,
    toward: Toward,
    [new, new_required]: [&RowSet; 2],
    tables: &[TableState],
    context: &Context<'_>,
) -> Result<(usize, RowSet)> {
    let edge = route.edge;
    let mut found = RowSet::new();
    if toward == Toward::Parents {
        let from = new - take(&mut route.arrived);
        if let Some(parent) = edge.parent.filter(|_| !edge.sets_null) {
            route.up.follow(&from, context, |_, parent| _ = found.insert(parent)).await?;
            found -= &tables[parent].removed;
        }
    } else if edge.brings_children(true) {
        let from = if edge.brings_children(false) { new | new_required } else { new.clone() };
        let removed = &tables[edge.child].removed;
        let Some(limit) = edge.limit else {
            route.down.follow(&from, context, |_, child| _ = found.insert(child)).await?;
            return Ok((index, found - removed));
        };
        for parents in slices(&from, COUNTED_PARENTS) {
            let mut taken = HashMap::<u64, u64>::new();
            let take_child = |parent, child| {
                if !removed.contains(child)
                    && *taken.entry(parent).and_modify(|count| *count += 1).or_insert(1) <= limit
                {
                    found.insert(child);
                }
            };
            route.down.follow(&parents, context, take_child).await?;
        }
    }
    Ok((index, found))
}
