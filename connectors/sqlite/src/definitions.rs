//! Reads what a database defines. SQLite records no dependencies, so a statement needs whatever it mentions.

use std::collections::HashMap;

use rusqlite::Connection;
use veilflow_connectors::{
    Catalog, Definition, Definitions, Kind, Member, Need, Portable, Position, Result, Shape, Table,
};

use crate::{SYSTEM, driver_error, syntax};

pub fn id(name: &str) -> String {
    format!("relation {name}")
}

pub fn read(connection: &Connection, catalog: &Catalog) -> Result<Definitions> {
    let list = "SELECT type, name, tbl_name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY type <> 'table'";
    let row = |row: &rusqlite::Row| Ok([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?]);
    let stored: Vec<[String; 4]> = connection
        .prepare(list)
        .map_err(driver_error)?
        .query_map([], row)
        .map_err(driver_error)?
        .collect::<Result<_, _>>()
        .map_err(driver_error)?;
    let tables: HashMap<String, &Table> =
        catalog.tables.iter().map(|table| (table.name.name.to_ascii_lowercase(), table)).collect();
    // A statement that fails here needs a function or a collation of some other program's.
    let scratch = Connection::open_in_memory().map_err(driver_error)?;
    let mut all = Vec::new();
    for [kind, name, table, sql] in stored {
        let Some(table) = tables.get(&table.to_ascii_lowercase()) else { continue };
        let definition = Definition { system: SYSTEM.into(), id: id(&name), name, ..Definition::default() };
        let owner = Some(id(&table.name.name));
        let compiles = || scratch.execute(&sql, []).is_ok();
        match kind.as_str() {
            "table" if table.is_view => all.push(Definition { kind: Kind::Table, ..definition }),
            "table" => all.extend(of_table(connection, table, definition, &sql, compiles())?),
            "index" => {
                let is_unique = sql.starts_with("CREATE UNIQUE");
                all.push(Definition {
                    kind: if is_unique { Kind::UniqueIndex } else { Kind::Index },
                    portable: plain_index(connection, table, &definition.name)?
                        .map(|index| if is_unique { Portable::Key } else { Portable::Index(index) }),
                    obstacle: (!compiles()).then(|| FOREIGN.into()),
                    needs: column_needs(table, sql.split_once('(').map_or("", |(_, list)| list)),
                    statements: vec![sql],
                    owner,
                    ..definition
                });
            }
            _ => {
                let mentioned = syntax::mentions(&sql).into_iter().filter_map(|word| tables.get(&word));
                let others = mentioned.filter(|other| kind == "trigger" || other.name != table.name);
                let needs = others
                    .flat_map(|other| column_needs(other, &sql).into_iter().chain([Need::on(&id(&other.name.name))]));
                let mut needs: Vec<Need> = needs.collect();
                needs.sort();
                all.push(match kind.as_str() {
                    "view" => Definition { kind: Kind::View, needs, statements: vec![sql], ..definition },
                    _ => Definition {
                        id: format!("trigger {}", definition.name),
                        kind: Kind::Trigger,
                        needs,
                        owner,
                        statements: vec![sql],
                        ..definition
                    },
                });
            }
        }
    }
    Ok(all.into())
}

const FOREIGN: &str = "it uses a function or a collation that SQLite itself does not have";

fn column_needs(table: &Table, sql: &str) -> Vec<Need> {
    let words = syntax::mentions(sql);
    let mentioned = table.columns.iter().filter(|column| words.contains(&column.name.to_ascii_lowercase()));
    mentioned.map(|column| Need { column: Some(column.name.clone()), ..Need::on(&id(&table.name.name)) }).collect()
}

/// The table, and then its checks and defaults, which its own statement makes.
fn of_table(
    connection: &Connection,
    table: &Table,
    definition: Definition,
    sql: &str,
    compiles: bool,
) -> Result<Vec<Definition>> {
    let part = |kind: Kind, name: String, place: usize| Definition {
        id: format!("{kind} {place} of {}", definition.name),
        kind,
        name,
        owner: Some(definition.id.clone()),
        ..definition.clone()
    };
    let checks = syntax::checks(sql).into_iter().zip(1..).map(|((name, condition), place)| Definition {
        statements: vec![condition.into()],
        needs: column_needs(table, condition),
        portable: Some(Portable::Check(condition.into())),
        obstacle: (!compiles).then(|| FOREIGN.into()),
        ..part(Kind::Check, name.unwrap_or_else(|| format!("{}_check{place}", definition.name)), place)
    });
    let with_defaults = table.columns.iter().enumerate().filter(|(_, column)| {
        column.native.iter().flat_map(|native| &native.default).any(|sql| !sql.eq_ignore_ascii_case("null"))
    });
    let defaults = with_defaults.map(|(place, column)| Definition {
        needs: vec![Need { column: Some(column.name.clone()), ..Need::on(&definition.id) }],
        ..part(Kind::Default, column.name.clone(), place)
    });
    let mut all: Vec<Definition> = checks.chain(defaults).collect();
    let last = "SELECT coalesce(max(CAST(seq AS INTEGER)), 0) FROM sqlite_sequence WHERE name = ?";
    let last = syntax::has_word(sql, "AUTOINCREMENT")
        .then(|| connection.query_row(last, [&definition.name], |row| row.get(0)));
    let members = table.columns.iter().map(|column| Member { name: column.name.clone(), ..Member::default() });
    let tail = sql.rsplit_once(')').map_or("", |(_, tail)| tail).into();
    all.push(Definition {
        kind: Kind::Table,
        statements: compiles.then(|| sql.into()).into_iter().collect(),
        shape: Some(Shape { members: members.collect(), tail, is_verbatim: true, ..Shape::default() }),
        position: last.transpose().map_err(driver_error)?.map(|value| Position { value, is_used: true, step: 1 }),
        ..definition
    });
    Ok(all)
}

/// The columns of an index that is on all rows and on no expression.
fn plain_index(connection: &Connection, table: &Table, index: &str) -> Result<Option<Vec<(String, bool)>>> {
    let sql = "SELECT CASE WHEN NOT partial THEN c.name END, c.\"desc\" FROM pragma_index_list(?1) i, pragma_index_xinfo(?2) c
               WHERE i.name = ?2 AND c.key ORDER BY seqno";
    let column = |row: &rusqlite::Row| Ok(row.get::<_, Option<String>>(0)?.zip(Some(row.get(1)?)));
    connection
        .prepare_cached(sql)
        .map_err(driver_error)?
        .query_map([&table.name.name, index], column)
        .map_err(driver_error)?
        .collect::<Result<_, _>>()
        .map_err(driver_error)
}
