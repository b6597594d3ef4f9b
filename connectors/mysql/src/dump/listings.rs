//! Turns CREATE TABLE statements into the listings that a server's catalog would give.

use std::collections::HashMap;

use veilflow_connectors::tokens::{Token, after, following, span, split_list};
use veilflow_sql::Listing;

#[derive(Default)]
pub struct Listings {
    tables: Vec<Vec<String>>,
    columns: Vec<Vec<String>>,
    indexes: Vec<Vec<String>>,
    foreign_keys: Vec<Vec<String>>,
    /// The columns of each table that an INSERT with no column list gives values for.
    pub visible_columns: HashMap<String, Vec<String>>,
}

fn row(table: &str, fields: &[&str]) -> Vec<String> {
    ["", table].iter().chain(fields).map(|field| (*field).to_owned()).collect()
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "0" }
}

/// The length of the word or call at the start of `words`, or of the expression in parentheses there.
fn term_length(words: &[Token]) -> usize {
    let start = match words {
        [first, ..] if first.is("(") => 0,
        [sign, ..] if sign.is("-") => return 2.min(words.len()),
        [_, string, ..] if string.is_string() && string.start == words[0].end() => return 2,
        _ => 1.min(words.len()),
    };
    split_list(&words[start..]).map_or(start, |(_, rest)| words.len() - rest.len())
}

/// The collation that a column or a table names, or else the usual one of its character set.
fn collation(words: &[Token]) -> Option<String> {
    let named = |phrase| following(words, phrase)?.iter().find(|word| !word.is("=")).map(|word| word.value());
    named("COLLATE")
        .or_else(|| named("CHARACTER SET").or_else(|| named("CHARSET")).map(|charset| format!("{charset}_general_ci")))
}

impl Listings {
    pub fn list(&self, listing: Listing) -> Vec<Vec<String>> {
        match listing {
            Listing::Tables => self.tables.clone(),
            Listing::Columns => self.columns.clone(),
            Listing::Indexes => self.indexes.clone(),
            Listing::ForeignKeys => self.foreign_keys.clone(),
            Listing::Whoami | Listing::Schemas => Vec::new(),
        }
    }

    pub fn add_view(&mut self, name: &str) {
        self.tables.push(row(name, &["V", "0"]));
    }

    /// `words` start at the list of columns. Returns `None` unless they are as SHOW CREATE TABLE prints them.
    pub fn add_table(&mut self, table: &str, sql: &str, words: &[Token]) -> Option<()> {
        let (members, options) = split_list(words)?;
        self.tables.push(row(table, &[if following(options, "SYSTEM VERSIONING").is_some() { "H" } else { "T" }, "0"]));
        for member in members {
            match member {
                [name, ..] if name.text.starts_with('`') => self.add_column(table, sql, member, collation(options))?,
                [constraint, name, rest @ ..] if constraint.is("CONSTRAINT") => {
                    if let Some(rest) = after(rest, "FOREIGN KEY") {
                        self.add_foreign_key(table, &name.value(), rest)?;
                    } else {
                        after(rest, "CHECK")?;
                    }
                }
                [kind, ..] if kind.is("PERIOD") => {}
                _ => self.add_index(table, member)?,
            }
        }
        Some(())
    }

    fn add_column(&mut self, table: &str, sql: &str, words: &[Token], table_collation: Option<String>) -> Option<()> {
        let (name, words) = words.split_first()?;
        let mut length = term_length(words);
        length += words[length..].iter().take_while(|word| word.is("unsigned") || word.is("zerofill")).count();
        let (ty, rest) = words.split_at(length);
        let term = |phrase| following(rest, phrase).map_or("", |words| span(sql, &words[..term_length(words)]));
        // MariaDB stores JSON as text with this check.
        let is_json =
            following(rest, "CHECK ( json_valid (").is_some_and(|words| words.len() == 3) && ty.first()?.is("longtext");
        let is_text = ["char", "text", "enum", "set"].iter().any(|suffix| ty[0].value().ends_with(suffix));
        let collation = collation(rest).or(table_collation).filter(|_| is_text).unwrap_or_default();
        let default = term("DEFAULT");
        let generated =
            following(rest, "AS ROW").and_then(|words| words.first()).map(|edge| format!("ROW {}", edge.text));
        let counts_up = following(rest, "AUTO_INCREMENT").is_some() || default.starts_with("nextval(");
        let is_required = following(rest, "NOT NULL").is_some();
        let ty = if is_json { "json" } else { span(sql, ty) };
        let generated = generated.as_deref().unwrap_or(term("GENERATED ALWAYS AS"));
        self.columns.push(row(
            table,
            &[&name.value(), ty, flag(!is_required), default, flag(counts_up), generated, &collation],
        ));
        // MySQL writes the word in a comment, which may follow the last token.
        let end = words.last()?.end();
        let clause = &sql[name.start..end + sql[end..].find([',', ')']).unwrap_or(0)];
        if following(rest, "INVISIBLE").is_none() && !clause.contains("INVISIBLE */") {
            self.visible_columns.entry(table.into()).or_default().push(name.value());
        }
        Some(())
    }

    fn add_index(&mut self, table: &str, words: &[Token]) -> Option<()> {
        let kinds = [
            ("PRIMARY KEY", "P"),
            ("UNIQUE KEY", "U"),
            ("KEY", "I"),
            ("FULLTEXT KEY", "i"),
            ("SPATIAL KEY", "i"),
            ("VECTOR KEY", "i"),
        ];
        let (rest, kind) = kinds.into_iter().find_map(|(phrase, kind)| Some((after(words, phrase)?, kind)))?;
        let name = if kind == "P" { "PRIMARY".into() } else { rest.first()?.value() };
        let (columns, _) = split_list(&rest[rest.iter().position(|word| word.is("("))?..])?;
        for column in columns {
            let descends = column.last().is_some_and(|word| word.is("DESC"));
            self.indexes.push(row(table, &[&name, kind, &column[0].value(), flag(descends)]));
        }
        Some(())
    }

    fn add_foreign_key(&mut self, table: &str, name: &str, words: &[Token]) -> Option<()> {
        let (columns, rest) = split_list(words)?;
        let (schema, parent, rest) = match after(rest, "REFERENCES")? {
            [schema, dot, parent, rest @ ..] if dot.is(".") => (schema.value(), parent, rest),
            [parent, rest @ ..] => (String::new(), parent, rest),
            [] => return None,
        };
        let (parent_columns, rest) = split_list(rest)?;
        let action = |event| {
            let words = following(rest, event).unwrap_or_default();
            ["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT"]
                .into_iter()
                .find(|action| after(words, action).is_some())
                .unwrap_or("NO ACTION")
        };
        for (column, parent_column) in columns.iter().zip(parent_columns) {
            let fields = [
                name,
                &column[0].value(),
                &schema,
                &parent.value(),
                &parent_column[0].value(),
                action("ON UPDATE"),
                action("ON DELETE"),
            ];
            self.foreign_keys.push(row(table, &fields));
        }
        Some(())
    }
}
