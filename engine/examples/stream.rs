//! Counts the masked rows of one table of a flow: `cargo run --example stream -- flow.yaml customer`.

use futures::TryStreamExt;
use veilflow_engine::{CancellationToken, Environment, Flow, Job, Key, Options, Purpose};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, flow, table] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give FLOW and TABLE".into()) };
    let flow = Flow::load(flow.as_ref(), &Environment::of_process(""));
    let options = Options { key: Some(Key::from_secret(&std::env::var("VEILFLOW_KEY")?)?), ..Options::default() };
    let mut job = Job::plan(flow, Purpose::Preview, options).await?;
    let mut batches = job.read(table, &CancellationToken::new()).await?.batches();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
    }
    println!("{rows} rows");
    Ok(())
}
