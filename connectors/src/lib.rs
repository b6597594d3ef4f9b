//! The catalog model, the source and target traits, and one connector for each system. Knows no flows and no masks.

mod address;
mod advice;
mod archive;
mod batcher;
mod budget;
mod cassandra;
mod catalog;
mod changes;
mod database;
mod definition;
mod disk;
mod editor;
mod endpoint;
mod error;
mod failpoint;
mod files;
mod heartbeat;
mod hive;
mod json;
mod kept;
mod load;
mod mongodb;
mod mysql;
mod names;
mod odbc;
mod oracle;
mod parallel;
mod parse;
mod postgres;
mod recast;
mod render;
mod rows;
mod snowflake;
mod source;
mod sql;
mod sqlite;
mod sqlserver;
mod target;
mod tls;
mod tokens;
mod types;
mod warehouses;
mod work;

pub use archive::{Archive, ArchivedTable};
pub use budget::{Budget, format_bytes};
pub use catalog::{
    Catalog, Check, Column, ColumnDefault, ForeignKey, Index, Meaning, Native, Table, TableName, UniqueKey,
};
pub use changes::{ChangeLog, Keys, Rename, Touched, Watched};
pub use database::TransactionStep;
pub use definition::{Definition, Definitions, Kind, LeftOut, Member, Need, Portable, Position, Shape, warn_of};
pub use editor::{Editor, equal};
pub use endpoint::{Directory, Endpoint, Environment};
pub use error::{Breach, Concern, Error, Misfit, Outage, Result};
pub use failpoint::failpoint;
pub use files::{EMPTY_PLACE, ReplicaFolder, RowPrinter};
pub use names::{best_match, claim};
pub use parallel::in_parallel;
pub use render::{exact_cast, texts};
pub use rows::{Comparison, Dialect, Link, Order, QueryRunner, ROW_ID, RowFinder, RowSet, Toward};
pub use source::{Batches, Carried, Chunk, Form, Part, SAMPLE_ROWS, Scan, Source, SourceAbilities};
pub use sql::{literal, quote};
pub use target::{
    ChunkPlace, Committed, Finished, Precondition, Receipt, Staging, Target, TargetAbilities, Test, Verdict,
    WrittenFile, total_rows,
};
pub use tokens::{first_word, words_of};
pub use types::{Type, Unit};
pub use work::{Load, LoadOptions, Mode, RunStamp, Tally, Work, run_id};
