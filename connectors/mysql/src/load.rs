//! Loads rows with LOAD DATA LOCAL, or with long INSERTs where the server forbids that.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::Array;
use mysql::LocalInfileHandler;
use mysql::prelude::Queryable;
use veilflow_connectors::{Column, Error, Result, TableName, Type};
use veilflow_sql::{Parcel, Parcels, Session};

use crate::names::words;
use crate::session::{MySqlSession, driver_error, refusal};

/// What one statement carries, by LOAD DATA and by INSERT. The second is under any server's `max_allowed_packet`.
const STATEMENT_BYTES: [usize; 2] = [4 << 20, 1 << 20];

/// The server's count of a statement's warnings has 16 bits.
const MOST_WARNINGS: usize = 30_000;

/// The rows of one statement.
#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    /// A lax insert leaves an empty value in an enum. It is copied as it is, at the cost of one warning.
    empty_enums: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Text,
    /// Bytes, which the connection would take for UTF-8.
    Hex,
    /// A type that reads text in another way than the number.
    Number,
}

pub fn load(session: &mut MySqlSession, table: &TableName, columns: &[Column], parcels: Parcels) -> Result<u64> {
    let dialect = session.dialect();
    let way = |column: &Column| match dialect
        .named(column.native.as_ref().map_or("", |native| &native.type_name))
        .base
        .as_str()
    {
        "bit" | "year" => Way::Number,
        _ if matches!(column.ty, Type::Bytes { .. }) => Way::Hex,
        _ => Way::Text,
    };
    let ways: Vec<Way> = columns.iter().map(way).collect();
    let table = dialect.qualify(table);
    let names = columns.iter().map(|column| dialect.quote(&column.name)).collect::<Vec<_>>();
    let is_file = session.allows_infile;
    let mut body = Body::default();
    let mut rows = 0;
    let lacks_empty_label = |column: &Column| {
        let labels = column.native.iter().filter(|_| column.ty == Type::Enum).map(|native| words(&native.type_name));
        labels.into_iter().any(|labels| labels.iter().all(|label| label.text != "''"))
    };
    let enums: Vec<usize> = (0..columns.len()).filter(|&at| lacks_empty_label(&columns[at])).collect();
    let head = match is_file {
        true => load_statement(&table, &names, &ways, columns.iter().position(|column| column.counts_up)),
        false => format!("INTO {table} ({}) VALUES ", names.join(", ")),
    };
    for parcel in parcels {
        let parcel = parcel?;
        for row in 0..parcel.rows {
            if is_file {
                write_line(&parcel, row, &ways, &mut body.bytes)
            } else {
                write_values(&parcel, row, &ways, &mut body.bytes)
            }
            let is_empty =
                |at: &&usize| parcel.columns[**at].is_valid(row) && parcel.columns[**at].value(row).is_empty();
            body.empty_enums += enums.iter().filter(is_empty).count();
            if body.bytes.len() >= STATEMENT_BYTES[usize::from(!is_file)] || body.empty_enums > MOST_WARNINGS {
                rows += send(session, &head, &mut body)?;
            }
        }
    }
    Ok(rows + if body.bytes.is_empty() { 0 } else { send(session, &head, &mut body)? })
}

fn load_statement(table: &str, names: &[String], ways: &[Way], counter: Option<usize>) -> String {
    let (mut targets, mut settings) = (Vec::new(), Vec::new());
    for (place, (name, way)) in names.iter().zip(ways).enumerate() {
        // After a SET that leaves it out, MariaDB takes a 0 in the column that counts up for a wish for the next number.
        let is_set = counter == Some(place) && *way == Way::Text && ways.iter().any(|way| *way != Way::Text);
        settings.extend(is_set.then(|| format!("{name} = @v{place}")));
        targets.push(if *way == Way::Text && !is_set { name.clone() } else { format!("@v{place}") });
        settings.extend((*way == Way::Hex).then(|| format!("{name} = UNHEX(@v{place})")));
        settings.extend((*way == Way::Number).then(|| format!("{name} = CAST(@v{place} AS UNSIGNED)")));
    }
    let set = if settings.is_empty() { String::new() } else { format!(" SET {}", settings.join(", ")) };
    format!("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({}){set}", targets.join(", "))
}

fn send(session: &mut MySqlSession, head: &str, body: &mut Body) -> Result<u64> {
    let connection = &mut session.connection;
    let expected = std::mem::take(&mut body.empty_enums);
    let body = &mut body.bytes;
    if session.allows_infile {
        // Whatever file the server asks for, it gets these bytes.
        let shared = Arc::new(Mutex::new(std::mem::take(body)));
        let lines = shared.clone();
        connection.set_local_infile_handler(Some(LocalInfileHandler::new(move |_, file| {
            file.write_all(&lines.lock().unwrap_or_else(PoisonError::into_inner))
        })));
        connection.query_drop(head).map_err(driver_error)?;
        *body = std::mem::take(&mut shared.lock().unwrap_or_else(PoisonError::into_inner));
    } else {
        let values = str::from_utf8(&body[..body.len() - 1]);
        let values =
            values.map_err(|_| Error::new("bytes that are not UTF-8 are bound for a text column", "make it binary"))?;
        // A syntax error would quote the values.
        let verb = if expected > 0 { "INSERT IGNORE" } else { "INSERT" };
        connection.query_drop(format!("{verb} {head}{values}")).map_err(|error| match error {
            mysql::Error::MySqlError(failure) if failure.code == 1064 => {
                Error::internal("MySQL could not parse an INSERT")
            }
            error => driver_error(error),
        })?;
    }
    body.clear();
    let rows = connection.affected_rows();
    let unexpected = usize::from(connection.warnings()).saturating_sub(expected);
    if unexpected > 0 {
        // A local load only warns of a value that it has changed, or of a row that it has dropped.
        const OF_THE_BINARY_LOG: u16 = 1592;
        const TRUNCATED: u16 = 1265;
        let warnings: Vec<(String, u16, Vec<u8>)> = connection.query("SHOW WARNINGS").map_err(driver_error)?;
        let (notes, faults): (Vec<_>, Vec<_>) = warnings.iter().partition(|(_, code, _)| *code == OF_THE_BINARY_LOG);
        if unexpected > notes.len() {
            let first = faults.into_iter().min_by_key(|(_, code, _)| *code == TRUNCATED);
            let (code, text) =
                first.map_or((TRUNCATED, Default::default()), |(_, code, text)| (*code, String::from_utf8_lossy(text)));
            return Err(refusal(code, "22000", &text));
        }
    }
    Ok(rows)
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).ok();
}

/// Puts a backslash before each backslash and each of two other bytes.
fn write_escaped(mut text: &[u8], [one, other]: [u8; 2], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', one, other, text) {
        out.extend_from_slice(&text[..at]);
        out.extend([b'\\', text[at]]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn write_line(parcel: &Parcel, row: usize, ways: &[Way], out: &mut Vec<u8>) {
    for (cell, way) in parcel.row(row).zip(ways) {
        match (cell, way) {
            (None, _) => out.extend(br"\N"),
            (Some(bytes), Way::Hex) => write_hex(bytes, out),
            (Some(text), _) => write_escaped(text, *b"\t\n", out),
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

fn write_values(parcel: &Parcel, row: usize, ways: &[Way], out: &mut Vec<u8>) {
    out.push(b'(');
    for (cell, way) in parcel.row(row).zip(ways) {
        let (before, after) = [("'", "',"), ("X'", "',"), ("CAST('", "' AS UNSIGNED),")][*way as usize];
        let Some(cell) = cell else {
            out.extend(b"NULL,");
            continue;
        };
        out.extend(before.as_bytes());
        if *way == Way::Hex {
            write_hex(cell, out)
        } else {
            write_escaped(cell, *b"''", out)
        }
        out.extend(after.as_bytes());
    }
    out.pop();
    out.extend(b"),");
}
