//! Describes the connections that the server stores: the fields of their forms, and how the values become a URL.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::{Error, Result};

/// A `type` of connection profile. The names of the types and of their properties are IBM Optim's.
#[derive(Serialize)]
pub struct ConnectionType {
    /// The accepted names. The first is the canonical one.
    pub names: &'static [&'static str],
    pub label: &'static str,
    pub group: Group,
    /// Whether the form offers the properties `ssl`, `ssl_certificate_validation` and `ssl_certificate`.
    pub has_tls: bool,
    /// Several lists, so that types can share some. The form shows them in order.
    pub properties: &'static [&'static [Property]],
    #[serde(skip)]
    pub locate: fn(&Profile) -> Result<Location>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Databases,
    Files,
    Odbc,
}

/// Paths are as the user wrote them. The server confines them to its allowed folders.
pub enum Location {
    Server(String),
    DatabaseFile { scheme: &'static str, path: String },
    Folder(Option<String>),
    Bucket(String),
}

#[derive(Clone, Copy, Serialize)]
pub struct Property {
    pub name: &'static str,
    pub label: &'static str,
    pub hint: Option<&'static str>,
    pub example: Option<&'static str>,
    pub is_required: bool,
    pub is_secret: bool,
    pub is_long: bool,
    pub is_advanced: bool,
    /// The variable of the [`crate::Environment`] through which the connector receives the value.
    #[serde(skip)]
    pub variable: Option<&'static str>,
}

pub const HOST: Property = Property::required("host", "Host");
pub const DATABASE: Property = Property::required("database", "Database");
pub const SCHEMA: Property = Property::optional("schema", "Schema");
pub const LOGIN: &[Property] = &[
    Property::optional("username", "User name"),
    Property::secret("password", "Password"),
    Property::secret("options", "Further options")
        .advanced()
        .hint("These options are added to the URL or the ODBC string."),
];

impl Property {
    pub const fn optional(name: &'static str, label: &'static str) -> Self {
        Self {
            name,
            label,
            hint: None,
            example: None,
            is_required: false,
            is_secret: false,
            is_long: false,
            is_advanced: false,
            variable: None,
        }
    }

    pub const fn required(name: &'static str, label: &'static str) -> Self {
        Self { is_required: true, ..Self::optional(name, label) }
    }

    pub const fn secret(name: &'static str, label: &'static str) -> Self {
        Self { is_secret: true, ..Self::optional(name, label) }
    }

    pub const fn port(default: &'static str) -> Self {
        Self { example: Some(default), ..Self::optional("port", "Port") }
    }

    pub const fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub const fn advanced(self) -> Self {
        Self { is_advanced: true, ..self }
    }

    pub const fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }
}

impl ConnectionType {
    /// A database server that can be reached with TLS.
    pub const fn server(
        names: &'static [&'static str],
        label: &'static str,
        properties: &'static [&'static [Property]],
        locate: fn(&Profile) -> Result<Location>,
    ) -> Self {
        Self { names, label, group: Group::Databases, has_tls: true, properties, locate }
    }
}

/// The values of one stored connection.
pub struct Profile<'a> {
    pub values: &'a BTreeMap<String, String>,
    pub has_tls: bool,
    /// Whether the server's certificate is checked, if there is TLS.
    pub verifies: bool,
    /// The path of a file that holds the certificate authority.
    pub authority: Option<&'a str>,
}

impl Profile<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::new(format!("the connection has no `{name}`"), "add it to its properties"))
    }

    /// Returns `value` only if TLS is on, for a URL option that requires TLS.
    pub fn if_tls(&self, value: &'static str) -> Option<&str> {
        self.has_tls.then_some(value)
    }

    /// The URL of a server. `schema` follows the database in its path.
    pub fn url(&self, scheme: &str, schema: Option<&str>, options: &[(&str, Option<&str>)]) -> Result<Location> {
        let escape = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let host = self.get("account_name").map_or_else(|| self.required("host"), Ok)?.trim();
        let port = self.get("port").map(|text| text.trim().parse::<u16>()).transpose();
        let port =
            port.map_err(|_| Error::new("the port is not a number up to 65535", "correct it, or leave it out"))?;
        let port = port.map(|number| format!(":{number}")).unwrap_or_default();
        let host = match host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) if host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)) => host.into(),
            Err(_) => {
                return Err(Error::new(
                    "the host is not a valid name or IP address",
                    "write only the host, with no scheme or port",
                ));
            }
        };
        let password = self.get("password").map(|password| format!(":{}", escape(password))).unwrap_or_default();
        let login = self.get("username").map(|user| format!("{}{password}@", escape(user))).unwrap_or_default();
        let database = self.get("keyspace").map_or_else(|| self.required("database"), Ok)?;
        let path: String = [database].into_iter().chain(schema).map(|part| format!("/{}", escape(part))).collect();
        let options = options.iter().filter_map(|&(name, value)| Some(format!("{name}={}", escape(value?))));
        let query = options.chain(self.get("options").map(String::from)).collect::<Vec<_>>().join("&");
        let separator = if query.is_empty() { "" } else { "?" };
        Ok(Location::Server(format!("{scheme}://{login}{host}{port}{path}{separator}{query}")))
    }
}
