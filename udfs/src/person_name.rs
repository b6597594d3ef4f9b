//! Recognizes the words that make up people's names.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::policies::{first_name, last_name};
use crate::text::{fold_case, is_among};
use crate::words::WordLists;

fn folded(lists: &WordLists) -> HashSet<String> {
    lists.all().map(|word| fold_case(word, &mut String::new()).to_owned()).collect()
}

static GIVEN_NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| folded(&first_name::WORDS));
static FAMILY_NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| folded(&last_name::WORDS));

fn is_listed(names: &HashSet<String>, word: &str) -> bool {
    word.len() <= 24 && names.contains(fold_case(word, &mut String::new()))
}

pub fn is_given_name(word: &str) -> bool {
    is_listed(&GIVEN_NAMES, word)
}

pub fn is_family_name(word: &str) -> bool {
    is_listed(&FAMILY_NAMES, word)
}

pub fn is_initial(word: &str) -> bool {
    let mut letters = word.trim_end_matches('.').chars();
    letters.next().is_some_and(char::is_alphabetic) && letters.next().is_none()
}

pub fn is_title(word: &str) -> bool {
    const TITLES: &str = "mr mrs ms mx miss dr prof sir dame herr herrn frau mme mlle monsieur madame sr sra srta \
                          señor señora sig dott dhr mevr";
    is_among(TITLES, word.trim_end_matches('.'))
}

/// Whether the word is a particle that starts a surname, such as `van`.
pub fn is_particle(word: &str) -> bool {
    is_among("van von der den de del della da das dos di du la le ten ter bin al el", word)
}
