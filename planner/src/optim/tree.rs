//! Reads Optim's JSON leniently, and builds Veilflow nodes that keep the positions of the Optim file.

use std::collections::HashSet;

use crate::document::{Node, Value};
use crate::finding::Placed;
use crate::{Findings, Place};

/// Converts to lower case, and keeps only letters and digits.
pub fn normalize(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Node {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries
            .iter()
            .find(|(entry_key, _)| normalize(&entry_key.value) == normalize(key))
            .map(|(_, node)| node)
            .filter(|node| !matches!(node.value, Value::Null))
    }

    pub(super) fn word(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(super) fn list(&self, key: &str) -> &[Node] {
        self.get(key).map(Node::items).unwrap_or_default()
    }

    pub(super) fn is_blank(&self) -> bool {
        match &self.value {
            Value::Text(text) => ["", "false", "{}"].contains(&text.to_lowercase().as_str()),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
            Value::Null | Value::Invalid => true,
        }
    }

    pub(super) fn required(&self, key: &str, findings: &mut Findings) -> Option<&str> {
        self.word(key).or_else(|| {
            findings.error(
                self.place,
                format!("this part of the Optim flow has no `{key}`"),
                "export the flow from Optim again",
            );
            None
        })
    }

    /// Returns the object under `key`, after checking its fields with [`Self::allow_only`].
    pub(super) fn section(&self, key: &str, allowed: &str, findings: &mut Findings) -> Option<&Node> {
        self.get(key).inspect(|section| section.allow_only(allowed, findings))
    }

    /// Refuses each non-blank field that is not in `known`, because ignoring a mask or a filter would leak data.
    pub(super) fn allow_only(&self, allowed: &str, findings: &mut Findings) {
        const METADATA_KEYS: &str =
            "id name description originalid uidata database schema schemaname tablename connectionprofile";
        let Value::Map(entries) = &self.value else {
            if !self.is_blank() {
                not_understood(self.place, "text or list in place of an object", findings);
            }
            return;
        };
        let mut seen = HashSet::new();
        for (key, node) in entries {
            let name = normalize(&key.value);
            let is_blank = node.is_blank();
            if !is_blank
                && !allowed.split(' ').chain(METADATA_KEYS.split(' ')).any(|allowed_key| normalize(allowed_key) == name)
            {
                not_understood(key.place, format_args!("field `{}`", key.value), findings);
            } else if !seen.insert(name) && !is_blank {
                not_understood(key.place, format_args!("second `{}`", key.value), findings);
            }
        }
    }
}

pub fn not_understood(place: Place, what: impl std::fmt::Display, findings: &mut Findings) {
    let help = "remove it from the Optim flow, run `veilflow import`, and add its equivalent to the imported flow";
    findings.error(place, format!("Optim's {what} is not understood"), help);
}

pub type Entries = Vec<(Placed<String>, Node)>;

pub fn text(place: Place, text: impl Into<String>) -> Node {
    Node { value: Value::Text(text.into()), place }
}

pub fn entry(key: impl Into<String>, node: Node) -> (Placed<String>, Node) {
    (Placed { value: key.into(), place: node.place }, node)
}

/// Builds a map, without the entries whose value is an empty list or map.
pub fn map(place: Place, entries: impl IntoIterator<Item = (Placed<String>, Node)>) -> Node {
    let is_empty = |node: &Node| {
        matches!(&node.value, Value::List(items) if items.is_empty())
            || matches!(&node.value, Value::Map(entries) if entries.is_empty())
    };
    Node { value: Value::Map(entries.into_iter().filter(|(_, node)| !is_empty(node)).collect()), place }
}

pub fn list(place: Place, items: Vec<Node>) -> Node {
    Node { value: Value::List(items), place }
}
