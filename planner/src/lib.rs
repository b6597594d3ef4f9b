//! Turns a flow document into checked findings and one DataFusion logical plan for each table. Writes nothing.

mod checks;
mod discovery;
mod document;
mod error;
mod expression;
mod finder;
mod finding;
mod flow;
mod init;
mod keys;
mod names;
mod optim;
mod pace;
mod paths;
mod plan;
mod pools;
mod preconditions;
mod query;
mod relationships;
mod replica;
mod row_order;
mod rules;
mod scan;
mod selection;
mod sql_limits;
mod sql_text;
mod subset;
mod suggest;
mod survey;
mod table_plan;
mod tables;
mod target;
mod treated;
mod treatment;
mod unlisted;
mod write_node;
mod yaml;

pub use error::{from_datafusion, to_datafusion};
pub use finder::{Finder, bounded_context};
pub use finding::{Finding, Findings, Place, Severity};
pub use flow::{Children, Flow, Formats, Group, Sampling};
pub use init::draft_flow;
pub use optim::{
    ComparedTables, OPTIM_FORMATS, OPTIM_PROCESSORS, import_comparison, import_filter, import_flow, import_rule,
};
pub use plan::{Joined, Plan, Planner, Purpose, Setting};
pub use query::{NativeQuery, configure_for, plan_query};
pub use replica::{OnSchemaChange, Replica, Replication};
pub use scan::ChunkedTable;
pub use subset::{Edge, Start, Subset, Terms};
pub use survey::{Depth, widen, widen_for};
pub use table_plan::{Rows, TablePlan};
pub use tables::SourceTables;
pub use target::{Route, TargetPlan};
pub use treatment::{Action, RuleStep, Treatment};
pub use write_node::WriteNode;
