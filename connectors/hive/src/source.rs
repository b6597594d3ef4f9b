//! Reads a table directly from its Parquet files if that gives the same rows, and otherwise through the server.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Column, Definition, DefinitionKind, Definitions, Result, RowFinder,
    RowSet, Scan, Shape, Source, SourceCapabilities, Table, TableName, Type, table_id,
};
use veilflow_files::{FileSource, Format};
use veilflow_sql::{Database, DatabaseSource};

use crate::describe::{TableDescription, partitions};
use crate::session::is_type_of;
use crate::{SYSTEM, Server};

pub struct HiveSource {
    server: Server,
    sql: DatabaseSource,
    catalog: Catalog,
    tables: HashMap<TableName, StoredTable>,
    budget: Budget,
}

struct StoredTable {
    description: TableDescription,
    /// Whether Veilflow created the table, and its columns have not changed since.
    is_from_veilflow: bool,
    files: OnceCell<Option<FileSource>>,
}

/// The original definition that Veilflow recorded, if the table still has those columns. Hive preserves neither the
/// case of their names nor their exact types.
fn original_table(table: &Table, description: &TableDescription) -> Option<Table> {
    let mut original = description.kept()?.table;
    let has_column = |column: &Column| {
        let name = column.name.to_lowercase();
        description.columns.iter().any(|(stored_name, ty)| *stored_name == name && is_type_of(ty, &column.ty))
    };
    let stored = || original.columns.iter().filter(|column| !column.absent);
    if stored().count() != table.columns.len()
        || !stored().all(has_column)
        || original.name.name.to_lowercase() != table.name.name
    {
        return None;
    }
    for column in original.columns.iter_mut().filter(|column| column.ty.is_nested()) {
        (column.ty, column.native) = (Type::Json, None);
    }
    original.foreign_keys.iter_mut().for_each(|key| key.parent.schema = None);
    original.name.schema = None;
    Some(Table { definition: Some(table_id(&original.name)), ..original })
}

impl HiveSource {
    pub(crate) async fn open(server: Server, budget: Budget) -> Result<Self> {
        let database = Database::new(server.clone());
        let sql = spawn_blocking(move || DatabaseSource::open(&database, budget)).await??;
        let sql_catalog = sql.catalog();
        let mut tables = HashMap::new();
        let mut catalog = Catalog {
            default_schema: sql_catalog.default_schema.clone(),
            diagnostics: sql_catalog.diagnostics.clone(),
            ..Catalog::default()
        };
        for table in &sql_catalog.tables {
            let name = table.name.name.clone();
            let description = sql.run_on_session(move |session| TableDescription::of(session, &name)).await?;
            let original = original_table(table, &description);
            let is_from_veilflow = original.is_some();
            let table = original.unwrap_or_else(|| table.clone());
            tables.insert(table.name.clone(), StoredTable { description, is_from_veilflow, files: OnceCell::new() });
            catalog.tables.push(table);
        }
        Ok(Self { server, sql, catalog, tables, budget })
    }

    /// Opens the table's files, if they can be read directly. The URL must opt in by naming the warehouse, because
    /// reading files bypasses the server's row-level access rules.
    async fn files(&self, table: &Table) -> Result<Option<&FileSource>> {
        let Some(StoredTable { description, is_from_veilflow, files }) = self.tables.get(&table.name) else {
            return Ok(None);
        };
        let open = async || {
            let warehouse =
                self.server.address.option("warehouse").and_then(|location| self.server.parse_location(location));
            let place = self.server.parse_location(description.attribute("Location"));
            let place = place.filter(|folder| {
                warehouse
                    .is_some_and(|warehouse| std::path::Path::new(&folder.identity()).starts_with(warehouse.identity()))
            });
            // Hive shifts the timestamps it writes by its time zone, pads CHAR, and returns nested values as JSON.
            let is_converted = |(_, ty): &(String, String)| {
                ty.contains('<') || ty.starts_with("char") || ty.starts_with("timestamp") && !is_from_veilflow
            };
            let Some(place) =
                place.filter(|_| description.is_plain_parquet() && !description.columns.iter().any(is_converted))
            else {
                return Ok(None);
            };
            let store = place.open()?;
            let name = table.name.name.clone();
            let partition_folders = match description.partition_by.is_empty() {
                true => vec![String::new()],
                false => self.sql.run_on_session(move |session| partitions(session, &name)).await?,
            };
            let mut objects = store.list("").await?;
            objects.retain(|object| {
                object.size > 0 && !object.location.parts().any(|part| part.as_ref().starts_with(['.', '_']))
            });
            let listed_folders: std::collections::BTreeSet<&str> = objects
                .iter()
                .map(|object| object.location.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder))
                .collect();
            let is_written_by_hive = |object: &object_store::ObjectMeta| {
                !object.location.filename().is_some_and(|name| name.starts_with("part-"))
            };
            let has_times = description.columns.iter().any(|(_, ty)| ty.starts_with("timestamp") || ty == "date");
            if listed_folders != partition_folders.iter().map(String::as_str).collect()
                || has_times && objects.iter().any(is_written_by_hive)
            {
                return Ok(None);
            }
            let source = FileSource::of_table(&store, objects, Format::Parquet, table.clone(), self.budget).await?;
            Ok::<_, veilflow_connectors::Error>(source.has_all_columns(table).then_some(source))
        };
        Ok(files.get_or_try_init(open).await?.as_ref())
    }
}

#[async_trait]
impl Source for HiveSource {
    fn capabilities(&self) -> SourceCapabilities {
        self.sql.capabilities()
    }

    fn identity(&self) -> &str {
        self.sql.identity()
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let definition_of = |table: &Table| Definition {
            system: SYSTEM.into(),
            id: table_id(&table.name),
            kind: DefinitionKind::Table,
            name: table.name.name.clone(),
            shape: (!table.is_view).then(|| Shape {
                partition_key: (table.columns.iter().map(|column| column.name.clone()))
                    .filter(|name| self.tables[&table.name].description.partition_by.contains(&name.to_lowercase()))
                    .collect(),
                ..Shape::default()
            }),
            ..Definition::default()
        };
        Ok(self.catalog.tables.iter().map(definition_of).collect::<Vec<_>>().into())
    }

    fn supports_verbatim(&self, _: &Table, _: usize) -> bool {
        false
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        match self.files(table).await? {
            Some(files) => files.chunks(table).await,
            None => self.sql.chunks(table).await,
        }
    }

    /// The server assigned the row ids, so the rows must be read through the server too.
    async fn chunks_of(&self, _: &Table, rows: &RowSet, _: &[Chunk]) -> Result<Vec<Chunk>> {
        Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: rows.len() }])
    }

    fn finder(&self) -> Option<&dyn RowFinder> {
        self.sql.finder()
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        match (&chunk.part, self.files(&scan.table).await?) {
            (ChunkRange::Pieces { .. } | ChunkRange::Files { .. } | ChunkRange::Sample, Some(files))
                if !scan.with_ids =>
            {
                files.read(scan, chunk).await
            }
            (ChunkRange::Pieces { .. } | ChunkRange::Files { .. }, Some(files))
                if files.chunks(&scan.table).await?.first() != Some(chunk) =>
            {
                Ok(stream::empty().boxed())
            }
            _ => self.sql.read(scan, chunk).await,
        }
    }
}
