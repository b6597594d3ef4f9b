//! Enumerates the strings that a regular expression matches, using its automaton with a count on every edge.

use std::collections::HashMap;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use crate::RuleError;

const MAX_BYTES: usize = 1000;
const MAX_STATES: usize = 50_000;
const MAX_AUTOMATON_BYTES: usize = 32 << 20;

/// A range of bytes that all lead to the same state.
struct Edge {
    first: u8,
    last: u8,
    to: u32,
    /// The number of strings from the source state that sort before those that follow this edge.
    before: u128,
}

#[derive(Default)]
struct State {
    accepts: bool,
    edges: Vec<Edge>,
    /// The number of strings that lead from this state to a match. `longest` is their maximum length in characters.
    size: u128,
    longest: usize,
}

/// The set of matching strings, as an automaton. The last state in the list is the start state.
pub(crate) struct Language(Vec<State>);

fn too_large(why: &str) -> RuleError {
    let help = "bound each repetition, as in {1,12}; for long or open-ended values use `format_preserving`";
    RuleError::new(format!("it is too large: {why}"), help)
}

fn too_complex<E>(_: E) -> RuleError {
    too_large("it takes too many states to describe")
}

struct Explorer {
    dfa: DFA,
    cache: Cache,
    /// `None` while a state's successors are being explored.
    seen: HashMap<LazyStateID, Option<u32>>,
    states: Vec<State>,
}

impl Explorer {
    fn explore(&mut self, id: LazyStateID, depth: usize) -> Result<u32, RuleError> {
        if let Some(known) = self.seen.get(&id) {
            return known.ok_or_else(|| too_large("`*` or `+` lets it go on without end"));
        }
        if depth > MAX_BYTES {
            return Err(too_large("a value can be over 1,000 bytes long"));
        } else if self.seen.len() > MAX_STATES {
            return Err(too_complex(()));
        }
        self.seen.insert(id, None);
        let accepts = self.dfa.next_eoi_state(&mut self.cache, id).map_err(too_complex)?.is_match();
        let mut state = State { accepts, size: accepts.into(), ..State::default() };
        for byte in (0..=u8::MAX).filter(|byte| !byte.is_ascii_control()) {
            let next = self.dfa.next_state(&mut self.cache, id, byte).map_err(too_complex)?;
            if next.is_dead() {
                continue;
            }
            let to = self.explore(next, depth + 1)?;
            let State { size, longest, .. } = self.states[to as usize];
            match state.edges.last_mut() {
                _ if size == 0 => continue,
                Some(edge) if edge.to == to && edge.last + 1 == byte => edge.last = byte,
                _ => state.edges.push(Edge { first: byte, last: byte, to, before: state.size }),
            }
            let starts_character = byte & 0xc0 != 0x80;
            state.longest = state.longest.max(longest + usize::from(starts_character));
            state.size = state.size.checked_add(size).ok_or_else(|| too_large("it has over 2^128 values"))?;
        }
        self.states.push(state);
        self.seen.insert(id, Some(self.states.len() as u32 - 1));
        Ok(self.states.len() as u32 - 1)
    }
}

impl Language {
    pub fn of(regex: &str) -> Result<Self, RuleError> {
        regex_syntax::parse(regex).map_err(|error| RuleError::of_regex(Some(&error)))?;
        let config = DFA::config().match_kind(MatchKind::All).cache_capacity(MAX_AUTOMATON_BYTES);
        let dfa = DFA::builder()
            // Clearing the cache would renumber the states.
            .configure(config.minimum_cache_clear_count(Some(0)))
            .thompson(thompson::Config::new().nfa_size_limit(Some(MAX_AUTOMATON_BYTES / 4)))
            .build(regex)
            .map_err(|_| too_large("it takes too many states to describe, or has a `\\b`"))?;
        let mut cache = dfa.create_cache();
        let start = dfa.start_state(&mut cache, &start::Config::new().anchored(Anchored::Yes)).map_err(too_complex)?;
        let mut explorer = Explorer { dfa, cache, seen: HashMap::new(), states: Vec::new() };
        explorer.explore(start, 0)?;
        Ok(Self(explorer.states))
    }

    fn start(&self) -> &State {
        &self.0[self.0.len() - 1]
    }

    pub fn size(&self) -> u128 {
        self.start().size
    }

    pub fn size_without_empty(&self) -> u128 {
        self.size() - u128::from(self.start().accepts)
    }

    pub fn longest(&self) -> usize {
        self.start().longest
    }

    /// Whether any position accepts both cases of a letter.
    pub fn mixes_cases(&self) -> bool {
        let accepts_both =
            |state: &State, letter: u8| state.edge(letter).is_some() && state.edge(letter ^ CASE_BIT).is_some();
        self.0.iter().any(|state| (b'a'..=b'z').any(|letter| accepts_both(state, letter)))
    }

    /// Returns the number of matching strings that sort before `text`, or `None` if `text` does not match.
    pub fn rank(&self, text: &str, ignore_case: bool) -> Option<u128> {
        let mut state = self.start();
        let mut rank = 0;
        for mut byte in text.bytes() {
            if ignore_case && byte.is_ascii_alphabetic() && state.edge(byte).is_none() {
                byte ^= CASE_BIT;
            }
            let edge = state.edge(byte)?;
            state = &self.0[edge.to as usize];
            rank += edge.before + u128::from(byte - edge.first) * state.size;
        }
        state.accepts.then_some(rank)
    }

    pub fn unrank(&self, mut rank: u128, bytes: &mut Vec<u8>) {
        let mut state = self.start();
        while let Some(edge) = state.edges.iter().rfind(|edge| edge.before <= rank) {
            state = &self.0[edge.to as usize];
            let steps = (rank - edge.before) / state.size;
            bytes.push(edge.first + steps as u8);
            rank -= edge.before + steps * state.size;
        }
    }
}

const CASE_BIT: u8 = b'a' ^ b'A';

impl State {
    fn edge(&self, byte: u8) -> Option<&Edge> {
        self.edges.iter().find(|edge| byte <= edge.last).filter(|edge| edge.first <= byte)
    }
}
