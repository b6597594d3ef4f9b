use std::fmt::Write;

use arrow::array::{ArrayRef, AsArray};

use crate::policy::{Example, Kernel, Masked, Policy, REPEATABLE, SCOPE};
use crate::text::{rewrite, unpadded_rows};
use crate::words::{LOCALE, NARROW_COLUMN_HELP, Picker, WordLists, locale};
use crate::{Kind, MaskError};

pub static POLICY: Policy = Policy {
    name: "street_address",
    summary: "Replaces the value with a street and a house number, in the locale's order. The result has at most 20 \
              characters, or as many as the original if that is longer.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("1913 Hanoi Way"),
    build: |setup| {
        setup.require_width(STREETS.width, NARROW_COLUMN_HELP)?;
        let streets = Picker::new(&STREETS, "street_address", setup)?;
        Ok(Box::new(Address { streets, number_first: matches!(locale(setup.rule), "en" | "fr") }))
    },
};

static STREETS: WordLists = WordLists::new(&veilflow_data::STREET_NAME, 20);

struct Address {
    streets: Picker,
    number_first: bool,
}

impl Kernel for Address {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let picks = self.streets.pick_within(unpadded_rows(values), |chars| chars.max(STREETS.width) - "999 ".len());
        let masked = rewrite(values, |row, _, text| {
            let street = picks[row].word;
            let number = 1 + picks[row].spare % 999;
            let _ =
                if self.number_first { write!(text, "{number} {street}") } else { write!(text, "{street} {number}") };
        });
        masked.map(Masked::all_valid)
    }
}
