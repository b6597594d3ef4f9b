//! Converts the binary format of `numeric`: a count, a weight, a sign and a display scale, then base-10,000 digits.

use std::io::Write;

const NEGATIVE: u16 = 0x4000;
const SPECIALS: [(u16, &str); 3] = [(0xc000, "NaN"), (0xd000, "Infinity"), (0xf000, "-Infinity")];

struct Numeric<'a> {
    /// The power of 10,000 of the first group.
    weight: i32,
    sign: u16,
    scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([_, weight, sign, scale], groups) = bytes.as_chunks().0.split_first_chunk()?;
        let weight = i16::from_be_bytes(*weight).into();
        let scale = u16::from_be_bytes(*scale).into();
        Some(Self { weight, sign: u16::from_be_bytes(*sign), scale, groups })
    }

    #[inline]
    fn group(&self, power: i32) -> u16 {
        let index = usize::try_from(self.weight - power).ok();
        index.and_then(|index| self.groups.get(index)).map_or(0, |group| u16::from_be_bytes(*group))
    }
}

/// The value times `10^scale`; `None` for NaN and the infinities.
#[inline]
pub fn to_unscaled(bytes: &[u8], scale: u8) -> Option<i128> {
    let numeric = Numeric::parse(bytes).filter(|numeric| numeric.sign & !NEGATIVE == 0)?;
    let whole_groups = i32::from(scale / 4);
    let rest = u32::from(scale % 4);
    let mut value: u128 = 0;
    for power in (-whole_groups..=numeric.weight).rev() {
        value = value.checked_mul(10_000)? + u128::from(numeric.group(power));
    }
    let last_digits = numeric.group(-whole_groups - 1) / 10u16.pow(4 - rest);
    let value = i128::try_from(value.checked_mul(10u128.pow(rest))? + u128::from(last_digits)).ok()?;
    Some(if numeric.sign == NEGATIVE { -value } else { value })
}

/// Appends the text that the server would print.
pub fn to_text(bytes: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let numeric = Numeric::parse(bytes)?;
    if let Some((_, name)) = SPECIALS.iter().find(|(sign, _)| *sign == numeric.sign) {
        return text.write_all(name.as_bytes()).ok();
    }
    let digits = |power| [1000, 100, 10, 1].map(|unit| b'0' + (numeric.group(power) / unit % 10) as u8);
    text.extend((numeric.sign == NEGATIVE).then_some(b'-'));
    let start = text.len();
    text.extend((0..=numeric.weight).rev().flat_map(digits).skip_while(|&digit| digit == b'0'));
    text.extend((text.len() == start).then_some(b'0'));
    text.extend((numeric.scale > 0).then_some(b'.'));
    text.extend((1..).flat_map(|place| digits(-place)).take(numeric.scale));
    Some(())
}

/// The server strips zero groups at either end by itself.
#[inline]
fn header(groups: usize, fraction_groups: usize, sign: u16, scale: usize, out: &mut Vec<u8>) {
    let weight = groups as isize - fraction_groups as isize - 1;
    out.extend_from_slice([groups as u16, weight as u16, sign, scale as u16].map(u16::to_be_bytes).as_flattened());
}

#[inline]
pub fn from_unscaled(value: i128, scale: u8, out: &mut Vec<u8>) {
    /// Divides `rest` by `unit`, and returns the remainder. Most values fit in 64 bits, where division is far cheaper.
    #[inline(always)]
    fn pop(rest: &mut u128, unit: u64) -> u16 {
        let (quotient, remainder) = match u64::try_from(*rest) {
            Ok(small) => ((small / unit).into(), small % unit),
            Err(_) => (*rest / u128::from(unit), (*rest % u128::from(unit)) as u64),
        };
        *rest = quotient;
        remainder as u16
    }
    let mut rest = value.unsigned_abs();
    let mut groups = [0; 12];
    let mut count = 0;
    if !scale.is_multiple_of(4) {
        let unit = 10u16.pow((scale % 4).into());
        (groups[0], count) = (pop(&mut rest, unit.into()) * (10_000 / unit), 1);
    }
    while rest > 0 {
        groups[count] = pop(&mut rest, 10_000);
        count += 1;
    }
    header(count, scale.div_ceil(4).into(), if value < 0 { NEGATIVE } else { 0 }, scale.into(), out);
    groups[..count].iter().rev().for_each(|group| out.extend_from_slice(&group.to_be_bytes()));
}

/// `None` if the text is not a plain decimal number within PostgreSQL's limits.
pub fn from_text(text: &str, out: &mut Vec<u8>) -> Option<()> {
    if let Some((sign, _)) = SPECIALS.iter().find(|(_, name)| *name == text) {
        header(0, 0, *sign, 0, out);
        return Some(());
    }
    let (sign, unsigned) = text.strip_prefix('-').map_or((0, text), |unsigned| (NEGATIVE, unsigned));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() > 131_072
        || fraction.len() > 16_383
        || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let value = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    let before = whole.as_bytes().rchunks(4).rev().map(value);
    let after = fraction.as_bytes().chunks(4).map(|digits| value(digits) * 10u16.pow(4 - digits.len() as u32));
    header(before.len() + after.len(), after.len(), sign, fraction.len(), out);
    before.chain(after).for_each(|group| out.extend_from_slice(&group.to_be_bytes()));
    Some(())
}
