//! Finds the data that must not be copied, using the names and a sample of every table in a source.
//!
//! Each table's sample becomes a [`TableProfile`] of fields. [`discover`] then decides which tables are about people,
//! classifies each field with that knowledge, and looks for the values of masked fields in the other fields.

mod categories;
mod content;
mod finder;
mod follow;
mod judge;
mod keys;
mod names;
mod options;
mod presumption;
mod profile;
mod screen;
mod subject;
mod table;
mod vocabulary;

use arrow::array::ArrayRef;
use serde_json::{Value, json};

pub(crate) use finder::{Find, finds};
pub(crate) use keys::generalised;
pub use screen::Screen;
pub use subject::Subject;
pub use table::TableProfile;
pub(crate) use vocabulary::is_common_word;

use crate::nested::path::{Pattern, Step, label};
use crate::{Clearance, Rule, Slot, UnlistedPath};
use categories::{Category, DATA_KEYS, EMAIL, POSTAL_CODE, REGION, REGION_OR_STATUS, Reach, STREET, TRAIT};
use judge::{Case, Suspicion};
use names::Name;
use profile::Profile;
use subject::Topic;
use table::{Field, Ruled};

pub struct TableSample {
    pub name: String,
    pub columns: Vec<ColumnSample>,
    /// Whether the column names come from a first row that could be data instead of a header.
    pub is_named_by_first_row: bool,
}

pub struct ColumnSample {
    pub name: String,
    pub slot: Slot,
    /// The sampled values. Empty if the column was not read.
    pub values: ArrayRef,
    /// Whether the column is part of a primary key or a foreign key.
    pub is_key: bool,
    /// The index, among the samples, of the table that this column references.
    pub parent: Option<usize>,
    /// The column's rule in the flow, if it has one.
    pub rule: Option<Rule>,
}

/// The reason why a column or a path should not be copied unmasked. It never contains a cell value.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The kind of data, such as `email addresses`.
    pub holds: &'static str,
    /// The evidence, such as `by its name`. Empty if the only reason is that nothing shows the data to be harmless.
    pub evidence: String,
    pub is_sure: bool,
    /// Rules that would mask the data, best first. The caller must check whether a rule suits the column.
    pub rules: Vec<Value>,
}

impl std::fmt::Display for Sighting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.evidence.as_str() {
            "" => write!(f, "may hold {}, as nothing shows it to be harmless", self.holds),
            evidence => write!(f, "seems to hold {}, {evidence}", self.holds),
        }
    }
}

/// The result of discovery for one column.
pub enum Verdict {
    /// The column is harmless, or already has a rule.
    Clear,
    Whole(Sighting),
    Parts(DocumentVerdict),
}

impl Verdict {
    pub fn needs_rule(&self) -> bool {
        match self {
            Self::Clear => false,
            Self::Whole(_) => true,
            Self::Parts(parts) => parts.needs_watch || !parts.unlisted.is_empty(),
        }
    }
}

/// The result of discovery for a column that is masked path by path.
pub struct DocumentVerdict {
    /// The `json` rule that parses the column, with no paths yet.
    pub rule: Value,
    /// The paths and keys that need a rule.
    pub unlisted: Vec<UnlistedPath>,
    /// The harmless paths that a rule for one of the `unlisted` paths would also cover.
    pub kept: Vec<String>,
    /// Whether a run should also classify paths that were not in the sample. If so, a draft gives the column a rule
    /// even if no sampled path needs one.
    pub needs_watch: bool,
    pub clearance: Clearance,
}

/// Returns a verdict for each column of each table.
pub fn discover(mut tables: Vec<TableProfile>) -> Vec<Vec<Verdict>> {
    let subjects = subject::subjects(&tables.iter().map(|table| &table.clues).collect::<Vec<_>>());
    let trait_lists: Vec<bool> = (tables.iter().zip(&subjects))
        .map(|(table, subject)| {
            let is_named = table.clues.name.mentions.iter().any(|mention| *mention.category == TRAIT);
            *subject != Subject::People && (is_named || table.clues.has_traits && table.clues.is_narrow)
        })
        .collect();
    let subjects: Vec<Subject> = subjects
        .iter()
        .zip(&trait_lists)
        .map(|(subject, is_list)| if *is_list { Subject::Things } else { *subject })
        .collect();
    let of_columns: Vec<Vec<Subject>> =
        tables.iter_mut().zip(&subjects).map(|(table, subject)| judge_table(table, *subject, &trait_lists)).collect();
    follow::clear_repeats_of_things(&mut tables, &subjects);
    let origins = follow::follow(&mut tables, &subjects);
    let shared = options::Shared::of(&tables);
    let verdicts = |(index, table): (usize, &TableProfile)| {
        let sighting = |place: usize| {
            let found = table.fields[place].suspicion.as_ref().filter(|_| table.fields[place].ruled == Ruled::No)?;
            Some(Sighting { rules: shared.rules(&tables, (index, place), &origins), ..found.sighting() })
        };
        let mut places = (0..table.fields.len()).peekable();
        let of_column = |column: usize| {
            let places = std::iter::from_fn(|| places.next_if(|&place| table.fields[place].column == column));
            let fields: Vec<_> = places.map(|place| (&table.fields[place], sighting(place))).collect();
            verdict(table, column, of_columns[index][column], fields)
        };
        (0..table.columns.len()).map(of_column).collect()
    };
    tables.iter().enumerate().map(verdicts).collect()
}

/// Classifies every field, and returns the subject of each column. A document column can be about people even if its
/// table is not.
fn judge_table(table: &mut TableProfile, subject: Subject, trait_lists: &[bool]) -> Vec<Subject> {
    let mut subjects = vec![subject; table.columns.len()];
    let of_row = table.fields.iter().filter(|field| field.path.is_none() && field.reach() == Some(Reach::Identity));
    let mut identities = vec![if table.clues.has_identities { of_row.count().max(1) } else { 0 }; table.columns.len()];
    for field in table.fields.iter().filter(|field| field.path.is_some() && field.reach() == Some(Reach::Identity)) {
        identities[field.column] += 2;
    }
    for (column, (name, layout)) in table.columns.iter().enumerate() {
        let is_document = layout.as_ref().is_some_and(|layout| layout.key_column.is_none());
        let has_email = || table.fields.iter().any(|field| field.column == column && field.holds(&EMAIL));
        if is_document
            && (identities[column] > 0
                || has_email()
                || subject != Subject::Things && Name::read(name).has(&vocabulary::PEOPLE))
        {
            subjects[column] = Subject::People;
        }
    }
    for field in &mut table.fields {
        let mut topic = Topic::of(&table.clues.name, identities[field.column]);
        topic.has_people_as_rows |= field.owners.first().is_some_and(|owner| owner.has(&vocabulary::PEOPLE));
        let is_of_person = field.path.is_some()
            && field.owners.iter().any(|owner| owner.words.last().is_some_and(|word| vocabulary::PEOPLE.has(word)));
        let subject = if is_of_person && subjects[field.column] == Subject::Unknown {
            Subject::People
        } else {
            subjects[field.column]
        };
        let refers_to_trait =
            field.path.is_none() && table.parents[field.column].is_some_and(|parent| trait_lists[parent]);
        field.suspicion = match refers_to_trait && subject == Subject::People {
            true => {
                Some(Suspicion { category: &TRAIT, evidence: "by the table that it refers to".into(), is_sure: true })
            }
            false if field.is_keys => judge_keys(field, subject),
            false => field.judge(&table.clues.name, subject, topic),
        };
    }
    let is_located = |field: &Field| field.holds(&POSTAL_CODE) || field.holds(&categories::CITY);
    let place = |field: &Field| (field.column, field.path.is_some());
    let located: Vec<_> = table.fields.iter().filter(|field| is_located(field)).map(place).collect();
    // The columns of an address are close together. An `estado` further away in a shipment table is a status.
    let is_beside = |field: &Field| {
        let (column, is_path) = place(field);
        let reach = if is_path { 0 } else { 3 };
        located.iter().any(|other| other.1 == is_path && other.0.abs_diff(column) <= reach)
    };
    for field in table.fields.iter_mut().filter(|field| field.reach().is_none() && !field.is_key) {
        let is_region = field.name.words.last().is_some_and(|word| crate::text::is_among(REGION_OR_STATUS, word))
            && (REGION.admits)(&field.profile)
            && field.profile.most(|value| {
                value.starts_with(char::is_uppercase) && (value.len() <= 3 || !crate::text::is_among(STATUSES, value))
            });
        if is_region && is_beside(field) {
            field.suspicion = Some(Suspicion {
                category: &REGION,
                evidence: "by its name, beside a town or a postal code".into(),
                is_sure: true,
            });
        }
    }
    mark_address_lines(&mut table.fields);
    subjects
}

/// Marks `bill_ln3` as an address line if `bill_ln1` is one, even if it holds only a few towns.
fn mark_address_lines(fields: &mut [Field]) {
    for next in 1..fields.len() {
        let (line, field) = (&fields[next - 1], &fields[next]);
        if line.holds(&STREET)
            && field.suspicion.is_none()
            && field.profile.is_text()
            && field.name.words == line.name.words
        {
            let evidence = "as a further line of an address".into();
            fields[next].suspicion = Some(Suspicion { category: &STREET, evidence, is_sure: true });
        }
    }
}

const STATUSES: &str = "active inactive new open closed pending paid shipped cancelled complete completed activo baja";

fn judge_keys(field: &Field, subject: Subject) -> Option<Suspicion> {
    let profile = &field.profile;
    let evidence = "by its sampled keys".to_owned();
    let category = profile.content.as_ref().map(|found| found.category).filter(|category| **category == EMAIL);
    let is_identifying = subject != Subject::Things && profile.any(keys::is_identifying);
    (profile.has_sign || is_identifying).then(|| Suspicion {
        category: category.unwrap_or(&DATA_KEYS),
        evidence,
        is_sure: true,
    })
}

fn verdict(table: &TableProfile, column: usize, subject: Subject, fields: Vec<(&Field, Option<Sighting>)>) -> Verdict {
    let (name, Some(layout)) = &table.columns[column] else {
        return fields.into_iter().find_map(|(_, sighting)| sighting).map_or(Verdict::Clear, Verdict::Whole);
    };
    let mut rule = json!({"policy": "json"});
    if layout.reads_any_syntax {
        rule["syntax"] = "any".into();
    }
    if let Some(key) = layout.key_column {
        rule["key_column"] = table.columns[key].0.as_str().into();
    }
    let patterns = |is_wanted: &dyn Fn(&Field, bool) -> bool| -> Vec<Pattern> {
        let wanted = fields.iter().filter(|(field, sighting)| is_wanted(field, sighting.is_some()));
        wanted.filter_map(|(field, _)| field.path.as_deref()).map(Pattern::of).collect()
    };
    let harmless = patterns(&|field, _| !field.is_keys && field.suspicion.is_none() && field.ruled == Ruled::No);
    let masked = patterns(&|field, is_sighted| !field.is_keys && is_sighted);
    let kept = harmless.iter().filter(|path| masked.iter().any(|pattern| pattern.fit(&path.steps).is_some()));
    let kept = kept.map(Pattern::to_string).collect();
    let data_keys = patterns(&|field, _| {
        field.is_keys && field.path.as_ref().is_some_and(|path| path.last() == Some(&Step::AnyName))
    });
    let unlisted = fields.into_iter().filter_map(|(field, sighting)| {
        Some(UnlistedPath {
            path: label(field.path.as_ref()?),
            sighting: Some(sighting?),
            slot: field.slot.clone(),
            in_names: field.is_keys,
        })
    });
    let owners = vec![name.clone(), table.name.clone()];
    let clearance =
        Clearance { subject, owners, harmless: harmless.into(), data_keys: data_keys.into(), clears_all: false };
    Verdict::Parts(DocumentVerdict {
        rule,
        unlisted: unlisted.collect(),
        kept,
        needs_watch: subject == Subject::People,
        clearance,
    })
}

/// Classifies a path that was not in the sample and first appears during a run.
pub(crate) fn judge_path(clearance: &Clearance, path: &[Step], slot: &Slot, values: &ArrayRef) -> Option<Sighting> {
    let [column, table] = [0, 1].map(|place| clearance.owners.get(place).map_or("", String::as_str));
    let (name, owners) = table::names_of(path, column);
    let table = Name::read(table);
    let owners: Vec<&Name> = owners.iter().chain([&table]).collect();
    let profile = Profile::new(slot.kind, values, usize::MAX);
    let subject = clearance.subject;
    let topic = Topic::of(&table, 0);
    let mut sighting =
        Case { name: &name, owners: &owners, profile: &profile, subject, topic, is_key: false }.judge()?.sighting();
    // `shuffle` works only on a whole column.
    sighting.rules.retain(|rule| rule != "shuffle" && rule["policy"] != "shuffle");
    Some(sighting)
}

impl Suspicion {
    fn sighting(&self) -> Sighting {
        self.category.sighting(&self.evidence, self.is_sure)
    }
}

impl Category {
    fn rules(&self) -> Vec<Value> {
        self.rules.iter().map(|text| serde_json::from_str(text).unwrap_or_else(|_| Value::from(*text))).collect()
    }

    fn hides_identifiers(&self) -> bool {
        self.rules().first().and_then(|rule| Rule::from_value(rule).ok()).is_some_and(|rule| rule.hides_identifiers())
    }

    fn sighting(&self, evidence: &str, is_sure: bool) -> Sighting {
        Sighting { holds: self.holds, evidence: evidence.into(), is_sure, rules: self.rules() }
    }
}
