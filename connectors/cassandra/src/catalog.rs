//! Reads a keyspace's tables, types and indexes.

use std::collections::HashMap;

use serde_json::Value;
use veilflow_connectors::kept::{Kept, LEDGER};
use veilflow_connectors::sql::name_list;
use veilflow_connectors::{
    Column, Definition, Kind, Meaning, Member, Native, Need, Portable, Result, Shape, Table, TableName, UniqueKey,
    literal, quote, table_id,
};

use crate::values::{cql_type, neutral};
use crate::{Cluster, SYSTEM};

/// The key that a table gets which has none of its own.
pub const STAND_IN_KEY: &str = "_veilflow_key";

/// A table as the server has it.
pub struct Stored {
    pub table: Table,
    pub partition_key: Vec<String>,
    pub kept: Option<Kept>,
}

#[derive(Default)]
pub struct Keyspace {
    pub exists: bool,
    pub tables: Vec<Stored>,
    pub definitions: Vec<Definition>,
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub fn type_of(column: &Column) -> &str {
    column.native_in(SYSTEM).map_or_else(|| cql_type(&column.ty), |native| &native.type_name)
}

impl Keyspace {
    /// `schema` is `None` for the URL's own keyspace.
    pub async fn read(cluster: &Cluster, schema: Option<&String>) -> Result<Self> {
        let within = format!("WHERE keyspace_name = {}", literal(schema.unwrap_or(&cluster.keyspace)));
        let list = async |what: &str| cluster.objects(&format!("* FROM system_schema.{what} {within}")).await;
        let columns = list("columns").await?;
        let indexes = list("indexes").await?;
        let types = list("types").await?;
        let mut keyspace = Self { exists: !list("keyspaces").await?.is_empty(), ..Self::default() };
        let tables = list("tables").await?;
        let name = |name: &str| TableName { schema: schema.cloned(), name: name.into() };
        let mut kept = HashMap::new();
        if tables.iter().any(|table| text(table, "table_name") == LEDGER) {
            let ledger = cluster.objects(&format!("* FROM {}", cluster.qualify(&name(LEDGER)))).await?;
            kept.extend(
                ledger.iter().filter_map(|row| Some((text(row, "name").to_owned(), Kept::parse(text(row, "kept"))?))),
            );
        }
        let needs = |cql: &str| -> Vec<Need> {
            let words: Vec<&str> =
                cql.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
            types
                .iter()
                .map(|user_type| text(user_type, "type_name"))
                .filter(|type_name| words.contains(type_name))
                .map(|type_name| Need::on(&format!("type {type_name}")))
                .collect()
        };
        let new = |kind: Kind, id: String, name: &str| Definition {
            system: SYSTEM.into(),
            kind,
            id,
            name: name.into(),
            ..Definition::default()
        };
        for user_type in &types {
            let [names, kinds] = ["field_names", "field_types"]
                .map(|key| user_type[key].as_array().into_iter().flatten().filter_map(Value::as_str));
            let fields = names.zip(kinds.clone()).map(|(name, kind)| format!("{} {kind}", quote(name)));
            let name = text(user_type, "type_name");
            let statements = vec![format!("({})", fields.collect::<Vec<_>>().join(", "))];
            let needs = kinds.flat_map(needs).collect();
            keyspace.definitions.push(Definition {
                statements,
                needs,
                is_auxiliary: true,
                ..new(Kind::Type, format!("type {name}"), name)
            });
        }
        for (table_row, table) in
            tables.iter().map(|row| (row, text(row, "table_name"))).filter(|(_, table)| *table != LEDGER)
        {
            let mut columns: Vec<&Value> =
                columns.iter().filter(|column| text(column, "table_name") == table).collect();
            columns.sort_by_key(|column| {
                (
                    ["clustering", "partition_key"]
                        .iter()
                        .rev()
                        .position(|kind| *kind == text(column, "kind"))
                        .unwrap_or(2),
                    column["position"].as_i64(),
                )
            });
            let (stored, shape) = describe(name(table), &columns, table_row, kept.remove(table));
            let id = table_id(&stored.table.name);
            let needs = columns.iter().flat_map(|column| needs(text(column, "type"))).collect();
            keyspace.definitions.push(Definition { shape: Some(shape), needs, ..new(Kind::Table, id.clone(), table) });
            for index in indexes.iter().filter(|index| text(index, "table_name") == table) {
                let name = text(index, "index_name");
                let target = text(&index["options"], "target");
                let class = text(&index["options"], "class_name");
                let inner = target.rsplit('(').next().unwrap_or_default().trim_end_matches(')');
                let Some(column) =
                    stored.table.columns.iter().find(|column| column.name == inner || quote(&column.name) == inner)
                else {
                    continue;
                };
                let using = if class.is_empty() { String::new() } else { format!(" USING {}", literal(class)) };
                keyspace.definitions.push(Definition {
                    owner: Some(id.clone()),
                    needs: vec![Need { column: Some(column.name.clone()), ..Need::on(&id) }],
                    statements: vec![format!("({}){using}", target.replacen(inner, "{0}", 1))],
                    portable: (inner == target).then(|| Portable::Index(vec![(column.name.clone(), false)])),
                    ..new(Kind::Index, format!("index {name}"), name)
                });
            }
            keyspace.tables.push(stored);
        }
        Ok(keyspace)
    }
}

/// `columns` are in the order of the key.
fn describe(name: TableName, columns: &[&Value], options: &Value, kept: Option<Kept>) -> (Stored, Shape) {
    let names = |kind: &str| {
        columns
            .iter()
            .filter(|column| text(column, "kind") == kind)
            .map(|column| text(column, "column_name").to_owned())
            .collect::<Vec<_>>()
    };
    let partition_key = names("partition_key");
    let key = [names("partition_key"), names("clustering")].concat();
    let column = |row: &&Value| {
        let (name, cql) = (text(row, "column_name"), text(row, "type"));
        let native = Some(Native { system: SYSTEM.into(), type_name: cql.into(), ..Native::default() });
        let meaning = (cql == "inet").then_some(Meaning::IpAddress);
        Column {
            nullable: !key.iter().any(|key_column| key_column == name),
            native,
            meaning,
            ..Column::new(name, neutral(cql))
        }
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
    let table = Table {
        name,
        definition,
        columns,
        primary_key: Some(UniqueKey { columns: key, ..UniqueKey::default() }),
        ..Table::default()
    };
    (Stored { table, partition_key, kept }, shape)
}

impl Stored {
    /// The table as it was given to the server, if its columns are still those that it got then.
    pub fn as_given(&self) -> Table {
        let stored = || self.table.columns.iter().filter(|column| column.name != STAND_IN_KEY);
        let agrees = |given: &&Table| {
            stored().count() == given.columns.len()
                && stored().all(|column| {
                    given.column_index(&column.name).is_some_and(|at| {
                        given.columns[at].native_in(SYSTEM).is_none()
                            && cql_type(&given.columns[at].ty) == type_of(column)
                    })
                })
        };
        let given = self.kept.as_ref().map(|kept| &kept.table).filter(agrees).unwrap_or(&self.table);
        Table { name: self.table.name.clone(), definition: self.table.definition.clone(), ..given.clone() }
    }

    pub fn token(&self) -> String {
        format!("token({})", name_list(&self.partition_key))
    }
}
