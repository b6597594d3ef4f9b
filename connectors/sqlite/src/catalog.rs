//! Reads tables, columns and keys through SQLite's pragmas.

use rusqlite::{Connection, Result};
use veilflow_connectors::sql::{parse_action, parse_default};
use veilflow_connectors::{Catalog, Column, Diagnostic, ForeignKey, NativeColumn, Table, TableName, UniqueKey};

use crate::{SYSTEM, definitions, driver_error, query_rows, syntax, types};

pub fn read(connection: &Connection) -> Result<Catalog> {
    // Shadow tables hold the internal data of virtual tables, such as full-text indexes.
    let list = "SELECT name, type, strict FROM pragma_table_list
                WHERE schema = ? AND type <> 'shadow' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' \
                AND name NOT LIKE '\\_veilflow%' ESCAPE '\\' ORDER BY name";
    let mut catalog = Catalog { default_schema: Some("main".into()), ..Default::default() };
    let listed: Vec<(String, String, bool)> = query_rows(connection, list, ["main"], |row| row.try_into())?;
    for (name, kind, strict) in listed {
        let mut table = Table { name: TableName::bare(&name), is_view: kind != "table", ..Default::default() };
        table.definition = Some(definitions::id(&name));
        let failure = describe_table(connection, &mut table, strict).err();
        table.unreadable_reason = failure.map(|error| driver_error(error).in_table(&table.name).into());
        if kind == "virtual" {
            let message = format!("{} is a virtual table, and is copied only if `access.tables` names it", table.name);
            catalog.diagnostics.push(Diagnostic::warning(message, "list it there to copy it as an ordinary table"));
        }
        catalog.tables.push(table);
    }
    for index in 0..catalog.tables.len() {
        catalog.tables[index].foreign_keys = foreign_keys(connection, &catalog.tables[index], &catalog.tables)?;
    }
    Ok(catalog)
}

fn describe_table(connection: &Connection, table: &mut Table, strict: bool) -> Result<()> {
    let name = table.name.name.as_str();
    let mut key_columns = Vec::new();
    let sql = "SELECT name, type, \"notnull\", dflt_value, pk, hidden FROM pragma_table_xinfo(?) WHERE hidden <> 1";
    table.columns = query_rows(connection, sql, [name], |row| {
        let (column, declared): (String, String) = (row.get(0)?, row.get(1)?);
        let default: Option<String> = row.get(3)?;
        let ty = types::neutral(&declared);
        let collation = connection.column_metadata(None, name, column.as_str()).ok().and_then(|metadata| metadata.1);
        let collation = collation
            .map(|name| name.to_string_lossy().to_uppercase())
            .filter(|name| name == "NOCASE" || name == "RTRIM");
        key_columns.extend(Some((row.get::<_, u32>(4)?, column.clone())).filter(|(position, _)| *position > 0));
        Ok(Column {
            nullable: !row.get(2)?,
            default: default.as_deref().and_then(|sql| parse_default(sql, &ty)),
            generated_from: (row.get::<_, u32>(5)? > 1).then(Vec::new),
            ignores_case: collation.as_deref() == Some("NOCASE"),
            native: Some(NativeColumn {
                system: SYSTEM.into(),
                // Outside a strict table, `ANY` would turn text into numbers.
                type_name: if strict && declared.eq_ignore_ascii_case("any") { String::new() } else { declared },
                collation,
                default,
                money_digits: None,
                supports_verbatim: true,
                ..Default::default()
            }),
            ..Column::new(column, ty)
        })
    })?;
    if table.columns.iter().any(|column| column.generated_from.is_some()) {
        let sql = "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?";
        let statements: Vec<String> = query_rows(connection, sql, [name], |row| row.get(0))?;
        read_expressions(&mut table.columns, &statements.concat());
    }
    key_columns.sort();
    let columns: Vec<String> = key_columns.into_iter().map(|(_, column)| column).collect();
    table.primary_key = (!columns.is_empty()).then(|| UniqueKey { columns, ..Default::default() });
    // A key with a separate index is not the row id, but declaring it `INTEGER` would make it the row id in a copy.
    if !query_rows(connection, "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name], |_| Ok(()))?.is_empty()
        && let Some(&[key]) = table.row_key().as_deref()
        && let Some(native) =
            table.columns[key].native.as_mut().filter(|native| native.type_name.eq_ignore_ascii_case("integer"))
    {
        native.type_name = "INT".into();
    }
    if let Some(&[key]) = table.row_key().as_deref() {
        let column = &mut table.columns[key];
        column.counts_up = column.native.iter().any(|native| native.type_name.eq_ignore_ascii_case("integer"));
    }
    table.unique_keys = unique_keys(connection, table)?;
    let sql = "SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c WHERE seqno = 0 AND NOT partial";
    let leading_columns =
        query_rows(connection, sql, [name], |row| row.get::<_, Option<String>>(0))?.into_iter().flatten();
    table.indexed = leading_columns.chain(table.primary_key.iter().map(|key| key.columns[0].clone())).collect();
    Ok(())
}

/// Records the expression of each generated column, and the columns that it depends on directly or indirectly.
fn read_expressions(columns: &mut [Column], sql: &str) {
    let expressions = syntax::generated_expressions(sql);
    let count = columns.len();
    for (&position, expression) in expressions.iter().filter(|(position, _)| **position < count) {
        let mut sources = Vec::new();
        let mut pending = vec![*expression];
        while let Some(words) = pending.pop().map(syntax::mentioned_names) {
            for (at, column) in columns.iter().enumerate() {
                if words.contains(&column.name.to_ascii_lowercase())
                    && at != position
                    && !sources.contains(&column.name)
                {
                    sources.push(column.name.clone());
                    pending.extend(expressions.get(&at));
                }
            }
        }
        columns[position].generated_from = Some(sources);
        columns[position].native.iter_mut().for_each(|native| native.generated = Some((*expression).into()));
    }
}

fn unique_keys(connection: &Connection, table: &Table) -> Result<Vec<UniqueKey>> {
    let sql =
        "SELECT i.name, partial, lower(sql) FROM pragma_index_list(?) i LEFT JOIN sqlite_schema s ON s.name = i.name
               WHERE \"unique\" AND origin <> 'pk' ORDER BY seq DESC";
    let indexes = query_rows(connection, sql, [&table.name.name], |row| row.try_into())?;
    let key = |(index, partial, sql): (String, bool, Option<String>)| {
        let parts: Vec<Option<String>> =
            query_rows(connection, "SELECT name FROM pragma_index_info(?) ORDER BY seqno", [&index], |row| row.get(0))?;
        let name = sql.is_some().then_some(index);
        Ok(match parts.into_iter().collect() {
            Some(columns) => UniqueKey { name, columns, indirect: partial },
            None => {
                let expressions = sql.as_deref().and_then(|sql| sql.split_once('(')).map_or("", |(_, rest)| rest);
                let mentioned =
                    table.columns.iter().filter(|column| expressions.contains(&column.name.to_ascii_lowercase()));
                UniqueKey { name, columns: mentioned.map(|column| column.name.clone()).collect(), indirect: true }
            }
        })
    };
    indexes.into_iter().map(key).collect()
}

/// SQLite matches names case-insensitively, and allows foreign keys to missing tables or columns. Such keys are
/// omitted.
fn foreign_keys(connection: &Connection, table: &Table, tables: &[Table]) -> Result<Vec<ForeignKey>> {
    let sql = "SELECT \"table\", json_group_array(\"from\" ORDER BY seq), \
               json_group_array(\"to\" ORDER BY seq), on_update, on_delete
               FROM pragma_foreign_key_list(?) GROUP BY id ORDER BY id DESC";
    let resolve_columns = |table: &Table, json: &str| -> Option<Vec<String>> {
        let stored_name = |name: &String| {
            Some(table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))?.name.clone())
        };
        match serde_json::from_str::<Vec<String>>(json) {
            Ok(names) => names.iter().map(stored_name).collect(),
            Err(_) => Some(table.primary_key.as_ref()?.columns.clone()),
        }
    };
    let key = |(parent, from, to, on_update, on_delete): (String, String, String, String, String)| {
        let parent = tables.iter().find(|table| table.name.name.eq_ignore_ascii_case(&parent))?;
        Some(ForeignKey {
            name: None,
            columns: resolve_columns(table, &from)?,
            parent: parent.name.clone(),
            parent_columns: resolve_columns(parent, &to)?,
            on_update: parse_action(&on_update),
            on_delete: parse_action(&on_delete),
            enforced: false,
        })
    };
    if table.is_view {
        return Ok(Vec::new());
    }
    let declared = query_rows(connection, sql, [&table.name.name], |row| row.try_into())?;
    Ok(declared.into_iter().filter_map(key).filter(|key| key.columns.len() == key.parent_columns.len()).collect())
}
