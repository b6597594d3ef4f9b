//! Parses table and column names and patterns, and matches them against a catalog.

use veilflow_connectors::{Catalog, Table, TableName};

use crate::finding::{Placed, suggest};
use crate::selection::Selection;
use crate::{Findings, Place};

/// A table's index in the catalog, and a column's index in that table.
pub type ColumnId = (usize, usize);

/// One dot-separated part of a name, split at its `*` wildcards.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePart {
    pieces: Vec<String>,
    lowercase: Vec<String>,
}

impl NamePart {
    fn new(pieces: Vec<String>) -> Self {
        Self { lowercase: pieces.iter().map(|piece| piece.to_lowercase()).collect(), pieces }
    }

    fn is_pattern(&self) -> bool {
        self.pieces.len() > 1
    }

    fn equals_exactly(&self, name: &str) -> bool {
        self.pieces == [name]
    }

    /// Matches case-insensitively.
    fn matches(&self, name: &str) -> bool {
        match &self.lowercase[..] {
            [whole] if name.is_ascii() => whole.eq_ignore_ascii_case(name),
            [first, middle @ .., last] => {
                let name = name.to_lowercase();
                let inside = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
                inside.is_some_and(|inside| {
                    middle.iter().try_fold(inside, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
                })
            }
            whole => whole == [name.to_lowercase()],
        }
    }

    /// Returns the candidates that match. If any of them match in case too, returns only those.
    fn best_matches<'a, T>(&self, mut candidates: Vec<T>, name: impl Fn(&T) -> &'a str) -> Vec<T> {
        candidates.retain(|candidate| self.matches(name(candidate)));
        if candidates.iter().any(|candidate| self.equals_exactly(name(candidate))) {
            candidates.retain(|candidate| self.equals_exactly(name(candidate)));
        }
        candidates
    }
}

/// Finds a column by its former or current name. Returns `None` if the name is unknown or ambiguous.
pub fn find_column(table: &Table, name: &str) -> Option<usize> {
    let matched = NamePart::new(vec![name.into()])
        .best_matches((0..table.columns.len()).collect(), |&column| &table.columns[column].name);
    let renamed = table.columns.iter().position(|column| column.former_name.as_deref() == Some(name));
    renamed.or((matched.len() == 1).then(|| matched[0]))
}

/// Splits a name at dots. Inside double quotes, dots and stars are literal, and `""` is an escaped quote.
fn split(text: &str) -> Option<Vec<NamePart>> {
    let mut parts = vec![vec![String::new()]];
    let mut quoted = false;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => parts.last_mut()?.last_mut()?.push('"'),
            '"' => quoted = !quoted,
            '.' if !quoted => parts.push(vec![String::new()]),
            '*' if !quoted => parts.last_mut()?.push(String::new()),
            _ => parts.last_mut()?.last_mut()?.push(character),
        }
    }
    (!quoted && parts.iter().all(|pieces| pieces != &[""])).then(|| parts.into_iter().map(NamePart::new).collect())
}

/// Parses a target name, `table` or `schema.table`, and keeps its case.
pub fn new_name(Placed { value, place }: &Placed<String>, findings: &mut Findings) -> Option<TableName> {
    let parts = split(value).filter(|parts| parts.len() <= 2 && !parts.iter().any(NamePart::is_pattern));
    if parts.is_none() {
        findings.error(*place, format!("`{value}` is not a name for a table"), "write table or schema.table");
    }
    let mut parts = parts?.into_iter().map(|part| part.pieces.concat());
    Some(TableName { name: parts.next_back()?, schema: parts.next() })
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub place: Place,
    schema: Option<NamePart>,
    table: NamePart,
    column: Option<NamePart>,
}

impl Name {
    pub fn of_table(text: &Placed<String>, findings: &mut Findings) -> Option<Self> {
        Self::parse(text, false, findings)
    }

    pub fn of_column(text: &Placed<String>, findings: &mut Findings) -> Option<Self> {
        Self::parse(text, true, findings)
    }

    /// The ways to split the text into a column name and a path, such as `a.b` or `[*].c`.
    pub fn with_paths(Placed { value, place }: &Placed<String>) -> Vec<(Self, String)> {
        let ends = value.match_indices(['.', '[']).map(|(at, _)| at);
        let splits = ends.filter_map(|at| {
            let column =
                Self::parse(&Placed { value: value[..at].into(), place: *place }, true, &mut Findings::default())?;
            Some((column, value[at..].strip_prefix('.').unwrap_or(&value[at..]).to_owned()))
        });
        splits.take(3).collect()
    }

    fn parse(Placed { value, place }: &Placed<String>, has_column: bool, findings: &mut Findings) -> Option<Self> {
        let name = split(value).and_then(|mut parts| {
            let column = if has_column { parts.pop() } else { None };
            let name = Self { text: value.clone(), place: *place, column, table: parts.pop()?, schema: parts.pop() };
            parts.is_empty().then_some(name)
        });
        if name.is_none() {
            let (kind, forms) = if has_column {
                ("column", "table.column, schema.table.column or *.column")
            } else {
                ("table", "table or schema.table")
            };
            findings.error(
                *place,
                format!("`{value}` is not the name of a {kind}"),
                format!("write {forms}, with double quotes around a part that has a dot"),
            );
        }
        name
    }

    pub fn is_pattern(&self) -> bool {
        self.table.is_pattern() || self.schema.iter().chain(&self.column).any(NamePart::is_pattern)
    }

    pub fn is_column_pattern(&self) -> bool {
        self.column.as_ref().is_some_and(NamePart::is_pattern)
    }

    /// Matches a schema object other than a table, ignoring case.
    pub fn matches(&self, schema: Option<&str>, name: &str) -> bool {
        self.table.matches(name)
            && self.schema.iter().all(|schema_part| schema_part.matches(schema.unwrap_or("public")))
    }

    fn matching<'a, T>(&self, catalog: &'a Catalog, candidates: Vec<T>, name: impl Fn(&T) -> &'a TableName) -> Vec<T> {
        // Tables without a schema also match `public`, so that a flow for PostgreSQL also runs on a copy in files or in
        // a system with one schema.
        let default = if self.schema.as_ref().is_some_and(|schema| schema.equals_exactly("public")) {
            Some("public")
        } else {
            catalog.default_schema.as_deref()
        };
        let schema_of = |candidate: &T| name(candidate).schema.as_deref().or(default).unwrap_or_default();
        let candidates = match &self.schema {
            Some(schema) => schema.best_matches(candidates, schema_of),
            None => candidates,
        };
        self.table.best_matches(candidates, |candidate| &name(candidate).name)
    }

    /// Returns the matching tables, or reports why there are none. An ambiguous name prefers the table in the flow.
    pub fn tables(&self, selection: &Selection, findings: &mut Findings) -> Vec<usize> {
        let Selection { catalog, in_flow, .. } = selection;
        let candidates = match &self.table.lowercase[..] {
            [whole] => selection.tables_with_name(whole).to_vec(),
            _ => (0..catalog.tables.len()).collect(),
        };
        let name = |&table: &usize| &catalog.tables[table].name;
        let mut matched = self.matching(catalog, candidates.clone(), name);
        if matched.len() > 1 && !self.is_pattern() {
            if matched.iter().filter(|&&table| in_flow[table]).count() != 1 {
                let schema = catalog.default_schema.as_ref();
                let full = |table| {
                    TableName { schema: name(table).schema.as_ref().or(schema).cloned(), ..name(table).clone() }
                        .to_string()
                };
                let message =
                    format!("`{}` matches {}", self.text, matched.iter().map(full).collect::<Vec<_>>().join(" and "));
                findings.error(
                    self.place,
                    message,
                    "write one of those names in full, with its exact upper and lower case",
                );
                return Vec::new();
            }
            matched.retain(|&table| in_flow[table]);
        }
        let renamed =
            candidates.into_iter().filter_map(|table| Some((table, catalog.tables[table].former_name.as_ref()?)));
        let renamed = self.matching(catalog, renamed.collect(), |(_, name)| name);
        matched.extend(
            renamed.into_iter().map(|(index, _)| index).filter(|table| !matched.contains(table)).collect::<Vec<_>>(),
        );
        if matched.is_empty() && !catalog.has_changed {
            let partitions =
                catalog.tables.iter().flat_map(|root| root.partitions.iter().map(move |partition| (root, partition)));
            let help = match self.matching(catalog, partitions.collect(), |(_, partition)| partition).first() {
                Some((root, partition)) => {
                    format!("{partition} is a partition, and is copied as part of {}: name that table", root.name)
                }
                None => suggest(
                    &self.table.pieces.join("*"),
                    catalog.tables.iter().map(|table| table.name.name.as_str()),
                    "check the spelling",
                ),
            };
            findings.error(self.place, format!("`{}` matches no table in the source", self.text), help);
        }
        matched
    }

    /// Returns the matching columns, or reports why there are none.
    pub fn columns(&self, selection: &Selection, findings: &mut Findings) -> Vec<ColumnId> {
        let Selection { catalog, in_flow, .. } = selection;
        let (tables, Some(part)) = (self.tables(selection, findings), &self.column) else { return Vec::new() };
        let name = |&(table, column): &ColumnId| catalog.tables[table].columns[column].name.as_str();
        let all = || {
            tables.iter().flat_map(|&table| (0..catalog.tables[table].columns.len()).map(move |column| (table, column)))
        };
        let mut matched: Vec<ColumnId> = if self.is_pattern() {
            all().filter(|id| part.matches(name(id))).collect()
        } else {
            part.best_matches(all().collect(), name)
        };
        // An unreadable table has no known columns, and already has an error.
        let all_known = !tables.is_empty()
            && tables.iter().all(|&table| catalog.tables[table].obstacle.is_none() || !in_flow[table]);
        let matches_former_name = |&(table, column): &ColumnId| {
            catalog.tables[table].columns[column].former_name.iter().any(|former_name| part.matches(former_name))
        };
        let renamed: Vec<ColumnId> = all().filter(matches_former_name).filter(|id| !matched.contains(id)).collect();
        if matched.is_empty() && renamed.is_empty() && all_known && !catalog.has_changed {
            let help = suggest(&part.pieces.join("*"), all().map(|id| name(&id)), "check the spelling");
            findings.error(self.place, format!("`{}` matches no column in the source", self.text), help);
        } else if matched.len() > 1 && !self.is_pattern() {
            let message =
                format!("`{}` matches {}", self.text, matched.iter().map(name).collect::<Vec<_>>().join(" and "));
            findings.error(self.place, message, "write the name with its exact upper and lower case");
            return Vec::new();
        }
        matched.extend(renamed);
        matched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_escape_dots_stars_and_quotes() {
        let parts = split(r#""a.""b*".c*d"#).unwrap();
        assert_eq!(parts, [NamePart::new(vec![r#"a."b*"#.into()]), NamePart::new(vec!["c".into(), "d".into()])]);
        for malformed in ["", "a..b", "\"a", "a."] {
            assert_eq!(split(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn a_star_matches_any_characters_in_any_case() {
        let matches = |pattern, name| split(pattern).unwrap()[0].matches(name);
        assert!(matches("audit_*", "AUDIT_log") && matches("*a*a*", "banana") && matches("É*", "été"));
        assert!(!matches("ab*ba", "aba") && !matches("*_id", "id"));
    }
}
