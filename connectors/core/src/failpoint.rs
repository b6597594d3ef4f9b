//! Defines failpoints, the named points at which tests can stop a run. A release build has none.

use crate::{Error, Result};

/// Acts on `VEILFLOW_FAILPOINT=NAME=ACTION`. The action is `kill`, `error` or `pause`, which prints a message and waits
/// for a line of input.
pub fn failpoint(name: impl std::fmt::Display) -> Result<()> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    match std::env::var("VEILFLOW_FAILPOINT").unwrap_or_default().strip_prefix(&format!("{name}=")) {
        Some("kill") => std::process::abort(),
        Some("pause") => {
            eprintln!("paused at {name}");
            std::io::stdin().read_line(&mut String::new()).map(drop).map_err(Error::internal)
        }
        Some(_) => Err(Error::new(format!("the failpoint {name} is set"), "unset VEILFLOW_FAILPOINT")),
        None => Ok(()),
    }
}
