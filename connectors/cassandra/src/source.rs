//! Reads ranges of the token ring in parallel.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use scylla::statement::Statement;
use scylla::value::Row;
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::rows::id_of_key;
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Definitions, Diagnostic, Error, Result, SAMPLE_ROWS, Scan, Source,
    SourceCapabilities, Table, TableName, Type, literal, quote,
};

use crate::catalog::{Keyspace, StoredTable, cql_type_of};
use crate::values::{is_sent_as_json, push_value};
use crate::{Cluster, SYSTEM, driver_error};

/// Pages are small because a whole page is held in memory, and its rows may be wide.
const PAGE_ROWS: i32 = 1000;
const PARTITIONS_PER_CHUNK: u64 = 200_000;

pub struct CassandraSource {
    cluster: Cluster,
    catalog: Catalog,
    definitions: Definitions,
    stored: HashMap<TableName, StoredTable>,
    /// Whether tokens are the usual 64-bit hashes.
    has_murmur_ring: bool,
    budget: Budget,
}

impl CassandraSource {
    /// `other_keyspaces` are read in addition to the keyspace in the URL.
    pub(crate) async fn open(cluster: Cluster, other_keyspaces: &[String], budget: Budget) -> Result<Self> {
        let mut keyspace = Keyspace::read(&cluster, None).await?;
        if !keyspace.exists && other_keyspaces.is_empty() {
            return Err(Error::new(format!("there is no keyspace {}", cluster.keyspace), "check the URL"));
        }
        for other in other_keyspaces {
            keyspace.tables.extend(Keyspace::read(&cluster, Some(other)).await?.tables);
        }
        let catalog = Catalog {
            default_schema: Some(cluster.keyspace.clone()),
            tables: keyspace.tables.iter().map(StoredTable::original_table).collect(),
            diagnostics: vec![Diagnostic::no_snapshot("Cassandra", "copy from it while nothing writes to it")],
            ..Catalog::default()
        };
        let ring = cluster.select_json("partitioner FROM system.local").await?;
        let has_murmur_ring = ring.iter().any(|row| row.to_string().contains("Murmur3"));
        let stored = keyspace.tables.into_iter().map(|stored| (stored.table.name.clone(), stored)).collect();
        Ok(Self { cluster, catalog, definitions: keyspace.definitions.into(), stored, has_murmur_ring, budget })
    }
}

#[async_trait]
impl Source for CassandraSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: SYSTEM, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.cluster.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.definitions.clone())
    }

    fn supports_verbatim(&self, _: &Table, _: usize) -> bool {
        false
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        matches!(ty, Type::Decimal { .. })
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let [keyspace, name] =
            [table.name.schema.as_ref().unwrap_or(&self.cluster.keyspace), &table.name.name].map(|name| literal(name));
        let sizes = format!(
            "partitions_count FROM system.size_estimates WHERE keyspace_name = {keyspace} AND table_name = {name}"
        );
        let sizes = self.cluster.select_json(&sizes).await.unwrap_or_default();
        let rows: u64 = sizes.iter().filter_map(|estimate| estimate["partitions_count"].as_u64()).sum();
        if !self.has_murmur_ring {
            return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: rows }]);
        }
        // The estimate is minutes old and covers only one node, so use at least one chunk for each worker.
        let count = (rows / PARTITIONS_PER_CHUNK).clamp(self.budget.workers() as u64, 4096);
        let bound = |index: u64| i128::from(i64::MIN) + (i128::from(index) << 64) / i128::from(count);
        let part = |index| ChunkRange::Keys { first: bound(index) as i64, last: (bound(index + 1) - 1) as i64 };
        Ok((0..count).map(|index| Chunk { part: part(index), estimated_rows: rows / count }).collect())
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let stored = self.stored.get(&scan.table.name).ok_or_else(|| Error::internal("the table is not known"))?;
        let is_json = |name: &String| {
            stored.table.columns.iter().any(|column| column.name == *name && is_sent_as_json(cql_type_of(column)))
        };
        let mut names: Vec<&String> = scan.schema.fields().iter().map(|field| field.name()).collect();
        if scan.with_ids || scan.columns.is_empty() {
            names.extend(stored.table.primary_key.iter().flat_map(|key| &key.columns));
        }
        let select_list: Vec<String> = names
            .iter()
            .map(|name| if is_json(name) { format!("toJson({})", quote(name)) } else { quote(name) })
            .collect();
        let restriction = match chunk.part {
            ChunkRange::Keys { first, last } => {
                format!("WHERE {0} >= {first} AND {0} <= {last}", stored.token_expression())
            }
            ChunkRange::Sample => format!("LIMIT {SAMPLE_ROWS}"),
            _ => String::new(),
        };
        let table = self.cluster.qualify(&scan.table.name);
        let select = Statement::new(format!("SELECT {} FROM {table} {restriction}", select_list.join(", ")));
        let pager = self.cluster.session.query_iter(select.with_page_size(PAGE_ROWS), ()).await;
        let rows = pager
            .map_err(|error| driver_error(&error, true).in_table(&scan.table.name))?
            .rows_stream::<Row>()
            .map_err(Error::internal)?;
        let widen = |ty: &Type, _: &[u8]| matches!(ty, Type::Decimal { .. }).then_some(Type::Numeric);
        let batcher = Batcher::new(scan.extended(scan.with_ids.then_some(Type::signed(64))), self.budget, widen);
        let as_json: Vec<bool> = names[..scan.columns.len()].iter().map(|name| is_json(name)).collect();
        let with_ids = scan.with_ids;
        let batches =
            stream::try_unfold((rows.fuse(), batcher, as_json), move |(mut rows, mut batcher, as_json)| async move {
                while let Some(row) = rows.try_next().await.map_err(|error| driver_error(&error, false))? {
                    for (column, (value, is_json)) in row.columns.iter().zip(&as_json).enumerate() {
                        push_value(&mut batcher, column, value.as_ref(), *is_json)?;
                    }
                    if with_ids {
                        let key = format!("{:?}", &row.columns[as_json.len()..]);
                        batcher.push_count(as_json.len(), id_of_key(key.as_bytes()))?;
                    }
                    if batcher.end_row() {
                        break;
                    }
                }
                Ok(batcher.take()?.map(|batch| (batch, (rows, batcher, as_json))))
            });
        Ok(batches.boxed())
    }
}
