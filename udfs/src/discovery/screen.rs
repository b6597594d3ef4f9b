//! Checks every value of a column for data that is certainly personal or secret. A fast prefilter rules out most
//! values.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use aho_corasick::{AhoCorasick, MatchKind};
use arrow::array::{Array, ArrayRef, AsArray, StringArray, UInt32Array, make_array};
use arrow::compute::take;
use regex_automata::meta::Regex;
use wide::u8x16;

use super::SensitiveData;
use super::categories::*;
use super::content::{has_card_form, is_card, is_iban, names_person_in_sentence};
use super::finder::{self, is_email};
use crate::format::Format;
use crate::identifier::Coded;
use crate::policies::ca_sin::Sin;
use crate::policies::es_nif::Nif;
use crate::policies::fr_nir::Nir;
use crate::policies::it_fiscal_code::FiscalCode;
use crate::policies::uk_nino::Nino;
use crate::policies::us_ssn::Ssn;
use crate::text::{searchable_text, unescaped};
use crate::{ColumnSpec, Kind};

/// A category, its pattern, and a function that validates a match. The function returns `None` to ignore the match.
type NumberPattern = (&'static Category, &'static str, fn(&str) -> Option<bool>);

/// Unrelated codes pass these checks by chance, so a pattern counts only if at least half of its matches are valid.
const NUMBER_PATTERNS: [NumberPattern; 9] = [
    (&CARD, r"\d{4}(?:(?: \d{4}){3}|(?:-\d{4}){3}|(?:\.\d{4}){3})|\d{4}[- ]\d{6}[- ]\d{4,5}|\d{13,19}", |text| {
        has_card_form(text).then(|| is_card(text))
    }),
    (&SSN, r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}", |text| Some(Ssn.fits(text))),
    (&SIN, r"\d{3}-\d{3}-\d{3}", |text| Some(Coded(Sin).fits(text))),
    (
        &IBAN,
        r"[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)|[a-z]{2}\d\d(?:[a-z]{4})?\d{10,26}|[a-z]{2}\d\d(?: [a-z0-9]{4})(?: \d{4}){2,6}(?: \d{1,3})?",
        |text| Some(is_iban(text) || text.rsplit_once(' ').is_some_and(|(shorter, _)| is_iban(shorter))),
    ),
    (&NINO, r"[A-Z]{2}(?:\d{6}| \d\d \d\d \d\d )[A-Z]", |text| Some(Coded(Nino).fits(text))),
    (&NIF, r"(?:\d|[X-Z]-?)\d{7}-?[A-Z]", |text| Some(Coded(Nif).fits(text))),
    (&FISCAL_CODE, r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", |text| Some(Coded(FiscalCode).fits(text))),
    (&NIR, r"[12]\d{14}|[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d", |text| Some(Coded(Nir).fits(text))),
    (&PHONE, r"\+\d(?:[- ()]{0,2}\d){9,14}|\(\d{3}\) \d{3}-\d{4}", |_| Some(true)),
];

static NUMBERS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile =
        |(_, pattern, _): &NumberPattern| Regex::new(&format!(r"(?-u)(?:{pattern})\b")).expect("it is a constant");
    NUMBER_PATTERNS.iter().map(compile).collect()
});
static EMAILS: LazyLock<Regex> = LazyLock::new(|| Regex::new(finder::EMAIL_PATTERN).expect("it is a constant"));
static SECRETS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new_many(&finder::SECRET_PATTERNS).expect("they are constants"));

/// Every secret and email address contains one of these substrings, an `@` or an escape sequence.
static SECRET_MARKERS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    const MARKERS: &str = "eyJ AKIA ASIA k_live_ k_test_ ghp_ gho_ ghu_ ghs_ ghr_ b_pat_ xox glpat- AIza $2a $2b $2y $arg \
                         $scr $1$ $5$ $6$ $y$ $P$ pbkdf2 SCRAM- -BEGIN ord= swd= pwd= ken= key= ret= Bearer &#64; &#x40; ＠";
    let markers = MARKERS.split_ascii_whitespace();
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(markers).expect("the marks are constants")
});

/// Screens one column, and keeps its counts across batches.
#[derive(Default)]
pub struct ValueScreen {
    /// The number of valid and invalid matches for each of [`NUMBER_PATTERNS`].
    counts: [[AtomicU64; 2]; NUMBER_PATTERNS.len()],
}

impl ValueScreen {
    /// Returns the index of a value or list element that must not be copied, and the reason.
    pub fn check(&self, values: &ArrayRef) -> Option<(usize, SensitiveData)> {
        let texts = match values.as_any_dictionary_opt() {
            _ if ColumnSpec::of(values.data_type()).kind == Kind::Nested => {
                let members = values.to_data().child_data().iter().cloned().map(make_array).collect::<Vec<_>>();
                let has_text =
                    |member: &&ArrayRef| matches!(ColumnSpec::of(member.data_type()).kind, Kind::Text | Kind::Nested);
                return members.iter().filter(has_text).find_map(|member| self.check(member));
            }
            // A dictionary usually has fewer entries than rows, so they are checked first. Some may be unused, so a
            // candidate must be confirmed in the rows.
            Some(dictionary) if !dictionary.values().is_empty() => {
                let entries = dictionary.values();
                if entries.len() < values.len() && candidate_rows(&searchable_text(entries).ok()?).is_empty() {
                    return None;
                }
                let keys = UInt32Array::new(
                    dictionary.normalized_keys().into_iter().map(|key| key as u32).collect(),
                    values.logical_nulls(),
                );
                searchable_text(&take(entries, &keys, None).ok()?)
            }
            _ => searchable_text(values),
        };
        let (row, category) = self.find(&texts.ok()?)?;
        Some((
            row,
            SensitiveData {
                rules: EMBEDDED_DATA.rules(),
                ..category.sensitive_data("by a value met during the run", true)
            },
        ))
    }

    pub(super) fn find(&self, texts: &StringArray) -> Option<(usize, &'static Category)> {
        let mut first_valid = [None; NUMBER_PATTERNS.len()];
        for row in candidate_rows(texts).into_iter().filter(|&row| texts.is_valid(row)) {
            let text = normalise(texts.value(row));
            if SECRETS.is_match(&*text) {
                return Some((row, &SECRET));
            } else if text.contains('@') && EMAILS.find_iter(&*text).any(|found| is_email(&text[found.range()])) {
                return Some((row, &EMAIL));
            }
            for (kind, (_, _, is_valid)) in NUMBER_PATTERNS.iter().enumerate() {
                let whole = NUMBERS[kind]
                    .find_iter(&*text)
                    .map(|found| found.range())
                    .filter(|range| stands_alone(&text, range));
                for is_valid in whole.filter_map(|range| is_valid(&text[range])) {
                    self.counts[kind][usize::from(!is_valid)].fetch_add(1, Relaxed);
                    first_valid[kind] = first_valid[kind].or(is_valid.then_some(row));
                }
            }
        }
        (0..NUMBER_PATTERNS.len()).find_map(|kind| {
            let [valid, invalid] = &self.counts[kind];
            Some((first_valid[kind].filter(|_| valid.load(Relaxed) >= invalid.load(Relaxed))?, NUMBER_PATTERNS[kind].0))
        })
    }

    /// Describes the personal or secret data in a definition's SQL, if there is any.
    pub fn describe_sensitive_data(text: &str) -> Option<&'static str> {
        let found = Self::default().find(&StringArray::from(vec![text])).map(|(_, category)| category.holds);
        let has_name =
            || text.split('\'').skip(1).step_by(2).any(|quoted| names_person_in_sentence(&format!("by {quoted}")));
        found.or_else(|| has_name().then_some(FULL_NAME.holds))
    }
}

/// Decodes escape sequences, and converts typographic dashes and spaces to ASCII.
fn normalise(text: &str) -> Cow<'_, str> {
    let text = unescaped(text);
    if text.is_ascii() {
        return text;
    }
    let simple = |character| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{a0}' | '\u{2007}' | '\u{2009}' | '\u{202f}' => ' ',
        '＠' => '@',
        other => other,
    };
    text.chars().map(simple).collect()
}

/// Whether a match is not part of a longer number or code, such as a UUID or a fraction.
fn stands_alone(text: &str, range: &std::ops::Range<usize>) -> bool {
    let before = &text.as_bytes()[..range.start];
    let after = &text.as_bytes()[range.end..];
    let joins = |separator: &u8, next: &u8| b"-.".contains(separator) && next.is_ascii_digit();
    !before.last().is_some_and(u8::is_ascii_alphanumeric)
        && !matches!(before, [.., next, separator] if joins(separator, next))
        && !matches!(after, [separator, next, ..] if joins(separator, next))
}

/// Returns, in order, the rows that the prefilter cannot rule out.
fn candidate_rows(texts: &StringArray) -> Vec<usize> {
    let offsets = texts.value_offsets();
    let bytes = texts.value_data();
    let start = offsets[0] as usize;
    let end = offsets[texts.len()] as usize;
    let mut rows = Vec::new();
    let mut add_rows_with = |find: &dyn Fn(&[u8]) -> Option<usize>| {
        let mut from = start;
        while let Some(found) = find(&bytes[from..end]) {
            let row = offsets.partition_point(|&offset| offset as usize <= from + found) - 1;
            rows.push(row);
            from = offsets[row + 1] as usize;
        }
    };
    add_rows_with(&|bytes| {
        let is_escape =
            |at: usize| bytes.get(at + 1..at + 3).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit));
        memchr::memchr3_iter(b'@', b'%', b'\\', bytes).find(|&at| bytes[at] != b'%' || is_escape(at))
    });
    add_rows_with(&|bytes| SECRET_MARKERS.find(bytes).map(|found| found.start()));
    let mut from = start;
    // Runs of values that have no digits are skipped in one step.
    while let Some(found) = first_digit(&bytes[from..end]) {
        let first = offsets.partition_point(|&offset| offset as usize <= from + found) - 1;
        let stretch = first..texts.len().min(first + 64);
        rows.extend(stretch.clone().filter(|&row| has_number(bytes, offsets[row] as usize, offsets[row + 1] as usize)));
        from = offsets[stretch.end] as usize;
    }
    rows.sort_unstable();
    rows.dedup();
    rows
}

#[inline(always)]
fn range_bitmask(lanes: u8x16, first: u8, last: u8) -> u64 {
    let offset = lanes - u8x16::splat(first);
    u64::from(offset.min(u8x16::splat(last - first)).simd_eq(offset).to_bitmask())
}

fn first_digit(bytes: &[u8]) -> Option<usize> {
    let (blocks, rest) = bytes.as_chunks::<16>();
    let in_blocks = blocks
        .iter()
        .position(|block| range_bitmask(u8x16::from_array(*block), b'0', b'9') != 0)
        .map(|block| 16 * block);
    in_blocks.or_else(|| rest.iter().position(u8::is_ascii_digit).map(|at| bytes.len() - rest.len() + at))
}

/// Whether the bytes from `start` to `end` contain the layout of one of [`NUMBER_PATTERNS`]. It works on bitmasks with
/// one bit per byte.
#[inline]
fn has_number(bytes: &[u8], start: usize, end: usize) -> bool {
    /// Windows overlap by the length of the longest layout that is tested.
    const OVERLAP: usize = 16;
    let has_in_window = |start: usize| {
        let len = (end - start).min(64);
        let block = |at: usize| {
            let rest = &bytes[start + at..];
            u8x16::from_array(
                rest.first_chunk()
                    .copied()
                    .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))),
            )
        };
        let bits = |first, last| {
            let all = (0..len).step_by(16).fold(0, |all, at| all | range_bitmask(block(at), first, last) << at);
            all & u64::MAX >> (64 - len)
        };
        let digit = bits(b'0', b'9');
        if digit.count_ones() < 2 {
            return false;
        }
        let run = |bits: u64, len: u32| (1..len).fold(bits, |run, shift| run & bits >> shift);
        let capital = bits(b'A', b'Z');
        let space = bits(b' ', b' ');
        let dash = bits(b'-', b'-');
        let plus = bits(b'+', b'+');
        let gap = space | dash;
        let dot = bits(b'.', b'.');
        let two = run(digit, 2);
        let three = run(digit, 3);
        let four = run(digit, 4);
        let capitals = run(capital, 2);
        let six = four & two >> 4;
        let pairs = two & space >> 2 & two >> 3 & space >> 5 & two >> 6;
        let grouped = four & gap >> 4 & four >> 5 & (gap >> 9 & four >> 10 | two >> 9 & gap >> 11)
            | three & gap >> 3 & two >> 4 & (gap >> 6 & four >> 7 | digit >> 6 & gap >> 7 & three >> 8)
            | space & three >> 1 & dash >> 4 & four >> 5
            | four & dot >> 4 & four >> 5 & dot >> 9 & four >> 10
            | pairs;
        let lettered = capitals & two >> 2 & run(digit | capital | space, 11) >> 4
            | capitals & six >> 2 & capital >> 8
            | six & digit >> 6 & (capital >> 7 | dash >> 7 & capital >> 8)
            | run(capital, 6) & two >> 6 & capital >> 8;
        let has_unicode_separators = digit.count_ones() >= 6
            && bits(0xc2, 0xc2) & bits(0xa0, 0xa0) >> 1 | bits(0xe2, 0xe2) & bits(0x80, 0x88) >> 1 != 0;
        let small_iban = two & run(bits(b'a', b'z'), 4) >> 2 & six >> 6;
        grouped | lettered | small_iban | six & six >> 6 & digit >> 12 | plus & digit >> 1 & !(bits(b':', b':') >> 3)
            != 0
            || has_unicode_separators
    };
    end - start >= 9 && (start..end.saturating_sub(OVERLAP).max(start + 1)).step_by(64 - OVERLAP).any(has_in_window)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const PLANTED: [&str; 26] = [
        "ana%2540example.org",
        "ana＠example.org",
        "4111.1111.1111.1111",
        "de89370400440532013000",
        "nl91abna0417164300",
        "gb82 west 1234 5698 7654 32",
        "ana@example.org",
        "ana%40example.org",
        "4111 1111 1111 1111",
        "4111%201111%201111%201111",
        "4111111111111111",
        "3782 822463 10005",
        "219-09-9999",
        "219–09–9999",
        "130-692-544",
        "GB82 WEST 1234 5698 7654 32",
        "DE89370400440532013000",
        "AB 12 34 56 C",
        "AB123456C",
        "54362315-K",
        "RSSMRA85T10A562S",
        "2 95 10 75 126 111 62",
        "+44 20 7946 0958",
        "(212) 555-0147",
        "sk_live_abcdefghijklmnop1234",
        "?password=Tr0ub4dor",
    ];

    #[test]
    fn each_kind_is_found_at_any_place_among_any_neighbours() {
        let mut random = StdRng::seed_from_u64(1);
        let filler = |random: &mut StdRng| -> String {
            let words = ["", "a", "R12", "Zürich", "2024-01-31", "10:11", "left", "ORD-7"];
            (0..random.random_range(0..30)).flat_map(|_| [*words.choose(random).unwrap(), "; "]).collect()
        };
        for planted in PLANTED.iter().cycle().take(1000) {
            let mut values: Vec<String> = (0..70).map(|_| filler(&mut random)).collect();
            assert!(ValueScreen::default().find(&StringArray::from(values.clone())).is_none(), "{values:?}");
            let row = random.random_range(1..values.len());
            values[row] = format!("{}{planted}; {}", values[row], filler(&mut random));
            let found = ValueScreen::default().find(&StringArray::from(values.clone()).slice(1, 69));
            assert_eq!(found.map(|(row, _)| row + 1), Some(row), "{}", values[row]);
        }
    }

    #[test]
    fn numbers_that_pass_a_check_by_chance_are_let_through() {
        let references =
            StringArray::from_iter_values((0..500).map(|n| format!("{}", 4_000_000_000_000_000u64 + n * 7919)));
        assert!(ValueScreen::default().find(&references).is_none());
    }
}
