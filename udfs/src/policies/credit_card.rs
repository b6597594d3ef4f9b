use crate::Kind;
use crate::cipher::{NumeralReader, NumeralWriter};
use crate::digits::{self, Digits, POWERS_OF_TEN};
use crate::format::{Format, FormatKernel};
use crate::policy::{Accepts, Example, INVALID, Policy, PolicyOption, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "credit_card",
    summary: "Masks a card number of 12 to 19 digits. The result has the same layout and brand, and a valid Luhn check \
              digit.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[
        PolicyOption::new("keep_issuer", Accepts::Flag, "Keeps the first six digits."),
        INVALID,
        SCOPE,
        REPEATABLE,
    ],
    example: Example::of("4111 1111 1111 1111"),
    build: |setup| FormatKernel::boxed(Card { keep_issuer: setup.rule.flag("keep_issuer") == Some(true) }, setup),
};

pub struct Card {
    pub keep_issuer: bool,
}

#[derive(Clone, Copy)]
pub struct CardNumber {
    len: u32,
    /// The leading digits that are kept. `account` holds the digits between them and the check digit, and `accounts` is
    /// its number of possible values.
    kept: u64,
    account: u64,
    accounts: u64,
}

impl Format for Card {
    type Parsed = CardNumber;

    #[inline(always)]
    fn parse(&self, value: &str) -> Option<CardNumber> {
        let (len, number) = digits::parse(value)?;
        if len < 12 || Digits::of(number, len).luhn_shortfall() != 0 {
            return None;
        }
        let issuer = (number / POWERS_OF_TEN[len as usize - 6]) as u32;
        // Keep as many digits as are needed to identify the brand.
        let (kept_len, kept) = match issuer / 10_000 {
            _ if self.keep_issuer => (6, issuer),
            40..=49 => (1, 4),
            64 => (3, issuer / 1000),
            20..=30 | 35 | 50 | 58 | 60 | 63 | 67 => (4, issuer / 100),
            first_two => (2, first_two),
        };
        let kept = u64::from(kept);
        let accounts = POWERS_OF_TEN[len as usize - 1 - kept_len];
        Some(CardNumber { len, kept, account: number / 10 - kept * accounts, accounts })
    }

    #[inline(always)]
    fn tweak(&self, _: &str, card: &CardNumber) -> u64 {
        card.kept
    }

    #[inline(always)]
    fn rank(&self, _: &str, card: &CardNumber, numerals: &mut NumeralWriter) {
        numerals.put(card.account, card.accounts);
    }

    #[inline(always)]
    fn unrank(&self, _: &str, card: &CardNumber, numerals: &mut NumeralReader, masked: &mut [u8]) {
        Digits::of((card.kept * card.accounts + numerals.only()) * 10, card.len).with_luhn_digit().write_over(masked);
    }
}
