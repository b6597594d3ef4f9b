//! Relates the members of one object to each other.

use std::borrow::Cow;
use std::collections::HashMap;

use super::syntax::{Event, Form, Token};

/// The name and the value of a member whose value is a scalar.
type Member<'e, 'a> = (&'e Token<'a>, &'e Token<'a>);

/// Calls `visit` with the scalar members of each object, and with whether the object is an element of an array.
fn for_each_object<'e, 'a>(events: &'e [Event<'a>], mut visit: impl FnMut(&[Member<'e, 'a>], bool)) {
    let mut members = Vec::new();
    // For each open container, where its members start, and whether it is an array.
    let mut open = Vec::<(usize, bool)>::new();
    for (at, event) in events.iter().enumerate() {
        match (event, events.get(at + 1)) {
            (Event::Object(_) | Event::Array(_), _) => open.push((members.len(), matches!(event, Event::Array(_)))),
            (Event::Name(name), Some(Event::Scalar(value))) => members.push((name, value)),
            (Event::End(_), _) => {
                let (start, _) = open.pop().unwrap_or_default();
                visit(&members[start..], open.last().is_some_and(|(_, is_array)| *is_array));
                members.truncate(start);
            }
            _ => {}
        }
    }
}

/// Returns the value of the member `name` that stands beside each scalar, by the scalar's offset.
pub fn siblings<'a>(events: &[Event<'a>], name: &str) -> HashMap<usize, Cow<'a, str>> {
    let mut found = HashMap::new();
    for_each_object(events, |members, _| {
        if let Some((_, sibling)) = members.iter().find(|(member, _)| member.text == name) {
            // Only the start of a long value is needed to choose a mask, and each member gets a copy.
            let text: Cow<str> = sibling.text[..sibling.text.floor_char_boundary(1000)].to_owned().into();
            found.extend(members.iter().map(|(_, value)| (value.range.start, text.clone())));
        }
    });
    found
}

/// Finds the pairs in an array such as `[{"key": "gender", "value": "f"}]`. Returns the key of each, by the offset of the
/// name of its value. The key becomes the last step of the value's path, so that each key can have its own rule.
pub fn pair_keys<'a>(events: &[Event<'a>]) -> HashMap<usize, Cow<'a, str>> {
    /// The members that may hold a pair's key, best first.
    const KEYS: [&str; 8] = ["key", "field", "attribute", "property", "question", "name", "label", "type"];
    let is_value = |name: &Token| {
        matches!(
            &*name.text,
            "value" | "val" | "answer" | "old" | "new" | "old_value" | "new_value" | "oldValue" | "newValue"
        )
    };
    let mut found = HashMap::new();
    if events.iter().any(|event| matches!(event, Event::Name(name) if is_value(name))) {
        for_each_object(events, |members, is_element| {
            let key = KEYS.iter().find_map(|key| members.iter().find(|(name, _)| name.text == *key));
            if let Some((_, key)) =
                key.filter(|(_, key)| is_element && key.form == Form::String && key.text.len() <= 60)
            {
                let values = members.iter().filter(|(name, _)| is_value(name));
                found.extend(values.map(|(name, _)| (name.range.start, key.text.clone())));
            }
        });
    }
    found
}
