//! Describes a top-level schema object and its parts, in a form that can be compared and stored.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DefinitionKind, Dependency};

/// A table with its columns, indexes and triggers, or another top-level object such as a view or a type.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// Identifies the object in the target.
    pub key: String,
    pub kind: DefinitionKind,
    /// The name for messages.
    pub name: String,
    /// The id of the source's object that this one is made from.
    pub source_id: String,
    pub parts: Vec<Part>,
    /// Whether the target cannot replace the object by a new one.
    pub is_fixed: bool,
}

/// Targets store the first two fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    /// A name such as `column email`, which is unique within the object.
    pub label: String,
    pub digest: String,
    /// A digest that is equal in the source and in a faithful copy. It is `None` if the two cannot be compared.
    #[serde(skip)]
    pub likeness: Option<String>,
    #[serde(skip)]
    pub kind: DefinitionKind,
    /// The objects that the part refers to, by their keys.
    #[serde(skip)]
    pub needs: Vec<Dependency>,
    /// The statements that add the part to an existing object. Empty if it cannot be added that way.
    #[serde(skip)]
    pub statements: Vec<String>,
}

pub(super) fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].into()
}

impl Part {
    /// The label of the part that stands for all that the other parts do not cover.
    pub const DEFINITION: &str = "definition";

    pub fn new(label: impl Into<String>, text: &str) -> Self {
        Self { label: label.into(), digest: digest(text), ..Self::default() }
    }

    pub fn column(name: &str, text: &str) -> Self {
        Self::new(format!("column {name}"), text)
    }

    pub fn with_likeness(self, text: &str) -> Self {
        Self { likeness: Some(digest(text)), ..self }
    }

    /// Whether the part may change just because a column is added, as a whole CREATE TABLE statement does.
    pub(super) fn covers_columns(&self) -> bool {
        self.label == Self::DEFINITION && self.likeness.is_none()
    }

    pub fn column_name(&self) -> Option<&str> {
        self.label.strip_prefix("column ")
    }
}

impl Outline {
    pub fn part(&self, label: &str) -> Option<&Part> {
        self.parts.iter().find(|part| part.label == label)
    }

    /// Whether the object is dropped only if nothing uses it any more.
    pub(super) fn is_container(&self) -> bool {
        matches!(self.kind, DefinitionKind::Schema | DefinitionKind::Extension)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.column_name() == Some(name))
    }

    /// Adds a part. Parts that have the same label, such as constraints without names, become one.
    pub fn add(&mut self, part: Part) {
        match self.parts.iter_mut().find(|earlier| earlier.label == part.label) {
            Some(earlier) => {
                earlier.digest = digest(&format!("{}{}", earlier.digest, part.digest));
                earlier.likeness = None;
                earlier.needs.extend(part.needs);
                earlier.statements.extend(part.statements);
            }
            None => self.parts.push(part),
        }
    }

    /// Names one of the object's parts in a message.
    pub fn describe(&self, part: &Part) -> String {
        if part.label == Part::DEFINITION { self.to_string() } else { format!("{} of {}", part.label, self.name) }
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            DefinitionKind::Other | DefinitionKind::Cast => f.write_str(&self.name),
            kind => write!(f, "{kind} {}", self.name),
        }
    }
}

/// The labels of the parts in which two versions of an object differ.
#[derive(Default)]
pub(super) struct Differences {
    pub added: Vec<String>,
    pub dropped: Vec<String>,
    pub changed: Vec<String>,
}

impl Differences {
    pub fn between(old: &[Part], new: &[Part], is_same: impl Fn(&Part, &Part) -> bool) -> Self {
        let old_parts: HashMap<&String, &Part> = old.iter().map(|part| (&part.label, part)).collect();
        let new_labels: HashSet<&String> = new.iter().map(|part| &part.label).collect();
        let mut differences = Self::default();
        for part in new {
            match old_parts.get(&part.label) {
                None => differences.added.push(part.label.clone()),
                Some(earlier) if !is_same(earlier, part) => differences.changed.push(part.label.clone()),
                Some(_) => {}
            }
        }
        differences
            .dropped
            .extend(old.iter().map(|part| &part.label).filter(|label| !new_labels.contains(label)).cloned());
        // MySQL fires triggers in the order in which they were made.
        for kind in ["column", "trigger"] {
            let is_in_both = |label: &&String| {
                label.split(' ').next() == Some(kind) && new_labels.contains(label) && old_parts.contains_key(label)
            };
            if old
                .iter()
                .map(|part| &part.label)
                .filter(is_in_both)
                .ne(new.iter().map(|part| &part.label).filter(is_in_both))
            {
                differences.changed.push(format!("order of the {kind}s"));
            }
        }
        differences
    }

    pub fn of_digests(old: &[Part], new: &[Part]) -> Self {
        Self::between(old, new, |one, other| one.digest == other.digest)
    }

    pub fn labels(&self) -> impl Iterator<Item = &String> {
        self.added.iter().chain(&self.dropped).chain(&self.changed)
    }

    pub fn is_empty(&self) -> bool {
        self.labels().next().is_none()
    }

    /// A phrase for each difference. `words` say that a part was added, dropped and changed.
    pub fn phrases(&self, words: [&str; 3]) -> Vec<String> {
        // A table's whole definition changes with each of its columns.
        let is_informative = |label: &&String| *label != Part::DEFINITION || self.labels().count() == 1;
        let lists = [&self.added, &self.dropped, &self.changed].into_iter().zip(words);
        lists
            .flat_map(|(labels, word)| labels.iter().filter(is_informative).map(move |label| format!("{label} {word}")))
            .collect()
    }
}
