//! What a format's reader is given to open a file.

use std::sync::{Arc, Mutex};

use veilflow_connectors::{Budget, Column, TableName};

use super::ReadOptions;

#[derive(Clone)]
pub struct OpenContext {
    pub table: TableName,
    /// Whether the table's definition is already known, as from a manifest. A text file is then known to be in
    /// Veilflow's output format.
    pub is_declared: bool,
    /// Whether all text columns were guarded against spreadsheet formulas, instead of only the masked columns.
    pub guards_all_text: bool,
    pub read_options: ReadOptions,
    pub budget: Budget,
    pub footer_cache: Arc<Mutex<FooterCache>>,
}

/// Tracks the memory used by the Parquet footers of a source's opened files.
#[derive(Default)]
pub struct FooterCache {
    pub kept_bytes: usize,
    /// The columns of the last file, which the next file shares if it has the same columns.
    pub columns: Arc<[Column]>,
}
