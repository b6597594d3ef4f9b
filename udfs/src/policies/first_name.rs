use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{EXCEPT, LOCALE, Picker, WordLists};
use crate::{Kind, PolicyTrait};

pub static POLICY: Policy = Policy {
    name: "first_name",
    summary: "Replaces the value with a real first name, in the same letter case. The result has at most 6 characters, \
              or as many as the original if that is longer.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[PolicyTrait::FirstName],
    options: &[EXCEPT, LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Margaret"),
    build: |setup| Picker::boxed(&WORDS, setup),
};

pub static WORDS: WordLists = WordLists::new(&veilflow_data::FIRST_NAME, 6);
