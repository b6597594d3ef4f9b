//! All that a run asks of one target.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Carried, Column, Concern, Definitions, Table, TableName};

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub loads: Vec<Load>,
    /// Those that the target can create or keep.
    pub definitions: Definitions,
    pub options: LoadOptions,
    pub stamp: RunStamp,
    /// See [`crate::Source::identity`].
    pub source: String,
    /// Whether to go on from what an earlier run of the same work has staged.
    pub resumes: bool,
}

impl Work {
    /// The same for two runs whose staging areas would be alike.
    pub fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{:?} {:?}", self.options, self.stamp.mask_record()).as_bytes());
        for load in &self.loads {
            hasher.update(format!("{} {:?}", serde_json::json!(load.table), load.columns).as_bytes());
        }
        for definition in self.definitions.iter() {
            hasher.update(format!("{:?}", (&definition.id, &definition.statements, &definition.shape)).as_bytes());
        }
        hasher.update(self.stamp.flow_hash.as_bytes()).finalize().to_hex().to_string()
    }

    /// Refuses to mix values that two keys have masked. `recorded` is the fingerprint that `subject` was made with.
    pub fn key_conflict(&self, subject: impl std::fmt::Display, recorded: Option<&str>) -> Option<Concern> {
        let (current, recorded) = self.stamp.key_fingerprint.as_deref().zip(recorded)?;
        (current != recorded).then(|| {
            Concern::error(
                format!("{subject} was masked with another key (fingerprint {recorded}; this one's is {current})"),
                "use that key, or start afresh with mode `replace` and without `--resume`",
            )
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Create,
    Replace,
    Append,
    Merge,
    Update,
}

impl Mode {
    pub const NAMES: [&str; 5] = ["create", "replace", "append", "merge", "update"];
    pub const ALL: [Self; 5] = [Self::Create, Self::Replace, Self::Append, Self::Merge, Self::Update];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether the rows that a table has stay beside the new ones.
    pub fn adds(self) -> bool {
        !matches!(self, Self::Create | Self::Replace)
    }

    /// Whether it gives new values to the rows whose keys it finds.
    pub fn updates(self) -> bool {
        matches!(self, Self::Merge | Self::Update)
    }

    /// Of `rows`, the keys of `matched` were in the table already.
    pub fn tally(self, rows: u64, matched: u64) -> Tally {
        let new = rows.saturating_sub(matched);
        match self {
            Self::Append => Tally { inserted: new, updated: 0, skipped: matched },
            Self::Update => Tally { inserted: 0, updated: matched, skipped: new },
            _ => Tally { inserted: new, updated: matched, skipped: 0 },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub inserted: u64,
    pub updated: u64,
    pub skipped: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub mode: Mode,
    /// Takes the place of every schema of the source.
    pub schema: Option<String>,
    pub create_schema: bool,
    /// How long to wait for other people's locks.
    pub lock_timeout: Option<Duration>,
    /// Statements to run in the transaction that commits.
    pub after: Vec<String>,
    /// One of [`crate::TargetAbilities::compressions`].
    pub compression: Option<&'static str>,
}

/// A table to fill, as the target names and defines it, and the columns that its batches will have.
#[derive(Clone, Debug)]
pub struct Load {
    pub table: Table,
    pub columns: Vec<Carried>,
    /// Whether it differs from the source's in more than names.
    pub is_reshaped: bool,
    /// The places in the batches of the columns by whose values its files are divided.
    pub partition_by: Vec<usize>,
}

impl Load {
    /// All of a table's columns, decoded.
    pub fn of(table: Table) -> Self {
        let columns = (0..table.columns.len()).map(|column| Carried { column, form: crate::Form::Neutral }).collect();
        Self { table, columns, is_reshaped: false, partition_by: Vec::new() }
    }

    pub fn carried(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().map(|carried| &self.table.columns[carried.column])
    }

    /// Of the batches, once they are decoded.
    pub fn schema(&self) -> arrow::datatypes::SchemaRef {
        let fields = self.carried().map(|column| column.ty.field(&column.name).with_nullable(column.nullable));
        arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()).into()
    }

    pub fn partition_names(&self) -> Vec<String> {
        self.partition_by.iter().map(|&place| self.table.columns[self.columns[place].column].name.clone()).collect()
    }

    /// The place of a column in the batches.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.carried().position(|column| column.name == name)
    }

    /// The name of the batches' `index`th column, for messages.
    pub fn label(&self, index: usize) -> String {
        self.table.label(self.columns[index].column)
    }

    /// The columns by which new rows are matched with those of `existing`: a key of its own, or else the source's.
    pub fn key_in(&self, existing: &Table, mode: Mode) -> Option<Vec<String>> {
        let keys = [existing, &self.table].into_iter().flat_map(|table| table.keys().map(move |key| (table, key)));
        let usable =
            keys.filter(|(_, key)| !key.indirect && key.columns.iter().all(|name| self.position(name).is_some()));
        let with_nulls = usable.map(|(table, key)| {
            let columns = table.column_indexes(&key.columns).unwrap_or_default();
            (key, columns.into_iter().any(|column| table.may_be_null(column)))
        });
        // A row with NULL in its key matches nothing, so each merge would add it again.
        let best = with_nulls.filter(|(_, has_nulls)| !(*has_nulls && mode.updates())).min_by_key(|(_, nulls)| *nulls);
        best.map(|(key, _)| key.columns.clone())
    }

    /// Whether two rows may have a key that `existing` takes for one. A rule may have been allowed to risk that.
    pub fn may_repeat(&self, existing: &Table, key: &[String]) -> bool {
        let stays_apart = |&index: &usize| {
            let source_column = &self.table.columns[index];
            let theirs = existing.column_index(&self.table.columns[index].name);
            !source_column.may_collide
                && theirs.iter().all(|&theirs| source_column.ignores_case || !existing.columns[theirs].ignores_case)
        };
        !self.table.column_indexes(key).is_some_and(|key| self.table.is_unique_on(&key) && key.iter().all(stays_apart))
    }

    /// What is wrong with this mode for a table that has the keys of `existing`.
    pub fn key_concern(&self, existing: &Table, mode: Mode, holds_rows: bool) -> Option<Concern> {
        let name = &self.table.name;
        match self.key_in(existing, mode) {
            None if mode.updates() => Some(Concern::error(
                format!("mode `{}` needs a key, and {name} has none among the copied columns", mode.name()),
                "give it a primary key or a NOT NULL unique key, or use `replace` or `append`",
            )),
            None if mode == Mode::Append && holds_rows => Some(Concern::warning(
                format!("{name} has no key, so `append` adds every row, even one that is there already"),
                "give it a primary key, or use `replace`",
            )),
            _ => None,
        }
    }

    /// What keeps the columns and keys of a table that the target already has from taking this load.
    /// `needs_value` says whether one of its columns refuses a row that gives it nothing.
    pub fn conflicts_with(
        &self,
        existing: &Table,
        mode: Mode,
        holds_rows: bool,
        needs_value: impl Fn(&Column) -> bool,
    ) -> Vec<Concern> {
        // That is refused whatever its columns are.
        if mode == Mode::Create && holds_rows {
            return Vec::new();
        }
        let missing = self.carried().filter(|column| existing.column_index(&column.name).is_none()).map(|column| {
            let message = format!("the target's table has no column {}", self.table.name.label(&column.name));
            Concern::error(message, "add the column, exclude it, or give its name there in `target.column_map`")
        });
        let is_given = |name: &str| {
            let is_computed =
                |index: usize| self.table.columns[index].generated_from.is_some() && !self.table.columns[index].absent;
            self.position(name).is_some() || self.table.column_index(name).is_some_and(is_computed)
        };
        let unfilled = existing.columns.iter().filter(|column| !is_given(&column.name));
        let unfilled = unfilled.filter(|column| mode != Mode::Update && needs_value(column)).map(|column| {
            let label = self.table.name.label(&column.name);
            Concern::error(
                format!("the target has {label} as NOT NULL with no default, and the flow gives it no values"),
                "give it a default or allow NULL in the target, or mask the column instead of excluding it",
            )
        });
        let is_computed = |name: &String| {
            existing.column_index(name).is_some_and(|index| existing.columns[index].generated_from.is_some())
        };
        let lost = self
            .carried()
            .filter(|column| is_computed(&column.name) && (column.is_masked || !column.was_generated))
            .map(|column| {
                let message = format!(
                    "the target generates {}, and so cannot take the flow's values",
                    self.table.name.label(&column.name)
                );
                Concern::error(message, "exclude the column, or make it an ordinary one there")
            });
        missing.chain(lost).chain(unfilled).chain(self.key_concern(existing, mode, holds_rows)).collect()
    }
}

/// Sixteen hexadecimal digits that no other run has.
pub fn run_id() -> crate::Result<String> {
    getrandom::u64().map(|id| format!("{id:016x}")).map_err(crate::Error::internal)
}

pub fn repeated_key(table: &TableName, key: &[String]) -> crate::Error {
    let message = format!("{table}: two of the new rows have the same ({}), which is the target's key", key.join(", "));
    crate::Error::duplicate(message, key.first().filter(|_| key.len() == 1).map(String::as_str)).about(table)
}

/// What a target may record of the run that wrote it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunStamp {
    pub started_at: String,
    pub flow_hash: String,
    /// `None` if nothing was masked.
    pub key_fingerprint: Option<String>,
    /// The version of the masked values. Releases that did not record one gave version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask_version: Option<u32>,
}

impl RunStamp {
    /// What a target records of how a table was masked: the key's fingerprint, a slash, and the version of the values.
    pub fn mask_record(&self) -> Option<String> {
        let version = self.mask_version.map(|version| format!("/{version}")).unwrap_or_default();
        self.key_fingerprint.as_ref().map(|fingerprint| format!("{fingerprint}{version}"))
    }

    pub fn of_mask_record(record: Option<&str>) -> Self {
        let (fingerprint, version) = record.map(|record| record.split_once('/').unwrap_or((record, ""))).unzip();
        Self {
            key_fingerprint: fingerprint.map(String::from),
            mask_version: version.and_then(|digits| digits.parse().ok()),
            ..Self::default()
        }
    }
}
