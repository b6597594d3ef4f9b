//! Routes for schemas, and for tables with their columns and keys.

use std::collections::BTreeSet;

use axum::extract::{Path, Query};
use serde::Serialize;
use utoipa::ToSchema;
use veilflow_engine::connectors::{Column, Table, Type};

use super::{BrowseParams, BrowseRequest, OpenSources};
use crate::reply::{Page, Paging, Reply, Result};

pub fn routes() -> super::Routes {
    crate::api::paths![[schemas], [schema], [tables], [all_tables], [table], [primary_key]]
}

#[derive(Serialize, ToSchema)]
struct SchemaInfo {
    name: String,
    definer_type: &'static str,
}

fn schema_info(name: &str) -> SchemaInfo {
    SchemaInfo { name: name.into(), definer_type: "U" }
}

/// List schemas, excluding system schemas
#[utoipa::path(get, path = "/schemas", params(BrowseParams, Paging), responses((status = 200, body = Reply<Page<SchemaInfo>>)))]
async fn schemas(request: BrowseRequest, Query(paging): Query<Paging>) -> Result<Reply<Page<SchemaInfo>>> {
    request
        .open(async move |request, opened| {
            Ok(paging.paginate(request.sorted(opened.schemas().into_iter().map(schema_info)), |schema| &schema.name))
        })
        .await
}

/// Get a schema
#[utoipa::path(get, path = "/schemas/{schema}", params(BrowseParams), responses((status = 200, body = Reply<SchemaInfo>)))]
async fn schema(request: BrowseRequest, Path(schema): Path<String>) -> Result<Reply<SchemaInfo>> {
    request.open(async move |_, opened| opened.schema(&schema).map(schema_info)).await
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
pub struct TableInfo {
    name: String,
    schema: String,
    /// The table's name as it is written in a flow.
    label: String,
    is_view: bool,
}

pub fn table_info(schema: &str, table: &Table) -> TableInfo {
    TableInfo {
        name: table.name.name.clone(),
        schema: schema.into(),
        label: table.name.to_string(),
        is_view: table.is_view,
    }
}

/// List a schema's tables
#[utoipa::path(get, path = "/schemas/{schema}/tables", params(BrowseParams, Paging), responses((status = 200, body = Reply<Page<TableInfo>>)))]
async fn tables(
    request: BrowseRequest,
    Path(schema): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<TableInfo>>> {
    list_tables(request, Some(schema), paging).await
}

/// List the tables of all schemas
#[utoipa::path(get, path = "/tables", params(BrowseParams, Paging), responses((status = 200, body = Reply<Page<TableInfo>>)))]
async fn all_tables(request: BrowseRequest, Query(paging): Query<Paging>) -> Result<Reply<Page<TableInfo>>> {
    list_tables(request, None, paging).await
}

async fn list_tables(request: BrowseRequest, schema: Option<String>, paging: Paging) -> Result<Reply<Page<TableInfo>>> {
    let list = async move |request: BrowseRequest, opened: OpenSources| {
        let schema = schema.map(|name| opened.schema(&name)).transpose()?;
        let wanted = opened.tables().filter(|found| schema.is_none_or(|schema| found.1 == schema));
        let all: BTreeSet<_> = wanted.map(|found| table_info(found.1, found.2)).collect();
        Ok(paging.paginate(request.sorted(all.into_iter()), |table| &table.name))
    };
    request.open(list).await
}

#[derive(Serialize, ToSchema)]
pub struct ColumnInfo {
    name: String,
    /// The column's name as it is written in a flow, qualified by its table.
    label: String,
    /// The JDBC name of the column's type.
    type_name: &'static str,
    /// The column's native type in the source system.
    type_modifier: String,
    type_precision: Option<u32>,
    type_scale: Option<u8>,
    nullable: bool,
}

impl ColumnInfo {
    pub fn new(table: &Table, column: &Column) -> Self {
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
        let type_modifier =
            column.native.as_ref().map_or_else(|| column.ty.to_string(), |native| native.type_name.clone());
        let name = column.name.clone();
        let label = table.name.label(&column.name);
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
    /// The estimated number of rows.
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
    /// `OK`, or the reason that the table cannot be read.
    status: String,
}

fn key_info(table: &Table) -> Option<KeyInfo> {
    table.primary_key.clone().map(|key| KeyInfo { name: key.name, columns: key.columns })
}

/// Describe a table
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}", params(BrowseParams), responses((status = 200, body = Reply<TableDetails>)))]
async fn table(request: BrowseRequest, Path((schema, table)): Path<(String, String)>) -> Result<Reply<TableDetails>> {
    let describe = async move |request: BrowseRequest, opened: OpenSources| {
        let rows = opened.estimate(&schema, &table).await?;
        let (_, schema, definition) = opened.table(&schema, &table)?[0];
        Ok(TableDetails {
            table: table_info(schema, definition),
            conn_profile_name: request.scope.connection(&request.locations[0])?.name,
            columns: definition.columns.iter().map(|column| ColumnInfo::new(definition, column)).collect(),
            pk_info: key_info(definition),
            stats: Stats { rows },
            status: definition.unreadable_reason.as_ref().map_or("OK", |obstacle| &obstacle.message).into(),
        })
    };
    request.open(describe).await
}

/// Get a table's primary key
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/primary_key", params(BrowseParams), responses((status = 200, body = Reply<KeyInfo>)))]
async fn primary_key(request: BrowseRequest, Path((schema, table)): Path<(String, String)>) -> Result<Reply<KeyInfo>> {
    request
        .open(async move |_, opened| {
            Ok(key_info(opened.table(&schema, &table)?[0].2).unwrap_or(KeyInfo { name: None, columns: Vec::new() }))
        })
        .await
}
