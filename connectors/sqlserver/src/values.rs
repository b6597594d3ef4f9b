//! Converts the driver's values to text, and text to the typed values that a bulk load needs.

use std::borrow::Cow;

use arrow::array::BinaryArray;
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, SmallDateTime, Time};
use tiberius::{ColumnData, Uuid};
use veilflow_connectors::parse::{self, without_exponent};
use veilflow_connectors::{Column, Error, Result, Type, Unit};

use crate::dialect::SQL_SERVER;

/// Days from 0001-01-01, the epoch of `date`, to 1970-01-01.
const DATE_EPOCH_DAYS: i64 = 719_162;
/// Days from 1900-01-01, the epoch of `datetime`, to 1970-01-01.
const DATETIME_EPOCH_DAYS: i64 = 25_567;
const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

/// Converts a value to text or bytes. Dates and times need no conversion, because they are selected as text.
pub fn to_text<'a>(value: &'a ColumnData) -> Result<Option<Cow<'a, [u8]>>> {
    fn owned<T: ToString>(value: Option<T>) -> Option<Cow<'static, [u8]>> {
        value.map(|value| value.to_string().into_bytes().into())
    }
    Ok(match value {
        ColumnData::String(text) => text.as_ref().map(|text| text.as_bytes().into()),
        ColumnData::Binary(bytes) => bytes.as_deref().map(Into::into),
        ColumnData::Bit(flag) => owned(flag.map(u8::from)),
        ColumnData::U8(number) => owned(*number),
        ColumnData::I16(number) => owned(*number),
        ColumnData::I32(number) => owned(*number),
        ColumnData::I64(number) => owned(*number),
        ColumnData::F32(number) => owned(number.map(f64::from)),
        ColumnData::F64(number) => owned(*number),
        ColumnData::Guid(id) => owned(*id),
        ColumnData::Numeric(number) => {
            owned(number.and_then(|decimal| without_exponent(&format!("{}e-{}", decimal.value(), decimal.scale()))))
        }
        _ => return Err(Error::internal("a value of SQL Server was not selected as text")),
    })
}

/// Converts one column's cells to the driver's values.
pub struct ColumnEncoder {
    base: String,
    ty: Type,
    digits: u8,
    is_large: bool,
}

impl ColumnEncoder {
    pub fn of(column: &Column) -> Self {
        let named = SQL_SERVER.parse_column_type(column);
        let digits = named.second_digits().unwrap_or(0) as u8;
        Self { digits, ty: column.ty.clone(), is_large: named.is_large(), base: named.base }
    }

    /// Whether bulk copy can send these cells. In a bulk copy, the driver describes some types incorrectly, specifies
    /// no collation, and cannot send a value over 64 KiB.
    pub fn supports_bulk(&self, cells: &BinaryArray) -> bool {
        match (self.base.as_str(), &self.ty) {
            ("xml" | "image" | "text" | "ntext" | "smalldatetime", _) => false,
            ("time" | "datetimeoffset", _) => self.digits == 7,
            ("nchar" | "nvarchar", Type::Text { max_chars: Some(2001..), .. }) => false,
            ("char" | "varchar", _) if !cells.value_data().is_ascii() => false,
            _ => !self.is_large || cells.offsets().lengths().all(|bytes| bytes < 32_767),
        }
    }

    /// Returns `None` if the column cannot hold the value.
    pub fn encode(&self, cell: Option<&[u8]>) -> Option<ColumnData<'static>> {
        fn nullable<T>(cell: Option<&[u8]>, read: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
            cell.map_or(Some(None), |bytes| read(str::from_utf8(bytes).ok()?).map(Some))
        }
        fn integer<T: TryFrom<i128>>(text: &str) -> Option<T> {
            parse::decimal(text.as_bytes(), 19, 0)?.try_into().ok()
        }
        Some(match (self.base.as_str(), &self.ty) {
            ("bit", _) => ColumnData::Bit(nullable(cell, |text| {
                parse::count(text.as_bytes(), &Type::Boolean).map(|bit| bit == 1)
            })?),
            ("tinyint", _) => ColumnData::U8(nullable(cell, integer)?),
            ("smallint", _) => ColumnData::I16(nullable(cell, integer)?),
            ("int", _) => ColumnData::I32(nullable(cell, integer)?),
            ("bigint", _) => ColumnData::I64(nullable(cell, integer)?),
            ("real", _) => ColumnData::F32(nullable(cell, |text| text.parse().ok())?),
            ("float", _) => ColumnData::F64(nullable(cell, |text| text.parse().ok())?),
            ("uniqueidentifier", _) => ColumnData::Guid(nullable(cell, |text| Uuid::try_parse(text).ok())?),
            ("date", _) => ColumnData::Date(nullable(cell, |text| date(UtcTimestamp::parse(text)?.days))?),
            ("time", _) => {
                let nanoseconds = |text: &str| parse::count(text.as_bytes(), &Type::Time { unit: Unit::Nanosecond });
                ColumnData::Time(nullable(cell, |text| self.time(nanoseconds(text)?))?)
            }
            ("datetime2", _) => {
                ColumnData::DateTime2(nullable(cell, |text| self.datetime2(&UtcTimestamp::parse(text)?))?)
            }
            ("datetimeoffset", _) => {
                let with_offset = |timestamp: UtcTimestamp| {
                    Some(DateTimeOffset::new(self.datetime2(&timestamp)?, timestamp.offset_minutes))
                };
                ColumnData::DateTimeOffset(nullable(cell, |text| with_offset(UtcTimestamp::parse(text)?))?)
            }
            ("datetime", _) => {
                ColumnData::DateTime(nullable(cell, |text| legacy_datetime(&UtcTimestamp::parse(text)?))?)
            }
            ("smalldatetime", _) => ColumnData::SmallDateTime(nullable(cell, |text| {
                let timestamp =
                    UtcTimestamp::parse(text).filter(|timestamp| timestamp.nanoseconds % 60_000_000_000 == 0)?;
                Some(SmallDateTime::new(
                    (timestamp.days + DATETIME_EPOCH_DAYS).try_into().ok()?,
                    (timestamp.nanoseconds / 60_000_000_000) as u16,
                ))
            })?),
            (_, &Type::Decimal { precision, scale }) => {
                let number = |text: &str| {
                    Some(Numeric::new_with_scale(
                        parse::decimal(text.as_bytes(), precision, scale)?,
                        Some(scale).filter(|scale| *scale < 38)?,
                    ))
                };
                ColumnData::Numeric(nullable(cell, number)?)
            }
            (_, Type::Bytes { .. }) => ColumnData::Binary(cell.map(|bytes| bytes.to_vec().into())),
            _ => ColumnData::String(nullable(cell, |text| Some(text.to_owned().into()))?),
        })
    }

    fn time(&self, nanoseconds: i64) -> Option<Time> {
        let step = 10i64.pow(9 - u32::from(self.digits));
        (nanoseconds % step == 0 && i128::from(nanoseconds) < NANOSECONDS_PER_DAY)
            .then(|| Time::new((nanoseconds / step) as u64, self.digits))
    }

    fn datetime2(&self, timestamp: &UtcTimestamp) -> Option<DateTime2> {
        Some(DateTime2::new(date(timestamp.days)?, self.time(timestamp.nanoseconds)?))
    }
}

/// A timestamp in UTC with its original offset, which is how `datetimeoffset` is sent.
struct UtcTimestamp {
    days: i64,
    nanoseconds: i64,
    offset_minutes: i16,
}

impl UtcTimestamp {
    fn parse(text: &str) -> Option<Self> {
        // A count of nanoseconds cannot cover every year, so the time is parsed as if it were on 1970-01-01.
        let days = parse::date(text.get(..10)?.as_bytes())?;
        let rest = &text[10..];
        let read = |rest: &str| {
            parse::parse_timestamp_ticks(format!("1970-01-01{rest}").as_bytes(), Unit::Nanosecond)
                .map(|(ticks, _)| i128::from(ticks))
        };
        let utc = read(rest)?;
        let local = read(rest.split(['+', '-', 'Z']).next()?.trim_end())?;
        let days = days + utc.div_euclid(NANOSECONDS_PER_DAY) as i64;
        let nanoseconds = utc.rem_euclid(NANOSECONDS_PER_DAY) as i64;
        Some(Self { days, nanoseconds, offset_minutes: ((local - utc) / 60_000_000_000) as i16 })
    }
}

fn date(days: i64) -> Option<Date> {
    Some(Date::new(u32::try_from(days + DATE_EPOCH_DAYS).ok().filter(|day| *day < 1 << 24)?))
}

/// `datetime` counts in 1/300 of a second, and displays the nearest millisecond. Returns `None` if it would round.
fn legacy_datetime(timestamp: &UtcTimestamp) -> Option<DateTime> {
    let ticks = (timestamp.nanoseconds * 3 + 5_000_000) / 10_000_000;
    let displayed = (ticks * 10 + 1) / 3 * 1_000_000;
    (displayed == timestamp.nanoseconds)
        .then(|| DateTime::new((timestamp.days + DATETIME_EPOCH_DAYS) as i32, ticks as u32))
}

#[cfg(test)]
mod tests {
    use veilflow_connectors::NativeColumn;

    use super::*;

    fn value(native: &str, text: &str) -> Option<ColumnData<'static>> {
        let ty = SQL_SERVER.parse_native_type(native).neutral();
        let native = Some(NativeColumn { type_name: native.into(), ..NativeColumn::default() });
        ColumnEncoder::of(&Column { native, ..Column::new("c", ty) }).encode(Some(text.as_bytes()))
    }

    #[test]
    fn identifiers_numbers_and_any_text_come_back_as_they_were() {
        let long = "z".repeat(3_000_000);
        let guid = ("uniqueidentifier", "01020304-0506-0708-090a-0b0c0d0e0f10");
        for (native, cell) in [
            guid,
            ("decimal(5,2)", "-0.05"),
            ("money", "922337203685477.5807"),
            ("nvarchar(5)", "a\0b"),
            ("nvarchar(max)", &long),
        ] {
            assert_eq!(to_text(&value(native, cell).unwrap()).unwrap().unwrap(), cell.as_bytes());
        }
    }

    #[test]
    fn a_time_with_an_offset_is_sent_in_utc_with_that_offset() {
        let utc = DateTime2::new(Date::new(719_161), Time::new(23 * 3600 * 10_000_000 + 1, 7));
        assert_eq!(
            value("datetimeoffset(7)", "1970-01-01 01:30:00.0000001 +02:30"),
            Some(ColumnData::DateTimeOffset(Some(DateTimeOffset::new(utc, 150))))
        );
    }

    #[test]
    fn a_time_that_its_column_would_round_is_refused() {
        assert_eq!(value("datetime", "1900-01-01 00:00:00.007"), Some(ColumnData::DateTime(Some(DateTime::new(0, 2)))));
        for (native, cell) in [
            ("datetime", "2020-01-01 00:00:00.001"),
            ("smalldatetime", "2020-01-01 00:00:01"),
            ("time(0)", "10:00:00.5"),
        ] {
            assert_eq!(value(native, cell), None);
        }
    }
}
