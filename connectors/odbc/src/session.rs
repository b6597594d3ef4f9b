//! Connects, reads and loads through the ODBC driver manager.

use std::fmt;
use std::num::NonZeroUsize;

use odbc_api::buffers::BufferDesc;
use odbc_api::{BindParamDesc, Connection, ConnectionOptions, Cursor, DataType, Nullable};
use veilflow_connectors::{Column, Error, Outage, Result, ServerErrorKind, TableName, TransactionStep, Type};
use veilflow_sql::{Dialect, Driver, EncodedBatch, EncodedBatches, Listing, RowSink, Session};

use crate::{catalog, dialects};

/// The maximum size of the buffers for one insert. Each cell is as large as the longest value in its column.
const MAX_BUFFER_BYTES: usize = 8 << 20;

pub struct ConnectionString(pub String);

impl ConnectionString {
    /// Yields each lowercase key with its value. A value in braces may contain semicolons.
    fn attributes(&self) -> impl Iterator<Item = (String, &str)> {
        let mut in_braces = false;
        let mut follows_brace = false;
        let is_separator = move |character: char| {
            // `}}` stands for a brace inside the value, so the second one opens the braces again.
            let is_escape = follows_brace && character == '}';
            follows_brace = in_braces && character == '}';
            in_braces = character == '{' || is_escape || in_braces && character != '}';
            character == ';' && !in_braces
        };
        self.0
            .split(is_separator)
            .filter_map(|part| part.split_once('='))
            .map(|(key, value)| (key.trim().to_lowercase(), value))
    }
}

/// Shows only the attributes that are known not to be secret.
impl fmt::Display for ConnectionString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SAFE_ATTRIBUTES: [&str; 10] =
            ["dsn", "driver", "server", "servername", "host", "hostname", "system", "dbcname", "port", "database"];
        let attributes = self
            .attributes()
            .filter(|(key, _)| SAFE_ATTRIBUTES.contains(&key.as_str()))
            .map(|(key, value)| format!("{key}={value}"));
        write!(f, "odbc:{}", attributes.collect::<Vec<_>>().join(";"))
    }
}

impl Driver for ConnectionString {
    fn connect(&self) -> Result<Box<dyn Session>> {
        let options = ConnectionOptions { login_timeout_sec: Some(15), ..ConnectionOptions::default() };
        let connection = odbc_api::environment()
            .and_then(|environment| environment.connect_with_connection_string(&self.0, options))
            .map_err(|error| {
                let secrets = self
                    .attributes()
                    .filter(|(key, value)| (key.contains("pwd") || key.contains("pass")) && !value.is_empty());
                let cause = secrets.fold(error.to_string().replace('\n', " "), |cause, (_, secret)| {
                    let escaped = secret.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(secret);
                    cause.replace(escaped, "***").replace(&escaped.replace("}}", "}"), "***")
                });
                Error::new(
                    format!("cannot connect to {self}: {cause}"),
                    "check the connection string, and that its driver is installed",
                )
                .transient()
                .outage(Outage::Unreachable)
            })?;
        let dialect = dialects::for_dbms(&connection.database_management_system_name().map_err(driver_error)?);
        Ok(Box::new(OdbcSession { connection, dialect, label: self.to_string() }))
    }
}

pub struct OdbcSession {
    pub connection: Connection<'static>,
    dialect: &'static Dialect,
    pub label: String,
}

/// Fetches each value separately, so that none is truncated to the size of a buffer.
pub fn read_rows(mut cursor: impl Cursor, rows: &mut RowSink) -> Result<()> {
    let mut bytes = Vec::new();
    let mut wide = Vec::new();
    while let Some(mut row) = cursor.next_row().map_err(driver_error)? {
        for (column, number) in (0..rows.width()).zip(1..) {
            match rows.ty(column) {
                Type::Bytes { .. } => {
                    rows.push(row.get_binary(number, &mut bytes).map_err(driver_error)?.then_some(&bytes[..]))?
                }
                // A driver's text form of a float may have too few digits.
                Type::Float { .. } => {
                    let mut float = Nullable::<f64>::null();
                    row.get_data(number, &mut float).map_err(driver_error)?;
                    rows.push_text(float.into_opt().map(|number| number.to_string()).as_deref())?;
                }
                _ => {
                    let text =
                        row.get_wide_text(number, &mut wide).map_err(driver_error)?.then(|| String::from_utf16(&wide));
                    rows.push(
                        text.as_ref().map(|decoded| decoded.as_ref().map_or(&b"\xff"[..], |string| string.as_bytes())),
                    )?;
                }
            }
        }
    }
    Ok(())
}

/// Describes the parameter for a column whose longest value has `longest` bytes.
fn parameter(ty: &Type, longest: usize) -> BindParamDesc {
    let length = NonZeroUsize::new(longest.max(1));
    let is_long = longest > 2000;
    let text = BufferDesc::Text { max_str_len: longest.max(1) };
    let wide = BufferDesc::WText { max_str_len: longest.max(1) };
    let (buffer_desc, data_type) = match *ty {
        Type::Bytes { .. } if is_long => {
            (BufferDesc::Binary { max_bytes: longest }, DataType::LongVarbinary { length })
        }
        Type::Bytes { .. } => (BufferDesc::Binary { max_bytes: longest.max(1) }, DataType::Varbinary { length }),
        Type::Integer { signed: true, .. } => (text, DataType::BigInt),
        Type::Decimal { precision, scale } => {
            (text, DataType::Decimal { precision: precision.into(), scale: scale.into() })
        }
        Type::Float { .. } => (text, DataType::Double),
        Type::Date => (text, DataType::Date),
        Type::Timestamp { zone: None, .. } => {
            (text, DataType::Timestamp { precision: longest.saturating_sub(20) as i16 })
        }
        _ if is_long => (wide, DataType::WLongVarchar { length }),
        _ => (wide, DataType::WVarchar { length }),
    };
    BindParamDesc { buffer_desc, data_type }
}

impl OdbcSession {
    fn insert(&self, sql: &str, columns: &[Column], encoded_batch: &EncodedBatch) -> Result<()> {
        let longest: Vec<usize> =
            encoded_batch.columns.iter().map(|cells| cells.offsets().lengths().max().unwrap_or(0)).collect();
        let batch_rows = (MAX_BUFFER_BYTES / longest.iter().map(|length| 2 * length + 10).sum::<usize>())
            .clamp(1, encoded_batch.rows);
        let parameters = columns.iter().zip(&longest).map(|(column, &longest)| parameter(&column.ty, longest));
        let statement = self.connection.prepare(sql).map_err(driver_error)?;
        let mut inserter = statement.into_column_inserter(batch_rows, parameters).map_err(driver_error)?;
        for start in (0..encoded_batch.rows).step_by(batch_rows) {
            let count = batch_rows.min(encoded_batch.rows - start);
            inserter.set_num_rows(count);
            for (index, cells) in encoded_batch.columns.iter().enumerate() {
                let cells = cells.slice(start, count);
                if let Some(mut buffer) = inserter.column_mut(index).as_binary() {
                    cells.iter().enumerate().for_each(|(row, cell)| buffer.set_cell(row, cell));
                } else if let Some(mut buffer) = inserter.column_mut(index).as_text() {
                    cells.iter().enumerate().for_each(|(row, cell)| buffer.set_cell(row, cell));
                } else if let Some(mut buffer) = inserter.column_mut(index).as_wide_text() {
                    for (row, cell) in cells.iter().enumerate() {
                        let text = cell
                            .map(str::from_utf8)
                            .transpose()
                            .map_err(|_| ServerErrorKind::Value.error("ODBC", "").within(&columns[index].name))?;
                        buffer.set_cell(row, text.map(|text| text.encode_utf16().collect::<Vec<_>>()).as_deref());
                    }
                }
            }
            inserter.execute().map_err(driver_error)?;
        }
        Ok(())
    }
}

impl Session for OdbcSession {
    fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.connection.execute(sql, (), None).map(drop).map_err(driver_error)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        self.connection.execute(sql, (), None).map_err(driver_error)?.map_or(Ok(()), |cursor| read_rows(cursor, rows))
    }

    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64> {
        let names = self.dialect.list(columns.iter().map(|column| &column.name));
        let placeholders = vec!["?"; columns.len()].join(", ");
        let sql = format!("INSERT INTO {} ({names}) VALUES ({placeholders})", self.dialect.qualify(table));
        let mut rows = 0;
        for encoded_batch in encoded_batches {
            let encoded_batch = encoded_batch?;
            self.insert(&sql, columns, &encoded_batch)?;
            rows += encoded_batch.rows as u64;
        }
        Ok(rows)
    }

    fn transact(&mut self, step: TransactionStep) -> Result<()> {
        match step {
            TransactionStep::Begin => {}
            TransactionStep::Commit => self.connection.commit().map_err(driver_error)?,
            TransactionStep::Rollback => self.connection.rollback().map_err(driver_error)?,
        }
        self.connection.set_autocommit(!matches!(step, TransactionStep::Begin)).map_err(driver_error)
    }

    fn begin_snapshot(&mut self) -> Result<bool> {
        self.transact(TransactionStep::Begin).and_then(|()| self.run_all(self.dialect.snapshot)).map(|()| true)
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        if self.dialect.queries.tables.is_empty() { catalog::list(self, listing) } else { listing.by_query(self) }
    }
}

pub(crate) fn driver_error(error: odbc_api::Error) -> Error {
    let odbc_api::Error::Diagnostics { record, .. } = error else { return ServerErrorKind::Unknown.error("ODBC", "") };
    let state = record.state.as_str();
    let text = record.to_string();
    let text = text.split_once("Message: ").map_or("", |(_, text)| text).lines().next().unwrap_or_default();
    ServerErrorKind::from_sqlstate(state).error(format_args!("ODBC state {state}, code {}", record.native_error), text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_in_braces_is_shown() {
        let text = ConnectionString("Pwd={a}};host=b};Servername=db1;Uid=me".into());
        assert_eq!(text.to_string(), "odbc:servername=db1");
    }
}
