//! The physical write node, in which each partition writes its own rows. DataFusion's sink would merge them into one.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{Error, Receipt};
use veilflow_planner::{WriteNode, from_datafusion, to_datafusion};

use crate::Progress;
use crate::session::PhysicalPlan;
use crate::staging::StagedTargets;

/// Binds write nodes to the targets of one run.
#[derive(Clone)]
pub struct WritePlanner {
    pub staged_targets: Arc<StagedTargets>,
    pub progress: Arc<dyn Progress>,
}

#[async_trait]
impl ExtensionPlanner for WritePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(write), [input]) = (node.as_any().downcast_ref::<WriteNode>(), inputs) else { return Ok(None) };
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(node.schema().inner().clone()),
            Partitioning::UnknownPartitioning(input.properties().partitioning.partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        Ok(Some(Arc::new(WriteExec { input: input.clone(), table: write.table, writer: self.clone(), properties })))
    }
}

#[derive(Clone)]
struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    table: usize,
    writer: WritePlanner,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    async fn write(self, chunk: usize, rows: SendableRecordBatchStream) -> Result<RecordBatch, Error> {
        let table = self.table;
        let progress = self.writer.progress.clone();
        let batches =
            rows.map_err(from_datafusion).inspect_ok(move |batch| progress.advanced(table, batch.num_rows() as u64));
        let receipts = self.writer.staged_targets.write_chunk(table, chunk, batches.boxed()).await?;
        let json = serde_json::to_string(&receipts).map_err(Error::internal)?;
        RecordBatch::try_new(self.schema(), vec![Arc::new(StringArray::from(vec![json]))]).map_err(Error::internal)
    }
}

/// Runs one partition of a write plan.
pub async fn write_chunk(plan: PhysicalPlan, chunk: usize) -> Result<Vec<Receipt>, Error> {
    let output = plan.chunk(chunk).try_next().await?.ok_or_else(|| Error::internal("a chunk gave no receipt"))?;
    serde_json::from_str(output.column(0).as_string::<i32>().value(0)).map_err(Error::internal)
}

impl fmt::Debug for WriteExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WriteExec: table={}", self.table)
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// Each partition is one chunk, so the input must not be repartitioned.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..(*self).clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let written = self.clone().write(partition, self.input.execute(partition, context)?);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(written).map_err(to_datafusion))))
    }
}
