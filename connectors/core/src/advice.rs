//! Works out whether a mask may have caused a target to reject rows.

use crate::{Error, Table, TargetWork};

impl TargetWork {
    /// Adds advice to change a masking rule, if the error is about a masked column.
    pub fn advise(&self, error: Error) -> Error {
        let Some(breach) = &error.breach else { return error };
        let is_named = |table: &&Table| match &error.table {
            Some(named) => {
                [&table.name.name, &table.name.flat()].iter().any(|name| name.eq_ignore_ascii_case(&named.name))
            }
            None => breach.name.as_deref().is_some_and(|name| self.columns_covered_by(table, name).is_some()),
        };
        let tables = self.loads.iter().map(|load| &load.table).filter(is_named);
        let mut masked = Vec::new();
        let mut is_certain = true;
        for table in tables {
            let involved = breach.name.as_deref().and_then(|name| self.columns_covered_by(table, name));
            let is_suspect = |name: &str| involved.as_ref().is_none_or(|names| names.contains(&name));
            let suspects = table.columns.iter().filter(|column| column.is_masked && is_suspect(&column.name));
            let before = masked.len();
            masked.extend(suspects.map(|column| table.name.label(&column.name)));
            is_certain &= involved.is_some() || masked.len() == before;
        }
        let remedy =
            if breach.is_of_unique_key { "a one-to-one policy" } else { "a policy that keeps its values valid" };
        let help = match masked.join(" or ") {
            none if none.is_empty() => return error,
            columns if is_certain => {
                format!("give {columns} {remedy}; if the source's rows are at fault, correct them")
            }
            columns => format!("if this is about {columns}, give that column {remedy}; otherwise {}", error.help),
        };
        Error { help, breach: None, ..error }
    }

    /// Returns the table's columns that are covered by the column, key or constraint with this name.
    fn columns_covered_by<'a>(&'a self, table: &'a Table, name: &'a str) -> Option<Vec<&'a str>> {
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
