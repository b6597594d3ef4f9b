//! Reads the INSERT statements that `pg_dump --inserts` writes in the place of COPY.

use veilflow_connectors::tokens::{STANDARD, Token, after, split_list, tokens};

use super::index::qualified_name;
use crate::names::QualifiedName;

pub struct Insert<'a> {
    pub table: QualifiedName,
    /// `None` if the rows have all the table's columns.
    pub columns: Option<Vec<String>>,
    rows: Vec<Vec<&'a [Token<'a>]>>,
}

impl<'a> Insert<'a> {
    pub fn parse(words: &'a [Token<'a>]) -> Option<Self> {
        let (table, rest) = qualified_name(after(words, "INSERT INTO")?)?;
        if after(rest, "DEFAULT VALUES").is_some() {
            return Some(Self { table, columns: Some(Vec::new()), rows: vec![Vec::new()] });
        }
        let (names, rest) = split_list(rest).map_or((None, rest), |(names, rest)| (Some(names), rest));
        let columns = names.map(|names| names.iter().filter_map(|name| Some(name.first()?.value())).collect());
        let mut next = after(after(rest, "OVERRIDING SYSTEM VALUE").unwrap_or(rest), "VALUES");
        let mut rows = Vec::new();
        while let Some(words) = next {
            let (row, rest) = split_list(words)?;
            rows.push(row);
            next = after(rest, ",");
        }
        (!rows.is_empty()).then_some(Self { table, columns, rows })
    }

    pub fn row_count(&self) -> u64 {
        self.rows.len() as u64
    }
}

/// A constant as a field of COPY. `None` for an expression.
fn field(value: &[Token]) -> Option<String> {
    let escaped =
        |text: String| text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
    Some(match value {
        [word] if word.is("NULL") || word.is("DEFAULT") => "\\N".into(),
        [word] if word.is("true") || word.is("false") => word.text[..1].into(),
        [text] if text.is_string() => escaped(text.value()),
        [prefix, bits] if prefix.is("B") && bits.is_string() => bits.value(),
        _ => Some(value.iter().map(|word| word.text).collect::<String>())
            .filter(|number| number.parse::<f64>().is_ok())?,
    })
}

/// Converts whole statements to the text form of COPY.
pub fn to_copy_text(block: &[u8]) -> Option<Vec<u8>> {
    let sql = str::from_utf8(block).ok()?;
    // A file that has been through Windows has its line endings changed inside strings too.
    let sql = if sql.ends_with("\r\n") { sql.replace("\r\n", "\n") } else { sql.into() };
    let words = tokens(&STANDARD, &sql);
    let mut text = String::new();
    for statement in words.split(|word| word.is(";")).filter(|statement| !statement.is_empty()) {
        for row in Insert::parse(statement)?.rows {
            text += &row.into_iter().map(field).collect::<Option<Vec<_>>>()?.join("\t");
            text.push('\n');
        }
    }
    Some(text.into_bytes())
}
