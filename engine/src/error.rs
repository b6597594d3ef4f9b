//! The error type of the engine's commands.

use tokio_util::sync::CancellationToken;
use veilflow_connectors::{Diagnostic, Error};
use veilflow_planner::{Findings, Severity};

use crate::Report;

/// Why a command did not finish. In every case, a target that did not commit has its tables unchanged.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{}", error_messages(.0))]
    Refused(Findings),
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("the run was cancelled")]
    Cancelled,
    /// Some targets committed, and then one failed. The report says which targets committed.
    #[error("{error}")]
    Partial { error: Error, report: Box<Report> },
}

fn error_messages(findings: &Findings) -> String {
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    errors.map(|finding| &*finding.message).collect::<Vec<_>>().join("; ")
}

impl From<Findings> for RunError {
    fn from(findings: Findings) -> Self {
        Self::Refused(findings)
    }
}

impl RunError {
    pub fn refused(error: impl Into<Diagnostic>) -> Self {
        let mut findings = Findings::default();
        findings.add(None, error);
        Self::Refused(findings)
    }

    pub(crate) fn refusal(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::refused(Diagnostic::error(message, help))
    }
}

/// Runs `work`, and fails with [`RunError::Cancelled`] if `cancel` stops it first.
pub async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, RunError> {
    Ok(cancel.run_until_cancelled(work).await.ok_or(RunError::Cancelled)??)
}
