//! A database's log, read for the keys of the rows that have changed. Their values are then read from a snapshot,
//! as any others are.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::parse::Decoder;
use crate::{Column, Concern, Result, Source, Table, TableName};

/// What one key costs in a set, beside its text.
const BYTES_FOR_A_KEY: usize = 64;

#[async_trait]
pub trait ChangeLog: Send {
    /// What the server lacks.
    async fn check(&mut self) -> Result<Vec<Concern>>;

    /// For each of these tables, why its changes cannot be followed, if they cannot.
    async fn obstacles(&mut self, tables: &[&Table]) -> Result<Vec<Option<Concern>>>;

    /// Goes to a position. If there is none, or the log no longer has it, it returns the present one instead.
    async fn attach(&mut self, position: Option<&str>) -> Result<Option<String>>;

    /// Has the log cover just these tables. Returns whether it now covers one that a snapshot from before may not be
    /// used for.
    async fn cover(&mut self, _tables: &[&Table]) -> Result<bool> {
        Ok(false)
    }

    /// Returns when there may be changes, or when the time is up.
    async fn wait(&mut self, watched: &[Watched], most: Duration) -> Result<()>;

    /// Comes just before each snapshot is taken.
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether a snapshot for several sessions holds up the source's writers for a moment.
    fn parallel_snapshot_stops_writers(&self) -> bool {
        false
    }

    /// Adds all changes that the source's snapshot sees, and returns the position to go on from once they are applied.
    /// `None` if the snapshot cannot be used, and another is needed.
    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[Watched],
        touched: &mut Touched,
    ) -> Result<Option<String>>;

    /// Lets the server forget what lies before a position.
    fn confirm(&mut self, _position: &str) {}

    /// Removes what it has made in the source.
    async fn remove(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A table as the log has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// Stands for the table through any change of name.
    pub serial: u64,
    pub name: TableName,
    pub id: Option<u32>,
    /// The columns by which its rows are found again, each with its place in the table. With none, any change is one
    /// to all its rows.
    pub key: Vec<(usize, Column)>,
}

/// The rows of a table that have changed.
pub enum Keys {
    /// Each is the texts of its parts, with NUL between them.
    Some(HashSet<Box<str>>),
    All,
}

pub enum Rename {
    Table(TableName, TableName),
    Column(TableName, String, String),
}

#[derive(Default)]
pub struct Touched {
    /// By [`Watched::serial`].
    pub tables: HashMap<u64, Keys>,
    /// In their order, from a system whose tables and columns have no ids.
    pub renames: Vec<Rename>,
    pub changes: u64,
    /// When the first of them was committed.
    pub since: Option<chrono::DateTime<chrono::Utc>>,
    /// Past this, the table that grows is taken whole.
    pub bytes_left: usize,
}

impl Touched {
    /// `None` stands for a row that cannot be named.
    pub fn add(&mut self, table: u64, key: Option<&str>) {
        let keys = self.tables.entry(table).or_insert_with(|| Keys::Some(HashSet::new()));
        match (&mut *keys, key.zip(key.and_then(|key| self.bytes_left.checked_sub(key.len() + BYTES_FOR_A_KEY)))) {
            (Keys::Some(keys), Some((key, left))) => {
                if !keys.contains(key) && keys.insert(key.into()) {
                    self.bytes_left = left;
                }
            }
            _ => *keys = Keys::All,
        }
    }

    pub fn take_in(&mut self, other: Self) {
        for (table, keys) in other.tables {
            match keys {
                Keys::Some(keys) => keys.iter().for_each(|key| self.add(table, Some(key))),
                Keys::All => self.add(table, None),
            }
        }
        self.renames.extend(other.renames);
        (self.changes, self.since) = (self.changes + other.changes, self.since.or(other.since));
    }
}

impl Watched {
    /// The keys as one array for each of their columns. `None` if a type cannot hold one of them.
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

    /// An SQL condition that the rows with these keys meet.
    pub fn condition(&self, keys: &[&str]) -> String {
        // MySQL would compare a number with a text as two floats.
        let value = |(text, (_, column)): (&str, &(usize, Column))| match column.ty.is_exact_number()
            && crate::parse::is_plain(text)
        {
            true => text.to_owned(),
            false => crate::literal(text),
        };
        let mut lists = vec![HashSet::new(); self.key.len()];
        let row = |key: &&str| {
            let parts: Vec<String> = key.split('\0').zip(&self.key).map(value).collect();
            lists.iter_mut().zip(&parts).for_each(|(list, part)| _ = list.insert(part.clone()));
            format!("({})", parts.join(", "))
        };
        let rows: Vec<String> = keys.iter().map(row).collect();
        let names = crate::sql::name_list(self.key.iter().map(|(_, column)| &column.name));
        let first: Vec<String> = lists.swap_remove(0).into_iter().collect();
        let by_first = format!("{} IN ({})", crate::quote(&self.key[0].1.name), first.join(", "));
        if self.key.len() == 1 { by_first } else { format!("{by_first} AND ({names}) IN ({})", rows.join(", ")) }
    }

    /// How many keys one [`Self::condition`] should have. A list of rows is tried one by one.
    pub fn keys_at_once(&self) -> usize {
        if self.key.len() == 1 { 20_000 } else { 300 }
    }
}
