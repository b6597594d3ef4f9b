use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap, read, write};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "fr_nir",
    summary: "Masks a French social security number, including the sex, birth month and birthplace, and recomputes the \
              check digits. Special codes, such as those for Corsica and for births abroad, are kept.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("2 95 10 75 126 111 48"),
    build: |setup| FormatKernel::boxed(Coded(Nir), setup),
};

pub struct Nir;

impl Identifier for Nir {
    #[inline(always)]
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        let (number, key) = code.split_first_chunk_mut::<13>().filter(|(_, key)| matches!(key.len(), 0 | 2))?;
        if swap.one_of(&mut number[0], b"12").is_none() && !b"3478".contains(&number[0]) {
            return None;
        }
        swap.digits(&mut number[1..3])?;
        swap.number(&mut number[3..5], 1..=12).or_else(|| swap.number(&mut number[3..5], 20..=99))?;
        // Corsica was department 20.
        if let Some(department @ (1..=19 | 21..=95)) = read(&number[5..7]) {
            let replacement = swap(department - 1 - u64::from(department > 20), 94) + 1;
            write(replacement + u64::from(replacement >= 20), &mut number[5..7]);
        }
        swap.number(&mut number[7..10], 1..=999)?;
        swap.number(&mut number[10..], 1..=999)?;
        let mut counted = *number;
        match &number[5..7] {
            b"2A" => counted[5..7].copy_from_slice(b"19"),
            b"2B" => counted[5..7].copy_from_slice(b"18"),
            _ => {}
        }
        write(97 - read(&counted)? % 97, key);
        Some(())
    }
}
