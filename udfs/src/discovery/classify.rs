//! Decides whether a column or a path may be copied, by looking for evidence that it is personal or secret.

use super::categories::*;
use super::content::{could_be_name, is_full_name, is_phone, is_street, is_unlisted_name, names_person_in_sentence};
use super::names::{Mention, Name, Role};
use super::profile::{Profile, Shape};
use super::subject::{HeadNoun, head};
use super::vocabulary::{CODES, IDS, LISTS, NAME_COLUMNS, NUMBERS, PAPERS, PEOPLE, THINGS, TITLES};
use super::{TableSubject, Topic};
use crate::Kind;
use crate::person_name::{is_family_name, is_given_name};
use crate::text::is_among;

pub const VERSIONS: &str = "version ver build release";

/// The reason why a field should be masked.
#[derive(Clone)]
pub struct Detection {
    pub category: &'static Category,
    pub evidence: String,
    pub is_sure: bool,
}

fn sure(category: &'static Category, evidence: &str) -> Option<Detection> {
    Some(Detection { category, evidence: evidence.into(), is_sure: true })
}

/// Whether the value is a generated surrogate key: a MongoDB ObjectId, a CUID or a ULID.
pub fn is_object_id(value: &str) -> bool {
    let has_only = |is_letter: fn(&u8) -> bool| value.bytes().all(|byte| byte.is_ascii_digit() || is_letter(&byte));
    match value.len() {
        24 => has_only(u8::is_ascii_hexdigit),
        25 => value.starts_with('c') && has_only(u8::is_ascii_lowercase),
        26 => value.starts_with("01") && has_only(u8::is_ascii_uppercase),
        _ => false,
    }
}

pub fn unsure(category: &'static Category) -> Option<Detection> {
    Some(Detection { category, evidence: String::new(), is_sure: false })
}

/// The category for text of which nothing more is known.
pub fn text_category(profile: &Profile) -> &'static Category {
    match profile.shape {
        Shape::Document => &DOCUMENT,
        Shape::Encoded => &ENCODED,
        Shape::Prose => &PROSE,
        _ if profile.at_least_percent(60, could_be_name) => &FULL_NAME,
        _ if profile.kind == Kind::Other => &OPAQUE,
        _ if profile.most(|value| value.starts_with("http")) => &URL,
        _ if profile.at_least_percent(90, |value| !value.contains(' ')) => &SUSPECT_CODE,
        _ => &SUSPECT_TEXT,
    }
}

/// A column or a path, with everything that is needed to classify it.
pub struct FieldContext<'a> {
    pub name: &'a Name,
    /// The names of the field's ancestors, nearest first. The last is the table's name.
    pub ancestors: &'a [&'a Name],
    pub profile: &'a Profile,
    pub subject: TableSubject,
    pub topic: Topic,
    /// Whether the field is part of a primary key or a foreign key, or is the key column of a key-value table.
    pub is_key: bool,
}

impl FieldContext<'_> {
    pub fn classify(&self) -> Option<Detection> {
        if self.profile.kind == Kind::Text
            && self.profile.shape == Shape::Text
            && self.profile.all(|value| !value.contains(char::is_alphanumeric))
        {
            return None;
        }
        let detection = self.by_evidence().or_else(|| match self.subject {
            // A setting has a single value, which is too few for the tests that classify a column.
            TableSubject::Things if self.ancestors.len() > 1 && self.profile.distinct == 1 => self.classify_setting(),
            TableSubject::Things => self.has_unlisted_names().then_some(&FULL_NAME).and_then(unsure),
            TableSubject::Unknown => self.by_shape(),
            TableSubject::People => self.by_presumption(),
        });
        match detection {
            // A trait is shuffled, which would only move a value such as an email address to another row.
            Some(detection) if self.profile.fails_screen && [&TRAIT, &SUSPECT_TRAIT].contains(&detection.category) => {
                sure(&PROSE, "by a sampled value")
            }
            Some(detection)
                if detection.category.rules == BIRTH_DATE.rules
                    && self.profile.non_empty > 0
                    && self.profile.all(|value| value.len() <= 2) =>
            {
                Some(Detection { category: &DATE_PART, ..detection })
            }
            // A shuffle keeps every value, so it suits only values that many rows share.
            Some(detection) if [&TRAIT, &SUSPECT_TRAIT].contains(&detection.category) && !self.has_shared_values() => {
                Some(Detection { category: text_category(self.profile), ..detection })
            }
            None if self.profile.fails_screen => match self.subject == TableSubject::People && !self.is_key {
                true => sure(text_category(self.profile), "by a sampled value"),
                false => sure(&EMBEDDED_DATA, "by a sampled value"),
            },
            None if self.has_embedded_person() => {
                unsure(if self.profile.all(is_phone) { &PHONE } else { &SUSPECT_TEXT })
            }
            None if self.has_sentence_about_person() => {
                unsure(if self.profile.distinct == 1 { &SUSPECT_TEXT } else { &EMBEDDED_DATA })
            }
            other => other,
        }
    }

    /// Whether longer values contain personal details. In a table about people, one value with a name, a street or a
    /// phone number is enough. Elsewhere, half of the values must have a phone number or an owner's name.
    fn has_embedded_person(&self) -> bool {
        let has_contact = |value: &str| {
            let parts = || value.split([',', ';']).map(str::trim);
            let has_phone = |part: &str| {
                part.find(|c: char| c.is_ascii_digit() || c == '+').is_some_and(|at| is_phone(&part[at..]))
            };
            value.split(' ').count() > 2 && parts().any(has_phone)
        };
        // A device is often named after its owner, as in `Ana's iPad` or `Anas-iPad.local`.
        let has_owner = |value: &str| {
            let owners = value.split([' ', '_', '.']).filter_map(|word| word.strip_suffix("'s"));
            owners.chain(value.split_once("s-").map(|(owner, _)| owner)).any(is_given_name)
        };
        let mentions_person = |value: &str| {
            let words: Vec<&str> = value.split([' ', '_', '.']).collect();
            has_owner(value)
                || has_contact(value)
                || words.len() > 2 && (is_street(value) || words.windows(2).any(|pair| is_full_name(&pair.join(" "))))
        };
        matches!(self.profile.shape, Shape::Text | Shape::Prose)
            && !self.is_key
            && if self.subject == TableSubject::People {
                self.profile.any(mentions_person)
            } else {
                self.profile.at_least_percent(50, has_contact)
                    || self.profile.distinct >= 3 && self.profile.at_least_percent(50, has_owner)
            }
    }

    /// The title or the name of a work can be any sentence, so it does not count.
    fn has_sentence_about_person(&self) -> bool {
        !(self.is_key || self.name.has_any_word(TITLES) || self.name.has_any_word(NAME_COLUMNS))
            && self.profile.is_text()
            && self.profile.any(names_person_in_sentence)
    }

    fn has_unlisted_names(&self) -> bool {
        self.profile.shape == Shape::Text
            && self.name.role.is_none()
            && self.name.mentions.is_empty()
            && !self.is_key
            && !self.is_named_harmless()
            && self.profile.most(is_unlisted_name)
    }

    fn has_shared_values(&self) -> bool {
        let profile = self.profile;
        profile.shape != Shape::Text
            || !profile.any(is_full_name) && (profile.repeats() || profile.most(|value| !value.contains(' ')))
    }

    /// Whether a category is personal in this table.
    fn is_sensitive_here(&self, category: &Category) -> bool {
        self.subject != TableSubject::Things || category.sensitivity >= Sensitivity::Always || self.name.has(&PEOPLE)
    }

    /// Whether the field is the name of something inside a document, such as an order's item, and not of a person.
    pub fn labels_an_element(&self) -> bool {
        let has_name = |value: &str| could_be_name(value) || is_given_name(value) || is_family_name(value);
        self.name.role == Some(Role::Label)
            && self.ancestors.len() > 2
            && matches!(head(self.ancestors[0]), Some(HeadNoun::Thing | HeadNoun::List))
            && !self.profile.any(has_name)
    }

    pub fn category_by_name(&self, is_head: bool) -> Option<&'static Category> {
        let applies = |mention: &Mention| {
            // `name` is a person's name in a table of people, but not in every table that belongs to people.
            let is_name = mention.category.sensitivity == Sensitivity::Identity;
            !mention.needs_person
                || self.subject == TableSubject::People
                    && (!is_name || self.topic.has_people_as_rows && !self.labels_an_element())
        };
        let profile = self.profile;
        if self.is_key
            && profile.distinct == profile.non_empty
            && profile.is_serial()
            && profile.all(|value| value.len() < 5)
        {
            return None;
        }
        let mut mentions = self.name.mentions.iter().filter(|mention| mention.is_head == is_head && applies(mention));
        mentions
            .find(|mention| self.is_sensitive_here(mention.category) && (mention.category.accepts)(self.profile))
            .map(|mention| mention.category)
    }

    /// Returns the category of the nearest ancestor that has one. For example, `ssn.old` inherits from `ssn`.
    fn inherited_category(&self) -> Option<&'static Category> {
        let is_technical =
            matches!(self.name.role, Some(Role::Id | Role::Flag | Role::Time | Role::Code)) && !self.name.is_generic();
        let (table, parents) = self.ancestors.split_last()?;
        let from_parents = parents.iter().filter(|_| !is_technical).find_map(|parent| parent.category_of_children());
        let from_table = || {
            table
                .category_of_children()
                .filter(|_| self.subject == TableSubject::People && parents.is_empty() && self.name.is_generic())
        };
        // A country's `name` has a member for each language.
        let names_a_thing = matches!(head(table), Some(HeadNoun::Thing | HeadNoun::List))
            && !parents.iter().any(|parent| parent.has(&PEOPLE));
        from_parents
            .filter(|category| !(names_a_thing && **category == FULL_NAME && !self.profile.any(is_full_name)))
            .or_else(from_table)
            .filter(|category| !self.is_key && self.is_sensitive_here(category) && (category.accepts)(self.profile))
    }

    /// Whether the field is named after a person's role, as `manager` is, and has names of any origin.
    fn names_the_holders_of_a_role(&self) -> bool {
        let profile = self.profile;
        self.name.denotes_person()
            && profile.shape == Shape::Text
            && !profile.has_companies()
            && self.category_by_name(true).is_none()
            && profile.at_least_percent(60, could_be_name)
    }

    /// Whether a date in a person's row shows that they have a trait, as `hiv_test_date` does.
    fn dates_a_trait(&self) -> bool {
        (self.profile.is_time() || self.profile.shape == Shape::Date)
            && self.topic.has_people_as_rows
            && !self.is_key
            && self.name.mentions.first().is_some_and(|mention| *mention.category == TRAIT)
            && !self.name.has_any_word("disabled updated changed modified created")
    }

    fn by_evidence(&self) -> Option<Detection> {
        let profile = self.profile;
        // A setting such as `sms_sender_name` mostly holds a brand.
        let is_brand = |category: &Category| {
            *category == FULL_NAME
                && self.subject == TableSubject::Things
                && self.ancestors.len() > 1
                && profile.distinct == 1
                && !profile.any(|value| could_be_name(value) || is_given_name(value) || is_family_name(value))
        };
        // An account that is `disabled` says nothing about its user.
        let is_switch = |category: &Category| {
            *category == TRAIT
                && self.name.words == ["disabled"]
                && self.ancestors.iter().any(|table| {
                    table.words.iter().any(|word| ["user", "account", "login"].iter().any(|part| word.contains(part)))
                })
        };
        let named = self.category_by_name(true).filter(|category| !is_brand(category) && !is_switch(category));
        let by_type = match profile.kind {
            Kind::IpAddress => Some(&IP),
            Kind::MacAddress => Some(&MAC),
            Kind::Geometry => Some(&COORDINATES),
            _ => None,
        };
        if let Some(category) = by_type.filter(|category| self.is_sensitive_here(category)) {
            return sure(category, "by its type");
        }
        // The secret can be the row's key, as in Django's `authtoken_token`.
        let is_table_of_secrets = self.ancestors.iter().any(|ancestor| {
            ancestor.category_of_children() == Some(&SECRET) || ancestor.has_any_word("session sessions")
        });
        let is_random = |value: &str| value.len() >= 20 && !value.contains(' ') && !is_object_id(value);
        if profile.shape == Shape::Text && profile.all(is_random) {
            if is_table_of_secrets && self.name.has_any_word("key id value hash") && self.name.words.len() == 1 {
                return sure(&SECRET, "by the name of its table");
            }
            // A column that is encrypted is assumed to be sensitive.
            if self.name.has_any_word("enc encr encrypted crypt crypted cipher ciphertext") {
                return sure(&SECRET, "by its name");
            }
        }
        if self.names_the_holders_of_a_role() {
            return sure(&FULL_NAME, "by its name and its values");
        }
        if self.dates_a_trait() {
            return sure(&TRAIT, "by its name");
        }
        let is_version = |category: &Category| *category == IP && self.name.has_any_word(VERSIONS);
        let content = profile
            .content
            .as_ref()
            .filter(|found| self.is_sensitive_here(found.category) && !is_version(found.category));
        let by_content = |is_wanted: &dyn Fn(&&super::content::ContentMatch) -> bool| {
            content.filter(is_wanted).and_then(|found| sure(found.category, &found.evidence))
        };
        let is_label_of_thing = self.name.role == Some(Role::Label) && self.subject == TableSubject::Things
            || self.name.has_any_word(TITLES) && self.subject != TableSubject::People;
        by_content(&|found| found.is_decisive || Some(found.category) == named)
            .or_else(|| sure(named?, "by its name"))
            .or_else(|| sure(self.inherited_category()?, "by the name of what it is a part of"))
            .or_else(|| {
                by_content(&|found| match found.category {
                    names if *names == FIRST_NAME || *names == LAST_NAME => {
                        self.subject != TableSubject::Things && !self.is_named_harmless()
                    }
                    names if *names == FULL_NAME => !is_label_of_thing && !self.is_named_harmless(),
                    tokens if *tokens == SECRET => !self.name.has(&PAPERS) && self.name.role != Some(Role::Id),
                    traits if *traits == TRAIT => self.subject == TableSubject::People,
                    _ => true,
                })
            })
    }

    /// Whether the field is named like a code, or like the label or number of a thing, and its values agree.
    pub fn is_named_harmless(&self) -> bool {
        /// Spare columns have these names, and can hold anything.
        const VAGUE: &str = "field attribute subject file document doc documento line part";
        let name = self.name;
        let profile = self.profile;
        let is_part_of_number = |word: &String| [&PAPERS, &NUMBERS, &IDS, &CODES].iter().any(|list| list.is_in(word));
        let is_document_number = match (name.words.len(), name.role) {
            (1, Some(Role::Id | Role::Number))
                if self.ancestors.first().is_some_and(|ancestor| ancestor.has(&PAPERS)) =>
            {
                true
            }
            _ if !self.topic.has_people_as_rows => name.has(&PAPERS),
            // A person's documents are numbered by other authorities, so it takes more to show that a number is
            // internal.
            _ => {
                name.has(&PAPERS)
                    && name.words.iter().all(is_part_of_number)
                    && (profile.repeats() || profile.has_common_start())
            }
        };
        // The name must denote the thing itself, which `room_occupied_by` does not.
        let is_head = name.role.is_some() || name.words.last().is_some_and(|word| THINGS.is_in(word));
        let describes_thing = name.has(&THINGS)
            && is_head
            && !name.has_any_word("by")
            && (profile.repeats() || !self.topic.has_people_as_rows)
            || is_document_number && profile.most(|value| !value.contains(' '));
        let is_code = name.role == Some(Role::Code) || name.has(&LISTS) && !name.has(&PEOPLE);
        let is_product_code = name.words.last().is_some_and(|word| is_among("sku isbn issn ean upc gtin", word));
        profile.has_companies()
            || is_product_code
            || describes_thing && !name.has(&PEOPLE) && !name.has_any_word(VAGUE)
            || is_code && profile.repeats() && (!name.has_any_word(VAGUE) || profile.is_low_cardinality())
    }

    fn classify_setting(&self) -> Option<Detection> {
        let name = self.profile.all(|value| is_full_name(value) || is_unlisted_name(value)).then_some(&FULL_NAME);
        unsure(name.or(self.profile.all(is_phone).then_some(&PHONE))?)
    }

    /// Classifies a field of a table whose subject is unknown. Flags values that could hide anything or look like
    /// names.
    fn by_shape(&self) -> Option<Detection> {
        let profile = self.profile;
        match (profile.kind, profile.shape) {
            (Kind::Bytes, _) => unsure(&BINARY),
            (Kind::SearchVector | Kind::Markup, _) => unsure(&MARKUP),
            (_, Shape::Prose | Shape::Encoded | Shape::Document) => unsure(text_category(self.profile)),
            (_, Shape::Text) if profile.at_least_percent(60, could_be_name) && !self.is_named_harmless() => {
                unsure(&FULL_NAME)
            }
            // This covers a name that only mentions a category, and values of a type that cannot be parsed, such as
            // `phones` stored as a matrix.
            (_, Shape::Text | Shape::Number) => {
                self.category_by_name(false).filter(|_| !profile.is_low_cardinality()).and_then(unsure)
            }
            _ => None,
        }
    }
}
