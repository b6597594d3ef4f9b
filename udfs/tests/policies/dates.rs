//! `date_shift`, `date_age` and `bucket` on dates and timestamps.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use veilflow_udfs::ColumnSpec;

use crate::support::*;

const MICROSECONDS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const DAY: i64 = 86_400_000_000;

fn typed(ticks: &[i64], data_type: &DataType) -> ArrayRef {
    cast(&(Arc::new(Int64Array::from(ticks.to_vec())) as ArrayRef), data_type)
}

fn ticks(values: &ArrayRef) -> Vec<i64> {
    cast(values, &DataType::Int64).as_primitive::<Int64Type>().values().to_vec()
}

#[test]
fn a_date_shifts_either_way_within_the_limit_and_equally_in_every_type() {
    let days: Vec<i64> = (-500..500).collect();
    let rule = r#"date_shift {"days": 3}"#;
    let dates = masked_array(rule, &typed(&days, &DataType::Date32));
    let mut steps: Vec<i64> = ticks(&dates).iter().zip(&days).map(|(new, old)| new - old).collect();
    steps.sort_unstable();
    steps.dedup();
    assert_eq!(steps, [-3, -2, -1, 1, 2, 3]);
    let at_a_time = |days: &[i64]| days.iter().map(|day| day * DAY + 123_456_789).collect::<Vec<_>>();
    assert_eq!(ticks(&masked_array(rule, &typed(&at_a_time(&days), &MICROSECONDS))), at_a_time(&ticks(&dates)));
    assert_eq!(masked(rule, &texts(&typed(&days, &DataType::Date32))), texts(&dates));
}

#[test]
fn the_same_by_value_gives_the_same_shift_in_any_column_type() {
    let mask = mask(r#"date_shift {"days": 1000, "by": "owner"}"#, &ColumnSpec::of(&DataType::Date32));
    let days: Vec<i64> = (1..61).collect();
    let owners = column(&days.iter().map(|day| (day % 3).to_string()).collect::<Vec<_>>());
    let [of_text, of_integers, of_decimals] = [DataType::Utf8, DataType::Int16, DataType::Decimal128(9, 2)].map(|ty| {
        let moved = ticks(&mask.apply(&typed(&days, &DataType::Date32), &[cast(&owners, &ty)]).unwrap());
        moved.iter().zip(&days).map(|(new, old)| new - old).collect::<Vec<_>>()
    });
    assert!(distinct(&of_text) == 3 && of_text[3..] == of_text[..57], "{of_text:?}");
    assert!(of_text == of_integers && of_text == of_decimals);
}

#[test]
fn infinite_dates_stay_and_no_other_becomes_one() {
    let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, None);
    for rule in
        [r#"date_shift {"days": 36500}"#, r#"date_age {"years": 1000}"#, r#"date_age {"years": -1000}"#, "bucket"]
    {
        for (data_type, max) in
            [(DataType::Date32, i32::MAX.into()), (MICROSECONDS, i64::MAX), (nanoseconds.clone(), i64::MAX)]
        {
            let masked = ticks(&masked_array(rule, &typed(&[max, -max, max - 1, 1 - max], &data_type)));
            assert_eq!(masked[..2], [max, -max], "{rule} on {data_type}");
            assert!(masked[2..].iter().all(|ticks| ticks.abs() < max), "{rule} on {data_type}");
        }
        for masked in masked_as(rule, &DataType::Date32, &["0001-01-01", "9999-12-31"]) {
            assert!(masked.len() == 10 && masked.as_str() > "0001", "{rule} gave {masked}");
        }
    }
}

#[test]
fn lookup_accepts_a_date_that_is_too_large_to_format() {
    let far = typed(&[i32::MAX.into(), 2_000_000_000], &DataType::Date32);
    assert_eq!(texts(&masked_array(r#"lookup {"values": ["2000-01-01"]}"#, &far)), ["2000-01-01"; 2]);
}

#[test]
fn date_age_adds_months_and_then_days() {
    let rule = r#"date_age {"years": 1, "months": 1, "days": 1}"#;
    assert_eq!(masked_as(rule, &DataType::Date32, &["2019-01-31", "1899-01-29"]), ["2020-03-01", "1900-03-01"]);
    assert_eq!(mask_one(rule, "2019-01-15T10:30:00Z"), "2020-02-16T10:30:00Z");
}

#[test]
fn bucket_gives_the_start_of_a_period() {
    for (unit, start) in [
        ("decade", "1980-01-01"),
        ("year", "1984-01-01"),
        ("quarter", "1984-07-01"),
        ("month", "1984-08-01"),
        ("week", "1984-08-06"),
        ("day", "1984-08-09"),
    ] {
        let masked = masked_as(&format!(r#"bucket {{"unit": "{unit}"}}"#), &MICROSECONDS, &["1984-08-09T17:45:00.5"]);
        assert_eq!(masked, [format!("{start}T00:00:00")]);
    }
}

#[test]
fn unique_dates_stay_distinct_and_within_the_maximum_shift() {
    let days: Vec<i64> = (-2000..2000).collect();
    for (direction, steps) in [("either", -45..=45), ("earlier", -45..=-1), ("later", 1..=45)] {
        let rule = format!(r#"date_shift {{"days": 45, "unique": true, "direction": "{direction}"}}"#);
        let moved = ticks(&masked_array(&rule, &typed(&days, &DataType::Date32)));
        assert_eq!(distinct(&moved), days.len());
        assert!(moved.iter().zip(&days).all(|(new, old)| new != old && steps.contains(&(new - old))), "{direction}");
    }
}

#[test]
fn unique_dates_never_land_on_a_placeholder() {
    // Around 1900-01-01, which stays where it is.
    let days: Vec<i64> = (-26_500..-25_000).collect();
    for direction in ["either", "earlier", "later"] {
        let rule = format!(r#"date_shift {{"days": 45, "unique": true, "direction": "{direction}"}}"#);
        assert_eq!(distinct(&ticks(&masked_array(&rule, &typed(&days, &DataType::Date32)))), days.len(), "{direction}");
    }
}

#[test]
fn bare_years_do_not_all_shift_by_the_same_amount() {
    let years: Vec<String> = (1901..2000).map(|year| year.to_string()).collect();
    let moved = masked(r#"date_shift {"days": 180, "direction": "earlier"}"#, &years);
    let steps: Vec<i32> = moved.iter().zip(1901..).map(|(new, old)| new.parse::<i32>().unwrap() - old).collect();
    assert!(distinct(&steps[3..]) == 3 && moved.iter().all(|year| year.as_str() > "1900"), "{steps:?}");
}

#[test]
fn ordinals_and_padded_months_are_read() {
    let rule = r#"date_shift {"days": 1, "direction": "later"}"#;
    assert_eq!(masked(rule, &["July 21st, 1950", "24 April     1952"]), ["July 22nd, 1950", "25 April     1952"]);
}
