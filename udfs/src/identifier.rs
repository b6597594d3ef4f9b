//! Identifiers made of ASCII letters and digits, with check digits. Each kind is described by a single function, which
//! is used to validate, rank and unrank it.

use std::ops::RangeInclusive;

use crate::alphabet::is_symbol;
use crate::cipher::{NumeralReader, NumeralWriter};
use crate::digits::Digits;
use crate::format::Format;

const MAX_SYMBOLS: usize = 34;

/// A function that takes the index of a part's value and the number of possible values, and returns the new index.
pub(crate) trait Swap: FnMut(u64, u64) -> u64 {
    /// Replaces a numeric part. Returns `None` if the part is not a number in `range`.
    #[inline(always)]
    fn number(&mut self, digits: &mut [u8], range: RangeInclusive<u64>) -> Option<()> {
        let value = read(digits).filter(|value| range.contains(value))?;
        let first = *range.start();
        write(first + self(value - first, range.end() - first + 1), digits);
        Some(())
    }

    #[inline(always)]
    fn digits(&mut self, digits: &mut [u8]) -> Option<()> {
        self.number(digits, 0..=10u64.pow(digits.len() as u32) - 1)
    }

    #[inline(always)]
    fn one_of<T: Copy + PartialEq>(&mut self, part: &mut T, choices: &[T]) -> Option<()> {
        let index = choices.iter().position(|choice| choice == part)?;
        *part = choices[self(index as u64, choices.len() as u64) as usize];
        Some(())
    }

    #[inline(always)]
    fn letter(&mut self, letter: &mut u8) -> Option<()> {
        let index = letter.is_ascii_uppercase().then(|| *letter - b'A')?;
        *letter = b'A' + self(index.into(), 26) as u8;
        Some(())
    }
}

impl<F: FnMut(u64, u64) -> u64> Swap for F {}

#[inline(always)]
pub(crate) fn read(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))
}

#[inline(always)]
pub(crate) fn write(mut number: u64, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

/// The Luhn check digit of up to 18 digits.
#[inline(always)]
pub(crate) fn luhn_digit(payload: &[u8]) -> u8 {
    Digits::of(read(payload).unwrap_or(0) * 10, payload.len() as u32 + 1).luhn_shortfall() as u8
}

pub(crate) trait Identifier: Send + Sync + 'static {
    /// Passes each part that may change through `swap`, then sets the check digits. `code` is in upper case, with no
    /// separators. A letter must stay a letter, and a digit must stay a digit. Returns `None` if a part is invalid.
    fn recode(&self, code: &mut [u8], swap: impl Swap) -> Option<()>;
}

/// The letters and digits of a value.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    symbols: [u8; MAX_SYMBOLS],
    len: u8,
}

impl Code {
    #[inline(always)]
    pub fn of(value: &str) -> Option<Self> {
        let mut code = Self { symbols: [0; MAX_SYMBOLS], len: 0 };
        for byte in value.bytes().filter(u8::is_ascii_alphanumeric) {
            *code.symbols.get_mut(usize::from(code.len))? = byte.to_ascii_uppercase();
            code.len += 1;
        }
        (value.is_ascii() || !value.chars().any(|c| !c.is_ascii() && is_symbol(c))).then_some(code)
    }

    #[inline(always)]
    pub fn symbols(&mut self) -> &mut [u8] {
        &mut self.symbols[..self.len.into()]
    }
}

/// Adapts an [`Identifier`] to the [`Format`] trait.
pub(crate) struct Coded<I>(pub I);

impl<I: Identifier> Format for Coded<I> {
    type Parsed = Code;

    #[inline(always)]
    fn parse(&self, value: &str) -> Option<Code> {
        let code = Code::of(value)?;
        let mut checked = code;
        self.0.recode(checked.symbols(), |index, _| index)?;
        (checked.symbols == code.symbols).then_some(code)
    }

    #[inline(always)]
    fn rank(&self, _: &str, code: &Code, numerals: &mut NumeralWriter) {
        self.0.recode({ *code }.symbols(), |index, size| {
            numerals.put(index, size);
            index
        });
    }

    #[inline(always)]
    fn unrank(&self, _: &str, code: &Code, numerals: &mut NumeralReader, masked: &mut [u8]) {
        let mut code = *code;
        self.0.recode(code.symbols(), |_, size| numerals.take(size));
        for (place, symbol) in masked.iter_mut().filter(|byte| byte.is_ascii_alphanumeric()).zip(code.symbols) {
            *place = if place.is_ascii_lowercase() { symbol.to_ascii_lowercase() } else { symbol };
        }
    }
}
