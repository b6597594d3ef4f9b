//! The targets of one run, from their staging to their commits. Each chunk is read once, and goes to them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use futures::channel::mpsc;
use futures::future::try_join_all;
use futures::{SinkExt, StreamExt, TryStreamExt};
use veilflow_connectors::{Batches, Committed, Error, Receipt, Result, Staging, failpoint};
use veilflow_planner::{Plan, TargetPlan};

use crate::resume::{self, Resume};

/// Where one table goes in one target.
#[derive(Clone)]
struct Outlet {
    staging: Arc<dyn Staging>,
    target: usize,
    load: usize,
    /// The places of its columns in the masked rows.
    columns: Vec<usize>,
}

#[derive(Default)]
pub struct Delivery {
    stagings: Vec<Arc<dyn Staging>>,
    /// By table.
    outlets: Vec<Vec<Outlet>>,
    marks: Vec<String>,
    /// By table and chunk, the receipts of chunks that all the table's targets have from an earlier run.
    pub reused: HashMap<(usize, usize), Vec<Receipt>>,
}

/// By table, by chunk, and by each of the table's targets.
pub type Receipts = Vec<Vec<Vec<Receipt>>>;

impl Delivery {
    /// If this fails, what it has prepared is still to be aborted.
    pub async fn prepare(&mut self, plan: &Plan, resume: Resume) -> Result<()> {
        for table in &plan.tables {
            self.marks.push(resume::mark(&*plan.source, table).await?);
        }
        for TargetPlan { target, work, .. } in &plan.targets {
            self.stagings.push(target.prepare(work).await?);
        }
        for (index, table) in plan.tables.iter().enumerate() {
            let outlet = |(target, target_plan): (usize, &TargetPlan)| {
                let route = target_plan.routes[index].as_ref()?;
                Some(Outlet {
                    staging: self.stagings[target].clone(),
                    target,
                    load: route.load,
                    columns: table.places(&route.columns),
                })
            };
            let outlets: Vec<Outlet> = plan.targets.iter().enumerate().filter_map(outlet).collect();
            let mut kept = Vec::new();
            for Outlet { staging, load, .. } in &outlets {
                kept.push(resume::reusable(&*plan.source, table, &**staging, *load, resume).await?);
            }
            for chunk in 0..table.chunks().len() {
                let receipts: Option<Vec<Receipt>> =
                    kept.iter().map(|by_chunk| by_chunk.get(&chunk).cloned()).collect();
                self.reused.extend(receipts.map(|receipts| ((index, chunk), receipts)));
            }
            self.outlets.push(outlets);
        }
        failpoint("prepared")
    }

    pub async fn write_chunk(&self, table: usize, chunk: usize, batches: Batches) -> Result<Vec<Receipt>> {
        let (outlets, mark) = (&self.outlets[table], &self.marks[table]);
        let write = |at: usize, batches| outlets[at].staging.write_chunk(outlets[at].load, chunk, mark, batches);
        deal(batches, outlets.iter().map(|outlet| outlet.columns.clone()).collect(), write).await
    }

    /// For each of a table's targets, what lets another process write to it.
    #[cfg(feature = "cluster")]
    pub fn handles(&self, table: usize) -> Option<Vec<String>> {
        self.outlets[table].iter().map(|outlet| outlet.staging.handle(outlet.load)).collect()
    }

    /// Takes in a chunk that another process has written.
    #[cfg(feature = "cluster")]
    pub fn adopt(&self, table: usize, chunk: usize, receipts: &[Receipt]) -> Result<()> {
        self.outlets[table].iter().zip(receipts).try_for_each(|(Outlet { staging, load, .. }, receipt)| {
            let load = *load;
            let mark = self.marks[table].clone();
            let receipt = receipt.clone();
            staging.adopt(&veilflow_connectors::Finished { load, chunk, mark, receipt })
        })
    }

    pub async fn seal(&self, table: usize) -> Result<()> {
        try_join_all(self.outlets[table].iter().map(|outlet| outlet.staging.seal(outlet.load))).await.map(drop)
    }

    /// One target's receipts, by load and by chunk.
    fn receipts_of(&self, target: usize, receipts: &Receipts) -> Vec<Vec<Receipt>> {
        let of_table = |(outlets, chunks): (&Vec<Outlet>, &Vec<Vec<Receipt>>)| {
            let place = outlets.iter().position(|outlet| outlet.target == target)?;
            Some(chunks.iter().map(|chunk_receipts| chunk_receipts[place].clone()).collect())
        };
        self.outlets.iter().zip(receipts).filter_map(of_table).collect()
    }

    /// Does all that can fail before any target commits.
    pub async fn link(&self, plan: &Plan, receipts: &Receipts) -> Result<Vec<veilflow_connectors::Concern>> {
        let mut warnings = Vec::new();
        for (target, staging) in self.stagings.iter().enumerate() {
            warnings.extend(staging.link(&*plan.source, &self.receipts_of(target, receipts)).await?);
        }
        failpoint("sealed").map(|()| warnings)
    }

    /// Commits the targets one by one, and stops at the first that fails.
    pub async fn commit(&self, receipts: &Receipts, done: &mut Vec<Committed>) -> Result<()> {
        for (target, staging) in self.stagings.iter().enumerate() {
            done.push(staging.commit(&self.receipts_of(target, receipts)).await?);
        }
        Ok(())
    }

    /// What cannot be removed now is out of sight, and the next run clears it.
    pub async fn abort(&self, committed: usize, keeps_chunks: bool) {
        for staging in &self.stagings[committed..] {
            let _ = staging.abort(keeps_chunks).await;
        }
    }
}

/// Has `write` take some columns of the batches, once for each list of them, and checks that it took all rows.
pub async fn deal<F: Future<Output = Result<Receipt>>>(
    batches: Batches,
    columns: Vec<Vec<usize>>,
    write: impl Fn(usize, Batches) -> F,
) -> Result<Vec<Receipt>> {
    let sent = Arc::new(AtomicU64::new(0));
    let count = sent.clone();
    let mut batches = batches.inspect_ok(move |batch| _ = count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed));
    let write = |at: usize, batches: Batches| {
        let columns = columns[at].clone();
        write(at, batches.map(move |batch| batch?.project(&columns).map_err(Error::internal)).boxed())
    };
    let receipts = if columns.len() == 1 {
        vec![write(0, batches.boxed()).await?]
    } else {
        let (mut senders, writes): (Vec<_>, Vec<_>) = (0..columns.len())
            .map(|at| {
                let (sender, receiver) = mpsc::channel::<RecordBatch>(0);
                (sender, write(at, receiver.map(Ok).boxed()))
            })
            .unzip();
        // The senders outlive a failure, so that no target takes it for the end of the rows.
        let send = async {
            while let Some(batch) = batches.try_next().await? {
                for sender in &mut senders {
                    // A target that has stopped gives its own reason.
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
            format!("the target took {} of the {sent} rows of a chunk", receipt.rows),
            "look for a rule or a trigger in the target that drops rows",
        )),
        None => Ok(receipts),
    }
}
