//! Connects to Apache Hive through HiveServer2. Bulk data moves as Parquet files in the warehouse.

mod describe;
mod replica;
mod session;
mod source;
mod staging;
mod target;
mod thrift;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, HOST, LOGIN, Property};
use veilflow_connectors::{Budget, Connector, Endpoint, Environment, Result, Source, Target};
use veilflow_files::StoreLocation;
use veilflow_sql::{Driver, Session};

const SYSTEM: &str = "hive";

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "Hive",
    schemes: &["hive"],
    parse: |url, environment| {
        let address = Address::parse(url, "hive://user@host/database", 10_000, &["warehouse", "tls", "ca"])?
            .with_path("database")?;
        let ca_file = address.option("ca").map(|path| environment.folder.join(path));
        let has_tls = address.choice("tls", &["false", "true"])? == "true" || ca_file.is_some();
        Ok(Box::new(Server { address, has_tls, ca_file, environment: environment.clone() }))
    },
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["hive"],
    "Hive",
    &[&[HOST, Property::port("10000")], LOGIN, &[DATABASE, Property::optional("warehouse", "Warehouse")]],
    |profile| {
        profile.url(
            "hive",
            None,
            &[("tls", profile.if_tls("true")), ("ca", profile.authority), ("warehouse", profile.get("warehouse"))],
        )
    },
);

#[derive(Clone)]
struct Server {
    address: Address,
    has_tls: bool,
    ca_file: Option<PathBuf>,
    environment: Environment,
}

impl Server {
    /// Parses the location of a folder. Returns `None` for storage that Veilflow cannot access, such as HDFS.
    fn parse_location(&self, location: &str) -> Option<StoreLocation> {
        let scheme = location.split_once(':').map_or("file", |(scheme, _)| scheme);
        veilflow_files::SCHEMES.contains(&scheme).then(|| StoreLocation::parse(location, &self.environment).ok())?
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Driver for Server {
    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::HiveSession::open(self)?))
    }
}

#[async_trait]
impl Endpoint for Server {
    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::HiveSource::open(self.clone(), budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        Ok(Arc::new(target::HiveTarget::open(self.clone(), budget).await?))
    }
}
