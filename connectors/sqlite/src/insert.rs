//! Inserts or updates the rows of one table, one at a time, according to the load mode.

use rusqlite::{CachedStatement, Connection};
use veilflow_connectors::sql::{name_list, quote};
use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{Load, Mode, Result, Table};

use crate::driver_error;
use crate::encode::EncodedColumn;

/// The statements that load one table. The `n`th column of a batch is bound to the parameter `?n`.
pub struct Inserter {
    mode: Mode,
    table: veilflow_connectors::TableName,
    /// The columns by which existing rows are matched. Empty if the load matches no rows.
    key: Vec<String>,
    insert: String,
    /// Selects or updates the existing row that has the same key.
    match_row: String,
    /// Records each key, and inserts nothing if the load has already seen it.
    record_key: Option<String>,
    pub before_rows: String,
    pub after_rows: String,
}

impl Inserter {
    pub fn new(index: usize, load: &Load, existing: Option<&Table>, mode: Mode) -> Self {
        let table = quote(&load.table.name.flat());
        let is_writable = |name: &&String| {
            existing.is_none_or(|table| {
                table.column_index(name).is_some_and(|at| table.columns[at].generated_from.is_none())
            })
        };
        let names: Vec<&String> = load.carried().map(|column| &column.name).filter(is_writable).collect();
        let placeholder = |name: &String| format!("?{}", load.position(name).unwrap_or_default() + 1);
        let equality = |name: &String| format!("{} = {}", quote(name), placeholder(name));
        let key = existing.and_then(|table| load.matching_key(table, mode)).filter(|_| mode.adds()).unwrap_or_default();
        let key_condition = key.iter().map(equality).collect::<Vec<_>>().join(" AND ");
        let placeholders = key.iter().map(placeholder).collect::<Vec<_>>().join(", ");
        let is_replaced = existing.is_some() && mode == Mode::Replace;
        let mut inserter = Self {
            mode,
            table: load.table.name.clone(),
            // OR ABORT overrides an ON CONFLICT REPLACE clause in the table's definition, which would lose rows.
            insert: format!(
                "INSERT OR ABORT INTO {table} ({}) VALUES ({})",
                name_list(&names),
                names.iter().map(|name| placeholder(name)).collect::<Vec<_>>().join(", ")
            ),
            match_row: match mode.updates() {
                true => format!(
                    "UPDATE OR ABORT {table} SET {} WHERE {key_condition}",
                    names.iter().map(|name| equality(name)).collect::<Vec<_>>().join(", ")
                ),
                false => format!("SELECT 1 FROM {table} WHERE {key_condition}"),
            },
            record_key: None,
            before_rows: if is_replaced { format!("DELETE FROM {table};") } else { String::new() },
            after_rows: String::new(),
            key,
        };
        let Some(existing) = existing.filter(|_| !inserter.key.is_empty()) else { return inserter };
        let list = name_list(&inserter.key);
        if !existing.column_indexes(&inserter.key).is_some_and(|key| existing.is_unique_on(&key)) {
            inserter.before_rows += &format!("CREATE INDEX _veilflow_key_{index} ON {table} ({list});");
            inserter.after_rows = format!("DROP INDEX _veilflow_key_{index}");
        }
        if load.may_have_duplicate_keys(existing, &inserter.key) {
            let columns = existing.columns.iter().filter(|column| inserter.key.contains(&column.name));
            let columns: String = columns
                .map(|column| quote(&column.name) + if column.ignores_case { " COLLATE NOCASE, " } else { ", " })
                .collect();
            inserter.before_rows += &format!("CREATE TEMP TABLE _veilflow_seen_{index} ({columns}UNIQUE ({list}));");
            inserter.record_key =
                Some(format!("INSERT OR IGNORE INTO _veilflow_seen_{index} ({list}) VALUES ({placeholders})"));
        }
        inserter
    }

    /// Returns the number of rows that matched an existing row.
    pub fn write(&self, connection: &Connection, columns: &[EncodedColumn], rows: usize) -> Result<u64> {
        let prepare = |sql: &str| connection.prepare_cached(sql).map_err(driver_error);
        let mut insert = prepare(&self.insert)?;
        let mut match_row = (!self.key.is_empty()).then(|| prepare(&self.match_row)).transpose()?;
        let mut record_key = self.record_key.as_deref().map(prepare).transpose()?;
        let mut matched = 0;
        for row in 0..rows {
            let bind = |statement: &mut CachedStatement| {
                let mut parameters = columns.iter().zip(1..=statement.parameter_count());
                parameters
                    .try_for_each(|(column, parameter)| statement.raw_bind_parameter(parameter, column.value(row)))
            };
            let execute = |statement: &mut CachedStatement| {
                bind(statement).and_then(|()| statement.raw_execute()).map_err(driver_error)
            };
            if let Some(record_key) = &mut record_key
                && execute(record_key)? == 0
            {
                return Err(duplicate_key_error(&self.table, &self.key));
            }
            let exists = match &mut match_row {
                Some(match_row) if self.mode.updates() => execute(match_row)? > 0,
                Some(match_row) => {
                    bind(match_row).and_then(|()| Ok(match_row.raw_query().next()?.is_some())).map_err(driver_error)?
                }
                None => false,
            };
            matched += u64::from(exists);
            if !exists && self.mode != Mode::Update {
                execute(&mut insert)?;
            }
        }
        Ok(matched)
    }
}
