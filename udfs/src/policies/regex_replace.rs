use arrow::array::{ArrayRef, AsArray};
use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::splice::{Splicer, filled_rows};
use crate::text::{rewrite, truncate_chars, unpadded};
use crate::{ColumnSpec, Kind, Mask, MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "regex_replace",
    summary: "Masks each match of a regular expression as `format_preserving` does. The rest of the text is not \
              changed.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new("pattern", Accepts::Text, "The regular expression. Required."),
        PolicyOption::new(
            "with",
            Accepts::Text,
            "Text that replaces each match, in which `$1` is the first capture group. The result is truncated to fit \
             the column.",
        ),
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "order 10423 shipped", options: r#"{"pattern": "[0-9]+"}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let Some(pattern) = setup.rule.text("pattern") else {
        return Err(RuleError::new("`regex_replace` needs a `pattern`", "write {policy: regex_replace, pattern: ...}"));
    };
    let regex = Regex::new(pattern).map_err(|error| RuleError::of_regex(error.syntax_error()).at("pattern"))?;
    let with = setup.rule.text("with").map(String::from);
    let max_chars = setup.column_spec.max_chars;
    Ok(Box::new(Replace { regex, with, max_chars, mask: [setup.inner("format_preserving", &ColumnSpec::text())?] }))
}

struct Replace {
    regex: Regex,
    with: Option<String>,
    mask: [Mask; 1],
    max_chars: Option<usize>,
}

impl Kernel for Replace {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let Some(with) = &self.with else {
            let mut splicer = Splicer::new(&self.mask);
            for (row, value) in filled_rows(values) {
                let matches = self.regex.find_iter(unpadded(value)).filter(|found| !found.is_empty());
                matches.for_each(|found| splicer.add(row, found.range(), 0, &value[found.range()], ()));
            }
            return splicer.finish_without_notes(values, None).map(Masked::all_valid);
        };
        let mut groups = self.regex.create_captures();
        let replaced = rewrite(values, |_, value, text| {
            let start = text.len();
            let mut done = 0;
            for found in self.regex.find_iter(value) {
                text.push_str(&value[done..found.start()]);
                self.regex.captures(Input::new(value).range(found.start()..).anchored(Anchored::Yes), &mut groups);
                groups.interpolate_string_into(value, with, text);
                done = found.end();
            }
            text.push_str(&value[done..]);
            truncate_chars(text, start, self.max_chars);
        });
        replaced.map(Masked::all_valid)
    }
}
