//! Copies the large objects that copied rows refer to, and keeps their OIDs.

use std::pin::pin;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{Column, Error, Mode, Result, SemanticType, Source, TableName};

use crate::connect::Session;
use crate::error::describe;
use crate::load_plan::PostgresLoadPlan;
use crate::names::quoted;
use crate::schema_plan::SchemaPlan;
use crate::target_state::ExistingTable;
use crate::transfer::Transfer;
use crate::{STAGING, number_array, qualified};

const PIECE_COLUMNS: &str = "(id int8, start int8, bytes bytea)";
const PIECE_BYTES: usize = 256 << 10;
/// Removing an object takes a lock. Objects beyond this limit are emptied, and left for vacuumlo.
const MAX_OBJECTS_TO_REMOVE: usize = 1000;

/// The query behind [`Source::large_objects`]. An empty object has one piece too.
pub fn pieces(ids: &[u32]) -> String {
    let ids = number_array(ids);
    format!(
        "WITH RECURSIVE piece(id, start, bytes) AS (
             SELECT oid, 0::int8, lo_get(oid, 0, {PIECE_BYTES}) FROM pg_largeobject_metadata WHERE oid = ANY ({ids}::oid[])
             UNION ALL SELECT id, start + {PIECE_BYTES}, lo_get(id, start + {PIECE_BYTES}, {PIECE_BYTES}) FROM piece
                       WHERE length(bytes) = {PIECE_BYTES})
         SELECT id::int8, start, bytes FROM piece"
    )
}

fn columns(schema_plan: &SchemaPlan) -> impl Iterator<Item = (usize, &Column)> {
    let loads = schema_plan.work.loads.iter().enumerate();
    loads.flat_map(|(index, load)| {
        load.carried().filter(|column| column.copies_large_objects()).map(move |column| (index, column))
    })
}

/// Copies the referenced large objects from the source into the staging area.
pub async fn fetch(session: &Session, schema_plan: &SchemaPlan, source: &dyn Source) -> Result<()> {
    let select = |(load, column)| {
        let name = quote(schema_plan.staged_column_name(load, column));
        format!("SELECT {name}::oid::int8 FROM {}", quoted(&schema_plan.staged_table(load)))
    };
    let wanted = columns(schema_plan).map(select).joined(" UNION ALL ");
    if wanted.is_empty() {
        return Ok(());
    }
    let query = format!(
        "DROP TABLE IF EXISTS {STAGING}.piece; CREATE UNLOGGED TABLE {STAGING}.piece {PIECE_COLUMNS};
         SELECT to_json(array(SELECT DISTINCT id FROM ({wanted}) wanted(id) WHERE id > 0))"
    );
    let ids: Vec<u32> = session.json(&query).await?;
    let sink = session.copy_in(&format!("COPY {STAGING}.piece FROM STDIN (FORMAT binary)")).await.map_err(describe)?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::INT8, Type::INT8, Type::BYTEA]));
    for id_batch in ids.chunks(1000) {
        let Some(objects) = source.large_objects() else { break };
        let mut batches = objects.read_pieces(id_batch).await?;
        while let Some(batch) = batches.try_next().await? {
            let [ids, starts] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>());
            for row in 0..batch.num_rows() {
                let bytes = batch.column(2).as_binary::<i32>().value(row);
                writer.as_mut().write(&[&ids.value(row), &starts.value(row), &bytes]).await.map_err(describe)?;
            }
        }
    }
    writer.finish().await.map(drop).map_err(describe)
}

/// A query for the objects that this run may overwrite: those that only the replaced rows refer to.
async fn replaceable(session: &Session, load_plan: &PostgresLoadPlan) -> Result<Option<String>> {
    let schema_plan = &load_plan.schema_plan;
    let tables = &load_plan.target_state.tables;
    let selects_for = |existing: &ExistingTable| {
        let columns = existing.table.columns.iter().filter(|column| column.meaning == Some(SemanticType::LargeObject));
        let select = |column: &Column| match schema_plan.work.options.mode.adds() {
            true => Transfer::new(schema_plan, existing, true).unchanged_values(&column.name),
            false => Some(format!("SELECT {}::oid FROM {}", quote(&column.name), existing.rows())),
        };
        columns.filter_map(select).collect::<Vec<_>>()
    };
    let removed = &load_plan.target_state.removed;
    let of_removed = removed.iter().flat_map(|(_, table)| {
        let columns = table.columns.iter().filter(|column| column.meaning == Some(SemanticType::LargeObject));
        columns.map(|column| format!("SELECT {}::oid FROM {}", quote(&column.name), qualified(&table.name)))
    });
    let replaced: Vec<String> = tables.iter().flat_map(selects_for).chain(of_removed).collect();
    let oids =
        tables.iter().map(|existing| existing.relation.oid).chain(removed.iter().map(|(relation, _)| relation.oid));
    unshared(session, &replaced, &number_array(oids)).await
}

/// A query for the objects that `selects` return and that no table outside the array `oids` refers to.
async fn unshared(session: &Session, selects: &[String], oids: &str) -> Result<Option<String>> {
    if selects.is_empty() {
        return Ok(None);
    }
    let others = format!(
        "SELECT to_json(array(
            SELECT format(' EXCEPT SELECT %I::oid FROM ONLY %s', attname, c.oid::regclass)
            FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
            WHERE 'oid'::regtype IN (t.oid, typbasetype) AND attnum > 0 AND relkind = 'r' AND c.oid >= 16384
              AND coalesce(pg_partition_root(c.oid)::oid, c.oid) <> ALL ({oids}) AND relnamespace::regnamespace::text !~ '^(_veilflow|pg_temp)'
              AND has_column_privilege(c.oid, attnum, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(c.oid)))"
    );
    let others: Vec<String> = session.json(&others).await?;
    let owned = "SELECT oid FROM pg_largeobject_metadata WHERE pg_has_role(lomowner, 'USAGE')";
    Ok(Some(format!("({}) INTERSECT {owned}{}", selects.join(" UNION "), others.concat())))
}

/// Statements that empty the objects in `objects`, which has a column `id`, and remove those that are `unneeded`.
fn discard(objects: &str, unneeded: &str) -> [String; 2] {
    [
        // 131072 is INV_WRITE, which opens the object for writing.
        format!("SELECT count(lo_truncate(handle, 0) + lo_close(handle)) FROM {objects}, lo_open(id, 131072) handle"),
        format!(
            "SELECT count(lo_unlink(id)) FROM (SELECT id FROM {objects} WHERE {unneeded} LIMIT {MAX_OBJECTS_TO_REMOVE}) gone"
        ),
    ]
}

/// Removes the objects that only this table refers to, before it is dropped.
pub async fn release(session: &Session, table: &TableName) -> Result<()> {
    let relation = format!("to_regclass({})::oid", literal(&qualified(table)));
    let selects = format!(
        "SELECT to_json(array(
            SELECT format('SELECT %I::oid FROM %s', attname, attrelid::regclass) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = {relation} AND attnum > 0 AND 'oid'::regtype IN (t.oid, typbasetype)))"
    );
    let selects: Vec<String> = session.json(&selects).await?;
    match unshared(session, &selects, &format!("ARRAY[{relation}]")).await? {
        Some(query) => {
            session.run_for("remove the large objects", discard(&format!("({query}) released(id)"), "true")).await
        }
        None => Ok(()),
    }
}

/// Creates the staged large objects in the target. This must run before the existing tables are filled.
pub async fn publish(session: &Session, load_plan: &PostgresLoadPlan) -> Result<()> {
    let replaceable = replaceable(session, load_plan).await?;
    let mode = load_plan.schema_plan.work.options.mode;
    if replaceable.is_none() && columns(&load_plan.schema_plan).next().is_none() {
        return Ok(());
    }
    let pieces = format!("{STAGING}.piece");
    let old = format!("{STAGING}.released");
    let replaceable = replaceable.unwrap_or("SELECT 0::oid WHERE false".into());
    session
        .run(&format!(
            "CREATE UNLOGGED TABLE IF NOT EXISTS {pieces} {PIECE_COLUMNS}; \
             CREATE UNLOGGED TABLE {old} (id) AS {replaceable}"
        ))
        .await?;
    let exists = "id IN (SELECT oid::int8 FROM pg_largeobject_metadata)";
    let is_unrelated = format!("{exists} AND NOT EXISTS (SELECT FROM {old} WHERE released.id = piece.id::oid)");
    let differs = format!("CASE WHEN {is_unrelated} THEN lo_get(id::oid, start, {PIECE_BYTES}) <> bytes END");
    if session.execute_on_values(&format!("SELECT FROM {pieces} WHERE {differs} LIMIT 1")).await? > 0 {
        let message = "the target has another large object with the same OID as one that is to be copied";
        return Err(Error::new(message, "remove the unused ones with vacuumlo, or exclude the column"));
    }
    let is_copied = format!("EXISTS (SELECT FROM {pieces} WHERE piece.id::oid = released.id)");
    let [empty, remove] = discard(&old, &format!("NOT {is_copied}"));
    let statements = [
        format!("DELETE FROM {pieces} WHERE {}", if mode == Mode::Append { exists } else { &is_unrelated }),
        format!("DELETE FROM {old} WHERE {} AND NOT {is_copied}", mode.adds()),
        empty,
        remove,
        format!("SELECT count(lo_create(id::oid)) FROM {pieces} WHERE start = 0 AND NOT {exists}"),
        format!("SELECT count(lo_put(id::oid, start, bytes)::text) FROM {pieces}"),
    ];
    session.run_for("copy the large objects", statements).await
}
