//! The tables that relationships lead to from one table.

use std::collections::{BTreeSet, HashMap, HashSet};

use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::catalog::{TableInfo, table_info};
use super::{Browsed, Opened, Which};
use crate::api::relationships::{Relationship, TableRef};
use crate::connections::Reach;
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
struct Walk {
    /// `ancestors` by default.
    direction: Option<Direction>,
    /// 10 by default.
    depth: Option<u16>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Link {
    name: Option<String>,
    child: TableInfo,
    child_columns: Vec<String>,
    parent: TableInfo,
    parent_columns: Vec<String>,
    /// If not, it is one of the saved relationships.
    is_declared: bool,
}

#[derive(Serialize, ToSchema)]
struct Dependencies {
    ancestors: Vec<TableInfo>,
    descendants: Vec<TableInfo>,
    related_tables: Vec<TableInfo>,
    /// Those among all these tables.
    relationships: Vec<Link>,
}

fn links(browsed: &Browsed, opened: &Opened) -> Result<Vec<Link>> {
    let infos: HashMap<_, _> = opened.tables().map(|(_, schema, own)| (&own.name, table_info(schema, own))).collect();
    let keys = opened
        .sources
        .iter()
        .take(1)
        .flat_map(|own| &own.catalog().tables)
        .flat_map(|own| own.foreign_keys.iter().map(move |key| (own, key)));
    let declared = keys.filter_map(|(own, key)| {
        let (child, parent) = (infos.get(&own.name)?.clone(), infos.get(&key.parent)?.clone());
        Some(Link {
            name: key.name.clone(),
            child,
            child_columns: key.columns.clone(),
            parent,
            parent_columns: key.parent_columns.clone(),
            is_declared: true,
        })
    });
    let (Reach { app, user, .. }, connection) =
        (&browsed.reach, browsed.places.first().map(|own| browsed.reach.connection(own)).transpose()?);
    let find = |end: &TableRef| {
        connection.as_ref().filter(|own| own.id == end.connection_profile || own.name == end.connection_profile)?;
        opened.table(&end.schema, &end.name).ok().map(|own| table_info(own[0].1, own[0].2))
    };
    let saved = app.store.all::<Relationship>(Some(user))?.into_iter().filter_map(|own| {
        let (child_columns, parent_columns) = own.body.columns();
        let (child, parent) = (find(&own.body.child_table)?, find(&own.body.parent_table)?);
        Some(Link { name: Some(own.name), child, child_columns, parent, parent_columns, is_declared: false })
    });
    Ok(declared.chain(saved).collect())
}

/// Nearest first. Each step is from one table to another.
fn reached<'a>(
    start: &'a TableInfo,
    steps: impl Iterator<Item = (&'a TableInfo, &'a TableInfo)> + Clone,
    depth: u16,
) -> Vec<TableInfo> {
    let (mut seen, mut edge, mut all) = (HashSet::from([start]), HashSet::from([start]), Vec::new());
    for _ in 0..depth {
        let next: Vec<&TableInfo> =
            steps.clone().filter(|(from, to)| edge.contains(from) && seen.insert(to)).map(|(_, to)| to).collect();
        if next.is_empty() {
            break;
        }
        all.extend(next.iter().copied().cloned());
        edge = next.into_iter().collect();
    }
    all
}

/// The tables that a table refers to or that refer to it, by foreign keys to any unique key and by saved relationships
#[utoipa::path(get, path = "/schemas/{schema}/tables/{table}/dependencies", params(Which, Walk), responses((status = 200, body = Reply<Dependencies>)))]
async fn dependencies(
    browsed: Browsed,
    Path((schema, table)): Path<(String, String)>,
    Query(walk): Query<Walk>,
) -> Result<Reply<Dependencies>> {
    let find = async move |browsed: Browsed, opened: Opened| {
        let ((_, schema, own), mut relationships) = (opened.table(&schema, &table)?[0], links(&browsed, &opened)?);
        let (start, direction) = (table_info(schema, own), walk.direction.unwrap_or(Direction::Ancestors));
        let depth = |unless: Direction| if direction == unless { 0 } else { walk.depth.unwrap_or(10) };
        let ancestors =
            reached(&start, relationships.iter().map(|own| (&own.child, &own.parent)), depth(Direction::Descendants));
        let descendants =
            reached(&start, relationships.iter().map(|own| (&own.parent, &own.child)), depth(Direction::Ancestors));
        let related: BTreeSet<TableInfo> = ancestors.iter().chain(&descendants).cloned().collect();
        relationships.retain(|own| [&own.child, &own.parent].iter().all(|end| **end == start || related.contains(end)));
        Ok(Dependencies { ancestors, descendants, related_tables: related.into_iter().collect(), relationships })
    };
    browsed.open(find).await
}
