//! The connector for any database with an ODBC driver. It links to the system's driver manager.

mod catalog;
mod connection_types;
mod dialects;
mod session;

use veilflow_connectors::Connector;

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "ODBC",
    schemes: &["odbc"],
    parse: |url, _| Ok(Box::new(veilflow_sql::Database::new(session::ConnectionString(url["odbc:".len()..].into())))),
    options: &[veilflow_sql::INVALID_DATES],
    connection_types: connection_types::ALL,
    ..Connector::SERVER
};
