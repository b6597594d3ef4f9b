//! Times each policy on one core, on a column of distinct values, beside the `fpe` crate's FF1.
//! `cargo bench --bench kernels [FILTER]`; the rate is of values.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, StringArray};
use divan::Bencher;
use fpe::ff1::{FF1, FlexibleNumeralString};
use veilflow_udfs::{ColumnSpec, Key, Mask, Rule};

const ROWS: usize = 8192;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

/// Well-spread numbers below `bound`.
fn numbers(bound: u64) -> impl Iterator<Item = u64> {
    (1..=ROWS as u64).map(move |row| (row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 3) % bound)
}

fn letters(mut number: u64, count: u64) -> String {
    let letter = |_| {
        number = number.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from(b'a' + (number >> 40) as u8 % 26)
    };
    (0..count).map(letter).collect()
}

fn with_luhn(payload: String) -> String {
    let digits = payload.bytes().rev().map(|digit| u32::from(digit - b'0'));
    let sum: u32 = digits.zip([2, 1].into_iter().cycle()).map(|(digit, by)| digit * by / 10 + digit * by % 10).sum();
    format!("{payload}{}", (10 - sum % 10) % 10)
}

/// A case's values, and its rule.
fn case(name: &str) -> (ArrayRef, String) {
    let text = |value: &dyn Fn(u64) -> String| {
        Arc::new(StringArray::from_iter_values(numbers(u64::MAX).map(value))) as ArrayRef
    };
    let email = |n: u64| format!("{}.{}{}@example.com", letters(n, 3 + n % 5), letters(!n, 4 + n % 4), n % 1000);
    let integers =
        || Arc::new(Int64Array::from_iter_values(numbers(900_000_000).map(|n| n as i64 + 100_000_000))) as ArrayRef;
    let values = match name {
        "integer" | "noise" | "bucket" => integers(),
        "date_shift" | "date_age" => Arc::new(Date32Array::from_iter_values(numbers(30_000).map(|day| day as i32))),
        "text_of_30" | "hash" | "redact" => text(&|n| format!("{} {}", letters(n, 14), letters(!n, 15))),
        "cyrillic_of_30" => {
            text(&|n| letters(n, 30).chars().filter_map(|c| char::from_u32(c as u32 + 0x3cf)).collect())
        }
        "email" => text(&email),
        "phone" => text(&|n| format!("+1 ({}) {}-{:04}", 200 + n % 800, 200 + (n >> 12) % 800, (n >> 24) % 10_000)),
        "us_ssn" => text(&|n| format!("{:03}-{:02}-{:04}", 1 + n % 665, 1 + (n >> 12) % 99, 1 + (n >> 24) % 9999)),
        "credit_card" => text(&|n| with_luhn(format!("4{:014}", n % 10u64.pow(14)))),
        "ca_sin" => text(&|n| with_luhn(format!("1{:07}", n % 10_000_000))),
        "uk_nino" => text(&|n| format!("AB{:06}C", n % 1_000_000)),
        "es_nif" => text(&|n| {
            format!("{:08}{}", n % 100_000_000, char::from(b"TRWAGMYFPDXBNJZSQVHLCKE"[n as usize % 100_000_000 % 23]))
        }),
        "fr_nir" => text(&|n| {
            format!("2{:02}{:02}75{:03}{:03}", n % 100, 1 + (n >> 8) % 12, 1 + (n >> 16) % 900, 1 + (n >> 32) % 900)
        }),
        "it_fiscal_code" => text(&|n| with_luhn(format!("{:07}001", 1 + n % 9_999_999))),
        "iban" => text(&|n| {
            format!("DE{:02}{:018}", 98 - (u128::from(n % 10u64.pow(18)) * 1_000_000 + 131_400) % 97, n % 10u64.pow(18))
        }),
        "uuid" => text(&|n| format!("{:08x}-{:04x}-4abc-8def-{:012x}", n as u32, (n >> 32) as u16, n >> 16)),
        "ip_address" => text(&|n| std::net::Ipv4Addr::from_bits(n as u32).to_string()),
        "mac_address" => {
            text(&|n| n.to_le_bytes()[..6].iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        "custom" => text(&|n| format!("{}-{:06}", letters(n, 3), n % 1_000_000)),
        "postal_code" => text(&|n| format!("{:05}", 1000 + n % 90_000)),
        "full_name" => text(&|n| format!("A{} B{}", letters(n, 5), letters(!n, 6))),
        "text" | "regex_replace" => text(&|n| format!("Wrote to {} about order {}.", email(n), n % 100_000)),
        "json" => text(&|n| format!(r#"{{"id": {}, "to": "{}", "open": true}}"#, n % 100_000, email(n))),
        _ => text(&|n| format!("A{}", letters(n, 4 + n % 5))),
    };
    let options = match name {
        "integer" | "text_of_30" | "cyrillic_of_30" => return (values, r#""format_preserving""#.into()),
        "custom" => r#", "format": {"regex": "[a-z]{3}-[0-9]{6}"}"#,
        "date_age" => r#", "months": 7"#,
        "regex_replace" => r#", "pattern": "[0-9]+""#,
        "json" => r#", "paths": {"to": "email"}"#,
        "lookup" => r#", "values": ["North", "South", "East", "West"]"#,
        _ => "",
    };
    (values, format!(r#"{{"policy": "{name}"{options}}}"#))
}

#[divan::bench(args = [
    "integer", "text_of_30", "cyrillic_of_30", "email", "phone", "credit_card", "us_ssn", "ca_sin", "uk_nino", "es_nif",
    "fr_nir", "it_fiscal_code", "iban", "uuid", "ip_address", "mac_address", "custom", "first_name", "last_name",
    "full_name", "username", "company", "job_title", "street_address", "city", "region", "postal_code", "country", "url",
    "lookup", "date_shift", "date_age", "noise", "bucket", "hash", "redact", "regex_replace", "text", "json",
])]
fn policy(bencher: Bencher, name: &str) {
    let (values, rule) = case(name);
    let rule = Rule::from_value(&serde_json::from_str(&rule).unwrap()).unwrap();
    let mask = Mask::new(&rule, &ColumnSpec::of(values.data_type()), &Key::random().unwrap()).unwrap();
    mask.apply(&values, &[]).unwrap();
    assert_eq!(mask.invalid_count(), 0, "the values of {name} must fit its format");
    bencher.counter(ROWS).bench(|| mask.apply(&values, &[]).unwrap());
}

/// By radix and length: the digits of an integer or SSN, a phone number and a card; an email's and a text's letters.
#[divan::bench(args = [(10, 9), (10, 10), (10, 16), (26, 20), (26, 30)], sample_count = 10)]
fn fpe_crate(bencher: Bencher, (radix, length): (u32, usize)) {
    let cipher = FF1::<aes::Aes256>::new(&[7; 32], radix).unwrap();
    let numerals =
        |n: u64| letters(n, length as u64).bytes().map(|byte| u16::from(byte) % radix as u16).collect::<Vec<_>>();
    let values: Vec<_> = numbers(u64::MAX).map(|n| FlexibleNumeralString::from(numerals(n))).collect();
    bencher.counter(ROWS).bench(|| values.iter().map(|value| cipher.encrypt(&[], value).unwrap()).collect::<Vec<_>>());
}
