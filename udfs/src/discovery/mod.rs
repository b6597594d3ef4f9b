//! Finds the data that must not be copied, using the names and a sample of every table in a source.
//!
//! Each table's sample becomes a [`TableProfile`] of fields. [`discover`] then decides which tables are about people,
//! classifies each field with that knowledge, weighs all the evidence for a second opinion, and looks for the values of
//! masked fields in the other fields.

mod categories;
mod classify;
mod content;
mod evidence;
mod finder;
mod follow;
mod keys;
mod names;
mod options;
mod presumption;
mod profile;
mod screen;
mod subject;
mod table;
mod value_signs;
mod vocabulary;
mod weights;

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use categories::{Category, DATA_KEYS, EMAIL, POSTAL_CODE, REGION, REGION_OR_STATUS, STREET, Sensitivity, TRAIT};
use classify::{Detection, FieldContext};
pub use content::could_identify;
pub use evidence::Evidence;
pub(crate) use finder::{Find, finds};
pub(crate) use keys::generalised;
use names::Name;
use profile::Profile;
pub use screen::ValueScreen;
use serde_json::{Value, json};
pub use subject::TableSubject;
use subject::Topic;
pub use table::TableProfile;
use table::{Field, RuleStatus};
pub(crate) use vocabulary::is_common_word;
pub use weights::{DOUBTFUL_SCORE, DiscoveryPurpose};

use crate::nested::path::{Pattern, Step, label};
use crate::person_name::is_given_name;
use crate::{ColumnSpec, PathContext, Rule, UnlistedPath};

pub struct TableSample {
    pub name: String,
    pub columns: Vec<ColumnSample>,
    /// Whether the column names come from a first row that could be data instead of a header.
    pub is_named_by_first_row: bool,
}

pub struct ColumnSample {
    pub name: String,
    pub column_spec: ColumnSpec,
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
pub struct SensitiveData {
    /// The kind of data, such as `email addresses`.
    pub data_description: &'static str,
    /// The evidence, such as `by its name`. Empty if the only reason is that nothing shows the data to be harmless.
    pub evidence: String,
    pub is_high_confidence: bool,
    /// Rules that would mask the data, best first. The caller must check whether a rule suits the column.
    pub rules: Vec<Value>,
}

impl std::fmt::Display for SensitiveData {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.evidence.as_str() {
            "" => write!(f, "may hold {}, as nothing shows it to be harmless", self.data_description),
            evidence => write!(f, "seems to hold {}, {evidence}", self.data_description),
        }
    }
}

/// The result of discovery for one column.
pub enum ColumnClassification {
    /// The column is harmless, or already has a rule.
    NoRuleNeeded,
    SensitiveColumn(SensitiveData),
    PerPath(DocumentClassification),
}

impl ColumnClassification {
    pub fn needs_rule(&self) -> bool {
        match self {
            Self::NoRuleNeeded => false,
            Self::SensitiveColumn(_) => true,
            Self::PerPath(parts) => parts.checks_new_paths || !parts.unlisted.is_empty(),
        }
    }
}

/// The result of discovery for a column that is masked path by path.
pub struct DocumentClassification {
    /// The `json` rule that parses the column, with no paths yet.
    pub rule: Value,
    /// The paths and keys that need a rule.
    pub unlisted: Vec<UnlistedPath>,
    /// The harmless paths that a rule for one of the `unlisted` paths would also cover.
    pub kept: Vec<String>,
    /// The names of fields that a rule for the keys among the `unlisted` paths would also cover.
    pub kept_keys: BTreeSet<String>,
    /// Whether a run should also classify paths that were not in the sample. If so, a draft gives the column a rule
    /// even if no sampled path needs one.
    pub checks_new_paths: bool,
    pub path_context: PathContext,
}

/// Gives each field its first verdict. Returns the subject of each table, and of each of its columns.
fn classify_tables(tables: &mut [TableProfile]) -> (Vec<TableSubject>, Vec<Vec<TableSubject>>) {
    let subjects = subject::subjects(&tables.iter().map(|table| &table.signals).collect::<Vec<_>>());
    let trait_lists: Vec<bool> = (tables.iter().zip(&subjects))
        .map(|(table, subject)| {
            let is_named_as_trait = table.signals.name.mentions.iter().any(|mention| *mention.category == TRAIT);
            *subject != TableSubject::People
                && (is_named_as_trait || table.signals.has_traits && table.signals.is_narrow)
        })
        .collect();
    let subjects: Vec<TableSubject> = subjects
        .iter()
        .zip(&trait_lists)
        .map(|(subject, is_list)| if *is_list { TableSubject::Things } else { *subject })
        .collect();
    let trait_questions: Vec<Vec<String>> =
        tables.iter_mut().map(|table| std::mem::take(&mut table.trait_questions)).collect();
    let column_subjects: Vec<Vec<TableSubject>> = tables
        .iter_mut()
        .zip(&subjects)
        .map(|(table, subject)| classify_table(table, *subject, &trait_lists, &trait_questions))
        .collect();
    follow::clear_repeats_of_things(tables, &subjects);
    (subjects, column_subjects)
}

/// Returns the evidence that [`discover`] would weigh, with the indexes of its table and column.
pub fn column_evidence(mut tables: Vec<TableProfile>) -> Vec<((usize, usize), Evidence)> {
    let (subjects, _) = classify_tables(&mut tables);
    let source = evidence::SourceEvidence::new(&tables, &subjects);
    let mut all = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        all.extend(source.columns(index).map(|(field, evidence)| ((index, table.fields[field].column), evidence)));
    }
    all
}

/// Returns a verdict for each column of each table.
pub fn discover(mut tables: Vec<TableProfile>, purpose: DiscoveryPurpose) -> Vec<Vec<ColumnClassification>> {
    let (subjects, column_subjects) = classify_tables(&mut tables);
    weights::revise(&mut tables, &subjects, purpose);
    let origins = follow::follow(&mut tables, &subjects);
    let shared = options::SharedOptions::of(&tables);
    let verdicts = |(index, table): (usize, &TableProfile)| {
        let sensitive_data = |field_index: usize| {
            let detection = table.fields[field_index]
                .detection
                .as_ref()
                .filter(|_| table.fields[field_index].rule_status == RuleStatus::Unlisted)?;
            Some(SensitiveData {
                rules: shared.rules(&tables, (index, field_index), &origins),
                ..detection.sensitive_data()
            })
        };
        let mut field_indexes = (0..table.fields.len()).peekable();
        let column_verdict = |column: usize| {
            let field_indexes =
                std::iter::from_fn(|| field_indexes.next_if(|&field_index| table.fields[field_index].column == column));
            let fields: Vec<_> =
                field_indexes.map(|field_index| (&table.fields[field_index], sensitive_data(field_index))).collect();
            verdict(table, column, column_subjects[index][column], fields)
        };
        (0..table.columns.len()).map(column_verdict).collect()
    };
    tables.iter().enumerate().map(verdicts).collect()
}

/// Classifies every field, and returns the subject of each column. A document column can be about people even if its
/// table is not.
fn classify_table(
    table: &mut TableProfile,
    subject: TableSubject,
    trait_lists: &[bool],
    trait_questions: &[Vec<String>],
) -> Vec<TableSubject> {
    let mut subjects = vec![subject; table.columns.len()];
    let identity_columns =
        table.fields.iter().filter(|field| field.path.is_none() && field.sensitivity() == Some(Sensitivity::Identity));
    let mut identities =
        vec![if table.signals.has_identities { identity_columns.count().max(1) } else { 0 }; table.columns.len()];
    for field in
        table.fields.iter().filter(|field| field.path.is_some() && field.sensitivity() == Some(Sensitivity::Identity))
    {
        identities[field.column] += 2;
    }
    for (column, (name, layout)) in table.columns.iter().enumerate() {
        let is_document = layout.as_ref().is_some_and(|layout| layout.key_column.is_none());
        let has_email = || table.fields.iter().any(|field| field.column == column && field.holds(&EMAIL));
        if is_document
            && (identities[column] > 0
                || has_email()
                || subject != TableSubject::Things && Name::read(name).has(&vocabulary::PEOPLE))
        {
            subjects[column] = TableSubject::People;
        }
    }
    let key_column_of = |column: usize| table.columns[column].1.as_ref()?.key_column;
    for field in &mut table.fields {
        let mut topic = Topic::of(&table.signals.name, identities[field.column]);
        topic.has_people_as_rows |= field.ancestors.first().is_some_and(|ancestor| ancestor.has(&vocabulary::PEOPLE));
        let belongs_to_person = field.path.is_some()
            && field
                .ancestors
                .iter()
                .any(|ancestor| ancestor.words.last().is_some_and(|word| vocabulary::PEOPLE.has(word)));
        let subject = if belongs_to_person && subjects[field.column] == TableSubject::Unknown {
            TableSubject::People
        } else {
            subjects[field.column]
        };
        let refers_to_traits =
            subject == TableSubject::People && table.parents[field.column].is_some_and(|parent| trait_lists[parent]);
        let by_parent = |evidence: &str| Detection { category: &TRAIT, evidence: evidence.into(), is_sure: true };
        // In a table of answers, the trait is in the value. The key only says which question was asked.
        let is_question = (0..table.columns.len()).any(|column| key_column_of(column) == Some(field.column));
        let asks_about_trait = |key: usize| {
            table.parents[key].is_some_and(|parent| match field.path.as_deref() {
                _ if trait_lists[parent] => true,
                Some([Step::Name(question), ..]) => trait_questions[parent].contains(question),
                _ => !trait_questions[parent].is_empty(),
            })
        };
        let is_answer = subject == TableSubject::People && key_column_of(field.column).is_some_and(asks_about_trait);
        field.detection = if field.path.is_none() && !is_question && refers_to_traits {
            Some(by_parent("by the table that it refers to"))
        } else if field.is_keys {
            classify_keys(field, subject)
        } else {
            let detection = field.classify(&table.signals.name, subject, topic);
            detection.or_else(|| is_answer.then(|| by_parent("by the questions that its key refers to")))
        };
    }
    let is_location = |field: &Field| field.holds(&POSTAL_CODE) || field.holds(&categories::CITY);
    let position = |field: &Field| (field.column, field.path.is_some());
    let locations: Vec<_> = table.fields.iter().filter(|field| is_location(field)).map(position).collect();
    // The columns of an address are close together. An `estado` further away in a shipment table is a status.
    let is_near_location = |field: &Field| {
        let (column, is_path) = position(field);
        let max_distance = if is_path { 0 } else { 3 };
        locations.iter().any(|location| location.1 == is_path && location.0.abs_diff(column) <= max_distance)
    };
    for field in table.fields.iter_mut().filter(|field| field.sensitivity().is_none() && !field.is_key) {
        let is_region = field.name.words.last().is_some_and(|word| crate::text::is_among(REGION_OR_STATUS, word))
            && (REGION.accepts)(&field.profile)
            && field.profile.most(|value| {
                value.starts_with(char::is_uppercase) && (value.len() <= 3 || !crate::text::is_among(STATUSES, value))
            });
        if is_region && is_near_location(field) {
            field.detection = Some(Detection {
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
        let line = &fields[next - 1];
        let field = &fields[next];
        if line.holds(&STREET)
            && field.detection.is_none()
            && field.profile.is_text()
            && field.name.words == line.name.words
        {
            let evidence = "as a further line of an address".into();
            fields[next].detection = Some(Detection { category: &STREET, evidence, is_sure: true });
        }
    }
}

const STATUSES: &str = "active inactive new open closed pending paid shipped cancelled complete completed activo baja";

fn classify_keys(field: &Field, subject: TableSubject) -> Option<Detection> {
    let profile = &field.profile;
    let evidence = "by its sampled keys".to_owned();
    let category = profile.content.as_ref().map(|found| found.category).filter(|category| **category == EMAIL);
    let is_identifying = subject != TableSubject::Things && profile.any(keys::is_identifying);
    (profile.fails_screen || is_identifying).then(|| Detection {
        category: category.unwrap_or(&DATA_KEYS),
        evidence,
        is_sure: true,
    })
}

/// If the field is in an array of traits, returns the length of the array's path. The whole array must go, because its
/// length shows who has a trait.
fn list_of_traits(field: &Field) -> Option<usize> {
    let path = field.path.as_deref().filter(|_| field.holds(&TRAIT) && !field.is_keys)?;
    let len = path.iter().rposition(|step| *step == Step::AnyIndex)?;
    let names_after = path[len..].iter().filter(|step| **step != Step::AnyIndex).count();
    let is_named_as_trait = |array: &Name| array.category_of_children() == Some(&TRAIT);
    (names_after == 0 || field.ancestors.get(names_after - 1).is_some_and(is_named_as_trait)).then_some(len)
}

fn verdict(
    table: &TableProfile,
    column: usize,
    subject: TableSubject,
    fields: Vec<(&Field, Option<SensitiveData>)>,
) -> ColumnClassification {
    let (name, Some(layout)) = &table.columns[column] else {
        return fields
            .into_iter()
            .find_map(|(_, sensitive_data)| sensitive_data)
            .map_or(ColumnClassification::NoRuleNeeded, ColumnClassification::SensitiveColumn);
    };
    let mut rule = json!({"policy": "json"});
    if layout.reads_any_syntax {
        rule["syntax"] = "any".into();
    }
    if let Some(key) = layout.key_column {
        rule["key_column"] = table.columns[key].0.as_str().into();
    }
    let patterns = |is_wanted: &dyn Fn(&Field, bool) -> bool| -> Vec<Pattern> {
        let wanted = fields.iter().filter(|(field, sensitive_data)| is_wanted(field, sensitive_data.is_some()));
        wanted.filter_map(|(field, _)| field.path.as_deref()).map(Pattern::of).collect()
    };
    let harmless =
        patterns(&|field, _| !field.is_keys && field.detection.is_none() && field.rule_status == RuleStatus::Unlisted);
    let masked = patterns(&|field, is_flagged| !field.is_keys && is_flagged);
    let kept = harmless.iter().filter(|path| masked.iter().any(|pattern| pattern.match_score(&path.steps).is_some()));
    let kept = kept.map(Pattern::to_string).collect();
    let data_keys = patterns(&|field, _| {
        field.is_keys && field.path.as_ref().is_some_and(|path| path.last() == Some(&Step::AnyName))
    });
    let masked_keys = patterns(&|field, is_flagged| field.is_keys && is_flagged);
    let is_field_name = |path: &&[Step]| {
        matches!(path.last(), Some(Step::Name(key)) if Name::read(key).is_readable() && !is_given_name(key) && !keys::is_capitalised_name(key))
            && masked_keys.iter().any(|pattern| pattern.steps.len() == path.len() && pattern.matches_whole(path))
    };
    let paths = fields
        .iter()
        .filter(|_| !masked_keys.is_empty() && layout.is_text)
        .filter_map(|(field, _)| field.path.as_deref());
    let kept_keys =
        paths.flat_map(|path| (1..=path.len()).map(|len| &path[..len])).filter(is_field_name).map(label).collect();
    let mut unlisted: Vec<UnlistedPath> = Vec::new();
    for (field, sensitive_data) in fields.into_iter().filter(|(_, sensitive_data)| sensitive_data.is_some()) {
        let path = field.path.as_deref().unwrap_or_default();
        let path = label(list_of_traits(field).map_or(path, |len| &path[..len]));
        if !unlisted.last().is_some_and(|last| last.path == path && last.is_in_keys == field.is_keys) {
            let column_spec = field.column_spec.clone();
            unlisted.push(UnlistedPath { path, sensitive_data, column_spec, is_in_keys: field.is_keys });
        }
    }
    let ancestors = vec![name.clone(), table.name.clone()];
    let path_context =
        PathContext { subject, ancestors, harmless: harmless.into(), data_keys: data_keys.into(), clears_all: false };
    ColumnClassification::PerPath(DocumentClassification {
        rule,
        unlisted,
        kept,
        kept_keys,
        checks_new_paths: subject == TableSubject::People,
        path_context,
    })
}

/// Classifies a path that was not in the sample and first appears during a run.
pub(crate) fn classify_path(
    path_context: &PathContext,
    path: &[Step],
    column_spec: &ColumnSpec,
    values: &ArrayRef,
) -> Option<SensitiveData> {
    let [column, table] = [0, 1].map(|index| path_context.ancestors.get(index).map_or("", String::as_str));
    let (name, ancestors) = table::names_of(path, column);
    let table = Name::read(table);
    let ancestors: Vec<&Name> = ancestors.iter().chain([&table]).collect();
    let profile = Profile::new(column_spec.kind, values, usize::MAX);
    let subject = path_context.subject;
    let topic = Topic::of(&table, 0);
    let mut sensitive_data =
        FieldContext { name: &name, ancestors: &ancestors, profile: &profile, subject, topic, is_key: false }
            .classify()?
            .sensitive_data();
    // `shuffle` works only on a whole column.
    sensitive_data.rules.retain(|rule| rule != "shuffle" && rule["policy"] != "shuffle");
    Some(sensitive_data)
}

impl Detection {
    fn sensitive_data(&self) -> SensitiveData {
        self.category.sensitive_data(&self.evidence, self.is_sure)
    }
}

impl Category {
    fn rules(&self) -> Vec<Value> {
        self.rules.iter().map(|text| serde_json::from_str(text).unwrap_or_else(|_| Value::from(*text))).collect()
    }

    fn hides_identifiers(&self) -> bool {
        self.rules().first().and_then(|rule| Rule::from_value(rule).ok()).is_some_and(|rule| rule.hides_identifiers())
    }

    fn sensitive_data(&self, evidence: &str, is_sure: bool) -> SensitiveData {
        SensitiveData {
            data_description: self.holds,
            evidence: evidence.into(),
            is_high_confidence: is_sure,
            rules: self.rules(),
        }
    }
}
