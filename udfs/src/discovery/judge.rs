//! Decides whether one column or path may be copied. Where its table is about people, that takes evidence.

use super::categories::*;
use super::content::{could_be_name, is_degrees, is_full_name, is_phone, is_street, is_trait};
use super::names::{Mention, Name, Role};
use super::profile::{Profile, Shape};
use super::vocabulary::{CODES, EVENTS, IDS, LISTS, NUMBERS, PAPERS, PEOPLE, THINGS, TITLES, is_common_word};
use super::{Subject, Topic};
use crate::Kind;
use crate::person_name::{is_family_name, is_given_name};
use crate::text::is_among;

/// Beside a person, such an amount is likely what they earn.
const EARNINGS: &str = "rate rat payout satz taux tarief tariffa gross net annual yearly monthly hourly base brutto netto mtl brut annuel mensuel horaire bruto neto \
                        anual mensual lordo annuo mensile";
const MEASURES: &str = "kg cm weight height gewicht groesse lengte poids taille peso altura altezza waga wzrost vikt";
const OUTCOMES: &str = "ok ko nok err error new old done";
const STATUSES: &str = "status sts stat state etat statut estado stato zustand";
const VERSIONS: &str = "version ver build release";

/// Why something is to be masked.
#[derive(Clone)]
pub struct Suspicion {
    pub category: &'static Category,
    pub evidence: String,
    pub is_sure: bool,
}

fn sure(category: &'static Category, evidence: &str) -> Option<Suspicion> {
    Some(Suspicion { category, evidence: evidence.into(), is_sure: true })
}

/// MongoDB's surrogate key.
fn is_object_id(value: &str) -> bool {
    value.len() == 24 && value.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn unsure(category: &'static Category) -> Option<Suspicion> {
    Some(Suspicion { category, evidence: String::new(), is_sure: false })
}

/// A column or a path, with all that is known of it.
pub struct Case<'a> {
    pub name: &'a Name,
    /// The names of what it is a part of, nearest first. The last is the table's.
    pub owners: &'a [&'a Name],
    pub profile: &'a Profile,
    pub subject: Subject,
    pub topic: Topic,
    /// Whether it is in a primary or a foreign key, or names the values of a table of keys and values.
    pub is_key: bool,
}

impl Case<'_> {
    pub fn judge(&self) -> Option<Suspicion> {
        if self.profile.kind == Kind::Text
            && self.profile.shape == Shape::Text
            && self.profile.all(|value| !value.contains(char::is_alphanumeric))
        {
            return None;
        }
        let suspicion = self.by_evidence().or_else(|| match self.subject {
            // A setting has one value, which is too few to tell a column by.
            Subject::Things if self.owners.len() > 1 && self.profile.distinct == 1 => self.of_setting(),
            Subject::Things => None,
            Subject::Unknown => self.by_form(),
            Subject::People => self.by_default(),
        });
        match suspicion {
            // Such a rule would leave the address in some row.
            Some(found) if self.profile.has_sign && [&TRAIT, &OPEN_TRAIT].contains(&found.category) => {
                sure(&PROSE, "by a sampled value")
            }
            Some(found)
                if found.category.rules == BIRTH_DATE.rules
                    && self.profile.filled > 0
                    && self.profile.all(|value| value.len() <= 2) =>
            {
                Some(Suspicion { category: &DATE_PART, ..found })
            }
            // A shuffle keeps every value, so it is for those that many rows share.
            Some(found) if [&TRAIT, &OPEN_TRAIT].contains(&found.category) && !self.is_shared() => {
                Some(Suspicion { category: self.open_text(), ..found })
            }
            None if self.profile.has_sign => match self.subject == Subject::People && !self.is_key {
                true => sure(self.open_text(), "by a sampled value"),
                false => sure(&MENTIONS, "by a sampled value"),
            },
            None if self.has_stray_person() => unsure(if self.profile.all(is_phone) { &PHONE } else { &OPEN_TEXT }),
            other => other,
        }
    }

    /// Whether a person, a street or a phone stands in a longer value: in one where the table is about people, and
    /// elsewhere in most.
    fn has_stray_person(&self) -> bool {
        let has_contact = |value: &str| {
            let parts = || value.split([',', ';']).map(str::trim);
            let has_phone = |part: &str| {
                part.find(|c: char| c.is_ascii_digit() || c == '+').is_some_and(|at| is_phone(&part[at..]))
            };
            value.split(' ').count() > 2 && parts().any(has_phone)
        };
        let is_stray = |value: &str| {
            let words: Vec<&str> = value.split([' ', '_', '.']).collect();
            let has_owner = words.iter().filter_map(|word| word.strip_suffix("'s")).any(is_given_name);
            has_owner
                || has_contact(value)
                || words.len() > 2 && (is_street(value) || words.windows(2).any(|pair| is_full_name(&pair.join(" "))))
        };
        matches!(self.profile.shape, Shape::Text | Shape::Prose)
            && !self.is_key
            && if self.subject == Subject::People {
                self.profile.any(is_stray)
            } else {
                self.profile.share(50, has_contact)
            }
    }

    fn is_shared(&self) -> bool {
        let profile = self.profile;
        profile.shape != Shape::Text
            || !profile.any(is_full_name) && (profile.repeats() || profile.most(|value| !value.contains(' ')))
    }

    /// Whether a category is personal in this table.
    fn counts(&self, category: &Category) -> bool {
        self.subject != Subject::Things || category.reach >= Reach::Anywhere || self.name.has(&PEOPLE)
    }

    fn named(&self, is_head: bool) -> Option<&'static Category> {
        let is_of_person = |mention: &Mention| {
            // `name` is a person's in a table of them, and not in all that belongs to them.
            let is_name = mention.category.reach == Reach::Identity;
            !mention.needs_person || self.subject == Subject::People && (!is_name || self.topic.has_people_as_rows)
        };
        let profile = self.profile;
        if self.is_key
            && profile.distinct == profile.filled
            && profile.is_serial()
            && profile.all(|value| value.len() < 5)
        {
            return None;
        }
        let mut mentions =
            self.name.mentions.iter().filter(|mention| mention.is_head == is_head && is_of_person(mention));
        mentions
            .find(|mention| self.counts(mention.category) && (mention.category.admits)(self.profile))
            .map(|mention| mention.category)
    }

    /// The category of the nearest parent that has one, as `ssn` has for `ssn.old`.
    fn inherited(&self) -> Option<&'static Category> {
        let is_technical =
            matches!(self.name.role, Some(Role::Id | Role::Flag | Role::Time | Role::Code)) && !self.name.is_generic();
        let (table, parents) = self.owners.split_last()?;
        let of_parents = parents.iter().filter(|_| !is_technical).find_map(|parent| parent.category_of_parts());
        let of_table = || {
            table
                .category_of_parts()
                .filter(|_| self.subject == Subject::People && parents.is_empty() && self.name.is_generic())
        };
        of_parents
            .or_else(of_table)
            .filter(|category| !self.is_key && self.counts(category) && (category.admits)(self.profile))
    }

    fn by_evidence(&self) -> Option<Suspicion> {
        let (profile, named) = (self.profile, self.named(true));
        let by_type = match profile.kind {
            Kind::IpAddress => Some(&IP),
            Kind::MacAddress => Some(&MAC),
            Kind::Geometry => Some(&COORDINATES),
            _ => None,
        };
        if let Some(category) = by_type.filter(|category| self.counts(category)) {
            return sure(category, "by its type");
        }
        // As in Django's `authtoken_token`, where the secret is the row's key.
        let is_table_of_secrets = self
            .owners
            .iter()
            .any(|owner| owner.category_of_parts() == Some(&SECRET) || owner.has_among("session sessions"));
        let is_random = |value: &str| value.len() >= 20 && !value.contains(' ') && !is_object_id(value);
        if is_table_of_secrets
            && self.name.has_among("key id value hash")
            && self.name.words.len() == 1
            && profile.shape == Shape::Text
            && profile.filled > 0
            && profile.all(is_random)
        {
            return sure(&SECRET, "by the name of its table");
        }
        let is_version = |category: &Category| *category == IP && self.name.has_among(VERSIONS);
        let content =
            profile.content.as_ref().filter(|found| self.counts(found.category) && !is_version(found.category));
        let by_content = |is_wanted: &dyn Fn(&&super::content::Found) -> bool| {
            content.filter(is_wanted).and_then(|found| sure(found.category, &found.evidence))
        };
        let is_label_of_thing = self.name.role == Some(Role::Label) && self.subject == Subject::Things
            || self.name.has_among(TITLES) && self.subject != Subject::People;
        by_content(&|found| found.is_decisive || Some(found.category) == named)
            .or_else(|| sure(named?, "by its name"))
            .or_else(|| sure(self.inherited()?, "by the name of what it is a part of"))
            .or_else(|| {
                by_content(&|found| match found.category {
                    names if *names == FIRST_NAME || *names == LAST_NAME => {
                        self.subject != Subject::Things && !self.is_named_harmless()
                    }
                    names if *names == FULL_NAME => !is_label_of_thing && !self.is_named_harmless(),
                    tokens if *tokens == SECRET => !self.name.has(&PAPERS) && self.name.role != Some(Role::Id),
                    traits if *traits == TRAIT => self.subject == Subject::People,
                    _ => true,
                })
            })
    }

    /// Whether its name is that of a code, or of a thing's label or number, and its values bear that out.
    fn is_named_harmless(&self) -> bool {
        /// Spare columns are named so, and hold anything.
        const VAGUE: &str = "field attribute subject file document doc documento line part";
        let (name, profile) = (self.name, self.profile);
        let is_part_of_number = |word: &String| [&PAPERS, &NUMBERS, &IDS, &CODES].iter().any(|list| list.is_in(word));
        let is_of_paper = match (name.words.len(), name.role) {
            (1, Some(Role::Id | Role::Number)) if self.owners.first().is_some_and(|owner| owner.has(&PAPERS)) => true,
            _ if !self.topic.has_people_as_rows => name.has(&PAPERS),
            // A person's papers are not numbered by us.
            _ => {
                name.has(&PAPERS)
                    && name.words.iter().all(is_part_of_number)
                    && (profile.repeats() || profile.start_alike())
            }
        };
        // Not `room_occupied_by`.
        let is_head = name.role.is_some() || name.words.last().is_some_and(|word| THINGS.is_in(word));
        let is_of_thing = name.has(&THINGS)
            && is_head
            && !name.has_among("by")
            && (profile.repeats() || !self.topic.has_people_as_rows)
            || is_of_paper && profile.most(|value| !value.contains(' '));
        let is_code = name.role == Some(Role::Code) || name.has(&LISTS) && !name.has(&PEOPLE);
        profile.has_companies()
            || is_of_thing && !name.has(&PEOPLE) && !name.has_among(VAGUE)
            || is_code && profile.repeats() && (!name.has_among(VAGUE) || profile.is_closed())
    }

    fn open_text(&self) -> &'static Category {
        match self.profile.shape {
            Shape::Document => &DOCUMENT,
            Shape::Encoded => &ENCODED,
            Shape::Prose => &PROSE,
            _ if self.profile.kind == Kind::Other => &OPAQUE,
            _ if self.profile.share(60, could_be_name) => &FULL_NAME,
            _ if self.profile.most(|value| value.starts_with("http")) => &URL,
            _ if self.profile.share(90, |value| !value.contains(' ')) => &OPEN_CODE,
            _ => &OPEN_TEXT,
        }
    }

    fn of_setting(&self) -> Option<Suspicion> {
        let name = self.profile.all(is_full_name).then_some(&FULL_NAME);
        unsure(name.or(self.profile.all(is_phone).then_some(&PHONE))?)
    }

    /// In a table that is not known to be about people: what could hide anything, or looks like a name.
    fn by_form(&self) -> Option<Suspicion> {
        let profile = self.profile;
        match (profile.kind, profile.shape) {
            (Kind::Bytes, _) => unsure(&BINARY),
            (Kind::SearchVector | Kind::Markup, _) => unsure(&MARKUP),
            (_, Shape::Prose | Shape::Encoded | Shape::Document) => unsure(self.open_text()),
            (_, Shape::Text) if profile.share(60, could_be_name) && !self.is_named_harmless() => unsure(&FULL_NAME),
            // A name that only mentions a category, or values of a type that cannot be read, such as `phones` as a matrix.
            (_, Shape::Text | Shape::Number) => self.named(false).filter(|_| !profile.is_closed()).and_then(unsure),
            _ => None,
        }
    }

    /// In a table about people: all that is not shown to be harmless.
    fn by_default(&self) -> Option<Suspicion> {
        let (profile, role) = (self.profile, self.name.role);
        let category = match (profile.kind, profile.shape) {
            (Kind::Bytes, _) => &BINARY,
            (Kind::SearchVector | Kind::Markup, _) => &MARKUP,
            (Kind::Uuid, _) | (_, Shape::Uuid) if self.is_key || role.is_some() || self.name.is_readable() => {
                return None;
            }
            (Kind::Uuid, _) | (_, Shape::Uuid) => &OPEN_CODE,
            (_, Shape::Time) => return None,
            _ if role == Some(Role::Id) && profile.filled > 0 && profile.all(is_object_id) => return None,
            (Kind::Date | Kind::Timestamp, _) | (_, Shape::Date) => self.could_be_birthday().then_some(&OPEN_DATE)?,
            (_, Shape::Flag) => self.could_be_trait().then_some(&OPEN_TRAIT)?,
            (_, Shape::Empty)
                if !profile.is_text()
                    || role.is_some_and(|role| role != Role::Label && role != Role::Number)
                    || self.is_named_harmless() =>
            {
                return None;
            }
            (_, Shape::Empty) => {
                self.named(false).unwrap_or(if profile.kind == Kind::Text { &OPEN_TEXT } else { &OPAQUE })
            }
            (_, Shape::Number) => self.of_number()?,
            (_, Shape::Text) => self.of_text()?,
            (_, Shape::Prose | Shape::Document | Shape::Encoded) => self.open_text(),
        };
        unsure(category)
    }

    /// Events are recent, or are named as events.
    fn could_be_birthday(&self) -> bool {
        /// 2003-01-01.
        const RECENT: i64 = 12_053;
        let is_old = 2 * self.profile.dates().filter(|date| date.day < RECENT).count() > self.profile.judged().count();
        let days = || self.profile.dates().map(|date| date.day);
        let is_spread = days().max().zip(days().min()).is_none_or(|(last, first)| last - first > 8 * 365);
        !self.name.has(&EVENTS)
            && (is_old
                || self.named(false).is_some()
                || self.name.role.is_none() && !self.name.is_readable() && self.topic.has_people_as_rows && is_spread)
    }

    /// A flag or a code is harmless unless it is about someone's health, or describes a person under a name that
    /// says nothing.
    fn could_be_trait(&self) -> bool {
        let is_workflow = self.name.has_among(STATUSES) || self.name.has_among("type typ unit uom");
        let is_explained = |value: &str| {
            value.len() > 3 && is_common_word(&value.to_lowercase())
                || value.bytes().filter(u8::is_ascii_digit).count() > 3
        };
        let is_described = (self.topic.has_people_as_rows || self.topic.is_payroll || self.topic.is_obscure)
            && (self.name.is_cryptic()
                || self.name.has_unknown_part()
                    && !self.name.has_among(STATUSES)
                    && !matches!(self.name.role, Some(Role::Id | Role::Amount | Role::Label)))
            && self.profile.distinct != 1
            && (self.profile.filled == 0 || !self.profile.share(50, is_explained))
            && !self.profile.any(|value| is_among(OUTCOMES, value));
        let is_medical = self.topic.is_health
            && !is_workflow
            && !matches!(self.name.role, Some(Role::Id | Role::Time | Role::Amount | Role::Number));
        let has_traits = self.has_trait_values();
        !self.is_key
            && (is_described
                || has_traits
                || is_medical
                || self.named(false).is_some_and(|category| *category == TRAIT))
    }

    fn has_trait_values(&self) -> bool {
        self.profile.judged().filter(|value| is_trait(value)).count() >= (self.profile.judged().count() / 10).max(2)
    }

    fn of_number(&self) -> Option<&'static Category> {
        let (profile, role) = (self.profile, self.name.role);
        let digits = |least: usize| {
            profile.share(50, |value| value.len() >= least && value.bytes().all(|byte| byte.is_ascii_digit()))
        };
        let is_few = profile.distinct <= 12 && profile.is_closed();
        let is_of_body =
            || profile.share(95, |value| value.parse().is_ok_and(|size: f64| (35.0..220.0).contains(&size)));
        let is_year = || profile.most(|value| value.parse().is_ok_and(|year: u32| (1900..2015).contains(&year)));
        Some(match role {
            // No counter made these, and they are too short to be times or random ids.
            _ if self.is_key && self.topic.has_people_as_rows && digits(9) && !digits(16) && !profile.is_serial() => {
                &OPEN_CODE
            }
            _ if self.is_key || self.name.words == ["id"] && self.owners.len() == 1 => return None,
            Some(Role::Id) if !digits(7) || profile.is_serial() || self.is_named_harmless() => return None,
            Some(Role::Number)
                if !digits(4)
                    || self.is_named_harmless()
                    || profile.kind != Kind::Text && profile.is_serial() && !digits(6) =>
            {
                return None;
            }
            Some(Role::Id | Role::Number) => &OPEN_CODE,
            Some(Role::Time) if !self.name.has_among(EARNINGS) => return None,
            None if self.name.has(&EVENTS) && profile.most(|value| value.len() == 10 && value.starts_with('1')) => {
                return None;
            }
            _ if let Some(category) = self.named(false).filter(|_| !is_few) => category,
            _ if self.name.has_among(MEASURES)
                && (self.topic.is_health
                    || is_of_body()
                    || self.topic.has_people_as_rows
                        && profile.most(|value| value.len() < 3 || value.contains('.'))) =>
            {
                &MEASURE
            }
            Some(Role::Amount | Role::Time) | None
                if self.topic.is_payroll && !is_few && !profile.all(|value| value.len() <= 2) =>
            {
                &PAY
            }
            _ if self.topic.has_people_as_rows && self.name.has_among(EARNINGS) && profile.shape != Shape::Flag => &PAY,
            _ if is_few => self.could_be_trait().then_some(&OPEN_TRAIT)?,
            _ if self.topic.is_health && role != Some(Role::Amount) => &OPEN_AMOUNT,
            Some(Role::Amount | Role::Flag | Role::Time) => return None,
            Some(Role::Code) if !digits(4) || profile.is_closed() => return None,
            _ if !self.name.is_readable() && profile.is_serial() && !digits(6) => return None,
            _ if digits(7) || digits(4) && profile.is_text() => &OPEN_CODE,
            _ if profile.most(is_degrees) && !self.name.is_readable() => &COORDINATES,
            _ if is_year() && !self.name.has(&EVENTS) => &OPEN_DATE,
            _ if self.topic.has_people_as_rows
                && (!self.name.is_readable() || self.name.is_generic() && digits(4))
                && !profile.is_serial() =>
            {
                &OPEN_AMOUNT
            }
            _ if self.name.is_cryptic() && !profile.is_serial() => &OPEN_AMOUNT,
            _ => return None,
        })
    }

    fn of_text(&self) -> Option<&'static Category> {
        let profile = self.profile;
        let is_short = profile.all(|value| value.len() <= 60 && value.split(' ').count() <= 5);
        let is_surname =
            |value: &str| value.starts_with(char::is_uppercase) && value.chars().skip(1).all(char::is_lowercase);
        // A dictionary knows few of the words of other languages, so words that often repeat take more to be names.
        let are_surnames = profile.most(is_surname)
            && !profile.is_plain_words()
            && (profile.filled < 8 * profile.distinct
                || self.name.has(&PEOPLE)
                || self.name.is_cryptic()
                || profile.share(25, |value| is_family_name(value) || is_given_name(value)));
        let has_digits = profile.share(50, |value| value.bytes().filter(u8::is_ascii_digit).count() >= 6);
        // A few names that repeat are no codes, and neither is one value that nothing explains.
        let could_be_names = profile.share(50, could_be_name) || are_surnames;
        let are_codes = is_short && profile.is_closed() && profile.distinct > 1 && !could_be_names && !has_digits;
        let are_words = is_short
            && profile.is_plain_words()
            && (profile.is_closed()
                || profile.all(|value| !value.contains(' ') && (value.len() > 3 || self.name.role.is_some())));
        match self.named(false) {
            _ if self.is_key && (are_codes || are_words || self.name.has_among("key name field")) => None,
            _ if self.topic.is_health && self.could_be_trait() || !self.is_key && self.has_trait_values() => {
                Some(if profile.is_closed() { &OPEN_TRAIT } else { self.open_text() })
            }
            _ if profile.distinct == 1 && profile.all(|value| value.len() <= 2) => None,
            _ if self.name.has_among(VERSIONS) && is_short && !could_be_names => None,
            _ if self.is_named_harmless()
                || self.name.role == Some(Role::Time)
                    && is_short
                    && !could_be_names
                    && profile.most(|value| value.len() < 28) =>
            {
                None
            }
            // The numbers of contracts and the like are surrogate keys.
            _ if profile.is_serial() && !self.topic.has_people_as_rows && !self.name.has(&PEOPLE) => None,
            // Phrases describe, however often they repeat.
            _ if are_codes
                && self.name.role.is_none()
                && profile.distinct >= 6
                && profile.share(30, |value| value.contains(' ')) =>
            {
                Some(&OPEN_TEXT)
            }
            _ if are_codes || are_words => self.could_be_trait().then_some(&OPEN_TRAIT),
            Some(category) if *category != TRAIT => Some(category),
            _ => Some(self.open_text()),
        }
    }
}
