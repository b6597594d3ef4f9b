//! Formats that users define.

use serde_json::json;
use veilflow_udfs::{ColumnSpec, check_format};

use crate::support::*;

fn custom(format: serde_json::Value) -> String {
    format!("custom {}", json!({"format": format}))
}

#[test]
fn a_format_maps_onto_itself_with_no_fixed_point() {
    let parts = json!([{"words": ["Nord", "Süd", "N"]}, "-", {"range": [7, 123], "width": 2}, {"alphabet": "X-Z"}]);
    let numbered = |word| (7..=123).flat_map(move |n| ['X', 'Y', 'Z'].map(|letter| format!("{word}-{n:02}{letter}")));
    for (format, mut domain) in [
        (parts, ["Nord", "Süd", "N"].into_iter().flat_map(numbered).collect::<Vec<_>>()),
        (
            json!({"regex": r"\d{0,2}"}),
            (0..100).map(|n| format!("{n:02}")).chain((0..10).map(|n| n.to_string())).collect(),
        ),
        (json!([{"range": [0, 1000]}]), (0..=1000).map(|n| n.to_string()).collect()),
        (json!({"regex": "^(a|ab|abc)$"}), ["a", "ab", "abc"].map(String::from).to_vec()),
    ] {
        let mask = mask(&custom(format.clone()), &ColumnSpec::text());
        let mut masked = apply(&mask, &domain);
        assert_eq!((unchanged(&domain, &masked), mask.invalid_count()), (0, 0), "{format}");
        masked.sort();
        domain.sort();
        assert_eq!(masked, domain, "{format}");
    }
}

#[test]
fn a_value_outside_the_format_stays_outside_it() {
    let values: Vec<String> = (0..1000).map(|n| format!("{n:03}")).collect();
    let masked = masked(&custom(json!([{"range": [0, 899], "width": 3}])), &values);
    assert_eq!(distinct(&masked), 1000);
    assert!(masked[900..].iter().all(|value| value.starts_with('9')));
}

#[test]
fn a_format_that_cannot_be_used_is_refused_with_the_cause() {
    for (format, cause) in [
        (json!({"regex": "[a-z]+"}), "too large"),
        (json!({"regex": "[a-z]{40}"}), "too large"),
        (json!({"regex": "a{5000}[bc]"}), "too large"),
        (json!({"regex": "[ab]{0,60}a[ab]{30}"}), "too large"),
        (json!({"regex": "((a{1000}){1000}){1000}"}), "too large"),
        (json!([{"range": [1, 99]}, {"range": [1, 99]}]), "ambiguous"),
        (json!({"regex": "[a-"}), "regular expression"),
        (json!({"regex": "only"}), "fewer than two"),
        (json!({"regex": "(only)?"}), "fewer than two"),
        (json!([{"range": [9, 1]}]), "not understood"),
        (json!([{"alphabets": "abc"}]), "not understood"),
        (json!([]), "fewer than two"),
    ] {
        let refusal = check_format(&format).expect_err(&format.to_string());
        assert!(refusal.message.contains(cause), "{format}: {refusal}");
    }
}

#[test]
fn a_format_must_suit_its_column() {
    assert!(refusal(&custom(json!({"regex": "[a-z]{2,9}"})), &varchar(8)).contains("room for 9"));
    let ignoring_case = ColumnSpec { ignores_case: true, ..ColumnSpec::text() };
    assert!(refusal(&custom(json!({"regex": "[a-zA-Z]{4}"})), &ignoring_case).contains("ambiguous"));
}
