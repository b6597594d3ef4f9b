//! Reads and writes `_archive.json`, the file that marks a folder of Parquet files and its manifest as an archive.

use serde::{Deserialize, Serialize};

use crate::{Error, Result, TableName};

/// The contents of `_archive.json`, which is written after the rows have been read back and verified.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Archive {
    pub format_version: u32,
    /// See [`crate::Source::lineage`].
    pub source_lineage: String,
    /// A description of the source, without secrets.
    pub source: String,
    pub has_start: bool,
    pub tables: Vec<ArchivedTable>,
    pub manifest_blake3: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArchivedTable {
    #[serde(flatten)]
    pub name: TableName,
    /// How many of the table's files, counted from the first in the manifest, hold exactly the selected rows.
    pub selected_files: usize,
    pub selected_rows: u64,
}

impl Archive {
    pub const FORMAT_VERSION: u32 = 1;
    pub const FILE_NAME: &str = "_archive.json";

    pub fn parse(bytes: &[u8], manifest: &[u8]) -> Result<Self> {
        const HELP: &str = "restore it from a good copy";
        let json: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        if json["format_version"].as_u64() > Some(Self::FORMAT_VERSION.into()) {
            return Err(Error::new("the archive has a later format than this release can read", "upgrade Veilflow"));
        }
        match serde_json::from_value::<Self>(json["archive"].clone()) {
            Ok(archive)
                if json["blake3"] != checksum(&json["archive"]) || archive.format_version != json["format_version"] =>
            {
                Err(Error::new(format!("the archive's {} was changed", Self::FILE_NAME), HELP))
            }
            Ok(archive) if archive.manifest_blake3 == blake3::hash(manifest).to_string() => Ok(archive),
            Ok(_) => Err(Error::new("the archive's manifest does not match its checksum", HELP)),
            Err(_) => Err(Error::new(format!("the archive's {} is damaged", Self::FILE_NAME), HELP)),
        }
    }

    pub fn bytes(&self, manifest: &[u8]) -> Vec<u8> {
        let format_version = Self::FORMAT_VERSION;
        let manifest_blake3 = blake3::hash(manifest).to_string();
        let archive = serde_json::json!(Self { format_version, manifest_blake3, ..self.clone() });
        let json =
            serde_json::json!({"format_version": format_version, "blake3": checksum(&archive), "archive": archive});
        format!("{json:#}\n").into_bytes()
    }
}

/// Hashes the compact JSON form, so that whitespace does not affect the result.
fn checksum(archive: &serde_json::Value) -> String {
    blake3::hash(archive.to_string().as_bytes()).to_string()
}
