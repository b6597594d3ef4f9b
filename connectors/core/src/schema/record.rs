//! The record, kept in a target, of the objects that Veilflow has made there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outline, Part};
use crate::{Error, Result};

/// The name of the table that holds the record, in a system where Veilflow has no schema to itself.
pub const RECORD_TABLE: &str = "_veilflow_schema";

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    format_version: u32,
    /// A digest of the source that the object was last loaded from. `None` if several sources bring it, or if a run
    /// added rows to it, because such a table may hold rows that exist nowhere else.
    pub origin: Option<String>,
    pub source_id: String,
    /// The parts as the source gave them.
    pub wanted: Vec<Part>,
    /// The parts as the target showed them afterwards. `None` if the run was killed before it could look.
    pub made: Option<Vec<Part>>,
    /// The labels of the parts that others had added, for as long as `made` is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign: Vec<String>,
}

impl Entry {
    pub fn new(origin: Option<String>, source_id: String, wanted: Vec<Part>, made: Option<Vec<Part>>) -> Self {
        Self { format_version: FORMAT_VERSION, origin, source_id, wanted, made, foreign: Vec::new() }
    }
}

/// An entry for each object, by its key.
#[derive(Clone, Debug, Default)]
pub struct Record(pub(super) BTreeMap<String, Entry>);

impl Record {
    /// Each row has an object's key, and its entry as JSON.
    pub fn parse(rows: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let parse = |(key, json): (String, String)| match serde_json::from_str::<Entry>(&json) {
            Ok(entry) if entry.format_version == FORMAT_VERSION => Ok((key, entry)),
            _ => Err(Error::new(
                format!("the target's record of how Veilflow made the {key} is damaged, or from a later release"),
                "use the release that wrote it, or empty the record's table and set `follow_schema: true`",
            )),
        };
        rows.into_iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// Records an object that is exactly as a run made it. `origin` is that run's [`super::origin`].
    pub fn insert(&mut self, object: &Outline, origin: Option<String>) {
        let entry = Entry::new(origin, object.source_id.clone(), object.parts.clone(), Some(object.parts.clone()));
        self.0.insert(object.key.clone(), entry);
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

/// The rows to delete from the record's table, and the rows to insert afterwards.
#[derive(Default)]
pub struct RecordUpdate {
    pub deleted: Vec<String>,
    pub inserted: Vec<(String, String)>,
}

impl RecordUpdate {
    pub(super) fn write(&mut self, key: &str, entry: &Entry) {
        self.deleted.push(key.into());
        self.inserted.push((key.into(), serde_json::json!(entry).to_string()));
    }

    pub fn is_empty(&self) -> bool {
        self.deleted.is_empty()
    }

    /// The statements for a table with the columns `object_key` and `entry`.
    pub fn statements(&self, table: &str, literal: impl Fn(&str) -> String) -> Vec<String> {
        const ROWS_IN_STATEMENT: usize = 100;
        let deletes = self.deleted.chunks(ROWS_IN_STATEMENT).map(|keys| {
            let keys: Vec<String> = keys.iter().map(|key| literal(key)).collect();
            format!("DELETE FROM {table} WHERE object_key IN ({})", keys.join(", "))
        });
        let inserts = self.inserted.chunks(ROWS_IN_STATEMENT).map(|rows| {
            let rows: Vec<String> =
                rows.iter().map(|(key, entry)| format!("({}, {})", literal(key), literal(entry))).collect();
            format!("INSERT INTO {table} (object_key, entry) VALUES {}", rows.join(", "))
        });
        deletes.chain(inserts).collect()
    }
}
