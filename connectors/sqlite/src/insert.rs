//! Puts one row after another into a table, as the mode says.

use rusqlite::{CachedStatement, Connection};
use veilflow_connectors::sql::{name_list, quote};
use veilflow_connectors::work::repeated_key;
use veilflow_connectors::{Load, Mode, Result, Table};

use crate::driver_error;
use crate::encode::Encoded;

/// The statements for one load. The `n`th column of its batches is their parameter `?n`.
pub struct Inserter {
    mode: Mode,
    table: veilflow_connectors::TableName,
    /// Empty if no row is to be matched.
    key: Vec<String>,
    insert: String,
    /// Gives or changes a row if the key is there.
    find: String,
    /// Fails on a key that has come before.
    remember: Option<String>,
    pub before_rows: String,
    pub after_rows: String,
}

impl Inserter {
    pub fn new(index: usize, load: &Load, existing: Option<&Table>, mode: Mode) -> Self {
        let table = quote(&load.table.name.flat());
        let takes_values = |name: &&String| {
            existing.is_none_or(|table| {
                table.column_index(name).is_some_and(|at| table.columns[at].generated_from.is_none())
            })
        };
        let names: Vec<&String> = load.carried().map(|column| &column.name).filter(takes_values).collect();
        let mark = |name: &String| format!("?{}", load.position(name).unwrap_or_default() + 1);
        let pair = |name: &String| format!("{} = {}", quote(name), mark(name));
        let key = existing.and_then(|table| load.key_in(table, mode)).filter(|_| mode.adds()).unwrap_or_default();
        let same = key.iter().map(pair).collect::<Vec<_>>().join(" AND ");
        let marks = key.iter().map(mark).collect::<Vec<_>>().join(", ");
        let mut inserter = Self {
            mode,
            table: load.table.name.clone(),
            // OR ABORT overrides a table's own ON CONFLICT REPLACE, which would lose rows.
            insert: format!(
                "INSERT OR ABORT INTO {table} ({}) VALUES ({})",
                name_list(&names),
                names.iter().map(|name| mark(name)).collect::<Vec<_>>().join(", ")
            ),
            find: match mode.updates() {
                true => format!(
                    "UPDATE OR ABORT {table} SET {} WHERE {same}",
                    names.iter().map(|name| pair(name)).collect::<Vec<_>>().join(", ")
                ),
                false => format!("SELECT 1 FROM {table} WHERE {same}"),
            },
            remember: None,
            before_rows: existing
                .filter(|_| mode == Mode::Replace)
                .map(|_| format!("DELETE FROM {table};"))
                .unwrap_or_default(),
            after_rows: String::new(),
            key,
        };
        let Some(existing) = existing.filter(|_| !inserter.key.is_empty()) else { return inserter };
        let list = name_list(&inserter.key);
        if !existing.column_indexes(&inserter.key).is_some_and(|key| existing.is_unique_on(&key)) {
            inserter.before_rows += &format!("CREATE INDEX _veilflow_key_{index} ON {table} ({list});");
            inserter.after_rows = format!("DROP INDEX _veilflow_key_{index}");
        }
        if load.may_repeat(existing, &inserter.key) {
            let columns = existing.columns.iter().filter(|column| inserter.key.contains(&column.name));
            let columns: String = columns
                .map(|column| quote(&column.name) + if column.ignores_case { " COLLATE NOCASE, " } else { ", " })
                .collect();
            inserter.before_rows += &format!("CREATE TEMP TABLE _veilflow_seen_{index} ({columns}UNIQUE ({list}));");
            inserter.remember = Some(format!("INSERT OR IGNORE INTO _veilflow_seen_{index} ({list}) VALUES ({marks})"));
        }
        inserter
    }

    /// Returns the number of rows whose keys were there.
    pub fn write(&self, connection: &Connection, columns: &[Encoded], rows: usize) -> Result<u64> {
        let mut insert = connection.prepare_cached(&self.insert).map_err(driver_error)?;
        let mut find =
            (!self.key.is_empty()).then(|| connection.prepare_cached(&self.find)).transpose().map_err(driver_error)?;
        let mut remember =
            self.remember.as_ref().map(|sql| connection.prepare_cached(sql)).transpose().map_err(driver_error)?;
        let mut matched = 0;
        for row in 0..rows {
            let bind = |statement: &mut CachedStatement| {
                let mut parameters = columns.iter().zip(1..=statement.parameter_count());
                parameters
                    .try_for_each(|(column, parameter)| statement.raw_bind_parameter(parameter, column.value(row)))
            };
            if let Some(remember) = &mut remember
                && bind(remember).and_then(|()| remember.raw_execute()).map_err(driver_error)? == 0
            {
                return Err(repeated_key(&self.table, &self.key));
            }
            let is_there = match &mut find {
                Some(find) if self.mode.updates() => {
                    bind(find).and_then(|()| find.raw_execute()).map_err(driver_error)? > 0
                }
                Some(find) => bind(find).and_then(|()| Ok(find.raw_query().next()?.is_some())).map_err(driver_error)?,
                None => false,
            };
            matched += u64::from(is_there);
            if !is_there && self.mode != Mode::Update {
                bind(&mut insert).and_then(|()| insert.raw_execute()).map_err(driver_error)?;
            }
        }
        Ok(matched)
    }
}
