//! Links the built-in connectors. Each is a Cargo feature, and registers itself when its crate is linked.

#[cfg(feature = "cassandra")]
use veilflow_cassandra as _;
#[cfg(feature = "files")]
use veilflow_files as _;
#[cfg(feature = "hive")]
use veilflow_hive as _;
#[cfg(feature = "mongodb")]
use veilflow_mongodb as _;
#[cfg(feature = "mysql")]
use veilflow_mysql as _;
#[cfg(feature = "odbc")]
use veilflow_odbc as _;
#[cfg(feature = "oracle")]
use veilflow_oracle as _;
#[cfg(feature = "postgres")]
use veilflow_postgres as _;
#[cfg(feature = "snowflake")]
use veilflow_snowflake as _;
#[cfg(feature = "sqlite")]
use veilflow_sqlite as _;
#[cfg(feature = "sqlserver")]
use veilflow_sqlserver as _;
#[cfg(feature = "connectorx")]
use veilflow_warehouses as _;

/// Registers a stub for a connector that this build lacks. Its error names the Cargo feature to enable.
macro_rules! register_stub {
    ($feature:literal, $title:literal, $schemes:expr) => {
        #[cfg(not(feature = $feature))]
        veilflow_connectors::register! {
            veilflow_connectors::Connector {
                title: $title,
                schemes: &$schemes,
                parse: |_, _| {
                    let message = concat!("this build has no connector for ", $title);
                    Err(crate::Error::new(message, concat!("build Veilflow with `--features ", $feature, "`")))
                },
                ..veilflow_connectors::Connector::SERVER
            }
        }
    };
}

register_stub!("odbc", "ODBC", ["odbc"]);
register_stub!("connectorx", "Trino and BigQuery", ["trino", "trino+https", "bigquery"]);
