//! Keyed shuffles, for domains that are too small for FF1.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Direction, below};
use crate::key::Subkey;

/// The maximum number of entries cached across all tables. Typical text needs less than half of this. Above it, the
/// cache is cleared and tables are rebuilt on demand.
const MAX_ENTRIES: usize = 4 << 20;

type Table = Arc<[u32]>;

pub struct Shuffles {
    key: Subkey,
    tables: Mutex<HashMap<(u32, bool), Table>>,
}

impl Shuffles {
    pub fn new(key: Subkey) -> Self {
        Self { key, tables: Mutex::default() }
    }

    /// Returns the table that maps each value in `0..size` to its replacement.
    pub fn table(&self, size: u32, direction: Direction) -> Table {
        let id = (size, direction == Direction::Unmask);
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = tables.get(&id) {
            return table.clone();
        }
        if tables.keys().map(|(size, _)| *size as usize).sum::<usize>() > MAX_ENTRIES {
            tables.clear();
        }
        let mut table = self.one_cycle(size);
        if direction == Direction::Unmask {
            table.clone().iter().zip(0..).for_each(|(&to, from)| table[to as usize] = from);
        }
        tables.entry(id).or_insert(table.into()).clone()
    }

    /// Sattolo's variant of the Fisher-Yates shuffle, which never maps a value to itself.
    fn one_cycle(&self, size: u32) -> Vec<u32> {
        let mut stream = blake3::Hasher::new_keyed(self.key.bytes()).update(&size.to_le_bytes()).finalize_xof();
        let mut draws = [[0; 8]; 512];
        let mut table: Vec<u32> = (0..size).collect();
        for (step, last) in (1..table.len()).rev().enumerate() {
            if step % draws.len() == 0 {
                stream.fill(draws.as_flattened_mut());
            }
            let draw = u128::from(u64::from_le_bytes(draws[step % draws.len()])) << 64;
            table.swap(last, below(draw, last as u64) as usize);
        }
        table
    }
}
