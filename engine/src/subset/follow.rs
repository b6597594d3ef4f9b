//! Follows one relationship in one direction: with look-ups while they are cheaper, and then with a full scan.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use veilflow_connectors::{Batches, Error, LinkDirection, Result, RowFinder, RowSet};
use veilflow_planner::Edge;

use super::pairs::{PairBudget, Pairs};

/// The most ids in one look-up query.
const MAX_IDS_PER_QUERY: usize = 1 << 17;

/// Costs, in units of the time that a scan spends on one row.
const QUERY_COST: u64 = 3000;
const LOOK_UP_COST: u64 = 20;
const PAIR_COST: u64 = 8;

pub struct FollowContext<'a> {
    pub finder: &'a dyn RowFinder,
    pub pair_budget: PairBudget<'a>,
    pub workers: usize,
    /// Limits the number of concurrent queries, because each needs a connection.
    pub queries: Semaphore,
}

pub struct Follower<'a> {
    edge: &'a Edge,
    toward: LinkDirection,
    /// The estimated row counts of the child and the parent.
    rows: [u64; 2],
    /// The total cost of the look-ups so far.
    look_up_cost: u64,
    has_followed: bool,
    /// All the pairs of the relationship, once a full scan has been cached.
    cache: Option<Pairs>,
    /// The rows found so far whose parent does not exist. It is filled only when following toward parents.
    pub orphans: RowSet,
}

pub fn ids(batch: &RecordBatch, column: usize) -> impl Iterator<Item = Option<u64>> {
    batch.column(column).as_primitive::<Int64Type>().iter().map(|id| id.map(|id| id as u64))
}

/// Collects the row ids in the first column.
pub async fn collect_ids(mut batches: Batches) -> Result<RowSet> {
    let mut rows = RowSet::new();
    while let Some(batch) = batches.try_next().await? {
        rows.extend(ids(&batch, 0).flatten());
    }
    Ok(rows)
}

pub fn slices(rows: &RowSet, size: usize) -> impl Iterator<Item = RowSet> {
    let mut rest = rows.iter();
    std::iter::from_fn(move || {
        RowSet::from_sorted_iter(rest.by_ref().take(size)).ok().filter(|slice| !slice.is_empty())
    })
}

impl<'a> Follower<'a> {
    pub fn new(edge: &'a Edge, toward: LinkDirection, rows: [u64; 2]) -> Self {
        Self { edge, toward, rows, look_up_cost: 0, has_followed: false, cache: None, orphans: RowSet::new() }
    }

    /// Calls `visit` with each row of `from` and each of its related rows. With a `limit`, a parent's children are
    /// visited in key order.
    pub async fn follow(
        &mut self,
        from: &RowSet,
        context: &FollowContext<'_>,
        mut visit: impl FnMut(u64, u64),
    ) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let link = &self.edge.link;
        let toward = self.toward;
        let in_key_order = self.edge.limit.is_some() && toward == LinkDirection::Children;
        let query = |among: Option<RowSet>| {
            let opened = stream::once(async move {
                let permit = context.queries.acquire().await.map_err(Error::internal)?;
                let batches = context.finder.follow(link, toward, among.as_ref(), in_key_order).await?;
                Ok::<_, Error>(batches.inspect(move |_| _ = &permit))
            });
            opened.try_flatten().boxed()
        };
        let has_followed = std::mem::replace(&mut self.has_followed, true);
        if self.cache.is_none() {
            let looks_up = self.may_look_up(from.len(), context).await?;
            // Outside a cycle, most relationships are followed only once, so the first scan is not worth caching.
            if looks_up || !has_followed {
                let mut batches = match looks_up {
                    true => stream::iter(slices(from, MAX_IDS_PER_QUERY))
                        .map(Some)
                        .map(query)
                        .flatten_unordered(context.workers)
                        .boxed(),
                    false => query(None),
                };
                while let Some(batch) = batches.try_next().await? {
                    let pairs = self.pairs(&batch).filter(|(from_row, _)| looks_up || from.contains(*from_row));
                    pairs.for_each(|(from_row, to_row)| visit(from_row, to_row));
                }
                return Ok(());
            }
            let mut cache = Pairs::default();
            let mut batches = query(None);
            while let Some(batch) = batches.try_next().await? {
                self.pairs(&batch)
                    .try_for_each(|(from_row, to_row)| cache.push(from_row, to_row, &context.pair_budget))?;
            }
            cache.close_run(&context.pair_budget)?;
            self.cache = Some(cache);
        }
        self.cache.iter_mut().try_for_each(|cache| cache.visit(from, &mut visit))
    }

    /// Allows look-ups until they have cost as much as one scan, so the total cost is a small multiple of the optimum.
    async fn may_look_up(&mut self, count: u64, context: &FollowContext<'_>) -> Result<bool> {
        let link = &self.edge.link;
        let [children, parents] = self.rows;
        let (from_table, to_table, to_columns, to_rows, pairs) = match self.toward {
            LinkDirection::Children => {
                (&link.parent, &link.child, &link.child_columns, children, count * (children / parents.max(1)).max(1))
            }
            LinkDirection::Parents => (&link.child, &link.parent, &link.parent_columns, parents, count),
        };
        let is_indexed = to_table.has_index_on(to_columns) && context.finder.supports_id_lookup(to_table).await?;
        let cost = pairs * LOOK_UP_COST
            + count.div_ceil(MAX_IDS_PER_QUERY as u64) * (QUERY_COST + if is_indexed { 0 } else { to_rows });
        let is_cheaper = self.look_up_cost + cost < QUERY_COST + parents + children * PAIR_COST;
        self.look_up_cost += if is_cheaper { cost } else { 0 };
        Ok(is_cheaper && context.finder.supports_id_lookup(from_table).await?)
    }

    fn pairs(&mut self, batch: &RecordBatch) -> impl Iterator<Item = (u64, u64)> {
        ids(batch, 0).zip(ids(batch, 1)).filter_map(|(from_row, to_row)| {
            self.orphans.extend(from_row.filter(|_| to_row.is_none()));
            from_row.zip(to_row)
        })
    }
}
