//! The server's errors, in words that hold no cell value. Its own messages about data often quote one.

use std::error::Error as _;

use tokio_postgres::error::DbError;

use super::connect::Failure;
use crate::{Error, Passing};

const LOST: &str = "check the server and its log, then run again";

pub fn describe(error: tokio_postgres::Error) -> Error {
    describe_as(&error, false)
}

/// For a statement that reads values as names, so that even an error about a name may quote one.
pub fn describe_on_values(error: tokio_postgres::Error) -> Error {
    describe_as(&error, true)
}

/// For an error among the rows of a query. A filter may read a value as a name, a pattern or a query, and quote it.
pub fn describe_among_rows(error: tokio_postgres::Error) -> Error {
    match error.code().map(|code| code.code()) {
        Some(code) if ["0A", "2B", "3D", "3F", "42", "54"].contains(&&code[..2]) => {
            Error::failed_on_value(format_args!("SQLSTATE {code}"))
        }
        _ => describe(error),
    }
}

fn describe_as(error: &tokio_postgres::Error, is_on_values: bool) -> Error {
    let Some(error) = error.as_db_error() else {
        let lost = Error::new(format!("the connection to PostgreSQL was lost ({})", causes(error)), LOST);
        return lost.transient().passing(Passing::Lost);
    };
    let is_transient = ["08", "40", "57P"].iter().any(|class| error.code().code().starts_with(class));
    Error { is_transient, ..from_server(error, is_on_values) }
}

fn from_server(error: &DbError, is_on_values: bool) -> Error {
    let code = error.code().code();
    let own_words = |help| Error::new(error.message(), help);
    let constraint = error.constraint().map(|name| format!(" {name:?}")).unwrap_or_default();
    let mask = "use a policy that keeps such values valid, or exclude the column";
    let (what, help) = match (code, &code[..2]) {
        ("42501", _) => return own_words("grant that right to the role, or leave the table or column out"),
        _ if code == "53100" || error.message().starts_with("could not extend") => {
            return own_words("free some space on the server");
        }
        ("55P03", _) => {
            return Error::new(
                "the wait for a lock timed out",
                "another session holds a lock; run again when it is done, or raise `lock_timeout`",
            )
            .passing(Passing::Locked);
        }
        ("53200", _) => return own_words("raise the server's max_locks_per_transaction, or split the flow"),
        (_, "08" | "25" | "40" | "53" | "54" | "55" | "57" | "58") => return own_words(LOST),
        (_, "0A" | "2B" | "3D" | "3F" | "42") if error.where_().is_none() && !is_on_values => {
            return own_words("check the table's definition on both sides");
        }
        (_, "3F" | "42") if is_on_values => {
            ("a value names something that the target lacks".into(), "create that in the target, or exclude the column")
        }
        ("23514", _) if error.constraint().is_none() => {
            ("a row fits no partition".into(), "use `keep` on the partition key, or add a default partition")
        }
        ("23502", _) => {
            ("a value is NULL where the target allows none".into(), "allow NULL in the target, or correct the source")
        }
        ("23503", _) => (format!("a row has no parent under the foreign key{constraint}"), "copy the parent rows too"),
        ("23505", _) => (
            format!("two rows have the same value of the key{constraint}"),
            "correct the source, or use a one-to-one policy",
        ),
        (_, "23") => (format!("a value breaks the constraint{constraint}"), mask),
        ("22001", _) => ("a value is too long for the column".into(), "widen the target's column"),
        ("22021" | "22P05", _) => (
            "a value has a NUL, or another character that the database's encoding lacks".into(),
            "correct the value, mask the column with `hash` or `constant`, or use a UTF-8 database",
        ),
        (_, "22") => ("a value is not valid for the column's type".into(), mask),
        _ => ("the server reported an error".into(), "its message may quote data, so it is only in the server's log"),
    };
    // The context of a COPY reads `COPY table, line 1, column name`, and may go on with the value.
    let in_context = error
        .where_()
        .and_then(|context| context.lines().find(|line| line.starts_with("COPY "))?.split_once(", column "));
    let column = error.column().or(in_context.and_then(|(_, rest)| rest.split(':').next()));
    let place = column.map(|column| format!("column {column}: ")).unwrap_or_default();
    Error::new(format!("{place}{what} (SQLSTATE {code})"), help)
}

/// `no_password` says why no password was sent, if none was.
pub fn describe_connect(error: &tokio_postgres::Error, no_password: Option<&str>) -> Failure {
    let message = error.as_db_error().map_or_else(|| causes(error), |error| error.message().into());
    let (help, other_mode_may_work) = match error.code().map(|code| code.code()) {
        Some("28P01") => ("check the user and the password", false),
        Some("28000") => ("check the user, the server's pg_hba.conf and `sslmode`", true),
        Some("3D000") => ("check the database's name, or create it", false),
        None if message.contains("password missing") => (no_password.unwrap_or(LOST), false),
        None if message.contains("TLS") => {
            ("check `sslmode`, `sslrootcert` and the name in the server's certificate", true)
        }
        _ => ("check that the URL names a PostgreSQL server that is up, and see its log", false),
    };
    Failure { error: Error::new(message, help), other_mode_may_work }
}

fn causes(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
