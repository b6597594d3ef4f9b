//! Tells whether a mask is to blame for rows that a target has refused.

use crate::{Error, Table, Work};

impl Work {
    /// The error, with the advice to change a rule if it is about a masked column.
    pub fn advise(&self, error: Error) -> Error {
        let Some(breach) = &error.breach else { return error };
        let is_named = |table: &&Table| match &error.table {
            Some(named) => {
                [&table.name.name, &table.name.flat()].iter().any(|name| name.eq_ignore_ascii_case(&named.name))
            }
            None => breach.name.as_deref().is_some_and(|name| self.columns_under(table, name).is_some()),
        };
        let tables = self.loads.iter().map(|load| &load.table).filter(is_named);
        let mut masked = Vec::new();
        let mut is_certain = true;
        for table in tables {
            let involved = breach.name.as_deref().and_then(|name| self.columns_under(table, name));
            let is_suspect = |name: &str| involved.as_ref().is_none_or(|names| names.contains(&name));
            let suspects = table.columns.iter().filter(|column| column.is_masked && is_suspect(&column.name));
            let before = masked.len();
            masked.extend(suspects.map(|column| table.name.label(&column.name)));
            is_certain &= involved.is_some() || masked.len() == before;
        }
        let cure = if breach.is_of_unique_key { "a one-to-one policy" } else { "a policy that keeps its values valid" };
        let help = match masked.join(" or ") {
            none if none.is_empty() => return error,
            columns if is_certain => format!("give {columns} {cure}; if the source's rows are at fault, correct them"),
            columns => format!("if this is about {columns}, give that {cure}; otherwise {}", error.help),
        };
        Error { help, breach: None, ..error }
    }

    /// The columns of a table that the column, key or constraint of this name is about.
    fn columns_under<'a>(&'a self, table: &'a Table, name: &'a str) -> Option<Vec<&'a str>> {
        if table.column_index(name).is_some() {
            return Some(vec![name]);
        }
        if let Some(key) = table.keys().find(|key| key.name.as_deref().unwrap_or("PRIMARY") == name) {
            return Some(key.columns.iter().map(String::as_str).collect());
        }
        let mut parts = self.definitions.iter().filter(|part| part.owner.is_some() && part.owner == table.definition);
        let needed = parts.find(|part| part.name == name)?.needs.iter().filter_map(|need| need.column.as_ref());
        Some(needed.filter_map(|column| Some(table.defined_as(column)?.name.as_str())).collect())
    }
}
