use arrow::array::{ArrayRef, AsArray};

use super::format_preserving::{KEEP_FIRST, KEEP_LAST, Middle};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, Setup};
use crate::text::rewrite;
use crate::{Kind, MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "redact",
    summary: "Replaces every character except whitespace and the separators `- . , / : @ ( )`.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new("with", Accepts::Text, "The replacement character. The default is `*`."),
        KEEP_FIRST,
        KEEP_LAST,
    ],
    example: Example { value: "4111-1111-1111-1111", options: r#"{"keep_last": 4}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let replacement = setup.rule.text("with").unwrap_or("*").parse().map_err(|_| {
        RuleError::new("`with` must be one character", "to put one text in every row, use `constant`").at("with")
    })?;
    Ok(Box::new(Redact { replacement, middle: Middle::of(setup.rule) }))
}

struct Redact {
    replacement: char,
    middle: Middle,
}

impl Kernel for Redact {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let is_kept = |c: char| c.is_whitespace() || matches!(c, '-' | '.' | ',' | '/' | ':' | '@' | '(' | ')');
        let redacted = rewrite(values.as_string(), |_, value, text| {
            let middle = self.middle.find(value);
            text.push_str(&value[..middle.start]);
            text.extend(value[middle.clone()].chars().map(|c| if is_kept(c) { c } else { self.replacement }));
            text.push_str(&value[middle.end..]);
        });
        redacted.map(Masked::all_valid)
    }
}
