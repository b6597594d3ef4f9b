//! Reads, masks and writes a run's chunks on the executors of an Apache Ballista cluster.
//!
//! Each chunk is a job with one task, so Ballista has nothing to repartition, and writes only receipts to an executor's
//! disk. Each executor plans the flow itself, from its own environment, at the run's snapshot.

#[cfg(feature = "cluster")]
mod client;
#[cfg(feature = "cluster")]
mod executor;
#[cfg(feature = "cluster")]
mod node;
#[cfg(feature = "cluster")]
mod processes;
#[cfg(feature = "cluster")]
mod ticket;

use async_trait::async_trait;
#[cfg(feature = "cluster")]
pub(crate) use client::connect;
#[cfg(feature = "cluster")]
pub use processes::{ExecutorOptions, run_executor, run_scheduler};
use veilflow_connectors::{Error, Receipt, Result};
use veilflow_planner::Flow;

#[async_trait]
pub(crate) trait RemoteWriter: Send + Sync {
    async fn write_chunk(&self, table: usize, chunk: usize) -> Result<Vec<Receipt>>;
}

pub fn feature_disabled_error() -> Error {
    Error::new("this build has no cluster support", "build Veilflow with `--features cluster`")
}

#[cfg(not(feature = "cluster"))]
pub(crate) async fn connect(
    _: &str,
    _: &veilflow_planner::Plan,
    _: &crate::write::WritePlanner,
) -> Result<std::sync::Arc<dyn RemoteWriter>> {
    Err(feature_disabled_error())
}

/// Refuses a flow that executors could not run, or that contains secrets that must not be sent to them.
pub(crate) fn check(flow: &Flow, has_key: bool) -> Result<()> {
    let text = flow.text().to_lowercase();
    let logins = text.split("://").skip(1).filter_map(|rest| Some(rest.split(['/', '\n']).next()?.rsplit_once('@')?.0));
    let keys = ["password=", "pwd="].into_iter().flat_map(|key| text.split(key).skip(1));
    let mut passwords = logins.filter_map(|login| Some(login.split_once(':')?.1)).chain(keys);
    if !cfg!(feature = "cluster") {
        Err(feature_disabled_error())
    } else if !has_key {
        Err(Error::new("a run on a cluster needs a key, and every executor must have the same one", "set VEILFLOW_KEY"))
    } else if passwords.any(|password| !password.starts_with("${")) || !flow.environment().connections.is_empty() {
        let help = "replace it with ${NAME}, and set that variable for the run and for each executor";
        Err(Error::new("the flow holds a password or uses a `--connection`, which would be sent to the cluster", help))
    } else {
        Ok(())
    }
}
