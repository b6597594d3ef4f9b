//! Makes a target follow the source's schema.
//!
//! A connector describes the objects that a first run would make, and those that the target has, as [`Outline`]s. A
//! [`Migration`] compares them with the target's [`Record`] of what earlier runs made, and decides what to rebuild, to
//! drop, to add in place and to list. The connector then carries that out in its commit.

pub mod flat;
mod migration;
mod outline;
mod record;

pub use migration::{FollowSchema, Migration, SchemaChange, UNSEEN_ROUTINES, UNSEEN_TABLES, origin};
pub use outline::{Outline, Part};
pub use record::{RECORD_TABLE, Record, RecordUpdate};
