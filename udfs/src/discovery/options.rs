//! Chooses the options that make the drafted rules consistent with each other and with the source's data.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use serde_json::{Value, json};
use veilflow_data::{LOCALES, Words};

use super::categories::*;
use super::follow::FieldId;
use super::profile::{Profile, Shape};
use super::table::{Field, TableProfile};
use super::vocabulary::LOCALE_MARKERS;
use crate::nested::path::Step;
use crate::numbering::{COUNTRIES, Country, MAX_PHONE_DIGITS, NumberingPlan};
use crate::policies::phone::{DEFAULT_COUNTRIES, MAX_COUNTRIES, country_code};
use crate::reserved_email::DEFAULT_EMAIL_LENGTH;
use crate::text::is_among;
use crate::written_date::{DateOrder, WrittenDate};
use crate::{Kind, Rule, digits};

/// The options that all the rules of a source share, so that a value is masked the same way in every table.
pub struct SharedOptions {
    locale: &'static str,
    countries: Vec<&'static str>,
    email_length: Option<usize>,
}

impl SharedOptions {
    pub fn of(tables: &[TableProfile]) -> Self {
        let fields: Vec<&Field> =
            tables.iter().flat_map(|table| &table.fields).filter(|field| field.detection.is_some()).collect();
        let widths = fields.iter().filter(|field| field.holds(&EMAIL)).filter_map(|field| field.column_spec.max_chars);
        let locale = locale(&fields);
        // Columns too narrow for unique email addresses are ignored, so that the other columns keep unique ones.
        Self {
            countries: countries(&fields, locale),
            locale,
            email_length: widths.filter(|width| (27..DEFAULT_EMAIL_LENGTH).contains(width)).min(),
        }
    }

    /// Returns the rules for a field's category, with their options. `origins` maps each copy to the field it repeats.
    pub fn rules(&self, tables: &[TableProfile], id: FieldId, origins: &HashMap<FieldId, FieldId>) -> Vec<Value> {
        let table = &tables[id.0];
        let field = &tables[id.0].fields[id.1];
        let Some(category) = field.detection.as_ref().map(|detection| detection.category) else { return Vec::new() };
        // The members of an object relate to each other as columns do. The rows of a key-value table cannot.
        let is_member = |path: &[Step]| {
            let layout = table.columns[field.column].1.as_ref();
            layout.is_some_and(|layout| layout.is_text && path.len() > usize::from(layout.key_column.is_some()))
        };
        let is_beside = |other: &&Field| match (&field.path, &other.path) {
            (None, None) => true,
            (Some(path), Some(other_path)) => {
                other.column == field.column
                    && !other.is_keys
                    && is_member(path)
                    && matches!(other_path.split_last(), Some((Step::Name(_), parent)) if *parent == path[..path.len() - 1])
            }
            _ => false,
        };
        let columns = || table.fields.iter().filter(is_beside);
        let name = |other: &Field| match other.path.as_deref() {
            Some([.., Step::Name(name)]) => Value::from(name.as_str()),
            _ => Value::from(table.columns[other.column].0.as_str()),
        };
        // A table can have a billing and a shipping address, each with its town, so prefer the column with the most
        // similar name.
        let sibling = |wanted: &Category| {
            let shared = |other: &Field| other.name.words.iter().filter(|word| field.name.words.contains(word)).count();
            let siblings = columns().filter(|other| {
                other.holds(wanted)
                    && !std::ptr::eq(*other, field)
                    && !other.name.has_any_word("birth born geburtsort geboorteplaats birthplace")
            });
            siblings
                .max_by_key(|other| (shared(other), std::cmp::Reverse(other.column.abs_diff(field.column))))
                .map(name)
        };
        let is_number = matches!(field.column_spec.kind, Kind::Integer | Kind::Decimal | Kind::Float);
        let origin = origins.get(&id).map_or(field, |&(table, field)| &tables[table].fields[field]);
        let mut rules = category.rules();
        rules.retain(|rule| {
            !(is_number && rule == "hash" || field.path.is_some() && (rule == "shuffle" || rule["policy"] == "shuffle"))
        });
        // A shuffle hides nothing about a few people who all have the same trait.
        if *category == TRAIT
            && field.path.is_none()
            && table.rows < 20
            && field.profile.distinct == 1
            && field.profile.non_empty == table.rows
        {
            rules = vec!["set_null".into()];
        }
        if field.profile.shape == Shape::Uuid && category.hides_identifiers() {
            rules.insert(0, "uuid".into());
        }
        // Scrambling the digits of a date would give an impossible one.
        let is_scrambled = rules.first().is_some_and(|rule| rule == "format_preserving");
        let is_identifier = *category == IDENTIFIER && field.profile.shape != Shape::Date;
        if is_scrambled && has_dates(&field.profile) && !is_number && !is_identifier {
            rules.splice(0..0, BIRTH_DATE.rules());
        }
        rules.push("format_preserving".into());
        // A multidimensional array cannot be masked element by element.
        if field.column_spec.kind == Kind::Other
            && field.profile.any(|value| value.starts_with("{{") || value.contains("]={"))
        {
            rules = vec!["set_null".into(), json!({"policy": "constant", "value": "{}"})];
        }
        let with_options = |rule: Value| {
            let mut rule = Rule::from_value(&rule).ok()?;
            let options = match rule.policy().name {
                "place" if *category == POSTAL_CODE => vec![("by", sibling(&CITY).or_else(|| sibling(&REGION)))],
                "place" if *category == REGION => vec![("by", sibling(&CITY))],
                "full_name" if field.path.is_none() => {
                    vec![("first_name", sibling(&FIRST_NAME)), ("last_name", sibling(&LAST_NAME))]
                }
                // An application may look up its placeholder users by name, so those names are kept.
                "first_name" | "last_name" => {
                    let is_present =
                        |word: &&str| field.profile.values.iter().any(|value| value.eq_ignore_ascii_case(word));
                    let placeholders: Vec<&str> =
                        ["Anonymous", "Deleted", "System", "Unknown"].into_iter().filter(is_present).collect();
                    vec![("except", (!placeholders.is_empty()).then(|| json!(placeholders)))]
                }
                "email" => vec![("length", self.email_length.map(Value::from))],
                "date_shift" => {
                    let mut shifted_columns = columns().filter(|other| {
                        other.detection.as_ref().is_some_and(|detection| detection.category.rules == category.rules)
                    });
                    let first = shifted_columns.next().filter(|_| shifted_columns.next().is_some());
                    vec![
                        ("by", first.map(name).filter(|_| rule.flag("unique").is_none() && field.path.is_none())),
                        ("order", is_month_first(field).then(|| "mdy".into())),
                    ]
                }
                // Numbers of the same length share a permutation. Without a scope, knowing one column would decode the
                // others.
                "format_preserving" if is_number => {
                    let is_specific_category = ![&IDENTIFIER, &SUSPECT_CODE].contains(&category);
                    let kind = category.terms.split([' ', '*']).next().filter(|_| is_specific_category);
                    vec![("scope", Some(kind.map_or_else(|| origin.name.words.join("_"), String::from).into()))]
                }
                _ => Vec::new(),
            };
            let locale = (self.locale != LOCALES[0]).then(|| self.locale.into());
            let countries = (!self.countries.is_empty()).then(|| json!(self.countries));
            for (option, value) in options.into_iter().chain([("locale", locale), ("countries", countries)]) {
                // The error is ignored, because a policy that lacks an option does not need it.
                let _ = value.map(|value| rule.set(option, value));
            }
            let value = rule.to_value();
            Some(if value.as_object()?.len() == 1 { rule.policy().name.into() } else { value })
        };
        rules.into_iter().filter_map(with_options).collect()
    }
}

/// Whether some or all of the values are dates. `date_shift` scrambles the others, unless it can take them for dates, as
/// it can some plain numbers.
fn has_dates(profile: &Profile) -> bool {
    let dates = || profile.inspected().filter(|value| WrittenDate::parse(value, DateOrder::DayFirst).is_some());
    profile.shape == Shape::Date
        || dates().next().is_some() && dates().all(|date| date.matches(['-', '/', '.']).count() > 1)
}

fn is_month_first(field: &Field) -> bool {
    let has_large = |part: usize| {
        let is_large = |value: &str| {
            value
                .split(['/', '-', '.'])
                .nth(part)
                .is_some_and(|digits| digits.len() <= 2 && digits.parse().is_ok_and(|number: u32| number > 12))
        };
        field
            .profile
            .inspected()
            .filter(|value| {
                value.find(['/', '-', '.']).is_some_and(|at| at <= 2)
                    && is_large(value)
                    && WrittenDate::parse(value, DateOrder::DayFirst).is_some()
            })
            .count()
    };
    has_large(1) > has_large(0)
}

/// Chooses the locale whose word lists contain most of the names and towns, or whose language the column names use.
fn locale(fields: &[&Field]) -> &'static str {
    type Lists = [HashSet<&'static str>; 4];
    fn lists(words: &Words) -> Lists {
        words.texts.map(|text| text.lines().collect())
    }
    static LISTS: LazyLock<[Lists; 3]> =
        LazyLock::new(|| [&veilflow_data::FIRST_NAME, &veilflow_data::LAST_NAME, &veilflow_data::CITY].map(lists));
    // The default locale has a head start, so that a few names are not enough to switch to another.
    let mut scores = [0.2, 0.0, 0.0, 0.0];
    for field in fields {
        let kinds = [(&FIRST_NAME, 0), (&LAST_NAME, 1), (&FULL_NAME, 1), (&CITY, 2)];
        let Some((category, list)) = kinds.into_iter().find(|(category, _)| field.holds(category)) else { continue };
        for (locale, score) in scores.iter_mut().enumerate() {
            let word = |value: &'_ str| {
                if *category == FULL_NAME {
                    value.rsplit(' ').next().unwrap_or(value).to_owned()
                } else {
                    value.to_owned()
                }
            };
            let known =
                field.profile.inspected().filter(|value| LISTS[list][locale].contains(word(value).as_str())).count();
            let is_marked =
                LOCALE_MARKERS.iter().any(|(name, marks)| *name == LOCALES[locale] && field.name.has_any_word(marks));
            // Every list has some names from other languages.
            let is_fluent = locale == 0 || 3 * known >= field.profile.inspected().count();
            let share = known as f64 / field.profile.inspected().count().max(20) as f64;
            *score += if is_fluent { share } else { 0.0 } + if is_marked { 0.5 } else { 0.0 };
        }
    }
    LOCALES[(0..4).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0)]
}

/// Infers the countries of the phone numbers that have no country code. Empty if the default countries are enough.
///
/// Digits alone rarely tell countries apart, and a masked number stays valid in each listed country that it was valid
/// in. So every likely country that accepts many numbers is listed, and others only for the numbers that remain.
fn countries(fields: &[&Field], locale: &str) -> Vec<&'static str> {
    /// The countries of the languages that discovery reads.
    const LIKELY: &str = "US GB DE FR ES IT NL IE AU AT CH BE PT PL";
    static PLANS: LazyLock<Vec<NumberingPlan>> =
        LazyLock::new(|| COUNTRIES.iter().map(|country| NumberingPlan::national(&[country])).collect());
    let phones = || fields.iter().filter(|field| field.holds(&PHONE)).map(|field| field.profile.inspected());
    let codes: HashSet<usize> = phones().flatten().filter_map(|value| Some(country_code(value)?.number)).collect();
    let is_seen = |country: &Country| {
        country.code.parse().is_ok_and(|code| codes.contains(&code))
            || country.main_region().eq_ignore_ascii_case(locale)
    };
    let is_likely = |index: &usize| is_seen(&COUNTRIES[*index]) || is_among(LIKELY, COUNTRIES[*index].main_region());
    let regions = || (0..COUNTRIES.len()).filter(|&country| COUNTRIES[country].main_region().len() == 2);
    let mut chosen = BTreeSet::new();
    for values in phones() {
        let national = values.filter(|value| country_code(value).is_none());
        let numbers = national.filter_map(|value| digits::parse(value.split(char::is_alphabetic).next()?));
        let mut numbers: Vec<(usize, u64)> = numbers.map(|(len, number)| (len as usize, number)).collect();
        numbers.retain(|(len, _)| (7..=MAX_PHONE_DIGITS).contains(len));
        let is_valid = |country: usize, &(len, number): &(usize, u64)| PLANS[country].place(len, number).is_valid;
        let count = |country: usize, numbers: &[_]| numbers.iter().filter(|number| is_valid(country, number)).count();
        let min_matches = (numbers.len() / 40).max(2).min(numbers.len().max(1));
        let likely: Vec<_> = regions().filter(is_likely).map(|country| (country, count(country, &numbers))).collect();
        let most = likely.iter().map(|(_, count)| *count).max().unwrap_or(0);
        for (country, count) in likely {
            let is_expected =
                is_seen(&COUNTRIES[country]) || DEFAULT_COUNTRIES.contains(&COUNTRIES[country].main_region());
            chosen.extend(
                (count > 0 && is_expected || count >= min_matches && 10 * count >= 9 * most).then_some(country),
            );
        }
        loop {
            numbers.retain(|number| !chosen.iter().any(|&country| is_valid(country, number)));
            let fits = regions().map(|country| (count(country, &numbers), is_likely(&country), country));
            let Some((.., best)) = fits.max().filter(|(count, ..)| *count >= min_matches) else { break };
            chosen.insert(best);
        }
    }
    let mut chosen = Vec::from_iter(chosen);
    chosen.sort_by_key(|country| (!is_seen(&COUNTRIES[*country]), !is_likely(country)));
    let chosen: Vec<&str> =
        chosen.iter().map(|&country| COUNTRIES[country].main_region()).take(MAX_COUNTRIES).collect();
    if chosen.iter().all(|region| DEFAULT_COUNTRIES.contains(region)) { Vec::new() } else { chosen }
}
