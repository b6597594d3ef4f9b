//! Decodes SQLite values into Arrow arrays. A value is accepted only if the column's type represents it exactly.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, BinaryBuilder, Decimal128Builder, Float64Builder, Int64Builder};
use chrono::{NaiveDate, NaiveTime, Timelike};
use rusqlite::types::ValueRef;
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Result, Type, Unit, ValueForm};

const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

pub struct Decoder {
    ty: Type,
    form: ValueForm,
    builder: Builder,
    scratch: Vec<u8>,
}

enum Builder {
    Integers(Int64Builder),
    Floats(Float64Builder),
    Decimals(Decimal128Builder),
    Bytes(BinaryBuilder),
}

impl Decoder {
    pub fn new(ty: &Type, form: ValueForm) -> Self {
        let ty = if form == ValueForm::Verbatim { Type::BYTES } else { ty.clone() };
        let builder = match ty {
            Type::Boolean | Type::Integer { .. } | Type::Date | Type::Time { .. } | Type::Timestamp { .. } => {
                Builder::Integers(Int64Builder::new())
            }
            Type::Float { .. } => Builder::Floats(Float64Builder::new()),
            Type::Decimal { .. } => Builder::Decimals(Decimal128Builder::new().with_data_type(ty.arrow())),
            _ => Builder::Bytes(BinaryBuilder::new()),
        };
        Self { ty, form, builder, scratch: Vec::new() }
    }

    /// Returns `None` if the column's type cannot represent the value.
    pub fn push(&mut self, value: ValueRef) -> Option<()> {
        let non_null = Some(value).filter(|value| *value != ValueRef::Null);
        match (&mut self.builder, non_null) {
            (Builder::Integers(column), None) => column.append_null(),
            (Builder::Floats(column), None) => column.append_null(),
            (Builder::Decimals(column), None) => column.append_null(),
            (Builder::Bytes(column), None) => column.append_null(),
            (Builder::Integers(column), _) => column.append_value(decode_integer(value, &self.ty)?),
            (Builder::Floats(column), _) => column.append_value(decode_float(value)?),
            (Builder::Decimals(column), _) => column.append_value(decode_decimal(value, &self.ty, &mut self.scratch)?),
            (Builder::Bytes(column), _) if self.form == ValueForm::Verbatim => {
                column.append_value(to_verbatim(value, &mut self.scratch))
            }
            (Builder::Bytes(column), _) => column.append_value(decode_bytes(value, &self.ty, &mut self.scratch)?),
        }
        Some(())
    }

    /// The next type to try for a value that the current type cannot represent. Types only widen, so the retries end.
    pub fn wider(&self, value: ValueRef) -> Type {
        match (&self.ty, value) {
            (_, ValueRef::Blob(_)) => Type::BYTES,
            (_, ValueRef::Text(text)) if str::from_utf8(text).is_err() => Type::BYTES,
            (Type::Date, ValueRef::Text(_)) => Type::Timestamp { unit: Unit::Microsecond, zone: None },
            (Type::Text { .. } | Type::Json | Type::Numeric, _) | (_, ValueRef::Text(_)) => Type::TEXT,
            (Type::Float { .. }, _) => Type::Numeric,
            (_, ValueRef::Integer(_)) => Type::signed(64),
            _ => Type::Float { bits: 64 },
        }
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let values: ArrayRef = match &mut self.builder {
            Builder::Integers(column) => ArrayBuilder::finish(column),
            Builder::Floats(column) => ArrayBuilder::finish(column),
            Builder::Decimals(column) => ArrayBuilder::finish(column),
            Builder::Bytes(column) => Arc::new(column.finish()),
        };
        exact_cast(&values, &self.ty.arrow())
    }
}

fn decode_integer(value: ValueRef, ty: &Type) -> Option<i64> {
    match (ty, value) {
        (Type::Integer { .. }, ValueRef::Integer(number)) | (Type::Boolean, ValueRef::Integer(number @ 0..=1)) => {
            Some(number)
        }
        (Type::Date | Type::Timestamp { .. }, ValueRef::Text(text @ (b"infinity" | b"-infinity"))) => {
            let largest = if *ty == Type::Date { i32::MAX.into() } else { i64::MAX };
            Some(if text[0] == b'-' { -largest } else { largest })
        }
        (Type::Date, _) => parse_date(value.as_str().ok()?),
        (Type::Time { .. }, _) => parse_time(value.as_str().ok()?),
        (Type::Timestamp { zone, .. }, _) => {
            let text = value.as_str().ok()?;
            let text = if zone.is_some() { text.strip_suffix("+00:00").or(text.strip_suffix('Z'))? } else { text };
            let (day, clock) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
            Some(parse_date(day)? * MICROSECONDS_PER_DAY + parse_time(clock)?)
        }
        _ => None,
    }
}

/// Parses a date such as `2024-01-31` into days since the epoch.
fn parse_date(text: &str) -> Option<i64> {
    let date: NaiveDate =
        text.parse().ok().filter(|_| text.len() == 10 && text.starts_with(|c: char| c.is_ascii_digit()))?;
    Some(date.to_epoch_days().into())
}

/// Parses a time such as `23:59`, with optional seconds and up to six decimals, into microseconds.
fn parse_time(text: &str) -> Option<i64> {
    let time: NaiveTime =
        text.parse().ok().filter(|time: &NaiveTime| text.len() <= 15 && time.nanosecond() < 1_000_000_000)?;
    time.nanosecond()
        .is_multiple_of(1000)
        .then(|| i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
}

fn decode_float(value: ValueRef) -> Option<f64> {
    match value {
        ValueRef::Real(number) => Some(number),
        ValueRef::Integer(number) if number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => Some(number as f64),
        ValueRef::Text(b"NaN") => Some(f64::NAN),
        _ => None,
    }
}

fn decode_decimal(value: ValueRef, ty: &Type, scratch: &mut Vec<u8>) -> Option<i128> {
    let Type::Decimal { precision, scale } = *ty else { return None };
    let text = str::from_utf8(decode_bytes(value, &Type::Numeric, scratch)?).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let padding = usize::from(scale).checked_sub(fraction.len())?;
    let mut digits =
        whole.trim_start_matches('-').chars().chain(fraction.chars()).chain(std::iter::repeat_n('0', padding));
    let magnitude =
        digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into()))?;
    (magnitude < 10i128.pow(precision.into())).then_some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn decode_bytes<'a>(value: ValueRef<'a>, ty: &Type, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    scratch.clear();
    // A number is written with the fewest digits that read back as the same number.
    let bytes = match value {
        ValueRef::Integer(number) => write!(scratch, "{number}").ok().map(|()| &scratch[..])?,
        // SQLite reads infinity back only from a spelling such as `9e999`, which is not a valid decimal.
        ValueRef::Real(number) if number.is_infinite() && *ty == Type::Numeric => return None,
        ValueRef::Real(number) if number.is_infinite() => &b"-9e999"[usize::from(number > 0.0)..],
        ValueRef::Real(number) => write!(scratch, "{number}").ok().map(|()| &scratch[..])?,
        ValueRef::Text(text) if *ty == Type::Uuid => {
            scratch.extend(uuid::Uuid::try_parse_ascii(text).ok().filter(|_| text.len() == 36)?.as_bytes());
            return Some(scratch);
        }
        ValueRef::Text(text) if *ty != Type::Numeric => text,
        ValueRef::Blob(blob) if *ty == Type::BYTES => blob,
        _ => return None,
    };
    let fits = match ty {
        Type::Text { max_chars, .. } => {
            str::from_utf8(bytes).is_ok_and(|text| max_chars.is_none_or(|max| text.chars().count() <= max as usize))
        }
        Type::Json => serde_json::from_slice::<&serde_json::value::RawValue>(bytes).is_ok(),
        other => matches!(other, Type::Bytes { .. } | Type::Numeric),
    };
    fits.then_some(bytes)
}

/// Encodes the verbatim form: a letter for the storage class, then the value.
fn to_verbatim<'a>(value: ValueRef, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let (tag, bytes) = match value {
        ValueRef::Integer(number) => (b'i', &number.to_le_bytes()[..]),
        ValueRef::Real(number) => (b'r', &number.to_le_bytes()[..]),
        ValueRef::Text(text) => (b't', text),
        ValueRef::Blob(blob) => (b'b', blob),
        ValueRef::Null => (b'n', &[][..]),
    };
    scratch.clear();
    scratch.push(tag);
    scratch.extend_from_slice(bytes);
    scratch
}

pub fn from_verbatim(bytes: &[u8]) -> ValueRef<'_> {
    let eight_bytes = |bytes: &[u8]| bytes.try_into().unwrap_or_default();
    match bytes {
        [b'i', number @ ..] => ValueRef::Integer(i64::from_le_bytes(eight_bytes(number))),
        [b'r', number @ ..] => ValueRef::Real(f64::from_le_bytes(eight_bytes(number))),
        [b't', text @ ..] => ValueRef::Text(text),
        [b'b', blob @ ..] => ValueRef::Blob(blob),
        _ => ValueRef::Null,
    }
}
