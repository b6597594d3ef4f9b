use crate::Kind;
use crate::policy::{Example, Policy, REPEATABLE, SCOPE};
use crate::words::{LOCALE, Picker, WordLists};

pub static POLICY: Policy = Policy {
    name: "country",
    summary: "A real country, in the value's case, of at most 10 characters or the value's own length.",
    kinds: &[Kind::Text],
    one_to_one: false,
    options: &[LOCALE, SCOPE, REPEATABLE],
    example: Example::of("Portugal"),
    build: |setup| Picker::boxed(&WORDS, setup),
};

static WORDS: WordLists = WordLists::new(&veilflow_data::COUNTRY, 10);
