//! Stages and commits all the targets of a run. Each chunk is read once, and written to every target.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use futures::channel::mpsc;
use futures::future::try_join_all;
use futures::{SinkExt, StreamExt, TryStreamExt};
use veilflow_connectors::{Batches, CommitOutcome, Error, Receipt, Result, Staging, failpoint};
use veilflow_planner::{Plan, TargetPlan};

use crate::resume::{self, Resume};

/// The destination of one table in one target.
#[derive(Clone)]
struct Destination {
    staging: Arc<dyn Staging>,
    target: usize,
    load: usize,
    /// The indexes, in the masked batches, of the columns that this target receives.
    columns: Vec<usize>,
}

#[derive(Default)]
pub struct StagedTargets {
    stagings: Vec<Arc<dyn Staging>>,
    /// The destinations of each table.
    destinations: Vec<Vec<Destination>>,
    /// The state of each table in the source. It is stored with every chunk, for `--resume`.
    marks: Vec<String>,
    /// The receipts of the chunks that an earlier run wrote to all of a table's targets, by table and chunk.
    pub reused: HashMap<(usize, usize), Vec<Receipt>>,
}

/// Receipts indexed by table, then by chunk, then by the table's targets.
pub type Receipts = Vec<Vec<Vec<Receipt>>>;

impl StagedTargets {
    /// Creates the staging areas. If this fails, the caller must still call [`Self::abort`].
    pub async fn prepare(&mut self, plan: &Plan, resume: Resume) -> Result<()> {
        for table in &plan.tables {
            self.marks.push(resume::mark(&*plan.source, table).await?);
        }
        for TargetPlan { target, work, .. } in &plan.targets {
            self.stagings.push(target.prepare(work).await?);
        }
        for (index, table) in plan.tables.iter().enumerate() {
            let destination = |(target, target_plan): (usize, &TargetPlan)| {
                let route = target_plan.routes[index].as_ref()?;
                Some(Destination {
                    staging: self.stagings[target].clone(),
                    target,
                    load: route.load,
                    columns: table.output_positions(&route.columns),
                })
            };
            let destinations: Vec<Destination> = plan.targets.iter().enumerate().filter_map(destination).collect();
            let mut reusable = Vec::new();
            for Destination { staging, load, .. } in &destinations {
                reusable.push(resume::reusable_chunks(&*plan.source, table, &**staging, *load, resume).await?);
            }
            for chunk in 0..table.chunks().len() {
                let receipts: Option<Vec<Receipt>> =
                    reusable.iter().map(|by_chunk| by_chunk.get(&chunk).cloned()).collect();
                self.reused.extend(receipts.map(|receipts| ((index, chunk), receipts)));
            }
            self.destinations.push(destinations);
        }
        failpoint("prepared")
    }

    pub async fn write_chunk(&self, table: usize, chunk: usize, batches: Batches) -> Result<Vec<Receipt>> {
        let destinations = &self.destinations[table];
        let mark = &self.marks[table];
        let write = |index: usize, batches| {
            destinations[index].staging.write_chunk(destinations[index].load, chunk, mark, batches)
        };
        fan_out(batches, destinations.iter().map(|destination| destination.columns.clone()).collect(), write).await
    }

    /// Returns the handles that let another process write a table, one for each of the table's targets.
    #[cfg(feature = "cluster")]
    pub fn handles(&self, table: usize) -> Option<Vec<String>> {
        self.destinations[table].iter().map(|destination| destination.staging.handle(destination.load)).collect()
    }

    /// Records a chunk that another process has written.
    #[cfg(feature = "cluster")]
    pub fn adopt(&self, table: usize, chunk: usize, receipts: &[Receipt]) -> Result<()> {
        self.destinations[table].iter().zip(receipts).try_for_each(|(Destination { staging, load, .. }, receipt)| {
            let load = *load;
            let mark = self.marks[table].clone();
            let receipt = receipt.clone();
            staging.adopt(&veilflow_connectors::FinishedChunk { load, chunk, mark, receipt })
        })
    }

    pub async fn seal(&self, table: usize) -> Result<()> {
        try_join_all(self.destinations[table].iter().map(|destination| destination.staging.seal(destination.load)))
            .await
            .map(drop)
    }

    /// Returns one target's receipts, by load and then by chunk.
    fn receipts_of(&self, target: usize, receipts: &Receipts) -> Vec<Vec<Receipt>> {
        let table_receipts = |(destinations, chunks): (&Vec<Destination>, &Vec<Vec<Receipt>>)| {
            let position = destinations.iter().position(|destination| destination.target == target)?;
            Some(chunks.iter().map(|chunk_receipts| chunk_receipts[position].clone()).collect())
        };
        self.destinations.iter().zip(receipts).filter_map(table_receipts).collect()
    }

    /// Checks the foreign keys in every target, so that whatever can fail does so before the first commit.
    pub async fn link(&self, plan: &Plan, receipts: &Receipts) -> Result<Vec<veilflow_connectors::Diagnostic>> {
        let mut warnings = Vec::new();
        for (target, staging) in self.stagings.iter().enumerate() {
            warnings.extend(staging.link(&*plan.source, &self.receipts_of(target, receipts)).await?);
        }
        failpoint("sealed").map(|()| warnings)
    }

    /// Commits the targets one by one, and stops at the first that fails.
    pub async fn commit(&self, receipts: &Receipts, done: &mut Vec<CommitOutcome>) -> Result<()> {
        for (target, staging) in self.stagings.iter().enumerate() {
            done.push(staging.commit(&self.receipts_of(target, receipts)).await?);
        }
        Ok(())
    }

    /// Aborts the targets that have not committed. Errors are ignored, because leftovers are hidden from users and the
    /// next run clears them.
    pub async fn abort(&self, committed: usize, keeps_chunks: bool) {
        for staging in &self.stagings[committed..] {
            let _ = staging.abort(keeps_chunks).await;
        }
    }
}

/// Calls `write` once for each projection of the batches, and checks that every call wrote all the rows.
pub async fn fan_out<F: Future<Output = Result<Receipt>>>(
    batches: Batches,
    projections: Vec<Vec<usize>>,
    write: impl Fn(usize, Batches) -> F,
) -> Result<Vec<Receipt>> {
    let sent = Arc::new(AtomicU64::new(0));
    let count = sent.clone();
    let mut batches = batches.inspect_ok(move |batch| _ = count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed));
    let write = |index: usize, batches: Batches| {
        let columns = projections[index].clone();
        write(index, batches.map(move |batch| batch?.project(&columns).map_err(Error::internal)).boxed())
    };
    let receipts = if projections.len() == 1 {
        vec![write(0, batches.boxed()).await?]
    } else {
        let (mut senders, writes): (Vec<_>, Vec<_>) = (0..projections.len())
            .map(|index| {
                let (sender, receiver) = mpsc::channel::<RecordBatch>(0);
                (sender, write(index, receiver.map(Ok).boxed()))
            })
            .unzip();
        // The senders outlive a read error, so that no target mistakes the error for the end of the rows.
        let send = async {
            while let Some(batch) = batches.try_next().await? {
                for sender in &mut senders {
                    // If a target has stopped, its own future returns the error.
                    let _ = sender.feed(batch.clone()).await;
                }
            }
            senders.clear();
            Ok(())
        };
        futures::try_join!(send, try_join_all(writes))?.1
    };
    let sent = sent.load(Ordering::Relaxed);
    match receipts.iter().find(|receipt| receipt.rows != sent) {
        Some(receipt) => Err(Error::new(
            format!("the target stored {} of the {sent} rows in a chunk", receipt.rows),
            "look for a rule or a trigger in the target that drops rows",
        )),
        None => Ok(receipts),
    }
}
