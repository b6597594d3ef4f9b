//! Named connections. A flow on the server can access data only through them.

mod address;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use address::{Address, connection_types, is_secret};
use serde::{Deserialize, Serialize};
use veilflow_engine::connectors::ConnectionDirectory;
use veilflow_engine::{Environment, Error, ErrorKind};

use crate::access::User;
use crate::app::App;
use crate::reply::{ApiError, Result};
use crate::store::{Item, Kind};

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Connection {
    pub sealed_properties: String,
    /// The ids of the users who may use the connection, if it is not shared with everyone.
    pub users: Vec<String>,
    pub read_only: bool,
    pub region: Option<String>,
}

impl Kind for Connection {
    const KIND: &'static str = "connection";
    const HAS_UNIQUE_NAME: bool = true;
}

impl Item<Connection> {
    pub fn is_usable_by(&self, user: &User) -> bool {
        self.shared || user.is_admin() || self.body.users.contains(&user.id)
    }
}

/// Splits `name` or `name/path` into the connection's name and the path.
pub fn split_location(location: &str) -> (&str, &str) {
    location.split_once('/').unwrap_or((location, ""))
}

/// Resolves locations on behalf of one user, and enforces that user's access to connections.
#[derive(Clone)]
pub struct UserScope {
    pub app: Arc<App>,
    pub user: User,
    /// The locations that rows are written to.
    pub targets: Vec<String>,
    /// The text that replaces `{run}` in a path.
    pub run: Option<String>,
    /// Whether the run creates an archive. If so, a target with no path means a new folder in that connection.
    pub creates_archive: bool,
}

impl UserScope {
    pub fn new(app: &Arc<App>, user: &User) -> Self {
        Self { app: app.clone(), user: user.clone(), targets: Vec::new(), run: None, creates_archive: false }
    }

    pub fn environment(&self) -> Environment {
        let optim_unlisted = self.app.settings.optim_unlisted.clone();
        Environment { directory: Some(Arc::new(self.clone())), optim_unlisted, ..Environment::default() }
    }

    pub fn connection(&self, location: &str) -> Result<Item<Connection>> {
        check_is_name(location)?;
        let name = split_location(location).0;
        let connection =
            self.app.store.get::<Connection>(name)?.ok_or_else(|| ApiError::not_found(Connection::KIND, name))?;
        let refused =
            || ApiError::forbidden(format!("{} may not use the connection `{name}`", self.user.name), "ask an admin");
        Some(connection).filter(|connection| connection.is_usable_by(&self.user)).ok_or_else(refused)
    }

    pub fn check_writable(&self, location: &str) -> Result<()> {
        match self.connection(location)? {
            connection if connection.body.read_only => {
                Err(ApiError::forbidden(format!("the connection `{}` is read-only", connection.name), "ask an admin"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the location for this run, with `{run}` replaced.
    pub fn resolve(&self, location: &str) -> String {
        let is_bare = self.creates_archive
            && split_location(location).1.is_empty()
            && self.targets.iter().any(|target| target == location);
        let location = if is_bare { format!("{}/{{run}}", split_location(location).0) } else { location.into() };
        self.run.iter().fold(location, |location, run| location.replace("{run}", run))
    }

    pub fn address(&self, location: &str) -> Result<Address> {
        let connection = self.connection(location)?;
        if self.targets.iter().any(|target| target == location) {
            self.check_writable(location)?;
        }
        if let Some(region) = &connection.body.region {
            for target in self.targets.iter().filter_map(|target| self.connection(target).ok()) {
                if !target.body.region.as_ref().is_some_and(|target_region| target_region.eq_ignore_ascii_case(region))
                {
                    let message = format!(
                        "data of `{}` must stay in the region {region}, and `{}` is not in it",
                        connection.name, target.name
                    );
                    return Err(ApiError::forbidden(message, "choose a target in that region"));
                }
            }
        }
        let properties = self.app.vault.unseal(&connection.body.sealed_properties)?;
        Address::of(&connection.name, &properties, &self.app.settings)?
            .inside(split_location(&self.resolve(location)).1)
    }
}

/// Rejects a URL or a file path. The error does not quote it, because it may contain a password.
pub fn check_is_name(location: &str) -> Result<()> {
    if location.contains([':', '\\']) || location.starts_with(['/', '.', '~']) || location.contains("password=") {
        let help = "write the name of a connection, or NAME/PATH for a place in one that holds files";
        return Err(ApiError::bad_request("the server takes no URL or path here", help));
    }
    Ok(())
}

impl ConnectionDirectory for UserScope {
    fn look_up(&self, name: &str) -> Result<(String, Environment), Error> {
        self.address(name)
            .map(Address::into_parts)
            .map_err(|error| Error::from(error).of_kind(ErrorKind::MissingConnection))
    }
}
