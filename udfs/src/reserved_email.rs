//! Generates email addresses that match the masked name, are unique, and can never receive mail.

use std::collections::HashMap;
use std::sync::OnceLock;

use arrow::array::{ArrayRef, AsArray};
use veilflow_data::{FIRST_NAME, LAST_NAME, LOCALES};

use crate::cipher::Prf;
use crate::format::rewrite_valid;
use crate::person_name::{is_family_name, is_given_name};
use crate::policies::{first_name, last_name};
use crate::policy::{Kernel, Masked, Scrambler, Setup};
use crate::text::{plain_letters, unpadded, unpadded_rows};
use crate::words::{NARROW_COLUMN_HELP, Picker, locale};
use crate::{MaskError, RuleError};

/// 17 letters hold 79 bits, enough to keep a billion addresses distinct even if they have the same name.
const HOST_LETTERS: usize = 17;
const MIN_HOST_LETTERS: usize = 4;
pub const DEFAULT_EMAIL_LENGTH: usize = 50;

pub struct ReservedEmail {
    given: Picker,
    family: Picker,
    host: Prf,
    /// A domain that RFC 2606 reserves, with a dot before it.
    domain: &'static str,
    /// The locale's names that have accents, by the ways in which an address spells them.
    accented: &'static HashMap<String, &'static str>,
    fallback: Scrambler,
    length: usize,
    host_letters: usize,
    ignores_case: bool,
    is_padded: bool,
}

impl ReservedEmail {
    pub fn new(setup: &Setup, domain: &'static str) -> Result<Self, RuleError> {
        let fixed = "a@".len() + domain.len();
        setup.require_width(fixed + MIN_HOST_LETTERS, NARROW_COLUMN_HELP)?;
        let length = setup
            .rule
            .count("length")
            .unwrap_or(DEFAULT_EMAIL_LENGTH)
            .min(setup.column_spec.max_chars.unwrap_or(usize::MAX))
            .max(fixed + MIN_HOST_LETTERS);
        let picker = |lists| Picker::new(lists, lists.words.name, setup);
        Ok(Self {
            given: picker(&first_name::WORDS)?,
            family: picker(&last_name::WORDS)?,
            host: setup.prf("reserved email")?,
            domain,
            accented: accented_names(LOCALES.iter().position(|&name| name == locale(setup.rule)).unwrap_or(0)),
            fallback: setup.scrambler("email")?,
            length,
            host_letters: (length - fixed).min(HOST_LETTERS),
            ignores_case: setup.column_spec.ignores_case,
            is_padded: setup.column_spec.is_padded,
        })
    }

    /// The name as a column of names would have it, so that both are masked alike.
    fn with_accents<'a>(&self, name: &'a str) -> &'a str {
        self.accented.get(name).copied().unwrap_or(name)
    }
}

fn accented_names(locale: usize) -> &'static HashMap<String, &'static str> {
    static NAMES: [OnceLock<HashMap<String, &str>>; 4] = [const { OnceLock::new() }; 4];
    NAMES[locale].get_or_init(|| {
        let names = || [&FIRST_NAME, &LAST_NAME].into_iter().flat_map(|list| list.texts[locale].lines());
        let mut accented = HashMap::new();
        for name in names().filter(|name| !name.is_ascii()) {
            let umlauts = [("ä", "ae"), ("ö", "oe"), ("ü", "ue")].into_iter();
            let spelled_out = umlauts.fold(name.to_lowercase(), |name, (umlaut, pair)| name.replace(umlaut, pair));
            accented.extend([name, &spelled_out].map(|spelling| (plain_letters(spelling).collect(), name)));
        }
        accented
    })
}

/// Returns the words of the local part that are most likely to be the given name and the surname.
fn names_in(address: &str) -> (&str, &str) {
    let mailbox = address.split(['@', '+']).next().unwrap_or_default();
    let mut words = mailbox.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    match (words.next().unwrap_or(mailbox), words.next_back()) {
        (first, Some(last)) if is_given_name(last) && !is_given_name(first) && first.len() > 1 => (last, first),
        (first, Some(last)) if last.len() == 1 => (last, first),
        (first, Some(last)) => (first, last),
        (only, None) => {
            let splits = || (1..only.len().min(13)).rev().filter_map(|at| only.split_at_checked(at));
            let joined = splits().find(|(given, family)| given.len() > 3 && family.len() > 2 && is_given_name(given));
            let with_initial = || only.split_at_checked(1).filter(|(_, family)| is_family_name(family));
            joined.or_else(with_initial).filter(|_| !is_family_name(only)).unwrap_or((only, only))
        }
    }
}

impl Kernel for ReservedEmail {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let mut folded = String::new();
        let names: Vec<_> = unpadded_rows(values).map(names_in).collect();
        let given = self.given.pick(names.iter().map(|(given, _)| self.with_accents(given)));
        let family = self.family.pick(names.iter().map(|(_, family)| self.with_accents(family)));
        let hosts =
            self.host.draw(unpadded_rows(values).map(|value| self.host.folded_block(value, &mut folded)).collect());
        let rows: Vec<_> = values.iter().zip(0..).map(|(value, row)| value?.contains('@').then_some(row)).collect();
        rewrite_valid(
            &self.fallback,
            values,
            &rows,
            |_| false,
            |&row: &usize, text| {
                let letters = |word| plain_letters(word).filter(char::is_ascii_alphabetic);
                let start = text.len();
                text.extend(letters(given[row].word).chain(['.']).chain(letters(family[row].word)));
                text.truncate(start + self.length - self.host_letters - self.domain.len() - 1);
                text.truncate(text.trim_end_matches('.').len());
                text.push('@');
                // Addresses that differ only in case or trailing spaces get results that differ only in the host's
                // case.
                let value = if self.is_padded { unpadded(values.value(row)) } else { values.value(row) };
                let is_canonical = !value.contains(char::is_uppercase) && unpadded(value).len() == value.len();
                let mut capitals = match is_canonical || self.ignores_case {
                    true => 0,
                    false => self.host.draw(vec![self.host.block(value.as_bytes())])[0] >> 100 | 1,
                };
                let mut draw = hosts[row];
                for _ in 0..self.host_letters {
                    text.push(char::from(if capitals & 1 == 1 { b'A' } else { b'a' } + (draw % 26) as u8));
                    (draw, capitals) = (draw / 26, capitals >> 1);
                }
                text.push_str(self.domain);
            },
        )
    }

    fn one_to_one(&self) -> Option<bool> {
        Some(self.host_letters == HOST_LETTERS)
    }
}
