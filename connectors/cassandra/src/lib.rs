//! Connects to Apache Cassandra and to servers that speak its protocol. A keyspace is a schema.

mod catalog;
mod source;
mod spool;
mod staging;
mod target;
mod values;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{DbError, RequestAttemptError};
use scylla::value::Row;
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, HOST, LOGIN, Property};
use veilflow_connectors::recast::FineTimes;
use veilflow_connectors::{
    Budget, Connector, Endpoint, Error, Result, ServerErrorKind, Source, TableName, Target, quote,
};

const SYSTEM: &str = "cassandra";
/// The driver can wait forever for a server that hangs up as the connection opens.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "Cassandra",
    schemes: &["cassandra"],
    parse: |url, environment| {
        let address =
            Address::parse(url, "cassandra://user@host/keyspace", 9042, &["tls", "ca"])?.with_path("keyspace")?;
        let ca_file = address.option("ca").map(|path| environment.folder.join(path));
        let has_tls = address.choice("tls", &["false", "true"])? == "true" || ca_file.is_some();
        Ok(Box::new(Server { address, has_tls, ca_file, fine_times: FineTimes::default() }))
    },
    options: &[FineTimes::OPTION],
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["cassandra", "datastax"],
    "Cassandra",
    &[&[HOST, Property::port("9042")], LOGIN, &[Property::required("keyspace", "Keyspace")]],
    |profile| profile.url("cassandra", None, &[("tls", profile.if_tls("true")), ("ca", profile.authority)]),
);

#[derive(Clone)]
struct Server {
    address: Address,
    has_tls: bool,
    ca_file: Option<PathBuf>,
    fine_times: FineTimes,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[derive(Clone)]
struct Cluster {
    session: Arc<Session>,
    /// The keyspace in the URL.
    keyspace: String,
    identity: String,
}

impl Server {
    async fn connect(&self) -> Result<Cluster> {
        let Address { host, port, user, password, path, .. } = &self.address;
        let profile = ExecutionProfile::builder().request_timeout(Some(Duration::from_secs(120))).build();
        let mut builder = SessionBuilder::new()
            .known_node(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
            .fetch_schema_metadata(false)
            .schema_agreement_interval(Duration::from_millis(20))
            .default_execution_profile_handle(profile.into_handle())
            .tls_context(
                self.has_tls.then(|| veilflow_connectors::tls::verifying(self.ca_file.as_deref())).transpose()?,
            );
        if !user.is_empty() {
            builder = builder.user(user, password.clone().unwrap_or_default());
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, builder.build()).await;
        let connected = connected.map_err(|_| self.address.unreachable("the server did not answer in time"))?;
        let session = Arc::new(connected.map_err(|error| self.address.unreachable(error))?);
        let mut nodes: Vec<_> = session.get_cluster_state().get_nodes_info().iter().map(|node| node.host_id).collect();
        nodes.sort();
        Ok(Cluster { identity: format!("{SYSTEM} {:?} {path}", nodes.first()), session, keyspace: path.clone() })
    }
}

impl Cluster {
    fn qualify(&self, table: &TableName) -> String {
        format!("{}.{}", quote(table.schema.as_ref().unwrap_or(&self.keyspace)), quote(&table.name))
    }

    /// Runs a statement that contains no row values, so that an error can safely show the server's message.
    async fn run(&self, cql: &str) -> Result<Vec<Row>> {
        let result = self.session.query_unpaged(cql, ()).await.map_err(|error| driver_error(&error, true))?;
        let Ok(rows) = result.into_rows_result() else { return Ok(Vec::new()) };
        rows.rows().map_err(Error::internal)?.collect::<Result<_, _>>().map_err(Error::internal)
    }

    /// Like [`Self::run`], for a statement whose result is not needed.
    async fn execute(&self, cql: &str) -> Result<()> {
        self.run(cql).await.map(drop)
    }

    /// Runs `SELECT JSON` followed by `after_select`, and returns each row as a JSON object.
    async fn select_json(&self, after_select: &str) -> Result<Vec<serde_json::Value>> {
        let rows = self.run(&format!("SELECT JSON {after_select}")).await?;
        Ok(rows.iter().filter_map(|row| serde_json::from_str(row.columns.first()?.as_ref()?.as_text()?).ok()).collect())
    }
}

/// Converts a driver error. `may_show_message` is false where the server's message could quote a row value.
fn driver_error(error: &(dyn std::error::Error + 'static), may_show_message: bool) -> Error {
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    let failed_attempt = causes.find_map(|cause| {
        use scylla::errors::{ExecutionError, PrepareError, RequestError};
        match (cause.downcast_ref(), cause.downcast_ref(), cause.downcast_ref(), cause.downcast_ref()) {
            (Some(ExecutionError::LastAttemptError(attempt)), ..)
            | (_, Some(RequestError::LastAttemptError(attempt)), ..)
            | (_, _, Some(PrepareError::AllAttemptsFailed { first_attempt: attempt }), _)
            | (.., Some(attempt)) => Some::<&RequestAttemptError>(attempt),
            _ => None,
        }
    });
    match failed_attempt {
        Some(RequestAttemptError::DbError(kind, text)) => match kind {
            DbError::Unauthorized => ServerErrorKind::Privileges,
            DbError::Invalid if !may_show_message => ServerErrorKind::Value,
            DbError::SyntaxError | DbError::Invalid | DbError::ConfigError | DbError::AlreadyExists { .. } => {
                ServerErrorKind::Statement
            }
            DbError::Unavailable { .. }
            | DbError::Overloaded
            | DbError::ReadTimeout { .. }
            | DbError::WriteTimeout { .. } => ServerErrorKind::Lost,
            _ => ServerErrorKind::Unknown,
        }
        .error(format_args!("Cassandra: {kind}"), text),
        Some(RequestAttemptError::SerializationError(_)) => ServerErrorKind::Value.error("Cassandra's driver", ""),
        _ => ServerErrorKind::Lost.error("Cassandra", ""),
    }
}

#[async_trait]
impl Endpoint for Server {
    fn set(&mut self, _: &str, values: &[String]) -> Result<()> {
        self.fine_times = FineTimes::named(&values[0]);
        Ok(())
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::CassandraSource::open(self.connect().await?, &[], budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        Ok(Arc::new(target::CassandraTarget { cluster: self.connect().await?, fine_times: self.fine_times, budget }))
    }
}
