//! Routes with which admins manage webhooks.

use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Admin;
use crate::app::Shared;
use crate::jobs::{Webhook, WebhookSecrets};
use crate::reply::{ApiError, Body, Done, Page, Paging, Reply, Result, created, done, reply};
use crate::store::{Draft, Item, Status};

pub fn routes() -> super::Routes {
    super::paths![[list, create], [remove]]
}

#[derive(Serialize, ToSchema)]
struct WebhookView {
    host: String,
    statuses: Vec<Status>,
}

#[derive(Deserialize, ToSchema)]
struct NewWebhook {
    #[serde(flatten)]
    secrets: WebhookSecrets,
    /// The final run statuses that trigger the webhook. An empty list means all of them.
    #[serde(default)]
    statuses: Vec<Status>,
}

/// List webhooks
#[utoipa::path(get, path = "/webhooks", params(Paging), responses((status = 200, body = Reply<Page<Item<WebhookView>>>)))]
async fn list(
    _user: Admin,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<WebhookView>>>> {
    reply(
        app.store
            .list(None, &[], &paging)?
            .try_map(|webhook| Ok(webhook.map(|Webhook { host, statuses, .. }| WebhookView { host, statuses })))?,
    )
}

/// Add a webhook, which posts each run to a URL when the run ends
#[utoipa::path(post, path = "/webhooks", request_body = Draft<NewWebhook>, responses((status = 201, body = Done)))]
async fn create(Admin(admin): Admin, State(app): Shared, Body(draft): Body<Draft<NewWebhook>>) -> Result<Done> {
    let draft = draft.map(|NewWebhook { secrets, statuses }| {
        let url = url::Url::parse(&secrets.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let host = url
            .and_then(|url| url.host_str().map(String::from))
            .ok_or_else(|| ApiError::bad_request("the URL is not understood", "write https://host/path"))?;
        Ok(Webhook { sealed: app.vault.seal(&secrets)?, host, statuses })
    })?;
    created(app.store.create(&admin, draft)?.id, "OPTTC0001I")
}

/// Remove a webhook
#[utoipa::path(delete, path = "/webhooks/{id}", responses((status = 200, body = Done)))]
async fn remove(Admin(admin): Admin, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove::<Webhook>(&admin, &id).and(done())
}
