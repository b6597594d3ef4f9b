//! All the pairs of row ids that a relationship links, in sorted runs that go to disk when memory is short.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::ToByteSlice;
use veilflow_connectors::{Error, Result, RowSet};

type Pair = [u64; 2];
const PAIR_BYTES: usize = size_of::<Pair>();
/// Pairs read from disk at a time.
const BLOCK: usize = 512;

/// The memory that all pairs share, and the folder for those that do not fit.
pub struct Room<'a> {
    pub bytes_left: AtomicUsize,
    pub run_bytes: usize,
    pub temp_dir: &'a Path,
}

enum Run {
    Memory(Vec<Pair>),
    /// A private file with no name, the first id of each of its blocks, and its length.
    Disk(File, Vec<u64>, usize),
}

#[derive(Default)]
pub struct Pairs {
    runs: Vec<Run>,
    open: Vec<Pair>,
}

fn failed(cause: std::io::Error) -> Error {
    Error {
        help: "free some space, or name another folder with `--temp-dir`".into(),
        ..Error::io("use a temporary file", &cause)
    }
}

impl Pairs {
    pub fn push(&mut self, from: u64, to: u64, room: &Room) -> Result<()> {
        self.open.push([from, to]);
        if self.open.len() * PAIR_BYTES >= room.run_bytes { self.close_run(room) } else { Ok(()) }
    }

    /// Must follow the last push.
    pub fn close_run(&mut self, room: &Room) -> Result<()> {
        let mut run = std::mem::take(&mut self.open);
        // Stable, so that a parent's children stay in the order that they came in.
        run.sort_by_key(|[from, _]| *from);
        let fits = room
            .bytes_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(run.len() * PAIR_BYTES));
        self.runs.push(if fits.is_ok() {
            run.shrink_to_fit();
            Run::Memory(run)
        } else {
            let mut file = tempfile::tempfile_in(room.temp_dir).map_err(failed)?;
            file.write_all(run.as_flattened().to_byte_slice()).map_err(failed)?;
            Run::Disk(file, run.iter().step_by(BLOCK).map(|[from, _]| *from).collect(), run.len())
        });
        Ok(())
    }

    /// Visits the pairs that start at one of `rows`.
    pub fn visit(&mut self, rows: &RowSet, visit: &mut impl FnMut(u64, u64)) -> Result<()> {
        let mut visit_row = |pairs: &[Pair], row: u64| {
            let row_pairs =
                pairs[pairs.partition_point(|[from, _]| *from < row)..].iter().take_while(|[from, _]| *from == row);
            row_pairs.for_each(|[_, to]| visit(row, *to));
        };
        for run in &mut self.runs {
            match run {
                Run::Memory(pairs) => rows.iter().for_each(|row| visit_row(pairs, row)),
                Run::Disk(file, firsts, len) => {
                    let mut loaded = None;
                    let mut pairs = Vec::new();
                    for row in rows {
                        for block in firsts.partition_point(|&first| first < row).saturating_sub(1)
                            ..firsts.partition_point(|&first| first <= row)
                        {
                            if loaded.replace(block) != Some(block) {
                                pairs = read_block(file, block, BLOCK.min(*len - block * BLOCK)).map_err(failed)?;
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
    file.seek(SeekFrom::Start((block * BLOCK * PAIR_BYTES) as u64))?;
    file.read_exact(bytes.as_flattened_mut().as_flattened_mut())?;
    Ok(bytes.into_iter().map(|pair| pair.map(u64::from_ne_bytes)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_on_disk_come_back_like_those_in_memory_and_in_their_order() {
        let all: Vec<Pair> = (0..20_000u64).map(|n| [if n % 3 == 0 { 7 } else { n * 7919 % 1000 }, n]).collect();
        let wanted: RowSet = [0, 7, 8, 500, 999, 5000].into_iter().collect();
        let mut expected: Vec<Pair> = all.iter().copied().filter(|[from, _]| wanted.contains(*from)).collect();
        expected.sort();
        for (memory, on_disk) in [(usize::MAX, 0), (100_000, 4), (0, 5)] {
            let temp_dir = std::env::temp_dir();
            let room = Room { bytes_left: memory.into(), run_bytes: 1 << 16, temp_dir: &temp_dir };
            let mut pairs = Pairs::default();
            all.iter().for_each(|[from, to]| pairs.push(*from, *to, &room).unwrap());
            pairs.close_run(&room).unwrap();
            assert_eq!(pairs.runs.iter().filter(|run| matches!(run, Run::Disk(..))).count(), on_disk);
            let mut found = Vec::new();
            pairs.visit(&wanted, &mut |from, to| found.push([from, to])).unwrap();
            found.sort_by_key(|[from, _]| *from);
            assert_eq!(found, expected);
        }
    }
}
