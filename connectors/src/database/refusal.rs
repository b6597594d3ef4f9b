//! A server's errors as ours. Their text may quote a value, and so is passed on only where it is known not to.

use crate::{Error, Passing};

#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    /// Of a statement itself, or of a login.
    Statement,
    Rights,
    Locked,
    Full,
    Lost,
    Duplicate,
    Null,
    Constraint,
    Value,
    Unknown,
}

impl Refusal {
    /// By the standard's five-character state.
    pub fn of_state(state: &str) -> Self {
        match (state.get(..2).unwrap_or_default(), state) {
            (_, "42501") => Self::Rights,
            (_, "23505") => Self::Duplicate,
            (_, "23502") => Self::Null,
            (_, "HYT00" | "55P03" | "57033") => Self::Locked,
            ("08" | "40", _) => Self::Lost,
            ("0A" | "28" | "37" | "3D" | "3F" | "42" | "54" | "IM" | "S0", _) => Self::Statement,
            ("53", _) => Self::Full,
            ("23" | "44", _) => Self::Constraint,
            ("22", _) => Self::Value,
            _ => Self::Unknown,
        }
    }

    /// `code` is the server's own name for the error, such as `MySQL error 1062`.
    pub fn error(self, code: impl std::fmt::Display, text: &str) -> Error {
        const VALID: &str = "correct the source, or use a policy that keeps such values valid";
        let (what, help) = match self {
            Self::Statement => (text.trim(), "check the flow's names and SQL, and the table's definition"),
            Self::Rights => (text.trim(), "grant that right, or use another user"),
            Self::Locked => ("another session holds a lock", "run again later, or raise `target.lock_timeout`"),
            Self::Full => ("the server is out of space or memory", "free some, and run again"),
            Self::Lost => ("the connection or its transaction was lost", "check the server, and run again"),
            Self::Duplicate => ("two rows have the same key", "correct the source, or use a one-to-one policy"),
            Self::Null => ("a NOT NULL column is given NULL", VALID),
            Self::Constraint => ("a row breaks a constraint", VALID),
            Self::Value => ("a value does not fit its column", "widen the target's column, or mask or exclude it"),
            Self::Unknown => ("the server refused", "look the code up; its text is not shown, as it may quote a value"),
        };
        let passing = (self == Self::Locked).then_some(Passing::Locked);
        Error { is_transient: self == Self::Lost, passing, ..Error::new(format!("{what} ({code})"), help) }
    }
}
