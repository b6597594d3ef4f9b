//! The `init` and `import` commands, which print a flow.

use std::path::Path;

use veilflow_engine::{Environment, RunError, draft_flow, import_flow};

use crate::output::{Failure, print_text};
use crate::runtime::block_on;

pub fn init(source: &str, target: &str, json: bool) -> Result<(), Failure> {
    let environment = Environment::of_process(std::env::current_dir().unwrap_or_default());
    let flow = block_on(usize::MAX, async |cancel| {
        let drafted =
            cancel.run_until_cancelled(draft_flow(source, target, &environment)).await.ok_or(RunError::Cancelled)?;
        drafted.map_err(|error| Failure::refused(error.message, error.help))
    })?;
    print_text("flow", &flow, json);
    Ok(())
}

pub fn import(file: &Path, json: bool) -> Result<(), Failure> {
    print_text("flow", &import_flow(file).map_err(RunError::Refused)?, json);
    Ok(())
}
