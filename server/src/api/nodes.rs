//! Routes for stored nodes, which several flows can reuse.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::access::{Editor, User, Viewer};
use crate::app::{App, Shared};
use crate::flows::SavedFlow;
use crate::reply::{ApiError, Body, Done, Reply, Result, created, done, reply};
use crate::store::{Draft, Item, Kind};

const TYPES: [&str; 5] = ["access", "subset", "transform", "relationship", "insert"];

pub fn routes() -> super::Routes {
    super::paths![[create], [list], [get, remove], [related]]
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct StoredNode {
    pub op: String,
    pub access_definition_id: Option<String>,
    pub app_data: Value,
}

impl Kind for StoredNode {
    const KIND: &'static str = "node";
}

/// Returns the `op` of a node type that can be stored. `kind` is either the short name or the `op` itself.
pub fn op_of(kind: &str) -> Option<String> {
    TYPES
        .iter()
        .find(|short_name| **short_name == kind.trim_end_matches("_definition"))
        .map(|short_name| format!("{short_name}_definition"))
}

fn known_op(kind: &str) -> Result<String> {
    op_of(kind).ok_or_else(|| {
        ApiError::bad_request(format!("there is no type of node `{kind}`"), format!("use one of {}", TYPES.join(", ")))
    })
}

impl StoredNode {
    pub fn draft(node: &Value, op: String, access_definition_id: Option<String>) -> Draft<Self> {
        let text = |key: &str| {
            [&node["app_data"][key], &node[key]]
                .into_iter()
                .find_map(Value::as_str)
                .filter(|text| !text.is_empty())
                .map(String::from)
        };
        let name = text("name").unwrap_or(op.clone());
        let id = node["id"].as_str().map(String::from);
        let body = Self { op, access_definition_id, app_data: node["app_data"].clone() };
        Draft { id, name, description: text("description"), shared: node["shared"].as_bool(), revision: None, body }
    }

    pub fn connections(&self) -> BTreeSet<String> {
        let tables = self.app_data["source_tables"].as_array().into_iter().flatten();
        let mapped = self.app_data["table_map"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|mapping| [&mapping["source"], &mapping["target"]]);
        tables.chain(mapped).filter_map(|table| table["connection_profile"].as_str().map(String::from)).collect()
    }
}

#[derive(Serialize, ToSchema)]
pub struct NodeSummary {
    id: String,
    name: String,
    description: String,
    access_definition_id: Option<String>,
    access_definition_name: Option<String>,
    source_connection_ids: BTreeSet<String>,
    archive_ids: Vec<String>,
    extract_ids: Vec<String>,
    created_at: String,
    created_by_name: String,
}

pub fn summaries_by_op(
    app: &App,
    user: &User,
    is_wanted: impl Fn(&Item<StoredNode>) -> bool,
) -> Result<BTreeMap<String, Vec<NodeSummary>>> {
    let all = app.store.all::<StoredNode>(Some(user))?;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let names: BTreeMap<&String, &String> = all.iter().map(|node| (&node.id, &node.name)).collect();
    for Item { id, name, description, created_at, user_name, body, .. } in
        all.iter().filter(|node| is_wanted(node)).cloned()
    {
        found.entry(body.op.clone()).or_default().push(NodeSummary {
            id,
            name,
            description,
            access_definition_name: body
                .access_definition_id
                .as_ref()
                .and_then(|access_id| names.get(access_id))
                .map(|access_name| access_name.to_string()),
            source_connection_ids: body.connections(),
            access_definition_id: body.access_definition_id,
            archive_ids: Vec::new(),
            extract_ids: Vec::new(),
            created_at,
            created_by_name: user_name,
        });
    }
    Ok(found)
}

/// Store a node
///
/// The type is `access`, `subset`, `transform`, `relationship` or `insert`. The node's name is in its `app_data`.
#[utoipa::path(post, path = "/node/{kind}", request_body = Value, responses((status = 201, body = Done)),
    params(("kind" = String, Path), ("access-definition-id" = Option<String>, Header, description = "The id of the stored access definition that the node belongs to.")))]
async fn create(
    Editor(user): Editor,
    State(app): Shared,
    Path(kind): Path<String>,
    headers: HeaderMap,
    Body(node): Body<Value>,
) -> Result<Done> {
    let access = headers
        .get("access-definition-id")
        .map(|header| app.store.visible::<StoredNode>(&user, &String::from_utf8_lossy(header.as_bytes())));
    if !node["app_data"].is_object() {
        return Err(ApiError::bad_request("the node has no `app_data`", "send the node as it stands in a flow"));
    }
    let draft = StoredNode::draft(&node, known_op(&kind)?, access.transpose()?.map(|definition| definition.id));
    created(app.store.create(&user, draft)?.id, "OPTTC0701I")
}

#[derive(Serialize, ToSchema)]
struct NodeList {
    node_type: String,
    nodes: Vec<NodeSummary>,
}

/// List the nodes of a type
#[utoipa::path(get, path = "/node/{kind}/list", responses((status = 200, body = Reply<NodeList>)))]
async fn list(Viewer(user): Viewer, State(app): Shared, Path(kind): Path<String>) -> Result<Reply<NodeList>> {
    let node_type = known_op(&kind)?;
    reply(NodeList {
        nodes: summaries_by_op(&app, &user, |node| node.body.op == node_type)?.remove(&node_type).unwrap_or_default(),
        node_type,
    })
}

fn find(app: &App, user: &User, kind: &str, id: &str) -> Result<Item<StoredNode>> {
    let op = known_op(kind)?;
    Some(app.store.visible::<StoredNode>(user, id)?)
        .filter(|node| node.body.op == op)
        .ok_or_else(|| ApiError::not_found(&op, id))
}

/// Get a node
#[utoipa::path(get, path = "/node/{kind}/{id}", responses((status = 200, body = Reply<Item<StoredNode>>)))]
async fn get(
    Viewer(user): Viewer,
    State(app): Shared,
    Path((kind, id)): Path<(String, String)>,
) -> Result<Reply<Item<StoredNode>>> {
    reply(find(&app, &user, &kind, &id)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RemoveParams {
    /// The id of a flow that may keep using the node. That flow has its own copy of the node.
    flow_id: Option<String>,
}

/// Remove a node that no flow uses
#[utoipa::path(delete, path = "/node/{kind}/{id}", params(RemoveParams), responses((status = 200, body = Done)))]
async fn remove(
    Editor(user): Editor,
    State(app): Shared,
    Path((kind, id)): Path<(String, String)>,
    Query(removal): Query<RemoveParams>,
) -> Result<Done> {
    find(&app, &user, &kind, &id)?;
    app.store.remove_with::<StoredNode>(&user, &id, |_, _| {
        let uses =
            |flow: &Item<SavedFlow>| flow.body.node_ids.contains(&id) && Some(&flow.id) != removal.flow_id.as_ref();
        let in_use = ApiError::conflict("a flow uses this node", "delete its flows first").with_id("OPTTC0703E");
        if app.store.all(None)?.iter().any(uses) { Err(in_use) } else { Ok(()) }
    })?;
    done()
}

#[derive(Serialize, ToSchema)]
struct RelatedNodes {
    related_nodes: BTreeMap<String, Vec<NodeSummary>>,
}

/// List the nodes that belong to an access definition
#[utoipa::path(get, path = "/node/{kind}/{id}/related-nodes", responses((status = 200, body = Reply<RelatedNodes>)))]
async fn related(
    Viewer(user): Viewer,
    State(app): Shared,
    Path((kind, id)): Path<(String, String)>,
) -> Result<Reply<RelatedNodes>> {
    let id = Some(find(&app, &user, &kind, &id)?.id);
    reply(RelatedNodes { related_nodes: summaries_by_op(&app, &user, |node| node.body.access_definition_id == id)? })
}
