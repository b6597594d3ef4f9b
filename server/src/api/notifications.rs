//! Routes for the current user's notifications.

use axum::extract::{Path, Query, State};

use crate::access::{User, Viewer};
use crate::app::Shared;
use crate::jobs::Notification;
use crate::reply::{ApiError, Done, Page, Paging, Reply, Result, done, reply};
use crate::store::{Item, Kind};

const DISMISS: &str = "DELETE FROM item WHERE kind = 'notification' AND owner = ?1 AND id = coalesce(?2, id)";

pub fn routes() -> super::Routes {
    super::paths![[list, dismiss_all], [dismiss]]
}

/// List your notifications, newest first
#[utoipa::path(get, path = "/notifications", params(Paging), responses((status = 200, body = Reply<Page<Item<Notification>>>)))]
async fn list(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Notification>>>> {
    // Clear the role, so that admins also see only their own notifications.
    reply(app.store.list(Some(&User { account: Default::default(), ..user }), &[], &paging)?)
}

/// Dismiss all your notifications
#[utoipa::path(delete, path = "/notifications", responses((status = 200, body = Done)))]
async fn dismiss_all(Viewer(user): Viewer, State(app): Shared) -> Result<Done> {
    app.store.write(|db| Ok(db.execute(DISMISS, [Some(&user.id), None])?)).and(done())
}

/// Dismiss a notification
#[utoipa::path(delete, path = "/notifications/{id}", responses((status = 200, body = Done)))]
async fn dismiss(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    match app.store.write(|db| Ok(db.execute(DISMISS, [&user.id, &id])?))? {
        0 => Err(ApiError::not_found(Notification::KIND, &id)),
        _ => done(),
    }
}
