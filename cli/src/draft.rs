//! The `init` and `import` commands, which print a flow.

use std::path::Path;

use veilflow_engine::connectors::Mode;
use veilflow_engine::{DraftOptions, Environment, RunError, draft_flow_with, import_flow};

use crate::output::{Failure, print_text};
use crate::runtime::block_on;

pub fn init(
    source: &str,
    target: &str,
    mode: Option<&str>,
    start: &[(String, Option<f64>)],
    json: bool,
) -> Result<(), Failure> {
    let options =
        DraftOptions { mode: Mode::ALL.into_iter().find(|known| Some(known.name()) == mode), start: start.into() };
    let environment = Environment::of_process(std::env::current_dir().unwrap_or_default());
    let flow = block_on(usize::MAX, async |cancel| {
        let drafted = cancel
            .run_until_cancelled(draft_flow_with(source, target, &options, &environment))
            .await
            .ok_or(RunError::Cancelled)?;
        drafted.map_err(|error| Failure::refused(error.message, error.help))
    })?;
    print_text("flow", &flow, json);
    Ok(())
}

pub fn import(file: &Path, json: bool) -> Result<(), Failure> {
    print_text("flow", &import_flow(file).map_err(RunError::Refused)?, json);
    Ok(())
}
