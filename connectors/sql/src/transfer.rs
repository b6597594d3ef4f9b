//! Moves staged rows into an existing table.

use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{Load, LoadCounts, Mode, Result, Table, Type};

use crate::load_plan::TablePlacement;
use crate::{Dialect, Session, UpdateSyntax};

/// Returns the condition that rows of two tables or aliases have the same key. All names must already be quoted.
pub fn keys_match_sql(left: &str, right: &str, key: &[String]) -> String {
    key.iter().map(|name| format!("{left}.{name} = {right}.{name}")).collect::<Vec<_>>().join(" AND ")
}

/// Returns a FROM clause with one row for each duplicate key in the table. All names must already be quoted.
pub fn duplicate_keys_sql(table: &str, key: &[String]) -> String {
    let not_null = key.iter().map(|name| format!("{name} IS NOT NULL")).collect::<Vec<_>>().join(" AND ");
    format!("(SELECT {0} FROM {table} WHERE {not_null} GROUP BY {0} HAVING count(*) > 1) repeats", key.join(", "))
}

/// Returns the quoted target names of the columns that match staged rows to existing ones. It is empty if rows are not
/// matched.
pub fn match_key(dialect: &Dialect, load: &Load, placement: &TablePlacement, mode: Mode) -> Vec<String> {
    let existing = placement.existing.as_ref().filter(|_| mode.adds());
    let names = existing.and_then(|existing| load.matching_key(existing, mode)).unwrap_or_default();
    names.iter().filter_map(|name| Some(dialect.quote(&placement.columns[load.position(name)?].name))).collect()
}

/// Fails if two staged rows would match one row of the table.
pub fn check_duplicate_keys(
    session: &mut dyn Session,
    load: &Load,
    placement: &TablePlacement,
    mode: Mode,
) -> Result<()> {
    let Some(existing) = placement.existing.as_ref().filter(|_| mode.adds()) else { return Ok(()) };
    let dialect = session.dialect();
    let names = load.matching_key(existing, mode).unwrap_or_default();
    let from = duplicate_keys_sql(&dialect.qualify(&placement.stage), &match_key(dialect, load, placement, mode));
    match !names.is_empty() && load.may_have_duplicate_keys(existing, &names) && session.has_any_row(&from)? {
        true => Err(duplicate_key_error(&load.table.name, &names)),
        false => Ok(()),
    }
}

pub fn transfer(
    session: &mut dyn Session,
    load: &Load,
    placement: &TablePlacement,
    existing: &Table,
    mode: Mode,
    rows: u64,
) -> Result<LoadCounts> {
    let dialect = session.dialect();
    let table = dialect.qualify(&placement.name);
    let stage = dialect.qualify(&placement.stage);
    let key = match_key(dialect, load, placement, mode);
    let counts_up = |name: &str| existing.column_index(name).is_some_and(|index| existing.columns[index].counts_up);
    let written = load.carried().zip(&placement.columns).filter(|(_, column)| {
        column.generated_from.is_none()
            && column.native.iter().all(|native| Some(&*native.type_name) != dialect.write_dialect.unwritable)
    });
    let written: Vec<(String, bool)> =
        written.map(|(from, column)| (dialect.quote(&column.name), counts_up(&from.name))).collect();
    let row_exists = format!("EXISTS (SELECT 1 FROM {table} t WHERE {})", keys_match_sql("t", "s", &key));
    let matched = if key.is_empty() { 0 } else { session.count(&format!("{stage} s WHERE {row_exists}"))? };
    if mode == Mode::Replace {
        session.execute(&format!("DELETE FROM {table}"))?;
        if let Some(forget_history) = dialect.write_dialect.delete_history.filter(|_| existing.has_history) {
            session.execute(&forget_history(&table))?;
        }
    } else if mode == Mode::Create && session.has_any_row(&table)? {
        return Err(veilflow_connectors::Diagnostic::holds_rows(&placement.name).into());
    }
    let is_read_only = |counts_up: bool| counts_up && dialect.write_dialect.identity_insert.is_some();
    let changed: Vec<&String> = written
        .iter()
        .filter(|(name, counts_up)| !key.contains(name) && !is_read_only(*counts_up))
        .map(|(name, _)| name)
        .collect();
    let mut statements = Vec::new();
    if mode.updates() && matched > 0 && !changed.is_empty() {
        statements.push(update(dialect, &table, &stage, &key, &changed));
    }
    if mode != Mode::Update && rows > matched {
        let has_identity = written.iter().any(|(_, counts_up)| *counts_up);
        let list = written.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        let condition = if matched > 0 { format!(" WHERE NOT {row_exists}") } else { String::new() };
        let select = format!("SELECT {list} FROM {stage} s{condition}");
        statements.extend(dialect.insert(&table, &list, &select, has_identity));
    }
    let statements: Vec<&str> = statements.iter().map(String::as_str).collect();
    if !(dialect.write_dialect.has_ambiguous_local_times && placement.columns.iter().any(|column| column.ty.has_zone()))
    {
        session.in_client_zone(|session| session.run_all(&statements))?;
        return Ok(mode.count_outcome(rows, matched));
    }
    session.run_all(&statements)?;
    if let Some(sql) = recompute_statement(dialect, &format!("{table} t"), existing) {
        let is_staged = format!(" WHERE EXISTS (SELECT 1 FROM {stage} s WHERE {})", keys_match_sql("t", "s", &key));
        session.in_client_zone(|session| session.execute(&(sql + if key.is_empty() { "" } else { &is_staged })))?;
    }
    Ok(mode.count_outcome(rows, matched))
}

/// Returns an UPDATE that recomputes generated columns which depend on the time zone, because rows are loaded in UTC.
/// It sets each timestamp column to itself, which keeps the value even of a column that records the time of each
/// update.
pub fn recompute_statement(dialect: &Dialect, name: &str, table: &Table) -> Option<String> {
    let is_zoned = |name: &String| table.column_index(name).is_some_and(|at| table.columns[at].ty.has_zone());
    let depends_on_zone = table.columns.iter().flat_map(|column| column.generated_from.iter().flatten()).any(is_zoned);
    let times = table
        .columns
        .iter()
        .filter(|column| matches!(column.ty, Type::Timestamp { .. }) && column.generated_from.is_none());
    let assignments: Vec<String> = times.map(|column| format!("{0} = {0}", dialect.quote(&column.name))).collect();
    (dialect.client_zone.is_some() && depends_on_zone && !assignments.is_empty())
        .then(|| (dialect.write_dialect.recompute)(name, &assignments.join(", ")))
}

fn update(dialect: &Dialect, table: &str, stage: &str, key: &[String], changed: &[&String]) -> String {
    let set = |assign: &dyn Fn(&str) -> String| changed.iter().map(|name| assign(name)).collect::<Vec<_>>().join(", ");
    let assignments = set(&|column| format!("{column} = s.{column}"));
    let on = keys_match_sql("t", "s", key);
    let staged = format!("FROM {stage} s WHERE {}", keys_match_sql(table, "s", key));
    match dialect.write_dialect.update {
        UpdateSyntax::Merge => {
            format!("MERGE INTO {table} t USING {stage} s ON ({on}) WHEN MATCHED THEN UPDATE SET {assignments}")
        }
        UpdateSyntax::Join => {
            format!("UPDATE {stage} s JOIN {table} t ON {on} SET {}", set(&|column| format!("t.{column} = s.{column}")))
        }
        UpdateSyntax::From => format!("UPDATE {table} SET {assignments} {staged}"),
        UpdateSyntax::Subqueries => format!(
            "UPDATE {table} SET {} WHERE EXISTS (SELECT 1 {staged})",
            set(&|column| format!("{column} = (SELECT s.{column} {staged})"))
        ),
    }
}
