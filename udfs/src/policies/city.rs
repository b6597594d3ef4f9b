use crate::Kind;
use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{LOCALE, Picker, WordLists};

pub static POLICY: Policy = Policy {
    name: "city",
    summary: "Replaces the value with a real city, in the same letter case. The result has at most 10 characters, or \
              as many as the original if that is longer.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Springfield"),
    build: |setup| Picker::boxed(&WORDS, setup),
};

static WORDS: WordLists = WordLists::new(&veilflow_data::CITY, 10);
