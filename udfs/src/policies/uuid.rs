use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray};

use crate::cipher::{NumeralReader, NumeralWriter, Numerals};
use crate::format::{Format, FormatKernel};
use crate::policy::{Example, INVALID, Kernel, Masked, Policy, REPEATABLE, SCOPE, Scrambler};
use crate::{Kind, MaskError, PolicyTrait, hex_text};

pub static POLICY: Policy = Policy {
    name: "uuid",
    summary: "Masks a UUID, and keeps its version and variant. The result is the same in a text column and in a UUID \
              column.",
    kinds: &[Kind::Uuid, Kind::Text],
    one_to_one: true,
    traits: &[PolicyTrait::MasksUuidAsText],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    build: |setup| match setup.column_spec.kind {
        Kind::Text => FormatKernel::boxed(Uuid, setup),
        _ => Ok(Box::new(Binary(setup.scrambler("uuid")?))),
    },
};

struct Uuid;

/// Returns the number of bits after the variant field, which is three bits long if its first two bits are set.
fn bits_after_variant(uuid: u128) -> u32 {
    if uuid as u64 >> 62 == 3 { 61 } else { 62 }
}

fn rank(uuid: u128, numerals: &mut NumeralWriter) {
    let high = (uuid >> 64) as u64;
    let size = 1 << bits_after_variant(uuid);
    numerals.put(high >> 16 << 12 | high & 0xfff, 1 << 60);
    numerals.put(uuid as u64 % size, size);
}

fn unrank(uuid: u128, numerals: &mut NumeralReader) -> u128 {
    let around_version = numerals.take(1 << 60);
    let size = 1 << bits_after_variant(uuid);
    let high = around_version >> 12 << 16 | (uuid >> 64) as u64 & 0xf000 | around_version & 0xfff;
    u128::from(high) << 64 | u128::from(uuid as u64 & !(size - 1) | numerals.take(size))
}

impl Format for Uuid {
    type Parsed = u128;

    fn parse(&self, value: &str) -> Option<u128> {
        hex_text::parse(value).filter(|(_, digits)| *digits == 32).map(|(uuid, _)| uuid)
    }

    fn rank(&self, _: &str, uuid: &u128, numerals: &mut NumeralWriter) {
        rank(*uuid, numerals);
    }

    fn unrank(&self, _: &str, uuid: &u128, numerals: &mut NumeralReader, masked: &mut [u8]) {
        hex_text::write_over(unrank(*uuid, numerals), masked);
    }
}

struct Binary(Scrambler);

impl Kernel for Binary {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let uuids =
            values.as_fixed_size_binary().value_data().as_chunks().0.iter().map(|bytes| u128::from_be_bytes(*bytes));
        let mut numerals = Numerals::with_capacity(values.len());
        uuids.clone().for_each(|uuid| numerals.push(0, |writer| rank(uuid, writer)));
        self.0.numerals(&mut numerals);
        let masked = uuids.zip(numerals.readers()).map(|(uuid, mut reader)| unrank(uuid, &mut reader).to_be_bytes());
        let bytes = masked.collect::<Vec<_>>().into_flattened();
        Ok(Masked::all_valid(Arc::new(FixedSizeBinaryArray::try_new(16, bytes.into(), values.nulls().cloned())?)))
    }
}
