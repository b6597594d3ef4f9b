//! Changes a database in place, staging the rows in temporary tables.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures::TryStreamExt;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{Action, AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use veilflow_connectors::editor::{CONTROL_TABLE_PREFIX, control_definition, stage_columns, stage_name};
use veilflow_connectors::sql::{name_list, quote};
use veilflow_connectors::{Batches, Column, Editor, Error, Load, Result, Table, TransactionStep, Type};

use crate::driver_error;
use crate::encode::EncodedColumn;

pub struct SqliteEditor {
    connection: Connection,
    stages: HashMap<String, Load>,
}

impl SqliteEditor {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = crate::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch("PRAGMA foreign_keys = OFF").map_err(driver_error)?;
        Ok(Self { connection, stages: HashMap::new() })
    }
}

#[async_trait]
impl Editor for SqliteEditor {
    fn table(&self, table: &Table) -> String {
        quote(&table.name.flat())
    }

    /// Dates and times are compared by value, because SQLite allows many spellings and an archive does not preserve
    /// them.
    fn same(&self, column: &Column, one: &str, other: &str) -> String {
        // Compare the types too: 10 equals 10.0, but a column without a type stores them as different values.
        let exact = format!("({one} IS {other} COLLATE BINARY AND typeof({one}) = typeof({other}))");
        let fraction = |time: &str| format!("CAST('0.' || substr({time}, nullif(instr({time}, '.'), 0) + 1) AS REAL)");
        match column.ty {
            Type::Date | Type::Time { .. } | Type::Timestamp { .. } => format!(
                "({exact} OR unixepoch({one}) = unixepoch({other}) AND coalesce({}, 0) = coalesce({}, 0))",
                fraction(one),
                fraction(other)
            ),
            _ => exact,
        }
    }

    /// A staging table has no collations, so the comparison names the parent column's collation.
    fn refers(&self, child: &str, parent: &str, column: &Column) -> String {
        let collation =
            column.native.iter().flat_map(|native| &native.collation).map(|name| format!(" COLLATE {name}"));
        format!("{child} = {parent}{}", collation.collect::<String>())
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql).map_err(driver_error)?)
    }

    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        let text = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            value => value.as_str().unwrap_or_default().into(),
        };
        let mut statement = self.connection.prepare(sql).map_err(driver_error)?;
        let rows = statement
            .query_map([], |row| (0..width).map(|at| row.get_ref(at).map(text)).collect())
            .map_err(driver_error)?;
        Ok(rows.collect::<Result<_, _>>().map_err(driver_error)?)
    }

    async fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.execute(["BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"][step as usize]).await
    }

    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String> {
        let name = stage_name(self.stages.len());
        let list = stage_columns(load);
        self.execute(&format!("CREATE TEMP TABLE {name} AS SELECT {list} FROM {} WHERE 0", self.table(table))).await?;
        if let Some(key) = load.table.row_key() {
            let key = name_list(key.iter().map(|&index| &load.table.columns[index].name));
            self.execute(&format!("CREATE INDEX {name}_key ON {name} ({key})")).await?;
        }
        self.stages.insert(name.clone(), load.clone());
        Ok(name)
    }

    async fn fill(&mut self, stage: &str, mut batches: Batches) -> Result<u64> {
        let load = self.stages.get(stage).cloned().ok_or_else(|| Error::internal("there is no such stage"))?;
        self.execute(&format!("DELETE FROM {stage}")).await?;
        let sql = format!("INSERT INTO {stage} VALUES ({})", vec!["?"; load.columns.len()].join(", "));
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let columns = EncodedColumn::of_batch(&batch, &load)?;
            let mut insert = self.connection.prepare_cached(&sql).map_err(driver_error)?;
            for row in 0..batch.num_rows() {
                for (column, at) in columns.iter().zip(1..) {
                    insert.raw_bind_parameter(at, column.value(row)).map_err(driver_error)?;
                }
                rows += insert.raw_execute().map_err(driver_error)? as u64;
            }
        }
        Ok(rows)
    }

    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>> {
        // Shadow tables hold a virtual table's index, which triggers maintain. Only those with its rows are counted.
        const INDEX_TABLES: &str = "SELECT name FROM pragma_table_list WHERE type = 'shadow' \
                                    AND name NOT GLOB '*_content' AND name NOT GLOB '*_rowid'";
        let shadow_tables = self.texts(INDEX_TABLES, 1).await?.concat();
        let without_rowid =
            self.texts("SELECT name FROM pragma_table_list WHERE type = 'table' AND wr", 1).await?.concat();
        let count = Arc::new(AtomicU64::new(0));
        let hook_count = count.clone();
        let authorizer_count = count.clone();
        let authorizer_without_rowid = without_rowid.clone();
        let count_row = move |action, _: &str, table: &str, _| {
            let is_counted = action == Action::SQLITE_DELETE && !shadow_tables.iter().any(|shadow| shadow == table);
            hook_count.fetch_add(is_counted.into(), Ordering::Relaxed);
        };
        // The update hook is not called for a WITHOUT ROWID table, or when SQLite truncates a table. Returning `Ignore`
        // makes SQLite delete the rows one by one.
        let authorize = move |context: AuthContext| match context.action {
            AuthAction::Delete { table_name } if context.accessor.is_some() => {
                let is_counted = authorizer_without_rowid.iter().any(|name| name == table_name);
                authorizer_count.fetch_add(is_counted.into(), Ordering::Relaxed);
                Authorization::Ignore
            }
            _ => Authorization::Allow,
        };
        self.connection.update_hook(Some(count_row)).map_err(driver_error)?;
        self.connection.authorizer(Some(authorize)).map_err(driver_error)?;
        let delete = |(table, sql): &(&Table, String)| {
            let rows = self.connection.execute(sql, [])?;
            Ok(if without_rowid.contains(&table.name.flat()) { rows as u64 } else { 0 })
        };
        let missed_by_hook: rusqlite::Result<u64> = removals.iter().map(delete).sum();
        self.connection.update_hook(None::<fn(Action, &str, &str, i64)>).map_err(driver_error)?;
        self.connection.authorizer(None::<fn(AuthContext) -> Authorization>).map_err(driver_error)?;
        Ok(Some(missed_by_hook.map_err(driver_error)? + count.load(Ordering::Relaxed)))
    }

    async fn become_replica(&mut self) -> Result<bool> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).map_err(driver_error)?;
        // A dropped table's rows would otherwise stay in the file.
        self.execute("PRAGMA secure_delete = ON").await.map(|()| true)
    }

    fn control_table(&self, name: &str) -> String {
        format!("{CONTROL_TABLE_PREFIX}{name}")
    }

    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()> {
        self.execute(&control_definition(&self.control_table(name), columns)).await
    }

    async fn drop_table(&mut self, table: &veilflow_connectors::TableName) -> Result<()> {
        self.execute(&format!("DROP TABLE IF EXISTS {}", quote(&table.flat()))).await
    }

    async fn add_column(&mut self, table: &Table, column: &Column, value: Option<&str>) -> Result<bool> {
        if value.is_some() || !column.nullable || column.default.is_some() {
            return Ok(false);
        }
        let clause = crate::ddl::column_clause(column, table);
        self.execute(&format!("ALTER TABLE {} ADD {clause}", self.table(table))).await.map(|()| true)
    }

    async fn clear(&mut self) -> Result<()> {
        let drops: String = self.stages.drain().map(|(name, _)| format!("DROP TABLE IF EXISTS {name};")).collect();
        self.execute(&drops).await
    }
}
