use arrow::array::{ArrayRef, AsArray};

use crate::cipher::Point;
use crate::custom::{Language, compile};
use crate::format::rewrite_valid;
use crate::policy::{
    Accepts, Example, INVALID, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Scrambler, Setup,
};
use crate::text::unpadded;
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "custom",
    summary: "Replaces a value with another value in a format that you define. Matching is case-sensitive, unless the \
              column is case-insensitive.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[PolicyTrait::HidesSerials],
    options: &[
        PolicyOption::new(
            "format",
            Accepts::Format,
            "The name of one of the flow's `formats`, or an inline definition. Required.",
        ),
        INVALID,
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "EU-0042", options: r#"{"format": {"regex": "[EU][SU]-[0-9]{4}"}}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let Some(definition) = setup.rule.value("format") else {
        return Err(RuleError::new("`custom` needs a `format`", "write {policy: custom, format: NAME}"));
    };
    let language = compile(definition).map_err(|refusal| refusal.within("the format").at("format"))?;
    setup.require_width(language.longest(), "leave the longer values out of the format")?;
    let ignore_case = setup.column_spec.ignores_case;
    if ignore_case && language.mixes_cases() {
        let message = "the format is ambiguous here: it takes both cases of a letter, and the column ignores case";
        return Err(RuleError::new(message, "write its letters in one case").at("format"));
    }
    // The shuffle never maps a value to itself, so every key would swap the values of a two-value format. One bit of
    // the key therefore decides whether they are swapped.
    let is_identity =
        language.size_without_empty() == 2 && setup.rule.is_repeatable() && setup.subkey().bytes()[0] & 1 == 0;
    Ok(Box::new(Custom { language, ignore_case, is_identity, scrambler: setup.scrambler("custom")? }))
}

struct Custom {
    language: Language,
    ignore_case: bool,
    is_identity: bool,
    scrambler: Scrambler,
}

impl Kernel for Custom {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let rank = |value: &str| self.language.rank(unpadded(value), self.ignore_case);
        // If the format matches the empty string, that has rank 0 and must be excluded from the permutation.
        let first = u128::from(rank("").is_some());
        let mut ranks: Vec<Option<u128>> = values.iter().map(|value| rank(value?)?.checked_sub(first)).collect();
        let size = self.language.size() - first;
        let mut points: Vec<Point> = ranks.iter().flatten().map(|&value| Point { value, size, tweak: 0 }).collect();
        if !self.is_identity {
            self.scrambler.points(&mut points);
        }
        ranks.iter_mut().flatten().zip(points).for_each(|(rank, point)| *rank = point.value + first);
        let mut bytes = Vec::new();
        rewrite_valid(
            &self.scrambler,
            values,
            &ranks,
            |value| rank(value).is_some(),
            |&rank, text| {
                bytes.clear();
                self.language.unrank(rank, &mut bytes);
                text.push_str(&String::from_utf8_lossy(&bytes));
            },
        )
    }
}
