//! Decides how a run changes the schema of a target that already has objects.

mod foreign_parts;
mod recording;
mod removals;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::outline::{Differences, digest};
use super::record::Entry;
use super::{Outline, Part, Record};
use crate::{DefinitionKind, Diagnostic, Load, Mode, TargetWork};

/// Which of a target's objects follow the source's schema.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FollowSchema {
    /// Those that Veilflow is recorded to have made.
    #[default]
    Recorded,
    /// Also any other object that has the name of one of the source's.
    All,
    /// Like `All`, for a replica, which loads a few tables at a time and itself drops the tables that are gone.
    Loaded,
    Never,
}

/// A change to one object in a target.
#[derive(Clone, Debug, Serialize)]
pub struct SchemaChange {
    /// `add`, `drop`, `rebuild` or `alter`.
    pub action: &'static str,
    pub object: String,
    pub reasons: Vec<String>,
}

impl fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let colon = if self.reasons.is_empty() { "" } else { ": " };
        write!(f, "{} {}{colon}{}", self.action, self.object, self.reasons.join(", "))
    }
}

#[derive(Clone, Default)]
pub struct Migration {
    /// The keys of the objects that are replaced by new ones.
    pub rebuilt: BTreeSet<String>,
    pub dropped: BTreeSet<String>,
    /// The parts to add to existing objects, by key.
    pub additions: BTreeMap<String, Vec<Part>>,
    pub changes: Vec<SchemaChange>,
    pub diagnostics: Vec<Diagnostic>,
    wanted: BTreeMap<String, Outline>,
    /// The objects that the target had when the run was planned.
    actual: BTreeMap<String, Outline>,
    record: Record,
    follows: FollowSchema,
    mode: Mode,
    origin: Option<String>,
}

/// Identifies the source that a run loads its tables from, by a digest of the database and one of its name. `None` if
/// the run adds rows to them.
pub fn origin(work: &TargetWork) -> Option<String> {
    let digest_of = |source: &String| digest(&serde_json::json!([source, work.options.schema]).to_string());
    (!work.options.mode.adds()).then(|| format!("{} {}", digest_of(&work.source_lineage), digest_of(&work.source_name)))
}

/// The ids of the definitions that stand for the tables and views, and for the routines, that a source's user may be
/// unable to see.
pub const UNSEEN_TABLES: &str = "other tables";
pub const UNSEEN_ROUTINES: &str = "routines";

const SOURCE_CHANGES: [&str; 3] = ["is new", "is gone", "has changed"];

/// Whether a replica may have added this part to a table without a load, which the record does not show.
fn is_added_in_place(part: &Part) -> bool {
    part.column_name().is_some() || part.kind == DefinitionKind::Default
}

impl Migration {
    /// `wanted` has what a first run would make, and `actual` what the target has.
    pub fn plan(work: &TargetWork, wanted: Vec<Outline>, actual: Vec<Outline>, record: Record) -> Self {
        let by_key =
            |outlines: Vec<Outline>| outlines.into_iter().map(|outline| (outline.key.clone(), outline)).collect();
        let mut migration = Self {
            wanted: by_key(wanted),
            actual: by_key(actual),
            record,
            follows: work.options.follow_schema,
            mode: work.options.mode,
            origin: origin(work),
            ..Self::default()
        };
        migration.compare_objects();
        migration.drop_vanished_objects(work);
        migration.drop_abandoned_views();
        migration.rebuild_dependents();
        while migration.rebuild_prerequisite(work) {
            migration.rebuild_dependents();
        }
        migration.drop_unused_types();
        migration.list_earlier_names();
        migration.list_new_objects();
        let conflicts = migration.conflicts(migration.actual.values());
        migration.diagnostics.extend(conflicts);
        migration
    }

    /// The migration of a target that does not follow the source's schema, and keeps no record.
    pub fn none() -> Self {
        Self::default()
    }

    /// Whether the record needs a look at the target once these objects have been created.
    pub fn alters_target(&self, created: &HashSet<String>) -> bool {
        !(self.wanted.is_empty() || created.is_empty() && self.additions.is_empty())
    }

    /// Whether the target's object with this key is dropped, for good or to be rebuilt.
    pub fn removes(&self, key: &str) -> bool {
        self.rebuilt.contains(key) || self.dropped.contains(key)
    }

    pub fn removes_anything(&self) -> bool {
        !(self.rebuilt.is_empty() && self.dropped.is_empty())
    }

    /// The target's objects that are removed.
    pub fn removed(&self) -> impl Iterator<Item = &Outline> {
        self.actual.values().filter(|outline| self.removes(&outline.key))
    }

    /// The keys of the objects that the run makes, if it makes all that the target lacks.
    pub fn keys_to_make(&self) -> HashSet<String> {
        self.wanted
            .keys()
            .filter(|key| self.rebuilt.contains(*key) || !self.actual.contains_key(*key))
            .cloned()
            .collect()
    }

    /// The key of the dropped object that a new one succeeds: a routine with the same name and other arguments, or a
    /// renamed table, which keeps its columns and the names of its keys and indexes.
    pub fn predecessor(&self, key: &str) -> Option<&String> {
        let new = self.wanted.get(key).filter(|_| !self.actual.contains_key(key))?;
        let precedes = |old: &Outline| match new.kind {
            DefinitionKind::Table => {
                old.parts.iter().filter_map(Part::column_name).eq(new.parts.iter().filter_map(Part::column_name))
                    && old.parts.iter().any(|part| part.kind.is_index() && new.part(&part.label).is_some())
            }
            kind => kind.is_routine() && old.kind == kind && old.name == new.name,
        };
        self.dropped.iter().find(|old| precedes(&self.actual[*old]))
    }

    fn is_followed(&self, key: &str) -> bool {
        match self.follows {
            FollowSchema::Recorded => self.record.0.contains_key(key),
            FollowSchema::All => self.record.0.contains_key(key) || self.wanted.contains_key(key),
            FollowSchema::Loaded => {
                let holds_no_rows = |actual: &Outline| match actual.kind {
                    DefinitionKind::View | DefinitionKind::MaterializedView => true,
                    DefinitionKind::Type | DefinitionKind::Domain => !self.is_held_by_others(key),
                    kind => kind.is_routine(),
                };
                let is_recorded = self.record.0.contains_key(key);
                match (self.wanted.get(key), self.actual.get(key)) {
                    // The replicator answers for its tables, which an earlier release made with no record.
                    (Some(wanted), Some(actual)) if !is_recorded => {
                        wanted.kind == actual.kind
                            && matches!(
                                actual.kind,
                                DefinitionKind::Table | DefinitionKind::Type | DefinitionKind::Domain
                            )
                    }
                    (Some(_), _) => true,
                    (None, actual) => is_recorded && actual.is_some_and(holds_no_rows),
                }
            }
            FollowSchema::Never => false,
        }
    }

    fn compare_objects(&mut self) {
        let wanted_objects = self.wanted.clone();
        for wanted in wanted_objects.values() {
            let Some(actual) = self.actual.get(&wanted.key) else { continue };
            let entry = self.record.0.get(&wanted.key);
            let mut differences = match entry {
                Some(entry) => Differences::of_digests(&entry.wanted, &wanted.parts),
                None => self.compare_unrecorded(wanted, actual),
            };
            let drift = entry.map(|entry| self.drift(entry, actual)).unwrap_or_default();
            let extra_parts: Vec<&Part> = match self.follows {
                FollowSchema::Loaded => actual.parts.iter().filter(|part| wanted.part(&part.label).is_none()).collect(),
                _ => self.extra_parts(actual).collect(),
            };
            let extra_columns = extra_parts.into_iter().filter(|part| {
                part.column_name().is_some() || self.follows == FollowSchema::Loaded && is_added_in_place(part)
            });
            let extra_columns: Vec<String> =
                extra_columns.map(|part| format!("{} is only in the target", part.label)).collect();
            let is_followed = self.is_followed(&wanted.key);
            let is_addable = |label: &String| {
                let is_extended = |part: &Part| part.kind == DefinitionKind::Type || part.label == Part::DEFINITION;
                wanted.part(label).is_some_and(|part| {
                    !part.statements.is_empty() && (actual.part(label).is_none() || is_extended(part))
                })
            };
            let stays_in_place = wanted.is_fixed
                || !differences.is_empty()
                    && differences.labels().all(is_addable)
                    && self.is_held_by_others(&wanted.key);
            if is_followed && self.mode == Mode::Replace && !stays_in_place {
                let mut reasons = [differences.phrases(SOURCE_CHANGES), drift].concat();
                // A replica's type may be in use by a table that is not being loaded.
                let is_adopted =
                    entry.is_none() && (self.follows != FollowSchema::Loaded || wanted.kind == DefinitionKind::Table);
                reasons.extend(is_adopted.then(|| "it is adopted".into()));
                if matches!(self.follows, FollowSchema::All | FollowSchema::Loaded) {
                    reasons.extend(extra_columns.iter().cloned());
                }
                if reasons.is_empty() {
                    self.list_unfollowed(wanted, extra_columns);
                } else {
                    self.rebuild(wanted, reasons);
                }
                continue;
            }
            if is_followed && self.mode != Mode::Create {
                let added = differences.added.extract_if(.., |label| is_addable(label)).collect();
                let changed = differences.changed.extract_if(.., |label| is_addable(label)).collect();
                let applied = Differences { added, changed, dropped: Vec::new() };
                if !applied.is_empty() {
                    differences.changed.retain(|label| !wanted.part(label).is_some_and(Part::covers_columns));
                    let parts = wanted.parts.iter().filter(|part| applied.labels().any(|label| *label == part.label));
                    self.additions.insert(wanted.key.clone(), parts.cloned().collect());
                    self.changes.push(SchemaChange {
                        action: "alter",
                        object: wanted.to_string(),
                        reasons: applied.phrases(SOURCE_CHANGES),
                    });
                }
            }
            let phrases = differences.phrases(["is only in the source", "is only in the target", "differs"]);
            self.list_unfollowed(wanted, [phrases, drift].concat());
        }
    }

    /// Compares the two definitions directly. Between systems, only the names of the columns can be compared.
    fn compare_unrecorded(&self, wanted: &Outline, actual: &Outline) -> Differences {
        let is_same = |one: &Part, other: &Part| {
            one.likeness.as_ref().zip(other.likeness.as_ref()).is_none_or(|(one, other)| one == other)
        };
        let mut differences = Differences::between(&actual.parts, &wanted.parts, is_same);
        let is_same_system = wanted.parts.iter().any(|part| part.column_name().is_some() && part.likeness.is_some());
        let is_telling =
            |part: &Part| part.kind != DefinitionKind::Setting && (is_same_system || part.column_name().is_some());
        differences.added.retain(|label| wanted.part(label).is_some_and(is_telling));
        // Indexes that only the target has change no result, and the adding modes expect a target with more in it.
        differences.dropped.retain(|label| {
            actual
                .part(label)
                .is_some_and(|part| is_telling(part) && part.kind != DefinitionKind::Index && !self.mode.adds())
        });
        differences.changed.retain(|label| wanted.part(label).is_some_and(|part| part.kind != DefinitionKind::Setting));
        differences
    }

    /// Describes what others have done to the parts that Veilflow made.
    fn drift(&self, entry: &Entry, actual: &Outline) -> Vec<String> {
        let Some(made) = &entry.made else { return Vec::new() };
        // A part has no digest if it was made after the record was written.
        let is_same = |made: &Part, now: &Part| made.digest.is_empty() || made.digest == now.digest;
        let differences = Differences { added: Vec::new(), ..Differences::between(made, &actual.parts, is_same) };
        differences.phrases(["", "was dropped in the target", "was changed in the target"])
    }

    /// Whether a table that is not followed has a column of this type, or inherits from this table.
    fn is_held_by_others(&self, key: &str) -> bool {
        let mut tables = self.actual.values().filter(|outline| outline.kind == DefinitionKind::Table);
        tables.any(|table| {
            let mut needs = table.part(Part::DEFINITION).into_iter().flat_map(|part| &part.needs);
            needs.any(|need| need.on == key) && !(self.is_followed(&table.key) && self.wanted.contains_key(&table.key))
        })
    }

    fn list_unfollowed(&mut self, wanted: &Outline, differences: Vec<String>) {
        if differences.is_empty() {
            return;
        }
        let help = match self.follows {
            _ if wanted.is_fixed => "change it in the target, or drop it there",
            FollowSchema::Loaded => "drop it in the target, so that the replica can make the source's",
            FollowSchema::Never => "`follow_schema: false` keeps it as it is",
            _ if self.mode != Mode::Replace => "only mode `replace` follows such a difference",
            _ => "set `follow_schema: true` on the target, to make it like the source's",
        };
        let message = format!("the target's {wanted} stays as it is: {}", differences.join(", "));
        self.diagnostics.push(Diagnostic::warning(message, help));
    }

    fn rebuild(&mut self, wanted: &Outline, reasons: Vec<String>) {
        self.rebuilt.insert(wanted.key.clone());
        self.changes.push(SchemaChange { action: "rebuild", object: wanted.to_string(), reasons });
    }

    /// Warns of the copies that an earlier run made under other names. Another flow may still refresh them.
    fn list_earlier_names(&mut self) {
        let origins = self.origins();
        let new = self.wanted.values().filter(|wanted| !self.actual.contains_key(&wanted.key));
        let new: HashMap<&String, &Outline> = new.map(|wanted| (&wanted.source_id, wanted)).collect();
        let warning = |(key, entry): (&String, &Entry)| {
            let successor =
                new.get(&entry.source_id).filter(|_| entry.origin.iter().any(|origin| origins.contains(origin)))?;
            let message =
                format!("the target's {} stays as it is: it is an earlier copy of the {successor}", self.actual[key]);
            Some(Diagnostic::warning(message, "drop it there, unless another flow refreshes it"))
        };
        let earlier = self.recorded_tables().filter(|(key, _)| !self.wanted.contains_key(*key) && !self.removes(key));
        let warnings: Vec<Diagnostic> = earlier.filter_map(warning).collect();
        self.diagnostics.extend(warnings);
    }

    /// A foreign key can be dropped and added again by itself, so it forces no rebuild.
    fn rebuild_dependents(&mut self) {
        while self.removes_anything() {
            let removed_need = |wanted: &Outline| {
                let actual = self.actual.get(&wanted.key)?;
                let parts =
                    wanted.parts.iter().chain(actual.parts.iter().filter(|part| wanted.part(&part.label).is_some()));
                let mut needs =
                    parts.filter(|part| part.kind != DefinitionKind::ForeignKey).flat_map(|part| &part.needs);
                needs.find_map(|need| self.actual.get(&need.on).filter(|_| self.removes(&need.on)))
            };
            let candidates = self
                .wanted
                .values()
                .filter(|wanted| !wanted.is_fixed && !self.removes(&wanted.key) && self.is_followed(&wanted.key));
            let dependents: Vec<(Outline, String)> = candidates
                .filter_map(|wanted| Some((removed_need(wanted)?, wanted)))
                .map(|(needed, wanted)| (wanted.clone(), format!("it depends on the {needed}")))
                .collect();
            if dependents.is_empty() {
                return;
            }
            for (wanted, reason) in dependents {
                self.additions.remove(&wanted.key);
                self.rebuild(&wanted, vec![reason]);
            }
        }
    }

    /// Rebuilds an unchanged table that another object can only be made together with: the parent of a table, or a table
    /// whose columns the flow renames, since a definition uses the source's names. Returns whether there was one.
    fn rebuild_prerequisite(&mut self, work: &TargetWork) -> bool {
        let has_new_names = |load: &&Load| load.table.columns.iter().any(|column| column.renamed_from.is_some());
        let renamed: HashSet<&String> = work.loads.iter().filter(has_new_names).map(|load| &load.source_id).collect();
        let may_rebuild = |key: &String| {
            let is_kept = self.mode == Mode::Replace && self.is_followed(key) && !self.removes(key);
            is_kept
                && self.actual.get(key).is_some_and(|actual| self.can_restore_parts(actual))
                && !self.is_held_by_others(key)
        };
        let made = self
            .wanted
            .values()
            .filter(|object| self.rebuilt.contains(&object.key) || !self.actual.contains_key(&object.key));
        let found = made.filter_map(|object| Some((object, object.part(Part::DEFINITION)?))).find_map(
            |(object, definition)| {
                let mut needed = definition.needs.iter().filter_map(|need| self.wanted.get(&need.on));
                let table = needed.find(|table| {
                    table.kind == DefinitionKind::Table
                        && (object.kind == DefinitionKind::Table || renamed.contains(&table.source_id))
                        && may_rebuild(&table.key)
                })?;
                Some((table.clone(), format!("the {object} must be made together with it")))
            },
        );
        let Some((table, reason)) = found else { return false };
        self.additions.remove(&table.key);
        self.rebuild(&table, vec![reason]);
        true
    }

    fn can_restore_parts(&self, actual: &Outline) -> bool {
        self.extra_parts(actual).all(|part| self.obstacle_to_restoring(part).is_none())
    }

    /// Rebuilds the followed tables that have not changed too, for a system that can swap tables in one step but cannot
    /// change a schema and rows in one transaction.
    pub fn rebuild_all_tables(&mut self) {
        let tables =
            self.wanted.values().filter(|wanted| wanted.kind == DefinitionKind::Table && self.is_followed(&wanted.key));
        let keys: Vec<String> = tables
            .filter_map(|wanted| self.actual.get(&wanted.key))
            .filter(|actual| self.can_restore_parts(actual))
            .map(|actual| actual.key.clone())
            .collect();
        self.rebuilt.extend(keys);
    }

    /// On a first run everything is new, which needs no list.
    fn list_new_objects(&mut self) {
        let is_table = |outline: &Outline| outline.kind == DefinitionKind::Table;
        if self.dropped.is_empty()
            && !self.wanted.values().any(|wanted| is_table(wanted) && self.actual.contains_key(&wanted.key))
        {
            return;
        }
        let new = self
            .wanted
            .values()
            .filter(|wanted| !self.actual.contains_key(&wanted.key) && (is_table(wanted) || !self.mode.adds()));
        self.changes.extend(new.map(|wanted| SchemaChange {
            action: "add",
            object: wanted.to_string(),
            reasons: Vec::new(),
        }));
    }
}
