//! Models tables, columns and keys for all systems. Manifests store these types, so fields may only be added.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Diagnostic, Type};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Whether the flow matched an earlier state of this catalog, so that a name that now matches nothing refers to a
    /// dropped object.
    pub has_changed: bool,
    /// The name of the default schema, which [`TableName::schema`] omits.
    pub default_schema: Option<String>,
    pub tables: Vec<Table>,
    /// Tables of other databases or of extensions that refer to `tables`. Only their names and those foreign keys are
    /// set.
    pub external_children: Vec<Table>,
    /// Why some foreign keys to these tables may be missing from the catalog.
    pub hidden_keys_reason: Option<Diagnostic>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// `None` in the system's default schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn bare(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }

    /// Returns `schema.name` as a single name, for systems that have no schemas.
    pub fn flat(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    /// `table.column`, as a flow would spell it.
    pub fn label(&self, column: &str) -> String {
        format!("{self}.{}", FlowIdentifier(column))
    }
}

/// Displays one part of a name, in double quotes if a flow would need them.
struct FlowIdentifier<'a>(&'a str);

impl fmt::Display for FlowIdentifier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match !self.0.is_empty() && self.0.chars().all(|c| c.is_alphanumeric() || c == '_') {
            true => f.write_str(self.0),
            false => f.write_str(&crate::sql::quote(self.0)),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", FlowIdentifier(schema)))?;
        FlowIdentifier(&self.name).fmt(f)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    #[serde(flatten)]
    pub name: TableName,
    pub columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary_key: Option<UniqueKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unique_keys: Vec<UniqueKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// The tables that this table inherits from. Each `Table` covers only its own rows, not those of its descendants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherits: Vec<TableName>,
    /// The id of the table's [`crate::Definition`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// Set only for a target that cannot use the native definition.
    #[serde(skip)]
    pub indexes: Vec<Index>,
    #[serde(skip)]
    pub checks: Vec<Check>,
    /// The partitions that hold this table's rows. They are not listed as separate tables.
    #[serde(skip)]
    pub partitions: Vec<TableName>,
    /// The columns that are the first column of some index.
    #[serde(skip)]
    pub indexed: Vec<String>,
    /// The system's internal id for the table, which survives a rename.
    #[serde(skip)]
    pub id: Option<u32>,
    /// Identifies the table's physical storage. It changes when the rows are rewritten without appearing in the change
    /// log.
    #[serde(skip)]
    pub storage: String,
    /// During replication, the name that the table had when the flow was written.
    #[serde(skip)]
    pub former_name: Option<TableName>,
    /// Whether this is a view or a foreign table, which is copied only if the flow names it exactly.
    #[serde(skip)]
    pub is_view: bool,
    /// Whether the column names come from a row that was only guessed to be a header.
    #[serde(skip)]
    pub has_guessed_header: bool,
    /// Why the table cannot be read.
    #[serde(skip)]
    pub unreadable_reason: Option<Diagnostic>,
    /// Why some of the table's columns may be missing from `columns`.
    #[serde(skip)]
    pub hidden_columns_reason: Option<Diagnostic>,
    /// Whether the system keeps earlier versions of the table's rows.
    #[serde(skip)]
    pub has_history: bool,
}

impl Table {
    /// Identifies the table among all the objects of its source.
    pub fn source_id(&self) -> String {
        self.definition.clone().unwrap_or_else(|| crate::table_id(&self.name))
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Finds a column by the name that definitions use for it, which is its name before any rename.
    pub fn defined_as(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.defined_name() == name)
    }

    pub fn label(&self, column: usize) -> String {
        self.name.label(&self.columns[column].name)
    }

    pub fn column_indexes(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.column_index(name)).collect()
    }

    /// Returns the columns that identify a row: the primary key, or else a unique key that cannot be NULL.
    pub fn row_key(&self) -> Option<Vec<usize>> {
        let mut keys = self.keys().enumerate().filter(|(_, key)| !key.indirect);
        keys.find_map(|(position, key)| {
            let is_primary = position == 0 && self.primary_key.is_some();
            let is_usable = |column: &Column| !column.absent && (is_primary || !column.nullable);
            self.column_indexes(&key.columns).filter(|key| key.iter().all(|&column| is_usable(&self.columns[column])))
        })
    }

    pub fn may_be_null(&self, column: usize) -> bool {
        let column = &self.columns[column];
        column.nullable && !self.primary_key.iter().any(|key| key.columns.contains(&column.name))
    }

    /// Whether a unique key is on these columns, or on some of them.
    pub fn is_unique_on(&self, columns: &[usize]) -> bool {
        let is_included = |name: &String| self.column_index(name).is_some_and(|column| columns.contains(&column));
        self.keys().any(|key| !key.indirect && key.columns.iter().all(is_included))
    }

    /// Whether an index starts with one of these columns.
    pub fn has_index_on(&self, columns: &[usize]) -> bool {
        columns.iter().any(|&column| self.indexed.contains(&self.columns[column].name))
    }

    /// Returns the primary key, then the unique keys.
    pub fn keys(&self) -> impl Iterator<Item = &UniqueKey> {
        self.primary_key.iter().chain(&self.unique_keys)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<NativeColumn>,
    /// A default that any system understands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<ColumnDefault>,
    /// For a generated column, the columns that it may depend on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated_from: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_case: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_accents: bool,
    /// What the values, or their elements, represent, where the neutral type is only their text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<SemanticType>,
    /// The column is defined, but its values were left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
    /// The name that definitions use for the column, if it has been renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
    /// Whether the column is filled by a sequence, an identity or an auto-increment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_up: bool,
    /// The last value that the source's sequence returned.
    #[serde(skip)]
    pub last_sequence_value: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_masked: bool,
    /// A digest of the column's rules, if they mask only some rows or parts of a value. Other rules may mask more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial_rules: Option<String>,
    /// Whether the column is generated in the source, even if it will not be in the target.
    #[serde(skip)]
    pub was_generated: bool,
    /// See [`Table::id`] and [`Table::former_name`].
    #[serde(skip)]
    pub id: Option<u32>,
    #[serde(skip)]
    pub former_name: Option<String>,
    /// Whether the type was inferred from values that are stored as text.
    #[serde(skip)]
    pub is_guessed: bool,
    /// Whether distinct values may become equal, as they do under a rule that is not one-to-one.
    #[serde(skip)]
    pub may_collide: bool,
    /// The oldest version of masked values that the column's rules still reproduce. It is 0 if this run does not mask
    /// the column.
    #[serde(skip)]
    pub mask_version: u32,
    /// Whether the masked values are not taken from an enum's labels, so that the labels must not be copied.
    #[serde(skip)]
    pub hides_labels: bool,
    /// Whether the masked values are unrelated to the real ones, so that real values must not be copied as partition
    /// bounds.
    #[serde(skip)]
    pub hides_value_range: bool,
    /// Why the column cannot be read.
    #[serde(skip)]
    pub unreadable_reason: Option<Diagnostic>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, nullable: true, ..Self::default() }
    }

    pub fn defined_name(&self) -> &str {
        self.renamed_from.as_deref().unwrap_or(&self.name)
    }

    /// Whether the target must also copy the large objects that the column's values refer to.
    pub fn copies_large_objects(&self) -> bool {
        self.meaning == Some(SemanticType::LargeObject) && !self.is_masked && !self.absent
    }

    /// Returns the native definition, if the column comes from `system`.
    pub fn native_in(&self, system: &str) -> Option<&NativeColumn> {
        self.native.as_ref().filter(|native| native.system == system)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SemanticType {
    IpAddress,
    MacAddress,
    Geometry,
    SearchVector,
    /// XML, key-value pairs, or a record that has an opaque field.
    Markup,
    /// The id of a large object, which is stored outside the table.
    LargeObject,
}

/// A column's definition in the SQL of the system that it came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NativeColumn {
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The collation, as it is written after `COLLATE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// For `money`, the number of decimal places, unless it is two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_digits: Option<u8>,
    /// Whether the source can return stored values that another server of the same system accepts unchanged.
    #[serde(skip)]
    pub supports_verbatim: bool,
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    /// Each column's name, and whether its order is descending.
    pub columns: Vec<(String, bool)>,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    /// The condition, in SQL that means the same in every system.
    pub condition: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    Text(String),
    Number(String),
    Boolean(bool),
    Now,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UniqueKey {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub columns: Vec<String>,
    /// Whether this is an expression index or a partial index. Masks must respect it, but it is not created as a key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub indirect: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_update: ReferentialAction,
    pub on_delete: ReferentialAction,
    /// Whether the source guarantees that every child row has a parent.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}
