//! Writes a dump that the `sqlite3` program restores.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use rusqlite::types::ValueRef;
use veilflow_connectors::dump::{DumpDialect, DumpWriter};
use veilflow_connectors::sql::{literal, name_list, quote};
use veilflow_connectors::{Diagnostic, Error, Result, TargetWork};

use crate::encode::EncodedColumn;
use crate::script::DdlScript;

pub static DIALECT: DumpDialect = DumpDialect {
    capabilities: crate::target::CAPABILITIES,
    writer: |work| Ok(Box::new(SqliteDump { script: DdlScript::new(work, HashSet::new())?, work: work.clone() })),
    recognizes: |start| start.contains("PRAGMA foreign_keys=OFF;"),
    index: |_| {
        Err(Error::new(
            "a dump of SQLite cannot be read",
            "restore it with `sqlite3 copy.db < dump.sql`, and name copy.db instead",
        ))
    },
};

/// Older versions of SQLite allow at most 500 rows in one VALUES clause.
const ROWS_IN_STATEMENT: usize = 200;

struct SqliteDump {
    work: Arc<TargetWork>,
    script: DdlScript,
}

/// The semicolon is on a line of its own, because a statement may end in a comment.
fn terminated<'a>(statements: impl IntoIterator<Item = &'a String>) -> String {
    statements
        .into_iter()
        .map(|sql| if sql.contains("--") { format!("{sql}\n;\n") } else { format!("{sql};\n") })
        .collect()
}

fn write_value(value: ValueRef, out: &mut Vec<u8>) -> std::io::Result<()> {
    let hex = |bytes: &[u8], out: &mut Vec<u8>| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"));
    match value {
        ValueRef::Null => write!(out, "NULL"),
        ValueRef::Integer(number) => write!(out, "{number}"),
        ValueRef::Real(number) if number.is_infinite() => write!(out, "{}9e999", if number < 0.0 { "-" } else { "" }),
        ValueRef::Real(number) if number.fract() == 0.0 && number.abs() < 1e15 => write!(out, "{number:?}"),
        // Older versions round twice as they read a number, and so misread some of the shortest spellings.
        ValueRef::Real(number) => write!(out, "{number:.17e}"),
        // The program reads its input as lines of text, and would change these characters.
        ValueRef::Text(bytes) => match str::from_utf8(bytes).ok().filter(|text| !text.contains(['\0', '\r'])) {
            Some(text) => write!(out, "{}", literal(text)),
            None => write!(out, "CAST(X'").and_then(|()| hex(bytes, out)).and_then(|()| write!(out, "' AS TEXT)")),
        },
        ValueRef::Blob(bytes) => write!(out, "X'").and_then(|()| hex(bytes, out)).and_then(|()| write!(out, "'")),
    }
}

impl DumpWriter for SqliteDump {
    fn warnings(&self) -> Vec<Diagnostic> {
        self.script.warnings.clone()
    }

    fn opening(&self) -> String {
        format!(
            "-- SQLite dump by Veilflow, format 1\nPRAGMA foreign_keys=OFF;\nBEGIN;\n{}",
            terminated(&self.script.before_rows)
        )
    }

    fn write_rows(&self, load: usize, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let load = &self.work.loads[load];
        let columns = EncodedColumn::of_batch(batch, load)?;
        let names = name_list(load.carried().map(|column| &column.name));
        let insert = format!("INSERT OR ABORT INTO {} ({names}) VALUES\n(", quote(&load.table.name.flat()));
        for row in 0..batch.num_rows() {
            out.extend(if row % ROWS_IN_STATEMENT == 0 { insert.as_bytes() } else { b"(" });
            for column in &columns {
                write_value(column.value(row), out).map_err(Error::internal)?;
                out.push(b',');
            }
            out.pop();
            out.extend(if (row + 1) % ROWS_IN_STATEMENT == 0 || row + 1 == batch.num_rows() {
                b");\n"
            } else {
                b"),\n"
            });
        }
        Ok(())
    }

    fn closing(&self) -> String {
        let mut statements = self.script.after_rows.clone();
        for table in self.work.loads.iter().map(|load| &load.table) {
            let has_counter = table
                .definition
                .iter()
                .filter_map(|id| self.work.definitions.find(id))
                .any(|table| table.position.is_some());
            if let Some(last) = table
                .columns
                .iter()
                .find_map(|column| column.last_sequence_value)
                .filter(|_| has_counter && table.primary_key.is_some())
            {
                let name = literal(&table.name.flat());
                statements.push(format!("INSERT INTO sqlite_sequence SELECT {name}, 0 WHERE {name} NOT IN (SELECT name FROM sqlite_sequence)"));
                statements.push(format!("UPDATE sqlite_sequence SET seq = max(seq, {last}) WHERE name = {name}"));
            }
        }
        format!("{}COMMIT;\n", terminated(statements.iter().chain(&self.work.options.after)))
    }
}
