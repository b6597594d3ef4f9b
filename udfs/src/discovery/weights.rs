//! Gives a second opinion on each column, by adding up the weights of its evidence. `udfs/corpus` has the labelled
//! schemas that the weights were fitted to.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::thread;

use super::categories::*;
use super::classify::{Detection, text_category};
use super::content::{could_be_name, is_full_name, is_route};
use super::evidence::{Evidence, SourceEvidence};
use super::follow::rare_words;
use super::names::Role;
use super::profile::{Shape, is_time};
use super::subject::{HeadNoun, TableSubject, head};
use super::table::{Field, TableProfile};
use super::value_signs::is_short_date;
use crate::Kind;
use crate::text::is_among;

/// A score is the logarithm of the odds that a column is personal. From this one on, it is not shown to be harmless.
pub const DOUBTFUL_SCORE: f32 = -2.3;
/// A run's sample differs from the draft's, so a run asks for this much more evidence before it refuses a column.
const CHECK_MARGIN: f32 = 1.0;
/// Fewer values than this give too little evidence to overrule the first verdict.
const MIN_VALUES: usize = 4;
const MIN_TABLES_PER_THREAD: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum DiscoveryPurpose {
    Draft,
    Check,
}

static WEIGHTS: LazyLock<HashMap<&str, f32>> = LazyLock::new(|| {
    let entry =
        |line: &'static str| line.split_once('\t').and_then(|(sign, weight)| Some((sign, weight.parse().ok()?)));
    include_str!("weights.tsv").lines().filter_map(entry).collect()
});

fn score(evidence: &Evidence) -> f32 {
    evidence.0.iter().filter_map(|(sign, strength)| Some(WEIGHTS.get(sign.as_str())? * strength)).sum()
}

/// Flags the columns that the evidence puts in doubt, and clears those that it shows to be harmless.
pub fn revise(tables: &mut [TableProfile], subjects: &[TableSubject], purpose: DiscoveryPurpose) {
    let margin = if purpose == DiscoveryPurpose::Check { CHECK_MARGIN } else { 0.0 };
    let source = SourceEvidence::new(tables, subjects);
    let weighed: Vec<usize> =
        (0..tables.len()).filter(|&index| !tables[index].signals.is_migration_history()).collect();
    let weigh = |indexes: &[usize]| -> Vec<Revision> {
        indexes.iter().flat_map(|&index| revisions(&source, &tables[index], index, margin)).collect()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let revisions: Vec<Revision> = thread::scope(|scope| {
        let shares = weighed.chunks(weighed.len().div_ceil(threads).max(MIN_TABLES_PER_THREAD));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| weigh(share))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|cause| resume_unwind(cause))).collect()
    });
    for Revision { table, field, category } in revisions {
        tables[table].fields[field].detection = category.and_then(super::classify::unsure);
    }
}

/// A field's new verdict. It has no category if the field is harmless.
struct Revision {
    table: usize,
    field: usize,
    category: Option<&'static Category>,
}

fn revisions(source: &SourceEvidence, table: &TableProfile, index: usize, margin: f32) -> Vec<Revision> {
    let is_catalogue = source.may_be_catalogue(index);
    let revision = |(position, evidence): (usize, Evidence)| {
        let field = &table.fields[position];
        let score = score(&evidence) - margin;
        let is_sampled = field.profile.non_empty >= MIN_VALUES || field.profile.kind == Kind::Boolean;
        let category = match &field.detection {
            _ if !is_sampled => return None,
            // The numbers of invoices and other records count up.
            None if field.profile.is_serial() && head(&table.signals.name) != Some(HeadNoun::Person) => return None,
            None if score >= DOUBTFUL_SCORE => {
                suspected_category(field).filter(|category| **category != SUSPECT_TRAIT || !is_catalogue)
            }
            Some(detection) if score < harmless_score(detection) && may_clear(field, detection, is_catalogue) => None,
            _ => return None,
        };
        Some(Revision { table: index, field: position, category })
    };
    source.columns(index).filter_map(revision).collect()
}

/// The score below which the evidence outweighs a first verdict.
fn harmless_score(detection: &Detection) -> f32 {
    DOUBTFUL_SCORE - if detection.is_sure || *detection.category == PHONE { 1.0 } else { 0.0 }
}

/// Odds never outweigh a value that is known to be personal, or data that could hide one. Outside a catalogue, they only
/// outweigh a presumption about numbers and codes.
fn may_clear(field: &Field, detection: &Detection, is_catalogue: bool) -> bool {
    let profile = &field.profile;
    let is_known = profile.fails_screen
        || profile.content.as_ref().is_some_and(|found| found.is_decisive && *found.category != IP)
        || profile.is_text() && profile.at_least_percent(70, is_full_name)
        || *detection.category == FULL_NAME && field.name.denotes_person()
        || [&SECRET, &BINARY, &MARKUP, &OPAQUE, &DOCUMENT, &ENCODED, &EMBEDDED_DATA].contains(&detection.category);
    let could_hide_names = || match profile.is_low_cardinality() && profile.distinct > 1 {
        true => profile.shape == Shape::Prose || profile.any(is_full_name) || profile.most(could_be_name),
        false => profile.is_text() && profile.any(|value| value.contains(' ') || rare_words(value).next().is_some()),
    };
    !is_known && (is_catalogue || !detection.is_sure && !could_hide_names())
}

/// `None` for what masking would only break: times, the countries of addresses, and references to other rows.
fn suspected_category(field: &Field) -> Option<&'static Category> {
    const COUNTRY: &str = "country ctry cntry land pays pais paese";
    const ORIGIN: &str = "birth born origin citizen";
    let profile = &field.profile;
    let has_few_values = profile.is_low_cardinality();
    Some(match profile.shape {
        Shape::Empty | Shape::Time => return None,
        Shape::Number if field.name.role == Some(Role::Id) && !profile.is_text() => return None,
        _ if field.name.words.last().is_some_and(|word| is_among(COUNTRY, word))
            && !field.name.has_any_word(ORIGIN) =>
        {
            return None;
        }
        Shape::Text if profile.all(is_route) || profile.most(is_time) => return None,
        Shape::Date => &SUSPECT_DATE,
        Shape::Flag => &SUSPECT_TRAIT,
        Shape::Number if profile.all(|value| value.len() == 6 && is_short_date(value)) => &SUSPECT_DATE,
        // A shuffle keeps these valid, even if they are undeclared references.
        Shape::Number if has_few_values || profile.kind == Kind::Integer && profile.most(|value| value.len() < 4) => {
            &SUSPECT_TRAIT
        }
        Shape::Number
            if !profile.is_text() && (profile.kind != Kind::Integer || profile.most(|value| value.len() < 7)) =>
        {
            &SUSPECT_AMOUNT
        }
        Shape::Number | Shape::Uuid => &SUSPECT_CODE,
        Shape::Text
            if (has_few_values
                || 2 * profile.distinct <= profile.non_empty && profile.all(|value| value.len() < 20))
                && !profile.any(could_be_name) =>
        {
            &SUSPECT_TRAIT
        }
        _ => text_category(profile),
    })
}
