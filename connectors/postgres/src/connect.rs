//! Opens sessions, and keeps the idle ones for the next chunk.

use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use pgwire_replication::ReplicationConfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Error, Outage, Result};

use crate::error::{describe, describe_connect, describe_definition, describe_on_values};
use crate::read_limit::{LimitedSocket, ReadLimit};
use crate::settings::{Host, Settings};
use crate::tls;

const MIN_SERVER_VERSION: u32 = 14;
const DEFAULT_TIMEOUT_SECONDS: u64 = 15;
/// The driver reads 8 KiB at a time, which would be one system call for every few rows.
const READ_BUFFER_BYTES: usize = 256 << 10;

/// Makes text output exact and the same on every server, and makes the server qualify every name. With `row_security`
/// off, a policy that would hide rows raises an error. `money` is stored in its locale's smallest unit, which is not
/// always a hundredth. A SQL_ASCII database may contain any bytes. The connection check, which a server on Windows lacks,
/// ends a statement and frees its locks soon after Veilflow has gone.
const SESSION_SETUP: &str = "
    SET search_path = ''; SET datestyle = 'ISO, YMD'; SET intervalstyle = postgres; SET timezone = 'UTC';
    SET extra_float_digits = 3; SET bytea_output = hex; SET xmloption = content;
    SET standard_conforming_strings = on; SET array_nulls = on; SET row_security = off; SET jit = off;
    SET quote_all_identifiers = off; SET client_min_messages = error; SET statement_timeout = 0; SET lock_timeout = '60s';
    SET idle_in_transaction_session_timeout = 0;
    DO $$ BEGIN SET client_connection_check_interval = 500; EXCEPTION WHEN OTHERS THEN END $$;
    SELECT json_build_object(
        'version', current_setting('server_version_num')::int / 10000,
        'process', pg_backend_pid(),
        'money_digits', scale(0::money::numeric),
        'money', CASE WHEN scale(0::money::numeric) = 2 THEN set_config('lc_monetary', 'C', false) END,
        'encoding', CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN set_config('client_encoding', 'SQL_ASCII', false) END,
        'identity', concat('postgres ', pg_postmaster_start_time(), ' ', current_database()),
        'lineage', (SELECT concat(oid, ' ', datname, ' ', CASE WHEN has_function_privilege('pg_control_system()', 'EXECUTE')
                                                          THEN (pg_control_system()).system_identifier END)
                    FROM pg_database WHERE datname = current_database()),
        'has_standbys', EXISTS (SELECT FROM pg_stat_get_wal_senders()),
        'sorts_by_bytes', (SELECT datcollate ~* '^(C|POSIX|C.UTF-?8)$' AND to_jsonb(d) ->> 'datlocprovider' IS DISTINCT FROM 'i'
                                  AND getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')
                           FROM pg_database d WHERE datname = current_database()),
        'standby', pg_is_in_recovery(),
        'read_only', current_setting('transaction_read_only')::bool,
        'timeouts', (SELECT count(set_config(name, '0', false)) FROM unnest('{idle_session_timeout,transaction_timeout}'::text[]) name
                     WHERE current_setting(name, true) IS NOT NULL))";

/// Makes a flow's SQL, and the database's triggers and views, behave as they would in `psql`.
pub const RESET_TO_CLIENT_DEFAULTS: &str = "RESET timezone; RESET datestyle; RESET search_path";

#[derive(Default, Deserialize)]
pub struct ServerInfo {
    pub version: u32,
    pub process: i32,
    pub identity: String,
    /// An id that is shared by a primary, its standbys and its physical copies.
    pub lineage: String,
    pub has_standbys: bool,
    /// Whether the database's default collation sorts by bytes.
    pub sorts_by_bytes: bool,
    /// The number of decimal places of `money`.
    pub money_digits: u8,
    pub standby: bool,
    pub read_only: bool,
}

/// Pairs of a purpose, for error messages, and a statement.
pub type Steps = Vec<(String, String)>;

pub fn steps_for(purpose: &str, statements: impl IntoIterator<Item = String>) -> Steps {
    statements.into_iter().map(|sql| (purpose.into(), sql)).collect()
}

/// A connection. Dropping it closes the socket at once, even in the middle of a COPY.
pub struct Session {
    client: Client,
    pub info: ServerInfo,
    pub read_limit: ReadLimit,
    _socket: AbortOnDropHandle<()>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Session {
    pub async fn run(&self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).await.map_err(describe)
    }

    /// Runs SQL that contains text from a source's catalog. It uses the extended protocol, which rejects an injected
    /// second statement.
    pub async fn run_one(&self, statement: &str) -> Result<()> {
        self.client.query_typed(statement, &[]).await.map(drop).map_err(|error| describe_definition(error, statement))
    }

    /// Pipelines statements through [`Self::run_one`]. Each has a purpose, which follows "cannot" in an error.
    pub async fn run_all(&self, steps: Steps) -> Result<()> {
        self.run_each(steps).map(|(_, outcome)| outcome).try_collect().await
    }

    /// Like [`Self::run_all`], for statements that share a purpose.
    pub async fn run_for(&self, purpose: &str, statements: impl IntoIterator<Item = String>) -> Result<()> {
        self.run_all(steps_for(purpose, statements)).await
    }

    /// Like [`Self::run_all`], but continues after a failure, and yields each statement's purpose and result.
    pub fn run_each(&self, steps: Steps) -> BoxStream<'_, (String, Result<()>)> {
        let run = move |(purpose, sql): (String, String)| async move {
            let outcome = self.run_one(&sql).await.map_err(|error| error.within(format_args!("cannot {purpose}")));
            (purpose, outcome)
        };
        stream::iter(steps).map(run).buffered(64).boxed()
    }

    /// Runs a statement that casts or moves cell values, and returns its row count.
    pub async fn execute_on_values(&self, statement: &str) -> Result<u64> {
        self.client.execute(statement, &[]).await.map_err(describe_on_values)
    }

    /// Runs statements, the last of which returns one JSON value.
    pub async fn json<T: DeserializeOwned>(&self, statements: &str) -> Result<T> {
        let messages = self.client.simple_query(statements).await.map_err(describe)?;
        let value = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0)),
            _ => None,
        });
        let help = "correct it; only row values may contain bytes that are not UTF-8";
        let value = value
            .transpose()
            .map_err(|_| Error::new("a name, comment or definition in the database is not UTF-8", help))?;
        serde_json::from_str(value.flatten().unwrap_or("null")).map_err(Error::internal)
    }
}

/// One of the hosts that the settings list, with its TLS mode and a pool of idle sessions.
pub struct Server {
    settings: Settings,
    pub host: Host,
    pub tls: MakeRustlsConnect,
    ssl_mode: SslMode,
    idle: Mutex<Vec<Session>>,
}

impl Server {
    fn new(settings: &Settings, host: &Host, tls: &MakeRustlsConnect, ssl_mode: SslMode) -> Self {
        Self { settings: settings.clone(), host: host.clone(), tls: tls.clone(), ssl_mode, idle: Mutex::default() }
    }

    pub async fn find(settings: &Settings) -> Result<(Self, Session)> {
        let tls = tls::connector(settings)?;
        let mut first_error = None;
        for host in &settings.hosts {
            for &ssl_mode in if host.socket().is_some() { &[SslMode::Disable] } else { tls::attempts(settings) } {
                let server = Self::new(settings, host, &tls, ssl_mode);
                match server.try_connect(true).await {
                    Ok(session) => return Ok((server, session)),
                    Err(ConnectFailure { error, other_mode_may_work }) => {
                        first_error.get_or_insert(error);
                        if !other_mode_may_work {
                            break;
                        }
                    }
                }
            }
        }
        Err(first_error.unwrap_or_else(|| Error::internal("no host")))
    }

    /// The configuration for streaming from the slot and the publication with this name.
    pub fn replication(&self, name: &str) -> ReplicationConfig {
        let Self { settings, host, .. } = self;
        let address = host.address.as_ref().unwrap_or(&host.name);
        let password = settings.password(host).unwrap_or_default();
        let mut config = ReplicationConfig::new(address, &settings.user, password, &settings.database, name, name);
        config.port = host.port;
        config.tls = tls::for_replication(settings, self.ssl_mode);
        config.tls.sni_hostname = host.address.is_some().then(|| host.name.clone());
        config.options = Some("-c datestyle=ISO,YMD -c timezone=UTC -c extra_float_digits=3".into());
        config.application_name = Some(name.into());
        config.status_interval = Duration::from_secs(1);
        config
    }

    /// The same server, with a separate pool of idle sessions.
    pub fn sibling(&self) -> Self {
        Self::new(&self.settings, &self.host, &self.tls, self.ssl_mode)
    }

    pub async fn connect(&self) -> Result<Session> {
        self.try_connect(false).await.map_err(|failure| failure.error)
    }

    /// An idle session, or a new one that has run `setup`.
    pub async fn acquire(&self, setup: &str) -> Result<Session> {
        {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|session| !session.is_closed());
            if let Some(session) = idle.pop() {
                return Ok(session);
            }
        }
        let session = self.connect().await?;
        session.run(setup).await?;
        Ok(session)
    }

    /// Returns a session to the pool. Call this only if the session's work succeeded.
    pub fn release(&self, session: Session) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(session);
    }

    pub fn close_idle(&self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    async fn try_connect(&self, is_first: bool) -> Result<Session, ConnectFailure> {
        let configured_seconds = self.settings.get("connect_timeout").and_then(|seconds| seconds.parse().ok());
        let limit = Duration::from_secs(
            configured_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, |seconds| if seconds == 0 { 1 << 30 } else { seconds }),
        );
        let help = format!("{UNREACHABLE_HELP}; a pooler must have several connections to spare");
        let timed_out = || Error::new(format!("no answer in {} seconds", limit.as_secs()), help).into();
        let open = async {
            let mut session = self.handshake().await?;
            if is_first {
                self.refuse_pooler(&session).await?;
            }
            session.info = session.json(SESSION_SETUP).await?;
            self.check_version_and_role(&session.info)?;
            Ok::<_, ConnectFailure>(session)
        };
        let outcome = tokio::time::timeout(limit, open).await.unwrap_or_else(|_| Err(timed_out()));
        let subject = format!("cannot connect to PostgreSQL at {}", self.host);
        outcome.map_err(|failure| ConnectFailure {
            error: failure.error.within(subject).outage(Outage::Unreachable),
            ..failure
        })
    }

    /// Behind a pooler in transaction mode, session settings would leak to other clients, and locks would be held by
    /// the wrong connection. This check therefore changes no setting.
    async fn refuse_pooler(&self, session: &Session) -> Result<(), ConnectFailure> {
        const BACKEND_PID_QUERY: &str = "SELECT pg_catalog.to_json(pg_catalog.pg_backend_pid())";
        // A pooler forwards `application_name` with SET, if at all, so its source is `client` only on a direct
        // connection.
        let is_direct = format!(
            "SELECT pg_catalog.to_json(source = 'client' AND setting = {}) FROM pg_catalog.pg_settings WHERE name = 'application_name'",
            veilflow_connectors::literal(self.application_name())
        );
        if session.json(&is_direct).await? {
            return Ok(());
        }
        let process: i32 = session.json(BACKEND_PID_QUERY).await?;
        let other = self.handshake().await?;
        for _ in 0..3 {
            // A pooler gives the second client the same server process, or moves the first client to another process.
            let other_process = other.json::<i32>(&format!("BEGIN; {BACKEND_PID_QUERY}")).await.ok();
            let is_shared = other_process.is_none_or(|other_process| other_process == process)
                || session.json::<i32>(BACKEND_PID_QUERY).await? != process;
            other.run("ROLLBACK").await.ok();
            if is_shared {
                let message = "it is a pooler in transaction mode, which shares each connection with other clients";
                return Err(
                    Error::new(message, "use the server's direct URL, or the pooler's port for session mode").into()
                );
            }
        }
        Ok(())
    }

    fn application_name(&self) -> &str {
        self.settings.get("application_name").unwrap_or("veilflow")
    }

    async fn handshake(&self) -> Result<Session, ConnectFailure> {
        let unreachable = |cause: std::io::Error| Error::new(cause.to_string(), UNREACHABLE_HELP);
        #[cfg(unix)]
        if let Some(path) = self.host.socket() {
            return self.log_in(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?).await;
        }
        self.log_in(self.open_tcp().await.map_err(unreachable)?).await
    }

    async fn log_in<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        socket: S,
    ) -> Result<Session, ConnectFailure> {
        let password = self.settings.password(&self.host);
        let read_limit = ReadLimit::unlimited();
        let socket = LimitedSocket { socket, read_limit: read_limit.clone() };
        let name = if self.host.socket().is_some() { "localhost" } else { &self.host.name };
        let tls = MakeTlsConnect::<BufReader<LimitedSocket<S>>>::make_tls_connect(&mut self.tls.clone(), name)
            .map_err(Error::internal)?;
        let connected = self
            .config(password.as_deref().ok())
            .connect_raw(BufReader::with_capacity(READ_BUFFER_BYTES, socket), tls)
            .await;
        let (client, connection) = connected.map_err(|error| describe_connect(&error, password.err()))?;
        // An error that ends the connection is reported by the client's calls, so it is ignored here.
        let socket = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        Ok(Session { client, info: ServerInfo::default(), read_limit, _socket: socket })
    }

    pub async fn open_tcp(&self) -> std::io::Result<TcpStream> {
        let socket =
            TcpStream::connect((self.host.address.as_deref().unwrap_or(&self.host.name), self.host.port)).await?;
        socket.set_nodelay(true)?;
        // Without keepalive probes, the client would wait forever for a server that has disappeared.
        let keepalive =
            socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        Ok(socket)
    }

    fn config(&self, password: Option<&str>) -> Config {
        let settings = &self.settings;
        let mut config = Config::new();
        config.user(&settings.user).dbname(&settings.database).ssl_mode(self.ssl_mode);
        config.application_name(self.application_name());
        config.channel_binding(match settings.get("channel_binding") {
            Some("disable") => ChannelBinding::Disable,
            Some("require") => ChannelBinding::Require,
            _ => ChannelBinding::Prefer,
        });
        if let Some(options) = settings.get("options") {
            config.options(options);
        }
        if let Some(password) = password {
            config.password(password);
        }
        config
    }

    fn check_version_and_role(&self, info: &ServerInfo) -> Result<()> {
        if info.version < MIN_SERVER_VERSION {
            let message = format!("the server is version {}", info.version);
            return Err(Error::new(message, format!("use PostgreSQL {MIN_SERVER_VERSION} or later")));
        }
        match (self.settings.get("target_session_attrs"), info.read_only, info.standby) {
            (Some(kind @ "read-write"), true, _)
            | (Some(kind @ "read-only"), false, _)
            | (Some(kind @ "primary"), _, true)
            | (Some(kind @ "standby"), _, false) => {
                Err(Error::new(format!("the server is not {kind}"), "check the hosts and `target_session_attrs`"))
            }
            _ => Ok(()),
        }
    }
}

const UNREACHABLE_HELP: &str = "check that the server is running, and the host and port in the URL";

pub struct ConnectFailure {
    pub error: Error,
    /// Whether turning TLS on or off might help.
    pub other_mode_may_work: bool,
}

impl From<Error> for ConnectFailure {
    fn from(error: Error) -> Self {
        Self { error, other_mode_may_work: false }
    }
}
