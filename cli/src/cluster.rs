//! The `cluster scheduler` and `cluster executor` commands.

use std::net::SocketAddr;

use clap::Subcommand;

use crate::args::EngineArgs;
use crate::output::Failure;

#[derive(Subcommand)]
pub enum Process {
    /// Start a scheduler, which distributes each run's chunks to the executors
    Scheduler {
        /// The address to listen on
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        /// The host name that other machines use to reach this one [default: the address in --listen]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    /// Start an executor, which reads, masks and writes chunks with its own masking key and environment variables
    Executor {
        /// The scheduler's address
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
        scheduler: String,
        /// The address to listen on. The executor also uses the next port
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// The host name that other machines use to reach this one [default: the address in --listen]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        #[command(flatten)]
        engine_args: EngineArgs,
    },
}

#[cfg(not(feature = "cluster"))]
pub fn start(_: &Process) -> Result<(), Failure> {
    Err(veilflow_engine::RunError::refused(veilflow_engine::cluster::feature_disabled_error()).into())
}

#[cfg(feature = "cluster")]
pub fn start(process: &Process) -> Result<(), Failure> {
    use veilflow_engine::cluster::{ExecutorOptions, run_executor, run_scheduler};

    use crate::output::say;

    crate::runtime::block_on(usize::MAX, async |cancel| match process {
        Process::Scheduler { listen, host } => {
            say(format_args!("The scheduler listens on {listen}."));
            Ok(cancel.run_until_cancelled(run_scheduler(*listen, host.clone())).await.unwrap_or(Ok(()))?)
        }
        Process::Executor { scheduler, listen, host, engine_args } => {
            let options = engine_args.options()?;
            let key = options.key.ok_or_else(|| Failure::refused("an executor needs the key", "set VEILFLOW_KEY"))?;
            let address = scheduler.rsplit("://").next().and_then(|authority| authority.rsplit_once(':'));
            let (scheduler_host, scheduler_port) = (address
                .and_then(|(host, port)| Some((host.into(), port.parse().ok()?))))
            .ok_or_else(|| Failure::refused("`--scheduler` has no port", "write HOST:PORT"))?;
            say(format_args!("The executor listens on {listen}, with the key of fingerprint {}.", key.fingerprint()));
            let environment = veilflow_engine::Environment {
                has_standard_streams: false,
                ..veilflow_engine::Environment::of_process("")
            };
            let listen = *listen;
            let host = host.clone();
            let threads = options.threads;
            Ok(run_executor(ExecutorOptions {
                scheduler_host,
                scheduler_port,
                listen,
                host,
                threads,
                key,
                environment,
            })
            .await?)
        }
    })
}
