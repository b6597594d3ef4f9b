//! Splits a table's sample into fields: columns, document paths, and the values of each key of a key-value table.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::concat;

use super::categories::{CITY, Category, EMAIL, FIRST_NAME, FULL_NAME, LAST_NAME, PHONE, STREET, Sensitivity, TRAIT};
use super::classify::{Detection, FieldContext};
use super::content::{is_full_name, is_trait, is_unlisted_name, names_a_thing};
use super::keys::generalise;
use super::names::{Name, Role};
use super::profile::{Profile, Shape};
use super::subject::{TableSignals, TableSubject, Topic};
use super::vocabulary::{CREATORS, KEY_COLUMNS, NAME_COLUMNS, PEOPLE, TITLES, VALUE_COLUMNS};
use super::{ColumnSample, TableSample};
use crate::nested::path::Step;
use crate::nested::syntax::{AcceptedSyntax, Syntax};
use crate::nested::{PathRules, PathValues, document, members};
use crate::person_name::{is_family_name, is_given_name};
use crate::text::{is_among, searchable_text};
use crate::{ColumnSpec, Kind, Rule};

/// How the flow treats a field.
#[derive(Clone, Copy, PartialEq)]
pub enum RuleStatus {
    Unlisted,
    Kept,
    /// The flag is true if the rule is for values that identify a person.
    Masked(bool),
}

pub struct Field {
    pub column: usize,
    /// `None` for a whole column.
    pub path: Option<Vec<Step>>,
    /// Whether the field's values are the object keys at `path`.
    pub is_keys: bool,
    pub name: Name,
    /// The names of the ancestors in the path and of the column, nearest first.
    pub ancestors: Vec<Name>,
    pub column_spec: ColumnSpec,
    pub profile: Profile,
    pub is_key: bool,
    pub rule_status: RuleStatus,
    pub detection: Option<Detection>,
}

/// How a column is split into paths.
#[derive(Clone, Default)]
pub struct Layout {
    /// Whether the values are documents, and not structs or maps.
    pub is_text: bool,
    pub reads_any_syntax: bool,
    pub key_column: Option<usize>,
}

/// The summary of a table's sample that discovery works on.
pub struct TableProfile {
    pub(super) columns: Vec<(String, Option<Layout>)>,
    pub(super) fields: Vec<Field>,
    pub(super) signals: TableSignals,
    pub(super) name: String,
    /// The number of sampled rows.
    pub(super) rows: usize,
    /// The first and last name of each row, joined in both orders.
    pub(super) full_names: Vec<String>,
    /// The keys of the rows whose label names a trait, as "Religion" does in a list of a form's questions.
    pub(super) trait_questions: Vec<String>,
    /// For each column, the index of the table that it references.
    pub(super) parents: Vec<Option<usize>>,
    /// Whether the column names seem to be a first row of data instead of a header.
    pub has_values_as_names: bool,
}

/// Returns 2 if every column name starts with the same two-letter prefix, and otherwise 0. Some legacy systems name
/// columns this way, as in `CMNAME`.
fn shared_prefix(columns: &[ColumnSample]) -> usize {
    let Some(prefix) = columns.first().and_then(|column| column.name.get(..2)).filter(|_| columns.len() >= 4) else {
        return 0;
    };
    let has_prefix = |column: &ColumnSample| {
        let name = &column.name;
        name.starts_with(prefix) && (4..=10).contains(&name.len()) && Name::read(name).words.len() == 1
    };
    let is_shared =
        columns.iter().all(has_prefix) && !columns.iter().all(|column| Name::read(&column.name).is_readable());
    if is_shared && prefix.bytes().all(|byte| byte.is_ascii_alphabetic()) { 2 } else { 0 }
}

/// Returns the length of a prefix such as `rc_` in `recentchanges`, which abbreviates the table's name and would
/// otherwise be read as a term. Returns 0 if the columns share no such prefix.
fn misleading_initials(table: &TableSample) -> usize {
    let Some((initials, _)) = table.columns.first().and_then(|column| column.name.split_once('_')) else { return 0 };
    let mut letters = table.name.chars();
    let abbreviates = initials.len() == 2 && initials.chars().all(|initial| letters.any(|letter| letter == initial));
    let is_shared =
        table.columns.len() >= 4 && table.columns.iter().all(|column| column.name.starts_with(&format!("{initials}_")));
    let mentions = Name::read(initials).mentions;
    let misleads = !mentions.is_empty()
        && mentions.iter().all(|mention| mention.needs_person)
        && Name::read(&table.name).mentions.iter().all(|of_table| of_table.category != mentions[0].category);
    if abbreviates && is_shared && misleads { 3 } else { 0 }
}

/// Returns the length of a prefix that gives the column's type, as `lng` does in `lngLitres`.
fn type_prefix(name: &str) -> usize {
    const TYPES: &str = "str txt mem int lng dbl sng dec cur dtm dte bln byt ysn fld";
    let is_prefixed = |(prefix, rest): (&str, &str)| is_among(TYPES, prefix) && rest.starts_with(char::is_uppercase);
    if name.split_at_checked(3).is_some_and(is_prefixed) { 3 } else { 0 }
}

/// Returns the key column and the value columns, if this is a key-value table.
fn key_value_columns(columns: &[ColumnSample], names: &[Name]) -> Option<(usize, Vec<usize>)> {
    let is_value = |&column: &usize| {
        // Legacy tables put a short prefix before each name, as in `cval`.
        let is_prefixed = |word: &String| {
            (1..=3).any(|at| word.get(at..).is_some_and(|rest| rest == "val" || rest == "value"))
                && !super::is_common_word(word)
        };
        matches!(columns[column].column_spec.kind, Kind::Text | Kind::Json)
            && (names[column].has_any_word(VALUE_COLUMNS) || names[column].words.iter().any(is_prefixed))
    };
    let values: Vec<usize> = (0..columns.len()).filter(is_value).collect();
    let is_key = |column: usize, list: &str| {
        let name = &names[column];
        let kind = columns[column].column_spec.kind;
        let is_text_name = kind == Kind::Text
            && name.words.last().is_some_and(|word| is_among(list, word) || is_among(KEY_COLUMNS[2], word));
        // The first column is the row's id, so it is not the key.
        let is_id = column > 0 && kind == Kind::Integer && name.role == Some(Role::Id) && list != KEY_COLUMNS[2];
        let is_personal = name.mentions.iter().any(|mention| mention.is_head && !mention.needs_person);
        !values.contains(&column)
            && name.has_any_word(list)
            && (is_text_name || is_id)
            && !is_personal
            && !columns[column].values.is_empty()
    };
    let named = KEY_COLUMNS.iter().find_map(|list| (0..columns.len()).find(|&column| is_key(column, list)));
    // In a narrow table, a text key just before the only value column is the key column, whatever its name.
    let is_text_key = |&column: &usize| {
        columns[column].is_key && columns[column].column_spec.kind == Kind::Text && names[column].mentions.is_empty()
    };
    let key = named.or_else(|| {
        values.first()?.checked_sub(1).filter(|_| values.len() == 1 && columns.len() <= 6).filter(is_text_key)
    })?;
    (!values.is_empty()).then_some((key, values))
}

/// A column of numbers or dates in a key-value table cannot be split by key, so it takes the meaning of all the keys
/// that it has values for, such as `salary`.
fn add_mentions_of_keys(field: &mut Field, table: &TableSample, names: &[Name]) {
    let is_key = |(column, name): &(&ColumnSample, &Name)| {
        column.column_spec.kind == Kind::Text
            && name.words.last().is_some_and(|word| KEY_COLUMNS.iter().any(|list| is_among(list, word)))
    };
    let is_typed_value = field.name.has_any_word(VALUE_COLUMNS) && !field.profile.is_text() && !field.is_key;
    let Some((keys, _)) = table.columns.iter().zip(names).find(is_key).filter(|_| is_typed_value) else { return };
    let values = &table.columns[field.column].values;
    let Some(keys) = keys.values.as_string_opt::<i32>().filter(|keys| keys.len() == values.len()) else { return };
    let used: BTreeSet<&str> =
        keys.iter().zip(0..).filter_map(|(key, row)| key.filter(|_| values.is_valid(row))).collect();
    let mentions = used.into_iter().take(200).flat_map(|key| Name::read(key).mentions);
    field.name.mentions.extend(mentions.filter(|mention| mention.is_head));
}

/// Splits a column into paths. Returns the values at each path, the object keys that are data, and the layout.
fn split_column(
    column: &ColumnSample,
    keys: Option<(usize, &ArrayRef)>,
) -> Option<(Vec<PathValues>, Vec<PathValues>, Layout)> {
    let kind = column.column_spec.kind;
    let rule = column.rule.as_ref().filter(|rule| rule.policy().name == "json");
    if column.rule.is_some() && rule.is_none() {
        return None;
    } else if kind == Kind::Nested {
        let mut values = Vec::new();
        let mut keys = Vec::new();
        members::leaves(Vec::new(), &column.column_spec, &column.values, &mut values, &mut keys);
        return Some((values, keys, Layout::default()));
    }
    let texts =
        matches!(kind, Kind::Text | Kind::Json | Kind::Markup).then(|| searchable_text(&column.values).ok())??;
    let may_be_document =
        |text: &str| text.starts_with(['{', '[', '<']) || text.starts_with("---") || text.get(1..2) == Some(":");
    if kind == Kind::Text && rule.is_none() && keys.is_none() && !texts.iter().flatten().any(may_be_document) {
        return None;
    }
    let key_texts = keys.and_then(|(_, keys)| searchable_text(keys).ok()).filter(|keys| keys.len() == texts.len());
    let (mut leaves, syntaxes) = document::leaves(&texts, key_texts.as_ref(), AcceptedSyntax::of(rule, kind));
    let documents = syntaxes.iter().flatten().filter(|syntax| **syntax != Syntax::Plain).count();
    let is_split = match kind {
        _ if rule.is_some() || key_texts.is_some() => true,
        Kind::Text => documents * 5 >= syntaxes.len() && documents > 0,
        Kind::Markup => documents * 2 >= syntaxes.len() && documents > 0,
        _ => true,
    };
    let reads_any_syntax =
        kind == Kind::Text && (key_texts.is_some() || syntaxes.iter().any(|syntax| *syntax != Some(Syntax::Json)));
    let data_keys = is_split.then(|| generalise(&mut leaves, &column.name, syntaxes.len(), key_texts.is_some()))?;
    let keys_of = |(path, keys): (Vec<Step>, Vec<String>)| PathValues {
        path,
        count: keys.len(),
        scalars: Some((ColumnSpec::text(), Arc::new(StringArray::from(keys)))),
    };
    let mut data_keys: Vec<PathValues> = data_keys.into_iter().map(keys_of).collect();
    data_keys.sort_by_cached_key(|keys| crate::nested::path::label(&keys.path));
    Some((
        merged(leaves),
        data_keys,
        Layout { is_text: true, reads_any_syntax, key_column: key_texts.and(keys).map(|(column, _)| column) },
    ))
}

/// Merges the entries that have the same path, in order of first appearance.
fn merged(leaves: Vec<PathValues>) -> Vec<PathValues> {
    let mut group_indexes = HashMap::new();
    let mut groups = Vec::<(Vec<Step>, ColumnSpec, Vec<ArrayRef>)>::new();
    for PathValues { path, scalars, .. } in leaves {
        let Some((column_spec, values)) = scalars else { continue };
        let group = *group_indexes.entry(path.clone()).or_insert(groups.len());
        if group == groups.len() {
            groups.push((path, column_spec, Vec::new()));
        } else if groups[group].1 != column_spec {
            groups[group].1 = ColumnSpec::text();
        }
        groups[group].2.push(values);
    }
    let merge = |(path, column_spec, parts): (_, _, Vec<ArrayRef>)| {
        let values = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()?;
        Some(PathValues { path, count: values.len(), scalars: Some((column_spec, values)) })
    };
    groups.into_iter().filter_map(merge).collect()
}

/// Returns the name of the last named step of a path, and the names of its ancestors, ending with `column`.
pub fn names_of(path: &[Step], column: &str) -> (Name, Vec<Name>) {
    let names = path.iter().rev().filter_map(|step| match step {
        // MongoDB's `$date` names a type, and not what the value means.
        Step::Name(name) | Step::Glob(name) if !name.starts_with('$') || name == "$oid" || name == "$type" => {
            Some(name.as_str())
        }
        Step::AnyName => Some(""),
        _ => None,
    });
    let mut names = names.chain([column]).map(Name::read);
    (names.next().unwrap_or_default(), names.collect())
}

fn rule_status(rule: Option<&Rule>) -> RuleStatus {
    rule.map_or(RuleStatus::Unlisted, |rule| {
        if rule.is_keep() { RuleStatus::Kept } else { RuleStatus::Masked(rule.hides_identifiers()) }
    })
}

impl Field {
    pub fn classify(&self, table: &Name, subject: TableSubject, topic: Topic) -> Option<Detection> {
        let ancestors: Vec<&Name> = self.ancestors.iter().chain([table]).collect();
        FieldContext {
            name: &self.name,
            ancestors: &ancestors,
            profile: &self.profile,
            subject,
            topic,
            is_key: self.is_key,
        }
        .classify()
    }

    pub fn holds(&self, category: &Category) -> bool {
        self.detection.as_ref().is_some_and(|detection| detection.category == category)
    }

    pub fn sensitivity(&self) -> Option<Sensitivity> {
        self.detection.as_ref().filter(|detection| detection.is_sure).map(|detection| detection.category.sensitivity)
    }
}

impl TableProfile {
    /// Whether any column is split into paths.
    pub fn has_paths(&self) -> bool {
        self.fields.iter().any(|field| field.path.is_some())
    }

    /// Keeps about `max_bytes` of each column's values.
    pub fn new(table: &TableSample, max_bytes: usize) -> Self {
        let prefix = shared_prefix(&table.columns).max(misleading_initials(table));
        let has_type_prefixes =
            2 * table.columns.iter().filter(|column| type_prefix(&column.name) > 0).count() > table.columns.len();
        let prefix = |column: &ColumnSample| if has_type_prefixes { type_prefix(&column.name) } else { prefix };
        let names: Vec<Name> = table.columns.iter().map(|column| Name::read(&column.name[prefix(column)..])).collect();
        let key_value = key_value_columns(&table.columns, &names);
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let key = match &column.rule {
                Some(rule) => rule
                    .text("key_column")
                    .and_then(|name| table.columns.iter().position(|key| key.name.eq_ignore_ascii_case(name))),
                None => key_value.as_ref().filter(|(_, values)| values.contains(&index)).map(|(key, _)| *key),
            };
            let field = |path: Option<Vec<Step>>,
                         is_keys,
                         column_spec: ColumnSpec,
                         values: &ArrayRef,
                         rule_status,
                         max_bytes| {
                let (name, ancestors) = names_of(path.as_deref().unwrap_or_default(), &column.name[prefix(column)..]);
                let is_key =
                    path.is_none() && (column.is_key || key_value.as_ref().is_some_and(|(key, _)| *key == index));
                let profile = Profile::new(column_spec.kind, values, max_bytes);
                Field {
                    column: index,
                    path,
                    is_keys,
                    name,
                    ancestors,
                    column_spec,
                    profile,
                    is_key,
                    rule_status,
                    detection: None,
                }
            };
            let Some((values, keys, layout)) = split_column(column, key.map(|key| (key, &table.columns[key].values)))
            else {
                fields.push(field(
                    None,
                    false,
                    column.column_spec.clone(),
                    &column.values,
                    rule_status(column.rule.as_ref()),
                    max_bytes,
                ));
                columns.push((column.name.clone(), None));
                continue;
            };
            let paths = |option| {
                let paths = column.rule.as_ref().and_then(|rule| PathRules::of(rule, option).ok()).unwrap_or_default();
                if column.column_spec.kind == Kind::Nested { paths.through_lists() } else { paths }
            };
            let value_rules = paths("paths");
            let key_rules = paths("keys");
            let max_bytes = 4 * max_bytes / values.len().max(4);
            for (is_keys, PathValues { path, scalars, .. }) in
                values.into_iter().map(|leaf| (false, leaf)).chain(keys.into_iter().map(|leaf| (true, leaf)))
            {
                let covering = value_rules.covering_rule(&path).map(|rule| &value_rules.0[rule].1);
                let rule = match is_keys {
                    true => key_rules
                        .exact_rule(&path)
                        .map(|rule| &key_rules.0[rule].1)
                        .or(covering.filter(|rule| rule.is_keep() || rule.makes_nulls())),
                    false => covering,
                };
                fields.extend(scalars.map(|(column_spec, values)| {
                    field(Some(path), is_keys, column_spec, &values, rule_status(rule), max_bytes)
                }));
            }
            columns.push((column.name.clone(), Some(layout)));
        }
        fields
            .iter_mut()
            .filter(|field| field.path.is_none())
            .for_each(|field| add_mentions_of_keys(field, table, &names));
        let name = Name::read(&table.name);
        // Classify the fields as if the subject were unknown. The results are the evidence for the table's subject.
        for field in fields.iter_mut().filter(|field| !field.is_keys) {
            field.detection = field.classify(&name, TableSubject::Unknown, Topic::default());
        }
        let column_fields = || fields.iter().filter(|field| field.path.is_none());
        // `name` alone is not enough, because a product has a name too.
        let is_named = |field: &&Field| field.name.mentions.iter().any(|mention| !mention.needs_person);
        let has_companies =
            column_fields().any(|field| field.name.role == Some(Role::Label) && field.profile.has_companies());
        let personal = column_fields().filter(|field| field.sensitivity() >= Some(Sensitivity::Always));
        let personal_kinds: HashSet<&str> =
            personal.filter_map(|field| Some(field.detection.as_ref()?.category.holds)).collect();
        let has_many = |categories: &[&Category]| {
            column_fields()
                .any(|field| field.profile.distinct > 40 && categories.iter().any(|category| field.holds(category)))
        };
        // A polymorphic reference, as when `item_type` and `item_id` refer to a `User` in Rails.
        let is_polymorphic = column_fields().any(|field| {
            let Some((last, stem)) = field.name.words.split_last().filter(|(_, stem)| !stem.is_empty()) else {
                return false;
            };
            last == "type"
                && names.iter().any(|name| name.role == Some(Role::Id) && name.words.starts_with(stem))
                && field.profile.any(|value| Name::read(value).words.last().is_some_and(|word| PEOPLE.has(word)))
        });
        let signals = TableSignals {
            has_identities: column_fields().any(|field| {
                field.sensitivity() == Some(Sensitivity::Identity)
                    && !(field.profile.distinct >= 3 && field.profile.at_least_percent(60, names_a_thing))
                    && (is_named(&field)
                        || match super::subject::head(&name) {
                            None => !field.name.has_any_word(TITLES),
                            Some(_) => {
                                field.name.role != Some(Role::Label)
                                    && !field.name.has(&PEOPLE)
                                    && field.profile.distinct >= 30
                            }
                        })
            }) || !has_companies && personal_kinds.len() >= 3,
            has_contacts: fields
                .iter()
                .any(|field| field.sensitivity() >= Some(Sensitivity::Locating) && !field.holds(&CITY)),
            is_short: fields.iter().all(|field| field.profile.non_empty <= 60),
            has_companies,
            has_names_of_things: column_fields().any(|field| {
                field.name.words.last().is_some_and(|word| is_among(NAME_COLUMNS, word))
                    && field.profile.distinct >= 3
                    && field.profile.at_least_percent(60, names_a_thing)
            }),
            is_directory: has_many(&[&EMAIL, &PHONE])
                || has_many(&[&FIRST_NAME, &LAST_NAME])
                || has_many(&[&FULL_NAME]) && has_many(&[&STREET]),
            references_person: is_polymorphic || names.iter().any(Name::refers_to_person),
            references_subject: is_polymorphic
                || names.iter().any(|name| name.refers_to_person() && !name.has_any_word(CREATORS)),
            has_traits: column_fields().any(|field| {
                field.profile.non_empty <= 60 && field.profile.inspected().filter(|value| is_trait(value)).count() >= 2
            }),
            parents: table.columns.iter().filter_map(|column| column.parent).collect(),
            is_narrow: columns.len() <= 6
                && column_fields().count() == columns.len()
                && !column_fields().any(|field| field.profile.is_time() || field.profile.kind == Kind::Bytes),
            name,
        };
        let has_values_as_names = table.is_named_by_first_row && has_values_as_names(&fields, &columns);
        let parents = table.columns.iter().map(|column| column.parent).collect();
        Self {
            full_names: full_names(table, &fields, max_bytes),
            trait_questions: trait_questions(table, &names),
            name: table.name.clone(),
            rows: table.columns.iter().map(|column| column.values.len()).max().unwrap_or(0),
            columns,
            fields,
            signals,
            parents,
            has_values_as_names,
        }
    }
}

fn full_names(table: &TableSample, fields: &[Field], max_bytes: usize) -> Vec<String> {
    let column_of = |category| {
        let holds = |field: &&Field| field.path.is_none() && field.holds(category);
        table.columns[fields.iter().find(holds)?.column].values.as_string_opt::<i32>()
    };
    let rows =
        column_of(&FIRST_NAME).zip(column_of(&LAST_NAME)).into_iter().flat_map(|(first, last)| first.iter().zip(last));
    let names = rows
        .filter_map(|(first, last)| first.zip(last))
        .flat_map(|(first, last)| [format!("{first} {last}"), format!("{last} {first}")]);
    names.take(max_bytes / 32).collect()
}

fn trait_questions(table: &TableSample, names: &[Name]) -> Vec<String> {
    const MAX_QUESTIONS: usize = 1000;
    let texts =
        |column: &ColumnSample| searchable_text(&column.values).ok().filter(|texts| texts.len() <= MAX_QUESTIONS);
    let is_label = |name: &Name| name.role == Some(Role::Label) || name.has_any_word("question prompt text");
    let columns = || table.columns.iter().zip(names);
    let keys: Vec<StringArray> = columns()
        .filter(|(column, _)| column.is_key && column.parent.is_none())
        .filter_map(|(column, _)| texts(column))
        .collect();
    let names_trait = |label: &str| Name::read(label).mentions.iter().any(|mention| *mention.category == TRAIT);
    let mut questions = Vec::new();
    for labels in columns()
        .filter(|(column, name)| is_label(name) && !keys.is_empty() && column.column_spec.kind == Kind::Text)
        .filter_map(|(column, _)| texts(column))
    {
        let mut verdicts = HashMap::new();
        let mut is_wanted = |label| *verdicts.entry(label).or_insert_with(|| names_trait(label));
        for keys in &keys {
            let rows = keys.iter().zip(&labels).filter(|(_, label)| label.is_some_and(&mut is_wanted));
            questions.extend(rows.filter_map(|(key, _)| key.map(String::from)));
        }
    }
    questions
}

/// Whether a column of people's names has a person's name as its header, or several columns are named after people.
fn has_values_as_names(fields: &[Field], columns: &[(String, Option<Layout>)]) -> bool {
    let is_value = |field: &Field| {
        let name = &columns[field.column].0;
        let profile = &field.profile;
        let is_capitalised = |text: &str| {
            text.starts_with(char::is_uppercase) && text.contains(char::is_lowercase) && !text.contains('_')
        };
        let is_name = is_given_name(name) || is_family_name(name) || is_full_name(name) || is_unlisted_name(name);
        let has_names =
            profile.shape == Shape::Text && profile.most(is_capitalised) && !profile.has_only_common_words();
        has_names && is_capitalised(name) && (is_name || field.sensitivity() == Some(Sensitivity::Identity))
    };
    let is_label = |field: &Field| !field.name.mentions.is_empty() || field.name.role.is_some();
    // A rota has a column for each person.
    let is_person =
        |field: &&Field| !is_label(field) && !field.name.is_readable() && is_full_name(&columns[field.column].0);
    fields.iter().filter(is_person).count() > 1
        || fields.iter().any(is_value)
            && !fields.iter().any(is_label)
            && !fields.iter().all(|field| field.name.is_readable())
}
