//! A foreign key may be valid in the source's catalog and broken by its rows, as after a load with triggers off.

use futures::TryStreamExt;
use veilflow_connectors::sql::quote;
use veilflow_connectors::{Concern, Definition, Error, ErrorKind, Link, Result, Source, Table, Toward};

use crate::blueprint::Blueprint;
use crate::connect::Session;
use crate::create::try_foreign_key;
use crate::names::quoted;

/// Adds a key that the copy's rows break as NOT VALID, if the source's break it too. Else it fails with `error`.
pub async fn excuse(
    session: &Session,
    blueprint: &Blueprint,
    source: &dyn Source,
    key: &Definition,
    error: Error,
) -> Result<Option<Concern>> {
    let place = key.owner.as_ref().and_then(|id| blueprint.staged.place_of(id));
    let Some(place) = place.filter(|_| error.kind == ErrorKind::MissingParent) else { return Err(error) };
    if !source_has_orphans(source, key).await? {
        return Err(error);
    }
    session
        .run(&format!("BEGIN; ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}", quoted(place), quote(&key.name)))
        .await?;
    let warning = try_foreign_key(session, blueprint, key).await?;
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
    // An archive has just the rows of its source, with a parent for each that had one.
    let Some(finder) = source.finder() else { return Ok(source.archive().is_some()) };
    let pairs = finder.follow(&link, Toward::Parents, None, false).await?;
    pairs.try_any(|batch| std::future::ready(batch.column(1).null_count() > 0)).await
}
