//! Builds the CREATE TABLE statement for a table and its keys.

use veilflow_connectors::sql::{checks, default_value, foreign_key, quote, unique_constraints};
use veilflow_connectors::tokens::{SQLITE, splice, tokens};
use veilflow_connectors::{Column, Definition, DefinitionKind, Table};

use crate::{SYSTEM, syntax, types};

pub fn column_type(column: &Column) -> String {
    let name = column.native_in(SYSTEM).map_or_else(|| types::type_name(&column.ty), |native| native.type_name.clone());
    let (word, size) = name.split_once('(').unwrap_or((&name, ""));
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || c == ' ')
        && size.chars().all(|c| c.is_ascii_digit() || " ,)".contains(c));
    if is_plain { name } else { quote(&name) }
}

/// Rewrites an expression from the source to use the new names of renamed columns.
fn with_renamed_columns(sql: &str, table: &Table) -> String {
    let edit = |token: veilflow_connectors::tokens::Token| {
        let had_this_name =
            |column: &&Column| column.renamed_from.as_ref().is_some_and(|old| old.eq_ignore_ascii_case(&token.value()));
        let column = table.columns.iter().find(had_this_name).filter(|_| !token.is_string())?;
        Some((token.start..token.end(), quote(&column.name)))
    };
    splice(sql, tokens(&SQLITE, sql).into_iter().filter_map(edit))
}

pub fn column_clause(column: &Column, table: &Table) -> String {
    let native = column.native_in(SYSTEM);
    let mut sql = format!("{} {}", quote(&column.name), column_type(column));
    if let Some(collation) =
        native.and_then(|native| native.collation.as_deref()).or(column.ignores_case.then_some("NOCASE"))
    {
        sql += &format!(" COLLATE {}", quote(collation));
    }
    if let Some(expression) = native.and_then(|native| native.generated.as_ref()) {
        sql += &format!(" AS {} STORED", with_renamed_columns(expression, table));
    }
    match native.and_then(|native| native.default.clone()).or(column.default.as_ref().map(default_value)) {
        // A bare or double-quoted word is a string here, but inside parentheses it would be a column name.
        Some(word) if word.chars().all(|c| c.is_alphanumeric() || "_\"".contains(c)) => {
            sql += &format!(" DEFAULT {word}")
        }
        Some(word) if word.starts_with('"') => sql += &format!(" DEFAULT {}", quote(word.trim_matches('"'))),
        Some(expression) => sql += &format!(" DEFAULT ({expression})"),
        None => {}
    }
    sql + if column.nullable { "" } else { " NOT NULL" }
}

/// Builds the statement for a table whose original statement cannot be reused. If the source is SQLite, `definition` is
/// the table's definition there, and `parts` are the definitions that the table owns.
pub fn create_table(table: &Table, definition: Option<&Definition>, parts: &[&Definition]) -> String {
    let columns = table.columns.iter().map(|column| column_clause(column, table));
    // An SQLite source's unique indexes are created from their original statements, after the rows are loaded.
    let mut with_inline_keys = table.clone();
    with_inline_keys.unique_keys.retain(|key| definition.is_none() || key.name.is_none());
    let mut keys: Vec<String> = unique_constraints(&with_inline_keys).collect();
    if definition.is_some_and(|definition| definition.position.is_some()) && table.primary_key.is_some() {
        keys[0] = format!("{} AUTOINCREMENT)", keys[0].trim_end_matches(')'));
    }
    let foreign_keys = table.foreign_keys.iter().map(|key| foreign_key(key, &quote(&key.parent.flat())));
    let source_checks =
        parts.iter().filter(|part| part.kind == DefinitionKind::Check).flat_map(|part| &part.statements);
    let source_checks = source_checks.map(|condition| format!("CHECK {}", with_renamed_columns(condition, table)));
    let clauses: Vec<String> =
        columns.chain(keys).chain(foreign_keys).chain(checks(table)).chain(source_checks).collect();
    let has_option = |word| {
        definition
            .and_then(|definition| definition.shape.as_ref())
            .is_some_and(|shape| syntax::has_word(&shape.tail, word))
    };
    let options = [
        (has_option("ROWID") && table.primary_key.is_some()).then_some(" WITHOUT ROWID"),
        (has_option("STRICT") && table.columns.iter().all(|column| !column_type(column).is_empty()))
            .then_some(" STRICT"),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(",");
    format!("CREATE TABLE {} (\n  {}\n){options}", quote(&table.name.flat()), clauses.join(",\n  "))
}
