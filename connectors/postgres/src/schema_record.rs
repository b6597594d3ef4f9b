//! Reads and writes the target's record of the objects that Veilflow has made there.

use std::collections::HashSet;

use veilflow_connectors::schema::{Outline, Record};
use veilflow_connectors::sql::{Joined, literal};
use veilflow_connectors::{DefinitionKind, Error, Result};

use crate::connect::Session;
use crate::load_plan::PostgresLoadPlan;
use crate::outlines::outlines;
use crate::{bookkeeping, definitions};

const TABLE: &str = "_veilflow.made_object";

pub async fn read(session: &Session) -> Result<Record> {
    if !bookkeeping::has_table(session, TABLE).await? {
        return Ok(Record::default());
    }
    let query = format!("SELECT to_json(array(SELECT json_build_array(object_key, entry) FROM {TABLE}))");
    Record::parse(session.json::<Vec<(String, String)>>(&query).await?)
}

/// Outlines the target's objects. Of its tables and views, only those with these keys are read, so that a lock on any
/// other does not hold up the run.
pub async fn read_outlines<'a>(
    session: &Session,
    keys: impl Iterator<Item = &'a String>,
    in_transaction: bool,
) -> Result<Vec<Outline>> {
    let keys = keys.filter(|key| key.starts_with("relation ")).map(|key| literal(key)).joined(", ");
    let condition = format!(
        "coalesce(pg_partition_root(c.oid)::oid, c.oid) IN (
            SELECT root.oid FROM pg_class root JOIN space ON space.oid = root.relnamespace
            WHERE concat('relation ', nspname, ' . ', root.relname) IN (SELECT unnest(ARRAY[{keys}]::text[])))"
    );
    Ok(outlines(&definitions::read_target(session, &condition, in_transaction).await?, None))
}

/// Records what the committing transaction has made. `failed` has the ids of the definitions that it had to leave out.
pub async fn write(session: &Session, load_plan: &PostgresLoadPlan, failed: &HashSet<String>) -> Result<()> {
    let PostgresLoadPlan { schema_plan, migration, keys, .. } = load_plan;
    let created =
        || schema_plan.created().filter(|definition| definition.owner.is_none() && !failed.contains(&definition.id));
    let created_keys: HashSet<String> = created().map(|definition| keys[&definition.id].clone()).collect();
    let mut after = Vec::new();
    if migration.alters_target(&created_keys) {
        after = read_outlines(session, created_keys.iter().chain(migration.additions.keys()), true).await?;
    }
    // A new view goes with an old one that it reads, if that one had to be dropped and made again.
    let mut views =
        created().filter(|view| matches!(view.kind, DefinitionKind::View | DefinitionKind::MaterializedView));
    if migration.removes_anything()
        && let Some(view) = views.find(|view| after.iter().all(|outline| outline.key != keys[&view.id]))
    {
        let message = format!("the new {view} reads a view that Veilflow did not make, and that reads a rebuilt table");
        return Err(Error::new(message, "set `follow_schema: true` on the target"));
    }
    let update = migration.record_update(&created_keys, Some(&after));
    if update.is_empty() {
        return Ok(());
    }
    bookkeeping::create_table(session, TABLE, "object_key text, entry text").await?;
    session.run(&update.statements(TABLE, literal).join(";")).await
}
