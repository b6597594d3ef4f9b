//! Writes the statements of a dump.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use veilflow_connectors::dump::DumpWriter;
use veilflow_connectors::{Column, Definition, DefinitionKind, Diagnostic, Load, Result, TableName, TargetWork, Type};
use veilflow_sql::{DdlBuilder, Dialect, EncodedBatch, WriteDialect, as_created, parts_by_table, without_renamed};

use crate::dialect::MYSQL;
use crate::load::write_hex;

/// RESTRICT and NO ACTION mean the same, and each of the two servers shows the one that it does not default to.
static DIALECT: Dialect =
    Dialect { write_dialect: WriteDialect { actions: [&["CASCADE", "SET NULL"]; 2], ..MYSQL.write_dialect }, ..MYSQL };

/// This is below any server's `max_allowed_packet`.
const STATEMENT_BYTES: usize = 512 << 10;
const SET_MODE: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';\n";

pub struct MySqlDump {
    work: Arc<TargetWork>,
    tables: Vec<String>,
    /// The views, routines and triggers.
    objects: Vec<Definition>,
    /// For each load, the columns of its batches as they are created.
    columns: Vec<Vec<Column>>,
    warnings: Vec<Diagnostic>,
}

fn name_of(load: &Load) -> String {
    DIALECT.quote(&load.table.name.flat())
}

impl MySqlDump {
    pub fn new(work: &Arc<TargetWork>) -> Self {
        let mut builder = DdlBuilder {
            dialect: &DIALECT,
            used_names: HashSet::new(),
            defers_checks: false,
            inlines_keys: true,
            warnings: Vec::new(),
        };
        let parts = parts_by_table(&work.definitions);
        let mut tables = Vec::new();
        for load in &work.loads {
            let mut table = load.table.clone();
            table.foreign_keys.iter_mut().for_each(|key| key.parent = TableName::bare(key.parent.flat()));
            let parts = table.definition.as_deref().and_then(|id| parts.get(id)).map_or(&[][..], Vec::as_slice);
            let ddl = builder.table(&table, parts, &name_of(load));
            tables.extend([ddl.create].into_iter().chain(ddl.indexes));
        }
        let loads: HashMap<&str, &Load> =
            work.loads.iter().filter_map(|load| Some((load.table.definition.as_deref()?, load))).collect();
        let (all, warnings) = without_renamed(work, |id| loads.get(id).map(|load| (*load, load.table.name.flat())));
        let is_stored = |object: &&Definition| {
            matches!(object.kind, DefinitionKind::View | DefinitionKind::Trigger | DefinitionKind::Function)
        };
        let columns_of = |load: &Load| load.carried().map(|column| as_created(&DIALECT, &load.table, column)).collect();
        Self {
            work: work.clone(),
            tables,
            objects: all.iter().filter(is_stored).cloned().collect(),
            columns: work.loads.iter().map(columns_of).collect(),
            warnings: [warnings, builder.warnings].concat(),
        }
    }

    /// Advances each sequence past the masked values of the columns that it fills.
    fn sequence_advances(&self) -> String {
        let mut statements = String::new();
        for load in &self.work.loads {
            let needs = load
                .table
                .definition
                .iter()
                .filter_map(|id| self.work.definitions.find(id))
                .flat_map(|table| &table.needs);
            for (need, sequence) in needs.filter_map(|need| Some((need, self.work.definitions.find(&need.on)?))) {
                if let Some(column) = need
                    .for_column
                    .as_ref()
                    .and_then(|name| load.table.defined_as(name))
                    .filter(|column| column.is_masked)
                {
                    // SETVAL takes only a constant.
                    let call = DIALECT.literal(&format!("DO SETVAL({}, ", DIALECT.quote(&sequence.name)));
                    let last = format!(
                        "SELECT CONCAT({call}, COALESCE(MAX({}), 0), ')') FROM {}",
                        DIALECT.quote(&column.name),
                        name_of(load)
                    );
                    statements += &format!("SET @advance = ({last});\nEXECUTE IMMEDIATE @advance;\n");
                }
            }
        }
        statements
    }
}

/// Ends statements that may contain semicolons.
fn delimited(statements: &[String]) -> String {
    let delimiter = (2..)
        .map(|length| ";".repeat(length))
        .find(|run| statements.iter().all(|sql| !sql.contains(run)))
        .unwrap_or_default();
    let statements: String = statements.iter().map(|sql| format!("{sql}\n{delimiter}\n")).collect();
    format!("DELIMITER {delimiter}\n{statements}DELIMITER ;\n")
}

/// The client reads its input as lines of text, so line ends and NUL are escaped too.
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    let mut rest = text;
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\'' | b'\n' | b'\r' | 0 | 0x1a)) {
        out.extend_from_slice(&rest[..at]);
        out.extend([
            b'\\',
            match rest[at] {
                b'\n' => b'n',
                b'\r' => b'r',
                0 => b'0',
                0x1a => b'Z',
                other => other,
            },
        ]);
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'\'');
}

impl DumpWriter for MySqlDump {
    fn warnings(&self) -> Vec<Diagnostic> {
        self.warnings.clone()
    }

    fn opening(&self) -> String {
        let mut text = format!(
            "-- MySQL dump by Veilflow, format 1\nSET NAMES utf8mb4;\nSET time_zone = '+00:00', foreign_key_checks = 0;\n{SET_MODE}"
        );
        for sequence in self.work.definitions.of_kind(DefinitionKind::Sequence) {
            let advance = sequence
                .position
                .map(|position| format!("DO SETVAL({}, {}, 0)", DIALECT.quote(&sequence.name), position.value));
            text.extend(sequence.statements.iter().chain(&advance).map(|sql| format!("{sql};\n")));
        }
        text + &self.tables.iter().map(|sql| format!("{sql};\n")).collect::<String>()
    }

    fn write_rows(&self, index: usize, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let load = &self.work.loads[index];
        let columns = &self.columns[index];
        let encoded = EncodedBatch::of(batch, load, columns, &DIALECT)?;
        let insert = format!(
            "INSERT INTO {} ({}) VALUES (",
            name_of(load),
            DIALECT.list(columns.iter().map(|column| &column.name))
        );
        let mut statement_start = None;
        for row in 0..encoded.rows {
            out.extend(if statement_start.is_none() { insert.as_bytes() } else { b",(" });
            let start = *statement_start.get_or_insert(out.len());
            for (cell, column) in encoded.row(row).zip(columns) {
                match (cell, &column.ty) {
                    (None, _) => out.extend(b"NULL"),
                    (Some(bytes), Type::Bytes { .. }) => {
                        out.extend(b"X'");
                        write_hex(bytes, out);
                        out.push(b'\'');
                    }
                    // A `bit` or a `year` would take a string for something else than its number.
                    (Some(digits), Type::Boolean | Type::Integer { .. })
                        if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) =>
                    {
                        out.extend_from_slice(digits)
                    }
                    (Some(text), _) => write_string(text, out),
                }
                out.push(b',');
            }
            out.pop();
            out.push(b')');
            if out.len() - start >= STATEMENT_BYTES || row + 1 == encoded.rows {
                out.extend(b";\n");
                statement_start = None;
            }
        }
        Ok(())
    }

    fn closing(&self) -> String {
        let objects: String = self.objects.iter().map(|object| delimited(&object.statements) + SET_MODE).collect();
        let after =
            if self.work.options.after.is_empty() { String::new() } else { delimited(&self.work.options.after) };
        format!(
            "{}{objects}SET foreign_key_checks = 1, time_zone = DEFAULT, sql_mode = DEFAULT;\n{after}{}\n",
            self.sequence_advances(),
            super::TRAILER
        )
    }
}
