use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "uk_nino",
    summary: "Masks a UK National Insurance number. The result is valid: it has an allowed prefix and six digits, and \
              a suffix from A to D if the original had a suffix.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("AB 12 34 56 C"),
    build: |setup| FormatKernel::boxed(Coded(Nino), setup),
};

pub struct Nino;

/// The prefixes that may be issued, in order.
static PREFIXES: std::sync::LazyLock<Vec<[u8; 2]>> = std::sync::LazyLock::new(|| {
    let seconds = |&first: &u8| b"ABCEGHJKLMNPRSTWXYZ".map(|second| [first, second]);
    let barred = [b"BG", b"GB", b"KN", b"NK", b"NT", b"TN", b"ZZ"];
    b"ABCEGHJKLMNOPRSTWXYZ".iter().flat_map(seconds).filter(|prefix| !barred.contains(&prefix)).collect()
});

impl Identifier for Nino {
    #[inline(always)]
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        let (prefix, rest) = code.split_first_chunk_mut()?;
        let (digits, suffix) = rest.split_at_mut_checked(6)?;
        *prefix = PREFIXES[swap(PREFIXES.binary_search(prefix).ok()? as u64, PREFIXES.len() as u64) as usize];
        swap.digits(digits)?;
        match suffix {
            [] => Some(()),
            [letter] => swap.one_of(letter, b"ABCD"),
            _ => None,
        }
    }
}
