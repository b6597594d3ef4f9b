//! The connector for SQLite, which is compiled into Veilflow.

mod catalog;
mod ddl;
mod decode;
mod definitions;
mod dump;
mod editor;
mod encode;
mod finish;
mod insert;
mod migration;
mod script;
mod source;
mod staging;
mod syntax;
mod target;
mod types;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::ffi::{
    SQLITE_CONSTRAINT_PRIMARYKEY, SQLITE_CONSTRAINT_ROWID, SQLITE_CONSTRAINT_TRIGGER, SQLITE_CONSTRAINT_UNIQUE,
};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use tokio::task::spawn_blocking;
use veilflow_connectors::connection_type::{ConnectionType, Group, Location, Property};
use veilflow_connectors::{Budget, Connector, Endpoint, Error, Result, Source, Target};

const SYSTEM: &str = "sqlite";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "SQLite",
    schemes: &["sqlite"],
    extensions: &["db", "sqlite", "sqlite3", "db3"],
    parse: |url, environment| Ok(Box::new(DatabaseFile(environment.path(url, "sqlite")?))),
    is_server: false,
    connection_types: &[CONNECTION_TYPE],
    dump: Some(&dump::DIALECT),
    ..Connector::SERVER
};

const CONNECTION_TYPE: ConnectionType = ConnectionType {
    names: &["sqlite"],
    label: "SQLite",
    group: Group::Databases,
    has_tls: false,
    properties: &[&[Property {
        example: Some("shop.db"),
        ..Property::required("path", "File")
            .hint("A path on the server, in files/ of its data folder or under an --allow-folder.")
    }]],
    locate: |profile| Ok(Location::DatabaseFile { scheme: "sqlite", path: profile.required("path")?.into() }),
};

struct DatabaseFile(PathBuf);

impl fmt::Display for DatabaseFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sqlite:{}", self.0.display())
    }
}

#[async_trait]
impl Endpoint for DatabaseFile {
    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        let path = self.0.clone();
        Ok(Arc::new(spawn_blocking(move || source::SqliteSource::open(&path, budget)).await??))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        Ok(Arc::new(target::SqliteTarget::new(self.0.clone(), budget)))
    }

    fn create_if_missing(&self) -> Result<()> {
        Connection::open(&self.0).map(drop).map_err(|error| driver_error(error).within(self))
    }

    async fn open_editor(&self) -> Result<Box<dyn veilflow_connectors::Editor>> {
        Ok(Box::new(editor::SqliteEditor::open(&self.0)?))
    }
}

/// Opens an existing database file.
fn open(path: &Path, access: OpenFlags) -> Result<Connection> {
    path.metadata().map_err(|cause| Error::io(format_args!("open {}", path.display()), &cause))?;
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX);
    let connection = connection.and_then(|connection| connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection));
    connection.map_err(|error| driver_error(error).within(path.display()))
}

fn query_rows<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_map(parameters, read)?.collect()
}

/// SQLite's messages name tables, columns and constraints, and do not quote values.
fn driver_error(error: rusqlite::Error) -> Error {
    let help = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "free some space, or use another disk",
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            let help = "another program is writing to it; run again when it is done";
            return Error::new(error.to_string(), help).outage(veilflow_connectors::Outage::Locked);
        }
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            "use an SQLite file that is neither damaged nor encrypted"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => "check the path and its permissions",
        Some(ErrorCode::TooBig) => return Error::row_too_large(),
        _ if error.sqlite_extended_error_code() == Some(SQLITE_CONSTRAINT_TRIGGER) => {
            let help = "see the table's triggers; their message may quote a value";
            return Error::new("a trigger has raised an error", help);
        }
        Some(ErrorCode::ConstraintViolation) => {
            // The message is like `UNIQUE constraint failed: table.column`, or ends with the constraint's name.
            let message = error.to_string();
            let name = message.rsplit(['.', ' ']).next().filter(|_| !message.contains(','));
            return match error.sqlite_extended_error_code() {
                Some(SQLITE_CONSTRAINT_UNIQUE | SQLITE_CONSTRAINT_PRIMARYKEY | SQLITE_CONSTRAINT_ROWID) => {
                    Error::duplicate(&message, name)
                }
                _ => Error::constraint_violation_error(&message, name),
            };
        }
        _ => "check the table's definition",
    };
    Error::new(error.to_string(), help)
}
