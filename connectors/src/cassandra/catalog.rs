//! Reads a keyspace's tables, types and indexes.

use std::collections::HashMap;

use serde_json::Value;

use super::values::{cql_type, neutral};
use super::{Cluster, SYSTEM};
use crate::database::table_id;
use crate::kept::{Kept, LEDGER};
use crate::sql::name_list;
use crate::{
    Column, Definition, Kind, Meaning, Member, Native, Need, Portable, Result, Shape, Table, TableName, UniqueKey,
    literal, quote,
};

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
    column.native_in(SYSTEM).map_or_else(|| cql_type(&column.ty), |own| &own.type_name)
}

impl Keyspace {
    /// `schema` is `None` for the URL's own keyspace.
    pub async fn read(cluster: &Cluster, schema: Option<&String>) -> Result<Self> {
        let within = format!("WHERE keyspace_name = {}", literal(schema.unwrap_or(&cluster.keyspace)));
        let list = async |what: &str| cluster.objects(&format!("* FROM system_schema.{what} {within}")).await;
        let (columns, indexes, types) = (list("columns").await?, list("indexes").await?, list("types").await?);
        let (mut keyspace, tables) =
            (Self { exists: !list("keyspaces").await?.is_empty(), ..Self::default() }, list("tables").await?);
        let name = |name: &str| TableName { schema: schema.cloned(), name: name.into() };
        let mut kept = HashMap::new();
        if tables.iter().any(|own| text(own, "table_name") == LEDGER) {
            let ledger = cluster.objects(&format!("* FROM {}", cluster.qualify(&name(LEDGER)))).await?;
            kept.extend(
                ledger.iter().filter_map(|own| Some((text(own, "name").to_owned(), Kept::parse(text(own, "kept"))?))),
            );
        }
        let needs = |cql: &str| -> Vec<Need> {
            let words: Vec<&str> = cql.split(|own: char| !own.is_alphanumeric() && own != '_').collect();
            types
                .iter()
                .map(|own| text(own, "type_name"))
                .filter(|own| words.contains(own))
                .map(|own| Need::on(&format!("type {own}")))
                .collect()
        };
        let new = |kind: Kind, id: String, name: &str| Definition {
            system: SYSTEM.into(),
            kind,
            id,
            name: name.into(),
            ..Definition::default()
        };
        for own in &types {
            let [names, kinds] = ["field_names", "field_types"]
                .map(|key| own[key].as_array().into_iter().flatten().filter_map(Value::as_str));
            let (fields, name) = (
                names.zip(kinds.clone()).map(|(name, kind)| format!("{} {kind}", quote(name))),
                text(own, "type_name"),
            );
            let (statements, needs) =
                (vec![format!("({})", fields.collect::<Vec<_>>().join(", "))], kinds.flat_map(needs).collect());
            keyspace.definitions.push(Definition {
                statements,
                needs,
                is_auxiliary: true,
                ..new(Kind::Type, format!("type {name}"), name)
            });
        }
        for (own, table) in
            tables.iter().map(|own| (own, text(own, "table_name"))).filter(|(_, table)| *table != LEDGER)
        {
            let mut columns: Vec<&Value> = columns.iter().filter(|own| text(own, "table_name") == table).collect();
            columns.sort_by_key(|own| {
                (
                    ["clustering", "partition_key"]
                        .iter()
                        .rev()
                        .position(|kind| *kind == text(own, "kind"))
                        .unwrap_or(2),
                    own["position"].as_i64(),
                )
            });
            let (stored, shape) = describe(name(table), &columns, own, kept.remove(table));
            let id = table_id(&stored.table.name);
            let needs = columns.iter().flat_map(|own| needs(text(own, "type"))).collect();
            keyspace.definitions.push(Definition { shape: Some(shape), needs, ..new(Kind::Table, id.clone(), table) });
            for index in indexes.iter().filter(|own| text(own, "table_name") == table) {
                let (name, target, class) = (
                    text(index, "index_name"),
                    text(&index["options"], "target"),
                    text(&index["options"], "class_name"),
                );
                let inner = target.rsplit('(').next().unwrap_or_default().trim_end_matches(')');
                let Some(column) =
                    stored.table.columns.iter().find(|own| own.name == inner || quote(&own.name) == inner)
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
            .filter(|own| text(own, "kind") == kind)
            .map(|own| text(own, "column_name").to_owned())
            .collect::<Vec<_>>()
    };
    let (partition_key, key) = (names("partition_key"), [names("partition_key"), names("clustering")].concat());
    let column = |own: &&Value| {
        let (name, cql) = (text(own, "column_name"), text(own, "type"));
        let native = Some(Native { system: SYSTEM.into(), type_name: cql.into(), ..Native::default() });
        let meaning = (cql == "inet").then_some(Meaning::IpAddress);
        Column { nullable: !key.iter().any(|own| own == name), native, meaning, ..Column::new(name, neutral(cql)) }
    };
    let member = |own: &&Value| {
        let clause =
            [text(own, "clustering_order"), text(own, "kind")].into_iter().find(|own| ["desc", "static"].contains(own));
        Member { name: text(own, "column_name").into(), clause: clause.map(str::to_uppercase), ..Member::default() }
    };
    let tail = format!("default_time_to_live = {}", options["default_time_to_live"].as_i64().unwrap_or(0));
    let shape = Shape {
        members: columns.iter().map(member).collect(),
        partition_key: partition_key.clone(),
        tail,
        ..Shape::default()
    };
    let (definition, columns) = (Some(table_id(&name)), columns.iter().map(column).collect());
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
        let stored = || self.table.columns.iter().filter(|own| own.name != STAND_IN_KEY);
        let agrees = |given: &&Table| {
            stored().count() == given.columns.len()
                && stored().all(|own| {
                    given.column_index(&own.name).is_some_and(|at| {
                        given.columns[at].native_in(SYSTEM).is_none() && cql_type(&given.columns[at].ty) == type_of(own)
                    })
                })
        };
        let given = self.kept.as_ref().map(|own| &own.table).filter(agrees).unwrap_or(&self.table);
        Table { name: self.table.name.clone(), definition: self.table.definition.clone(), ..given.clone() }
    }

    pub fn token(&self) -> String {
        format!("token({})", name_list(&self.partition_key))
    }
}
