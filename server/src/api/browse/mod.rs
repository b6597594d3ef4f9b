//! Browses the schemas, tables and rows of a connection, an archive, an extract or a collection of archives.

mod catalog;
mod dependencies;
mod rows;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
pub use dependencies::Direction;
use serde::Deserialize;
use utoipa::IntoParams;
use veilflow_engine::connectors::{Catalog, Source, Table, best_match};
use veilflow_engine::{Options, open_source};

use super::Routes;
use super::archives::Collection;
use crate::access::Viewer;
use crate::app::App;
use crate::connections::UserScope;
use crate::jobs::{Archived, Extracted};
use crate::reply::{ApiError, Reply, Result, reply};

#[derive(Clone, Copy)]
enum Section {
    Database,
    Archive,
    Extract,
    Collection,
}

pub fn routes() -> Routes {
    let sections = [
        ("/database", Section::Database),
        ("/file", Section::Archive),
        ("/extract", Section::Extract),
        ("/file/collections", Section::Collection),
    ];
    sections.into_iter().fold(Routes::new(), |all, (path, section)| {
        let routes = catalog::routes().merge(rows::routes()).merge(dependencies::routes());
        all.nest(path, routes.layer(Extension(section)))
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BrowseParams {
    /// The id of the archive, extract or collection. Under `database`, it is a connection's name or `NAME/PATH`, which
    /// may be sent in the `optim-conn-profile` header instead.
    id: Option<String>,
    is_ascend: Option<bool>,
}

struct BrowseRequest {
    scope: UserScope,
    locations: Vec<String>,
    ascends: bool,
}

impl FromRequestParts<Arc<App>> for BrowseRequest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let Viewer(user) = Viewer::from_request_parts(parts, app).await?;
        let Query(BrowseParams { id, is_ascend }) = Query::try_from_uri(&parts.uri)
            .map_err(|cause| ApiError::bad_request(cause.body_text(), "correct the query"))?;
        let header = parts
            .headers
            .get("optim-conn-profile")
            .map(|header| String::from_utf8_lossy(header.as_bytes()).into_owned());
        let id = id.or(header).ok_or_else(|| {
            ApiError::bad_request("nothing is named to browse", "add `?id=`, or the header `optim-conn-profile`")
        })?;
        let archive = |id: &String| Ok(app.store.visible::<Archived>(&user, id)?.body.output.location);
        let locations = match parts.extensions.get::<Section>().copied().unwrap_or(Section::Database) {
            Section::Database => vec![id],
            Section::Archive => vec![archive(&id)?],
            Section::Extract => vec![app.store.visible::<Extracted>(&user, &id)?.body.output.location],
            Section::Collection => {
                app.store.visible::<Collection>(&user, &id)?.body.ids().iter().map(archive).collect::<Result<_>>()?
            }
        };
        let scope = UserScope::new(app, &user);
        locations.iter().try_for_each(|location| scope.connection(location).map(drop))?;
        Ok(Self { scope, locations, ascends: is_ascend.unwrap_or(true) })
    }
}

/// A table, with its source and its schema's name.
type FoundTable<'a> = (&'a Arc<dyn Source>, &'a str, &'a Table);

struct OpenSources {
    sources: Vec<Arc<dyn Source>>,
    options: Options,
}

fn schema_of<'a>(catalog: &'a Catalog, name: &'a Option<String>) -> &'a str {
    name.as_ref().or(catalog.default_schema.as_ref()).map_or("public", String::as_str)
}

impl BrowseRequest {
    async fn open<T: Send + 'static>(
        self,
        work: impl AsyncFnOnce(Self, OpenSources) -> Result<T> + Send + 'static,
    ) -> Result<Reply<T>> {
        let app = self.scope.app.clone();
        let opened = app.compute(async move |options| {
            let mut sources = Vec::new();
            for location in &self.locations {
                sources.push(open_source(location, &self.scope.environment(), &options).await?);
            }
            work(self, OpenSources { sources, options }).await
        });
        reply(opened.await?)
    }

    fn sorted<T>(&self, all: impl DoubleEndedIterator<Item = T>) -> Vec<T> {
        if self.ascends { all.collect() } else { all.rev().collect() }
    }
}

impl OpenSources {
    fn tables(&self) -> impl Iterator<Item = FoundTable<'_>> {
        self.sources.iter().flat_map(|source| {
            source
                .catalog()
                .tables
                .iter()
                .map(move |table| (source, schema_of(source.catalog(), &table.name.schema), table))
        })
    }

    fn schemas(&self) -> BTreeSet<&str> {
        self.tables()
            .map(|(_, schema, _)| schema)
            .chain(self.sources.iter().map(|source| schema_of(source.catalog(), &None)))
            .collect()
    }

    fn schema(&self, name: &str) -> Result<&str> {
        best_match(name, self.schemas().iter().copied(), |schema| *schema)
            .ok_or_else(|| ApiError::not_found("schema", name))
    }

    /// Returns the table from each source that contains it.
    fn table(&self, schema: &str, name: &str) -> Result<Vec<FoundTable<'_>>> {
        let schema = self.schema(schema)?;
        let of_schema = || self.tables().filter(|found| found.1 == schema);
        let names: BTreeSet<&str> = of_schema().map(|found| &*found.2.name.name).collect();
        let name = best_match(name, names.iter().copied(), |candidate| *candidate)
            .ok_or_else(|| ApiError::not_found("table", name))?;
        Ok(of_schema().filter(|found| found.2.name.name == name).collect())
    }

    async fn estimate(&self, schema: &str, name: &str) -> Result<u64> {
        let mut rows = 0;
        for (source, _, table) in
            self.table(schema, name)?.into_iter().filter(|found| found.2.unreadable_reason.is_none())
        {
            rows += source.chunks(table).await?.iter().map(|chunk| chunk.estimated_rows).sum::<u64>();
        }
        Ok(rows)
    }
}
