//! Defines what replication needs from a source besides its [`crate::ChangeLog`], and from a target that is not an SQL
//! database.

use async_trait::async_trait;

use crate::{Batches, Load, Result, TableName};

pub trait ReplicaSource: Send + Sync {
    /// Describes which transactions the snapshot sees, in the terms of the source's [`crate::ChangeLog`].
    fn visibility(&self) -> &str;

    /// Makes later reads fail quickly instead of waiting for a lock. A schema change that waits for this snapshot
    /// would block those reads, and all other users of the table too.
    fn stop_waiting_for_locks(&self);
}

/// A target that holds a replica as files, and so has no [`crate::Editor`].
#[async_trait]
pub trait LakeTarget: Send + Sync {
    fn replica_folder(&self) -> Box<dyn ReplicaFolder>;

    /// Removes a table, if it exists.
    async fn drop_table(&self, table: &TableName) -> Result<()>;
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

    /// Adds a file to a table's change log, replacing any file left by an unfinished attempt at the same round.
    async fn append(&self, load: &Load, round: u64, batches: Batches) -> Result<()>;
}
