//! Builds the catalog from listings that have the same columns in every system.

use std::collections::{BTreeMap, HashMap, HashSet};

use veilflow_connectors::sql::{parse_action, parse_default};
use veilflow_connectors::tokens::{SQLITE, tokens};
use veilflow_connectors::{
    Catalog, Column, ColumnDefault, Definition, DefinitionKind, Definitions, Dependency, Error, ForeignKey,
    NativeColumn, PortableDefinition, Result, Table, TableName, Type, UniqueKey, table_id,
};

use crate::{Dialect, Session};

/// The name of the ledger table, and the prefix of every internal table that a run creates in a target.
pub const INTERNAL_TABLE_PREFIX: &str = veilflow_connectors::table_metadata::LEDGER;

#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    /// A unique identifier of this database, and the default schema.
    Whoami,
    Schemas,
    /// Schema, table, kind, and estimated row count. The kind is `T` for an ordinary table, `V` for a view, `N` for a
    /// table without transactions, or `H` for a table with a history.
    Tables,
    /// Schema, table, column, type, 1 if nullable, default, 1 if auto-increment, generation expression, and collation.
    /// The rows are in column order.
    Columns,
    /// Schema, table, index, kind, column, and 1 if descending. The kind is `P` (primary), `U` (unique) or `I` (other),
    /// or `u` or `i` for an index that is not a plain one. The rows are in index and column order.
    Indexes,
    /// Schema, table, key, column, the parent's schema, table and column, and the update and delete actions. The rows
    /// are in key and column order.
    ForeignKeys,
}

impl Listing {
    /// Runs the dialect's query for this listing.
    pub fn by_query(self, session: &mut (impl Session + ?Sized)) -> Result<Vec<Vec<String>>> {
        let queries = &session.dialect().queries;
        let (sql, width) = match self {
            Self::Whoami => (queries.whoami, 2),
            Self::Schemas => (queries.schemas, 1),
            Self::Tables => (queries.tables, 4),
            Self::Columns => (queries.columns, 9),
            Self::Indexes => (queries.indexes, 6),
            Self::ForeignKeys => (queries.foreign_keys, 9),
        };
        optional_query(session, sql, width)
    }
}

/// Runs a query that a dialect may lack. An empty query returns no rows.
pub fn optional_query(session: &mut (impl Session + ?Sized), sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
    if sql.is_empty() { Ok(Vec::new()) } else { session.texts(sql, width) }
}

/// Which database a session is in.
#[derive(Clone)]
pub struct CurrentDatabase {
    pub identity: String,
    /// See [`veilflow_connectors::Source::lineage`].
    pub lineage: String,
    pub default_schema: String,
}

impl CurrentDatabase {
    pub fn of(session: &mut dyn Session) -> Result<Self> {
        let row = session.list(Listing::Whoami)?.pop().ok_or_else(|| Error::internal("the server has no name"))?;
        let lineage = format!("{} {}", session.dialect().system, row[0]);
        let instance = optional_query(session, session.dialect().queries.instance, 1)?.concat().concat();
        Ok(Self { identity: format!("{lineage}{instance}"), lineage, default_schema: row[1].trim().into() })
    }

    pub fn name(&self, schema: &str, table: &str) -> TableName {
        let schema = Some(schema.trim_end()).filter(|name| !name.is_empty() && *name != self.default_schema);
        TableName { schema: schema.map(String::from), name: table.into() }
    }
}

/// The lowercase names of Veilflow's internal tables in the session's schema. Other schemas can have their own.
pub fn internal_tables(session: &mut dyn Session) -> Result<Vec<String>> {
    let database = CurrentDatabase::of(session)?;
    let tables = session.list(Listing::Tables)?.into_iter().map(|row| database.name(&row[0], &row[1].to_lowercase()));
    let internal = tables.filter(|table| table.schema.is_none() && table.name.starts_with(INTERNAL_TABLE_PREFIX));
    Ok(internal.map(|table| table.name).collect())
}

#[derive(Default)]
pub struct DatabaseMetadata {
    pub catalog: Catalog,
    pub estimated_rows: HashMap<TableName, u64>,
    pub without_transactions: HashSet<TableName>,
    /// Every foreign key, with the name of its child table, which may be outside the catalog.
    pub foreign_keys: Vec<(TableName, ForeignKey)>,
    /// The names of Veilflow's internal tables.
    pub internal_tables: Vec<String>,
    /// The table and the lowercase name of each index and key.
    pub used_names: Vec<(TableName, String)>,
    indexes: Vec<Definition>,
}

impl DatabaseMetadata {
    pub fn read(session: &mut dyn Session, current_database: &CurrentDatabase) -> Result<Self> {
        Self::from_listings(session.dialect(), current_database, |listing| session.list(listing))
    }

    pub fn from_listings(
        dialect: &Dialect,
        current_database: &CurrentDatabase,
        mut list: impl FnMut(Listing) -> Result<Vec<Vec<String>>>,
    ) -> Result<Self> {
        let mut metadata = Self::default();
        let mut tables = BTreeMap::new();
        let name = |row: &[String]| current_database.name(&row[0], &row[1]);
        for row in list(Listing::Tables)? {
            let name = name(&row);
            if name.name.to_lowercase().starts_with(INTERNAL_TABLE_PREFIX) {
                metadata.internal_tables.extend(name.schema.is_none().then(|| name.name.to_lowercase()));
                continue;
            }
            metadata.without_transactions.extend((row[2] == "N").then(|| name.clone()));
            metadata.estimated_rows.extend(row[3].parse::<f64>().ok().map(|rows| (name.clone(), rows as u64)));
            let definition = Some(table_id(&name));
            let is_view = row[2] == "V";
            let has_history = row[2] == "H";
            tables.insert(name.clone(), Table { name, definition, is_view, has_history, ..Table::default() });
        }
        for row in list(Listing::Columns)? {
            tables.entry(name(&row)).and_modify(|table| table.columns.push(column(dialect, &row)));
        }
        for index in list(Listing::Indexes)?.chunk_by(|one, other| one[..3] == other[..3]) {
            metadata.used_names.push((name(&index[0]), index[0][2].to_lowercase()));
            metadata
                .indexes
                .extend(tables.get_mut(&name(&index[0])).and_then(|table| add_index(dialect, table, index)));
        }
        for key in list(Listing::ForeignKeys)?.chunk_by(|one, other| one[..3] == other[..3]) {
            let row = &key[0];
            let names = |at: usize| key.iter().map(|row| row[at].clone()).collect();
            let key = ForeignKey {
                name: Some(row[2].clone()).filter(|name| !name.is_empty() && !name.starts_with('\0')),
                columns: names(3),
                parent: current_database.name(&row[4], &row[5]),
                parent_columns: names(6),
                on_update: parse_action(&row[7].replace('_', " ")),
                on_delete: parse_action(&row[8].replace('_', " ")),
                // Each of these systems has a way to load rows without checking foreign keys.
                enforced: false,
            };
            metadata.used_names.push((name(row), row[2].to_lowercase()));
            match tables.get_mut(&name(row)) {
                Some(table) => table.foreign_keys.push(key.clone()),
                None => metadata.catalog.external_children.push(Table {
                    name: name(row),
                    foreign_keys: vec![key.clone()],
                    ..Table::default()
                }),
            }
            metadata.foreign_keys.push((name(row), key));
        }
        tables.values_mut().for_each(trace_generated_columns);
        metadata.catalog.default_schema = Some(current_database.default_schema.clone());
        metadata.catalog.tables = tables.into_values().collect();
        Ok(metadata)
    }

    /// Returns the definitions of the tables and their indexes.
    pub fn definitions(&self, dialect: &Dialect) -> Definitions {
        let tables = self.catalog.tables.iter().map(|table| Definition {
            system: dialect.system.into(),
            id: table_id(&table.name),
            kind: DefinitionKind::Table,
            schema: table.name.schema.clone(),
            name: table.name.name.clone(),
            shape: (!table.is_view).then(Default::default),
            ..Definition::default()
        });
        tables.chain(self.indexes.iter().cloned()).collect::<Vec<_>>().into()
    }
}

fn column(dialect: &Dialect, row: &[String]) -> Column {
    let parsed_type = dialect.parse_native_type(&row[3]);
    let non_empty = |at: usize| Some(row[at].trim().to_owned()).filter(|text| !text.is_empty());
    let ty = parsed_type.neutral();
    let collation = row[8].to_lowercase();
    let default = non_empty(5).filter(|sql| !sql.eq_ignore_ascii_case("null"));
    let ignores_case = collation.split('_').any(|part| part == "ci");
    Column {
        nullable: row[4] == "1",
        default: default.as_deref().and_then(|sql| portable_default(sql, &ty)),
        counts_up: row[6] == "1",
        ignores_case,
        ignores_accents: ignores_case && !collation.split('_').any(|part| part == "as"),
        meaning: parsed_type.meaning(),
        native: Some(NativeColumn {
            system: dialect.system.into(),
            type_name: row[3].clone(),
            collation: non_empty(8),
            default,
            generated: non_empty(7),
            money_digits: None,
            supports_verbatim: dialect.text_is_verbatim,
        }),
        ..Column::new(&row[2], ty)
    }
}

fn portable_default(sql: &str, ty: &Type) -> Option<ColumnDefault> {
    if let Some(inner) = sql.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        return portable_default(inner, ty);
    }
    let function = sql.split('(').next().unwrap_or_default().to_lowercase();
    let is_call = sql[function.len().min(sql.len())..].bytes().all(|byte| b"()0123456789".contains(&byte));
    match function.as_str() {
        "current_timestamp" | "getdate" | "sysdatetime" | "sysdate" | "systimestamp" if is_call => {
            parse_default("now()", ty)
        }
        // A backslash is an escape in some systems, but not in others.
        _ if sql.contains('\\') => None,
        _ => parse_default(sql.strip_prefix('N').filter(|rest| rest.starts_with('\'')).unwrap_or(sql), ty),
    }
}

/// Adds an index to the table. Returns its definition, unless it is a plain primary or unique key.
fn add_index(dialect: &Dialect, table: &mut Table, rows: &[Vec<String>]) -> Option<Definition> {
    let name = &rows[0][2];
    let kind = rows[0][3].as_str();
    // MariaDB appends this column to each key of a versioned table. It has the same value in all current rows.
    let row_end = table
        .columns
        .iter()
        .find(|column| column.native.iter().any(|native| native.generated.as_deref() == Some("ROW END")));
    let rows = rows
        .split_last()
        .filter(|(last, _)| row_end.is_some_and(|column| column.name == last[4]))
        .map_or(rows, |(_, others)| others);
    let index_columns: Vec<(String, bool)> = rows
        .iter()
        .filter(|row| table.column_index(&row[4]).is_some())
        .map(|row| (row[4].clone(), row[5] == "1"))
        .collect();
    let is_plain = index_columns.len() == rows.len() && kind.starts_with(char::is_uppercase);
    let columns: Vec<String> = index_columns.iter().map(|(name, _)| name.clone()).collect();
    table.indexed.extend(columns.first().filter(|_| is_plain).cloned());
    let key_name = Some(name.clone()).filter(|name| !name.is_empty() && name != "PRIMARY");
    match kind {
        "P" => table.primary_key = Some(UniqueKey { name: key_name, columns, indirect: false }),
        "U" | "u" if table.primary_key.iter().all(|key| key.columns != columns) && !columns.is_empty() => {
            table.unique_keys.push(UniqueKey { name: key_name, columns, indirect: !is_plain })
        }
        _ => {}
    }
    if is_plain && kind != "I" {
        return None;
    }
    let id = table_id(&table.name);
    Some(Definition {
        system: dialect.system.into(),
        id: format!("index {name} of {}", table.name),
        kind: DefinitionKind::Index,
        name: name.clone(),
        needs: index_columns
            .iter()
            .map(|(name, _)| Dependency { column: Some(name.clone()), ..Dependency::on(&id) })
            .collect(),
        obstacle: (!is_plain).then(|| "it is not a plain index on columns".into()),
        portable: Some(PortableDefinition::Index(index_columns)),
        owner: Some(id),
        ..Definition::default()
    })
}

/// Sets `generated_from` of each generated column to all the columns that it reads, directly or through other generated
/// columns.
fn trace_generated_columns(table: &mut Table) {
    let mentioned = |column: &Column| {
        let words = tokens(&SQLITE, column.native.as_ref()?.generated.as_ref()?).into_iter();
        let words: HashSet<String> = words.map(|word| word.value().to_lowercase()).collect();
        Some(
            (0..table.columns.len())
                .filter(|&index| words.contains(&table.columns[index].name.to_lowercase()))
                .collect(),
        )
    };
    let direct: Vec<Option<Vec<usize>>> = table.columns.iter().map(mentioned).collect();
    for (column, mut read) in direct.iter().cloned().enumerate().filter_map(|(at, inputs)| Some((at, inputs?))) {
        let mut next = 0;
        while let Some(&input) = read.get(next) {
            let indirect_inputs: Vec<usize> =
                direct[input].iter().flatten().copied().filter(|index| !read.contains(index)).collect();
            read.extend(indirect_inputs);
            next += 1;
        }
        table.columns[column].generated_from =
            Some(read.into_iter().map(|index| table.columns[index].name.clone()).collect());
    }
}
