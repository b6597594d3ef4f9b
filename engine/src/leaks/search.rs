//! Matches the distinctive real values against the copy's text, within the memory budget at any size.
//!
//! The hashes of the real values go into a Bloom filter and into buckets. Candidates from the copy that pass the filter
//! go into buckets too, and each pair of buckets is then joined exactly.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, StringArray};
use veilflow_connectors::{Budget, Error, Result};
use veilflow_udfs::{Fingerprint, FingerprintFilter, WordBuffer, searchable_text};

use crate::spill::Buckets;

/// Numbers with at least this many digits do not match by chance.
const CHANCE_DIGITS_LIMIT: usize = 20;
/// A record is a hash, a column id and a count.
const RECORD_BYTES: usize = 16;
/// This bit is set in the count of a value that has only digits.
const IS_NUMBER: u32 = 1 << 31;

pub struct LeakSearch {
    filter: FingerprintFilter,
    real: Buckets,
    candidates: Buckets,
    /// The number of real values that are numbers, indexed by their length.
    numbers_by_length: [AtomicU64; CHANCE_DIGITS_LIMIT],
    values: AtomicU64,
    /// For each column of the copy, how many numbers are expected to match by chance.
    chance_matches: Mutex<HashMap<u32, f64>>,
}

/// How often a column of the copy contains the real values of one masked column.
pub struct ColumnMatch {
    pub column: u32,
    pub origin: u32,
    pub count: u64,
}

fn write_record(hash: u64, column: u32, count: u32, bytes: &mut Vec<u8>) {
    bytes.extend((u128::from(hash) << 64 | u128::from(column) << 32 | u128::from(count)).to_le_bytes());
}

fn records(bytes: &[u8]) -> impl Iterator<Item = (u64, u32, u32)> {
    let numbers = bytes.as_chunks::<RECORD_BYTES>().0.iter().map(|record| u128::from_le_bytes(*record));
    numbers.map(|number| ((number >> 64) as u64, (number >> 32) as u32, number as u32))
}

/// Returns the texts of `values`, and those of `other` if the two have the same number of texts.
fn aligned_texts(values: &ArrayRef, other: Option<&ArrayRef>) -> Result<(StringArray, Option<StringArray>)> {
    let texts = searchable_text(values).map_err(Error::internal)?;
    let other = other.map(searchable_text).transpose().map_err(Error::internal)?;
    let other = other.filter(|other| other.len() == texts.len());
    Ok((texts, other))
}

fn count_number(counts_by_length: &mut [u64], fingerprint: Fingerprint) {
    if let Some(count) = fingerprint.digits.and_then(|len| counts_by_length.get_mut(usize::from(len))) {
        *count += 1;
    }
}

impl LeakSearch {
    pub fn new(expected_values: u64, budget: Budget, folder: &Path) -> Self {
        let buckets = || Buckets::new(expected_values * RECORD_BYTES as u64, budget, folder.into());
        Self {
            filter: FingerprintFilter::new(expected_values, budget.working_bytes() / 2),
            real: buckets(),
            candidates: buckets(),
            numbers_by_length: Default::default(),
            values: AtomicU64::new(0),
            chance_matches: Mutex::default(),
        }
    }

    /// Returns the number of real values to search for. A repeated value may be counted more than once.
    pub fn values(&self) -> u64 {
        self.values.load(Relaxed)
    }

    /// Adds a masked column's distinctive values, except those that are unchanged in `masked`.
    pub fn add_real(&self, origin: u32, values: &ArrayRef, masked: Option<&ArrayRef>) -> Result<()> {
        let (texts, masked) = aligned_texts(values, masked)?;
        let mut letters = WordBuffer::default();
        let mut fingerprints = Vec::with_capacity(texts.len());
        let mut recent = [0; 1024];
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            if masked.as_ref().is_none_or(|masked| masked.is_null(row) || masked.value(row) != text) {
                Fingerprint::of_distinctive(text, &mut letters, |fingerprint| {
                    let seen = std::mem::replace(&mut recent[fingerprint.hash as usize % 1024], fingerprint.hash);
                    fingerprints.extend((seen != fingerprint.hash).then_some(fingerprint));
                });
            }
        }
        let mut numbers = [0; CHANCE_DIGITS_LIMIT];
        for &fingerprint in &fingerprints {
            self.filter.insert(fingerprint);
            count_number(&mut numbers, fingerprint);
        }
        self.numbers_by_length.iter().zip(numbers).for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
        self.values.fetch_add(fingerprints.len() as u64, Relaxed);
        let hashes = fingerprints.iter().map(|fingerprint| fingerprint.hash).enumerate();
        self.real.add(hashes, |index, bytes| write_record(fingerprints[index].hash, origin, 0, bytes))
    }

    /// Searches a column of the copy. With `before`, a match counts only if the source cell contained it too, because a
    /// mask may generate a real person's value by chance.
    pub fn search_column(&self, column: u32, values: &ArrayRef, before: Option<&ArrayRef>) -> Result<()> {
        let (texts, before) = aligned_texts(values, before)?;
        let mut letters = WordBuffer::default();
        let mut fingerprints = Vec::<Fingerprint>::new();
        let mut numbers = [0u64; CHANCE_DIGITS_LIMIT];
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            let first = fingerprints.len();
            self.filter.candidates(text, &mut letters, |candidate| {
                count_number(&mut numbers, candidate);
                fingerprints.extend(self.filter.may_contain_fingerprint(candidate).then_some(candidate));
            });
            if let Some(before) = before.as_ref().filter(|_| fingerprints.len() > first) {
                let mut in_source = std::collections::HashSet::new();
                self.filter
                    .candidates(before.value(row), &mut letters, |candidate| _ = in_source.insert(candidate.hash));
                let survivors: Vec<_> =
                    fingerprints.drain(first..).filter(|candidate| in_source.contains(&candidate.hash)).collect();
                fingerprints.extend(survivors);
            }
        }
        // Every candidate shares its first six digits with one real number, and by chance with a millionth of the rest.
        let expected_for_length = |len: usize| {
            let real = self.numbers_by_length[len].load(Relaxed) as f64;
            numbers[len] as f64 * (real / 1e6 + real.min(1.0)) / 10f64.powi(len as i32 - 6)
        };
        *self.chance_matches.lock().unwrap_or_else(PoisonError::into_inner).entry(column).or_default() +=
            (0..CHANCE_DIGITS_LIMIT).map(expected_for_length).sum::<f64>();
        fingerprints.sort_unstable_by_key(|candidate| candidate.hash);
        let runs: Vec<&[Fingerprint]> = fingerprints.chunk_by(|a, b| a.hash == b.hash).collect();
        self.candidates.add(runs.iter().map(|run| run[0].hash).enumerate(), |index, bytes| {
            let count = runs[index].len() as u32 | if runs[index][0].digits.is_some() { IS_NUMBER } else { 0 };
            write_record(runs[index][0].hash, column, count, bytes)
        })
    }

    /// Returns the matches that chance does not explain.
    pub fn finish(&self) -> Result<Vec<ColumnMatch>> {
        // The number of text matches and of numeric matches, by column and origin.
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
        let chance_matches = self.chance_matches.lock().unwrap_or_else(PoisonError::into_inner);
        let significant_match = |((column, origin), [words, numbers]): ((u32, u32), [u64; 2])| {
            let expected = chance_matches.get(&column).copied().unwrap_or(0.0);
            // This is the Chernoff bound on the probability of so many matches, if they follow a Poisson distribution.
            let ratio = numbers as f64 / expected.max(f64::MIN_POSITIVE);
            let is_beyond_chance = ratio > 2.0 && numbers as f64 * (1.0 - ratio.ln()) - expected < 0.03f64.ln();
            ColumnMatch { column, origin, count: words + if is_beyond_chance { numbers } else { 0 } }
        };
        let mut matches: Vec<ColumnMatch> =
            counts.into_iter().map(significant_match).filter(|matched| matched.count > 0).collect();
        matches.sort_by_key(|matched| (matched.column, matched.origin));
        Ok(matches)
    }
}
