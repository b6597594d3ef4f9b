//! Rebases dates from the Julian calendar, which Spark 2, and later versions in legacy mode, use before 15 October
//! 1582.

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::NaiveDate;
use parquet::file::metadata::FileMetaData;
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Error, Result};

const FIRST_GREGORIAN_DAY: i64 = -141_427;

const FIRST_DAY_OF_1900: i64 = -25_567;

#[derive(Clone, Copy)]
pub struct LegacyCalendar {
    /// In other time zones, old timestamps are also shifted by the minutes of a local mean time.
    is_in_utc: bool,
}

pub fn detect(file: &FileMetaData) -> Option<LegacyCalendar> {
    let pair = |key: &str| file.key_value_metadata()?.iter().find(|pair| pair.key == format!("org.apache.spark.{key}"));
    let value = |key: &str| pair(key)?.value.as_deref();
    let is_old =
        pair("sql.parquet.row.metadata").is_some() && value("version").is_none_or(|version| version.starts_with("2."));
    let is_in_utc = value("timeZone").is_none_or(|zone| ["UTC", "Etc/UTC", "GMT", "Z"].contains(&zone));
    (is_old || pair("legacyDateTime").is_some()).then_some(LegacyCalendar { is_in_utc })
}

/// Converts a Julian day to the Gregorian day with the same year, month and day. Both are counted from 1970.
fn gregorian(day: i64) -> i64 {
    // Count from 1 March of the year 0, so that a leap day is the last day of its year.
    let since = day + 719_470;
    let year = (4 * since + 3).div_euclid(1461);
    let march = i32::try_from(year)
        .ok()
        .and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1))
        .filter(|_| day < FIRST_GREGORIAN_DAY);
    march.map_or(day, |march| i64::from(march.to_epoch_days()) + since - (1461 * year).div_euclid(4))
}

/// Timestamps without a zone are never Julian. INT96 timestamps can be, although their Arrow type has no zone.
pub fn rebased(values: &ArrayRef, calendar: LegacyCalendar, is_int96: bool) -> Result<ArrayRef> {
    let ticks_per_day = match values.data_type() {
        DataType::Date32 => 1,
        DataType::Timestamp(_, None) if !is_int96 => return Ok(values.clone()),
        DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
        _ => {
            let data = values.to_data();
            let inner = data
                .child_data()
                .iter()
                .map(|child| Ok(rebased(&make_array(child.clone()), calendar, is_int96)?.to_data()));
            let inner = inner.collect::<Result<Vec<_>>>()?;
            return if inner.is_empty() {
                Ok(values.clone())
            } else {
                data.into_builder().child_data(inner).build().map(make_array).map_err(Error::internal)
            };
        }
    };
    let shift = |ticks: i64| {
        let day = ticks.div_euclid(ticks_per_day);
        ticks + (gregorian(day) - day) * ticks_per_day
    };
    let ticks = exact_cast(values, &DataType::Int64)?;
    let earliest = arrow::compute::min(ticks.as_primitive::<Int64Type>()).unwrap_or(0).div_euclid(ticks_per_day);
    if ticks_per_day > 1 && !calendar.is_in_utc && earliest < FIRST_DAY_OF_1900 {
        let message = "a file has times before 1900, which Spark wrote in its legacy calendar and a local time zone";
        return Err(Error::new(message, "write it again with the rebase mode CORRECTED"));
    }
    let shifted = ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(shift);
    exact_cast(&(std::sync::Arc::new(shifted) as ArrayRef), values.data_type())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_days_keep_their_dates() {
        let date = |day| NaiveDate::from_epoch_days(gregorian(day) as i32).unwrap().to_string();
        assert_eq!(
            [-719_164, -141_428, -141_427, 0].map(date),
            ["0001-01-01", "1582-10-04", "1582-10-15", "1970-01-01"]
        );
    }
}
