//! Which faults a replica waits out.

use veilflow_connectors::Error;
use veilflow_planner::Severity;

use crate::RunError;

/// Whether it is the fault of a connection or a lock, and of no table.
pub fn is_passing(error: &RunError) -> bool {
    let text = error.to_string();
    matches!(error, RunError::Failed(own) if own.is_transient)
        || [Error::LOCKED, Error::BUSY, "connection to"].iter().any(|own| text.contains(own))
}

pub fn in_one(error: RunError) -> Error {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error,
        RunError::Refused(ref findings) => {
            let help = findings.iter().find(|own| own.severity == Severity::Error).map(|own| own.help.clone());
            Error::new(error.to_string(), help.unwrap_or_default())
        }
        RunError::Cancelled => Error::new(error.to_string(), "start again").transient(),
    }
}
