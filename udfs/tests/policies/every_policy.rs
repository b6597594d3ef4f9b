//! The guarantees that all policies share, tested on text. Numbers and dates are tested in separate modules.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use veilflow_udfs::{ColumnSpec, Key, Mask, MaskError, POLICIES};

use crate::support::*;
use crate::values::{TEXT_RULES, junk, policy_of, typical};

fn rules() -> impl Iterator<Item = &'static str> {
    TEXT_RULES.iter().map(|(rule, _)| *rule)
}

fn with_option(option: &str) -> impl Iterator<Item = &'static str> {
    rules().filter(move |text| rule(text).option(option).is_ok())
}

fn masked_with(text: &str, option: &str, value: &str, values: &[String]) -> Result<Vec<String>, MaskError> {
    let mut rule = rule(text);
    rule.set(option, value.into()).unwrap();
    Mask::new(&rule, &ColumnSpec::text(), &KEY).unwrap().apply(&column(values), &[]).map(|masked| texts(&masked))
}

#[test]
fn no_policy_is_left_untested() {
    let elsewhere = ["noise", "bucket", "set_null", "keep", "shuffle", "text", "sql"];
    let tested: BTreeSet<&str> = rules().map(policy_of).chain(elsewhere).collect();
    assert_eq!(tested, POLICIES.iter().map(|policy| policy.name).collect());
}

#[test]
fn null_stays_null_and_empty_stays_empty() {
    let values: ArrayRef = Arc::new(StringArray::from(vec![None, Some(""), Some("   "), None]));
    for rule in rules().chain(["text", "keep"]) {
        let mask = mask(rule, &ColumnSpec::text());
        assert_eq!(&mask.apply(&values, &[]).unwrap(), &values, "{rule}");
        assert_eq!(mask.apply(&values.slice(0, 0), &[]).unwrap().len(), 0, "{rule}");
        assert_eq!(mask.invalid_count(), 0, "{rule}");
    }
}

#[test]
fn typical_values_are_valid_and_change() {
    for rule in rules() {
        let mask = mask(rule, &ColumnSpec::text());
        let values = typical(rule, 100);
        assert_eq!(unchanged(&values, &apply(&mask, &values)), 0, "{rule}");
        assert_eq!(mask.invalid_count(), 0, "{rule}");
    }
}

#[test]
fn any_text_is_masked_and_fits_its_column() {
    for rule in rules() {
        let values = junk(rule, 200);
        for (value, masked) in values.iter().zip(masked(rule, &values)) {
            // In JSON, "0" is the number zero, which always masks to itself. As a date, it is a placeholder.
            let may_stay = !value.contains(char::is_alphanumeric)
                || ["json", "date_shift"].contains(&policy_of(rule)) && value == "0";
            assert!(masked != *value || may_stay, "{rule} passed {value:?} on");
        }
        let widths =
            (1..=40).filter_map(|width| Some((width, Mask::new(&self::rule(rule), &varchar(width), &KEY).ok()?)));
        for (width, mask) in widths.step_by(15) {
            let cut = |value: &String| value.chars().take(width).collect();
            let values: Vec<String> = values.iter().chain(&typical(rule, 30)).map(cut).collect();
            for masked in apply(&mask, &values) {
                assert!(masked.chars().count() <= width, "{rule} gave {masked:?} for a width of {width}");
            }
        }
    }
}

#[test]
fn padding_makes_no_difference() {
    for rule in rules() {
        // `hash` ignores trailing spaces only in a padded column. Elsewhere they make values distinct.
        let mask = mask(rule, &ColumnSpec { is_padded: rule == "hash", ..ColumnSpec::text() });
        let values = [typical(rule, 30), junk(rule, 30)].concat();
        let padded: Vec<String> = values.iter().map(|value| format!("{value}    ")).collect();
        for (unpadded, padded) in apply(&mask, &values).iter().zip(apply(&mask, &padded)) {
            assert_eq!(unpadded.trim_end_matches(' '), padded.trim_end_matches(' '), "{rule}");
        }
    }
}

#[test]
fn values_that_differ_only_in_case_are_masked_to_values_that_differ_only_in_case() {
    let column_spec = ColumnSpec { ignores_case: true, ..ColumnSpec::text() };
    // The case of a hash's first characters tells its scheme.
    for rule in rules().filter(|rule| !rule.starts_with("password")) {
        let mask = mask(rule, &column_spec);
        let values = typical(rule, 50);
        let [upper, lower] = [str::to_uppercase, str::to_lowercase].map(|case| {
            let masked = apply(&mask, &values.iter().map(|value| case(value)).collect::<Vec<_>>());
            masked.iter().map(|value| value.to_uppercase()).collect::<Vec<_>>()
        });
        assert_eq!(upper, lower, "{rule}");
    }
}

#[test]
fn the_key_and_the_scope_decide_the_values() {
    let other_key = Key::from_secret("another key for tests, and no secret either").unwrap();
    for text in with_option("scope") {
        let values = typical(text, 40);
        let baseline = masked(text, &values);
        let of_other_key = apply(&Mask::new(&rule(text), &ColumnSpec::text(), &other_key).unwrap(), &values);
        for other in [of_other_key, masked_with(text, "scope", "billing", &values).unwrap()] {
            assert!(unchanged(&baseline, &other) < 20, "{text}");
        }
    }
}

#[test]
fn a_rule_that_is_not_repeatable_gives_each_row_a_random_value() {
    for text in with_option("repeatable") {
        let mut random_rule = rule(text);
        random_rule.set("repeatable", false.into()).unwrap();
        let mask = Mask::new(&random_rule, &ColumnSpec::text(), &KEY).unwrap();
        let values = vec![typical(text, 1).remove(0); 60];
        let (first, second) = (apply(&mask, &values), apply(&mask, &values));
        assert!(distinct(&first) > 2 && first != second && !mask.is_one_to_one(), "{text}");
        // Masking them again shows that they fit the format.
        apply(&mask, &first);
        assert_eq!(mask.invalid_count(), 0, "{text}");
    }
}

#[test]
fn an_invalid_value_is_counted_and_follows_the_rules_choice() {
    for rule in with_option("invalid") {
        let values = [typical(rule, 1).remove(0), "Not valid, 42!".into()];
        let mask = mask(rule, &ColumnSpec::text());
        let [valid, invalid] = &apply(&mask, &values)[..] else { unreachable!() };
        assert_eq!(mask.invalid_count(), 1, "{rule}");
        assert!(*invalid != values[1] && invalid.len() == 14 && invalid.ends_with('!'), "{rule}: {invalid}");
        assert_eq!(masked_with(rule, "invalid", "keep", &values).unwrap(), [valid, "Not valid, 42!"], "{rule}");
        assert_eq!(masked_with(rule, "invalid", "set_null", &values).unwrap(), [valid, "NULL"], "{rule}");
        let failure = masked_with(rule, "invalid", "fail", &values).unwrap_err().to_string();
        assert!(failure.contains("invalid: fail") && !failure.contains("42"), "{failure}");
    }
}
