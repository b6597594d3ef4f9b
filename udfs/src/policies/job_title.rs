use crate::Kind;
use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{LOCALE, Picker, WordLists};

pub static POLICY: Policy = Policy {
    name: "job_title",
    summary: "A real job title, in the value's case, of at most 16 characters or the value's own length.",
    kinds: &[Kind::Text],
    one_to_one: false,
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Sales Support Agent"),
    build: |setup| Picker::boxed(&WORDS, setup),
};

static WORDS: WordLists = WordLists::new(&veilflow_data::JOB_TITLE, 16);
