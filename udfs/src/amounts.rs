//! Arithmetic on a column of any numeric type, with results that stay within the type's range.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};

use crate::MaskError;
use crate::number::{exact_cast, from_units, to_units};
use crate::text::rewrite;

/// A number, and the range of its column.
#[derive(Clone)]
pub(crate) enum Amount {
    /// `units / 10^scale`.
    Exact { units: i128, scale: i32, range: RangeInclusive<i128> },
    /// A value within `±largest`. NaN and the infinities are also passed this way, but changes to them are ignored.
    Float { value: f64, largest: f64 },
}

impl Amount {
    pub fn value(&self) -> f64 {
        match *self {
            Self::Exact { units, scale, .. } => units as f64 / 10f64.powi(scale),
            Self::Float { value, .. } => value,
        }
    }

    /// Parses decimal text from a column that allows `whole_digits` digits before the point.
    fn parse(text: &str, whole_digits: i32) -> Self {
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
        let units = text
            .trim_start_matches('-')
            .bytes()
            .filter(|&byte| byte != b'.')
            .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into()));
        let max_units = 10i128.pow((whole_digits + scale).min(38) as u32) - 1;
        match units.filter(|&units| units <= max_units / 10 && scale <= 37) {
            Some(units) => Self::Exact {
                units: if text.starts_with('-') { -units } else { units },
                scale,
                range: -max_units..=max_units,
            },
            None => {
                let largest = (0.999_999 * 10f64.powi(whole_digits)).min(f64::MAX);
                // A number too large for a float is still finite, so it must be masked.
                let value =
                    text.parse().map_or(f64::NAN, |value: f64| match text.ends_with(|c: char| c.is_ascii_digit()) {
                        true => value.clamp(-largest, largest),
                        false => value,
                    });
                Self::Float { value, largest }
            }
        }
    }

    fn write(&self, text: &mut String) {
        let _ = match *self {
            Self::Float { value, .. } => write!(text, "{value}"),
            Self::Exact { units, scale: 0, .. } => write!(text, "{units}"),
            Self::Exact { units, scale, .. } => {
                let sign = if units < 0 { "-" } else { "" };
                let unit = 10i128.pow(scale as u32);
                let width = scale as usize;
                write!(text, "{sign}{}.{:0width$}", units.abs() / unit, units.abs() % unit)
            }
        };
    }
}

fn unit_range(data_type: &DataType) -> RangeInclusive<i128> {
    let bits = 8 * data_type.primitive_width().unwrap_or(8);
    match *data_type {
        DataType::Decimal128(precision, _) => 1 - 10i128.pow(precision.into())..=10i128.pow(precision.into()) - 1,
        _ if data_type.is_signed_integer() => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        _ => 0..=(1 << bits) - 1,
    }
}

/// Converts every row to an [`Amount`], applies `change`, and converts the results back to the column's type.
pub(crate) fn change_amounts(values: &ArrayRef, change: impl FnOnce(&mut [Amount])) -> Result<ArrayRef, MaskError> {
    let data_type = values.data_type();
    if let Some(units) = to_units(values)? {
        let scale = i32::from(units.scale());
        let range = unit_range(data_type);
        let mut amounts: Vec<_> =
            units.values().iter().map(|&units| Amount::Exact { units, scale, range: range.clone() }).collect();
        change(&mut amounts);
        let changed = amounts.iter().map(|amount| if let Amount::Exact { units, .. } = amount { *units } else { 0 });
        return from_units(changed.collect(), values);
    }
    if data_type.is_floating() {
        let largest = [65_504.0, f32::MAX.into(), f64::MAX][data_type.primitive_width().unwrap_or(8) / 4];
        let floats = exact_cast(values, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>().values();
        let mut amounts: Vec<_> = floats.iter().map(|&value| Amount::Float { value, largest }).collect();
        change(&mut amounts);
        let changed = floats
            .iter()
            .zip(amounts)
            .map(|(&original, new)| if original.is_finite() { new.value() } else { original });
        return exact_cast(&(Arc::new(Float64Array::new(changed.collect(), values.nulls().cloned())) as _), data_type);
    }
    let whole_digits = if let DataType::Decimal256(precision, scale) = *data_type {
        i32::from(precision) - i32::from(scale)
    } else {
        1000
    };
    let texts = exact_cast(values, &DataType::Utf8)?;
    let texts = texts.as_string::<i32>();
    let mut amounts: Vec<_> = texts.iter().map(|text| Amount::parse(text.unwrap_or("0"), whole_digits)).collect();
    change(&mut amounts);
    let changed = rewrite(texts, |row, original, text| match original.ends_with(|c: char| c.is_ascii_digit()) {
        true => amounts[row].write(text),
        false => text.push_str(original),
    });
    exact_cast(&changed?, data_type)
}
