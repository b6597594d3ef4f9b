//! Builds and validates the definition of a subset: each table's conditions, and the relationships between tables.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use veilflow_connectors::{Diagnostic, Link, RowFinder, SortKey, Table};

use crate::finding::Placed;
use crate::flow::{Access, Children, Group, Sampling, StartSpec};
use crate::names::Name;
use crate::relationships::Relationship;
use crate::selection::Selection;
use crate::sql_text::{self, SqlError, SqlText};
use crate::{Findings, Place};

/// The maximum number of tables or keys that warnings of one kind list.
const MAX_LISTED: usize = 20;

/// The definition of a subset. Table indexes are those of the plan.
#[derive(Default)]
pub struct Subset {
    pub tables: Vec<TableSubset>,
    pub edges: Vec<Edge>,
}

#[derive(Default)]
pub struct TableSubset {
    pub is_emptied: bool,
    /// Conditions that every row must meet.
    pub filters: Vec<String>,
    pub starts: Vec<SubsetStart>,
    pub is_reference: bool,
    /// Whether the subset can contain any rows of this table.
    pub is_reachable: bool,
}

pub struct SubsetStart {
    pub condition: Option<String>,
    pub sampling: Sampling<usize>,
}

pub struct Edge {
    pub link: Link,
    pub child: usize,
    /// `None` if the flow does not copy the parent table. Such an edge exists only under `parents: set_null`.
    pub parent: Option<usize>,
    pub children: Children,
    pub sets_null: bool,
    pub removes_orphans: bool,
    pub limit: Option<u64>,
    /// The edge as text: `child.column -> parent.column`.
    pub label: String,
    place: Option<Place>,
}

impl Access {
    pub(crate) fn limits_rows(&self) -> bool {
        !self.empty.is_empty()
            || !self.filter.is_empty()
            || !self.start.is_empty()
            || self.relationships.iter().any(|spec| spec.sets_null == Some(true) || spec.removes_orphans == Some(true))
    }
}

impl Subset {
    pub fn has_start(&self) -> bool {
        self.tables.iter().any(|table_subset| !table_subset.starts.is_empty())
    }

    /// For each table, whether it can have selected rows, and whether it can have any rows.
    fn reach(&self) -> Vec<(bool, bool)> {
        let has_start = self.has_start();
        let mut reach: Vec<(bool, bool)> = vec![(false, false); self.tables.len()];
        let mut edges_at: Vec<Vec<&Edge>> = vec![Vec::new(); self.tables.len()];
        self.edges
            .iter()
            .for_each(|edge| edge.parent.into_iter().chain([edge.child]).for_each(|table| edges_at[table].push(edge)));
        let seeds = self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table_subset)| !has_start || table_subset.is_reference || !table_subset.starts.is_empty());
        let mut pending: Vec<(usize, bool)> =
            seeds.map(|(table, table_subset)| (table, !table_subset.starts.is_empty())).collect();
        while let Some((table, is_selected)) = pending.pop() {
            if self.tables[table].is_emptied || reach[table].1 && reach[table].0 >= is_selected {
                continue;
            }
            reach[table] = (is_selected, true);
            for edge in &edges_at[table] {
                pending.extend(
                    edge.parent.filter(|_| edge.child == table && !edge.sets_null).map(|parent| (parent, false)),
                );
                pending.extend(
                    (edge.parent == Some(table) && edge.includes_children(is_selected)).then_some((edge.child, true)),
                );
            }
        }
        reach
    }
}

impl Edge {
    pub fn has_one_parent(&self) -> bool {
        self.link.parent.is_unique_on(&self.link.parent_columns)
    }

    pub fn includes_children(&self, parent_is_selected: bool) -> bool {
        self.children == Children::Always || self.children == Children::Selected && parent_is_selected
    }
}

pub(crate) struct SubsetBuilder<'a> {
    pub selection: &'a Selection,
    /// The flow's tables, by their indexes in the catalog.
    pub tables: &'a BTreeMap<usize, Arc<Table>>,
    /// `None` for a flow that copies every row.
    pub finder: Option<&'a dyn RowFinder>,
    pub findings: &'a mut Findings,
}

impl SubsetBuilder<'_> {
    pub async fn build(mut self, access: &Access, relationships: &[Relationship]) -> Subset {
        let plan_indexes: HashMap<usize, usize> = self.tables.keys().copied().zip(0..).collect();
        let mut subset =
            Subset { tables: self.tables.iter().map(|_| TableSubset::default()).collect(), edges: Vec::new() };
        for table in access.empty.iter().flat_map(|name| self.matching_tables(name)) {
            subset.tables[plan_indexes[&table]].is_emptied = true;
        }
        for table in access.reference.iter().flat_map(|name| self.matching_tables(name)) {
            subset.tables[plan_indexes[&table]].is_reference = true;
        }
        for (name, condition) in &access.filter {
            for (table, sql) in self.conditions(name, condition).await {
                subset.tables[plan_indexes[&table]].filters.push(sql);
            }
        }
        for spec in &access.start {
            for (table, start) in self.starts(spec).await {
                if subset.tables[plan_indexes[&table]].is_reference && !spec.tables.is_pattern() {
                    let message = format!(
                        "the start table {} is a `reference` table too, so all its rows are copied",
                        self.tables[&table].name
                    );
                    self.findings.warning(spec.tables.place, message, "take it out of `reference`");
                }
                subset.tables[plan_indexes[&table]].starts.push(start);
            }
        }
        for relationship in relationships {
            subset.edges.extend(self.edge(relationship, &plan_indexes).await);
        }
        self.check_nulled_keys(&subset.edges);
        let reach = subset.reach();
        subset.tables.iter_mut().zip(&reach).for_each(|(table_subset, reach)| table_subset.is_reachable = reach.1);
        self.warn(&subset, &reach, access).await;
        subset
    }

    fn matching_tables(&mut self, name: &Name) -> Vec<usize> {
        let named = self.selection.tables_named(name, self.findings);
        let is_outside = !named.is_empty() && named.iter().all(|&table| !self.selection.in_flow[table]);
        if is_outside {
            self.findings.error(
                name.place,
                format!("`{}` names no table that the flow copies", name.text),
                "check `access.tables` and `access.skip`",
            );
        }
        named.into_iter().filter(|table| self.tables.contains_key(table)).collect()
    }

    /// Returns a condition's SQL after the source has validated it. `accepted` caches the validation for other tables
    /// whose columns have the same types.
    async fn condition(&self, table: usize, text: &str, accepted: &mut HashSet<String>) -> Result<String, SqlError> {
        let (table, Some(finder)) = (&self.tables[&table], self.finder) else { return Ok(text.into()) };
        let SqlText { sql, columns } = sql_text::parse(text, table, finder.grammar())?;
        let types = columns.iter().map(|&column| &table.columns[column]).map(|column| {
            (&column.ty, column.native.as_ref().map(|native| &native.type_name), column.unreadable_reason.is_some())
        });
        let signature = format!("{sql} {:?}", types.collect::<Vec<_>>());
        // A subquery may refer to other columns of the table, so the cache does not apply.
        if accepted.contains(&signature) && !sql.contains("SELECT") {
            return Ok(sql);
        }
        let to_sql_error = |error: veilflow_connectors::Error| {
            let message = format!("the source cannot use this condition: {error}");
            let help = "check its names and the types of its values".into();
            SqlError::Other(Diagnostic { message, help, ..Diagnostic::from(error) })
        };
        finder.check(table, &sql).await.map_err(to_sql_error)?;
        accepted.insert(signature);
        Ok(sql)
    }

    /// Returns the condition's SQL for each table. A pattern covers only the tables that have the condition's columns.
    async fn conditions(&mut self, name: &Name, text: &Placed<String>) -> Vec<(usize, String)> {
        let mut covered = Vec::new();
        let mut uncovered = Vec::new();
        let mut accepted = HashSet::new();
        for table in self.matching_tables(name) {
            match self.condition(table, &text.value, &mut accepted).await {
                Ok(sql) => covered.push((table, sql)),
                Err(SqlError::UnknownColumn(diagnostic)) if name.is_pattern() => uncovered.push((table, diagnostic)),
                Err(error) => self.findings.add(text.place, error),
            }
        }
        if let Some((_, diagnostic)) = uncovered.first().filter(|_| covered.is_empty()) {
            self.findings.add(text.place, diagnostic.clone());
        } else if !uncovered.is_empty() {
            let message = format!(
                "this condition does not cover tables that lack its columns: {}",
                self.list(uncovered.iter().map(|(table, _)| *table))
            );
            self.findings.warning(
                text.place,
                message,
                "their rows are still removed where they refer to a removed row",
            );
        }
        covered
    }

    async fn starts(&mut self, spec: &StartSpec) -> Vec<(usize, SubsetStart)> {
        let tables: Vec<(usize, Option<String>)> = match &spec.condition {
            Some(text) => {
                self.conditions(&spec.tables, text).await.into_iter().map(|(table, sql)| (table, Some(sql))).collect()
            }
            None => self.matching_tables(&spec.tables).into_iter().map(|table| (table, None)).collect(),
        };
        let Sampling { percent, seed, order_by, every, group, limit } = &spec.sampling;
        let start = |(table, condition)| {
            let group = match group {
                Some(Group { by, groups, rows }) => Some(Group {
                    by: self.selection.column_named(table, by, self.findings)?,
                    groups: *groups,
                    rows: *rows,
                }),
                None => None,
            };
            let resolve = |key: &SortKey<_>| {
                Some(SortKey {
                    column: self.selection.column_named(table, &key.column, self.findings)?,
                    is_descending: key.is_descending,
                })
            };
            let order_by = order_by.iter().map(resolve).collect::<Option<_>>()?;
            let sampling =
                Sampling { percent: *percent, seed: seed.clone(), order_by, every: *every, group, limit: *limit };
            Some((table, SubsetStart { condition, sampling }))
        };
        tables.into_iter().filter_map(start).collect()
    }

    async fn edge(&mut self, relationship: &Relationship, plan_indexes: &HashMap<usize, usize>) -> Option<Edge> {
        let Relationship { child, parent, children, sets_null, removes_orphans, limit, enforced, place, .. } =
            relationship.clone();
        let selection = self.selection;
        let child_table = self.tables.get(&child.table)?;
        let is_copied = self.tables.contains_key(&parent.table);
        let label = format!("{} -> {}", child.label(selection), parent.label(selection));
        if child.ids().chain(parent.ids().filter(|_| is_copied)).any(|id| selection.is_left_out(id))
            || !is_copied && !sets_null
        {
            // Planning the target already warns about a declared foreign key that is left out.
            if place.is_some() {
                self.findings.warning(
                    place,
                    format!("{label} is not followed: a table or a column of it is left out"),
                    "copy both tables and their key columns",
                );
            }
            return None;
        }
        if sets_null && child.ids().all(|id| !child_table.may_be_null(id.1)) {
            self.findings.error(
                place,
                format!("{} is NOT NULL, so `parents: set_null` cannot apply", child.label(selection)),
                "remove `parents` from this relationship",
            );
        }
        let when = match &relationship.when {
            Some(when) => Some(
                self.condition(child.table, &when.value, &mut HashSet::new())
                    .await
                    .map_err(|error| self.findings.add(when.place, error))
                    .ok()?,
            ),
            None => None,
        };
        let parent_table = self
            .tables
            .get(&parent.table)
            .cloned()
            .unwrap_or_else(|| selection.catalog.tables[parent.table].clone().into());
        let link = Link {
            child: child_table.clone(),
            child_columns: child.columns,
            parent: parent_table,
            parent_columns: parent.columns,
            when,
            enforced,
        };
        if let Some(finder) = self.finder.filter(|_| !enforced && is_copied && place.is_some())
            && let Err(error) = finder.check_link(&link).await
        {
            let message = format!("the source cannot join {label}: {error}");
            let help = "name columns whose types can be compared".into();
            self.findings.add(place, Diagnostic { message, help, ..Diagnostic::from(error) });
        }
        Some(Edge {
            link,
            child: plan_indexes[&child.table],
            parent: plan_indexes.get(&parent.table).copied(),
            children,
            sets_null,
            removes_orphans,
            limit,
            label,
            place,
        })
    }

    /// Refuses `parents: set_null` on a referenced key, because that key's children would lose their parent.
    fn check_nulled_keys(&mut self, edges: &[Edge]) {
        for edge in edges.iter().filter(|edge| edge.sets_null) {
            let Link { child, child_columns, .. } = &edge.link;
            let is_nulled = |column: &&usize| child_columns.contains(column) && child.may_be_null(**column);
            for other in edges.iter().filter(|other| other.parent == Some(edge.child)) {
                if let Some(&column) = other.link.parent_columns.iter().find(is_nulled) {
                    let [nulled_column, referrer] =
                        [child.label(column), other.link.child.label(other.link.child_columns[0])];
                    let message =
                        format!("{referrer} refers to {nulled_column}, so `parents: set_null` cannot apply to that");
                    self.findings.error(edge.place, message, "remove `parents` from this relationship");
                }
            }
        }
    }

    async fn warn(&mut self, subset: &Subset, reach: &[(bool, bool)], access: &Access) {
        let unreached = self
            .tables
            .keys()
            .zip(&subset.tables)
            .filter(|(_, table_subset)| !table_subset.is_reachable && !table_subset.is_emptied);
        let unreached: Vec<String> = unreached.map(|(table, _)| self.tables[table].name.to_string()).collect();
        for names in unreached.chunks(MAX_LISTED) {
            let Some(start) = access.start.first().filter(|_| subset.has_start()) else { break };
            let unreached = names.join(", ");
            let help = "add them to `reference` or `start`, or give their relationship `children: always`";
            self.findings.warning(
                start.tables.place,
                format!("no relationship leads from `start` to these tables, so they will be empty: {unreached}"),
                help,
            );
        }
        for edge in &subset.edges {
            if edge.limit.is_some() && access.start.is_empty() {
                self.findings.warning(
                    edge.place,
                    format!("the `limit` of {} has no effect, as the flow has no `start`", edge.label),
                    "add a `start`",
                );
            }
        }
        if subset.has_start() {
            self.warn_about_missing_indexes(&subset.edges, reach).await;
        }
    }

    async fn warn_about_missing_indexes(&mut self, edges: &[Edge], reach: &[(bool, bool)]) {
        const HELP: &str = "an index in the source would make small subsets faster";
        let Some(finder) = self.finder else { return };
        for edge in edges {
            let (link, Some(parent)) = (&edge.link, edge.parent) else { continue };
            let ends = [
                (reach[parent].1 && edge.includes_children(reach[parent].0), &link.child, &link.child_columns),
                (reach[edge.child].1, &link.parent, &link.parent_columns),
            ];
            for (is_followed, table, columns) in ends {
                if is_followed
                    && !table.has_index_on(columns)
                    && finder.supports_id_lookup(table).await.unwrap_or(false)
                {
                    let message = format!(
                        "{} has no index, so following {} reads the whole table",
                        table.label(columns[0]),
                        edge.label
                    );
                    self.findings.warning(edge.place, message, HELP);
                }
            }
        }
    }

    fn list(&self, tables: impl Iterator<Item = usize>) -> String {
        let names: Vec<String> = tables.map(|table| self.tables[&table].name.to_string()).collect();
        let more = names.len().checked_sub(MAX_LISTED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        names[..names.len().min(MAX_LISTED)].join(", ") + &more.unwrap_or_default()
    }
}
