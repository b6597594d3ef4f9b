//! Follows one relationship in one direction: by look-ups while those cost less, and then by a scan of it.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use veilflow_connectors::{Batches, Error, Result, RowFinder, RowSet, Toward};
use veilflow_planner::Edge;

use super::pairs::{Pairs, Room};

/// Ids in one query.
const SLICE: usize = 1 << 17;

/// Costs, in the time that a scan takes to pass over one row.
const OF_A_QUERY: u64 = 3000;
const OF_A_LOOK_UP: u64 = 20;
const OF_A_PAIR: u64 = 8;

pub struct Context<'a> {
    pub finder: &'a dyn RowFinder,
    pub room: Room<'a>,
    pub workers: usize,
    /// A permit for each query that may be under way, as each takes a connection.
    pub queries: Semaphore,
}

pub struct Follower<'a> {
    edge: &'a Edge,
    toward: Toward,
    /// Estimated rows of the child and of the parent.
    rows: [u64; 2],
    /// What its look-ups have cost.
    spent: u64,
    has_followed: bool,
    all: Option<Pairs>,
    /// Toward parents: rows met so far whose parent does not exist.
    pub orphans: RowSet,
}

pub fn ids(batch: &RecordBatch, column: usize) -> impl Iterator<Item = Option<u64>> {
    batch.column(column).as_primitive::<Int64Type>().iter().map(|id| id.map(|id| id as u64))
}

/// The ids in the first column.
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
    pub fn new(edge: &'a Edge, toward: Toward, rows: [u64; 2]) -> Self {
        Self { edge, toward, rows, spent: 0, has_followed: false, all: None, orphans: RowSet::new() }
    }

    /// Visits each row of `from` with each row that it leads to. Under a `limit`, a parent's children come in key order.
    pub async fn follow(
        &mut self,
        from: &RowSet,
        context: &Context<'_>,
        mut visit: impl FnMut(u64, u64),
    ) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let link = &self.edge.link;
        let toward = self.toward;
        let in_key_order = self.edge.limit.is_some() && toward == Toward::Children;
        let query = |among: Option<RowSet>| {
            let opened = stream::once(async move {
                let permit = context.queries.acquire().await.map_err(Error::internal)?;
                let batches = context.finder.follow(link, toward, among.as_ref(), in_key_order).await?;
                Ok::<_, Error>(batches.inspect(move |_| _ = &permit))
            });
            opened.try_flatten().boxed()
        };
        let has_followed = std::mem::replace(&mut self.has_followed, true);
        if self.all.is_none() {
            let looks_up = self.may_look_up(from.len(), context).await?;
            // Outside a cycle, most relationships are followed once, so a first scan is not worth keeping.
            if looks_up || !has_followed {
                let mut batches = match looks_up {
                    true => stream::iter(slices(from, SLICE))
                        .map(Some)
                        .map(query)
                        .flatten_unordered(context.workers)
                        .boxed(),
                    false => query(None),
                };
                while let Some(batch) = batches.try_next().await? {
                    let pairs = self.pairs(&batch).filter(|(near_row, _)| looks_up || from.contains(*near_row));
                    pairs.for_each(|(near_row, other)| visit(near_row, other));
                }
                return Ok(());
            }
            let mut all = Pairs::default();
            let mut batches = query(None);
            while let Some(batch) = batches.try_next().await? {
                self.pairs(&batch).try_for_each(|(near_row, other)| all.push(near_row, other, &context.room))?;
            }
            all.close_run(&context.room)?;
            self.all = Some(all);
        }
        self.all.iter_mut().try_for_each(|all| all.visit(from, &mut visit))
    }

    /// Look-ups go on until they have cost as much as one scan would, so the total is a small multiple of the best.
    async fn may_look_up(&mut self, count: u64, context: &Context<'_>) -> Result<bool> {
        let link = &self.edge.link;
        let [children, parents] = self.rows;
        let (near, far, far_columns, far_rows, pairs) = match self.toward {
            Toward::Children => {
                (&link.parent, &link.child, &link.child_columns, children, count * (children / parents.max(1)).max(1))
            }
            Toward::Parents => (&link.child, &link.parent, &link.parent_columns, parents, count),
        };
        let is_indexed = far.has_index_on(far_columns) && context.finder.looks_up(far).await?;
        let cost =
            pairs * OF_A_LOOK_UP + count.div_ceil(SLICE as u64) * (OF_A_QUERY + if is_indexed { 0 } else { far_rows });
        let is_cheaper = self.spent + cost < OF_A_QUERY + parents + children * OF_A_PAIR;
        self.spent += if is_cheaper { cost } else { 0 };
        Ok(is_cheaper && context.finder.looks_up(near).await?)
    }

    fn pairs(&mut self, batch: &RecordBatch) -> impl Iterator<Item = (u64, u64)> {
        ids(batch, 0).zip(ids(batch, 1)).filter_map(|(near_row, other)| {
            self.orphans.extend(near_row.filter(|_| other.is_none()));
            near_row.zip(other)
        })
    }
}
