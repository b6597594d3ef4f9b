//! Schemas, tables and rows, of a connection, an archive, an extract or a collection of archives alike.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use veilflow_engine::connectors::{Catalog, Column, Source, Table, Type, best_match, quote, texts};
use veilflow_engine::{Error, Options, RunError, import_filter, open_source, query};

use super::archives::Collection;
use super::relationships::{Relationship, TableRef};
use crate::access::{Right, Viewer};
use crate::app::App;
use crate::connections::Reach;
use crate::jobs::{Archived, Extracted};
use crate::reply::{Fault, Page, Paging, Reply, Result, reply};

const FILTER_HEADER: &str = "X-Archive-Subset-Parameters";
/// Up to so many rows are counted exactly.
const MOST_COUNTED: u64 = 100_000;
const MOST_PAGE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
enum Shelf {
    Database,
    Archive,
    Extract,
    Collection,
}

pub fn routes() -> super::Routes {
    let shelves = [
        ("/database", Shelf::Database),
        ("/file", Shelf::Archive),
        ("/extract", Shelf::Extract),
        ("/file/collections", Shelf::Collection),
    ];
    shelves.into_iter().fold(super::Routes::new(), |all, (path, shelf)| {
        all.nest(
            path,
            super::paths![[schemas], [schema], [tables], [all_tables], [table], [data], [dependencies], [primary_key]]
                .layer(Extension(shelf)),
        )
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    /// The archive, extract or collection. Under `database`, the connection or `NAME/PATH`, for which the header
    /// `optim-conn-profile` will do too.
    id: Option<String>,
    is_ascend: Option<bool>,
}

struct Browsed {
    reach: Reach,
    places: Vec<String>,
    ascends: bool,
}

impl FromRequestParts<Arc<App>> for Browsed {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let Viewer(user) = Viewer::from_request_parts(parts, app).await?;
        let Query(Which { id, is_ascend }) =
            Query::try_from_uri(&parts.uri).map_err(|cause| Fault::bad(cause.body_text(), "correct the query"))?;
        let header =
            parts.headers.get("optim-conn-profile").map(|own| String::from_utf8_lossy(own.as_bytes()).into_owned());
        let id = id.or(header).ok_or_else(|| {
            Fault::bad("nothing is named to browse", "add `?id=`, or the header `optim-conn-profile`")
        })?;
        let archive = |id: &String| Ok(app.store.visible::<Archived>(&user, id)?.body.output.location);
        let places = match parts.extensions.get::<Shelf>().copied().unwrap_or(Shelf::Database) {
            Shelf::Database => vec![id],
            Shelf::Archive => vec![archive(&id)?],
            Shelf::Extract => vec![app.store.visible::<Extracted>(&user, &id)?.body.output.location],
            Shelf::Collection => {
                app.store.visible::<Collection>(&user, &id)?.body.ids().iter().map(archive).collect::<Result<_>>()?
            }
        };
        let reach = Reach::new(app, &user);
        places.iter().try_for_each(|own| reach.connection(own).map(drop))?;
        Ok(Self { reach, places, ascends: is_ascend.unwrap_or(true) })
    }
}

/// A table, with its source and its schema's name.
type Found<'a> = (&'a Arc<dyn Source>, &'a str, &'a Table);

struct Opened {
    sources: Vec<Arc<dyn Source>>,
    options: Options,
}

fn schema_of<'a>(catalog: &'a Catalog, name: &'a Option<String>) -> &'a str {
    name.as_ref().or(catalog.default_schema.as_ref()).map_or("public", String::as_str)
}

impl Browsed {
    async fn open<T: Send + 'static>(
        self,
        work: impl AsyncFnOnce(Self, Opened) -> Result<T> + Send + 'static,
    ) -> Result<Reply<T>> {
        let app = self.reach.app.clone();
        let opened = app.compute(async move |options| {
            let mut sources = Vec::new();
            for place in &self.places {
                sources.push(open_source(place, &self.reach.environment(), &options).await?);
            }
            work(self, Opened { sources, options }).await
        });
        reply(opened.await?)
    }

    fn sorted<T>(&self, all: impl DoubleEndedIterator<Item = T>) -> Vec<T> {
        if self.ascends { all.collect() } else { all.rev().collect() }
    }
}

impl Opened {
    fn tables(&self) -> impl Iterator<Item = Found<'_>> {
        self.sources.iter().flat_map(|source| {
            source.catalog().tables.iter().map(move |own| (source, schema_of(source.catalog(), &own.name.schema), own))
        })
    }

    fn schemas(&self) -> BTreeSet<&str> {
        self.tables()
            .map(|(_, schema, _)| schema)
            .chain(self.sources.iter().map(|own| schema_of(own.catalog(), &None)))
            .collect()
    }

    fn schema(&self, name: &str) -> Result<&str> {
        best_match(name, self.schemas().iter().copied(), |own| *own).ok_or_else(|| Fault::missing("schema", name))
    }

    /// In each source that has it.
    fn table(&self, schema: &str, name: &str) -> Result<Vec<Found<'_>>> {
        let schema = self.schema(schema)?;
        let of_schema = || self.tables().filter(|own| own.1 == schema);
        let names: BTreeSet<&str> = of_schema().map(|own| &*own.2.name.name).collect();
        let name = best_match(name, names.iter().copied(), |own| *own).ok_or_else(|| Fault::missing("table", name))?;
        Ok(of_schema().filter(|own| own.2.name.name == name).collect())
    }

    async fn estimate(&self, schema: &str, name: &str) -> Result<u64> {
        let mut rows = 0;
        for (source, _, table) in self.table(schema, name)?.into_iter().filter(|own| own.2.obstacle.is_none()) {
            rows += source.chunks(table).await?.iter().map(|own| own.estimated_rows).sum::<u64>();
        }
        Ok(rows)
    }

    async fn rows(&self, sql: &str, options: &Options) -> Result<Vec<Vec<Option<String>>>, Error> {
        let ((schema, mut batches), mut rows, mut bytes) = (query(&self.sources, sql, options).await?, Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let columns = batch
                .columns()
                .iter()
                .zip(schema.fields())
                .map(|(own, field)| texts(own, &Type::of(field).unwrap_or(Type::TEXT)));
            let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
            bytes += columns.iter().map(|own| own.value_data().len() + 24 * batch.num_rows()).sum::<usize>();
            if bytes > MOST_PAGE_BYTES {
                return Err(Error::new("these rows take over 64 MiB", "ask for fewer with `limit`"));
            }
            let mut cells: Vec<_> = columns.iter().map(|own| own.iter()).collect();
            rows.extend(
                (0..batch.num_rows())
                    .map(|_| cells.iter_mut().map(|own| own.next().flatten().map(String::from)).collect()),
            );
        }
        Ok(rows)
    }
}

#[derive(Serialize, ToSchema)]
struct SchemaInfo {
    name: String,
    definer_type: &'static str,
}

fn schema_info(name: &str) -> SchemaInfo {
    SchemaInfo { name: name.into(), definer_type: "U" }
}

/// List schemas. The system's own are left out
#[utoipa::path(get, path = "/schemas", params(Which, Paging), responses((status = 200, body = Reply<Page<SchemaInfo>>)))]
async fn schemas(browsed: Browsed, Query(paging): Query<Paging>) -> Result<Reply<Page<SchemaInfo>>> {
    browsed
        .open(async move |browsed, opened| {
            Ok(paging.cut(browsed.sorted(opened.schemas().into_iter().map(schema_info)), |own| &own.name))
        })
        .await
}

/// Get a schema
#[utoipa::path(get, path = "/schemas/{schema}", params(Which), responses((status = 200, body = Reply<SchemaInfo>)))]
async fn schema(browsed: Browsed, Path(schema): Path<String>) -> Result<Reply<SchemaInfo>> {
    browsed.open(async move |_, opened| opened.schema(&schema).map(schema_info)).await
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
struct TableInfo {
    name: String,
    schema: String,
    /// As a flow spells it.
    label: String,
    is_view: bool,
}

fn table_info(schema: &str, table: &Table) -> TableInfo {
    TableInfo {
        name: table.name.name.clone(),
        schema: schema.into(),
        label: table.name.to_string(),
        is_view: table.is_view,
    }
}

/// List a schema's tables
#[utoipa::path(get, path = "/schemas/{schema}/tables", params(Which, Paging), responses((status = 200, body = Reply<Page<TableInfo>>)))]
async fn tables(
    browsed: Browsed,
    Path(schema): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<TableInfo>>> {
    list_tables(browsed, Some(schema), paging).await
}

/// List the tables of all schemas
#[utoipa::path(get, path = "/tables", params(Which, Paging), responses((status = 200, body = Reply<Page<TableInfo>>)))]
async fn all_tables(browsed: Browsed, Query(paging): Query<Paging>) -> Result<Reply<Page<TableInfo>>> {
    list_tables(browsed, None, paging).await
}

async fn list_tables(browsed: Browsed, schema: Option<String>, paging: Paging) -> Result<Reply<Page<TableInfo>>> {
    let list = async move |browsed: Browsed, opened: Opened| {
        let schema = schema.map(|own| opened.schema(&own)).transpose()?;
        let wanted = opened.tables().filter(|own| schema.is_none_or(|schema| own.1 == schema));
        let all: BTreeSet<_> = wanted.map(|own| table_info(own.1, own.2)).collect();
        Ok(paging.cut(browsed.sorted(all.into_iter()), |own| &own.name))
    };
    browsed.open(list).await
}

#[derive(Serialize, ToSchema)]
pub struct ColumnInfo {
    pub name: String,
    /// As a flow spells it, with its table.
    label: String,
    /// As JDBC has it.
    type_name: &'static str,
    /// The system's own type.
    type_modifier: String,
    type_precision: Option<u32>,
    type_scale: Option<u8>,
    nullable: bool,
}

impl ColumnInfo {
    fn new(table: &Table, column: &Column) -> Self {
        let (type_name, type_precision, type_scale) = match column.ty {
            Type::Boolean => ("BOOLEAN", None, None),
            Type::Integer { bits: ..=16, .. } => ("SMALLINT", None, None),
            Type::Integer { bits: ..=32, .. } => ("INTEGER", None, None),
            Type::Integer { .. } => ("BIGINT", None, None),
            Type::Float { bits } => (if bits < 64 { "REAL" } else { "DOUBLE" }, None, None),
            Type::Decimal { precision, scale } => ("DECIMAL", Some(precision.into()), Some(scale)),
            Type::Numeric => ("NUMERIC", None, None),
            Type::Text { max_chars, padded } => (if padded { "CHAR" } else { "VARCHAR" }, max_chars, None),
            Type::Bytes { .. } => ("VARBINARY", None, None),
            Type::Date => ("DATE", None, None),
            Type::Time { .. } => ("TIME", None, None),
            Type::Timestamp { .. } => ("TIMESTAMP", None, None),
            _ => ("OTHER", None, None),
        };
        let type_modifier = column.native.as_ref().map_or_else(|| column.ty.to_string(), |own| own.type_name.clone());
        let (name, label) = (column.name.clone(), table.name.label(&column.name));
        Self { name, label, type_name, type_modifier, type_precision, type_scale, nullable: column.nullable }
    }
}

#[derive(Serialize, ToSchema)]
struct KeyInfo {
    name: Option<String>,
    columns: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Stats {
    /// An estimate.
    rows: u64,
}

#[derive(Serialize, ToSchema)]
struct TableDetails {
    #[serde(flatten)]
    table: TableInfo,
    conn_profile_name: String,
    columns: Vec<ColumnInfo>,
    pk_info: Option<KeyInfo>,
    stats: Stats,
    /// `OK`, or why it cannot be read.
    status: String,
}

fn key_info(table: &Table) -> Option<KeyInfo> {
    table.primary_key.clone().map(|own| KeyInfo { name: own.name, columns: own.columns })
}

/// Describe a table
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}", params(Which), responses((status = 200, body = Reply<TableDetails>)))]
async fn table(browsed: Browsed, Path((schema, table)): Path<(String, String)>) -> Result<Reply<TableDetails>> {
    let describe = async move |browsed: Browsed, opened: Opened| {
        let (rows, (_, schema, own)) = (opened.estimate(&schema, &table).await?, opened.table(&schema, &table)?[0]);
        Ok(TableDetails {
            table: table_info(schema, own),
            conn_profile_name: browsed.reach.connection(&browsed.places[0])?.name,
            columns: own.columns.iter().map(|column| ColumnInfo::new(own, column)).collect(),
            pk_info: key_info(own),
            stats: Stats { rows },
            status: own.obstacle.as_ref().map_or("OK", |own| &own.message).into(),
        })
    };
    browsed.open(describe).await
}

/// A table's primary key
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/primary_key", params(Which), responses((status = 200, body = Reply<KeyInfo>)))]
async fn primary_key(browsed: Browsed, Path((schema, table)): Path<(String, String)>) -> Result<Reply<KeyInfo>> {
    browsed
        .open(async move |_, opened| {
            Ok(key_info(opened.table(&schema, &table)?[0].2).unwrap_or(KeyInfo { name: None, columns: Vec::new() }))
        })
        .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Sorting {
    #[serde(rename = "orderByColumn")]
    column: Option<String>,
    ascending: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct TableData {
    columns: Vec<ColumnInfo>,
    rows: Vec<Vec<Option<String>>>,
    total_count: u64,
    /// In a table of over 100,000 rows, the total is an estimate that takes no filter into account.
    total_is_estimate: bool,
}

/// Read some of a table's rows, unmasked. It needs the right `read_source`
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/data", responses((status = 200, body = Reply<TableData>)),
    params(Which, Paging, Sorting, ("X-Archive-Subset-Parameters" = Option<String>, Header,
        description = "JSON such as {\"condition\": \"AND\", \"clauses\": [{\"column_name\": \"id\", \"operator\": \">\", \"value\": 5}]}")))]
async fn data(
    browsed: Browsed,
    Path((schema, table)): Path<(String, String)>,
    Query(paging): Query<Paging>,
    Query(sorting): Query<Sorting>,
    headers: HeaderMap,
) -> Result<Reply<TableData>> {
    browsed.reach.user.needs(Right::ReadSource)?;
    let filter = headers.get(FILTER_HEADER).map(|own| String::from_utf8_lossy(own.as_bytes()).into_owned());
    let read = async move |Browsed { reach, places, .. }: Browsed, opened: Opened| {
        let (estimate, own) = (opened.estimate(&schema, &table).await?, opened.table(&schema, &table)?[0].2);
        let columns: Vec<&Column> = own.columns.iter().filter(|own| !own.absent && own.obstacle.is_none()).collect();
        let names: Vec<&str> = columns.iter().map(|own| &*own.name).collect();
        let condition = filter.map(|json| import_filter(&json, own).map_err(RunError::Refused)).transpose()?;
        let order = sorting
            .column
            .map(|name| best_match(&name, names.iter(), |own| **own).ok_or_else(|| Fault::missing("column", &name)))
            .transpose()?;
        let order = order.map(|own| {
            format!("ORDER BY {} {}", quote(own), if sorting.ascending == Some(false) { "DESC" } else { "ASC" })
        });
        let name: Vec<String> = own.name.schema.iter().chain([&own.name.name]).map(|own| quote(own)).collect();
        let from = format!("FROM {} WHERE {}", name.join("."), condition.as_deref().unwrap_or("true"));
        let (list, limit, offset) =
            (names.iter().map(|own| quote(own)).collect::<Vec<_>>().join(", "), paging.limit(), paging.offset());
        let sql = format!("SELECT {list} {from} {} LIMIT {limit} OFFSET {offset}", order.unwrap_or_default());
        let details = json!({"tables": {own.name.to_string(): names}, "offset": offset, "limit": limit});
        places.iter().try_for_each(|place| {
            reach.app.store.audit(&reach.user, "browse", ("connection", place), details.clone())
        })?;
        // One thread reads the rows in the same order each time, so that pages join up.
        let options = Options { threads: 1, ..opened.options.clone() };
        let rows = match opened.rows(&sql, &options).await {
            Err(error) if error.misfit.is_some() => {
                opened.rows(&sql, &Options { widen_first: true, ..options.clone() }).await?
            }
            rows => rows?,
        };
        let (seen, is_last) =
            (u64::from(offset) + rows.len() as u64, rows.len() < limit as usize && (offset == 0 || !rows.is_empty()));
        let (total_count, total_is_estimate) = match estimate {
            _ if is_last => (seen, false),
            ..=MOST_COUNTED => {
                let counted = opened.rows(&format!("SELECT count(*) {from}"), &options).await?.concat().pop().flatten();
                (counted.and_then(|own| own.parse().ok()).unwrap_or(seen), false)
            }
            _ => (if rows.is_empty() { estimate } else { estimate.max(seen + 1) }, true),
        };
        Ok(TableData {
            columns: columns.iter().map(|column| ColumnInfo::new(own, column)).collect(),
            rows,
            total_count,
            total_is_estimate,
        })
    };
    browsed.open(read).await
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ancestors,
    Descendants,
    Both,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Walk {
    /// `ancestors` by default.
    direction: Option<Direction>,
    /// 10 by default.
    depth: Option<u16>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Link {
    name: Option<String>,
    child: TableInfo,
    child_columns: Vec<String>,
    parent: TableInfo,
    parent_columns: Vec<String>,
    /// If not, it is one of the saved relationships.
    is_declared: bool,
}

#[derive(Serialize, ToSchema)]
struct Dependencies {
    ancestors: Vec<TableInfo>,
    descendants: Vec<TableInfo>,
    related_tables: Vec<TableInfo>,
    /// Those among all these tables.
    relationships: Vec<Link>,
}

fn links(browsed: &Browsed, opened: &Opened) -> Result<Vec<Link>> {
    let infos: HashMap<_, _> = opened.tables().map(|(_, schema, own)| (&own.name, table_info(schema, own))).collect();
    let keys = opened
        .sources
        .iter()
        .take(1)
        .flat_map(|own| &own.catalog().tables)
        .flat_map(|own| own.foreign_keys.iter().map(move |key| (own, key)));
    let declared = keys.filter_map(|(own, key)| {
        let (child, parent) = (infos.get(&own.name)?.clone(), infos.get(&key.parent)?.clone());
        Some(Link {
            name: key.name.clone(),
            child,
            child_columns: key.columns.clone(),
            parent,
            parent_columns: key.parent_columns.clone(),
            is_declared: true,
        })
    });
    let (Reach { app, user, .. }, connection) =
        (&browsed.reach, browsed.places.first().map(|own| browsed.reach.connection(own)).transpose()?);
    let find = |end: &TableRef| {
        connection.as_ref().filter(|own| own.id == end.connection_profile || own.name == end.connection_profile)?;
        opened.table(&end.schema, &end.name).ok().map(|own| table_info(own[0].1, own[0].2))
    };
    let saved = app.store.all::<Relationship>(Some(user))?.into_iter().filter_map(|own| {
        let (child_columns, parent_columns) = own.body.columns();
        let (child, parent) = (find(&own.body.child_table)?, find(&own.body.parent_table)?);
        Some(Link { name: Some(own.name), child, child_columns, parent, parent_columns, is_declared: false })
    });
    Ok(declared.chain(saved).collect())
}

/// Nearest first. Each step is from one table to another.
fn reached<'a>(
    start: &'a TableInfo,
    steps: impl Iterator<Item = (&'a TableInfo, &'a TableInfo)> + Clone,
    depth: u16,
) -> Vec<TableInfo> {
    let (mut seen, mut edge, mut all) = (HashSet::from([start]), HashSet::from([start]), Vec::new());
    for _ in 0..depth {
        let next: Vec<&TableInfo> =
            steps.clone().filter(|(from, to)| edge.contains(from) && seen.insert(to)).map(|(_, to)| to).collect();
        if next.is_empty() {
            break;
        }
        all.extend(next.iter().copied().cloned());
        edge = next.into_iter().collect();
    }
    all
}

/// The tables that a table refers to or that refer to it, by foreign keys to any unique key and by saved relationships
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/dependencies", params(Which, Walk), responses((status = 200, body = Reply<Dependencies>)))]
async fn dependencies(
    browsed: Browsed,
    Path((schema, table)): Path<(String, String)>,
    Query(walk): Query<Walk>,
) -> Result<Reply<Dependencies>> {
    let find = async move |browsed: Browsed, opened: Opened| {
        let ((_, schema, own), mut relationships) = (opened.table(&schema, &table)?[0], links(&browsed, &opened)?);
        let (start, direction) = (table_info(schema, own), walk.direction.unwrap_or(Direction::Ancestors));
        let depth = |unless: Direction| if direction == unless { 0 } else { walk.depth.unwrap_or(10) };
        let ancestors =
            reached(&start, relationships.iter().map(|own| (&own.child, &own.parent)), depth(Direction::Descendants));
        let descendants =
            reached(&start, relationships.iter().map(|own| (&own.parent, &own.child)), depth(Direction::Ancestors));
        let related: BTreeSet<TableInfo> = ancestors.iter().chain(&descendants).cloned().collect();
        relationships.retain(|own| [&own.child, &own.parent].iter().all(|end| **end == start || related.contains(end)));
        Ok(Dependencies { ancestors, descendants, related_tables: related.into_iter().collect(), relationships })
    };
    browsed.open(find).await
}
