//! Routes for saving flows, in Veilflow's format or Optim's.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::nodes::{StoredNode, op_of};
use crate::access::{Editor, User, Viewer};
use crate::app::{App, Shared};
use crate::connections::{UserScope, check_is_name};
use crate::flows::{FlowEndpoints, Outline, SavedFlow};
use crate::jobs::Job;
use crate::reply::{ApiError, Body, Done, Ids, Page, Paging, Reply, Result, reply};
use crate::store::{Draft, Item, put};

pub fn routes() -> super::Routes {
    super::paths![[create, update, remove], [create_with_nodes], [list], [get]]
}

/// A Veilflow flow is sent as `name` and `text`. An Optim flow is sent as the whole document, with its `pipelines`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct FlowBody {
    /// The flow's id, which is required for an update.
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing)]
    shared: Option<bool>,
    /// The revision that an update is based on. If the flow has changed since, the update is refused with status 409.
    #[serde(skip_serializing)]
    revision: Option<u32>,
    /// The YAML or JSON of a flow file, with connection names in place of URLs and paths.
    #[serde(skip_serializing)]
    text: Option<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    rest: serde_json::Map<String, Value>,
    pipelines: Option<Vec<Value>>,
}

fn non_empty_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

/// Fills in the data of each node that refers to a stored node. With `stores_nodes`, returns the new nodes to store.
fn fill_nodes(
    app: &App,
    user: &User,
    nodes: &mut [Value],
    stores_nodes: bool,
    flow: &mut SavedFlow,
) -> Result<Vec<Draft<StoredNode>>> {
    let mut new = Vec::new();
    let access = nodes.iter().find(|node| node["op"] == "access_definition");
    let access_id = access.and_then(|node| {
        non_empty_text(&node["originalId"])
            .or(non_empty_text(&node["app_data"]["originalId"]))
            .or(non_empty_text(&node["id"]))
    });
    for node in nodes.iter_mut().filter(|node| node.is_object()) {
        // Scripts may send a fetched profile or one with a password. Drop it, because the stored profile is used.
        node.get_mut("connection")
            .and_then(Value::as_object_mut)
            .and_then(|connection| connection.remove("properties"));
        let Some(op) = node["op"].as_str().and_then(op_of) else { continue };
        let ids = [&node["originalId"], &node["app_data"]["originalId"], &node["id"]];
        let stored = ids
            .into_iter()
            .filter_map(non_empty_text)
            .find_map(|id| app.store.visible::<StoredNode>(user, &id).ok())
            .filter(|stored| stored.body.op == op);
        let has_data = node["app_data"].as_object().is_some_and(|app_data| app_data.values().any(Value::is_array));
        match stored {
            Some(stored) => {
                if stores_nodes || !has_data {
                    node["app_data"] = stored.body.app_data;
                }
                flow.node_ids.push(stored.id);
            }
            // Treating the node as empty would silently drop a mask or a filter.
            None if !has_data => {
                return Err(ApiError::bad_request(
                    format!("a node `{op}` has no data, and is not stored"),
                    "store it first, or give its `app_data`",
                ));
            }
            None if stores_nodes => {
                new.push(StoredNode::draft(node, op.clone(), access_id.clone().filter(|_| op != "access_definition")))
            }
            None => {}
        }
        if op == "access_definition" {
            flow.outline.access_definition_id = access_id.clone();
            flow.outline.access_definition_name = non_empty_text(&node["app_data"]["name"]);
        }
    }
    Ok(new)
}

impl FlowBody {
    /// A flow may be saved with errors, but never with a URL, which could contain a password.
    fn draft(
        mut self,
        app: &Arc<App>,
        user: &User,
        stores_nodes: bool,
    ) -> Result<(Draft<SavedFlow>, Vec<Draft<StoredNode>>)> {
        let mut flow = SavedFlow::default();
        let mut nodes = Vec::new();
        let scope = UserScope::new(app, user);
        let mut name = self.name.clone();
        let mut description = self.description.clone();
        if let Some([pipeline]) = self.pipelines.as_deref_mut() {
            let pipeline_nodes =
                pipeline.get_mut("nodes").and_then(Value::as_array_mut).map(Vec::as_mut_slice).unwrap_or_default();
            nodes = fill_nodes(app, user, pipeline_nodes, stores_nodes, &mut flow)?;
            let labels = &pipeline["app_data"]["ui_data"];
            name = non_empty_text(&pipeline["name"]).or(name);
            description = non_empty_text(&labels["description"]).or(description);
            flow.is_optim = true;
            flow.outline.worksheet_type = non_empty_text(&labels["worksheet_type"]);
            self.id.get_or_insert_with(crate::store::new_id);
            flow.text = format!("{:#}", json!(self));
        } else {
            flow.text = self.text.ok_or_else(|| {
                ApiError::bad_request("this is no flow", "send `name` and `text`, or Optim's JSON with one pipeline")
            })?;
        }
        let parsed = scope.parse_flow(&flow.text)?;
        if !flow.is_optim && parsed.document().is_none_or(|document| !document.is_object()) {
            return Err(veilflow_engine::RunError::Refused(parsed.findings().clone()).into());
        } else if !flow.is_optim && flow.text.contains("\"pipelines\"") {
            return Err(ApiError::bad_request(
                "`text` holds a flow of Optim's",
                "send that as the body itself, or through flow/import",
            ));
        }
        let endpoints = FlowEndpoints::of(&parsed);
        endpoints.source.iter().chain(&endpoints.targets).try_for_each(|location| check_is_name(location))?;
        let Outline { source_connection_name, target_connection_names, .. } = endpoints.outline();
        flow.outline = Outline { source_connection_name, target_connection_names, ..flow.outline };
        let name = name.or(parsed.name).unwrap_or_default();
        Ok((Draft { id: self.id, name, description, shared: self.shared, revision: self.revision, body: flow }, nodes))
    }
}

#[derive(Serialize, ToSchema)]
struct Saved {
    id: String,
    name: String,
}

fn add(app: &Arc<App>, user: &User, body: FlowBody, stores_nodes: bool) -> Result<Reply<Saved>> {
    let (mut draft, nodes) = body.draft(app, user, stores_nodes)?;
    // A job outlives its flow, and its runs must not pass to another user.
    if draft
        .id
        .as_ref()
        .map(|id| app.store.get::<Job>(id))
        .transpose()?
        .flatten()
        .is_some_and(|job| job.user_id != user.id)
    {
        return Err(ApiError::conflict("another user's job has this id", "leave `id` out"));
    }
    draft.body.node_ids.extend(nodes.iter().filter_map(|node| node.id.clone()));
    let Item { id, name, .. } = app.store.create(user, draft)?;
    if let Err(error) = nodes.into_iter().try_for_each(|node| app.store.create(user, node).map(drop)) {
        return app.store.remove::<SavedFlow>(user, &id).and(Err(error));
    }
    Ok(reply(Saved { id, name })?.created("OPTTC0321I"))
}

/// Save a flow
#[utoipa::path(post, path = "/flow", request_body = FlowBody, responses((status = 201, body = Reply<Saved>)))]
async fn create(Editor(user): Editor, State(app): Shared, Body(body): Body<FlowBody>) -> Result<Reply<Saved>> {
    add(&app, &user, body, false)
}

/// Save an Optim flow, and store its new nodes
///
/// If a node is already stored, the stored version is used.
#[utoipa::path(post, path = "/flow/create-nodes", request_body = FlowBody, responses((status = 201, body = Reply<Saved>)))]
async fn create_with_nodes(
    Editor(user): Editor,
    State(app): Shared,
    Body(body): Body<FlowBody>,
) -> Result<Reply<Saved>> {
    add(&app, &user, body, true)
}

/// Update a flow
#[utoipa::path(put, path = "/flow", request_body = FlowBody, responses((status = 200, body = Reply<Saved>)))]
async fn update(Editor(user): Editor, State(app): Shared, Body(body): Body<FlowBody>) -> Result<Reply<Saved>> {
    let id = body
        .id
        .clone()
        .ok_or_else(|| ApiError::bad_request("the flow has no `id`", "give that of the flow to change"))?;
    app.store.owned::<SavedFlow>(&user, &id)?;
    let Item { id, name, shared, .. } = app.store.update(&user, &id, body.draft(&app, &user, false)?.0)?;
    if let Some(job) = app.store.get::<Job>(&id)? {
        app.store.write(|db| put(db, &Item { shared, ..job }))?;
    }
    reply(Saved { id, name })
}

/// Remove flows and their schedules
///
/// Their jobs are kept.
#[utoipa::path(delete, path = "/flow", request_body = Ids, responses((status = 200, body = Done), (status = 207, body = Done)))]
async fn remove(Editor(user): Editor, State(app): Shared, Body(ids): Body<Ids>) -> Result<Done> {
    const SCHEDULES: &str = "DELETE FROM item WHERE kind = 'schedule' AND body ->> 'flow_id' = ?";
    ids.delete_each(|id| {
        app.store.remove_with::<SavedFlow>(&user, id, |db, flow| Ok(db.execute(SCHEDULES, [&flow.id]).map(drop)?))
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FlowFilter {
    worksheet_type: Option<String>,
    src_conn_name: Option<String>,
}

impl FlowFilter {
    pub fn fields(&self) -> [(&str, Option<&str>); 2] {
        [("worksheet_type", self.worksheet_type.as_deref()), ("source_connection_name", self.src_conn_name.as_deref())]
    }
}

/// List flows
#[utoipa::path(get, path = "/flow/savedlist", params(FlowFilter, Paging), responses((status = 200, body = Reply<Page<Item<Outline>>>)))]
async fn list(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(filter): Query<FlowFilter>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<Outline>>>> {
    reply(
        app.store
            .list::<SavedFlow>(Some(&user), &filter.fields(), &paging)?
            .try_map(|flow| Ok(flow.map(|saved| saved.outline)))?,
    )
}

#[derive(Serialize, ToSchema)]
pub struct FlowDetails {
    /// The original document, if this is an Optim flow.
    pipeline: Option<Value>,
    /// The text of a Veilflow flow. For an Optim flow, this is its translation, if it can be translated.
    text: Option<String>,
    #[serde(flatten)]
    outline: Outline,
}

pub fn details(scope: &UserScope, flow: Item<SavedFlow>) -> Result<Reply<Item<FlowDetails>>> {
    let translated = flow.body.is_optim.then(|| scope.parse_flow(&flow.body.text)).transpose()?;
    reply(flow.map(|SavedFlow { text, outline, .. }| match translated {
        Some(translation) => FlowDetails {
            pipeline: serde_json::from_str(&text).ok(),
            text: translation.yaml().filter(|_| !translation.findings().has_errors()),
            outline,
        },
        None => FlowDetails { pipeline: None, text: Some(text), outline },
    }))
}

/// Get a flow, by its id or its name
#[utoipa::path(get, path = "/flow/{id}", responses((status = 200, body = Reply<Item<FlowDetails>>)))]
async fn get(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Reply<Item<FlowDetails>>> {
    details(&UserScope::new(&app, &user), app.store.visible(&user, &id)?)
}
