//! Quotes names and strings, and writes the pieces of standard SQL that all dialects share.

use crate::catalog::ReferentialAction;
use crate::{ColumnDefault, ForeignKey, Index, Table, Type};

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Joins the items of an iterator, as [`slice::join`] does.
pub trait Joined: Iterator<Item: ToString> + Sized {
    fn joined(self, separator: &str) -> String {
        self.map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
    }
}

impl<I: Iterator<Item: ToString>> Joined for I {}

pub fn name_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| quote(name.as_ref())).joined(", ")
}

/// The primary key and the unique keys, as clauses.
pub fn unique_constraints(table: &Table) -> impl Iterator<Item = String> {
    let primary = table.primary_key.iter().map(|key| (key, "PRIMARY KEY"));
    let keys = primary.chain(table.unique_keys.iter().filter(|key| !key.indirect).map(|key| (key, "UNIQUE")));
    keys.map(|(key, kind)| format!("{}{kind} ({})", constraint(key.name.as_deref()), name_list(&key.columns)))
}

pub fn checks(table: &Table) -> impl Iterator<Item = String> {
    table.checks.iter().map(|check| format!("{}CHECK ({})", constraint(Some(&check.name)), check.condition))
}

/// `table` is already quoted.
pub fn create_index(index: &Index, table: &str) -> String {
    let columns = index.columns.iter().map(|(name, descends)| quote(name) + if *descends { " DESC" } else { "" });
    format!("CREATE INDEX {} ON {table} ({})", quote(&index.name), columns.joined(", "))
}

/// `CONSTRAINT name `, or nothing.
fn constraint(name: Option<&str>) -> String {
    name.map(|name| format!("CONSTRAINT {} ", quote(name))).unwrap_or_default()
}

const ACTIONS: [(ReferentialAction, &str); 5] = [
    (ReferentialAction::NoAction, "NO ACTION"),
    (ReferentialAction::Restrict, "RESTRICT"),
    (ReferentialAction::Cascade, "CASCADE"),
    (ReferentialAction::SetNull, "SET NULL"),
    (ReferentialAction::SetDefault, "SET DEFAULT"),
];

pub fn action_name(action: ReferentialAction) -> &'static str {
    ACTIONS[action as usize].1
}

pub fn parse_action(sql: &str) -> ReferentialAction {
    ACTIONS.iter().find(|(_, name)| *name == sql).map_or(ReferentialAction::NoAction, |(action, _)| *action)
}

/// `parent` is already quoted.
pub fn foreign_key(key: &ForeignKey, parent: &str) -> String {
    format!(
        "{}FOREIGN KEY ({}) REFERENCES {parent} ({}) ON UPDATE {} ON DELETE {}",
        constraint(key.name.as_deref()),
        name_list(&key.columns),
        name_list(&key.parent_columns),
        action_name(key.on_update),
        action_name(key.on_delete),
    )
}

pub fn default_value(default: &ColumnDefault) -> String {
    match default {
        ColumnDefault::Text(text) | ColumnDefault::Number(text) => literal(text),
        ColumnDefault::Boolean(value) => value.to_string(),
        ColumnDefault::Now => "CURRENT_TIMESTAMP".into(),
    }
}

/// Parses a default expression, if it is a plain constant of the column's type or the current time.
pub fn parse_default(sql: &str, ty: &Type) -> Option<ColumnDefault> {
    let quoted = sql.strip_prefix('\'').and_then(|rest| rest.rsplit_once('\''));
    let is_cast = |after: &str| after.is_empty() || after.starts_with("::") && !after.contains(['|', '+', ',']);
    let text = quoted.filter(|(inside, after)| is_cast(after) && !inside.replace("''", "").contains('\''));
    let text = text.map(|(inside, _)| inside.replace("''", "'"));
    let word = text.as_deref().unwrap_or(sql);
    match ty {
        Type::Text { .. } | Type::Enum => text.map(ColumnDefault::Text),
        Type::Integer { .. } => word.parse::<i64>().ok().map(|_| ColumnDefault::Number(word.into())),
        Type::Float { .. } | Type::Decimal { .. } | Type::Numeric => {
            word.parse::<f64>().ok().filter(|number| number.is_finite()).map(|_| ColumnDefault::Number(word.into()))
        }
        Type::Boolean => match word.to_lowercase().as_str() {
            "true" | "1" => Some(ColumnDefault::Boolean(true)),
            "false" | "0" => Some(ColumnDefault::Boolean(false)),
            _ => None,
        },
        Type::Timestamp { .. } => {
            ["now()", "current_timestamp"].contains(&&*sql.to_lowercase()).then_some(ColumnDefault::Now)
        }
        _ => None,
    }
}
