//! Values from their text, the inverse of [`crate::render`]. A text is taken only if the type holds it exactly.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array, NullBufferBuilder, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Decimal256Type, i256};
use chrono::NaiveDate;

use crate::render::exact_cast;
use crate::{Type, Unit};

/// Builds the arrays of one column.
pub struct Decoder {
    pub ty: Type,
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Counts(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    WideDecimals(Vec<i256>),
    Bytes { ends: Vec<i32>, bytes: Vec<u8> },
}

impl Values {
    fn of(ty: &Type) -> Self {
        match ty {
            Type::Integer { bits: 64, signed: false } | Type::Decimal { precision: ..=38, .. } => {
                Self::Decimals(Vec::new())
            }
            Type::Decimal { .. } => Self::WideDecimals(Vec::new()),
            Type::Float { .. } => Self::Floats(Vec::new()),
            _ if *ty == Type::Boolean || ty.arrow().is_primitive() => Self::Counts(Vec::new()),
            _ => Self::Bytes { ends: vec![0], bytes: Vec::new() },
        }
    }
}

/// Hands over a buffer, and leaves room for as much again.
fn take<T>(buffer: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(buffer, Vec::with_capacity(buffer.len() + buffer.len() / 16))
}

impl Decoder {
    pub fn new(ty: Type) -> Self {
        Self { values: Values::of(&ty), ty, nulls: NullBufferBuilder::new(0) }
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Counts(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Decimals(values) => values.push(0),
            Values::WideDecimals(values) => values.push(i256::ZERO),
            Values::Bytes { ends, bytes } => ends.push(bytes.len() as i32),
        }
    }

    /// `None` if the type does not hold the value.
    #[inline]
    pub fn push(&mut self, text: &[u8]) -> Option<()> {
        match (&mut self.values, &self.ty) {
            (Values::Bytes { ends, bytes }, ty) => {
                match ty {
                    Type::Null => return None,
                    Type::Uuid => bytes.extend(uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes()),
                    _ => bytes.extend_from_slice(text),
                }
                ends.push(bytes.len() as i32);
            }
            (Values::Counts(values), ty) => values.push(count(text, ty)?),
            (Values::Floats(values), Type::Float { bits: 64 }) => values.push(str::from_utf8(text).ok()?.parse().ok()?),
            (Values::Floats(values), _) => values.push(str::from_utf8(text).ok()?.parse::<f32>().ok()?.into()),
            (Values::Decimals(values), &Type::Decimal { precision, scale }) => {
                values.push(decimal(text, precision, scale)?)
            }
            (Values::Decimals(values), _) => values.push(u64::try_from(decimal(text, 20, 0)?).ok()?.into()),
            (Values::WideDecimals(values), ty) => {
                let (text, &Type::Decimal { precision, scale }) = (str::from_utf8(text).ok()?, ty) else { return None };
                let parsed = arrow::compute::kernels::cast_utils::parse_decimal::<Decimal256Type>;
                // Arrow counts digits in one byte.
                let text = Some(text).filter(|number| number.len() < 256 && is_plain(number) && ty.admits(number))?;
                values.push(parsed(text, precision, scale as i8).ok()?);
            }
        }
        self.nulls.append_non_null();
        Some(())
    }

    /// For a driver that has the integer, the days or the ticks themselves. `None` for any other type.
    pub fn push_count(&mut self, count: i64) -> Option<()> {
        let Values::Counts(values) = &mut self.values else { return None };
        values.push(count);
        self.nulls.append_non_null();
        Some(())
    }

    /// `None` if some text is not UTF-8.
    pub fn finish(&mut self) -> Option<ArrayRef> {
        let (nulls, to) = (self.nulls.finish(), self.ty.arrow());
        let values: ArrayRef = match &mut self.values {
            Values::Counts(values) => Arc::new(Int64Array::new(take(values).into(), nulls)),
            Values::Floats(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Values::Decimals(values) => {
                let ty = if to == DataType::UInt64 { DataType::Decimal128(20, 0) } else { to.clone() };
                Arc::new(Decimal128Array::new(take(values).into(), nulls).with_data_type(ty))
            }
            Values::WideDecimals(values) => {
                Arc::new(Decimal256Array::new(take(values).into(), nulls).with_data_type(to.clone()))
            }
            Values::Bytes { ends, bytes } => {
                let offsets = OffsetBuffer::new(take(ends).into());
                let bytes = take(bytes).into();
                ends.push(0);
                match to {
                    DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes, nulls).ok()?),
                    _ => Arc::new(BinaryArray::new(offsets, bytes, nulls)),
                }
            }
        };
        let is_narrow = matches!(to, DataType::Date32 | DataType::Time32(_));
        exact_cast(&if is_narrow { exact_cast(&values, &DataType::Int32).ok()? } else { values }, &to).ok()
    }
}

/// Whether a number has nothing but a sign, digits and a point.
pub fn is_plain(number: &str) -> bool {
    number.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))
}

/// A number that may have an exponent, without one.
pub fn without_exponent(number: &str) -> Option<String> {
    /// Far past what any system's decimals reach.
    const MOST_ZEROS: i64 = 200_000;
    let Some((digits, exponent)) = number.split_once(['e', 'E']) else { return Some(number.into()) };
    let (sign, digits) = digits.strip_prefix('-').map_or(("", digits), |rest| ("-", rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let point = whole.len() as i64 + exponent.parse::<i64>().ok().filter(|power| power.abs() < MOST_ZEROS)?;
    let padded = format!("{}{whole}{fraction}", "0".repeat((-point).max(0) as usize));
    let point = point.max(0) as usize;
    let padded = format!("{padded}{}", "0".repeat(point.saturating_sub(padded.len())));
    let whole = padded[..point].trim_start_matches('0');
    let fraction = &padded[point..];
    Some(format!("{sign}{whole:0>1}{}{fraction}", if fraction.is_empty() { "" } else { "." }))
}

/// The value of a type that counts: a flag, an integer, or days or ticks.
pub fn count(text: &[u8], ty: &Type) -> Option<i64> {
    let infinity = |largest: i64| match text {
        b"infinity" => Some(largest),
        b"-infinity" => Some(-largest),
        _ => None,
    };
    match *ty {
        Type::Integer { bits, signed } => {
            let range = if signed { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1i128 << bits };
            decimal(text, 19, 0).filter(|number| range.contains(number)).map(|number| number as i64)
        }
        Type::Date => date(text).or_else(|| infinity(i32::MAX.into())),
        Type::Time { unit } => clock(text, unit).filter(|ticks| (0..=unit.per_second() * 86_400).contains(ticks)),
        Type::Duration { unit } => clock(text, unit),
        Type::Timestamp { unit, ref zone } => match moment(text, unit) {
            Some((ticks, has_offset)) => (zone.is_some() || !has_offset).then_some(ticks),
            None => infinity(i64::MAX),
        },
        _ => ["0", "1", "false", "true"]
            .iter()
            .position(|word| text.eq_ignore_ascii_case(word.as_bytes()))
            .map(|place| place as i64 % 2),
    }
}

#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    let is_short = (1..=18).contains(&text.len());
    is_short.then(|| {
        text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
    })?
}

fn split_once(text: &[u8], divider: u8) -> (&[u8], &[u8]) {
    text.iter().position(|byte| *byte == divider).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn sign_and_rest(text: &[u8]) -> (i64, &[u8]) {
    text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest))
}

/// The digits after a point, less any zeros past `most`.
fn fraction(text: &[u8], most: usize) -> Option<&[u8]> {
    let (kept, rest) = text.split_at(text.len().min(most));
    rest.iter().all(|byte| *byte == b'0').then_some(kept)
}

/// The number times ten to the `scale`.
#[inline]
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (sign, text) = sign_and_rest(text);
    let (whole, after) = split_once(text, b'.');
    let kept = fraction(after, scale.into()).filter(|_| whole.len() + after.len() > 0)?;
    let mut magnitude = 0i128;
    for run in whole.chunks(18).chain(kept.chunks(18)) {
        let earlier = if magnitude == 0 { 0 } else { magnitude.checked_mul(POWERS[run.len()])? };
        magnitude = earlier.checked_add(digits(run)?.into())?;
    }
    if kept.len() < scale.into() {
        magnitude = magnitude.checked_mul(POWERS[usize::from(scale) - kept.len()])?;
    }
    (magnitude < POWERS[usize::from(precision)]).then_some(if sign < 0 { -magnitude } else { magnitude })
}

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut place = 1;
    while place < 39 {
        powers[place] = powers[place - 1] * 10;
        place += 1;
    }
    powers
};

/// `2024-01-31`, with any number of digits for the year from four on.
pub fn date(text: &[u8]) -> Option<i64> {
    let (sign, text) = sign_and_rest(text);
    let (year, &[b'-', m0, m1, b'-', d0, d1]) = text.split_last_chunk()? else { return None };
    let year = digits(year).filter(|_| (4..=6).contains(&year.len()))? * sign;
    let date = NaiveDate::from_ymd_opt(year as i32, digits(&[m0, m1])? as u32, digits(&[d0, d1])? as u32)?;
    Some(date.to_epoch_days().into())
}

/// `23:59`, with or without a sign, seconds and a fraction. There may be more hours than in a day.
fn clock(text: &[u8], unit: Unit) -> Option<i64> {
    let (sign, text) = sign_and_rest(text);
    let sixtieths = |pair: [u8; 2]| digits(&pair).filter(|count| *count < 60);
    let (hours, rest) = split_once(text, b':');
    let (seconds, after) = match *rest {
        [m0, m1] => (sixtieths([m0, m1])? * 60, &[][..]),
        [m0, m1, b':', s0, s1] => (sixtieths([m0, m1])? * 60 + sixtieths([s0, s1])?, &[][..]),
        [m0, m1, b':', s0, s1, b'.', ref after @ ..] => (sixtieths([m0, m1])? * 60 + sixtieths([s0, s1])?, after),
        _ => return None,
    };
    let kept = fraction(after, 3 * unit as usize)?;
    let ticks = if kept.is_empty() { 0 } else { digits(kept)? * POWERS[3 * unit as usize - kept.len()] as i64 };
    let seconds = digits(hours)?.checked_mul(3600)?.checked_add(seconds)?;
    Some(seconds.checked_mul(unit.per_second())?.checked_add(ticks)? * sign)
}

/// Ticks from 1970, and whether the text says how far from UTC it is.
pub fn moment(text: &[u8], unit: Unit) -> Option<(i64, bool)> {
    let per_day = unit.per_second() * 86_400;
    let Some(gap) = text.iter().position(|byte| matches!(byte, b' ' | b'T')) else {
        return Some((date(text)?.checked_mul(per_day)?, false));
    };
    let rest = &text[gap + 1..];
    let (time, zone) =
        rest.split_at(rest.iter().position(|byte| !matches!(byte, b'0'..=b':' | b'.')).unwrap_or(rest.len()));
    let minutes = match *zone.trim_ascii_start() {
        [] | [b'Z'] | [b'U', b'T', b'C'] => 0,
        [sign @ (b'+' | b'-'), h0, h1, ref minutes @ ..] => {
            let minutes = if minutes.is_empty() { 0 } else { digits(minutes.strip_prefix(b":").unwrap_or(minutes))? };
            (digits(&[h0, h1])? * 60 + Some(minutes).filter(|minutes| *minutes < 60)?)
                * if sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let time = clock(time, unit).filter(|ticks| *ticks < per_day)? - minutes * 60 * unit.per_second();
    Some((
        (i128::from(date(&text[..gap])?) * i128::from(per_day) + i128::from(time)).try_into().ok()?,
        !zone.is_empty(),
    ))
}

/// Whether the type gives back all that the text says. A zero at the start of a number is such a thing.
#[inline]
pub fn is_faithful(text: &[u8], ty: &Type) -> bool {
    match ty {
        Type::Integer { .. } | Type::Decimal { .. } => {
            !matches!(text, [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
        }
        Type::Float { .. } => {
            let digits = |text: &str| {
                text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').to_owned()
            };
            let is_same =
                |text: &str| text.parse::<f64>().is_ok_and(|number| digits(&format!("{number:e}")) == digits(text));
            is_faithful(text, &Type::signed(64)) && str::from_utf8(text).is_ok_and(is_same)
        }
        Type::Timestamp { zone: Some(_), unit } => moment(text, *unit).is_some_and(|(_, has_offset)| has_offset),
        Type::Boolean => text.len() > 1,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::texts;

    fn read_back(ty: &Type, text: &str) -> Option<String> {
        let mut decoder = Decoder::new(ty.clone());
        decoder.push(text.as_bytes())?;
        Some(texts(&decoder.finish()?, ty).unwrap().value(0).into())
    }

    #[test]
    fn a_text_comes_back_the_same_or_is_refused() {
        let unit = Unit::Microsecond;
        let cases: [(Type, &[&str], &[&str]); 9] = [
            (Type::signed(8), &["-128", "127"], &["128", "", "-", "1.5", "1e2", " 1"]),
            (Type::Integer { bits: 64, signed: false }, &["18446744073709551615"], &["-1", "18446744073709551616"]),
            (Type::decimal(38, 2), &["-999999999999999999999999999999999999.99", "0.10"], &["0.001", ".", "NaN"]),
            (Type::decimal(65, 1), &["1000000000000000000000000000000000000000000.5"], &["0.25", "1e3"]),
            (Type::Date, &["0007-03-04", "-0043-03-15", "infinity"], &["0000-00-00", "2020-05-00", "2023-02-29"]),
            (Type::Time { unit }, &["23:59:59.000001"], &["25:00:00", "10:60:00", "10:00:00.0000001"]),
            (Type::Duration { unit }, &["-838:59:59.5"], &["1", "99999999999999999:00:00"]),
            (Type::Timestamp { unit, zone: None }, &["9999-12-31 23:59:59.999999"], &["2020-01-01 00:00:00Z"]),
            (Type::Uuid, &["01020304-0506-0708-090a-0b0c0d0e0f10"], &["0102"]),
        ];
        for (ty, taken, refused) in cases {
            taken.iter().for_each(|text| assert_eq!(read_back(&ty, text).as_deref(), Some(*text)));
            refused.iter().for_each(|text| assert_eq!(read_back(&ty, text), None, "{text}"));
        }
    }

    #[test]
    fn an_exponent_moves_the_point() {
        for (text, plain) in [("1.5E+3", "1500"), ("-1.25E-3", "-0.00125"), ("0E-2", "0.00"), ("12.34e1", "123.4")] {
            assert_eq!(without_exponent(text).unwrap(), plain);
        }
    }

    #[test]
    fn an_offset_is_taken_away() {
        let ty = Type::Timestamp { unit: Unit::Microsecond, zone: Some("UTC".into()) };
        for text in ["2024-01-01T01:30:00+01:30", "2023-12-31 19:00:00.0000000 -05:00", "2024-01-01 00:00 UTC"] {
            assert_eq!(read_back(&ty, text).unwrap(), "2024-01-01 00:00:00+00:00");
        }
    }
}
