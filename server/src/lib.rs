//! `veilflow serve`: the REST API, the job queue and the web UI.

mod access;
mod api;
mod app;
mod connections;
mod flows;
mod jobs;
mod reply;
mod store;
mod ui;
mod vault;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use app::App;
use axum_server::tls_rustls::RustlsConfig;
use veilflow_engine::{CancellationToken, Error, Options};

/// Requests block on SQLite and on password hashing, so there are more request threads than cores.
const REQUEST_THREADS: usize = 8;

pub struct Settings {
    pub listen: SocketAddr,
    pub data: PathBuf,
    /// The folders that file connections may access. If it is empty, `files` in the data folder is used.
    pub folders: Vec<PathBuf>,
    /// The paths of the TLS certificate and of its private key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub allows_plain_http: bool,
    /// The maximum number of jobs that run at once.
    pub jobs: usize,
    /// The engine's options. The memory budget is shared by all jobs and requests, and the key is ignored.
    pub options: Options,
    pub masking_secret: Option<String>,
    pub replaces_key: bool,
    /// The secret that encrypts the stored secrets. If it is `None`, it is read from a file in the data folder.
    pub server_secret: Option<String>,
    /// The password of the `admin` account that is created at the first start.
    pub admin_password: Option<String>,
    pub keep_days: u32,
    pub min_free_bytes: u64,
    /// The `unlisted` setting for Optim flows, whose format has no such field.
    pub optim_unlisted: Option<String>,
    pub sso: Option<Sso>,
}

/// The settings for single sign-on through an OpenID Connect provider.
pub struct Sso {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// The URL that browsers use to reach this server.
    pub public_url: String,
    /// The authentication context class that a login must have, such as one that requires a second factor.
    pub acr: Option<String>,
}

pub fn openapi() -> String {
    format!("{:#}\n", serde_json::json!(api::routes().1))
}

/// Serves until `stop` is cancelled. The engine uses the caller's runtime, and requests use a separate one.
pub async fn serve(settings: Settings, say: fn(String), stop: &CancellationToken) -> Result<(), Error> {
    let address = settings.listen;
    if settings.tls.is_none() && !address.ip().is_loopback() && !settings.allows_plain_http {
        let help = "give `--tls-cert` and `--tls-key`, or `--allow-plain-http` behind a proxy that has TLS";
        return Err(Error::new(format!("passwords and rows would leave {address} unencrypted"), help));
    }
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let tls = match &settings.tls {
        Some((certificate, key)) => Some(RustlsConfig::from_pem_file(certificate, key).await.map_err(|cause| {
            Error::new(format!("cannot use the certificate and its key: {cause}"), "name two PEM files")
        })?),
        None => None,
    };
    let listen_error =
        |cause| Error::new(format!("cannot listen on {address}: {cause}"), "choose another with `--listen`");
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(listen_error)?;
    let url =
        format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().map_err(listen_error)?);
    let app = Arc::new(App::open(settings, stop.clone())?);
    access::make_first_admin(&app, say)?;
    jobs::recover(&app)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(REQUEST_THREADS).enable_all().build();
    let runtime = runtime.map_err(Error::internal)?;
    let handle = axum_server::Handle::new();
    let queue = runtime.spawn(jobs::work(app.clone()));
    let service = api::router(app).into_make_service_with_connect_info::<SocketAddr>();
    let server_handle = handle.clone();
    let mut served = runtime.spawn(async move {
        let server = axum_server::from_tcp(listener)?.handle(server_handle);
        let no_delay = axum_server::accept::NoDelayAcceptor::new();
        match tls {
            Some(tls) => {
                server
                    .acceptor(axum_server::tls_rustls::RustlsAcceptor::new(tls).acceptor(no_delay))
                    .serve(service)
                    .await
            }
            None => server.acceptor(no_delay).serve(service).await,
        }
    });
    say(format!("Veilflow is at {url}"));
    let ended = stop.run_until_cancelled(&mut served).await;
    stop.cancel();
    handle.graceful_shutdown(Some(Duration::from_secs(1)));
    let _ = queue.await;
    runtime.shutdown_background();
    ended.map_or(Ok(()), |outcome| outcome?.map_err(listen_error))
}
