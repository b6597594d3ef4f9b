//! What a system must do to be written to: prepare, write chunks, commit.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Batches, Concern, Error, Result, Source, TableName, Tally, Type, Work};

#[async_trait]
pub trait Target: Send + Sync {
    fn abilities(&self) -> TargetAbilities;

    /// See [`Source::identity`].
    fn identity(&self) -> &str;

    /// Whether what has this identity is this database or folder, or follows it.
    fn is(&self, identity: &str) -> bool {
        self.identity() == identity
    }

    /// Where it is, if the flow's own words do not say, as with `{run}`.
    fn place(&self) -> Option<String> {
        None
    }

    /// Where a table will be, in the target's own terms.
    fn place_of(&self, table: &TableName) -> String;

    /// Opens what has been published for this work, to read it back.
    async fn open_copy(&self, work: &Work) -> Result<Arc<dyn Source>>;

    /// A table's name in that copy.
    fn name_in_copy(&self, table: &TableName) -> TableName {
        table.clone()
    }

    /// All that stands in the way of this work. Writes nothing.
    async fn check(&self, work: &Arc<Work>) -> Result<Verdict>;

    /// Locks the target, clears what another run left unless this one resumes it, and makes a private staging area.
    /// If it fails, it leaves nothing behind.
    async fn prepare(&self, work: &Arc<Work>) -> Result<Arc<dyn Staging>>;

    /// `None` for a target that cannot hold a replica as files.
    fn lake(&self) -> Option<&dyn crate::LakeTarget> {
        None
    }

    /// `None` for a target that cannot be an archive.
    fn archive_target(&self) -> Option<&dyn ArchiveTarget> {
        None
    }

    /// [`Staging::write_chunk`], into another process's staging area, by its [`Staging::handle`].
    async fn write_through(&self, _handle: &str, _work: &Work, _at: ChunkPlace, _batches: Batches) -> Result<Receipt> {
        Err(Error::internal("this target gives out no handles"))
    }
}

#[async_trait]
pub trait ArchiveTarget: Send + Sync {
    /// Fails unless the target has the format of an archive, and holds nothing yet.
    async fn check_for_archive(&self) -> Result<()>;

    /// Marks what has been published as an archive, which no run changes again.
    async fn seal_archive(&self, archive: &crate::Archive) -> Result<()>;
}

/// A run in progress. Nothing of it shows in the target's tables before [`Staging::commit`].
#[async_trait]
pub trait Staging: Send + Sync {
    /// The chunks that the run being resumed had written.
    fn finished(&self) -> &[Finished] {
        &[]
    }

    /// Forgets the finished chunks of a table, with their rows.
    async fn discard(&self, _load: usize) -> Result<()> {
        Ok(())
    }

    /// Writes one chunk of the `load`th table, whole or not at all. It is written again only after a transient
    /// error, so a target that could then hold its rows twice must return a lasting one.
    /// Chunks come in any order, and up to [`TargetAbilities::writers`] at once. `mark` is kept for [`Finished`].
    async fn write_chunk(&self, load: usize, chunk: usize, mark: &str, batches: Batches) -> Result<Receipt>;

    /// What another process needs to write chunks of a table. It holds no secret. `None` if only this one can.
    fn handle(&self, _load: usize) -> Option<String> {
        None
    }

    /// Takes in a chunk that another process has written.
    fn adopt(&self, _chunk: &Finished) -> Result<()> {
        Ok(())
    }

    /// Finishes a table whose chunks are all written, for example by building its keys.
    async fn seal(&self, _load: usize) -> Result<()> {
        Ok(())
    }

    /// Follows the last seal: checks the keys between tables, and fetches what their rows refer to.
    async fn link(&self, _source: &dyn Source, _receipts: &[Vec<Receipt>]) -> Result<Vec<Concern>> {
        Ok(Vec::new())
    }

    /// Publishes all tables, durably. `receipts` has one for each chunk of each load, in order.
    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed>;

    /// Follows any failure, that of a commit too. Removes what was staged, unless it is wanted for a resume.
    async fn abort(&self, keeps_chunks: bool) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct ChunkPlace {
    pub load: usize,
    pub chunk: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct TargetAbilities {
    pub system: &'static str,
    pub writers: usize,
    /// Whether it runs SQL, and fills the columns that it is given no values for.
    pub is_database: bool,
    /// Whether no row of it can break a unique or foreign key that its catalog shows.
    pub enforces_keys: bool,
    /// The name of the schema that [`TableName::schema`] leaves out.
    pub default_schema: &'static str,
    pub most_name_bytes: usize,
    pub names_ignore_case: bool,
    /// Whether a column other than a primary key can count by itself.
    pub has_sequences: bool,
    pub can_resume: bool,
    pub has_partitions: bool,
    pub compressions: &'static [&'static str],
}

impl TargetAbilities {
    /// Of a target that can only be written to.
    pub const PLAIN: Self = Self {
        system: "",
        writers: 1,
        is_database: false,
        enforces_keys: false,
        default_schema: "public",
        most_name_bytes: usize::MAX,
        names_ignore_case: false,
        has_sequences: false,
        can_resume: false,
        has_partitions: false,
        compressions: &[],
    };
}

#[derive(Default)]
pub struct Verdict {
    pub concerns: Vec<Concern>,
    pub preconditions: Vec<Precondition>,
}

/// Something that only a look at the rows can settle.
pub struct Precondition {
    pub load: usize,
    /// Places in the load's batches.
    pub columns: Vec<usize>,
    pub test: Test,
    pub otherwise: Concern,
}

pub enum Test {
    /// Every value of the one column fits this type.
    Fit(Type),
    /// No time in the one column has more digits than this after its seconds.
    SecondDigits(usize),
    /// Every value of the one column is one of these.
    Among(Vec<String>),
    /// Each of these keys, as text, is in some row.
    Include(HashSet<Vec<String>>),
}

impl Test {
    /// Whether the value with this text passes.
    pub fn admits(&self, text: &str) -> bool {
        match self {
            Self::Fit(ty) => ty.admits(text),
            Self::SecondDigits(most) => text
                .split_once('.')
                .is_none_or(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() <= *most),
            Self::Among(labels) => labels.iter().any(|label| label == text),
            Self::Include(_) => true,
        }
    }
}

pub struct Committed {
    /// One for each load.
    pub tallies: Vec<Tally>,
    pub warnings: Vec<Concern>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    pub load: usize,
    pub chunk: usize,
    pub mark: String,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The rows that the target took, whatever it then does with them.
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
    /// From the target's root.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub blake3: String,
    /// For CSV, how many texts have been kept from starting a formula. Where a manifest lacks it, only masked
    /// columns were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_formulas: Option<u64>,
}

/// Counts rows that are not to be written.
pub async fn drain(batches: Batches) -> Result<u64> {
    futures::TryStreamExt::try_fold(batches, 0, async |rows, batch| Ok(rows + batch.num_rows() as u64)).await
}
