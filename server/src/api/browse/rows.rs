//! Returns a page of a table's rows as text.

use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use veilflow_engine::connectors::{Column, Table, Type, best_match, quote, texts};
use veilflow_engine::{Error, Options, RunError, import_filter, query};

use super::catalog::ColumnInfo;
use super::{BrowseParams, BrowseRequest, OpenSources};
use crate::access::Right;
use crate::reply::{ApiError, Paging, Reply, Result};

const FILTER_HEADER: &str = "X-Archive-Subset-Parameters";
/// A table with up to this many estimated rows is counted exactly.
const MAX_COUNTED: u64 = 100_000;
const MAX_PAGE_BYTES: usize = 64 << 20;

pub fn routes() -> super::Routes {
    crate::api::paths![[data]]
}

impl OpenSources {
    async fn rows(&self, sql: &str, options: &Options) -> Result<Vec<Vec<Option<String>>>, Error> {
        let (schema, mut batches) = query(&self.sources, sql, options).await?;
        let mut rows = Vec::new();
        let mut bytes = 0;
        while let Some(batch) = batches.try_next().await? {
            let columns = batch
                .columns()
                .iter()
                .zip(schema.fields())
                .map(|(array, field)| texts(array, &Type::of(field).unwrap_or(Type::TEXT)));
            let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
            bytes += columns.iter().map(|column| column.value_data().len() + 24 * batch.num_rows()).sum::<usize>();
            if bytes > MAX_PAGE_BYTES {
                return Err(Error::new("these rows take over 64 MiB", "ask for fewer with `limit`"));
            }
            let mut cells: Vec<_> = columns.iter().map(|column| column.iter()).collect();
            rows.extend(
                (0..batch.num_rows())
                    .map(|_| cells.iter_mut().map(|column| column.next().flatten().map(String::from)).collect()),
            );
        }
        Ok(rows)
    }
}

/// The columns that give rows with the same sort value the same order on every page. Without a key, they are all that
/// every system can sort.
fn tie_breakers(table: &Table) -> Vec<&str> {
    let can_sort = |&index: &usize| {
        let column = &table.columns[index];
        let is_text = |name: &str| ["char", "text"].iter().any(|word| name.to_lowercase().contains(word));
        match column.ty {
            Type::Text { .. } => column.native.iter().all(|native| is_text(&native.type_name)),
            Type::Boolean | Type::Uuid | Type::Date | Type::Timestamp { .. } | Type::Float { .. } => true,
            ref ty => ty.is_exact_number(),
        }
    };
    let indexes = table.row_key().unwrap_or_else(|| (0..table.columns.len()).filter(can_sort).collect());
    indexes.into_iter().map(|index| &*table.columns[index].name).collect()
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
    /// Whether `total_count` is an estimate that ignores any filter. This happens for tables of over 100,000 rows.
    total_is_estimate: bool,
}

/// Read a page of a table's rows, unmasked
///
/// This requires the `read_source` right.
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/data", responses((status = 200, body = Reply<TableData>)),
    params(BrowseParams, Paging, Sorting, ("X-Archive-Subset-Parameters" = Option<String>, Header,
        description = "A row filter in JSON, such as {\"condition\": \"AND\", \"clauses\": [{\"column_name\": \"id\", \"operator\": \">\", \"value\": 5}]}")))]
async fn data(
    request: BrowseRequest,
    Path((schema, table)): Path<(String, String)>,
    Query(paging): Query<Paging>,
    Query(sorting): Query<Sorting>,
    headers: HeaderMap,
) -> Result<Reply<TableData>> {
    request.scope.user.require_right(Right::ReadSource)?;
    let filter = headers.get(FILTER_HEADER).map(|header| String::from_utf8_lossy(header.as_bytes()).into_owned());
    let read = async move |BrowseRequest { scope, locations, .. }: BrowseRequest, opened: OpenSources| {
        let estimate = opened.estimate(&schema, &table).await?;
        let definition = opened.table(&schema, &table)?[0].2;
        let columns: Vec<&Column> =
            definition.columns.iter().filter(|column| !column.absent && column.unreadable_reason.is_none()).collect();
        let names: Vec<&str> = columns.iter().map(|column| &*column.name).collect();
        let condition = filter.map(|json| import_filter(&json, definition).map_err(RunError::Refused)).transpose()?;
        let order = sorting
            .column
            .map(|name| {
                best_match(&name, names.iter(), |candidate| **candidate)
                    .ok_or_else(|| ApiError::not_found("column", &name))
            })
            .transpose()?;
        let order = order.map(|column| {
            let direction = if sorting.ascending == Some(false) { "DESC" } else { "ASC" };
            let others = tie_breakers(definition).into_iter().filter(|name| name != column && names.contains(name));
            format!(
                "ORDER BY {} {direction}{}",
                quote(column),
                others.map(|name| format!(", {}", quote(name))).collect::<String>()
            )
        });
        let name: Vec<String> =
            definition.name.schema.iter().chain([&definition.name.name]).map(|part| quote(part)).collect();
        let from = format!("FROM {} WHERE {}", name.join("."), condition.as_deref().unwrap_or("true"));
        let list = names.iter().map(|column| quote(column)).collect::<Vec<_>>().join(", ");
        let limit = paging.limit();
        let offset = paging.offset();
        let sql = format!("SELECT {list} {from} {} LIMIT {limit} OFFSET {offset}", order.unwrap_or_default());
        let details = json!({"tables": {definition.name.to_string(): names}, "offset": offset, "limit": limit});
        locations.iter().try_for_each(|location| {
            scope.app.store.audit(&scope.user, "browse", ("connection", location), details.clone())
        })?;
        // A single thread reads the rows in the same order each time, so pages neither overlap nor skip rows.
        let options = Options { threads: 1, ..opened.options.clone() };
        let rows = match opened.rows(&sql, &options).await {
            Err(error) if error.misfit.is_some() => {
                opened.rows(&sql, &Options { widen_first: true, ..options.clone() }).await?
            }
            rows => rows?,
        };
        let seen = u64::from(offset) + rows.len() as u64;
        let is_last = rows.len() < limit as usize && (offset == 0 || !rows.is_empty());
        let (total_count, total_is_estimate) = match estimate {
            _ if is_last => (seen, false),
            ..=MAX_COUNTED => {
                let counted = opened.rows(&format!("SELECT count(*) {from}"), &options).await?.concat().pop().flatten();
                (counted.and_then(|count| count.parse().ok()).unwrap_or(seen), false)
            }
            _ => (if rows.is_empty() { estimate } else { estimate.max(seen + 1) }, true),
        };
        Ok(TableData {
            columns: columns.iter().map(|column| ColumnInfo::new(definition, column)).collect(),
            rows,
            total_count,
            total_is_estimate,
        })
    };
    request.open(read).await
}
