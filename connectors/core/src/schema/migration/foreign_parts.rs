//! Finds what others have added to the target, and whether it would survive a migration.

use std::collections::HashSet;

use super::{FollowSchema, Migration, is_added_in_place};
use crate::schema::{Outline, Part};
use crate::{DefinitionKind, Dependency, Diagnostic};

impl Migration {
    /// The parts that others have added to one of the target's objects.
    fn foreign_parts<'a>(&self, actual: &'a Outline) -> impl Iterator<Item = &'a Part> {
        let entry = self.record.0.get(&actual.key);
        // An object that is adopted has no record, and all its parts are adopted with it.
        let made: Option<HashSet<String>> = entry
            .and_then(|entry| entry.made.as_ref())
            .map(|made| made.iter().map(|part| part.label.clone()).collect());
        let mut known: Vec<String> = entry.map(|entry| entry.foreign.clone()).unwrap_or_default();
        // Users index their replicas, and did so before there was a record.
        let indexes = actual.parts.iter().filter(|part| part.kind == DefinitionKind::Index);
        known.extend(
            indexes.filter(|_| entry.is_none() && self.follows == FollowSchema::Loaded).map(|part| part.label.clone()),
        );
        let is_replica = self.follows == FollowSchema::Loaded;
        let parts = actual.parts.iter().filter(move |part| !(is_replica && is_added_in_place(part)));
        parts.filter(move |part| made.as_ref().map_or(known.contains(&part.label), |made| !made.contains(&part.label)))
    }

    /// Like [`Self::foreign_parts`], without those that the source now has too.
    pub(super) fn extra_parts<'a>(&self, actual: &'a Outline) -> impl Iterator<Item = &'a Part> {
        let wanted = self.wanted.get(&actual.key);
        self.foreign_parts(actual).filter(move |part| wanted.and_then(|wanted| wanted.part(&part.label)).is_none())
    }

    /// The parts that others have added to a rebuilt object, and that the connector must add to the new one.
    pub fn parts_to_restore<'a>(&self, actual: &'a Outline) -> Vec<&'a Part> {
        let can_survive =
            |part: &&Part| self.rebuilt.contains(&actual.key) && self.obstacle_to_restoring(part).is_none();
        self.extra_parts(actual).filter(can_survive).collect()
    }

    pub(super) fn obstacle_to_restoring(&self, part: &Part) -> Option<String> {
        let is_lost = part.statements.is_empty().then(|| "it would be lost when its table is rebuilt".into());
        is_lost.or_else(|| self.unmet_need(part))
    }

    pub(super) fn unmet_need(&self, part: &Part) -> Option<String> {
        part.needs.iter().find_map(|Dependency { on, column, .. }| {
            let needed = self.actual.get(on).filter(|needed| self.removes(on) && !needed.is_container())?;
            let Some(wanted) = self.wanted.get(on) else {
                return Some(format!("it needs the {needed}, which the copy no longer has"));
            };
            let missing =
                column.as_ref().filter(|name| needed.kind == DefinitionKind::Table && !wanted.has_column(name))?;
            Some(format!("it needs {}.{missing}, which the copy no longer has", needed.name))
        })
    }

    /// Reports what others have made in the target, and that would not survive the migration.
    pub fn conflicts<'a>(&self, actual: impl Iterator<Item = &'a Outline>) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for outline in actual.filter(|_| self.removes_anything()) {
            let mut refuse = |part: &Part, obstacle: String, help: &str| {
                let message = format!("the target's {} is not from this flow, and {obstacle}", outline.describe(part));
                diagnostics.push(Diagnostic::error(message, help));
            };
            if !self.removes(&outline.key) {
                for (part, obstacle) in outline.parts.iter().filter_map(|part| Some((part, self.unmet_need(part)?))) {
                    refuse(
                        part,
                        obstacle,
                        "change it or drop it, or keep the target's schema with `follow_schema: false`",
                    );
                }
            } else if self.follows != FollowSchema::All {
                for part in self.extra_parts(outline) {
                    let is_dropped =
                        self.dropped.contains(&outline.key).then(|| format!("the source no longer has the {outline}"));
                    if let Some(obstacle) = is_dropped.or_else(|| self.obstacle_to_restoring(part)) {
                        refuse(
                            part,
                            obstacle,
                            "drop it, or set `follow_schema: true` to have it dropped, or `false` to keep the target's schema",
                        );
                    }
                }
            }
        }
        diagnostics
    }
}
