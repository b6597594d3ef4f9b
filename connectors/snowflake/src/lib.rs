//! The connector for Snowflake. Its ADBC driver is loaded at run time, when a flow first needs it.

mod dialect;

use std::fmt;
use std::sync::Arc;

use adbc_core::options::{AdbcVersion, IngestMode, OptionDatabase, OptionStatement};
use adbc_core::{Connection, Database as _, Driver as _, LOAD_FLAG_DEFAULT, Optionable, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDriver, ManagedStatement};
use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchIterator};
use arrow::datatypes::DataType;
use dialect::SNOWFLAKE;
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, Group, LOGIN, Property, SCHEMA};
use veilflow_connectors::render::{exact_cast, texts};
use veilflow_connectors::{Column, Connector, Error, Result, ServerErrorKind, TableName, Type};
use veilflow_sql::{Database, Dialect, Driver, EncodedBatches, Listing, RowSink, Session};

/// Each ingest uploads a file to a stage and runs COPY, which is efficient only for many rows.
const INGEST_BYTES: usize = 32 << 20;

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "Snowflake",
    schemes: &["snowflake"],
    parse: |url, environment| {
        let url_format = "snowflake://user:password@account/database/schema";
        let address =
            Address::parse(url, url_format, 443, &["warehouse", "role", "auth_type", "uri.*", "client_option.*"])?;
        let library = environment.variable("VEILFLOW_SNOWFLAKE_DRIVER").unwrap_or("snowflake").into();
        Ok(Box::new(Database::new(Account { address: address.with_path("database")?, library })))
    },
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType {
    names: &["snowflake"],
    label: "Snowflake",
    group: Group::Databases,
    has_tls: false,
    properties: &[
        &[Property::required("account_name", "Account"), DATABASE],
        LOGIN,
        &[
            SCHEMA,
            Property::optional("warehouse", "Warehouse"),
            Property::optional("role", "Role"),
            Property::optional("driver", "ADBC driver").advanced().variable("VEILFLOW_SNOWFLAKE_DRIVER"),
        ],
    ],
    locate: |profile| {
        let options = ["warehouse", "role"].map(|name| (name, profile.get(name)));
        profile.url("snowflake", profile.get("schema"), &options)
    },
};

struct Account {
    address: Address,
    /// The driver's path, or its name for the driver manager.
    library: String,
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Driver for Account {
    fn connect(&self) -> Result<Box<dyn Session>> {
        let Address { host, user, password, path, .. } = &self.address;
        let mut driver = ManagedDriver::load_from_name(&self.library, None, AdbcVersion::V110, LOAD_FLAG_DEFAULT, None)
            .map_err(|_| {
                let help =
                    "install adbc-driver-snowflake, and set VEILFLOW_SNOWFLAKE_DRIVER to the path of its library";
                Error::new(format!("cannot load the ADBC driver {}", self.library), help)
            })?;
        let (database, schema) = path.split_once('/').unwrap_or((path, "PUBLIC"));
        let base_options = [
            ("account", host.as_str()),
            ("db", database),
            ("schema", schema),
            ("client_option.disable_telemetry", "true"),
        ];
        let options =
            base_options.into_iter().chain(self.address.options().map(|(key, value)| (key.as_str(), value.as_str())));
        let options =
            options.map(|(key, value)| (OptionDatabase::Other(format!("adbc.snowflake.sql.{key}")), value.into()));
        let login = [(OptionDatabase::Username, Some(user)), (OptionDatabase::Password, password.as_ref())];
        let login = login.into_iter().filter_map(|(key, value)| Some((key, value?.as_str().into())));
        let connection =
            driver.new_database_with_opts(login.chain(options)).and_then(|database| database.new_connection());
        let connection = connection.map_err(|error| self.address.unreachable(error.message))?;
        Ok(Box::new(SnowflakeSession { connection, account: host.to_lowercase() }))
    }
}

struct SnowflakeSession {
    connection: ManagedConnection,
    account: String,
}

impl SnowflakeSession {
    fn statement(&mut self, sql: &str) -> Result<ManagedStatement> {
        let mut statement = self.connection.new_statement().map_err(driver_error)?;
        statement.set_sql_query(sql).map(|()| statement).map_err(driver_error)
    }

    fn ingest(&mut self, table: &TableName, batches: Vec<RecordBatch>) -> Result<u64> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(0) };
        // Most releases of the driver load only into the session's schema.
        let original_schema = self.texts("SELECT CURRENT_SCHEMA()", 1)?.concat().concat();
        let use_schema = |schema: &str| format!("USE SCHEMA {}", SNOWFLAKE.quote(schema));
        table.schema.iter().try_for_each(|schema| self.execute(&use_schema(schema)))?;
        let mut statement = self.connection.new_statement().map_err(driver_error)?;
        statement.set_option(OptionStatement::TargetTable, table.name.as_str().into()).map_err(driver_error)?;
        statement.set_option(OptionStatement::IngestMode, IngestMode::Append.into()).map_err(driver_error)?;
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        statement
            .bind_stream(Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)))
            .map_err(driver_error)?;
        // The driver's row count is for the whole table, which other sessions are loading too.
        let loaded = statement.execute_update();
        table.schema.iter().try_for_each(|_| self.execute(&use_schema(&original_schema)))?;
        loaded.map(|_| rows).map_err(driver_error)
    }

    /// Runs `SHOW ... KEYS` for every schema. The result's `name_column` has a key's name, and its `position_column`
    /// has a column's position in the key.
    fn show_keys(
        &mut self,
        key_type: &str,
        width: usize,
        name_column: usize,
        position_column: usize,
    ) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for schema in Listing::Schemas.by_query(self)?.concat().iter().filter(|name| *name != "INFORMATION_SCHEMA") {
            rows.extend(self.texts(&format!("SHOW {key_type} KEYS IN SCHEMA {}", SNOWFLAKE.quote(schema)), width)?);
        }
        rows.sort_by_key(|row| {
            (row[2..4].to_vec(), row[name_column].clone(), row[position_column].parse::<u32>().ok())
        });
        Ok(rows)
    }
}

impl Session for SnowflakeSession {
    fn dialect(&self) -> &'static Dialect {
        &SNOWFLAKE
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.statement(sql)?.execute_update().map(drop).map_err(driver_error)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        let mut statement = self.statement(sql)?;
        for batch in statement.execute().map_err(driver_error)? {
            let batch = batch.map_err(|_| ServerErrorKind::Lost.error("Snowflake", ""))?;
            let cells =
                batch.columns().iter().zip(batch.schema_ref().fields()).take(rows.width()).map(|(values, field)| {
                    match Type::of(field) {
                        Some(Type::Bytes { .. }) => Ok(exact_cast(values, &DataType::Binary)?.as_binary().clone()),
                        ty => texts(values, &ty.unwrap_or(Type::Other)).map(BinaryArray::from),
                    }
                });
            let cells = cells.collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                cells.iter().try_for_each(|column| rows.push(column.is_valid(row).then(|| column.value(row))))?;
            }
        }
        Ok(())
    }

    /// Everything except binary data is sent as text, which COPY converts to each column's type.
    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64> {
        let mut batches = Vec::<RecordBatch>::new();
        let mut rows = 0;
        for encoded_batch in encoded_batches {
            let values = encoded_batch?.columns.into_iter().zip(columns).map(|(cells, column)| {
                let ty = if matches!(column.ty, Type::Bytes { .. }) { DataType::Binary } else { DataType::Utf8 };
                Ok((&column.name, exact_cast(&(Arc::new(cells) as ArrayRef), &ty)?, true))
            });
            batches.push(
                RecordBatch::try_from_iter_with_nullable(values.collect::<Result<Vec<_>>>()?)
                    .map_err(Error::internal)?,
            );
            if batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() > INGEST_BYTES {
                rows += self.ingest(table, std::mem::take(&mut batches))?;
            }
        }
        Ok(rows + self.ingest(table, batches)?)
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let pick =
            |row: &[String], indexes: &[usize]| indexes.iter().map(|&index| row[index].clone()).collect::<Vec<_>>();
        let mut rows = Vec::new();
        match listing {
            Listing::Indexes => {
                for (key_type, kind) in [("PRIMARY", "P"), ("UNIQUE", "U")] {
                    let key = |row: Vec<String>| {
                        [pick(&row, &[2, 3, 6]), vec![kind.into(), row[4].clone(), String::new()]].concat()
                    };
                    rows.extend(self.show_keys(key_type, 7, 6, 5)?.into_iter().map(key));
                }
            }
            Listing::ForeignKeys => {
                let keys = self
                    .show_keys("IMPORTED", 13, 12, 9)?
                    .into_iter()
                    .filter(|row| row[1] == row[5] && !row[3].is_empty());
                rows.extend(keys.map(|row| pick(&row, &[6, 7, 12, 8, 2, 3, 4, 10, 11])));
            }
            Listing::Whoami => {
                rows = listing.by_query(self)?;
                rows.iter_mut().for_each(|row| row[0] = format!("{}/{}", self.account, row[0]));
            }
            _ => return listing.by_query(self),
        }
        Ok(rows)
    }
}

fn driver_error(error: adbc_core::error::Error) -> Error {
    let state: String = error.sqlstate.iter().map(|&byte| byte as u8 as char).collect();
    ServerErrorKind::from_sqlstate(&state)
        .error(format_args!("Snowflake error {}", error.vendor_code), &error.message.replace('\n', " "))
}
