//! Matches new rows against a table's existing rows, for the modes that add rows. Keys are compared by 128-bit hashes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{FieldRef, Schema};
use arrow::row::{RowConverter, SortField};
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{
    Batches, Budget, Carried, Column, Diagnostic, Error, FollowSchema, Load, Mode, Result, Scan, Source, TargetWork,
    Type, ValueForm,
};

use crate::manifest::Entry;

/// The memory for one key in a hash set that has just grown.
const BYTES_PER_KEY: usize = 32;

pub fn conflicts(work: &TargetWork, load: &Load, entry: &Entry) -> Vec<Diagnostic> {
    let name = &load.table.name;
    let old = || entry.table.columns.iter().filter(|column| !column.absent);
    let may_add = matches!(work.options.follow_schema, FollowSchema::Recorded | FollowSchema::All);
    let is_added = |new: &&Column| may_add && new.nullable && old().all(|old_column| old_column.name != new.name);
    let has_same_columns = old().count() + load.carried().filter(is_added).count() == load.columns.len()
        && load.carried().filter(|new| !is_added(new)).all(|new| {
            old().any(|old_column| {
                old_column.name == new.name
                    && old_column.ty.field("") == new.ty.field("")
                    && (old_column.ty == new.ty || matches!(old_column.ty, Type::Text { .. }))
            })
        });
    let mismatch = (!has_same_columns).then(|| {
        Diagnostic::error(
            format!("the target's table {name} has other columns or types than the new rows"),
            "use mode `replace`",
        )
    });
    let decision = decide(work, load, name, TableState::of_table(true, entry.run.mask_record()));
    let key_diagnostic = load.key_diagnostic(&entry.table, work.options.mode, true);
    mismatch.into_iter().chain(decision.diagnostics).chain(key_diagnostic).collect()
}

/// The positions of a key's columns in a batch, with their types.
#[derive(Clone)]
struct KeyColumns(Vec<(usize, Type)>);

impl KeyColumns {
    /// `None` for a key with a NULL part, and for every row if there is no key.
    fn hashes(&self, batch: &RecordBatch) -> Result<Vec<Option<u128>>> {
        if self.0.is_empty() {
            return Ok(vec![None; batch.num_rows()]);
        }
        let columns =
            self.0.iter().map(|(at, ty)| exact_cast(batch.column(*at), &ty.arrow())).collect::<Result<Vec<_>>>()?;
        let converter = RowConverter::new(self.0.iter().map(|(_, ty)| SortField::new(ty.arrow())).collect());
        let rows = converter.and_then(|converter| converter.convert_columns(&columns)).map_err(Error::internal)?;
        let hash = |bytes: &[u8]| blake3::hash(bytes).as_bytes().first_chunk().copied().map(u128::from_le_bytes);
        let has_no_nulls = |row| columns.iter().all(|column| column.is_valid(row));
        Ok(rows.iter().enumerate().map(|(at, row)| hash(row.as_ref()).filter(|_| has_no_nulls(at))).collect())
    }

    fn filter(&self, batches: Batches, mut keeps: impl FnMut(Option<u128>) -> bool + Send + 'static) -> Batches {
        let key = self.clone();
        let mut filter = move |batch: RecordBatch| {
            let kept: BooleanArray = key.hashes(&batch)?.into_iter().map(|hash| Some(keeps(hash))).collect();
            filter_record_batch(&batch, &kept).map_err(Error::internal)
        };
        batches.map(move |batch| filter(batch?)).boxed()
    }
}

/// The number of rows in a chunk of new rows, and the keys among them that already exist.
#[derive(Default)]
pub struct ChunkMatches {
    pub rows: u64,
    matched: Vec<u128>,
}

pub struct ExistingRows {
    pub entry: Entry,
    /// The load, with column types that fit both the existing rows and the new rows.
    pub load: Load,
    /// The first file number above those of all existing files.
    pub first_number: usize,
    copy: Arc<dyn Source>,
    scan: Scan,
    mode: Mode,
    key_names: Vec<String>,
    key: KeyColumns,
    existing_keys: Arc<HashSet<u128>>,
    chunks: Mutex<HashMap<usize, Arc<Mutex<ChunkMatches>>>>,
}

impl ExistingRows {
    pub async fn read(copy: Arc<dyn Source>, entry: &Entry, load: &Load, mode: Mode, budget: Budget) -> Result<Self> {
        let mut load = load.clone();
        let table = &entry.table;
        let copied_table = copy.catalog().tables.iter().find(|copied_table| copied_table.name == table.name);
        if let Some(obstacle) = copied_table.and_then(|copied_table| copied_table.unreadable_reason.clone()) {
            return Err(obstacle.into());
        }
        for column in &mut load.table.columns {
            let Some(old) = table.column_index(&column.name).map(|index| &table.columns[index]) else { continue };
            column.nullable |= old.nullable;
            if !column.absent && column.ty != old.ty && !column.ty.holds(&old.ty) {
                (column.ty, column.native) = (old.ty.clone(), old.native.clone());
            }
        }
        let key_names = load.matching_key(table, mode).unwrap_or_default();
        let key_columns = load.carried().enumerate().filter(|(_, column)| key_names.contains(&column.name));
        let key = KeyColumns(key_columns.map(|(at, column)| (at, column.ty.clone())).collect());
        let stored =
            |column: &Column| Some(Carried { column: table.column_index(&column.name)?, form: ValueForm::Neutral });
        let columns = load.carried().filter_map(stored);
        let scan = Scan::new(
            &*copy,
            table.clone().into(),
            columns.filter(|carried| !table.columns[carried.column].absent).collect(),
        );
        let mut existing_keys = HashSet::new();
        if !key_names.is_empty() {
            budget.check_working_size(entry.rows as usize * BYTES_PER_KEY, || {
                format!("the keys that {} has in the target", table.name)
            })?;
            existing_keys.reserve(entry.rows as usize);
            let key_scan = Scan::new(
                &*copy,
                scan.table.clone(),
                load.carried().filter(|column| key_names.contains(&column.name)).filter_map(stored).collect(),
            );
            let key = KeyColumns(key.0.iter().enumerate().map(|(at, (_, ty))| (at, ty.clone())).collect());
            for chunk in copy.chunks(table).await? {
                let mut batches = copy.read(&key_scan, &chunk).await?;
                while let Some(batch) = batches.try_next().await? {
                    existing_keys.extend(key.hashes(&batch)?.into_iter().flatten());
                }
            }
        }
        let number = |path: &str| path.rsplit_once("part-")?.1.split(['-', '.']).next()?.parse::<usize>().ok();
        let first_number = entry.files.iter().filter_map(|file| number(&file.path)).max().map_or(0, |last| last + 1);
        Ok(Self {
            entry: entry.clone(),
            load,
            first_number,
            copy,
            scan,
            mode,
            key_names,
            key,
            existing_keys: existing_keys.into(),
            chunks: Mutex::default(),
        })
    }

    /// Keeps the new rows that the mode writes, and records which keys already exist.
    pub fn filter_new_rows(&self, chunk: usize, batches: Batches) -> (Batches, Arc<Mutex<ChunkMatches>>) {
        let matches = Arc::new(Mutex::new(ChunkMatches::default()));
        let existing_keys = self.existing_keys.clone();
        let mode = self.mode;
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner).insert(chunk, matches.clone());
        let chunk_matches = matches.clone();
        let keeps = move |hash: Option<u128>| {
            let mut chunk_matches = chunk_matches.lock().unwrap_or_else(PoisonError::into_inner);
            let matched = hash.filter(|hash| existing_keys.contains(hash));
            chunk_matches.rows += 1;
            chunk_matches.matched.extend(matched);
            mode == Mode::Merge || matched.is_some() == (mode == Mode::Update)
        };
        (self.key.filter(batches, keeps), matches)
    }

    fn matched_keys(&self) -> Vec<u128> {
        let chunks = self.chunks.lock().unwrap_or_else(PoisonError::into_inner);
        chunks
            .values()
            .flat_map(|matches| matches.lock().unwrap_or_else(PoisonError::into_inner).matched.clone())
            .collect()
    }

    pub fn matched(&self) -> u64 {
        self.matched_keys().len() as u64
    }

    /// The existing rows that are not updated, chunk by chunk, with NULL in any new column. `None` if the existing files
    /// can stay as they are.
    pub async fn without_updated_rows(&self) -> Result<Option<Vec<Batches>>> {
        let mut updated = if self.mode.updates() { self.matched_keys() } else { Vec::new() };
        updated.sort_unstable();
        if updated.is_empty() && self.scan.columns.len() == self.load.columns.len() {
            return Ok(None);
        } else if updated.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(duplicate_key_error(&self.load.table.name, &self.key_names));
        }
        let updated = Arc::new(updated);
        let remaining = |chunk| {
            let copy = self.copy.clone();
            let scan = self.scan.clone();
            let updated = updated.clone();
            let batches = stream::once(async move { copy.read(&scan, &chunk).await }).try_flatten();
            let schema = self.load.schema();
            let batches = batches.map(move |batch| with_new_columns(&batch?, &schema)).boxed();
            self.key.filter(batches, move |hash| hash.is_none_or(|hash| updated.binary_search(&hash).is_err()))
        };
        Ok(Some(self.copy.chunks(&self.entry.table).await?.into_iter().map(remaining).collect()))
    }
}

fn with_new_columns(batch: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let column = |field: &FieldRef| {
        let values = batch.column_by_name(field.name()).cloned();
        (field.name().clone(), values.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows())), true)
    };
    RecordBatch::try_from_iter_with_nullable(schema.fields().iter().map(column)).map_err(Error::internal)
}
