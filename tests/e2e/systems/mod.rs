//! The systems beside PostgreSQL, SQLite and local files. Each runs the conformance suite, and what is its own.

mod azure;
mod cassandra;
pub mod hive;
mod mariadb;
mod mongodb;
mod mysql;
pub mod mysql_family;
#[cfg(feature = "odbc")]
mod odbc;
mod oracle;
mod s3;
mod snowflake;
#[cfg(feature = "connectorx")]
mod trino;
mod unreachable;
