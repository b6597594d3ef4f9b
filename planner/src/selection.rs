//! Determines which tables a flow copies, and which columns it excludes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use veilflow_connectors::{Catalog, Column, TableName};

use crate::finding::{Placed, suggest};
use crate::flow::Access;
use crate::names::{ColumnId, Name, find_column};
use crate::{Findings, Place};

pub struct Selection {
    pub catalog: Arc<Catalog>,
    /// Whether each table is copied, by its index in the catalog.
    pub in_flow: Vec<bool>,
    pub excluded: HashSet<ColumnId>,
    /// The tables that are created without their excluded columns.
    pub drops_excluded: HashSet<usize>,
    indexes: HashMap<TableName, usize>,
    /// The tables by their current and former names, in lower case and without the schema.
    by_lowercase_name: HashMap<String, Vec<usize>>,
    /// For each table, the tables that inherit directly from it.
    child_tables: Vec<Vec<usize>>,
}

impl Selection {
    /// Selects all tables and no views.
    pub fn all(catalog: Arc<Catalog>) -> Self {
        let count = catalog.tables.len();
        let mut selection = Self {
            catalog: catalog.clone(),
            in_flow: catalog.tables.iter().map(|table| !table.is_view).collect(),
            excluded: HashSet::new(),
            drops_excluded: HashSet::new(),
            indexes: catalog.tables.iter().map(|table| table.name.clone()).zip(0..).collect(),
            by_lowercase_name: HashMap::new(),
            child_tables: vec![Vec::new(); count],
        };
        for (child, table) in catalog.tables.iter().enumerate() {
            let names = table.former_name.iter().chain([&table.name]).map(|table_name| table_name.name.to_lowercase());
            for name in names.collect::<BTreeSet<_>>() {
                selection.by_lowercase_name.entry(name).or_default().push(child);
            }
            for &parent in table.inherits.iter().filter_map(|parent| selection.indexes.get(parent)) {
                selection.child_tables[parent].push(child);
            }
        }
        selection
    }

    pub fn new(catalog: Arc<Catalog>, access: &Access, source_place: Place, findings: &mut Findings) -> Self {
        let mut selection = Self::all(catalog.clone());
        let count = catalog.tables.len();
        let had_errors = findings.has_errors();
        if let Some(names) = &access.tables {
            let wanted: HashSet<usize> = names.iter().flat_map(|name| selection.tables_named(name, findings)).collect();
            selection.in_flow = (0..count).map(|table| wanted.contains(&table)).collect();
        }
        let skipped: Vec<usize> = access.skip.iter().flat_map(|name| selection.tables_named(name, findings)).collect();
        skipped.into_iter().for_each(|table| selection.in_flow[table] = false);
        for name in &access.exclude {
            for id in name.columns(&selection, findings) {
                selection.excluded.extend(selection.with_inherited(id));
            }
        }
        for (name, listed) in &access.columns {
            for table in name.tables(&selection, findings) {
                let kept: Vec<usize> =
                    listed.iter().filter_map(|column| selection.column_named(table, column, findings)).collect();
                for column in (0..catalog.tables[table].columns.len()).filter(|column| !kept.contains(column)) {
                    selection.excluded.extend(selection.with_inherited((table, column)));
                }
            }
        }
        let drops_excluded =
            access.exclude_columns_on_create.iter().flat_map(|name| selection.tables_named(name, findings));
        selection.drops_excluded = drops_excluded.collect();
        if selection.tables().next().is_none() && !catalog.has_changed && findings.has_errors() == had_errors {
            let help = "check the source and `access`; a view is copied only if `access.tables` has its exact name";
            findings.error(source_place, "the flow has no tables to copy", help);
        }
        selection
    }

    /// The matching tables and those that inherit from them. A pattern matches only views that are already in the flow.
    pub fn tables_named(&self, name: &Name, findings: &mut Findings) -> Vec<usize> {
        let named = name.tables(self, findings);
        let kept = named
            .into_iter()
            .filter(|&table| !name.is_pattern() || !self.catalog.tables[table].is_view || self.in_flow[table]);
        let all: BTreeSet<usize> = kept.flat_map(|table| self.descendants(table).into_iter().chain([table])).collect();
        all.into_iter().collect()
    }

    pub fn column_named(&self, table: usize, name: &Placed<String>, findings: &mut Findings) -> Option<usize> {
        let table = &self.catalog.tables[table];
        find_column(table, &name.value).or_else(|| {
            let help =
                suggest(&name.value, table.columns.iter().map(|column| column.name.as_str()), "check the spelling");
            findings.error(name.place, format!("{} has no column `{}`", table.name, name.value), help);
            None
        })
    }

    fn descendants(&self, table: usize) -> Vec<usize> {
        let mut visited = HashSet::new();
        let mut pending = vec![table];
        while let Some(parent) = pending.pop() {
            pending.extend(self.child_tables[parent].iter().filter(|&&child| visited.insert(child)));
        }
        visited.into_iter().collect()
    }

    /// The same column in the tables that inherit it.
    pub fn inherited(&self, (table, column): ColumnId) -> Vec<ColumnId> {
        let name = &self.catalog.tables[table].columns[column].name;
        self.descendants(table)
            .into_iter()
            .filter_map(|child| Some((child, self.catalog.tables[child].column_index(name)?)))
            .collect()
    }

    /// The [inherited](Self::inherited) columns, and then the column itself.
    pub fn with_inherited(&self, id: ColumnId) -> Vec<ColumnId> {
        [self.inherited(id), vec![id]].concat()
    }

    pub fn tables(&self) -> impl Iterator<Item = usize> {
        (0..self.in_flow.len()).filter(|&table| self.in_flow[table])
    }

    /// The tables in any schema whose current or former name is `name`, which must be in lower case.
    pub fn tables_with_name(&self, name: &str) -> &[usize] {
        self.by_lowercase_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn index_of(&self, table: &TableName) -> Option<usize> {
        self.indexes.get(table).copied()
    }

    pub fn column(&self, (table, column): ColumnId) -> &Column {
        &self.catalog.tables[table].columns[column]
    }

    pub fn label(&self, (table, column): ColumnId) -> String {
        self.catalog.tables[table].label(column)
    }

    /// Whether the flow leaves the column's values out, or the source never had them.
    pub fn is_left_out(&self, id: ColumnId) -> bool {
        !self.in_flow[id.0] || self.excluded.contains(&id) || self.catalog.tables[id.0].columns[id.1].absent
    }
}
