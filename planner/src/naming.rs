//! Infers undeclared relationships from the names of tables and columns.

use std::collections::{HashMap, HashSet};

use crate::constraints::column_spec;
use crate::names::ColumnId;
use crate::selection::Selection;

/// Splits a name in snake case or camel case into lowercase words.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// A name, and what it would be in the singular.
fn stems(name: &str) -> impl Iterator<Item = String> {
    let endings = [("", ""), ("s", ""), ("es", ""), ("ies", "y")];
    endings.into_iter().filter_map(move |(plural, singular)| Some(format!("{}{singular}", name.strip_suffix(plural)?)))
}

/// The single-column keys of the tables, by the names that a referring column may have, such as `customerid`.
pub struct KeyNames<'a> {
    selection: &'a Selection,
    keys: HashMap<String, Vec<ColumnId>>,
}

impl<'a> KeyNames<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let mut keys: HashMap<String, Vec<ColumnId>> = HashMap::new();
        for (index, table) in selection.tables().map(|index| (index, &selection.catalog.tables[index])) {
            let Some(&[column]) = table.row_key().as_deref() else { continue };
            let key = words(&table.columns[column].name).concat();
            let name = |stem: String| match key.strip_suffix("id") {
                _ if key.contains(&stem) => key.clone(),
                Some(subject) if stem.ends_with(subject) => stem + "id",
                _ => stem + &key,
            };
            let names: HashSet<String> = stems(&words(&table.name.name).concat()).map(name).collect();
            names.into_iter().for_each(|name| keys.entry(name).or_default().push((index, column)));
        }
        Self { selection, keys }
    }

    /// The key that `child` would refer to if it had this name. A table is also found under a prefix that it shares
    /// with the child's table, as `wp_users` is for `wp_usermeta.user_id`.
    pub fn parent(&self, child: ColumnId, name: &str) -> Option<ColumnId> {
        let tables = &self.selection.catalog.tables;
        let table_words = words(&tables[child.0].name.name);
        let whole = table_words.concat();
        let shared = (1..table_words.len()).rev().map(|count| table_words[..count].concat());
        let mut prefixes = [String::new()].into_iter().chain(shared).chain(stems(&whole));
        let keys_under = |prefix: String| {
            let keys = self.keys.get(&format!("{prefix}{name}"))?;
            (prefix.is_empty() || name != "id" && keys.iter().any(|key| key.0 != child.0)).then_some(keys)
        };
        let parents = prefixes.find_map(keys_under)?;
        let kind = |id: ColumnId| column_spec(self.selection.column(id)).kind;
        let compatible = parents.iter().filter(|parent| !parents.contains(&child) && kind(**parent) == kind(child));
        compatible.max_by_key(|parent| tables[parent.0].name.schema == tables[child.0].name.schema).copied()
    }

    /// The key that a column is named after. The longest ending counts, so `manager_staff_id` refers to `staff`.
    pub fn namesake(&self, child: ColumnId) -> Option<ColumnId> {
        let name = words(&self.selection.column(child).name).concat();
        let mut endings = name.char_indices().filter(|(at, _)| *at == 0 || name.len() - at > 5);
        endings.find_map(|(at, _)| self.parent(child, &name[at..]))
    }
}

/// The columns that are in no foreign key.
pub fn unlinked_columns(selection: &Selection) -> impl Iterator<Item = ColumnId> {
    selection.tables().flat_map(|index| {
        let table = &selection.catalog.tables[index];
        let is_free = move |column: &usize| {
            !table.foreign_keys.iter().any(|key| key.columns.contains(&table.columns[*column].name))
        };
        (0..table.columns.len()).filter(is_free).map(move |column| (index, column))
    })
}

/// Each column that is in no foreign key and is named after a table's key, paired with that key.
pub fn likely_relationships(selection: &Selection) -> Vec<(ColumnId, ColumnId)> {
    let keys = KeyNames::new(selection);
    unlinked_columns(selection).filter_map(|child| Some((child, keys.namesake(child)?))).collect()
}
