//! Works out what the record must say after a migration.

use std::collections::{HashMap, HashSet};

use super::Migration;
use crate::DefinitionKind;
use crate::schema::record::Entry;
use crate::schema::{Outline, Part, RecordUpdate};

impl Migration {
    /// Returns how the record changes. `created` has the keys of the objects that the run has created, and `after` what
    /// the target has now, if it has been read.
    pub fn record_update(&self, created: &HashSet<String>, after: Option<&[Outline]>) -> RecordUpdate {
        let mut update = RecordUpdate::default();
        let other_origins = self.other_origins();
        let after: Option<HashMap<&String, &Outline>> =
            after.map(|after| after.iter().map(|outline| (&outline.key, outline)).collect());
        update.deleted.extend(self.dropped.iter().cloned());
        for (key, wanted) in &self.wanted {
            let now = after.as_ref().and_then(|after| after.get(key));
            let foreign: Vec<&Part> =
                self.actual.get(key).map(|actual| self.extra_parts(actual).collect()).unwrap_or_default();
            let without_foreign = |now: &Outline| {
                now.parts.iter().filter(|part| foreign.iter().all(|other| other.label != part.label)).cloned().collect()
            };
            let made = now.copied().map(without_foreign);
            let entry = self.record.0.get(key);
            // No source may drop a function or a type that two of them bring.
            let is_shared = |entry: &Entry| {
                entry.origin.as_ref().map_or(!other_origins.is_empty(), |origin| other_origins.contains(origin))
            };
            let origin =
                self.origin.clone().filter(|_| wanted.kind == DefinitionKind::Table || !entry.is_some_and(is_shared));
            if created.contains(key) && (now.is_some() || after.is_none()) {
                let mut entry = Entry::new(origin, wanted.source_id.clone(), wanted.parts.clone(), made);
                entry.foreign.extend(foreign.iter().filter(|_| now.is_none()).map(|part| part.label.clone()));
                update.write(key, &entry);
            } else if let Some((entry, added)) = entry.zip(self.additions.get(key)) {
                update.write(key, &self.with_additions(entry, wanted, added, made));
            } else if let Some(entry) = entry
                .filter(|entry| entry.origin != origin || entry.made.is_none() || entry.source_id != wanted.source_id)
            {
                let made = entry.made.clone().or_else(|| self.actual.get(key).map(without_foreign));
                update.write(key, &Entry::new(origin, wanted.source_id.clone(), entry.wanted.clone(), made));
            }
        }
        update
    }

    fn with_additions(&self, entry: &Entry, wanted: &Outline, added: &[Part], now: Option<Vec<Part>>) -> Entry {
        let is_added = |part: &Part| added.iter().any(|other| other.label == part.label);
        let recorded = |part: &Part| entry.wanted.iter().find(|old| old.label == part.label).cloned();
        let kept = wanted.parts.iter().filter_map(|part| {
            if is_added(part) || part.covers_columns() { Some(part.clone()) } else { recorded(part) }
        });
        let parts = kept.chain(entry.wanted.iter().filter(|old| wanted.part(&old.label).is_none()).cloned()).collect();
        let before = self.actual.get(&wanted.key);
        let is_new = |part: &Part| is_added(part) || before.and_then(|before| before.part(&part.label)).is_none();
        let made = entry.made.as_ref().zip(now).map(|(made, now)| {
            let earlier = |part: Part| {
                if is_new(&part) { Some(part) } else { made.iter().find(|old| old.label == part.label).cloned() }
            };
            now.into_iter().filter_map(earlier).collect()
        });
        Entry::new(None, wanted.source_id.clone(), parts, made)
    }
}
