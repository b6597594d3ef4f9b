//! Handles foreign keys that the source's own rows violate.
//!
//! The source's catalog may list such a key as valid, for example after a load with triggers disabled.

use futures::TryStreamExt;
use veilflow_connectors::sql::quote;
use veilflow_connectors::{Definition, Diagnostic, Error, ErrorKind, Link, LinkDirection, Result, Source, Table};

use crate::connect::Session;
use crate::create::try_foreign_key;
use crate::names::quoted;
use crate::schema_plan::SchemaPlan;

/// Adds a foreign key as NOT VALID if both the copy's and the source's rows violate it. Otherwise returns `error`.
pub async fn allow_source_orphans(
    session: &Session,
    schema_plan: &SchemaPlan,
    source: &dyn Source,
    key: &Definition,
    error: Error,
) -> Result<Option<Diagnostic>> {
    let table = key.owner.as_ref().and_then(|id| schema_plan.staged.name_of(id));
    let Some(table) = table.filter(|_| error.kind == ErrorKind::MissingParent) else { return Err(error) };
    if !source_has_orphans(source, key).await? {
        return Err(error);
    }
    session
        .run(&format!("BEGIN; ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}", quoted(table), quote(&key.name)))
        .await?;
    let warning = try_foreign_key(session, schema_plan, key).await?;
    session.run("COMMIT").await.map(|()| warning)
}

async fn source_has_orphans(source: &dyn Source, key: &Definition) -> Result<bool> {
    let link = || {
        let tables = &source.catalog().tables;
        let child = tables.iter().find(|table| table.definition == key.owner)?;
        let declared = child.foreign_keys.iter().find(|declared| declared.name.as_ref() == Some(&key.name))?;
        let parent: &Table = tables.iter().find(|table| table.name == declared.parent)?;
        Some(Link {
            child_columns: child.column_indexes(&declared.columns)?,
            parent_columns: parent.column_indexes(&declared.parent_columns)?,
            child: child.clone().into(),
            parent: parent.clone().into(),
            when: None,
            enforced: false,
        })
    };
    let Some(link) = link() else { return Ok(false) };
    // An archive contains the parent of every row that had one, so its orphans were orphans in its source too.
    let Some(finder) = source.finder() else { return Ok(source.archive().is_some()) };
    let pairs = finder.follow(&link, LinkDirection::Parents, None, false).await?;
    pairs.try_any(|batch| std::future::ready(batch.column(1).null_count() > 0)).await
}
