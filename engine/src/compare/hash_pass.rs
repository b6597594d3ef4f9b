//! The first pass of a comparison, which uses hashes to find the keys whose rows may differ.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use veilflow_connectors::Result;

use super::pair::TablePair;
use super::{PassContext, for_each_in_parallel};
use crate::canonical::mix;
use crate::spill::Buckets;

const SUSPECT_BITS: u32 = 26;

/// A bitmap of the hashes of keys whose rows may differ. It can give false positives.
pub struct SuspectKeys(Vec<AtomicU64>);

impl SuspectKeys {
    fn bit_position(hash: u64) -> (usize, u64) {
        let bit = hash >> (64 - SUSPECT_BITS);
        (bit as usize / 64, 1 << (bit % 64))
    }

    pub fn may_contain(&self, hash: u64) -> bool {
        let (word, bit) = Self::bit_position(hash);
        self.0[word].load(Relaxed) & bit != 0
    }
}

pub struct HashPassResult {
    pub rows: [u64; 2],
    /// `None` if all rows are equal.
    pub suspects: Option<SuspectKeys>,
    /// The estimated size of the rows with suspect keys.
    pub suspect_bytes: u64,
}

/// Hashes a range of the pair's columns, for each row.
pub fn row_hashes(
    pair: &TablePair,
    side: usize,
    batch: &RecordBatch,
    columns: std::ops::Range<usize>,
) -> Result<Vec<u64>> {
    let mut rows = vec![0; batch.num_rows()];
    for column in columns {
        let shared_column = &pair.columns[column];
        mix(&mut rows, &shared_column.form.hashes(batch.column(column), &shared_column.types[side])?);
    }
    Ok(rows)
}

pub async fn find_suspects(pair: &Arc<TablePair>, context: &PassContext<'_>) -> Result<HashPassResult> {
    const ENTRY_BYTES: u64 = 16;
    // An estimate of zero rows may mean that no estimate is available.
    let expected = Some(pair.estimated_rows()).filter(|rows| *rows > 0).unwrap_or(1 << 22) * ENTRY_BYTES;
    let buckets = Arc::new(Buckets::new(expected, context.budget, context.temp_dir.into()));
    let counts = Arc::new([0, 0].map(AtomicU64::new));
    let bytes = Arc::new(AtomicU64::new(0));
    let shared_buckets = buckets.clone();
    let shared_counts = counts.clone();
    let shared_bytes = bytes.clone();
    let add_batch = move |pair: &TablePair, side: usize, batch: &RecordBatch| {
        let keys = row_hashes(pair, side, batch, 0..pair.key_width)?;
        let values = row_hashes(pair, side, batch, pair.key_width..pair.columns.len())?;
        shared_counts[side].fetch_add(batch.num_rows() as u64, Relaxed);
        shared_bytes.fetch_add(batch.get_array_memory_size() as u64, Relaxed);
        let entry = |row: usize| u128::from(keys[row]) << 64 | u128::from(values[row] << 1 | side as u64);
        shared_buckets.add(keys.iter().copied().enumerate(), |row, out| out.extend(entry(row).to_le_bytes()))
    };
    context.drain_with_progress(pair.read(add_batch)).await?;

    let is_keyed = pair.is_keyed;
    let count = buckets.count();
    let differing_keys = move |bucket: usize| {
        let bytes = buckets.take(bucket)?;
        let mut entries: Vec<u128> =
            bytes.as_chunks().0.iter().map(|entry_bytes| u128::from_le_bytes(*entry_bytes)).collect();
        entries.sort_unstable();
        let is_equal = |same: &[u128]| match same {
            [one, other] => one ^ other == 1,
            _ => !is_keyed && same.iter().filter(|entry| *entry & 1 == 0).count() * 2 == same.len(),
        };
        let differing = entries.chunk_by(|one, other| one >> 64 == other >> 64).filter(|same_key| !is_equal(same_key));
        Ok(differing.map(|same_key| ((same_key[0] >> 64) as u64, same_key.len())).collect::<Vec<_>>())
    };
    let mut suspects = None;
    let mut suspect_rows = 0;
    let add_suspects = async |keys: Vec<(u64, usize)>| {
        for (hash, rows) in keys {
            let bitmap =
                suspects.get_or_insert_with(|| SuspectKeys((0..1 << (SUSPECT_BITS - 6)).map(|_| 0.into()).collect()));
            let (word, bit) = SuspectKeys::bit_position(hash);
            bitmap.0[word].fetch_or(bit, Relaxed);
            suspect_rows += rows as u64;
        }
        Ok(())
    };
    for_each_in_parallel(count, context.budget, differing_keys, add_suspects).await?;
    let rows = [0, 1].map(|side| counts[side].load(Relaxed));
    let total_rows = (rows[0] + rows[1]).max(1) as f64;
    let share = (suspect_rows as f64 / total_rows + suspect_rows as f64 / f64::from(1 << SUSPECT_BITS)).min(1.0);
    Ok(HashPassResult { rows, suspects, suspect_bytes: (2.0 * share * bytes.load(Relaxed) as f64) as u64 })
}
