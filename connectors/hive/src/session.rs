//! Implements a HiveServer2 session and Hive's SQL dialect.

use std::collections::HashMap;

use veilflow_connectors::{Column, Error, Grammar, Result, ServerErrorKind, TableName, Type};
use veilflow_sql::TypeFamily::*;
use veilflow_sql::{Dialect, EncodedBatches, Listing, Quoting, RowSink, Session, TypeNames};

use crate::Server;
use crate::describe::TableDescription;
use crate::thrift::{Client, Value};

pub const HIVE: Dialect = Dialect {
    system: crate::SYSTEM,
    title: "Hive",
    is_verified: true,
    grammar: Grammar::Hive,
    quoting: Quoting::Backticks,
    names_ignore_case: true,
    first_rows: veilflow_sql::limit,
    reads_ranges: false,
    families: &[("float", Float(32)), ("timestamp", Timestamp(9)), ("array, map, struct", Json)],
    types: TypeNames {
        boolean: "BOOLEAN",
        signed: ["TINYINT", "SMALLINT", "INT", "BIGINT"],
        floats: ["FLOAT", "DOUBLE"],
        numeric: "STRING",
        // Hive's VARCHAR truncates long values, and is limited to 65,535 characters.
        varchar: (|_| "STRING".into(), u32::MAX / 4),
        text: "STRING",
        bytes: "BINARY",
        timestamp: |_| "TIMESTAMP".into(),
        ..TypeNames::STANDARD
    },
    ..Dialect::STANDARD
};

pub struct HiveSession {
    client: Client,
    handle: Value,
    database: String,
    host_and_port: String,
    /// Each table's description, as of the last time that the tables were listed.
    descriptions: HashMap<String, TableDescription>,
}

impl HiveSession {
    pub(crate) fn open(server: &Server) -> Result<Self> {
        /// A protocol version that returns results by column, and that Spark supports too.
        const PROTOCOL_VERSION: i32 = 7;
        let address = &server.address;
        let tls = server.has_tls.then(|| veilflow_connectors::tls::verifying(server.ca_file.as_deref())).transpose()?;
        let client = Client::connect(address, tls).map_err(|cause| address.unreachable(cause))?;
        let database = address.path.to_lowercase();
        let host_and_port = format!("{}:{}", address.host, address.port);
        let mut session =
            Self { client, handle: Value::Missing, database, host_and_port, descriptions: HashMap::new() };
        session.handle = session
            .call("OpenSession", vec![(1, Value::Int(PROTOCOL_VERSION)), (2, address.user.as_str().into())])?[3]
            .clone();
        session.execute(&format!("USE {}", HIVE.quote(&address.path))).map(|()| session)
    }

    fn call(&mut self, method: &str, request: Vec<(i16, Value)>) -> Result<Value> {
        let response = self.client.call(method, request).map_err(|_| ServerErrorKind::Lost.error("Hive", ""))?;
        let status = &response[1];
        let text = |value: &Value| String::from_utf8_lossy(value.bytes()).into_owned();
        if status[1].int() <= 1 {
            return Ok(response);
        }
        // A failed job reports the SQLSTATE of a lost connection, and its message quotes the row that caused it.
        let refusal = match ServerErrorKind::from_sqlstate(&text(&status[3])) {
            ServerErrorKind::Lost => ServerErrorKind::Unknown,
            refusal => refusal,
        };
        Err(refusal
            .error(format_args!("Hive error {}", status[4].int()), text(&status[5]).lines().next().unwrap_or_default()))
    }

    /// Runs an operation in this session, and reads its result into `rows` if given.
    fn run_operation(
        &mut self,
        method: &str,
        mut request: Vec<(i16, Value)>,
        rows: Option<&mut RowSink>,
    ) -> Result<()> {
        request.push((1, self.handle.clone()));
        let operation = self.call(method, request)?[2].clone();
        let fetched = rows.map_or(Ok(()), |rows| self.fetch_results(&operation, rows));
        fetched.and(self.call("CloseOperation", vec![(1, operation)]).map(drop))
    }

    fn fetch_results(&mut self, operation: &Value, rows: &mut RowSink) -> Result<()> {
        // A whole page is held in memory, so the first is small and later ones are sized by the width of the rows.
        let mut page_rows = 100;
        loop {
            let response = self
                .call("FetchResults", vec![(1, operation.clone()), (2, Value::Int(0)), (3, Value::Long(page_rows))])?;
            let columns = response[3][3]
                .items()
                .iter()
                .take(rows.width())
                .map(|column| (1..=8).map(|id| &column[id]).find(|variant| matches!(variant, Value::Struct(_))));
            let columns: Vec<(&[Value], &[u8])> =
                columns.flatten().map(|column| (column[1].items(), column[2].bytes())).collect();
            let Some(count @ 1..) = columns.first().map(|(values, _)| values.len()) else { return Ok(()) };
            for row in 0..count {
                for column in 0..rows.width() {
                    let is_not_null = |(_, nulls): &&(&[Value], &[u8])| {
                        nulls.get(row / 8).is_none_or(|byte| byte >> (row % 8) & 1 == 0)
                    };
                    match columns.get(column).filter(is_not_null).and_then(|(values, _)| values.get(row)) {
                        Some(Value::Bytes(bytes)) => rows.push(Some(bytes)),
                        Some(Value::Bool(flag)) => rows.push(Some(if *flag { b"true" } else { b"false" })),
                        Some(Value::Int(number)) => rows.push_text(Some(itoa::Buffer::new().format(*number))),
                        Some(Value::Long(number)) => rows.push_text(Some(itoa::Buffer::new().format(*number))),
                        Some(Value::Double(number)) => rows.push_text(Some(&number.to_string())),
                        _ => rows.push(None),
                    }?;
                }
            }
            let bytes: usize =
                columns.iter().flat_map(|(values, _)| *values).map(|value| value.bytes().len() + 32).sum();
            page_rows = ((4 << 20) / (bytes / count + 1)).clamp(1, 10_000) as i64;
        }
    }

    /// Fetches a table's declared keys with the Thrift call `method`. A server without that call reports no keys.
    fn declared_keys(
        &mut self,
        method: &str,
        database_field_id: i16,
        table: &str,
        width: usize,
    ) -> Result<Vec<Vec<String>>> {
        let request = vec![(database_field_id, self.database.as_str().into()), (database_field_id + 1, table.into())];
        let keys = RowSink::gather(width, |rows| self.run_operation(method, request, Some(rows)));
        keys.or_else(|error| if error.is_transient { Err(error) } else { Ok(Vec::new()) })
    }
}

impl Drop for HiveSession {
    fn drop(&mut self) {
        self.client.call("CloseSession", vec![(1, std::mem::take(&mut self.handle))]).ok();
    }
}

impl Session for HiveSession {
    fn dialect(&self) -> &'static Dialect {
        &HIVE
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.run_operation("ExecuteStatement", vec![(2, escape_variables(sql).as_str().into())], None)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        self.run_operation("ExecuteStatement", vec![(2, escape_variables(sql).as_str().into())], Some(rows))
    }

    fn load(&mut self, _: &TableName, _: &[Column], _: EncodedBatches) -> Result<u64> {
        Err(Error::internal("rows reach Hive as files"))
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        if listing == Listing::Tables {
            self.descriptions.clear();
            for name in crate::describe::tables(self)? {
                let description = TableDescription::of(self, &name)?;
                self.descriptions.insert(name, description);
            }
        }
        let listing_row = |table: &str, rest: &[&str]| {
            ["", table].iter().chain(rest).map(|cell| cell.to_string()).collect::<Vec<_>>()
        };
        for (table, description) in self.descriptions.clone() {
            match listing {
                Listing::Tables => rows.push(listing_row(
                    &table,
                    &[if description.is_view() { "V" } else { "T" }, description.attribute("numRows")],
                )),
                Listing::Columns => rows.extend(
                    description.columns.iter().map(|(name, ty)| listing_row(&table, &[name, ty, "1", "", "", "", ""])),
                ),
                Listing::Indexes => {
                    let mut key = self.declared_keys("GetPrimaryKeys", 3, &table, 6)?;
                    key.sort_by_key(|row| row[4].parse::<u32>().ok());
                    rows.extend(key.iter().map(|row| listing_row(&table, &[&row[5], "P", &row[3], ""])));
                }
                Listing::ForeignKeys => {
                    let mut keys = self.declared_keys("GetCrossReference", 6, &table, 12)?;
                    keys.sort_by_key(|row| (row[11].clone(), row[8].parse::<u32>().ok()));
                    rows.extend(
                        keys.iter()
                            .map(|row| listing_row(&table, &[&row[11], &row[7], &row[1], &row[2], &row[3], "", ""])),
                    );
                }
                _ => {}
            }
        }
        if listing == Listing::Whoami {
            rows.push(vec![format!("{}/{}", self.host_and_port, self.database), self.database.clone()]);
        }
        Ok(rows)
    }
}

/// Escapes `${name}`, which Hive would replace with a variable's value even inside a string literal.
fn escape_variables(sql: &str) -> String {
    sql.replace("${", r"\u0024{")
}

/// Whether `hive_type`, as `DESCRIBE` prints it, is the type that a column of `ty` is created with.
pub fn is_type_of(hive_type: &str, ty: &Type) -> bool {
    hive_type.eq_ignore_ascii_case(&type_name(ty).replace('`', ""))
}

/// The Hive type for a column of a Parquet table.
pub fn type_name(ty: &Type) -> String {
    match ty {
        Type::List { item } => format!("ARRAY<{}>", type_name(item)),
        Type::Map { key, value } => format!("MAP<{},{}>", type_name(key), type_name(value)),
        Type::Struct { fields } => {
            let fields = fields.iter().map(|(name, ty)| format!("{}:{}", HIVE.quote(name), type_name(ty)));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(","))
        }
        _ => HIVE.types.of(ty, false),
    }
}
