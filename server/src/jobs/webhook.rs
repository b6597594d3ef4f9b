//! Notifies other systems when a run ends.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::App;
use crate::store::{Kind, Level, Run, Status, log};

const ATTEMPT_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(30)];

#[derive(Clone, Serialize, Deserialize)]
pub struct Webhook {
    pub sealed: String,
    pub host: String,
    pub statuses: Vec<Status>,
}

impl Kind for Webhook {
    const KIND: &'static str = "webhook";
    const HAS_UNIQUE_NAME: bool = true;
}

/// The API never returns either field, because a webhook URL's path often contains a secret.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WebhookSecrets {
    pub url: String,
    /// If a secret is set, the `X-Veilflow-Signature` header contains `sha256=` followed by the HMAC of the body.
    secret: Option<String>,
}

async fn post(WebhookSecrets { url, secret }: &WebhookSecrets, body: &str) -> reqwest::Result<reqwest::StatusCode> {
    // Redirects are not followed, because they could lead to a host that no admin has approved.
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(10))
        .build()?;
    let mut request = client.post(url).header("content-type", "application/json").body(body.to_owned());
    if let Some(secret) = secret {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
        request = request.header("x-veilflow-signature", format!("sha256={}", hex::encode(signature)));
    }
    Ok(request.send().await?.status())
}

pub async fn announce(app: Arc<App>, run: Run) {
    let body = serde_json::json!(run).to_string();
    let hooks = app.store.all::<Webhook>(None).unwrap_or_default();
    let wanted = hooks.iter().filter(|hook| hook.body.statuses.is_empty() || hook.body.statuses.contains(&run.status));
    let deliveries = wanted.map(async |hook| {
        let secrets = app.vault.unseal(&hook.body.sealed).ok()?;
        let mut cause = String::new();
        for delay in ATTEMPT_DELAYS {
            tokio::time::sleep(delay).await;
            cause = match post(&secrets, &body).await {
                Ok(status) if status.is_success() => return None,
                Ok(status) => format!("it answered {status}"),
                Err(error) => error.without_url().to_string(),
            };
        }
        let line = format!("the webhook `{}` failed three times: {cause}", hook.name);
        app.store.write(|db| log(db, &run.submission_id, Level::Warning, &line)).ok()
    });
    futures::future::join_all(deliveries).await;
}
