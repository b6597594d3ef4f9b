use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};

use super::{email, phone};
use crate::discovery::{Find, finds};
use crate::person_name::{is_given_name, is_initial, is_particle, is_title};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::row_values::RowValues;
use crate::splice::{Splicer, filled_rows};
use crate::text::{fold_case, start_in};
use crate::words::LOCALE;
use crate::{ColumnSpec, Kind, Mask, MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "text",
    summary: "Finds personal data in free text, and masks each match with the policy for its kind. It finds the values \
              of the row's masked columns, email addresses, phone, card, account and identity numbers, IP addresses, \
              credentials and listed names. The rest is not changed, so anything that it does not recognize stays \
              readable. To replace all of the text, use `prose`.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new("names", Accepts::TextList, "Names to mask. Each word is matched separately, ignoring case."),
        PolicyOption::new(
            "common_names",
            Accepts::Flag,
            "Also masks capitalised common first names, and the capitalised words that follow such a name or a title.",
        ),
        email::DOMAIN,
        phone::COUNTRIES,
        LOCALE,
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "Ana (ana@example.org) rang from +44 20 7946 0958", options: r#"{"names": ["Ana"]}"# },
    build,
};

/// The masks for names come after the masks for [`Find::POLICIES`].
const GIVEN_NAME: usize = Find::POLICIES.len();
const FAMILY_NAME: usize = GIVEN_NAME + 1;

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let policies = Find::POLICIES.into_iter().chain(["first_name", "last_name"]);
    let masks = policies.map(|policy| setup.inner(policy, &ColumnSpec::text())).collect::<Result<_, _>>()?;
    let words = setup.rule.texts("names").flat_map(parts);
    Ok(Box::new(Text {
        masks,
        names: words.map(|word| fold_case(word, &mut String::new()).to_owned()).collect(),
        common_names: setup.rule.flag("common_names") == Some(true),
        max_chars: setup.column_spec.max_chars,
    }))
}

fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty())
}

/// Splits text into words, keeping inner hyphens and apostrophes, and dropping a possessive ending.
fn words(text: &str) -> impl Iterator<Item = &str> {
    const JOINERS: [char; 5] = ['-', '\'', '’', '\u{2010}', '\u{2011}'];
    let words = text.split(|c: char| !c.is_alphanumeric() && !JOINERS.contains(&c));
    let words = words.map(|word| word.trim_matches(JOINERS).trim_end_matches("'s").trim_end_matches("’s"));
    words.filter(|word| !word.is_empty())
}

enum Replacement {
    /// Apply the mask at this index of `Text::masks`.
    Mask(usize),
    Text(String),
}

struct Text {
    masks: Vec<Mask>,
    names: HashSet<String>,
    common_names: bool,
    max_chars: Option<usize>,
}

impl Text {
    fn add_names(&self, value: &str, found: &mut Vec<(Range<usize>, Replacement)>) {
        if self.names.is_empty() && !self.common_names {
            return;
        }
        // If a name may continue after the previous word, this holds where that word ended, and whether a full stop may
        // follow it.
        let mut previous = None;
        let mut folded = String::new();
        for word in words(value) {
            let range = start_in(value, word)..start_in(value, word) + word.len();
            let follows = previous.take().is_some_and(|(end, is_short): (usize, bool)| {
                matches!(&value[end..range.start], " " | "\u{a0}") || is_short && &value[end..range.start] == ". "
            });
            let is_listed =
                !self.names.is_empty() && parts(word).any(|part| self.names.contains(fold_case(part, &mut folded)));
            let may_be_common = self.common_names && parts(word).any(|part| part.starts_with(char::is_uppercase));
            if may_be_common && is_title(word) || follows && self.common_names && !may_be_common && is_particle(word) {
                previous = Some((range.end, true));
            } else if is_listed || may_be_common {
                let is_given = !follows && parts(word).next().is_some_and(is_given_name);
                if is_listed || is_given || follows {
                    previous = Some((range.end, is_initial(word)));
                    let mask = if is_initial(word) {
                        0
                    } else if is_given {
                        GIVEN_NAME
                    } else {
                        FAMILY_NAME
                    };
                    found.push((range, Replacement::Mask(mask)));
                }
            }
        }
    }
}

impl Kernel for Text {
    /// `row` holds two arrays for each masked column: the original values, then the masked values.
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let row_values = RowValues::new(row)?;
        let mut splicer = Splicer::new(&self.masks);
        let mut found = Vec::new();
        for (row, value) in filled_rows(values) {
            row_values.find_in_text(row, value, |range, masked| found.push((range, Replacement::Text(masked))));
            found.extend(finds(value).map(|find| (find.range, Replacement::Mask(find.policy))));
            self.add_names(value, &mut found);
            // At each position the longest match wins. Ties go to the match that was found first.
            found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
            let mut done = 0;
            for (range, replacement) in found.drain(..) {
                let end = range.end;
                match replacement {
                    _ if end <= done => continue,
                    _ if range.start < done => splicer.add(row, done..end, 0, &value[done..end], None),
                    Replacement::Mask(mask) => splicer.add(row, range.clone(), mask, &value[range], None),
                    Replacement::Text(text) => splicer.add_unmasked(row, range, Some(text)),
                }
                done = end;
            }
        }
        let write = |literal: &Option<String>, masked: Option<&str>, text: &mut String| {
            text.push_str(literal.as_deref().or(masked).unwrap_or_default())
        };
        splicer.finish(values, self.max_chars, write).map(Masked::all_valid)
    }
}
