//! The decimal digits of a value, stored one per byte and processed eight at a time.

use crate::alphabet::is_symbol;

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const WORDS: usize = 3;

/// Up to 19 digits, which is as many as 64 bits hold. The last digit is the lowest byte of the first word.
#[derive(Clone, Copy)]
pub struct Digits {
    words: [u64; WORDS],
    pub len: u32,
}

pub const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut n = 1;
    while n < 20 {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

/// Returns the count of digits in `value` and the number that they form, ignoring separators. Returns `None` if there
/// are more than 19 digits, or any letter or non-ASCII digit.
#[inline(always)]
pub fn parse(value: &str) -> Option<(u32, u64)> {
    let mut len = 0;
    let mut number = 0u64;
    let mut highest = 0;
    let (words, rest) = value.as_bytes().as_chunks::<4>();
    let mut add = |bytes: &[u8], len: &mut u32, number: &mut u64| {
        for &byte in bytes {
            match byte.wrapping_sub(b'0') {
                digit @ 0..10 => (*len, *number) = (*len + 1, number.wrapping_mul(10).wrapping_add(digit.into())),
                _ => highest = highest.max(byte),
            }
        }
    };
    for word in words {
        let digits = u32::from_le_bytes(*word) ^ 0x3030_3030;
        if (digits | digits.wrapping_add(0x7676_7676)) & 0x8080_8080 == 0 {
            let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff;
            (len, number) =
                (len + 4, number.wrapping_mul(10_000).wrapping_add((pairs.wrapping_mul(100 << 16 | 1) >> 16).into()));
        } else {
            add(word, &mut len, &mut number);
        }
    }
    add(rest, &mut len, &mut number);
    let has_no_other_symbols = highest < b'A' || !value.chars().any(|c| !c.is_ascii_digit() && is_symbol(c));
    (len <= 19 && has_no_other_symbols).then_some((len, number))
}

impl Digits {
    /// `number` must have at most `len` digits.
    #[inline(always)]
    pub fn of(number: u64, len: u32) -> Self {
        let eight = |number: u64| {
            let fours = ((number / 10_000) << 32) | (number % 10_000);
            let hundreds = ((fours * 5243) >> 19) & 0x7f_0000_007f;
            let twos = hundreds << 16 | (fours - hundreds * 100);
            let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
            tens << 8 | (twos - tens * 10)
        };
        let above = number / 100_000_000;
        let top = number / 10u64.pow(16);
        Self {
            words: [eight(number % 100_000_000), eight(above % 100_000_000), if len > 16 { eight(top) } else { 0 }],
            len,
        }
    }

    /// Returns the amount to add to the last digit, modulo 10, to make it a valid Luhn check digit.
    #[inline(always)]
    pub fn luhn_shortfall(&self) -> u64 {
        const DOUBLED: u64 = 0xff00_ff00_ff00_ff00;
        let weighted = |word: u64| word + (word & DOUBLED) - 9 * (((word + 3 * ONES) >> 3) & ONES & DOUBLED);
        let sum =
            (weighted(self.words[0]) + weighted(self.words[1]) + weighted(self.words[2])).wrapping_mul(ONES) >> 56;
        (250 - sum) % 10
    }

    /// Replaces the last digit, which must be 0, with the Luhn check digit.
    #[inline(always)]
    pub fn with_luhn_digit(mut self) -> Self {
        self.words[0] += self.luhn_shortfall();
        self
    }

    /// Overwrites the digits of `text`, and keeps its separators.
    #[inline(always)]
    pub fn write_over(&self, text: &mut [u8]) {
        let [third, second, first] = self.words.map(|word| (word + ONES * u64::from(b'0')).to_be_bytes());
        let all = [first, second, third];
        let digits = &all.as_flattened()[8 * WORDS - self.len as usize..];
        if text.len() == digits.len() {
            return text.copy_from_slice(digits);
        }
        text.iter_mut().filter(|byte| byte.is_ascii_digit()).zip(digits).for_each(|(place, digit)| *place = *digit);
    }
}
