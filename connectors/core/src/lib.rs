//! The core of the connectors: the catalog model, the traits that a connector implements, the load protocol and the
//! registry. It has no driver, and knows nothing about flows or masking.

pub mod address;
mod advice;
mod archive;
pub mod batcher;
mod budget;
pub mod catalog;
mod changes;
pub mod connection_type;
pub mod definition;
pub mod disk;
pub mod editor;
pub mod endpoint;
pub mod error;
mod failpoint;
pub mod heartbeat;
pub mod json;
pub mod kept;
pub mod load;
pub mod names;
mod parallel;
pub mod parse;
pub mod recast;
mod registry;
pub mod render;
mod replica;
pub mod rows;
mod server_error;
pub mod source;
pub mod sql;
pub mod target;
#[cfg(feature = "tls")]
pub mod tls;
pub mod tokens;
mod types;
pub mod work;

pub use archive::{Archive, ArchivedTable};
pub use budget::{Budget, format_bytes};
pub use catalog::{
    Catalog, Check, Column, ColumnDefault, ForeignKey, Index, Meaning, Native, Table, TableName, UniqueKey,
};
pub use changes::{ChangeLog, Keys, Rename, Touched, Watched};
pub use connection_type::ConnectionType;
pub use definition::{
    Definition, Definitions, Kind, LeftOut, Member, Need, Portable, Position, Shape, table_id, warn_of,
};
pub use editor::{Editor, TransactionStep, equal};
pub use endpoint::{Directory, Endpoint, Environment};
pub use error::{Concern, ConstraintViolation, Error, ErrorKind, Outage, Result, TypeMismatch};
pub use failpoint::failpoint;
/// Registers a [`Connector`] for the whole program: `register! { Connector { .. } }`.
pub use inventory::submit as register;
pub use names::{best_match, claim};
pub use parallel::in_parallel;
pub use registry::{Accepts, Connector, ConnectorOption, Side};
pub use render::{exact_cast, texts};
pub use replica::{LakeTarget, ReplicaFolder, ReplicaSource};
pub use rows::{Comparison, Grammar, Link, Order, QueryRunner, ROW_ID, RowFinder, RowSet, Toward};
pub use server_error::Refusal;
pub use source::{Batches, Carried, Chunk, Form, LargeObjects, Part, SAMPLE_ROWS, Scan, Source, SourceAbilities};
pub use sql::{literal, quote};
pub use target::{
    ArchiveTarget, ChunkPlace, Committed, Finished, Precondition, Receipt, Staging, Target, TargetAbilities, Test,
    Verdict, WrittenFile, total_rows,
};
pub use tokens::{first_word, words_of};
pub use types::{Type, Unit};
pub use work::{Load, LoadOptions, Mode, RunStamp, Tally, Work, run_id};
