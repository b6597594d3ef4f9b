//! Decides which of the objects that Veilflow has made are dropped for good.

use std::collections::{HashMap, HashSet};

use super::{FollowSchema, Migration, SchemaChange, UNSEEN_ROUTINES, UNSEEN_TABLES};
use crate::schema::Outline;
use crate::schema::record::Entry;
use crate::{DefinitionKind, Diagnostic, Mode, TargetWork};

impl Migration {
    pub(super) fn recorded_tables(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.record
            .0
            .iter()
            .filter(|(key, _)| self.actual.get(*key).is_some_and(|actual| actual.kind == DefinitionKind::Table))
    }

    /// The origins of which this run's source has most tables.
    fn similar_origins(&self) -> HashSet<&String> {
        let mut balances: HashMap<&String, i64> = HashMap::new();
        for (key, origin) in self.recorded_tables().filter_map(|(key, entry)| Some((key, entry.origin.as_ref()?))) {
            *balances.entry(origin).or_default() += if self.wanted.contains_key(key) { 1 } else { -1 };
        }
        balances.into_iter().filter(|(_, balance)| *balance > 0).map(|(origin, _)| origin).collect()
    }

    /// The origins that stand for this run's source. A source that has moved, for example to another server, is known
    /// by its name and its tables.
    pub(super) fn origins(&self) -> HashSet<&String> {
        let name = |origin: &String| origin.rsplit(' ').next().map(String::from);
        let has_moved =
            |origin: &&String| self.follows == FollowSchema::All || name(origin) == self.origin.as_ref().and_then(name);
        self.similar_origins().into_iter().filter(has_moved).chain(&self.origin).collect()
    }

    /// The origins of the tables that other sources keep in the target.
    pub(super) fn other_origins(&self) -> HashSet<&String> {
        let origins = self.origins();
        let others = self.recorded_tables().filter(|(key, _)| !self.wanted.contains_key(*key));
        others.filter_map(|(_, entry)| entry.origin.as_ref()).filter(|origin| !origins.contains(origin)).collect()
    }

    /// An object that the source still has stays, even if this flow leaves it out, because another flow may copy it.
    pub(super) fn drop_vanished_objects(&mut self, work: &TargetWork) {
        let (origins, similar) = (self.origins(), self.similar_origins());
        let (mut vanished, mut doubtful) = (Vec::new(), Vec::new());
        let may_drop = |key: &String| {
            self.mode == Mode::Replace && (self.follows != FollowSchema::Loaded || self.is_followed(key))
        };
        for (key, entry) in self.record.0.iter().filter(|(key, _)| may_drop(key)) {
            let Some((origin, actual)) = entry.origin.as_ref().zip(self.actual.get(key)) else { continue };
            if self.wanted.contains_key(key) || work.source_ids.contains(&entry.source_id) {
                continue;
            }
            let unseen = if actual.kind.is_routine() { UNSEEN_ROUTINES } else { UNSEEN_TABLES };
            let (doubt, help) = match origins.contains(origin) {
                true if work.source_ids.contains(unseen) => (
                    "the source's user cannot see whether the source still has it",
                    "drop it there, or grant that user its rights on the whole database",
                ),
                true => {
                    vanished.push(actual.clone());
                    continue;
                }
                false if similar.contains(origin) => (
                    "it came from a source with another name, and this one lacks it",
                    "drop it there if the two sources are the same",
                ),
                false => continue,
            };
            doubtful.push(Diagnostic::warning(format!("the target's {actual} stays as it is: {doubt}"), help));
        }
        self.diagnostics.extend(doubtful);
        for outline in vanished {
            if self.is_followed(&outline.key) {
                self.drop(&outline);
            } else {
                self.list_unfollowed(&outline, vec!["the source no longer has it".into()]);
            }
        }
    }

    fn drop(&mut self, outline: &Outline) {
        self.changes.push(SchemaChange { action: "drop", object: outline.to_string(), reasons: Vec::new() });
        self.dropped.insert(outline.key.clone());
    }

    /// Drops the views that an earlier run made over this flow's tables alone, and that the flow now leaves out.
    pub(super) fn drop_abandoned_views(&mut self) {
        while self.mode == Mode::Replace {
            let origins = self.origins();
            let is_abandoned = |view: &&Outline| {
                let mut needs =
                    view.parts.iter().flat_map(|part| &part.needs).filter(|need| need.on != view.key).peekable();
                let origin = self.record.0.get(&view.key).and_then(|entry| entry.origin.as_ref());
                matches!(view.kind, DefinitionKind::View | DefinitionKind::MaterializedView)
                    && self.is_followed(&view.key)
                    && origin.is_some_and(|origin| origins.contains(origin))
                    && !(self.wanted.contains_key(&view.key) || self.removes(&view.key))
                    && needs.peek().is_some()
                    && (needs.all(|need| self.wanted.contains_key(&need.on) || self.removes(&need.on))
                        // A replica's load has only some of the flow's tables.
                        || self.follows == FollowSchema::Loaded && view.parts.iter().any(|part| self.unmet_need(part).is_some()))
            };
            let Some(view) = self.actual.values().find(is_abandoned).cloned() else { return };
            self.drop(&view);
        }
    }

    /// Drops the types that only the old versions of rebuilt tables use. A masked enum's labels are real values.
    pub(super) fn drop_unused_types(&mut self) {
        let needs_of = |is_removed: bool| -> HashSet<&String> {
            let objects = self.actual.values().filter(|actual| self.removes(&actual.key) == is_removed);
            objects.flat_map(|actual| &actual.parts).flat_map(|part| &part.needs).map(|need| &need.on).collect()
        };
        let is_unused = |actual: &&Outline| {
            actual.kind == DefinitionKind::Type
                && self.is_followed(&actual.key)
                && !self.wanted.contains_key(&actual.key)
                && !self.removes(&actual.key)
        };
        let unused: Vec<Outline> = needs_of(true)
            .difference(&needs_of(false))
            .filter_map(|key| self.actual.get(*key))
            .filter(is_unused)
            .cloned()
            .collect();
        unused.iter().for_each(|outline| self.drop(outline));
    }
}
