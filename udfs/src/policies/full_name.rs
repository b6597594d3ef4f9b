use arrow::array::{Array, ArrayRef, AsArray, StringArray};

use super::{first_name, last_name};
use crate::person_name::{is_given_name, is_initial, is_particle, is_title};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::text::{exact_text, rewrite, truncate_chars, unpadded_rows};
use crate::words::{LOCALE, NARROW_COLUMN_HELP, Picker};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "full_name",
    summary: "Masks the given names as `first_name` does, and the surname, which may have several words, as \
              `last_name` does. Titles are dropped. The result has at most 25 characters, or as many as the original \
              if that is longer.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[PolicyTrait::FullName],
    options: &[
        PolicyOption::new(
            "first_name",
            Accepts::Column,
            "The column with the row's first name. It is used to find where the first name ends.",
        ),
        PolicyOption::new(
            "last_name",
            Accepts::Column,
            "The column with the row's surname. It is used to find the surname in the full name.",
        ),
        LOCALE,
        SCOPE,
        REPEATABLE,
    ],
    example: Example::of("Margaret Okafor"),
    build,
};

/// The combined length of the longest first name, the longest surname and a space.
const WIDTH: usize = 25;

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    setup.require_width(WIDTH, NARROW_COLUMN_HELP)?;
    let picker = |lists| Picker::new(lists, lists.words.name, setup);
    let column_index = |option| setup.rule.row_columns().position(|(name, _)| name == option);
    Ok(Box::new(FullName {
        given: picker(&first_name::WORDS)?,
        family: picker(&last_name::WORDS)?,
        columns: ["first_name", "last_name"].map(column_index),
    }))
}

struct FullName {
    given: Picker,
    family: Picker,
    /// The indexes in `row` of the first name column and the surname column.
    columns: [Option<usize>; 2],
}

#[derive(Clone, Copy)]
struct Parts<'a> {
    given: &'a str,
    family: &'a str,
    /// The separator after the surname, if the surname comes first.
    separator: Option<&'static str>,
}

/// Strips `words` from the start of `name`, ignoring case, and returns the rest.
fn after<'a>(name: &'a str, words: &str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(words.len())?;
    (start.eq_ignore_ascii_case(words) && (rest.is_empty() || rest.starts_with(' '))).then(|| rest.trim_start())
}

impl<'a> Parts<'a> {
    fn of(name: &'a str, known_family: Option<&str>) -> Self {
        let mut name = name.trim();
        if let Some((family, given)) = name.split_once(',') {
            return Self { given: given.trim(), family: family.trim(), separator: Some(", ") };
        }
        while let Some((_, rest)) = name.split_once(' ').filter(|(word, rest)| is_title(word) && !rest.is_empty()) {
            name = rest.trim_start();
        }
        let known = known_family.and_then(|family| {
            let (given, end) = name.split_at_checked(name.len().checked_sub(family.len())?)?;
            if end.eq_ignore_ascii_case(family) && (given.is_empty() || given.ends_with(' ')) {
                return Some(Self { given: given.trim_end(), family: end, separator: None });
            }
            after(name, family).map(|given| Self { given, family: &name[..family.len()], separator: Some(" ") })
        });
        known.unwrap_or_else(|| {
            // The surname starts at the first word after the first that is not a given name, or else at the last word.
            let mut starts = name.match_indices(char::is_whitespace).map(|(at, space)| at + space.len());
            let start = starts.find(|&start| {
                name[start..]
                    .split_once(char::is_whitespace)
                    .is_none_or(|(word, _)| is_particle(word) || !is_initial(word) && !is_given_name(word))
            });
            let (given, family) = name.split_at(start.unwrap_or(name.len()));
            Self { given: given.trim_end(), family: family.trim_start(), separator: None }
        })
    }
}

impl Kernel for FullName {
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let row: Vec<StringArray> = row.iter().map(exact_text).collect::<Result<_, _>>()?;
        let known = |part: usize, at: usize| {
            let column = row.get(self.columns[part]?).filter(|column| column.is_valid(at))?;
            Some(column.value(at).trim()).filter(|name| !name.is_empty())
        };
        let names: Vec<_> = unpadded_rows(values).zip(0..).map(|(name, at)| Parts::of(name, known(1, at))).collect();
        let mut words = Vec::with_capacity(names.len());
        let mut starts = vec![0];
        for (at, Parts { given, .. }) in names.iter().enumerate() {
            // A two-word first name is masked as one value, to match the first name column.
            let first = known(0, at).and_then(|first| Some((given.get(..first.len())?, after(given, first)?)));
            words.extend(first.map(|(first, _)| first));
            words.extend(first.map_or(*given, |(_, others)| others).split_whitespace());
            starts.push(words.len());
        }
        let given = self.given.pick(words.into_iter());
        let family = self.family.pick(names.iter().map(|name| name.family));
        let masked = rewrite(values, |row, value, text| {
            let start = text.len();
            let name = names[row];
            let family = if name.family.is_empty() { "" } else { family[row].word };
            text.extend(name.separator.into_iter().flat_map(|separator| [family, separator]));
            given[starts[row]..starts[row + 1]].iter().for_each(|pick| text.extend([pick.word, " "]));
            text.push_str(if name.separator.is_some() { "" } else { family });
            let is_long = text.len() - start > WIDTH;
            truncate_chars(text, start, is_long.then(|| value.chars().count().max(WIDTH)));
            text.truncate(start + text[start..].trim_end().len());
        });
        masked.map(Masked::all_valid)
    }
}
