//! Converts types and values between CQL and the neutral model. Complex values use the server's JSON encoding.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use regex::{Captures, Regex};
use scylla::value::{CqlDate, CqlTime, CqlTimestamp, CqlTimeuuid, CqlValue};
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::parse::without_exponent;
use veilflow_connectors::render::{exact_cast, json_string, texts, ticks};
use veilflow_connectors::{Error, Result, Type, Unit};

/// The day number of 1970-01-01 in CQL.
const EPOCH_DAY: i64 = 1 << 31;

pub fn neutral_type(cql: &str) -> Type {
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

/// The CQL type for a column that comes from another system.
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
        Type::Float { bits: ..=32 } => "float",
        Type::Float { .. } => "double",
        Type::Decimal { .. } | Type::Numeric => "decimal",
        Type::Uuid => "uuid",
        Type::Bytes { .. } => "blob",
        Type::Date => "date",
        Type::Time { .. } => "time",
        Type::Timestamp { .. } => "timestamp",
        _ => "text",
    }
}

pub fn is_sent_as_json(cql: &str) -> bool {
    matches!(neutral_type(cql), Type::Numeric | Type::Other | Type::Json)
}

/// `is_json` says whether the value was selected as JSON.
pub fn push_value(batcher: &mut Batcher, column: usize, value: Option<&CqlValue>, is_json: bool) -> Result<()> {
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
            return batcher
                .push(column, Some(plain.ok_or_else(|| batcher.type_mismatch_error(column, &[]))?.as_bytes()));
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
            Type::Time { unit } if time.0 % nanoseconds_per_tick(unit) == 0 => time.0 / nanoseconds_per_tick(unit),
            _ => return Err(batcher.type_mismatch_error(column, &[])),
        },
        Some(_) => return Err(batcher.type_mismatch_error(column, &[])),
    };
    batcher.push_count(column, count)
}

/// The number of nanoseconds in one tick of `unit`.
fn nanoseconds_per_tick(unit: Unit) -> i64 {
    Unit::Nanosecond.per_second() / unit.per_second()
}

/// Whether a column of the CQL type `cql` can hold every value of `ty`.
pub fn can_hold(cql: &str, ty: &Type) -> bool {
    let target_type = neutral_type(cql);
    cql != "counter"
        && (cql_type(&target_type) == cql_type(ty) && !is_sent_as_json(cql)
            || target_type.holds(ty)
            || target_type == *ty
            || target_type == Type::Other && matches!(ty, Type::Text { .. }))
}

/// Quotes the numbers in JSON text, because the server would parse a bare number as a double and round it.
fn with_quoted_numbers(json: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|-?[0-9][0-9eE.+-]*"#).expect("a valid pattern"));
    TOKEN
        .replace_all(json, |captures: &Captures| {
            captures.get(1).map_or_else(|| json_string(&captures[0]), |_| captures[0].into())
        })
        .into()
}

/// Converts a column's values to the CQL type `cql`, for which [`can_hold`] must be true.
pub fn to_cql_values(values: &ArrayRef, ty: &Type, cql: &str) -> Result<Vec<Option<CqlValue>>> {
    let convert_rows = |value: &dyn Fn(usize) -> Option<CqlValue>| {
        let nulls = values.logical_nulls();
        let row = |row| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { Some(None) } else { value(row).map(Some) }
        };
        (0..values.len())
            .map(row)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(format!("a value does not fit the type {cql}"), "mask or exclude the column"))
    };
    match neutral_type(cql) {
        Type::Float { bits } => {
            let numbers = exact_cast(values, &DataType::Float64)?;
            let number = |row| numbers.as_primitive::<Float64Type>().value(row);
            convert_rows(&|row| {
                Some(if bits == 32 { CqlValue::Float(number(row) as f32) } else { CqlValue::Double(number(row)) })
            })
        }
        Type::Bytes { .. } | Type::Uuid => {
            let bytes = exact_cast(values, &DataType::Binary)?;
            let uuid = |bytes: &[u8]| uuid::Uuid::from_slice(bytes).ok();
            convert_rows(&|row| match (cql, bytes.as_binary::<i32>().value(row)) {
                ("blob", bytes) => Some(CqlValue::Blob(bytes.into())),
                ("uuid", bytes) => uuid(bytes).map(CqlValue::Uuid),
                (_, bytes) => uuid(bytes).map(CqlTimeuuid::from).map(CqlValue::Timeuuid),
            })
        }
        target_type @ (Type::Text { .. } | Type::Json | Type::Numeric | Type::Other) => {
            let texts = texts(values, ty)?;
            convert_rows(&|row| {
                Some(CqlValue::Text(match target_type {
                    Type::Numeric | Type::Other => json_string(texts.value(row)),
                    Type::Json => with_quoted_numbers(texts.value(row)),
                    _ => texts.value(row).into(),
                }))
            })
        }
        _ => {
            let counts = ticks(values)?;
            convert_rows(&|row| {
                Some(match (cql, counts[row], ty) {
                    ("boolean", flag, _) => CqlValue::Boolean(flag != 0),
                    ("tinyint", number, _) => CqlValue::TinyInt(number.try_into().ok()?),
                    ("smallint", number, _) => CqlValue::SmallInt(number.try_into().ok()?),
                    ("int", number, _) => CqlValue::Int(number.try_into().ok()?),
                    ("date", day, _) => CqlValue::Date(CqlDate((day + EPOCH_DAY).try_into().ok()?)),
                    ("timestamp", ticks, _) => CqlValue::Timestamp(CqlTimestamp(ticks)),
                    (_, ticks, &Type::Time { unit }) => CqlValue::Time(CqlTime(
                        Some(ticks * nanoseconds_per_tick(unit))
                            .filter(|nanoseconds| *nanoseconds < 86_400_000_000_000)?,
                    )),
                    (_, number, _) => CqlValue::BigInt(number),
                })
            })
        }
    }
}
