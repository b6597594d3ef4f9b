//! The locks of a source's sessions. Each is held for one read alone: a change of the schema that waited for a
//! longer one would hold up the run's next read, and all other users of the table too.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use veilflow_connectors::sql::literal;
use veilflow_connectors::{Outage, Result, Table};

use crate::connect::Session;
use crate::qualified;

/// Follows the start of a source's transaction.
pub const MARK_UNLOCKED: &str = "SAVEPOINT unlocked";
pub const UNLOCK: &str = "ROLLBACK TO unlocked";
/// Less than the second after which the server looks for a deadlock, and might end the migration for it.
pub const SHORT_WAIT: &str = "SET LOCAL lock_timeout = '200ms'";
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether all the tables that the session has locked still have the rows of its snapshot, for a query that may
/// have read any.
pub const NONE_REWRITTEN: &str = "SELECT to_json(NOT EXISTS (
    SELECT FROM pg_catalog.pg_class WHERE relfilenode <> 0 AND relfilenode <> pg_catalog.pg_relation_filenode(oid)
    AND relkind IN ('r', 'm') AND oid = ANY (array(SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()))))";

/// [`Session::json`], for statements that take locks. Where one must wait, all are given up for a while.
pub async fn giving_way<T: DeserializeOwned>(session: &Session, statements: &str, patience: Duration) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = session.json(&format!("{SHORT_WAIT}; {statements}")).await;
        let Err(error) = &outcome else { return outcome };
        session.run(UNLOCK).await?;
        if error.outage != Some(Outage::Locked) || start.elapsed() >= patience {
            return outcome;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Statements that lock the tables, and give whether they are as the snapshot has them. A table that has been
/// truncated or rewritten since would look empty, and a name may have passed to another table or column.
pub fn lock_unaltered(tables: &[&Table]) -> String {
    let mut locks = String::new();
    let mut tests = vec!["true".to_owned()];
    for table in tables {
        let name = qualified(&table.name);
        let oid = table.id.unwrap_or_default();
        // As LOCK TABLE would, but with rights on no more than one column.
        locks += &format!("SELECT FROM {}{name} LIMIT 0; ", if table.partitions.is_empty() { "ONLY " } else { "" });
        let files = match table.partitions.is_empty() {
            true => format!("coalesce(pg_relation_filenode({oid}::oid), 0)::text"),
            false => format!(
                "array_to_string(array(SELECT coalesce(pg_relation_filenode(oid), 0) FROM pg_class
                 WHERE oid = ANY (array(SELECT relid FROM pg_partition_tree({oid}::oid))) ORDER BY 1), ' ')"
            ),
        };
        let read = table.columns.iter().filter(|column| !column.absent).filter_map(|column| column.id);
        tests.push(format!(
            "to_regclass({}) = {oid}::oid AND {files} = {} AND NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = {oid} AND attnum = ANY ('{{{}}}') AND NOT xmax = '0'
                AND attname <> (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3])",
            literal(&name),
            literal(&table.storage),
            read.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
        ));
    }
    format!("{locks}SELECT to_json({})", tests.join(" AND "))
}
