//! Checks the paths that have no rule, as a flow checks its unlisted columns.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::ArrayRef;

use super::path::{Pattern, Step, label};
use crate::discovery::{generalised, judge_path};
use crate::policy::Setup;
use crate::{MaskError, Screen, Sighting, Slot, Subject};

/// Paths remembered as judged. Any more are judged in every batch.
const MAX_PATHS: usize = 100_000;

/// A path with no rule that may not be copied.
#[derive(Clone, Debug)]
pub struct UnlistedPath {
    pub path: String,
    /// `None` under `unlisted: fail`.
    pub sighting: Option<Sighting>,
    pub slot: Slot,
    /// Whether it is the keys at this path, and not their values, that are personal.
    pub in_names: bool,
}

/// What a column's paths are judged by, beside their own names and values.
#[derive(Clone, Default)]
pub struct Clearance {
    pub(crate) subject: Subject,
    /// The names of the table and of the column.
    pub(crate) owners: Vec<String>,
    /// The paths that discovery has found harmless.
    pub(crate) harmless: Arc<[Pattern]>,
    /// The paths whose keys it has found to be data.
    pub(crate) data_keys: Arc<[Pattern]>,
    pub(crate) clears_all: bool,
}

impl Clearance {
    /// For rows that are written nowhere.
    pub fn all() -> Self {
        Self { clears_all: true, ..Self::default() }
    }

    /// For a few rows of a table that has been checked before: only what is plainly personal stops them.
    pub fn of_checked_table() -> Self {
        Self { subject: Subject::Things, ..Self::default() }
    }
}

pub struct Watch {
    demands_rules: bool,
    /// Whether a path starts with the key of its row.
    is_keyed: bool,
    clearance: OnceLock<Clearance>,
    /// By label, each path that has been judged harmless.
    screens: Mutex<HashMap<String, Arc<Screen>>>,
    names: Screen,
}

impl Watch {
    /// `None` under `unlisted: keep`.
    pub fn new(setup: &Setup) -> Option<Self> {
        let unlisted = setup.rule.text("unlisted");
        (unlisted != Some("keep")).then(|| Self {
            demands_rules: unlisted == Some("fail"),
            is_keyed: setup.rule.text("key_column").is_some(),
            clearance: OnceLock::new(),
            screens: Mutex::default(),
            names: Screen::default(),
        })
    }

    pub fn set_clearance(&self, clearance: Clearance) {
        let _ = self.clearance.set(clearance);
    }

    /// The path with a wildcard for each key that may be data.
    fn generalised(&self, path: &[Step], clearance: &Clearance) -> Vec<Step> {
        let step = |depth: usize| match clearance.data_keys.iter().any(|pattern| pattern.names(&path[..=depth])) {
            true if !clearance.harmless.iter().any(|pattern| pattern.steps.starts_with(&path[..=depth])) => {
                Step::AnyName
            }
            _ => generalised(&path[depth], self.is_keyed && depth == 0),
        };
        (0..path.len()).map(step).collect()
    }

    /// A path is judged when it is first met, and every one of its values is screened.
    pub fn values(&self, path: &[Step], slot: &Slot, values: &ArrayRef) -> Option<UnlistedPath> {
        let clearance = Some(self.clearance.get_or_init(Clearance::default)).filter(|given| !given.clears_all)?;
        let path = self.generalised(path, clearance);
        let label = label(&path);
        let screens = || self.screens.lock().unwrap_or_else(PoisonError::into_inner);
        let known = screens().get(&label).cloned();
        let sighting = match known {
            Some(screen) => screen.check(values).map(|(_, sighting)| sighting),
            None => {
                let is_cleared = clearance.harmless.iter().any(|pattern| pattern.steps == path);
                let judged = (!is_cleared).then(|| judge_path(clearance, &path, slot, values)).flatten();
                let screen = Arc::new(Screen::default());
                let sighting = judged.or_else(|| screen.check(values).map(|(_, sighting)| sighting));
                if sighting.is_none() && screens().len() < MAX_PATHS {
                    screens().insert(label.clone(), screen);
                }
                sighting
            }
        };
        (sighting.is_some() || self.demands_rules).then(|| UnlistedPath {
            path: label,
            sighting,
            slot: slot.clone(),
            in_names: false,
        })
    }

    /// Screens the keys of objects or maps. `parent` gives the path of the one that has a key.
    pub fn names<'a>(&self, names: &ArrayRef, parent: impl Fn(usize) -> &'a [Step]) -> Option<UnlistedPath> {
        let clearance = Some(self.clearance.get_or_init(Clearance::default)).filter(|given| !given.clears_all)?;
        let (name, sighting) = self.names.check(names)?;
        let path = label(&[self.generalised(parent(name), clearance), vec![Step::AnyName]].concat());
        Some(UnlistedPath { path, sighting: Some(sighting), slot: Slot::text(), in_names: true })
    }
}

pub fn refuse(mut unlisted: Vec<UnlistedPath>) -> Result<(), MaskError> {
    let mut seen = HashSet::new();
    unlisted.retain(|found| seen.insert((found.path.clone(), found.in_names)));
    if unlisted.is_empty() { Ok(()) } else { Err(MaskError::Unlisted(unlisted)) }
}
