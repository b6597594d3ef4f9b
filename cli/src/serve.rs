//! `serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use veilflow_engine::{Budget, Options, RunError};
use veilflow_server::{Settings, Sso};

use crate::args::{Means, parse_size};
use crate::output::{Failure, print, say};
use crate::runtime::block_on;

const VARIABLES: &str =
    "`--memory` is for all jobs and requests together. By default it is 1G for each job, and 1G more.

Variables:
  VEILFLOW_ADMIN_PASSWORD      The password of `admin` at the first start; without it, a one-time one is printed
  VEILFLOW_KEY                 The masking key, which the first start stores; without it, one is made
  VEILFLOW_SERVER_SECRET       Encrypts the stored secrets, in place of DIR/secret.key
  VEILFLOW_OIDC_CLIENT_SECRET  The secret of the OpenID Connect client";

#[derive(Args)]
#[command(after_help = VARIABLES)]
pub struct ServeArgs {
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7725")]
    listen: SocketAddr,
    /// The folder of the server's state
    #[arg(long, value_name = "DIR", default_value = "veilflow-data")]
    data: PathBuf,
    /// A folder that connections to files may lead into; may be repeated [default: DIR/files]
    #[arg(long = "allow-folder", value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// How many jobs run at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// The certificate and its chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen off loopback without TLS
    #[arg(long)]
    allow_plain_http: bool,
    /// Store the given masking key in place of the server's, which changes every masked value
    #[arg(long)]
    replace_key: bool,
    /// How long runs and their logs are kept
    #[arg(long, value_name = "DAYS", default_value_t = 90)]
    keep_days: u16,
    /// No job starts with less free space than this
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = parse_size)]
    min_free: usize,
    /// What Optim flows that mask do with their other columns; Optim itself does as `keep`
    #[arg(long, value_name = "WHAT", value_parser = ["check", "fail", "keep"])]
    unlisted: Option<String>,
    /// The provider of OpenID Connect
    #[arg(long, value_name = "URL", requires_all = ["oidc_client_id", "public_url"])]
    oidc_issuer: Option<String>,
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Admit only logins of this class, such as one with a second factor
    #[arg(long, value_name = "ACR", requires = "oidc_issuer")]
    oidc_acr: Option<String>,
    /// The server's URL, as browsers reach it
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Print the OpenAPI document, and stop
    #[arg(long)]
    openapi: bool,
    #[command(flatten)]
    means: Means,
}

pub fn serve(args: &ServeArgs) -> Result<(), Failure> {
    if args.openapi {
        print(veilflow_server::openapi().trim_end());
        return Ok(());
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let jobs = usize::from(args.jobs);
    let sso = |issuer| Sso {
        issuer,
        client_id: args.oidc_client_id.clone().unwrap_or_default(),
        client_secret: variable("VEILFLOW_OIDC_CLIENT_SECRET"),
        public_url: args.public_url.clone().unwrap_or_default(),
        acr: args.oidc_acr.clone(),
    };
    let settings = Settings {
        listen: args.listen,
        data: args.data.clone(),
        folders: args.folders.clone(),
        tls: args.tls_cert.clone().zip(args.tls_key.clone()),
        allows_plain_http: args.allow_plain_http,
        jobs,
        options: Options {
            memory: args.means.memory.unwrap_or((jobs + 1) * Budget::DEFAULT_MEMORY),
            ..args.means.options()?
        },
        masking_secret: args.means.secret()?.map(|(secret, _)| secret),
        replaces_key: args.replace_key,
        server_secret: variable("VEILFLOW_SERVER_SECRET"),
        admin_password: variable("VEILFLOW_ADMIN_PASSWORD"),
        keep_days: args.keep_days.into(),
        least_free_bytes: args.min_free as u64,
        optim_unlisted: args.unlisted.clone(),
        sso: args.oidc_issuer.clone().map(sso),
    };
    block_on(usize::MAX, async |stop| {
        Ok(veilflow_server::serve(settings, say, stop).await.map_err(RunError::refused)?)
    })
}
