//! The kernel shared by the date policies. It converts dates, timestamps and ISO date text to day numbers, moves them,
//! and converts them back.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate};

use crate::format::{invalid_rows, mask_invalid};
use crate::identifier::{read, write};
use crate::number::exact_cast;
use crate::policy::{Kernel, Masked, Scrambler, Setup};
use crate::text::{Overwrite, unpadded};
use crate::{MaskError, RuleError};

/// The years 1 to 9999, in days since 1970. A date in this range stays in it, because many systems accept no others.
pub(crate) const COMMON_DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
/// PostgreSQL's range of dates. Its timestamps start on the same day.
const POSTGRES_DAYS: RangeInclusive<i64> = -2_440_588..=2_145_042_905;

pub(crate) trait DateTransform: Send + Sync + 'static {
    /// Whether the time of day is kept. If not, it becomes midnight.
    const KEEPS_TIME: bool = true;

    /// Returns the shift in days for each of `days` (counted from 1970). `row` is the same as in [`Kernel::mask`].
    fn steps(&self, days: &[i64], row: &[ArrayRef]) -> Result<Vec<i64>, MaskError>;

    fn is_one_to_one(&self) -> bool {
        false
    }
}

/// Returns the number of days by which `change` moves `day`. The calendar repeats every 400 years, so this also works
/// for days outside chrono's range.
pub(crate) fn days_moved(day: i64, change: impl FnOnce(NaiveDate) -> Option<NaiveDate>) -> i64 {
    let day_in_cycle = day.rem_euclid(146_097) as i32;
    NaiveDate::from_epoch_days(day_in_cycle)
        .and_then(change)
        .map_or(0, |date| (date.to_epoch_days() - day_in_cycle).into())
}

pub(crate) struct DateKernel<M> {
    transform: M,
    fallback: Scrambler,
}

impl<M: DateTransform> DateKernel<M> {
    pub fn boxed(transform: M, setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
        Ok(Box::new(Self { transform, fallback: setup.scrambler(setup.rule.policy().name)? }))
    }

    /// Moves dates or timestamps that count `PER_DAY` ticks per day and use `±largest` for infinity.
    fn move_ticks<const PER_DAY: i64>(
        &self,
        values: &ArrayRef,
        row: &[ArrayRef],
        largest: i64,
    ) -> Result<Masked, MaskError> {
        let ticks = exact_cast(values, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>().values();
        let days: Vec<i64> = ticks.iter().map(|ticks| ticks.div_euclid(PER_DAY)).collect();
        let limits = 1 - largest / PER_DAY..=largest / PER_DAY - 1;
        let moved = ticks.iter().zip(&days).zip(self.transform.steps(&days, row)?).map(|((&ticks, &day), step)| {
            let time = if M::KEEPS_TIME { ticks.rem_euclid(PER_DAY) } else { 0 };
            if ticks.saturating_abs() >= largest { ticks } else { shift_in_range(day, step, &limits) * PER_DAY + time }
        });
        let moved: ArrayRef = Arc::new(Int64Array::new(moved.collect(), values.nulls().cloned()));
        exact_cast(&moved, values.data_type()).map(Masked::all_valid)
    }

    fn move_text(&self, values: &StringArray, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let dates: Vec<Option<i64>> = values.iter().map(|value| leading_date(value?)).collect();
        let steps = self.transform.steps(&dates.iter().map(|day| day.unwrap_or(0)).collect::<Vec<_>>(), row)?;
        let invalid = invalid_rows(values, &dates);
        let mut masked = Overwrite::new(values);
        mask_invalid(&self.fallback, values, &invalid, |_| false, &mut masked)?;
        for (row, day) in dates.into_iter().enumerate().filter_map(|(row, day)| Some((row, day?))) {
            let date = NaiveDate::from_epoch_days(shift_in_range(day, steps[row], &COMMON_DAYS) as i32);
            let date = date.ok_or(MaskError::OutOfRange)?;
            for (part, field) in [(date.year() as u32, 0..4), (date.month(), 5..7), (date.day(), 8..10)] {
                write(part.into(), &mut masked.value_mut(row)[field]);
            }
        }
        Ok(Masked { values: Arc::new(masked.finish()?), invalid })
    }
}

/// Adds `step` to `day`. If the result would be out of range, it subtracts `step` instead.
#[inline]
pub(crate) fn shift_in_range(day: i64, step: i64, limits: &RangeInclusive<i64>) -> i64 {
    let range = if COMMON_DAYS.contains(&day) { COMMON_DAYS } else { POSTGRES_DAYS };
    let first = *range.start().max(limits.start());
    let last = *range.end().min(limits.end());
    if (first..=last).contains(&(day + step)) { day + step } else { (day - step).clamp(first, last) }
}

/// Parses an ISO date, optionally followed by a time, into days since 1970.
pub(crate) fn leading_date(value: &str) -> Option<i64> {
    let (date, time) = unpadded(value).as_bytes().split_at_checked(10)?;
    let in_time = |byte: &u8| byte.is_ascii_digit() || b"TZ :.+-".contains(byte);
    let is_time = time.is_empty() || time.len() <= 25 && time.get(3) == Some(&b':') && time.iter().all(in_time);
    if date[4] != b'-' || date[7] != b'-' || !is_time {
        return None;
    }
    let date = NaiveDate::from_ymd_opt(read(&date[..4])? as i32, read(&date[5..7])? as u32, read(&date[8..])? as u32)?;
    Some(date.to_epoch_days().into()).filter(|day| COMMON_DAYS.contains(day))
}

impl<M: DateTransform> Kernel for DateKernel<M> {
    fn one_to_one(&self) -> Option<bool> {
        self.transform.is_one_to_one().then_some(true)
    }

    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        match values.data_type() {
            DataType::Utf8 => self.move_text(values.as_string(), row),
            DataType::Timestamp(TimeUnit::Second, _) => self.move_ticks::<86_400>(values, row, i64::MAX),
            DataType::Timestamp(TimeUnit::Millisecond, _) => self.move_ticks::<86_400_000>(values, row, i64::MAX),
            DataType::Timestamp(TimeUnit::Microsecond, _) => self.move_ticks::<86_400_000_000>(values, row, i64::MAX),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                self.move_ticks::<86_400_000_000_000>(values, row, i64::MAX)
            }
            _ => self.move_ticks::<1>(values, row, i32::MAX.into()),
        }
    }
}
