//! What DESCRIBE FORMATTED tells of a table.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use veilflow_connectors::kept::{Kept, PROPERTY};
use veilflow_connectors::{Result, Table};
use veilflow_sql::Session;

use crate::session::HIVE;

#[derive(Clone, Default)]
pub struct Described {
    /// Each with its type. Those that name partitions are last.
    pub columns: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    /// Its location, its format, its properties and the like.
    facts: HashMap<String, String>,
}

pub fn tables(session: &mut dyn Session) -> Result<Vec<String>> {
    Ok(session.texts("SHOW TABLES", 1)?.concat())
}

/// `column=value`, with a slash between one and the next.
pub fn partitions(session: &mut dyn Session, table: &str) -> Result<Vec<String>> {
    Ok(session.texts(&format!("SHOW PARTITIONS {}", HIVE.quote(table)), 1)?.concat())
}

/// The property that keeps a table's own definition. It is encoded, as DESCRIBE would escape and cut it.
pub fn property(table: &Table, key_fingerprint: Option<&str>) -> String {
    format!("'{PROPERTY}' = '{}'", BASE64.encode(Kept::text(table, key_fingerprint)))
}

impl Described {
    pub fn of(session: &mut dyn Session, table: &str) -> Result<Self> {
        let (mut described, mut section) = (Self::default(), String::new());
        for row in session.texts(&format!("DESCRIBE FORMATTED {}", HIVE.quote(table)), 3)? {
            match [row[0].trim(), row[1].trim(), row[2].trim()] {
                ["# col_name", ..] | ["", "", _] => {}
                [heading, "", _] if heading.starts_with("# ") => section = heading.into(),
                [name, ty, _] if section.is_empty() || section == "# Partition Information" => {
                    described.columns.push((name.into(), ty.into()));
                    described.partition_by.extend((!section.is_empty()).then(|| name.into()));
                }
                ["", key, value] | [key, value, _] => {
                    drop(described.facts.insert(key.trim_end_matches(':').into(), value.into()))
                }
            }
        }
        Ok(described)
    }

    /// Empty if it is not told.
    pub fn fact(&self, name: &str) -> &str {
        self.facts.get(name).map_or("", String::as_str)
    }

    pub fn is_view(&self) -> bool {
        self.fact("Table Type").ends_with("VIEW")
    }

    /// Whether its rows are just those of the Parquet files in its folder.
    pub fn is_plain_parquet(&self) -> bool {
        self.fact("InputFormat").ends_with("MapredParquetInputFormat")
            && !self.fact("transactional").eq_ignore_ascii_case("true")
    }

    pub fn kept(&self) -> Option<Kept> {
        Kept::parse(str::from_utf8(&BASE64.decode(self.fact(PROPERTY)).ok()?).ok()?)
    }
}
