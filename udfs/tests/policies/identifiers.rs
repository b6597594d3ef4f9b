//! What the policies for identifiers and addresses keep.

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use veilflow_udfs::ColumnSpec;

use crate::support::*;
use crate::validators::brand;
use crate::values::{shaped, typical, validator};

const CHECKED: [&str; 8] = ["credit_card", "us_ssn", "ca_sin", "uk_nino", "es_nif", "fr_nir", "it_fiscal_code", "iban"];

fn pairs(rule: &str) -> impl Iterator<Item = (String, String)> + use<> {
    let values = typical(rule, 300);
    masked(rule, &values).into_iter().zip(values).map(|(masked, value)| (value, masked))
}

fn layout(value: &str) -> String {
    value.replace(|c: char| c.is_ascii_digit(), "9").replace(char::is_alphabetic, "A")
}

#[test]
fn the_validators_know_published_examples() {
    for (policy, example) in CHECKED.into_iter().zip([
        "4111 1111 1111 1111",
        "078-05-1120",
        "130 692 544",
        "AB 12 34 56 C",
        "12345678Z",
        "2 55 08 14 168 025 38",
        "RSSMRA85T10A562S",
        "GB82 WEST 1234 5698 7654 32",
    ]) {
        let is_valid = validator(policy).unwrap();
        assert!(is_valid(example) && !is_valid(&example.replace(['1', '2', '5'], "0").replace("AB", "QQ")), "{policy}");
    }
}

#[test]
fn valid_values_stay_valid_and_invalid_ones_invalid() {
    for policy in CHECKED {
        let is_valid = validator(policy).unwrap();
        let mask = mask(policy, &ColumnSpec::text());
        let values = [typical(policy, 300), shaped(policy).take(500).collect()].concat();
        for (value, masked) in values.iter().zip(apply(&mask, &values)) {
            assert_eq!(is_valid(&masked), is_valid(value), "{policy}: {value} became {masked}");
            assert_eq!(layout(&masked), layout(value), "{policy}");
        }
        assert_eq!(mask.invalid_count(), values.iter().filter(|value| !is_valid(value)).count() as u64, "{policy}");
    }
}

#[test]
fn the_same_digits_mask_alike_with_or_without_separators() {
    for rule in CHECKED.into_iter().chain(["format_preserving", "phone", "uuid", "mac_address"]) {
        let values: Vec<String> = shaped(rule).take(100).chain(typical(rule, 50)).collect();
        let bare = |value: &String| value.replace(|c: char| !c.is_alphanumeric() && c != '+', "");
        let of_bare = masked(rule, &values.iter().map(bare).collect::<Vec<_>>());
        assert_eq!(masked(rule, &values).iter().map(bare).collect::<Vec<_>>(), of_bare, "{rule}");
    }
}

#[test]
fn a_card_keeps_its_brand_and_if_asked_its_issuer() {
    for (value, masked) in pairs("credit_card") {
        assert_eq!(brand(&without_separators(&masked)), brand(&without_separators(&value)), "{value}");
    }
    for (value, masked) in pairs(r#"credit_card {"keep_issuer": true}"#) {
        assert_eq!(without_separators(&masked)[..6], without_separators(&value)[..6]);
    }
}

#[test]
fn an_iban_keeps_its_country_and_a_phone_number_its_country_code() {
    assert!(pairs("iban").all(|(value, masked)| value[..2] == masked[..2]));
    for (value, masked) in pairs("phone") {
        assert!(
            ["+1", "+44", "+351"].iter().all(|code| value.starts_with(code) == masked.starts_with(code)),
            "{value}"
        );
        assert_eq!(layout(&masked), layout(&value));
    }
}

#[test]
fn an_email_address_keeps_its_top_level_domain_or_its_whole_domain() {
    for (value, masked) in pairs("email") {
        assert_eq!((value.rsplit('.').next(), layout(&value)), (masked.rsplit('.').next(), layout(&masked)));
        assert_ne!(value.split('@').next_back(), masked.split('@').next_back());
    }
    let rule = r#"email {"domain": "keep"}"#;
    assert!(pairs(rule).all(|(value, masked)| value.split('@').next_back() == masked.split('@').next_back()));
    assert!(!mask_one(rule, "ana@example.org, canary@example.org").contains("canary"));
}

#[test]
fn what_follows_an_address_is_not_taken_for_its_top_level_domain() {
    for (value, tail) in [("ana@example.org（田中太郎）", "田中太郎"), ("ana@example.org\u{a0}Canary", "Canary")]
    {
        assert!(!mask_one("email", value).contains(tail), "{value}");
    }
}

#[test]
fn a_uuid_keeps_its_version_and_variant_and_masks_alike_as_bytes() {
    let bytes = |text: &str| u128::from_str_radix(&without_separators(text), 16).unwrap().to_be_bytes();
    for (value, masked) in pairs("uuid") {
        let (old, new) = (bytes(&value), bytes(&masked));
        assert_eq!((old[6] >> 4, old[8] >> 6), (new[6] >> 4, new[8] >> 6));
        let binary: ArrayRef = Arc::new(FixedSizeBinaryArray::try_from_iter([[0; 16], old].into_iter()).unwrap());
        assert_eq!(masked_array("uuid", &binary.slice(1, 1)).as_fixed_size_binary().value(0), new);
    }
}

#[test]
fn an_ip_address_keeps_its_family_and_comes_out_canonical() {
    for (value, masked) in pairs("ip_address") {
        let [(old, old_prefix), (new, prefix)] =
            [&value, &masked].map(|text| text.split_once('/').unwrap_or((text, "")));
        let address: IpAddr = new.parse().unwrap();
        assert_eq!((address.to_string(), address.is_ipv4(), prefix), (new.into(), !old.contains(':'), old_prefix));
        assert!(prefix.is_empty() || new.ends_with(".0"), "{masked} is no network");
    }
    assert_eq!(mask_one("ip_address", "2001:0DB8:0:0:0:0:0:1"), mask_one("ip_address", "2001:db8::1"));
}

#[test]
fn a_mac_address_keeps_its_multicast_and_local_bits() {
    let bits = |text: &str| u8::from_str_radix(&text[..2], 16).unwrap() & 3;
    assert!(pairs("mac_address").all(|(value, masked)| bits(&value) == bits(&masked) && value.len() == masked.len()));
}
