//! The connector for MySQL and MariaDB.

mod binlog;
mod definitions;
pub mod dialect;
mod dump;
mod events;
mod grants;
mod json_numbers;
mod load;
mod names;
mod result_columns;
mod schema_editor;
mod session;
mod table_identity;
mod triggers;

use std::fmt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use mysql::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use session::MySqlSession;
use veilflow_connectors::address::Address;
use veilflow_connectors::connection_type::{ConnectionType, DATABASE, HOST, LOGIN, Location, Profile, Property};
use veilflow_connectors::{Budget, Connector, Environment, Result};
use veilflow_sql::{Database, Driver, Session, Snapshot, open};

const SYSTEM: &str = "mysql";

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "MySQL and MariaDB",
    schemes: &["mysql", "mariadb"],
    parse: |url, environment| Ok(Box::new(Database::new(Server::parse(url, environment)?))),
    options: &[veilflow_sql::INVALID_DATES],
    dump: Some(&dump::DIALECT),
    connection_types: &[
        ConnectionType::server(&["mysql"], "MySQL", PROPERTIES, |profile| locate("mysql", profile)),
        ConnectionType::server(&["mariadb"], "MariaDB", PROPERTIES, |profile| locate("mariadb", profile)),
    ],
    ..Connector::SERVER
};

const PROPERTIES: &[&[Property]] = &[&[HOST, Property::port("3306")], LOGIN, &[DATABASE]];

fn locate(scheme: &str, profile: &Profile) -> Result<Location> {
    let mode = profile.if_tls(if profile.verifies { "verify_identity" } else { "required" });
    profile.url(scheme, None, &[("ssl-mode", mode), ("ssl-ca", profile.authority)])
}

/// A database smaller than this is read on one connection, because setting up several would save no time.
const MIN_PARALLEL_BYTES: i128 = 4 << 20;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
struct Server {
    address: Address,
    socket: Option<PathBuf>,
    tls: Option<SslOpts>,
    needs_tls: bool,
    sends_clear_password: bool,
    max_row_bytes: usize,
}

impl Server {
    fn parse(url: &str, environment: &Environment) -> Result<Self> {
        const OPTIONS: &[&str] = &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket", "enable-cleartext-plugin"];
        let mut address = Address::parse(url, "mysql://user@host/database", 3306, OPTIONS)?.with_path("database")?;
        address.password = address.password.or_else(|| environment.variable("MYSQL_PWD").map(String::from));
        let file = |name: &str| address.option(name).map(|path| environment.folder.join(path));
        let mode = match address.option("ssl-mode") {
            None if file("ssl-ca").is_some() => "verify_ca",
            _ => address.choice("ssl-mode", &["preferred", "disabled", "required", "verify_ca", "verify_identity"])?,
        };
        let tls = SslOpts::default()
            .with_root_cert_path(file("ssl-ca"))
            .with_client_identity(
                file("ssl-cert").zip(file("ssl-key")).map(|(certificate, key)| ClientIdentity::new(certificate, key)),
            )
            .with_danger_accept_invalid_certs(!mode.starts_with("verify"))
            .with_danger_skip_domain_validation(mode != "verify_identity");
        let socket = file("socket");
        let tls = (mode != "disabled").then_some(tls);
        let sends_clear_password = address.choice("enable-cleartext-plugin", &["false", "true"])? == "true";
        if sends_clear_password && tls.is_none() && socket.is_none() {
            let message = "`enable-cleartext-plugin` would send the password unencrypted";
            return Err(veilflow_connectors::Error::new(message, "remove `ssl-mode=disabled` from the URL"));
        }
        let needs_tls = mode != "preferred" || sends_clear_password && socket.is_none();
        Ok(Self { address, socket, tls, needs_tls, sends_clear_password, max_row_bytes: 1 << 30 })
    }

    /// Connects with a timeout. The driver has no timeout for the login alone, so the login runs on a separate thread,
    /// which is abandoned if the server does not answer.
    fn connection(&self) -> Result<Conn> {
        let (sender, receiver) = mpsc::channel();
        let server = self.clone();
        std::thread::spawn(move || sender.send(server.log_in()).is_ok());
        let timed_out = || self.address.unreachable(format_args!("no answer in {} seconds", LOGIN_TIMEOUT.as_secs()));
        receiver.recv_timeout(LOGIN_TIMEOUT).unwrap_or_else(|_| Err(timed_out()))
    }

    fn log_in(&self) -> Result<Conn> {
        let Address { host, port, user, password, path, .. } = &self.address;
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(host))
            .tcp_port(*port)
            .socket(self.socket.as_ref().map(|path| path.to_string_lossy()))
            .prefer_socket(false)
            .init(vec!["SET NAMES utf8mb4"])
            .user(Some(user))
            .pass(password.as_ref())
            .db_name(Some(path))
            .enable_cleartext_plugin(self.sends_clear_password)
            .max_allowed_packet(Some(self.max_row_bytes))
            .tcp_connect_timeout(Some(Duration::from_secs(10)))
            .tcp_keepalive_time_ms(Some(30_000));
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        let options = options.tcp_keepalive_probe_interval_secs(Some(10)).tcp_keepalive_probe_count(Some(6));
        let connected = match Conn::new(options.clone().ssl_opts(self.tls.clone())) {
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if !self.needs_tls => Conn::new(options),
            outcome => outcome,
        };
        connected.map_err(|error| match error {
            mysql::Error::MySqlError(error) => self.address.unreachable(error.message),
            mysql::Error::DriverError(error) => self.address.unreachable(error),
            error => self.address.unreachable(error),
        })
    }
}

/// Tries to let the session release its locks before its transaction ends, and returns whether it can. MariaDB holds
/// them to the end unless binary logging is off for the session.
fn enable_lock_release(session: &mut dyn Session) -> Result<bool> {
    let keeps_locks =
        session.dialect().title == dialect::MARIADB.title && session.number("SELECT @@log_bin")? == Some(1);
    Ok(!keeps_locks || session.execute("SET sql_log_bin = 0").is_ok())
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Driver for Server {
    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(MySqlSession::new(self.clone())?))
    }

    fn log(&self) -> Option<Box<dyn veilflow_connectors::ChangeLog>> {
        Some(Box::new(binlog::Binlog::new(self.clone())))
    }

    /// Sessions cannot share a snapshot, so each takes one while the tables are locked against writes. Only one session
    /// is used if the user may not lock tables, or if a writer delays the lock for over a second.
    fn snapshot(&self, budget: Budget) -> Result<Snapshot> {
        const TABLES: &str =
            "FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE NOT IN ('VIEW', 'SEQUENCE')";
        let server = Self { max_row_bytes: budget.max_row_size().min(1 << 30), ..self.clone() };
        let max_sessions = budget.workers();
        let mut first = open(&server)?;
        // A session that keeps its locks only delays a migration. A second session, queued behind that migration, would
        // wait forever.
        let is_parallel = enable_lock_release(&mut *first)?
            && max_sessions > 1
            && first.number(&format!("SELECT sum(DATA_LENGTH) {TABLES}"))? > Some(MIN_PARALLEL_BYTES);
        let mut others: Vec<_> =
            if is_parallel { (0..max_sessions).map_while(|_| open(&server).ok()).collect() } else { Vec::new() };
        others.iter_mut().try_for_each(|session| enable_lock_release(&mut **session).map(drop))?;
        if others.len() > 1 {
            let names = first.texts(&format!("SELECT TABLE_NAME {TABLES}"), 1)?;
            let locks: Vec<String> = names.iter().map(|row| first.dialect().quote(&row[0]) + " READ").collect();
            if first.run_all(&["SET lock_wait_timeout = 1", &format!("LOCK TABLES {}", locks.join(", "))]).is_ok() {
                others.iter_mut().try_for_each(|session| session.begin_snapshot().map(drop))?;
                return first.execute("UNLOCK TABLES").map(|()| (others, None));
            }
        }
        let mut session = others.pop().unwrap_or(first);
        session.begin_snapshot().map(|_| (vec![session], None))
    }
}
