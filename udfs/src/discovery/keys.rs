//! Distinguishes document keys that are data, such as a login, from keys that are field names.

use std::collections::{HashMap, HashSet};

use super::content::{is_full_name, is_unlisted_name};
use super::finder::finds;
use super::names::Name;
use super::vocabulary::PEOPLE;
use crate::nested::PathValues;
use crate::nested::path::Step;
use crate::person_name::{is_family_name, is_given_name};

/// If an object has more keys than this, they are taken to be data, such as ids.
const MAX_FIELDS: usize = 300;

/// Whether a key is data regardless of its position in the document.
fn is_data(key: &str) -> bool {
    let name = Name::read(key);
    let is_name =
        |word: &String| word.len() > 3 && !super::is_common_word(word) && (is_given_name(word) || is_family_name(word));
    let has_name = name.mentions.is_empty() && name.role.is_none() && name.words.iter().any(is_name);
    // Caches have keys such as `user:jdoe`.
    let has_login = key.split_once([':', '/']).is_some_and(|(kind, rest)| {
        Name::read(kind).words.last().is_some_and(|word| PEOPLE.has(word)) && !Name::read(rest).is_readable()
    });
    key.len() > 80
        || has_login
        || is_unlisted_name(key)
        || key.trim_start_matches('@').contains(['"', '@', '*'])
        || key.starts_with('@') && !name.is_readable()
        || key.contains(char::is_control)
        || has_name
        || is_full_name(key) && !name.is_readable()
}

pub fn is_capitalised_name(key: &str) -> bool {
    key.starts_with(char::is_uppercase) && (is_given_name(key) || is_family_name(key))
}

/// Returns a step that is safe to display, with a wildcard in place of anything that could be data. `is_row_key` allows
/// the small numbers that key-value tables use to identify their attributes.
pub fn generalised(step: &Step, is_row_key: bool) -> Step {
    let Step::Name(key) = step else { return if let Step::Index(_) = step { Step::AnyIndex } else { step.clone() } };
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    if is_data(key) {
        return Step::AnyName;
    } else if digits(key) <= 2 && digits(key) < key.len() || is_row_key && key.len() <= 4 {
        return step.clone();
    }
    // Keep the words before the first word that has digits, as in `_transient_feed_*`.
    let words =
        key.split_inclusive(['_', '-']).take_while(|word| word.chars().all(|c| c.is_alphabetic() || "_-".contains(c)));
    match words.collect::<String>() {
        start if Name::read(&start).is_readable() && start.contains(char::is_alphabetic) => Step::Glob(start + "*"),
        _ => Step::AnyName,
    }
}

/// Whether a key that is data could identify someone. A surrogate id cannot.
pub fn is_identifying(key: &str) -> bool {
    let is_id = key.len() < 7 && key.bytes().all(|byte| byte.is_ascii_digit());
    let is_uuid = key.len() == 36 && crate::hex_text::parse(key).is_some();
    !is_id && !is_uuid && (finds(key).next().is_some() || is_data(key) || !Name::read(key).is_readable())
}

/// Replaces the keys that are data with wildcards, and returns those keys grouped by their new paths.
pub fn generalise(
    leaves: &mut [PathValues],
    column: &str,
    documents: usize,
    is_keyed: bool,
) -> HashMap<Vec<Step>, Vec<String>> {
    let mut data_keys: HashMap<Vec<Step>, Vec<String>> = HashMap::new();
    for depth in 0..leaves.iter().map(|leaf| leaf.path.len()).max().unwrap_or(0) {
        // For each key of each object: how often the key occurs, and whether its value is nested.
        let mut objects: HashMap<&[Step], HashMap<&str, (usize, bool)>> = HashMap::new();
        for leaf in leaves.iter() {
            if let Some(Step::Name(key)) = leaf.path.get(depth) {
                let (count, is_nested) = objects.entry(&leaf.path[..depth]).or_default().entry(key).or_default();
                *count += if leaf.path.len() == depth + 1 { leaf.count } else { 0 };
                *is_nested |= leaf.path.len() > depth + 1;
            }
        }
        let mut steps: HashMap<Vec<Step>, Step> = HashMap::new();
        for (parent, keys) in &objects {
            let parent_name = parent
                .iter()
                .rev()
                .find_map(|step| if let Step::Name(name) = step { Some(name.as_str()) } else { None });
            let parent_name = Name::read(parent_name.unwrap_or(column));
            let is_row_key = is_keyed && depth == 0;
            let is_keyed_by_people =
                parent_name.words.last().is_some_and(|word| PEOPLE.has(word) && word.ends_with('s'))
                    || parent_name.has_any_word("by");
            let is_rare = |count: usize| count * 20 <= documents || count == 1;
            let unknown_keys: HashSet<&str> = keys
                .iter()
                .filter(|(key, (count, _))| is_rare(*count) && !Name::read(key).is_readable())
                .map(|(key, _)| *key)
                .collect();
            let are_unknown_keys_data =
                !is_row_key && unknown_keys.len() >= 10 && documents >= 10 && unknown_keys.len() * 2 >= keys.len();
            let has_data_keys = !is_row_key && keys.keys().any(|key| is_data(key));
            for (key, (_, is_nested)) in keys {
                let is_person = !is_row_key
                    && is_keyed_by_people
                    && (*is_nested || !parent.is_empty() || keys.len() > 1)
                    && !Name::read(key).is_readable()
                    && Name::read(key).mentions.is_empty();
                // `Mark` is a word too, but not among other people's names.
                let needs_wildcard = is_person
                    || has_data_keys && is_capitalised_name(key)
                    || are_unknown_keys_data && unknown_keys.contains(key)
                    || keys.len() > MAX_FIELDS * if is_row_key { 10 } else { 1 };
                let step =
                    if needs_wildcard { Step::AnyName } else { generalised(&Step::Name(key.to_string()), is_row_key) };
                if !matches!(step, Step::Name(_)) {
                    data_keys
                        .entry([parent, &[step.clone()][..]].concat())
                        .or_default()
                        .extend((!is_row_key).then(|| key.to_string()));
                    steps.insert([parent, &[Step::Name(key.to_string())][..]].concat(), step);
                }
            }
        }
        for leaf in leaves.iter_mut().filter(|leaf| leaf.path.len() > depth) {
            match steps.get(&leaf.path[..=depth]) {
                Some(step) => leaf.path[depth] = step.clone(),
                None if matches!(leaf.path[depth], Step::Index(_)) => leaf.path[depth] = Step::AnyIndex,
                None => {}
            }
        }
    }
    data_keys
}
