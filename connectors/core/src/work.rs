//! Describes the work that a run does in one target: the tables to load, the load mode and the options.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Carried, Column, Definitions, Diagnostic, FollowSchema, Table, TableName};

#[derive(Clone, Debug, Default)]
pub struct TargetWork {
    pub loads: Vec<Load>,
    /// The definitions that the target can create or store.
    pub definitions: Definitions,
    pub options: LoadOptions,
    pub stamp: RunStamp,
    /// See [`crate::Source::identity`].
    pub source: String,
    /// See [`crate::Source::lineage`].
    pub source_lineage: String,
    /// The name of the source's database, file or folder.
    pub source_name: String,
    /// The ids of all the source's tables and other top-level objects, including those that are not copied.
    pub source_ids: Arc<HashSet<String>>,
    /// Whether to resume from what an earlier run of the same work has staged.
    pub resumes: bool,
    /// The tables, by their names in the source, that a replica has besides the loads. Definitions may refer to them.
    pub kept_tables: Vec<TableName>,
}

impl TargetWork {
    pub fn is_for_replica(&self) -> bool {
        self.options.follow_schema == FollowSchema::Loaded
    }

    /// Returns a hash that is equal for two runs whose staging areas would be the same. It includes the `Debug` output
    /// of several types, so renaming those types or their fields changes it.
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

    /// Refuses to mix values masked with different keys. `recorded` is the fingerprint of the key that masked
    /// `subject`.
    pub fn key_conflict(&self, subject: impl std::fmt::Display, recorded: Option<&str>) -> Option<Diagnostic> {
        let (current, recorded) = self.stamp.key_fingerprint.as_deref().zip(recorded)?;
        (current != recorded).then(|| {
            Diagnostic::error(
                format!("{subject} was masked with another key (fingerprint {recorded}; this run uses {current})"),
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

    /// Whether a table's existing rows are kept alongside the new ones.
    pub fn adds(self) -> bool {
        !matches!(self, Self::Create | Self::Replace)
    }

    /// Whether existing rows with a matching key are updated.
    pub fn updates(self) -> bool {
        matches!(self, Self::Merge | Self::Update)
    }

    /// `matched` is how many of the `rows` have a key that was already in the table.
    pub fn count_outcome(self, rows: u64, matched: u64) -> LoadCounts {
        let new = rows.saturating_sub(matched);
        match self {
            Self::Append => LoadCounts { inserted: new, updated: 0, skipped: matched },
            Self::Update => LoadCounts { inserted: 0, updated: matched, skipped: new },
            _ => LoadCounts { inserted: new, updated: matched, skipped: 0 },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LoadCounts {
    pub inserted: u64,
    pub updated: u64,
    pub skipped: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub mode: Mode,
    /// Replaces every schema name of the source.
    pub schema: Option<String>,
    pub create_schema: bool,
    pub follow_schema: FollowSchema,
    /// How long to wait for other sessions' locks.
    pub lock_timeout: Option<Duration>,
    /// Statements to run in the transaction that commits.
    pub after: Vec<String>,
    /// One of [`crate::TargetCapabilities::compressions`].
    pub compression: Option<&'static str>,
}

/// A table to load, with its name and definition in the target, and the columns that its batches will have.
#[derive(Clone, Debug)]
pub struct Load {
    pub table: Table,
    /// The [`Table::source_id`] of the table that the rows come from.
    pub source_id: String,
    pub columns: Vec<Carried>,
    /// Whether the table differs from the source's table in more than names.
    pub is_reshaped: bool,
    /// The batch positions of the columns that partition the table's files.
    pub partition_by: Vec<usize>,
}

impl Load {
    /// Creates a load of all the table's columns, in their neutral form.
    pub fn of(table: Table) -> Self {
        let columns =
            (0..table.columns.len()).map(|column| Carried { column, form: crate::ValueForm::Neutral }).collect();
        Self { source_id: table.source_id(), table, columns, is_reshaped: false, partition_by: Vec::new() }
    }

    pub fn carried(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().map(|carried| &self.table.columns[carried.column])
    }

    /// Returns the schema of the decoded batches.
    pub fn schema(&self) -> arrow::datatypes::SchemaRef {
        let fields = self.carried().map(|column| column.ty.field(&column.name).with_nullable(column.nullable));
        arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()).into()
    }

    pub fn partition_names(&self) -> Vec<String> {
        let name = |&position: &usize| self.table.columns[self.columns[position].column].name.clone();
        self.partition_by.iter().map(name).collect()
    }

    /// Returns a column's position in the batches.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.carried().position(|column| column.name == name)
    }

    /// The name of the batches' `index`th column, for messages.
    pub fn label(&self, index: usize) -> String {
        self.table.label(self.columns[index].column)
    }

    /// Returns the columns that match new rows to those of `existing`: one of its keys, or else a key of the source.
    pub fn matching_key(&self, existing: &Table, mode: Mode) -> Option<Vec<String>> {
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

    /// Whether two new rows may have keys that `existing` treats as equal, for example because the flow allows a
    /// masking rule that is not one-to-one.
    pub fn may_have_duplicate_keys(&self, existing: &Table, key: &[String]) -> bool {
        let stays_distinct = |&index: &usize| {
            let source_column = &self.table.columns[index];
            let target_ignores_case = existing.column(&source_column.name).is_some_and(|column| column.ignores_case);
            !source_column.may_collide && (source_column.ignores_case || !target_ignores_case)
        };
        let Some(key) = self.table.column_indexes(key) else { return true };
        !(self.table.is_unique_on(&key) && key.iter().all(stays_distinct))
    }

    /// Reports a problem if this mode needs a key and no usable one exists for `existing`.
    pub fn key_diagnostic(&self, existing: &Table, mode: Mode, holds_rows: bool) -> Option<Diagnostic> {
        let name = &self.table.name;
        match self.matching_key(existing, mode) {
            None if mode.updates() => Some(Diagnostic::error(
                format!("mode `{}` needs a key, and {name} has none among the copied columns", mode.name()),
                "give it a primary key or a NOT NULL unique key, or use `replace` or `append`",
            )),
            None if mode == Mode::Append && holds_rows => Some(Diagnostic::warning(
                format!("{name} has no key, so `append` adds every row, even one that is there already"),
                "give it a primary key, or use `replace`",
            )),
            _ => None,
        }
    }

    /// Reports why the columns and keys of an existing target table cannot accept this load. `needs_value` returns
    /// whether a column rejects an insert that omits it.
    pub fn conflicts_with(
        &self,
        existing: &Table,
        mode: Mode,
        holds_rows: bool,
        needs_value: impl Fn(&Column) -> bool,
    ) -> Vec<Diagnostic> {
        // This case is refused elsewhere, whatever the columns are.
        if mode == Mode::Create && holds_rows {
            return Vec::new();
        }
        let missing = self.carried().filter(|column| existing.column_index(&column.name).is_none()).map(|column| {
            let message = format!("the target's table has no column {}", self.table.name.label(&column.name));
            Diagnostic::error(message, "add the column, exclude it, or give its name there in `target.column_map`")
        });
        let is_supplied = |name: &str| {
            let is_computed = |column: &Column| column.generated_from.is_some() && !column.absent;
            self.position(name).is_some() || self.table.column(name).is_some_and(is_computed)
        };
        let unsupplied = existing.columns.iter().filter(|column| !is_supplied(&column.name));
        let unsupplied = unsupplied.filter(|column| mode != Mode::Update && needs_value(column)).map(|column| {
            let label = self.table.name.label(&column.name);
            Diagnostic::error(
                format!("the target has {label} as NOT NULL with no default, and the flow gives it no values"),
                "give it a default or allow NULL in the target, or mask the column instead of excluding it",
            )
        });
        let is_computed = |name: &str| existing.column(name).is_some_and(|column| column.generated_from.is_some());
        let generated = self.carried().filter(|column| is_computed(&column.name));
        let generated = generated.filter(|column| column.is_masked || !column.was_generated).map(|column| {
            let label = self.table.name.label(&column.name);
            let message = format!("the target generates {label}, and so cannot take the flow's values");
            Diagnostic::error(message, "exclude the column, or make it an ordinary one there")
        });
        missing.chain(generated).chain(unsupplied).chain(self.key_diagnostic(existing, mode, holds_rows)).collect()
    }
}

/// Returns a random run id of sixteen hexadecimal digits.
pub fn run_id() -> crate::Result<String> {
    getrandom::u64().map(|id| format!("{id:016x}")).map_err(crate::Error::internal)
}

pub fn duplicate_key_error(table: &TableName, key: &[String]) -> crate::Error {
    let message = format!("{table}: two of the new rows have the same ({}), which is the target's key", key.join(", "));
    crate::Error::duplicate(message, key.first().filter(|_| key.len() == 1).map(String::as_str)).about(table)
}

/// What a target may record about the run that wrote it.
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
    /// Returns the record of how a table was masked: the key's fingerprint, a slash, and the version of the masked
    /// values.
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
