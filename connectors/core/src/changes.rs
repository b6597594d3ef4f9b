//! Reads a database's change log for the keys of changed rows. The rows' values are then read from a snapshot, as in an
//! ordinary run.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::parse::{Decoder, is_plain};
use crate::sql::{Joined, literal, name_list, quote};
use crate::{Column, Diagnostic, Result, Source, Table, TableName};

/// The memory that one key uses in a set, in addition to its text.
const KEY_OVERHEAD_BYTES: usize = 80;

#[async_trait]
pub trait ChangeLog: Send {
    /// Reports the prerequisites for replication that the server does not meet.
    async fn check(&mut self) -> Result<Vec<Diagnostic>>;

    /// Returns, for each table, the reason why its changes cannot be followed, or `None` if they can.
    async fn check_followable(&mut self, tables: &[&Table]) -> Result<Vec<Option<Diagnostic>>>;

    /// Starts reading at `position`. If none is given, or the log no longer has it, starts at the current position and
    /// returns that.
    async fn attach(&mut self, position: Option<&str>) -> Result<Option<String>>;

    /// Returns, for each table, whether the log has its changes.
    async fn covers(&mut self, tables: &[&Table]) -> Result<Vec<bool>> {
        Ok(vec![true; tables.len()])
    }

    /// Makes the log cover exactly these tables.
    async fn set_tables(&mut self, _tables: &[&Table]) -> Result<()> {
        Ok(())
    }

    /// Says of each table whether it can be loaded. The log lacks what a transaction wrote before it covered the table,
    /// so the snapshot must be taken after such transactions have ended.
    async fn readiness(&mut self, tables: &[&Table]) -> Result<Vec<Readiness>> {
        Ok(vec![Readiness::Ready; tables.len()])
    }

    /// Waits until there may be changes, and returns the time of the first. Returns `None` once `timeout` has passed.
    async fn wait(&mut self, watched: &[WatchedTable], timeout: Duration) -> Result<Option<DateTime<Utc>>>;

    /// Warns if the server keeps so much of the log for this reader that the disk may fill, or the log be given up.
    async fn retention_warning(&mut self) -> Result<Option<Diagnostic>> {
        Ok(None)
    }

    /// Called just before each snapshot is taken.
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether a snapshot that several sessions share briefly blocks the source's writers.
    fn parallel_snapshot_stops_writers(&self) -> bool {
        false
    }

    /// Adds to `touched` the changes that are visible in the source's snapshot. It may stop once `touched` has
    /// `enough_changes`, and a further call with the same snapshot then goes on from there.
    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[WatchedTable],
        touched: &mut ChangeSet,
        enough_changes: u64,
    ) -> Result<CatchUp>;

    /// Allows the server to discard the log before this position.
    fn confirm(&mut self, _position: &str) {}

    /// Removes the objects that were created in the source to read the log.
    async fn remove(&mut self) -> Result<()> {
        Ok(())
    }
}

pub enum CatchUp {
    /// The snapshot cannot be used.
    NeedsSnapshot,
    Unfinished,
    /// Has the position to resume from once the changes are applied.
    Finished(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    AwaitsWriters,
    AwaitsNextSnapshot,
    Ready,
}

/// A table whose changes are followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WatchedTable {
    /// Identifies the table, even after it is renamed.
    pub serial: u64,
    pub name: TableName,
    pub id: Option<u32>,
    /// The columns that identify a row, each with its index in the table. If there are none, any change counts as a
    /// change to all rows.
    pub key: Vec<(usize, Column)>,
}

/// The rows of a table that have changed.
#[derive(Clone)]
pub enum ChangedKeys {
    /// Each key is the text of its columns, separated by NUL.
    Some(HashSet<Arc<str>>),
    All,
}

pub enum Rename {
    Table(TableName, TableName),
    Column(TableName, String, String),
}

#[derive(Default)]
pub struct ChangeSet {
    /// The changed keys of each table, by [`WatchedTable::serial`].
    pub tables: HashMap<u64, ChangedKeys>,
    /// The renames in order. Only systems whose tables and columns have no ids report them.
    pub renames: Vec<Rename>,
    pub changes: u64,
    /// When the first change was committed.
    pub since: Option<DateTime<Utc>>,
    /// The memory left for keys. A table whose next key does not fit is treated as changed in all rows.
    pub bytes_left: usize,
}

impl ChangeSet {
    /// `key` is `None` for a row that cannot be identified, which marks the whole table as changed.
    pub fn add(&mut self, table: u64, key: Option<&str>) {
        self.insert(table, key.map(Arc::from));
    }

    /// Returns whether the set did not cover the key yet.
    fn insert(&mut self, table: u64, key: Option<Arc<str>>) -> bool {
        let keys = self.tables.entry(table).or_insert_with(|| ChangedKeys::Some(HashSet::default()));
        let ChangedKeys::Some(set) = keys else { return false };
        let left = key.as_ref().and_then(|key| self.bytes_left.checked_sub(key.len() + KEY_OVERHEAD_BYTES));
        let Some((key, left)) = key.zip(left) else {
            *keys = ChangedKeys::All;
            return true;
        };
        let is_new = set.insert(key);
        if is_new {
            self.bytes_left = left;
        }
        is_new
    }

    /// Returns the keys that were not in this set before, by table.
    pub fn merge_from(&mut self, mut other: Self) -> HashMap<u64, ChangedKeys> {
        for (&table, keys) in &mut other.tables {
            match keys {
                ChangedKeys::Some(keys) => keys.retain(|key| self.insert(table, Some(key.clone()))),
                ChangedKeys::All => self.add(table, None),
            }
            if let Some(ChangedKeys::All) = self.tables.get(&table) {
                *keys = ChangedKeys::All;
            }
        }
        self.renames.extend(other.renames);
        self.changes += other.changes;
        self.since = self.since.or(other.since);
        other.tables
    }
}

impl WatchedTable {
    /// Decodes the keys into one array for each key column. Returns `None` if a value does not fit its column's type.
    pub fn decode(&self, keys: &[&str]) -> Option<Vec<ArrayRef>> {
        let mut decoders: Vec<Decoder> = self.key.iter().map(|(_, column)| Decoder::new(column.ty.clone())).collect();
        for key in keys {
            decoders.iter_mut().zip(key.split('\0')).try_for_each(|(decoder, text)| decoder.push(text.as_bytes()))?;
        }
        decoders
            .iter_mut()
            .map(Decoder::finish)
            .collect::<Option<Vec<_>>>()
            .filter(|arrays| arrays.iter().all(|array| array.len() == keys.len()))
    }

    /// Returns an SQL condition that selects the rows with these keys.
    pub fn condition(&self, keys: &[&str]) -> String {
        // Numbers are not quoted, because MySQL compares a number with a string as two floats.
        let value = |(text, (_, column)): (&str, &(usize, Column))| {
            if column.ty.is_exact_number() && is_plain(text) { text.to_owned() } else { literal(text) }
        };
        let rows: Vec<Vec<String>> =
            keys.iter().map(|key| key.split('\0').zip(&self.key).map(value).collect()).collect();
        let first_values: HashSet<&String> = rows.iter().filter_map(|row| row.first()).collect();
        let first_column_filter = format!("{} IN ({})", quote(&self.key[0].1.name), first_values.iter().joined(", "));
        if self.key.len() == 1 {
            return first_column_filter;
        }
        let names = name_list(self.key.iter().map(|(_, column)| &column.name));
        let rows = rows.iter().map(|row| format!("({})", row.join(", "))).joined(", ");
        format!("{first_column_filter} AND ({names}) IN ({rows})")
    }

    /// How many keys to put in one [`Self::condition`]. Composite keys get fewer, because databases test a list of row
    /// values one by one.
    pub fn max_keys_per_query(&self) -> usize {
        if self.key.len() == 1 { 20_000 } else { 300 }
    }
}
