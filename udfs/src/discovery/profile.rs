//! A summary of sampled values: their shape, their cardinality, and some of the values themselves.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};

use super::content::{self, ContentMatch};
use super::screen::ValueScreen;
use super::vocabulary::is_common_word;
use crate::nested::syntax::{AcceptedSyntax, Syntax};
use crate::text::{is_among, plain_letters, searchable_text};
use crate::written_date::{DateOrder, WrittenDate};
use crate::{Kind, hex_text};

/// The maximum number of distinct values used to classify a column, and the maximum bytes read from each.
const MAX_INSPECTED_VALUES: usize = 200;
const MAX_VALUE_BYTES: usize = 4096;
/// The maximum number of distinct values in a low-cardinality column.
const MAX_CODES: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Empty,
    Flag,
    /// A time of day, with or without its date.
    Time,
    Date,
    Number,
    Uuid,
    Text,
    Prose,
    Document,
    /// Encoded text, such as base64 or HL7.
    Encoded,
}

pub struct Profile {
    pub kind: Kind,
    pub shape: Shape,
    /// The number of values that are not empty. `distinct` counts the distinct ones among them.
    pub non_empty: usize,
    pub distinct: usize,
    /// Distinct values, ordered so that the first ones are spread evenly over the sample.
    pub values: Vec<Box<str>>,
    pub content: Option<ContentMatch>,
    /// Whether some value would fail the [`ValueScreen`] during a run.
    pub fails_screen: bool,
}

impl Profile {
    /// Keeps about `max_bytes` of values.
    pub fn new(kind: Kind, values: &ArrayRef, max_bytes: usize) -> Self {
        let texts = searchable_text(values).ok().filter(|_| !values.is_empty());
        let non_empty =
            texts.iter().flatten().flatten().map(|text| text[..text.floor_char_boundary(MAX_VALUE_BYTES)].trim());
        let non_empty: Vec<&str> = non_empty.filter(|text| !text.is_empty()).collect();
        let mut seen = HashSet::new();
        let distinct: Vec<&str> = non_empty.iter().copied().filter(|text| seen.insert(*text)).collect();
        let step = distinct.len().div_ceil(MAX_INSPECTED_VALUES).max(1);
        let mut bytes = 0;
        let spread = (0..step).flat_map(|first| distinct.iter().skip(first).step_by(step));
        let kept = spread.enumerate().take_while(|(count, text)| {
            bytes += text.len() + 16;
            bytes <= max_bytes || *count < 16
        });
        let values: Vec<Box<str>> = kept.map(|(_, text)| Box::from(*text)).collect();
        let is_searched = matches!(kind, Kind::Text | Kind::Other | Kind::Markup);
        let fails_screen =
            is_searched && texts.as_ref().is_some_and(|texts| ValueScreen::default().find(texts).is_some());
        let non_empty = non_empty.len();
        let distinct = distinct.len();
        let mut profile = Self { kind, shape: Shape::Empty, non_empty, distinct, values, content: None, fails_screen };
        profile.shape = profile.shape();
        profile.content = content::category(&profile);
        profile
    }

    /// The values that are used to classify the column.
    pub fn inspected(&self) -> impl Iterator<Item = &str> + Clone {
        self.values.iter().take(MAX_INSPECTED_VALUES).map(|value| &**value)
    }

    pub fn any(&self, test: impl Fn(&str) -> bool) -> bool {
        self.inspected().any(test)
    }

    /// Whether at least `percent` percent of the inspected values pass `test`. Stops as soon as too many have failed.
    pub fn at_least_percent(&self, percent: usize, test: impl Fn(&str) -> bool) -> bool {
        let max_failures = self.values.len().min(MAX_INSPECTED_VALUES) * (100 - percent) / 100;
        self.inspected().filter(|value| !test(value)).nth(max_failures).is_none()
    }

    pub fn most(&self, test: impl Fn(&str) -> bool) -> bool {
        self.at_least_percent(80, test)
    }

    pub fn all(&self, test: impl Fn(&str) -> bool) -> bool {
        self.inspected().all(test)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Text | Kind::Other)
    }

    pub fn is_time(&self) -> bool {
        self.shape == Shape::Time || matches!(self.kind, Kind::Date | Kind::Timestamp)
    }

    /// Whether the column has a small set of values that repeat.
    pub fn is_low_cardinality(&self) -> bool {
        self.distinct <= MAX_CODES && self.non_empty >= 3 * self.distinct
    }

    /// Whether the values are only common words and short codes, none of which could be a name.
    pub fn has_only_common_words(&self) -> bool {
        let is_common = |word: &str| {
            let is_name = || word.starts_with(char::is_uppercase) && crate::person_name::is_given_name(word);
            word.len() <= 3 || is_common_word(&plain_letters(word).collect::<String>()) && !is_name()
        };
        let max_digits = if self.repeats() { 3 } else { 0 };
        let has_few_digits = |value: &str| value.bytes().filter(u8::is_ascii_digit).count() <= max_digits;
        self.all(|value| has_few_digits(value) && value.split(|c: char| !c.is_alphanumeric()).all(is_common))
    }

    /// Whether values typically appear in several rows, as department names do.
    pub fn repeats(&self) -> bool {
        2 * self.distinct <= self.non_empty.max(20)
    }

    pub fn has_common_start(&self) -> bool {
        let start = self.inspected().next().and_then(|value| value.get(..1)).unwrap_or_default();
        self.most(|value| value.starts_with(start))
    }

    pub fn has_companies(&self) -> bool {
        self.non_empty > 0 && self.at_least_percent(60, content::is_company)
    }

    /// Whether the values are lower-case codes, such as `home` and `work`.
    pub fn is_lower_codes(&self) -> bool {
        self.non_empty > 0
            && self.all(|value| value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'))
            && self.has_only_common_words()
    }

    /// Whether the values are mostly consecutive integers, as in a surrogate key. They may have a prefix of letters.
    pub fn is_serial(&self) -> bool {
        let number = |value: &str| match value.rsplit_once(|c: char| !c.is_ascii_digit()) {
            Some((start, end)) => {
                end.parse().ok().filter(|_| start.len() <= 10 && !start.contains([' ', '@', '.']) && end.len() >= 3)
            }
            None => value.parse().ok(),
        };
        let numbers: HashSet<i64> = self.values.iter().filter_map(|value| number(value)).collect();
        2 * numbers.iter().filter(|number| numbers.contains(&number.wrapping_add(1))).count()
            >= self.values.len().max(4)
    }

    pub fn dates(&self) -> impl Iterator<Item = WrittenDate> {
        self.inspected().filter_map(|value| WrittenDate::parse(value, DateOrder::DayFirst))
    }

    fn shape(&self) -> Shape {
        const FLAGS: &str = "0 1 -1 y n t f j s o x true false yes no on off ja nein nee oui non si";
        let is_number =
            |value: &str| is_amount(value) || value.parse::<f64>().is_ok_and(f64::is_finite) && !self.is_text();
        match self.kind {
            Kind::Boolean => Shape::Flag,
            _ if self.non_empty == 0 => Shape::Empty,
            Kind::Uuid => Shape::Uuid,
            _ if self.distinct <= 6 && self.all(|value| is_among(FLAGS, value)) => Shape::Flag,
            _ if self.at_least_percent(90, is_time) => Shape::Time,
            Kind::Date | Kind::Timestamp => Shape::Date,
            _ if self.at_least_percent(90, is_date) => Shape::Date,
            _ if self.all(is_number) => Shape::Number,
            _ if self
                .all(|value| value.len() == 36 && hex_text::parse(value).is_some_and(|(_, digits)| digits == 32)) =>
            {
                Shape::Uuid
            }
            _ if self.at_least_percent(30, is_document) => Shape::Document,
            _ if self.at_least_percent(30, is_encoded) => Shape::Encoded,
            _ if self.at_least_percent(10, is_prose) => Shape::Prose,
            _ => Shape::Text,
        }
    }
}

fn is_amount(value: &str) -> bool {
    let digits = value.trim_matches(['$', '€', '£', '%', ' ', '-']);
    let separators = digits.bytes().filter(|byte| b".,".contains(byte)).count();
    let is_grouped = separators < 2 || digits.contains(',');
    digits.starts_with(|c: char| c.is_ascii_digit())
        && is_grouped
        && digits.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte))
}

fn is_date(value: &str) -> bool {
    let is_modern = |date: WrittenDate| date.is_complete() && (-30_000..50_000).contains(&date.day);
    value.len() >= 8 && WrittenDate::parse(value, DateOrder::DayFirst).is_some_and(is_modern)
}

pub(super) fn is_time(value: &str) -> bool {
    // Unix times from 2008 to 2030. Ten-digit identifiers cover a wider range.
    let is_unix = matches!(value.len(), 10 | 13)
        && ("12".."19").contains(&value)
        && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_clock =
        value.len() <= 15 && value.find(':').is_some_and(|at| at <= 2) && !value.contains(char::is_alphabetic);
    let is_range =
        value.strip_prefix(['[', '(']).and_then(|rest| rest.trim_start_matches('"').get(..10)).is_some_and(is_date);
    is_unix
        || is_range
        || is_clock
        || value.len() > 12
            && !value.contains("00:00:00")
            && is_date(value)
            && !value.chars().skip(8).any(char::is_lowercase)
}

fn is_document(value: &str) -> bool {
    let is_truncated = value.len() > MAX_VALUE_BYTES - 8 && value.starts_with(['{', '[']);
    is_truncated || AcceptedSyntax::Any.read(value, &mut Vec::new()) != Some(Syntax::Plain)
}

fn is_encoded(value: &str) -> bool {
    let is_base64 = || {
        let has_mixed_case = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
        has_mixed_case && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(&byte))
    };
    value.len() >= 48 && is_base64() || value.matches(['|', '^']).count() >= 4
}

fn is_prose(value: &str) -> bool {
    value.split_whitespace().nth(7).is_some()
        || value.starts_with('<') && value.ends_with('>') && value.contains("</")
        || !value.is_ascii() && value.chars().filter(|c| *c >= '\u{2e80}').count() >= 20
}
