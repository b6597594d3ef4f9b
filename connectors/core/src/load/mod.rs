//! Holds the load logic that all targets share.

mod commit;
mod decision;

pub use commit::{Inspection, Placement, TableByTable, commit_table_by_table};
pub use decision::{Action, Decision, TableState, decide};
