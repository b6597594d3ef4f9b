//! The state of a replica. It is stored in the target, so fields may be added, but never renamed or removed.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Catalog, Error, Rename, ReplicaKey, Result, Table, TableName, Type, WatchedTable};

use super::fingerprints::Fingerprint;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub position: String,
    /// How many times changes have been committed.
    pub round: u64,
    #[serde(flatten)]
    pub schema: SchemaState,
}

/// The part of the state that rarely changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SchemaState {
    pub format_version: u32,
    pub source_lineage: String,
    pub flow_hash: String,
    pub key_fingerprint: Option<String>,
    pub last_serial: u64,
    /// All the source's tables, so that a table that the flow skips is still skipped after it is renamed.
    pub tables: Vec<TrackedTable>,
    /// A hash of the views, functions and types that the target has been given.
    #[serde(default)]
    pub objects: String,
    /// The foreign keys that the replicator has added to the target, or was about to.
    #[serde(default)]
    pub foreign_keys: Vec<ReplicaKey>,
    /// Whether the target is a change log rather than a copy. `None` if that is not known yet.
    #[serde(default)]
    pub is_change_log: Option<bool>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TrackedTable {
    #[serde(flatten)]
    pub watched: WatchedTable,
    /// The name that the flow uses for the table.
    pub former_name: TableName,
    pub columns: Vec<TrackedColumn>,
    /// The table's name in the target and a hash of its definition, once the replica owns that table.
    pub made: Option<(TableName, String)>,
    /// A fingerprint of what determines the table's rows, apart from the source data: rules, filters and storage.
    pub contents: String,
    pub is_loaded: bool,
    /// Whether all rows must be read again, for a reason that the log does not show.
    pub is_behind: bool,
    /// Whether the table has passed the flow's check of unlisted columns.
    pub is_checked: bool,
    /// Whether the table was created while schema changes were ignored.
    pub is_ignored: bool,
    pub suspended: Option<String>,
    /// What the table in the target was made from. `None` if that is not known yet.
    #[serde(default)]
    pub fingerprint: Option<Fingerprint>,
    /// Whether the table had no rows when discovery sampled it.
    #[serde(default)]
    pub was_empty: bool,
    /// Whether the table has been reported as left out of the rounds.
    #[serde(default)]
    pub is_held_back: bool,
    /// Whether the table's change log may have values that the flow now hides.
    #[serde(default)]
    pub has_exposed_entries: bool,
    /// Whether the flow copies every row: it does not skip, empty or filter the table.
    #[serde(default)]
    pub shows_all_rows: bool,
    /// The former name under which the flow hid the table's rows, once an edit of the flow has ended that name's effect.
    #[serde(default)]
    pub hidden_as: Option<TableName>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TrackedColumn {
    pub id: Option<u32>,
    pub name: String,
    pub former_name: String,
    /// Whether the column was masked or left out. `None` if it has not been planned yet.
    pub was_hidden: Option<bool>,
    /// The wider type that the column's values need, and the declared type that they did not fit.
    pub wider: Option<(Type, Type)>,
    pub is_ignored: bool,
}

impl State {
    /// A copy in which the tables with these serial numbers count as not loaded.
    pub fn without_loads(&self, serials: &HashSet<u64>) -> Self {
        let mut state = self.clone();
        state.schema.tables.iter_mut().for_each(|table| table.is_loaded &= !serials.contains(&table.watched.serial));
        state
    }
}

impl SchemaState {
    pub fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
        let version = serde_json::from_slice::<serde_json::Value>(json).unwrap_or_default()["format_version"].as_u64();
        if version > Some(FORMAT_VERSION.into()) {
            let message = "the replica's state is in a later format than this release can read";
            return Err(Error::new(message, "upgrade Veilflow"));
        }
        serde_json::from_slice(json).map_err(|_| {
            Error::new("the replica's state is damaged", "run with `--remove`, and start again with mode `replace`")
        })
    }

    pub fn watched(&self) -> Vec<WatchedTable> {
        let watched = self.tables.iter().filter(|table| table.is_checked && table.suspended.is_none());
        watched.map(|table| table.watched.clone()).collect()
    }

    pub fn rename(&mut self, rename: &Rename) {
        for table in &mut self.tables {
            match rename {
                Rename::Table(from, to) if table.watched.name == *from => table.rename(to),
                Rename::Column(name, from, to) if table.watched.name == *name => {
                    for column in table.columns.iter_mut().filter(|column| column.name.eq_ignore_ascii_case(from)) {
                        column.name.clone_from(to);
                    }
                }
                _ => {}
            }
        }
    }

    /// Updates the tables to match the catalog, in the catalog's order. Returns the dropped tables and, for each
    /// current table, whether it has lost a column that was masked or left out.
    pub fn sync_with(&mut self, catalog: &Catalog, ignores_new: bool) -> (Vec<TrackedTable>, Vec<bool>) {
        let identity = |id: Option<u32>, name: &TableName| id.ok_or_else(|| name.clone());
        let with_identity = |tracked: TrackedTable| (identity(tracked.watched.id, &tracked.watched.name), tracked);
        let is_masked = |table: &&TrackedTable| table.columns.iter().any(|column| column.was_hidden == Some(true));
        let masked: Vec<TrackedTable> = self.tables.iter().filter(is_masked).cloned().collect();
        let mut old: HashMap<_, _> = self.tables.drain(..).map(with_identity).collect();
        let mut has_lost = Vec::new();
        for table in &catalog.tables {
            let mut tracked = old.remove(&identity(table.id, &table.name)).unwrap_or_else(|| {
                self.last_serial += 1;
                let watched = WatchedTable { serial: self.last_serial, id: table.id, ..WatchedTable::default() };
                let former_name = table.name.clone();
                TrackedTable { watched, former_name, is_ignored: ignores_new, ..TrackedTable::default() }
            });
            has_lost.push(tracked.sync_with(table, ignores_new));
            self.tables.push(tracked);
        }
        let dropped: HashSet<u64> = old.values().map(|table| table.watched.serial).collect();
        for table in self.tables.iter_mut().filter(|table| table.made.is_none()) {
            for earlier in &masked {
                table.succeed(earlier, dropped.contains(&earlier.watched.serial));
            }
        }
        (old.into_values().collect(), has_lost)
    }

    /// Forgets earlier renames, so that the flow's names refer to the current names in the source.
    pub fn forget_renames(&mut self) {
        for table in &mut self.tables {
            let former_name = std::mem::replace(&mut table.former_name, table.watched.name.clone());
            if former_name != table.watched.name && !table.shows_all_rows && !table.is_ignored {
                table.hidden_as = Some(former_name);
            }
            table.is_ignored = false;
            table.resume();
            for column in &mut table.columns {
                column.former_name = column.name.clone();
                column.is_ignored = false;
            }
        }
    }

    /// Adds former names and widened types to a catalog, which must have been passed to [`Self::sync_with`] first.
    pub fn amend(&self, catalog: &mut Catalog) {
        for (table, tracked) in catalog.tables.iter_mut().zip(&self.tables) {
            table.former_name = Some(tracked.former_name.clone()).filter(|former_name| *former_name != table.name);
            for (column, tracked) in table.columns.iter_mut().zip(&tracked.columns) {
                column.former_name =
                    Some(tracked.former_name.clone()).filter(|former_name| *former_name != column.name);
                if let Some((wider, _)) = tracked.wider.as_ref().filter(|(_, declared)| *declared == column.ty) {
                    column.ty = wider.clone();
                }
            }
        }
    }
}

impl TrackedTable {
    /// A table that takes another's name, or appears with its columns as it is dropped, probably has its rows. It must
    /// not show what that table hid.
    fn succeed(&mut self, earlier: &Self, is_dropped: bool) {
        let has_columns =
            || self.columns.iter().map(|column| &column.name).eq(earlier.columns.iter().map(|column| &column.name));
        if self.watched.serial == earlier.watched.serial
            || !(self.watched.name == earlier.watched.name || is_dropped && has_columns())
        {
            return;
        }
        for column in self.columns.iter_mut().filter(|column| earlier.has_hidden(&column.name)) {
            column.was_hidden = Some(true);
        }
    }

    pub fn has_hidden(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name && column.was_hidden == Some(true))
    }

    /// A table that has never been copied gets another chance under a new name, for which the flow may have rules.
    fn rename(&mut self, name: &TableName) {
        if self.watched.name != *name && self.made.is_none() {
            self.resume();
        }
        self.watched.name = name.clone();
    }

    fn sync_with(&mut self, table: &Table, ignores_new: bool) -> bool {
        let mut old = std::mem::take(&mut self.columns);
        let is_ignored = ignores_new && self.made.is_some();
        self.rename(&table.name);
        for column in &table.columns {
            let position = old.iter().position(|tracked| {
                if tracked.id.is_some() { tracked.id == column.id } else { tracked.name == column.name }
            });
            let new = || TrackedColumn {
                id: column.id,
                former_name: column.name.clone(),
                is_ignored,
                ..TrackedColumn::default()
            };
            let tracked = position.map_or_else(new, |index| old.swap_remove(index));
            self.columns.push(TrackedColumn { name: column.name.clone(), ..tracked });
        }
        // The table may have been suspended for a new column that has gone again.
        if self.suspended.is_some() && old.iter().any(|column| column.was_hidden.is_none()) {
            self.is_loaded = false;
            self.suspended = None;
        }
        old.iter().any(|column| column.was_hidden == Some(true))
    }

    /// Resumes the table, so that it is checked like a new table and, if it was suspended, loaded again.
    pub fn resume(&mut self) {
        self.is_loaded &= self.suspended.take().is_none();
        self.is_checked = false;
    }
}
