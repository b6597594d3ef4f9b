use std::fmt::Write;

use arrow::array::{ArrayRef, AsArray};

use super::first_name;
use crate::policy::{Example, Kernel, Masked, Policy, REPEATABLE, SCOPE};
use crate::text::{rewrite, unpadded_rows};
use crate::words::{LOCALE, NARROW_COLUMN_HELP, Picker};
use crate::{Kind, MaskError};

pub static POLICY: Policy = Policy {
    name: "username",
    summary: "Replaces the value with a first name and four digits. The result has at most 10 characters, or as many \
              as the original if that is longer. For user names that must stay unique, use `format_preserving`.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("mokafor"),
    build: |setup| {
        setup.require_width(WIDTH, NARROW_COLUMN_HELP)?;
        Ok(Box::new(Username(Picker::new(&first_name::WORDS, "username", setup)?)))
    },
};

const WIDTH: usize = 10;

struct Username(Picker);

impl Kernel for Username {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let picks = self.0.pick_within(unpadded_rows(values), |chars| chars.max(WIDTH) - 4);
        let masked = rewrite(values, |row, _, text| {
            let _ = write!(text, "{}{}", picks[row].word, 1000 + picks[row].spare % 9000);
        });
        masked.map(Masked::all_valid)
    }
}
