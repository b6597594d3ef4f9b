//! Tables, columns and keys, as every system describes them. Manifests store these, so fields are only ever added.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Concern, Type};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Whether the flow has been right for it before, so that a name which now matches nothing is of something dropped.
    pub has_changed: bool,
    /// The name of the schema that [`TableName::schema`] leaves out.
    pub default_schema: Option<String>,
    pub tables: Vec<Table>,
    /// Tables of other databases or of extensions that refer to these. They have only their names and those keys.
    pub outside_children: Vec<Table>,
    /// Why there may be foreign keys to these tables that it does not know of.
    pub unseen_keys: Option<Concern>,
    pub concerns: Vec<Concern>,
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

    /// For a system that has no schemas.
    pub fn flat(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    /// `table.column`, as a flow would spell it.
    pub fn label(&self, column: &str) -> String {
        format!("{self}.{}", Spelled(column))
    }
}

/// One part of a name, in double quotes if a flow needs them.
struct Spelled<'a>(&'a str);

impl fmt::Display for Spelled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match !self.0.is_empty() && self.0.chars().all(|c| c.is_alphanumeric() || c == '_') {
            true => f.write_str(self.0),
            false => f.write_str(&crate::sql::quote(self.0)),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", Spelled(schema)))?;
        Spelled(&self.name).fmt(f)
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
    /// The tables that this one inherits from. Each table stands for its own rows alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherits: Vec<TableName>,
    /// The id of its [`crate::Definition`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// Set for a target that cannot read that definition.
    #[serde(skip)]
    pub indexes: Vec<Index>,
    #[serde(skip)]
    pub checks: Vec<Check>,
    /// The partitions whose rows this table stands for. They are not tables of their own.
    #[serde(skip)]
    pub partitions: Vec<TableName>,
    /// The columns that an index starts with.
    #[serde(skip)]
    pub indexed: Vec<String>,
    /// The system's own number for it, which a change of name keeps.
    #[serde(skip)]
    pub id: Option<u32>,
    /// It changes when the rows are rewritten in a way that the log does not tell of.
    #[serde(skip)]
    pub storage: String,
    /// The name that it had when a flow that is being replicated was written.
    #[serde(skip)]
    pub former_name: Option<TableName>,
    /// A view or foreign table, which is copied only when named exactly.
    #[serde(skip)]
    pub is_view: bool,
    /// The names of its columns come from a row that was only taken to be a header.
    #[serde(skip)]
    pub has_guessed_header: bool,
    /// Why the table cannot be read.
    #[serde(skip)]
    pub obstacle: Option<Concern>,
    /// Why it may have more columns than these.
    #[serde(skip)]
    pub unseen_columns: Option<Concern>,
    /// The system keeps the earlier versions of its rows.
    #[serde(skip)]
    pub has_history: bool,
}

impl Table {
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The column that definitions know by this name.
    pub fn defined_as(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.defined_name() == name)
    }

    pub fn label(&self, column: usize) -> String {
        self.name.label(&self.columns[column].name)
    }

    pub fn column_indexes(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.column_index(name)).collect()
    }

    /// Columns that tell all rows apart: the primary key, or a unique key with no NULLs.
    pub fn row_key(&self) -> Option<Vec<usize>> {
        let mut keys = self.keys().enumerate().filter(|(_, key)| !key.indirect);
        keys.find_map(|(place, key)| {
            let is_primary = place == 0 && self.primary_key.is_some();
            let serves = |column: &Column| !column.absent && (is_primary || !column.nullable);
            self.column_indexes(&key.columns).filter(|key| key.iter().all(|&column| serves(&self.columns[column])))
        })
    }

    pub fn may_be_null(&self, column: usize) -> bool {
        let column = &self.columns[column];
        column.nullable && !self.primary_key.iter().any(|key| key.columns.contains(&column.name))
    }

    /// Whether a unique key is on these columns, or on some of them.
    pub fn is_unique_on(&self, columns: &[usize]) -> bool {
        let among = |name: &String| self.column_index(name).is_some_and(|column| columns.contains(&column));
        self.keys().any(|key| !key.indirect && key.columns.iter().all(among))
    }

    /// Whether an index starts with one of these columns.
    pub fn has_index_on(&self, columns: &[usize]) -> bool {
        columns.iter().any(|&column| self.indexed.contains(&self.columns[column].name))
    }

    /// The primary key, then the others.
    pub fn keys(&self) -> impl Iterator<Item = &UniqueKey> {
        self.primary_key.iter().chain(&self.unique_keys)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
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
    /// What its values, or its elements, are, where the neutral type is only their text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<Meaning>,
    /// The column is defined, but its values were left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
    /// Its name in definitions, if it has been given another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
    /// A sequence or the like fills it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_up: bool,
    /// The last value that the source's sequence gave out.
    #[serde(skip)]
    pub last_count: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_masked: bool,
    /// The source generates it, whether or not the target is to.
    #[serde(skip)]
    pub was_generated: bool,
    /// See [`Table::id`] and [`Table::former_name`].
    #[serde(skip)]
    pub id: Option<u32>,
    #[serde(skip)]
    pub former_name: Option<String>,
    /// Its type comes from the look of its values, which are text.
    #[serde(skip)]
    pub is_guessed: bool,
    /// Its rule is not one-to-one.
    #[serde(skip)]
    pub may_collide: bool,
    /// The oldest version of masked values that its rules agree with. 0 if this run does not mask it.
    #[serde(skip)]
    pub mask_version: u32,
    /// Its rule is for text, which its type is not.
    #[serde(skip)]
    pub is_masked_as_text: bool,
    /// Its masked values have nothing to do with the real ones, which must therefore not bound a partition.
    #[serde(skip)]
    pub hides_labels: bool,
    /// Why the column cannot be read.
    #[serde(skip)]
    pub obstacle: Option<Concern>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nullable: true,
            native: None,
            default: None,
            generated_from: None,
            ignores_case: false,
            ignores_accents: false,
            meaning: None,
            absent: false,
            renamed_from: None,
            counts_up: false,
            last_count: None,
            is_masked: false,
            was_generated: false,
            id: None,
            former_name: None,
            is_guessed: false,
            may_collide: false,
            mask_version: 0,
            is_masked_as_text: false,
            hides_labels: false,
            obstacle: None,
        }
    }

    pub fn defined_name(&self) -> &str {
        self.renamed_from.as_deref().unwrap_or(&self.name)
    }

    /// Whether a target is to bring the large objects that its values name.
    pub fn brings_large_objects(&self) -> bool {
        self.meaning == Some(Meaning::LargeObject) && !self.is_masked && !self.absent
    }

    /// The native definition, if it is that system's.
    pub fn native_in(&self, system: &str) -> Option<&Native> {
        self.native.as_ref().filter(|native| native.system == system)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    IpAddress,
    MacAddress,
    Geometry,
    SearchVector,
    /// XML, keys and values, or a record of which some field is opaque.
    Markup,
    /// The number of a large object, which is stored outside the table.
    LargeObject,
}

/// A column in the SQL of the system that it came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Native {
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// As it follows `COLLATE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// For `money`, how many digits it has after its point, unless that is two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_digits: Option<u8>,
    /// Whether the source can hand over stored values that another server of its system takes as they are.
    #[serde(skip)]
    pub travels_verbatim: bool,
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    /// Each with whether it descends.
    pub columns: Vec<(String, bool)>,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    /// In SQL that every system reads alike.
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
    /// An index on expressions of these columns, or on some rows only. Masks must respect it, but it is not created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub indirect: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_update: OnChange,
    pub on_delete: OnChange,
    /// Whether the source vouches that every row has its parent.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}
