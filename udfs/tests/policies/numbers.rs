//! `format_preserving`, `noise`, `bucket` and `hash` on numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::DataType::{self, *};
use rand::RngExt;
use veilflow_udfs::{ColumnSpec, Mask};

use crate::support::*;
use crate::values::fill;

const INTEGERS: [(DataType, i128, i128); 8] = [
    (Int8, -128, 127),
    (UInt8, 0, 255),
    (Int16, -32_768, 32_767),
    (UInt16, 0, 65_535),
    (Int32, i32::MIN as i128, i32::MAX as i128),
    (UInt32, 0, u32::MAX as i128),
    (Int64, i64::MIN as i128, i64::MAX as i128),
    (UInt64, 0, u64::MAX as i128),
];

/// Returns both ends of a range, and numbers of every magnitude within it.
fn within(min: i128, max: i128) -> Vec<String> {
    let mut rng = rng();
    let any = (0..200).map(|_| rng.random_range(min..=max) >> rng.random_range(0..max.ilog2()));
    any.chain([min, min + 1, 0, max - 1, max]).map(|number| number.to_string()).collect()
}

fn shape(number: &str) -> String {
    number.replace(|c: char| c.is_ascii_digit(), "9")
}

fn floats(values: &[String]) -> impl Iterator<Item = f64> {
    values.iter().map(|value| value.parse().unwrap())
}

#[test]
fn every_integer_of_16_bits_maps_onto_its_own_type() {
    for (data_type, min, max) in &INTEGERS[..3] {
        let values: Vec<String> = (*min..=*max).map(|number| number.to_string()).collect();
        let masked = masked_as("format_preserving", data_type, &values);
        // Only zero is unchanged, because it has no sign and no significant digit.
        assert_eq!((distinct(&masked), unchanged(&values, &masked)), (values.len(), 1), "{data_type}");
    }
}

#[test]
fn a_number_keeps_its_sign_and_digit_count_and_masks_alike_in_every_type() {
    for (data_type, min, max) in INTEGERS {
        let values = within(min, max);
        let masked = masked_as("format_preserving", &data_type, &values);
        assert!(values.iter().zip(&masked).all(|(value, masked)| shape(value) == shape(masked)), "{data_type}");
        assert_eq!(apply(&mask("format_preserving", &numeric()), &values), masked, "{data_type}");
        for (wider, fraction) in [(Decimal128(20, 0), ""), (Decimal128(30, 2), ".00"), (Decimal256(50, 1), ".0")] {
            let expected: Vec<String> = masked.iter().map(|number| format!("{number}{fraction}")).collect();
            assert_eq!(masked_as("format_preserving", &wider, &values), expected, "{data_type} as {wider}");
        }
    }
}

#[test]
fn decimals_are_permuted_within_their_precision() {
    let values: Vec<String> = (-999..=999).map(|cents| format!("{:.2}", f64::from(cents) / 100.0)).collect();
    let masked = masked_as("format_preserving", &Decimal128(3, 2), &values);
    assert_eq!((distinct(&masked), unchanged(&values, &masked)), (values.len(), 1));
    assert!(values.iter().zip(&masked).all(|(value, masked)| shape(value) == shape(masked)));
    assert_eq!(apply(&mask("format_preserving", &numeric()), &values), masked);
}

#[test]
fn numbers_of_any_length_are_undone_by_the_inverse() {
    let mut rng = rng();
    let mut values = vec!["NaN".to_owned(), "-Infinity".into()];
    for (whole, fraction) in [(8, 0), (20, 9), (37, 0), (38, 0), (0, 36), (0, 37), (19, 18), (200, 90)] {
        let shape = format!("-1{}.{}10", "9".repeat(whole), "9".repeat(fraction));
        values.extend((0..10).flat_map(|_| [fill(&shape, &mut rng), fill(&shape[1..whole + 2], &mut rng)]));
    }
    let masked = apply(&mask("format_preserving", &numeric()), &values);
    assert!(values.iter().zip(&masked).all(|(value, masked)| shape(value) == shape(masked)));
    assert_eq!(masked[..2], values[..2]);
    assert!(values.iter().zip(&masked).skip(2).all(|(value, masked)| value != masked));
    assert_eq!(apply(&Mask::inverse(&rule("format_preserving"), &numeric(), &KEY).unwrap(), &masked), values);
}

#[test]
fn excepted_numbers_stay_and_nothing_else_becomes_one() {
    let values: Vec<String> = (-9..=99).map(|number| number.to_string()).collect();
    let masked = masked_as(r#"format_preserving {"except": [-1, 42]}"#, &Int32, &values);
    assert_eq!((&*masked[8], &*masked[51], distinct(&masked)), ("-1", "42", values.len()));
}

#[test]
fn no_number_fails_or_overflows_at_the_ends_of_its_type() {
    let rules = [
        "noise",
        r#"noise {"amount": 1e300}"#,
        r#"noise {"percent": 500}"#,
        r#"bucket {"size": 7}"#,
        r#"bucket {"size": 1e40}"#,
        "hash",
    ];
    let nines =
        |count: usize, fraction: &str| ["", "-"].map(|sign| format!("{sign}{}{fraction}", "9".repeat(count))).to_vec();
    let integers = INTEGERS.map(|(data_type, min, max)| (data_type, within(min, max)));
    let decimals = [
        (Decimal128(3, 1), nines(2, ".9")),
        (Decimal128(38, 0), nines(38, "")),
        (Decimal128(38, 37), nines(1, ".5")),
        (Decimal256(76, 2), nines(74, ".99")),
        (Decimal256(50, 45), nines(5, ".99")),
        (Decimal256(40, 0), nines(36, "")),
    ];
    for rule in rules {
        for (data_type, values) in integers.iter().chain(&decimals) {
            // The cast fails if a result exceeds the type's precision.
            cast(&column(&masked_as(rule, data_type, values)), data_type);
        }
        let long = [nines(400, ".5"), nines(37, ""), nines(1, &format!(".{}", "3".repeat(60)))].concat();
        for masked in apply(&mask(rule, &numeric()), &long) {
            assert!(masked.bytes().all(|byte| b"-.0123456789".contains(&byte)), "{rule} gave {masked}");
        }
    }
}

#[test]
fn noise_moves_every_number_within_its_bounds() {
    let values: Vec<String> = (1..500).map(|number| (number * 20).to_string()).collect();
    for data_type in [Int32, Decimal128(9, 2), Float64] {
        let moves =
            |rule| -> Vec<(f64, f64)> { floats(&values).zip(floats(&masked_as(rule, &data_type, &values))).collect() };
        let by_percent = moves(r#"noise {"percent": 5}"#);
        assert!(by_percent.iter().all(|(old, new)| old != new && (new - old).abs() <= old * 0.05), "{data_type}");
        assert!((200..300).contains(&by_percent.iter().filter(|(old, new)| new > old).count()), "{data_type}");
        let bounded = moves(r#"noise {"amount": 300, "min": 20, "max": 9980}"#);
        assert!(bounded.iter().all(|(old, new)| (new - old).abs() <= 300.0 && (20.0..=9980.0).contains(new)));
    }
}

#[test]
fn noise_moves_a_number_that_is_at_a_bound() {
    for data_type in [Int32, Float64] {
        let masked = masked_as(r#"noise {"amount": 1e9, "min": 1, "max": 5}"#, &data_type, &["1", "5"]);
        assert_eq!(floats(&masked).collect::<Vec<_>>(), [5.0, 1.0]);
    }
}

#[test]
fn nan_and_the_infinities_stay_and_finite_floats_stay_finite() {
    let values: ArrayRef = Arc::new(Float64Array::from(vec![f64::NAN, f64::INFINITY, f64::MAX, f64::MIN, 5e-324]));
    for rule in ["noise", r#"noise {"amount": 1e308}"#, "bucket", r#"bucket {"size": 0.001}"#] {
        let masked = texts(&masked_array(rule, &values));
        assert_eq!(masked[..2], ["NaN", "inf"], "{rule}");
        assert!(floats(&masked[2..]).all(f64::is_finite), "{rule}: {masked:?}");
    }
}

#[test]
fn bucket_rounds_down() {
    assert_eq!(masked_as("bucket", &Int8, &["0", "19", "-1", "127", "-128"]), ["0", "10", "-10", "120", "-120"]);
    assert_eq!(masked_as(r#"bucket {"size": 0.25}"#, &Decimal128(5, 2), &["1.49", "-0.01"]), ["1.25", "-0.25"]);
    assert_eq!(masked_as(r#"bucket {"size": 0.1}"#, &Float64, &["0.3", "0.39"]), ["0.3", "0.3"]);
}

#[test]
fn a_rule_that_would_change_nothing_is_refused() {
    for (rule, data_type) in [
        (r#"bucket {"size": 1}"#, Int32),
        (r#"bucket {"size": 0.01}"#, Decimal128(9, 2)),
        (r#"bucket {"unit": "day"}"#, Date32),
        (r#"noise {"percent": 0}"#, Int32),
        ("date_age", Date32),
    ] {
        assert!(refusal(rule, &ColumnSpec::of(&data_type)).contains("would change nothing"), "{rule}");
    }
}

#[test]
fn numbers_hash_by_value() {
    let of_integers = masked_as("hash", &Int64, &["7", "1200"]);
    assert_eq!(masked_as("hash", &UInt64, &["7", "1200"]), of_integers);
    assert_eq!(distinct(&apply(&mask("hash", &numeric()), &["1200", "1200.0", "1200.000", "12"])), 2);
}
