use crate::Kind;
use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{EXCEPT, LOCALE, Picker, WordLists};

pub static POLICY: Policy = Policy {
    name: "first_name",
    summary: "A real first name, in the value's case, of at most 6 characters or the value's own length.",
    kinds: &[Kind::Text],
    one_to_one: false,
    options: &[EXCEPT, LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Margaret"),
    build: |setup| Picker::boxed(&WORDS, setup),
};

pub static WORDS: WordLists = WordLists::new(&veilflow_data::FIRST_NAME, 6);
