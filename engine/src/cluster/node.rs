//! The physical plan node for one chunk, and the codec that sends it through Ballista.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::executor::Executor;
use super::ticket::Ticket;

/// The prefix of an encoded `ChunkExec`. No protobuf message starts with a zero byte.
const MAGIC: &[u8] = b"\0veilflow";

/// Returns one row, which has the chunk's receipts or its error as JSON.
#[derive(Clone)]
pub struct ChunkExec {
    ticket: Ticket,
    chunk: usize,
    /// `None` outside an executor.
    executor: Option<Arc<Executor>>,
    properties: Arc<PlanProperties>,
}

impl ChunkExec {
    pub fn new(ticket: Ticket, chunk: usize, executor: Option<Arc<Executor>>) -> Self {
        let schema = Schema::new(vec![Field::new("outcome", DataType::Utf8, false)]);
        let equivalences = EquivalenceProperties::new(schema.into());
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Final, Boundedness::Bounded).into();
        Self { ticket, chunk, executor, properties }
    }
}

impl fmt::Debug for ChunkExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ChunkExec: chunk={}", self.chunk)
    }
}

impl DisplayAs for ChunkExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for ChunkExec {
    fn name(&self) -> &str {
        "ChunkExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { ticket, chunk, executor, .. } = self.clone();
        let schema = self.schema();
        let executor = executor.ok_or_else(|| internal_datafusion_err!("only an executor writes chunks"))?;
        let outcome = async move {
            let json = serde_json::json!(executor.write_chunk(ticket, chunk).await).to_string();
            Ok(RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(vec![json]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(outcome))))
    }
}

#[derive(Default)]
pub struct Codec {
    pub executor: Option<Arc<Executor>>,
    pub fallback: BallistaPhysicalExtensionCodec,
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(json) = bytes.strip_prefix(MAGIC) else {
            return self.fallback.try_decode(bytes, inputs, context, converter);
        };
        let (ticket, chunk) = serde_json::from_slice(json).map_err(|cause| DataFusionError::External(cause.into()))?;
        Ok(Arc::new(ChunkExec::new(ticket, chunk, self.executor.clone())))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(chunk_exec) = node.downcast_ref::<ChunkExec>() else {
            return self.fallback.try_encode(node, bytes, converter);
        };
        bytes.extend_from_slice(MAGIC);
        serde_json::to_writer(bytes, &(&chunk_exec.ticket, chunk_exec.chunk))
            .map_err(|cause| DataFusionError::External(cause.into()))
    }
}
