//! Any database with an ODBC driver. It links the system's driver manager, and so is a feature of its own.

#[cfg(feature = "odbc")]
mod catalog;
#[cfg(feature = "odbc")]
mod dialects;
#[cfg(feature = "odbc")]
mod session;

use crate::endpoint::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    schemes: &["odbc"],
    extensions: &[],
    #[cfg(feature = "odbc")]
    parse: |url, _| Ok(Box::new(crate::database::Database::new(session::DataSource(url["odbc:".len()..].into())))),
    #[cfg(not(feature = "odbc"))]
    parse: |_, _| Err(crate::endpoint::left_out("ODBC", "odbc")),
};
