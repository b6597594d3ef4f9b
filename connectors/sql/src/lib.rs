//! Implements the logic that all SQL connectors share. Each system supplies a [`Session`] and a [`Dialect`]. Sessions
//! block, so they are used on dedicated threads.

mod catalog;
mod ddl;
mod dialect;
mod editor;
mod encode;
mod journal;
mod load_plan;
mod migration;
mod pool;
mod publish;
mod session;
mod source;
mod staging;
mod swap;
mod target;
mod transfer;
mod types;
mod visibility;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
pub use catalog::{CurrentDatabase, DatabaseMetadata, INTERNAL_TABLE_PREFIX, Listing};
pub use ddl::{DdlBuilder, as_created};
pub use dialect::{
    CatalogQueries, Dialect, Expression, ForeignKeyHandling, Quoting, TriggerMuting, UpdateSyntax, WriteDialect,
    in_list, limit,
};
pub use encode::{EncodedBatch, EncodedBatches};
pub use journal::Toggle;
pub use load_plan::{parts_by_table, without_renamed};
pub use migration::{Removal, SchemaEditor};
pub use pool::Pool;
pub use publish::drop_statement;
pub use session::{Canceller, RowSink, Session, TableFingerprints};
pub use source::DatabaseSource;
pub use swap::Step;
use tokio::task::spawn_blocking;
pub use transfer::{duplicate_keys_sql, keys_match_sql};
pub use types::{TypeFamily, TypeNames, widen_result};
use veilflow_connectors::{
    Budget, ConnectorOption, Diagnostic, Endpoint, Error, OptionValueKind, Result, Source, Target,
};

/// Sessions that all see the same state of the database, or else sessions with a warning that they do not.
pub type Snapshot = (Vec<Box<dyn Session>>, Option<Diagnostic>);

/// Opens sessions to one database. It is displayed without secrets.
pub trait Driver: fmt::Display + Send + Sync + 'static {
    fn connect(&self) -> Result<Box<dyn Session>>;

    /// Opens the sessions to read with, at most one for each worker.
    fn snapshot(&self, budget: Budget) -> Result<Snapshot> {
        let mut first = open(self)?;
        let dialect = first.dialect();
        if !dialect.snapshot.is_empty() && first.begin_snapshot()? {
            return Ok((vec![first], None));
        }
        let others = (1..budget.workers()).map_while(|_| open(self).ok());
        let warning = Diagnostic::no_snapshot(dialect.title, dialect.snapshot_help);
        Ok(([first].into_iter().chain(others).collect(), Some(warning)))
    }

    fn log(&self) -> Option<Box<dyn veilflow_connectors::ChangeLog>> {
        None
    }

    /// Returns the reason if the database cannot be written to.
    fn read_only(&self) -> Option<Error> {
        None
    }
}

/// Opens a session, and applies its dialect's settings.
pub fn open(driver: &(impl Driver + ?Sized)) -> Result<Box<dyn Session>> {
    veilflow_connectors::tls::choose_provider();
    let mut session = driver.connect()?;
    session.run_all(session.dialect().settings)?;
    Ok(session)
}

/// The option for connectors whose dialects can have [`Dialect::invalid_date`].
pub const INVALID_DATES: ConnectorOption = ConnectorOption::of_source(
    "invalid_dates",
    OptionValueKind::Choice(&["fail", "set_null", "text"]),
    "What to do with a date that is not in the calendar.",
);

#[derive(Clone, Copy, PartialEq)]
pub enum InvalidDates {
    SetNull,
    Text,
}

#[derive(Clone)]
pub struct Database {
    pub driver: Arc<dyn Driver>,
    invalid_dates: Option<InvalidDates>,
}

impl Database {
    pub fn new(driver: impl Driver) -> Self {
        Self { driver: Arc::new(driver), invalid_dates: None }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.driver.fmt(f)
    }
}

#[async_trait]
impl Endpoint for Database {
    fn set(&mut self, _: &str, values: &[String]) -> Result<()> {
        self.invalid_dates = match values[0].as_str() {
            "set_null" => Some(InvalidDates::SetNull),
            "text" => Some(InvalidDates::Text),
            _ => None,
        };
        Ok(())
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        let database = self.clone();
        Ok(Arc::new(spawn_blocking(move || DatabaseSource::open(&database, budget)).await??))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        self.driver.read_only().map_or(Ok(()), Err)?;
        let database = self.clone();
        Ok(Arc::new(spawn_blocking(move || target::DatabaseTarget::open(database, budget)).await??))
    }

    async fn open_log(&self, _: &str) -> Result<Box<dyn veilflow_connectors::ChangeLog>> {
        self.driver.log().ok_or_else(|| veilflow_connectors::endpoint::change_log_unsupported(self))
    }

    async fn open_editor(&self) -> Result<Box<dyn veilflow_connectors::Editor>> {
        self.driver.read_only().map_or(Ok(()), Err)?;
        let driver = self.driver.clone();
        Ok(Box::new(spawn_blocking(move || editor::DatabaseEditor::open(&*driver)).await??))
    }
}
