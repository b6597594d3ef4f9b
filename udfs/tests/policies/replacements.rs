//! `hash`, `redact`, `constant`, `set_null`, `lookup`, `shuffle`, `regex_replace` and `text`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray, UInt64Array};
use arrow::datatypes::DataType;
use veilflow_udfs::{ColumnSpec, Mask, ValuePool};

use crate::support::*;
use crate::values::{junk, typical};

#[test]
fn a_hash_is_cut_to_fit_and_is_one_to_one_only_with_128_bits() {
    let whole = mask_one("hash", "secret");
    assert!(whole.len() == 32 && u128::from_str_radix(&whole, 16).is_ok());
    assert_eq!(apply(&mask("hash", &varchar(10)), &["secret"]), [&whole[..10]]);
    for (rule, width, is_one_to_one) in [
        ("hash", 32, true),
        ("hash", 31, false),
        (r#"hash {"encoding": "base64"}"#, 22, true),
        (r#"hash {"encoding": "number"}"#, 38, false),
        (r#"hash {"fold_case": true}"#, 64, false),
        (r#"hash {"drop_words": ["dr"]}"#, 64, false),
    ] {
        assert_eq!(mask(rule, &varchar(width)).is_one_to_one(), is_one_to_one, "{rule} in {width}");
    }
    assert!(!mask("hash", &ColumnSpec::of(&DataType::Int64)).is_one_to_one());
}

#[test]
fn a_hash_can_ignore_case_and_words() {
    let rule = r#"hash {"fold_case": true, "drop_words": ["Dr"]}"#;
    assert_eq!(distinct(&masked(rule, &["Ana Silva", "DR ANA SILVA", "dr  ana silva"])), 1);
    assert_eq!(distinct(&masked("hash", &["Ana", "ANA"])), 2);
}

#[test]
fn bytes_hash_to_bytes() {
    let values: ArrayRef = Arc::new(BinaryArray::from(vec![Some(&b"\xff"[..]), Some(b""), None]));
    let masked = masked_array("hash", &values);
    let lengths: Vec<_> = masked.as_binary::<i32>().iter().map(|bytes| bytes.map(<[u8]>::len)).collect();
    assert_eq!(lengths, [Some(16), Some(0), None]);
}

#[test]
fn redact_covers_all_or_part() {
    assert_eq!(mask_one("redact", "Ana 🦀 a@b.c"), "*** * *@*.*");
    assert_eq!(
        mask_one(r##"redact {"with": "#", "keep_first": 1, "keep_last": 4}"##, "4111-1111-1234"),
        "4###-####-1234"
    );
}

#[test]
fn constant_and_set_null_give_one_value() {
    let values: ArrayRef = Arc::new(StringArray::from(vec![Some("12"), None]));
    let numbers = cast(&values, &DataType::Int16);
    assert_eq!(texts(&masked_array(r#"constant {"value": 7}"#, &numbers)), ["7", "NULL"]);
    assert_eq!(texts(&masked_array(r#"constant {"value": "x", "fill_nulls": true}"#, &values)), ["x", "x"]);
    assert_eq!(texts(&masked_array("set_null", &numbers)), ["NULL", "NULL"]);
    assert_eq!(&masked_array("keep", &numbers), &numbers);
}

#[test]
fn a_value_that_the_column_cannot_hold_is_refused() {
    for (value, column_spec) in [
        ("40000", ColumnSpec::of(&DataType::Int16)),
        ("1.005", ColumnSpec::of(&DataType::Decimal128(5, 2))),
        ("1000", ColumnSpec::of(&DataType::Decimal128(5, 2))),
        ("2023-02-30", ColumnSpec::of(&DataType::Date32)),
        ("long", varchar(3)),
        ("nowhere", ColumnSpec { kind: veilflow_udfs::Kind::IpAddress, ..ColumnSpec::text() }),
    ] {
        for rule in [format!(r#"constant {{"value": "{value}"}}"#), format!(r#"lookup {{"values": ["{value}"]}}"#)] {
            assert!(refusal(&rule, &column_spec).contains("hold"), "{rule}");
        }
    }
}

#[test]
fn lookup_picks_evenly_and_not_the_value_itself() {
    let rule = r#"lookup {"values": ["a", "b", "c"]}"#;
    let picks = masked(rule, &typical("lookup", 900));
    assert!(
        ["a", "b", "c"].iter().all(|pick| (250..350).contains(&picks.iter().filter(|picked| picked == pick).count()))
    );
    assert!(["a", "b", "c"].iter().all(|value| mask_one(rule, value) != *value));
}

#[test]
fn shuffle_uses_every_value_once_in_batches_of_any_size() {
    let values: Vec<String> = (0..200).map(|row| format!("{:03}", row / 2)).collect();
    let entries: Vec<&String> = values.iter().step_by(2).collect();
    let pool = ValuePool {
        name: "t.c".into(),
        values: column(&entries),
        cumulative_counts: (1..=100).map(|entry| entry * 2).collect(),
    };
    let mask = Mask::with_pool(&rule("shuffle"), &ColumnSpec::text(), &KEY, Some(&pool)).unwrap();
    let [mut whole, in_batches] = [200, 8].map(|size| {
        let batch = |start: usize| {
            let positions: ArrayRef = Arc::new(UInt64Array::from_iter_values((start as u64..).take(size)));
            texts(&mask.apply(&column(&values[start..start + size]), &[positions]).unwrap())
        };
        (0..200).step_by(size).flat_map(batch).collect::<Vec<_>>()
    });
    assert!(whole == in_batches && unchanged(&values, &whole) < 10);
    whole.sort();
    assert_eq!(whole, values);
}

#[test]
fn regex_replace_masks_or_replaces_the_matches_alone() {
    let number = mask_one("format_preserving", "10423");
    assert_eq!(mask_one(r#"regex_replace {"pattern": "[0-9]*"}"#, "é 10423 sent"), format!("é {number} sent"));
    assert_eq!(mask_one(r#"regex_replace {"pattern": "(\\w)\\w+", "with": "$1."}"#, "Ána Silva"), "Á. S.");
    assert!(refusal(r#"regex_replace {"pattern": "("}"#, &ColumnSpec::text()).contains("unclosed group"));
}

#[test]
fn text_masks_each_match_with_the_policy_for_its_kind() {
    for policy in ["email", "credit_card", "iban", "phone", "us_ssn", "uk_nino", "es_nif", "it_fiscal_code"] {
        let value = match policy {
            "email" => "ana.silva@example.org",
            "credit_card" => "4111 1111 1111 1111",
            "iban" => "GB82 WEST 1234 5698 7654 32",
            "phone" => "+44 20 7946 0958",
            "us_ssn" => "123-45-6789",
            "uk_nino" => "AB 12 34 56 C",
            "es_nif" => "12345678Z",
            _ => "RSSMRA85T10A562S",
        };
        let prose = |value: &str| format!("Paid 12.50 on 2024-01-31; see {value}, or not.");
        assert_eq!(mask_one("text", &prose(value)), prose(&mask_one(policy, value)), "{policy}");
    }
}

#[test]
fn text_masks_listed_and_common_names_and_credentials() {
    let masked =
        mask_one(r#"text {"names": ["Zyx Qwop"], "common_names": true}"#, "ZYX told Margaret Okafor of qwop's cat");
    assert!(["ZYX", "Margaret", "Okafor", "qwop"].iter().all(|name| !masked.contains(name)), "{masked}");
    assert!(masked.contains(" told ") && masked.ends_with("'s cat"), "{masked}");
    assert!(!mask_one("text", "use postgres://app:canary@db.example/shop").contains("canary"));
}

#[test]
fn text_takes_any_text_and_fits() {
    let values: Vec<String> =
        ["email", "phone", "iban", "full_name"].iter().flat_map(|policy| junk(policy, 100)).collect();
    let values: Vec<String> = values.iter().map(|value| value.chars().take(20).collect()).collect();
    let masked = apply(&mask(r#"text {"common_names": true, "names": ["x"]}"#, &varchar(20)), &values);
    assert!(masked.iter().all(|value| value.chars().count() <= 20));
}
