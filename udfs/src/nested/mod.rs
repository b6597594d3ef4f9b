//! Masks the parts of a value by path, both in text documents and in Arrow structs and maps.

pub(crate) mod document;
pub(crate) mod members;
pub(crate) mod path;
mod siblings;
pub(crate) mod syntax;
mod tree;
mod unlisted_paths;

use arrow::array::ArrayRef;
pub(crate) use document::DocumentKernel;
pub(crate) use members::MembersKernel;
use path::{Pattern, Step};
pub(crate) use unlisted_paths::UnlistedPathCheck;
pub use unlisted_paths::{PathContext, UnlistedPath};

use crate::{ColumnSpec, Rule, RuleError};

/// The values that a column has at one path.
pub(crate) struct PathValues {
    pub path: Vec<Step>,
    /// How often the path's last key occurred.
    pub count: usize,
    /// `None` if there are only objects, arrays and NULLs.
    pub scalars: Option<(ColumnSpec, ArrayRef)>,
}

/// The entries of a rule's `paths` or `keys` option.
#[derive(Default)]
pub(crate) struct PathRules(pub Vec<(Pattern, Rule)>);

impl PathRules {
    /// Removes `[*]` from the patterns. In structs and maps, a rule always covers every element of a list.
    pub fn through_lists(mut self) -> Self {
        self.0.iter_mut().for_each(|(pattern, _)| pattern.steps.retain(|step| *step != Step::AnyIndex));
        self
    }

    pub fn of(rule: &Rule, option: &str) -> Result<Self, RuleError> {
        let entries = rule.value(option).and_then(|paths| paths.as_object()).into_iter().flatten();
        let entry = |(path, rule): (&String, _)| {
            let help = "write names with dots between them, [*] for each element, * for any name, and ** for any depth";
            let pattern = Pattern::parse(path).ok_or_else(|| RuleError::new("it is not a path", help));
            pattern.and_then(|pattern| Ok((pattern, Rule::from_value(rule)?))).map_err(|refusal| refused(path, refusal))
        };
        entries.map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// Returns the index of the rule that covers a path. The pattern that matches deepest wins, and then the most
    /// specific one.
    pub fn covering_rule(&self, path: &[Step]) -> Option<usize> {
        let scores =
            self.0.iter().enumerate().filter_map(|(index, (pattern, _))| Some((pattern.match_score(path)?, index)));
        scores.max_by_key(|&(score, index)| (score, std::cmp::Reverse(index))).map(|(_, index)| index)
    }

    /// Like [`Self::covering_rule`], but only if the pattern matches the whole path.
    pub fn exact_rule(&self, path: &[Step]) -> Option<usize> {
        self.covering_rule(path).filter(|&index| self.0[index].0.matches_whole(path))
    }
}

fn refused(path: impl std::fmt::Display, refusal: RuleError) -> RuleError {
    refusal.within(format_args!("the path `{path}`")).at("paths")
}
