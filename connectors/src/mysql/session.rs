//! A connection, and the server's errors.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use mysql::prelude::Queryable;
use mysql::{Conn, Value};
use regex::Regex;

use super::facts::{MARIADB, MYSQL};
use super::{Server, definitions, load};
use crate::database::{Facts, Parcels, Refusal, Rows, Session, Toggle};
use crate::tokens::{BACKTICKED_ESCAPED, splice, tokens};
use crate::{Catalog, Column, Concern, Definitions, Error, Result, TableName};

pub struct MySqlSession {
    server: Server,
    pub connection: Conn,
    facts: &'static Facts,
    pub allows_infile: bool,
}

impl MySqlSession {
    pub(super) fn new(server: Server) -> Result<Self> {
        let mut connection = server.connection()?;
        let found: Option<(String, bool)> = connection.query_first("SELECT VERSION(), @@local_infile")?;
        let (version, allows_infile) = found.unwrap_or_default();
        Ok(Self {
            server,
            connection,
            facts: if version.contains("MariaDB") { &MARIADB } else { &MYSQL },
            allows_infile,
        })
    }
}

impl Session for MySqlSession {
    fn facts(&self) -> &'static Facts {
        self.facts
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        // An error in a later result would otherwise go unseen.
        let mut results = self.connection.query_iter(sql)?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop))?;
        }
        Ok(())
    }

    fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        /// A result must be read to its end, or else stopped from another connection.
        const WORTH_STOPPING: usize = 20_000;
        let (id, width) = (self.connection.connection_id(), rows.width());
        let mut result = self.connection.query_iter(sql)?;
        let outcome = result.try_for_each(|row| {
            row?.unwrap_raw().iter().take(width).try_for_each(|value| match value {
                Some(Value::Bytes(bytes)) => rows.push(Some(bytes)),
                _ => rows.push(None),
            })
        });
        if outcome.is_err() && result.nth(WORTH_STOPPING).is_some() {
            self.server.connection().map(|mut other| other.query_drop(format!("KILL QUERY {id}"))).ok();
            drop(result);
            self.connection.query_drop("DO SLEEP(0)").ok();
        }
        outcome
    }

    fn load(&mut self, table: &TableName, columns: &[Column], parcels: Parcels) -> Result<u64> {
        load::load(self, table, columns, parcels)
    }

    fn definitions(&mut self, catalog: &Catalog) -> Result<Option<Definitions>> {
        definitions::read(self, catalog).map(Some)
    }

    fn routines(&mut self) -> Result<Vec<String>> {
        Ok(definitions::routines(self)?.into_iter().map(|row| row.join(" ")).collect())
    }

    /// A collation that this server lacks gives way to one that compares most alike.
    fn adapt(&mut self, statements: &mut [&mut String]) -> Result<Vec<Concern>> {
        let (mut known, mut replaced) = (None::<HashSet<String>>, BTreeSet::new());
        for sql in statements {
            let (words, mut edits) = (tokens(&BACKTICKED_ESCAPED, sql), Vec::new());
            for (at, _) in words.iter().enumerate().filter(|(_, own)| own.is("COLLATE")) {
                let Some(name) = words[at + 1..].iter().find(|own| !own.is("=")) else { continue };
                let known = match &mut known {
                    Some(known) => known,
                    None => known.insert(self.texts("SHOW COLLATION", 1)?.concat().into_iter().collect()),
                };
                let (set, rest) = name.text.split_once('_').unwrap_or_default();
                if !known.contains(name.text) && !known.contains(rest) {
                    let nearest = format!("{set}_{}", if rest.ends_with("_ci") { "unicode_ci" } else { "bin" });
                    replaced.insert(format!("the target has no collation {}, and uses {nearest}", name.text));
                    edits.push((name.start..name.end(), nearest));
                }
            }
            **sql = splice(sql, edits);
        }
        Ok(replaced.into_iter().map(|own| Concern::warning(own, "text may sort and compare in another way")).collect())
    }

    /// A trigger cannot be disabled, so it is dropped and made again.
    fn triggers(&mut self, is_wanted: &dyn Fn(&str, &str) -> bool) -> Result<Option<Vec<Toggle>>> {
        let mut toggles = Vec::new();
        for triggers in definitions::triggers(self)?.chunk_by(|one, other| one[0] == other[0]) {
            let mut toggle = Toggle::default();
            for name in triggers.iter().filter(|row| is_wanted("", &row[0])).map(|row| &row[1]) {
                let [mode, create] = definitions::source_of(self, "trigger", name)?;
                toggle.off.push(format!("DROP TRIGGER {}", self.facts.quote(name)));
                toggle.on.extend([mode, create, self.facts.writing.settings.concat()]);
                definitions::check_definer(self, name)?;
            }
            toggles.extend((!toggle.on.is_empty()).then_some(toggle));
        }
        Ok(Some(toggles))
    }
}

/// The error, or warning, with this code. Of a text that may quote a value, only the name at its end is kept.
pub fn refusal(code: u16, state: &str, text: &str) -> Error {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?:for|to NOT NULL) (column|key) (?:[^ ]*\.)?['`]?([^'`]+)['`](?: at row [0-9]+)?$";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    let refusal = match code {
        1044 | 1045 | 1142 | 1143 | 1227 | 1370 | 1419 => Refusal::Rights,
        1205 => Refusal::Locked,
        1021 | 1037 | 1041 | 1114 => Refusal::Full,
        1062 | 1859 => Refusal::Duplicate,
        1048 | 1263 | 1364 => Refusal::Null,
        1264 | 1265 | 1292 | 1300 | 1366 | 1416 | 3140 => Refusal::Value,
        1526 | 3819 | 4025 => Refusal::Constraint,
        1317 | 1927 | 4031 => Refusal::Lost,
        1153 => return Error::new("a row is larger than the server's `max_allowed_packet`", "raise that setting"),
        1005 | 1111 | 1215 | 1267 | 1273 | 1290 | 1356 | 1412 | 1418 | 1449 | 1822 | 1826 | 3780 => Refusal::Statement,
        _ => Refusal::of_state(state),
    };
    let error = refusal.error(format_args!("MySQL error {code}"), text);
    match NAME.captures(text).filter(|_| refusal != Refusal::Statement) {
        Some(found) => error.within(format_args!("{} {}", &found[1], &found[2])),
        None => error,
    }
}

impl From<mysql::Error> for Error {
    fn from(error: mysql::Error) -> Self {
        match error {
            mysql::Error::MySqlError(error) => refusal(error.code, &error.state, &error.message),
            error if error.is_connectivity_error() => Refusal::Lost.error("MySQL", ""),
            _ => Self::internal("MySQL gave an answer that was not expected"),
        }
    }
}
