use std::ops::RangeInclusive;

use crate::cipher::{NumeralReader, NumeralWriter};
use crate::format::{Format, FormatKernel};
use crate::identifier::{read, write};
use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{LOCALE, locale};
use crate::{Kind, alphabet};

pub static POLICY: Policy = Policy {
    name: "postal_code",
    summary: "Masks a postal code. A five-digit code stays within the range used in the locale's country (the US for \
              `en`). Any other code keeps its layout, including the positions of letters and digits.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("94103"),
    build: |setup| {
        let range = match locale(setup.rule) {
            "de" => 1067..=99_998,
            "fr" => 1000..=95_880,
            "es" => 1001..=52_080,
            _ => 501..=99_950,
        };
        FormatKernel::boxed(PostalCode(range), setup)
    },
};

struct PostalCode(RangeInclusive<u64>);

impl PostalCode {
    fn size(&self) -> u64 {
        self.0.end() - self.0.start() + 1
    }
}

impl Format for PostalCode {
    /// The offset of the first five digits within the range, or `None` if they are not a number in it.
    type Parsed = Option<u64>;

    fn parse(&self, value: &str) -> Option<Self::Parsed> {
        let code = value.as_bytes().get(..5).and_then(read).filter(|code| self.0.contains(code));
        Some(code.map(|code| code - self.0.start()))
    }

    fn rank(&self, value: &str, offset: &Self::Parsed, numerals: &mut NumeralWriter) {
        offset.inspect(|&offset| numerals.put(offset, self.size()));
        alphabet::rank(&value[offset.map_or(0, |_| 5)..], numerals);
    }

    fn unrank(&self, value: &str, offset: &Self::Parsed, numerals: &mut NumeralReader, masked: &mut [u8]) {
        let (code, rest) = masked.split_at_mut(offset.map_or(0, |_| 5));
        offset.inspect(|_| write(self.0.start() + numerals.take(self.size()), code));
        alphabet::unrank(&value[code.len()..], numerals, rest);
    }
}
