//! How a table is stored: its size, its partitions, and the ids of its rows.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use serde::Deserialize;
use veilflow_connectors::rows::{by_text, id_list, integer_key, numbered};
use veilflow_connectors::sql::quote;
use veilflow_connectors::{ROW_ID, Result, RowSet, SAMPLE_ROWS, Table};

use crate::connect::Session;
use crate::locks::{UNLOCK, giving_way};
use crate::qualified;

/// A row's id has its partition's number above these bits, and its page and its place in the page below.
const PARTITION_SHIFT: u32 = 44;
/// Enough for [`SAMPLE_ROWS`] of a usual width.
const SAMPLE_PAGES: u64 = 32;

/// How far the server's planner overrates look-ups in an index, beside building a hash table.
const READS_AT_THE_COST_OF_ONE: u64 = 20;

/// It is planned once, for what may be thousands of tables.
pub const PREPARE_MEASURE: &str = "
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
pub struct Extent {
    pub bytes: u64,
    pages: u64,
    pub most_pages: u64,
    pub rows: u64,
    /// Whether rows have a `ctid` that this role may name, which takes rights on the whole table.
    pub has_ctids: bool,
    can_sample: bool,
    /// Changes when the table is truncated or rewritten.
    pub files: Option<String>,
    page_size: u32,
    /// Each partition's OID, in order, and its name if this role may read it directly.
    leaves: Vec<(u32, Option<String>)>,
    #[serde(skip)]
    is_partitioned: bool,
    /// The table's own rows: with its partitions', but not those of tables that inherit.
    #[serde(skip)]
    pub from: String,
}

impl Extent {
    pub async fn of(
        holder: &Session,
        table: &Table,
        oid: u32,
        is_partitioned: bool,
        patience: Duration,
    ) -> Result<Self> {
        let from = format!("{}{}", if is_partitioned { "" } else { "ONLY " }, qualified(&table.name));
        let measured = giving_way(holder, &format!("EXECUTE measure({oid}); {UNLOCK}"), patience).await;
        Ok(Self { from, is_partitioned, ..measured.map_err(|error| error.in_table(&table.name))? })
    }

    /// The last pages, which have the newest rows, and then pages from all over.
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
            self.most_pages.saturating_sub(3)
        );
        // Pages taken at random would miss a small partition.
        let newest = self.leaves.iter().rev().filter_map(|(_, leaf)| leaf.as_ref()).filter(|_| self.is_partitioned);
        let leaves: String =
            newest.take(100).map(|leaf| format!("(SELECT {list} FROM {leaf} LIMIT 10) UNION ALL ")).collect();
        if self.has_ctids { format!("{leaves}({last}) UNION ALL ({spread})") } else { format!("{leaves}({spread})") }
    }

    /// As few as a page's rows need, which keeps sets of ids dense.
    fn place_bits(&self) -> u32 {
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
            let _ = write!(list, ",\"({},{})\"", in_table >> self.place_bits(), in_table % (1 << self.place_bits()));
        }
        // The server's planner takes each `ctid` for a random read, and would rather scan the whole table for every
        // few thousand. So a subquery hides their number, and a branch that never runs gives a figure by which
        // it chooses between an index and a hash for the other side of a join.
        let selects =
            self.leaves.iter().zip(ctids).filter(|(_, ctids)| !ctids.is_empty()).map(|((oid, leaf), ctids)| {
                let among = format!("ctid = ANY ((SELECT '{{{}}}'::tid[])::tid[]) AND ", &ctids[1..]);
                match leaf {
                    _ if !self.is_partitioned => select(id, &self.from, &among),
                    Some(leaf) => select(id, leaf, &among),
                    None => select(id, &self.from, &format!("tableoid = {oid} AND {among}")),
                }
            });
        let figure = (among.len() / READS_AT_THE_COST_OF_ONE).max(among.len().min(100));
        let never = format!(
            "(SELECT {list} {id} AS {ROW_ID} FROM {} AS {name} WHERE (SELECT false) LIMIT {figure})",
            self.from
        );
        selects.chain([never]).collect::<Vec<_>>().join(" UNION ALL ")
    }

    /// Ids from the bytes of what [`Self::select`] gives as one: a number, or a `ctid` with or without an OID.
    pub fn ids(&self, fields: &ArrayRef) -> ArrayRef {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let id = |bytes: &[u8]| match bytes.split_last_chunk::<6>().filter(|_| self.has_ctids) {
            Some((oid, ctid)) => {
                let leaf = if oid.is_empty() {
                    0
                } else {
                    self.leaves.partition_point(|(leaf_oid, _)| u64::from(*leaf_oid) < number(oid))
                };
                (leaf as u64) << PARTITION_SHIFT | number(&ctid[..4]) << self.place_bits() | number(&ctid[4..])
            }
            None => number(bytes),
        };
        Arc::new(Int64Array::from_unary(fields.as_binary::<i32>(), |bytes| id(bytes) as i64))
    }
}
