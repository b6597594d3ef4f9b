use arrow::array::{ArrayRef, AsArray};

use super::last_name;
use crate::policy::{Example, Kernel, Masked, Policy, REPEATABLE, SCOPE};
use crate::text::{rewrite, unpadded_rows};
use crate::words::{LOCALE, NARROW_COLUMN_HELP, Picker};
use crate::{Kind, MaskError};

pub static POLICY: Policy = Policy {
    name: "url",
    summary: "Replaces the value with a URL of at most 24 characters under the reserved domain `.example`. Only the \
              scheme, `http` or `https`, is kept.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("https://shop.example.org/u/1042?token=abc"),
    build: |setup| {
        setup.require_width("https://.example".len() + HOST_CHARS, NARROW_COLUMN_HELP)?;
        Ok(Box::new(Url(Picker::new(&last_name::WORDS, "url", setup)?)))
    },
};

const HOST_CHARS: usize = 8;

struct Url(Picker);

impl Kernel for Url {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let hosts = self.0.pick_within(unpadded_rows(values), |_| HOST_CHARS);
        let masked = rewrite(values, |row, value, text| {
            let is_http = value.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http:"));
            text.push_str(if is_http { "http://" } else { "https://" });
            // Upper case turns ß into SS. Convert to it first, so that the host does not depend on the value's case.
            let host = hosts[row].word.chars().flat_map(char::to_uppercase).filter(char::is_ascii_alphabetic);
            text.extend(host.map(|letter| letter.to_ascii_lowercase()));
            text.push_str(".example");
        });
        masked.map(Masked::all_valid)
    }
}
