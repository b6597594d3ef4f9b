//! The descriptor of a policy, and the kernel that it builds.

use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::Serialize;

use crate::cipher::{Direction, Entropy, Numerals, Permutation, Point, Prf};
use crate::key::{Key, Subkey};
use crate::nested::UnlistedPathCheck;
use crate::{ColumnSpec, Kind, Mask, MaskError, Rule, RuleError};

/// The descriptor of a policy. Validation, SQL functions and documentation are all generated from it.
#[derive(Serialize)]
pub struct Policy {
    pub name: &'static str,
    pub summary: &'static str,
    /// The kinds of column that the policy can mask. An empty list means every kind.
    pub kinds: &'static [Kind],
    /// Whether different values stay different, under the default options.
    pub one_to_one: bool,
    #[serde(skip)]
    pub traits: &'static [PolicyTrait],
    pub options: &'static [PolicyOption],
    pub example: Example,
    #[serde(skip)]
    pub(crate) build: fn(&Setup) -> Result<Box<dyn Kernel>, RuleError>,
}

/// An example input for the policy, and the options (as JSON) to mask it with.
#[derive(Serialize)]
pub struct Example {
    pub value: &'static str,
    pub options: &'static str,
}

impl Example {
    /// An example with no value, for a policy that cannot work on a single value.
    pub(crate) const RULE_ONLY: Self = Self::of("");

    pub(crate) const fn of(value: &'static str) -> Self {
        Self { value, options: "{}" }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct PolicyOption {
    pub name: &'static str,
    pub accepts: Accepts,
    pub summary: &'static str,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepts {
    Flag,
    Integer {
        min: i64,
        max: i64,
    },
    Number,
    Text,
    /// The name of an object in the source. Unlike `Text`, it is safe to display.
    Name,
    /// One of these words; the first is the default.
    Choice(&'static [&'static str]),
    TextList,
    /// A list of names. Unlike `TextList`, it is safe to display.
    Names,
    /// The name of another column in the same row. The kernel receives that column's values.
    Column,
    /// A map from paths to rules.
    Rules,
    /// The definition of a custom format.
    Format,
}

impl PolicyOption {
    pub(crate) const fn new(name: &'static str, accepts: Accepts, summary: &'static str) -> Self {
        Self { name, accepts, summary }
    }
}

pub(crate) const SCOPE: PolicyOption =
    PolicyOption::new("scope", Accepts::Text, "Columns in different scopes mask the same value differently.");
pub(crate) const REPEATABLE: PolicyOption = PolicyOption::new(
    "repeatable",
    Accepts::Flag,
    "If `false`, each row gets a new random value, and masked values may collide.",
);
pub(crate) const INVALID: PolicyOption = PolicyOption::new(
    "invalid",
    Accepts::Choice(&["mask", "keep", "set_null", "fail"]),
    "Sets what happens to a value that does not fit the format. `mask` replaces its letters and digits.",
);

/// A policy, set up for one column.
pub(crate) trait Kernel: Send + Sync {
    /// Masks `values`, which have the slot's data type. `row` holds the columns named by [`Accepts::Column`] options.
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError>;

    /// Overrides [`Policy::one_to_one`] when the answer depends on the options or the column.
    fn one_to_one(&self) -> Option<bool> {
        None
    }

    /// Whether the kernel takes the column in its original Arrow layout, with lists whole, instead of as flat values.
    fn takes_any_layout(&self) -> bool {
        false
    }

    /// Returns the checker of paths that have no rule, if the kernel masks by path.
    fn unlisted_path_check(&self) -> Option<&UnlistedPathCheck> {
        None
    }

    /// Returns the parts that the kernel would replace, each with its rule, if the kernel masks by path.
    fn parts(&self, _values: &ArrayRef, _row: &[ArrayRef]) -> Result<Vec<(&Rule, ArrayRef)>, MaskError> {
        Ok(Vec::new())
    }

    /// Whether the kernel replaces NULLs. If it does, masking only a dictionary's entries is not enough.
    fn replaces_nulls(&self) -> bool {
        false
    }
}

pub(crate) struct Masked {
    pub values: ArrayRef,
    /// Rows whose value did not fit the format.
    pub invalid: Vec<u32>,
}

impl Masked {
    pub fn all_valid(values: ArrayRef) -> Self {
        Self { values, invalid: Vec::new() }
    }
}

/// Values read from the source, for a rule that picks from them or shuffles them.
#[derive(Clone)]
pub struct ValuePool {
    /// The column's name. It makes each column shuffle differently.
    pub name: String,
    pub values: ArrayRef,
    /// Cumulative row counts: for each value, how many rows hold it or an earlier value. `lookup` does not need them.
    pub cumulative_counts: Arc<[u64]>,
}

/// What a policy builds its kernel from.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub rule: &'a Rule,
    pub column_spec: &'a ColumnSpec,
    pub key: &'a Key,
    pub direction: Direction,
    pub pool: Option<&'a ValuePool>,
}

impl Setup<'_> {
    /// Builds the mask of another policy, passing on the options that it shares with this rule.
    pub fn inner(&self, policy: &str, column_spec: &ColumnSpec) -> Result<Mask, RuleError> {
        let mut rule = Rule::named(policy)?;
        for name in ["scope", "repeatable", "locale", "domain", "countries"] {
            if let (Some(value), Ok(_)) = (self.rule.value(name), rule.option(name)) {
                rule.set(name, value.clone())?;
            }
        }
        self.part(&rule, column_spec)
    }

    /// Builds the mask for one part of the value, such as a JSON path. In a document, `by` names another member.
    pub fn part(&self, rule: &Rule, column_spec: &ColumnSpec) -> Result<Mask, RuleError> {
        match rule.row_columns().find(|(option, _)| *option != "by" || self.column_spec.kind == Kind::Nested) {
            Some((option, _)) => {
                Err(RuleError::new(format!("`{option}` works only in a column's own rule"), "leave it out"))
            }
            None => Mask::build(&Setup { rule, column_spec, pool: None, ..*self }),
        }
    }

    fn context(&self, purpose: &str) -> String {
        format!("{purpose}/{}", self.rule.text("scope").unwrap_or_default())
    }

    pub fn subkey(&self) -> Subkey {
        self.key.derive(&self.context(self.rule.policy().name))
    }

    pub fn entropy(&self) -> Result<Option<Entropy>, RuleError> {
        let entropy = (!self.rule.is_repeatable()).then(Entropy::new).transpose();
        entropy.map_err(|error| RuleError::new(error.to_string(), "leave out `repeatable: false`"))
    }

    /// Policies that pass the same `purpose` get the same pseudorandom numbers.
    pub fn prf(&self, purpose: &str) -> Result<Prf, RuleError> {
        Ok(Prf::new(&self.key.derive(&self.context(purpose)), self.entropy()?))
    }

    pub fn scrambler(&self, purpose: &str) -> Result<Scrambler, RuleError> {
        Ok(match self.entropy()? {
            Some(entropy) => Scrambler::Random(Box::new(entropy)),
            None => Scrambler::Keyed(self.key.permutation(&self.context(purpose)), self.direction),
        })
    }

    /// Refuses a column that cannot hold `chars` characters.
    pub fn require_width(&self, chars: usize, help: &str) -> Result<(), RuleError> {
        match self.column_spec.max_chars {
            Some(max) if max < chars => Err(RuleError::new(
                format!("`{}` needs room for {chars} characters, and the column holds {max}", self.rule.policy().name),
                help,
            )),
            _ => Ok(()),
        }
    }
}

/// Replaces each rank with another rank in the same domain, by a keyed permutation or at random.
pub(crate) enum Scrambler {
    Keyed(Arc<Permutation>, Direction),
    Random(Box<Entropy>),
}

impl Scrambler {
    pub fn numerals(&self, numerals: &mut Numerals) {
        match self {
            Self::Keyed(permutation, direction) => permutation.apply_wide(numerals, *direction),
            Self::Random(entropy) => numerals.randomize(entropy),
        }
    }

    pub fn points(&self, points: &mut [Point]) {
        match self {
            Self::Keyed(permutation, direction) => permutation.apply(points, *direction),
            Self::Random(entropy) => {
                entropy.draw(points.len()).iter().zip(points).for_each(|(draw, point)| point.value = draw % point.size);
            }
        }
    }
}

/// What the planner and the engine may need to know about a policy. They never ask for its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PolicyTrait {
    /// Its values are close to the real ones, or among them.
    KeepsRange,
    /// It deals out the column's own values, which must be read first.
    Shuffles,
    /// It applies other rules to the paths of a document.
    MasksPaths,
    GivesOnlyNulls,
    /// It gives a serial number another of the same kind, so the order of the rows could reveal the real one.
    HidesSerials,
    /// It masks an integer as a number, although it masks text too.
    MasksIntegers,
    /// It gives the same result for a UUID and for its text.
    MasksUuidAsText,
    /// Its `value` is a password, which a flow may take from the environment.
    SetsPassword,
    FirstName,
    LastName,
    FullName,
}
