//! Divides one memory budget among the buffers of a run.

use crate::{Error, Result};

const MIB: usize = 1 << 20;
/// The memory reserved for the program itself, the catalog and the masks' lookup tables.
const RESERVED_BYTES: usize = 48 * MIB;
const MIN_WORKER_BYTES: usize = 48 * MIB;
/// How many copies of a value may exist at once: received, decoded, masked, encoded and compressed.
const COPIES_PER_VALUE: usize = 8;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Budget {
    memory: usize,
    workers: usize,
}

impl Budget {
    pub const DEFAULT_MEMORY: usize = 1024 * MIB;
    pub const MIN_MEMORY: usize = RESERVED_BYTES + MIN_WORKER_BYTES;
    pub const BATCH_ROWS: usize = 8192;

    /// Uses fewer workers than `threads` if there is not enough memory for all of them.
    pub fn new(memory: usize, threads: usize) -> Self {
        let memory = memory.max(Self::MIN_MEMORY);
        Self { memory, workers: threads.clamp(1, (memory - RESERVED_BYTES) / MIN_WORKER_BYTES) }
    }

    pub fn with_max_workers(self, workers: usize) -> Self {
        Self { workers: workers.clamp(1, self.workers), ..self }
    }

    /// How many chunks are processed at once.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// The memory for data that is built before a run or kept throughout it, such as a subset's links or the values of
    /// a shuffle.
    pub fn working_bytes(&self) -> usize {
        (self.memory - RESERVED_BYTES) / 4
    }

    /// Fails if `bytes` exceeds [`Self::working_bytes`].
    pub fn check_working_size(&self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.working_bytes() {
            return Ok(());
        }
        let help = format!("run with `--memory {}M` or more", (bytes * 8 + RESERVED_BYTES).div_ceil(MIB));
        Err(Error::new(format!("{} do not fit the memory budget", what()), help))
    }

    /// Fails if a part of a file that must be held in memory whole does not fit, even with one worker.
    pub fn check_part_size(&self, bytes: u64, what: impl FnOnce() -> String) -> Result<()> {
        if self.parts_that_fit(bytes) > 0 {
            return Ok(());
        }
        let message = format!("{} of {}, which is too much for the memory budget", what(), format_bytes(bytes));
        let needed = (bytes.saturating_mul(4) / 3).saturating_add(RESERVED_BYTES as u64).div_ceil(MIB as u64) + 1;
        Err(Error::new(message, format!("run with `--memory {needed}M`, or export the file in smaller parts")))
    }

    /// How many file parts of this size fit in memory at once.
    pub fn parts_that_fit(&self, bytes: u64) -> usize {
        (3 * self.working_bytes() as u64 / bytes.max(1)) as usize
    }

    fn bytes_per_worker(&self) -> usize {
        (self.memory - RESERVED_BYTES) / self.workers
    }

    /// A batch ends with the row that takes it past this size.
    pub fn batch_bytes(&self) -> usize {
        (self.bytes_per_worker() / 32).min(2 * MIB)
    }

    /// Whether a batch of this size needs more than one worker's share of memory, and so must wait for its turn.
    pub fn is_oversized(&self, batch_bytes: usize) -> bool {
        batch_bytes > self.bytes_per_worker() / COPIES_PER_VALUE
    }

    /// How much a writer may buffer before it must flush.
    pub fn write_buffer_bytes(&self) -> usize {
        (self.bytes_per_worker() / 4).min(64 * MIB)
    }

    /// The maximum size of a row group that must be written exactly as it was read.
    pub fn row_group_bytes(&self) -> usize {
        (self.bytes_per_worker() / 3).min(1 << 30)
    }

    /// How many chunks to split a table into, so that all workers stay busy until the end.
    pub fn chunks_per_table(&self) -> usize {
        8 * self.workers
    }

    /// The size of a table's chunks. The lower bound keeps the cost of starting a chunk negligible.
    pub fn chunk_bytes(&self, table_bytes: u64) -> u64 {
        (table_bytes / self.chunks_per_table() as u64).clamp(8 * MIB as u64, 512 * MIB as u64)
    }

    pub fn max_value_size(&self) -> usize {
        ((self.memory - RESERVED_BYTES) / COPIES_PER_VALUE).min(1 << 30)
    }

    /// The row size at which a driver is stopped. A smaller row is read, so that an error can name the column that is
    /// too large.
    pub fn max_row_size(&self) -> usize {
        3 * self.max_value_size()
    }

    /// Fails if a value or a row is too large for the budget.
    pub fn check_value_size(&self, bytes: usize, column: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.max_value_size() {
            return Ok(());
        }
        let needed = (bytes * COPIES_PER_VALUE + RESERVED_BYTES).div_ceil(MIB);
        let size = format_bytes(bytes as u64);
        let message = format!("{} holds a value of {size}, which is too large for the memory budget", column());
        Err(Error::new(message, format!("run with `--memory {needed}M`, or exclude the column")))
    }
}

pub fn format_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / (1u64 << (10 * power)) as f64)
}
