//! The relationships of a flow: the source's foreign keys, as the flow adjusts them, and those that it adds.

use std::collections::{HashMap, HashSet};

use crate::finding::Placed;
use crate::flow::{Children, KeyName, RelationshipLine};
use crate::names::ColumnId;
use crate::preconditions::slot;
use crate::selection::Selection;
use crate::{Findings, Place};

/// Columns of one table, by their indexes in the catalog.
#[derive(Clone, PartialEq)]
pub struct End {
    pub table: usize,
    pub columns: Vec<usize>,
}

impl End {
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
        match self.columns[..] {
            [column] => table.label(column),
            _ => format!(
                "{}.({})",
                table.name,
                self.columns.iter().map(|&column| table.columns[column].name.as_str()).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

#[derive(Clone)]
pub struct Relationship {
    pub child: End,
    pub parent: End,
    pub when: Option<Placed<String>>,
    pub children: Children,
    pub sets_null: bool,
    pub removes_orphans: bool,
    pub limit: Option<u64>,
    /// Whether the source vouches that every row has its parent.
    pub enforced: bool,
    /// Of the last line that names it.
    pub place: Option<Place>,
}

impl Relationship {
    fn new(child: End, parent: End, enforced: bool) -> Self {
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

    fn adjust(&mut self, line: &RelationshipLine) {
        self.children = line.children.unwrap_or(self.children);
        self.sets_null = line.sets_null.unwrap_or(self.sets_null);
        self.removes_orphans = line.removes_orphans.unwrap_or(self.removes_orphans);
        self.limit = line.limit.or(self.limit);
        self.place = Some(line.place);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (ColumnId, ColumnId)> {
        self.child.ids().zip(self.parent.ids())
    }
}

/// In the whole source, whether or not the flow copies their tables.
pub fn resolve(lines: &[RelationshipLine], selection: &Selection, findings: &mut Findings) -> Vec<Relationship> {
    let tables = &selection.catalog.tables;
    let end = |table: usize, names| Some(End { table, columns: tables[table].column_indexes(names)? });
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
    // An exact name beats a pattern, so it is applied later.
    let mut lines: Vec<&RelationshipLine> = lines.iter().collect();
    lines.sort_by_key(|line| !line.child.iter().any(|name| name.is_pattern()));
    lines.into_iter().for_each(|line| apply(line, &mut relationships, selection, findings));
    relationships
}

/// The keys that a name stands for. A pattern of columns stands for each, and for any key made of them.
fn ends(name: &KeyName, selection: &Selection, findings: &mut Findings) -> Vec<End> {
    let found: Vec<Vec<ColumnId>> = name.iter().map(|name| name.columns(selection, findings)).collect();
    let end = |&(table, first): &ColumnId| {
        let others = found[1..].iter().map(|ids| ids.iter().find(|id| id.0 == table).map(|id| id.1));
        Some(End { table, columns: [Some(first)].into_iter().chain(others).collect::<Option<_>>()? })
    };
    found[0].iter().filter_map(end).collect()
}

fn apply(
    line: &RelationshipLine,
    relationships: &mut Vec<Relationship>,
    selection: &Selection,
    findings: &mut Findings,
) {
    let children = ends(&line.child, selection, findings);
    let parents = line.parent.as_ref().map(|name| ends(name, selection, findings));
    if children.is_empty() || parents.as_ref().is_some_and(Vec::is_empty) {
        return;
    }
    let covers = |name: &KeyName, ends: &[End], known_end: &End| match name[0].is_column_pattern() {
        true => known_end.ids().all(|id| ends.iter().any(|end| end.ids().eq([id]))),
        false => ends.iter().any(|end| end.has_columns_of(known_end)),
    };
    let mut adjusted = Vec::new();
    for known in relationships.iter_mut() {
        let has_parent =
            line.parent.as_ref().zip(parents.as_ref()).is_none_or(|(name, ends)| covers(name, ends, &known.parent));
        if line.when.is_none() && has_parent && covers(&line.child, &children, &known.child) {
            known.adjust(line);
            adjusted.push(known.child.clone());
        }
    }
    let parent = match parents.as_deref() {
        Some([parent]) if !line.child[0].is_column_pattern() => parent,
        _ if adjusted.is_empty() => {
            let help = "to add a relationship, name the child's columns and one `parent`";
            return findings.error(line.place, "this matches no foreign key of the source", help);
        }
        _ => return,
    };
    if parent.columns.len() != line.child.len() {
        return findings.error(
            line.place,
            "`child` and `parent` have different numbers of columns",
            "name as many of each, as in line.(order_no, region)",
        );
    }
    for child in
        children.into_iter().filter(|child| child != parent && !adjusted.iter().any(|end| end.has_columns_of(child)))
    {
        let mut added = Relationship { when: line.when.clone(), ..Relationship::new(child, parent.clone(), false) };
        added.adjust(line);
        relationships.push(added);
    }
}

/// Each column that is in no foreign key and is named after a table and its primary key, with that key.
pub fn likely_relationships(selection: &Selection) -> Vec<(ColumnId, ColumnId)> {
    let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let tables = &selection.catalog.tables;
    let mut keys: HashMap<String, Vec<ColumnId>> = HashMap::new();
    for index in selection.tables() {
        let Some(&[column]) = tables[index].row_key().as_deref() else { continue };
        let table = plain(&tables[index].name.name);
        let key = plain(&tables[index].columns[column].name);
        let stems = [
            Some(table.clone()),
            table.strip_suffix('s').map(String::from),
            table.strip_suffix("es").map(String::from),
            table.strip_suffix("ies").map(|stem| format!("{stem}y")),
        ];
        let names: HashSet<String> = stems
            .into_iter()
            .flatten()
            .map(|stem| if key.contains(&stem) { key.clone() } else { stem + &key })
            .collect();
        names.into_iter().for_each(|name| keys.entry(name).or_default().push((index, column)));
    }
    let ids = selection.tables().flat_map(|table| (0..tables[table].columns.len()).map(move |column| (table, column)));
    let pairs = ids.filter_map(|id| {
        let column = selection.column(id);
        let name = plain(&selection.column(id).name);
        // The longest ending that names a key: `manager_staff_id` refers to `staff`.
        let parents = name
            .char_indices()
            .filter(|(at, _)| *at == 0 || name.len() - at > 5)
            .find_map(|(at, _)| keys.get(&name[at..]))?;
        let suits = |parent: &&ColumnId| **parent != id && slot(selection.column(**parent)).kind == slot(column).kind;
        let parent = *parents
            .iter()
            .filter(suits)
            .max_by_key(|parent| tables[parent.0].name.schema == tables[id.0].name.schema)?;
        let is_declared = tables[id.0].foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        (!is_declared && !parents.contains(&id)).then_some((id, parent))
    });
    pairs.collect()
}
