use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use chrono::{Datelike, NaiveDate};

use crate::cipher::{Prf, below};
use crate::dates::{DateKernel, DateTransform};
use crate::format::{invalid_rows, mask_invalid};
use crate::number::AsDigits;
use crate::policy::{
    Accepts, Example, INVALID, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Scrambler, Setup,
};
use crate::text::{Overwrite, exact_text, rewrite, truncate_chars, unpadded};
use crate::written_date::{DateOrder, WrittenDate};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "date_shift",
    summary: "Shifts a date or timestamp by 1 to `days` days, and keeps the time of day. Dates stored as text or whole \
              numbers keep their format, such as 09/03/1984, 9 Mar 1984, 19840309 or Unix time. A bare year shifts by \
              one to three years, or more if `days` is 365 or more. Infinite dates and placeholders such as 9999-12-31 \
              are not changed.",
    kinds: &[Kind::Date, Kind::Timestamp, Kind::Text, Kind::Integer, Kind::Decimal],
    one_to_one: false,
    traits: &[PolicyTrait::KeepsRange],
    options: &[
        PolicyOption::new(
            "days",
            Accepts::Integer { min: 1, max: 36_500 },
            "The maximum shift, in days. The default is 30.",
        ),
        PolicyOption::new(
            "by",
            Accepts::Column,
            "Rows with the same value in this column get the same shift in all tables, which preserves the order of \
             their dates and the intervals between them. If this column holds a date, a bare year that is that date's \
             year moves with it.",
        ),
        PolicyOption::new(
            "direction",
            Accepts::Choice(&["either", "earlier", "later"]),
            "The direction of the shift. Use `earlier` to keep a birth date before every unmasked date, and `later` to \
             keep a death date after them.",
        ),
        PolicyOption::new(
            "order",
            Accepts::Choice(&["dmy", "mdy"]),
            "Sets whether the day or the month comes first in an ambiguous date, such as 03/09/1984.",
        ),
        PolicyOption::new(
            "unique",
            Accepts::Flag,
            "Keeps distinct dates distinct, for a column in a key. It cannot be combined with `by`.",
        ),
        INVALID,
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "1984-03-09", options: r#"{"days": 180}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let days = setup.rule.integer("days").unwrap_or(30);
    let direction = setup.rule.text("direction").unwrap_or("either");
    let sign = [("earlier", -1), ("later", 1)].into_iter().find(|(word, _)| *word == direction).map(|(_, sign)| sign);
    // The options are part of the purpose: two different shifts from the same draw would together reveal the real date.
    let shift = DateShift { days, sign, prf: setup.prf(&format!("date_shift {days} {direction}"))? };
    let is_date = matches!(setup.column_spec.kind, Kind::Date | Kind::Timestamp);
    if setup.rule.flag("unique") == Some(true) {
        if !is_date || setup.rule.text("by").is_some() || setup.rule.flag("repeatable") == Some(false) {
            let message = "`unique` is for dates and timestamps, with no `by` and no `repeatable: false`";
            return Err(RuleError::new(message, "leave it out").at("unique"));
        }
        return DateKernel::boxed(UniqueShift(shift), setup);
    } else if is_date {
        return DateKernel::boxed(shift, setup);
    }
    let order = if setup.rule.text("order") == Some("mdy") { DateOrder::MonthFirst } else { DateOrder::DayFirst };
    let written =
        TextDates { shift, order, fallback: setup.scrambler("date_shift")?, max_chars: setup.column_spec.max_chars };
    AsDigits::around(Box::new(written), setup)
}

struct DateShift {
    days: i64,
    sign: Option<i64>,
    prf: Prf,
}

/// Whether systems commonly use this day to mean "never" or "unknown". Shifting such a day would reveal how far the
/// other dates in its row were shifted.
#[inline]
fn is_placeholder(day: i64) -> bool {
    /// From 1900-01-02 to 2079-06-05.
    const ORDINARY: std::ops::Range<i64> = -25_566..39_968;
    let date = || NaiveDate::from_epoch_days(day.try_into().ok()?);
    !ORDINARY.contains(&day)
        && date().is_some_and(|date| {
            matches!(
                (date.year(), date.month(), date.day()),
                (_, 1, 1) | (_, 12, 31) | (1899, 12, 30) | (2079, 6, 6) | (9999, ..)
            )
        })
}

impl DateTransform for DateShift {
    fn steps(&self, days: &[i64], row: &[ArrayRef]) -> Result<Vec<i64>, MaskError> {
        // The tag in the last byte ensures that a day's block never equals a text's block.
        let mut blocks: Vec<_> = days.iter().map(|&day| (u128::from(day as u64) | 0xff << 120).to_le_bytes()).collect();
        if let Some(by) = row.first() {
            let owners = exact_text(by)?;
            let mut folded = String::new();
            // 1970-01-01 is as often a placeholder as a real date, so its shift does not depend on `by`.
            for ((block, owner), _) in blocks.iter_mut().zip(&owners).zip(days).filter(|(_, day)| **day != 0) {
                *block = owner.map_or(*block, |owner| self.prf.folded_block(unpadded(owner), &mut folded));
            }
        }
        let step = |(draw, &day): (u128, &i64)| {
            let sign = self.sign.unwrap_or((draw & 1) as i64 * 2 - 1);
            if is_placeholder(day) { 0 } else { sign * (1 + below(draw, self.days as u64) as i64) }
        };
        Ok(self.prf.draw(blocks).into_iter().zip(days).map(step).collect())
    }
}

/// A one-to-one shift. It divides the calendar into spans of half the maximum shift, and maps the days of each span to
/// the days of an adjacent span, in shuffled order.
struct UniqueShift(DateShift);

impl DateTransform for UniqueShift {
    fn steps(&self, days: &[i64], _: &[ArrayRef]) -> Result<Vec<i64>, MaskError> {
        let DateShift { days: max_days, sign, prf } = &self.0;
        let len = (max_days + 1) / 2;
        let mut shuffles = HashMap::new();
        let shuffle_span = |start: i64| {
            let draws = prf
                .draw((start..start + len).map(|day| (u128::from(day as u64) | 0xfe << 120).to_le_bytes()).collect());
            let mut offsets: Vec<i64> = (0..len).collect();
            offsets.sort_unstable_by_key(|&offset| draws[offset as usize]);
            offsets
        };
        let step = |&day: &i64| {
            // The bound excludes infinite dates.
            if is_placeholder(day) || day.abs() > 1 << 30 {
                return 0;
            }
            // A placeholder stays where it is, so a day that lands on one moves on to where the placeholder would have
            // gone. That one day may exceed the maximum shift.
            let mut moved = day;
            loop {
                let (span, offset) = (moved.div_euclid(len), moved.rem_euclid(len));
                let new_offset = shuffles.entry(span).or_insert_with(|| shuffle_span(span * len))[offset as usize];
                moved += sign.unwrap_or((span ^ 1) - span) * len + new_offset - offset;
                if !is_placeholder(moved) {
                    return moved - day;
                }
            }
        };
        Ok(days.iter().map(step).collect())
    }

    fn is_one_to_one(&self) -> bool {
        true
    }
}

/// The kernel for dates that are stored as text.
struct TextDates {
    shift: DateShift,
    order: DateOrder,
    fallback: Scrambler,
    max_chars: Option<usize>,
}

/// Whether the value is a dummy date, such as `0`, `0000-00-00` or `99999999`.
fn is_dummy_date(value: &str) -> bool {
    let is_all = |digit| value.contains(digit) && value.chars().all(|c| c == digit || "-/.: ".contains(c));
    is_all('0') || is_all('9')
}

impl Kernel for TextDates {
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let parse = |value: &str| WrittenDate::parse(value, self.order).filter(|_| !is_dummy_date(value));
        let dates: Vec<_> = values.iter().map(|value| parse(value?)).collect();
        let days: Vec<i64> = dates.iter().map(|date| date.as_ref().map_or(0, |date| date.day)).collect();
        let steps = self.shift.steps(&days, row)?;
        let mut invalid = invalid_rows(values, &dates);
        let mut scrambled = Overwrite::new(values);
        invalid.retain(|&row| !is_dummy_date(values.value(row as usize)));
        mask_invalid(&self.fallback, values, &invalid, |_| false, &mut scrambled)?;
        let scrambled = scrambled.finish()?;
        let by = row.first().map(exact_text).transpose()?;
        let moved = rewrite(&scrambled, |row, value, text| {
            let start = text.len();
            let year = |date: &WrittenDate| {
                let by = by.as_ref().filter(|by| !date.is_complete() && by.is_valid(row))?;
                date.year_following(&parse(by.value(row))?, steps[row])
            };
            match &dates[row] {
                Some(date) if let Some(year) = year(date) => text.push_str(&year.to_string()),
                Some(date) => date.write_moved(value, steps[row], text),
                None => text.push_str(value),
            }
            truncate_chars(text, start, self.max_chars);
        });
        Ok(Masked { values: moved?, invalid })
    }
}
