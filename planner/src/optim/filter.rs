//! Translates Optim's structured conditions to SQL. Each value becomes a constant, which later gets its column's type.

use std::collections::BTreeMap;

use veilflow_connectors::{Diagnostic, Grammar, Table, TableName, literal, quote};

use super::tree::{Entries, entry, normalize, not_understood, text};
use crate::document::{Node, Value};
use crate::{Findings, Place};

/// The conditions of each table, with the position of the first condition.
#[derive(Default)]
pub struct Filters(BTreeMap<String, (Place, Vec<String>)>);

impl Filters {
    pub fn add(&mut self, table: &TableName, place: Place, sql: String) {
        self.0.entry(table.to_string()).or_insert((place, Vec::new())).1.push(sql);
    }

    pub fn into_entries(self) -> Entries {
        let joined =
            |parts: Vec<String>| if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(") AND (")) };
        self.0.into_iter().map(|(table, (place, parts))| entry(table, text(place, joined(parts)))).collect()
    }
}

/// Translates one or more subset parameters, or bare structured conditions, to a condition in DataFusion's SQL.
pub fn import_filter(json: &str, table: &Table) -> Result<String, Findings> {
    let mut findings = Findings::default();
    let Some(root) = crate::document::read_document(json, &mut findings) else { return Err(findings) };
    let part = |node: &Node| match node.get("clauses") {
        Some(_) => group_to_sql(node, &table.name.name, &mut findings),
        None => parameter_to_sql(node, &table.name.name, &mut findings),
    };
    let parts: Vec<String> = root.get("subset_parameters").unwrap_or(&root).items().iter().filter_map(part).collect();
    let sql = parts.iter().fold("1 = 1".to_owned(), |all, condition| format!("{all} AND ({condition})"));
    match crate::sql_text::parse(&sql, table, Grammar::DataFusion) {
        Ok(parsed) if !findings.has_errors() => return Ok(parsed.sql),
        Ok(_) => {}
        Err(error) => findings.add(None, Diagnostic::from(error)),
    }
    Err(findings)
}

pub fn parameter_to_sql(parameter: &Node, table: &str, findings: &mut Findings) -> Option<String> {
    parameter.allow_only("type structured_conditions", findings);
    match (parameter.word("type").unwrap_or("where_clause"), parameter.get("structured_conditions")) {
        (kind, Some(conditions)) if normalize(kind) == "whereclause" => {
            return group_to_sql(conditions, table, findings);
        }
        (kind, _) => not_understood(parameter.place, format_args!("filter of type `{kind}`"), findings),
    }
    None
}

fn group_to_sql(node: &Node, table: &str, findings: &mut Findings) -> Option<String> {
    node.allow_only("condition clauses", findings);
    let condition = node.word("condition");
    let connector = match (condition.map(normalize).as_deref(), node.list("clauses")) {
        (Some("or"), [_, ..]) => " OR ",
        (Some("and"), [_, ..]) | (None | Some(""), [_]) => " AND ",
        (None | Some("" | "and" | "or"), []) => return Some("1 = 1".into()),
        _ => {
            not_understood(node.place, format_args!("connector `{}`", condition.unwrap_or_default()), findings);
            return None;
        }
    };
    let part = |node: &Node| {
        if node.get("clauses").is_some() {
            Some(format!("({})", group_to_sql(node, table, findings)?))
        } else {
            clause_to_sql(node, table, findings)
        }
    };
    let parts: Vec<Option<String>> = node.list("clauses").iter().map(part).collect();
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join(connector))
}

fn clause_to_sql(node: &Node, table: &str, findings: &mut Findings) -> Option<String> {
    node.allow_only("column_name operator value table_alias", findings);
    if let Some(other) =
        node.word("table_name").filter(|table_name| !table_name.is_empty() && !table_name.eq_ignore_ascii_case(table))
    {
        not_understood(node.place, format_args!("filter of {table} on a column of {other}"), findings);
    }
    let column = quote(node.required("column_name", findings)?);
    let operator_text = node.required("operator", findings)?.trim();
    let operator = match (operator_text, normalize(operator_text).as_str()) {
        ("=" | "==", _) | (_, "equals") => "=",
        ("<>" | "!=", _) | (_, "notequals") => "<>",
        (">", _) | (_, "greaterthan") => ">",
        ("<", _) | (_, "lessthan") => "<",
        (">=", _) | (_, "greaterthanorequals") => ">=",
        ("<=", _) | (_, "lessthanorequals") => "<=",
        (_, "like") => "LIKE",
        (_, "notlike") => "NOT LIKE",
        (_, "in") => "IN",
        (_, "notin") => "NOT IN",
        (_, "between") => "BETWEEN",
        (_, "notbetween") => "NOT BETWEEN",
        (_, "isnull") => return Some(format!("{column} IS NULL")),
        (_, "isnotnull") => return Some(format!("{column} IS NOT NULL")),
        _ => {
            not_understood(node.place, format_args!("operator `{operator_text}`"), findings);
            return None;
        }
    };
    let is_list = operator.ends_with("IN");
    let is_range = operator.ends_with("BETWEEN");
    let values: Option<Vec<String>> = node.get("value").and_then(|value| match &value.value {
        Value::Text(text) if is_list || is_range => split(text, is_range).into_iter().map(constant).collect(),
        _ => value.items().iter().map(|item| constant(item.as_text()?)).collect(),
    });
    match values.as_deref() {
        Some([low, high]) if is_range => return Some(format!("{column} {operator} {low} AND {high}")),
        Some(values @ [_, ..]) if is_list => return Some(format!("{column} {operator} ({})", values.join(", "))),
        Some([value]) if !is_range => return Some(format!("{column} {operator} {value}")),
        _ => not_understood(node.place, format_args!("value for {column} {operator}"), findings),
    }
    None
}

/// Splits `(a, 'b')` or `a AND b` at the separators that are outside quotes.
fn split(text: &str, is_range: bool) -> Vec<&str> {
    let text = text.trim();
    let text = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text);
    let mut parts = Vec::new();
    let mut start = 0;
    let mut quoted = false;
    for (at, character) in text.char_indices() {
        quoted ^= character == '\'';
        let is_and = is_range && text.get(at..at + 5).is_some_and(|word| word.eq_ignore_ascii_case(" and "));
        if !quoted && at >= start && (character == ',' || is_and) {
            parts.push(text[start..at].trim());
            start = at + if is_and { 5 } else { 1 };
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// Converts a value to an SQL string literal. Returns `None` for a malformed quoted value, and for a bare NULL.
fn constant(value: &str) -> Option<String> {
    match value.trim().strip_prefix('\'') {
        Some(rest) => rest
            .strip_suffix('\'')
            .filter(|inside| !inside.replace("''", "").contains('\''))
            .map(|inside| format!("'{inside}'")),
        None => (!value.trim().eq_ignore_ascii_case("null")).then(|| literal(value)),
    }
}
