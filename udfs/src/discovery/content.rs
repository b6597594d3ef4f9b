//! Classifies sampled values by their content, using the validators of the masking policies.

use std::net::IpAddr;

use super::categories::*;
use super::finder::{is_email, is_secret};
use super::profile::{Profile, Shape};
use super::vocabulary::{PEOPLE, TRAIT_VALUES, is_common_word};
use crate::Kind;
use crate::format::Format;
use crate::identifier::Coded;
use crate::number::is_plain_number;
use crate::person_name::{is_family_name, is_given_name, is_initial, is_particle, is_title};
use crate::policies::ca_sin::Sin;
use crate::policies::credit_card::Card;
use crate::policies::es_nif::Nif;
use crate::policies::fr_nir::Nir;
use crate::policies::iban::Iban;
use crate::policies::ip_address;
use crate::policies::it_fiscal_code::FiscalCode;
use crate::policies::mac_address::Mac;
use crate::policies::uk_nino::Nino;
use crate::policies::us_ssn::Ssn;
use crate::text::{is_among, plain_letters};

pub struct ContentMatch {
    pub category: &'static Category,
    pub evidence: String,
    /// Whether this match takes precedence over the column's name.
    pub is_decisive: bool,
}

/// A category, a test of a whole value, and the minimum percentage and minimum count of distinct sampled values that
/// must pass. Weaker tests have higher thresholds.
type ContentTest = (&'static Category, fn(&str) -> bool, usize, usize);

const TEXT_TESTS: [ContentTest; 13] = [
    (&EMAIL, is_email, 50, 1),
    (&SECRET, is_secret, 50, 1),
    (&IBAN, is_iban, 30, 1),
    (&FISCAL_CODE, |value| value.len() >= 16 && Coded(FiscalCode).fits(value), 30, 1),
    (&NIR, |value| value.bytes().filter(u8::is_ascii_digit).count() >= 14 && Coded(Nir).fits(value), 50, 2),
    (&CARD, is_card, 50, 2),
    (&NIF, |value| value.ends_with(char::is_alphabetic) && Coded(Nif).fits(value), 50, 2),
    (&NINO, |value| value.ends_with(char::is_alphabetic) && !value.contains('-') && Coded(Nino).fits(value), 80, 2),
    (&SSN, is_ssn, 50, 1),
    (&SIN, |value| value.len() <= 11 && Coded(Sin).fits(value), 80, 4),
    (&MAC, |value| value.len() == 17 && value.matches([':', '-']).count() == 5 && Mac.fits(value), 50, 1),
    (&IP, is_ip, 80, 1),
    (&COORDINATES, is_coordinates, 50, 1),
];

const NUMBER_TESTS: [ContentTest; 2] = [(&CARD, is_card, 80, 4), (&SIN, |value| Coded(Sin).fits(value), 90, 6)];

/// These tests are weaker evidence than the column's name.
const WEAK_TESTS: [ContentTest; 11] = [
    (&SECRET, is_random_token, 60, 1),
    (&SECRET, is_login_with_password, 60, 1),
    (&USERNAME, is_login, 50, 2),
    (&PHONE, is_phone, 60, 2),
    (&STREET, is_street, 40, 3),
    (&FULL_NAME, is_full_name, 40, 3),
    (&TRAIT, is_trait, 50, 2),
    (&TRAIT, is_diagnosis_code, 50, 3),
    (&USERNAME, is_initials, 80, 4),
    (&FIRST_NAME, |value| value.starts_with(char::is_uppercase) && is_given_name(value), 50, 4),
    (&LAST_NAME, |value| value.starts_with(char::is_uppercase) && is_family_name(value) && !is_word(value), 35, 6),
];

pub fn category(profile: &Profile) -> Option<ContentMatch> {
    let first_passed = |tests: &[ContentTest], is_decisive| {
        tests.iter().find_map(|&(category, test, percent, min_count)| {
            let count = profile
                .at_least_percent(percent, test)
                .then(|| profile.inspected().filter(|value| test(value)).count())?;
            let evidence = format!("by {count} of {} sampled values", profile.inspected().count());
            (count >= min_count).then_some(ContentMatch { category, evidence, is_decisive })
        })
    };
    match (profile.kind, profile.shape) {
        (_, Shape::Empty | Shape::Flag | Shape::Time | Shape::Date | Shape::Uuid | Shape::Document) => None,
        (Kind::Integer | Kind::Decimal | Kind::Float, _) => first_passed(&NUMBER_TESTS, false),
        (Kind::Text | Kind::Other, _) => {
            first_passed(&TEXT_TESTS, true).or_else(|| first_passed(&WEAK_TESTS, false)).or_else(|| {
                let evidence = "by its few values".into();
                are_sexes(profile).then_some(ContentMatch { category: &TRAIT, evidence, is_decisive: false })
            })
        }
        _ => None,
    }
}

/// Whether the digits have the prefix and length of a real card brand. The check digit is ignored.
pub fn has_card_form(digits: &str) -> bool {
    let mut digits = digits.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
    let start = digits.next().unwrap_or(0) * 10 + digits.next().unwrap_or(0);
    matches!(
        (start, digits.count() + 2),
        (40..=49, 13 | 16 | 19) | (50..=59 | 22..=27 | 35, 16) | (34 | 37, 15) | (30 | 36 | 38, 14) | (60..=69, 16..=19)
    )
}

pub fn is_card(value: &str) -> bool {
    Card { keep_issuer: false }.fits(value) && has_card_form(value)
}

pub fn is_iban(value: &str) -> bool {
    Coded(Iban).fits(value)
}

fn is_ssn(value: &str) -> bool {
    let groups = value.split(|c: char| !c.is_ascii_digit()).map(str::len);
    groups.eq([3, 2, 4]) && Ssn.fits(value)
}

/// Whether the value is an IP address, and not a version number such as 1.2.0.3.
fn is_ip(value: &str) -> bool {
    let is_version = matches!(value.parse(), Ok(IpAddr::V4(address)) if address.octets()[0] < 10 && address.octets().iter().all(|part| *part < 32));
    ip_address::is_address(value) && !is_version
}

pub fn is_degrees(text: &str) -> bool {
    let is_precise = |(whole, fraction): (&str, &str)| {
        fraction.len() >= 3 && whole.parse().is_ok_and(|degrees: i32| degrees.abs() <= 180)
    };
    is_plain_number(text.trim()) && text.trim().split_once('.').is_some_and(is_precise)
}

fn is_coordinates(value: &str) -> bool {
    let pair = value.trim_start_matches("POINT").trim_matches([' ', '(', ')']).split_once([',', ' ']);
    pair.is_some_and(|(first, second)| is_degrees(first) && is_degrees(second))
}

/// Whether the value is formatted as a phone number. Bare digits could be anything.
pub fn is_phone(value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let groups: Vec<usize> = value.split(|c: char| !c.is_ascii_digit()).map(str::len).filter(|len| *len > 0).collect();
    let is_national =
        value.starts_with('0') && digits >= 10 && groups.len() > 1 || matches!(groups[..], [3, 3, 4] | [1, 3, 3, 4]);
    (8..=15).contains(&digits)
        && value.bytes().all(|byte| byte.is_ascii_digit() || b"+-. ()/".contains(&byte))
        && (is_national || value.starts_with(['+', '(']))
        && !(value.contains('.') && is_plain_number(value.trim_start_matches('+')))
}

pub fn is_street(value: &str) -> bool {
    const WORDS: &str = "street st avenue ave road rd lane ln drive dr way boulevard blvd court ct place pl parkway \
                         loop manor terrace close crescent square rue chemin allée impasse calle avenida plaza paseo \
                         camino via viale piazza corso rua str";
    const ENDINGS: [&str; 11] =
        ["straße", "strasse", "str", "weg", "platz", "gasse", "allee", "straat", "laan", "gracht", "plein"];
    let is_street_word = |word: &str| is_among(WORDS, word) || ENDINGS.iter().any(|end| word.ends_with(end));
    value.len() < 100
        && !value.contains('\n')
        && value.split(' ').count() <= 10
        && value.contains(' ')
        && value.contains(|c: char| c.is_ascii_digit())
        && value.to_lowercase().split([' ', ',', '.']).any(is_street_word)
}

fn is_word(word: &str) -> bool {
    is_common_word(&plain_letters(word).collect::<String>())
}

pub fn is_trait(value: &str) -> bool {
    let is_blood_group = value.strip_suffix(['+', '-']).is_some_and(|group| is_among("a b ab o 0", group));
    let words = || value.split(|c: char| !c.is_alphabetic()).map(|word| plain_letters(word).collect::<String>());
    let is_serial = value.bytes().filter(u8::is_ascii_digit).count() > 8;
    is_blood_group || value.len() < 60 && !is_serial && words().any(|word| TRAIT_VALUES.has_start(&word))
}

/// Whether the value is long, has digits and changes case throughout, unlike a word or a hexadecimal digest.
fn is_random_token(value: &str) -> bool {
    let changes =
        value.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    (24..200).contains(&value.len())
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && value.contains(|c: char| c.is_ascii_digit())
        && changes.count() * 10 >= value.len()
}

/// Whether the value has the form `login:password`, as HTTP's basic authentication does.
fn is_login_with_password(value: &str) -> bool {
    value.split_once(':').is_some_and(|(login, password)| {
        login.starts_with(|c: char| c.is_ascii_lowercase())
            && !value.contains([' ', '/', '\\'])
            && password.len() >= 8
            && !password.contains(':')
            && [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit]
                .iter()
                .all(|class| password.as_bytes().iter().any(class))
    })
}

/// Whether the value looks like a login, such as `l.trevisan`, `ruth_lee`, `jsmith` or `CORP\kellya`.
fn is_login(value: &str) -> bool {
    if let Some((domain, user)) = value.split_once('\\') {
        return domain.len() > 1
            && domain.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'-')
            && user.starts_with(char::is_alphabetic)
            && !user.contains(['\\', ' ']);
    }
    let letters = value.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_surname = |word: &str| word.len() > 3 && is_family_name(word) && !is_word(word);
    letters.bytes().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(&byte))
        && match letters.split_once(['.', '_']) {
            Some((first, last)) if first.len() == 1 => last.len() > 3 && !is_word(last) && !last.contains(['.', '_']),
            Some((first, last)) => is_given_name(first) && !is_word(first) || is_surname(last),
            None => letters.get(1..).is_some_and(is_surname) && !is_word(letters) && !is_family_name(letters),
        }
}

/// Whether the value ends in a company's legal form, such as `Ltd`.
pub fn is_company(value: &str) -> bool {
    const FORMS: &str = "ltd limited plc llc llp inc corp co gmbh ag kg ohg ug eg ev sa sas sarl sasu eurl sl slu spa srl \
                         snc bv nv vof lda ab oy aps";
    value.rsplit_once(' ').is_some_and(|(_, last)| is_among(FORMS, &last.replace('.', "")))
}

/// Whether the value is an ICD-10 code, such as `E11.9`.
fn is_diagnosis_code(value: &str) -> bool {
    matches!(value.as_bytes(), [b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', b'.', b'0'..=b'9', ..]) && value.len() <= 8
}

/// Whether the value is a person's initials, such as `A.K.`.
fn is_initials(value: &str) -> bool {
    let is_letter = |part: &str| part.trim().chars().count() == 1 && part.trim().starts_with(char::is_uppercase);
    value.matches('.').count() >= 2 && value.split_terminator('.').all(is_letter)
}

/// Whether the value is a phrase with a number or a common word in it, and could not be a person's name.
pub fn names_a_thing(value: &str) -> bool {
    let words = || value.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let is_common = |word: &str| word.len() > 2 && is_word(word) && !is_given_name(word) && !is_family_name(word);
    value.contains(' ')
        && !could_be_name(value)
        && words().any(|word| is_common(word) || word.starts_with(char::is_numeric))
}

fn are_sexes(profile: &Profile) -> bool {
    let has = |letter: &str| profile.any(|value| value.eq_ignore_ascii_case(letter));
    profile.distinct <= 5
        && profile.all(|value| is_among("m f w v h d x u o", value))
        && has("m")
        && (has("f") || has("w") || has("v"))
}

/// Returns the words of a value, if it is formatted like a person's name.
fn name_words(value: &str) -> Option<Vec<&str>> {
    let words: Vec<&str> = value.split([' ', ',']).filter(|word| !word.is_empty() && !is_title(word)).take(6).collect();
    let is_part = |word: &&str| {
        let has_extension = word.split_once('.').is_some_and(|(_, end)| end.starts_with(char::is_lowercase));
        !has_extension
            && word.chars().all(|c| c.is_alphabetic() || "-'’.".contains(c))
            && (word.starts_with(char::is_uppercase) || is_particle(word))
    };
    ((2..=5).contains(&words.len()) && words.iter().all(is_part)).then_some(words)
}

pub fn is_full_name(value: &str) -> bool {
    let is_given = |word: &&str| is_given_name(word) && !is_word(word);
    let is_titled = value.split_once(' ').is_some_and(|(title, name)| {
        is_title(title) && name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphabetic)
    });
    is_titled
        || name_words(value).is_some_and(|words| {
            words.iter().any(is_given) || is_given_name(words[0]) && words[1..].iter().any(|word| is_family_name(word))
        })
}

/// Whether the value points at a row or a field by known words and small numbers, as `/orders/59` and
/// `gid://shop/User/20` do, or is the address of a public standard.
pub fn is_route(value: &str) -> bool {
    const STANDARDS: &str = "hl7.org terminology.hl7.org loinc.org snomed.info schema.org www.w3.org json-schema.org";
    let is_known = |part: &str| {
        let is_name = is_given_name(part) || is_family_name(part);
        let digits = part.bytes().filter(u8::is_ascii_digit).count();
        digits == part.len() && digits < 8
            || digits == 0
                && super::names::Name::read(part).is_readable()
                && (!is_name || is_word(part) && part.starts_with(char::is_lowercase))
    };
    match value.split_once("://") {
        Some(("gid", rest)) => rest.split('/').skip(1).all(is_known),
        Some((_, rest)) => rest.split('/').next().is_some_and(|host| is_among(STANDARDS, host)),
        None => value.starts_with('/') && value.split('/').all(is_known),
    }
}

/// Whether a sentence names a person, as `Goodwill for James Johnson` does. A title such as `Madison Boot` or `Jules
/// Verne House` names a thing.
pub fn names_person_in_sentence(value: &str) -> bool {
    const PREPOSITIONS: &str =
        "for by from to with ask contact call für von mit pour par avec para por con per voor door met";
    let words: Vec<&str> = value.split(' ').take(400).collect();
    let is_person = |word: &str| PEOPLE.ending(&plain_letters(word).collect::<String>()).is_some();
    let is_capitalised = |word: &str| word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase);
    words.windows(3).enumerate().any(|(at, run)| {
        let family = run[2].trim_end_matches(|c: char| !c.is_alphabetic());
        let is_continued = family == run[2] && words.get(at + 3).is_some_and(|next| is_capitalised(next));
        (run[0].ends_with(':') || is_among(PREPOSITIONS, run[0]) && run[0].starts_with(char::is_lowercase))
            && is_capitalised(run[1])
            && is_capitalised(family)
            && !is_continued
            && (is_given_name(run[1]) || run[0].ends_with(':') && is_person(run[0]))
            && !is_word(run[1])
            && !is_word(family)
    })
}

/// Whether a value could single someone out, as a name, a login or a number does, and a diagnosis does not.
pub fn could_identify(value: &str) -> bool {
    value.contains(|c: char| c.is_ascii_digit() || c == '@')
        || is_login(value)
        || could_be_name(value) && !is_trait(value)
}

/// Whether the value is a name of several words, none of which discovery knows from the names of columns.
pub fn is_unlisted_name(value: &str) -> bool {
    let is_unknown = |word: &str| word.len() > 3 && !super::names::Name::read(word).is_readable();
    value.contains(' ') && could_be_name(value) && value.split(' ').all(is_unknown)
}

/// Whether the value looks like a person's name, even one that is not in the name lists.
pub fn could_be_name(value: &str) -> bool {
    name_words(value)
        .is_some_and(|words| words.iter().all(|word| is_initial(word) || is_particle(word) || !is_word(word)))
        || is_full_name(value)
}
