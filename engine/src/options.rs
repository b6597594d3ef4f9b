//! The options that every command accepts: the masking key, and limits on resources.

use std::path::PathBuf;

use veilflow_connectors::Budget;
use veilflow_planner::TypeCheckDepth;
use veilflow_udfs::Key;

use crate::Resume;

#[derive(Clone)]
pub struct Options {
    /// The masking key. With `None`, a random key is used and never stored.
    pub key: Option<Key>,
    pub threads: usize,
    /// The memory budget, in bytes.
    pub memory: usize,
    /// The folder for data that spills to disk. The files are private and unnamed.
    pub temp_dir: PathBuf,
    pub resume: Resume,
    /// Whether to scan, before planning, for values that do not fit their declared types, such as NaN in a decimal. A
    /// run restarts by itself when it meets such a value, but a stream of rows cannot restart.
    pub widen_first: bool,
    /// The URL of a cluster's scheduler. If set, the cluster's executors read, mask and write the chunks.
    pub cluster: Option<String>,
}

impl Options {
    pub fn budget(&self) -> Budget {
        Budget::new(self.memory, self.threads)
    }

    pub(crate) fn depth(&self) -> TypeCheckDepth {
        if self.widen_first { TypeCheckDepth::Thorough } else { TypeCheckDepth::Quick }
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
