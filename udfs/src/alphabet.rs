//! Ranks text by character class. Each letter or digit is a numeral in its alphabet, and other characters are kept.

use std::sync::LazyLock;

use crate::cipher::{NumeralReader, NumeralWriter};

#[derive(Clone, Copy)]
struct AsciiClass {
    first: u8,
    radix: u8,
}

/// The alphabet of each ASCII byte. A punctuation character forms an alphabet of size one, so it never changes.
static ASCII: [AsciiClass; 256] = {
    let mut classes = [AsciiClass { first: 0, radix: 1 }; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => AsciiClass { first: b'0', radix: 10 },
            b'a'..=b'z' => AsciiClass { first: b'a', radix: 26 },
            b'A'..=b'Z' => AsciiClass { first: b'A', radix: 26 },
            other => AsciiClass { first: other, radix: 1 },
        };
        byte += 1;
    }
    classes
};

/// The frozen alphabets. A form is one case of one alphabet, and all its characters have the same UTF-8 width.
struct Alphabets {
    forms: Vec<Vec<char>>,
    /// Indexed by code point. The high bits hold the form's number (from 1, or 0 for none), and the low [`INDEX_BITS`]
    /// hold the character's index in that form.
    positions: Vec<u32>,
}

const INDEX_BITS: u32 = 18;

static ALPHABETS: LazyLock<Alphabets> = LazyLock::new(|| {
    let code = |hex: &str| u32::from_str_radix(hex, 16).ok().and_then(char::from_u32);
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(code(first)?..=code(last)?)
    };
    let lines = veilflow_data::ALPHABETS.lines().filter(|line| !line.starts_with('#'));
    let forms: Vec<Vec<char>> = ["30-39", "61-7A", "41-5A"]
        .into_iter()
        .chain(lines.flat_map(|line| line.split('|')))
        .map(|form| form.split_whitespace().filter_map(range).flatten().collect())
        .collect();
    let mut positions = vec![0; 1 << INDEX_BITS];
    for (form, number) in forms.iter().zip(1u32..) {
        form.iter().zip(0u32..).for_each(|(&letter, index)| positions[letter as usize] = number << INDEX_BITS | index);
    }
    Alphabets { forms, positions }
});

impl Alphabets {
    #[inline]
    fn find(&self, character: char) -> Option<(&[char], u32)> {
        let position = *self.positions.get(character as usize)?;
        let form = (position >> INDEX_BITS).checked_sub(1)?;
        Some((&self.forms[form as usize], position & ((1 << INDEX_BITS) - 1)))
    }
}

/// Whether masking replaces this character.
#[inline(always)]
pub fn is_symbol(character: char) -> bool {
    if character.is_ascii() { character.is_ascii_alphanumeric() } else { ALPHABETS.find(character).is_some() }
}

/// The number of ASCII bytes processed together, so that each multiplication need not wait for the previous one.
const GROUP: usize = 4;

#[inline(always)]
fn numeral(byte: u8) -> (u64, u64) {
    let class = ASCII[usize::from(byte)];
    ((byte - class.first).into(), class.radix.into())
}

#[inline(always)]
fn rank_each(bytes: &[u8], numerals: &mut NumeralWriter) {
    for (numeral, radix) in bytes.iter().map(|&byte| numeral(byte)) {
        numerals.put(numeral, radix);
    }
}

#[inline(always)]
fn unrank_each(bytes: &mut [u8], numerals: &mut NumeralReader) {
    for byte in bytes {
        let class = ASCII[usize::from(*byte)];
        *byte = class.first + numerals.take(class.radix.into()) as u8;
    }
}

#[inline(always)]
pub fn rank(text: &str, numerals: &mut NumeralWriter) {
    if text.is_ascii() {
        let (groups, rest) = text.as_bytes().as_chunks::<GROUP>();
        for group in groups {
            let (value, size) = group
                .iter()
                .map(|&byte| numeral(byte))
                .fold((0, 1), |(value, size), (numeral, radix)| (value * radix + numeral, size * radix));
            if !numerals.try_put(value, size) {
                rank_each(group, numerals);
            }
        }
        rank_each(rest, numerals);
    } else {
        let alphabets = &*ALPHABETS;
        for (form, index) in text.chars().filter_map(|character| alphabets.find(character)) {
            numerals.put(index.into(), form.len() as u64);
        }
    }
}

/// Overwrites `masked`, a copy of `text`, with the letters and digits that `numerals` encode.
#[inline(always)]
pub fn unrank(text: &str, numerals: &mut NumeralReader, masked: &mut [u8]) {
    if text.is_ascii() {
        let (groups, rest) = masked.as_chunks_mut::<GROUP>();
        for group in groups {
            let classes = group.map(|byte| ASCII[usize::from(byte)]);
            match numerals.try_take(classes.map(|class| class.radix.into())) {
                Some(taken) => *group = std::array::from_fn(|at| classes[at].first + taken[at] as u8),
                None => unrank_each(group, numerals),
            }
        }
        unrank_each(rest, numerals);
    } else {
        let alphabets = &*ALPHABETS;
        for (at, character) in text.char_indices() {
            if let Some((form, _)) = alphabets.find(character) {
                form[numerals.take(form.len() as u64) as usize].encode_utf8(&mut masked[at..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_letter_and_digit_has_an_alphabet_of_its_own_width() {
        for form in &ALPHABETS.forms {
            assert!(form.len() >= 2);
            assert!(form.iter().all(|letter| letter.len_utf8() == form[0].len_utf8()));
        }
        // Unicode classes some of these as alphabetic. They are accents shared between scripts, and are kept like
        // punctuation.
        let is_accent = |c: char| matches!(c, '\u{300}'..='\u{36f}' | '\u{64b}'..='\u{655}' | '\u{670}' | '\u{1ab0}'..='\u{1aff}' | '\u{1dc0}'..='\u{1dff}');
        let missing: Vec<char> =
            ('\0'..=char::MAX).filter(|&c| c.is_alphanumeric() && !is_symbol(c) && !is_accent(c)).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
