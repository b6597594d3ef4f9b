//! Stores the pairs of row ids that a relationship links, in sorted runs that spill to disk when memory is short.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::ToByteSlice;
use veilflow_connectors::{Error, Result, RowSet};

type Pair = [u64; 2];
const PAIR_BYTES: usize = size_of::<Pair>();
/// The number of pairs that are read from disk at a time.
const BLOCK_PAIRS: usize = 512;

/// The memory that the pairs of all relationships share, and the folder that they spill to.
pub struct PairBudget<'a> {
    pub bytes_left: AtomicUsize,
    pub run_bytes: usize,
    pub temp_dir: &'a Path,
}

enum SortedRun {
    Memory(Vec<Pair>),
    /// A private unnamed file, the first id in each of its blocks, and the number of pairs.
    Disk(File, Vec<u64>, usize),
}

#[derive(Default)]
pub struct Pairs {
    runs: Vec<SortedRun>,
    pending: Vec<Pair>,
}

fn temp_file_error(cause: std::io::Error) -> Error {
    Error {
        help: "free some space, or name another folder with `--temp-dir`".into(),
        ..Error::io("use a temporary file", &cause)
    }
}

impl Pairs {
    pub fn push(&mut self, from: u64, to: u64, pair_budget: &PairBudget) -> Result<()> {
        self.pending.push([from, to]);
        if self.pending.len() * PAIR_BYTES >= pair_budget.run_bytes { self.close_run(pair_budget) } else { Ok(()) }
    }

    /// Sorts and stores the pending pairs. It must be called after the last push.
    pub fn close_run(&mut self, pair_budget: &PairBudget) -> Result<()> {
        let mut run = std::mem::take(&mut self.pending);
        // The sort is stable, so that a parent's children keep their order.
        run.sort_by_key(|[from, _]| *from);
        let fits = pair_budget
            .bytes_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(run.len() * PAIR_BYTES));
        self.runs.push(if fits.is_ok() {
            run.shrink_to_fit();
            SortedRun::Memory(run)
        } else {
            let mut file = tempfile::tempfile_in(pair_budget.temp_dir).map_err(temp_file_error)?;
            file.write_all(run.as_flattened().to_byte_slice()).map_err(temp_file_error)?;
            SortedRun::Disk(file, run.iter().step_by(BLOCK_PAIRS).map(|[from, _]| *from).collect(), run.len())
        });
        Ok(())
    }

    /// Visits the pairs whose first id is in `rows`.
    pub fn visit(&mut self, rows: &RowSet, visit: &mut impl FnMut(u64, u64)) -> Result<()> {
        let mut visit_row = |pairs: &[Pair], row: u64| {
            let row_pairs =
                pairs[pairs.partition_point(|[from, _]| *from < row)..].iter().take_while(|[from, _]| *from == row);
            row_pairs.for_each(|[_, to]| visit(row, *to));
        };
        for run in &mut self.runs {
            match run {
                SortedRun::Memory(pairs) => rows.iter().for_each(|row| visit_row(pairs, row)),
                SortedRun::Disk(file, first_ids, len) => {
                    let mut loaded = None;
                    let mut pairs = Vec::new();
                    for row in rows {
                        for block in first_ids.partition_point(|&first| first < row).saturating_sub(1)
                            ..first_ids.partition_point(|&first| first <= row)
                        {
                            if loaded.replace(block) != Some(block) {
                                pairs = read_block(file, block, BLOCK_PAIRS.min(*len - block * BLOCK_PAIRS))
                                    .map_err(temp_file_error)?;
                            }
                            visit_row(&pairs, row);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

fn read_block(file: &mut File, block: usize, pairs: usize) -> std::io::Result<Vec<Pair>> {
    let mut bytes = vec![[[0; 8]; 2]; pairs];
    file.seek(SeekFrom::Start((block * BLOCK_PAIRS * PAIR_BYTES) as u64))?;
    file.read_exact(bytes.as_flattened_mut().as_flattened_mut())?;
    Ok(bytes.into_iter().map(|pair| pair.map(u64::from_ne_bytes)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_pairs_are_read_back_in_the_same_order() {
        let all: Vec<Pair> = (0..20_000u64).map(|n| [if n % 3 == 0 { 7 } else { n * 7919 % 1000 }, n]).collect();
        let wanted: RowSet = [0, 7, 8, 500, 999, 5000].into_iter().collect();
        let mut expected: Vec<Pair> = all.iter().copied().filter(|[from, _]| wanted.contains(*from)).collect();
        expected.sort();
        for (memory, on_disk) in [(usize::MAX, 0), (100_000, 4), (0, 5)] {
            let temp_dir = std::env::temp_dir();
            let pair_budget = PairBudget { bytes_left: memory.into(), run_bytes: 1 << 16, temp_dir: &temp_dir };
            let mut pairs = Pairs::default();
            all.iter().for_each(|[from, to]| pairs.push(*from, *to, &pair_budget).unwrap());
            pairs.close_run(&pair_budget).unwrap();
            assert_eq!(pairs.runs.iter().filter(|run| matches!(run, SortedRun::Disk(..))).count(), on_disk);
            let mut found = Vec::new();
            pairs.visit(&wanted, &mut |from, to| found.push([from, to])).unwrap();
            found.sort_by_key(|[from, _]| *from);
            assert_eq!(found, expected);
        }
    }
}
