//! Builds the catalog from lists that have the same columns for every system.

use std::collections::{BTreeMap, HashMap, HashSet};

use veilflow_connectors::sql::{parse_action, parse_default};
use veilflow_connectors::tokens::{SQLITE, tokens};
use veilflow_connectors::{
    Catalog, Column, ColumnDefault, Definition, Definitions, Error, ForeignKey, Kind, Native, Need, Portable, Result,
    Table, TableName, Type, UniqueKey, table_id,
};

use crate::{Dialect, Session};

/// All that a run keeps in a target has a name that starts with this.
pub const OURS: &str = veilflow_connectors::kept::LEDGER;

#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    /// What tells this database from all others, and the default schema.
    Whoami,
    Schemas,
    /// Schema, table, kind, and about how many rows. The kind is `T`, or `V` for a view, `N` for a table without
    /// transactions, or `H` for one with a history.
    Tables,
    /// In order: schema, table, column, type, 1 if it may be NULL, default, 1 if it counts up, expression, collation.
    Columns,
    /// In order: schema, table, index, `P`, `U`, `I` or for what is no plain index `u` and `i`, column, 1 if it descends.
    Indexes,
    /// In order: schema, table, key, column, the parent's schema, table and column, and the update and delete actions.
    ForeignKeys,
}

impl Listing {
    /// By the query that the session's dialect has for it.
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
        optional(session, sql, width)
    }
}

/// The rows of a query that a dialect may lack.
pub fn optional(session: &mut (impl Session + ?Sized), sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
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
        let instance = optional(session, session.dialect().queries.instance, 1)?.concat().concat();
        Ok(Self { identity: format!("{lineage}{instance}"), lineage, default_schema: row[1].trim().into() })
    }

    pub fn name(&self, schema: &str, table: &str) -> TableName {
        let schema = Some(schema.trim_end()).filter(|name| !name.is_empty() && *name != self.default_schema);
        TableName { schema: schema.map(String::from), name: table.into() }
    }
}

#[derive(Default)]
pub struct Description {
    pub catalog: Catalog,
    pub estimated_rows: HashMap<TableName, u64>,
    pub without_transactions: HashSet<TableName>,
    /// With their children, which may lie outside the catalog.
    pub foreign_keys: Vec<(TableName, ForeignKey)>,
    /// The tables that runs have made for themselves.
    pub ours: Vec<String>,
    /// The names of all indexes and keys, in lower case.
    pub taken: HashSet<String>,
    indexes: Vec<Definition>,
}

impl Description {
    pub fn read(session: &mut dyn Session, current_database: &CurrentDatabase) -> Result<Self> {
        let dialect = session.dialect();
        let mut description = Self::default();
        let mut tables = BTreeMap::new();
        let name = |row: &[String]| current_database.name(&row[0], &row[1]);
        for row in session.list(Listing::Tables)? {
            let name = name(&row);
            if name.name.to_lowercase().starts_with(OURS) {
                description.ours.extend(name.schema.is_none().then(|| name.name.to_lowercase()));
                continue;
            }
            description.without_transactions.extend((row[2] == "N").then(|| name.clone()));
            description.estimated_rows.extend(row[3].parse::<f64>().ok().map(|rows| (name.clone(), rows as u64)));
            let definition = Some(table_id(&name));
            let is_view = row[2] == "V";
            let has_history = row[2] == "H";
            tables.insert(name.clone(), Table { name, definition, is_view, has_history, ..Table::default() });
        }
        for row in session.list(Listing::Columns)? {
            tables.entry(name(&row)).and_modify(|table| table.columns.push(column(dialect, &row)));
        }
        for index in session.list(Listing::Indexes)?.chunk_by(|one, other| one[..3] == other[..3]) {
            description.taken.insert(index[0][2].to_lowercase());
            description
                .indexes
                .extend(tables.get_mut(&name(&index[0])).and_then(|table| add_index(dialect, table, index)));
        }
        for key in session.list(Listing::ForeignKeys)?.chunk_by(|one, other| one[..3] == other[..3]) {
            let (row, names) = (&key[0], |at: usize| key.iter().map(|row| row[at].clone()).collect());
            let key = ForeignKey {
                name: Some(row[2].clone()).filter(|name| !name.is_empty() && !name.starts_with('\0')),
                columns: names(3),
                parent: current_database.name(&row[4], &row[5]),
                parent_columns: names(6),
                on_update: parse_action(&row[7].replace('_', " ")),
                on_delete: parse_action(&row[8].replace('_', " ")),
                // Each of these systems has a way to load rows past a key's check.
                enforced: false,
            };
            description.taken.insert(row[2].to_lowercase());
            match tables.get_mut(&name(row)) {
                Some(table) => table.foreign_keys.push(key.clone()),
                None => description.catalog.outside_children.push(Table {
                    name: name(row),
                    foreign_keys: vec![key.clone()],
                    ..Table::default()
                }),
            }
            description.foreign_keys.push((name(row), key));
        }
        tables.values_mut().for_each(trace_expressions);
        description.catalog.default_schema = Some(current_database.default_schema.clone());
        description.catalog.tables = tables.into_values().collect();
        Ok(description)
    }

    /// The tables and their indexes.
    pub fn definitions(&self, dialect: &Dialect) -> Definitions {
        let tables = self.catalog.tables.iter().map(|table| Definition {
            system: dialect.system.into(),
            id: table_id(&table.name),
            kind: Kind::Table,
            schema: table.name.schema.clone(),
            name: table.name.name.clone(),
            shape: (!table.is_view).then(Default::default),
            ..Definition::default()
        });
        tables.chain(self.indexes.iter().cloned()).collect::<Vec<_>>().into()
    }
}

fn column(dialect: &Dialect, row: &[String]) -> Column {
    let named = dialect.named(&row[3]);
    let given = |at: usize| Some(row[at].trim().to_owned()).filter(|text| !text.is_empty());
    let ty = named.neutral();
    let collation = row[8].to_lowercase();
    let default = given(5).filter(|sql| !sql.eq_ignore_ascii_case("null"));
    let ignores_case = collation.split('_').any(|part| part == "ci");
    Column {
        nullable: row[4] == "1",
        default: default.as_deref().and_then(|sql| portable_default(sql, &ty)),
        counts_up: row[6] == "1",
        ignores_case,
        ignores_accents: ignores_case && !collation.split('_').any(|part| part == "as"),
        meaning: named.meaning(),
        native: Some(Native {
            system: dialect.system.into(),
            type_name: row[3].clone(),
            collation: given(8),
            default,
            generated: given(7),
            money_digits: None,
            travels_verbatim: dialect.text_is_verbatim,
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
        // Some systems escape with it, and some do not.
        _ if sql.contains('\\') => None,
        _ => parse_default(sql.strip_prefix('N').filter(|rest| rest.starts_with('\'')).unwrap_or(sql), ty),
    }
}

/// Returns the definition of an index that is no key.
fn add_index(dialect: &Dialect, table: &mut Table, rows: &[Vec<String>]) -> Option<Definition> {
    let name = &rows[0][2];
    let kind = rows[0][3].as_str();
    // MariaDB ends each key of a versioned table with this column, which is the same in all its present rows.
    let row_end = table
        .columns
        .iter()
        .find(|column| column.native.iter().any(|native| native.generated.as_deref() == Some("ROW END")));
    let rows = rows
        .split_last()
        .filter(|(last, _)| row_end.is_some_and(|column| column.name == last[4]))
        .map_or(rows, |(_, others)| others);
    let known: Vec<(String, bool)> = rows
        .iter()
        .filter(|row| table.column_index(&row[4]).is_some())
        .map(|row| (row[4].clone(), row[5] == "1"))
        .collect();
    let is_plain = known.len() == rows.len() && kind.starts_with(char::is_uppercase);
    let columns: Vec<String> = known.iter().map(|(name, _)| name.clone()).collect();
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
        kind: Kind::Index,
        name: name.clone(),
        needs: known.iter().map(|(name, _)| Need { column: Some(name.clone()), ..Need::on(&id) }).collect(),
        obstacle: (!is_plain).then(|| "it is no plain index on columns".into()),
        portable: Some(Portable::Index(known)),
        owner: Some(id),
        ..Definition::default()
    })
}

/// Gives each generated column all the columns that it reads, through other generated ones too.
fn trace_expressions(table: &mut Table) {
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
            let more: Vec<usize> =
                direct[input].iter().flatten().copied().filter(|index| !read.contains(index)).collect();
            read.extend(more);
            next += 1;
        }
        table.columns[column].generated_from =
            Some(read.into_iter().map(|index| table.columns[index].name.clone()).collect());
    }
}
