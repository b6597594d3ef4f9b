//! Changes a database's tables in place: rows are loaded into staging tables ("stages"), then applied with SQL.

use async_trait::async_trait;

use crate::sql::Joined;
use crate::{Batches, Column, Error, Load, ROW_ID, ReplicaKey, Result, Table, quote};

/// The prefix of the control tables' names, in systems that keep them among the user's tables.
pub const CONTROL_TABLE_PREFIX: &str = "_veilflow_cdc_";

/// The control table that holds each replica's state, in pieces.
pub const STATE_TABLE: &str = "state";

/// A query for the pieces of all replicas' states. `table` is the SQL name of the [`STATE_TABLE`].
pub fn state_query(table: &str) -> String {
    format!("SELECT piece FROM {table} ORDER BY task_name, piece_no")
}

#[derive(Clone, Copy)]
pub enum TransactionStep {
    Begin,
    Commit,
    Rollback,
}

/// One database session. In every system, the SQL passed to it has double-quoted names and single-quoted strings.
#[async_trait]
pub trait Editor: Send {
    /// Returns the FROM item for a table's own rows, without those of tables that inherit from it.
    fn table(&self, table: &Table) -> String;

    /// Returns an SQL condition that is true if two values of a column are both NULL or byte-for-byte equal.
    fn same(&self, column: &Column, left: &str, right: &str) -> String;

    /// Returns an SQL condition that is true if a child's value matches a staged value of the parent's `column`, as a
    /// foreign key would compare them.
    fn refers(&self, child: &str, parent: &str, _column: &Column) -> String {
        format!("{child} = {parent}")
    }

    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// Returns the first `width` columns of a small result, with NULL as an empty string.
    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>>;

    /// Begins or ends a transaction. A row that the transaction has examined cannot change unnoticed before the commit.
    async fn transact(&mut self, step: TransactionStep) -> Result<()>;

    /// Whether the guarantee of [`Self::transact`] also covers rows read by a plain SELECT, and not only those that a
    /// write examines.
    fn locks_plain_reads(&self) -> bool {
        true
    }

    /// Creates an empty stage with the load's columns, typed as in `table`, and returns its quoted name. The load may
    /// also have [`ROW_ID`].
    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String>;

    /// Whether [`Self::add_stage`] may be called in a transaction. Some systems commit when a table is created.
    fn adds_stages_in_transactions(&self) -> bool {
        false
    }

    /// Replaces a stage's rows with `batches`, and returns the row count.
    async fn fill(&mut self, stage: &str, batches: Batches) -> Result<u64>;

    /// Inserts the rows straight into `table`, which is cheaper than staging them. Returns the batches if that is not
    /// possible.
    async fn add_directly(&mut self, _table: &Table, _stage: &str, batches: Batches) -> Result<Option<Batches>> {
        Ok(Some(batches))
    }

    /// Returns the statement that deletes the rows whose `key` is in a stage.
    fn delete_statement(&self, table: &Table, key: &[String], stage: &str) -> String {
        let name = self.table(table);
        let on = equijoin_condition("veilflow_s", name.trim_start_matches("ONLY "), key.iter().zip(key));
        match key {
            [only] => format!("DELETE FROM {name} WHERE {0} IN (SELECT {0} FROM {stage})", quote(only)),
            _ => format!("DELETE FROM {name} WHERE EXISTS (SELECT 1 FROM {stage} veilflow_s WHERE {on})"),
        }
    }

    /// Returns the statements that insert these columns of a stage's rows into a table.
    fn insert_statements(&self, table: &Table, columns: &str, stage: &str) -> Vec<String> {
        vec![format!("INSERT INTO {} ({columns}) SELECT {columns} FROM {stage}", self.table(table))]
    }

    /// Makes the session fail quickly instead of waiting for a lock, if the system supports that.
    async fn prepare_to_delete(&mut self) -> Result<()> {
        Ok(())
    }

    /// Disables foreign keys and triggers for this session, as far as its privileges allow. Returns whether foreign
    /// keys are disabled.
    async fn become_replica(&mut self) -> Result<bool>;

    /// Moves the sequence that fills a column past `last`, or else past the column's values. Most systems do that by
    /// themselves.
    async fn advance_sequence(&mut self, _table: &Table, _column: &str, _last: Option<i64>) -> Result<()> {
        Ok(())
    }

    /// Returns the quoted name of one of a replica's control tables.
    fn control_table(&self, name: &str) -> String;

    /// Creates a control table unless it exists. Each column has a name and a text length, where 0 means an integer.
    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()>;

    async fn drop_table(&mut self, table: &crate::TableName) -> Result<()>;

    /// Adds a column to one of a replica's tables, with this text as the value of all existing rows. Returns `false` if
    /// the system cannot do that without loading the table again.
    async fn add_column(&mut self, _table: &Table, _column: &Column, _value: Option<&str>) -> Result<bool> {
        Ok(false)
    }

    async fn add_foreign_key(&mut self, _key: &ReplicaKey) -> Result<()> {
        Err(Error::internal("the system adds no foreign key to an existing table"))
    }

    async fn drop_foreign_key(&mut self, _key: &ReplicaKey) -> Result<()> {
        Err(Error::internal("the system drops no foreign key from an existing table"))
    }

    /// Drops the stages.
    async fn clear(&mut self) -> Result<()>;

    /// Runs DELETEs on tables that refer to one another, without checking foreign keys in between. If the system counts
    /// deleted rows, returns the total for all tables, including rows deleted by triggers and cascades.
    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>>;
}

impl dyn Editor + '_ {
    /// Counts the rows of a FROM clause.
    pub async fn count(&mut self, from: &str) -> Result<u64> {
        let rows = self.texts(&format!("SELECT count(*) FROM {from}"), 1).await?;
        rows.concat().concat().parse().map_err(Error::internal)
    }
}

/// Returns `left.a = right.b AND ...` for pairs of unquoted column names.
pub fn equijoin_condition<'a>(
    left: &str,
    right: &str,
    pairs: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> String {
    let pair = |(a, b): (&String, &String)| format!("{left}.{} = {right}.{}", quote(a), quote(b));
    pairs.into_iter().map(pair).joined(" AND ")
}

pub fn stage_name(number: usize) -> String {
    format!("_veilflow_edit_{number}")
}

/// Returns the select list that creates a stage for this load from its table.
pub fn stage_columns(load: &Load) -> String {
    let id_placeholder = |column: &Column| if column.name == ROW_ID { "CAST(0 AS bigint) AS " } else { "" };
    load.carried().map(|column| format!("{}{}", id_placeholder(column), quote(&column.name))).joined(", ")
}

/// Returns the DDL of a control table, for systems whose `text` type has no length limit.
pub fn control_definition(table: &str, columns: &[(&str, u32)]) -> String {
    let columns = columns.iter().map(|(name, chars)| format!("{name} {}", if *chars == 0 { "bigint" } else { "text" }));
    format!("CREATE TABLE IF NOT EXISTS {table} ({})", columns.joined(", "))
}
