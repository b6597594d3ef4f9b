//! Named connections. A flow on the server can access data only through them.

mod address;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilflow_engine::connectors::Directory;
use veilflow_engine::{Environment, Error};

pub use address::{Address, is_secret};

use crate::access::User;
use crate::app::App;
use crate::reply::{Fault, Result};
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
    pub fn admits(&self, user: &User) -> bool {
        self.shared || user.is_admin() || self.body.users.contains(&user.id)
    }
}

/// Splits `name` or `name/path` into the connection's name and the path.
pub fn split_place(place: &str) -> (&str, &str) {
    place.split_once('/').unwrap_or((place, ""))
}

/// Resolves locations on behalf of one user, and enforces that user's access to connections.
#[derive(Clone)]
pub struct Reach {
    pub app: Arc<App>,
    pub user: User,
    /// The locations that rows are written to.
    pub targets: Vec<String>,
    /// The text that replaces `{run}` in a path.
    pub run: Option<String>,
    /// Whether the run creates an archive. If so, a target with no path means a new folder in that connection.
    pub archives: bool,
}

impl Reach {
    pub fn new(app: &Arc<App>, user: &User) -> Self {
        Self { app: app.clone(), user: user.clone(), targets: Vec::new(), run: None, archives: false }
    }

    pub fn environment(&self) -> Environment {
        let optim_unlisted = self.app.settings.optim_unlisted.clone();
        Environment { directory: Some(Arc::new(self.clone())), optim_unlisted, ..Environment::default() }
    }

    pub fn connection(&self, place: &str) -> Result<Item<Connection>> {
        check_is_name(place)?;
        let name = split_place(place).0;
        let connection =
            self.app.store.get::<Connection>(name)?.ok_or_else(|| Fault::missing(Connection::KIND, name))?;
        let refused =
            || Fault::forbidden(format!("{} may not use the connection `{name}`", self.user.name), "ask an admin");
        Some(connection).filter(|connection| connection.admits(&self.user)).ok_or_else(refused)
    }

    pub fn check_writable(&self, place: &str) -> Result<()> {
        match self.connection(place)? {
            connection if connection.body.read_only => {
                Err(Fault::forbidden(format!("the connection `{}` is read-only", connection.name), "ask an admin"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the location for this run, with `{run}` replaced.
    pub fn settled(&self, place: &str) -> String {
        let is_bare =
            self.archives && split_place(place).1.is_empty() && self.targets.iter().any(|target| target == place);
        let place = if is_bare { format!("{}/{{run}}", split_place(place).0) } else { place.into() };
        self.run.iter().fold(place, |place, run| place.replace("{run}", run))
    }

    pub fn address(&self, place: &str) -> Result<Address> {
        let connection = self.connection(place)?;
        if self.targets.iter().any(|target| target == place) {
            self.check_writable(place)?;
        }
        if let Some(region) = &connection.body.region {
            for target in self.targets.iter().filter_map(|target| self.connection(target).ok()) {
                if !target.body.region.as_ref().is_some_and(|target_region| target_region.eq_ignore_ascii_case(region))
                {
                    let message = format!(
                        "data of `{}` must stay in the region {region}, and `{}` is not in it",
                        connection.name, target.name
                    );
                    return Err(Fault::forbidden(message, "choose a target in that region"));
                }
            }
        }
        let properties = self.app.vault.unseal(&connection.body.sealed_properties)?;
        Address::of(&connection.name, &properties, &self.app.settings)?.inside(split_place(&self.settled(place)).1)
    }
}

/// Rejects a URL or a file path. The error does not quote it, because it may contain a password.
pub fn check_is_name(place: &str) -> Result<()> {
    if place.contains([':', '\\']) || place.starts_with(['/', '.', '~']) || place.contains("password=") {
        let help = "write the name of a connection, or NAME/PATH for a place in one that holds files";
        return Err(Fault::bad("the server takes no URL or path here", help));
    }
    Ok(())
}

impl Directory for Reach {
    fn look_up(&self, name: &str) -> Result<(String, Environment), Error> {
        Ok(self.address(name)?.into_parts())
    }
}
