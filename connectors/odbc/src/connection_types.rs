//! Declares the connection types that the server offers for ODBC databases.

use veilflow_connectors::connection_type::{ConnectionType, Group, HOST, LOGIN, Location, Profile, Property};
use veilflow_connectors::{Error, Result};

const COMMON: &[Property] = &[
    Property::optional("database", "Database"),
    Property::optional("driver", "ODBC driver").hint("Leave it empty to use the default driver."),
];
const SERVER: &[Property] = &[Property::optional("server", "Server")];

pub const ALL: &[ConnectionType] = &[
    odbc(&["db2"], "Db2", &[&[HOST, Property::port("50000")], LOGIN, COMMON], |profile| {
        locate(profile, "IBM DB2 ODBC DRIVER", ["Hostname", "Port", "Database"])
    }),
    odbc(&["db2zos"], "Db2 for z/OS", &[&[HOST, Property::port("446")], LOGIN, COMMON], |profile| {
        locate(profile, "IBM DB2 ODBC DRIVER", ["Hostname", "Port", "Database"])
    }),
    odbc(&["db2i"], "Db2 for i", &[&[HOST, Property::optional("port", "Port")], LOGIN, COMMON], |profile| {
        locate(profile, "IBM i Access ODBC Driver", ["System", "", "Database"])
    }),
    odbc(&["informix"], "Informix", &[&[HOST, Property::port("9088")], LOGIN, COMMON, SERVER], |profile| {
        locate(profile, "IBM INFORMIX ODBC DRIVER", ["Host", "Service", "Database"])
    }),
    odbc(&["netezza"], "Netezza", &[&[HOST, Property::port("5480")], LOGIN, COMMON], |profile| {
        locate(profile, "NetezzaSQL", ["Servername", "Port", "Database"])
    }),
    odbc(&["sybase"], "Sybase", &[&[HOST, Property::port("5000")], LOGIN, COMMON], |profile| {
        locate(profile, "Adaptive Server Enterprise", ["Server", "Port", "Database"])
    }),
    odbc(&["teradata"], "Teradata", &[&[HOST, Property::port("1025")], LOGIN, COMMON], |profile| {
        locate(profile, "Teradata", ["DBCName", "TDMSTPortNumber", "DefaultDatabase"])
    }),
];

const fn odbc(
    names: &'static [&'static str],
    label: &'static str,
    properties: &'static [&'static [Property]],
    locate: fn(&Profile) -> Result<Location>,
) -> ConnectionType {
    ConnectionType { names, label, group: Group::Odbc, has_tls: false, properties, locate }
}

/// Builds a connection string from the default driver's name and its keywords for the host, port and database.
fn locate(profile: &Profile, driver: &str, [host, port, database]: [&str; 3]) -> Result<Location> {
    if profile.has_tls && profile.get("options").is_none() {
        return Err(Error::new(
            "each ODBC driver has its own keywords for TLS",
            "give them in `options`, such as Security=SSL",
        ));
    }
    let pairs = [
        (host, Some(profile.required("host")?)),
        (port, profile.get("port")),
        (database, profile.get("database")),
        ("Server", profile.get("server").filter(|_| host != "Server")),
        ("Uid", profile.get("username")),
        ("Pwd", profile.get("password")),
    ];
    let escape = |text: &str| {
        if text.contains([';', '{', '}']) { format!("{{{}}}", text.replace('}', "}}")) } else { text.into() }
    };
    let pairs = pairs.into_iter().filter(|(keyword, _)| !keyword.is_empty());
    let pairs: String = pairs.filter_map(|(keyword, text)| Some(format!("{keyword}={};", escape(text?)))).collect();
    let driver = profile.get("driver").unwrap_or(driver).replace('}', "}}");
    Ok(Location::Server(format!("odbc:Driver={{{driver}}};{pairs}{}", profile.get("options").unwrap_or_default())))
}
