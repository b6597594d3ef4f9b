//! Writes and reads dumps in the form of `mysqldump` and `mariadb-dump`.

mod index;
mod listings;
mod rows;
mod writer;

use veilflow_connectors::TargetCapabilities;
use veilflow_connectors::dump::DumpDialect;

use crate::dialect::MYSQL;

pub static DIALECT: DumpDialect = DumpDialect {
    capabilities: TargetCapabilities {
        system: crate::SYSTEM,
        is_database: true,
        enforces_keys: true,
        max_name_bytes: MYSQL.max_name_bytes,
        names_ignore_case: true,
        ..TargetCapabilities::PLAIN
    },
    writer: |work| Ok(Box::new(writer::MySqlDump::new(work))),
    recognizes: |start| {
        ["-- MySQL dump", "-- MariaDB dump", "/*!40101 SET ", "/*!50503 SET ", "/*M!999999"]
            .iter()
            .any(|mark| start.contains(mark))
    },
    index: index::read,
};

/// The comment with which a whole dump ends.
const TRAILER: &str = "-- Dump completed";
