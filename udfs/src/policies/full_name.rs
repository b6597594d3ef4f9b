use arrow::array::{ArrayRef, AsArray};

use super::{first_name, last_name};
use crate::policy::{Example, Kernel, Masked, Policy, REPEATABLE, SCOPE, Setup};
use crate::text::{cut, rewrite, unpadded_rows};
use crate::words::{KEEP_LENGTH, LOCALE, Picker};
use crate::{Kind, MaskError, Refusal};

pub static POLICY: Policy = Policy {
    name: "full_name",
    summary: "Masks the last word, or what comes before a comma, as `last_name` does, and the other words as \
              `first_name` does. The result has at most 25 characters or the value's own length.",
    kinds: &[Kind::Text],
    one_to_one: false,
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Margaret Okafor"),
    build,
};

/// The two longest names, and a space.
const WIDTH: usize = 25;

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, Refusal> {
    setup.require_width(WIDTH, KEEP_LENGTH)?;
    let picker = |lists| Picker::new(lists, lists.words.name, setup);
    Ok(Box::new(FullName { given: picker(&first_name::WORDS)?, family: picker(&last_name::WORDS)? }))
}

struct FullName {
    given: Picker,
    family: Picker,
}

/// The given names, the family name, and whether that comes first.
fn divide(name: &str) -> (&str, &str, bool) {
    match (name.split_once(','), name.trim().rsplit_once(char::is_whitespace)) {
        (Some((family, given)), _) => (given, family.trim(), true),
        (_, Some((given, family))) => (given, family, false),
        _ => (name, "", false),
    }
}

impl Kernel for FullName {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let names: Vec<_> = unpadded_rows(values).map(divide).collect();
        let (mut words, mut starts) = (Vec::with_capacity(names.len()), vec![0]);
        for (given, ..) in &names {
            words.extend(given.split_whitespace());
            starts.push(words.len());
        }
        let (given, family) = (self.given.pick(words.into_iter()), self.family.pick(names.iter().map(|name| name.1)));
        let masked = rewrite(values, |row, value, text| {
            let (start, (_, own_family, family_first)) = (text.len(), names[row]);
            let family = if own_family.is_empty() { "" } else { family[row].word };
            if family_first {
                text.extend([family, ", "]);
            }
            given[starts[row]..starts[row + 1]].iter().for_each(|pick| text.extend([pick.word, " "]));
            text.push_str(if family_first { "" } else { family });
            let is_long = text.len() - start > WIDTH;
            cut(text, start, is_long.then(|| value.chars().count().max(WIDTH)));
            text.truncate(start + text[start..].trim_end().len());
        });
        masked.map(Masked::all_valid)
    }
}
