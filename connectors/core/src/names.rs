//! Matches a flow's names to a target's names. An exact match wins. Otherwise, a case-insensitive match is used if it
//! is the only one.

use std::collections::HashMap;

use crate::{Table, TableName};

pub fn best_match<'a, T, N: AsRef<str> + ?Sized + 'a>(
    name: &str,
    candidates: impl Iterator<Item = T>,
    name_of: impl Fn(&T) -> &'a N,
) -> Option<T> {
    let lower = name.to_lowercase();
    let mut matches: Vec<T> =
        candidates.filter(|candidate| name_of(candidate).as_ref().to_lowercase() == lower).collect();
    let exact = matches.iter().position(|candidate| name_of(candidate).as_ref() == name);
    exact.or((matches.len() == 1).then_some(0)).map(|position| matches.swap_remove(position))
}

/// Returns the table that each name matches, if any. No two names match the same table.
pub fn match_table_names<'a>(wanted: &[TableName], tables: &'a [Table]) -> Vec<Option<&'a Table>> {
    let fold = |name: &TableName| name.to_string().to_lowercase();
    let mut candidates = HashMap::<_, Vec<_>>::new();
    let mut wanted_counts = HashMap::<_, usize>::new();
    tables.iter().for_each(|table| candidates.entry(fold(&table.name)).or_default().push(table));
    wanted.iter().for_each(|name| *wanted_counts.entry(fold(name)).or_default() += 1);
    let find = |name: &TableName| {
        let candidates = candidates.get(&fold(name))?;
        let is_unambiguous = candidates.len() == 1 && wanted_counts[&fold(name)] == 1;
        candidates.iter().copied().find(|table| table.name == *name || is_unambiguous)
    };
    wanted.iter().map(find).collect()
}

impl Table {
    /// Returns this table with its column names in the case that `new` uses.
    pub fn with_column_case_of(&self, new: &Self) -> Self {
        let pairs = new.columns.iter().filter_map(|new_column| {
            let existing = best_match(&new_column.name, self.columns.iter(), |existing| &existing.name)?;
            new.column_index(&existing.name).is_none().then_some((&existing.name, &new_column.name))
        });
        let spellings: HashMap<_, _> = pairs.collect();
        let mut table = self.clone();
        let keys = table.primary_key.iter_mut().chain(&mut table.unique_keys).flat_map(|key| &mut key.columns);
        for name in table.columns.iter_mut().map(|column| &mut column.name).chain(keys) {
            spellings.get(name).into_iter().for_each(|spelling| name.clone_from(spelling));
        }
        table
    }
}
