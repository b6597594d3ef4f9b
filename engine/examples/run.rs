//! Makes the copy that a flow describes: `cargo run --example run -- flow.yaml`.

use std::sync::Arc;

use veilflow_engine::{CancellationToken, Environment, Flow, Job, Key, NoProgress, Options, Purpose};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, flow] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give FLOW".into()) };
    let flow = Flow::load(flow.as_ref(), &Environment::of_process(""));
    let options = Options { key: Some(Key::from_secret(&std::env::var("VEILFLOW_KEY")?)?), ..Options::default() };
    let mut job = Job::plan(flow, Purpose::Copy, options).await?;
    let report = job.run(Arc::new(NoProgress), &CancellationToken::new()).await?;
    println!("{} rows", report.rows.unwrap_or_default());
    Ok(())
}
