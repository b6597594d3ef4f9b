use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap, luhn_digit, read};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "es_nif",
    summary: "Masks a Spanish tax number (DNI, NIE or company number). The result is of the same kind, and has a valid \
              check character.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("54362315-K"),
    build: |setup| FormatKernel::boxed(Coded(Nif), setup),
};

pub struct Nif;

const CHECK_LETTERS: &[u8; 23] = b"TRWAGMYFPDXBNJZSQVHLCKE";

impl Identifier for Nif {
    #[inline(always)]
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        let code: &mut [u8; 9] = code.try_into().ok()?;
        let start = usize::from(!code[0].is_ascii_digit());
        swap.digits(&mut code[start..8])?;
        let letter_of =
            |in_front: u8| Some(CHECK_LETTERS[((u64::from(in_front) * 10_000_000 + read(&code[1..8])?) % 23) as usize]);
        code[8] = match code[0] {
            digit @ b'0'..=b'9' => letter_of(digit - b'0')?,
            foreigner @ b'X'..=b'Z' => letter_of(foreigner - b'X')?,
            b'K' | b'L' | b'M' => letter_of(0)?,
            b'I' | b'O' | b'T' => return None,
            _ if code[8].is_ascii_digit() => b'0' + luhn_digit(&code[1..8]),
            _ => b"JABCDEFGHI"[usize::from(luhn_digit(&code[1..8]))],
        };
        Some(())
    }
}
