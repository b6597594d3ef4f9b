//! Runs the final steps of a load, after the last row and before the commit.

use std::collections::HashMap;

use rusqlite::Connection;
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::schema::flat::relation_key;
use veilflow_connectors::sql::quote;
use veilflow_connectors::{Diagnostic, Mode, Result, Table, TargetWork};

use crate::target::SqliteLoadPlan;
use crate::{query_rows, syntax};

/// The sorted ids of the rows whose parent row is missing, by the lowercase name of the parent table.
pub type Orphans = HashMap<String, Vec<Option<i64>>>;

/// Finds a table's orphans. The result is empty if SQLite cannot check the table's foreign keys.
pub fn find_orphans(connection: &Connection, table: &Table) -> Orphans {
    let mut orphans = Orphans::new();
    let sql = "SELECT lower(parent), \"rowid\" FROM pragma_foreign_key_check(?) ORDER BY 2";
    for (parent, id) in query_rows(connection, sql, [&table.name.name], |row| row.try_into()).unwrap_or_default() {
        orphans.entry(parent).or_default().push(id);
    }
    orphans
}

/// Fails if the load has created orphans. They cause only a warning if the source does not enforce the foreign key.
pub fn check_keys(
    connection: &Connection,
    work: &TargetWork,
    plan: &SqliteLoadPlan,
    before: &[Orphans],
) -> Result<Vec<Diagnostic>> {
    let mut diagnostics = Vec::new();
    // A replica's other tables catch up after the load.
    if work.is_for_replica() {
        return Ok(diagnostics);
    }
    for (table, before) in plan.tables_to_check.iter().zip(before) {
        let load = work.loads.iter().find(|load| load.table.name.flat().eq_ignore_ascii_case(&table.name.name));
        for (parent, rows) in find_orphans(connection, table) {
            let earlier = before.get(&parent).map_or(&[][..], Vec::as_slice);
            if rows.len() > earlier.len()
                || load.is_none() && rows.iter().any(|row| earlier.binary_search(row).is_err())
            {
                let mut keys = load.iter().flat_map(|load| &load.table.foreign_keys);
                let count = rows.len();
                let message =
                    format!("{count} rows of the target's table {} are left with no parent in {parent}", table.name);
                diagnostics.push(Diagnostic {
                    kind: veilflow_connectors::ErrorKind::MissingParent,
                    blocks_run: !keys.any(|key| !key.enforced && key.parent.flat().eq_ignore_ascii_case(&parent)),
                    ..Diagnostic::error(message, "copy both tables in one flow, or use mode `merge`")
                });
            }
        }
    }
    fail_on_blocking(diagnostics.clone()).map(|()| diagnostics)
}

/// Makes each AUTOINCREMENT counter continue from the source's value, or from the largest key if that is higher.
pub fn advance_sequences(connection: &Connection, work: &TargetWork) -> rusqlite::Result<()> {
    for table in work.loads.iter().map(|load| &load.table) {
        let key = table.primary_key.iter().flat_map(|key| &key.columns).find_map(|name| table.column_index(name));
        let Some(last) = key.and_then(|key| table.columns[key].last_sequence_value) else { continue };
        let find = "SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND name = ? COLLATE NOCASE";
        let (name, sql): (String, String) = connection.query_row(find, [table.name.flat()], |row| row.try_into())?;
        let floor = if work.options.mode == Mode::Replace {
            format!("(SELECT coalesce(max(_rowid_), 0) FROM {})", quote(&name))
        } else {
            "seq".into()
        };
        let update = format!("UPDATE sqlite_sequence SET seq = max({floor}, ?2) WHERE name = ?1");
        if syntax::has_word(&sql, "AUTOINCREMENT") && connection.execute(&update, (&name, last))? == 0 {
            connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (&name, last))?;
        }
    }
    Ok(())
}

pub fn record_fingerprint(connection: &Connection, work: &TargetWork) -> rusqlite::Result<()> {
    const CREATE: &str = "CREATE TABLE IF NOT EXISTS _veilflow (
        table_name TEXT PRIMARY KEY COLLATE NOCASE, key_fingerprint TEXT, format_version INTEGER) WITHOUT ROWID";
    let fingerprint = &work.stamp.mask_record();
    if fingerprint.is_some() || !work.options.mode.adds() && connection.table_exists(None, "_veilflow")? {
        connection.execute_batch(CREATE)?;
        let mut record = connection.prepare("INSERT OR REPLACE INTO _veilflow VALUES (?, ?, 1)")?;
        for load in &work.loads {
            record.execute((load.table.name.flat(), fingerprint))?;
        }
    }
    Ok(())
}

/// Rebuilds the full-text indexes over the loaded tables. Triggers maintain such an index, and they were disabled
/// during the load, so it still contains the old words.
pub fn rebuild_search_indexes(connection: &Connection, plan: &SqliteLoadPlan) -> rusqlite::Result<()> {
    let list = "SELECT name, sql FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING fts%'";
    let indexes: Vec<(String, String)> = query_rows(connection, list, [], |row| row.try_into())?;
    for (name, sql) in indexes {
        let is_loaded = |name: String| {
            plan.migration.rebuilt.contains(&relation_key(&name))
                || plan.existing.iter().flatten().any(|table| table.name.name.eq_ignore_ascii_case(&name))
        };
        if syntax::option(&sql, "content").is_some_and(is_loaded) {
            connection.execute(&format!("INSERT INTO {0} ({0}) VALUES ('rebuild')", quote(&name)), [])?;
        }
    }
    Ok(())
}
