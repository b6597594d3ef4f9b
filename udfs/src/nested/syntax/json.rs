//! JSON. Everything that is not replaced is preserved byte for byte, including order, spacing and long numbers.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{Event, Form, Token};

pub fn read<'a>(json: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
    serde_json::from_str::<&RawValue>(json).ok()?;
    let bytes = json.as_bytes();
    let mut start = 0;
    while start < bytes.len() {
        let end = token_end(bytes, start);
        let token = |text, form| Token { range: start..end, text, form };
        let source = &json[start..end];
        events.extend(match bytes[start] {
            b'{' => Some(Event::Object(start)),
            b'[' => Some(Event::Array(start)),
            b'}' | b']' => Some(Event::End(end)),
            b'"' if bytes[end..].trim_ascii_start().starts_with(b":") => {
                Some(Event::Name(token(unquoted(source), Form::String)))
            }
            b'"' => Some(Event::Scalar(token(unquoted(source), Form::String))),
            b'-' | b'0'..=b'9' => Some(Event::Scalar(token(source.into(), Form::Number))),
            b't' | b'f' => Some(Event::Scalar(token(source.into(), Form::Boolean))),
            b'n' => Some(Event::Null),
            _ => None,
        });
        start = end;
    }
    Some(())
}

/// Decodes a JSON string. A string with an unpaired surrogate cannot be decoded, so its source text is returned.
fn unquoted(token: &str) -> Cow<'_, str> {
    let inside = &token[1..token.len() - 1];
    if inside.contains('\\') {
        serde_json::from_str::<String>(token).map_or(inside.into(), Cow::Owned)
    } else {
        inside.into()
    }
}

/// Returns the end offset of the token at `start`. `json` must be valid JSON.
fn token_end(json: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    match json[start] {
        b'"' => {
            while json[at] != b'"' {
                at += if json[at] == b'\\' { 2 } else { 1 };
            }
            at + 1
        }
        b'-' | b'0'..=b'9' | b'a'..=b'z' => {
            at + json[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count()
        }
        _ => at,
    }
}

pub fn write(form: Form, masked: Option<&str>, json: &mut String) {
    match masked {
        None => json.push_str("null"),
        Some(text) if form != Form::String && is_bare(text) => json.push_str(text),
        Some(text) if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') => {
            json.push_str(&serde_json::Value::from(text).to_string())
        }
        Some(text) => json.extend(["\"", text, "\""]),
    }
}

/// Whether text is a JSON number or boolean.
pub fn is_bare(text: &str) -> bool {
    !text.starts_with(['"', '{', '[', 'n']) && serde_json::from_str::<&RawValue>(text).is_ok()
}
