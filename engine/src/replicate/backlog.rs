//! Applies a long backlog slice by slice, while the source decodes the next slice.
//!
//! All slices are read at the round's snapshot and written in its one transaction, so the commit is the same as ever.

use std::cell::Cell;
use std::collections::HashSet;

use futures::FutureExt;
use veilflow_connectors::{CatchUp, WatchedTable};
use veilflow_planner::Plan;

use super::review::ReplicatedTable;
use super::{Replicator, no_changes, rows};
use crate::RunError;

/// The least size of a slice. A slice grows for as long as the target writes the one before it, since a larger one
/// visits each of a table's pages less often.
pub const SLICE_CHANGES: u64 = 20_000;

/// What a round has read from the log.
pub struct ReadLog {
    pub position: String,
    /// The serial numbers of the tables whose changes the target's open transaction already has.
    pub written_tables: HashSet<u64>,
}

impl Replicator<'_> {
    /// Reads the rest of the log. Returns `None` if the round must be repeated.
    pub(super) async fn read_backlog(
        &mut self,
        plan: &Plan,
        replicated: &[ReplicatedTable],
        watched: &[WatchedTable],
    ) -> Result<Option<ReadLog>, RunError> {
        let tracked = |table: &ReplicatedTable| &self.state.schema.tables[table.state_index];
        let mut sliced: Vec<_> = replicated.iter().filter(|table| self.is_current(tracked(table))).collect();
        let unsampled =
            self.state.schema.tables.iter().filter(|table| table.was_empty).map(|table| table.watched.serial);
        let unsampled: Vec<u64> = unsampled.filter(|serial| !self.touched.tables.contains_key(serial)).collect();
        let mut unwritten = self.touched.tables.clone();
        let mut position = None;
        loop {
            // A table whose rows cannot be looked up is replaced once, at the end.
            sliced.retain(|table| {
                let keys = unwritten.get(&tracked(table).watched.serial);
                keys.is_none_or(|keys| rows::keys_to_look_up(&plan.tables[table.index], keys).is_some())
            });
            let is_writing = Cell::new(true);
            let write = async {
                let changes = sliced.iter().filter_map(|table| {
                    let watched = &tracked(table).watched;
                    Some(rows::change(plan, table.index, watched, unwritten.get(&watched.serial)?))
                });
                self.sink.write(changes.collect::<Result<_, _>>().ok()?).await.ok()
            };
            let mut slice = no_changes(self.options);
            let read = async {
                while position.is_none() {
                    let enough_changes = slice.changes + SLICE_CHANGES;
                    match self.log.catch_up(&*plan.source, watched, &mut slice, enough_changes).await {
                        Ok(CatchUp::Unfinished) if is_writing.get() => {}
                        outcome => return outcome.map(Some),
                    }
                }
                Ok(None)
            };
            let (written, read) = futures::join!(write.inspect(|_| is_writing.set(false)), read);
            unwritten = self.touched.merge_from(slice);
            // A row may take a unique value from one in a later slice. Writing all changes at once settles that, or
            // else reports the error.
            if written.is_none() {
                self.sink.roll_back().await;
                sliced.clear();
            }
            match read? {
                // Discovery must see a table's first rows before they are copied.
                _ if unsampled.iter().any(|serial| unwritten.contains_key(serial)) => return Ok(None),
                Some(CatchUp::NeedsSnapshot) => return Ok(None),
                Some(CatchUp::Unfinished) => {}
                Some(CatchUp::Finished(end)) => position = Some(end),
                None => break,
            }
        }
        let written_tables = sliced.iter().map(|table| tracked(table).watched.serial).collect();
        Ok(position.map(|position| ReadLog { position, written_tables }))
    }
}
