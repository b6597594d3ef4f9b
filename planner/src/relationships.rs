//! Resolves a flow's relationships: the source's foreign keys with the flow's settings, and those that the flow adds.

use crate::finding::Placed;
use crate::flow::{Children, KeyName, RelationshipSpec};
use crate::names::ColumnId;
use crate::selection::Selection;
use crate::{Findings, Place};

/// Columns of one table, by their indexes in the catalog.
#[derive(Clone, PartialEq)]
pub struct KeyColumns {
    pub table: usize,
    pub columns: Vec<usize>,
}

impl KeyColumns {
    pub fn ids(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().map(|&column| (self.table, column))
    }

    fn has_columns_of(&self, other: &Self) -> bool {
        self.table == other.table
            && self.columns.len() == other.columns.len()
            && self.columns.iter().all(|column| other.columns.contains(column))
    }

    pub fn label(&self, selection: &Selection) -> String {
        let table = &selection.catalog.tables[self.table];
        let names: Vec<&str> = self.columns.iter().map(|&column| table.columns[column].name.as_str()).collect();
        match names[..] {
            [name] => table.name.label(name),
            _ => format!("{}.({})", table.name, names.join(", ")),
        }
    }
}

#[derive(Clone)]
pub struct Relationship {
    pub child: KeyColumns,
    pub parent: KeyColumns,
    pub when: Option<Placed<String>>,
    pub children: Children,
    pub sets_null: bool,
    pub removes_orphans: bool,
    pub limit: Option<u64>,
    /// Whether the source guarantees that every child row has a parent.
    pub enforced: bool,
    /// The position of the last entry in the flow that matches this relationship.
    pub place: Option<Place>,
}

impl Relationship {
    fn new(child: KeyColumns, parent: KeyColumns, enforced: bool) -> Self {
        let children = if child.table == parent.table { Children::Never } else { Children::Selected };
        Self {
            child,
            parent,
            when: None,
            children,
            sets_null: false,
            removes_orphans: false,
            limit: None,
            enforced,
            place: None,
        }
    }

    fn adjust(&mut self, spec: &RelationshipSpec) {
        self.children = spec.children.unwrap_or(self.children);
        self.sets_null = spec.sets_null.unwrap_or(self.sets_null);
        self.removes_orphans = spec.removes_orphans.unwrap_or(self.removes_orphans);
        self.limit = spec.limit.or(self.limit);
        self.place = Some(spec.place);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (ColumnId, ColumnId)> {
        self.child.ids().zip(self.parent.ids())
    }
}

/// Returns the relationships of the whole source, including those of tables that the flow does not copy.
pub fn resolve(specs: &[RelationshipSpec], selection: &Selection, findings: &mut Findings) -> Vec<Relationship> {
    let tables = &selection.catalog.tables;
    let end = |table: usize, names| Some(KeyColumns { table, columns: tables[table].column_indexes(names)? });
    let declared = tables.iter().enumerate().flat_map(|(child, table)| {
        table.foreign_keys.iter().filter_map(move |key| {
            Some(Relationship::new(
                end(child, &key.columns)?,
                end(selection.index_of(&key.parent)?, &key.parent_columns)?,
                key.enforced,
            ))
        })
    });
    let mut relationships: Vec<Relationship> = declared.collect();
    // An exact name overrides a pattern, so it is applied later.
    let mut specs: Vec<&RelationshipSpec> = specs.iter().collect();
    specs.sort_by_key(|spec| !spec.child.iter().any(|name| name.is_pattern()));
    specs.into_iter().for_each(|spec| apply(spec, &mut relationships, selection, findings));
    relationships
}

/// The keys that a name matches. A column pattern matches each column separately, and any key made of those columns.
fn matching_keys(name: &KeyName, selection: &Selection, findings: &mut Findings) -> Vec<KeyColumns> {
    let matches: Vec<Vec<ColumnId>> = name.iter().map(|name| name.columns(selection, findings)).collect();
    let end = |&(table, first): &ColumnId| {
        let others = matches[1..].iter().map(|ids| ids.iter().find(|id| id.0 == table).map(|id| id.1));
        Some(KeyColumns { table, columns: [Some(first)].into_iter().chain(others).collect::<Option<_>>()? })
    };
    matches[0].iter().filter_map(end).collect()
}

fn apply(
    spec: &RelationshipSpec,
    relationships: &mut Vec<Relationship>,
    selection: &Selection,
    findings: &mut Findings,
) {
    let children = matching_keys(&spec.child, selection, findings);
    let parents = spec.parent.as_ref().map(|name| matching_keys(name, selection, findings));
    if children.is_empty() || parents.as_ref().is_some_and(Vec::is_empty) {
        return;
    }
    let covers = |name: &KeyName, ends: &[KeyColumns], key: &KeyColumns| match name[0].is_column_pattern() {
        true => key.ids().all(|id| ends.iter().any(|end| end.ids().eq([id]))),
        false => ends.iter().any(|end| end.has_columns_of(key)),
    };
    let mut adjusted = Vec::new();
    for relationship in relationships.iter_mut() {
        let has_parent = spec
            .parent
            .as_ref()
            .zip(parents.as_ref())
            .is_none_or(|(name, ends)| covers(name, ends, &relationship.parent));
        if spec.when.is_none() && has_parent && covers(&spec.child, &children, &relationship.child) {
            relationship.adjust(spec);
            adjusted.push(relationship.child.clone());
        }
    }
    let parent = match parents.as_deref() {
        Some([parent]) if !spec.child[0].is_column_pattern() => parent,
        _ if adjusted.is_empty() => {
            let help = "to add a relationship, name the child's columns and one `parent`";
            return findings.error(spec.place, "this matches no foreign key of the source", help);
        }
        _ => return,
    };
    if parent.columns.len() != spec.child.len() {
        return findings.error(
            spec.place,
            "`child` and `parent` have different numbers of columns",
            "give both the same number of columns, as in line.(order_no, region)",
        );
    }
    for child in
        children.into_iter().filter(|child| child != parent && !adjusted.iter().any(|end| end.has_columns_of(child)))
    {
        let mut added = Relationship { when: spec.when.clone(), ..Relationship::new(child, parent.clone(), false) };
        added.adjust(spec);
        relationships.push(added);
    }
}
