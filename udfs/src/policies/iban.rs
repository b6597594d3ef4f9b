use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap, write};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "iban",
    summary: "Masks an IBAN and recomputes its check digits. The country, the length and the positions of letters and \
              digits are kept. National check digits inside the account number do not stay valid.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("GB82 WEST 1234 5698 7654 32"),
    build: |setup| FormatKernel::boxed(Coded(Iban), setup),
};

pub struct Iban;

const MIN_LENGTH: usize = 15;

impl Identifier for Iban {
    #[inline(always)]
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        if code.len() < MIN_LENGTH || !code[..2].iter().all(u8::is_ascii_uppercase) {
            return None;
        }
        for symbol in &mut code[4..] {
            swap.letter(symbol).or_else(|| swap.digits(std::slice::from_mut(symbol)))?;
        }
        let remainder = code[4..].iter().chain(&code[..2]).chain(b"00").fold(0, |sum: u64, symbol| {
            let sum = if sum > 1 << 56 { sum % 97 } else { sum };
            match symbol {
                b'A'.. => sum * 100 + u64::from(symbol - b'A') + 10,
                _ => sum * 10 + u64::from(symbol - b'0'),
            }
        });
        write(98 - remainder % 97, &mut code[2..4]);
        Some(())
    }
}
