//! CQL's types and values, to ours and back. What has no simple value travels as the server's own JSON.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use regex::{Captures, Regex};
use scylla::value::{CqlDate, CqlTime, CqlTimestamp, CqlTimeuuid, CqlValue};
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::parse::without_exponent;
use veilflow_connectors::render::{exact_cast, json_string, texts, ticks};
use veilflow_connectors::{Error, Result, Type, Unit};

/// The day that CQL counts as 1970-01-01.
const EPOCH_DAY: i64 = 1 << 31;

pub fn neutral(cql: &str) -> Type {
    match cql {
        "boolean" => Type::Boolean,
        "tinyint" => Type::signed(8),
        "smallint" => Type::signed(16),
        "int" => Type::signed(32),
        "bigint" | "counter" => Type::signed(64),
        "float" => Type::Float { bits: 32 },
        "double" => Type::Float { bits: 64 },
        "decimal" | "varint" => Type::Numeric,
        "text" | "ascii" => Type::TEXT,
        "uuid" | "timeuuid" => Type::Uuid,
        "blob" => Type::BYTES,
        "date" => Type::Date,
        "time" => Type::Time { unit: Unit::Nanosecond },
        "timestamp" => Type::Timestamp { unit: Unit::Millisecond, zone: Some("UTC".into()) },
        "inet" | "duration" => Type::Other,
        _ => Type::Json,
    }
}

/// The type for a column of another system.
pub fn cql_type(ty: &Type) -> &'static str {
    match *ty {
        Type::Boolean => "boolean",
        Type::Integer { bits, signed } => match bits + u8::from(!signed) {
            ..=8 => "tinyint",
            9..=16 => "smallint",
            17..=32 => "int",
            33..=64 => "bigint",
            _ => "varint",
        },
        Type::Float { bits } => {
            if bits <= 32 {
                "float"
            } else {
                "double"
            }
        }
        Type::Decimal { .. } | Type::Numeric => "decimal",
        Type::Uuid => "uuid",
        Type::Bytes { .. } => "blob",
        Type::Date => "date",
        Type::Time { .. } => "time",
        Type::Timestamp { .. } => "timestamp",
        _ => "text",
    }
}

pub fn goes_as_json(cql: &str) -> bool {
    matches!(neutral(cql), Type::Numeric | Type::Other | Type::Json)
}

/// `is_json` says whether the value was selected as JSON.
pub fn push(batcher: &mut Batcher, column: usize, value: Option<&CqlValue>, is_json: bool) -> Result<()> {
    let mut text = |text: &str| batcher.push(column, Some(text.as_bytes()));
    let count = match value {
        None | Some(CqlValue::Empty) => return batcher.push(column, None),
        Some(CqlValue::Text(json)) if is_json => {
            let plain = match batcher.ty(column) {
                _ if json == "null" => return batcher.push(column, None),
                Type::Json => Some(json.clone()),
                _ if json.starts_with('"') => veilflow_connectors::json::string(json).map(Into::into),
                Type::Other => Some(json.clone()),
                _ => without_exponent(json),
            };
            return batcher.push(column, Some(plain.ok_or_else(|| batcher.misfit(column, &[]))?.as_bytes()));
        }
        Some(CqlValue::Text(string) | CqlValue::Ascii(string)) => return text(string),
        Some(CqlValue::Float(number)) => return text(&format!("{number:?}")),
        Some(CqlValue::Double(number)) => return text(&format!("{number:?}")),
        Some(CqlValue::Uuid(uuid)) => return text(&uuid.to_string()),
        Some(CqlValue::Timeuuid(uuid)) => return text(&uuid.to_string()),
        Some(CqlValue::Blob(bytes)) => return batcher.push(column, Some(bytes)),
        Some(CqlValue::Boolean(flag)) => (*flag).into(),
        Some(CqlValue::TinyInt(number)) => (*number).into(),
        Some(CqlValue::SmallInt(number)) => (*number).into(),
        Some(CqlValue::Int(number)) => (*number).into(),
        Some(CqlValue::BigInt(number)) => *number,
        Some(CqlValue::Counter(counter)) => counter.0,
        Some(CqlValue::Date(day)) => i64::from(day.0) - EPOCH_DAY,
        Some(CqlValue::Timestamp(time)) => time.0,
        Some(CqlValue::Time(time)) => match *batcher.ty(column) {
            Type::Time { unit } if time.0 % step(unit) == 0 => time.0 / step(unit),
            _ => return Err(batcher.misfit(column, &[])),
        },
        Some(_) => return Err(batcher.misfit(column, &[])),
    };
    batcher.push_count(column, count)
}

/// The nanoseconds in one tick.
fn step(unit: Unit) -> i64 {
    Unit::Nanosecond.per_second() / unit.per_second()
}

/// Whether a column of this CQL type takes every value of ours.
pub fn holds(cql: &str, ty: &Type) -> bool {
    let theirs = neutral(cql);
    cql != "counter"
        && (cql_type(&theirs) == cql_type(ty) && !goes_as_json(cql)
            || theirs.holds(ty)
            || theirs == *ty
            || theirs == Type::Other && matches!(ty, Type::Text { .. }))
}

/// The server takes a bare number in JSON for a double, and rounds it.
fn with_quoted_numbers(json: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|-?[0-9][0-9eE.+-]*"#).expect("a valid pattern"));
    TOKEN
        .replace_all(json, |captures: &Captures| {
            captures.get(1).map_or_else(|| json_string(&captures[0]), |_| captures[0].into())
        })
        .into()
}

/// A column's values for one of this CQL type, which [`holds`] them.
pub fn of(values: &ArrayRef, ty: &Type, cql: &str) -> Result<Vec<Option<CqlValue>>> {
    let each = |value: &dyn Fn(usize) -> Option<CqlValue>| {
        let nulls = values.logical_nulls();
        let row = |row| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { Some(None) } else { value(row).map(Some) }
        };
        (0..values.len())
            .map(row)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(format!("a value does not fit the type {cql}"), "mask or exclude the column"))
    };
    match neutral(cql) {
        Type::Float { bits } => {
            let numbers = exact_cast(values, &DataType::Float64)?;
            let number = |row| numbers.as_primitive::<Float64Type>().value(row);
            each(&|row| {
                Some(if bits == 32 { CqlValue::Float(number(row) as f32) } else { CqlValue::Double(number(row)) })
            })
        }
        Type::Bytes { .. } | Type::Uuid => {
            let bytes = exact_cast(values, &DataType::Binary)?;
            each(&|row| match (cql, bytes.as_binary::<i32>().value(row)) {
                ("blob", bytes) => Some(CqlValue::Blob(bytes.into())),
                ("uuid", bytes) => uuid::Uuid::from_slice(bytes).ok().map(CqlValue::Uuid),
                (_, bytes) => {
                    uuid::Uuid::from_slice(bytes).ok().map(|uuid| CqlValue::Timeuuid(CqlTimeuuid::from(uuid)))
                }
            })
        }
        Type::Text { .. } | Type::Json | Type::Numeric | Type::Other => {
            let texts = texts(values, ty)?;
            let theirs = neutral(cql);
            each(&|row| {
                Some(CqlValue::Text(match theirs {
                    Type::Numeric | Type::Other => json_string(texts.value(row)),
                    Type::Json => with_quoted_numbers(texts.value(row)),
                    _ => texts.value(row).into(),
                }))
            })
        }
        _ => {
            let counts = ticks(values)?;
            each(&|row| {
                Some(match (cql, counts[row], ty) {
                    ("boolean", flag, _) => CqlValue::Boolean(flag != 0),
                    ("tinyint", number, _) => CqlValue::TinyInt(number.try_into().ok()?),
                    ("smallint", number, _) => CqlValue::SmallInt(number.try_into().ok()?),
                    ("int", number, _) => CqlValue::Int(number.try_into().ok()?),
                    ("date", day, _) => CqlValue::Date(CqlDate((day + EPOCH_DAY).try_into().ok()?)),
                    ("timestamp", ticks, _) => CqlValue::Timestamp(CqlTimestamp(ticks)),
                    (_, ticks, &Type::Time { unit }) => CqlValue::Time(CqlTime(
                        Some(ticks * step(unit)).filter(|nanoseconds| *nanoseconds < 86_400_000_000_000)?,
                    )),
                    (_, number, _) => CqlValue::BigInt(number),
                })
            })
        }
    }
}
