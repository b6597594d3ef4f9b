//! Reads rows from connectorx's sources one page at a time, because its destinations would buffer a whole table.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use connectorx::sources::bigquery::BigQuerySource;
use connectorx::sources::trino::{TrinoSourcePartition, TrinoTypeSystem, build_client_from_url};
use connectorx::sources::{PartitionParser, Produce, Source, SourcePartition};
use connectorx::sql::CXQuery;
use tokio::runtime::Runtime;
use veilflow_connectors::address::Address;
use veilflow_connectors::{Column, Environment, Error, Result, TableName, Type};
use veilflow_sql::{Dialect, Driver, EncodedBatches, Listing, RowSink, Session};

use crate::dialect::{BIGQUERY, TRINO};

#[derive(Clone)]
pub struct Warehouse {
    address: Address,
    /// The service account's key file for BigQuery. `None` for Trino.
    key_file: Option<PathBuf>,
}

/// The runtime that connectorx blocks on. It is static, because dropping a runtime inside another one panics.
fn runtime() -> Result<Arc<Runtime>> {
    static RUNTIME: OnceLock<std::io::Result<Arc<Runtime>>> = OnceLock::new();
    let built = RUNTIME.get_or_init(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map(Arc::new)
    });
    built.as_ref().cloned().map_err(|cause| Error::io("start a thread", cause))
}

impl Warehouse {
    pub fn parse(url: &str, environment: &Environment) -> Result<Self> {
        if url.to_lowercase().starts_with("trino") {
            let url_format = "trino://user@host:8080/catalog/schema";
            let port = if url.to_lowercase().starts_with("trino:") { 8080 } else { 443 };
            let address = Address::parse(url, url_format, port, &["session.*", "extra_credential.*"])?;
            return match address.path.contains('/') {
                true => Ok(Self { address, key_file: None }),
                false => Err(Error::new("the URL must name a catalog and a schema", format!("write {url_format}"))),
            };
        }
        let address =
            Address::parse(url, "bigquery://project/dataset?key=FILE", 443, &["key"])?.with_path("dataset")?;
        let key = address.option("key").or(environment.variable("GOOGLE_APPLICATION_CREDENTIALS"));
        let key = key.ok_or_else(|| {
            Error::new(
                "BigQuery needs the key of a service account",
                "add ?key=FILE, or set GOOGLE_APPLICATION_CREDENTIALS",
            )
        })?;
        Ok(Self { key_file: Some(environment.folder.join(key)), address })
    }

    /// A connectorx error may quote a value, so pass `cause` only if it occurred before any row was read.
    fn query_error(&self, cause: Option<&dyn fmt::Display>) -> Error {
        let cause = cause.map_or("a value could not be read".into(), |cause| self.address.without_password(cause));
        Error::new(
            format!("{}: {cause}", self.dialect().title),
            "check the URL, the flow's SQL, and the server's list of queries",
        )
    }

    fn fetch_from_trino(&self, sql: &str, rows: &mut RowSink) -> Result<u64> {
        let Address { scheme, host, port, user, password, path, .. } = &self.address;
        let (catalog, schema) = path.split_once('/').unwrap_or_default();
        let mut url = url::Url::parse(&format!("{scheme}://{host}:{port}/{catalog}")).map_err(Error::internal)?;
        url.set_username(user).and_then(|()| url.set_password(password.as_deref())).ok();
        url.query_pairs_mut()
            .append_pair("schema", schema)
            .append_pair("source", "veilflow")
            .extend_pairs(self.address.options());
        let client = Arc::new(build_client_from_url(&url).map_err(|error| self.query_error(Some(&error)))?);
        let types = vec![TrinoTypeSystem::Varchar(true); rows.width()];
        let mut partition = TrinoSourcePartition::new(client, CXQuery::naked(sql), types, runtime()?)
            .map_err(|error| self.query_error(Some(&error)))?;
        let mut parser = partition.parser().map_err(|error| self.query_error(Some(&error)))?;
        let mut count = 0;
        loop {
            // The final result repeats the previous page's row count.
            let (page_rows, false) =
                parser.fetch_next().map_err(|error| self.query_error((count == 0).then_some(&error)))?
            else {
                return Ok(count);
            };
            for column in (0..page_rows).flat_map(|_| 0..rows.width()).collect::<Vec<_>>() {
                let text = match rows.ty(column) {
                    Type::Integer { .. } => {
                        Produce::<Option<i64>>::produce(&mut parser).map(|cell| cell.map(|number| number.to_string()))
                    }
                    _ => Produce::<Option<String>>::produce(&mut parser),
                };
                rows.push_text(text.map_err(|_| self.query_error(None))?.as_deref())?;
            }
            count += page_rows as u64;
        }
    }

    /// connectorx treats a failed query as a finished one, so the rows read are checked against a count from the
    /// server.
    fn fetch_checked_from_trino(&self, sql: &str, rows: &mut RowSink) -> Result<()> {
        let read = self.fetch_from_trino(sql, rows)?;
        let counted = RowSink::gather(1, |rows| {
            self.fetch_from_trino(&format!("SELECT {} FROM ({sql}) counted", TRINO.count), rows).map(drop)
        })?;
        match counted == [[read.to_string()]] {
            true => Ok(()),
            false => Err(self.query_error(Some(&"a query failed, or its table changed while it was read"))),
        }
    }

    fn fetch_from_bigquery(&self, key_file: &std::path::Path, sql: &str, rows: &mut RowSink) -> Result<()> {
        let mut source = BigQuerySource::new(runtime()?, &format!("bigquery://{}", key_file.display()))
            .map_err(|error| self.query_error(Some(&error)))?;
        source.set_queries(&[CXQuery::naked(sql)]);
        source.fetch_metadata().map_err(|error| self.query_error(Some(&error)))?;
        for mut partition in source.partition().map_err(|error| self.query_error(Some(&error)))? {
            let mut parser = partition.parser().map_err(|error| self.query_error(Some(&error)))?;
            let (count, _) = parser.fetch_next().map_err(|error| self.query_error(Some(&error)))?;
            for _ in 0..count * rows.width() {
                rows.push_text(
                    Produce::<Option<String>>::produce(&mut parser).map_err(|_| self.query_error(None))?.as_deref(),
                )?;
            }
        }
        Ok(())
    }

    fn dataset(&self) -> String {
        format!("{}.{}", BIGQUERY.quote(&self.address.host), BIGQUERY.quote(&self.address.path))
    }
}

impl fmt::Display for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Driver for Warehouse {
    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.clone()))
    }

    fn read_only(&self) -> Option<Error> {
        Some(Error::new(
            format!("{} is read, and not written", self.dialect().title),
            "write Parquet or Delta where it can read them",
        ))
    }
}

impl Session for Warehouse {
    fn dialect(&self) -> &'static Dialect {
        if self.key_file.is_some() { &BIGQUERY } else { &TRINO }
    }

    fn execute(&mut self, _: &str) -> Result<()> {
        self.read_only().map_or(Ok(()), Err)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        let fetched = catch_unwind(AssertUnwindSafe(|| match &self.key_file {
            Some(key_file) => self.fetch_from_bigquery(key_file, sql, rows),
            None => self.fetch_checked_from_trino(sql, rows),
        }));
        fetched.unwrap_or_else(|_| Err(self.query_error(None)))
    }

    fn load(&mut self, _: &TableName, _: &[Column], _: EncodedBatches) -> Result<u64> {
        self.execute("").map(|()| 0)
    }

    fn list(&mut self, listing: Listing) -> Result<Vec<Vec<String>>> {
        let dataset = self.dataset();
        match listing {
            _ if self.key_file.is_none() => listing.by_query(self),
            // Tables are always qualified with their dataset, so there is no default schema.
            Listing::Whoami => Ok(vec![vec![self.to_string(), String::new()]]),
            Listing::Tables => {
                let sql = format!(
                    "SELECT table_schema, table_name, IF(table_type LIKE '%VIEW', 'V', 'T'), '' \
                     FROM {dataset}.INFORMATION_SCHEMA.TABLES"
                );
                self.texts(&sql, 4)
            }
            Listing::Columns => {
                let sql = format!(
                    "SELECT table_schema, table_name, column_name, data_type, \
                  IF(is_nullable = 'YES' OR data_type LIKE 'ARRAY%', '1', '0'), '', '', '', ''
                  FROM {dataset}.INFORMATION_SCHEMA.COLUMNS WHERE is_hidden = 'NO' ORDER BY ordinal_position"
                );
                self.texts(&sql, 9)
            }
            _ => Ok(Vec::new()),
        }
    }
}
