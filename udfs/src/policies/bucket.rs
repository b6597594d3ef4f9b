use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::{Datelike, Days, NaiveDate};

use crate::amounts::{Amount, change_amounts};
use crate::dates::{DateKernel, DateTransform, days_moved};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, Setup};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "bucket",
    summary: "Rounds a number down to a multiple of `size`, or a date or timestamp down to the start of its `unit`.",
    kinds: &[Kind::Integer, Kind::Decimal, Kind::Float, Kind::Date, Kind::Timestamp],
    one_to_one: false,
    traits: &[PolicyTrait::KeepsRange],
    options: &[
        PolicyOption::new("size", Accepts::Number, "The width of each bucket, for numbers. The default is 10."),
        PolicyOption::new(
            "unit",
            Accepts::Choice(&["year", "decade", "quarter", "month", "week", "day"]),
            "The period to round to, for dates and timestamps. A week starts on Monday, and a day at midnight UTC.",
        ),
    ],
    example: Example { value: "52340", options: r#"{"size": 5000}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let size = setup.rule.number("size");
    let unit = setup.rule.text("unit");
    let no_effect = |option: &str| {
        Err(RuleError::new("`bucket` would change nothing", format!("give a larger `{option}`")).at(option))
    };
    let scale = match setup.column_spec.data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(scale.into()),
        ref other => other.is_integer().then_some(0),
    };
    match (matches!(setup.column_spec.kind, Kind::Date | Kind::Timestamp), size, unit) {
        (true, Some(_), _) => Err(RuleError::new("`size` is for numbers", "give a `unit`, such as month").at("size")),
        (true, _, Some("day")) if setup.column_spec.kind == Kind::Date => no_effect("unit"),
        (true, _, unit) => DateKernel::boxed(Period::named(unit), setup),
        (_, _, Some(_)) => Err(RuleError::new("`unit` is for dates", "give a `size`").at("unit")),
        (_, Some(size), _) if size <= 0.0 => Err(RuleError::new("`size` must be above 0", "correct it").at("size")),
        (_, Some(size), _) if scale.is_some_and(|scale| Multiple(size).in_units(scale) == 1) => no_effect("size"),
        _ => Ok(Box::new(Multiple(size.unwrap_or(10.0)))),
    }
}

/// Maps a date to the first day of its period.
struct Period(fn(NaiveDate) -> Option<NaiveDate>);

impl Period {
    fn named(unit: Option<&str>) -> Self {
        Self(match unit {
            Some("decade") => |date| NaiveDate::from_yo_opt(date.year() / 10 * 10, 1),
            Some("quarter") => |date| date.with_day(1)?.with_month0(date.month0() / 3 * 3),
            Some("month") => |date| date.with_day(1),
            Some("week") => |date| date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into())),
            Some("day") => Some,
            _ => |date| date.with_ordinal(1),
        })
    }
}

impl DateTransform for Period {
    const KEEPS_TIME: bool = false;

    fn steps(&self, days: &[i64], _: &[ArrayRef]) -> Result<Vec<i64>, MaskError> {
        Ok(days.iter().map(|&day| days_moved(day, self.0)).collect())
    }
}

struct Multiple(f64);

impl Multiple {
    fn in_units(&self, scale: i32) -> i128 {
        ((self.0 * 10f64.powi(scale)).round() as i128).max(1)
    }

    /// Rounds up instead if rounding down would leave the type's range.
    fn round_down(&self, amount: &mut Amount) {
        match amount {
            Amount::Exact { units, scale, range } => {
                let size = self.in_units(*scale);
                let down = units.checked_sub(units.rem_euclid(size)).filter(|down| range.contains(down));
                *units = down.unwrap_or(*units - *units % size);
            }
            Amount::Float { value, largest } => {
                // Dividing by the reciprocal gives 0.3, where multiplying by 0.1 gives 0.30000000000000004.
                let multiple = |count: f64| if self.0 < 1.0 { count / self.0.recip() } else { count * self.0 };
                let nearest = (*value / self.0).round();
                *value = multiple(nearest - f64::from(multiple(nearest) > *value)).clamp(-*largest, *largest);
            }
        }
    }
}

impl Kernel for Multiple {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        change_amounts(values, |amounts| amounts.iter_mut().for_each(|amount| self.round_down(amount)))
            .map(Masked::all_valid)
    }
}
