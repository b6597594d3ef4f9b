//! Parses values from text, as the inverse of [`crate::render`]. Text is accepted only if the type can represent it
//! exactly.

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
    Integers(Vec<i64>),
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
            _ if *ty == Type::Boolean || ty.arrow().is_primitive() => Self::Integers(Vec::new()),
            _ => Self::Bytes { ends: vec![0], bytes: Vec::new() },
        }
    }
}

/// Takes a buffer, and replaces it with an empty one that has room for slightly more.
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
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Decimals(values) => values.push(0),
            Values::WideDecimals(values) => values.push(i256::ZERO),
            Values::Bytes { ends, bytes } => ends.push(bytes.len() as i32),
        }
    }

    /// Returns `None` if the value does not fit the type.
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
            (Values::Integers(values), ty) => values.push(count(text, ty)?),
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

    /// Appends a raw integer, day count or tick count, for drivers that return those. Returns `None` if the type is not
    /// stored as an integer.
    pub fn push_count(&mut self, count: i64) -> Option<()> {
        let Values::Integers(values) = &mut self.values else { return None };
        values.push(count);
        self.nulls.append_non_null();
        Some(())
    }

    /// Returns `None` if some text is not UTF-8.
    pub fn finish(&mut self) -> Option<ArrayRef> {
        let nulls = self.nulls.finish();
        let to = self.ty.arrow();
        let values: ArrayRef = match &mut self.values {
            Values::Integers(values) => Arc::new(Int64Array::new(take(values).into(), nulls)),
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

/// Whether a number consists only of a sign, digits and a decimal point.
pub fn is_plain(number: &str) -> bool {
    number.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))
}

/// Rewrites a number that may be in scientific notation as a plain decimal.
pub fn without_exponent(number: &str) -> Option<String> {
    /// Far beyond the range of any system's decimals.
    const MAX_EXPONENT: i64 = 200_000;
    let Some((digits, exponent)) = number.split_once(['e', 'E']) else { return Some(number.into()) };
    let (sign, digits) = digits.strip_prefix('-').map_or(("", digits), |rest| ("-", rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let point = whole.len() as i64
        + exponent.parse::<i64>().ok().filter(|power| (-MAX_EXPONENT..MAX_EXPONENT).contains(power))?;
    let padded = format!("{}{whole}{fraction}", "0".repeat((-point).max(0) as usize));
    let point = point.max(0) as usize;
    let padded = format!("{padded}{}", "0".repeat(point.saturating_sub(padded.len())));
    let whole = padded[..point].trim_start_matches('0');
    let fraction = &padded[point..];
    Some(format!("{sign}{whole:0>1}{}{fraction}", if fraction.is_empty() { "" } else { "." }))
}

/// Parses a value that is stored as an integer: a boolean, an integer, or a count of days or ticks.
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
        Type::Time { unit } => time_ticks(text, unit).filter(|ticks| (0..=unit.per_second() * 86_400).contains(ticks)),
        Type::Duration { unit } => time_ticks(text, unit),
        Type::Timestamp { unit, ref zone } => match parse_timestamp_ticks(text, unit) {
            Some((ticks, has_offset)) => (zone.is_some() || !has_offset).then_some(ticks),
            None => infinity(i64::MAX),
        },
        _ => ["0", "1", "false", "true"]
            .iter()
            .position(|word| text.eq_ignore_ascii_case(word.as_bytes()))
            .map(|position| position as i64 % 2),
    }
}

#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    let is_short = (1..=18).contains(&text.len());
    is_short.then(|| {
        text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
    })?
}

fn split_once(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    text.iter().position(|byte| *byte == separator).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn split_sign(text: &[u8]) -> (i64, &[u8]) {
    text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest))
}

/// Returns the first `max_digits` digits of a fraction, or `None` if any later digit is not zero.
fn fraction(text: &[u8], max_digits: usize) -> Option<&[u8]> {
    let (kept, rest) = text.split_at(text.len().min(max_digits));
    rest.iter().all(|byte| *byte == b'0').then_some(kept)
}

/// Parses a decimal, and returns it multiplied by ten to the power of `scale`.
#[inline]
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (sign, text) = split_sign(text);
    let (whole, after) = split_once(text, b'.');
    let kept = fraction(after, scale.into()).filter(|_| whole.len() + after.len() > 0)?;
    let mut magnitude = 0i128;
    for run in whole.chunks(18).chain(kept.chunks(18)) {
        let earlier = if magnitude == 0 { 0 } else { magnitude.checked_mul(POWERS_OF_TEN[run.len()])? };
        magnitude = earlier.checked_add(digits(run)?.into())?;
    }
    if kept.len() < scale.into() {
        magnitude = magnitude.checked_mul(POWERS_OF_TEN[usize::from(scale) - kept.len()])?;
    }
    (magnitude < POWERS_OF_TEN[usize::from(precision)]).then_some(if sign < 0 { -magnitude } else { magnitude })
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < 39 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Parses a date such as `2024-01-31`, with a year of four to six digits, into days from 1970.
pub fn date(text: &[u8]) -> Option<i64> {
    let (sign, text) = split_sign(text);
    let (year, &[b'-', m0, m1, b'-', d0, d1]) = text.split_last_chunk()? else { return None };
    let year = digits(year).filter(|_| (4..=6).contains(&year.len()))? * sign;
    let date = NaiveDate::from_ymd_opt(year as i32, digits(&[m0, m1])? as u32, digits(&[d0, d1])? as u32)?;
    Some(date.to_epoch_days().into())
}

/// Parses a time such as `23:59`, with an optional sign, seconds and fraction. The hours may exceed 24.
fn time_ticks(text: &[u8], unit: Unit) -> Option<i64> {
    let (sign, text) = split_sign(text);
    let below_sixty = |pair: [u8; 2]| digits(&pair).filter(|count| *count < 60);
    let (hours, rest) = split_once(text, b':');
    let (seconds, after) = match *rest {
        [m0, m1] => (below_sixty([m0, m1])? * 60, &[][..]),
        [m0, m1, b':', s0, s1] => (below_sixty([m0, m1])? * 60 + below_sixty([s0, s1])?, &[][..]),
        [m0, m1, b':', s0, s1, b'.', ref after @ ..] => (below_sixty([m0, m1])? * 60 + below_sixty([s0, s1])?, after),
        _ => return None,
    };
    let kept = fraction(after, 3 * unit as usize)?;
    let ticks = if kept.is_empty() { 0 } else { digits(kept)? * POWERS_OF_TEN[3 * unit as usize - kept.len()] as i64 };
    let seconds = digits(hours)?.checked_mul(3600)?.checked_add(seconds)?;
    Some(seconds.checked_mul(unit.per_second())?.checked_add(ticks)? * sign)
}

/// Parses a timestamp into ticks from 1970, and returns whether the text has a UTC offset.
pub fn parse_timestamp_ticks(text: &[u8], unit: Unit) -> Option<(i64, bool)> {
    let per_day = unit.per_second() * 86_400;
    let Some(gap) = text.iter().position(|byte| matches!(byte, b' ' | b'T')) else {
        return Some((date(text)?.checked_mul(per_day)?, false));
    };
    let rest = &text[gap + 1..];
    let (time, zone) =
        rest.split_at(rest.iter().position(|byte| !matches!(byte, b'0'..=b':' | b'.')).unwrap_or(rest.len()));
    let offset = match *zone.trim_ascii_start() {
        [] | [b'Z'] | [b'U', b'T', b'C'] => 0,
        [sign @ (b'+' | b'-'), h0, h1, ref rest @ ..] => {
            // Before time zones were standardized, an offset could have seconds.
            let (minutes, seconds) = split_once(rest.strip_prefix(b":").unwrap_or(rest), b':');
            let below_sixty =
                |text: &[u8]| if text.is_empty() { Some(0) } else { digits(text).filter(|count| *count < 60) };
            (digits(&[h0, h1])? * 3600 + below_sixty(minutes)? * 60 + below_sixty(seconds)?)
                * if sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let time = time_ticks(time, unit).filter(|ticks| *ticks < per_day)? - offset * unit.per_second();
    Some((
        (i128::from(date(&text[..gap])?) * i128::from(per_day) + i128::from(time)).try_into().ok()?,
        !zone.is_empty(),
    ))
}

/// Whether parsing the text as this type loses no information. A number's leading zero counts as information.
#[inline]
pub fn is_lossless(text: &[u8], ty: &Type) -> bool {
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
            is_lossless(text, &Type::signed(64)) && str::from_utf8(text).is_ok_and(is_same)
        }
        Type::Timestamp { zone: Some(_), unit } => {
            parse_timestamp_ticks(text, *unit).is_some_and(|(_, has_offset)| has_offset)
        }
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
    fn text_round_trips_or_is_refused() {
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
        for (ty, accepted, refused) in cases {
            accepted.iter().for_each(|text| assert_eq!(read_back(&ty, text).as_deref(), Some(*text)));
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
    fn an_offset_is_converted_to_utc() {
        let ty = Type::Timestamp { unit: Unit::Microsecond, zone: Some("UTC".into()) };
        for text in ["2024-01-01T01:30:00+01:30", "2023-12-31 19:00:00.0000000 -05:00", "2024-01-01 00:00 UTC"] {
            assert_eq!(read_back(&ty, text).unwrap(), "2024-01-01 00:00:00+00:00");
        }
    }
}
