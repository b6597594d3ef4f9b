//! Progress callbacks for a run.

/// Receives progress events, from many threads at once. A table's index is its position in [`Progress::started`].
pub trait Progress: Send + Sync {
    /// The run is selecting the rows of a subset.
    fn selecting(&self) {}

    /// Gives each table's name and estimated row count. It is called again if the run restarts to widen a column's
    /// type.
    fn started(&self, _tables: &[(String, u64)]) {}

    /// More rows have been read and masked.
    fn advanced(&self, _table: usize, _rows: u64) {}

    /// All of a table's rows are written, and its keys are being built.
    fn written(&self, _table: usize) {}

    fn committing(&self) {}
}

pub struct NoProgress;

impl Progress for NoProgress {}
