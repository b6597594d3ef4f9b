//! Trino and BigQuery, as sources, through connectorx. It brings a second HTTP and TLS stack, and so is a feature of
//! its own.

#[cfg(feature = "connectorx")]
mod facts;
#[cfg(feature = "connectorx")]
mod reader;

use crate::endpoint::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    schemes: &["trino", "trino+https", "bigquery"],
    extensions: &[],
    #[cfg(feature = "connectorx")]
    parse: |url, environment| Ok(Box::new(crate::database::Database::new(reader::Warehouse::parse(url, environment)?))),
    #[cfg(not(feature = "connectorx"))]
    parse: |_, _| Err(crate::endpoint::left_out("Trino and BigQuery", "connectorx")),
};
