//! Spark 2, and its successors in their legacy mode, write dates before 15 October 1582 in the Julian calendar.

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::NaiveDate;
use parquet::file::metadata::FileMetaData;

use crate::render::exact_cast;
use crate::{Error, Result};

const FIRST_GREGORIAN_DAY: i64 = -141_427;

pub fn is_used_by(file: &FileMetaData) -> bool {
    let value =
        |key: &str| file.key_value_metadata()?.iter().find(|pair| pair.key == format!("org.apache.spark.{key}"));
    let is_old = value("version").is_none_or(|pair| pair.value.iter().any(|version| version.starts_with("2.")));
    value("legacyDateTime").is_some() || value("sql.parquet.row.metadata").is_some() && is_old
}

/// The day that has the same year, month and day in today's calendar. Both count from 1970.
fn gregorian(day: i64) -> i64 {
    // From 1 March of the year 0, so that a leap day ends its year.
    let since = day + 719_470;
    let year = (4 * since + 3).div_euclid(1461);
    let march = i32::try_from(year)
        .ok()
        .and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1))
        .filter(|_| day < FIRST_GREGORIAN_DAY);
    march.map_or(day, |march| i64::from(march.to_epoch_days()) + since - (1461 * year).div_euclid(4))
}

pub fn rebased(values: &ArrayRef) -> Result<ArrayRef> {
    let ticks_in_a_day = match values.data_type() {
        DataType::Date32 => 1,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
        _ => {
            let data = values.to_data();
            let inner = data.child_data().iter().map(|child| Ok(rebased(&make_array(child.clone()))?.to_data()));
            let inner = inner.collect::<Result<Vec<_>>>()?;
            return if inner.is_empty() {
                Ok(values.clone())
            } else {
                data.into_builder().child_data(inner).build().map(make_array).map_err(Error::internal)
            };
        }
    };
    let shift = |ticks: i64| {
        let day = ticks.div_euclid(ticks_in_a_day);
        ticks + (gregorian(day) - day) * ticks_in_a_day
    };
    let shifted = exact_cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(shift);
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
