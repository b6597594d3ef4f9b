//! Stores the table metadata that a target's own catalog cannot express: exact types, keys, and the fingerprint of the
//! masking key.

use serde::{Deserialize, Serialize};

use crate::Table;

/// The table property that holds the metadata, in systems that have table properties.
pub const PROPERTY: &str = "veilflow.table";
/// The table that holds the metadata in other systems.
pub const LEDGER: &str = "_veilflow";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredTableMetadata {
    format_version: u32,
    pub table: Table,
    /// See [`crate::RunStamp::mask_record`].
    pub key_fingerprint: Option<String>,
}

impl StoredTableMetadata {
    pub fn text(table: &Table, key_fingerprint: Option<&str>) -> String {
        let table = Table { definition: None, ..table.clone() };
        let kept = Self { format_version: FORMAT_VERSION, table, key_fingerprint: key_fingerprint.map(String::from) };
        serde_json::json!(kept).to_string()
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|kept| kept.format_version == FORMAT_VERSION)
    }
}
