//! Finds identifiers and credentials inside text.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;

use super::content::{is_card, is_iban};
use crate::dates::leading_date;
use crate::format::Format;
use crate::identifier::Coded;
use crate::number::is_plain_number;
use crate::policies::es_nif::Nif;
use crate::policies::fr_nir::Nir;
use crate::policies::ip_address;

pub(crate) struct Find {
    pub range: Range<usize>,
    /// The index of the match's policy in [`Find::POLICIES`].
    pub policy: usize,
}

impl Find {
    pub const POLICIES: [&str; 11] = [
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
        "ip_address",
    ];
}

pub const EMAIL_PATTERN: &str = r"[-0-9A-Za-z._%+'\u{aa}-\u{1fff}]+(?:[@＠]|%(?:25)?40)[-0-9A-Za-z\u{aa}-\u{1fff}]+(?:\.[-0-9A-Za-z\u{aa}-\u{1fff}]+)+";

pub const SECRET_PATTERNS: [&str; 5] = [
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)",
    r"(?-u)\b(?:eyJ[-\w]{8,}\.[-\w]{8,}\.[-\w]*|(?:AKIA|ASIA)[0-9A-Z]{16}|(?:[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|xox[abprs]-|glpat-|AIza)[-\w]{16,})",
    r"(?-u)(?:\$(?:2[aby]|argon2\w*|scrypt|[156yP])\$|\bpbkdf2_sha\d+\$|\bSCRAM-SHA-256\$)[!-~]{20,}",
    r"(?-u)\b[a-z][a-z0-9+]*://[-\w.%]*:[!-.0-?A-~]+@[-\w.]+",
    r"(?-u)(?:(?:[Pp]assword|passwd|pwd|[Ss]ecret)=[-\w.+/!#]{6,}|(?:[Tt]oken=|api_?key=|Bearer )[-\w.+/]{16,})",
];

/// Returns the policy for a match, or `None` if the match is harmless.
type PolicyChooser = fn(&str) -> Option<&'static str>;

const SCRAMBLE: PolicyChooser = |_| Some("format_preserving");

/// If several patterns match at the same position, the first wins.
const PATTERNS: [(&str, PolicyChooser); 12] = [
    (EMAIL_PATTERN, |_| Some("email")),
    (SECRET_PATTERNS[0], SCRAMBLE),
    (SECRET_PATTERNS[1], SCRAMBLE),
    (SECRET_PATTERNS[2], SCRAMBLE),
    (SECRET_PATTERNS[3], SCRAMBLE),
    (SECRET_PATTERNS[4], SCRAMBLE),
    (r"(?-u)\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,4})?\b", |text| {
        Some(if is_iban(text) { "iban" } else { "format_preserving" })
    }),
    (r"(?i-u)\b[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b", |_| Some("uk_nino")),
    (r"(?i-u)\b[0-9X-Z]-?\d{7}-?[A-Z]\b", |text| {
        Some(if Coded(Nif).fits(text) { "es_nif" } else { "format_preserving" })
    }),
    (r"(?i-u)\b[A-Z]{6}[0-9L-V]{2}[A-EHLMPRST][0-9L-V]{2}[A-Z][0-9L-V]{2}\d[A-Z]\b", |_| Some("it_fiscal_code")),
    (r"(?i-u)\b[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,6}:[0-9a-f]{1,4}\b", |text| {
        (text.len() > 11).then(|| if ip_address::is_address(text) { "ip_address" } else { "format_preserving" })
    }),
    (
        r"\+?\(?[0-9](?:(?:[-. ()/\u{a0}\u{2007}\u{2009}-\u{2015}\u{202f}\u{2212}]|%2[0Dd]){0,3}[0-9]){3,}",
        policy_for_digits,
    ),
];

/// One regex for email addresses and one for all other patterns. A single regex would scan from each number in a long
/// word to the end of the word to rule out an email address, which takes quadratic time.
static FINDERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let patterns = PATTERNS.map(|(pattern, _)| pattern);
    [&patterns[..1], &patterns[1..]].map(|group| Regex::new_many(group).expect("the patterns are constants"))
});

/// Returns the matches that a single search for all the patterns would find, each with the index of its pattern.
fn matches(text: &str) -> impl Iterator<Item = (usize, Range<usize>)> {
    let search = move |finder: usize, from: usize| {
        let found = FINDERS[finder].find(Input::new(text).range(from..))?;
        Some((finder + found.pattern().as_usize(), found.range()))
    };
    let mut next = [
        (text.contains(['@', '＠']) || text.contains("%40") || text.contains("%2540")).then(|| search(0, 0)).flatten(),
        search(1, 0),
    ];
    std::iter::from_fn(move || {
        let (pattern, range) = next.iter().flatten().min_by_key(|(_, range)| range.start)?.clone();
        for (finder, next_match) in next.iter_mut().enumerate() {
            if next_match.as_ref().is_some_and(|(_, next_range)| next_range.start < range.end) {
                *next_match = search(finder, range.end);
            }
        }
        Some((pattern, range))
    })
}

pub(crate) fn finds(text: &str) -> impl Iterator<Item = Find> {
    matches(text).filter_map(|(pattern, range)| {
        let policy = PATTERNS[pattern].1(&text[range.clone()])?;
        Some(Find { range, policy: Find::POLICIES.iter().position(|name| *name == policy)? })
    })
}

fn is_whole_match(text: &str, patterns: Range<usize>) -> bool {
    matches(text).next().is_some_and(|(pattern, range)| patterns.contains(&pattern) && range.len() == text.len())
}

/// Whether the whole text is an email address. `logo@2x.png` and `library@1.2.3` are not.
pub fn is_email(text: &str) -> bool {
    let ending = text.rsplit_once('.').map_or("", |(_, ending)| ending);
    let is_file = ["png", "jpg", "jpeg", "gif", "svg", "webp"].contains(&ending);
    text.contains('@')
        && ending.len() > 1
        && ending.chars().all(char::is_alphabetic)
        && !is_file
        && is_whole_match(text, 0..1)
}

pub fn is_secret(text: &str) -> bool {
    text.len() >= 20 && is_whole_match(text, 1..1 + SECRET_PATTERNS.len())
}

fn policy_for_digits(text: &str) -> Option<&'static str> {
    let count = text.bytes().filter(u8::is_ascii_digit).count();
    let groups = || text.split(|c: char| !c.is_ascii_digit()).map(str::len);
    // If a time follows a date, the match includes its hour.
    let is_date = text.get(..10).is_some_and(|date| leading_date(date).is_some()) && count <= 10
        || groups().eq([2, 2, 4]) && !text.contains(' ')
        || groups().eq([4, 2, 2]) && text.contains('/');
    let is_amount = is_plain_number(text) && text.rsplit_once('.').is_some_and(|(_, cents)| cents.len() <= 2);
    Some(match count {
        _ if ip_address::is_address(text) => "ip_address",
        _ if count < 7 || is_date || is_amount => return None,
        _ if text.contains('%') => "format_preserving",
        _ if is_card(text) => "credit_card",
        9 if groups().eq([3, 2, 4]) => "us_ssn",
        15 if Coded(Nir).fits(text) => "fr_nir",
        _ => "phone",
    })
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;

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
        let combined = Regex::new_many(&PATTERNS.map(|pattern| pattern.0)).unwrap();
        let mut random = StdRng::seed_from_u64(1);
        let mut addresses = 0;
        for _ in 0..5000 {
            let text: String = (0..14).map(|_| *parts.choose(&mut random).unwrap()).collect();
            let expected: Vec<_> =
                combined.find_iter(&text).map(|found| (found.pattern().as_usize(), found.range())).collect();
            assert_eq!(matches(&text).collect::<Vec<_>>(), expected, "{text}");
            addresses += expected.iter().filter(|found| found.0 == 0).count();
        }
        assert!(addresses > 500);
    }
}
