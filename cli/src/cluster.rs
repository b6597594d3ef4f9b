//! `cluster scheduler` and `cluster executor`.

use std::net::SocketAddr;

use clap::Subcommand;

use crate::args::Means;
use crate::output::Failure;

#[derive(Subcommand)]
pub enum Process {
    /// Deal the chunks of runs out to executors
    Scheduler {
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        /// The name by which other machines reach this one [default: that of --listen]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    /// Read, mask and write chunks, with the key and the variables of this process
    Executor {
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
        scheduler: String,
        /// It also takes the next port
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// The name by which other machines reach this one [default: that of --listen]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        #[command(flatten)]
        means: Means,
    },
}

#[cfg(not(feature = "cluster"))]
pub fn start(_: &Process) -> Result<(), Failure> {
    Err(veilflow_engine::RunError::refused(veilflow_engine::cluster::left_out()).into())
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
        Process::Executor { scheduler, listen, host, means } => {
            let options = means.options()?;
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
