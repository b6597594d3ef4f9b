//! Defines the traits that a connector implements to be written to: prepare, write chunks, commit.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Batches, Diagnostic, Error, LoadCounts, Result, SchemaChange, Source, TableName, TargetWork, Type};

#[async_trait]
pub trait Target: Send + Sync {
    fn capabilities(&self) -> TargetCapabilities;

    /// See [`Source::identity`].
    fn identity(&self) -> &str;

    /// Whether `identity` names this database or folder, or a standby of it.
    fn has_identity_of(&self, identity: &str) -> bool {
        self.identity() == identity
    }

    /// Returns the target to use instead, if its form depends on the source, as the dialect of a dump does.
    fn for_source(&self, _source: &dyn Source) -> Result<Option<Arc<dyn Target>>> {
        Ok(None)
    }

    /// Returns the target's location, if the flow's text does not give it literally, as with `{run}`.
    fn resolved_location(&self) -> Option<String> {
        None
    }

    /// Returns a table's location, in the target's own terms.
    fn table_location(&self, table: &TableName) -> String;

    /// Opens what has been published for this work, to read it back.
    async fn open_copy(&self, work: &TargetWork) -> Result<Arc<dyn Source>>;

    /// Returns a table's name in the source that [`Self::open_copy`] opens.
    fn name_in_copy(&self, table: &TableName) -> TableName {
        table.clone()
    }

    /// Reports everything that would prevent this work. Writes nothing.
    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck>;

    /// Locks the target, removes what an earlier run left unless this run resumes it, and creates a private staging
    /// area. A failure leaves nothing behind.
    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>>;

    /// Changes a trigger or a rule of this system so that it does not fire in a session that has called
    /// [`crate::Editor::become_replica`].
    fn mute_for_replica(&self, _trigger: &mut crate::Definition) {}

    /// The statements that add the work's foreign keys to its published tables, by the ids of their definitions. It has
    /// only keys whose source's statement can say more than a [`crate::ForeignKey`].
    fn foreign_key_statements(&self, _work: &TargetWork) -> std::collections::HashMap<String, String> {
        Default::default()
    }

    /// The rows of [`crate::editor::state_query`], if this database has a replica's control tables.
    async fn replica_state_pieces(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// `None` for a target that cannot hold a replica as files.
    fn lake(&self) -> Option<&dyn crate::LakeTarget> {
        None
    }

    /// `None` for a target that cannot be an archive.
    fn archive_target(&self) -> Option<&dyn ArchiveTarget> {
        None
    }

    /// Like [`Staging::write_chunk`], but writes to another process's staging area, given its [`Staging::handle`].
    async fn write_remote_chunk(
        &self,
        _handle: &str,
        _work: &TargetWork,
        _at: ChunkId,
        _batches: Batches,
    ) -> Result<Receipt> {
        Err(Error::internal("this target gives out no handles"))
    }
}

#[async_trait]
pub trait ArchiveTarget: Send + Sync {
    /// Fails unless the target has the format of an archive, and holds nothing yet.
    async fn check_for_archive(&self) -> Result<()>;

    /// Marks the published files as an archive, which no later run may change.
    async fn seal_archive(&self, archive: &crate::Archive) -> Result<()>;
}

/// A run in progress. Nothing that it writes is visible in the target's tables before [`Staging::commit`].
#[async_trait]
pub trait Staging: Send + Sync {
    /// The chunks that the run being resumed had written.
    fn finished(&self) -> &[FinishedChunk] {
        &[]
    }

    /// Discards a table's finished chunks and their rows.
    async fn discard(&self, _load: usize) -> Result<()> {
        Ok(())
    }

    /// Writes one chunk of the `load`th table, atomically. A chunk is retried only after a transient error, so a target
    /// in which a retry could duplicate rows must return a non-transient one. Chunks arrive in any order, up to
    /// [`TargetCapabilities::writers`] at once. `mark` is stored for [`FinishedChunk`].
    async fn write_chunk(&self, load: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt>;

    /// Returns what another process needs to write chunks of a table. The handle contains no secret. It is `None` if
    /// only this process can write.
    fn handle(&self, _load: usize) -> Option<String> {
        None
    }

    /// Records a chunk that another process has written.
    fn adopt(&self, _chunk: &FinishedChunk) -> Result<()> {
        Ok(())
    }

    /// Finishes a table whose chunks are all written, for example by building its keys.
    async fn seal(&self, _load: usize) -> Result<()> {
        Ok(())
    }

    /// Called after the last [`Self::seal`]. Checks the foreign keys between tables, and fetches the large objects that
    /// their rows refer to.
    async fn link(&self, _source: &dyn Source, _receipts: &[Vec<Receipt>]) -> Result<Vec<Diagnostic>> {
        Ok(Vec::new())
    }

    /// Publishes all tables, durably. `receipts` has one for each chunk of each load, in order.
    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome>;

    /// Called after any failure, including a failed commit. Removes the staged data, unless it is kept for a resume.
    async fn abort(&self, keeps_chunks: bool) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct ChunkId {
    pub load: usize,
    pub chunk: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct TargetCapabilities {
    pub system: &'static str,
    /// Names the form of the verbatim values that the target accepts, if it is not that of the system's server.
    pub verbatim_form: Option<&'static str>,
    pub writers: usize,
    /// Whether the target runs SQL, and fills in the columns that it gets no values for.
    pub is_database: bool,
    /// Whether a target that is no database stores views, functions and triggers, for a later copy into one.
    pub stores_definitions: bool,
    /// Whether mode `replace` rebuilds a table whose definition has changed.
    pub rebuilds_tables: bool,
    /// Whether a table's foreign keys can be given only when the table is created.
    pub has_inline_keys: bool,
    /// Whether a replica's other tables can be changed while a run loads some.
    pub loads_beside_edits: bool,
    /// Whether the target enforces every unique key and foreign key that its catalog lists.
    pub enforces_keys: bool,
    /// The name of the default schema, which [`TableName::schema`] omits.
    pub default_schema: &'static str,
    pub max_name_bytes: usize,
    pub names_ignore_case: bool,
    /// Whether a column other than the primary key can auto-increment.
    pub has_sequences: bool,
    pub can_resume: bool,
    pub has_partitions: bool,
    pub compressions: &'static [&'static str],
}

impl TargetCapabilities {
    /// The abilities of a target that has no optional features.
    pub const PLAIN: Self = Self {
        system: "",
        verbatim_form: None,
        writers: 1,
        is_database: false,
        stores_definitions: false,
        rebuilds_tables: false,
        has_inline_keys: false,
        loads_beside_edits: false,
        enforces_keys: false,
        default_schema: "public",
        max_name_bytes: usize::MAX,
        names_ignore_case: false,
        has_sequences: false,
        can_resume: false,
        has_partitions: false,
        compressions: &[],
    };
}

#[derive(Default)]
pub struct TargetCheck {
    pub diagnostics: Vec<Diagnostic>,
    pub preconditions: Vec<Precondition>,
    pub schema_changes: Vec<SchemaChange>,
}

impl From<Vec<Diagnostic>> for TargetCheck {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics, ..Self::default() }
    }
}

/// A requirement that can be checked only by reading the rows.
pub struct Precondition {
    pub load: usize,
    /// Column positions in the load's batches.
    pub columns: Vec<usize>,
    pub test: Requirement,
    pub otherwise: Diagnostic,
}

pub enum Requirement {
    /// Every value of the single column fits this type.
    FitsType(Type),
    /// No value of the single column has more fractional-second digits than this.
    SecondDigits(usize),
    /// Every value of the single column is one of these.
    OneOf(Vec<String>),
    /// Each of these keys, as text, occurs in some row.
    IncludesKeys(HashSet<Vec<String>>),
}

impl Requirement {
    /// Whether the value with this text passes.
    pub fn admits(&self, text: &str) -> bool {
        match self {
            Self::FitsType(ty) => ty.admits(text),
            Self::SecondDigits(max_digits) => text
                .split_once('.')
                .is_none_or(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() <= *max_digits),
            Self::OneOf(labels) => labels.iter().any(|label| label == text),
            Self::IncludesKeys(_) => true,
        }
    }
}

pub struct CommitOutcome {
    /// One for each load.
    pub load_counts: Vec<LoadCounts>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinishedChunk {
    pub load: usize,
    pub chunk: usize,
    pub mark: String,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// How many rows the target received, even if it then skips some.
    pub rows: u64,
    #[serde(default)]
    pub files: Vec<WrittenFile>,
}

impl Receipt {
    pub fn of(rows: u64) -> Self {
        Self { rows, files: Vec::new() }
    }
}

pub fn total_rows(receipts: &[Receipt]) -> u64 {
    receipts.iter().map(|receipt| receipt.rows).sum()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    /// The path, relative to the target's root.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub blake3: String,
    /// For CSV, how many values were escaped so that a spreadsheet does not run them as formulas. If a manifest lacks
    /// this field, only masked columns were escaped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_formulas: Option<u64>,
}

/// Consumes the batches without writing them, and returns the row count.
pub async fn drain(batches: Batches) -> Result<u64> {
    futures::TryStreamExt::try_fold(batches, 0, async |rows, batch| Ok(rows + batch.num_rows() as u64)).await
}
