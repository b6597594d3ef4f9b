//! The server's errors, in words that hold no cell value. Its own messages about data often quote one.

use std::error::Error as _;

use tokio_postgres::error::DbError;
use veilflow_connectors::tokens::{STANDARD, tokens};
use veilflow_connectors::{Error, ErrorKind, Outage};

use crate::connect::Failure;

const LOST: &str = "check the server and its log, then run again";

pub const ON_A_STANDBY: &str =
    "turn `hot_standby_feedback` on there, or raise its `max_standby_streaming_delay`, or read from the primary";

pub fn describe(error: tokio_postgres::Error) -> Error {
    describe_as(&error, false)
}

/// For any statement of a definition. The server's own words are shown if it is one that reads no rows.
pub fn describe_definition(error: tokio_postgres::Error, sql: &str) -> Error {
    let words: Vec<String> = tokens(&STANDARD, sql).into_iter().map(|word| word.text.to_ascii_uppercase()).collect();
    let has = |wanted: &str, among: usize| words.iter().take(among).any(|word| word == wanted);
    let fills_table = has("INDEX", 3) || (has("TABLE", 4) || has("MATERIALIZED", 2)) && has("SELECT", usize::MAX);
    let reads_no_rows = has("COMMENT", 1) || has("DROP", 1) || has("CREATE", 1) && !fills_table;
    match error.as_db_error().filter(|refusal| {
        reads_no_rows && ["22", "23", "2F", "38", "39", "P0", "XX"].contains(&&refusal.code().code()[..2])
    }) {
        Some(refusal) => {
            Error::new(refusal.message(), "check that definition in the source, or leave it out with `target.exclude`")
        }
        None => describe(error),
    }
}

/// For a statement that reads values as names, so that even an error about a name may quote one.
pub fn describe_on_values(error: tokio_postgres::Error) -> Error {
    describe_as(&error, true)
}

/// For an error among the rows of a query. A filter may read a value as a name, a pattern or a query, and quote it.
pub fn describe_among_rows(error: tokio_postgres::Error) -> Error {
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
        let lost = Error::new(format!("the connection to PostgreSQL was lost ({})", causes(error)), LOST);
        return lost.transient().outage(Outage::Lost);
    };
    let is_transient = ["08", "40", "57P"].iter().any(|class| error.code().code().starts_with(class));
    Error { is_transient, ..from_server(error, is_on_values) }
}

fn from_server(error: &DbError, is_on_values: bool) -> Error {
    let code = error.code().code();
    let own_words = |help| Error::new(error.message(), help);
    let constraint = error.constraint().map(|name| format!(" {name:?}")).unwrap_or_default();
    // The context of a COPY reads `COPY table, line 1, column name`, and may go on with the value.
    let context = || error.where_().into_iter().flat_map(str::lines);
    let in_context = context().find(|line| line.starts_with("COPY ")).and_then(|line| line.split_once(", column "));
    let column = error.column().or(in_context.and_then(|(_, rest)| rest.split(':').next()));
    let place = column.map(|column| format!("column {column}: ")).unwrap_or_default();
    let told = |what: &str| format!("{place}{what} (SQLSTATE {code})");
    let breach = |what: &str| Error::breach(told(what), error.constraint().or(column));
    // A function can raise any code, with any text.
    let code_or_raised = if error.routine() == Some("exec_stmt_raise") { "P0001" } else { code };
    match (code_or_raised, &code_or_raised[..2]) {
        ("25006", _) => own_words("connect to the primary, as a role that may write"),
        ("42501", _) => own_words("grant that right to the role; a copy can also leave the table or column out"),
        _ if code == "53100" || error.message().starts_with("could not extend") => {
            own_words("free some space on the server")
        }
        _ if error.message().ends_with("conflict with recovery") => own_words(ON_A_STANDBY),
        ("55P03", _) => {
            let help = "another session holds a lock; run again when it is done, or raise `lock_timeout`";
            Error::new("the wait for a lock timed out", help).outage(Outage::Locked)
        }
        ("53200", _) => own_words("raise the server's max_locks_per_transaction, or split the flow"),
        ("XX001" | "XX002", _) => Error::new(told("the server has found its own data damaged"), LOST),
        (_, "08" | "25" | "40" | "53" | "54" | "55" | "57" | "58" | "72") => own_words(LOST),
        (_, "0A" | "2B" | "3D" | "3F" | "42") if error.where_().is_none() && !is_on_values => {
            own_words("check the table's definition on both sides")
        }
        (_, "3F" | "42") if is_on_values => Error::new(
            told("a value names something that the target lacks"),
            "create that in the target, or exclude the column",
        ),
        ("23514", _) if error.constraint().is_none() => {
            Error { help: "add a partition for it, or a default one".into(), ..breach("a row fits no partition") }
        }
        ("23502", _) => breach("a value is NULL where the target allows none"),
        ("23503", _) => Error::new(
            told(&format!("a row has no parent under the foreign key{constraint}")),
            "copy the parent rows too; if the source lacks them, correct it, or make the target's key NOT VALID",
        )
        .of_kind(ErrorKind::MissingParent),
        ("23505", _) => {
            Error::duplicate(told(&format!("two rows have the same value of the key{constraint}")), error.constraint())
        }
        (_, "23") => breach(&format!("a value breaks the constraint{constraint}")),
        ("22001", _) => Error::new(told("a value is too long for the column"), "widen the target's column"),
        ("22021" | "22P05", _) => Error::new(
            told("a value has a NUL, or another character that the database's encoding lacks"),
            "correct the value, mask the column with `hash` or `constant`, or use a database with that encoding",
        ),
        ("22012", _) => {
            Error::new(told("an expression divides by zero"), "check the filters, views and generated columns")
        }
        ("22003", _) => breach("a number is out of the range of its type"),
        (_, "22") => breach("a value is not valid for its type"),
        (_, class) => {
            let function = context().find_map(|line| line.split_once("function ")?.1.split(['(', ' ']).next());
            let what = match (class, function) {
                ("21", _) => "a subquery gave several rows where one was expected".into(),
                ("27" | "09", _) => "a trigger changed the same row".into(),
                ("44", _) => "a row breaks the check option of a view".into(),
                ("HV", _) => "a foreign table's server failed".into(),
                (_, Some(function)) => format!("the function {function} raised an error"),
                _ => "the server failed inside".into(),
            };
            Error::new(told(&what), "its message may quote data, so it is only in the server's log")
        }
    }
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
