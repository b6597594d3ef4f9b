//! Reads the facts that identify a table, to detect whether it has been replaced since the snapshot.
//!
//! The server rejects a read of a table that has been rebuilt since then, but not of one that has been swapped for an
//! older table or has lost a partition.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::Result;
use veilflow_sql::{Session, TableFingerprints};

/// Looking up one table's id lists every table on the server, so on a larger server only partitions' ids are used.
const MAX_TABLES_FOR_IDS: usize = 400;

pub fn read(session: &mut dyn Session, table: Option<(&str, &HashSet<String>)>) -> Result<TableFingerprints> {
    let dialect = session.dialect();
    let table_filter: String =
        table.iter().map(|(name, _)| format!(" AND TABLE_NAME = {}", dialect.literal(name))).collect();
    let views = [
        ("PARTITIONS", "'part', PARTITION_NAME, SUBPARTITION_NAME"),
        ("TABLES", "'made', CREATE_TIME"),
        ("COLUMNS", "'column', ORDINAL_POSITION, COLUMN_NAME"),
    ];
    let mut marks = HashMap::<String, HashSet<String>>::new();
    for (view, fact) in views {
        let sql = format!(
            "SELECT TABLE_NAME, CONCAT_WS(' ', {fact}) FROM information_schema.{view} \
             WHERE TABLE_SCHEMA = DATABASE(){table_filter}"
        );
        for row in session.texts(&sql, 2)? {
            marks.entry(row[0].clone()).or_default().insert(row[1].clone());
        }
    }
    if table.is_some_and(|(_, before)| !before.iter().any(|mark| mark.starts_with("id "))) {
        return Ok(marks);
    }
    let view = if dialect.title == crate::dialect::MARIADB.title { "INNODB_SYS_TABLES" } else { "INNODB_TABLES" };
    let sql = format!(
        "SELECT SUBSTRING_INDEX(NAME, '/', 1) = DATABASE(), SUBSTRING_INDEX(NAME, '/', -1), TABLE_ID \
         FROM information_schema.{view}"
    );
    // This query requires the PROCESS privilege.
    let ids = session.texts(&sql, 3).or_else(|error| if error.is_transient { Err(error) } else { Ok(Vec::new()) })?;
    let uses_all_ids = table.is_some() || ids.len() <= MAX_TABLES_FOR_IDS;
    for row in ids.iter().filter(|row| row[0] == "1" && (uses_all_ids || row[1].contains('#'))) {
        let name = row[1].split('#').next().unwrap_or_default();
        marks.get_mut(name).into_iter().for_each(|marks| _ = marks.insert(format!("id {} {}", row[1], row[2])));
    }
    Ok(marks)
}
