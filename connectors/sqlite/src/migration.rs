//! Makes a target database follow the source's schema, inside the transaction that loads it.

use rusqlite::Connection;
use veilflow_connectors::schema::flat::{outlines_of_target, outlines_of_work, relation_key};
use veilflow_connectors::schema::{Migration, Outline, Part, RECORD_TABLE, Record};
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Catalog, Column, DefinitionKind, Result, TableName, TargetWork};

use crate::ddl::column_clause;
use crate::{SYSTEM, catalog, definitions, driver_error, query_rows};

fn outlines(connection: &Connection, catalog: &Catalog) -> Result<Vec<Outline>> {
    let definitions = definitions::read(connection, catalog).map_err(driver_error)?;
    let mut outlines = outlines_of_target(SYSTEM, &catalog.tables, &definitions);
    // A constraint is a part of its table's statement, and cannot be added afterwards.
    let parts = outlines.iter_mut().flat_map(|outline| &mut outline.parts);
    parts.filter(|part| !has_name_in_schema(part)).for_each(|part| part.statements.clear());
    Ok(outlines)
}

fn has_name_in_schema(part: &Part) -> bool {
    part.kind.is_index() || part.kind == DefinitionKind::Trigger
}

pub fn plan(connection: &Connection, catalog: &Catalog, work: &TargetWork) -> Result<Migration> {
    let mut wanted = outlines_of_work(SYSTEM, work, &TableName::flat);
    for table in work.loads.iter().map(|load| &load.table) {
        let name = table.name.flat();
        let Some(outline) = wanted.iter_mut().find(|outline| outline.name == name) else { continue };
        for (part, column) in outline.parts.iter_mut().zip(&table.columns) {
            if column.nullable && column.generated_from.is_none() {
                // SQLite would give a default to the existing rows too, and refuses one that is not constant.
                let native =
                    column.native.clone().map(|native| veilflow_connectors::NativeColumn { default: None, ..native });
                let clause = column_clause(&Column { default: None, native, ..column.clone() }, table);
                part.statements.push(format!("ALTER TABLE {} ADD COLUMN {clause}", quote(&name)));
            }
        }
    }
    let mut rows = Vec::new();
    if connection.table_exists(None, RECORD_TABLE).map_err(driver_error)? {
        let query = format!("SELECT object_key, entry FROM {RECORD_TABLE}");
        rows = query_rows(connection, &query, [], |row| row.try_into()).map_err(driver_error)?;
    }
    Ok(Migration::plan(work, wanted, outlines(connection, catalog)?, Record::parse(rows)?))
}

/// The lowercase names that the migration frees: those of the removed objects, and of their indexes and triggers.
pub fn freed_names(migration: &Migration) -> Vec<String> {
    let names_of = |outline: &Outline| {
        let restored = migration.parts_to_restore(outline);
        let parts = outline
            .parts
            .iter()
            .filter(|part| has_name_in_schema(part) && restored.iter().all(|other| other.label != part.label));
        let names = parts.filter_map(|part| part.label.strip_prefix(&format!("{} ", part.kind)));
        names.chain([outline.name.as_str()]).map(str::to_ascii_lowercase).collect::<Vec<_>>()
    };
    migration.removed().flat_map(names_of).collect()
}

/// The statements that drop the removed objects, and add the new columns.
pub fn before_rows(migration: &Migration) -> Vec<String> {
    let drops = migration.removed().map(|outline| format!("DROP {} {}", outline.kind, quote(&outline.name)));
    drops.chain(migration.additions.values().flatten().flat_map(|part| part.statements.clone())).collect()
}

/// Restores the indexes and triggers that others had added to the rebuilt tables, and records what the run has made.
pub fn finish(connection: &Connection, migration: &Migration) -> Result<()> {
    for outline in migration.removed() {
        for part in migration.parts_to_restore(outline) {
            let outcome = part.statements.iter().try_for_each(|sql| connection.execute_batch(sql));
            outcome.map_err(|error| {
                driver_error(error).within(format_args!("cannot keep the target's {}", outline.describe(part)))
            })?;
        }
    }
    if migration.removes_anything() {
        check_inbound_keys(connection, migration)?;
    }
    let created = migration.keys_to_make();
    let mut after = Vec::new();
    if migration.alters_target(&created) {
        after = outlines(connection, &catalog::read(connection).map_err(driver_error)?)?;
    }
    let update = migration.record_update(&created, Some(&after));
    let create =
        format!("CREATE TABLE IF NOT EXISTS {RECORD_TABLE} (object_key TEXT PRIMARY KEY, entry TEXT) WITHOUT ROWID");
    let mut statements =
        (!update.is_empty()).then_some(create).into_iter().chain(update.statements(RECORD_TABLE, literal));
    statements.try_for_each(|sql| connection.execute_batch(&sql)).map_err(driver_error)
}

/// Fails if a rebuilt table has lost the unique key that another table refers to.
fn check_inbound_keys(connection: &Connection, migration: &Migration) -> Result<()> {
    let query =
        r#"SELECT DISTINCT name, "table" FROM sqlite_schema, pragma_foreign_key_list(name) WHERE type = 'table'"#;
    let keys: Vec<(String, String)> = query_rows(connection, query, [], |row| row.try_into()).map_err(driver_error)?;
    let is_rebuilt = |table: &str| migration.removes(&relation_key(table));
    for (child, parent) in keys.iter().filter(|(child, parent)| is_rebuilt(parent) && !is_rebuilt(child)) {
        // Compiling the statement is enough to find a key that matches no index.
        let compiled = connection.prepare(&format!("PRAGMA foreign_key_check({})", quote(child)));
        compiled.map_err(|error| {
            driver_error(error).within(format_args!("cannot keep the target's foreign key from {child} to {parent}"))
        })?;
    }
    Ok(())
}
