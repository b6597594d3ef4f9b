//! A session of HiveServer2, and the dialect of Hive.

use std::collections::HashMap;

use veilflow_connectors::{Column, Error, Grammar, Refusal, Result, TableName, Type};
use veilflow_sql::Family::*;
use veilflow_sql::{Dialect, Listing, Parcels, Quoting, RowSink, Session, TypeNames};

use crate::Server;
use crate::describe::Described;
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
        // Its VARCHAR cuts what is too long, and ends at 65,535.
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
    label: String,
    /// By table, as it was when the tables were last listed.
    described: HashMap<String, Described>,
}

impl HiveSession {
    pub(crate) fn open(server: &Server) -> Result<Self> {
        /// The first that has results column by column, and which Spark knows too.
        const PROTOCOL: i32 = 7;
        let address = &server.address;
        let tls =
            server.has_tls.then(|| veilflow_connectors::tls::verifying(server.authority.as_deref())).transpose()?;
        let client = Client::connect(address, tls).map_err(|cause| address.unreachable(cause))?;
        let database = address.path.to_lowercase();
        let label = format!("{}:{}", address.host, address.port);
        let mut session = Self { client, handle: Value::Missing, database, label, described: HashMap::new() };
        session.handle =
            session.call("OpenSession", vec![(1, Value::Int(PROTOCOL)), (2, address.user.as_str().into())])?[3].clone();
        session.execute(&format!("USE {}", HIVE.quote(&address.path))).map(|()| session)
    }

    fn call(&mut self, method: &str, request: Vec<(i16, Value)>) -> Result<Value> {
        let answer = self.client.call(method, request).map_err(|_| Refusal::Lost.error("Hive", ""))?;
        let status = &answer[1];
        let text = |value: &Value| String::from_utf8_lossy(value.bytes()).into_owned();
        if status[1].int() <= 1 {
            return Ok(answer);
        }
        // A job that fails has the state of a lost connection, and quotes the row that it failed on.
        let refusal = Some(Refusal::of_state(&text(&status[3])))
            .filter(|refusal| *refusal != Refusal::Lost)
            .unwrap_or(Refusal::Unknown);
        Err(refusal
            .error(format_args!("Hive error {}", status[4].int()), text(&status[5]).lines().next().unwrap_or_default()))
    }

    /// Starts an operation of the session, and reads its rows if they are wanted.
    fn operate(&mut self, method: &str, mut request: Vec<(i16, Value)>, rows: Option<&mut RowSink>) -> Result<()> {
        request.push((1, self.handle.clone()));
        let operation = self.call(method, request)?[2].clone();
        let read = rows.map_or(Ok(()), |rows| self.read(&operation, rows));
        read.and(self.call("CloseOperation", vec![(1, operation)]).map(drop))
    }

    fn read(&mut self, operation: &Value, rows: &mut RowSink) -> Result<()> {
        // A page is held whole, so it starts small and grows as far as its rows are short.
        let mut page_rows = 100;
        loop {
            let answer = self
                .call("FetchResults", vec![(1, operation.clone()), (2, Value::Int(0)), (3, Value::Long(page_rows))])?;
            let columns = answer[3][3]
                .items()
                .iter()
                .take(rows.width())
                .map(|column| (1..=8).map(|id| &column[id]).find(|variant| matches!(variant, Value::Struct(_))));
            let columns: Vec<(&[Value], &[u8])> =
                columns.flatten().map(|column| (column[1].items(), column[2].bytes())).collect();
            let Some(count @ 1..) = columns.first().map(|(values, _)| values.len()) else { return Ok(()) };
            for row in 0..count {
                for column in 0..rows.width() {
                    let is_filled = |(_, nulls): &&(&[Value], &[u8])| {
                        nulls.get(row / 8).is_none_or(|byte| byte >> (row % 8) & 1 == 0)
                    };
                    match columns.get(column).filter(is_filled).and_then(|(values, _)| values.get(row)) {
                        Some(Value::Bytes(bytes)) => rows.push(Some(bytes)),
                        Some(Value::Flag(flag)) => rows.push(Some(if *flag { b"true" } else { b"false" })),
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

    /// The keys that a table declares, by one of the server's calls. One that has no such call has none.
    fn declared(&mut self, method: &str, first_id: i16, table: &str, width: usize) -> Result<Vec<Vec<String>>> {
        let request = vec![(first_id, self.database.as_str().into()), (first_id + 1, table.into())];
        let keys = RowSink::gather(width, |rows| self.operate(method, request, Some(rows)));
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
        self.operate("ExecuteStatement", vec![(2, unexpanded(sql).as_str().into())], None)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        self.operate("ExecuteStatement", vec![(2, unexpanded(sql).as_str().into())], Some(rows))
    }

    fn load(&mut self, _: &TableName, _: &[Column], _: Parcels) -> Result<u64> {
        Err(Error::internal("rows reach Hive as files"))
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let mut all = Vec::new();
        if listing == Listing::Tables {
            self.described.clear();
            for name in crate::describe::tables(self)? {
                let described = Described::of(self, &name)?;
                self.described.insert(name, described);
            }
        }
        let of = |table: &str, rest: &[&str]| {
            ["", table].iter().chain(rest).map(|cell| cell.to_string()).collect::<Vec<_>>()
        };
        for (table, described) in self.described.clone() {
            match listing {
                Listing::Tables => {
                    all.push(of(&table, &[if described.is_view() { "V" } else { "T" }, described.fact("numRows")]))
                }
                Listing::Columns => {
                    all.extend(described.columns.iter().map(|(name, ty)| of(&table, &[name, ty, "1", "", "", "", ""])))
                }
                Listing::Indexes => {
                    let mut key = self.declared("GetPrimaryKeys", 3, &table, 6)?;
                    key.sort_by_key(|row| row[4].parse::<u32>().ok());
                    all.extend(key.iter().map(|row| of(&table, &[&row[5], "P", &row[3], ""])));
                }
                Listing::ForeignKeys => {
                    let mut keys = self.declared("GetCrossReference", 6, &table, 12)?;
                    keys.sort_by_key(|row| (row[11].clone(), row[8].parse::<u32>().ok()));
                    all.extend(
                        keys.iter().map(|row| of(&table, &[&row[11], &row[7], &row[1], &row[2], &row[3], "", ""])),
                    );
                }
                _ => {}
            }
        }
        all.extend(
            (listing == Listing::Whoami)
                .then(|| vec![format!("{}/{}", self.label, self.database), self.database.clone()]),
        );
        Ok(all)
    }
}

/// Hive would put a variable's value in the place of `${name}`, inside quotes too. In a text, an escape hides it.
fn unexpanded(sql: &str) -> String {
    sql.replace("${", r"\u0024{")
}

/// Whether `described`, a type as Hive shows it, is the one that a column of `ty` is created with.
pub fn is_type_of(described: &str, ty: &Type) -> bool {
    described.eq_ignore_ascii_case(&type_name(ty).replace('`', ""))
}

/// The type for a column of a table in Parquet.
pub fn type_name(ty: &Type) -> String {
    match ty {
        Type::List { item } => format!("ARRAY<{}>", type_name(item)),
        Type::Map { key, value } => format!("MAP<{},{}>", type_name(key), type_name(value)),
        Type::Struct { fields } => {
            format!(
                "STRUCT<{}>",
                fields
                    .iter()
                    .map(|(name, ty)| format!("{}:{}", HIVE.quote(name), type_name(ty)))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        _ => HIVE.types.of(ty, false),
    }
}
