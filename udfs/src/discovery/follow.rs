//! Finds fields that repeat the values of other fields.

use std::collections::{HashMap, HashSet};

use super::categories::*;
use super::classify::Detection;
use super::names::Role;
use super::profile::Shape;
use super::table::{Field, RuleStatus, TableProfile};
use super::{TableSubject, finds, is_common_word};
use crate::text::plain_letters;
use crate::{Fingerprint, FingerprintFilter, Kind, WordBuffer};

const MAX_PASSES: usize = 4;

/// The index of a table, and the index of a field within that table.
pub type FieldId = (usize, usize);

fn field_ids(tables: &[TableProfile]) -> Vec<FieldId> {
    tables
        .iter()
        .enumerate()
        .flat_map(|(table, profile)| (0..profile.fields.len()).map(move |field| (table, field)))
        .collect()
}

fn hashes(field: &Field) -> impl Iterator<Item = u64> {
    let mut letters = WordBuffer::default();
    field.profile.values.iter().filter_map(move |value| Some(Fingerprint::of(value, &mut letters)?.hash))
}

fn is_masked(field: &Field) -> bool {
    field.rule_status == RuleStatus::Masked(true) || field.rule_status != RuleStatus::Kept && field.detection.is_some()
}

/// Clears an unsure detection if the field repeats the labels or keys of things, as the title of an order line repeats
/// the title of a product.
pub fn clear_repeats_of_things(tables: &mut [TableProfile], subjects: &[TableSubject]) {
    let mut labels = HashSet::new();
    let mut key_names = HashSet::new();
    let mut keys = HashSet::new();
    // Table and column names are harmless as values too. Audit logs contain them.
    let names = tables.iter().flat_map(|table| table.columns.iter().map(|(name, _)| name).chain([&table.name]));
    let names: HashSet<u64> =
        names.filter_map(|name| Some(Fingerprint::of(name, &mut WordBuffer::default())?.hash)).collect();
    labels.extend(&names);
    for (table, field) in field_ids(tables) {
        let field = &tables[table].fields[field];
        let is_parent_key = field.is_key && tables[table].parents[field.column].is_none();
        if field.detection.is_none()
            && (is_parent_key || subjects[table] == TableSubject::Things && field.profile.is_text())
        {
            labels.extend(hashes(field));
        }
        if field.detection.is_none() && is_parent_key && !is_masked(field) && field.profile.is_serial() {
            keys.extend(hashes(field));
        }
        if field.detection.is_none() && field.is_key && !field.name.is_generic() {
            key_names.insert(field.name.words.concat());
        }
    }
    for (table, field) in field_ids(tables) {
        let parent = tables[table].fields[field]
            .path
            .is_none()
            .then(|| tables[table].parents[tables[table].fields[field].column])
            .flatten();
        let field = &mut tables[table].fields[field];
        // A reference to an unmasked key hides nothing, and must still join, whatever it is called.
        let is_number = field.holds(&IDENTIFIER)
            && field.profile.shape == Shape::Number
            && field.profile.most(|value| value.len() >= 5);
        if is_number
            && !field.is_key
            && 10 * hashes(field).filter(|hash| keys.contains(hash)).count() >= 9 * hashes(field).count().max(4)
        {
            field.detection = None;
        }
        let Some(Detection { category, is_sure: false, .. }) = field.detection else { continue };
        let is_specific = field.profile.any(|value| value.contains(char::is_alphabetic) || value.len() >= 6);
        let repeats = is_specific
            && !field.is_key
            && 10 * hashes(field).filter(|hash| labels.contains(hash)).count() >= 9 * hashes(field).count().max(1);
        let is_key = parent.is_some_and(|parent| subjects[parent] == TableSubject::Things)
            || key_names.contains(&field.name.words.concat());
        let names_columns = repeats && hashes(field).all(|hash| names.contains(&hash));
        if *category != SUSPECT_TRAIT && (repeats || is_key) || names_columns {
            field.detection = None;
        }
    }
}

pub fn rare_words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 4);
    words.map(|word| plain_letters(word).collect::<String>()).filter(|word| !is_common_word(word))
}

/// Returns the word, and each of its beginnings that is still rare. Search keys often hold a truncated name.
fn truncations(word: String) -> Vec<String> {
    (1..=word.len()).filter_map(|len| word.get(..len)).flat_map(rare_words).collect()
}

/// An index of the sampled values of the masked fields.
struct MaskedValueIndex {
    /// All indexed values. A match counts only if most of a field's values match.
    whole: HashMap<u64, FieldId>,
    /// Values for which a single match counts, even inside other text. Each maps to its table and field. A field of
    /// `None` means the first and last name of a row, joined.
    distinctive: HashMap<u64, (usize, Option<usize>)>,
    filter: FingerprintFilter,
    /// Last names that are not common words, and their truncated forms, in lower case and without accents.
    surnames: HashMap<String, FieldId>,
}

impl MaskedValueIndex {
    fn new(tables: &[TableProfile]) -> Self {
        let mut index = Self {
            whole: HashMap::new(),
            distinctive: HashMap::new(),
            filter: FingerprintFilter::new(0, 0),
            surnames: HashMap::new(),
        };
        let mut letters = WordBuffer::default();
        let mut masked = field_ids(tables);
        let field = |&(table, field): &FieldId| &tables[table].fields[field];
        masked.retain(|id| is_masked(field(id)));
        // A value that is in several fields is attributed to the first, so fields whose name confirms their category
        // come first.
        masked.sort_by_key(|id| {
            field(id).detection.as_ref().is_none_or(|detection| {
                !detection.is_sure
                    || !field(id).name.mentions.iter().any(|mention| mention.category == detection.category)
            })
        });
        let mut add = |index: &mut Self, value: &str, origin| {
            Fingerprint::of_distinctive(value, &mut letters, |fingerprint| {
                index.filter.insert(fingerprint);
                index.distinctive.entry(fingerprint.hash).or_insert(origin);
            })
        };
        for id in masked {
            let category = field(&id).detection.as_ref().map_or(&SUSPECT_CODE, |detection| detection.category);
            if [&PROSE, &SUSPECT_TEXT, &EMBEDDED_DATA, &SUSPECT_TRAIT, &SUSPECT_AMOUNT, &MEASURE, &REGION]
                .contains(&category)
            {
                continue;
            }
            hashes(field(&id)).for_each(|hash| _ = index.whole.entry(hash).or_insert(id));
            let values = || field(&id).profile.values.iter();
            let is_full_name = *category == FULL_NAME && field(&id).sensitivity().is_some();
            if *category == LAST_NAME || is_full_name {
                let surnames = values().flat_map(|value| {
                    rare_words(value.split_once(' ').filter(|_| is_full_name).map_or(value, |(_, rest)| rest))
                });
                index.surnames.extend(surnames.flat_map(truncations).map(|word| (word, id)));
            }
            // A line of an address often holds only a town, and a branch or a depot may be named after that town.
            let is_town = |value: &str| *category == STREET && !value.contains(|c: char| c.is_ascii_digit());
            if category.hides_identifiers() {
                values().filter(|value| !is_town(value)).for_each(|value| add(&mut index, value, (id.0, Some(id.1))));
            }
        }
        for (table, profile) in tables.iter().enumerate() {
            profile.full_names.iter().for_each(|name| add(&mut index, name, (table, None)));
        }
        index
    }

    /// Returns the masked field that contains most of this field's values, if the overlap is too large to be chance.
    fn origin_of_majority(&self, id: FieldId, field: &Field) -> Option<FieldId> {
        let mut counts: HashMap<FieldId, usize> = HashMap::new();
        hashes(field)
            .filter_map(|hash| self.whole.get(&hash))
            .for_each(|origin| *counts.entry(*origin).or_default() += 1);
        let (origin, count) =
            counts.into_iter().filter(|(origin, _)| *origin != id).max_by_key(|&(origin, count)| (count, origin))?;
        let profile = &field.profile;
        let total = field.profile.values.len();
        let is_beyond_chance = match profile.shape {
            Shape::Number | Shape::Date => {
                10 * count >= 8 * total && count >= 4 && profile.most(|value| value.len() >= 5)
            }
            Shape::Text | Shape::Uuid | Shape::Encoded => {
                2 * count >= total
                    && profile.any(|value| value.len() > 1)
                    && (count >= 3 && profile.most(|value| value.len() > 3) || !profile.has_only_common_words())
            }
            _ => false,
        };
        is_beyond_chance.then_some(origin)
    }

    /// Returns the field of a child table that contains all of this field's values. For example, a wiki's start page is
    /// one of the titles in its table of pages.
    fn origin_in_child_table(&self, tables: &[TableProfile], (table, field): FieldId) -> Option<FieldId> {
        let field = &tables[table].fields[field];
        let mut origins = hashes(field).map(|hash| self.whole.get(&hash).copied());
        let origin = origins.next().filter(|_| field.profile.shape == Shape::Text && field.detection.is_none())??;
        // A list of traits shows nothing until it is joined, and the references to it are shuffled.
        let is_trait =
            [&TRAIT, &SUSPECT_TRAIT].iter().any(|category| tables[origin.0].fields[origin.1].holds(category));
        (origins.all(|other| other == Some(origin)) && tables[origin.0].parents.contains(&Some(table)) && !is_trait)
            .then_some(origin)
    }

    /// Returns the field whose last names appear in many of this field's values, with or without a leading initial.
    fn origin_of_surnames(&self, field: &Field) -> Option<FieldId> {
        let find = |word: String| self.surnames.get(&word).or_else(|| self.surnames.get(word.get(1..)?));
        let is_searched = field.detection.is_none() && field.profile.is_text() && !self.surnames.is_empty();
        if !is_searched {
            return None;
        }
        let found: Vec<_> = field.profile.inspected().filter_map(|value| rare_words(value).find_map(find)).collect();
        (found.len() >= 3 && 4 * found.len() >= field.profile.inspected().count()).then(|| *found[0])
    }

    /// Returns the origin of each distinctive value found in a field, and whether it fills the whole cell.
    fn distinctive_matches(&self, id: FieldId, field: &Field) -> Vec<((usize, Option<usize>), bool)> {
        let mut letters = WordBuffer::default();
        let mut found = Vec::new();
        let is_counted = field.profile.is_text() || field.profile.shape == Shape::Number && !field.profile.is_serial();
        if !is_counted {
            return Vec::new();
        }
        for value in &field.profile.values {
            let first = found.len();
            self.filter.candidates(value, &mut letters, |candidate| {
                let origin = self.distinctive.get(&candidate.hash).filter(|origin| **origin != (id.0, Some(id.1)));
                found.extend(origin.map(|origin| (*origin, candidate.hash)));
            });
            let whole = (found.len() > first).then(|| Fingerprint::of(value, &mut letters)).flatten();
            found[first..]
                .iter_mut()
                .for_each(|(_, hash)| *hash = u64::from(whole.is_some_and(|whole| whole.hash == *hash)));
        }
        found.into_iter().map(|(origin, is_whole)| (origin, is_whole == 1)).collect()
    }
}

/// Flags each field that repeats the values of a masked field. Returns a map from each copy to its origin.
pub fn follow(tables: &mut [TableProfile], subjects: &[TableSubject]) -> HashMap<FieldId, FieldId> {
    let count = |tables: &[TableProfile]| {
        tables.iter().flat_map(|table| &table.fields).filter(|field| is_masked(field)).count()
    };
    let mut origins = HashMap::new();
    // A copy of a copy needs a rule too, or `check` would refuse the draft.
    for _ in 0..MAX_PASSES {
        let before = count(tables);
        follow_once(tables, subjects, &mut origins);
        if count(tables) == before {
            break;
        }
    }
    origins
}

fn follow_once(tables: &mut [TableProfile], subjects: &[TableSubject], origins: &mut HashMap<FieldId, FieldId>) {
    let index = MaskedValueIndex::new(tables);
    let known = origins.clone();
    for id in field_ids(tables).into_iter().filter(|id| !known.contains_key(id)) {
        let field = &tables[id.0].fields[id.1];
        let subject = subjects[id.0];
        let category_of = |(table, field): FieldId| {
            tables[table].fields[field].detection.as_ref().map_or(&SUSPECT_CODE, |detection| detection.category)
        };
        let is_surrogate = field.profile.shape == Shape::Number
            && field.profile.kind != Kind::Text
            && (field.is_key || field.name.role == Some(Role::Id))
            && !field.profile.most(|value| value.len() >= 7);
        let majority_origin =
            index.origin_of_majority(id, field).filter(|_| subject != TableSubject::Things && !is_surrogate);
        let majority_origin = majority_origin.or_else(|| index.origin_in_child_table(tables, id));
        // A trait is shuffled, which would leave an identifier in the copy.
        let is_settled = |detection: &&Detection| {
            *detection.category != EMBEDDED_DATA
                && (*detection.category != TRAIT || index.distinctive_matches(id, field).is_empty())
        };
        if let Some(detection) = field.detection.as_ref().filter(|detection| detection.is_sure).filter(is_settled) {
            origins.extend(
                majority_origin.filter(|&origin| category_of(origin) == detection.category).map(|origin| (id, origin)),
            );
            continue;
        }
        let repeats = index.distinctive_matches(id, field);
        let copied = repeats.first().and_then(|((table, field), _)| Some((*table, (*field)?))).filter(|_| {
            let is_whole_identifier = |&((table, origin_field), is_whole): &((usize, Option<usize>), bool)| {
                is_whole
                    && origin_field.is_some_and(|origin_field| category_of((table, origin_field)).hides_identifiers())
            };
            repeats.iter().all(is_whole_identifier)
                && field.profile.shape != Shape::Prose
                && field.profile.at_least_percent(90, |value| !value.contains(' '))
        });
        let (origin, category) = match majority_origin.or(copied) {
            // A slug must remain a slug, but the rule of the title that it derives from would put spaces in it.
            Some((table, origin_field))
                if subject != TableSubject::Things
                    && field.name.has_any_word("slug")
                    && field.profile.all(|value| !value.contains(' ')) =>
            {
                ((table, Some(origin_field)), &SUSPECT_CODE)
            }
            Some(origin)
                if subject != TableSubject::Things
                    || majority_origin.is_some()
                    || 2 * repeats.len() >= field.profile.values.len() =>
            {
                origins.insert(id, origin);
                ((origin.0, Some(origin.1)), category_of(origin))
            }
            _ => {
                let surname_origin = || index.origin_of_surnames(field).map(|(table, field)| (table, Some(field)));
                let Some(origin) = repeats.first().map(|(origin, _)| *origin).or_else(surname_origin) else { continue };
                // The `text` policy recognises email addresses and numbers, and masks them to the same values as in
                // their source columns.
                let is_findable = |&((table, origin_field), _): &((usize, Option<usize>), bool)| {
                    origin_field.is_some_and(|origin_field| {
                        tables[table].fields[origin_field]
                            .profile
                            .most(|value| finds(value).any(|find| find.range.len() == value.len()))
                    })
                };
                let category = match &field.detection {
                    _ if 2 * repeats
                        .iter()
                        .filter(|((_, origin_field), is_whole)| origin_field.is_none() && *is_whole)
                        .count()
                        >= field.profile.values.len() =>
                    {
                        &FULL_NAME
                    }
                    Some(detection) if ![&EMBEDDED_DATA, &SUSPECT_TRAIT, &TRAIT].contains(&detection.category) => {
                        detection.category
                    }
                    _ if field.profile.kind == Kind::Text && !repeats.is_empty() && repeats.iter().all(is_findable) => {
                        &EMBEDDED_DATA
                    }
                    _ if field.profile.at_least_percent(90, |value| !value.contains(' ')) => &SUSPECT_CODE,
                    _ => &SUSPECT_TEXT,
                };
                (origin, category)
            }
        };
        let table = &tables[origin.0];
        let is_sure = origin.1.is_none_or(|origin_field| {
            tables[origin.0].fields[origin_field].detection.as_ref().is_none_or(|detection| detection.is_sure)
        });
        let source = origin.1.map_or("first and last names".into(), |origin_field| {
            table.columns[table.fields[origin_field].column].0.clone()
        });
        let evidence = format!("as it repeats values of {} in {}", source, table.name);
        tables[id.0].fields[id.1].detection = Some(Detection { category, evidence, is_sure });
    }
}
