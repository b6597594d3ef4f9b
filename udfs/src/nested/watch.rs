//! Checks the paths that have no rule, as a flow checks its unlisted columns.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use arrow::array::ArrayRef;

use super::path::{Step, label};
use crate::policy::Setup;
use crate::{MaskError, Sighting, Slot, recognise, spot_check};

/// Paths remembered as judged. Any more are judged in every batch.
const MAX_PATHS: usize = 100_000;
const SPOT_CHECKS: usize = 8;

/// A path with no rule that may not be copied.
#[derive(Clone, Debug)]
pub struct UnlistedPath {
    pub path: String,
    /// `None` under `unlisted: fail`.
    pub sighting: Option<Sighting>,
    pub slot: Slot,
    /// Whether it is the names at this path, and not their values, that are personal.
    pub in_names: bool,
}

pub struct Watch {
    demands_rules: bool,
    /// Not by label: names as unlike as `due date` and `first name` share one.
    judged: Mutex<HashSet<Vec<Step>>>,
}

impl Watch {
    /// `None` under `unlisted: keep`.
    pub fn new(setup: &Setup) -> Option<Self> {
        let unlisted = setup.rule.text("unlisted");
        (unlisted != Some("keep")).then(|| Self { demands_rules: unlisted == Some("fail"), judged: Mutex::default() })
    }

    /// A path is judged in full when it is first met, and spot-checked from then on.
    pub fn values(&self, path: &[Step], slot: &Slot, values: &ArrayRef) -> Option<UnlistedPath> {
        let mut judged = self.judged.lock().unwrap_or_else(PoisonError::into_inner);
        let sighting = if judged.contains(path) {
            drop(judged);
            spot_check(values, SPOT_CHECKS)
        } else {
            let mut names = path
                .iter()
                .rev()
                .filter_map(|step| if let Step::Name(name) = step { Some(name.as_str()) } else { None })
                // Such as MongoDB's `$date`, which names a type and not what the value means.
                .filter(|name| !name.starts_with('$'));
            let (name, owner) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
            let sighting = recognise(owner, name, slot, values);
            if sighting.is_none() && judged.len() < MAX_PATHS {
                judged.insert(path.to_vec());
            }
            sighting
        };
        (sighting.is_some() || self.demands_rules).then(|| UnlistedPath {
            path: label(path),
            sighting,
            slot: slot.clone(),
            in_names: false,
        })
    }

    /// The names in an object, or the keys of a map, at `path`.
    pub fn names(&self, path: &[Step], names: &ArrayRef) -> Option<UnlistedPath> {
        let sighting = spot_check(names, SPOT_CHECKS * 8)?;
        Some(UnlistedPath { path: label(path), sighting: Some(sighting), slot: Slot::text(), in_names: true })
    }
}

pub fn refuse(mut unlisted: Vec<UnlistedPath>) -> Result<(), MaskError> {
    let mut seen = HashSet::new();
    unlisted.retain(|found| seen.insert(found.path.clone()));
    if unlisted.is_empty() { Ok(()) } else { Err(MaskError::Unlisted(unlisted)) }
}
