//! Takes and releases table locks in a source's sessions.
//!
//! A lock is held for only one read. A schema change that waited for a longer lock would block the run's next read, and
//! all other users of the table too.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use veilflow_connectors::sql::literal;
use veilflow_connectors::{Outage, Result, Table};

use crate::connect::Session;
use crate::{number_array, qualified};

/// Runs at the start of a source's transaction. Rolling back to this savepoint releases the locks.
pub const SAVEPOINT_BEFORE_LOCKS: &str = "SAVEPOINT unlocked";
pub const RELEASE_LOCKS: &str = "ROLLBACK TO unlocked";
/// This is below the default `deadlock_timeout` of one second, after which the server might abort a schema migration.
pub const SET_SHORT_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '200ms'";
pub const MAX_LOCK_WAIT: Duration = Duration::from_secs(60);

/// Checks that no table that the session has locked was truncated or rewritten since the snapshot. It is used after a
/// query that may have read any table.
pub const CHECK_NONE_REWRITTEN: &str = "SELECT to_json(NOT EXISTS (
    SELECT FROM pg_catalog.pg_class WHERE relfilenode <> 0 AND relfilenode <> pg_catalog.pg_relation_filenode(oid)
    AND relkind IN ('r', 'm') AND oid = ANY (array(SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()))))";

/// [`Session::json`], for statements that take locks. If a lock is unavailable, it releases all locks and retries.
pub async fn query_with_lock_retry<T: DeserializeOwned>(
    session: &Session,
    statements: &str,
    max_lock_wait: Duration,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = session.json(&format!("{SET_SHORT_LOCK_TIMEOUT}; {statements}")).await;
        let Err(error) = &outcome else { return outcome };
        session.run(RELEASE_LOCKS).await?;
        if error.outage != Some(Outage::Locked) || start.elapsed() >= max_lock_wait {
            return outcome;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Statements that lock the tables, and return whether they still match the snapshot. A table that was truncated or
/// rewritten since then would look empty, and a name may now belong to another table or column.
pub fn lock_and_check_unaltered(tables: &[&Table]) -> String {
    let mut locks = String::new();
    let mut conditions = vec!["true".to_owned()];
    for table in tables {
        let name = qualified(&table.name);
        let oid = table.id.unwrap_or_default();
        // This locks like LOCK TABLE, but needs SELECT on only one column.
        locks += &format!("SELECT FROM {}{name} LIMIT 0; ", if table.partitions.is_empty() { "ONLY " } else { "" });
        let files = match table.partitions.is_empty() {
            true => format!("coalesce(pg_relation_filenode({oid}::oid), 0)::text"),
            false => format!(
                "array_to_string(array(SELECT coalesce(pg_relation_filenode(oid), 0) FROM pg_class
                 WHERE oid = ANY (array(SELECT relid FROM pg_partition_tree({oid}::oid))) ORDER BY 1), ' ')"
            ),
        };
        let column_numbers = table.columns.iter().filter(|column| !column.absent).filter_map(|column| column.id);
        conditions.push(format!(
            "to_regclass({}) = {oid}::oid AND {files} = {} AND NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = {oid} AND attnum = ANY ({}) AND NOT xmax = '0'
                AND attname <> (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3])",
            literal(&name),
            literal(&table.storage),
            number_array(column_numbers)
        ));
    }
    format!("{locks}SELECT to_json({})", conditions.join(" AND "))
}
