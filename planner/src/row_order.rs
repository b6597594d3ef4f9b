//! Reorders rows whose order would reveal a masked serial number, because the nth row has the nth number.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{Batches, Error};
use veilflow_udfs::searchable_text;

/// Whether the values are mostly ascending numbers, or ascending codes that end in a number.
pub fn is_ascending(values: &ArrayRef) -> bool {
    let Ok(texts) = searchable_text(values) else { return false };
    let keys: Vec<_> = texts
        .iter()
        .flatten()
        .filter(|text| text.ends_with(|c: char| c.is_ascii_digit()))
        .map(|text| (text.len(), text))
        .collect();
    let increases = keys.windows(2).filter(|pair| pair[0] < pair[1]).count();
    increases >= 10 && 10 * increases >= 8 * texts.len()
}

/// Shuffles the rows within each window of about `window_bytes`. `seed` must be secret.
pub fn shuffle_rows(batches: Batches, window_bytes: usize, seed: blake3::Hash) -> Batches {
    let random = blake3::Hasher::new().update(seed.as_bytes()).finalize_xof();
    let windows = stream::try_unfold((batches.fuse(), random), move |(mut batches, mut random)| async move {
        let mut window = Vec::<RecordBatch>::new();
        let mut bytes = 0;
        while bytes < window_bytes
            && let Some(batch) = batches.try_next().await?
        {
            bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
            window.push(batch);
        }
        let Some(batch_rows) = window.iter().map(RecordBatch::num_rows).max() else { return Ok::<_, Error>(None) };
        let mut rows: Vec<(usize, usize)> = window
            .iter()
            .enumerate()
            .flat_map(|(batch, rows)| (0..rows.num_rows()).map(move |row| (batch, row)))
            .collect();
        let mut block = [[0; 4]; 1024];
        for last in 0..rows.len() {
            if last % block.len() == 0 {
                random.fill(block.as_flattened_mut());
            }
            rows.swap(last, (u32::from_le_bytes(block[last % block.len()]) as usize * (last + 1)) >> 32);
        }
        let shuffled = (0..rows.len()).step_by(batch_rows.max(1)).map(move |start| {
            let picked = &rows[start..rows.len().min(start + batch_rows)];
            interleave_record_batch(&window.iter().collect::<Vec<_>>(), picked).map_err(Error::internal)
        });
        Ok(Some((stream::iter(shuffled), (batches, random))))
    });
    windows.try_flatten().boxed()
}
