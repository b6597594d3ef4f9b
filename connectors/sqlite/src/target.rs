//! Inspects a target database, plans the load, and reports any conflicts.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use veilflow_connectors::editor::{CONTROL_TABLE_PREFIX, STATE_TABLE, state_query};

use async_trait::async_trait;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tokio::task::spawn_blocking;
use veilflow_connectors::disk::path_identity;
use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::schema::Migration;
use veilflow_connectors::schema::flat::relation_key;
use veilflow_connectors::sql::quote;
use veilflow_connectors::{
    Budget, Column, Diagnostic, Endpoint, Load, Precondition, Requirement, Result, Source, Staging, Table, TableName,
    Target, TargetCapabilities, TargetCheck, TargetWork, Type,
};

use crate::ddl::column_type;
use crate::script::DdlScript;
use crate::staging::SqliteStaging;
use crate::{SYSTEM, catalog, driver_error, migration, open, query_rows, types};

pub const CAPABILITIES: TargetCapabilities = TargetCapabilities {
    system: SYSTEM,
    is_database: true,
    rebuilds_tables: true,
    has_inline_keys: true,
    enforces_keys: true,
    default_schema: "main",
    names_ignore_case: true,
    ..TargetCapabilities::PLAIN
};

pub struct SqliteTarget {
    path: PathBuf,
    identity: String,
    budget: Budget,
}

impl SqliteTarget {
    pub fn new(path: PathBuf, budget: Budget) -> Self {
        Self { identity: path_identity(&path), path, budget }
    }
}

#[async_trait]
impl Target for SqliteTarget {
    fn capabilities(&self) -> TargetCapabilities {
        CAPABILITIES
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn table_location(&self, table: &TableName) -> String {
        table.flat()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        crate::DatabaseFile(self.path.clone()).open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName::bare(table.flat())
    }

    async fn replica_state_pieces(&self) -> Result<Vec<String>> {
        let path = self.path.clone();
        let read = move || {
            let name = format!("{CONTROL_TABLE_PREFIX}{STATE_TABLE}");
            let connection = open(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            if !connection.table_exists(None, &*name).map_err(driver_error)? {
                return Ok(Vec::new());
            }
            query_rows(&connection, &state_query(&name), [], |row| row.get(0)).map_err(driver_error)
        };
        if self.path.exists() { spawn_blocking(read).await? } else { Ok(Vec::new()) }
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        let path = self.path.clone();
        let work = work.clone();
        let plan = spawn_blocking(move || match path.exists() {
            true => SqliteLoadPlan::of(&open(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?, &work)
                .map_err(|error| error.within(path.display())),
            false => SqliteLoadPlan::of(&Connection::open_in_memory().map_err(driver_error)?, &work),
        });
        let SqliteLoadPlan { diagnostics, preconditions, migration, .. } = plan.await??;
        Ok(TargetCheck { diagnostics, preconditions, schema_changes: migration.changes })
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        let path = self.path.clone();
        let work = work.clone();
        Ok(Arc::new(spawn_blocking(move || SqliteStaging::open(path, work)).await??))
    }
}

pub struct SqliteLoadPlan {
    pub diagnostics: Vec<Diagnostic>,
    preconditions: Vec<Precondition>,
    pub migration: Migration,
    pub script: DdlScript,
    /// For each load, the existing table in the target, if there is one.
    pub existing: Vec<Option<Table>>,
    /// The tables whose foreign keys the load could break: existing tables that are loaded, and their children.
    pub tables_to_check: Vec<Table>,
}

impl SqliteLoadPlan {
    pub fn of(connection: &Connection, work: &TargetWork) -> Result<Self> {
        let taken = query_rows(connection, "SELECT lower(name) FROM sqlite_schema", [], |row| row.get(0));
        let mut taken: HashSet<String> = taken.map_err(driver_error)?.into_iter().collect();
        let catalog = catalog::read(connection).map_err(driver_error)?;
        let mut migration = migration::plan(connection, &catalog, work)?;
        migration::freed_names(&migration).iter().for_each(|name| _ = taken.remove(name));
        let is_removed = |name: &TableName| migration.removes(&relation_key(&name.name));
        let tables: Vec<Table> = catalog.tables.into_iter().filter(|table| !is_removed(&table.name)).collect();
        let by_name: HashMap<String, &Table> =
            tables.iter().map(|table| (table.name.name.to_ascii_lowercase(), table)).collect();
        let mut diagnostics = Vec::new();
        let mut existing = Vec::new();
        let mut names = HashMap::new();
        for load in &work.loads {
            let name = load.table.name.flat().to_ascii_lowercase();
            diagnostics.extend(names.insert(name.clone(), &load.table.name).map(|other| {
                let message = format!("{other} and {} would have the same name in SQLite", load.table.name);
                Diagnostic::error(message, "rename one of them in `target.map`")
            }));
            let mut target_table =
                by_name.get(&name).filter(|table| !table.is_view).map(|table| table.with_column_case_of(&load.table));
            let added = migration.additions.get(&relation_key(&name)).into_iter().flatten();
            let added = added.filter_map(|part| load.table.column(part.column_name()?)).cloned();
            if let Some(table) = &mut target_table {
                table.columns.extend(added);
            }
            match &target_table {
                Some(table) => {
                    diagnostics.extend(conflicts(connection, work, load, table, taken.contains("_veilflow"))?)
                }
                None if taken.contains(&name) => diagnostics.push(Diagnostic::error(
                    format!("the target has a view or an index named {}", load.table.name),
                    "drop it, or give the table another name in `target.map`",
                )),
                None => {}
            }
            existing.push(target_table);
        }
        let loaded: HashSet<&TableName> = existing.iter().flatten().map(|table| &table.name).collect();
        let is_checked = |table: &&Table| {
            table
                .foreign_keys
                .iter()
                .any(|key| loaded.contains(&key.parent) || is_removed(&key.parent) || loaded.contains(&table.name))
        };
        let tables_to_check = tables.iter().filter(is_checked).cloned().collect();
        let script = DdlScript::new(work, taken)?;
        diagnostics.extend(script.warnings.clone());
        let loads = work.loads.iter().zip(&existing).enumerate();
        let preconditions = loads
            .filter_map(|(index, (load, table))| Some(preconditions(index, load, table.as_ref()?)))
            .flatten()
            .collect();
        diagnostics.append(&mut migration.diagnostics);
        Ok(Self { diagnostics, preconditions, migration, script, existing, tables_to_check })
    }
}

/// Requires the integers that are loaded into a REAL column to fit in 53 bits, because larger ones would be rounded.
fn preconditions(index: usize, load: &Load, existing: &Table) -> Vec<Precondition> {
    let exact_type = Type::signed(54);
    let precondition = |(column_index, column): (usize, &Column)| {
        let target_index = existing
            .column_index(&column.name)
            .filter(|&position| matches!(existing.columns[position].ty, Type::Float { .. }))?;
        let message =
            format!("the target has {} as REAL, which would round some of its integers", existing.label(target_index));
        let otherwise = Diagnostic::error(message, "declare the target's column as INTEGER");
        let may_round =
            matches!(column.ty, Type::Integer { .. } | Type::Decimal { scale: 0, .. }) && !exact_type.holds(&column.ty);
        may_round.then(|| Precondition {
            load: index,
            columns: vec![column_index],
            test: Requirement::FitsType(exact_type.clone()),
            otherwise,
        })
    };
    load.carried().enumerate().filter_map(precondition).collect()
}

fn conflicts(
    connection: &Connection,
    work: &TargetWork,
    load: &Load,
    existing: &Table,
    has_mask_records: bool,
) -> Result<Vec<Diagnostic>> {
    let mode = work.options.mode;
    let name = &existing.name.name;
    let holds_rows = connection
        .query_row(&format!("SELECT EXISTS (SELECT 1 FROM {})", quote(name)), [], |row| row.get(0))
        .map_err(driver_error)?;
    let is_auto_filled = |column: &Column| {
        column.counts_up
            || column.generated_from.is_some()
            || column.native.iter().any(|native| native.default.is_some())
    };
    let query = "SELECT key_fingerprint FROM _veilflow WHERE table_name = ?";
    let mask_record = match has_mask_records {
        true => connection.query_row(query, [name], |row| row.get(0)).optional().map_err(driver_error)?.flatten(),
        false => None,
    };
    let mut diagnostics = decide(work, load, &existing.name, TableState::of_table(holds_rows, mask_record)).diagnostics;
    diagnostics
        .extend(load.conflicts_with(existing, mode, holds_rows, |column| !column.nullable && !is_auto_filled(column)));
    for column in load.table.columns.iter().filter(|column| !column.absent) {
        let Some(index) =
            existing.column_index(&column.name).filter(|&position| existing.columns[position].generated_from.is_none())
        else {
            continue;
        };
        let declared = column_type(&existing.columns[index]);
        let source_type = column_type(column);
        let label = existing.label(index);
        if load.position(&column.name).is_none() {
            let message = format!("the source generates {label}, and the target does not");
            diagnostics.push(Diagnostic::error(message, "make it a generated column there, or exclude it"));
        } else if !declared.is_empty() && types::keeps_text(&declared) != types::keeps_text(&source_type) {
            diagnostics.push(Diagnostic::error(
                format!("the target has {label} as {declared}, which would change values of type {source_type}"),
                "declare the target's column with that type, or drop the target's table",
            ));
        }
    }
    Ok(diagnostics)
}
