//! The row binlog. It is read afresh from the last position each time, and nothing is made in the source.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use mysql::prelude::Queryable;
use mysql::{BinlogDumpFlags, BinlogRequest, Conn, Row};
use tokio::task::spawn_blocking;
use veilflow_connectors::{ChangeLog, Concern, Error, Result, Source, Table, Touched, Watched};

use crate::Server;
use crate::events::Reader;
use crate::session::driver_error;

const POLL: Duration = Duration::from_millis(50);

/// A file, and an offset in it.
pub type Position = (String, u64);

pub struct Binlog {
    server: Server,
    /// `None` while a thread has it.
    connection: Option<Conn>,
    /// All before it has been handed over, or is of no interest.
    position: Position,
    /// The coming snapshot sees all before this.
    seen: Position,
}

fn text((file, offset): &Position) -> String {
    format!("{file}:{offset}")
}

/// The end of the log.
fn end(connection: &mut Conn) -> Result<Position> {
    let row: Option<Row> = connection
        .query_first("SHOW MASTER STATUS")
        .or_else(|_| connection.query_first("SHOW BINARY LOG STATUS"))
        .map_err(driver_error)?;
    let position = row.and_then(|row| row.get_opt(0)?.ok().zip(row.get_opt(1)?.ok()));
    position.ok_or_else(|| Error::new("the source keeps no binlog", "start it with `log_bin`"))
}

/// A transaction is in the log a moment before snapshots see it. Any snapshot from now on sees all before the result.
fn committed(connection: &mut Conn) -> Result<Position> {
    let status: Vec<(String, String)> =
        connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'").map_err(driver_error)?;
    if let [(_, file), (_, offset)] = &status[..] {
        return Ok((file.clone(), offset.parse().map_err(Error::internal)?));
    }
    const COMMITTING: &str = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE = 'waiting for handler commit'";
    let position = end(connection)?;
    let mut committing = connection.query::<u64, _>(COMMITTING).map_err(driver_error)?;
    while !committing.is_empty() {
        let now: Vec<u64> = connection.query(COMMITTING).map_err(driver_error)?;
        committing.retain(|id| now.contains(id));
    }
    Ok(position)
}

impl Binlog {
    pub(crate) fn new(server: Server) -> Self {
        Self { server, connection: None, position: Position::default(), seen: Position::default() }
    }

    async fn ask<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Conn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (connection, server) = (self.connection.take(), self.server.clone());
        let (connection, answer) = spawn_blocking(move || {
            let mut connection = connection.map_or_else(|| server.connection(), Ok)?;
            work(&mut connection).map(|answer| (connection, answer))
        })
        .await??;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// Reads from the position to the end of the log.
    async fn read(&self, mut reader: Reader) -> Result<Reader> {
        let server = self.server.clone();
        let (file, offset) = self.position.clone();
        spawn_blocking(move || {
            let mut connection = server.connection()?;
            connection
                .query_drop("SET @mariadb_slave_capability = 4, @source_binlog_checksum = 'ALL'")
                .map_err(driver_error)?;
            // A reader with the id of another would end that one's stream.
            let request = BinlogRequest::new(getrandom::u32().map_err(Error::internal)? | 1 << 31)
                .with_filename(file.as_bytes())
                .with_pos(offset)
                .with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
            let mut stream = connection.get_binlog_stream(request).map_err(driver_error)?;
            reader.position = (file, offset);
            while let Some(event) = stream.next() {
                reader.take(&event.map_err(driver_error)?, &stream);
            }
            Ok(reader)
        })
        .await?
    }
}

#[async_trait]
impl ChangeLog for Binlog {
    async fn check(&mut self) -> Result<Vec<Concern>> {
        const NEEDED: [(&str, &str); 6] = [
            ("log_bin", "ON"),
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("log_bin_compress", "OFF"),
            ("binlog_transaction_compression", "OFF"),
            ("binlog_row_value_options", ""),
        ];
        self.ask(|connection| {
            let settings: Vec<(String, Option<String>)> =
                connection.query("SHOW GLOBAL VARIABLES LIKE '%bin%'").map_err(driver_error)?;
            let is_other = |(name, needed): &&(&str, &str)| {
                settings.iter().any(|setting| setting.0 == *name && setting.1.as_deref().unwrap_or("") != *needed)
            };
            let fault = |(name, needed): &(&str, &str)| {
                Concern::error(format!("the source's `{name}` is not `{needed}`"), "set it so")
            };
            let mut concerns: Vec<Concern> = NEEDED.iter().filter(is_other).map(fault).collect();
            let grants: Vec<String> = connection.query("SHOW GRANTS").map_err(driver_error)?;
            let has = |rights: &[&str]| {
                grants.iter().any(|grant| {
                    grant.contains(" ON *.*") && ["ALL PRIVILEGES"].iter().chain(rights).any(|it| grant.contains(it))
                })
            };
            if !has(&["REPLICATION SLAVE", "REPLICATION REPLICA"])
                || !has(&["REPLICATION CLIENT", "BINLOG MONITOR"])
                || !has(&["PROCESS"])
            {
                concerns.push(Concern::error(
                    "the source's user may not read the binlog",
                    "grant it REPLICATION SLAVE, REPLICATION CLIENT and PROCESS on *.*",
                ));
            }
            Ok(concerns)
        })
        .await
    }

    async fn obstacles(&mut self, tables: &[&Table]) -> Result<Vec<Option<Concern>>> {
        let obstacle = |table: &&Table| {
            table.is_view.then(|| {
                Concern::error(format!("{} is a view, and so has no changes in the log", table.name), "skip it")
            })
        };
        Ok(tables.iter().map(obstacle).collect())
    }

    async fn attach(&mut self, position: Option<&str>) -> Result<Option<String>> {
        let wanted = position
            .and_then(|text| text.rsplit_once(':'))
            .and_then(|(file, offset)| Some((file.to_owned(), offset.parse::<u64>().ok()?)));
        let (files, now) = self
            .ask(|connection| {
                Ok((connection.query::<Row, _>("SHOW BINARY LOGS").map_err(driver_error)?, committed(connection)?))
            })
            .await?;
        let is_kept = |(file, offset): &Position| {
            files.iter().any(|row| row.get(0).as_ref() == Some(file) && row.get::<u64, _>(1) >= Some(*offset))
        };
        let kept = wanted.filter(is_kept);
        let fresh = kept.is_none().then(|| text(&now));
        self.position = kept.unwrap_or(now);
        Ok(fresh)
    }

    async fn wait(&mut self, watched: &[Watched], most: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < most {
            if self.ask(end).await? != self.position {
                let reader = self.read(Reader::new(&self.server.address.path, watched, None, 0)).await?;
                if reader.is_of_interest {
                    break;
                }
                self.position = reader.position;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    fn parallel_snapshot_stops_writers(&self) -> bool {
        true
    }

    async fn prepare(&mut self) -> Result<()> {
        self.seen = self.ask(committed).await?.max(self.position.clone());
        Ok(())
    }

    /// The snapshot may see some of what comes after `seen`, so that is handed over both now and the next time.
    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[Watched],
        touched: &mut Touched,
    ) -> Result<Option<String>> {
        let reader = Reader::new(&self.server.address.path, watched, Some(self.seen.clone()), touched.bytes_left);
        let reader = self.read(reader).await?;
        // The catalog is not part of a snapshot.
        if reader.has_late_statement {
            return Ok(None);
        }
        touched.take_in(reader.finish(source.catalog()));
        self.position = self.seen.clone();
        Ok(Some(text(&self.position)))
    }
}
