//! Routes for archives, extracts and collections of archives, and for restoring and deleting archived rows.

use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::jobs::{Submission, accepted};
use crate::access::{Editor, User, Viewer};
use crate::app::{App, Shared};
use crate::jobs::{self, Archived, Extracted, Job, Output, RunRequest};
use crate::reply::{ApiError, Body, Done, Ids, Page, Paging, Reply, Result, created, reply};
use crate::store::{Draft, Item, Kind};

pub fn routes() -> super::Routes {
    super::paths![
        [archives],
        [archive, forget_archives],
        [restore],
        [delete_rows],
        [extracts],
        [extract, forget_extracts],
        [collections, create_collection, remove_collections],
        [collection, update_collection],
    ]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ById {
    id: String,
}

/// List archives
#[utoipa::path(get, path = "/file/savedlist", params(Paging), responses((status = 200, body = Reply<Page<Item<Output>>>)))]
async fn archives(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Output>>>> {
    reply(
        app.store
            .list::<Archived>(Some(&user), &[], &paging)?
            .try_map(|archive| Ok(archive.map(|archived| archived.output)))?,
    )
}

/// Get an archive
#[utoipa::path(get, path = "/file/job", params(ById), responses((status = 200, body = Reply<Item<Output>>)))]
async fn archive(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(ById { id }): Query<ById>,
) -> Result<Reply<Item<Output>>> {
    reply(app.store.visible::<Archived>(&user, &id)?.map(|archived| archived.output))
}

/// Remove archives from the list
///
/// Their files are kept, because they may hold the only copy of deleted rows.
#[utoipa::path(delete, path = "/file/job", request_body = Ids, responses((status = 200, body = Done), (status = 207, body = Done)))]
async fn forget_archives(Editor(user): Editor, State(app): Shared, Body(ids): Body<Ids>) -> Result<Done> {
    let collected: Vec<String> =
        app.store.all::<Collection>(None)?.iter().flat_map(|collection| collection.body.ids()).collect();
    let in_use = || ApiError::conflict("a collection has this archive", "take it out of that first");
    ids.delete_each(|id| {
        app.store.remove_with::<Archived>(&user, id, |_, archive| {
            if collected.contains(&archive.id) { Err(in_use()) } else { Ok(()) }
        })
    })
}

/// List extracts, which are the files that runs have written
#[utoipa::path(get, path = "/extract/savedlist", params(Paging), responses((status = 200, body = Reply<Page<Item<Output>>>)))]
async fn extracts(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Output>>>> {
    reply(
        app.store
            .list::<Extracted>(Some(&user), &[], &paging)?
            .try_map(|extract| Ok(extract.map(|extracted| extracted.output)))?,
    )
}

/// Get an extract
#[utoipa::path(get, path = "/extract/job", params(ById), responses((status = 200, body = Reply<Item<Output>>)))]
async fn extract(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(ById { id }): Query<ById>,
) -> Result<Reply<Item<Output>>> {
    reply(app.store.visible::<Extracted>(&user, &id)?.map(|extracted| extracted.output))
}

/// Remove extracts from the list
///
/// Their files are kept.
#[utoipa::path(delete, path = "/extract/job", request_body = Ids, responses((status = 200, body = Done), (status = 207, body = Done)))]
async fn forget_extracts(Editor(user): Editor, State(app): Shared, Body(ids): Body<Ids>) -> Result<Done> {
    ids.delete_each(|id| app.store.remove::<Extracted>(&user, id))
}

#[derive(Deserialize, ToSchema)]
struct Restore {
    /// The archive's id.
    id: String,
    target: String,
    /// The load mode: `append`, `merge`, `create` or `replace`. The default is `append`, which skips rows whose keys
    /// already exist.
    mode: Option<String>,
}

/// Queue a restore of an archive
///
/// To restore only part of an archive, run a flow with the archive's `location` as its source.
#[utoipa::path(post, path = "/file/restore", request_body = Restore, responses((status = 202, body = Reply<Submission>)))]
async fn restore(
    Editor(user): Editor,
    State(app): Shared,
    Body(Restore { id, target, mode }): Body<Restore>,
) -> Result<Reply<Submission>> {
    let archive = app.store.visible::<Archived>(&user, &id)?.body.output.location;
    let job = Draft::named(format!("Restore {archive}"), Job::default()).by(&user);
    accepted(jobs::submit(
        &app,
        &user,
        &job,
        &RunRequest::Restore { archive, target, mode: mode.unwrap_or("append".into()) },
    )?)
}

#[derive(Deserialize, ToSchema)]
struct Deletion {
    /// The archive's id.
    id: String,
    /// Whether to delete the rows. If false, they are only counted.
    #[serde(default)]
    confirm: bool,
}

/// Queue a delete of an archive's selected rows from its source
///
/// The run's report says what happened to the rows.
#[utoipa::path(post, path = "/file/delete-rows", request_body = Deletion, responses((status = 202, body = Reply<Submission>)))]
async fn delete_rows(
    Editor(user): Editor,
    State(app): Shared,
    Body(Deletion { id, confirm }): Body<Deletion>,
) -> Result<Reply<Submission>> {
    let Archived { output: Output { location, .. }, text } = app.store.owned::<Archived>(&user, &id)?.body;
    let job =
        Draft::named(format!("{} the rows of {location}", if confirm { "Delete" } else { "Count" }), Job::default())
            .by(&user);
    accepted(jobs::submit(&app, &user, &job, &RunRequest::Delete { text, archive: location, confirm })?)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Collection {
    /// The archives in the collection, as ids or as objects with an `id`.
    archives: Vec<Value>,
}

impl Kind for Collection {
    const KIND: &'static str = "collection";
    const HAS_UNIQUE_NAME: bool = true;
}

impl Collection {
    pub fn ids(&self) -> Vec<String> {
        self.archives
            .iter()
            .map(|archive| archive.get("id").unwrap_or(archive).as_str().unwrap_or_default().into())
            .collect()
    }
}

fn checked(app: &App, user: &User, draft: Draft<Collection>) -> Result<Draft<Collection>> {
    let ids = draft.body.ids();
    if ids.iter().collect::<std::collections::HashSet<_>>().len() < ids.len() {
        return Err(ApiError::bad_request(
            "an archive is in the collection twice, and its rows would be too",
            "list each once",
        ));
    }
    ids.iter().try_for_each(|id| app.store.visible::<Archived>(user, id).map(drop)).map(|()| draft)
}

/// List collections of archives
#[utoipa::path(get, path = "/file/collections", params(Paging), responses((status = 200, body = Reply<Page<Item<Collection>>>)))]
async fn collections(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Collection>>>> {
    reply(app.store.list(Some(&user), &[], &paging)?)
}

/// Create a collection, whose archives are browsed as one source
#[utoipa::path(post, path = "/file/collections", request_body = Draft<Collection>, responses((status = 201, body = Done)))]
async fn create_collection(
    Editor(user): Editor,
    State(app): Shared,
    Body(draft): Body<Draft<Collection>>,
) -> Result<Done> {
    created(app.store.create(&user, checked(&app, &user, draft)?)?.id, "OPTTC0001I")
}

/// Remove collections
///
/// Their archives are kept.
#[utoipa::path(delete, path = "/file/collections", request_body = Ids, responses((status = 200, body = Done), (status = 207, body = Done)))]
async fn remove_collections(Editor(user): Editor, State(app): Shared, Body(ids): Body<Ids>) -> Result<Done> {
    ids.delete_each(|id| app.store.remove::<Collection>(&user, id))
}

/// Get a collection
#[utoipa::path(get, path = "/file/collections/{id}", responses((status = 200, body = Reply<Item<Collection>>)))]
async fn collection(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
) -> Result<Reply<Item<Collection>>> {
    reply(app.store.visible(&user, &id)?)
}

/// Update a collection
#[utoipa::path(put, path = "/file/collections/{id}", request_body = Draft<Collection>, responses((status = 200, body = Reply<Item<Collection>>)))]
async fn update_collection(
    Editor(user): Editor,
    State(app): Shared,
    Path(id): Path<String>,
    Body(draft): Body<Draft<Collection>>,
) -> Result<Reply<Item<Collection>>> {
    reply(app.store.update(&user, &id, checked(&app, &user, draft)?)?)
}
