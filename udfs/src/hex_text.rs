//! Hexadecimal identifiers in text, whatever their separators and case.

use crate::alphabet::is_symbol;

/// Returns the number and its count of hexadecimal digits, which can be at most 32.
#[inline]
pub fn parse(value: &str) -> Option<(u128, u32)> {
    let mut number = 0u128;
    let mut digits = 0;
    for byte in value.bytes().filter(u8::is_ascii_alphanumeric) {
        (number, digits) = (number << 4 | u128::from(char::from(byte).to_digit(16)?), digits + 1);
    }
    let has_no_other_symbols = value.is_ascii() || !value.chars().any(|c| !c.is_ascii() && is_symbol(c));
    (digits <= 32 && has_no_other_symbols).then_some((number, digits))
}

/// Overwrites the digits of `text` with `number`, in upper case if the original was in upper case.
#[inline]
pub fn write_over(mut number: u128, text: &mut [u8]) {
    let is_upper = text.iter().any(u8::is_ascii_uppercase) && !text.iter().any(u8::is_ascii_lowercase);
    let digits = if is_upper { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    for place in text.iter_mut().rev().filter(|byte| byte.is_ascii_alphanumeric()) {
        (*place, number) = (digits[number as usize & 15], number >> 4);
    }
}
