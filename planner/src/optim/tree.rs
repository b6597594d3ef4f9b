//! Reads Optim's JSON leniently, and builds our own document with the places of theirs.

use std::collections::HashSet;

use crate::document::{Node, Value};
use crate::finding::Placed;
use crate::{Findings, Place};

/// In lower case, with nothing but letters and digits.
pub fn plain(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Node {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries
            .iter()
            .find(|(entry_key, _)| plain(&entry_key.value) == plain(key))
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
            Value::Null | Value::Faulty => true,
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

    /// Refuses each field that says something and is not among `known`: to skip a mask or a filter would leak data.
    pub(super) fn allow_only(&self, known: &str, findings: &mut Findings) {
        const LABELS: &str =
            "id name description originalid uidata database schema schemaname tablename connectionprofile";
        let Value::Map(entries) = &self.value else {
            if !self.is_blank() {
                not_understood(self.place, "text or list in place of an object", findings);
            }
            return;
        };
        let mut seen = HashSet::new();
        for (key, node) in entries {
            let name = plain(&key.value);
            let is_blank = node.is_blank();
            if !is_blank && !known.split(' ').chain(LABELS.split(' ')).any(|known_key| plain(known_key) == name) {
                not_understood(key.place, format_args!("field `{}`", key.value), findings);
            } else if !seen.insert(name) && !is_blank {
                not_understood(key.place, format_args!("second `{}`", key.value), findings);
            }
        }
    }
}

pub fn not_understood(place: Place, what: impl std::fmt::Display, findings: &mut Findings) {
    let help = "remove it from the Optim flow, run `veilflow import`, and write what it did into the result";
    findings.error(place, format!("Optim's {what} is not understood"), help);
}

pub type Entries = Vec<(Placed<String>, Node)>;

pub fn text(place: Place, text: impl Into<String>) -> Node {
    Node { value: Value::Text(text.into()), place }
}

pub fn entry(key: impl Into<String>, node: Node) -> (Placed<String>, Node) {
    (Placed { value: key.into(), place: node.place }, node)
}

/// Leaves out the entries that are an empty list or map.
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
