//! What a plan is made for.

use std::collections::HashSet;

use veilflow_connectors::{Catalog, TableName};

use crate::sampling::TypeCheckDepth;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Copy,
    /// Compares the source with an existing copy. Every value is decoded, and the target may hold rows.
    Verify,
    /// Shows or streams masked rows. Every value is decoded, and the target is not opened.
    Preview,
}

/// The settings for lowering a flow to a plan.
#[derive(Clone, PartialEq)]
pub struct Goal {
    pub purpose: Purpose,
    pub depth: TypeCheckDepth,
    /// Whether every value must be restorable exactly as it is stored.
    pub is_archive: bool,
    /// For a replica, the tables to load in full. With `None`, the plan reads only changed rows.
    pub tables_to_load: Option<HashSet<TableName>>,
    /// The other tables that the replica has, on which views may be created during the load.
    pub kept_tables: HashSet<TableName>,
}

impl Goal {
    pub fn new(purpose: Purpose, depth: TypeCheckDepth) -> Self {
        Self { purpose, depth, is_archive: false, tables_to_load: None, kept_tables: HashSet::new() }
    }
}

/// What a replication knows about its source from earlier rounds.
#[derive(Clone, Default)]
pub struct Replica {
    /// The source's catalog, with former names and widened types.
    pub catalog: std::sync::Arc<Catalog>,
    /// The tables and columns that are not sent to the target.
    pub ignored: Vec<(usize, Option<usize>)>,
    /// Whether the target keeps the former names.
    pub keeps_names: bool,
    /// The tables whose unlisted columns have already been checked.
    pub checked_tables: HashSet<TableName>,
    /// Whether values must be decoded even for a target of the source's system.
    pub must_decode: bool,
    /// Whether triggers would fire for the replicator's changes, as its role cannot turn them off.
    pub fires_triggers: bool,
}
