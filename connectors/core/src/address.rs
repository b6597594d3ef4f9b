//! Parses a server's URL.

use std::collections::HashMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Error, Outage, Result};

/// A parsed URL. It is displayed without its password and options.
#[derive(Clone)]
pub struct Address {
    pub scheme: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    /// The path, without its leading slash.
    pub path: String,
    options: HashMap<String, String>,
}

impl Address {
    /// `example` is a sample URL for error messages. `known_options` lists the allowed options, where a trailing `*`
    /// matches any suffix.
    pub fn parse(url: &str, example: &str, default_port: u16, known_options: &[&str]) -> Result<Self> {
        let malformed = || {
            let help = format!("write {example}, with `%` escapes for any of `@ : / ? # %` in the password");
            Error::new("the URL is not well formed", help)
        };
        let url = url::Url::parse(url).map_err(|_| malformed())?;
        // If a password has one of those characters unescaped, the rest of it would be shown as the host or the path.
        if url.fragment().is_some() || url.username().is_empty() && url[url::Position::BeforePath..].contains('@') {
            return Err(malformed());
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options: HashMap<String, String> = url.query_pairs().into_owned().collect();
        let is_known = |name: &str| {
            known_options
                .iter()
                .any(|pattern| pattern.strip_suffix('*').map_or(*pattern == name, |prefix| name.starts_with(prefix)))
        };
        if let Some(unknown) = options.keys().find(|name| !is_known(name)) {
            let help =
                if known_options.is_empty() { "remove it".into() } else { format!("use {}", known_options.join(", ")) };
            return Err(Error::new(format!("the URL's option `{unknown}` is not known"), help));
        }
        Ok(Self {
            scheme: url.scheme().into(),
            host: url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            user: decode(url.username()),
            password: url.password().map(decode),
            path: decode(url.path().trim_matches('/')),
            options,
        })
    }

    /// Fails if the path is empty. `what` says what the path should name, such as `database`.
    pub fn with_path(self, what: &str) -> Result<Self> {
        match self.path.is_empty() {
            true => {
                Err(Error::new(format!("the URL names no {what}"), format!("end it with /{}", what.to_uppercase())))
            }
            false => Ok(self),
        }
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn options(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options.iter()
    }

    /// Returns an option whose value must be one of `words`, ignoring case. The first word is the default.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        self.option(name).map_or(Ok(words[0]), |given| crate::registry::choose(name, given, words))
    }

    pub fn without_password(&self, text: impl fmt::Display) -> String {
        self.password
            .iter()
            .filter(|password| !password.is_empty())
            .fold(text.to_string(), |text, secret| text.replace(secret, "***"))
    }

    pub fn unreachable(&self, cause: impl fmt::Display) -> Error {
        let cause = self.without_password(cause);
        let help = "check the host, the port, the user and the password, and that the server is up";
        Error::new(format!("cannot connect to {self}: {cause}"), help).transient().outage(Outage::Unreachable)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let at = if self.user.is_empty() { "" } else { "@" };
        write!(f, "{}://{}{at}{}:{}/{}", self.scheme, self.user, self.host, self.port, self.path)
    }
}
