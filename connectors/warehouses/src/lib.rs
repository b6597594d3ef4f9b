//! The read-only connector for Trino and BigQuery, built on connectorx.

mod dialect;
mod reader;

use veilflow_connectors::Connector;
use veilflow_connectors::connection_type::{ConnectionType, HOST, LOGIN, Property, SCHEMA};

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "Trino and BigQuery",
    schemes: &["trino", "trino+https", "bigquery"],
    parse: |url, environment| Ok(Box::new(veilflow_sql::Database::new(reader::Warehouse::parse(url, environment)?))),
    connection_types: &[CONNECTION_TYPE],
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["trino"],
    "Trino",
    &[&[HOST, Property::port("8080")], LOGIN, &[Property::required("database", "Catalog"), SCHEMA]],
    |profile| profile.url(profile.if_tls("trino+https").unwrap_or("trino"), profile.get("schema"), &[]),
);
