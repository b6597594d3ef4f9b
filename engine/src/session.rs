//! Turns the planner's logical plans into physical plans.

use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{Batches, Chunk, Result, Scan, Source};
use veilflow_planner::from_datafusion;

/// The plans are already in their final shape, and an optimiser would only regroup the chunks.
static SESSION: LazyLock<SessionState> =
    LazyLock::new(|| SessionStateBuilder::new().with_physical_optimizer_rules(Vec::new()).build());

/// A physical plan with one partition for each chunk.
#[derive(Clone)]
pub struct PhysicalPlan(Arc<dyn ExecutionPlan>);

impl PhysicalPlan {
    pub async fn new(logical: datafusion::common::Result<LogicalPlan>) -> Result<Self> {
        Self::with_extensions(logical, Vec::new()).await
    }

    pub async fn with_extensions(
        logical: datafusion::common::Result<LogicalPlan>,
        extensions: Vec<Arc<dyn ExtensionPlanner + Send + Sync>>,
    ) -> Result<Self> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(extensions);
        async { planner.create_physical_plan(&logical?, &*SESSION).await }.await.map(Self).map_err(from_datafusion)
    }

    pub fn chunks(&self) -> impl Iterator<Item = Batches> {
        (0..self.0.properties().partitioning.partition_count()).map(|chunk| self.chunk(chunk))
    }

    pub fn chunk(&self, chunk: usize) -> Batches {
        stream::once(std::future::ready(self.0.execute(chunk, SESSION.task_ctx())))
            .try_flatten()
            .map_err(from_datafusion)
            .boxed()
    }
}

/// Reads a chunk. The chunk is not opened until the stream is first polled.
pub fn read_chunk(source: &Arc<dyn Source>, scan: &Scan, chunk: &Chunk) -> Batches {
    let source = source.clone();
    let scan = scan.clone();
    let chunk = chunk.clone();
    stream::once(async move { source.read(&scan, &chunk).await }).try_flatten().boxed()
}
