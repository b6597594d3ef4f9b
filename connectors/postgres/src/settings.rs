//! Resolves connection settings as libpq does: from the URL, then `PG*` variables, then `.pgpass`.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use veilflow_connectors::{Environment, Error, Result};

/// Each URL parameter, and the environment variable that supplies its default.
const PARAMETERS: [(&str, &str); 16] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

const CHOICES: [(&str, &[&str]); 3] = [
    ("sslmode", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    ("channel_binding", &["disable", "prefer", "require"]),
    ("target_session_attrs", &["any", "read-write", "read-only", "primary", "standby"]),
];

const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// A host name, an address, or the folder of a Unix socket.
    pub name: String,
    /// The address to use instead of looking up the name.
    pub address: Option<String>,
    pub port: u16,
}

impl Host {
    pub fn socket(&self) -> Option<PathBuf> {
        (self.name.starts_with('/') && self.address.is_none())
            .then(|| Path::new(&self.name).join(format!(".s.PGSQL.{}", self.port)))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.name.contains(':') {
            write!(f, "[{}]:{}", self.name, self.port)
        } else {
            write!(f, "{}:{}", self.name, self.port)
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub hosts: Vec<Host>,
    pub user: String,
    pub database: String,
    values: HashMap<&'static str, String>,
    home: Option<PathBuf>,
    folder: PathBuf,
}

/// The error never quotes the URL, because a password could be anywhere in a malformed one.
fn malformed(problem: &str) -> Error {
    Error::new(
        format!("the PostgreSQL URL has {problem}"),
        "write postgres://user:password@host:5432/database, with characters such as @ / ? # % in a password percent-encoded",
    )
}

fn read_url(url: &str) -> Result<HashMap<&'static str, String>> {
    let decode =
        |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed("an invalid % escape"));
    let rest = url.split_once("://").ok_or_else(|| malformed("no `//`"))?.1;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(malformed("an `@` after a `/`"));
    }
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let mut names = Vec::new();
    let mut ports = Vec::new();
    for host in hosts.split(',') {
        let (name, port) = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((host, ""));
        names.push(decode(name.trim_matches(['[', ']']))?);
        ports.push(port);
    }
    let mut values = HashMap::from([
        ("user", decode(user)?),
        ("password", decode(password)?),
        ("dbname", decode(database)?),
        ("host", names.join(",")),
        ("port", ports.join(",")),
    ]);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let parameter_value = pair
            .split_once('=')
            .and_then(|(name, value)| Some((PARAMETERS.iter().find(|parameter| parameter.0 == name)?.0, value)));
        let Some((name, value)) = parameter_value else {
            let names = PARAMETERS.map(|(name, _)| name).join(", ");
            return Err(Error {
                help: format!("the parameters are {names}"),
                ..malformed("a parameter that is not known")
            });
        };
        values.insert(name, decode(value)?);
    }
    values.retain(|_, value| !value.is_empty());
    Ok(values)
}

impl Settings {
    pub fn parse(url: &str, environment: &Environment) -> Result<Self> {
        let mut values = read_url(url)?;
        if environment.variable("PGSERVICE").is_some() && !values.contains_key("host") {
            return Err(Error::new("PGSERVICE is set, and service files are not read", "give the host in the URL"));
        }
        for (name, variable) in PARAMETERS {
            if let Some(value) = environment.variable(variable).filter(|value| !value.is_empty()) {
                values.entry(name).or_insert_with(|| value.into());
            }
        }
        for (name, choices) in CHOICES {
            if values.get(name).is_some_and(|value| !choices.contains(&value.as_str())) {
                return Err(Error::new(
                    format!("`{name}` has a value that is not known"),
                    format!("use one of {}", choices.join(", ")),
                ));
            }
        }
        let login = || {
            ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| environment.variable(name)).map(String::from)
        };
        let user = values.remove("user").or_else(login).ok_or_else(|| malformed("no user"))?;
        Ok(Self {
            hosts: hosts(&values)?,
            database: values.remove("dbname").unwrap_or_else(|| user.clone()),
            user,
            values,
            home: environment.variable("HOME").map(PathBuf::from),
            folder: environment.folder.clone(),
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The file that a parameter names, or else the default file in the home folder, if it exists.
    pub fn file(&self, name: &str, default_path: &str) -> Option<PathBuf> {
        let default_file = || self.home.as_ref().map(|home| home.join(default_path)).filter(|path| path.exists());
        self.get(name).map(|path| self.folder.join(path)).or_else(default_file)
    }

    /// The password, or why there is none.
    pub fn password(&self, host: &Host) -> Result<String, &'static str> {
        const NO_PASSWORD_HELP: &str = "give the password in the URL, in PGPASSWORD or in ~/.pgpass";
        if let Some(password) = self.get("password") {
            return Ok(password.into());
        }
        let path = self.file("passfile", ".pgpass").ok_or(NO_PASSWORD_HELP)?;
        #[cfg(unix)]
        if path.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0) {
            return Err("the password file is ignored because others can read it: run `chmod 600` on it");
        }
        let name = if SOCKET_FOLDERS.contains(&host.name.as_str()) { "localhost" } else { &host.name };
        let wanted = [name, &host.port.to_string(), &self.database, &self.user];
        std::fs::read_to_string(path)
            .ok()
            .and_then(|text| text.lines().find_map(|line| password_in(line, wanted)))
            .ok_or(NO_PASSWORD_HELP)
    }
}

fn hosts(values: &HashMap<&str, String>) -> Result<Vec<Host>> {
    let list = |name| values.get(name).map_or("", String::as_str).split(',').map(str::trim).collect::<Vec<_>>();
    let names = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let host = |index: usize| {
        let given = |list: &[&str]| list.get(index).filter(|value| !value.is_empty()).map(|value| value.to_string());
        let port = match ports.get(index).unwrap_or(&ports[0]) {
            &"" => 5432,
            port => port.parse().map_err(|_| malformed("a port that is not a number"))?,
        };
        let local =
            SOCKET_FOLDERS.into_iter().find(|folder| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists());
        let name = given(&names).or_else(|| given(&addresses)).unwrap_or_else(|| local.unwrap_or("localhost").into());
        Ok(Host { name, address: given(&addresses), port })
    };
    (0..names.len().max(addresses.len())).map(host).collect()
}

/// The password on a line of a password file, if the line is for this host, port, database and user.
fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut fields = vec![String::new()];
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.push(characters.next().unwrap_or('\\')),
            _ => fields.last_mut()?.push(character),
        }
    }
    let matches =
        !line.starts_with('#') && fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
    fields.into_iter().nth(4).filter(|_| matches)
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "postgres://{}@{}/{}", self.user, hosts.join(","), self.database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Settings::parse(url, &Environment { variables, ..Default::default() })
    }

    #[test]
    fn the_url_wins_over_variables_and_shows_no_password() {
        let variables = [("PGUSER", "other"), ("PGPORT", "6000"), ("PGDATABASE", "shop")];
        let settings = parse("postgres://a%40b:p%2Fw@db.example", &variables).unwrap();
        assert_eq!(settings.to_string(), "postgres://a@b@db.example:6000/shop");
        assert_eq!(settings.password(&settings.hosts[0]), Ok("p/w".into()));
        assert_eq!(parse("postgres://u@[::1]:1,b/d", &[]).unwrap().to_string(), "postgres://u@[::1]:1,b:5432/d");
    }

    #[test]
    fn a_password_that_is_not_escaped_is_not_repeated() {
        for url in ["postgres://u:se/cret@h/d", "postgres://u:se?cret@h/d", "postgres://u:12/cret@h/d"] {
            let error = parse(url, &[]).err().unwrap();
            assert!(!format!("{error:?}").contains("cret"), "{error:?}");
        }
    }

    #[test]
    fn password_file_lines() {
        let wanted = ["h", "5432", "d", "u"];
        assert_eq!(password_in(r"*:5432:*:u:a\:b\\", wanted), Some(r"a:b\".into()));
        assert_eq!(password_in("h:5432:d:other:x", wanted), None);
        assert_eq!(password_in("h:5432", wanted), None);
    }
}
