use crate::cipher::{NumeralReader, NumeralWriter};
use crate::format::{Format, FormatKernel};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};
use crate::{Kind, hex_text};

pub static POLICY: Policy = Policy {
    name: "mac_address",
    summary: "Masks a 48-bit or 64-bit MAC address. The layout is kept, as are the two bits that mark a multicast or \
              locally administered address.",
    kinds: &[Kind::Text, Kind::MacAddress],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("08:00:2b:01:02:03"),
    build: |setup| FormatKernel::boxed(Mac, setup),
};

pub struct Mac;

impl Format for Mac {
    /// The address, and how many bits follow its first byte.
    type Parsed = (u64, u32);

    fn parse(&self, value: &str) -> Option<Self::Parsed> {
        let (address, digits) = hex_text::parse(value)?;
        matches!(digits, 12 | 16).then(|| (address as u64, digits * 4 - 8))
    }

    fn rank(&self, _: &str, &(address, rest): &Self::Parsed, numerals: &mut NumeralWriter) {
        numerals.put(address >> (rest + 2), 1 << 6);
        numerals.put(address % (1 << rest), 1 << rest);
    }

    fn unrank(&self, _: &str, &(address, rest): &Self::Parsed, numerals: &mut NumeralReader, masked: &mut [u8]) {
        let first_byte = numerals.take(1 << 6) << 2 | address >> rest & 3;
        hex_text::write_over((first_byte << rest | numerals.take(1 << rest)).into(), masked);
    }
}
