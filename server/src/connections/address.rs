//! Converts the properties of an Optim connection profile to a URL.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use veilflow_engine::{Environment, Error};

use super::Properties;
use crate::Settings;
use crate::reply::{ApiError, Result};

/// The properties that the API may return. Any other property is treated as a secret.
const PUBLIC_PROPERTIES: &str = "type host port database username ssl ssl_certificate ssl_certificate_validation \
    description path file_type bucket container region endpoint auth_method auth_database keyspace schema warehouse \
    role account_name server driver authentication_method tenant_id client_id storage_account_url";

/// Each entry has a connection type, its default driver, and the driver's keywords for the host, port and database.
const ODBC: [(&str, &str, [&str; 3]); 7] = [
    ("db2", "IBM DB2 ODBC DRIVER", ["Hostname", "Port", "Database"]),
    ("db2zos", "IBM DB2 ODBC DRIVER", ["Hostname", "Port", "Database"]),
    ("db2i", "IBM i Access ODBC Driver", ["System", "", "Database"]),
    ("informix", "IBM INFORMIX ODBC DRIVER", ["Host", "Service", "Database"]),
    ("netezza", "NetezzaSQL", ["Servername", "Port", "Database"]),
    ("sybase", "Adaptive Server Enterprise", ["Server", "Port", "Database"]),
    ("teradata", "Teradata", ["DBCName", "TDMSTPortNumber", "DefaultDatabase"]),
];

/// A cloud storage provider: its connection type, its URL scheme, the property that names the bucket, the credential
/// properties (at least one is required), and the environment variable for each property.
type Cloud =
    (&'static str, &'static str, &'static str, &'static [&'static str], &'static [(&'static str, &'static str)]);
const CLOUDS: [Cloud; 3] = [
    (
        "amazons3",
        "s3",
        "bucket",
        &["access_key"],
        &[
            ("access_key", "AWS_ACCESS_KEY_ID"),
            ("secret_key", "AWS_SECRET_ACCESS_KEY"),
            ("session_token", "AWS_SESSION_TOKEN"),
            ("region", "AWS_REGION"),
            ("endpoint", "AWS_ENDPOINT_URL"),
        ],
    ),
    (
        "azureblobstorage",
        "az",
        "container",
        &["connection_string", "client_secret"],
        &[
            ("connection_string", "AZURE_STORAGE_CONNECTION_STRING"),
            ("account_name", "AZURE_STORAGE_ACCOUNT"),
            ("storage_account_url", "AZURE_STORAGE_ENDPOINT"),
            ("tenant_id", "AZURE_TENANT_ID"),
            ("client_id", "AZURE_CLIENT_ID"),
            ("client_secret", "AZURE_CLIENT_SECRET"),
        ],
    ),
    ("gcs", "gs", "bucket", &["service_account_key"], &[("service_account_key", "GOOGLE_SERVICE_ACCOUNT_KEY")]),
];

pub fn is_secret(property: &str) -> bool {
    !PUBLIC_PROPERTIES.split_whitespace().any(|public| public == property)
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

struct ProfileProperties<'a>(&'a Properties);

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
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

impl ProfileProperties<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name)
            .ok_or_else(|| ApiError::bad_request(format!("the connection has no `{name}`"), "add it to its properties"))
    }

    fn flag(&self, name: &str, default_value: bool) -> Result<bool> {
        let invalid = |_| ApiError::bad_request(format!("`{name}` is neither true nor false"), "write one of those");
        self.get(name).map_or(Ok(default_value), |text| text.to_lowercase().parse().map_err(invalid))
    }

    /// Writes the CA certificate to a file, because drivers take a path, and returns that path.
    fn certificate(&self, settings: &Settings) -> Result<Option<String>> {
        let Some(text) = self.get("ssl_certificate") else { return Ok(None) };
        let pem = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_else(|_| text.into());
        let path = settings.data.join(format!("authority-{}.pem", &blake3::hash(&pem).to_hex()[..16]));
        if std::fs::read(&path).ok().as_ref() != Some(&pem) {
            std::fs::write(&path, pem).map_err(|cause| Error::io("store the certificate", &cause))?;
        }
        Ok(Some(path.display().to_string()))
    }

    fn url(&self, kind: &str, settings: &Settings) -> Result<String> {
        let has_tls = self.flag("ssl", false)?;
        let verifies = self.flag("ssl_certificate_validation", true)?;
        let ca_file = self.certificate(settings)?.filter(|_| has_tls && verifies);
        let tls = |word: &'static str| has_tls.then_some(word);
        let ca_file = ca_file.as_deref();
        let skips_verification = tls("true").filter(|_| !verifies);
        let (scheme, options) = match kind {
            "postgresql" | "postgres" => (
                "postgres",
                vec![
                    ("sslmode", tls(if verifies { "verify-full" } else { "require" })),
                    ("sslrootcert", ca_file.or(tls("system").filter(|_| verifies))),
                ],
            ),
            "mysql" | "mariadb" => (
                kind,
                vec![("ssl-mode", tls(if verifies { "verify_identity" } else { "required" })), ("ssl-ca", ca_file)],
            ),
            "sqlserver" => (
                kind,
                vec![
                    ("encrypt", Some("false").filter(|_| self.get("ssl").is_some() && !has_tls)),
                    ("ca", ca_file),
                    ("trust_server_certificate", Some("true").filter(|_| !verifies)),
                ],
            ),
            "oracle" => (kind, vec![("tls", tls("true")), ("schema", self.get("schema"))]),
            "mongodb" => (
                kind,
                vec![
                    ("tls", tls("true")),
                    ("tlsCAFile", ca_file),
                    ("tlsInsecure", skips_verification),
                    ("authSource", self.get("auth_database")),
                ],
            ),
            "hive" => (kind, vec![("tls", tls("true")), ("ca", ca_file), ("warehouse", self.get("warehouse"))]),
            "cassandra" | "datastax" => ("cassandra", vec![("tls", tls("true")), ("ca", ca_file)]),
            "snowflake" => (kind, vec![("warehouse", self.get("warehouse")), ("role", self.get("role"))]),
            "trino" => (tls("trino+https").unwrap_or(kind), Vec::new()),
            _ => {
                let help = "use one that docs/server.md lists, such as postgresql, mysql, sqlite, localfs or amazons3";
                return Err(ApiError::bad_request(format!("there is no type of connection `{kind}`"), help));
            }
        };
        let host = self.get("account_name").map_or_else(|| self.required("host"), Ok)?.trim();
        let port =
            self.get("port").map(|text| text.trim().parse::<u16>().map(|number| format!(":{number}"))).transpose();
        let port = port
            .map_err(|_| ApiError::bad_request("the port is no number up to 65535", "correct it, or leave it out"))?
            .unwrap_or_default();
        let host = match host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) if host.chars().all(|character| character.is_alphanumeric() || "-._".contains(character)) => {
                host.into()
            }
            Err(_) => {
                return Err(ApiError::bad_request(
                    "the host is no name or address",
                    "write it alone, with no scheme or port",
                ));
            }
        };
        let password = self.get("password").map(|password| format!(":{}", escaped(password))).unwrap_or_default();
        let login =
            self.get("username").map(|username| format!("{}{password}@", escaped(username))).unwrap_or_default();
        let database = self.get("keyspace").map_or_else(|| self.required("database"), Ok)?;
        let schema = self.get("schema").filter(|_| ["snowflake", "trino"].contains(&kind));
        let path: String =
            [database].into_iter().chain(schema).map(|segment| format!("/{}", escaped(segment))).collect();
        let options = options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", escaped(value?))));
        let query = options.chain(self.get("options").map(String::from)).collect::<Vec<_>>().join("&");
        Ok(format!("{scheme}://{login}{host}{port}{path}{}{query}", if query.is_empty() { "" } else { "?" }))
    }

    fn odbc(&self, driver: &str, [host, port, database]: [&str; 3]) -> Result<String> {
        if self.flag("ssl", false)? && self.get("options").is_none() {
            return Err(ApiError::bad_request(
                "each ODBC driver has its own keywords for TLS",
                "give them in `options`, such as Security=SSL",
            ));
        }
        let server = self.get("server").filter(|_| host != "Server");
        let pairs = [
            (host, Some(self.required("host")?)),
            (port, self.get("port")),
            (database, self.get("database")),
            ("Server", server),
        ];
        let login = [("Uid", self.get("username")), ("Pwd", self.get("password"))];
        let value = |text: &str| {
            if text.contains([';', '{', '}']) { format!("{{{}}}", text.replace('}', "}}")) } else { text.into() }
        };
        let pairs = pairs
            .into_iter()
            .chain(login)
            .filter(|(name, _)| !name.is_empty())
            .filter_map(|(name, text)| Some(format!("{name}={};", value(text?))));
        let driver = self.get("driver").unwrap_or(driver).replace('}', "}}");
        Ok(format!("odbc:Driver={{{driver}}};{}{}", pairs.collect::<String>(), self.get("options").unwrap_or_default()))
    }
}

impl Address {
    pub fn of(name: &str, properties: &Properties, settings: &Settings) -> Result<Self> {
        let profile = ProfileProperties(properties);
        let kind = profile.required("type")?.to_lowercase();
        let local = |path: &str| confined(settings.folders[0].join(path), &settings.folders);
        let mut variables = vec![("archive_key", "VEILFLOW_ARCHIVE_KEY"), ("driver", "VEILFLOW_SNOWFLAKE_DRIVER")];
        let location = if let Some((_, scheme, bucket, credentials, cloud_variables)) =
            CLOUDS.iter().find(|cloud| cloud.0 == kind)
        {
            // Without credentials, the object store's client would fall back to those of the server's machine.
            credentials
                .iter()
                .find_map(|property| profile.get(property))
                .map_or_else(|| profile.required(credentials[0]), Ok)?;
            if profile.get("role_arn").is_some() {
                return Err(ApiError::bad_request("a connection cannot assume a role", "give that role's own keys"));
            }
            variables.extend(*cloud_variables);
            Location::Bucket(format!(
                "{scheme}://{}/{}",
                profile.required(bucket)?,
                profile.get("path").unwrap_or_default().trim_matches('/')
            ))
        } else if let Some((_, driver, keywords)) = ODBC.iter().find(|system| system.0 == kind) {
            Location::Database(profile.odbc(driver, *keywords)?)
        } else {
            match &*kind {
                "localfs" => Location::Folder(local(profile.get("path").unwrap_or(name))?),
                "sqlite" => Location::Database(format!("sqlite:{}", local(profile.required("path")?)?.display())),
                "url" => Location::Database(database_url(profile.required("url")?)?),
                _ => Location::Database(profile.url(&kind, settings)?),
            }
        };
        let variables =
            variables.into_iter().filter_map(|(property, name)| Some((name.into(), profile.get(property)?.into())));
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
fn database_url(url: &str) -> Result<String> {
    const SCHEMES: &str = "postgres postgresql mysql mariadb sqlserver mssql oracle odbc snowflake trino trino+https bigquery hive mongodb mongodb+srv cassandra";
    let is_database = url
        .split_once(':')
        .is_some_and(|(scheme, _)| SCHEMES.split(' ').any(|known| known.eq_ignore_ascii_case(scheme)));
    let refused = || {
        ApiError::bad_request(
            "`url` is not that of a database server",
            "for files, use the type localfs, sqlite, amazons3, azureblobstorage or gcs",
        )
    };
    is_database.then(|| url.into()).ok_or_else(refused)
}
