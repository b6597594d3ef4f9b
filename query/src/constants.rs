//! Coerces a constant or a text to the type it is compared with. DataFusion would round the value or reject it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::datatypes::{DataType, Field, TimeUnit};
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Volatility, cast, create_udf, lit};
use veilflow_connectors::{Error, Grammar, Result, Type, Unit, literal, texts};
use veilflow_planner::{count_digits, to_datafusion};

use crate::incompatibilities::{check_storage_class, refuse};
use crate::lookups::{Lookup, Lookups};
use crate::origin::{Origin, Scope};

/// Wraps `apply` in a scalar UDF, and returns a call to that UDF on `argument`.
pub fn call_udf(
    name: &str,
    [from, to]: [DataType; 2],
    argument: Expr,
    apply: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let body = move |arguments: &[ColumnarValue]| {
        apply(&ColumnarValue::values_to_arrays(arguments)?[0]).map(ColumnarValue::Array).map_err(to_datafusion)
    };
    create_udf(name, vec![from], to, Volatility::Immutable, Arc::new(body)).call(vec![argument])
}

pub fn uuid_as_text(uuid: Expr) -> Expr {
    call_udf("uuid_as_text", [Type::Uuid.arrow(), DataType::Utf8], uuid, |values| {
        Ok(Arc::new(texts(values, &Type::Uuid)?))
    })
}

fn text_as_uuid(text: Expr) -> Expr {
    call_udf("text_as_uuid", [DataType::Utf8, Type::Uuid.arrow()], text, |values| {
        let parse = |text: &str| {
            let digits = text.replace(['-', '{', '}'], "");
            let number = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32);
            number.map(u128::to_be_bytes).ok_or_else(|| {
                let help = "correct it, or cast the UUID to text";
                Error::new("a text that is compared with a UUID is not a valid UUID", help)
            })
        };
        let parsed: Vec<_> =
            values.as_string::<i32>().iter().map(|text| text.map(parse).transpose()).collect::<Result<_>>()?;
        let uuids = FixedSizeBinaryArray::try_from_sparse_iter_with_size(parsed.into_iter(), 16);
        Ok(Arc::new(uuids.map_err(Error::internal)?))
    })
}

/// The text of a numeric or string literal.
fn literal_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Literal(value, _) if !value.is_null() => match value {
            ScalarValue::Utf8(text) => text.clone(),
            number if number.data_type().is_numeric() => {
                let ty = Type::of(&Field::new("", number.data_type(), true))?;
                Some(texts(&number.to_array().ok()?, &ty).ok()?.value(0).into())
            }
            _ => None,
        },
        Expr::Negative(inner) => literal_text(inner).map(|digits| format!("-{digits}")),
        _ => None,
    }
}

/// A numeric or string literal as SQL, to be sent to the database.
pub fn as_sql(expr: &Expr) -> Option<String> {
    let is_text = matches!(expr, Expr::Literal(ScalarValue::Utf8(_), _));
    literal_text(expr).map(|text| if is_text { literal(&text) } else { text })
}

/// Coerces `others` to the type of `subject`, which they are compared with.
pub fn coerce(
    subject: &mut Expr,
    others: Vec<&mut Expr>,
    scope: Scope,
    lookups: &mut Lookups,
) -> datafusion::common::Result<()> {
    if let Ok(DataType::Duration(_)) = subject.get_type(&scope.schema()) {
        return others.into_iter().try_for_each(|other| coerce_to_duration(other, scope));
    }
    let Some(ty) = scope.type_of(subject).filter(|_| literal_text(subject).is_none()) else { return Ok(()) };
    let origin = scope.origin(subject);
    let origin_grammar = origin.as_ref().and_then(Origin::grammar);
    let native_type =
        origin.as_ref().and_then(|origin| origin.column().native.as_ref()).map_or("", |native| &native.type_name);
    check_storage_class(subject, scope)?;
    let is_mysql = scope.grammar == Some(Grammar::MySql);
    if is_mysql && matches!(ty, Type::Float { .. }) && native_type.contains(',') {
        return refuse("a comparison of a float that has a fixed number of decimals", "cast it to a decimal");
    }
    // PostgreSQL casts the constants in an IN list to the type of the column.
    let is_list = others.len() > 1;
    for other in others {
        let mut text = literal_text(other);
        let mut is_text = scope.type_of(other) == Some(Type::TEXT);
        // A typed literal such as `DATE '2024-01-31'` means a time in the database's time zone.
        if let Expr::Cast(typed) = &*other
            && ty.has_zone()
            && matches!(typed.field.data_type(), DataType::Date32 | DataType::Timestamp(_, None))
        {
            text = literal_text(&typed.expr)
                .or_else(|| if let Expr::Cast(inner) = &*typed.expr { literal_text(&inner.expr) } else { None });
            is_text = true;
        }
        if matches!(ty, Type::Date | Type::Timestamp { .. }) {
            text.iter_mut().filter(|text| text.len() == "2024-01-31 12:00".len()).for_each(|text| text.push_str(":00"));
        }
        *other = match (&ty, text) {
            (Type::Integer { .. } | Type::Float { .. }, Some(_))
                if is_text && native_type.is_empty() && origin_grammar == Some(Grammar::Sqlite) =>
            {
                return refuse("a text that is compared with numbers in a column with no type", "leave the quotes out");
            }
            (Type::Uuid, _) if is_text => text_as_uuid(other.clone()),
            (Type::Boolean, Some(text)) if text == "0" || text == "1" => lit(text == "1"),
            (Type::Boolean, Some(text)) if scope.grammar == Some(Grammar::Postgres) => {
                cast(lit(text), DataType::Boolean)
            }
            (Type::Integer { .. }, None) if is_mysql && let Some(ScalarValue::Boolean(flag)) = other.as_literal() => {
                lit(ScalarValue::Int8(flag.map(i8::from)))
            }
            (_, Some(text))
                if is_mysql && native_type.starts_with("year") && text.len() < 4 && (is_text || text != "0") =>
            {
                return refuse("a year of fewer than four digits", "write the whole year");
            }
            // DataFusion would round the float to a decimal, or the integer to a 32-bit float.
            (Type::Float { .. }, None)
                if scope.grammar.is_some() && scope.type_of(other).is_some_and(|ty| ty.is_exact_number()) =>
            {
                cast(other.clone(), DataType::Float64)
            }
            (Type::Date | Type::Timestamp { .. }, Some(_)) if !is_text => {
                return refuse("a number that is compared with a date", "write the date in quotes");
            }
            (Type::Timestamp { zone: None, .. }, Some(text))
                if scope.grammar.is_some()
                    && text.get("2024-01-31".len()..).is_some_and(|time| time.contains(['+', '-', 'Z'])) =>
            {
                let what = "a time with an offset that is compared with a timestamp without a time zone";
                return refuse(what, "leave the offset out");
            }
            (Type::Time { .. } | Type::Duration { .. }, Some(text)) if is_mysql && text.matches(':').count() != 2 => {
                return refuse("a time that lacks its minutes or seconds", "write it as 'HH:MM:SS'");
            }
            (Type::Bytes { .. }, Some(text)) if scope.grammar == Some(Grammar::Postgres) && text.starts_with(r"\x") => {
                return refuse(r"bytes that are written as '\x...'", "write X'...'");
            }
            // Use microseconds, because distant dates overflow a timestamp in nanoseconds.
            (Type::Date, None) if let Some(Type::Timestamp { zone, .. }) = scope.type_of(other) => {
                cast(other.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from)))
            }
            (Type::Float { bits }, Some(text)) if let Ok(number) = text.parse::<f64>() => {
                let is_real = (is_text || is_list) && *bits == 32 && origin_grammar == Some(Grammar::Postgres);
                if is_real { lit(number as f32) } else { lit(number) }
            }
            (Type::Decimal { .. } | Type::Integer { .. }, Some(text))
                if is_text && let Some((whole, fraction)) = count_digits(&text) =>
            {
                cast(lit(text), Type::exact(whole, fraction).arrow())
            }
            // MySQL compares a date as midnight on that day. DataFusion, like PostgreSQL, drops the time instead.
            (Type::Date, Some(text))
                if is_text && text.len() > 10 && matches!(origin_grammar, Some(Grammar::MySql | Grammar::Sqlite)) =>
            {
                cast(lit(text), DataType::Timestamp(TimeUnit::Microsecond, None))
            }
            (Type::Date, Some(text)) if text.to_uppercase().ends_with("BC") => {
                return refuse("a date before the year 1", "compare `extract(year FROM ...)`");
            }
            (Type::Date, Some(text)) if scope.grammar == Some(Grammar::Postgres) && text.find(' ') == Some(10) => {
                lit(&text[..10])
            }
            (Type::Date, Some(text)) if let Some(sign) = infinity_sign(&text) => {
                lit(ScalarValue::Date32(Some(sign as i32 * i32::MAX)))
            }
            (Type::Timestamp { zone, .. }, Some(text)) if is_text => {
                let is_zoned = zone.is_some() && matches!(origin_grammar, Some(Grammar::Postgres | Grammar::MySql));
                let instant = match infinity_sign(&text) {
                    Some(sign) => Some(sign * i64::MAX),
                    None => origin.clone().filter(|_| is_zoned).and_then(|origin| {
                        lookups.get_or_queue(Lookup::Instant(origin, text.clone())).values().next().copied()
                    }),
                };
                // Use microseconds, because many stored times overflow DataFusion's default of nanoseconds.
                let zone = zone.as_deref().map(Arc::from);
                match (instant, &ty) {
                    (Some(_), _) => lit(ScalarValue::TimestampMicrosecond(instant, zone)),
                    (_, Type::Timestamp { unit: Unit::Nanosecond, .. }) => continue,
                    _ => cast(lit(text), DataType::Timestamp(TimeUnit::Microsecond, zone)),
                }
            }
            _ => continue,
        };
    }
    Ok(())
}

/// Converts an interval that is compared with a difference of timestamps to a duration, with 24-hour days and 30-day
/// months. DataFusion would compare the months first, and then the days.
fn coerce_to_duration(interval: &mut Expr, scope: Scope) -> datafusion::common::Result<()> {
    if let Some(ScalarValue::IntervalMonthDayNano(Some(span))) = interval.as_literal() {
        let days = i64::from(span.months) * 30 + i64::from(span.days);
        let micros = days.saturating_mul(MICROSECONDS_IN_DAY).saturating_add(span.nanoseconds / 1000);
        *interval = lit(ScalarValue::DurationMicrosecond(Some(micros)));
    }
    match interval.get_type(&scope.schema()) {
        Ok(DataType::Interval(_) | DataType::Utf8) => refuse(
            "a duration that is compared with a computed interval or a text",
            "write a constant such as `interval '2 days'`",
        ),
        _ => Ok(()),
    }
}

fn infinity_sign(text: &str) -> Option<i64> {
    let signs = [("infinity", 1), ("-infinity", -1)];
    signs.into_iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, sign)| sign)
}
