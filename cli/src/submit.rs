//! The `submit` command, which asks a server to run a saved flow.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use reqwest::{Client, Method, Url};
use serde_json::Value;

use crate::output::{Failure, print, print_json, printable, say};
use crate::runtime::block_on;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A server keeps its queue across a restart, so `--wait` retries for this long before it gives up.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(after_help = "The API token is read from VEILFLOW_TOKEN.")]
pub struct SubmitArgs {
    /// The name or the id of a flow on the server
    flow: String,
    /// The server's URL
    #[arg(long, value_name = "URL", env = "VEILFLOW_SERVER", default_value = "http://127.0.0.1:7725")]
    server: Url,
    /// Show the run's log until the run ends, and fail if the run fails
    #[arg(long)]
    wait: bool,
    /// The task to run [default: chosen from the flow's `after_archive` and `replicate` keys]
    #[arg(long, value_parser = ["run", "archive", "replicate", "catch_up", "remove_replica"])]
    task: Option<String>,
    /// After the run, read the copy back and check it
    #[arg(long)]
    verify: bool,
    /// A PEM file with a CA certificate to trust in addition to the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

struct Server<'a> {
    client: Client,
    url: &'a Url,
    token: String,
    retry_for: Duration,
}

fn failure(errors: &Value, make: fn(String, String) -> Failure) -> Failure {
    let errors = errors.as_array().into_iter().flatten().filter(|problem| problem["is_error"] == true);
    let (messages, helps): (Vec<_>, Vec<_>) =
        errors.filter_map(|error| error["message"].as_str().zip(error["help"].as_str())).unzip();
    make(
        Some(messages.join("; ")).filter(|message| !message.is_empty()).unwrap_or("the run did not finish".into()),
        helps.first().unwrap_or(&"see its log").to_string(),
    )
}

impl Server<'_> {
    async fn call(&self, method: Method, path: &[&str], query: &[(&str, String)]) -> Result<Value, Failure> {
        let mut url = self.url.clone();
        let began = Instant::now();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut segments| _ = segments.pop_if_empty().extend(["optim", "v1"]).extend(path));
        let mut reply = loop {
            let request = self.client.request(method.clone(), url.clone()).query(query).bearer_auth(&self.token);
            match async { request.send().await?.json::<Value>().await }.await {
                Ok(reply) => break reply,
                Err(_) if began.elapsed() < self.retry_for => tokio::time::sleep(POLL_INTERVAL).await,
                Err(error) => {
                    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
                    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                    return Err(Failure::failed(
                        format!("cannot reach {}: {cause}", url.origin().ascii_serialization()),
                        "check `--server` and `--ca`",
                    ));
                }
            }
        };
        reply.get_mut("requestObj").map(Value::take).ok_or_else(|| failure(&reply["errors"], Failure::refused))
    }

    async fn follow(&self, id: &str) -> Result<Value, Failure> {
        let mut lines_printed = 0;
        loop {
            let run = self.call(Method::GET, &["job", "spark", id], &[("logs", "false".into())]).await?;
            let log = self
                .call(
                    Method::GET,
                    &["job", "log", id],
                    &[("offset", lines_printed.to_string()), ("limit", "5000".into())],
                )
                .await?;
            for line in log["resources"].as_array().into_iter().flatten() {
                say(printable(
                    &["time", "level", "text"].map(|field| line[field].as_str().unwrap_or_default()).join(" "),
                ));
                lines_printed += 1;
            }
            if !run["end_time"].is_null() && log["total_count"] == lines_printed {
                return Ok(run);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

pub fn submit(args: &SubmitArgs, json: bool) -> Result<(), Failure> {
    let token = std::env::var("VEILFLOW_TOKEN")
        .map_err(|_| Failure::refused("VEILFLOW_TOKEN is not set", "make an API token in the server's UI"))?;
    let unusable =
        |cause: &dyn std::fmt::Display| Failure::refused(format!("cannot use `--ca`: {cause}"), "name a PEM file");
    let mut client = Client::builder().timeout(SERVER_TIMEOUT);
    if let Some(path) = &args.ca {
        let pem = std::fs::read(path).map_err(|cause| unusable(&cause))?;
        client = client.add_root_certificate(reqwest::Certificate::from_pem(&pem).map_err(|cause| unusable(&cause))?);
    }
    let mut server = Server {
        client: client.build().map_err(|cause| unusable(&cause))?,
        url: &args.server,
        token: token.trim().into(),
        retry_for: Duration::ZERO,
    };
    let query: Vec<_> =
        args.task.iter().map(|task| ("task", task.clone())).chain([("verify", args.verify.to_string())]).collect();
    block_on(1, async |cancel| {
        let submission = server.call(Method::POST, &["flow", "submit", &args.flow], &query).await?;
        let id = submission["submissionId"].as_str().unwrap_or_default();
        if !args.wait {
            crate::output::print_text("submission_id", id, json);
            return Ok(());
        }
        server.retry_for = SERVER_TIMEOUT;
        let interrupted = || {
            Failure::failed(
                format!("stopped waiting for {id}, which goes on"),
                "cancel it on the server if it should not",
            )
        };
        let run = cancel.run_until_cancelled(server.follow(id)).await.ok_or_else(interrupted)??;
        match (run["status"] == "FINISHED", json) {
            (false, _) => return Err(failure(&run["errors"], Failure::failed)),
            (true, true) => print_json(&run),
            (true, false) => print(format_args!("{id} has finished, with {} rows.", run["rows"].as_u64().unwrap_or(0))),
        }
        Ok(())
    })
}
