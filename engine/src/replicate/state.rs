//! What a replica knows of itself. It is stored in the target, so fields are only ever added.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Catalog, Error, Rename, Result, Table, TableName, Type, Watched};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub position: String,
    /// How many times changes have been committed.
    pub round: u64,
    #[serde(flatten)]
    pub schema: Schema,
}

/// The part that seldom changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Schema {
    pub format_version: u32,
    pub source_lineage: String,
    pub flow_hash: String,
    pub key_fingerprint: Option<String>,
    pub last_serial: u64,
    /// All of the source's, as a table that the flow skips stays skipped under a new name.
    pub tables: Vec<Known>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Known {
    #[serde(flatten)]
    pub watched: Watched,
    /// The name by which the flow knows it.
    pub former_name: TableName,
    pub columns: Vec<KnownColumn>,
    /// Its name in the target, and the shape that it was made with, once the replica has taken that table over.
    pub made: Option<(TableName, String)>,
    /// All that decides its rows beside the source's own: rules, filters and storage.
    pub contents: String,
    pub is_loaded: bool,
    /// Whether all its rows are to be read again, for a cause that the log does not tell of.
    pub is_behind: bool,
    /// Whether the flow's check of unlisted columns has passed it.
    pub is_checked: bool,
    /// It came when schema changes were to be ignored.
    pub is_ignored: bool,
    pub suspended: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KnownColumn {
    pub id: Option<u32>,
    pub name: String,
    pub former_name: String,
    /// Whether it has been planned, and then whether its values were left out or masked.
    pub was_hidden: Option<bool>,
    /// The type that its values have needed, with the declared one that they outgrew.
    pub wider: Option<(Type, Type)>,
    pub is_ignored: bool,
}

impl Schema {
    pub fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
        let version = serde_json::from_slice::<serde_json::Value>(json).unwrap_or_default()["format_version"].as_u64();
        if version > Some(FORMAT_VERSION.into()) {
            return Err(Error::new("the replica's state is of a later format", "use a later release of Veilflow"));
        }
        serde_json::from_slice(json).map_err(|_| {
            Error::new("the replica's state is damaged", "run with `--remove`, and start afresh with mode `replace`")
        })
    }

    pub fn watched(&self) -> Vec<Watched> {
        self.tables
            .iter()
            .filter(|table| table.is_checked && table.suspended.is_none())
            .map(|table| table.watched.clone())
            .collect()
    }

    pub fn rename(&mut self, rename: &Rename) {
        for table in &mut self.tables {
            match rename {
                Rename::Table(from, to) if table.watched.name == *from => table.watched.name = to.clone(),
                Rename::Column(name, from, to) if table.watched.name == *name => {
                    table
                        .columns
                        .iter_mut()
                        .filter(|column| column.name.eq_ignore_ascii_case(from))
                        .for_each(|column| column.name.clone_from(to));
                }
                _ => {}
            }
        }
    }

    /// Makes its tables those of the catalog, in that order. Returns those that are gone, and for each of the others
    /// whether it has lost a column whose values were hidden.
    pub fn follow(&mut self, catalog: &Catalog, ignores_new: bool) -> (Vec<Known>, Vec<bool>) {
        let handle = |id: Option<u32>, name: &TableName| id.ok_or_else(|| name.clone());
        let mut old: HashMap<_, _> =
            self.tables.drain(..).map(|known| (handle(known.watched.id, &known.watched.name), known)).collect();
        let mut has_lost = Vec::new();
        for table in &catalog.tables {
            let mut known = old.remove(&handle(table.id, &table.name)).unwrap_or_else(|| {
                self.last_serial += 1;
                let watched = Watched { serial: self.last_serial, id: table.id, ..Watched::default() };
                Known { watched, former_name: table.name.clone(), is_ignored: ignores_new, ..Known::default() }
            });
            has_lost.push(known.follow(table, ignores_new));
            self.tables.push(known);
        }
        (old.into_values().collect(), has_lost)
    }

    /// Has the flow's names mean what they say today.
    pub fn forget_names(&mut self) {
        for table in &mut self.tables {
            (table.former_name, table.is_ignored) = (table.watched.name.clone(), false);
            table.resume();
            table
                .columns
                .iter_mut()
                .for_each(|column| (column.former_name, column.is_ignored) = (column.name.clone(), false));
        }
    }

    /// The catalog as the flow is to see it. [`Self::follow`] has been called with it.
    pub fn amend(&self, catalog: &mut Catalog) {
        for (table, known) in catalog.tables.iter_mut().zip(&self.tables) {
            table.former_name = Some(known.former_name.clone()).filter(|former_name| *former_name != table.name);
            for (column, known) in table.columns.iter_mut().zip(&known.columns) {
                column.former_name = Some(known.former_name.clone()).filter(|former_name| *former_name != column.name);
                if let Some((wider, _)) = known.wider.as_ref().filter(|(_, declared)| *declared == column.ty) {
                    column.ty = wider.clone();
                }
            }
        }
    }
}

impl Known {
    fn follow(&mut self, table: &Table, ignores_new: bool) -> bool {
        let mut old = std::mem::take(&mut self.columns);
        let is_ignored = ignores_new && self.made.is_some();
        self.watched.name = table.name.clone();
        for column in &table.columns {
            let place = old
                .iter()
                .position(|known| if known.id.is_some() { known.id == column.id } else { known.name == column.name });
            let new = || KnownColumn {
                id: column.id,
                former_name: column.name.clone(),
                is_ignored,
                ..KnownColumn::default()
            };
            self.columns.push(KnownColumn {
                name: column.name.clone(),
                ..place.map_or_else(new, |index| old.swap_remove(index))
            });
        }
        old.iter().any(|column| column.was_hidden == Some(true))
    }

    /// Has it checked and loaded as a new table would be.
    pub fn resume(&mut self) {
        self.is_loaded &= self.suspended.take().is_none();
        self.is_checked = false;
    }
}
