//! Reads the definitions of a database's tables, indexes, views and triggers.
//!
//! SQLite records no dependencies, so a statement is assumed to depend on every object that it mentions.

use std::collections::HashMap;

use rusqlite::{Connection, Result};
use veilflow_connectors::{
    Catalog, Definition, DefinitionKind, Definitions, Dependency, Member, PortableDefinition, SequencePosition, Shape,
    Table,
};

use crate::{SYSTEM, query_rows, syntax};

pub fn id(name: &str) -> String {
    format!("relation {name}")
}

pub fn read(connection: &Connection, catalog: &Catalog) -> Result<Definitions> {
    let list = "SELECT type, name, tbl_name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY type <> 'table'";
    let stored: Vec<(String, String, String, String)> = query_rows(connection, list, [], |row| row.try_into())?;
    let tables: HashMap<String, &Table> =
        catalog.tables.iter().map(|table| (table.name.name.to_ascii_lowercase(), table)).collect();
    // A statement that fails in this empty database needs a function or collation that another program defines.
    let scratch = Connection::open_in_memory()?;
    let mut definitions = Vec::new();
    for (kind, name, table, sql) in stored {
        let Some(table) = tables.get(&table.to_ascii_lowercase()) else { continue };
        let definition = Definition { system: SYSTEM.into(), id: id(&name), name, ..Definition::default() };
        let owner = Some(id(&table.name.name));
        let compiles = || scratch.execute(&sql, []).is_ok();
        match kind.as_str() {
            "table" if table.is_view => definitions.push(Definition { kind: DefinitionKind::Table, ..definition }),
            "table" => definitions.extend(table_definitions(connection, table, definition, &sql, compiles())?),
            "index" => {
                let is_unique = sql.starts_with("CREATE UNIQUE");
                definitions.push(Definition {
                    kind: if is_unique { DefinitionKind::UniqueIndex } else { DefinitionKind::Index },
                    portable: plain_index(connection, table, &definition.name)?.map(|index| {
                        if is_unique { PortableDefinition::Key } else { PortableDefinition::Index(index) }
                    }),
                    obstacle: (!compiles()).then(|| NEEDS_EXTENSION.into()),
                    needs: column_needs(table, sql.split_once('(').map_or("", |(_, list)| list)),
                    statements: vec![sql],
                    owner,
                    ..definition
                });
            }
            _ => {
                let mentioned = syntax::mentioned_names(&sql).into_iter().filter_map(|word| tables.get(&word));
                let others = mentioned.filter(|other| kind == "trigger" || other.name != table.name);
                let needs = others.flat_map(|other| {
                    column_needs(other, &sql).into_iter().chain([Dependency::on(&id(&other.name.name))])
                });
                let mut needs: Vec<Dependency> = needs.collect();
                needs.sort();
                let definition = Definition { needs, statements: vec![sql], ..definition };
                definitions.push(match kind.as_str() {
                    "view" => Definition { kind: DefinitionKind::View, ..definition },
                    _ => {
                        let id = format!("trigger {}", definition.name);
                        Definition { id, kind: DefinitionKind::Trigger, owner, ..definition }
                    }
                });
            }
        }
    }
    Ok(definitions.into())
}

const NEEDS_EXTENSION: &str = "it uses a function or a collation that SQLite itself does not have";

fn column_needs(table: &Table, sql: &str) -> Vec<Dependency> {
    let words = syntax::mentioned_names(sql);
    let mentioned = table.columns.iter().filter(|column| words.contains(&column.name.to_ascii_lowercase()));
    mentioned
        .map(|column| Dependency { column: Some(column.name.clone()), ..Dependency::on(&id(&table.name.name)) })
        .collect()
}

/// Returns the definitions of a table and of its checks and defaults. The table's statement creates all of them.
fn table_definitions(
    connection: &Connection,
    table: &Table,
    definition: Definition,
    sql: &str,
    compiles: bool,
) -> Result<Vec<Definition>> {
    let part = |kind: DefinitionKind, name: String, number: usize| Definition {
        id: format!("{kind} {number} of {}", definition.name),
        kind,
        name,
        owner: Some(definition.id.clone()),
        ..definition.clone()
    };
    let checks = syntax::checks(sql).into_iter().zip(1..).map(|((name, condition), number)| Definition {
        statements: vec![condition.into()],
        needs: column_needs(table, condition),
        portable: Some(PortableDefinition::Check(condition.into())),
        obstacle: (!compiles).then(|| NEEDS_EXTENSION.into()),
        ..part(DefinitionKind::Check, name.unwrap_or_else(|| format!("{}_check{number}", definition.name)), number)
    });
    let with_defaults = table.columns.iter().enumerate().filter(|(_, column)| {
        column.native.iter().flat_map(|native| &native.default).any(|sql| !sql.eq_ignore_ascii_case("null"))
    });
    let defaults = with_defaults.map(|(number, column)| Definition {
        needs: vec![Dependency { column: Some(column.name.clone()), ..Dependency::on(&definition.id) }],
        ..part(DefinitionKind::Default, column.name.clone(), number)
    });
    let mut definitions: Vec<Definition> = checks.chain(defaults).collect();
    let query = "SELECT coalesce(max(CAST(seq AS INTEGER)), 0) FROM sqlite_sequence WHERE name = ?";
    let last_value = syntax::has_word(sql, "AUTOINCREMENT")
        .then(|| connection.query_row(query, [&definition.name], |row| row.get(0)));
    let members = table.columns.iter().map(|column| Member { name: column.name.clone(), ..Member::default() });
    let tail = sql.rsplit_once(')').map_or("", |(_, tail)| tail).into();
    definitions.push(Definition {
        kind: DefinitionKind::Table,
        statements: compiles.then(|| sql.into()).into_iter().collect(),
        shape: Some(Shape { members: members.collect(), tail, is_verbatim: true, ..Shape::default() }),
        position: last_value.transpose()?.map(|value| SequencePosition { value, is_used: true, step: 1 }),
        ..definition
    });
    Ok(definitions)
}

/// The columns of an index, each with whether it is descending. `None` for a partial or expression index.
fn plain_index(connection: &Connection, table: &Table, index: &str) -> Result<Option<Vec<(String, bool)>>> {
    let sql = "SELECT CASE WHEN NOT partial THEN c.name END, c.\"desc\" \
               FROM pragma_index_list(?1) i, pragma_index_xinfo(?2) c
               WHERE i.name = ?2 AND c.key ORDER BY seqno";
    let column = |row: &rusqlite::Row| Ok(row.get::<_, Option<String>>(0)?.zip(Some(row.get(1)?)));
    Ok(query_rows(connection, sql, [&table.name.name, index], column)?.into_iter().collect())
}
