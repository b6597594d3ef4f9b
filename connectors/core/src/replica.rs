//! Defines what replication needs from a source besides its [`crate::ChangeLog`], and from a target that is not an SQL
//! database.

use arrow::array::RecordBatch;
use async_trait::async_trait;

use serde::{Deserialize, Serialize};

use crate::{Batches, ForeignKey, Load, Result, TableName};

pub trait ReplicaSource: Send + Sync {
    /// Describes which transactions the snapshot sees, in the terms of the source's [`crate::ChangeLog`].
    fn visibility(&self) -> &str;

    /// Makes later reads fail quickly instead of waiting for a lock. A schema change that waits for this snapshot
    /// would block those reads, and all other users of the table too.
    fn stop_waiting_for_locks(&self);

    /// A condition that the system plans faster than [`crate::WatchedTable::condition`], if it has one for these keys.
    fn key_condition(&self, _table: &crate::WatchedTable, _keys: &[&str]) -> Option<String> {
        None
    }
}

/// A target that holds a replica as files, and so has no [`crate::Editor`].
#[async_trait]
pub trait LakeTarget: Send + Sync {
    fn replica_folder(&self) -> Box<dyn ReplicaFolder>;

    /// Removes a table, if it exists.
    async fn drop_table(&self, table: &TableName) -> Result<()>;

    /// Whether [`Self::update_table`] can change some, or all, rows of this table. If not, it is loaded again.
    async fn can_update(&self, _table: &TableName, _are_all_changed: bool) -> Result<bool> {
        Ok(true)
    }

    /// Changes a table in one commit. Applying the same changes twice has no further effect.
    async fn update_table(&self, changes: RowChanges, at: ReplicaPosition<'_>) -> Result<()>;

    /// Offers the contents of a control table to a system that can show them as a table.
    async fn show_control_table(&self, _load: &Load, _rows: RecordBatch) -> Result<()> {
        Ok(())
    }
}

/// A foreign key of a replica. It is added only while both its tables are up to date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplicaKey {
    pub table: TableName,
    /// Set if only this partition of the table has the key. A catalog does not list such keys, so an editor adds and
    /// drops them idempotently.
    pub partition: Option<TableName>,
    pub key: ForeignKey,
    /// The SQL that makes the key deferrable, or nothing.
    pub timing: String,
    /// The statement that adds the key with all its options, if the source's own fits the target. `key` then has only
    /// its name, its columns and its parent.
    pub statement: Option<String>,
}

/// The changes to one table in one round.
pub struct RowChanges {
    pub load: Load,
    /// The keys of the rows to remove, with a load that has only the key's columns. `None` means all rows.
    pub keys: Option<(Load, RecordBatch)>,
    /// The rows to add.
    pub rows: Batches,
}

/// How far a replica is once a round is committed.
#[derive(Clone, Copy)]
pub struct ReplicaPosition<'a> {
    pub task: &'a str,
    pub round: u64,
    /// The position in the source's log.
    pub position: &'a str,
}

/// The folder that holds the state of a replica in a lake, and the files of a change log.
#[async_trait]
pub trait ReplicaFolder: Send + Sync {
    /// Whether the target is a change log rather than a copy.
    fn is_change_log(&self) -> bool;

    /// Locks out a second replicator until the result is dropped.
    async fn lock(&self) -> Result<Box<dyn Send + Sync>>;

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Writes a file, or removes it if `bytes` is `None`.
    async fn write(&self, name: &str, bytes: Option<Vec<u8>>) -> Result<()>;

    /// Reads some columns of all entries in a table's change log. The load has only those columns.
    async fn read_entries(&self, load: &Load) -> Result<Batches>;

    /// Removes all entries in a table's change log.
    async fn remove_entries(&self, table: &TableName) -> Result<()>;

    /// Adds a file to a table's change log, replacing any file left by an unfinished attempt at the same round.
    async fn append(&self, load: &Load, round: u64, batches: Batches) -> Result<()>;
}
