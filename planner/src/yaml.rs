//! Writes values as YAML that parses back to the same values.

use serde_json::Value;

/// Quotes the text unless it is safe as a plain scalar. `${` is escaped, because it would start a variable.
pub fn scalar(text: &str) -> String {
    with_variables(&text.replace("${", "$${"))
}

pub fn with_variables(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "_/".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || "_./-".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.into() } else { Value::from(text).to_string() }
}

/// Formats a value on one line.
pub fn inline(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", join(items.iter().map(inline).collect())),
        Value::Object(entries) => {
            format!("{{{}}}", join(entries.iter().map(|(key, value)| line(key, value)).collect()))
        }
        other => other.to_string(),
    }
}

pub fn line(key: &str, value: &Value) -> String {
    format!("{}: {}", with_variables(key), inline(value))
}

/// Formats a whole flow in block style. Only the source and target URLs may contain variables.
pub fn document(flow: &Value) -> String {
    fn block(entries: &serde_json::Map<String, Value>, depth: usize, text: &mut String) {
        for (key, value) in entries {
            let indent = "  ".repeat(depth);
            text.extend([&indent, &with_variables(key), ":"]);
            match value {
                Value::String(url) if depth == 0 && key == "source" || key == "url" => {
                    *text += &format!(" {}\n", with_variables(url))
                }
                Value::Object(inner) if !inner.contains_key("policy") => {
                    text.push('\n');
                    block(inner, depth + 1, text);
                }
                Value::Array(items) if items.iter().all(Value::is_object) => {
                    text.push('\n');
                    for inner in items.iter().filter_map(Value::as_object) {
                        let dash = text.len() + indent.len() + 2;
                        block(inner, depth + 2, text);
                        text.replace_range(dash..=dash, "-");
                    }
                }
                _ => *text += &format!(" {}\n", inline(value)),
            }
        }
    }
    let mut text = String::new();
    flow.as_object().inspect(|entries| block(entries, 0, &mut text));
    text
}

/// Replaces line breaks and control characters, so that the text stays inside a `#` comment.
pub fn comment(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}
