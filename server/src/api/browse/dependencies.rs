//! Finds the tables that can be reached from one table through relationships.

use std::collections::{BTreeSet, HashMap, HashSet};

use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::catalog::{TableInfo, table_info};
use super::{BrowseParams, BrowseRequest, OpenSources};
use crate::api::relationships::{Relationship, TableRef};
use crate::connections::UserScope;
use crate::reply::{Reply, Result};

pub fn routes() -> super::Routes {
    crate::api::paths![[dependencies]]
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ancestors,
    Descendants,
    Both,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TraversalParams {
    /// The direction in which to follow relationships. The default is `ancestors`.
    direction: Option<Direction>,
    /// The maximum number of relationships to follow in a chain. The default is 10.
    depth: Option<u16>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Link {
    name: Option<String>,
    child: TableInfo,
    child_columns: Vec<String>,
    parent: TableInfo,
    parent_columns: Vec<String>,
    /// True for a foreign key that the source declares, and false for a saved relationship.
    is_declared: bool,
}

#[derive(Serialize, ToSchema)]
struct Dependencies {
    ancestors: Vec<TableInfo>,
    descendants: Vec<TableInfo>,
    related_tables: Vec<TableInfo>,
    /// The relationships among the requested table and its related tables.
    relationships: Vec<Link>,
}

fn links(request: &BrowseRequest, opened: &OpenSources) -> Result<Vec<Link>> {
    let infos: HashMap<_, _> =
        opened.tables().map(|(_, schema, table)| (&table.name, table_info(schema, table))).collect();
    let keys = opened
        .sources
        .iter()
        .take(1)
        .flat_map(|source| &source.catalog().tables)
        .flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)));
    let declared = keys.filter_map(|(table, key)| {
        let child = infos.get(&table.name)?.clone();
        let parent = infos.get(&key.parent)?.clone();
        Some(Link {
            name: key.name.clone(),
            child,
            child_columns: key.columns.clone(),
            parent,
            parent_columns: key.parent_columns.clone(),
            is_declared: true,
        })
    });
    let UserScope { app, user, .. } = &request.scope;
    let connection = request.locations.first().map(|location| request.scope.connection(location)).transpose()?;
    let find = |end: &TableRef| {
        connection.as_ref().filter(|connection| {
            connection.id == end.connection_profile || connection.name == end.connection_profile
        })?;
        opened.table(&end.schema, &end.name).ok().map(|found| table_info(found[0].1, found[0].2))
    };
    let saved = app.store.all::<Relationship>(Some(user))?.into_iter().filter_map(|relationship| {
        let (child_columns, parent_columns) = relationship.body.columns();
        let child = find(&relationship.body.child_table)?;
        let parent = find(&relationship.body.parent_table)?;
        Some(Link { name: Some(relationship.name), child, child_columns, parent, parent_columns, is_declared: false })
    });
    Ok(declared.chain(saved).collect())
}

/// Returns the tables within `depth` steps of `start`, nearest first. Each step is a `(from, to)` pair of tables.
fn reachable<'a>(
    start: &'a TableInfo,
    steps: impl Iterator<Item = (&'a TableInfo, &'a TableInfo)> + Clone,
    depth: u16,
) -> Vec<TableInfo> {
    let mut seen = HashSet::from([start]);
    let mut frontier = HashSet::from([start]);
    let mut all = Vec::new();
    for _ in 0..depth {
        let next: Vec<&TableInfo> =
            steps.clone().filter(|(from, to)| frontier.contains(from) && seen.insert(to)).map(|(_, to)| to).collect();
        if next.is_empty() {
            break;
        }
        all.extend(next.iter().copied().cloned());
        frontier = next.into_iter().collect();
    }
    all
}

/// List the tables that a table references or that reference it
///
/// This follows saved relationships, and foreign keys to any unique key.
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/dependencies", params(BrowseParams, TraversalParams), responses((status = 200, body = Reply<Dependencies>)))]
async fn dependencies(
    request: BrowseRequest,
    Path((schema, table)): Path<(String, String)>,
    Query(traversal): Query<TraversalParams>,
) -> Result<Reply<Dependencies>> {
    let find = async move |request: BrowseRequest, opened: OpenSources| {
        let (_, schema, definition) = opened.table(&schema, &table)?[0];
        let mut relationships = links(&request, &opened)?;
        let start = table_info(schema, definition);
        let direction = traversal.direction.unwrap_or(Direction::Ancestors);
        let depth = |unless: Direction| if direction == unless { 0 } else { traversal.depth.unwrap_or(10) };
        let ancestors = reachable(
            &start,
            relationships.iter().map(|link| (&link.child, &link.parent)),
            depth(Direction::Descendants),
        );
        let descendants = reachable(
            &start,
            relationships.iter().map(|link| (&link.parent, &link.child)),
            depth(Direction::Ancestors),
        );
        let related: BTreeSet<TableInfo> = ancestors.iter().chain(&descendants).cloned().collect();
        relationships
            .retain(|link| [&link.child, &link.parent].iter().all(|end| **end == start || related.contains(end)));
        Ok(Dependencies { ancestors, descendants, related_tables: related.into_iter().collect(), relationships })
    };
    request.open(find).await
}
