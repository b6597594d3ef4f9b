//! The native part of the Python package. Requests and reports are passed as JSON, and rows as an Arrow C stream.

mod frames;
mod rows;

use std::ffi::OsString;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use rows::Rows;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use veilflow_engine::{
    CancellationToken, Environment, Error, Finding, Flow, Job, Key, NoProgress, Options, Purpose, RunError,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::import_exception!(veilflow.errors, Refused);
pyo3::import_exception!(veilflow.errors, Failed);

fn to_py_err(error: impl Into<RunError>) -> PyErr {
    let failed = |error: Error| Failed::new_err(json!([Finding::from(error)]).to_string());
    match error.into() {
        RunError::Refused(findings) => Refused::new_err(json!(findings).to_string()),
        RunError::Failed(error) | RunError::Partial { error, .. } => failed(error),
        RunError::Cancelled => failed(Error::new("the run was interrupted", "the target is as it was")),
    }
}

/// Returns this process's runtime. A forked process inherits none of its parent's threads, so it gets a new runtime.
fn runtime() -> PyResult<&'static Runtime> {
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut cached = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    match *cached {
        Some((process, runtime)) if process == std::process::id() => Ok(runtime),
        _ => Ok(cached.insert((std::process::id(), Box::leak(Runtime::new()?.into()))).1),
    }
}

fn key(secret: &str) -> PyResult<Key> {
    let refused = |cause| RunError::refused(Error::new(format!("{cause}"), "`veilflow keygen` prints a new one"));
    Key::from_secret(secret).map_err(|cause| to_py_err(refused(cause)))
}

fn parse(request: &str) -> PyResult<(Flow, Options)> {
    let request: Value = serde_json::from_str(request).map_err(|cause| to_py_err(Error::internal(cause)))?;
    let variables = serde_json::from_value(request["variables"].clone()).unwrap_or_default();
    let environment = Environment { variables, ..Environment::default() };
    let defaults = Options::default();
    let flow = match request["path"].as_str() {
        Some(path) => Flow::load(path.as_ref(), &environment),
        None => Flow::build(&request["document"], &environment),
    };
    let count = |name: &str| request[name].as_u64().map(|number| number as usize);
    let options = Options {
        key: request["key"].as_str().map(key).transpose()?,
        threads: count("threads").unwrap_or(defaults.threads),
        memory: count("memory").unwrap_or(defaults.memory),
        widen_first: request["widen_first"] == true,
        ..defaults
    };
    Ok((flow, options))
}

/// Plans a flow and passes the job to `work`, with the GIL released. A signal cancels the work, and its exception is
/// raised after the work has cleaned up.
fn with_job<T: Send>(
    python: Python,
    request: &str,
    purpose: Purpose,
    work: impl AsyncFnOnce(Job, &CancellationToken) -> Result<T, RunError> + Send,
) -> PyResult<T> {
    let (flow, options) = parse(request)?;
    let runtime = runtime()?;
    let cancel = CancellationToken::new();
    python.detach(|| {
        runtime.block_on(async {
            let mut done = std::pin::pin!(async {
                let job = cancel.run_until_cancelled(Job::plan(flow, purpose, options)).await;
                work(job.ok_or(RunError::Cancelled)??, &cancel).await
            });
            loop {
                if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), &mut done).await {
                    return outcome.map_err(to_py_err);
                } else if let Err(signal) = Python::attach(|python| python.check_signals()) {
                    cancel.cancel();
                    return done.await.map_err(drop).map_or(Err(signal), Ok);
                }
            }
        })
    })
}

#[pyfunction]
fn run(python: Python, request: &str, verify: bool) -> PyResult<String> {
    with_job(python, request, Purpose::Copy, async |mut job, cancel| {
        if verify {
            job.scan_for_leaks(cancel).await?;
        }
        let mut report = job.run(Arc::new(NoProgress), cancel).await?;
        if verify {
            report.verification = Some(job.verify(cancel).await?);
        }
        match report
            .verification
            .iter()
            .flat_map(|verification| &verification.tables)
            .find(|table| !table.differences.is_empty())
        {
            Some(table) => {
                let message = format!("the copy of {} differs: {}", table.name, table.differences.join("; "));
                Err(Error::new(message, "run `veilflow verify` for all differences").into())
            }
            None => Ok(json!(report).to_string()),
        }
    })
}

#[pyfunction]
fn plan(python: Python, request: &str) -> PyResult<String> {
    with_job(python, request, Purpose::Copy, async |job, _| Ok(json!(job.report()).to_string()))
}

#[pyfunction]
fn read(python: Python, request: &str, table: &str) -> PyResult<Rows> {
    let table = with_job(python, request, Purpose::Preview, async |mut job, cancel| job.read(table, cancel).await)?;
    Ok(Rows::from_table(table, runtime()?))
}

#[pyfunction]
#[pyo3(name = "main")]
fn command(python: Python, arguments: Vec<OsString>) -> u8 {
    python.detach(|| veilflow::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::frames::mask;
    #[pymodule_export]
    use super::{Rows, command, plan, read, run};
}
