//! Reads a table's Parquet files themselves where that gives the same rows, and else asks the server.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, Definition, Definitions, Kind, Part, Result, RowFinder, RowSet, Scan, Shape,
    Source, SourceAbilities, Table, TableName, Type, table_id,
};
use veilflow_files::{FileSource, Format};
use veilflow_sql::{Database, DatabaseSource};

use crate::describe::{Described, partitions};
use crate::session::is_type_of;
use crate::{SYSTEM, Server};

pub struct HiveSource {
    server: Server,
    sql: DatabaseSource,
    catalog: Catalog,
    tables: HashMap<TableName, Stored>,
    budget: Budget,
}

struct Stored {
    described: Described,
    /// Whether it is still as Veilflow made it.
    is_ours: bool,
    files: OnceCell<Option<FileSource>>,
}

/// The table as it was given, if Hive still has its columns. Hive itself keeps neither their case nor their exact types.
fn as_given(table: &Table, described: &Described) -> Option<Table> {
    let mut given = described.kept()?.table;
    let has = |name: &str, ty: &Type| {
        described
            .columns
            .iter()
            .any(|(stored_name, theirs)| *stored_name == name.to_lowercase() && is_type_of(theirs, ty))
    };
    let stored = || given.columns.iter().filter(|column| !column.absent);
    if stored().count() != table.columns.len()
        || !stored().all(|column| has(&column.name, &column.ty))
        || given.name.name.to_lowercase() != table.name.name
    {
        return None;
    }
    for column in given.columns.iter_mut().filter(|column| column.ty.is_nested()) {
        (column.ty, column.native) = (Type::Json, None);
    }
    given.foreign_keys.iter_mut().for_each(|key| key.parent.schema = None);
    given.name.schema = None;
    Some(Table { definition: Some(table_id(&given.name)), ..given })
}

impl HiveSource {
    pub(crate) async fn open(server: Server, budget: Budget) -> Result<Self> {
        let database = Database::new(server.clone());
        let sql = spawn_blocking(move || DatabaseSource::open(&database, budget)).await??;
        let found = sql.catalog();
        let mut tables = HashMap::new();
        let mut catalog = Catalog {
            default_schema: found.default_schema.clone(),
            concerns: found.concerns.clone(),
            ..Catalog::default()
        };
        for table in &found.tables {
            let name = table.name.name.clone();
            let described = sql.ask(move |session| Described::of(session, &name)).await?;
            let given = as_given(table, &described);
            let is_ours = given.is_some();
            let table = given.unwrap_or_else(|| table.clone());
            tables.insert(table.name.clone(), Stored { described, is_ours, files: OnceCell::new() });
            catalog.tables.push(table);
        }
        Ok(Self { server, sql, catalog, tables, budget })
    }

    /// Only a URL that names the warehouse allows it, since files know nothing of the server's rules on rows.
    async fn files(&self, table: &Table) -> Result<Option<&FileSource>> {
        let Some(Stored { described, is_ours, files }) = self.tables.get(&table.name) else { return Ok(None) };
        let open = async || {
            let warehouse = self.server.address.option("warehouse").and_then(|location| self.server.place(location));
            let place = self.server.place(described.fact("Location"));
            let place = place.filter(|folder| {
                warehouse
                    .is_some_and(|warehouse| std::path::Path::new(&folder.identity()).starts_with(warehouse.identity()))
            });
            // Hive shifts the timestamps that it writes by its own zone, pads a CHAR, and gives nested values as JSON.
            let is_converted = |(_, ty): &(String, String)| {
                ty.contains('<') || ty.starts_with("char") || ty.starts_with("timestamp") && !is_ours
            };
            let Some(place) =
                place.filter(|_| described.is_plain_parquet() && !described.columns.iter().any(is_converted))
            else {
                return Ok(None);
            };
            let store = place.open()?;
            let name = table.name.name.clone();
            let is_partitioned = !described.partition_by.is_empty();
            let folders = if is_partitioned {
                self.sql.ask(move |session| partitions(session, &name)).await?
            } else {
                vec![String::new()]
            };
            let mut objects = store.list("").await?;
            objects.retain(|object| {
                object.size > 0 && !object.location.parts().any(|part| part.as_ref().starts_with(['.', '_']))
            });
            let found: std::collections::BTreeSet<&str> = objects
                .iter()
                .map(|object| object.location.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder))
                .collect();
            let is_written_by_hive = |object: &object_store::ObjectMeta| {
                !object.location.filename().is_some_and(|name| name.starts_with("part-"))
            };
            let has_times = described.columns.iter().any(|(_, ty)| ty.starts_with("timestamp") || ty == "date");
            if found != folders.iter().map(String::as_str).collect()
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
    fn abilities(&self) -> SourceAbilities {
        self.sql.abilities()
    }

    fn identity(&self) -> &str {
        self.sql.identity()
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        let of_table = |table: &Table| Definition {
            system: SYSTEM.into(),
            id: table_id(&table.name),
            kind: Kind::Table,
            name: table.name.name.clone(),
            shape: (!table.is_view).then(|| Shape {
                partition_key: (table.columns.iter().map(|column| column.name.clone()))
                    .filter(|name| self.tables[&table.name].described.partition_by.contains(&name.to_lowercase()))
                    .collect(),
                ..Shape::default()
            }),
            ..Definition::default()
        };
        Ok(self.catalog.tables.iter().map(of_table).collect::<Vec<_>>().into())
    }

    fn travels_verbatim(&self, _: &Table, _: usize) -> bool {
        false
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        match self.files(table).await? {
            Some(files) => files.chunks(table).await,
            None => self.sql.chunks(table).await,
        }
    }

    /// The server has numbered the rows, so it reads them too.
    async fn chunks_of(&self, _: &Table, rows: &RowSet, _: &[Chunk]) -> Result<Vec<Chunk>> {
        Ok(vec![Chunk { part: Part::Whole, estimated_rows: rows.len() }])
    }

    fn finder(&self) -> Option<&dyn RowFinder> {
        self.sql.finder()
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        match (&chunk.part, self.files(&scan.table).await?) {
            (Part::Pieces { .. } | Part::Files { .. } | Part::Sample, Some(files)) if !scan.with_ids => {
                files.read(scan, chunk).await
            }
            (Part::Pieces { .. } | Part::Files { .. }, Some(files))
                if files.chunks(&scan.table).await?.first() != Some(chunk) =>
            {
                Ok(stream::empty().boxed())
            }
            _ => self.sql.read(scan, chunk).await,
        }
    }
}
