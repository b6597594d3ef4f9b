//! The connector for Oracle Database 12.2 and later.

mod dialect;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Datelike, Timelike};
use dialect::ORACLE;
use oracledb::{Config, Connection, ErrorKind, OracleNumber, OracleTimestamp, Row, ToDbValue};
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, HOST, LOGIN, Property, SCHEMA};
use veilflow_connectors::{
    Column, Connector, Error, Result, ServerErrorKind, TableName, TransactionStep, Type, Unit, parse,
};
use veilflow_sql::{Database, Dialect, Driver, EncodedBatches, Listing, RowSink, Session};

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "Oracle",
    schemes: &["oracle"],
    parse: |url, environment| {
        let url_format = "oracle://user:password@host/service";
        let address = Address::parse(url, url_format, 1521, &["schema", "tls", "wallet"])?.with_path("service")?;
        let wallet = address.option("wallet").map(|path| environment.folder.join(path));
        let has_tls = address.choice("tls", &["false", "true"])? == "true" || wallet.is_some();
        Ok(Box::new(Database::new(Server { address, has_tls, wallet })))
    },
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["oracle"],
    "Oracle",
    &[&[HOST, Property::port("1521")], LOGIN, &[Property::required("database", "Service name"), SCHEMA]],
    |profile| profile.url("oracle", None, &[("tls", profile.if_tls("true")), ("schema", profile.get("schema"))]),
);

struct Server {
    address: Address,
    has_tls: bool,
    wallet: Option<PathBuf>,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Driver for Server {
    fn connect(&self) -> Result<Box<dyn Session>> {
        let Address { host, port, user, password, path, .. } = &self.address;
        let connect = || {
            let config = Config::default()
                .set_connect_string(&format!("{}://{host}:{port}/{path}", if self.has_tls { "tcps" } else { "tcp" }))?
                .set_credentials(user, password.as_deref().unwrap_or_default())
                .set_transport_connect_timeout(Some(Duration::from_secs(10)));
            oracledb::connect(
                self.wallet.iter().fold(config, |config, path| config.set_wallet_location(path.to_string_lossy())),
            )
        };
        let mut session = OracleSession(connect().map_err(|error| self.address.unreachable(error))?);
        if let Some(schema) = self.address.option("schema") {
            session.execute(&format!("ALTER SESSION SET CURRENT_SCHEMA = {}", ORACLE.quote(schema)))?;
        }
        Ok(Box::new(session))
    }
}

struct OracleSession(Connection);

/// Passes one value to `rows`. Dates and times are already selected as text, and numbers keep all their digits.
fn push_value(row: &Row, column: usize, rows: &mut RowSink) -> Result<()> {
    if let Ok(text) = row.get::<Option<&str>>(column) {
        rows.push(text.map(str::as_bytes))
    } else if let Ok(bytes) = row.get::<&[u8]>(column) {
        rows.push(Some(bytes))
    } else {
        let number = row.get::<OracleNumber>(column).map(|number| number.to_string());
        let float =
            || row.get::<f64>(column).or_else(|_| row.get::<f32>(column).map(f64::from)).map(|float| float.to_string());
        let flag = || row.get::<bool>(column).map(|flag| flag.to_string());
        let text = number.or_else(|_| float()).or_else(|_| flag()).map_err(driver_error)?;
        rows.push(Some(text.as_bytes()))
    }
}

/// Converts a cell to a bind value. Returns `None` if the column cannot hold the value.
fn bind_value(cell: Option<&[u8]>, column: &Column) -> Option<Box<dyn ToDbValue>> {
    let Some(cell) = cell.filter(|bytes| !bytes.is_empty()) else {
        return Some(Box::new(match column.ty {
            Type::Bytes { .. } => oracledb::DB_TYPE_RAW,
            Type::Float { .. } => oracledb::DB_TYPE_BINARY_DOUBLE,
            Type::Timestamp { .. } => oracledb::DB_TYPE_TIMESTAMP,
            ref ty if ty.is_exact_number() => oracledb::DB_TYPE_NUMBER,
            _ => oracledb::DB_TYPE_VARCHAR,
        }));
    };
    let text = || str::from_utf8(cell).ok();
    Some(match &column.ty {
        Type::Bytes { .. } => Box::new(cell.to_vec()),
        Type::Float { .. } => Box::new(text()?.parse::<f64>().ok()?),
        Type::Timestamp { zone, .. } => {
            let ticks = parse::parse_timestamp_ticks(cell, Unit::Nanosecond)
                .map(|(ticks, _)| DateTime::from_timestamp_nanos(ticks));
            let time = ticks.or_else(|| {
                DateTime::from_timestamp_micros(parse::parse_timestamp_ticks(cell, Unit::Microsecond)?.0)
            })?;
            let new = if zone.is_some() { OracleTimestamp::new_utc_timestamp } else { OracleTimestamp::new_timestamp };
            let [month, day, hour, minute, second] =
                [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u8);
            Box::new(new(time.year().try_into().ok()?, month, day, hour, minute, second, time.nanosecond()))
        }
        // The server would round a number with more than 39 significant digits.
        ty if ty.is_exact_number() => {
            let fits = |number: &&str| number.replace('.', "").trim_matches(['-', '0']).len() <= 39;
            Box::new(text().filter(fits)?.parse::<OracleNumber>().ok()?)
        }
        _ => Box::new(text()?.to_owned()),
    })
}

impl Session for OracleSession {
    fn dialect(&self) -> &'static Dialect {
        &ORACLE
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.0.execute(sql, &[]).map(drop).map_err(driver_error)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        let has_large_objects = (0..rows.width())
            .any(|column| matches!(rows.ty(column), Type::Bytes { .. } | Type::Text { max_chars: None, .. }));
        let array_size = if has_large_objects { 50 } else { 2000 };
        let statement = self.0.statement(sql).and_then(|builder| builder.fetch_array_size(array_size).build());
        for row in statement.map_err(driver_error)?.query(&[]).map_err(driver_error)? {
            let row = row.map_err(driver_error)?;
            (0..rows.width()).try_for_each(|column| push_value(&row, column, rows))?;
        }
        Ok(())
    }

    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64> {
        let placeholders = (1..=columns.len()).map(|position| format!(":{position}")).collect::<Vec<_>>().join(", ");
        let names = ORACLE.list(columns.iter().map(|column| &column.name));
        let sql = format!("INSERT INTO {} ({names}) VALUES ({placeholders})", ORACLE.qualify(table));
        let mut count = 0;
        for encoded_batch in encoded_batches {
            let encoded_batch = encoded_batch?;
            let convert = |(cell, column)| {
                bind_value(cell, column).ok_or_else(|| ServerErrorKind::Value.error("Oracle", "").within(&column.name))
            };
            let values = (0..encoded_batch.rows)
                .flat_map(|row| encoded_batch.row(row).zip(columns))
                .map(convert)
                .collect::<Result<Vec<_>>>()?;
            let values: Vec<&dyn ToDbValue> = values.iter().map(|boxed| &**boxed).collect();
            let rows: Vec<_> = values.chunks(columns.len()).collect();
            count += self.0.execute_batch(&sql, &rows[..]).map_err(driver_error)?.rows_affected();
        }
        Ok(count)
    }

    /// The catalog stores a virtual column's expression as its default, in a LONG column that CASE cannot return, so
    /// the expression is moved here.
    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let mut rows = listing.by_query(self)?;
        if listing == Listing::Columns {
            for row in &mut rows {
                row[7] = if row[7] == "YES" { std::mem::take(&mut row[5]) } else { String::new() };
            }
        }
        Ok(rows)
    }

    fn transact(&mut self, step: TransactionStep) -> Result<()> {
        if matches!(step, TransactionStep::Rollback) { self.0.rollback() } else { self.0.commit() }
            .map_err(driver_error)
    }
}

fn driver_error(error: oracledb::Error) -> Error {
    let ErrorKind::DbError(error) = error.kind() else {
        let kind: String = format!("{:?}", error.kind()).chars().take_while(char::is_ascii_alphanumeric).collect();
        let is_lost = matches!(error.kind(), ErrorKind::DeadConnection);
        let refusal = if is_lost { ServerErrorKind::Lost } else { ServerErrorKind::Unknown };
        return refusal.error(format_args!("{kind} in Oracle's driver"), "");
    };
    let refusal = match error.code() {
        1 | 1452 | 2299 | 2437 => ServerErrorKind::Duplicate,
        54 | 30006 => ServerErrorKind::Locked,
        60 | 8177 | 3113 | 3114 | 3135 => ServerErrorKind::Lost,
        1031 | 1950 => ServerErrorKind::Privileges,
        1400 | 1407 => ServerErrorKind::Null,
        1536 | 1652..=1654 => ServerErrorKind::OutOfSpace,
        1426 | 1438 | 1722 | 1830..=1861 | 12899 => ServerErrorKind::Value,
        2290..=2298 => ServerErrorKind::Constraint,
        900..=999 | 1408 | 1450 | 1466 | 1555 | 2261..=2275 | 32795 => ServerErrorKind::Statement,
        _ => ServerErrorKind::Unknown,
    };
    refusal.error(format_args!("ORA-{:05}", error.code()), error.message().lines().next().unwrap_or_default())
}
