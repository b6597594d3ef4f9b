use crate::Kind;
use crate::cipher::{NumeralReader, NumeralWriter};
use crate::digits::{self, Digits};
use crate::format::{Format, FormatKernel};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "us_ssn",
    summary: "Masks a US Social Security number. The result is valid: its area is from 001 to 899 but not 666, and no \
              part is all zeros.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("123-45-6789"),
    build: |setup| FormatKernel::boxed(Ssn, setup),
};

const UNUSED_AREA: u64 = 666;
const AREAS: u64 = 898;
const GROUPS: u64 = 99;
const SERIALS: u64 = 9999;

pub struct Ssn;

impl Format for Ssn {
    /// The number's rank among the valid numbers.
    type Parsed = u64;

    #[inline(always)]
    fn parse(&self, value: &str) -> Option<u64> {
        let (_, number) = digits::parse(value).filter(|(len, _)| *len == 9)?;
        let area = number / 1_000_000;
        let group = number / 10_000 % 100;
        let serial = number % 10_000;
        let is_valid = (1..900).contains(&area) && area != UNUSED_AREA && group > 0 && serial > 0;
        is_valid.then(|| ((area - 1 - u64::from(area > UNUSED_AREA)) * GROUPS + group - 1) * SERIALS + serial - 1)
    }

    #[inline(always)]
    fn rank(&self, _: &str, rank: &u64, numerals: &mut NumeralWriter) {
        numerals.put(*rank, AREAS * GROUPS * SERIALS);
    }

    #[inline(always)]
    fn unrank(&self, _: &str, _: &u64, numerals: &mut NumeralReader, masked: &mut [u8]) {
        let rank = numerals.only();
        let area = rank / SERIALS / GROUPS + 1;
        let group = rank / SERIALS % GROUPS + 1;
        let serial = rank % SERIALS + 1;
        Digits::of((area + u64::from(area >= UNUSED_AREA)) * 1_000_000 + group * 10_000 + serial, 9).write_over(masked);
    }
}
