//! Which faults a replica waits out.

use veilflow_connectors::{Error, Outage};
use veilflow_planner::Severity;

use crate::RunError;

pub fn kind_of(error: &RunError) -> Option<Outage> {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error.outage,
        RunError::Refused(findings) => findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .filter_map(|finding| finding.outage)
            .max(),
        RunError::Cancelled => None,
    }
}

/// Whether it is the fault of a connection or a lock, and of no table.
pub fn is_passing(error: &RunError) -> bool {
    matches!(error, RunError::Failed(failure) if failure.is_transient)
        || matches!(kind_of(error), Some(Outage::Lost | Outage::Locked))
}

pub fn in_one(error: RunError) -> Error {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error,
        RunError::Refused(ref findings) => {
            let help =
                findings.iter().find(|finding| finding.severity == Severity::Error).map(|finding| finding.help.clone());
            Error { outage: kind_of(&error), ..Error::new(error.to_string(), help.unwrap_or_default()) }
        }
        RunError::Cancelled => Error::new(error.to_string(), "start again").transient(),
    }
}
