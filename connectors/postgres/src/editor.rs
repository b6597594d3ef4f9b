//! Changes tables in place, through temporary staging tables.

use std::collections::HashMap;

use async_trait::async_trait;
use tokio_postgres::SimpleQueryMessage;
use veilflow_connectors::editor::{control_definition, stage_columns, stage_name};
use veilflow_connectors::sql::{default_value, foreign_key, literal, quote};
use veilflow_connectors::{Batches, Column, Editor, Error, Load, ReplicaKey, Result, Table, TransactionStep, Type};

use crate::connect::{RESET_TO_CLIENT_DEFAULTS, Session};
use crate::create::ADD_EXTENSION_SCHEMAS;
use crate::error::describe_on_values;
use crate::writer::TableWriter;
use crate::{ddl, qualified};

pub struct PostgresEditor {
    session: Session,
    stages: HashMap<String, TableWriter>,
}

impl PostgresEditor {
    pub async fn open(session: Session) -> Result<Self> {
        let setup = format!(
            "{RESET_TO_CLIENT_DEFAULTS}; {ADD_EXTENSION_SCHEMAS}; SET work_mem = '64MB'; SET temp_buffers = '64MB'"
        );
        // With the default cost, the planner would scan a whole table for each stage instead of using an index.
        let setup = setup + "; SET random_page_cost = 1.1";
        session.run(&setup).await.map(|()| Self { session, stages: HashMap::new() })
    }
}

#[async_trait]
impl Editor for PostgresEditor {
    fn table(&self, table: &Table) -> String {
        format!("{}{}", if table.partitions.is_empty() { "ONLY " } else { "" }, qualified(&table.name))
    }

    fn same(&self, column: &Column, one: &str, other: &str) -> String {
        match column.ty {
            Type::Boolean
            | Type::Integer { .. }
            | Type::Decimal { .. }
            | Type::Uuid
            | Type::Bytes { .. }
            | Type::Date
            | Type::Timestamp { .. } => {
                format!("{one} IS NOT DISTINCT FROM {other}")
            }
            Type::Text { padded: true, .. } => {
                format!(
                    r#"({one} || '' COLLATE "C", octet_length({one})) IS NOT DISTINCT FROM ({other} || '' COLLATE "C", octet_length({other}))"#
                )
            }
            // Some types have no equality operator, and others treat different values as equal.
            _ => format!(r#"{one}::text COLLATE "C" IS NOT DISTINCT FROM {other}::text COLLATE "C""#),
        }
    }

    fn refers(&self, child: &str, parent: &str, column: &Column) -> String {
        let cast = if matches!(column.ty, Type::Text { padded: true, .. }) { "::bpchar" } else { "" };
        let collation =
            column.native.iter().flat_map(|native| &native.collation).map(|name| format!(" COLLATE {name}"));
        format!("{child}{cast} = {parent}{}", collation.collect::<String>())
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.session.batch_execute(sql).await.map_err(describe_on_values)
    }

    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        let messages = self.session.simple_query(sql).await.map_err(describe_on_values)?;
        let row = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..width).map(|index| row.get(index).unwrap_or_default().into()).collect())
            }
            _ => None,
        };
        Ok(messages.iter().filter_map(row).collect())
    }

    /// Under REPEATABLE READ, a delete fails if it would cascade to a row that is newer than the transaction.
    async fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.execute(["BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT", "ROLLBACK"][step as usize]).await
    }

    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String> {
        let name = stage_name(self.stages.len());
        let list = stage_columns(load);
        // The stage has only the load's columns, so a domain's NOT NULL on another column does not apply.
        self.execute(&format!(
            "CREATE TEMP TABLE {name} AS SELECT {list} FROM {} WITH NO DATA",
            qualified(&table.name)
        ))
        .await?;
        self.stages.insert(name.clone(), TableWriter::for_temporary_table(&self.session, &name, load).await?);
        Ok(name)
    }

    fn adds_stages_in_transactions(&self) -> bool {
        true
    }

    async fn fill(&mut self, stage: &str, batches: Batches) -> Result<u64> {
        /// The planner assumes that a table without statistics has a few thousand rows.
        const MAX_ROWS_WITHOUT_ANALYZE: u64 = 2000;
        let table_writer = self.stages.get(stage).ok_or_else(|| Error::internal("there is no such stage"))?;
        self.session.run(&format!("TRUNCATE {stage}")).await?;
        let rows = table_writer.load_rows(&self.session, &Default::default(), batches).await?;
        if rows > MAX_ROWS_WITHOUT_ANALYZE {
            self.session.run(&format!("SET default_statistics_target = 3; ANALYZE {stage}")).await?;
        }
        Ok(rows)
    }

    async fn add_directly(&mut self, table: &Table, stage: &str, batches: Batches) -> Result<Option<Batches>> {
        let mut table_writer = self.stages[stage].clone();
        let name = literal(&qualified(&table.name));
        // Binary COPY does not cast, and the table may have been altered since the stage was created.
        let types =
            |table: &str| format!("SELECT attname, atttypid FROM pg_attribute WHERE attrelid = {table}::regclass");
        let stage_types = types(&literal(stage));
        let table_types = types(&name);
        let can_copy =
            format!("SELECT to_json(NOT (row_security_active({name}) OR EXISTS ({stage_types} EXCEPT {table_types})))");
        if table_writer.has_casts() || !self.session.json::<bool>(&can_copy).await? {
            return Ok(Some(batches));
        }
        table_writer.name = qualified(&table.name);
        table_writer.load_rows(&self.session, &Default::default(), batches).await.map(|_| None)
    }

    fn insert_statements(&self, table: &Table, columns: &str, stage: &str) -> Vec<String> {
        vec![format!(
            "INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {stage}",
            qualified(&table.name)
        )]
    }

    async fn prepare_to_delete(&mut self) -> Result<()> {
        if !self.session.json::<bool>("SELECT to_json(current_setting('track_counts')::bool)").await? {
            let message = "`track_counts` is off, so rows that triggers delete would go unnoticed";
            return Err(Error::new(message, "turn it on for this role or database"));
        }
        // This is below the default `deadlock_timeout` of one second, after which the server might abort the
        // application's transaction.
        self.execute("SET lock_timeout = '300ms'").await
    }

    async fn become_replica(&mut self) -> Result<bool> {
        Ok(self.execute("SET session_replication_role = replica").await.is_ok())
    }

    async fn advance_sequence(&mut self, table: &Table, column: &str, last: Option<i64>) -> Result<()> {
        self.execute(&crate::sequences::advance_statement(&crate::qualified(&table.name), column, last)).await
    }

    fn control_table(&self, name: &str) -> String {
        format!("_veilflow.cdc_{name}")
    }

    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()> {
        let table = self.control_table(name);
        let exists = self.texts(&format!("SELECT to_regclass('{table}')"), 1).await? != [[""]];
        let create = format!(
            "CREATE SCHEMA IF NOT EXISTS _veilflow; {}; ALTER TABLE {table} REPLICA IDENTITY FULL",
            control_definition(&table, columns)
        );
        self.execute(if exists { "" } else { &create }).await
    }

    async fn drop_table(&mut self, table: &veilflow_connectors::TableName) -> Result<()> {
        self.execute("BEGIN; SET LOCAL search_path = ''").await?;
        let dropped = crate::rebuild::drop_replica_table(&self.session, table).await;
        self.execute(if dropped.is_ok() { "COMMIT" } else { "ROLLBACK" }).await.and(dropped)
    }

    /// A constant default fills the existing rows without rewriting them.
    async fn add_column(&mut self, table: &Table, column: &Column, value: Option<&str>) -> Result<bool> {
        if value.is_some() && column.native_in(crate::SYSTEM).is_none() {
            return Ok(false);
        }
        let table = qualified(&table.name);
        let clause = ddl::column_with_type(&column.name, &ddl::column_type(column), column, &Default::default());
        let value = value.map_or("NULL".into(), literal);
        let not_null = if column.nullable { "" } else { "NOT NULL" };
        let as_written =
            column.native_in(crate::SYSTEM).filter(|_| !column.is_masked).and_then(|native| native.default.clone());
        let default = column.default.as_ref().map(|default| as_written.unwrap_or_else(|| default_value(default)));
        let default = default.map_or("DROP DEFAULT".into(), |default| format!("SET DEFAULT {default}"));
        let name = quote(&column.name);
        let sql = format!(
            "ALTER TABLE {table} ADD {clause} DEFAULT {value} {not_null}; ALTER TABLE {table} ALTER {name} {default}"
        );
        self.execute(&sql).await.map(|()| true)
    }

    async fn add_foreign_key(&mut self, replica_key: &ReplicaKey) -> Result<()> {
        let ReplicaKey { table, partition, key, timing, statement } = replica_key;
        let table = qualified(partition.as_ref().unwrap_or(table));
        let exists = format!(
            "SELECT to_json(EXISTS (SELECT FROM pg_constraint WHERE conrelid = to_regclass({}) AND conname = {}))",
            literal(&table),
            literal(key.name.as_deref().unwrap_or_default())
        );
        if self.session.json(&exists).await? {
            return Ok(());
        } else if let Some(statement) = statement {
            return self.execute(statement).await;
        }
        let clause = foreign_key(key, &qualified(&key.parent));
        let validity = if key.enforced { "" } else { "NOT VALID" };
        self.execute(&format!("ALTER TABLE {table} ADD {clause} {timing} {validity}")).await
    }

    async fn drop_foreign_key(&mut self, ReplicaKey { table, partition, key, .. }: &ReplicaKey) -> Result<()> {
        let table = qualified(partition.as_ref().unwrap_or(table));
        let name = quote(key.name.as_deref().unwrap_or_default());
        self.execute(&format!("ALTER TABLE IF EXISTS {table} DROP CONSTRAINT IF EXISTS {name}")).await
    }

    async fn clear(&mut self) -> Result<()> {
        self.stages.clear();
        self.execute("DISCARD TEMP").await
    }

    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>> {
        /// Counts this transaction's deleted rows. The only catalog table that is counted is the list of large objects.
        /// A TRUNCATE is detected by its lock.
        const DELETED_ROWS: &str = "SELECT to_json(sum(pg_stat_get_xact_tuples_deleted(oid) + (oid IN (
                SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relation IS NOT NULL))::int)) FROM pg_class
            WHERE relkind = 'r' AND relpersistence <> 't' AND (oid >= 16384 OR relname = 'pg_largeobject_metadata')";
        let Some(((_, last), others)) = removals.split_last() else { return Ok(None) };
        let others: Vec<_> =
            others.iter().zip(0..).map(|((_, sql), number)| format!("veilflow{number} AS ({sql})")).collect();
        let before: u64 = self.session.json(DELETED_ROWS).await?;
        self.execute(&if others.is_empty() { last.clone() } else { format!("WITH {} {last}", others.join(", ")) })
            .await?;
        // A deferred trigger would otherwise act after the count.
        self.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        Ok(Some(self.session.json::<u64>(DELETED_ROWS).await?.saturating_sub(before)))
    }
}
