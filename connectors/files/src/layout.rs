//! Converts between table names and folder names: `table`, or `schema.table` outside the default schema.

use std::fmt::Write;

use percent_encoding::percent_decode_str;
use veilflow_connectors::TableName;

use crate::Format;

/// Percent-encodes the characters that a file system or a glob would misread, and those in `extra`.
pub fn escape(text: &str, extra: &str) -> String {
    text.chars().fold(String::new(), |mut name, character| {
        match character.is_ascii_control() || r#"/\:*?"<>|%[]{}#="#.contains(character) || extra.contains(character) {
            true => drop(write!(name, "%{:02X}", character as u8)),
            false => name.push(character),
        }
        name
    })
}

pub fn unescape(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}

/// Dots in names are escaped, so that the only remaining dot separates the schema from the table.
pub fn folder_name(table: &TableName) -> String {
    table.schema.iter().chain([&table.name]).map(|part| escape(part, ".")).collect::<Vec<_>>().join(".")
}

/// A file's name without its format and compression extensions.
pub fn stem(name: &str) -> &str {
    let without_extension =
        |name| str::rsplit_once(name, '.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name);
    match Format::from_file_name(name) {
        Some((_, Some(_))) => without_extension(without_extension(name)),
        _ => without_extension(name),
    }
}

pub fn table_name(folder: &str) -> TableName {
    // Spark and Dask call a table's folder `name.parquet`.
    let folder = if Format::from_file_name(folder).is_some() { stem(folder) } else { folder };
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
