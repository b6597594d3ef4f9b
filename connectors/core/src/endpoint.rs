//! Defines a source or target that a flow names, and the environment in which such names are resolved.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Budget, Error, ErrorKind, Result, Source, Target};

/// Everything outside a flow that the flow may use. The caller decides what it contains.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    /// The URLs of the connections that an Optim flow names.
    pub connections: HashMap<String, String>,
    /// The `unlisted` setting for an Optim flow, whose format has no such key.
    pub optim_unlisted: Option<String>,
    /// The folder that relative paths are resolved against.
    pub folder: PathBuf,
    /// Whether `-` may stand for the process's standard input and output.
    pub has_standard_streams: bool,
    /// If set, a flow must use names from this directory instead of URLs and paths, and can reach nothing else.
    pub directory: Option<Arc<dyn ConnectionDirectory>>,
}

pub trait ConnectionDirectory: Send + Sync {
    /// Returns the URL of a named connection, and the environment that has its credentials.
    fn look_up(&self, name: &str) -> Result<(String, Environment)>;
}

impl Environment {
    /// Creates an environment with the variables of this process.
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

    /// Extracts the path from `path`, `scheme:path` or `scheme://path`, and resolves it against the folder.
    pub fn path(&self, url: &str, scheme: &str) -> Result<PathBuf> {
        let after_scheme = url.split_once(':').filter(|(start, _)| start.eq_ignore_ascii_case(scheme));
        match after_scheme.map_or(url, |(_, rest)| rest.strip_prefix("//").unwrap_or(rest)) {
            "" => Err(Error::new("the path is empty", "name a file or a folder")),
            path if path.starts_with("~/") => {
                Err(Error::new("`~` is not expanded in this path", "write ${HOME} instead"))
            }
            path => Ok(self.folder.join(path)),
        }
    }
}

/// A database or folder that has been named but not yet opened. It is displayed without secrets.
#[async_trait]
pub trait Endpoint: fmt::Display + Send + Sync {
    /// Sets an option that the [`crate::Connector`] declares. There is exactly one value, unless the option is a list.
    fn set(&mut self, key: &str, _values: &[String]) -> Result<()> {
        Err(Error::internal(format_args!("the option `{key}` is declared, and never read")))
    }

    /// Whether rows that are written to this endpoint go to standard output.
    fn is_standard_stream(&self) -> bool {
        false
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>>;
    async fn join_source(&self, _snapshot_handle: &str, budget: Budget) -> Result<Arc<dyn Source>> {
        self.open_source(budget).await
    }
    /// Opens the target without writing to it.
    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>>;

    /// `task` is the name for the objects that the change log creates in the source.
    async fn open_log(&self, _task: &str) -> Result<Box<dyn crate::ChangeLog>> {
        Err(change_log_unsupported(self))
    }

    /// Creates an empty database, if the endpoint is a file that does not exist yet.
    fn create_if_missing(&self) -> Result<()> {
        Ok(())
    }

    async fn open_editor(&self) -> Result<Box<dyn crate::Editor>> {
        let message = format!("the rows of {self} cannot be changed in place");
        Err(Error::new(message, "use an SQL database").of_kind(ErrorKind::Unsupported))
    }
}

pub fn change_log_unsupported(source: impl fmt::Display) -> Error {
    Error::new(format!("the changes of {source} cannot be followed"), "use a PostgreSQL, MySQL or MariaDB source")
}
