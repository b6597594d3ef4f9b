//! Follows changes through the row-based binlog.
//!
//! Each read opens a new stream at the last position. Nothing is created in the source.

use chrono::{DateTime, Utc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use mysql::prelude::Queryable;
use mysql::{BinlogDumpFlags, BinlogRequest, BinlogStream, Conn, Row};
use tokio::task::spawn_blocking;
use veilflow_connectors::{CatchUp, ChangeLog, ChangeSet, Diagnostic, Error, Result, Source, Table, WatchedTable};

use crate::Server;
use crate::events::{EventReader, Scope};
use crate::session::driver_error;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The name of a binlog file, and an offset in it.
pub type BinlogPosition = (String, u64);

/// Orders positions. A file's number may outgrow its six digits.
pub fn is_later(one: &BinlogPosition, other: &BinlogPosition) -> bool {
    (one.0.len(), one) > (other.0.len(), other)
}

pub struct Binlog {
    server: Server,
    /// `None` before the first query, and while a blocking task is using the connection.
    connection: Option<Conn>,
    /// Every event before this position has been delivered or is irrelevant.
    position: BinlogPosition,
    /// The next snapshot sees every change before this position.
    snapshot_position: BinlogPosition,
    scope: Scope,
}

fn format_position((file, offset): &BinlogPosition) -> String {
    format!("{file}:{offset}")
}

fn log_status(connection: &mut Conn) -> Result<Option<Row>> {
    connection
        .query_first("SHOW MASTER STATUS")
        .or_else(|_| connection.query_first("SHOW BINARY LOG STATUS"))
        .map_err(driver_error)
}

fn end_position(connection: &mut Conn) -> Result<BinlogPosition> {
    let position = log_status(connection)?.and_then(|row| row.get_opt(0)?.ok().zip(row.get_opt(1)?.ok()));
    position.ok_or_else(|| Error::new("the source has no binlog", "start the server with `log_bin` enabled"))
}

/// Returns the reasons why the log lacks changes of the session's database.
fn omissions(connection: &mut Conn) -> Result<Vec<Diagnostic>> {
    const REPLICATES_UNLOGGED: &str = "SELECT 1 FROM information_schema.PROCESSLIST
        WHERE USER = 'system user' AND COMMAND <> 'Daemon' AND NOT @@log_slave_updates";
    let mut diagnostics = Vec::new();
    let database = Scope::read(connection)?.database;
    let status = log_status(connection)?;
    let list = |column| status.as_ref().and_then(|row| row.get_opt::<String, _>(column)?.ok()).unwrap_or_default();
    let has_database = |column| list(column).split(',').any(|name| name == database);
    if if list(2).is_empty() { has_database(3) } else { !has_database(2) } {
        let help = "change `binlog_do_db` or `binlog_ignore_db` on the source's server";
        diagnostics.push(Diagnostic::error(format!("the source's binlog leaves out the database {database}"), help));
    }
    if connection.query_first::<u8, _>(REPLICATES_UNLOGGED).map_err(driver_error)?.is_some() {
        let message = "the source is itself a replica, and does not log the changes that it receives";
        diagnostics
            .push(Diagnostic::error(message, "turn on `log_slave_updates` there, or replicate from its primary"));
    }
    Ok(diagnostics)
}

fn open_stream(server: &Server, (file, offset): &BinlogPosition) -> Result<BinlogStream> {
    let mut connection = server.connection()?;
    connection
        .query_drop("SET @mariadb_slave_capability = 4, @source_binlog_checksum = 'ALL'")
        .map_err(driver_error)?;
    // The server id is random, because a reader that reuses an id ends the stream of the other reader.
    let request = BinlogRequest::new(getrandom::u32().map_err(Error::internal)? | 1 << 31)
        .with_filename(file.as_bytes())
        .with_pos(*offset)
        .with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
    connection.get_binlog_stream(request).map_err(driver_error)
}

/// Whether the server found no event at the position, as happens once the log has been reset.
fn is_lost_position(error: &mysql::Error) -> bool {
    matches!(error, mysql::Error::MySqlError(error) if error.code == 1236)
}

/// Returns a position whose earlier changes are all visible to any later snapshot. The end of the log will not do,
/// because a transaction is logged a moment before it becomes visible.
fn committed_position(connection: &mut Conn) -> Result<BinlogPosition> {
    let status: Vec<(String, String)> =
        connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'").map_err(driver_error)?;
    if let [(_, file), (_, offset)] = &status[..] {
        return Ok((file.clone(), offset.parse().map_err(Error::internal)?));
    }
    const COMMITTING: &str = "SELECT ID FROM information_schema.PROCESSLIST
        WHERE STATE = 'waiting for handler commit' OR STATE LIKE 'Waiting for semi-sync ACK%'";
    let position = end_position(connection)?;
    let mut committing = connection.query::<u64, _>(COMMITTING).map_err(driver_error)?;
    while !committing.is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(1));
        let still_committing: Vec<u64> = connection.query(COMMITTING).map_err(driver_error)?;
        committing.retain(|id| still_committing.contains(id));
    }
    Ok(position)
}

impl Binlog {
    pub(crate) fn new(server: Server) -> Self {
        Self {
            server,
            connection: None,
            position: Default::default(),
            snapshot_position: Default::default(),
            scope: Scope::default(),
        }
    }

    async fn with_connection<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Conn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.take();
        let server = self.server.clone();
        let (connection, result) = spawn_blocking(move || {
            let mut connection = connection.map_or_else(|| server.connection(), Ok)?;
            work(&mut connection).map(|result| (connection, result))
        })
        .await??;
        self.connection = Some(connection);
        Ok(result)
    }

    /// Reads from the current position to the end of the log.
    async fn read(&self, mut reader: EventReader) -> Result<EventReader> {
        let server = self.server.clone();
        reader.position = self.position.clone();
        spawn_blocking(move || {
            let mut stream = open_stream(&server, &reader.position)?;
            // Another attempt starts by looking for the position.
            let describe =
                |error| if is_lost_position(&error) { driver_error(error).transient() } else { driver_error(error) };
            while let Some(event) = stream.next() {
                reader.handle_event(&event.map_err(describe)?, &stream);
            }
            Ok(reader)
        })
        .await?
    }
}

#[async_trait]
impl ChangeLog for Binlog {
    async fn check(&mut self) -> Result<Vec<Diagnostic>> {
        const REQUIRED_SETTINGS: [(&str, &str); 6] = [
            ("log_bin", "ON"),
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("log_bin_compress", "OFF"),
            ("binlog_transaction_compression", "OFF"),
            ("binlog_row_value_options", ""),
        ];
        self.with_connection(|connection| {
            let settings: Vec<(String, Option<String>)> =
                connection.query("SHOW GLOBAL VARIABLES LIKE '%bin%'").map_err(driver_error)?;
            let is_wrong = |(name, required): &&(&str, &str)| {
                settings.iter().any(|setting| setting.0 == *name && setting.1.as_deref().unwrap_or("") != *required)
            };
            let diagnostic = |(name, required): &(&str, &str)| {
                Diagnostic::error(
                    format!("the source's `{name}` is not `{required}`"),
                    "change that setting on the source's server",
                )
            };
            let mut diagnostics: Vec<Diagnostic> = REQUIRED_SETTINGS.iter().filter(is_wrong).map(diagnostic).collect();
            let grants: Vec<String> = connection.query("SHOW GRANTS").map_err(driver_error)?;
            let has = |privileges: &[&str]| {
                grants.iter().any(|grant| {
                    grant.contains(" ON *.*")
                        && ["ALL PRIVILEGES"].iter().chain(privileges).any(|privilege| grant.contains(privilege))
                })
            };
            if !has(&["REPLICATION SLAVE", "REPLICATION REPLICA"])
                || !has(&["REPLICATION CLIENT", "BINLOG MONITOR"])
                || !has(&["PROCESS"])
            {
                diagnostics.push(Diagnostic::error(
                    "the source's user may not read the binlog",
                    "grant it REPLICATION SLAVE, REPLICATION CLIENT and PROCESS on *.*",
                ));
            } else {
                diagnostics.extend(omissions(connection)?);
            }
            Ok(diagnostics)
        })
        .await
    }

    async fn check_followable(&mut self, tables: &[&Table]) -> Result<Vec<Option<Diagnostic>>> {
        let obstacle = |table: &&Table| {
            let message = format!("{} is a view, and so has no changes in the log", table.name);
            table.is_view.then(|| Diagnostic::error(message, "skip the view in the flow"))
        };
        Ok(tables.iter().map(obstacle).collect())
    }

    async fn attach(&mut self, position: Option<&str>) -> Result<Option<String>> {
        let requested = position
            .and_then(|text| text.rsplit_once(':'))
            .and_then(|(file, offset)| Some((file.to_owned(), offset.parse::<u64>().ok()?)));
        let list_files = |connection: &mut Conn| connection.query("SHOW BINARY LOGS").map_err(driver_error);
        let files: Vec<Row> = self.with_connection(list_files).await?;
        let current = self.with_connection(committed_position).await?;
        let is_retained = |(file, offset): &BinlogPosition| {
            files.iter().any(|row| row.get(0).as_ref() == Some(file) && row.get::<u64, _>(1) >= Some(*offset))
        };
        self.scope = self.with_connection(Scope::read).await?;
        let (server, listed) = (self.server.clone(), requested.filter(is_retained));
        // The stream starts with two events that describe the file.
        let probe = move || -> Result<_> {
            let Some(position) = listed else { return Ok(None) };
            let is_lost = open_stream(&server, &position)?
                .take(4)
                .any(|event| event.is_err_and(|error| is_lost_position(&error)));
            Ok((!is_lost).then_some(position))
        };
        let retained = spawn_blocking(probe).await??;
        let new_start = retained.is_none().then(|| format_position(&current));
        self.position = retained.unwrap_or(current);
        Ok(new_start)
    }

    async fn wait(&mut self, watched: &[WatchedTable], timeout: Duration) -> Result<Option<DateTime<Utc>>> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            if self.with_connection(end_position).await? != self.position {
                let reader = self.read(EventReader::new(&self.scope, watched, None, 0)).await?;
                if reader.has_relevant_event {
                    return Ok(Some(Utc::now()));
                }
                self.position = reader.position;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(None)
    }

    fn parallel_snapshot_stops_writers(&self) -> bool {
        true
    }

    async fn prepare(&mut self) -> Result<()> {
        let committed = self.with_connection(committed_position).await?;
        self.snapshot_position = if is_later(&committed, &self.position) { committed } else { self.position.clone() };
        Ok(())
    }

    /// The snapshot may see some changes after `snapshot_position`, so those are delivered both now and next time.
    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[WatchedTable],
        touched: &mut ChangeSet,
        _: u64,
    ) -> Result<CatchUp> {
        let snapshot_position = Some(self.snapshot_position.clone());
        self.scope.update(source.catalog());
        let reader = EventReader::new(&self.scope, watched, snapshot_position, touched.bytes_left);
        let reader = self.read(reader).await?;
        // The catalog is not part of a snapshot.
        if reader.has_late_ddl {
            return Ok(CatchUp::NeedsSnapshot);
        }
        touched.merge_from(reader.finish(source.catalog()));
        self.position = self.snapshot_position.clone();
        Ok(CatchUp::Finished(format_position(&self.position)))
    }
}
