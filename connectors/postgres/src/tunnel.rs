//! Carries the connection for the log through Veilflow's own TLS.
//!
//! The replication client checks a certificate's name even under `sslmode=verify-ca`. It is therefore given a socket in a
//! private folder, whose other end talks to the server.

use std::io;

use pgwire_replication::{ReplicationConfig, TlsConfig};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Error, Result};

use crate::connect::Server;

/// The length and the code of the message that asks a server for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub struct Tunnel {
    _folder: TempDir,
    _relay: AbortOnDropHandle<io::Result<()>>,
}

impl Tunnel {
    /// Changes `config` to connect through the tunnel, which serves one connection.
    pub fn open(server: std::sync::Arc<Server>, config: &mut ReplicationConfig) -> Result<Self> {
        let failed = |cause| Error::io("create a socket for the connection to the log", &cause);
        let mut builder = tempfile::Builder::new();
        let folder =
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir().map_err(failed)?;
        config.host = folder.path().to_string_lossy().into();
        config.tls = TlsConfig::disabled();
        let listener = UnixListener::bind(config.unix_socket_path()).map_err(failed)?;
        let relay = async move {
            let (mut client, _) = listener.accept().await?;
            let mut socket = server.open_tcp().await?;
            socket.write_all(&SSL_REQUEST).await?;
            if socket.read_u8().await? != b'S' {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut server.tls.clone(), &server.host.name);
            let mut socket = tls.map_err(io::Error::other)?.connect(socket).await?;
            tokio::io::copy_bidirectional(&mut client, &mut socket).await.map(drop)
        };
        Ok(Self { _folder: folder, _relay: AbortOnDropHandle::new(tokio::spawn(relay)) })
    }
}
