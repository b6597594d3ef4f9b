//! Seeded values: a typical column for each text policy, and junk.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::support::{rng, without_separators};
use crate::validators;

/// Each policy that replaces a whole text value, with the options that it needs and the shapes of its values.
pub const TEXT_RULES: &[(&str, &[&str])] = &[
    (
        "format_preserving",
        &[
            "AA-9999-aaa",
            "Aaaaaaa aaa Aaaaaaaaaaaaa, 999999 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa aaaaaaaa",
            "Яяяяяя 99",
            "語語語",
        ],
    ),
    ("email", &["aaaa.aaaaa99@aaaaaa.com", "Aaaaa+9@aaa.aa.uk", "яяяяя@яяяя.рф"]),
    ("phone", &["+1 (999) 999-9999", "+44 99 9999 9999", "+351999999999", "0999/9999999", "999-999-9999 a999"]),
    (
        "credit_card",
        &[
            "4999 9999 9999 9999",
            "5999999999999999",
            "3999-999999-99999",
            "2999999999999999",
            "6999999999999999999",
            "999999999999",
        ],
    ),
    ("us_ssn", &["999-99-9999", "999999999"]),
    ("ca_sin", &["999 999 999", "999999999"]),
    ("uk_nino", &["AA 99 99 99 A", "AA999999"]),
    ("es_nif", &["99999999-A", "X9999999A", "Z9999999A", "B99999999", "P9999999A"]),
    ("fr_nir", &["1 99 09 99 999 999 99", "299992B99999999"]),
    ("it_fiscal_code", &["AAAAAA99E19F999A", "AAAAAA99T59Z99MA", "99999999999"]),
    (
        "iban",
        &[
            "DE99 9999 9999 9999 9999 99",
            "GB99AAAA99999999999999",
            "NO9999999999999",
            "MT99AAAA99999999999AAAA9999999A",
        ],
    ),
    ("uuid", &["ffffffff-ffff-4fff-8fff-ffffffffffff", "ffffffffffff7fffbfffffffffffffff"]),
    ("ip_address", &["199.19.9.199", "2fff:1fff::1fff:1f", "10.19.9.0/24", "::ffff:19.19.9.9"]),
    ("mac_address", &["ff:ff:ff:ff:ff:ff", "ffff.ffff.ffff", "ff-ff-ff-ff-ff-ff-ff-ff"]),
    (r#"custom {"format": {"regex": "[A-Z]{2}-[0-9]{4,6}"}}"#, &["AA-9999", "AA-999999"]),
    ("first_name", &["Aaaaaa", "Aaaaaaaaaa"]),
    ("last_name", &["Aaaaaa", "Aaaaa-Aaaaaa"]),
    ("full_name", &["Aaaaa Aaaaaaa", "Aaaaaa, Aaaa A."]),
    ("username", &["aaaaaaa99"]),
    ("company", &["Aaaaaa Aaaaaaa Aaa"]),
    ("job_title", &["Aaaaa Aaaaaaa Aaaaa"]),
    ("street_address", &["9999 Aaaaaa Aaa"]),
    ("city", &["Aaaaaaaa"]),
    ("region", &["Aaaaaaaa"]),
    (r#"place {"part": "town"}"#, &["Aaaaaaaa"]),
    ("prose", &["Aaaaaa aaa aaaaaaaa 9999."]),
    ("postal_code", &["19999", "19999-9999", "AA9 9AA"]),
    ("country", &["Aaaaaaaa"]),
    ("url", &["https://aaaaaa.org/aaa?a=999"]),
    ("date_shift", &["1999-09-19", "2019-11-19 19:19:19"]),
    (r#"date_age {"days": 3}"#, &["1999-09-19"]),
    ("hash", &["Aaaaaa 9999"]),
    (r#"password {"value": "staging"}"#, &["$P$Baaaa9999aaaa9999aaaa9999aaaa99"]),
    ("redact", &["Aaaaaa 9999"]),
    (r#"constant {"value": "changed"}"#, &["Aaaaaa 9999"]),
    (r#"lookup {"values": ["North", "South", "East", "West"]}"#, &["Aaaaaa 9999"]),
    (r#"regex_replace {"pattern": "(?s).+"}"#, &["Aaaaaa 9999"]),
    (r#"json {"paths": {"$": "format_preserving"}}"#, &[r#"{"k": "Aaaaaa", "n": [1999999]}"#]),
];

/// Generates a value from a shape, in which `9`, `a`, `A`, `f`, `я`, `Я` and `語` each stand for a random character of
/// the same class.
pub fn fill(shape: &str, rng: &mut StdRng) -> String {
    let any = |symbol| match symbol {
        '9' => rng.random_range('0'..='9'),
        'a' => rng.random_range('a'..='z'),
        'A' => rng.random_range('A'..='Z'),
        'f' => char::from_digit(rng.random_range(0..16), 16).unwrap(),
        'я' => rng.random_range('а'..='я'),
        'Я' => rng.random_range('А'..='Я'),
        '語' => rng.random_range('一'..='龥'),
        other => other,
    };
    shape.chars().map(any).collect()
}

/// Returns the independent validator for a policy's values, if there is one.
pub fn validator(policy: &str) -> Option<impl Fn(&str) -> bool + use<>> {
    let check = match policy {
        "credit_card" => validators::credit_card,
        "us_ssn" => validators::us_ssn,
        "ca_sin" => validators::ca_sin,
        "uk_nino" => validators::uk_nino,
        "es_nif" => validators::es_nif,
        "fr_nir" => validators::fr_nir,
        "it_fiscal_code" => validators::it_fiscal_code,
        "iban" => validators::iban,
        _ => return None,
    };
    Some(move |value: &str| check(&without_separators(value).to_uppercase()))
}

pub fn policy_of(rule: &str) -> &str {
    rule.split(' ').next().unwrap()
}

/// Generates values with the rule's shapes, which may or may not be valid.
pub fn shaped(rule: &str) -> impl Iterator<Item = String> + use<> {
    let shapes = TEXT_RULES.iter().find(|(listed_rule, _)| policy_of(listed_rule) == policy_of(rule)).unwrap().1;
    let mut rng = rng();
    std::iter::repeat_with(move || fill(shapes.choose(&mut rng).unwrap(), &mut rng))
}

/// Values that fit the rule's format.
pub fn typical(rule: &str, count: usize) -> Vec<String> {
    let is_valid = validator(policy_of(rule));
    let is_date = |value: &str| !rule.starts_with("date") || value[..10].parse::<chrono::NaiveDate>().is_ok();
    shaped(rule)
        .filter(|value| is_date(value) && is_valid.as_ref().is_none_or(|check| check(value)))
        .take(count)
        .collect()
}

/// Generates arbitrary text: random bytes, random characters, and values of the rule's shapes with one part changed.
pub fn junk(rule: &str, count: usize) -> Vec<String> {
    const ODD: [&str; 24] = [
        "@", ".", "+", "-", "/", ":", ",", " ", "\0", "\n", "\"", "\\", "{", "[", "0", "7", "x", "ß", "İ", "ς", "٣",
        "🦀", "\u{301}", "\u{a0}",
    ];
    let mut rng = rng();
    let junk_value = |(index, shaped_value): (usize, String)| match index % 4 {
        0 => String::from_utf8_lossy(&(0..rng.random_range(20..60)).map(|_| rng.random()).collect::<Vec<u8>>()).into(),
        1 => {
            (0..rng.random_range(4..9)).map(|_| char::from_u32(rng.random_range(0..0x2_0000)).unwrap_or('?')).collect()
        }
        _ => {
            let mut characters: Vec<char> = shaped_value.chars().collect();
            let at = rng.random_range(0..characters.len());
            characters.splice(at..at + rng.random_range(0..=1), ODD.choose(&mut rng).unwrap().chars());
            characters.into_iter().collect()
        }
    };
    shaped(rule).take(count).enumerate().map(junk_value).chain(ODD.map(String::from)).collect()
}
