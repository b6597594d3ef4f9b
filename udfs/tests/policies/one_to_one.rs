//! The one-to-one policies on text are permutations.

use veilflow_udfs::{ColumnSpec, Mask};

use crate::support::*;
use crate::values::{TEXT_RULES, fill, junk, shaped, typical};

#[test]
fn every_one_to_one_rule_is_undone_by_its_inverse() {
    let with_options = [
        r#"format_preserving {"keep_first": 2, "keep_last": 3}"#,
        r#"email {"domain": "keep"}"#,
        r#"credit_card {"keep_issuer": true}"#,
    ];
    let rules = TEXT_RULES.iter().map(|(rule, _)| *rule).filter(|text| rule(text).policy().one_to_one);
    for text in rules.chain(with_options) {
        let mut values = [typical(text, 200), shaped(text).take(200).collect(), junk(text, 200)].concat();
        // These policies write valid values in canonical form, so start from values that are already canonical.
        if ["ip_address", "custom"].iter().any(|name| text.starts_with(name)) {
            values = masked(text, &values);
        }
        let inverse = Mask::inverse(&rule(text), &ColumnSpec::text(), &KEY).unwrap();
        for (value, back) in values.iter().zip(apply(&inverse, &masked(text, &values))) {
            assert_eq!(back.trim_end(), value.trim_end(), "{text}");
        }
    }
}

#[test]
fn a_lossy_rule_has_no_inverse() {
    for text in ["first_name", "hash", r#"format_preserving {"length": 4}"#, r#"email {"invalid": "set_null"}"#] {
        let refusal = Mask::inverse(&rule(text), &ColumnSpec::text(), &KEY).unwrap_err();
        assert!(refusal.message.contains("cannot be undone"), "{text}");
    }
}

fn every(digits: usize, write: impl Fn(String) -> String) -> Vec<String> {
    (0..10usize.pow(digits as u32)).map(|number| write(format!("{number:0digits$}"))).collect()
}

#[test]
fn a_small_domain_maps_onto_itself_with_no_fixed_point() {
    let letters = |range: std::ops::RangeInclusive<char>| -> Vec<String> {
        range.clone().flat_map(|first| range.clone().map(move |second| format!("{first}-{second}"))).collect()
    };
    for (rule, mut domain) in [
        ("format_preserving", every(1, |digits| digits)),
        ("format_preserving", every(4, |digits| digits)),
        ("format_preserving", letters('a'..='z')),
        ("format_preserving", letters('А'..='Я')),
        (r#"format_preserving {"keep_first": 6}"#, every(3, |digits| format!("555555{digits}"))),
        (r#"email {"domain": "keep"}"#, every(3, |digits| format!("{digits}@example.org"))),
        ("phone", every(3, |digits| digits)),
        ("ip_address", (0..256).map(|byte| format!("{byte}.0.0.0/8")).collect()),
        ("postal_code", every(4, |digits| digits)),
    ] {
        let mut masked = masked(rule, &domain);
        assert_eq!(unchanged(&domain, &masked), 0, "{rule}");
        masked.sort();
        domain.sort();
        assert_eq!(masked, domain, "{rule}");
    }
}

#[test]
fn valid_and_invalid_values_of_one_shape_do_not_collide() {
    for (rule, start) in [("credit_card", "41111111"), ("us_ssn", "66599"), ("ca_sin", "13069"), ("uk_nino", "AB12")] {
        let values = every(4, |digits| format!("{start}{digits}"));
        assert_eq!(distinct(&masked(rule, &values)), values.len(), "{rule}");
    }
}

#[test]
fn text_keeps_its_punctuation_and_the_class_and_width_of_each_character() {
    let class = |c: char| match c.is_alphanumeric() {
        true => (c.is_uppercase(), c.is_lowercase(), c.is_numeric(), c.len_utf8(), None),
        false => (false, false, false, 0, Some(c)),
    };
    let scripts =
        ["José Müller-Åberg", "Ελενη Παπαδοπουλου", "محمد علي ٠١٢٣", "김민준 🦀", "ⒶⓛⓘⒸⓔ", "שרה כהן", "たなかタロウ"];
    for value in typical("format_preserving", 50).iter().map(String::as_str).chain(scripts) {
        let masked = mask_one("format_preserving", value);
        assert!(value.chars().map(class).eq(masked.chars().map(class)), "{value} became {masked}");
        let same = value.chars().zip(masked.chars()).filter(|(old, new)| old == new && old.is_alphanumeric()).count();
        assert!(same <= value.chars().count() / 2, "{value} became {masked}");
    }
}

#[test]
fn every_part_of_a_long_value_depends_on_all_of_it() {
    let long = fill(&"a".repeat(3000), &mut rng());
    let [baseline, others @ ..] = [0, 1, 2, 3].map(|variant| {
        let mut value = long.clone().into_bytes();
        [None, Some(0), Some(1500), Some(2999)][variant].inspect(|&at| value[at] = b'a' + (value[at] - b'a' + 1) % 26);
        mask_one("format_preserving", str::from_utf8(&value).unwrap()).into_bytes()
    });
    for other in others {
        assert!(baseline.chunks(100).zip(other.chunks(100)).all(|(baseline, other)| unchanged(baseline, other) < 20));
    }
}

#[test]
fn an_option_that_would_keep_a_whole_value_is_ignored_for_it() {
    let rule = r#"format_preserving {"keep_last": 4}"#;
    assert_eq!(mask_one(rule, "12-34"), mask_one("format_preserving", "12-34"));
    let masked = mask_one(rule, "987654-12-34");
    assert!(masked.ends_with("-12-34") && !masked.starts_with("987654"), "{masked}");
    assert_eq!(
        masked_as(r#"redact {"keep_last": 4}"#, &ColumnSpec::text().data_type, &["1234", "51234"]),
        ["****", "*1234"]
    );
}

#[test]
fn excepted_values_stay_and_nothing_else_becomes_one() {
    let domain = every(2, |digits| digits);
    let masked = masked(r#"format_preserving {"except": ["00", "42", "n/a"]}"#, &domain);
    assert_eq!((&*masked[0], &*masked[42], distinct(&masked), unchanged(&domain, &masked)), ("00", "42", 100, 2));
    assert_eq!(mask_one(r#"format_preserving {"except": ["n/a"]}"#, "N/A"), "N/A");
}

#[test]
fn a_length_cuts_or_extends_and_is_then_not_one_to_one() {
    let mask = mask(r#"format_preserving {"length": 8}"#, &ColumnSpec::text());
    assert!(apply(&mask, &["ab", "abcdefghijklmnop", "яя"]).iter().all(|masked| masked.chars().count() == 8));
    assert!(!mask.is_one_to_one());
}
