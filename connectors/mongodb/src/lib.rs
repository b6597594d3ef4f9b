//! Connects to MongoDB. A collection is a table, and every top-level field in any of its documents is a column.

mod catalog;
mod documents;
mod extended_json;
mod source;
mod staging;
mod target;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mongodb::bson::{Document, doc};
use mongodb::error::{ErrorKind, WriteFailure};
use mongodb::options::{ClientOptions, ConnectionString, HostInfo};
use mongodb::{Client, Database};
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, HOST, LOGIN, Property};
use veilflow_connectors::recast::FineTimes;
use veilflow_connectors::{
    Budget, Connector, ConnectorOption, Endpoint, Error, OptionValueKind, Outage, Result, ServerErrorKind, Source,
    Target,
};

const SYSTEM: &str = "mongodb";

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "MongoDB",
    schemes: &["mongodb", "mongodb+srv"],
    parse: |url, _| {
        let help = "write mongodb://user@host/database, with `%` escapes for any of `@ : / ? # %` in the password";
        let url = ConnectionString::parse(url)
            .map_err(|_| Error::new("the URL or one of its options is not well formed", help))?;
        let database = url.default_database.clone().ok_or_else(|| Error::new("the URL names no database", help))?;
        Ok(Box::new(Server { url, database, wants_snapshot: true, fine_times: FineTimes::default() }))
    },
    options: &[SNAPSHOT, FineTimes::OPTION],
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const SNAPSHOT: ConnectorOption = ConnectorOption::of_source(
    "snapshot",
    OptionValueKind::Choice(&["true", "false"]),
    "Whether to read at one snapshot.",
);

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["mongodb"],
    "MongoDB",
    &[
        &[HOST, Property::port("27017")],
        LOGIN,
        &[DATABASE, Property::optional("auth_database", "Authentication database")],
    ],
    |profile| {
        let tls = profile.if_tls("true");
        let options = [
            ("tls", tls),
            ("tlsCAFile", profile.authority),
            ("tlsInsecure", tls.filter(|_| !profile.verifies)),
            ("authSource", profile.get("auth_database")),
        ];
        profile.url("mongodb", None, &options)
    },
);

#[derive(Clone)]
struct Server {
    url: ConnectionString,
    database: String,
    wants_snapshot: bool,
    fine_times: FineTimes,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts = match &self.url.host_info {
            HostInfo::HostIdentifiers(hosts) => hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            HostInfo::DnsRecord(name) => name.clone(),
            _ => String::new(),
        };
        write!(f, "mongodb://{hosts}/{}", self.database)
    }
}

struct Connection {
    database: Database,
    /// The server's response to the `hello` command.
    hello: Document,
    identity: String,
}

impl Server {
    async fn connect(&self) -> Result<Connection> {
        veilflow_connectors::tls::choose_provider();
        let connect = async {
            let mut options = ClientOptions::parse(self.url.clone()).await?;
            options.server_selection_timeout.get_or_insert(Duration::from_secs(10));
            let database = Client::with_options(options)?.database(&self.database);
            database.run_command(doc! {"hello": 1}).await.map(|hello| (database, hello))
        };
        let (database, hello) = connect.await.map_err(|error| {
            let cause = error.kind.to_string();
            let help = "check the host, the port, the user and the password, and that the server is up";
            Error::new(
                format!("cannot connect to {self}: {}", cause.split(" Topology").next().unwrap_or_default()),
                help,
            )
            .outage(Outage::Unreachable)
        })?;
        let process = hello.get_document("topologyVersion").ok().and_then(|version| version.get("processId"));
        let server = hello.get("hosts").or(process).map_or_else(|| self.to_string(), ToString::to_string);
        Ok(Connection { identity: format!("{SYSTEM} {server} {}", self.database), database, hello })
    }
}

#[async_trait]
impl Endpoint for Server {
    fn set(&mut self, key: &str, values: &[String]) -> Result<()> {
        match key {
            "snapshot" => self.wants_snapshot = values[0] == "true",
            _ => self.fine_times = FineTimes::named(&values[0]),
        }
        Ok(())
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::MongoSource::open(self.connect().await?, self.wants_snapshot, budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        let Connection { database, identity, .. } = self.connect().await?;
        Ok(Arc::new(target::MongoTarget { server: self.clone(), database, identity, budget }))
    }
}

fn server_error(code: i32, text: &str) -> Error {
    let refusal = match code {
        // SnapshotTooOld and SnapshotUnavailable.
        239 | 246 => {
            let help = "raise the server's minSnapshotHistoryWindowInSeconds above the run's duration, \
                        or set `source.snapshot: false`";
            return Error::new("the server no longer has the run's snapshot", help);
        }
        13 | 18 => ServerErrorKind::Privileges,
        11000 => ServerErrorKind::Duplicate,
        121 => ServerErrorKind::Constraint,
        10334 | 17419 => ServerErrorKind::Value,
        24 => ServerErrorKind::Locked,
        20 | 26 | 48 | 59 | 67 | 72 | 73 | 85 | 86 | 166 | 197 | 51183 => ServerErrorKind::Statement,
        _ => ServerErrorKind::Unknown,
    };
    refusal.error(format_args!("MongoDB error {code}"), text)
}

fn driver_error(error: mongodb::error::Error) -> Error {
    match *error.kind {
        ErrorKind::Command(failure) => server_error(failure.code, &failure.message),
        ErrorKind::Write(WriteFailure::WriteError(failure)) => server_error(failure.code, &failure.message),
        ErrorKind::Io(_) | ErrorKind::ServerSelection { .. } | ErrorKind::ConnectionPoolCleared { .. } => {
            ServerErrorKind::Lost.error("MongoDB", "")
        }
        _ => ServerErrorKind::Unknown.error("MongoDB's driver", ""),
    }
}

fn bson_error(_: mongodb::bson::error::Error) -> Error {
    Error::new("a document is not valid BSON, or has text that is not UTF-8", "find it with `validate`, and correct it")
}
