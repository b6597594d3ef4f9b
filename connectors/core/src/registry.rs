//! Registers connectors, and finds the connector for a URL or a path.

use std::path::Path;

use crate::{ConnectionType, Endpoint, Environment, Error, Result};

/// A connector's declaration. The flow's keys, its JSON Schema and the server's connection forms are made from it.
pub struct Connector {
    /// The names of the systems that the connector supports, for messages.
    pub title: &'static str,
    pub schemes: &'static [&'static str],
    /// The file extensions that select this connector for a path that has no scheme.
    pub extensions: &'static [&'static str],
    /// Whether the connector's URLs name database servers, and so cannot reach local files.
    pub is_server: bool,
    pub options: &'static [ConnectorOption],
    pub connection_types: &'static [ConnectionType],
    pub dump: Option<&'static crate::dump::DumpDialect>,
    /// Checks a URL, without connecting.
    pub parse: fn(&str, &Environment) -> Result<Box<dyn Endpoint>>,
}

inventory::collect!(Connector);

/// A key of a flow's `source` or `target` that only some connectors accept.
pub struct ConnectorOption {
    pub name: &'static str,
    pub sides: &'static [Side],
    pub accepts: OptionValueKind,
    pub summary: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source,
    Target,
}

#[derive(Clone, Copy)]
pub enum OptionValueKind {
    Text,
    List,
    /// One of these words, ignoring case.
    Choice(&'static [&'static str]),
}

impl ConnectorOption {
    pub const fn of_source(name: &'static str, accepts: OptionValueKind, summary: &'static str) -> Self {
        Self { name, sides: &[Side::Source], accepts, summary }
    }

    pub const fn of_target(name: &'static str, accepts: OptionValueKind, summary: &'static str) -> Self {
        Self { name, sides: &[Side::Target], accepts, summary }
    }
}

impl Connector {
    /// The default values. A declaration can end in `..Connector::SERVER`.
    pub const SERVER: Self = Self {
        title: "",
        schemes: &[],
        extensions: &[],
        is_server: true,
        options: &[],
        connection_types: &[],
        dump: None,
        parse: |_, _| Err(Error::internal("the connector has no `parse`")),
    };

    /// All the connectors that are linked into this program, in the order of their titles.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>().collect();
        all.sort_by_key(|connector| connector.title.to_lowercase());
        all
    }

    pub fn of_scheme(scheme: &str) -> Option<&'static Self> {
        Self::all().into_iter().find(|connector| contains(connector.schemes, scheme))
    }

    /// Returns the options of all connectors for one side of a flow, without duplicate names.
    pub fn options_for(side: Side) -> Vec<&'static ConnectorOption> {
        let mut names = std::collections::HashSet::new();
        let options = Self::all().into_iter().flat_map(|connector| connector.options);
        options.filter(|option| option.sides.contains(&side) && names.insert(option.name)).collect()
    }

    /// Parses a URL, a path or the name of a connection.
    pub fn resolve(url: &str, environment: &Environment) -> Result<(&'static Self, Box<dyn Endpoint>)> {
        const HELP: &str =
            "write a URL such as postgres://user@host/database, s3://bucket/folder or sqlite:file.db, or a path";
        if let Some(directory) = &environment.directory {
            let (url, environment) = directory.look_up(url)?;
            return Self::resolve(&url, &environment);
        }
        let is_scheme = |start: &&str| start.len() > 1 && start.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let scheme = url.split_once(':').map(|(start, _)| start).filter(is_scheme);
        if scheme.is_none() && may_hold_password(url) {
            return Err(Error::new("this is neither a URL nor a path", HELP));
        }
        let extension = Path::new(url).extension().unwrap_or_default().to_string_lossy();
        let claims_path = |connector: &&Self| scheme.is_none() && contains(connector.extensions, &extension);
        let scheme = scheme.unwrap_or("file");
        let connector = (Self::all().into_iter().find(claims_path).or_else(|| Self::of_scheme(scheme)))
            .ok_or_else(|| Error::new(format!("there is no connector for `{scheme}:`"), HELP))?;
        Ok((connector, (connector.parse)(url, environment)?))
    }

    /// Checks an option's values against its declaration, and passes them to one of this connector's endpoints.
    pub fn set(&self, endpoint: &mut dyn Endpoint, key: &str, values: &[String]) -> Result<()> {
        let find = |connector: &Self| connector.options.iter().find(|option| option.name == key);
        let Some(option) = find(self) else {
            let owners = Self::all().into_iter().filter(|connector| find(connector).is_some());
            let owners: Vec<_> = owners.map(|connector| connector.title).collect();
            return Err(Error::new(format!("`{key}` is for {}", owners.join(" and ")), "remove it"));
        };
        match (option.accepts, values) {
            (OptionValueKind::List, _) | (OptionValueKind::Text, [_]) => endpoint.set(key, values),
            (OptionValueKind::Choice(words), [word]) => endpoint.set(key, &[choose(key, word, words)?.into()]),
            _ => Err(Error::new(format!("`{key}` cannot be `{}`", values.join(", ")), "write one value")),
        }
    }
}

impl dyn Endpoint {
    pub fn parse(url: &str, environment: &Environment) -> Result<Box<Self>> {
        Ok(Connector::resolve(url, environment)?.1)
    }
}

fn contains(names: &[&str], name: &str) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// If a mistyped URL or a libpq keyword string were treated as a path, messages would show its password.
fn may_hold_password(text: &str) -> bool {
    let has_login =
        text.split_once('@').is_some_and(|(login, _)| login.get(2..).is_some_and(|rest| rest.contains(':')));
    has_login || ["://", "password=", "dbname="].iter().any(|part| text.contains(part))
}

/// Returns the entry of `words` that equals `given`, ignoring case.
pub(crate) fn choose(key: &str, given: &str, words: &[&'static str]) -> Result<&'static str> {
    let matched = words.iter().copied().find(|word| word.eq_ignore_ascii_case(given));
    matched
        .ok_or_else(|| Error::new(format!("`{key}` cannot be `{given}`"), format!("use one of {}", words.join(", "))))
}
