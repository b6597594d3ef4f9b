//! Reads a keyspace's tables, types and indexes.

use std::collections::HashMap;

use serde_json::Value;
use veilflow_connectors::sql::name_list;
use veilflow_connectors::table_metadata::{LEDGER, StoredTableMetadata};
use veilflow_connectors::{
    Column, Definition, DefinitionKind, Dependency, Member, NativeColumn, PortableDefinition, Result, SemanticType,
    Shape, Table, TableName, UniqueKey, literal, quote, table_id,
};

use crate::values::{cql_type, neutral_type};
use crate::{Cluster, SYSTEM};

/// The name of the generated key column for a table that has no key.
pub const SURROGATE_KEY: &str = "_veilflow_key";

/// A table as it is defined on the server.
pub struct StoredTable {
    pub table: Table,
    pub partition_key: Vec<String>,
    pub kept: Option<StoredTableMetadata>,
}

#[derive(Default)]
pub struct Keyspace {
    pub exists: bool,
    pub tables: Vec<StoredTable>,
    pub definitions: Vec<Definition>,
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub fn cql_type_of(column: &Column) -> &str {
    column.native_in(SYSTEM).map_or_else(|| cql_type(&column.ty), |native| &native.type_name)
}

impl Keyspace {
    /// `schema` is `None` for the keyspace in the URL.
    pub async fn read(cluster: &Cluster, schema: Option<&String>) -> Result<Self> {
        let keyspace_filter = format!("WHERE keyspace_name = {}", literal(schema.unwrap_or(&cluster.keyspace)));
        let list = async |system_table: &str| {
            cluster.select_json(&format!("* FROM system_schema.{system_table} {keyspace_filter}")).await
        };
        let columns = list("columns").await?;
        let indexes = list("indexes").await?;
        let types = list("types").await?;
        let mut keyspace = Self { exists: !list("keyspaces").await?.is_empty(), ..Self::default() };
        let tables = list("tables").await?;
        let name = |name: &str| TableName { schema: schema.cloned(), name: name.into() };
        let mut kept = HashMap::new();
        if tables.iter().any(|table| text(table, "table_name") == LEDGER) {
            let ledger = cluster.select_json(&format!("* FROM {}", cluster.qualify(&name(LEDGER)))).await?;
            kept.extend(ledger.iter().filter_map(|row| {
                Some((text(row, "name").to_owned(), StoredTableMetadata::parse(text(row, "kept"))?))
            }));
        }
        let needs = |cql: &str| -> Vec<Dependency> {
            let words: Vec<&str> =
                cql.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
            types
                .iter()
                .map(|user_type| text(user_type, "type_name"))
                .filter(|type_name| words.contains(type_name))
                .map(|type_name| Dependency::on(&format!("type {type_name}")))
                .collect()
        };
        let new_definition = |kind: DefinitionKind, id: String, name: &str| Definition {
            system: SYSTEM.into(),
            kind,
            id,
            name: name.into(),
            ..Definition::default()
        };
        for user_type in &types {
            let [field_names, field_types] = ["field_names", "field_types"]
                .map(|key| user_type[key].as_array().into_iter().flatten().filter_map(Value::as_str));
            let fields = field_names.zip(field_types.clone()).map(|(name, ty)| format!("{} {ty}", quote(name)));
            let name = text(user_type, "type_name");
            let statements = vec![format!("({})", fields.collect::<Vec<_>>().join(", "))];
            let needs = field_types.flat_map(needs).collect();
            keyspace.definitions.push(Definition {
                statements,
                needs,
                is_auxiliary: true,
                ..new_definition(DefinitionKind::Type, format!("type {name}"), name)
            });
        }
        for table_row in tables.iter().filter(|row| text(row, "table_name") != LEDGER) {
            let table = text(table_row, "table_name");
            let mut columns: Vec<&Value> =
                columns.iter().filter(|column| text(column, "table_name") == table).collect();
            columns.sort_by_key(|column| {
                let key_part = ["partition_key", "clustering"].iter().position(|kind| *kind == text(column, "kind"));
                (key_part.unwrap_or(2), column["position"].as_i64())
            });
            let (stored, shape) = describe(name(table), &columns, table_row, kept.remove(table));
            let id = table_id(&stored.table.name);
            let needs = columns.iter().flat_map(|column| needs(text(column, "type"))).collect();
            keyspace.definitions.push(Definition {
                shape: Some(shape),
                needs,
                ..new_definition(DefinitionKind::Table, id.clone(), table)
            });
            for index in indexes.iter().filter(|index| text(index, "table_name") == table) {
                let name = text(index, "index_name");
                let target = text(&index["options"], "target");
                let class = text(&index["options"], "class_name");
                let indexed_column = target.rsplit('(').next().unwrap_or_default().trim_end_matches(')');
                let is_indexed =
                    |column: &&Column| column.name == indexed_column || quote(&column.name) == indexed_column;
                let Some(column) = stored.table.columns.iter().find(is_indexed) else { continue };
                let using = if class.is_empty() { String::new() } else { format!(" USING {}", literal(class)) };
                keyspace.definitions.push(Definition {
                    owner: Some(id.clone()),
                    needs: vec![Dependency { column: Some(column.name.clone()), ..Dependency::on(&id) }],
                    statements: vec![format!("({}){using}", target.replacen(indexed_column, "{0}", 1))],
                    portable: (indexed_column == target)
                        .then(|| PortableDefinition::Index(vec![(column.name.clone(), false)])),
                    ..new_definition(DefinitionKind::Index, format!("index {name}"), name)
                });
            }
            keyspace.tables.push(stored);
        }
        Ok(keyspace)
    }
}

/// `columns` must be in key order: the partition key, then the clustering columns, then the rest.
fn describe(
    name: TableName,
    columns: &[&Value],
    options: &Value,
    kept: Option<StoredTableMetadata>,
) -> (StoredTable, Shape) {
    let names = |kind: &str| -> Vec<String> {
        let of_kind = columns.iter().filter(|column| text(column, "kind") == kind);
        of_kind.map(|column| text(column, "column_name").to_owned()).collect()
    };
    let partition_key = names("partition_key");
    let key = [names("partition_key"), names("clustering")].concat();
    let column = |row: &&Value| {
        let name = text(row, "column_name");
        let cql = text(row, "type");
        let native = Some(NativeColumn { system: SYSTEM.into(), type_name: cql.into(), ..NativeColumn::default() });
        let meaning = (cql == "inet").then_some(SemanticType::IpAddress);
        let nullable = !key.iter().any(|key_column| key_column == name);
        Column { nullable, native, meaning, ..Column::new(name, neutral_type(cql)) }
    };
    let member = |row: &&Value| {
        let clause = [text(row, "clustering_order"), text(row, "kind")]
            .into_iter()
            .find(|word| ["desc", "static"].contains(word));
        Member { name: text(row, "column_name").into(), clause: clause.map(str::to_uppercase), ..Member::default() }
    };
    let tail = format!("default_time_to_live = {}", options["default_time_to_live"].as_i64().unwrap_or(0));
    let shape = Shape {
        members: columns.iter().map(member).collect(),
        partition_key: partition_key.clone(),
        tail,
        ..Shape::default()
    };
    let definition = Some(table_id(&name));
    let columns = columns.iter().map(column).collect();
    let primary_key = Some(UniqueKey { columns: key, ..UniqueKey::default() });
    let table = Table { name, definition, columns, primary_key, ..Table::default() };
    (StoredTable { table, partition_key, kept }, shape)
}

impl StoredTable {
    /// The original definition from the ledger if the columns have not changed since the load, or else the server's.
    pub fn original_table(&self) -> Table {
        let stored = || self.table.columns.iter().filter(|column| column.name != SURROGATE_KEY);
        let is_unchanged = |original: &&Table| {
            stored().count() == original.columns.len()
                && stored().all(|column| {
                    original.column_index(&column.name).is_some_and(|index| {
                        original.columns[index].native_in(SYSTEM).is_none()
                            && cql_type(&original.columns[index].ty) == cql_type_of(column)
                    })
                })
        };
        let original = self.kept.as_ref().map(|kept| &kept.table).filter(is_unchanged).unwrap_or(&self.table);
        Table { name: self.table.name.clone(), definition: self.table.definition.clone(), ..original.clone() }
    }

    pub fn token_expression(&self) -> String {
        format!("token({})", name_list(&self.partition_key))
    }
}
