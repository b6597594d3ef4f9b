//! Reads tables, columns and keys from the server's catalog.

use serde::Deserialize;
use veilflow_connectors::sql::parse_default;
use veilflow_connectors::{
    Column, Diagnostic, ForeignKey, NativeColumn, Result, SemanticType, Table, TableName, Type, UniqueKey,
};

use crate::SYSTEM;
use crate::connect::Session;
use crate::types::Types;

#[derive(Clone, Default, Deserialize)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    pub definition: String,
    /// `relkind`.
    pub kind: char,
    pub storage: String,
    pub hides_rows: bool,
    /// An extension's table is listed only if it has foreign keys to ordinary tables.
    #[serde(rename = "is_of_extension")]
    pub belongs_to_extension: bool,
    pub is_hypertable: bool,
    #[serde(rename = "is_not_replayed")]
    pub is_unlogged_on_standby: bool,
    pub partitions: Vec<TableName>,
    pub inherits: Vec<TableName>,
    pub columns: Vec<Attribute>,
    pub unique_keys: Vec<UniqueIndex>,
    pub indexed: Vec<String>,
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub number: u32,
    pub type_oid: u32,
    pub modifier: i32,
    pub type_name: String,
    pub not_null: bool,
    /// `None` if the table has been dropped since the snapshot.
    pub readable: Option<bool>,
    pub collation: Option<String>,
    pub ignores_case: bool,
    pub ignores_accents: bool,
    /// Whether the column has a default, or is an identity column.
    #[serde(rename = "fills_itself")]
    pub has_default: bool,
    #[serde(rename = "always_counts")]
    pub is_always_identity: bool,
    pub is_identity: bool,
    #[serde(rename = "may_name_objects")]
    pub database_has_large_objects: bool,
    pub expression: Option<String>,
    pub generated_from: Option<Vec<String>>,
}

#[derive(Clone, Default, Deserialize)]
pub struct UniqueIndex {
    pub is_primary: bool,
    #[serde(flatten)]
    pub key: UniqueKey,
}

/// Reads the relations that match an SQL condition on `nspname` and `relname`, and the types of their columns.
pub async fn read(session: &Session, condition: &str) -> Result<(Vec<Relation>, Types)> {
    let query =
        include_str!("catalog.sql").split_once('\n').map_or("", |(_, query)| query).replacen("$WANTED", condition, 1);
    let mut relations: Vec<Relation> = session.json(&query).await?;
    relations.retain(|relation| relation.columns.iter().all(|column| column.readable.is_some()));
    let oids: Vec<u32> =
        relations.iter().flat_map(|relation| &relation.columns).map(|column| column.type_oid).collect();
    Ok((relations, Types::load(session, oids.into_iter()).await?))
}

impl Relation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn table(&self, types: &Types) -> Table {
        let keys = |primary| {
            self.unique_keys.iter().filter(move |index| index.is_primary == primary).map(|index| index.key.clone())
        };
        // Each partition may declare the same key.
        let mut foreign_keys: Vec<ForeignKey> = Vec::new();
        for key in &self.foreign_keys {
            let is_same = |seen: &ForeignKey| {
                (&seen.columns, &seen.parent, &seen.parent_columns) == (&key.columns, &key.parent, &key.parent_columns)
            };
            if !foreign_keys.iter().any(is_same) {
                foreign_keys.push(key.clone());
            }
        }
        Table {
            name: self.name.clone(),
            columns: self.columns.iter().map(|attribute| attribute.column(&self.name, types)).collect(),
            primary_key: keys(true).next(),
            unique_keys: keys(false).collect(),
            foreign_keys,
            inherits: self.inherits.clone(),
            definition: Some(self.definition.clone()),
            id: Some(self.oid),
            storage: self.storage.clone(),
            partitions: self.partitions.clone(),
            indexed: self.indexed.clone(),
            is_view: !matches!(self.kind, 'r' | 'p'),
            unreadable_reason: self.obstacle(),
            ..Table::default()
        }
    }

    fn obstacle(&self) -> Option<Diagnostic> {
        let name = &self.name;
        let (message, help) = if self.hides_rows {
            let help = "read as the table's owner or as a role with BYPASSRLS, or skip the table";
            (format!("row security would hide rows of {name} from this role"), help)
        } else if self.is_hypertable {
            let help = "skip it, and name a view of it in `access.tables`, which is copied as a plain table";
            (format!("{name} is a TimescaleDB hypertable, whose rows are stored in other tables"), help)
        } else if self.is_unlogged_on_standby {
            (
                format!("{name} is unlogged, and so a standby does not have its rows"),
                "add it to `access.skip`, or read from the primary",
            )
        } else {
            return None;
        };
        Some(Diagnostic::error(message, help))
    }
}

impl Attribute {
    fn column(&self, table: &TableName, types: &Types) -> Column {
        let ty = types.neutral(self.type_oid, self.modifier);
        let default = self.expression.clone().filter(|_| self.generated_from.is_none());
        Column {
            id: Some(self.number),
            nullable: !self.not_null && !types.not_null(self.type_oid),
            default: default.as_deref().and_then(|sql| parse_default(sql, &ty)),
            counts_up: self.is_identity || default.as_ref().is_some_and(|sql| sql.starts_with("nextval(")),
            native: Some(NativeColumn {
                system: SYSTEM.into(),
                type_name: self.type_name.clone(),
                collation: self.collation.clone(),
                default,
                generated: self.expression.clone().filter(|_| self.generated_from.is_some()),
                money_digits: None,
                supports_verbatim: types.travels_verbatim(self.type_oid),
            }),
            generated_from: self.generated_from.clone(),
            ignores_case: self.ignores_case || types.ignores_case(self.type_oid),
            ignores_accents: self.ignores_accents,
            meaning: (types.meaning(self.type_oid).filter(|_| ty == Type::Other))
                .or((self.database_has_large_objects && types.is_oid(self.type_oid))
                    .then_some(SemanticType::LargeObject)),
            unreadable_reason: (self.readable != Some(true)).then(|| {
                Diagnostic::error(
                    format!("this role may not read {}", table.label(&self.name)),
                    "grant it SELECT on the column and USAGE on the schema, or exclude the column",
                )
            }),
            ..Column::new(&self.name, ty)
        }
    }
}
