//! Routes for connection profiles.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use veilflow_engine::connectors::{ConnectionType, Endpoint, ErrorKind};

use super::nodes::{NodeSummary, StoredNode, summaries_by_op};
use crate::access::{Account, Admin, User, Viewer};
use crate::app::{App, Shared};
use crate::connections::{Address, Connection, Properties, UserScope, check_is_name, connection_types, is_secret};
use crate::flows::SavedFlow;
use crate::reply::{ApiError, Body, Done, Reply, Result, created, done, reply};
use crate::store::{Draft, Item, Kind};

/// Optim's prefix for an encrypted password. Veilflow follows it with asterisks, never with any part of the secret.
const HIDDEN: &str = "{archonenc}";

pub fn routes() -> super::Routes {
    super::paths![[list, create], [get, update, remove], [test], [dependencies], [list_types]]
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ConnectionProfile {
    name: String,
    #[serde(rename = "ref")]
    id: Option<String>,
    /// The connection's `type`, and properties such as `host`, `port`, `database`, `username`, `password`, `ssl` and
    /// `path`. A secret is returned as `{archonenc}...`. Sending that placeholder back leaves the secret unchanged.
    #[schema(value_type = BTreeMap<String, String>)]
    properties: BTreeMap<String, Value>,
    /// Whether all users may use the connection. Admins can always use it.
    shared: Option<bool>,
    /// The names of the users who may use the connection if it is not shared.
    users: Option<Vec<String>>,
    /// Whether the connection is read-only. If so, it cannot be a target, and no rows are deleted from it.
    read_only: Option<bool>,
    /// If a region is set, the connection's data can be copied only to connections in the same region. An empty string
    /// removes the region.
    region: Option<String>,
    /// An update that has an earlier revision than the stored one is refused with status 409.
    revision: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
struct ProfileBody {
    connection: ConnectionProfile,
}

#[derive(Serialize, ToSchema)]
struct ProfileInfo {
    connection: ConnectionProfile,
    user_id: String,
    user_name: String,
    last_updated: String,
}

#[derive(Serialize, ToSchema)]
struct ProfileInfos {
    infos: Vec<ProfileInfo>,
}

fn info(
    app: &App,
    Item { id, name, shared, body, user_id, user_name, last_updated, revision, .. }: Item<Connection>,
) -> Result<ProfileInfo> {
    let shown = |(name, value): (String, String)| {
        let value = if is_secret(&name) && !value.is_empty() { format!("{HIDDEN}********") } else { value };
        (name, value.into())
    };
    let properties = app.vault.unseal::<Properties>(&body.sealed_properties)?.into_iter().map(shown).collect();
    let users = body.users.iter().filter_map(|user_id| Some(app.store.get::<Account>(user_id).ok()??.name)).collect();
    let shared = Some(shared);
    let users = Some(users);
    let read_only = Some(body.read_only);
    let connection = ConnectionProfile {
        name,
        id: Some(id),
        properties,
        shared,
        users,
        read_only,
        region: body.region,
        revision: Some(revision),
    };
    Ok(ProfileInfo { connection, user_id, user_name, last_updated })
}

impl ConnectionProfile {
    /// Validates the profile without connecting. Omitted settings and hidden secrets are taken from `old`.
    fn draft(self, app: &App, old: Option<Connection>) -> Result<(Draft<Connection>, Address)> {
        if self.name.contains('/') || check_is_name(&self.name).is_err() {
            return Err(ApiError::bad_request(
                "a connection's name cannot have `/`, `\\` or `:`, or start with `.` or `~`",
                "choose another",
            ));
        }
        let stored = old
            .as_ref()
            .map(|connection| app.vault.unseal::<Properties>(&connection.sealed_properties))
            .transpose()?
            .unwrap_or_default();
        let property = |(name, value): (String, Value)| match value {
            Value::String(text) if text.starts_with(HIDDEN) => {
                let unknown = || {
                    ApiError::bad_request(
                        format!("`{name}` is encrypted, and this server does not have it"),
                        "give it as plain text",
                    )
                };
                Ok((name.clone(), stored.get(&name).cloned().ok_or_else(unknown)?))
            }
            Value::String(text) => Ok((name, text)),
            other => Ok((name, other.to_string())),
        };
        let properties: Properties =
            self.properties.into_iter().filter(|(_, value)| !value.is_null()).map(property).collect::<Result<_>>()?;
        let address = || Address::of(&self.name, &properties, &app.settings);
        let (url, environment) = address()?.into_parts();
        <dyn Endpoint>::parse(&url, &environment)?;
        let id = |name: &String| {
            Ok(app
                .store
                .get::<Account>(name)?
                .ok_or_else(|| ApiError::bad_request(format!("there is no user `{name}`"), "check its spelling"))?
                .id)
        };
        let users = self.users.map(|names| names.iter().map(id).collect::<Result<_>>()).transpose()?;
        let body = Connection {
            sealed_properties: app.vault.seal(&properties)?,
            users: users.or(old.as_ref().map(|connection| connection.users.clone())).unwrap_or_default(),
            read_only: self.read_only.or(old.as_ref().map(|connection| connection.read_only)).unwrap_or(false),
            region: self
                .region
                .or(old.and_then(|connection| connection.region))
                .map(|region| region.trim().to_owned())
                .filter(|region| !region.is_empty()),
        };
        Ok((
            Draft {
                id: self.id,
                shared: self.shared,
                revision: self.revision,
                ..Draft::named(self.name.clone(), body)
            },
            address()?,
        ))
    }
}

fn audit_grants(app: &App, admin: &User, item: Item<Connection>) -> Result<ProfileInfo> {
    let info = info(app, item)?;
    app.store.audit(admin, "grant", (Connection::KIND, &info.connection.name), json!(info.connection)).map(|()| info)
}

/// List the connections that you may use
#[utoipa::path(get, path = "/connprofiles", responses((status = 200, body = Reply<ProfileInfos>)))]
async fn list(Viewer(user): Viewer, State(app): Shared) -> Result<Reply<ProfileInfos>> {
    let usable = app.store.all::<Connection>(None)?.into_iter().filter(|connection| connection.is_usable_by(&user));
    reply(ProfileInfos { infos: usable.map(|connection| info(&app, connection)).collect::<Result<_>>()? })
}

/// Add a connection
#[utoipa::path(post, path = "/connprofiles", request_body = ProfileBody, responses((status = 201, body = Done)))]
async fn create(Admin(admin): Admin, State(app): Shared, Body(body): Body<ProfileBody>) -> Result<Done> {
    let item = app.store.create(&admin, body.connection.draft(&app, None)?.0)?;
    created(audit_grants(&app, &admin, item)?.connection.id.unwrap_or_default(), "OPTTC0200I")
}

/// Get a connection
#[utoipa::path(get, path = "/connprofiles/{name}", responses((status = 200, body = Reply<ProfileInfo>)))]
async fn get(Viewer(user): Viewer, State(app): Shared, Path(name): Path<String>) -> Result<Reply<ProfileInfo>> {
    reply(info(&app, UserScope::new(&app, &user).connection(&name)?)?)
}

/// Update a connection
#[utoipa::path(put, path = "/connprofiles/{name}", request_body = ProfileBody, responses((status = 200, body = Reply<ProfileInfo>)))]
async fn update(
    Admin(admin): Admin,
    State(app): Shared,
    Path(name): Path<String>,
    Body(body): Body<ProfileBody>,
) -> Result<Reply<ProfileInfo>> {
    let old = app.store.owned::<Connection>(&admin, &name)?;
    if body.connection.name != old.name {
        return Err(ApiError::bad_request(
            "a connection cannot be renamed, as flows and archives know it by its name",
            "add another",
        ));
    }
    let item = app.store.update(&admin, &old.id, body.connection.draft(&app, Some(old.body))?.0)?;
    reply(audit_grants(&app, &admin, item)?)
}

fn flows_of(app: &App, user: &User, name: &str) -> Result<Vec<Item<SavedFlow>>> {
    let uses = |flow: &Item<SavedFlow>| {
        flow.body
            .outline
            .source_connection_name
            .iter()
            .chain(&flow.body.outline.target_connection_names)
            .any(|connection_name| connection_name == name)
    };
    Ok(app.store.all(Some(user))?.into_iter().filter(uses).collect())
}

/// Remove a connection that no flow uses
#[utoipa::path(delete, path = "/connprofiles/{name}", responses((status = 200, body = Done)))]
async fn remove(Admin(admin): Admin, State(app): Shared, Path(name): Path<String>) -> Result<Done> {
    app.store.remove_with::<Connection>(&admin, &name, |_, connection| {
        match flows_of(&app, &admin, &connection.name)?.first() {
            Some(flow) => Err(ApiError::conflict(
                format!("the flow `{}` uses this connection", flow.name),
                "change or delete its flows first",
            )),
            None => Ok(()),
        }
    })?;
    done()
}

/// Test a connection, which does not have to be saved
#[utoipa::path(post, path = "/connprofiles/testConnection", request_body = ProfileBody, responses((status = 200, body = Done)))]
async fn test(Admin(admin): Admin, State(app): Shared, Body(body): Body<ProfileBody>) -> Result<Done> {
    let old = app.store.get::<Connection>(&body.connection.name)?.map(|stored| stored.body);
    let (draft, address) = body.connection.draft(&app, old)?;
    app.store.audit(&admin, "test", (Connection::KIND, &draft.name), Value::Null)?;
    if let Some(folder) = address.folder() {
        std::fs::create_dir_all(folder).map_err(|cause| veilflow_engine::Error::io("make the folder", &cause))?;
        return done();
    }
    app.compute(async move |options| {
        let holds_files = address.holds_files();
        let (url, environment) = address.into_parts();
        let endpoint = <dyn Endpoint>::parse(&url, &environment)?;
        match endpoint.open_source(options.budget()).await {
            // A bucket that will be used as a target may still be empty.
            Err(error) if holds_files && error.kind == ErrorKind::EmptyLocation => done(),
            opened => opened.map_err(ApiError::from).and(done()),
        }
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct Named {
    id: String,
    name: String,
}

#[derive(Serialize, ToSchema)]
struct Dependents {
    flows: Vec<Named>,
    nodes: BTreeMap<String, Vec<NodeSummary>>,
}

/// List the flows and the nodes that use a connection
#[utoipa::path(get, path = "/connprofiles/{name}/dependencies", responses((status = 200, body = Reply<Dependents>)))]
async fn dependencies(Viewer(user): Viewer, State(app): Shared, Path(name): Path<String>) -> Result<Reply<Dependents>> {
    let Item { id, name, .. } = UserScope::new(&app, &user).connection(&name)?;
    let flows = flows_of(&app, &user, &name)?.into_iter().map(|Item { id, name, .. }| Named { id, name }).collect();
    let uses = |node: &Item<StoredNode>| {
        node.body.connections().iter().any(|connection| *connection == id || *connection == name)
    };
    reply(Dependents { flows, nodes: summaries_by_op(&app, &user, uses)? })
}

#[derive(Serialize, ToSchema)]
struct ConnectionTypes {
    /// Each type has its `names`, a `label`, a `group`, `has_tls`, and lists of the `properties` that it reads.
    #[schema(value_type = Vec<Object>)]
    types: Vec<&'static ConnectionType>,
}

/// List the types of connection that this build supports
#[utoipa::path(get, path = "/connection-types", responses((status = 200, body = Reply<ConnectionTypes>)))]
async fn list_types(_user: Viewer) -> Result<Reply<ConnectionTypes>> {
    reply(ConnectionTypes { types: connection_types().collect() })
}
