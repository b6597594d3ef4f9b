//! One memory budget, shared out among the buffers of a run.

use std::ops::RangeInclusive;

use crate::{Error, Result};

const MIB: usize = 1 << 20;
/// The program itself, the catalog and the masks' tables.
const RESERVED: usize = 48 * MIB;
const LEAST_FOR_A_WORKER: usize = 48 * MIB;
/// How many times a value may be held on its way: as received, decoded, masked, encoded and compressed.
const COPIES_OF_A_VALUE: usize = 8;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Budget {
    memory: usize,
    workers: usize,
}

impl Budget {
    pub const DEFAULT_MEMORY: usize = 1024 * MIB;
    pub const LEAST_MEMORY: usize = RESERVED + LEAST_FOR_A_WORKER;
    pub const BATCH_ROWS: usize = 8192;

    /// Uses fewer workers than `threads` where the memory would not go round.
    pub fn new(memory: usize, threads: usize) -> Self {
        let memory = memory.max(Self::LEAST_MEMORY);
        Self { memory, workers: threads.clamp(1, (memory - RESERVED) / LEAST_FOR_A_WORKER) }
    }

    pub fn with_at_most(self, workers: usize) -> Self {
        Self { workers: workers.clamp(1, self.workers), ..self }
    }

    /// How many chunks are under way at once.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// For what lasts through a run or comes before it, such as a subset's links or the values of a shuffle.
    pub fn working_bytes(&self) -> usize {
        (self.memory - RESERVED) / 4
    }

    /// Refuses to hold more than [`Self::working_bytes`].
    pub fn admit_working(&self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.working_bytes() {
            return Ok(());
        }
        let help = format!("run with `--memory {}M` or more", (bytes * 8 + RESERVED).div_ceil(MIB));
        Err(Error::new(format!("{} do not fit the memory budget", what()), help))
    }

    /// Refuses a part of a file that must be held whole, if there is no room for it even with one worker.
    pub fn admit_whole(&self, bytes: u64, what: impl FnOnce() -> String) -> Result<()> {
        if self.room_for(bytes) > 0 {
            return Ok(());
        }
        let message = format!("{} of {}, which is too much for the memory budget", what(), format_bytes(bytes));
        let needed = (bytes.saturating_mul(4) / 3).saturating_add(RESERVED as u64).div_ceil(MIB as u64) + 1;
        Err(Error::new(message, format!("run with `--memory {needed}M`, or export the file in smaller parts")))
    }

    /// How many such parts can be held at once.
    pub fn room_for(&self, bytes: u64) -> usize {
        (3 * self.working_bytes() as u64 / bytes.max(1)) as usize
    }

    fn share(&self) -> usize {
        (self.memory - RESERVED) / self.workers
    }

    /// A batch ends with the row that takes it past this size.
    pub fn batch_bytes(&self) -> usize {
        (self.share() / 32).min(2 * MIB)
    }

    /// Whether a batch of this size needs more than one worker's share, and so must take its turn.
    pub fn is_oversized(&self, batch_bytes: usize) -> bool {
        batch_bytes > self.share() / COPIES_OF_A_VALUE
    }

    /// What a writer may hold before it must flush.
    pub fn write_buffer_bytes(&self) -> usize {
        (self.share() / 4).min(64 * MIB)
    }

    /// The most that a row group may hold which must be written as it was read.
    pub fn row_group_bytes(&self) -> usize {
        (self.share() / 3).min(1 << 30)
    }

    /// Enough to keep all workers busy to the end.
    pub fn chunks_of_a_table(&self) -> usize {
        8 * self.workers
    }

    /// No chunk is so small that starting it costs much.
    pub fn chunk_bytes(&self, table_bytes: u64) -> u64 {
        const SIZES: RangeInclusive<u64> = 8 << 20..=512 << 20;
        (table_bytes / self.chunks_of_a_table() as u64).clamp(*SIZES.start(), *SIZES.end())
    }

    pub fn largest_value(&self) -> usize {
        ((self.memory - RESERVED) / COPIES_OF_A_VALUE).min(1 << 30)
    }

    /// A driver is stopped before it holds more than this. A smaller row can be refused by the name of its column.
    pub fn largest_row(&self) -> usize {
        3 * self.largest_value()
    }

    /// Refuses a value or a row that the budget cannot carry.
    pub fn admit(&self, bytes: usize, column: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.largest_value() {
            return Ok(());
        }
        let needed = (bytes * COPIES_OF_A_VALUE + RESERVED).div_ceil(MIB);
        Err(Error::new(
            format!(
                "{} holds a value of {}, which is too large for the memory budget",
                column(),
                format_bytes(bytes as u64)
            ),
            format!("run with `--memory {needed}M`, or exclude the column"),
        ))
    }
}

pub fn format_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / (1u64 << (10 * power)) as f64)
}
