//! Converts a server's errors to Veilflow's. The server's text may quote a cell value, so it is shown only for the
//! kinds of error that are known not to.

use crate::{Error, Outage};

#[derive(Clone, Copy, PartialEq)]
pub enum ServerErrorKind {
    /// The statement itself, or a login, was rejected.
    Statement,
    Privileges,
    Locked,
    OutOfSpace,
    Lost,
    Duplicate,
    Null,
    Constraint,
    Value,
    /// A trigger or a routine raised the error, with a custom message.
    Raised,
    Unknown,
}

impl ServerErrorKind {
    /// Reclassifies the error of a statement that neither sends nor reads values, so that its text is always safe to
    /// show.
    pub fn for_ddl(self) -> Self {
        if matches!(self, Self::Privileges | Self::Locked | Self::OutOfSpace | Self::Lost) {
            self
        } else {
            Self::Statement
        }
    }

    /// Classifies an error by its five-character SQLSTATE.
    pub fn from_sqlstate(state: &str) -> Self {
        match (state.get(..2).unwrap_or_default(), state) {
            (_, "42501") => Self::Privileges,
            (_, "23505") => Self::Duplicate,
            (_, "23502") => Self::Null,
            (_, "HYT00" | "55P03" | "57033") => Self::Locked,
            ("08" | "40", _) => Self::Lost,
            ("0A" | "28" | "37" | "3D" | "3F" | "42" | "54" | "IM" | "S0", _) => Self::Statement,
            ("53", _) => Self::OutOfSpace,
            ("23" | "44", _) => Self::Constraint,
            ("22", _) => Self::Value,
            ("45" | "P0", _) => Self::Raised,
            _ => Self::Unknown,
        }
    }

    /// `code` is the server's own name for the error, such as `MySQL error 1062`.
    pub fn error(self, code: impl std::fmt::Display, text: &str) -> Error {
        self.error_about(None, code, text)
    }

    /// Like [`Self::error`], with the column, key or constraint that the server named.
    pub fn error_about(self, name: Option<&str>, code: impl std::fmt::Display, text: &str) -> Error {
        let (cause, help) = match self {
            Self::Statement => (text.trim(), "check the flow's names and SQL, and the table's definition"),
            Self::Privileges => (text.trim(), "grant that right, or use another user"),
            Self::Locked => ("another session holds a lock", "run again later, or raise `target.lock_timeout`"),
            Self::OutOfSpace => ("the server is out of space or memory", "free some space or memory, and run again"),
            Self::Lost => ("the connection or its transaction was lost", "check the server, and run again"),
            Self::Duplicate => return Error::duplicate(format!("two rows have the same key ({code})"), name),
            Self::Null => {
                return Error::constraint_violation_error(format!("a NOT NULL column is given NULL ({code})"), name);
            }
            Self::Constraint => {
                return Error::constraint_violation_error(format!("a row breaks a constraint ({code})"), name);
            }
            Self::Value => ("a value does not fit its column", "widen the target's column, or mask or exclude it"),
            Self::Raised => (
                "a trigger or a routine has raised an error",
                "see the triggers of the table; their message is not shown, as it may quote a value",
            ),
            Self::Unknown => {
                let safe_prefix = text.split(|c: char| !(c.is_ascii_alphabetic() || " ,-_/".contains(c))).next();
                let message = format!("the server refused: {}... ({code})", safe_prefix.unwrap_or_default().trim());
                return Error::new(message, "the rest of its message is not shown, as it may quote a value");
            }
        };
        let outage = (self == Self::Locked).then_some(Outage::Locked);
        Error { is_transient: self == Self::Lost, outage, ..Error::new(format!("{cause} ({code})"), help) }
    }
}
