//! Reads a format's definition: a regular expression, or a list of parts.

use regex_syntax::escape;
use serde_json::Value;

use super::Language;
use crate::RuleError;

const FORMS: &str = "write {regex: ...}, or a list of parts: text, {alphabet: ABC, length: 3}, \
                     {range: [1, 99], width: 2}, {words: [...]} or {regex: ...}";

/// Validates a format's definition.
pub fn check_format(definition: &Value) -> Result<(), RuleError> {
    compile(definition).map(drop)
}

pub(crate) fn compile(definition: &Value) -> Result<Language, RuleError> {
    let parts: Vec<String> = match definition.get("parts").unwrap_or(definition) {
        Value::String(regex) => vec![ascii_classes(regex)],
        Value::Array(parts) => parts.iter().map(pattern).collect::<Result<_, _>>()?,
        part => vec![pattern(part)?],
    };
    let language = Language::of(&parts.iter().map(|part| format!("(?:{part})")).collect::<String>())?;
    if parts.len() > 1 {
        let mut combinations = Some(1u128);
        for part in &parts {
            combinations =
                combinations.zip(Some(Language::of(part)?.size())).and_then(|(so_far, size)| so_far.checked_mul(size));
        }
        if combinations != Some(language.size()) {
            let message = "it is ambiguous: one value can be divided among its parts in two ways";
            return Err(RuleError::new(message, "give the parts fixed lengths, or put a separator between them"));
        }
    }
    // The empty string is never masked, so it does not count.
    if language.size() - u128::from(language.rank("", false).is_some()) < 2 {
        return Err(RuleError::new("it has fewer than two values, and so cannot mask", "widen it, or use `constant`"));
    }
    Ok(language)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Converts one part of a definition to a regular expression.
fn pattern(part: &Value) -> Result<String, RuleError> {
    let mut keys: Vec<&str> = part.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    let number = |value: &Value| text(value)?.parse::<u64>().ok();
    let pattern = || match keys[..] {
        [] => Some(escape(&text(part)?)),
        ["text"] => Some(escape(&text(&part["text"])?)),
        ["regex"] => Some(ascii_classes(&text(&part["regex"])?)),
        ["words"] => {
            let words = part["words"].as_array()?.iter().map(|word| Some(escape(&text(word)?)));
            let mut words: Vec<String> = words.collect::<Option<_>>()?;
            words.sort_unstable();
            Some(words.join("|"))
        }
        ["alphabet"] | ["alphabet", "length"] => {
            let lengths = match &part["length"] {
                Value::Null => "1".into(),
                Value::Array(bounds) if bounds.len() == 2 => format!("{},{}", number(&bounds[0])?, number(&bounds[1])?),
                length => number(length)?.to_string(),
            };
            Some(format!("{}{{{lengths}}}", class(&text(&part["alphabet"])?)))
        }
        ["range"] | ["range", "width"] => {
            let [low, high] = &part["range"].as_array()?[..] else { return None };
            let width = part.get("width").map_or(Some(1), number).filter(|width| *width <= 20)?;
            numbers(number(low)?, number(high)?, width as usize)
        }
        _ => None,
    };
    pattern().ok_or_else(|| RuleError::new("a part of it is not understood", FORMS))
}

/// Converts an alphabet to a character class. `A-Z` is a range, and a `-` at either end is a literal hyphen.
fn class(alphabet: &str) -> String {
    let last = alphabet.chars().count().saturating_sub(1);
    let characters = alphabet.chars().enumerate().map(|(at, character)| match character {
        '-' if at > 0 && at < last => "-".into(),
        _ => escape(&character.to_string()),
    });
    format!("[{}]", characters.collect::<String>())
}

/// Restricts `\d`, `\w` and `\s` to ASCII. Otherwise they match every script, and masked values could use any of them.
fn ascii_classes(regex: &str) -> String {
    let pieces = regex
        .split(r"\\")
        .map(|piece| piece.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]").replace(r"\s", "[ ]"));
    pieces.collect::<Vec<_>>().join(r"\\")
}

/// Builds a regular expression for the numbers from `low` to `high`, zero-padded to `width`. It consists of
/// alternatives such as `12[0-9]{3}`.
fn numbers(low: u64, high: u64, width: usize) -> Option<String> {
    let mut next = u128::from(low);
    let mut blocks = Vec::new();
    while next <= high.into() {
        let is_block = |free_digits: &u32| {
            next > 0 && next % 10u128.pow(*free_digits) == 0 && next + 10u128.pow(*free_digits) - 1 <= high.into()
        };
        let free_digits = (1..20).take_while(is_block).count();
        let digits = format!("{next:0width$}");
        blocks.push(format!("{}[0-9]{{{free_digits}}}", &digits[..digits.len() - free_digits]));
        next += 10u128.pow(free_digits as u32);
    }
    (low <= high).then(|| blocks.join("|"))
}
