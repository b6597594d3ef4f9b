//! Interprets the name of a column, a key or a table, in any naming convention.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::categories::{Category, FULL_NAME, NAMED, PROSE, STREET, TRAIT};
use super::vocabulary::*;
use crate::text::plain_letters;

/// The purpose that a name suggests for a column that holds nothing personal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Id,
    Number,
    Flag,
    Time,
    Code,
    Amount,
    Label,
}

/// A category with a term that appears in a name.
#[derive(Clone, Copy)]
pub struct Mention {
    pub category: &'static Category,
    /// Whether the term counts only if the table is about people.
    pub needs_person: bool,
    /// Whether the term is the head noun of the name. In `login_block`, `login` is not.
    pub is_head: bool,
}

#[derive(Clone, Default)]
pub struct Name {
    pub words: Vec<String>,
    /// The categories whose terms appear in the name, best match first.
    pub mentions: Vec<Mention>,
    pub role: Option<Role>,
}

/// Splits a name into words at every non-letter, and at every capital that starts a word.
fn words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().take(256).collect();
    let mut words = vec![String::new()];
    for (at, &character) in characters.iter().enumerate() {
        let is_lower = |at: usize| characters.get(at).is_some_and(|c| c.is_lowercase());
        if !character.is_alphabetic() || character.is_uppercase() && (is_lower(at.wrapping_sub(1)) || is_lower(at + 1))
        {
            words.push(String::new());
        }
        words.last_mut().into_iter().for_each(|word| word.extend(character.is_alphabetic().then_some(character)));
    }
    words.iter().filter(|word| !word.is_empty()).map(|word| plain_letters(word).collect()).collect()
}

#[derive(Clone, Copy)]
struct Term {
    /// The index of the term's category in [`NAMED`].
    category: usize,
    needs_person: bool,
}

struct Terms {
    whole: HashMap<&'static str, Vec<Term>>,
    /// The terms that also match inside a longer word.
    inner: Vec<(&'static str, Term)>,
    /// The terms for traits, keyed by their legacy abbreviations, such as `dsbl` for `disability`.
    by_consonants: HashMap<String, &'static str>,
}

static TERMS: LazyLock<Terms> = LazyLock::new(|| {
    let mut terms = Terms { whole: HashMap::new(), inner: Vec::new(), by_consonants: HashMap::new() };
    for (category, named) in NAMED.iter().enumerate() {
        for (list, needs_person) in [(named.terms, false), (named.person_terms, true)] {
            for text in list.split_ascii_whitespace() {
                let term = Term { category, needs_person };
                terms.whole.entry(text.trim_end_matches('*')).or_default().push(term);
                terms.inner.extend(text.strip_suffix('*').map(|text| (text, term)));
            }
        }
    }
    for text in TRAIT.terms.split_ascii_whitespace().map(|text| text.trim_end_matches('*')) {
        let consonants: String =
            text.chars().enumerate().filter(|(at, c)| *at == 0 || !"aeiou".contains(*c)).map(|(_, c)| c).collect();
        for start in (4..=consonants.len()).filter_map(|length| consonants.get(..length)) {
            terms.by_consonants.entry(start.into()).or_insert(text);
        }
    }
    terms
});

const MAX_TERM_WORDS: usize = 4;

fn mentions(words: &[String]) -> Vec<Mention> {
    let runs = (0..words.len())
        .flat_map(|start| (start + 1..=words.len().min(start + MAX_TERM_WORDS)).map(move |end| (start, end)));
    let mut found = Vec::new();
    for (start, end) in runs {
        let before = &words[..start];
        let run = words[start..end].concat();
        let after = &words[end..];
        let inner = TERMS.inner.iter().filter(|(text, _)| {
            let rest = (end == start + 1 && run.len() > text.len()).then(|| run.split_once(text)).flatten();
            rest.is_some_and(|(front, back)| !QUESTIONS.has(front) && !ABOUT.has(back))
        });
        // A word for a person may be a prefix, as in `customername`.
        let joined = run.strip_suffix("name").filter(|front| end == start + 1 && PEOPLE.has(front));
        let singular = || TERMS.whole.get(run.strip_suffix('s').filter(|stem| stem.len() > 4)?);
        let whole = TERMS
            .whole
            .get(run.as_str())
            .or_else(singular)
            .or_else(|| joined.and_then(|_| TERMS.whole.get("fullname")));
        // Legacy systems truncate names.
        let whole = whole.or_else(|| {
            let is_truncated = end == start + 1 && run.len() >= 7 && !is_common_word(&run);
            TERMS
                .inner
                .iter()
                .find(|(text, _)| is_truncated && text.starts_with(&run))
                .and_then(|(text, _)| TERMS.whole.get(text))
        });
        let whole = whole.or_else(|| {
            TERMS.whole.get(TERMS.by_consonants.get(&run).filter(|_| end == start + 1 && !is_known(&run))?)
        });
        let whole = whole.into_iter().flatten().map(|term| (run.len(), *term));
        for (length, term) in whole.chain(inner.map(|(text, term)| (text.len(), *term))) {
            let category = NAMED[term.category];
            // An id, a code or a flag for a trait reveals the trait.
            let qualifies = |word: &String| {
                QUALIFIERS.has(word)
                    || PEOPLE.has(word)
                    || *category == TRAIT && (IDS.has(word) || CODES.has(word) || FLAGS.has(word))
            };
            let is_metadata = after.last().is_some_and(|word| ABOUT.has(word))
                || before.first().is_some_and(|word| QUESTIONS.has(word) || term.needs_person && IDS.has(word));
            let describes_thing =
                term.needs_person && *category != TRAIT && before.last().is_some_and(|word| is_thing(word));
            if is_metadata && *category != TRAIT || describes_thing {
                continue;
            }
            let is_head = after.iter().all(qualifies)
                && (after.is_empty()
                    || !term.needs_person
                    || *category == TRAIT
                    || after.iter().all(|word| PEOPLE.has(word)));
            let has_person = before.last().into_iter().chain(after.first()).any(|word| PEOPLE.has(word));
            // `address` is the least specific term, as `email_address` and `ip_address` show.
            let is_specific = *category != STREET && !term.needs_person;
            let rank = (is_head, is_specific, after.is_empty(), length, std::cmp::Reverse(term.category));
            found.push((rank, Mention { category, needs_person: term.needs_person && !has_person, is_head }));
        }
    }
    found.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
    found.into_iter().map(|(_, mention)| mention).collect()
}

fn is_thing(word: &str) -> bool {
    const NAMED_THINGS: &str = "file host domain org organization organisation school street company";
    !PEOPLE.has(word)
        && ([&THINGS, &LISTS, &CODES].iter().any(|list| list.has(word)) || crate::text::is_among(NAMED_THINGS, word))
}

/// Infers the role from a leading `id`, then the last word, then the first word, as in `is_open` and `fecha_alta`.
fn role(words: &[String]) -> Option<Role> {
    let lists = [
        (&IDS, Role::Id),
        (&TIMES, Role::Time),
        (&NUMBERS, Role::Number),
        (&FLAGS, Role::Flag),
        (&CODES, Role::Code),
        (&AMOUNTS, Role::Amount),
        (&LABELS, Role::Label),
    ];
    let role_of_word = |word: &String| {
        let ending =
            lists.iter().rev().filter_map(|(list, role)| Some((list.ending(word)?, *role))).max_by_key(|(len, _)| *len);
        let short = [
            ("id", Role::Id),
            ("nr", Role::Number),
            ("no", Role::Number),
            ("art", Role::Code),
            ("typ", Role::Code),
            ("dat", Role::Time),
            ("dt", Role::Time),
            ("cd", Role::Code),
        ];
        let ends_short = || {
            short
                .into_iter()
                .find(|(end, _)| word.len() >= end.len() + 2 && word.ends_with(end) && !is_common_word(word))
        };
        ending.map(|(_, role)| role).or_else(|| ends_short().map(|(_, role)| role))
    };
    let leading_id = words.first().filter(|word| IDS.has(word));
    leading_id.into_iter().chain(words.last()).chain(words.first()).chain(words).find_map(role_of_word)
}

fn is_known(word: &str) -> bool {
    let lists = [
        &PEOPLE,
        &BELONGINGS,
        &THINGS,
        &LISTS,
        &IDS,
        &NUMBERS,
        &PAPERS,
        &CODES,
        &FLAGS,
        &TIMES,
        &EVENTS,
        &AMOUNTS,
        &LABELS,
        &QUALIFIERS,
    ];
    is_common_word(word) || TERMS.whole.contains_key(word) || lists.iter().any(|list| list.ending(word).is_some())
}

impl Name {
    pub fn read(name: &str) -> Self {
        let written = words(name);
        let words: Vec<String> = written.iter().map(|word| expansion(word).unwrap_or(word).into()).collect();
        let mut found = mentions(&written);
        if words != written {
            found.extend(mentions(&words));
        }
        Self { mentions: found, role: role(&words), words }
    }

    pub fn has(&self, list: &Words) -> bool {
        self.words.iter().any(|word| list.is_in(word))
    }

    pub fn has_any_word(&self, list: &str) -> bool {
        self.words.iter().any(|word| crate::text::is_among(list, word))
    }

    /// Whether every word is a common word or is in the discovery vocabulary.
    pub fn is_readable(&self) -> bool {
        self.words.iter().all(|word| is_known(word))
    }

    /// Whether the name has an unknown abbreviation, as `vet_ind` does.
    pub fn has_unknown_abbreviation(&self) -> bool {
        self.words.iter().any(|word| word.len() <= 5 && !is_known(word))
    }

    /// Whether the name is as generic as `value`, `c7` or `line1`, and so takes its meaning from its parent.
    pub fn is_generic(&self) -> bool {
        const GENERIC: &str = "amount amt content col column columna field fld item entry before after was now";
        self.words.iter().all(|word| word.len() == 1 || QUALIFIERS.has(word) || crate::text::is_among(GENERIC, word))
    }

    /// Whether this is the name of a spare column, or an unknown abbreviation. A long unknown word is more likely to be
    /// in another language.
    pub fn is_cryptic(&self) -> bool {
        const SPARE: &str = "col column field fld attr attribute misc extra custom udf spare filler aux reserve free \
                             frei feld zusatz libre champ campo libero vrij veld";
        self.has_any_word(SPARE) && self.words.iter().all(|word| word.len() <= 6 || crate::text::is_among(SPARE, word))
            || self.words.iter().all(|word| word.len() == 1)
            || self.role.is_none() && !self.is_readable() && self.words.iter().all(|word| word.len() <= 5)
    }

    /// Whether the name suggests a foreign key to a person, as `customer_id` and `created_by` do.
    pub fn refers_to_person(&self) -> bool {
        let is_key = matches!(self.role, Some(Role::Id | Role::Number));
        let mut others = self.words.iter().filter(|word| !IDS.has(word) && !NUMBERS.has(word));
        others.next_back().is_some_and(|word| {
            let stem = word.strip_suffix("id").or(word.strip_suffix("nr")).unwrap_or(word);
            word == "by" || is_key && (PEOPLE.has(word) || PEOPLE.has(stem))
        })
    }

    /// Whether the name ends in a word for a person or for a person's office, as `site_manager_name` does.
    pub fn denotes_person(&self) -> bool {
        let mut words = self.words.iter().rev().filter(|word| !QUALIFIERS.has(word) && !LABELS.has(word));
        words.next().is_some_and(|word| PEOPLE.ending(word).is_some() || crate::text::is_among(OFFICES, word))
    }

    /// The category that fields inherit from a table or a parent with this name.
    pub fn category_of_children(&self) -> Option<&'static Category> {
        let is_inheritable = |mention: &&Mention| {
            mention.is_head
                && *mention.category != PROSE
                && (!mention.needs_person || *mention.category == TRAIT || *mention.category == FULL_NAME)
        };
        self.mentions.iter().find(is_inheritable).map(|mention| mention.category)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_several_languages_and_spellings() {
        let holds = |name| {
            let head = Name::read(name).mentions.into_iter().find(|mention| mention.is_head && !mention.needs_person);
            head.map_or("", |mention| mention.category.holds)
        };
        for (name, expected) in [
            ("EmailAddress", "email addresses"),
            ("e_mail", "email addresses"),
            ("CUSTEMAIL2", "email addresses"),
            ("last_login_ip", "IP addresses"),
            ("ip_address", "IP addresses"),
            ("Straße", "street addresses"),
            ("billing_address_city", "the towns of addresses"),
            ("prénom", "first names"),
            ("teléfono_móvil", "phone numbers"),
            ("password_hash", "passwords, keys or tokens"),
            ("wpa_psk", "passwords, keys or tokens"),
            ("nato_a", "the towns of addresses"),
            ("customerName", "people's names"),
            ("PAT_LNM", "last names"),
            ("geboortedatum", "birth dates"),
            ("user_name", "user names"),
            ("religion_id", "sensitive traits"),
            ("file_name", ""),
            ("name", ""),
            ("email_verified_at", ""),
            ("address_id", ""),
            ("has_phone", ""),
            ("login_block", ""),
            ("shipping_method", ""),
        ] {
            assert_eq!(holds(name), expected, "{name}");
        }
    }
}
