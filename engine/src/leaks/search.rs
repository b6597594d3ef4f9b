//! Matches the distinctive real values against the copy's text, within the memory budget at any size.
//!
//! The real values go into a Bloom filter, and into buckets. What passes the filter goes into buckets too, and each
//! pair of buckets is then joined exactly.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, ArrayRef};
use veilflow_connectors::{Budget, Error, Result};
use veilflow_udfs::{Fingerprint, Fingerprints, Letters, searchable_text};

use crate::spill::Buckets;

/// Longer numbers do not meet by chance.
const CHANCY_DIGITS: usize = 20;
/// A record is a hash, the number of a column, and a count.
const RECORD_BYTES: usize = 16;
/// Set in the count of a value that is all digits.
const IS_NUMBER: u32 = 1 << 31;

pub struct Search {
    filter: Fingerprints,
    real: Buckets,
    candidates: Buckets,
    /// How many real values are numbers of each length.
    numbers: [AtomicU64; CHANCY_DIGITS],
    values: AtomicU64,
    /// For each column of the copy, the matches of numbers that chance alone would give.
    chance: Mutex<HashMap<u32, f64>>,
}

/// How often a column of the copy has values of one masked column.
pub struct Match {
    pub column: u32,
    pub origin: u32,
    pub count: u64,
}

fn record(hash: u64, column: u32, count: u32, bytes: &mut Vec<u8>) {
    bytes.extend((u128::from(hash) << 64 | u128::from(column) << 32 | u128::from(count)).to_le_bytes());
}

fn records(bytes: &[u8]) -> impl Iterator<Item = (u64, u32, u32)> {
    let numbers = bytes.as_chunks::<RECORD_BYTES>().0.iter().map(|record| u128::from_le_bytes(*record));
    numbers.map(|number| ((number >> 64) as u64, (number >> 32) as u32, number as u32))
}

impl Search {
    pub fn new(expected_values: u64, budget: Budget, folder: &Path) -> Self {
        let buckets = || Buckets::new(expected_values * RECORD_BYTES as u64, budget, folder.into());
        Self {
            filter: Fingerprints::new(expected_values, budget.working_bytes() / 2),
            real: buckets(),
            candidates: buckets(),
            numbers: Default::default(),
            values: AtomicU64::new(0),
            chance: Mutex::default(),
        }
    }

    /// How many real values are looked for. One that repeats may count more than once.
    pub fn values(&self) -> u64 {
        self.values.load(Relaxed)
    }

    /// Adds the distinctive ones of a masked column's values, but for those that `masked` has as they were.
    pub fn add_real(&self, origin: u32, values: &ArrayRef, masked: Option<&ArrayRef>) -> Result<()> {
        let texts = searchable_text(values).map_err(Error::internal)?;
        let masked = masked
            .map(searchable_text)
            .transpose()
            .map_err(Error::internal)?
            .filter(|masked| masked.len() == texts.len());
        let mut letters = Letters::default();
        let mut found = Vec::with_capacity(texts.len());
        let mut recent = [0; 1024];
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            if masked.as_ref().is_none_or(|masked| masked.is_null(row) || masked.value(row) != text) {
                Fingerprint::of_distinctive(text, &mut letters, |fingerprint| {
                    let seen = std::mem::replace(&mut recent[fingerprint.hash as usize % 1024], fingerprint.hash);
                    found.extend((seen != fingerprint.hash).then_some(fingerprint));
                });
            }
        }
        let mut numbers = [0; CHANCY_DIGITS];
        for &fingerprint in &found {
            self.filter.insert(fingerprint);
            fingerprint
                .digits
                .and_then(|len| numbers.get_mut(usize::from(len)))
                .into_iter()
                .for_each(|count| *count += 1);
        }
        self.numbers.iter().zip(numbers).for_each(|(all, count)| _ = all.fetch_add(count, Relaxed));
        self.values.fetch_add(found.len() as u64, Relaxed);
        let hashes = found.iter().map(|fingerprint| fingerprint.hash).enumerate();
        self.real.add(hashes, |at, bytes| record(found[at].hash, origin, 0, bytes))
    }

    /// Looks through a column of the copy. With `before`, only what the source's cell had too counts, as a mask may
    /// well invent someone who exists.
    pub fn add_copy(&self, column: u32, values: &ArrayRef, before: Option<&ArrayRef>) -> Result<()> {
        let texts = searchable_text(values).map_err(Error::internal)?;
        let before = before
            .map(searchable_text)
            .transpose()
            .map_err(Error::internal)?
            .filter(|before| before.len() == texts.len());
        let mut letters = Letters::default();
        let mut found = Vec::<Fingerprint>::new();
        let mut numbers = [0u64; CHANCY_DIGITS];
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            let first = found.len();
            self.filter.candidates(text, &mut letters, |candidate| {
                candidate
                    .digits
                    .and_then(|len| numbers.get_mut(usize::from(len)))
                    .into_iter()
                    .for_each(|count| *count += 1);
                found.extend(self.filter.may_hold(candidate).then_some(candidate));
            });
            if let Some(before) = before.as_ref().filter(|_| found.len() > first) {
                let mut earlier = std::collections::HashSet::new();
                self.filter.candidates(before.value(row), &mut letters, |candidate| _ = earlier.insert(candidate.hash));
                let survivors: Vec<_> =
                    found.drain(first..).filter(|candidate| earlier.contains(&candidate.hash)).collect();
                found.extend(survivors);
            }
        }
        // A candidate starts with the same six digits as some real number, and as many more share them as chance gives.
        let of_length = |len: usize| {
            let real = self.numbers[len].load(Relaxed) as f64;
            numbers[len] as f64 * (real / 1e6 + real.min(1.0)) / 10f64.powi(len as i32 - 6)
        };
        *self.chance.lock().unwrap_or_else(PoisonError::into_inner).entry(column).or_default() +=
            (0..CHANCY_DIGITS).map(of_length).sum::<f64>();
        found.sort_unstable_by_key(|candidate| candidate.hash);
        let runs: Vec<&[Fingerprint]> = found.chunk_by(|a, b| a.hash == b.hash).collect();
        self.candidates.add(runs.iter().map(|run| run[0].hash).enumerate(), |at, bytes| {
            let count = runs[at].len() as u32 | if runs[at][0].digits.is_some() { IS_NUMBER } else { 0 };
            record(runs[at][0].hash, column, count, bytes)
        })
    }

    /// The matches that chance does not explain.
    pub fn finish(&self) -> Result<Vec<Match>> {
        // By column and origin: the matches of words, and of numbers.
        let mut counts: HashMap<(u32, u32), [u64; 2]> = HashMap::new();
        for bucket in 0..self.candidates.count() {
            let candidates = self.candidates.take(bucket)?;
            if candidates.is_empty() {
                continue;
            }
            let mut origins: HashMap<u64, Option<u32>> = records(&candidates).map(|(hash, ..)| (hash, None)).collect();
            for (hash, origin, _) in records(&self.real.take(bucket)?) {
                origins.entry(hash).and_modify(|first| *first = Some(first.map_or(origin, |first| first.min(origin))));
            }
            for (origin, column, count) in
                records(&candidates).filter_map(|(hash, column, count)| Some((origins[&hash]?, column, count)))
            {
                counts.entry((column, origin)).or_default()[usize::from(count & IS_NUMBER != 0)] +=
                    u64::from(count & !IS_NUMBER);
            }
        }
        let chance = self.chance.lock().unwrap_or_else(PoisonError::into_inner);
        let settle = |((column, origin), [words, numbers]): ((u32, u32), [u64; 2])| {
            let expected = chance.get(&column).copied().unwrap_or(0.0);
            // The Chernoff bound on so many matches, if they fall as in a Poisson process.
            let ratio = numbers as f64 / expected.max(f64::MIN_POSITIVE);
            let is_beyond_chance = ratio > 2.0 && numbers as f64 * (1.0 - ratio.ln()) - expected < 0.03f64.ln();
            Match { column, origin, count: words + if is_beyond_chance { numbers } else { 0 } }
        };
        let mut matches: Vec<Match> = counts.into_iter().map(settle).filter(|found| found.count > 0).collect();
        matches.sort_by_key(|found| (found.column, found.origin));
        Ok(matches)
    }
}
