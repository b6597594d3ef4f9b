//! The engine as an embedder calls it, on a connector that only these tests have. No binary and no server is needed.

mod memory;
mod plans;
mod runs;

use serde_json::Value;
use veilflow_engine::{Environment, Flow, Job, Key, Options, Purpose, RunError};

async fn plan(flow: Value) -> Result<Job, RunError> {
    let key = Key::from_secret("0123456789abcdef0123456789abcdef").unwrap();
    let options = Options { key: Some(key), ..Options::default() };
    Job::plan(Flow::build(&flow, &Environment::default()), Purpose::Copy, options).await
}

/// The messages of the errors for which a flow is refused.
async fn refusals(flow: Value) -> Vec<String> {
    let Err(RunError::Refused(findings)) = plan(flow).await else { panic!("the flow was not refused") };
    let errors = findings.iter().filter(|finding| finding.severity == veilflow_engine::Severity::Error);
    errors.map(|finding| finding.message.clone()).collect()
}
