//! The first pass, on hashes alone: finds the keys whose rows may differ.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use veilflow_connectors::{Result, in_parallel};

use super::pair::Pair;
use super::{Setting, on_all_cores};
use crate::common::mix;
use crate::spill::Buckets;

const SUSPECT_BITS: u32 = 26;

/// A set of keys' hashes, which also holds some that were not put in.
pub struct Suspects(Vec<AtomicU64>);

impl Suspects {
    fn place(hash: u64) -> (usize, u64) {
        let bit = hash >> (64 - SUSPECT_BITS);
        (bit as usize / 64, 1 << (bit % 64))
    }

    pub fn has(&self, hash: u64) -> bool {
        let (word, bit) = Self::place(hash);
        self.0[word].load(Relaxed) & bit != 0
    }
}

pub struct Sifted {
    pub rows: [u64; 2],
    /// `None` if all rows are equal.
    pub suspects: Option<Suspects>,
    /// About how many bytes the suspects' rows have.
    pub suspect_bytes: u64,
}

/// One hash for each row, of some of the pair's columns.
pub fn hashes(pair: &Pair, side: usize, batch: &RecordBatch, columns: std::ops::Range<usize>) -> Result<Vec<u64>> {
    let mut rows = vec![0; batch.num_rows()];
    for column in columns {
        let shared_column = &pair.columns[column];
        mix(&mut rows, &shared_column.common.hashes(batch.column(column), &shared_column.types[side])?);
    }
    Ok(rows)
}

pub async fn sift(pair: &Arc<Pair>, setting: &Setting<'_>) -> Result<Sifted> {
    const ENTRY_BYTES: u64 = 16;
    // An estimate of no rows may mean that there is none.
    let expected = Some(pair.estimated_rows()).filter(|rows| *rows > 0).unwrap_or(1 << 22) * ENTRY_BYTES;
    let buckets = Arc::new(Buckets::new(expected, setting.budget, setting.temp_dir.into()));
    let counts = Arc::new([0, 0].map(AtomicU64::new));
    let bytes = Arc::new(AtomicU64::new(0));
    let shared_pair = pair.clone();
    let sorted = buckets.clone();
    let counted = counts.clone();
    let weighed = bytes.clone();
    let enter = move |side: usize, batch: &RecordBatch| {
        let keys = hashes(&shared_pair, side, batch, 0..shared_pair.key_width)?;
        let rest = hashes(&shared_pair, side, batch, shared_pair.key_width..shared_pair.columns.len())?;
        counted[side].fetch_add(batch.num_rows() as u64, Relaxed);
        weighed.fetch_add(batch.get_array_memory_size() as u64, Relaxed);
        let entry = |row: usize| u128::from(keys[row]) << 64 | u128::from(rest[row] << 1 | side as u64);
        sorted.add(keys.iter().copied().enumerate(), |row, out| out.extend(entry(row).to_le_bytes()))
    };
    setting.watch(in_parallel(pair.read(enter), setting.budget.workers())).await?;

    let is_keyed = pair.is_keyed;
    let count = buckets.count();
    let find = move |bucket: usize| {
        let bytes = buckets.take(bucket)?;
        let mut entries: Vec<u128> =
            bytes.as_chunks().0.iter().map(|entry_bytes| u128::from_le_bytes(*entry_bytes)).collect();
        entries.sort_unstable();
        let is_equal = |same: &[u128]| match same {
            [one, other] => one ^ other == 1,
            _ => !is_keyed && same.iter().filter(|entry| *entry & 1 == 0).count() * 2 == same.len(),
        };
        let others = entries.chunk_by(|one, other| one >> 64 == other >> 64).filter(|same_key| !is_equal(same_key));
        Ok(others.map(|same_key| ((same_key[0] >> 64) as u64, same_key.len())).collect::<Vec<_>>())
    };
    let (mut suspects, mut suspect_rows) = (None, 0);
    let note = async |found: Vec<(u64, usize)>| {
        for (hash, rows) in found {
            let all =
                suspects.get_or_insert_with(|| Suspects((0..1 << (SUSPECT_BITS - 6)).map(|_| 0.into()).collect()));
            let (word, bit) = Suspects::place(hash);
            all.0[word].fetch_or(bit, Relaxed);
            suspect_rows += rows as u64;
        }
        Ok(())
    };
    on_all_cores(count, setting.budget, find, note).await?;
    let rows = [0, 1].map(|side| counts[side].load(Relaxed));
    let all = (rows[0] + rows[1]).max(1) as f64;
    let share = (suspect_rows as f64 / all + suspect_rows as f64 / f64::from(1 << SUSPECT_BITS)).min(1.0);
    Ok(Sifted { rows, suspects, suspect_bytes: (2.0 * share * bytes.load(Relaxed) as f64) as u64 })
}
