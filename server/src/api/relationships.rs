//! Routes for saved relationships: foreign keys that a database does not declare. They appear in table dependencies.

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::access::{Editor, Viewer};
use crate::app::Shared;
use crate::connections::UserScope;
use crate::reply::{ApiError, Body, Done, Page, Paging, Reply, Result, created, done, reply};
use crate::store::{Draft, Item, Kind};

pub fn routes() -> super::Routes {
    super::paths![[list, create], [get, remove]]
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TableRef {
    /// The connection's name or its `ref`.
    pub connection_profile: String,
    database: Option<String>,
    pub schema: String,
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ColumnRef {
    column_name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ColumnPair {
    parent_conditions: ColumnRef,
    child_conditions: ColumnRef,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Relationship {
    pub parent_table: TableRef,
    pub child_table: TableRef,
    relationship_conditions: Vec<ColumnPair>,
}

impl Kind for Relationship {
    const KIND: &'static str = "relationship";
    const HAS_UNIQUE_NAME: bool = true;
}

impl Relationship {
    /// Returns the child's columns and the parent's columns, in that order.
    pub fn columns(&self) -> (Vec<String>, Vec<String>) {
        let pairs = self.relationship_conditions.iter();
        pairs
            .map(|pair| (pair.child_conditions.column_name.clone(), pair.parent_conditions.column_name.clone()))
            .unzip()
    }
}

/// Returns whether `value` contains every field of `pattern` with the same value, at any depth.
fn matches_pattern(value: &Value, pattern: &Value) -> bool {
    pattern
        .as_object()
        .map_or(value == pattern, |fields| fields.iter().all(|(name, wanted)| matches_pattern(&value[name], wanted)))
}

/// List saved relationships
#[utoipa::path(get, path = "/relationship", responses((status = 200, body = Reply<Page<Item<Relationship>>>)),
    params(Paging, ("X-Relationship-Filter" = Option<String>, Header, description = "A JSON object with the fields that a relationship, or one of its tables, must match.")))]
async fn list(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
    headers: HeaderMap,
) -> Result<Reply<Page<Item<Relationship>>>> {
    let filter =
        headers.get("X-Relationship-Filter").map_or(Ok(json!({})), |header| serde_json::from_slice(header.as_bytes()));
    let filter = filter.map_err(|_| {
        ApiError::bad_request("`X-Relationship-Filter` is not JSON", r#"write {"parent_table": {"name": "customer"}}"#)
    })?;
    let mut all = app.store.all::<Relationship>(Some(&user))?;
    all.retain(|relationship| {
        [json!(relationship), json!(relationship.body.parent_table), json!(relationship.body.child_table)]
            .iter()
            .any(|candidate| matches_pattern(candidate, &filter))
    });
    reply(paging.paginate(all, |relationship| &relationship.name))
}

/// Save a relationship
#[utoipa::path(post, path = "/relationship", request_body = Draft<Relationship>, responses((status = 201, body = Done)))]
async fn create(Editor(user): Editor, State(app): Shared, Body(draft): Body<Draft<Relationship>>) -> Result<Done> {
    for end in [&draft.body.parent_table, &draft.body.child_table] {
        UserScope::new(&app, &user).connection(&end.connection_profile)?;
    }
    if draft.body.relationship_conditions.is_empty() {
        return Err(ApiError::bad_request(
            "the relationship has no columns",
            "add a pair to `relationship_conditions`",
        ));
    }
    created(app.store.create(&user, draft)?.id, "OPTTC0001I")
}

/// Get a relationship
#[utoipa::path(get, path = "/relationship/{id}", responses((status = 200, body = Reply<Item<Relationship>>)))]
async fn get(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Reply<Item<Relationship>>> {
    reply(app.store.visible(&user, &id)?)
}

/// Remove a relationship
#[utoipa::path(delete, path = "/relationship/{id}", responses((status = 200, body = Done)))]
async fn remove(Editor(user): Editor, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove::<Relationship>(&user, &id).and(done())
}
