//! The ways in which a command can end without its result.

use veilflow_connectors::{Concern, Error};
use veilflow_planner::{Findings, Severity};

use crate::Report;

/// However a run ends here, the tables of a target that did not commit are as they were.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{}", .0.iter().filter(|finding| finding.severity == Severity::Error).map(|finding| &*finding.message).collect::<Vec<_>>().join("; "))]
    Refused(Findings),
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("the run was cancelled")]
    Cancelled,
    /// Some targets committed, and the next failed. The report says which.
    #[error("{error}")]
    Partial { error: Error, report: Box<Report> },
}

impl From<Findings> for RunError {
    fn from(findings: Findings) -> Self {
        Self::Refused(findings)
    }
}

impl RunError {
    pub fn refused(error: impl Into<Concern>) -> Self {
        let mut findings = Findings::default();
        findings.add(None, error);
        Self::Refused(findings)
    }
}
