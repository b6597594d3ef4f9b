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
pub mod dump;
pub mod editor;
pub mod endpoint;
pub mod error;
mod failpoint;
pub mod heartbeat;
pub mod json;
mod key_set;
pub mod load;
pub mod names;
mod parallel;
pub mod parse;
pub mod recast;
mod registry;
pub mod render;
mod replica;
pub mod rows;
pub mod schema;
mod server_error;
pub mod source;
pub mod sql;
pub mod table_metadata;
pub mod target;
#[cfg(feature = "tls")]
pub mod tls;
pub mod tokens;
mod types;
pub mod work;

pub use archive::{Archive, ArchivedTable};
pub use budget::{Budget, format_bytes};
pub use catalog::{
    Catalog, Check, Column, ColumnDefault, ForeignKey, Index, NativeColumn, SemanticType, Table, TableName, UniqueKey,
};
pub use changes::{CatchUp, ChangeLog, ChangeSet, ChangedKeys, Readiness, Rename, WatchedTable};
pub use connection_type::ConnectionType;
pub use definition::{
    Definition, DefinitionKind, Definitions, Dependency, LeftOut, Member, PortableDefinition, SequencePosition, Shape,
    left_out_warnings, table_id,
};
pub use editor::{Editor, TransactionStep, equijoin_condition};
pub use endpoint::{ConnectionDirectory, Endpoint, Environment};
pub use error::{ConstraintViolation, Diagnostic, Error, ErrorKind, Outage, Result, TypeMismatch};
pub use failpoint::failpoint;
/// Registers a [`Connector`] for the whole program: `register! { Connector { .. } }`.
pub use inventory::submit as register;
pub use key_set::KeySet;
pub use names::{best_match, match_table_names};
pub use parallel::in_parallel;
pub use registry::{Connector, ConnectorOption, OptionValueKind, Side};
pub use render::{exact_cast, texts};
pub use replica::{LakeTarget, ReplicaFolder, ReplicaKey, ReplicaPosition, ReplicaSource, RowChanges};
pub use rows::{Comparison, Grammar, Link, LinkDirection, Order, QueryRunner, ROW_ID, RowFinder, RowSet, SortKey};
pub use schema::{FollowSchema, SchemaChange};
pub use server_error::ServerErrorKind;
pub use source::{
    Batches, Carried, Chunk, ChunkRange, LargeObjects, SAMPLE_ROWS, Scan, Source, SourceCapabilities, ValueForm,
};
pub use sql::{literal, quote};
pub use target::{
    ArchiveTarget, ChunkId, CommitOutcome, FinishedChunk, Precondition, Receipt, Requirement, Staging, Target,
    TargetCapabilities, TargetCheck, WrittenFile, total_rows,
};
pub use tokens::{first_word, words_of};
pub use types::{Type, Unit};
pub use work::{Load, LoadCounts, LoadOptions, Mode, RunStamp, TargetWork, run_id};
