//! Describes how a table is stored: its size, its partitions, and the ids of its rows.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use serde::Deserialize;
use veilflow_connectors::rows::{by_text, id_list, integer_key, numbered};
use veilflow_connectors::sql::quote;
use veilflow_connectors::{ROW_ID, Result, RowSet, SAMPLE_ROWS, Table};

use crate::connect::Session;
use crate::locks::{RELEASE_LOCKS, query_with_lock_retry};
use crate::qualified;

/// A row id has the partition's number above this bit, and the page number and the offset in the page below it.
const PARTITION_SHIFT: u32 = 44;
/// Enough pages for [`SAMPLE_ROWS`] rows of a typical width.
const SAMPLE_PAGES: u64 = 32;

/// The factor by which the server's planner overestimates the cost of index lookups, compared with a hash join.
const INDEX_COST_OVERESTIMATE: u64 = 20;

/// The statement is planned only once, because it may run for thousands of tables.
pub const PREPARE_STORAGE_QUERY: &str = "
    SET plan_cache_mode = force_generic_plan;
    PREPARE measure(oid) AS
    SELECT json_build_object(
        'bytes', coalesce(sum(pg_table_size(oid)), 0),
        'pages', coalesce(sum(pg_relation_size(oid)), 0)::int8 / current_setting('block_size')::int,
        'most_pages', coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int,
        'rows', coalesce(sum(CASE WHEN reltuples > 0 THEN reltuples::int8 ELSE pg_relation_size(oid) / 100 END), 0),
        'has_ctids', coalesce(bool_and(relkind IN ('r', 'm') AND relam = 2) AND has_table_privilege($1::oid, 'SELECT'), false),
        'can_sample', coalesce(bool_and(relkind IN ('r', 'm')), false),
        'files', string_agg(relfilenode::text, ',' ORDER BY oid),
        'page_size', current_setting('block_size')::int,
        'leaves', coalesce(json_agg(json_build_array(oid::int8, CASE WHEN has_table_privilege(oid, 'SELECT')
            AND has_schema_privilege(relnamespace, 'USAGE') AND NOT relrowsecurity THEN oid::regclass END) ORDER BY oid), '[]'))::text
    FROM pg_class WHERE relkind <> 'p' AND oid = ANY (array(SELECT relid::oid FROM pg_partition_tree($1::oid)) || $1::oid)";

#[derive(Deserialize)]
pub struct TableStorage {
    pub bytes: u64,
    pages: u64,
    #[serde(rename = "most_pages")]
    pub max_pages: u64,
    pub rows: u64,
    /// Whether rows have a `ctid` that this role may read, which requires SELECT on the whole table.
    pub has_ctids: bool,
    can_sample: bool,
    /// Changes when the table is truncated or rewritten.
    pub files: Option<String>,
    page_size: u32,
    /// Each partition's OID, in order, and its name if this role may read it directly.
    leaves: Vec<(u32, Option<String>)>,
    #[serde(skip)]
    is_partitioned: bool,
    /// A FROM item for the table. It includes the table's partitions, but not the tables that inherit from it.
    #[serde(skip)]
    pub from: String,
}

impl TableStorage {
    pub async fn of(
        session: &Session,
        table: &Table,
        oid: u32,
        is_partitioned: bool,
        max_lock_wait: Duration,
    ) -> Result<Self> {
        let from = format!("{}{}", if is_partitioned { "" } else { "ONLY " }, qualified(&table.name));
        let measured =
            query_with_lock_retry(session, &format!("EXECUTE measure({oid}); {RELEASE_LOCKS}"), max_lock_wait).await;
        Ok(Self { from, is_partitioned, ..measured.map_err(|error| error.in_table(&table.name))? })
    }

    /// A query that samples the last pages, which have the newest rows, and then pages from the whole table.
    pub fn sample(&self, list: &str) -> String {
        let from = &self.from;
        if self.pages <= SAMPLE_PAGES || !self.can_sample {
            return format!("SELECT {list} FROM {from} LIMIT {}", SAMPLE_ROWS * 8);
        }
        let percent = 100.0 * SAMPLE_PAGES as f64 / self.pages as f64;
        let spread = format!(
            "SELECT {list} FROM {from} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0) LIMIT {}",
            SAMPLE_ROWS * 2
        );
        let last = format!(
            "SELECT {list} FROM {from} WHERE ctid >= '({},0)' LIMIT {SAMPLE_ROWS}",
            self.max_pages.saturating_sub(3)
        );
        // Randomly chosen pages would miss a small partition.
        let leaves: String = if self.is_partitioned {
            let newest = self.leaves.iter().rev().filter_map(|(_, leaf)| leaf.as_ref());
            newest.take(100).map(|leaf| format!("(SELECT {list} FROM {leaf} LIMIT 10) UNION ALL ")).collect()
        } else {
            String::new()
        };
        if self.has_ctids { format!("{leaves}({last}) UNION ALL ({spread})") } else { format!("{leaves}({spread})") }
    }

    /// The number of bits for a row's offset in its page. It is as small as possible, which keeps sets of ids dense.
    fn offset_bits(&self) -> u32 {
        self.page_size.ilog2() - 4
    }

    /// See [`veilflow_connectors::RowFinder::select`].
    pub fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> String {
        let name = quote(&table.name.name);
        let select = |id: &str, from: &str, among: &str| {
            format!("SELECT {list} {id} AS {ROW_ID} FROM {from} AS {name} WHERE {among}({condition})")
        };
        if !self.has_ctids {
            let Some(key) = integer_key(table).map(|key| quote(&key.name)) else {
                return select(ROW_ID, &numbered(table, &self.from, by_text("\"C\""), [list, condition]), "");
            };
            let among = among.map(|ids| format!("{key} = ANY ('{{{}}}'::int8[]) AND ", id_list(ids)));
            return select(&format!("{key}::int8"), &self.from, &among.unwrap_or_default());
        }
        let id = if self.is_partitioned { "oidsend(tableoid) || tidsend(ctid)" } else { "ctid" };
        let Some(among) = among else { return select(id, &self.from, "") };
        let mut ctids = vec![String::new(); self.leaves.len()];
        for id in among {
            let list = &mut ctids[(id >> PARTITION_SHIFT) as usize];
            let in_table = id % (1 << PARTITION_SHIFT);
            let _ = write!(list, ",\"({},{})\"", in_table >> self.offset_bits(), in_table % (1 << self.offset_bits()));
        }
        // The server's planner costs each `ctid` as a random read, and would scan the whole table for every few
        // thousand ids. A subquery therefore hides their number. A branch that never runs supplies a row estimate,
        // which the planner uses to choose between an index and a hash for the other side of a join.
        let selects =
            self.leaves.iter().zip(ctids).filter(|(_, ctids)| !ctids.is_empty()).map(|((oid, leaf), ctids)| {
                let among = format!("ctid = ANY ((SELECT '{{{}}}'::tid[])::tid[]) AND ", &ctids[1..]);
                match leaf {
                    _ if !self.is_partitioned => select(id, &self.from, &among),
                    Some(leaf) => select(id, leaf, &among),
                    None => select(id, &self.from, &format!("tableoid = {oid} AND {among}")),
                }
            });
        let row_estimate = (among.len() / INDEX_COST_OVERESTIMATE).max(among.len().min(100));
        let estimate_branch = format!(
            "(SELECT {list} {id} AS {ROW_ID} FROM {} AS {name} WHERE (SELECT false) LIMIT {row_estimate})",
            self.from
        );
        selects.chain([estimate_branch]).collect::<Vec<_>>().join(" UNION ALL ")
    }

    /// Decodes the id column of [`Self::select`]. Each value is an integer, or a `ctid` with or without a table OID.
    pub fn ids(&self, fields: &ArrayRef) -> ArrayRef {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let id = |bytes: &[u8]| match bytes.split_last_chunk::<6>().filter(|_| self.has_ctids) {
            Some((oid, ctid)) => {
                let leaf = if oid.is_empty() {
                    0
                } else {
                    self.leaves.partition_point(|(leaf_oid, _)| u64::from(*leaf_oid) < number(oid))
                };
                (leaf as u64) << PARTITION_SHIFT | number(&ctid[..4]) << self.offset_bits() | number(&ctid[4..])
            }
            None => number(bytes),
        };
        Arc::new(Int64Array::from_unary(fields.as_binary::<i32>(), |bytes| id(bytes) as i64))
    }
}
