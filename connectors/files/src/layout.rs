//! The names of a table's folder: `table`, or `schema.table` outside the default schema.

use std::fmt::Write;

use percent_encoding::percent_decode_str;
use veilflow_connectors::TableName;

use crate::Format;

/// Escapes what a file system or a glob would misread, and `more`.
pub fn escape(text: &str, more: &str) -> String {
    text.chars().fold(String::new(), |mut name, character| {
        match character.is_ascii_control() || r#"/\:*?"<>|%[]{}#="#.contains(character) || more.contains(character) {
            true => drop(write!(name, "%{:02X}", character as u8)),
            false => name.push(character),
        }
        name
    })
}

pub fn unescape(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}

/// Dots are escaped, so that the one that is left divides the parts.
pub fn folder_name(table: &TableName) -> String {
    table.schema.iter().chain([&table.name]).map(|part| escape(part, ".")).collect::<Vec<_>>().join(".")
}

/// A file's name without the endings of its format and its compression.
pub fn stem(name: &str) -> &str {
    let without_ending =
        |name| str::rsplit_once(name, '.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name);
    match Format::of_name(name) {
        Some((_, Some(_))) => without_ending(without_ending(name)),
        _ => without_ending(name),
    }
}

pub fn table_name(folder: &str) -> TableName {
    // Spark and Dask call a table's folder `name.parquet`.
    let folder = if Format::of_name(folder).is_some() { stem(folder) } else { folder };
    match folder.split_once('.') {
        Some((schema, name)) => TableName { schema: Some(unescape(schema)), name: unescape(name) },
        None => TableName::bare(unescape(folder)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_stay_inside_the_folder_and_come_back() {
        for (schema, name) in [(None, ".."), (Some("a.b"), "c/d"), (None, "bıgınt 100%"), (None, "_manifest.json")] {
            let table = TableName { schema: schema.map(String::from), name: name.into() };
            let folder = folder_name(&table);
            assert!(!folder.contains('/') && !folder.starts_with('.') && folder != "_manifest.json", "{folder}");
            assert_eq!(table_name(&folder), table);
        }
    }
}
