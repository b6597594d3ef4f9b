//! Finds rows in any source, using the source's SQL if it has any, or an SQL engine that the caller supplies.

use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use veilflow_connectors::{Budget, Result, RowFinder, Source};

use crate::RunContext;

/// Opens a finder for a source that cannot run SQL. The path is the folder for temporary files.
pub type OpenFinder = for<'a> fn(&'a Arc<dyn Source>, Budget, &'a Path) -> BoxFuture<'a, Result<Arc<dyn RowFinder>>>;

#[derive(Clone)]
pub enum Finder {
    Native(Arc<dyn Source>),
    Engine(Arc<dyn RowFinder>),
}

impl Finder {
    pub async fn new(source: &Arc<dyn Source>, context: &RunContext) -> Result<Self> {
        Ok(match source.finder() {
            Some(_) => Self::Native(source.clone()),
            None => Self::Engine((context.open_finder)(source, context.budget, &context.temp_dir).await?),
        })
    }

    pub fn get(&self) -> &dyn RowFinder {
        match self {
            Self::Native(source) => source.finder().expect("`new` has checked that the source has a finder"),
            Self::Engine(finder) => &**finder,
        }
    }
}
