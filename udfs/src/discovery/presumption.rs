//! In a table about people, every column and path is presumed personal. This module has the exceptions.

use super::categories::*;
use super::classify::{Detection, FieldContext, VERSIONS, is_object_id, text_category, unsure};
use super::content::{could_be_name, is_degrees, is_route, is_trait};
use super::names::Role;
use super::profile::Shape;
use super::vocabulary::{EVENTS, KEY_COLUMNS, PEOPLE, is_common_word};
use crate::Kind;
use crate::person_name::{is_family_name, is_given_name};
use crate::text::is_among;

/// In a row about a person, an amount with one of these words in its name is probably their pay.
const EARNINGS: &str = "rate rat payout satz taux tarief tariffa gross net annual yearly monthly hourly base brutto netto mtl brut annuel mensuel horaire bruto neto \
                        anual mensual lordo annuo mensile";
const MEASURES: &str =
    "kg cm lb lbs wt weight height gewicht groesse lengte poids taille peso altura altezza waga wzrost vikt";
const GRADES: &str = "grade grades mark marks gpa cijfer voto calificacion ocena betyg";
const RATIOS: &str = "rate ratio factor price cost amount share weight score kurs taux tasa cambio koers";
const OUTCOMES: &str = "ok ko nok err error new old done";
const STATUSES: &str = "status sts stat state etat statut estado stato zustand";

impl FieldContext<'_> {
    /// Flags the field unless it is shown to be harmless.
    pub fn by_presumption(&self) -> Option<Detection> {
        let profile = self.profile;
        let role = self.name.role;
        let category = match (profile.kind, profile.shape) {
            (Kind::Bytes, _) => &BINARY,
            (Kind::SearchVector | Kind::Markup, _) => &MARKUP,
            (Kind::Uuid, _) | (_, Shape::Uuid) if self.is_key || role.is_some() || self.name.is_readable() => {
                return None;
            }
            (Kind::Uuid, _) | (_, Shape::Uuid) => &SUSPECT_CODE,
            (_, Shape::Time) => return None,
            _ if (self.is_key || role == Some(Role::Id)) && profile.non_empty > 0 && profile.all(is_object_id) => {
                return None;
            }
            (Kind::Date | Kind::Timestamp, _) | (_, Shape::Date) => {
                self.could_be_birthday().then_some(&SUSPECT_DATE)?
            }
            (_, Shape::Flag) => self.could_be_trait().then_some(&SUSPECT_TRAIT)?,
            (_, Shape::Empty)
                if !profile.is_text()
                    || role.is_some_and(|role| role != Role::Label && role != Role::Number)
                    || self.is_named_harmless() =>
            {
                return None;
            }
            (_, Shape::Empty) => {
                self.category_by_name(false).unwrap_or(if profile.kind == Kind::Text { &SUSPECT_TEXT } else { &OPAQUE })
            }
            (_, Shape::Number) => self.classify_number()?,
            (_, Shape::Text) => self.classify_text()?,
            (_, Shape::Prose | Shape::Document | Shape::Encoded) => text_category(self.profile),
        };
        unsure(category)
    }

    /// Whether the dates could be birth dates. Dates of events are recent, or have a column name that says so.
    fn could_be_birthday(&self) -> bool {
        /// 2003-01-01.
        const RECENT: i64 = 12_053;
        let is_old =
            2 * self.profile.dates().filter(|date| date.day < RECENT).count() > self.profile.inspected().count();
        let days = || self.profile.dates().map(|date| date.day);
        let is_spread = days().max().zip(days().min()).is_none_or(|(last, first)| last - first > 8 * 365);
        !self.name.has(&EVENTS)
            && (is_old
                || self.category_by_name(false).is_some()
                || self.name.is_cryptic() && self.ancestors.len() > 2 && self.topic.has_people_as_rows
                || self.name.role.is_none() && !self.name.is_readable() && self.topic.has_people_as_rows && is_spread)
    }

    /// A flag or a code is harmless unless it concerns someone's health, or describes a person under a cryptic column
    /// name.
    fn could_be_trait(&self) -> bool {
        let is_workflow = self.name.has_any_word(STATUSES) || self.name.has_any_word("type typ unit uom");
        let is_explained = |value: &str| {
            value.len() > 3 && is_common_word(&value.to_lowercase())
                || value.bytes().filter(u8::is_ascii_digit).count() > 3
        };
        let is_described = (self.topic.has_people_as_rows || self.topic.is_payroll || self.topic.is_obscure)
            && (self.name.is_cryptic()
                || self.name.has_unknown_abbreviation()
                    && !self.name.has_any_word(STATUSES)
                    && !matches!(self.name.role, Some(Role::Id | Role::Amount | Role::Label)))
            && self.profile.distinct != 1
            && (self.profile.non_empty == 0 || !self.profile.at_least_percent(50, is_explained))
            && !self.profile.any(|value| is_among(OUTCOMES, value));
        let is_medical = self.topic.is_health
            && !is_workflow
            && !self.is_quantity()
            && !matches!(self.name.role, Some(Role::Id | Role::Time | Role::Number));
        let is_pay_band = self.name.mentions.iter().any(|mention| *mention.category == PAY && !mention.needs_person)
            && self.name.has_any_word("band bracket range grade scale");
        let has_traits = self.has_trait_values() || is_pay_band;
        !self.is_key
            && (is_described
                || has_traits
                || is_medical
                || self.category_by_name(false).is_some_and(|category| *category == TRAIT))
    }

    /// Whether the field is a total or a quantity, and not a score or percentage that describes someone.
    fn is_quantity(&self) -> bool {
        self.name.role == Some(Role::Amount) && !self.name.has_any_word("perc pct percent percentage score")
    }

    fn has_trait_values(&self) -> bool {
        self.profile.inspected().filter(|value| is_trait(value)).count()
            >= (self.profile.inspected().count() / 10).max(2)
    }

    fn classify_number(&self) -> Option<&'static Category> {
        let profile = self.profile;
        let role = self.name.role;
        let digits = |min_digits: usize| {
            profile.at_least_percent(50, |value| {
                value.len() >= min_digits && value.bytes().all(|byte| byte.is_ascii_digit())
            })
        };
        let has_few_values = profile.distinct <= 12 && profile.is_low_cardinality();
        let max_size = if self.name.has_any_word("lb lbs") { 400.0 } else { 220.0 };
        let is_body_measurement = || {
            profile.at_least_percent(95, |value| value.parse().is_ok_and(|size: f64| (35.0..max_size).contains(&size)))
        };
        let is_year = || profile.most(|value| value.parse().is_ok_and(|year: u32| (1900..2015).contains(&year)));
        Some(match role {
            // These keys do not come from a sequence, and are too short to be timestamps or random ids.
            _ if self.is_key && self.topic.has_people_as_rows && digits(9) && !digits(16) && !profile.is_serial() => {
                &SUSPECT_CODE
            }
            _ if self.is_key || self.name.words == ["id"] && self.ancestors.len() == 1 => return None,
            _ if self.name.has_any_word("isbn ean upc gtin") && self.is_named_harmless() => return None,
            Some(Role::Id) if !digits(7) || profile.is_serial() || self.is_named_harmless() => return None,
            Some(Role::Number)
                if !digits(4)
                    || self.is_named_harmless()
                    || profile.kind != Kind::Text && profile.is_serial() && !digits(6) =>
            {
                return None;
            }
            Some(Role::Id | Role::Number) => &SUSPECT_CODE,
            Some(Role::Time) if !self.name.has_any_word(EARNINGS) => return None,
            None if self.name.has(&EVENTS) && profile.most(|value| value.len() == 10 && value.starts_with('1')) => {
                return None;
            }
            _ if let Some(category) = self.category_by_name(false).filter(|_| !has_few_values) => category,
            _ if self.name.has_any_word(MEASURES)
                && (self.topic.is_health
                    || is_body_measurement()
                    || self.topic.has_people_as_rows
                        && profile.most(|value| value.len() < 3 || value.contains('.'))) =>
            {
                &MEASURE
            }
            Some(Role::Amount | Role::Time) | None
                if self.topic.is_payroll && !has_few_values && !profile.all(|value| value.len() <= 2) =>
            {
                &PAY
            }
            _ if self.topic.has_people_as_rows && self.name.has_any_word(EARNINGS) && profile.shape != Shape::Flag => {
                &PAY
            }
            // Amounts do not have five to seven decimal places, but coordinates do.
            _ if !has_few_values
                && !self.name.has_any_word(RATIOS)
                && profile.most(|value| {
                    is_degrees(value) && value.split('.').nth(1).is_some_and(|digits| matches!(digits.len(), 5..=7))
                }) =>
            {
                &COORDINATES
            }
            _ if has_few_values => self.could_be_trait().then_some(&SUSPECT_TRAIT)?,
            _ if self.topic.is_health && !self.is_quantity() => &SUSPECT_AMOUNT,
            _ if self.name.words.last().is_some_and(|word| is_among(GRADES, word)) => &SUSPECT_AMOUNT,
            _ if self.name.has_any_word("score scoring") && self.name.has_unknown_abbreviation() => &SUSPECT_AMOUNT,
            Some(Role::Amount | Role::Flag | Role::Time) => return None,
            Some(Role::Code) if !digits(4) || profile.is_low_cardinality() => return None,
            _ if !self.name.is_readable() && profile.is_serial() && !digits(6) => return None,
            _ if digits(7) || digits(4) && profile.is_text() => &SUSPECT_CODE,
            _ if profile.most(is_degrees) && !self.name.is_readable() => &COORDINATES,
            _ if is_year() && !self.name.has(&EVENTS) => &SUSPECT_DATE,
            _ if self.topic.has_people_as_rows
                && (!self.name.is_readable() || self.name.is_generic() && digits(4))
                && !profile.is_serial() =>
            {
                &SUSPECT_AMOUNT
            }
            _ if self.name.is_cryptic() && !profile.is_serial() => &SUSPECT_AMOUNT,
            _ => return None,
        })
    }

    fn classify_text(&self) -> Option<&'static Category> {
        let profile = self.profile;
        let is_short = profile.all(|value| value.len() <= 60 && value.split(' ').count() <= 5);
        let is_surname =
            |value: &str| value.starts_with(char::is_uppercase) && value.chars().skip(1).all(char::is_lowercase);
        // The dictionary has few words of other languages, so words that repeat often need more evidence to count as
        // names.
        let are_surnames = profile.most(is_surname)
            && !profile.has_only_common_words()
            && (profile.non_empty < 8 * profile.distinct
                || self.name.has(&PEOPLE)
                || self.name.is_cryptic()
                || profile.at_least_percent(25, |value| is_family_name(value) || is_given_name(value)));
        let has_digits = profile.at_least_percent(50, |value| value.bytes().filter(u8::is_ascii_digit).count() >= 6);
        // A few repeating names are not codes, and neither is a single unexplained value.
        let could_be_names = profile.at_least_percent(50, could_be_name) || are_surnames;
        let are_codes =
            is_short && profile.is_low_cardinality() && profile.distinct > 1 && !could_be_names && !has_digits;
        let are_words = is_short
            && profile.has_only_common_words()
            && (profile.is_low_cardinality()
                || profile.all(|value| !value.contains(' ') && (value.len() > 3 || self.name.role.is_some())));
        let names_attributes = self.name.has_any_word(KEY_COLUMNS[0]) || self.name.has_any_word("name field");
        match self.category_by_name(false) {
            _ if self.is_key && (are_codes || are_words || names_attributes) => None,
            _ if self.topic.is_health && self.could_be_trait() || !self.is_key && self.has_trait_values() => {
                Some(if profile.is_low_cardinality() { &SUSPECT_TRAIT } else { text_category(self.profile) })
            }
            _ if profile.distinct == 1 && profile.all(|value| value.len() <= 2) => None,
            _ if self.name.has_any_word(VERSIONS) && is_short && !could_be_names => None,
            _ if profile.all(is_route) || self.labels_an_element() && is_short => None,
            _ if self.is_named_harmless()
                || self.name.role == Some(Role::Time)
                    && is_short
                    && !could_be_names
                    && profile.most(|value| value.len() < 28) =>
            {
                None
            }
            // Sequential numbers, such as contract numbers, are surrogate keys.
            _ if profile.is_serial() && !self.topic.has_people_as_rows && !self.name.has(&PEOPLE) => None,
            // Phrases are descriptions and not codes, however often they repeat.
            _ if are_codes
                && self.name.role.is_none()
                && profile.distinct >= 6
                && profile.at_least_percent(30, |value| value.contains(' ')) =>
            {
                Some(&SUSPECT_TEXT)
            }
            _ if are_codes || are_words => self.could_be_trait().then_some(&SUSPECT_TRAIT),
            Some(category) if *category != TRAIT => Some(category),
            _ => Some(text_category(self.profile)),
        }
    }
}
