use arrow::array::ArrayRef;
use chrono::Months;

use crate::dates::{DateKernel, DateTransform, days_moved};
use crate::policy::{Accepts, Example, INVALID, Kernel, Policy, PolicyOption, Setup};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "date_age",
    summary: "Adds years and months to a date, and then days. If the new month is too short for the day, its last day \
              is used. The key is not involved, so anyone who knows the amounts can reverse the change.",
    kinds: &[Kind::Date, Kind::Timestamp, Kind::Text],
    one_to_one: false,
    traits: &[PolicyTrait::KeepsRange],
    options: &[
        PolicyOption::new("years", Accepts::Integer { min: -1000, max: 1000 }, "Years to add."),
        PolicyOption::new("months", Accepts::Integer { min: -12_000, max: 12_000 }, "Months to add."),
        PolicyOption::new("days", Accepts::Integer { min: -365_000, max: 365_000 }, "Days to add."),
        INVALID,
    ],
    example: Example { value: "2020-01-31", options: r#"{"years": 1, "months": 1}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let [years, months, days] = ["years", "months", "days"].map(|name| setup.rule.integer(name).unwrap_or(0));
    match (years * 12 + months, days) {
        (0, 0) => Err(RuleError::new("`date_age` would change nothing", "give `years`, `months` or `days`")),
        (months, days) => DateKernel::boxed(Age { months, days }, setup),
    }
}

struct Age {
    months: i64,
    days: i64,
}

impl DateTransform for Age {
    fn steps(&self, days: &[i64], _: &[ArrayRef]) -> Result<Vec<i64>, MaskError> {
        let months = Months::new(self.months.unsigned_abs() as u32);
        let add =
            if self.months < 0 { chrono::NaiveDate::checked_sub_months } else { chrono::NaiveDate::checked_add_months };
        Ok(days.iter().map(|&day| days_moved(day, |date| add(date, months)) + self.days).collect())
    }
}
