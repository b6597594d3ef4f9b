//! Finds the connector for a URL or path.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Budget, Error, Result, Source, Target};

/// All that a flow may learn of the world around it. The caller decides what goes in.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    /// The URLs of the connections that an Optim flow names.
    pub connections: HashMap<String, String>,
    /// The `unlisted` of an Optim flow, which has no place for it.
    pub optim_unlisted: Option<String>,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// Whether `-` may stand for the process's standard input and output.
    pub has_standard_streams: bool,
    /// If set, a flow has names from it in place of URLs and paths, and can reach nothing else.
    pub directory: Option<Arc<dyn Directory>>,
}

pub trait Directory: Send + Sync {
    /// The URL that a name stands for, with the environment that has its credentials.
    fn look_up(&self, name: &str) -> Result<(String, Environment)>;
}

impl Environment {
    /// The variables of this process.
    pub fn of_process(folder: impl Into<PathBuf>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let variables = std::env::vars_os().filter_map(text).collect();
        Self { variables, folder: folder.into(), has_standard_streams: true, ..Self::default() }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The path in `path`, `scheme:path` or `scheme://path`.
    pub(crate) fn path(&self, url: &str, scheme: &str) -> Result<PathBuf> {
        let after_scheme = url.split_once(':').filter(|(start, _)| start.eq_ignore_ascii_case(scheme));
        match after_scheme.map_or(url, |(_, rest)| rest.strip_prefix("//").unwrap_or(rest)) {
            "" => Err(Error::new("the path is empty", "name a file or a folder")),
            path if path.starts_with("~/") => {
                Err(Error::new("`~` is the shell's, and means nothing here", "write ${HOME} in its place"))
            }
            path => Ok(self.folder.join(path)),
        }
    }
}

/// A database or folder that has been named but not yet opened. It displays without secrets.
#[async_trait]
pub trait Endpoint: fmt::Display + Send + Sync {
    /// Takes one of the flow's keys that only some connectors have.
    fn set(&mut self, key: &str, _values: &[String]) -> Result<()> {
        Err(not_for_this(key))
    }

    /// Whether rows that are written to it go to standard output.
    fn is_standard_stream(&self) -> bool {
        false
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>>;
    async fn join_source(&self, _snapshot_handle: &str, budget: Budget) -> Result<Arc<dyn Source>> {
        self.open_source(budget).await
    }
    /// Writes nothing.
    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>>;

    /// `task` names what it makes in the source.
    async fn open_log(&self, _task: &str) -> Result<Box<dyn crate::ChangeLog>> {
        Err(has_no_log(self))
    }

    /// Makes it, empty, if it is a file that is not there yet.
    fn make(&self) -> Result<()> {
        Ok(())
    }

    async fn open_editor(&self) -> Result<Box<dyn crate::Editor>> {
        Err(Error::new(format!("the rows of {self} cannot be changed in place"), "that needs an SQL database"))
    }
}

pub(crate) fn has_no_log(source: impl fmt::Display) -> Error {
    Error::new(format!("the changes of {source} cannot be followed"), "that needs PostgreSQL, MySQL or MariaDB")
}

pub(crate) fn not_for_this(key: &str) -> Error {
    let purpose = match key {
        "invalid_dates" => "MySQL and MariaDB",
        "fine_times" => "MongoDB and Cassandra",
        "encrypt" => "folders of Parquet files",
        "snapshot" => "MongoDB",
        _ => "files, and this is a database",
    };
    Error::new(format!("`{key}` is for {purpose}"), "remove it")
}

/// For a connector that this build was made without.
#[cfg(not(all(feature = "odbc", feature = "connectorx")))]
pub(crate) fn left_out(systems: &str, feature: &str) -> Error {
    Error::new(
        format!("this build has no connector for {systems}"),
        format!("build Veilflow with `--features {feature}`"),
    )
}

/// The one of `words` that is given, in any case.
pub(crate) fn choose(key: &str, given: &str, words: &[&'static str]) -> Result<&'static str> {
    let found = words.iter().copied().find(|word| word.eq_ignore_ascii_case(given));
    found.ok_or_else(|| Error::new(format!("`{key}` cannot be `{given}`"), format!("use one of {}", words.join(", "))))
}

pub(crate) struct Connector {
    pub schemes: &'static [&'static str],
    /// The endings by which it claims a path that has no scheme.
    pub extensions: &'static [&'static str],
    pub parse: fn(&str, &Environment) -> Result<Box<dyn Endpoint>>,
}

const CONNECTORS: &[&Connector] = &[
    &crate::cassandra::CONNECTOR,
    &crate::files::CONNECTOR,
    &crate::hive::CONNECTOR,
    &crate::mongodb::CONNECTOR,
    &crate::mysql::CONNECTOR,
    &crate::odbc::CONNECTOR,
    &crate::oracle::CONNECTOR,
    &crate::postgres::CONNECTOR,
    &crate::snowflake::CONNECTOR,
    &crate::sqlite::CONNECTOR,
    &crate::sqlserver::CONNECTOR,
    &crate::warehouses::CONNECTOR,
];

impl dyn Endpoint {
    pub fn parse(url: &str, environment: &Environment) -> Result<Box<Self>> {
        const FORMS: &str =
            "write a URL such as postgres://user@host/database, s3://bucket/folder or sqlite:file.db, or a path";
        if let Some(directory) = &environment.directory {
            let (url, environment) = directory.look_up(url)?;
            return Self::parse(&url, &environment);
        }
        let claims = |names: &[&str], name: &str| names.iter().any(|claimed| claimed.eq_ignore_ascii_case(name));
        let is_scheme = |start: &&str| start.len() > 1 && start.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let connector = match url.split_once(':').map(|(start, _)| start).filter(is_scheme) {
            Some(scheme) => CONNECTORS
                .iter()
                .find(|connector| claims(connector.schemes, scheme))
                .ok_or_else(|| Error::new(format!("there is no connector for `{scheme}:`"), FORMS))?,
            // Taking a mistyped URL or a libpq keyword string for a folder would show its password.
            None if url.contains("://")
                || url
                    .split_once('@')
                    .is_some_and(|(login, _)| login.get(2..).is_some_and(|rest| rest.contains(':')))
                || url.contains("password=")
                || url.contains("dbname=") =>
            {
                return Err(Error::new("this is neither a URL nor a path", FORMS));
            }
            None => {
                let extension = Path::new(url).extension().unwrap_or_default().to_string_lossy();
                let claimed = CONNECTORS.iter().find(|connector| claims(connector.extensions, &extension));
                claimed.unwrap_or(&&crate::files::CONNECTOR)
            }
        };
        (connector.parse)(url, environment)
    }
}
