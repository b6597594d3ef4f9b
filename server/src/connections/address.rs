//! Converts the properties of an Optim connection profile to a URL.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use veilflow_engine::connectors::Connector;
use veilflow_engine::connectors::connection_type::{ConnectionType, Group, Location as Declared, Profile, Property};
use veilflow_engine::{Environment, Error};

use super::Properties;
use crate::Settings;
use crate::reply::{ApiError, Result};

/// Properties that no connection type declares, and that the API may return. Any other unknown one is a secret.
const PUBLIC_PROPERTIES: &str = "type ssl ssl_certificate ssl_certificate_validation description file_type auth_method \
    authentication_method server";

const BY_URL: ConnectionType = ConnectionType {
    names: &["url"],
    label: "Any database, by URL",
    group: Group::Databases,
    has_tls: false,
    properties: &[&[Property {
        is_required: true,
        ..Property::secret("url", "URL").hint("Such as bigquery://project/dataset.")
    }]],
    locate: database_url,
};

/// The types of all the connectors in this build.
pub fn connection_types() -> impl Iterator<Item = &'static ConnectionType> {
    Connector::all().into_iter().flat_map(|connector| connector.connection_types).chain([&BY_URL])
}

fn declared_properties() -> impl Iterator<Item = &'static Property> {
    connection_types().flat_map(|connection_type| connection_type.properties).copied().flatten()
}

pub fn is_secret(name: &str) -> bool {
    let declarations = declared_properties().filter(|property| property.name == name);
    declarations
        .map(|property| property.is_secret)
        .max()
        .unwrap_or_else(|| !PUBLIC_PROPERTIES.split_whitespace().any(|public| public == name))
}

enum Location {
    Database(String),
    Folder(PathBuf),
    Bucket(String),
}

pub struct Address {
    location: Location,
    variables: HashMap<String, String>,
}

/// Fails unless the path is inside one of the folders after symbolic links are resolved. The path need not exist yet.
fn confined(path: PathBuf, folders: &[PathBuf]) -> Result<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(&path);
    let real = existing
        .canonicalize()
        .ok()
        .zip(path.strip_prefix(existing).ok())
        .map(|(real, rest)| real.iter().chain(rest).collect::<PathBuf>());
    let goes_up = path.components().any(|component| component == Component::ParentDir);
    let outside = || {
        ApiError::forbidden(
            "the path leads out of the allowed folder",
            "name one inside it; the server's `--allow-folder` allows others",
        )
    };
    real.filter(|real| !goes_up && folders.iter().any(|folder| real.starts_with(folder))).ok_or_else(outside)
}

fn flag(profile: &Profile, name: &str, default_value: bool) -> Result<bool> {
    let invalid = |_| ApiError::bad_request(format!("`{name}` is neither true nor false"), "write one of those");
    profile.get(name).map_or(Ok(default_value), |text| text.to_lowercase().parse().map_err(invalid))
}

/// Writes the CA certificate to a file, because drivers take a path, and returns that path.
fn store_certificate(text: &str, settings: &Settings) -> Result<String> {
    let pem = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_else(|_| text.into());
    let path = settings.data.join(format!("authority-{}.pem", &blake3::hash(&pem).to_hex()[..16]));
    if std::fs::read(&path).ok().as_ref() != Some(&pem) {
        std::fs::write(&path, pem).map_err(|cause| Error::io("store the certificate", &cause))?;
    }
    Ok(path.display().to_string())
}

impl Address {
    pub fn of(name: &str, properties: &Properties, settings: &Settings) -> Result<Self> {
        let given = Profile { values: properties, has_tls: false, verifies: true, authority: None };
        let type_name = given.required("type")?.to_lowercase();
        let connection_type =
            connection_types().find(|known| known.names.contains(&type_name.as_str())).ok_or_else(|| {
                let names: Vec<_> = connection_types().map(|known| known.names[0]).collect();
                ApiError::bad_request(
                    format!("this build has no type of connection `{type_name}`"),
                    format!("use one of {}", names.join(", ")),
                )
            })?;
        let has_tls = flag(&given, "ssl", false)?;
        let verifies = flag(&given, "ssl_certificate_validation", true)?;
        let certificate = given.get("ssl_certificate").filter(|_| connection_type.has_tls && has_tls && verifies);
        let authority = certificate.map(|text| store_certificate(text, settings)).transpose()?;
        let profile = Profile { has_tls, verifies, authority: authority.as_deref(), ..given };
        let local = |path: &str| confined(settings.folders[0].join(path), &settings.folders);
        let location = match (connection_type.locate)(&profile)? {
            Declared::Server(url) => Location::Database(url),
            Declared::DatabaseFile { scheme, path } => {
                Location::Database(format!("{scheme}:{}", local(&path)?.display()))
            }
            Declared::Folder(path) => Location::Folder(local(path.as_deref().unwrap_or(name))?),
            Declared::Bucket(url) => Location::Bucket(url),
        };
        // A connection by URL takes the variables of any connector, such as the path of a driver.
        let candidates: Vec<&Property> = match connection_type.names == BY_URL.names {
            true => declared_properties().collect(),
            false => connection_type.properties.iter().copied().flatten().collect(),
        };
        let variables = candidates
            .into_iter()
            .filter_map(|property| Some((property.variable?.into(), profile.get(property.name)?.into())));
        Ok(Self { location, variables: variables.collect() })
    }

    pub fn inside(self, path: &str) -> Result<Self> {
        let stays_inside = Path::new(path).components().all(|component| matches!(component, Component::Normal(_)))
            && !path.contains(['?', '#', '\0']);
        let location = match self.location {
            location if path.is_empty() => location,
            _ if !stays_inside => {
                return Err(ApiError::forbidden(
                    "the path leads out of its connection",
                    "write NAME/FOLDER, with no `..`",
                ));
            }
            Location::Folder(folder) => Location::Folder(confined(folder.join(path), &[folder])?),
            Location::Bucket(url) => Location::Bucket(format!("{}/{path}", url.trim_end_matches('/'))),
            Location::Database(_) => {
                return Err(ApiError::bad_request(
                    "this connection is a database, and has no paths",
                    "write its name alone",
                ));
            }
        };
        Ok(Self { location, ..self })
    }

    pub fn holds_files(&self) -> bool {
        !matches!(self.location, Location::Database(_))
    }

    /// The folder on the server, if it is one.
    pub fn folder(&self) -> Option<&Path> {
        if let Location::Folder(path) = &self.location { Some(path) } else { None }
    }

    pub fn into_parts(self) -> (String, Environment) {
        let url = match self.location {
            Location::Database(url) | Location::Bucket(url) => url,
            Location::Folder(path) => path.display().to_string(),
        };
        (url, Environment { variables: self.variables, ..Environment::default() })
    }
}

/// Accepts only database URLs. Files must use the dedicated connection types, which enforce the allowed folders and
/// require credentials.
fn database_url(profile: &Profile) -> std::result::Result<Declared, Error> {
    let url = profile.required("url")?;
    if !url
        .split_once(':')
        .and_then(|(scheme, _)| Connector::of_scheme(scheme))
        .is_some_and(|connector| connector.is_server)
    {
        let help = "for files, use the type localfs, sqlite, amazons3, azureblobstorage or gcs";
        return Err(Error::new("`url` is not that of a database server", help));
    }
    Ok(Declared::Server(url.into()))
}
