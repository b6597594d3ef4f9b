//! Loads rows with LOAD DATA LOCAL, or with multi-row INSERTs if the server has disabled that.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::Array;
use mysql::LocalInfileHandler;
use mysql::prelude::Queryable;
use veilflow_connectors::{Column, Error, Result, TableName, Type};
use veilflow_sql::{EncodedBatch, EncodedBatches, Session};

use crate::json_numbers::{respell_documents, rounds_twice};
use crate::names::tokenize;
use crate::session::{MySqlSession, driver_error, server_error};

/// The size at which a LOAD DATA and an INSERT are sent. The second is below any server's `max_allowed_packet`.
const STATEMENT_BYTES: [usize; 2] = [4 << 20, 1 << 20];

/// The server counts a statement's warnings in 16 bits.
const MAX_WARNINGS: usize = 30_000;

/// The rows of one statement.
#[derive(Default)]
struct RowBuffer {
    bytes: Vec<u8>,
    /// A non-strict insert can leave an empty value in an enum. Each is copied as it is, and raises one warning.
    empty_enums: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Text,
    /// For binary data, which the connection would interpret as UTF-8.
    Hex,
    /// For `bit` and `year`, which interpret a string differently from a number.
    Number,
}

pub fn load(
    session: &mut MySqlSession,
    table: &TableName,
    columns: &[Column],
    encoded_batches: EncodedBatches,
) -> Result<u64> {
    let dialect = session.dialect();
    let encoding = |column: &Column| match dialect.parse_column_type(column).base.as_str() {
        "bit" | "year" => Encoding::Number,
        _ if matches!(column.ty, Type::Bytes { .. }) => Encoding::Hex,
        _ => Encoding::Text,
    };
    let encodings: Vec<Encoding> = columns.iter().map(encoding).collect();
    let table = dialect.qualify(table);
    let names = columns.iter().map(|column| dialect.quote(&column.name)).collect::<Vec<_>>();
    let uses_infile = session.allows_infile;
    let mut body = RowBuffer::default();
    let mut rows = 0;
    let lacks_empty_label = |column: &Column| {
        let labels = column.native.iter().filter(|_| column.ty == Type::Enum).map(|native| tokenize(&native.type_name));
        labels.into_iter().any(|labels| labels.iter().all(|label| label.text != "''"))
    };
    let enums: Vec<usize> = (0..columns.len()).filter(|&at| lacks_empty_label(&columns[at])).collect();
    let mut json_columns: Vec<usize> = (0..columns.len()).filter(|&at| is_native_json(&columns[at])).collect();
    if !json_columns.is_empty() && !rounds_twice(&mut session.connection) {
        json_columns.clear();
    }
    let prefix = match uses_infile {
        true => load_statement(&table, &names, &encodings, columns.iter().position(|column| column.counts_up)),
        false => format!("INTO {table} ({}) VALUES ", names.join(", ")),
    };
    for encoded_batch in encoded_batches {
        let mut encoded_batch = encoded_batch?;
        for &at in &json_columns {
            let documents = &mut encoded_batch.columns[at];
            *documents = respell_documents(documents).ok_or_else(|| {
                let message = format!("{} has a number with more digits than MySQL's JSON can hold", columns[at].name);
                Error::new(message, "create the target's column as `longtext`, or mask or exclude the column")
            })?;
        }
        for row in 0..encoded_batch.rows {
            if uses_infile {
                write_line(&encoded_batch, row, &encodings, &mut body.bytes)
            } else {
                write_values(&encoded_batch, row, &encodings, &mut body.bytes)
            }
            let is_empty = |at: &&usize| {
                encoded_batch.columns[**at].is_valid(row) && encoded_batch.columns[**at].value(row).is_empty()
            };
            body.empty_enums += enums.iter().filter(is_empty).count();
            if body.bytes.len() >= STATEMENT_BYTES[usize::from(!uses_infile)] || body.empty_enums > MAX_WARNINGS {
                rows += send(session, &prefix, &mut body)?;
            }
        }
    }
    Ok(rows + if body.bytes.is_empty() { 0 } else { send(session, &prefix, &mut body)? })
}

fn is_native_json(column: &Column) -> bool {
    column.native.as_ref().is_some_and(|native| native.type_name == "json")
}

fn load_statement(table: &str, names: &[String], encodings: &[Encoding], auto_increment: Option<usize>) -> String {
    let mut targets = Vec::new();
    let mut assignments = Vec::new();
    for (index, (name, encoding)) in names.iter().zip(encodings).enumerate() {
        // If a SET clause omits the AUTO_INCREMENT column, MariaDB replaces a 0 in it with the next number.
        let needs_assignment = auto_increment == Some(index)
            && *encoding == Encoding::Text
            && encodings.iter().any(|encoding| *encoding != Encoding::Text);
        assignments.extend(needs_assignment.then(|| format!("{name} = @v{index}")));
        targets.push(if *encoding == Encoding::Text && !needs_assignment {
            name.clone()
        } else {
            format!("@v{index}")
        });
        assignments.extend((*encoding == Encoding::Hex).then(|| format!("{name} = UNHEX(@v{index})")));
        assignments.extend((*encoding == Encoding::Number).then(|| format!("{name} = CAST(@v{index} AS UNSIGNED)")));
    }
    let set = if assignments.is_empty() { String::new() } else { format!(" SET {}", assignments.join(", ")) };
    format!("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({}){set}", targets.join(", "))
}

fn send(session: &mut MySqlSession, prefix: &str, body: &mut RowBuffer) -> Result<u64> {
    let connection = &mut session.connection;
    let expected_warnings = std::mem::take(&mut body.empty_enums);
    let body = &mut body.bytes;
    if session.allows_infile {
        // The server gets these bytes whichever file it asks for.
        let shared = Arc::new(Mutex::new(std::mem::take(body)));
        let lines = shared.clone();
        connection.set_local_infile_handler(Some(LocalInfileHandler::new(move |_, file| {
            file.write_all(&lines.lock().unwrap_or_else(PoisonError::into_inner))
        })));
        connection.query_drop(prefix).map_err(driver_error)?;
        *body = std::mem::take(&mut shared.lock().unwrap_or_else(PoisonError::into_inner));
    } else {
        let values = str::from_utf8(&body[..body.len() - 1]);
        let values = values.map_err(|_| {
            Error::new("cannot write bytes that are not UTF-8 to a text column", "make the target's column binary")
        })?;
        let verb = if expected_warnings > 0 { "INSERT IGNORE" } else { "INSERT" };
        connection.query_drop(format!("{verb} {prefix}{values}")).map_err(|error| match error {
            // The message of a syntax error would quote the values.
            mysql::Error::MySqlError(failure) if failure.code == 1064 => {
                Error::internal("MySQL could not parse an INSERT")
            }
            error => driver_error(error),
        })?;
    }
    body.clear();
    let rows = connection.affected_rows();
    let unexpected = usize::from(connection.warnings()).saturating_sub(expected_warnings);
    if unexpected > 0 {
        // LOAD DATA LOCAL raises only a warning when it changes a value or drops a row.
        const UNSAFE_FOR_BINLOG: u16 = 1592;
        const TRUNCATED: u16 = 1265;
        let warnings: Vec<(String, u16, Vec<u8>)> = connection.query("SHOW WARNINGS").map_err(driver_error)?;
        let (notes, problems): (Vec<_>, Vec<_>) = warnings.iter().partition(|(_, code, _)| *code == UNSAFE_FOR_BINLOG);
        if unexpected > notes.len() {
            let first = problems.into_iter().min_by_key(|(_, code, _)| *code == TRUNCATED);
            let (code, text) =
                first.map_or((TRUNCATED, Default::default()), |(_, code, text)| (*code, String::from_utf8_lossy(text)));
            return Err(server_error(code, "22000", &text));
        }
    }
    Ok(rows)
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).ok();
}

/// Escapes each backslash, and each of the two given bytes, with a backslash.
fn write_escaped(mut text: &[u8], [one, other]: [u8; 2], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', one, other, text) {
        out.extend_from_slice(&text[..at]);
        out.extend([b'\\', text[at]]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn write_line(encoded_batch: &EncodedBatch, row: usize, encodings: &[Encoding], out: &mut Vec<u8>) {
    for (cell, encoding) in encoded_batch.row(row).zip(encodings) {
        match (cell, encoding) {
            (None, _) => out.extend(br"\N"),
            (Some(bytes), Encoding::Hex) => write_hex(bytes, out),
            (Some(text), _) => write_escaped(text, *b"\t\n", out),
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

fn write_values(encoded_batch: &EncodedBatch, row: usize, encodings: &[Encoding], out: &mut Vec<u8>) {
    out.push(b'(');
    for (cell, encoding) in encoded_batch.row(row).zip(encodings) {
        let (before, after) = [("'", "',"), ("X'", "',"), ("CAST('", "' AS UNSIGNED),")][*encoding as usize];
        let Some(cell) = cell else {
            out.extend(b"NULL,");
            continue;
        };
        out.extend(before.as_bytes());
        if *encoding == Encoding::Hex {
            write_hex(cell, out)
        } else {
            write_escaped(cell, *b"''", out)
        }
        out.extend(after.as_bytes());
    }
    out.pop();
    out.extend(b"),");
}
