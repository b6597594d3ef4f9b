//! Runs a scheduler or an executor until the process is stopped.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use veilflow_connectors::{Environment, Error, Result};
use veilflow_udfs::Key;

use super::executor::Executor;
use super::node::Codec;

/// Messages can be large, because a subset's row ids are sent with each chunk.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;
const HEARTBEAT_SECONDS: u64 = 2;

fn startup_error(error: BallistaError) -> Error {
    Error::new(error.to_string(), "check the addresses, and that no other process has the ports")
}

/// `host` is the name by which executors reach the scheduler.
pub async fn run_scheduler(address: SocketAddr, host: Option<String>) -> Result<()> {
    let config = SchedulerConfig {
        bind_host: address.ip().to_string(),
        external_host: host.unwrap_or_else(|| address.ip().to_string()),
        bind_port: address.port(),
        override_physical_codec: Some(Arc::new(Codec::default())),
        executor_timeout_seconds: 5 * HEARTBEAT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: 15 * HEARTBEAT_SECONDS,
        finished_job_data_clean_up_interval_seconds: 60,
        finished_job_state_clean_up_interval_seconds: 60,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_client_max_message_size: MAX_MESSAGE_BYTES as _,
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(startup_error)?;
    start_server(cluster, address, config.into()).await.map_err(startup_error)
}

pub struct ExecutorOptions {
    pub scheduler_host: String,
    pub scheduler_port: u16,
    /// The address to listen on. The executor also uses the next port.
    pub listen: SocketAddr,
    /// The name by which the scheduler and the run reach the executor.
    pub host: Option<String>,
    pub threads: usize,
    pub key: Key,
    pub environment: Environment,
}

pub async fn run_executor(options: ExecutorOptions) -> Result<()> {
    let folder = tempfile::tempdir().map_err(|cause| Error::io("make a folder for receipts", &cause))?;
    let executor = Some(Arc::new(Executor::new(options.key, options.environment)));
    let config = ExecutorProcessConfig {
        bind_host: options.listen.ip().to_string(),
        external_host: options.host.or_else(|| Some(options.listen.ip().to_string())),
        port: options.listen.port(),
        grpc_port: options.listen.port().saturating_add(1),
        scheduler_host: options.scheduler_host,
        scheduler_port: options.scheduler_port,
        scheduler_connect_timeout_seconds: 60,
        vcores: options.threads,
        work_dir: Some(folder.path().display().to_string()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        override_physical_codec: Some(Arc::new(Codec { executor, ..Codec::default() })),
        // Anyone who can reach the port can submit an ordinary DataFusion plan, so plans must not be able to read
        // files.
        override_runtime_producer: Some(Arc::new(|_| {
            let runtime = RuntimeEnv::default();
            runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
            Ok(runtime.into())
        })),
        ..ExecutorProcessConfig::default()
    };
    start_executor_process(config.into()).await.map_err(startup_error)
}
