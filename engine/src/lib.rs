//! Runs flows: plans them at one snapshot, schedules chunks, commits and reports. Other programs can embed this crate.
//!
//! - [`Job`] plans a [`Flow`], and runs it or streams one of its tables.
//! - [`Masker`] masks batches that you already have.
//! - [`register_masks`] and [`register_source`] add masks and tables to your own DataFusion session.
//!
//! ```
//! use std::sync::Arc;
//! use veilflow_engine::{CancellationToken, Environment, Flow, Job, Key, NoProgress, Options, Purpose};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::fs::write(folder.path().join("people.csv"), "id,email\n1,ana@example.org\n")?;
//! let flow = serde_json::json!({"source": "people.csv", "mask": {"people.email": "email"}, "target": "masked"});
//! let flow = Flow::build(&flow, &Environment::of_process(folder.path()));
//! let options = Options { key: Some(Key::from_secret("0123456789abcdef0123456789abcdef")?), ..Options::default() };
//! let mut job = Job::plan(flow, Purpose::Copy, options).await?;
//! let report = job.run(Arc::new(NoProgress), &CancellationToken::new()).await?;
//! assert_eq!(report.tables[0].rows, Some(1));
//! # Ok(()) }
//! ```

mod archive;
mod canonical;
pub mod cluster;
mod compare;
mod copy;
mod delete;
mod error;
mod filtered_rows;
mod graph;
mod html;
mod job;
mod json_hash;
mod leaks;
mod masker;
mod options;
mod plans;
mod preconditions;
mod preview;
mod progress;
mod read;
pub mod replicate;
mod report;
mod resume;
mod schedule;
mod session;
mod spill;
mod sql;
mod staging;
mod subset;
mod systems;
mod verify;
mod write;

pub use archive::{open_archive, plan_restore};
pub use arrow;
pub use compare::{
    CompareOptions, Comparison, Difference, TableComparison, TableMatch, Tolerance, compare, match_optim_tables,
    match_tables,
};
pub use datafusion;
pub use delete::{DeleteReport, TableDeleteCounts, delete};
pub use error::RunError;
pub use graph::Graph;
pub use html::{HTML_HEAD, failure_html};
pub use job::Job;
pub use leaks::{Leak, LeakScan};
pub use masker::Masker;
pub use options::Options;
pub use preview::{ColumnPreview, TablePreview};
pub use progress::{NoProgress, Progress};
pub use read::MaskedTable;
pub use report::{ColumnReport, LoadReport, Report, TableReport, TargetReport};
pub use resume::Resume;
pub use sql::{open_source, query, query_natively, register_masks, register_source};
pub use subset::{RelationshipCounts, SubsetCounts, TableCounts};
pub use tokio_util::sync::CancellationToken;
pub use veilflow_connectors as connectors;
pub use veilflow_connectors::{Budget, Environment, Error, ErrorKind, format_bytes};
#[cfg(feature = "files")]
pub use veilflow_files::RowPrinter;
pub use veilflow_planner::{
    DraftOptions, Finding, Findings, Flow, Formats, OPTIM_FORMATS, OPTIM_PROCESSORS, Place, Purpose, Severity,
    draft_flow, draft_flow_with, import_filter, import_flow, import_rule,
};
pub use veilflow_udfs as udfs;
pub use veilflow_udfs::Key;
pub use verify::{TableCheck, Verification};
