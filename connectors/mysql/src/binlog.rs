//! Follows changes through the row-based binlog.
//!
//! Each read opens a new stream at the last position. Nothing is created in the source.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use mysql::prelude::Queryable;
use mysql::{BinlogDumpFlags, BinlogRequest, Conn, Row};
use tokio::task::spawn_blocking;
use veilflow_connectors::{ChangeLog, ChangeSet, Diagnostic, Error, Result, Source, Table, WatchedTable};

use crate::Server;
use crate::events::EventReader;
use crate::session::driver_error;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The name of a binlog file, and an offset in it.
pub type BinlogPosition = (String, u64);

pub struct Binlog {
    server: Server,
    /// `None` before the first query, and while a blocking task is using the connection.
    connection: Option<Conn>,
    /// Every event before this position has been delivered or is irrelevant.
    position: BinlogPosition,
    /// The next snapshot sees every change before this position.
    snapshot_position: BinlogPosition,
}

fn format_position((file, offset): &BinlogPosition) -> String {
    format!("{file}:{offset}")
}

fn end_position(connection: &mut Conn) -> Result<BinlogPosition> {
    let row: Option<Row> = connection
        .query_first("SHOW MASTER STATUS")
        .or_else(|_| connection.query_first("SHOW BINARY LOG STATUS"))
        .map_err(driver_error)?;
    let position = row.and_then(|row| row.get_opt(0)?.ok().zip(row.get_opt(1)?.ok()));
    position.ok_or_else(|| Error::new("the source has no binlog", "start the server with `log_bin` enabled"))
}

/// Returns a position whose earlier changes are all visible to any later snapshot. The end of the log will not do,
/// because a transaction is logged a moment before it becomes visible.
fn committed_position(connection: &mut Conn) -> Result<BinlogPosition> {
    let status: Vec<(String, String)> =
        connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'").map_err(driver_error)?;
    if let [(_, file), (_, offset)] = &status[..] {
        return Ok((file.clone(), offset.parse().map_err(Error::internal)?));
    }
    const COMMITTING: &str = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE = 'waiting for handler commit'";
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
        Self { server, connection: None, position: Default::default(), snapshot_position: Default::default() }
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
        let (file, offset) = self.position.clone();
        spawn_blocking(move || {
            let mut connection = server.connection()?;
            connection
                .query_drop("SET @mariadb_slave_capability = 4, @source_binlog_checksum = 'ALL'")
                .map_err(driver_error)?;
            // The server id is random, because a reader that reuses an id ends the stream of the other reader.
            let request = BinlogRequest::new(getrandom::u32().map_err(Error::internal)? | 1 << 31)
                .with_filename(file.as_bytes())
                .with_pos(offset)
                .with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
            let mut stream = connection.get_binlog_stream(request).map_err(driver_error)?;
            reader.position = (file, offset);
            while let Some(event) = stream.next() {
                reader.handle_event(&event.map_err(driver_error)?, &stream);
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
        let retained = requested.filter(is_retained);
        let new_start = retained.is_none().then(|| format_position(&current));
        self.position = retained.unwrap_or(current);
        Ok(new_start)
    }

    async fn wait(&mut self, watched: &[WatchedTable], timeout: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            if self.with_connection(end_position).await? != self.position {
                let reader = self.read(EventReader::new(&self.server.address.path, watched, None, 0)).await?;
                if reader.has_relevant_event {
                    break;
                }
                self.position = reader.position;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    fn parallel_snapshot_stops_writers(&self) -> bool {
        true
    }

    async fn prepare(&mut self) -> Result<()> {
        self.snapshot_position = self.with_connection(committed_position).await?.max(self.position.clone());
        Ok(())
    }

    /// The snapshot may see some changes after `snapshot_position`, so those are delivered both now and next time.
    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[WatchedTable],
        touched: &mut ChangeSet,
    ) -> Result<Option<String>> {
        let snapshot_position = Some(self.snapshot_position.clone());
        let reader = EventReader::new(&self.server.address.path, watched, snapshot_position, touched.bytes_left);
        let reader = self.read(reader).await?;
        // The catalog is not part of a snapshot.
        if reader.has_late_ddl {
            return Ok(None);
        }
        touched.merge_from(reader.finish(source.catalog()));
        self.position = self.snapshot_position.clone();
        Ok(Some(format_position(&self.position)))
    }
}
