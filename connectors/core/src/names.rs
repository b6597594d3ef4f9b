//! Matches a flow's names with those that a target has: an exact spelling wins, else the only one in another case.

use std::collections::HashMap;

use crate::{Table, TableName};

pub fn best_match<'a, T, N: AsRef<str> + ?Sized + 'a>(
    name: &str,
    candidates: impl Iterator<Item = T>,
    name_of: impl Fn(&T) -> &'a N,
) -> Option<T> {
    let lower = name.to_lowercase();
    let mut alike: Vec<T> =
        candidates.filter(|candidate| name_of(candidate).as_ref().to_lowercase() == lower).collect();
    let exact = alike.iter().position(|candidate| name_of(candidate).as_ref() == name);
    exact.or((alike.len() == 1).then_some(0)).map(|place| alike.swap_remove(place))
}

/// The table that each name means, if any. No two get the same.
pub fn claim<'a>(wanted: &[TableName], tables: &'a [Table]) -> Vec<Option<&'a Table>> {
    let fold = |name: &TableName| name.to_string().to_lowercase();
    let mut alike = HashMap::<_, Vec<_>>::new();
    let mut rivals = HashMap::<_, usize>::new();
    tables.iter().for_each(|table| alike.entry(fold(&table.name)).or_default().push(table));
    wanted.iter().for_each(|name| *rivals.entry(fold(name)).or_default() += 1);
    let find = |name: &TableName| {
        let alike = alike.get(&fold(name))?;
        let is_clear = alike.len() == 1 && rivals[&fold(name)] == 1;
        alike.iter().copied().find(|table| table.name == *name || is_clear)
    };
    wanted.iter().map(find).collect()
}

impl Table {
    /// With its columns in the case that `new` gives them.
    pub fn spelled_as(&self, new: &Self) -> Self {
        let pairs = new.columns.iter().filter_map(|new_column| {
            let theirs = best_match(&new_column.name, self.columns.iter(), |theirs| &theirs.name)?;
            new.column_index(&theirs.name).is_none().then_some((&theirs.name, &new_column.name))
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
