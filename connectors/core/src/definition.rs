//! Models a schema's objects, each with DDL in the SQL of its own system. Manifests store these types, so fields may
//! only be added.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Diagnostic, TableName};

/// The kind of a schema object. Objects are created in this order, as far as their dependencies allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKind {
    Schema,
    Extension,
    Collation,
    Type,
    Domain,
    TextSearchDictionary,
    TextSearchConfiguration,
    Function,
    Aggregate,
    Operator,
    Cast,
    Sequence,
    Table,
    Partition,
    /// The link between a sequence and the column that owns it.
    Ownership,
    Default,
    Identity,
    Check,
    PrimaryKey,
    UniqueConstraint,
    ExclusionConstraint,
    UniqueIndex,
    Index,
    ForeignKey,
    Statistics,
    View,
    MaterializedView,
    Trigger,
    Rule,
    Policy,
    /// A comment or an option, which is copied with its owner.
    Setting,
    RowSecurity,
    #[default]
    Other,
}

impl Definition {
    /// The condition of a CHECK constraint, in the SQL of its system.
    pub fn check_condition(&self) -> Option<&str> {
        match &self.portable {
            Some(PortableDefinition::Check(sql)) => Some(sql),
            _ => Some(self.statements.first()?.split_once(" CHECK ")?.1.trim_end_matches(" NO INHERIT")),
        }
    }

    /// Whether the object cannot be on a column that gets no values. Some of MySQL's indexes allow no NULL.
    pub fn needs_values(&self) -> bool {
        self.kind.constrains()
            || self.statements.iter().any(|sql| sql.starts_with("SPATIAL ") || sql.starts_with("VECTOR "))
    }
}

impl DefinitionKind {
    /// Whether this kind of object can reject rows.
    pub fn constrains(self) -> bool {
        (Self::Check..=Self::UniqueIndex).contains(&self) || self == Self::ForeignKey
    }

    pub fn is_routine(self) -> bool {
        matches!(self, Self::Function | Self::Aggregate)
    }

    pub fn is_index(self) -> bool {
        (Self::PrimaryKey..=Self::Index).contains(&self)
    }
}

impl fmt::Display for DefinitionKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::json!(self).as_str().unwrap_or_default().replace('_', " "))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub system: String,
    /// Identifies the object. The same object has the same id in every database of the system.
    pub id: String,
    pub kind: DefinitionKind,
    /// `None` if the name is not scoped to a schema, as for a trigger.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<String>,
    pub name: String,
    /// A second name that the object occupies in its schema, such as the multirange of a range type.
    #[serde(skip_serializing_if = "is_default")]
    pub other_name: Option<String>,
    /// The id of the table, view or other object that this object is part of.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// Whether the object has no owner but is copied only if another depends on it, like the sequence of a `serial`
    /// column.
    #[serde(skip_serializing_if = "is_default")]
    pub is_auxiliary: bool,
    /// The DDL statements. For a definition with a [`Shape`], these run after the table is created.
    pub statements: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Vec<Dependency>,
    /// The ids of the functions that the body appears to call. The object can be created without them.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub shape: Option<Shape>,
    #[serde(skip_serializing_if = "is_default")]
    pub portable: Option<PortableDefinition>,
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<SequencePosition>,
    /// Whether this is a constraint that the source's rows may violate.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unchecked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub needs_superuser: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_unpopulated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub roles: Vec<String>,
    /// Why the object cannot be copied.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependency {
    /// The id of the definition that is depended on.
    pub on: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<String>,
    /// Set if only this column of a table has the dependency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_column: Option<String>,
}

impl Dependency {
    pub fn on(id: &str) -> Self {
        Self { on: id.into(), column: None, for_column: None }
    }
}

/// The parts of a CREATE TABLE statement other than the column types.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    #[serde(skip_serializing_if = "is_default")]
    pub is_unlogged: bool,
    /// Whether the definition's statement, if it has one, creates the table exactly as it is in the source.
    #[serde(skip_serializing_if = "is_default")]
    pub is_verbatim: bool,
    pub members: Vec<Member>,
    /// The clauses after the columns.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: String,
    #[serde(skip_serializing_if = "is_default")]
    pub partition_key: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub is_inherited: bool,
    /// The clause that forbids NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub domain_forbids_null: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_virtual: bool,
    /// Everything after the column's name, for sources that print a column's definition in one piece.
    #[serde(skip_serializing_if = "is_default")]
    pub clause: Option<String>,
}

/// The part of a definition that can be recreated in another system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortableDefinition {
    /// The table's keys already describe the object fully.
    Key,
    /// Each column's name, and whether its order is descending.
    Index(Vec<(String, bool)>),
    /// A condition, which is copied only if it proves simple enough to translate.
    Check(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SequencePosition {
    pub value: i64,
    /// Whether the sequence has already returned `value`.
    pub is_used: bool,
    pub step: i64,
}

impl SequencePosition {
    /// Returns the value one step before the sequence's next value.
    pub fn last(self) -> i64 {
        if self.is_used { self.value } else { self.value.saturating_sub(self.step) }
    }
}

impl Definition {
    /// Returns the ids of the direct dependencies and of the owner.
    pub fn needed_ids(&self) -> impl Iterator<Item = &String> {
        self.needs.iter().map(|need| &need.on).chain(&self.owner)
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name =
            TableName { schema: self.schema.clone().filter(|schema| schema != "public"), name: self.name.clone() };
        let owner = self.owner.as_ref().filter(|_| self.schema.is_none()).and_then(|id| id.split_once(' '));
        match (self.kind, owner) {
            (DefinitionKind::Other | DefinitionKind::Cast, _) => f.write_str(&self.id),
            (kind, Some((_, owner))) => write!(f, "{kind} {name} of {}", owner.trim_start_matches("public.")),
            (kind, None) => write!(f, "{kind} {name}"),
        }
    }
}

/// A schema's definitions, sorted so that each follows its dependencies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Definition>", into = "Vec<Definition>")]
pub struct Definitions {
    all: Vec<Definition>,
    indexes: HashMap<String, usize>,
}

impl From<Vec<Definition>> for Definitions {
    fn from(mut all: Vec<Definition>) -> Self {
        all.sort_by(|one, other| (one.kind, &one.id).cmp(&(other.kind, &other.id)));
        let unordered = Self::indexed(all);
        let mut seen = vec![false; unordered.all.len()];
        let mut order = Vec::new();
        let mut pending: Vec<(usize, bool)> = (0..seen.len()).rev().map(|index| (index, false)).collect();
        while let Some((index, is_ready)) = pending.pop() {
            if is_ready {
                order.push(index);
            } else if !std::mem::replace(&mut seen[index], true) {
                pending.push((index, true));
                pending.extend(unordered.dependencies_of(index).map(|needed| (needed, false)));
            }
        }
        let mut all = unordered.all;
        Self::indexed(order.into_iter().map(|index| std::mem::take(&mut all[index])).collect())
    }
}

impl From<Definitions> for Vec<Definition> {
    fn from(definitions: Definitions) -> Self {
        definitions.all
    }
}

impl std::ops::Deref for Definitions {
    type Target = [Definition];

    fn deref(&self) -> &[Definition] {
        &self.all
    }
}

/// A definition that is not copied, and the reason, as a clause that follows "because".
pub type LeftOut = (Definition, String);

impl Definitions {
    fn indexed(all: Vec<Definition>) -> Self {
        Self { indexes: all.iter().map(|definition| definition.id.clone()).zip(0..).collect(), all }
    }

    pub fn index_of(&self, id: &str) -> Option<usize> {
        self.indexes.get(id).copied()
    }

    pub fn find(&self, id: &str) -> Option<&Definition> {
        self.index_of(id).map(|index| &self.all[index])
    }

    pub fn of_kind(&self, kind: DefinitionKind) -> impl Iterator<Item = &Definition> {
        self.all.iter().filter(move |definition| definition.kind == kind)
    }

    /// Modifies each definition. `change` must keep the id, and must not add dependencies.
    pub fn amend(&mut self, change: impl FnMut(&mut Definition)) {
        self.all.iter_mut().for_each(change);
    }

    /// Returns the indexes of a definition's direct dependencies and of its owner.
    pub fn dependencies_of(&self, index: usize) -> impl Iterator<Item = usize> {
        self.all[index].needed_ids().filter_map(|id| self.index_of(id))
    }

    /// Returns the id of the top-level object, such as a table, that `id` is part of, or else `id` itself.
    pub fn root<'a>(&'a self, id: &'a str) -> &'a str {
        let chain = std::iter::successors(Some(id), |id| self.find(id)?.owner.as_deref());
        chain.take(self.all.len() + 1).last().unwrap_or(id)
    }

    /// Marks the transitive dependencies of the definitions that are already marked.
    pub fn mark_dependencies(&self, marks: &mut [bool], may_add: impl Fn(usize) -> bool) {
        let mut pending: Vec<usize> = (0..marks.len()).filter(|&index| marks[index]).collect();
        while let Some(index) = pending.pop() {
            pending.extend(
                self.dependencies_of(index)
                    .filter(|&needed| may_add(needed) && !std::mem::replace(&mut marks[needed], true)),
            );
        }
    }

    /// Like [`Self::mark_dependencies`], but also marks the parts of each marked definition, and the functions that it calls.
    pub fn mark_dependencies_and_parts(&self, marks: &mut [bool], may_add: impl Fn(usize) -> bool) {
        loop {
            self.mark_dependencies(marks, &may_add);
            let has_marked_owner = |definition: &Definition| {
                definition.owner.iter().filter_map(|id| self.index_of(id)).any(|owner| marks[owner])
            };
            let called = (0..marks.len()).filter(|&index| marks[index]).flat_map(|index| &self.all[index].calls);
            let called = called.filter_map(|id| self.index_of(id)).filter(|&index| may_add(index));
            let parts = (0..marks.len()).filter(|&index| has_marked_owner(&self.all[index]));
            let parts: Vec<usize> = parts.chain(called).filter(|&index| !marks[index]).collect();
            if parts.is_empty() {
                return;
            }
            parts.into_iter().for_each(|index| marks[index] = true);
        }
    }

    /// Keeps the wanted definitions and their dependencies, and returns the others.
    pub fn keep(&mut self, is_wanted: impl Fn(&Self, &Definition) -> bool) -> Vec<Definition> {
        let mut marks: Vec<bool> = self.all.iter().map(|definition| is_wanted(self, definition)).collect();
        self.mark_dependencies_and_parts(&mut marks, |_| true);
        let (kept, others): (Vec<_>, Vec<_>) = self.all.drain(..).zip(marks).partition(|(_, is_kept)| *is_kept);
        *self = Self::indexed(kept.into_iter().map(|(definition, _)| definition).collect());
        others.into_iter().map(|(definition, _)| definition).collect()
    }

    /// Removes each definition for which `reason` returns one, and its dependants. A dependent table stays, and appears
    /// in [`Self::missing_dependencies`]. Returns the removed definitions to report, which omit the parts of a removed owner.
    pub fn leave_out(&mut self, reason: impl Fn(&Self, &Definition) -> Option<String>) -> Vec<LeftOut> {
        let mut reasons: Vec<Option<String>> = Vec::new();
        for (index, definition) in self.all.iter().enumerate() {
            let inherited = || {
                let mut needed = self.dependencies_of(index).filter(|_| definition.kind != DefinitionKind::Table);
                needed.find_map(|needed| reasons.get(needed)?.clone())
            };
            let removal_reason = reason(self, definition).or_else(inherited);
            reasons.push(removal_reason);
        }
        let mut kept = Vec::new();
        let mut left_out = Vec::new();
        for (definition, reason) in self.all.drain(..).zip(reasons) {
            match reason {
                Some(reason) => left_out.push((definition, reason)),
                None => kept.push(definition),
            }
        }
        *self = Self::indexed(kept);
        left_out.retain(|(definition, _)| definition.owner.iter().all(|owner| self.indexes.contains_key(owner)));
        left_out
    }

    /// Returns each table that has a missing dependency, with that dependency.
    pub fn missing_dependencies(&self) -> impl Iterator<Item = (&Definition, &Dependency)> {
        self.of_kind(DefinitionKind::Table)
            .flat_map(|table| table.needs.iter().map(move |need| (table, need)))
            .filter(|(_, need)| self.find(&need.on).is_none())
    }
}

/// Returns one warning for each distinct reason.
pub fn left_out_warnings(left_out: &[LeftOut]) -> Vec<Diagnostic> {
    let mut reasons = Vec::new();
    let mut names = HashMap::<&str, Vec<String>>::new();
    for (definition, reason) in left_out {
        if !matches!(definition.kind, DefinitionKind::Setting | DefinitionKind::Ownership) {
            reasons.extend((!names.contains_key(reason.as_str())).then_some(reason.as_str()));
            names.entry(reason).or_default().push(definition.to_string());
        }
    }
    let help =
        "create what the copy needs yourself, or in a run's `target.after`; `target.exclude` also accepts these names";
    let warn = |reason| Diagnostic::warning(format!("left out, because {reason}: {}", names[reason].join(", ")), help);
    reasons.into_iter().map(warn).collect()
}

/// The id of a table's definition.
pub fn table_id(table: &crate::TableName) -> String {
    format!("relation {table}")
}
