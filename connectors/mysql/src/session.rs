//! Runs statements on one MySQL connection, and classifies the server's errors.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use mysql::prelude::Queryable;
use mysql::{Conn, Value};
use regex::Regex;
use veilflow_connectors::tokens::{MYSQL, splice, tokens};
use veilflow_connectors::{Catalog, Column, Definitions, Diagnostic, Error, Result, ServerErrorKind, TableName};
use veilflow_sql::{
    Canceller, CurrentDatabase, Dialect, EncodedBatches, Listing, RowSink, SchemaEditor, Session, TableFingerprints,
    Toggle,
};

use crate::dialect::ServerVariant;
use crate::grants::Grants;
use crate::{Server, definitions, load, names, result_columns, table_identity, triggers};

const VARIABLES: &str =
    "SHOW VARIABLES WHERE Variable_name IN ('version', 'local_infile', 'time_zone', 'system_time_zone',
    'sql_mode', 'sql_require_primary_key', 'sql_generate_invisible_primary_key', 'innodb_force_primary_key',
    'explicit_defaults_for_timestamp', 'show_gipk_in_create_table_and_information_schema')";

pub struct MySqlSession {
    server: Server,
    pub connection: Conn,
    dialect: &'static Dialect,
    pub allows_infile: bool,
}

impl MySqlSession {
    pub(crate) fn new(server: Server) -> Result<Self> {
        let mut connection = server.connection()?;
        // The server's default limits could truncate even the list of variables.
        connection
            .query_drop("SET sql_select_limit = 18446744073709551615, sql_big_selects = 1")
            .map_err(driver_error)?;
        let variables: HashMap<String, String> =
            connection.query(VARIABLES).map_err(driver_error)?.into_iter().collect();
        let value = |name: &str| variables.get(name).map_or("", String::as_str);
        let is_utc = |name: &str| ["+00:00", "UTC", "Etc/UTC"].contains(&value(name));
        let key_settings =
            ["sql_require_primary_key", "sql_generate_invisible_primary_key", "innodb_force_primary_key"];
        let variant = ServerVariant {
            is_mariadb: value("version").contains("MariaDB"),
            is_in_utc: is_utc(if value("time_zone") == "SYSTEM" { "system_time_zone" } else { "time_zone" }),
            has_ansi_quotes: value("sql_mode").contains("ANSI_QUOTES"),
            requires_primary_key: key_settings.into_iter().any(|name| value(name) == "ON"),
        };
        if !variant.is_in_utc {
            connection.query_drop("SET @veilflow_zone = @@time_zone").map_err(driver_error)?;
        }
        // Older servers do not let a session set these.
        for name in ["explicit_defaults_for_timestamp", "show_gipk_in_create_table_and_information_schema"] {
            if value(name) == "OFF" {
                connection.query_drop(format!("SET {name} = ON")).ok();
            }
        }
        Ok(Self { server, connection, dialect: variant.dialect(), allows_infile: value("local_infile") == "ON" })
    }

    /// Reads missing foreign key actions from SHOW CREATE TABLE. MariaDB's catalog hides them from a user who has only
    /// SELECT on the table.
    fn fill_in_actions(&mut self, keys: &mut [Vec<String>]) {
        let mut create_statements = HashMap::new();
        for row in keys.iter_mut().filter(|row| row[8].is_empty()) {
            let table = format!("{}.{}", self.dialect.quote(&row[0]), self.dialect.quote(&row[1]));
            let sql = create_statements.entry(table).or_insert_with_key(|table| {
                self.texts(&format!("SHOW CREATE TABLE {table}"), 2).unwrap_or_default().concat().concat()
            });
            let start = format!("  CONSTRAINT {} FOREIGN KEY", self.dialect.quote(&row[2]));
            let line = sql.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
            for (index, event) in [(7, "UPDATE"), (8, "DELETE")] {
                let mut actions = ["CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION"].into_iter();
                let action = actions.find(|action| line.contains(&format!(" ON {event} {action}")));
                row[index] = action.unwrap_or("RESTRICT").into();
            }
        }
    }
}

fn kill_query(server: &Server, connection_id: u32) {
    server.connection().map(|mut other| other.query_drop(format!("KILL QUERY {connection_id}"))).ok();
}

impl Session for MySqlSession {
    fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        // Read every result set, or an error in a later one would be missed.
        let mut results = self.connection.query_iter(sql).map_err(|error| match error {
            mysql::Error::MySqlError(error) if is_definition(sql) && settings_help(error.code).is_none() => {
                let refusal = classify(error.code, &error.state).for_ddl();
                refusal.error(format_args!("MySQL error {}", error.code), &error.message)
            }
            error => driver_error(error),
        })?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop)).map_err(driver_error)?;
        }
        Ok(())
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        /// A result must be read to its end or killed from another connection. Up to this many rows are just read.
        const MAX_DRAINED_ROWS: usize = 20_000;
        let id = self.connection.connection_id();
        let width = rows.width();
        let mut result = self.connection.query_iter(sql).map_err(driver_error)?;
        let outcome = result.try_for_each(|row| {
            row.map_err(driver_error)?.unwrap_raw().iter().take(width).try_for_each(|value| match value {
                Some(Value::Bytes(bytes)) => rows.push(Some(bytes)),
                _ => rows.push(None),
            })
        });
        if outcome.is_err() && result.nth(MAX_DRAINED_ROWS).is_some() {
            kill_query(&self.server, id);
            drop(result);
            self.connection.query_drop("DO SLEEP(0)").ok();
        }
        outcome
    }

    fn canceller(&self) -> Option<Canceller> {
        let server = self.server.clone();
        let id = self.connection.connection_id();
        Some(Box::new(move || kill_query(&server, id)))
    }

    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64> {
        load::load(self, table, columns, encoded_batches)
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let mut rows = listing.by_query(self)?;
        if listing == Listing::ForeignKeys {
            self.fill_in_actions(&mut rows);
        }
        Ok(rows)
    }

    fn table_fingerprints(&mut self, table: Option<(&str, &HashSet<String>)>) -> Result<TableFingerprints> {
        table_identity::read(self, table)
    }

    fn note_hidden_objects(&mut self, catalog: &mut Catalog, _: &CurrentDatabase) -> Result<()> {
        Grants::of(self).map(|grants| grants.note_unseen(catalog))
    }

    fn definitions(&mut self, catalog: &Catalog) -> Result<Option<Definitions>> {
        definitions::read(self, catalog, true).map(Some)
    }

    fn schema_editor(&mut self) -> Option<&mut dyn SchemaEditor> {
        Some(self)
    }

    fn describe(&mut self, sql: &str, functions: &[String], catalog: &Catalog) -> Result<Vec<Column>> {
        result_columns::describe(self, sql, functions, catalog)
    }

    fn routines(&mut self) -> Result<Vec<String>> {
        let rows = definitions::routines(self)?.into_iter().chain(definitions::sequences(self)?);
        Ok(rows.map(|row| row.join(" ")).collect())
    }

    /// Replaces each collation that this server lacks with the closest one, and removes unsupported system versioning
    /// and sequence defaults.
    fn adapt(&mut self, statements: &mut [&mut String]) -> Result<Vec<Diagnostic>> {
        let mut collations = None::<HashSet<String>>;
        let mut replaced = BTreeSet::new();
        let mut versioning_warning = None;
        for sql in statements {
            let words = tokens(&MYSQL, sql);
            let mut edits = Vec::new();
            for (at, _) in words.iter().enumerate().filter(|(_, word)| word.is("COLLATE")) {
                let Some(name) = words[at + 1..].iter().find(|word| !word.is("=")) else { continue };
                let collations = match &mut collations {
                    Some(collations) => collations,
                    None => collations.insert(self.texts("SHOW COLLATION", 1)?.concat().into_iter().collect()),
                };
                let (charset, suffix) = name.text.split_once('_').unwrap_or_default();
                if !collations.contains(name.text) && !collations.contains(suffix) {
                    let nearest = format!("{charset}_{}", if suffix.ends_with("_ci") { "unicode_ci" } else { "bin" });
                    replaced.insert(format!("the target has no collation {}, and uses {nearest}", name.text));
                    edits.push((name.start..name.end(), nearest));
                }
            }
            let versioning = words.windows(3).filter(|window| window[1].is("SYSTEM") && window[2].is("VERSIONING"));
            if self.dialect.write_dialect.delete_history.is_none() {
                for window in versioning {
                    versioning_warning = Some(Diagnostic::warning(
                        "MySQL has no system versioning, so the copy's tables keep no history",
                        "no action is needed",
                    ));
                    edits.push((window[0].start..window[2].end(), String::new()));
                }
            }
            edits.sort_by_key(|(span, _)| span.start);
            let has_sequences = self.dialect.write_dialect.advance_sequence.is_some();
            **sql = names::without_foreign_sequences(&splice(sql, edits), has_sequences);
        }
        let warning = |message| Diagnostic::warning(message, "text may sort and compare differently in the copy");
        Ok(replaced.into_iter().map(warning).chain(versioning_warning).collect())
    }

    fn triggers(&mut self, tables: &HashSet<&TableName>, _: &CurrentDatabase) -> Result<Option<Vec<Toggle>>> {
        triggers::toggles(self, tables).map(Some)
    }
}

/// Whether a statement neither contains nor reads row values. ALTER and CREATE INDEX do read them.
fn is_definition(sql: &str) -> bool {
    let mut words = sql.split_whitespace().map(str::to_ascii_uppercase);
    match words.next().unwrap_or_default().as_str() {
        "CREATE" => !words.any(|word| word == "INDEX" || word == "SELECT"),
        word => ["DROP", "RENAME"].contains(&word),
    }
}

/// The help text for errors that are caused by the server's settings, and whose messages quote no values.
fn settings_help(code: u16) -> Option<&'static str> {
    match code {
        1173 | 3750 => Some("give the table a primary key in the source, or create it in the target with one"),
        1290 | 1792 | 1836 => Some("use a server and a user that are not read-only"),
        _ => None,
    }
}

fn classify(code: u16, state: &str) -> ServerErrorKind {
    match code {
        1044 | 1045 | 1142 | 1143 | 1227 | 1370 | 1419 => ServerErrorKind::Privileges,
        1205 => ServerErrorKind::Locked,
        1021 | 1037 | 1041 | 1114 => ServerErrorKind::OutOfSpace,
        1062 | 1859 => ServerErrorKind::Duplicate,
        1048 | 1263 | 1364 => ServerErrorKind::Null,
        1264 | 1265 | 1292 | 1300 | 1366 | 1416 | 3140 => ServerErrorKind::Value,
        1526 | 3819 | 4025 => ServerErrorKind::Constraint,
        1317 | 1927 | 4031 => ServerErrorKind::Lost,
        1644 => ServerErrorKind::Raised,
        1005 | 1111 | 1215 | 1267 | 1273 | 1356 | 1418 | 1449 | 1822 | 1826 | 3780 => ServerErrorKind::Statement,
        _ => ServerErrorKind::from_sqlstate(state),
    }
}

/// Converts a server error or warning. If its text may quote a value, only the name of the column, key or constraint is
/// kept.
pub fn server_error(code: u16, state: &str, text: &str) -> Error {
    static SUBJECT: LazyLock<Regex> = LazyLock::new(|| {
        let value_pattern = r"(?:for|to NOT NULL) (column|key) (?:[^ ]*\.)?['`]?([^'`]+)['`](?: at row [0-9]+)?$";
        let constraint_pattern = r"^(?:Check )?((?i)constraint|column|field) ['`]([^'`]+)['`]";
        Regex::new(&format!("{value_pattern}|{constraint_pattern}")).expect("the pattern is fixed")
    });
    let refusal = match code {
        1153 => return Error::new("a row is larger than the server's `max_allowed_packet`", "raise that setting"),
        _ if let Some(help) = settings_help(code) => return Error::new(format!("{text} (MySQL error {code})"), help),
        1412 => return Error::altered_during_run(),
        _ => classify(code, state),
    };
    let captures =
        SUBJECT.captures(text).filter(|_| !matches!(refusal, ServerErrorKind::Statement | ServerErrorKind::Raised));
    let subject = captures.map(|captures| captures.extract::<2>().1);
    let error = refusal.error_about(subject.map(|[_, name]| name), format_args!("MySQL error {code}"), text);
    match subject {
        Some([kind, name]) => error.within(format_args!("{} {name}", kind.to_lowercase())),
        None => error,
    }
}

pub(crate) fn driver_error(error: mysql::Error) -> Error {
    match error {
        mysql::Error::MySqlError(error) => server_error(error.code, &error.state, &error.message),
        mysql::Error::CodecError(error) if error.to_string().contains("larger than max_allowed_packet") => {
            Error::row_too_large()
        }
        error if error.is_connectivity_error() => ServerErrorKind::Lost.error("MySQL", ""),
        _ => Error::internal("MySQL sent an unexpected response"),
    }
}
