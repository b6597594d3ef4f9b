//! Finds identifiers and credentials inside text.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;

use super::categories::*;
use super::content::{is_card, is_iban};
use crate::dates::leading_date;
use crate::format::Format;
use crate::identifier::Coded;
use crate::number::is_plain_number;
use crate::policies::{es_nif::Nif, fr_nir::Nir, ip_address, it_fiscal_code::FiscalCode, us_ssn::Ssn};

pub(crate) struct Find {
    pub range: Range<usize>,
    /// Its index in [`Find::POLICIES`].
    pub policy: usize,
    /// What it is, if nothing harmless is likely to look the same.
    pub(super) surely: Option<&'static Category>,
}

impl Find {
    pub const POLICIES: [&str; 10] = [
        "format_preserving",
        "email",
        "phone",
        "credit_card",
        "us_ssn",
        "iban",
        "uk_nino",
        "es_nif",
        "it_fiscal_code",
        "fr_nir",
    ];
}

/// The policy for a match, and what it surely is. `None` if it is harmless.
type Verdict = Option<(&'static str, Option<&'static Category>)>;
type Judge = fn(&str) -> Verdict;

const SECRET_VERDICT: Judge = |_| Some(("format_preserving", Some(&SECRET)));

/// Where several match at one place, the first wins.
const PATTERNS: [(&str, Judge); 11] = [
    (r"[-0-9A-Za-z._%+'\u{aa}-\u{1fff}]+@[-0-9A-Za-z\u{aa}-\u{1fff}]+(?:\.[-0-9A-Za-z\u{aa}-\u{1fff}]+)+", email),
    (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)", SECRET_VERDICT),
    (
        r"(?-u)\b(?:eyJ[-\w]{8,}\.[-\w]{8,}\.[-\w]*|(?:AKIA|ASIA)[0-9A-Z]{16}|(?:[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|xox[abprs]-|glpat-|AIza)[-\w]{16,})",
        SECRET_VERDICT,
    ),
    (r"(?-u)(?:\$(?:2[aby]|argon2\w*|scrypt|[156y])\$|\bpbkdf2_sha\d+\$|\bSCRAM-SHA-256\$)[!-~]{20,}", SECRET_VERDICT),
    (r"(?-u)\b[a-z][a-z0-9+]*://[-\w.%]*:[!-.0-?A-~]+@[-\w.]+", SECRET_VERDICT),
    (r"(?-u)\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,4})?\b", |text| {
        Some(("iban", is_iban(text).then_some(&IBAN)))
    }),
    (r"(?i-u)\b[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b", |_| Some(("uk_nino", None))),
    (r"(?i-u)\b[0-9X-Z]-?\d{7}-?[A-Z]\b", |text| {
        Some((if Coded(Nif).fits(text) { "es_nif" } else { "format_preserving" }, None))
    }),
    (r"(?i-u)\b[A-Z]{6}[0-9L-V]{2}[A-EHLMPRST][0-9L-V]{2}[A-Z][0-9L-V]{2}\d[A-Z]\b", |text| {
        Some(("it_fiscal_code", Coded(FiscalCode).fits(text).then_some(&FISCAL_CODE)))
    }),
    (r"(?i-u)\b[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,6}:[0-9a-f]{1,4}\b", |text| {
        Some(("format_preserving", None)).filter(|_| text.len() > 11)
    }),
    (r"\+?\(?[0-9](?:[-. ()/\u{a0}]{0,3}[0-9]){3,}", digits),
];

/// Addresses, and all else. Together, each number in a long word would be held up until the word's end showed that it
/// is no address, which takes quadratic time.
static FINDERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let patterns = PATTERNS.map(|(pattern, _)| pattern);
    [&patterns[..1], &patterns[1..]].map(|own| Regex::new_many(own).expect("the patterns are constants"))
});

/// What one search for all the patterns would find, each with the place of its pattern.
fn matches(text: &str) -> impl Iterator<Item = (usize, Range<usize>)> {
    let search = move |finder: usize, from: usize| {
        let found = FINDERS[finder].find(Input::new(text).range(from..))?;
        Some((finder + found.pattern().as_usize(), found.range()))
    };
    let mut next = [text.contains('@').then(|| search(0, 0)).flatten(), search(1, 0)];
    std::iter::from_fn(move || {
        let (pattern, range) = next.iter().flatten().min_by_key(|(_, range)| range.start)?.clone();
        for (finder, own) in next.iter_mut().enumerate() {
            if own.as_ref().is_some_and(|(_, own)| own.start < range.end) {
                *own = search(finder, range.end);
            }
        }
        Some((pattern, range))
    })
}

pub(crate) fn finds(text: &str) -> impl Iterator<Item = Find> {
    matches(text).filter_map(|(pattern, range)| {
        let (policy, surely) = PATTERNS[pattern].1(&text[range.clone()])?;
        Some(Find { range, policy: Find::POLICIES.iter().position(|own| *own == policy)?, surely })
    })
}

fn email(text: &str) -> Verdict {
    // `logo@2x.png` and `library@1.2.3` are no addresses.
    let (_, ending) = text.rsplit_once('.')?;
    let is_file = ["png", "jpg", "jpeg", "gif", "svg", "webp"].contains(&ending);
    Some(("email", (ending.len() > 1 && ending.chars().all(char::is_alphabetic) && !is_file).then_some(&EMAIL)))
}

fn digits(text: &str) -> Verdict {
    let count = text.bytes().filter(u8::is_ascii_digit).count();
    let has_layout =
        |layout: &str| text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(layout.bytes());
    // The hour of a time after a date is part of the match.
    let is_date = text.get(..10).is_some_and(|date| leading_date(date).is_some()) && count <= 10
        || ["00/00/0000", "00.00.0000", "00-00-0000", "0000/00/00"].into_iter().any(has_layout);
    let is_amount = is_plain_number(text) && text.rsplit_once('.').is_some_and(|(_, cents)| cents.len() <= 2);
    Some(match count {
        _ if ip_address::is_address(text) => ("format_preserving", None),
        _ if count < 7 || is_date || is_amount => return None,
        _ if is_card(text) => {
            ("credit_card", ["0000 0000 0000 0000", "0000-0000-0000-0000"].into_iter().any(has_layout).then_some(&CARD))
        }
        9 if has_layout("000-00-0000") => ("us_ssn", Ssn.fits(text).then_some(&SSN)),
        15 if Coded(Nir).fits(text) => ("fr_nir", None),
        _ => (
            "phone",
            (text.starts_with('+') && (10..=15).contains(&count) && !text.contains('.')
                || has_layout("(000) 000-0000"))
            .then_some(&PHONE),
        ),
    })
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn two_searches_find_what_one_would() {
        let parts = [
            "ana",
            "é",
            "@",
            "@example.org",
            ".",
            "example.org",
            " ",
            "-",
            "+44 20 7946",
            "0958",
            "(",
            "://",
            ":",
            "DE89",
            "ab12",
            "eyJhbGciOiJI",
        ];
        let (one, mut random) = (Regex::new_many(&PATTERNS.map(|own| own.0)).unwrap(), StdRng::seed_from_u64(1));
        let mut addresses = 0;
        for _ in 0..5000 {
            let text: String = (0..14).map(|_| *parts.choose(&mut random).unwrap()).collect();
            let expected: Vec<_> = one.find_iter(&text).map(|own| (own.pattern().as_usize(), own.range())).collect();
            assert_eq!(matches(&text).collect::<Vec<_>>(), expected, "{text}");
            addresses += expected.iter().filter(|own| own.0 == 0).count();
        }
        assert!(addresses > 500);
    }
}
