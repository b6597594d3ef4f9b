//! Routes for schedules.

use axum::extract::{Path, Query, State};

use crate::access::{Editor, User, Viewer};
use crate::app::{App, Shared};
use crate::flows::SavedFlow;
use crate::jobs::Schedule;
use crate::reply::{Body, Done, Page, Paging, Reply, Result, created, done, reply};
use crate::store::{Draft, Item};

pub fn routes() -> super::Routes {
    super::paths![[list, create], [update, remove]]
}

fn checked(app: &App, user: &User, draft: Draft<Schedule>) -> Result<Draft<Schedule>> {
    draft.map(|mut schedule| {
        schedule.flow_id = app.store.owned::<SavedFlow>(user, &schedule.flow_id)?.id;
        schedule.with_next_run()
    })
}

/// List schedules
#[utoipa::path(get, path = "/schedules", params(Paging), responses((status = 200, body = Reply<Page<Item<Schedule>>>)))]
async fn list(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Schedule>>>> {
    reply(app.store.list(Some(&user), &[], &paging)?)
}

/// Schedule a flow
#[utoipa::path(post, path = "/schedules", request_body = Draft<Schedule>, responses((status = 201, body = Done)))]
async fn create(Editor(user): Editor, State(app): Shared, Body(draft): Body<Draft<Schedule>>) -> Result<Done> {
    created(app.store.create(&user, checked(&app, &user, draft)?)?.id, "OPTTC0001I")
}

/// Update or pause a schedule
#[utoipa::path(put, path = "/schedules/{id}", request_body = Draft<Schedule>, responses((status = 200, body = Reply<Item<Schedule>>)))]
async fn update(
    Editor(user): Editor,
    State(app): Shared,
    Path(id): Path<String>,
    Body(draft): Body<Draft<Schedule>>,
) -> Result<Reply<Item<Schedule>>> {
    reply(app.store.update(&user, &id, checked(&app, &user, draft)?)?)
}

/// Remove a schedule
#[utoipa::path(delete, path = "/schedules/{id}", responses((status = 200, body = Done)))]
async fn remove(Editor(user): Editor, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove::<Schedule>(&user, &id).and(done())
}
