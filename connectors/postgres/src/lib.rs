//! The connector for PostgreSQL 14 and later. It reads and writes rows with binary COPY.

mod additions;
mod assignments;
mod bookkeeping;
mod catalog;
mod connect;
mod create;
mod ddl;
mod decode;
mod definitions;
mod dump;
mod editor;
mod encode;
mod error;
mod fill;
mod large_objects;
mod load_plan;
mod locks;
mod log;
mod names;
mod numeric;
mod orphans;
mod outlines;
mod pgoutput;
mod privileges;
mod publish;
mod read_limit;
mod reader;
mod rebuild;
mod schema_plan;
mod schema_record;
mod sequences;
mod settings;
mod source;
mod staging;
mod storage;
mod target;
mod target_state;
mod tls;
mod transfer;
#[cfg(unix)]
mod tunnel;
mod types;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use connect::Server;
use settings::Settings;
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, HOST, LOGIN, Property};
use veilflow_connectors::sql::{Joined, quote};
use veilflow_connectors::{Budget, Connector, Endpoint, Result, Source, TableName, Target};

const SYSTEM: &str = "postgres";
const DEFAULT_SCHEMA: &str = "public";
/// The schema that holds a run's journal and inboxes. An inbox is a table that stages the rows for an existing target
/// table. New objects are staged in schemas that have this name and a number as a suffix.
const STAGING: &str = "_veilflow_staging";
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// PostgreSQL's epoch is 2000-01-01, and Arrow's is 1970-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "PostgreSQL",
    schemes: &["postgres", "postgresql"],
    parse: |url, environment| Ok(Box::new(Settings::parse(url, environment)?)),
    connection_types: &[CONNECTION_TYPE],
    dump: Some(&dump::DIALECT),
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType::server(
    &["postgresql", "postgres"],
    "PostgreSQL",
    &[&[HOST, Property::port("5432")], LOGIN, &[DATABASE]],
    |profile| {
        let mode = profile.if_tls(if profile.verifies { "verify-full" } else { "require" });
        let authority = profile.authority.or(profile.if_tls("system").filter(|_| profile.verifies));
        profile.url("postgres", None, &[("sslmode", mode), ("sslrootcert", authority)])
    },
);

#[async_trait]
impl Endpoint for Settings {
    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        let (server, session) = Server::find(self).await?;
        Ok(Arc::new(source::PostgresSource::open(server, session, None, budget).await?))
    }

    async fn join_source(&self, snapshot: &str, budget: Budget) -> Result<Arc<dyn Source>> {
        let (server, session) = Server::find(self).await?;
        Ok(Arc::new(source::PostgresSource::open(server, session, Some(snapshot), budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        let (server, session) = Server::find(self).await?;
        Ok(Arc::new(target::PostgresTarget::new(server, session, budget)))
    }

    async fn open_log(&self, task: &str) -> Result<Box<dyn veilflow_connectors::ChangeLog>> {
        let (server, session) = Server::find(self).await?;
        Ok(Box::new(log::ReplicationSlot::new(server.into(), task, session)))
    }

    async fn open_editor(&self) -> Result<Box<dyn veilflow_connectors::Editor>> {
        Ok(Box::new(editor::PostgresEditor::open(Server::find(self).await?.1).await?))
    }
}

/// An array literal such as `'{1,2}'`.
fn number_array(numbers: impl IntoIterator<Item: ToString>) -> String {
    format!("'{{{}}}'", numbers.into_iter().joined(","))
}

fn schema_of(table: &TableName) -> &str {
    table.schema.as_deref().unwrap_or(DEFAULT_SCHEMA)
}

fn qualified(table: &TableName) -> String {
    format!("{}.{}", quote(schema_of(table)), quote(&table.name))
}
