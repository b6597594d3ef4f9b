//! Changes a database's tables in place, by SQL over rows that are first loaded into tables of its own.

use async_trait::async_trait;

use crate::{Batches, Column, Load, ROW_ID, Result, Table, quote};

/// Starts the names of the control tables, in a system that keeps them beside the others.
pub const CONTROL: &str = "_veilflow_cdc_";

#[derive(Clone, Copy)]
pub enum TransactionStep {
    Begin,
    Commit,
    Rollback,
}

/// One session. Its SQL has names in double quotes and text in single ones, whatever the system.
#[async_trait]
pub trait Editor: Send {
    /// A table's own rows, as a FROM clause names them.
    fn table(&self, table: &Table) -> String;

    /// True if two values of a column are both NULL, or the same to the last byte.
    fn same(&self, column: &Column, one: &str, other: &str) -> String;

    /// True if a child's value refers to a staged value of the parent's `column`, as a foreign key would match them.
    fn refers(&self, child: &str, parent: &str, _column: &Column) -> String {
        format!("{child} = {parent}")
    }

    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// The first `width` columns of a small result, with NULL as empty text.
    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>>;

    /// In such a transaction, no row that it has looked at can change unnoticed before it commits.
    async fn transact(&mut self, step: TransactionStep) -> Result<()>;

    /// Whether that goes for the rows of a plain SELECT too, and not only for those that a change looks at.
    fn reads_hold(&self) -> bool {
        true
    }

    /// Makes an empty table with the types that `table` has for the load's columns, and returns its name for SQL.
    /// The load may have [`ROW_ID`] as well.
    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String>;

    /// Has a stage hold these rows alone, and counts them.
    async fn fill(&mut self, stage: &str, batches: Batches) -> Result<u64>;

    /// Adds the rows that are meant for a stage straight to its table, which costs less. Gives them back if it cannot.
    async fn add_directly(&mut self, _table: &Table, _stage: &str, batches: Batches) -> Result<Option<Batches>> {
        Ok(Some(batches))
    }

    /// Deletes the rows whose `key` is in a stage.
    fn removal(&self, table: &Table, key: &[String], stage: &str) -> String {
        let name = self.table(table);
        let on = equal("veilflow_s", name.trim_start_matches("ONLY "), key.iter().zip(key));
        match key {
            [only] => format!("DELETE FROM {name} WHERE {0} IN (SELECT {0} FROM {stage})", quote(only)),
            _ => format!("DELETE FROM {name} WHERE EXISTS (SELECT 1 FROM {stage} veilflow_s WHERE {on})"),
        }
    }

    /// Adds a stage's rows to a table, with the values of these columns.
    fn insertion(&self, table: &Table, columns: &str, stage: &str) -> Vec<String> {
        vec![format!("INSERT INTO {} ({columns}) SELECT {columns} FROM {stage}", self.table(table))]
    }

    /// Has the session fail soon where it would wait for a lock, if the system can.
    async fn prepare_to_delete(&mut self) -> Result<()> {
        Ok(())
    }

    /// Keeps keys and triggers from acting on this session's changes, as far as it may. Returns whether keys are off.
    async fn become_replica(&mut self) -> Result<bool>;

    /// The name for SQL of one of a replica's control tables.
    fn control_table(&self, name: &str) -> String;

    /// Makes it unless it is there. Each column is a text of so many characters, or with 0 an integer.
    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()>;

    async fn drop_table(&mut self, table: &crate::TableName) -> Result<()>;

    /// Drops the stages.
    async fn clear(&mut self) -> Result<()>;

    /// Runs DELETEs on tables that refer to one another, with no key checked in between. Returns how many rows went
    /// from any table, by triggers and cascades too, if the system counts them.
    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>>;
}

impl dyn Editor + '_ {
    /// How many rows a FROM clause gives.
    pub async fn count(&mut self, from: &str) -> Result<u64> {
        let rows = self.texts(&format!("SELECT count(*) FROM {from}"), 1).await?;
        rows.concat().concat().parse().map_err(crate::Error::internal)
    }
}

/// `one.a = other.b AND ...`, for pairs of unquoted names.
pub fn equal<'a>(one: &str, other: &str, pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let pair = |(column, theirs): (&String, &String)| format!("{one}.{} = {other}.{}", quote(column), quote(theirs));
    pairs.into_iter().map(pair).collect::<Vec<_>>().join(" AND ")
}

pub fn stage_name(number: usize) -> String {
    format!("_veilflow_edit_{number}")
}

/// What to select from a table, to make a stage for this load.
pub fn stage_columns(load: &Load) -> String {
    let number = |column: &Column| if column.name == ROW_ID { "CAST(0 AS bigint) AS " } else { "" };
    load.carried().map(|column| format!("{}{}", number(column), quote(&column.name))).collect::<Vec<_>>().join(", ")
}

/// For a system whose text has no limit.
pub fn control_definition(table: &str, columns: &[(&str, u32)]) -> String {
    let columns = columns.iter().map(|(name, chars)| format!("{name} {}", if *chars == 0 { "bigint" } else { "text" }));
    format!("CREATE TABLE IF NOT EXISTS {table} ({})", columns.collect::<Vec<_>>().join(", "))
}
