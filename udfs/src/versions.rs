//! Tracks which rules have changed their masked values between releases, so that a target never mixes old and new.

use crate::Rule;
use crate::custom::compile;

/// The version of this release's masked values. It increases with each release that changes any of them.
pub const MASK_VERSION: u32 = 2;

/// Each policy whose values have changed, with the version that last changed them.
const CHANGED: [(&str, u32); 6] =
    [("date_shift", 2), ("full_name", 2), ("hash", 2), ("noise", 2), ("phone", 2), ("text", 2)];

impl Rule {
    /// Returns the oldest mask version in which this rule gave the same values as it does now.
    pub fn version(&self) -> u32 {
        let expression = self.text("expression").unwrap_or_default().to_lowercase();
        let is_used = |name: &str| self.policy().name == name || expression.contains(&format!("mask_{name}"));
        let policy_versions = CHANGED.iter().filter(|(name, _)| is_used(name)).map(|(_, version)| *version);
        let language = self.value("format").and_then(|format| compile(format).ok());
        let two_value_version = language.filter(|language| language.size_without_empty() == 2).map(|_| 2);
        policy_versions
            .chain(two_value_version)
            .chain(self.nested_rules().map(|rule| rule.version()))
            .max()
            .unwrap_or(1)
    }
}
