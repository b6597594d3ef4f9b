//! The connector for Microsoft SQL Server and Azure SQL.

mod dialect;
mod load;
mod values;

use std::fmt;
use std::time::Duration;

use dialect::SQL_SERVER;
use futures::TryStreamExt;
use load::Loader;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, HOST, LOGIN, Property};
use veilflow_connectors::{Column, Connector, Environment, Error, Result, ServerErrorKind, TableName};
use veilflow_sql::{Database, Dialect, Driver, EncodedBatches, RowSink, Session};

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "SQL Server",
    schemes: &["sqlserver", "mssql"],
    parse: |url, environment| Ok(Box::new(Database::new(Server::parse(url, environment)?))),
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["sqlserver"],
    "SQL Server",
    &[&[HOST, Property::port("1433")], LOGIN, &[DATABASE]],
    |profile| {
        let encrypt = (profile.get("ssl").is_some() && !profile.has_tls).then_some("false");
        let trust = (!profile.verifies).then_some("true");
        profile.url(
            "sqlserver",
            None,
            &[("encrypt", encrypt), ("ca", profile.authority), ("trust_server_certificate", trust)],
        )
    },
);

struct Server {
    address: Address,
    config: Config,
}

impl Server {
    fn parse(url: &str, environment: &Environment) -> Result<Self> {
        const OPTIONS: &[&str] = &["encrypt", "trust_server_certificate", "ca"];
        let address =
            Address::parse(url, "sqlserver://user:password@host/database", 1433, OPTIONS)?.with_path("database")?;
        let mut config = Config::new();
        config.host(&address.host);
        config.port(address.port);
        config.database(&address.path);
        config.application_name("veilflow");
        config.authentication(AuthMethod::sql_server(&address.user, address.password.as_deref().unwrap_or_default()));
        config.command_timeout(None);
        config.encryption(match address.choice("encrypt", &["true", "false", "strict"])? {
            "true" => EncryptionLevel::Required,
            "false" => EncryptionLevel::Off,
            _ => EncryptionLevel::Strict,
        });
        match (address.choice("trust_server_certificate", &["false", "true"])?, address.option("ca")) {
            (_, Some(path)) => config.trust_cert_ca(environment.folder.join(path).display()),
            ("true", None) => config.trust_cert(),
            _ => {}
        }
        Ok(Self { address, config })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

async fn connect(config: Config) -> tiberius::Result<Client<Compat<TcpStream>>> {
    let stream = tokio::time::timeout(Duration::from_secs(10), TcpStream::connect(config.get_addr())).await;
    let stream = stream.map_err(std::io::Error::from)??;
    stream.set_nodelay(true)?;
    Client::connect(config, stream.compat_write()).await
}

impl Driver for Server {
    fn connect(&self) -> Result<Box<dyn Session>> {
        let runtime = Handle::current();
        let mut config = self.config.clone();
        let client = match runtime.block_on(connect(config.clone())) {
            // Azure's gateway redirects the client to the node that hosts the database.
            Err(tiberius::error::Error::Routing { host, port }) => {
                config.host(host);
                config.port(port);
                runtime.block_on(connect(config))
            }
            outcome => outcome,
        };
        Ok(Box::new(SqlServerSession { client: client.map_err(|error| self.address.unreachable(error))?, runtime }))
    }
}

struct SqlServerSession {
    client: Client<Compat<TcpStream>>,
    runtime: Handle,
}

impl Session for SqlServerSession {
    fn dialect(&self) -> &'static Dialect {
        &SQL_SERVER
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        let run = async { self.client.simple_query(sql).await?.try_for_each(|_| async { Ok(()) }).await };
        self.runtime.block_on(run).map_err(driver_error)
    }

    fn fetch(&mut self, sql: &str, rows: &mut RowSink) -> Result<()> {
        let mut results = self.runtime.block_on(self.client.simple_query(sql)).map_err(driver_error)?.into_row_stream();
        let width = rows.width();
        while let Some(row) = self.runtime.block_on(results.try_next()).map_err(driver_error)? {
            row.cells().take(width).try_for_each(|(_, value)| rows.push(values::to_text(value)?.as_deref()))?;
        }
        Ok(())
    }

    /// Sessions append to one heap using only row locks, so they cannot deadlock.
    fn load(&mut self, table: &TableName, columns: &[Column], encoded_batches: EncodedBatches) -> Result<u64> {
        let loader = Loader::new(table, columns);
        encoded_batches.map(|encoded_batch| self.runtime.block_on(loader.send(&mut self.client, &encoded_batch?))).sum()
    }

    fn begin_snapshot(&mut self) -> Result<bool> {
        let is_allowed =
            self.texts("SELECT snapshot_isolation_state FROM sys.databases WHERE database_id = DB_ID()", 1)? == [["1"]];
        self.run_all(if is_allowed { SQL_SERVER.snapshot } else { &[] }).map(|()| is_allowed)
    }
}

fn driver_error(error: tiberius::error::Error) -> Error {
    use tiberius::error::Error::{Io, Server};
    let Server(error) = error else {
        return if matches!(error, Io { .. }) { ServerErrorKind::Lost } else { ServerErrorKind::Value }
            .error("SQL Server's driver", "");
    };
    let refusal = match error.code() {
        229 | 230 | 262 | 300 | 916 | 1088 | 2760 | 15247 => ServerErrorKind::Privileges,
        1205 | 3960 => ServerErrorKind::Lost,
        1222 => ServerErrorKind::Locked,
        1105 | 9002 => ServerErrorKind::OutOfSpace,
        1505 | 2601 | 2627 => ServerErrorKind::Duplicate,
        515 | 4869 => ServerErrorKind::Null,
        547 => ServerErrorKind::Constraint,
        220 | 232 | 241 | 242 | 245 | 248 | 2628 | 4815 | 8114 | 8115 | 8152 => ServerErrorKind::Value,
        102 | 156 | 195 | 207 | 208 | 273 | 402 | 468 | 1750 | 1776 | 1778 | 1785 | 1919 | 2714 | 2715 | 3961
        | 4104 | 4145 => ServerErrorKind::Statement,
        _ => ServerErrorKind::Unknown,
    };
    refusal.error(format_args!("SQL Server error {}", error.code()), error.message())
}
