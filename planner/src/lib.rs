//! Turns a flow document into findings and one DataFusion logical plan for each table. It writes nothing.
//!
//! Planning has three stages: a [`Flow`] is opened as an [`OpenFlow`], which is resolved once into a [`ResolvedFlow`],
//! which is lowered to a [`Plan`] for each [`Goal`].

mod checks;
mod constraints;
mod discovery;
mod document;
mod error;
mod expression;
mod finder;
mod finding;
mod flow;
mod functions;
mod goal;
mod init;
mod keys;
mod name_resolution;
mod names;
mod naming;
mod open;
mod optim;
mod paths;
mod plan;
mod pools;
mod prepare;
mod rate_limit;
mod relationships;
mod replica;
mod resolve;
mod row_order;
mod rules;
mod sampling;
mod scan;
mod selection;
pub mod sql_limits;
mod sql_text;
mod subset;
mod suggest;
mod table_plan;
mod target;
mod treatment;
mod unlisted;
mod write_node;
mod yaml;

pub use constraints::is_key_column;
pub use document::Formats;
pub use error::{from_datafusion, to_datafusion};
pub use finder::{Finder, OpenFinder};
pub use finding::{Finding, Findings, Place, Severity, suggest};
pub use flow::{Children, Flow, Group, OnSchemaChange, Replication, Sampling};
pub use goal::{Goal, Purpose, Replica};
pub use init::{DraftOptions, draft_flow, draft_flow_with};
pub use open::{ExecutorContext, OpenFlow, RunContext};
pub use optim::{
    ComparedTables, OPTIM_FORMATS, OPTIM_PROCESSORS, import_comparison, import_filter, import_flow, import_rule,
};
pub use plan::Plan;
pub use resolve::ResolvedFlow;
pub use sampling::{TypeCheckDepth, decoded_scan, is_readable, widen, widen_for_error};
pub use scan::{ChunkedTable, ExtraColumn};
pub use sql_text::{count_digits, sql_parser};
pub use subset::{Edge, Subset, SubsetStart, TableSubset};
pub use table_plan::{SubsetRows, TablePlan};
pub use target::{Route, TargetPlan};
pub use treatment::{ColumnAction, RuleStep, Treatment};
pub use write_node::WriteNode;
