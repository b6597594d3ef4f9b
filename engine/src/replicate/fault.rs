//! Which faults a replica waits out.

use veilflow_connectors::{Error, Passing};
use veilflow_planner::Severity;

use crate::RunError;

pub fn kind_of(error: &RunError) -> Option<Passing> {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error.passing,
        RunError::Refused(findings) => {
            findings.iter().filter(|own| own.severity == Severity::Error).filter_map(|own| own.passing).max()
        }
        RunError::Cancelled => None,
    }
}

/// Whether it is the fault of a connection or a lock, and of no table.
pub fn is_passing(error: &RunError) -> bool {
    matches!(error, RunError::Failed(own) if own.is_transient)
        || matches!(kind_of(error), Some(Passing::Lost | Passing::Locked))
}

pub fn in_one(error: RunError) -> Error {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error,
        RunError::Refused(ref findings) => {
            let help = findings.iter().find(|own| own.severity == Severity::Error).map(|own| own.help.clone());
            Error { passing: kind_of(&error), ..Error::new(error.to_string(), help.unwrap_or_default()) }
        }
        RunError::Cancelled => Error::new(error.to_string(), "start again").transient(),
    }
}
