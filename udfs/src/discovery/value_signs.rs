//! The signs that a column's sampled values give. See [`super::evidence`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use super::content::{could_be_name, is_company, is_full_name, is_phone, is_street, is_trait, names_a_thing};
use super::evidence::Evidence;
use super::names::Name;
use super::profile::{Profile, Shape};
use super::vocabulary::{LANGUAGES, is_common_word};
use crate::person_name::{is_family_name, is_given_name};
use crate::text::plain_letters;

const MAX_VALUES: usize = 24;

/// A coarse description of the values, such as `few words` or `decimals`.
pub fn form(profile: &Profile) -> &'static str {
    let [many, few] = match profile.shape {
        Shape::Empty => ["empty"; 2],
        Shape::Flag => ["flag"; 2],
        Shape::Time | Shape::Date => ["time"; 2],
        Shape::Uuid => ["uuid"; 2],
        Shape::Document | Shape::Encoded => ["encoded"; 2],
        Shape::Number if profile.any(|value| value.contains('.')) => ["decimals", "few decimals"],
        Shape::Number => ["integers", "few integers"],
        Shape::Prose => ["prose", "few phrases"],
        Shape::Text if profile.at_least_percent(50, |value| value.contains(' ')) => ["phrases", "few phrases"],
        Shape::Text => ["words", "few words"],
    };
    if profile.is_low_cardinality() { few } else { many }
}

/// The layout of a value, with one character for each run of digits, capitals or small letters: `Aa 9` for `Flat 12`.
fn layout(value: &str) -> String {
    let class = |c: char| match c {
        _ if c.is_numeric() => '9',
        _ if c.is_uppercase() => 'A',
        _ if c.is_alphabetic() => 'a',
        _ if c.is_ascii_graphic() => c,
        _ => '_',
    };
    let mut classes: Vec<char> = value.chars().take(40).map(class).collect();
    classes.dedup();
    classes.into_iter().take(7).collect()
}

fn plain(text: &str) -> String {
    plain_letters(text).collect()
}

/// The kind of proper name that a value is, if the word lists have it.
fn listed_kind(value: &str) -> Option<&'static str> {
    static LISTS: LazyLock<[(&str, HashSet<String>); 3]> = LazyLock::new(|| {
        let lists = [&veilflow_data::COUNTRY, &veilflow_data::JOB_TITLE, &veilflow_data::CITY];
        lists.map(|list| (list.name, list.texts.into_iter().flat_map(str::lines).map(plain).collect()))
    });
    let letters = plain(value.get(..value.len().min(40))?);
    let listed = LISTS.iter().find(|(_, list)| list.contains(&letters)).map(|(name, _)| *name);
    listed.or(LANGUAGES.has(&letters).then_some("language"))
}

/// Whether the digits are a date with a short year, as `YYMMDD` or with a digit for the century before it.
pub fn is_short_date(value: &str) -> bool {
    let part = |from_end: usize| value.get(value.len().checked_sub(from_end)?..)?.get(..2)?.parse::<u8>().ok();
    (value.len() == 6 || value.len() == 7 && value.starts_with('1'))
        && matches!((part(6), part(4), part(2)), (Some(_), Some(1..=12), Some(1..=31)))
}

fn bucket(number: usize, limits: &[usize]) -> usize {
    limits.iter().copied().rfind(|limit| *limit <= number).unwrap_or(0)
}

pub fn add_value_signs(profile: &Profile, rows: usize, evidence: &mut Evidence) {
    let form = form(profile);
    evidence.add(format!("form {form}"));
    evidence.add(format!("kind {}", profile.kind.name()));
    let values: Vec<&str> = profile.inspected().take(MAX_VALUES).collect();
    if values.is_empty() {
        return;
    }
    evidence.add(format!("distinct from {}", bucket(profile.distinct, &[2, 3, 5, 8, 16, 41])));
    evidence.add_if(&[
        (&format!("unique / {form}"), 20 * profile.distinct >= 19 * profile.non_empty),
        (&format!("sparse / {form}"), 10 * profile.non_empty < 6 * rows),
        ("has gaps", profile.non_empty < rows),
        ("serial", profile.is_serial()),
        ("fails the screen", profile.fails_screen),
    ]);
    profile.content.as_ref().inspect(|found| evidence.add(format!("content {}", found.category.holds)));
    let mut lengths: Vec<usize> = values.iter().map(|value| value.len()).collect();
    lengths.sort_unstable();
    let length = bucket(lengths[lengths.len() / 2], &[2, 3, 4, 5, 6, 7, 9, 12, 20, 40]);
    evidence.add(format!("length from {length} / {form}"));
    evidence.add_if(&[(&format!("fixed length / {form}"), lengths.first() == lengths.last())]);
    add_shares("layout", values.iter().map(|value| Some(layout(value))), evidence);
    match profile.shape {
        Shape::Number => add_number_signs(&values, evidence),
        Shape::Text | Shape::Prose => add_text_signs(&values, evidence),
        _ => {}
    }
}

/// Adds a sign for each class that a fifth of the values have, as strong as its share.
fn add_shares<Class: Ord + std::fmt::Display>(
    kind: &str,
    classes: impl ExactSizeIterator<Item = Option<Class>>,
    evidence: &mut Evidence,
) {
    let total = classes.len() as f32;
    let mut shares = BTreeMap::<Class, f32>::new();
    classes.flatten().for_each(|class| *shares.entry(class).or_default() += 1.0 / total);
    for (class, share) in shares.into_iter().filter(|(_, share)| *share > 0.19) {
        evidence.add_with(format!("{kind} {class}"), share);
    }
}

fn add_number_signs(values: &[&str], evidence: &mut Evidence) {
    let magnitude = |value: &&str| Some((2.0 * (1.0 + value.parse::<f64>().ok()?.abs()).log10()) as u8);
    add_shares("magnitude", values.iter().map(magnitude), evidence);
    let is_old = |value: &&str| value.len() == 6 && *value > "3";
    evidence.add_if(&[
        ("round numbers", values.iter().all(|value| value.ends_with('0'))),
        ("negative numbers", values.iter().any(|value| value.starts_with('-'))),
        ("short dates", values.iter().all(|value| is_short_date(value))),
        ("old short dates", values.iter().all(|value| is_short_date(value)) && values.iter().any(is_old)),
    ]);
}

fn add_text_signs(values: &[&str], evidence: &mut Evidence) {
    type Test = fn(&str) -> bool;
    let tests: [(&str, Test); 9] = [
        ("traits", is_trait),
        ("full names", is_full_name),
        ("possible names", could_be_name),
        ("names of things", names_a_thing),
        ("streets", is_street),
        ("phone numbers", is_phone),
        ("companies", is_company),
        ("given names", is_given_name),
        ("family names", is_family_name),
    ];
    let values: Vec<&str> = values.iter().map(|value| &value[..value.floor_char_boundary(200)]).collect();
    for (kind, test) in tests {
        let share = values.iter().filter(|value| test(value)).count() as f32 / values.len() as f32;
        evidence.add_with(format!("values are {kind}"), share.sqrt());
    }
    add_shares("values are listed as", values.iter().map(|value| listed_kind(value)), evidence);
    let written =
        || values.iter().flat_map(|value| value.split(|c: char| !c.is_alphabetic())).filter(|word| word.len() > 1);
    let words: BTreeSet<String> = written().take(200).map(plain).collect();
    let share = |count: usize| count as f32 / words.len().max(1) as f32;
    evidence.add_with("common words", share(words.iter().filter(|word| is_common_word(word)).count()));
    // A program writes few different words, however many different values it makes of them.
    evidence.add_with("varied words", words.len() as f32 / written().take(200).count().max(1) as f32);
    let is_name = |word: &&String| !is_common_word(word) && (is_given_name(word) || is_family_name(word));
    evidence.add_with("names among the words", share(words.iter().filter(is_name).count()).sqrt());
    evidence.add_group("value word", &words, 1.8);
    // A few phrases can say what a column holds as well as its name would, as `Hard of hearing` does.
    if values.len() < 12 {
        let mention = |value: &&str| Some(Name::read(value).mentions.first()?.category.holds);
        add_shares("values mention", values.iter().map(mention), evidence);
    }
    let start = values[0].get(..2).unwrap_or_default();
    evidence.add_if(&[("common start", values.len() > 2 && values.iter().all(|value| value.starts_with(start)))]);
}
