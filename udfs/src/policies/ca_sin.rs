use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap, luhn_digit};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "ca_sin",
    summary: "A Canadian Social Insurance Number stays valid: no 0 or 8 in front, and a Luhn check digit.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("130 692 544"),
    build: |setup| FormatKernel::boxed(Coded(Sin), setup),
};

pub struct Sin;

impl Identifier for Sin {
    #[inline(always)]
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        let code: &mut [u8; 9] = code.try_into().ok()?;
        swap.one_of(&mut code[0], b"12345679")?;
        swap.digits(&mut code[1..8])?;
        code[8] = b'0' + luhn_digit(&code[..8]);
        Some(())
    }
}
