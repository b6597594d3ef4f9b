//! Classifies errors, to decide which ones replication retries.

use veilflow_connectors::{Error, Outage};
use veilflow_planner::Severity;

use crate::RunError;

pub fn outage_of(error: &RunError) -> Option<Outage> {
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

/// Whether the error is caused by a connection or a lock, and not by a particular table.
pub fn is_transient(error: &RunError) -> bool {
    matches!(error, RunError::Failed(failure) if failure.is_transient)
        || matches!(outage_of(error), Some(Outage::Lost | Outage::Locked))
}

pub fn into_error(error: RunError) -> Error {
    match error {
        RunError::Failed(error) | RunError::Partial { error, .. } => error,
        RunError::Refused(ref findings) => {
            let help =
                findings.iter().find(|finding| finding.severity == Severity::Error).map(|finding| finding.help.clone());
            Error { outage: outage_of(&error), ..Error::new(error.to_string(), help.unwrap_or_default()) }
        }
        RunError::Cancelled => Error::new(error.to_string(), "start again").transient(),
    }
}
