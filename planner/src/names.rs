//! Parses table and column names and patterns, and matches them against a catalog.

use veilflow_connectors::{Table, TableName};

use crate::finding::Placed;
use crate::{Findings, Place};

/// A table's index in the catalog, and a column's index in that table.
pub type ColumnId = (usize, usize);

/// One dot-separated part of a name, split at its `*` wildcards.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePart {
    pub pieces: Vec<String>,
    pub lowercase: Vec<String>,
}

impl NamePart {
    fn new(pieces: Vec<String>) -> Self {
        Self { lowercase: pieces.iter().map(|piece| piece.to_lowercase()).collect(), pieces }
    }

    fn is_pattern(&self) -> bool {
        self.pieces.len() > 1
    }

    pub fn equals_exactly(&self, name: &str) -> bool {
        self.pieces == [name]
    }

    /// Matches case-insensitively.
    pub fn matches(&self, name: &str) -> bool {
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
    pub fn best_matches<'a, T>(&self, mut candidates: Vec<T>, name: impl Fn(&T) -> &'a str) -> Vec<T> {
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
    pub schema: Option<NamePart>,
    pub table: NamePart,
    pub column: Option<NamePart>,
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
