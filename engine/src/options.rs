//! What the caller gives to any command: the key, and the resources that it may use.

use std::path::PathBuf;

use veilflow_connectors::Budget;
use veilflow_planner::Depth;
use veilflow_udfs::Key;

use crate::Resume;

#[derive(Clone)]
pub struct Options {
    /// `None` masks with a random key, which is stored nowhere.
    pub key: Option<Key>,
    pub threads: usize,
    /// In bytes.
    pub memory: usize,
    /// For what does not fit in memory. The files there are private, and have no names.
    pub temp_dir: PathBuf,
    pub resume: Resume,
    /// Whether to read all values that might not fit their declared types before planning, as NaN does not fit a
    /// decimal. A run does so by itself when it meets one, but a stream of rows cannot start again.
    pub widen_first: bool,
    /// The URL of the scheduler whose executors are to read, mask and write the chunks.
    pub cluster: Option<String>,
}

impl Options {
    pub fn budget(&self) -> Budget {
        Budget::new(self.memory, self.threads)
    }

    pub(crate) fn depth(&self) -> Depth {
        if self.widen_first { Depth::Thorough } else { Depth::Quick }
    }
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            key: None,
            threads,
            memory: Budget::DEFAULT_MEMORY,
            temp_dir: std::env::temp_dir(),
            resume: Resume::No,
            widen_first: false,
            cluster: None,
        }
    }
}
