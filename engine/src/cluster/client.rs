//! The client side of a cluster run: submits each chunk to the scheduler, and records its receipts.

use std::sync::Arc;

use arrow::array::AsArray;
use async_trait::async_trait;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use veilflow_connectors::{Error, Receipt, Result, run_id};
use veilflow_planner::Plan;

use super::RemoteWriter;
use super::node::{ChunkExec, Codec};
use super::processes::MAX_MESSAGE_BYTES;
use super::ticket::{PackedRows, RunSpec, TableAssignment, Ticket, table_fingerprint};
use crate::write::WritePlanner;

struct Client {
    url: String,
    id: String,
    config: SessionConfig,
    /// One ticket for each table.
    tickets: Vec<Ticket>,
    writer: WritePlanner,
}

pub(crate) async fn connect(url: &str, plan: &Plan, writer: &WritePlanner) -> Result<Arc<dyn RemoteWriter>> {
    let key = &plan.context().key;
    let folder = &plan.flow().environment().folder;
    let run = RunSpec {
        id: run_id()?,
        version: env!("CARGO_PKG_VERSION").into(),
        flow: plan.flow().text().into(),
        folder: std::path::absolute(std::path::Path::new(".").join(folder)).map_err(Error::internal)?,
        snapshot_handle: plan.source.snapshot_handle(),
        budget: plan.context().budget,
        depth: plan.goal.depth,
    };
    let mut tickets = Vec::new();
    for (table, table_plan) in plan.tables.iter().enumerate() {
        let outline = table_fingerprint(plan, table).await?;
        let name = &table_plan.table.name;
        // A source that cannot describe its state gives a different fingerprint each time.
        if outline != table_fingerprint(plan, table).await? {
            let message = format!("executors cannot read {name} at the run's snapshot");
            return Err(Error::new(message, "a cluster reads PostgreSQL, SQLite and files; run without `--cluster`"));
        }
        let handles = writer.staged_targets.handles(table).ok_or_else(|| {
            let help =
                "a cluster writes to PostgreSQL, and creates or replaces folders of files; run without `--cluster`";
            Error::new(format!("executors cannot write {name} to this target"), help)
        })?;
        let chunks = table_plan.chunks().to_vec();
        let rows = PackedRows::new(&table_plan.rows());
        tickets.push(Ticket::new(&TableAssignment { run: run.clone(), table, outline, chunks, rows, handles }, key)?);
    }
    let address = url.split_once("://").map_or(url, |(_, address)| address).trim_end_matches('/');
    tokio::net::TcpStream::connect(address).await.map_err(|cause| {
        let help = "check the address in `--cluster`, and that the scheduler is running";
        Error::new(format!("cannot connect to the scheduler at {address}: {cause}"), help)
    })?;
    let config = SessionConfig::new_with_ballista()
        .with_ballista_adaptive_query_planner(false)
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES);
    let url = format!("http://{address}");
    Ok(Arc::new(Client { url, id: run.id, config, tickets, writer: writer.clone() }))
}

#[async_trait]
impl RemoteWriter for Client {
    async fn write_chunk(&self, table: usize, chunk: usize) -> Result<Vec<Receipt>> {
        let Self { url, id, config, .. } = self;
        let codec = Codec::default();
        let plan = Arc::new(ChunkExec::new(self.tickets[table].clone(), chunk, None));
        let submit = async {
            let url = url.clone();
            let id = id.clone();
            let settings = config.ballista_config();
            let rows = execute_physical_plan::<PhysicalPlanNode>(url, &settings, plan, &codec, id, config.clone());
            rows.await?.try_collect::<Vec<_>>().await
        };
        let batches = submit.await.map_err(|cause| {
            let help = "check that the scheduler is up, and has an executor";
            Error::new(format!("the cluster at {url} did not run a chunk: {}", cause.message()), help).transient()
        })?;
        let json =
            batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten().next().unwrap_or_default();
        let receipts = serde_json::from_str::<Result<Vec<Receipt>>>(json).map_err(Error::internal)??;
        self.writer.staged_targets.adopt(table, chunk, &receipts)?;
        self.writer.progress.advanced(table, receipts.first().map_or(0, |receipt| receipt.rows));
        Ok(receipts)
    }
}
