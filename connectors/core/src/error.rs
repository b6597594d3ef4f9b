//! Defines errors and warnings. Each gives a cause and a remedy, and never contains a cell value or a secret.

use std::fmt::Display;

use crate::{TableName, Type};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, Default, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: String,
    /// The table that the message names, if it is about one.
    pub table: Option<Box<TableName>>,
    /// Set if reading would succeed with a wider type.
    pub misfit: Option<Box<TypeMismatch>>,
    /// Whether the same step may succeed on another connection.
    pub is_transient: bool,
    /// Set if the whole run may succeed when it is restarted later, even if the failed step cannot be retried.
    pub outage: Option<Outage>,
    /// Set if a target rejected rows, possibly because of a mask. See [`crate::TargetWork::advise`].
    pub breach: Option<Box<ConstraintViolation>>,
}

/// The kinds of error and warning that some caller handles specially. Code must never branch on a message's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ErrorKind {
    #[default]
    Other,
    /// A bug in Veilflow, rather than a problem with the user's input.
    Internal,
    /// The connector does not have the capability.
    Unsupported,
    /// A location in an object store holds no files.
    EmptyLocation,
    /// Rows violate a foreign key.
    MissingParent,
    /// A column that needs a masking rule has none.
    MissingRule,
    /// A flow names a connection that does not exist, or that the user may not use.
    MissingConnection,
}

/// The constraint that rows have violated.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ConstraintViolation {
    pub is_of_unique_key: bool,
    /// The name of the constraint, key or column, if the server reports it.
    pub name: Option<String>,
}

/// A failure of a connection or a lock, rather than of a table. If several apply, the last variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Outage {
    /// The server is down, or else its URL is wrong.
    Unreachable,
    Lost,
    /// Another session or another run holds a lock.
    Locked,
}

/// A column holds a value that its neutral type cannot represent, such as NaN in a decimal.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct TypeMismatch {
    pub column: usize,
    pub wider: Type,
}

impl Error {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into(), ..Self::default() }
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// For rows that violate a target's constraint, or do not fit its column.
    pub fn constraint_violation_error(message: impl Into<String>, name: Option<&str>) -> Self {
        let breach = ConstraintViolation { is_of_unique_key: false, name: name.map(String::from) };
        let help = "correct those rows in the source, filter them out, or relax the target's table";
        Self { breach: Some(breach.into()), ..Self::new(message, help) }
    }

    /// For rows that have duplicate values in a target's unique key.
    pub fn duplicate(message: impl Into<String>, name: Option<&str>) -> Self {
        let breach = ConstraintViolation { is_of_unique_key: true, name: name.map(String::from) };
        let help = "correct those rows in the source, or filter them out; if one of them is already in the target, change it there, or use mode `merge` if it has the same primary key";
        Self { breach: Some(breach.into()), ..Self::new(message, help) }
    }

    /// For a failure of the COMMIT that publishes a run. If only the response was lost, the commit may have succeeded.
    pub fn at_commit(self) -> Self {
        if !self.is_transient {
            return self;
        }
        let message = format!("{self}, just as the run was committing");
        let help = "the target has all of the copy or none: run `veilflow verify` to find out which";
        Self { outage: self.outage, ..Self::new(message, help) }
    }

    /// For a bug in Veilflow, rather than a problem with the user's input.
    pub fn internal(cause: impl Display) -> Self {
        Self::new(format!("internal error: {cause}"), "please report this, with the flow").of_kind(ErrorKind::Internal)
    }

    pub fn type_mismatch_error(label: &str, column: usize, wider: Type) -> Self {
        let error = Self::new(format!("{label} holds a value that does not fit its declared type"), "run again");
        Self { misfit: Some(Box::new(TypeMismatch { column, wider })), ..error }
    }

    /// Replaces a server's message that may quote the value. `code` is the server's name for the error.
    pub fn failed_on_value(code: impl Display) -> Self {
        Self::new(
            format!("an SQL expression failed on a value ({code})"),
            "check the filters, views and generated columns that read it",
        )
    }

    /// For a source's table that can no longer be read as it was when the run began.
    pub fn altered_during_run() -> Self {
        let message = "the table was altered or replaced while the run was reading the source";
        Self::new(message, "run again, when the migration is over").outage(Outage::Locked)
    }

    pub fn replica_lacks(table: &crate::TableName) -> Self {
        Self::new(format!("the target no longer has {table}"), "resume the table, which loads it again")
    }

    /// For a row that exceeds [`crate::Budget::max_row_size`].
    pub fn row_too_large() -> Self {
        Self::new("a row is too large for the memory budget", "raise `--memory`, or exclude the largest column")
    }

    pub fn io(action: impl Display, cause: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let help = match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => "free some space, or write to another disk",
            PermissionDenied | ReadOnlyFilesystem => "check the permissions of the path",
            NotFound | NotADirectory => "check the path; in a flow, a relative one starts at the flow file's folder",
            _ => "check the path and its disk",
        };
        Self::new(format!("cannot {action}: {cause}"), help)
    }

    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    pub fn outage(self, kind: Outage) -> Self {
        Self { outage: self.outage.max(Some(kind)), ..self }
    }

    /// Marks the error as not transient, for a step that is unsafe to retry.
    pub fn non_transient(self) -> Self {
        Self { is_transient: false, ..self }
    }

    /// Puts the name of what failed in front of the message.
    pub fn within(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Records that the message already names this table.
    pub fn about(self, table: &TableName) -> Self {
        Self { table: Some(table.clone().into()), ..self }
    }

    /// Puts the table's name in front of a message that does not name a table yet.
    pub fn in_table(self, table: &TableName) -> Self {
        if self.table.is_some() || table.name.is_empty() { self } else { self.within(table).about(table) }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        // A panic's message could quote data.
        Self::internal(if error.is_panic() { "a worker stopped unexpectedly" } else { "a worker was cancelled" })
    }
}

/// An error or a warning about a source or a target, which is reported before or after a run.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub kind: ErrorKind,
    pub blocks_run: bool,
    pub message: String,
    pub help: String,
    pub outage: Option<Outage>,
}

impl Diagnostic {
    pub fn warning(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Other, blocks_run: false, message: message.into(), help: help.into(), outage: None }
    }

    pub fn error(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { blocks_run: true, ..Self::warning(message, help) }
    }

    pub fn unverified(system: &str) -> Self {
        let message = format!("the {system} connector is unverified: it has never been run against the real server");
        Self::warning(message, "check its first copies with `--verify`")
    }

    /// `tables` describes the target's tables, which are committed one at a time.
    pub fn no_transaction(tables: &str) -> Self {
        let message =
            format!("{tables} commit one by one, so a run that fails during its commit can leave some of them changed");
        Self::warning(message, "if that happens, run again")
    }

    pub fn no_snapshot(system: &str, help: &str) -> Self {
        Self::warning(
            format!("{system} gives no snapshot, so rows that change during the run may be inconsistent"),
            help,
        )
    }

    pub fn holds_rows(table: impl Display) -> Self {
        Self::error(
            format!("the target's table {table} already holds rows"),
            "mode `create` never overwrites: set `mode: replace` on the target, or name another target",
        )
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self { kind: error.kind, outage: error.outage, ..Self::error(error.message, error.help) }
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { kind: diagnostic.kind, outage: diagnostic.outage, ..Self::new(diagnostic.message, diagnostic.help) }
    }
}

/// Fails with the first concern that blocks a run.
pub fn fail_on_blocking(diagnostics: Vec<Diagnostic>) -> Result<()> {
    diagnostics.into_iter().find(|diagnostic| diagnostic.blocks_run).map_or(Ok(()), |diagnostic| Err(diagnostic.into()))
}

pub fn target_is_busy() -> Error {
    Error::new("another run is writing to this target", "wait for it to end, then run again").outage(Outage::Locked)
}

/// For a commit that finds its plan for the existing tables out of date.
pub fn target_changed_during_run() -> Error {
    let message = "during the run, someone else replaced one of the target's tables, or changed its triggers, \
                   foreign keys or partitions";
    Error::new(message, "nothing was changed, so run again")
}
