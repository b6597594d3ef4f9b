//! The `serve` command.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use veilflow_engine::{Budget, Options, RunError};
use veilflow_server::{Settings, Sso};

use crate::args::{EngineArgs, parse_size};
use crate::output::{Failure, print, say};
use crate::runtime::block_on;

const VARIABLES: &str =
    "`--memory` is shared by all jobs and requests. The default is 1G for each job, plus 1G for requests.

Environment variables:
  VEILFLOW_ADMIN_PASSWORD      The initial password of `admin`. If unset, a one-time password is printed
  VEILFLOW_KEY                 The masking key, which is stored at the first start. If unset, a key is generated
  VEILFLOW_SERVER_SECRET       The secret that encrypts stored secrets. If unset, DIR/secret.key is used
  VEILFLOW_OIDC_CLIENT_SECRET  The secret of the OpenID Connect client";

#[derive(Args)]
#[command(after_help = VARIABLES)]
pub struct ServeArgs {
    /// The address to listen on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7725")]
    listen: SocketAddr,
    /// The folder that stores the server's state
    #[arg(long, value_name = "DIR", default_value = "veilflow-data")]
    data: PathBuf,
    /// A folder that file connections may access; may be repeated [default: DIR/files]
    #[arg(long = "allow-folder", value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// The maximum number of jobs that run at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// The PEM file with the TLS certificate and its chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow listening on a non-loopback address without TLS
    #[arg(long)]
    allow_plain_http: bool,
    /// Replace the server's stored masking key with the given one. This changes every masked value
    #[arg(long)]
    replace_key: bool,
    /// The number of days to keep runs and their logs
    #[arg(long, value_name = "DAYS", default_value_t = 90)]
    keep_days: u16,
    /// The minimum free disk space that is required to start a job
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = parse_size)]
    min_free: usize,
    /// How Optim flows that mask treat columns that have no rule. `keep` matches Optim's behaviour
    #[arg(long, value_name = "WHAT", value_parser = ["check", "fail", "keep"])]
    unlisted: Option<String>,
    /// The issuer URL of the OpenID Connect provider
    #[arg(long, value_name = "URL", requires_all = ["oidc_client_id", "public_url"])]
    oidc_issuer: Option<String>,
    /// The server's client id at the OpenID Connect provider
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Accept only logins with this authentication context class, such as one that requires a second factor
    #[arg(long, value_name = "ACR", requires = "oidc_issuer")]
    oidc_acr: Option<String>,
    /// The URL that browsers use to reach the server
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Print the OpenAPI document and exit
    #[arg(long)]
    openapi: bool,
    #[command(flatten)]
    engine_args: EngineArgs,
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
            memory: args.engine_args.memory.unwrap_or((jobs + 1) * Budget::DEFAULT_MEMORY),
            ..args.engine_args.options()?
        },
        masking_secret: args.engine_args.secret()?.map(|(secret, _)| secret),
        replaces_key: args.replace_key,
        server_secret: variable("VEILFLOW_SERVER_SECRET"),
        admin_password: variable("VEILFLOW_ADMIN_PASSWORD"),
        keep_days: args.keep_days.into(),
        min_free_bytes: args.min_free as u64,
        optim_unlisted: args.unlisted.clone(),
        sso: args.oidc_issuer.clone().map(sso),
    };
    block_on(usize::MAX, async |stop| {
        Ok(veilflow_server::serve(settings, say, stop).await.map_err(RunError::refused)?)
    })
}
