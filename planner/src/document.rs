//! Parses YAML or JSON into a tree with source positions. Scalars keep their original text, so `007` is not 7.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};
use veilflow_connectors::Environment;

use crate::finding::{Placed, suggest};
use crate::{Findings, Place};

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Placed<String>, Node)>),
    /// A value whose error has already been reported.
    Invalid,
}

pub type Node = Placed<Value>;

const MAX_FLOW_BYTES: u64 = 8 << 20;

/// The definitions of custom formats, by name.
pub type Formats = BTreeMap<String, serde_json::Value>;

/// Reads a flow file, up to one byte past the size limit, which is enough to detect an oversized file.
pub fn read_file(path: &Path, findings: &mut Findings) -> Option<String> {
    let text = std::fs::File::open(path)
        .and_then(|file| std::io::read_to_string(std::io::Read::take(file, MAX_FLOW_BYTES + 1)));
    let help = "name a YAML or JSON file, saved as UTF-8";
    text.map_err(|cause| findings.error(None, format!("cannot read {}: {cause}", path.display()), help)).ok()
}

pub fn read_document(text: &str, findings: &mut Findings) -> Option<Node> {
    if text.len() as u64 > MAX_FLOW_BYTES {
        findings.error(None, "the flow is over 8 MiB", "use patterns such as `*.email` in place of lists of names");
        return None;
    }
    let text = text.trim_start_matches('\u{feff}');
    // A snippet of the file could show a password.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough
    };
    match serde_saphyr::from_str_with_options::<Spanned<RawValue>>(text, options) {
        Ok(raw) => Some(node(raw, text)),
        Err(error) => {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let help = if text.contains('\u{a0}') {
                "the file has no-break spaces, which YAML does not treat as spaces: replace them with plain spaces"
            } else {
                "check the indentation and the brackets; a name that starts with `*` needs quotes, \
                 as does `${NAME}` or `{run}` inside brackets"
            };
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            findings.error(error.location().map(place), format!("the flow is not valid YAML or JSON: {cause}"), help);
            None
        }
    }
}

fn place(location: Location) -> Place {
    Place { file: None, line: location.line().max(1), column: location.column().max(1) }
}

enum RawValue {
    Null,
    Text(String),
    /// A parsed number or boolean. Its original spelling must be recovered from the file.
    Typed(String),
    List(Vec<Spanned<RawValue>>),
    Map(Vec<(Spanned<String>, Spanned<RawValue>)>),
}

impl<'de> Deserialize<'de> for RawValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_typed {
    ($($method:ident($ty:ty)),*) => {
        $(fn $method<E>(self, value: $ty) -> Result<RawValue, E> {
            Ok(RawValue::Typed(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = RawValue;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    visit_typed!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn visit_unit<E>(self) -> Result<RawValue, E> {
        Ok(RawValue::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<RawValue, E> {
        Ok(RawValue::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<RawValue, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(RawValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<RawValue, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(RawValue::Map)
    }
}

fn node(raw: Spanned<RawValue>, text: &str) -> Node {
    let at = place(raw.referenced);
    let span = raw.defined.span();
    let value = match raw.value {
        RawValue::Null => Value::Null,
        RawValue::Text(text) => Value::Text(text),
        RawValue::Typed(parsed) => {
            let bytes = span
                .byte_offset()
                .zip(span.byte_len())
                .map(|(start, length)| start as usize..(start + length) as usize);
            let original = bytes.and_then(|bytes| text.get(bytes)).filter(|text| !text.contains(['*', '&', '{', ' ']));
            Value::Text(original.map_or(parsed, String::from))
        }
        RawValue::List(items) => Value::List(items.into_iter().map(|item| node(item, text)).collect()),
        RawValue::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                (Placed { place: place(key.referenced), value: key.value }, node(value, text))
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    Node { value, place: at }
}

/// Substitutes each `${NAME}`. `$${` is the escape for a literal `${`.
fn substitute(text: &str, place: Place, environment: &Environment, findings: &mut Findings) -> Option<String> {
    let mut output = String::new();
    let mut rest = text;
    let mut is_complete = true;
    while let Some((before, after)) = rest.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let value;
        (value, rest) = match after.split_once('}').filter(|(name, _)| is_name(name)) {
            _ if before.ends_with('$') => ("{", after),
            Some((name, after)) => {
                let value = environment.variable(name);
                if value.is_none() {
                    let help = match environment.directory {
                        Some(_) => {
                            "a flow on the server has no variables: write a connection's name, or the value".into()
                        }
                        None => format!("run `export {name}=...` first"),
                    };
                    findings.error(place, format!("the variable {name} is not set"), help);
                    is_complete = false;
                }
                (value.unwrap_or_default(), after)
            }
            None => {
                findings.error(place, "`${` does not start a variable here", "write ${NAME}, or $${ for a literal ${");
                return None;
            }
        };
        output.extend([before, value]);
    }
    is_complete.then(|| output + rest)
}

/// The entries of a map, whose keys have been checked.
#[derive(Default)]
pub struct Fields<'a>(&'a [(Placed<String>, Node)]);

impl<'a> Fields<'a> {
    fn entry(&self, key: &str) -> Option<&'a (Placed<String>, Node)> {
        self.0.iter().find(|(entry_key, _)| entry_key.value == key)
    }

    /// Returns `None` if the key is missing or has no value.
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entry(key).map(|(_, node)| node).filter(|node| !matches!(node.value, Value::Null))
    }

    /// The key's position, even if it has no value.
    pub fn place_of(&self, key: &str) -> Option<Place> {
        self.entry(key).map(|(entry_key, _)| entry_key.place)
    }

    pub fn items(&self, key: &str) -> &'a [Node] {
        self.get(key).map(Node::items).unwrap_or_default()
    }

    pub fn entries(&self, key: &str, findings: &mut Findings) -> &'a [(Placed<String>, Node)] {
        self.get(key).map(|node| node.entries(&format!("`{key}`"), findings)).unwrap_or_default()
    }

    pub fn choice(&self, key: &str, words: &[&'static str], findings: &mut Findings) -> Option<&'static str> {
        self.get(key)?.choice(&format!("`{key}`"), words, findings)
    }

    pub fn text(&self, key: &str, findings: &mut Findings) -> Option<Placed<String>> {
        self.get(key)?.text(&format!("`{key}`"), findings)
    }

    /// Reads an integer of at least `min`.
    pub fn count(&self, key: &str, min: u64, findings: &mut Findings) -> Option<u64> {
        let Placed { value, place } = self.text(key, findings)?;
        let count = value.replace('_', "").parse().ok().filter(|count| *count >= min);
        if count.is_none() {
            findings.error(
                place,
                format!("`{key}` must be a whole number of {min} or more"),
                "write a number such as 100",
            );
        }
        count
    }
}

/// These methods report a value of the wrong type as an error about `what`, and then ignore the value.
impl Node {
    pub fn set_file(&mut self, file: &'static str) {
        self.place.file = Some(file);
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.set_file(file)),
            Value::Map(entries) => {
                for (key, node) in entries {
                    key.place.file = Some(file);
                    node.set_file(file);
                }
            }
            Value::Text(_) | Value::Null | Value::Invalid => {}
        }
    }

    pub fn substitute_variables(&mut self, environment: &Environment, findings: &mut Findings) {
        match &mut self.value {
            Value::Text(text) => {
                self.value = substitute(text, self.place, environment, findings).map_or(Value::Invalid, Value::Text)
            }
            Value::List(items) => items.iter_mut().for_each(|item| item.substitute_variables(environment, findings)),
            Value::Map(entries) => {
                entries.iter_mut().for_each(|(_, node)| node.substitute_variables(environment, findings))
            }
            Value::Null | Value::Invalid => {}
        }
    }

    fn report_wrong_type(&self, what: &str, expected: &str, findings: &mut Findings) {
        if !matches!(self.value, Value::Invalid) {
            findings.error(self.place, format!("{what} must be {expected}"), format!("write {expected} here"));
        }
    }

    pub fn text(&self, what: &str, findings: &mut Findings) -> Option<Placed<String>> {
        match &self.value {
            Value::Text(text) => return Some(Placed { value: text.clone(), place: self.place }),
            _ => self.report_wrong_type(what, "text", findings),
        }
        None
    }

    /// Reads a value that must be one of `words`, ignoring case.
    pub fn choice(&self, what: &str, words: &[&'static str], findings: &mut Findings) -> Option<&'static str> {
        let text = self.text(what, findings)?.value;
        let matched = words.iter().find(|word| word.eq_ignore_ascii_case(&text)).copied();
        if matched.is_none() {
            let message = format!("{what} must be {}", words.join(" or "));
            findings.error(self.place, message, suggest(&text, words.iter().copied(), format!("write `{}`", words[0])));
        }
        matched
    }

    /// The items of a list. Any other value is treated as a list of one item.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self, what: &str, findings: &mut Findings) -> &[(Placed<String>, Node)] {
        match &self.value {
            Value::Map(entries) => return entries,
            _ => self.report_wrong_type(what, "a map of `key: value` lines", findings),
        }
        &[]
    }

    pub fn fields(&self, what: &str, allowed_keys: &[&str], findings: &mut Findings) -> Fields<'_> {
        let entries = self.entries(what, findings);
        for (key, _) in entries.iter().filter(|(key, _)| !allowed_keys.contains(&key.value.as_str())) {
            let help =
                suggest(&key.value, allowed_keys.iter().copied(), format!("its keys are {}", allowed_keys.join(", ")));
            // A URL written in place of a key may contain a password, so it is not shown.
            let shown = if key.value.contains(['/', '@']) { "like this".into() } else { format!("`{}`", key.value) };
            findings.error(key.place, format!("{what} has no key {shown}"), help);
        }
        Fields(entries)
    }

    /// `None` if the node contains an invalid value.
    pub fn json(&self) -> Option<serde_json::Value> {
        match &self.value {
            Value::Null => Some(serde_json::Value::Null),
            Value::Text(text) => Some(text.as_str().into()),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(entries) => entries.iter().map(|(key, node)| Some((key.value.clone(), node.json()?))).collect(),
            Value::Invalid => None,
        }
    }
}
