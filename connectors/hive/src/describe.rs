//! Lists tables and partitions, and parses the output of `DESCRIBE FORMATTED`.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use veilflow_connectors::table_metadata::{PROPERTY, StoredTableMetadata};
use veilflow_connectors::{Result, Table};
use veilflow_sql::Session;

use crate::session::HIVE;

#[derive(Clone, Default)]
pub struct TableDescription {
    /// The name and type of each column. Partition columns are last.
    pub columns: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    /// The table's location, format, properties and other metadata.
    attributes: HashMap<String, String>,
}

pub fn tables(session: &mut dyn Session) -> Result<Vec<String>> {
    Ok(session.texts("SHOW TABLES", 1)?.concat())
}

pub fn has_transactions(session: &mut dyn Session) -> Result<bool> {
    Ok(session.texts("SET hive.txn.manager", 1)?.concat().concat().ends_with("DbTxnManager"))
}

/// Lists a table's partitions, each as `column=value` pairs separated by slashes.
pub fn partitions(session: &mut dyn Session, table: &str) -> Result<Vec<String>> {
    Ok(session.texts(&format!("SHOW PARTITIONS {}", HIVE.quote(table)), 1)?.concat())
}

/// The table property that stores the original definition. It is in Base64, because `DESCRIBE` would escape and
/// truncate plain text.
pub fn definition_property(table: &Table, key_fingerprint: Option<&str>) -> String {
    format!("'{PROPERTY}' = '{}'", BASE64.encode(StoredTableMetadata::text(table, key_fingerprint)))
}

impl TableDescription {
    pub fn of(session: &mut dyn Session, table: &str) -> Result<Self> {
        let mut description = Self::default();
        let mut section = String::new();
        for row in session.texts(&format!("DESCRIBE FORMATTED {}", HIVE.quote(table)), 3)? {
            match [row[0].trim(), row[1].trim(), row[2].trim()] {
                ["# col_name", ..] | ["", "", _] => {}
                [heading, "", _] if heading.starts_with("# ") => section = heading.into(),
                [name, ty, _] if section.is_empty() || section == "# Partition Information" => {
                    description.columns.push((name.into(), ty.into()));
                    description.partition_by.extend((!section.is_empty()).then(|| name.into()));
                }
                ["", key, value] | [key, value, _] => {
                    drop(description.attributes.insert(key.trim_end_matches(':').into(), value.into()))
                }
            }
        }
        Ok(description)
    }

    /// Returns an empty string if Hive does not report the attribute.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", String::as_str)
    }

    pub fn is_view(&self) -> bool {
        self.attribute("Table Type").ends_with("VIEW")
    }

    /// Whether the table's rows are exactly the rows of the Parquet files in its folder.
    pub fn is_plain_parquet(&self) -> bool {
        self.attribute("InputFormat").ends_with("MapredParquetInputFormat") && !self.is_transactional()
    }

    fn is_transactional(&self) -> bool {
        self.attribute("transactional").eq_ignore_ascii_case("true")
    }

    pub fn supports_merge(&self) -> bool {
        self.is_transactional() && self.attribute("transactional_properties") != "insert_only"
    }

    pub fn kept(&self) -> Option<StoredTableMetadata> {
        StoredTableMetadata::parse(str::from_utf8(&BASE64.decode(self.attribute(PROPERTY)).ok()?).ok()?)
    }
}
