//! A source or target that a flow has named, and the environment in which names are resolved.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Budget, Error, ErrorKind, Result, Source, Target};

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
    pub fn path(&self, url: &str, scheme: &str) -> Result<PathBuf> {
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
    /// Sets one of the options that its [`crate::Connector`] declares. Unless that takes a list, there is one value.
    fn set(&mut self, key: &str, _values: &[String]) -> Result<()> {
        Err(Error::internal(format_args!("the option `{key}` is declared, and never read")))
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
        let message = format!("the rows of {self} cannot be changed in place");
        Err(Error::new(message, "that needs an SQL database").of_kind(ErrorKind::Unsupported))
    }
}

pub fn has_no_log(source: impl fmt::Display) -> Error {
    Error::new(format!("the changes of {source} cannot be followed"), "that needs PostgreSQL, MySQL or MariaDB")
}
