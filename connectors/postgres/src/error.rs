//! Converts the server's errors to messages without cell values. The server's messages about data often quote one.

use std::error::Error as _;

use tokio_postgres::error::DbError;
use veilflow_connectors::tokens::{STANDARD, tokens};
use veilflow_connectors::{Error, ErrorKind, Outage};

use crate::connect::ConnectFailure;

const CHECK_SERVER_HELP: &str = "check the server and its log, then run again";

pub const STANDBY_HELP: &str =
    "turn `hot_standby_feedback` on there, or raise its `max_standby_streaming_delay`, or read from the primary";

pub fn describe(error: tokio_postgres::Error) -> Error {
    describe_as(&error, false)
}

/// Describes an error from a DDL statement. The server's message is shown if the statement reads no rows.
pub fn describe_definition(error: tokio_postgres::Error, sql: &str) -> Error {
    let words: Vec<String> = tokens(&STANDARD, sql).into_iter().map(|word| word.text.to_ascii_uppercase()).collect();
    let has = |wanted: &str, first_words: usize| words.iter().take(first_words).any(|word| word == wanted);
    let fills_table = has("INDEX", 3) || (has("TABLE", 4) || has("MATERIALIZED", 2)) && has("SELECT", usize::MAX);
    let reads_no_rows = has("COMMENT", 1) || has("DROP", 1) || has("CREATE", 1) && !fills_table;
    match error.as_db_error().filter(|db_error| {
        reads_no_rows && ["22", "23", "2F", "38", "39", "P0", "XX"].contains(&&db_error.code().code()[..2])
    }) {
        Some(db_error) => {
            Error::new(db_error.message(), "check that definition in the source, or leave it out with `target.exclude`")
        }
        None => describe(error),
    }
}

/// Describes an error from a statement that casts values to names, where even an error about a name may quote a value.
pub fn describe_on_values(error: tokio_postgres::Error) -> Error {
    describe_as(&error, true)
}

/// Describes an error that occurs while a query returns rows. A filter may interpret a value as a name, a pattern or a
/// query, and the server's message would then quote it.
pub fn describe_row_error(error: tokio_postgres::Error) -> Error {
    match error.code().map(|code| code.code()) {
        Some(code)
            if ["0A", "22", "2B", "3D", "3F", "42", "54"].contains(&&code[..2])
                && !["22021", "22P05"].contains(&code) =>
        {
            Error::failed_on_value(format_args!("SQLSTATE {code}"))
        }
        _ => describe(error),
    }
}

fn describe_as(error: &tokio_postgres::Error, is_on_values: bool) -> Error {
    let Some(error) = error.as_db_error() else {
        let lost = Error::new(format!("the connection to PostgreSQL was lost ({})", causes(error)), CHECK_SERVER_HELP);
        return lost.transient().outage(Outage::Lost);
    };
    let is_transient = ["08", "40", "57P"].iter().any(|class| error.code().code().starts_with(class));
    Error { is_transient, ..from_server(error, is_on_values) }
}

fn from_server(error: &DbError, is_on_values: bool) -> Error {
    let code = error.code().code();
    let server_message = |help| Error::new(error.message(), help);
    let constraint = error.constraint().map(|name| format!(" {name:?}")).unwrap_or_default();
    // The context of a COPY error is `COPY table, line 1, column name`, which may be followed by the value.
    let context = || error.where_().into_iter().flat_map(str::lines);
    let copy_context = context().find(|line| line.starts_with("COPY ")).and_then(|line| line.split_once(", column "));
    let column = error.column().or(copy_context.and_then(|(_, rest)| rest.split(':').next()));
    let column_prefix = column.map(|column| format!("column {column}: ")).unwrap_or_default();
    let message_with_code = |problem: &str| format!("{column_prefix}{problem} (SQLSTATE {code})");
    let breach =
        |problem: &str| Error::constraint_violation_error(message_with_code(problem), error.constraint().or(column));
    // A function can raise any code, with any text.
    let code_or_raised = if error.routine() == Some("exec_stmt_raise") { "P0001" } else { code };
    match (code_or_raised, &code_or_raised[..2]) {
        ("25006", _) => server_message("connect to the primary, as a role that may write"),
        ("42501", _) => server_message("grant that right to the role; a copy can also leave the table or column out"),
        _ if code == "53100" || error.message().starts_with("could not extend") => {
            server_message("free some space on the server")
        }
        _ if error.message().ends_with("conflict with recovery") => server_message(STANDBY_HELP),
        ("55P03", _) => {
            let help = "another session holds a lock; run again when it is done, or raise `lock_timeout`";
            Error::new("the wait for a lock timed out", help).outage(Outage::Locked)
        }
        ("53200", _) => server_message("raise the server's max_locks_per_transaction, or split the flow"),
        ("XX001" | "XX002", _) => Error::new(message_with_code("the server found corrupt data"), CHECK_SERVER_HELP),
        (_, "08" | "25" | "40" | "53" | "54" | "55" | "57" | "58" | "72") => server_message(CHECK_SERVER_HELP),
        (_, "0A" | "2B" | "3D" | "3F" | "42") if error.where_().is_none() && !is_on_values => {
            server_message("check the table's definition on both sides")
        }
        (_, "3F" | "42") if is_on_values => Error::new(
            message_with_code("a value names an object that the target lacks"),
            "create the object in the target, or exclude the column",
        ),
        ("23514", _) if error.constraint().is_none() => {
            Error { help: "add a partition for it, or a default one".into(), ..breach("a row fits no partition") }
        }
        ("23502", _) => breach("a value is NULL where the target allows none"),
        ("23503", _) => Error::new(
            message_with_code(&format!("a row has no parent under the foreign key{constraint}")),
            "copy the parent rows too; if the source lacks them, correct it, or make the target's key NOT VALID",
        )
        .of_kind(ErrorKind::MissingParent),
        ("23505", _) => Error::duplicate(
            message_with_code(&format!("two rows have the same value of the key{constraint}")),
            error.constraint(),
        ),
        (_, "23") => breach(&format!("a value breaks the constraint{constraint}")),
        ("22001", _) => {
            Error::new(message_with_code("a value is too long for the column"), "widen the target's column")
        }
        ("22021" | "22P05", _) => Error::new(
            message_with_code("a value has a NUL, or another character that the database's encoding lacks"),
            "correct the value, mask the column with `hash` or `constant`, or use a database with that encoding",
        ),
        ("22012", _) => Error::new(
            message_with_code("an expression divides by zero"),
            "check the filters, views and generated columns",
        ),
        ("22003", _) => breach("a number is out of the range of its type"),
        (_, "22") => breach("a value is not valid for its type"),
        (_, class) => {
            let function = context().find_map(|line| line.split_once("function ")?.1.split(['(', ' ']).next());
            let problem = match (class, function) {
                ("21", _) => "a subquery gave several rows where one was expected".into(),
                ("27" | "09", _) => "a trigger changed the same row".into(),
                ("44", _) => "a row breaks the check option of a view".into(),
                ("HV", _) => "a foreign table's server failed".into(),
                (_, Some(function)) => format!("the function {function} raised an error"),
                _ => "the server had an internal error".into(),
            };
            Error::new(
                message_with_code(&problem),
                "see the server's log; its message is not shown here because it may quote data",
            )
        }
    }
}

/// `no_password` says why no password was sent, if none was.
pub fn describe_connect(error: &tokio_postgres::Error, no_password: Option<&str>) -> ConnectFailure {
    let message = error.as_db_error().map_or_else(|| causes(error), |error| error.message().into());
    let (help, other_mode_may_work) = match error.code().map(|code| code.code()) {
        Some("28P01") => ("check the user and the password", false),
        Some("28000") => ("check the user, the server's pg_hba.conf and `sslmode`", true),
        Some("3D000") => ("check the database's name, or create it", false),
        None if message.contains("password missing") => (no_password.unwrap_or(CHECK_SERVER_HELP), false),
        None if message.contains("TLS") => {
            ("check `sslmode`, `sslrootcert` and the name in the server's certificate", true)
        }
        _ => ("check that the URL names a PostgreSQL server that is up, and see its log", false),
    };
    ConnectFailure { error: Error::new(message, help), other_mode_may_work }
}

fn causes(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
