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
mod init;
mod keys;
mod names;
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

pub use error::{from_datafusion, to_datafusion};
pub use finder::{Finder, OpenFinder};
pub use finding::{Finding, Findings, Place, Severity};
pub use flow::{Children, Flow, Formats, Group, Sampling};
pub use init::draft_flow;
pub use open::{Joined, OpenFlow, RunContext};
pub use optim::{
    ComparedTables, OPTIM_FORMATS, OPTIM_PROCESSORS, import_comparison, import_filter, import_flow, import_rule,
};
pub use plan::{Goal, Plan, Purpose};
pub use replica::{OnSchemaChange, Replica, Replication};
pub use resolve::ResolvedFlow;
pub use sampling::{Depth, widen, widen_for};
pub use scan::{ChunkedTable, Extra};
pub use sql_text::digits;
pub use subset::{Edge, Start, Subset, TableSubset};
pub use table_plan::{Rows, TablePlan};
pub use target::{Route, TargetPlan};
pub use treatment::{Action, RuleStep, Treatment};
pub use write_node::WriteNode;
