//! Counts the rows that a subset copies and removes, by cause.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct SubsetCounts {
    pub has_start: bool,
    pub tables: Vec<TableCounts>,
    pub relationships: Vec<RelationshipCounts>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableCounts {
    pub name: String,
    /// With no `start`, every row that remains counts as selected.
    pub selected: u64,
    pub required: u64,
    pub removed: u64,
    /// How many of the selected rows are start rows.
    pub started: u64,
    /// How many of the removed rows failed the table's own `filter`, or were removed by `empty`.
    pub filtered: u64,
    pub is_reference: bool,
}

/// The counts of one relationship. Each row is attributed to the first relationship that reached it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RelationshipCounts {
    pub name: String,
    pub child: String,
    pub parent: String,
    /// Children that the relationship added to the subset.
    pub selected: u64,
    /// Parents that the relationship added to the subset.
    pub required: u64,
    /// Children that were removed because their parent was removed or does not exist.
    pub removed: u64,
    /// Children whose key becomes NULL.
    pub nulled: u64,
    /// Copied children whose parent does not exist in the source.
    pub orphans: u64,
}
