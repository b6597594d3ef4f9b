//! Checks the paths that have no rule, as a flow checks its unlisted columns.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::ArrayRef;

use super::path::{Pattern, Step, label};
use crate::discovery::{classify_path, generalised};
use crate::policy::Setup;
use crate::{ColumnSpec, MaskError, SensitiveData, TableSubject, ValueScreen};

/// The maximum number of paths that are cached as harmless. Further paths are classified again in every batch.
const MAX_PATHS: usize = 100_000;

/// A path that has no rule and must not be copied.
#[derive(Clone, Debug)]
pub struct UnlistedPath {
    pub path: String,
    /// Why the path seems personal. `None` if it is refused only because of `unlisted: fail`.
    pub sensitive_data: Option<SensitiveData>,
    pub column_spec: ColumnSpec,
    /// Whether the personal data is in the keys at this path, and not in their values.
    pub is_in_keys: bool,
}

/// The context for classifying a column's paths, in addition to their names and values.
#[derive(Clone, Default)]
pub struct PathContext {
    pub(crate) subject: TableSubject,
    /// The name of the column, followed by the name of the table.
    pub(crate) ancestors: Vec<String>,
    /// The paths that discovery has found harmless.
    pub(crate) harmless: Arc<[Pattern]>,
    /// The paths whose keys discovery has found to be data.
    pub(crate) data_keys: Arc<[Pattern]>,
    pub(crate) clears_all: bool,
}

impl PathContext {
    /// Allows every path. Use it for rows that are not written to any target.
    pub fn all() -> Self {
        Self { clears_all: true, ..Self::default() }
    }

    /// Refuses only what is clearly personal. Use it for a few rows of a table that has already been checked.
    pub fn of_checked_table() -> Self {
        Self { subject: TableSubject::Things, ..Self::default() }
    }
}

pub struct UnlistedPathCheck {
    requires_rules: bool,
    /// Whether each path starts with the row's key, as in a key-value table.
    is_keyed: bool,
    path_context: OnceLock<PathContext>,
    /// The screen of each path that was classified as harmless, keyed by the path's label.
    screens: Mutex<HashMap<String, Arc<ValueScreen>>>,
    key_screen: ValueScreen,
}

impl UnlistedPathCheck {
    /// Returns `None` under `unlisted: keep`.
    pub fn new(setup: &Setup) -> Option<Self> {
        let unlisted = setup.rule.text("unlisted");
        (unlisted != Some("keep")).then(|| Self {
            requires_rules: unlisted == Some("fail"),
            is_keyed: setup.rule.text("key_column").is_some(),
            path_context: OnceLock::new(),
            screens: Mutex::default(),
            key_screen: ValueScreen::default(),
        })
    }

    pub fn set_clearance(&self, path_context: PathContext) {
        let _ = self.path_context.set(path_context);
    }

    /// Returns the path with a wildcard in place of each key that may be data.
    fn generalised(&self, path: &[Step], path_context: &PathContext) -> Vec<Step> {
        let step =
            |depth: usize| match path_context.data_keys.iter().any(|pattern| pattern.matches_whole(&path[..=depth])) {
                true if !path_context.harmless.iter().any(|pattern| pattern.steps.starts_with(&path[..=depth])) => {
                    Step::AnyName
                }
                _ => generalised(&path[depth], self.is_keyed && depth == 0),
            };
        (0..path.len()).map(step).collect()
    }

    /// Classifies a path when it first appears, and screens every one of its values.
    pub fn check_values(&self, path: &[Step], column_spec: &ColumnSpec, values: &ArrayRef) -> Option<UnlistedPath> {
        let path_context = Some(self.path_context.get_or_init(PathContext::default))
            .filter(|path_context| !path_context.clears_all)?;
        let path = self.generalised(path, path_context);
        let label = label(&path);
        let screens = || self.screens.lock().unwrap_or_else(PoisonError::into_inner);
        let known = screens().get(&label).cloned();
        let sensitive_data = match known {
            Some(screen) => screen.check(values).map(|(_, sensitive_data)| sensitive_data),
            None => {
                let is_cleared = path_context.harmless.iter().any(|pattern| pattern.steps == path);
                let classified =
                    (!is_cleared).then(|| classify_path(path_context, &path, column_spec, values)).flatten();
                let screen = Arc::new(ValueScreen::default());
                let sensitive_data =
                    classified.or_else(|| screen.check(values).map(|(_, sensitive_data)| sensitive_data));
                if sensitive_data.is_none() && screens().len() < MAX_PATHS {
                    screens().insert(label.clone(), screen);
                }
                sensitive_data
            }
        };
        (sensitive_data.is_some() || self.requires_rules).then(|| UnlistedPath {
            path: label,
            sensitive_data,
            column_spec: column_spec.clone(),
            is_in_keys: false,
        })
    }

    /// Screens the keys of objects or maps. `parent` maps the index of a key to the path of its object or map.
    pub fn check_keys<'a>(&self, names: &ArrayRef, parent: impl Fn(usize) -> &'a [Step]) -> Option<UnlistedPath> {
        let path_context = Some(self.path_context.get_or_init(PathContext::default))
            .filter(|path_context| !path_context.clears_all)?;
        let (name, sensitive_data) = self.key_screen.check(names)?;
        let path = label(&[self.generalised(parent(name), path_context), vec![Step::AnyName]].concat());
        Some(UnlistedPath {
            path,
            sensitive_data: Some(sensitive_data),
            column_spec: ColumnSpec::text(),
            is_in_keys: true,
        })
    }
}

pub fn refuse(mut unlisted: Vec<UnlistedPath>) -> Result<(), MaskError> {
    let mut seen = HashSet::new();
    unlisted.retain(|found| seen.insert((found.path.clone(), found.is_in_keys)));
    if unlisted.is_empty() { Ok(()) } else { Err(MaskError::Unlisted(unlisted)) }
}
