//! Lists what is known about a column as named signs, such as `word salary` or `table head Thing`, for
//! [`super::weights`] to weigh.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::names::Name;
use super::subject::{HeadNoun, TableSignals, TableSubject, head};
use super::table::{Field, TableProfile};
use super::value_signs::{add_value_signs, form};
use super::vocabulary::*;

/// The strength of a sign that is a word. Words say more than their rarity among the examples suggests.
const WORD_STRENGTH: f32 = 2.0;

/// Each sign's name and strength. A name can hold a word from a cell, so it must not reach a message.
#[derive(Default)]
pub struct Evidence(pub Vec<(String, f32)>);

impl Evidence {
    pub(super) fn add(&mut self, sign: impl Into<String>) {
        self.add_with(sign, 1.0);
    }

    pub(super) fn add_with(&mut self, sign: impl Into<String>, strength: f32) {
        self.0.extend((strength > 0.0).then(|| (sign.into(), strength)));
    }

    pub(super) fn add_if(&mut self, signs: &[(&str, bool)]) {
        signs.iter().filter(|(_, is_seen)| *is_seen).for_each(|(sign, _)| self.add(*sign));
    }

    /// Adds signs that share one strength, so that many of them do not outweigh a few.
    pub(super) fn add_group(&mut self, kind: &str, words: &BTreeSet<String>, strength: f32) {
        let share = strength * WORD_STRENGTH / (words.len() as f32).sqrt();
        words.iter().for_each(|word| self.add_with(format!("{kind} {word}"), share));
    }
}

fn word_lists(name: &Name) -> impl Iterator<Item = &'static str> {
    let lists = [
        ("people", &PEOPLE),
        ("belongings", &BELONGINGS),
        ("health", &HEALTH),
        ("payroll", &PAYROLL),
        ("things", &THINGS),
        ("lists", &LISTS),
        ("ids", &IDS),
        ("numbers", &NUMBERS),
        ("papers", &PAPERS),
        ("codes", &CODES),
        ("flags", &FLAGS),
        ("times", &TIMES),
        ("events", &EVENTS),
        ("amounts", &AMOUNTS),
        ("labels", &LABELS),
    ];
    lists.into_iter().filter(|(_, list)| name.has(list)).map(|(title, _)| title)
}

/// The runs of three and four letters in a name's words. They link abbreviations and compounds to the words in them.
fn letter_runs(name: &Name) -> BTreeSet<String> {
    let mut runs = BTreeSet::new();
    for word in &name.words {
        let letters: Vec<char> = format!("^{word}$").chars().collect();
        runs.extend((3..=4).flat_map(|len| letters.windows(len)).map(String::from_iter));
    }
    runs
}

fn verdict(field: &Field) -> &'static str {
    match &field.detection {
        Some(detection) if detection.is_sure => detection.category.holds,
        Some(_) => "unsure",
        None if field.is_key => "key",
        None => "harmless",
    }
}

fn integer_range(field: &Field) -> Option<(i64, i64)> {
    let numbers = || field.profile.inspected().filter_map(|value| value.parse::<i32>().ok()).map(i64::from);
    (field.profile.kind == crate::Kind::Integer && field.profile.distinct >= 8)
        .then(|| numbers().min().zip(numbers().max()))?
}

/// What is known about all the tables together.
pub struct SourceEvidence<'a> {
    tables: &'a [TableProfile],
    subjects: &'a [TableSubject],
    /// For each table, the tables that it refers to, by a foreign key or by a column with the name of their key.
    parents: Vec<BTreeSet<usize>>,
    children: Vec<usize>,
    most_rows: usize,
    key_ranges: BTreeSet<(i64, i64)>,
}

impl<'a> SourceEvidence<'a> {
    pub fn new(tables: &'a [TableProfile], subjects: &'a [TableSubject]) -> Self {
        let key_of = |(index, table): (usize, &'a TableProfile)| {
            let is_row_key =
                |key: &&Field| key.is_key && table.parents[key.column].is_none() && key.name.words != ["id"];
            Some((&table.fields.first().filter(is_row_key)?.name.words, index))
        };
        let keys: HashMap<&Vec<String>, usize> = tables.iter().enumerate().rev().filter_map(key_of).collect();
        let parents_of = |(index, table): (usize, &TableProfile)| {
            let by_name = table.fields.iter().filter_map(|field| keys.get(&field.name.words));
            by_name.chain(table.parents.iter().flatten()).copied().filter(|parent| *parent != index).collect()
        };
        let parents: Vec<BTreeSet<usize>> = tables.iter().enumerate().map(parents_of).collect();
        let mut children = vec![0; tables.len()];
        parents.iter().flatten().for_each(|&parent| children[parent] += 1);
        let most_rows = tables.iter().map(|table| table.rows).max().unwrap_or(0);
        let keys = tables.iter().flat_map(|table| &table.fields).filter(|field| field.is_key);
        Self { tables, subjects, parents, children, most_rows, key_ranges: keys.filter_map(integer_range).collect() }
    }

    fn is_small(&self, index: usize) -> bool {
        3 * self.tables[index].rows <= self.most_rows.min(150)
    }

    /// Whether a table could list things: nothing ties its rows to people, and other tables give it a reason to exist.
    pub fn may_be_catalogue(&self, index: usize) -> bool {
        let is_personal =
            |signals: &TableSignals| matches!(head(&signals.name), Some(HeadNoun::Person | HeadNoun::PersonalRecord));
        let signals = &self.tables[index].signals;
        let mut parents = self.parents[index].iter().map(|&parent| &self.tables[parent].signals);
        !(is_personal(signals)
            || signals.references_subject
            || parents.any(|parent| is_personal(parent) || parent.has_identities && !parent.is_short))
            && (self.is_small(index)
                || self.children[index] > 0
                || self.subjects[index] == TableSubject::Things && self.tables.len() > 1)
    }

    /// Returns the evidence for each of a table's whole columns that is not a key, with the index of its field.
    pub fn columns(&self, index: usize) -> impl Iterator<Item = (usize, Evidence)> {
        let table = &self.tables[index];
        let table_signs = self.table_signs(index);
        let is_weighed = |field: &Field| field.path.is_none() && !field.is_key;
        let all_words: BTreeSet<String> =
            table.fields.iter().take(40).flat_map(|field| field.name.words.clone()).collect();
        let mut verdicts = BTreeMap::<&str, usize>::new();
        table
            .fields
            .iter()
            .filter(|field| is_weighed(field))
            .for_each(|field| *verdicts.entry(verdict(field)).or_default() += 1);
        let fields = table.fields.iter().enumerate().filter(move |(_, field)| is_weighed(field));
        fields.map(move |(position, field)| {
            let mut evidence = Evidence::default();
            let form = form(&field.profile);
            for (sign, strength) in &table_signs.0 {
                evidence.add_with(sign, *strength);
                // A table of payslips says much about its amounts, and little about its dates.
                evidence.add_with(format!("{sign} / {form}"), 0.6 * strength);
            }
            evidence.add_group(
                "other word",
                &all_words.iter().filter(|word| !field.name.words.contains(word)).cloned().collect(),
                0.8,
            );
            evidence.add_if(&[("has the range of a key", self.has_range_of_key(field))]);
            add_name_signs(&field.name, form, &mut evidence);
            add_verdict_signs(field, form, &mut evidence);
            add_value_signs(&field.profile, table.rows, &mut evidence);
            add_neighbour_signs(table, position, &verdicts, &mut evidence);
            (position, evidence)
        })
    }

    /// Whether the integers span about the same range as a table's key, as those of an undeclared reference do.
    fn has_range_of_key(&self, field: &Field) -> bool {
        integer_range(field).is_some_and(|(min, max)| {
            let spans =
                |&(first, last): &(i64, i64)| first <= min && max <= last && 5 * (max - min) >= 4 * (last - first);
            self.key_ranges.iter().any(spans)
        })
    }

    fn table_signs(&self, index: usize) -> Evidence {
        let table = &self.tables[index];
        let signals = &table.signals;
        let mut evidence = Evidence::default();
        evidence.add(format!("table subject {:?}", self.subjects[index]));
        evidence.add(format!("table head {:?}", head(&signals.name)));
        word_lists(&signals.name).for_each(|list| evidence.add(format!("table list {list}")));
        evidence.add_group("table word", &signals.name.words.iter().cloned().collect(), 0.6);
        evidence.add_group("table letters", &letter_runs(&signals.name), 0.4);
        evidence.add_if(&[
            ("table has identities", signals.has_identities),
            ("table has contacts", signals.has_contacts),
            ("table is a directory", signals.is_directory),
            ("table has companies", signals.has_companies),
            ("table has names of things", signals.has_names_of_things),
            ("table refers to a person", signals.references_person),
            ("table refers to its subject", signals.references_subject),
            ("table is narrow", signals.is_narrow),
            ("table is small", self.is_small(index)),
            ("table has children", self.children[index] > 0),
            ("table has no parent", self.parents[index].is_empty()),
        ]);
        let parents = || self.parents[index].iter().map(|&parent| &self.tables[parent].signals);
        let kinds = parents().map(|parent| format!("{:?} {}", head(&parent.name), parent.has_identities));
        kinds.collect::<BTreeSet<_>>().iter().for_each(|kind| evidence.add(format!("parent {kind}")));
        evidence.add_group("parent word", &parents().flat_map(|parent| parent.name.words.clone()).collect(), 0.4);
        evidence
    }
}

fn add_name_signs(name: &Name, form: &str, evidence: &mut Evidence) {
    name.words.iter().for_each(|word| evidence.add_with(format!("word {word}"), WORD_STRENGTH));
    name.words.last().inspect(|word| evidence.add_with(format!("last word {word}"), 0.7 * WORD_STRENGTH));
    evidence.add_group("letters", &letter_runs(name), 1.5);
    word_lists(name).for_each(|list| evidence.add(format!("list {list}")));
    evidence.add(format!("role {:?}", name.role));
    evidence.add(format!("role {:?} / {form}", name.role));
    let spelling = match name {
        _ if name.is_generic() => "generic",
        _ if name.is_cryptic() => "cryptic",
        _ if name.is_readable() => "readable",
        _ => "unknown",
    };
    evidence.add(format!("name is {spelling}"));
    evidence.add(format!("name is {spelling} / {form}"));
    evidence.add_if(&[("name refers to a person", name.refers_to_person())]);
    if let Some(mention) = name.mentions.first() {
        evidence.add(format!("mentions {}", mention.category.holds));
        evidence.add(format!("mention needs person {}, is head {}", mention.needs_person, mention.is_head));
        evidence.add(format!("mentions {} / {form}", mention.category.holds));
    }
}

fn add_verdict_signs(field: &Field, form: &str, evidence: &mut Evidence) {
    let (category, grounds) = match &field.detection {
        None => ("harmless", "none"),
        Some(detection) if !detection.is_sure => (detection.category.holds, "presumption"),
        Some(detection) if detection.evidence.contains("sampled") => (detection.category.holds, "values"),
        Some(detection) => (detection.category.holds, "name"),
    };
    evidence.add(format!("grounds {grounds}"));
    evidence.add(format!("grounds {grounds} / {form}"));
    evidence.add(format!("verdict {category}"));
    evidence.add(format!("verdict {category} / {grounds}"));
}

/// Personal columns tend to stand together. `verdicts` counts those of the table's columns, this one included.
fn add_neighbour_signs(
    table: &TableProfile,
    position: usize,
    verdicts: &BTreeMap<&str, usize>,
    evidence: &mut Evidence,
) {
    let field = &table.fields[position];
    let others = (verdicts.values().sum::<usize>() - 1).max(1) as f32;
    let mut personal_share = 0.0;
    for (&other, &count) in verdicts {
        let share = (count - usize::from(other == verdict(field))) as f32 / others;
        evidence.add_with(format!("others are {other}"), share.sqrt());
        personal_share += if ["harmless", "unsure"].contains(&other) { 0.0 } else { share };
    }
    evidence.add_with("others are personal", 2.0 * personal_share);
    evidence.add_with(format!("others are personal / {}", form(&field.profile)), 2.0 * personal_share);
    for (side, neighbour) in [("before", position.wrapping_sub(1)), ("after", position + 1)] {
        let neighbour = table.fields.get(neighbour);
        evidence.add(format!("{side} is {}", neighbour.map_or("nothing", verdict)));
        let is_personal = neighbour.is_some_and(|neighbour| neighbour.sensitivity().is_some());
        evidence.add_with(format!("{side} is personal"), f32::from(is_personal));
    }
}
