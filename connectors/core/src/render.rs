//! Renders values as exact text, for systems that lack their type. Nested values become JSON.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};

use crate::{Error, Result, Type, Unit};

/// Appends the text of the value in one row. The value must not be NULL.
pub type Renderer = Box<dyn Fn(usize, &mut String) + Send>;

/// Casts, but fails where Arrow's default cast gives NULL. Arrow's message is dropped, because it quotes the value.
pub fn exact_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(values.clone());
    }
    cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
        .map_err(|_| Error::new(format!("a value does not fit the type {to}"), "exclude the column, or mask it"))
}

/// Returns the raw day or tick counts of a column of dates, times, timestamps or durations.
pub fn ticks(values: &ArrayRef) -> Result<arrow::buffer::ScalarBuffer<i64>> {
    let values = match values.data_type() {
        DataType::Time32(_) => &exact_cast(values, &DataType::Int32)?,
        _ => values,
    };
    Ok(exact_cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
}

/// Renders every value as text.
pub fn texts(values: &ArrayRef, ty: &Type) -> Result<StringArray> {
    if ty.arrow() == DataType::Utf8 || matches!(ty, Type::Integer { .. } | Type::Float { .. } | Type::Boolean) {
        return Ok(exact_cast(values, &DataType::Utf8)?.as_string().clone());
    }
    let render = renderer(values, ty)?;
    let mut texts = StringBuilder::new();
    let mut text = String::new();
    for row in 0..values.len() {
        text.clear();
        texts.append_option(values.is_valid(row).then(|| render(row, &mut text)).map(|()| &text));
    }
    Ok(texts.finish())
}

pub fn renderer(values: &ArrayRef, ty: &Type) -> Result<Renderer> {
    let values = exact_cast(values, &ty.arrow())?;
    Ok(match ty.clone() {
        Type::Date => {
            let days = ticks(&values)?;
            Box::new(move |row, text| match days[row] {
                day if day.abs() >= i32::MAX.into() => push_infinity(day, text),
                day => date(day, text),
            })
        }
        Type::Timestamp { unit, zone } => {
            let ticks = ticks(&values)?;
            Box::new(move |row, text| match ticks[row] {
                ticks if ticks.saturating_abs() == i64::MAX => push_infinity(ticks, text),
                ticks => {
                    push_timestamp(ticks, unit, ' ', text);
                    text.push_str(if zone.is_some() { "+00:00" } else { "" });
                }
            })
        }
        Type::Time { unit } | Type::Duration { unit } => {
            let ticks = ticks(&values)?;
            Box::new(move |row, text| push_time(ticks[row], unit, text))
        }
        Type::Decimal { precision: ..=38, scale } => {
            let numbers = values.as_primitive::<Decimal128Type>().values().clone();
            Box::new(move |row, text| {
                text.push_str(if numbers[row] < 0 { "-" } else { "" });
                push_padded(numbers[row].unsigned_abs(), usize::from(scale) + 1, text);
                if scale > 0 {
                    text.insert(text.len() - usize::from(scale), '.');
                }
            })
        }
        Type::Uuid => Box::new(move |row, text| {
            let uuid = uuid::Uuid::from_slice(values.as_fixed_size_binary().value(row)).unwrap_or_default();
            let _ = write!(text, "{uuid}");
        }),
        Type::List { item } => {
            let offsets = values.as_list::<i32>().offsets().clone();
            let items = json_renderer(values.as_list::<i32>().values(), &item)?;
            Box::new(move |row, text| {
                enclose("[]", offsets[row]..offsets[row + 1], text, |at, text| items(at as usize, text))
            })
        }
        Type::Struct { fields } => {
            let members = fields.iter().zip(values.as_struct().columns());
            let members: Vec<_> = members
                .map(|((name, ty), values)| Ok((json_string(name), json_renderer(values, ty)?)))
                .collect::<Result<_>>()?;
            Box::new(move |row, text| {
                enclose("{}", &members, text, |(name, member), text| {
                    text.extend([name, ":"]);
                    member(row, text);
                });
            })
        }
        Type::Map { key, value } => {
            let map = values.as_map();
            let offsets = map.offsets().clone();
            let keys = renderer(map.keys(), &key)?;
            let values = json_renderer(map.values(), &value)?;
            Box::new(move |row, text| {
                enclose("{}", offsets[row] as usize..offsets[row + 1] as usize, text, |at, text| {
                    push_quoted(&keys, at, text);
                    text.push(':');
                    values(at, text);
                });
            })
        }
        _ => {
            let formatter = ArrayFormatter::try_new(&values, &FormatOptions::new()).map_err(Error::internal)?;
            let mut all = String::new();
            let mut ends = vec![0];
            for row in 0..values.len() {
                formatter.value(row).write(&mut all).map_err(|_| Error::internal("a value has no text form"))?;
                ends.push(all.len());
            }
            Box::new(move |row, text| text.push_str(&all[ends[row]..ends[row + 1]]))
        }
    })
}

/// Like [`renderer`], but renders JSON, and accepts NULL.
fn json_renderer(values: &ArrayRef, ty: &Type) -> Result<Renderer> {
    let nulls = values.logical_nulls();
    let plain = renderer(values, ty)?;
    let is_number = matches!(ty, Type::Integer { .. } | Type::Float { .. } | Type::Decimal { .. } | Type::Numeric);
    let is_json = matches!(ty, Type::Boolean | Type::Json | Type::List { .. } | Type::Struct { .. } | Type::Map { .. });
    Ok(Box::new(move |row, text| match &nulls {
        Some(nulls) if nulls.is_null(row) => text.push_str("null"),
        _ if is_json => plain(row, text),
        _ if is_number => {
            let start = text.len();
            plain(row, text);
            // JSON has no NaN and no infinity.
            if !text.ends_with(|c: char| c.is_ascii_digit()) {
                text.insert(start, '"');
                text.push('"');
            }
        }
        _ => push_quoted(&plain, row, text),
    }))
}

fn push_quoted(plain: &Renderer, row: usize, text: &mut String) {
    let start = text.len();
    plain(row, text);
    let string = json_string(&text[start..]);
    text.replace_range(start.., &string);
}

pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn enclose<T>(brackets: &str, items: impl IntoIterator<Item = T>, text: &mut String, write: impl Fn(T, &mut String)) {
    text.push_str(&brackets[..1]);
    for (index, item) in items.into_iter().enumerate() {
        text.push_str(if index > 0 { "," } else { "" });
        write(item, text);
    }
    text.push_str(&brackets[1..]);
}

/// Appends a date and a time of day, with `separator` between them.
pub fn push_timestamp(ticks: i64, unit: Unit, separator: char, text: &mut String) {
    let per_day = unit.per_second() * 86_400;
    date(ticks.div_euclid(per_day), text);
    text.push(separator);
    push_time(ticks.rem_euclid(per_day), unit, text);
}

fn push_infinity(sign: i64, text: &mut String) {
    text.push_str(if sign < 0 { "-infinity" } else { "infinity" });
}

/// Appends an ISO 8601 date. The year before 0001 is 0000, and the year before that is -0001.
fn date(day: i64, text: &mut String) {
    // The calendar repeats every 400 years, which makes it possible to render years outside chrono's range.
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let date = NaiveDate::from_epoch_days(day.rem_euclid(DAYS_IN_400_YEARS) as i32).unwrap_or_default();
    let year = i64::from(date.year()) + 400 * day.div_euclid(DAYS_IN_400_YEARS);
    text.push_str(if year < 0 { "-" } else { "" });
    push_padded(year.unsigned_abs(), 4, text);
    push_two_digits('-', date.month().into(), text);
    push_two_digits('-', date.day().into(), text);
}

/// Appends a number, padded with leading zeros to `width`.
fn push_padded(number: impl itoa::Integer, width: usize, text: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    text.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    text.push_str(digits);
}

fn push_two_digits(separator: char, number: u64, text: &mut String) {
    text.extend([separator, (b'0' + (number / 10) as u8).into(), (b'0' + (number % 10) as u8).into()]);
}

fn push_time(ticks: i64, unit: Unit, text: &mut String) {
    let per_second = unit.per_second().unsigned_abs();
    let seconds = ticks.unsigned_abs() / per_second;
    let fraction = ticks.unsigned_abs() % per_second;
    text.push_str(if ticks < 0 { "-" } else { "" });
    push_padded(seconds / 3600, 2, text);
    push_two_digits(':', seconds / 60 % 60, text);
    push_two_digits(':', seconds % 60, text);
    if fraction > 0 {
        text.push('.');
        push_padded(fraction, 3 * unit as usize, text);
        text.truncate(text.trim_end_matches('0').len());
    }
}
