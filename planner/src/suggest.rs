//! Suggests a rule for a column or a path that discovery has flagged.

use serde_json::{Map, Value, json};
use veilflow_connectors::Column;
use veilflow_udfs::{ColumnSpec, DocumentClassification, Key, Mask, Rule, SensitiveData, UnlistedPath};

use crate::constraints::{ColumnConstraints, column_spec, slot_for};
use crate::pools::empty_pool;

/// The policies to try when none of the rules that discovery suggests fits the column.
const FALLBACKS: [&str; 4] = ["format_preserving", "uuid", "hash", "set_null"];

pub fn fallbacks() -> impl Iterator<Item = Value> {
    FALLBACKS.into_iter().map(Value::from)
}

fn mask(rule: &Rule, column_spec: &ColumnSpec, key: &Key) -> Option<Mask> {
    Mask::with_pool(rule, column_spec, key, Some(&empty_pool(&column_spec.data_type))).ok()
}

/// Makes a hash fill a `binary(n)` column, which takes values of one length only.
pub fn fitted(rule: Value, column: &Column) -> Value {
    let is_fixed = column.native.iter().any(|native| native.type_name.to_lowercase().starts_with("binary("));
    match column_spec(column).max_chars.filter(|bytes| is_fixed && *bytes > 16 && rule == "hash") {
        Some(length) => json!({"policy": "hash", "bytes": length}),
        None => rule,
    }
}

/// Whether a rule suits a column's type, width and keys.
pub fn suits(rule: &Value, column: &Column, constraints: ColumnConstraints, key: &Key) -> bool {
    let Ok(rule) = Rule::from_value(rule) else { return false };
    let column_spec = slot_for(&rule, column);
    mask(&rule, &column_spec, key)
        .is_some_and(|mask| constraints.violation("", &rule, "", mask.is_one_to_one(), column_spec.kind).is_none())
}

pub fn rule_for(
    sensitive_data: &SensitiveData,
    column: &Column,
    constraints: ColumnConstraints,
    key: &Key,
) -> Option<Value> {
    sensitive_data
        .rules
        .iter()
        .cloned()
        .chain(fallbacks())
        .map(|rule| fitted(rule, column))
        .find(|rule| suits(rule, column, constraints, key))
}

pub fn rule_for_path(unlisted: &UnlistedPath, key: &Key) -> Value {
    let Some(sensitive_data) = &unlisted.sensitive_data else { return "keep".into() };
    let suits = |rule: &Value| {
        let rule = Rule::from_value(rule).ok().filter(|rule| !(unlisted.is_in_keys && rule.makes_nulls()));
        rule.and_then(|rule| Mask::new(&rule, &unlisted.column_spec, key).ok()).is_some()
    };
    sensitive_data.rules.iter().cloned().chain(fallbacks()).find(suits).unwrap_or("set_null".into())
}

/// Returns the `json` rule's option (`paths` or `keys`), the path and the rule that cover an unlisted path.
pub fn entry_for(unlisted: &UnlistedPath, column: &Column, key: &Key) -> (&'static str, String, Value) {
    match unlisted.is_in_keys {
        // The keys of a map cannot be masked, so the whole map is set to NULL.
        true if column.ty.is_nested() && ColumnSpec::of(&column.ty.arrow()).kind == veilflow_udfs::Kind::Nested => {
            let map = unlisted.path.strip_suffix('*').unwrap_or_default().trim_end_matches('.');
            ("paths", if map.is_empty() { "$" } else { map }.into(), "set_null".into())
        }
        in_names => (if in_names { "keys" } else { "paths" }, unlisted.path.clone(), rule_for_path(unlisted, key)),
    }
}

/// Builds a `json` rule for a document column that has no rule.
pub fn document_rule(verdict: &DocumentClassification, column: &Column, key: &Key) -> Value {
    let mut rule = verdict.rule.clone();
    let kept = verdict.kept.iter().map(|path| ("paths", path.clone(), json!("keep")));
    let kept = kept.chain(verdict.kept_keys.iter().map(|path| ("keys", path.clone(), json!("keep"))));
    let entries: Vec<_> =
        verdict.unlisted.iter().map(|unlisted| entry_for(unlisted, column, key)).chain(kept).collect();
    let is_under_nulled = |path: &String| {
        let is_above = |above: &String| {
            above != path && (above == "$" || path.strip_prefix(above).is_some_and(|rest| rest.starts_with(".*")))
        };
        column.ty.is_nested() && entries.iter().any(|(_, above, rule)| rule == "set_null" && is_above(above))
    };
    for (option, path, path_rule) in entries.iter().filter(|(_, path, _)| !is_under_nulled(path)) {
        rule.as_object_mut()
            .into_iter()
            .for_each(|rule| rule.entry(*option).or_insert(Map::new().into())[path] = path_rule.clone());
    }
    if rule.as_object().is_some_and(|options| options.len() == 1) { "json".into() } else { rule }
}
