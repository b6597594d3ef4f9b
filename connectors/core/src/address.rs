//! The parts of a server's URL.

use std::collections::HashMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Error, Outage, Result};

/// It displays without its password and its options.
#[derive(Clone)]
pub struct Address {
    pub scheme: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    /// Without its first slash.
    pub path: String,
    options: HashMap<String, String>,
}

impl Address {
    /// `form` is an example for messages, and `known` has the options, of which one that ends in `*` is a prefix.
    pub fn parse(url: &str, form: &str, usual_port: u16, known: &[&str]) -> Result<Self> {
        let malformed = || {
            let help = format!("write {form}, with `%` escapes for any of `@ : / ? # %` in the password");
            Error::new("the URL is not well formed", help)
        };
        let url = url::Url::parse(url).map_err(|_| malformed())?;
        // What is left of a password that has one of those characters would be shown as the host or the path.
        if url.fragment().is_some() || url.username().is_empty() && url[url::Position::BeforePath..].contains('@') {
            return Err(malformed());
        }
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options: HashMap<String, String> = url.query_pairs().into_owned().collect();
        let is_known = |name: &str| {
            known
                .iter()
                .any(|pattern| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start)))
        };
        if let Some(unknown) = options.keys().find(|name| !is_known(name)) {
            let help = if known.is_empty() { "remove it".into() } else { format!("use {}", known.join(", ")) };
            return Err(Error::new(format!("the URL's option `{unknown}` is not known"), help));
        }
        Ok(Self {
            scheme: url.scheme().into(),
            host: url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(usual_port),
            user: plain(url.username()),
            password: url.password().map(plain),
            path: plain(url.path().trim_matches('/')),
            options,
        })
    }

    /// Fails unless the path names a `what`.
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

    /// An option that is one of some words, in any case. The first of them is its default.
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
