//! Reads and writes Hive-style partition folders, named `column=value`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::render::texts;
use veilflow_connectors::{Batches, Budget, Column, Error, Load, Result, Type};

use crate::data_file::DataFile;
use crate::formats::{ReadOptions, common_type, infer_type};
use crate::layout::{escape, unescape};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_PARTITIONS_PER_CHUNK: usize = 10_000;

/// The partition columns and values in a path's folder names.
pub fn of_path(path: &str) -> Vec<(String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (unescape(name), (value != NULL_PARTITION).then(|| unescape(value)))).collect()
}

/// Infers the partition columns, except those that the files also store.
pub fn columns(files: &[DataFile], stored: &[Column], read_options: &ReadOptions) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    let is_stored = |name: &str| stored.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    for (name, text) in files.iter().flat_map(|file| &file.partition_values).filter(|(name, _)| !is_stored(name)) {
        let ty = text.as_ref().map_or(Type::Null, |text| {
            infer_type(text.as_bytes()).filter(|_| !read_options.is_text(name)).unwrap_or(Type::TEXT)
        });
        match columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(name)) {
            Some(column) => column.ty = common_type(&column.ty, &ty, false),
            None => columns.push(Column::new(name, ty)),
        }
    }
    columns
}

/// Groups a chunk's rows by partition folder. Rows are buffered up to a limit, so that only one file is open at a time.
pub struct Partitioner<'a> {
    load: &'a Load,
    batches: Option<Batches>,
    /// The positions of the columns that the files store.
    stored: Vec<usize>,
    buffered: Arc<[RecordBatch]>,
    /// For each folder, its rows as pairs of a batch index and a row index.
    pending: BTreeMap<String, Vec<(usize, usize)>>,
    max_bytes: usize,
}

impl<'a> Partitioner<'a> {
    pub fn new(load: &'a Load, batches: Batches, max_bytes: usize) -> Self {
        let stored = (0..load.columns.len()).filter(|position| !load.partition_by.contains(position)).collect();
        Self { load, batches: Some(batches), stored, buffered: [].into(), pending: BTreeMap::new(), max_bytes }
    }

    /// The load without its partition columns.
    pub fn stored(&self) -> Load {
        Load {
            columns: self.stored.iter().map(|&position| self.load.columns[position]).collect(),
            partition_by: Vec::new(),
            ..self.load.clone()
        }
    }

    /// Returns a folder, with a trailing slash, and rows for it. The same folder may be returned again later.
    pub async fn next(&mut self) -> Result<Option<(String, Batches)>> {
        if self.pending.is_empty() {
            self.buffered = [].into();
            let mut buffered = Vec::new();
            let mut bytes = 0;
            while (bytes < self.max_bytes || self.pending.is_empty())
                && let Some(batches) = &mut self.batches
            {
                let Some(batch) = batches.try_next().await? else {
                    self.batches = None;
                    break;
                };
                self.assign_rows(&batch, buffered.len())?;
                bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
                buffered.push(batch.project(&self.stored).map_err(Error::internal)?);
            }
            self.buffered = buffered.into();
        }
        let Some((folder, rows)) = self.pending.pop_first() else { return Ok(None) };
        let buffered = self.buffered.clone();
        let batch_rows = buffered.iter().map(RecordBatch::num_rows).max().unwrap_or(1).clamp(1, Budget::BATCH_ROWS);
        let gather = move |rows: Vec<(usize, usize)>| {
            interleave_record_batch(&buffered.iter().collect::<Vec<_>>(), &rows).map_err(Error::internal)
        };
        Ok(Some((folder, futures::stream::iter(rows).chunks(batch_rows).map(gather).boxed())))
    }

    fn assign_rows(&mut self, batch: &RecordBatch, batch_index: usize) -> Result<()> {
        let load = self.load;
        let mut groups = HashMap::<Vec<Option<&str>>, Vec<(usize, usize)>>::new();
        let types: Vec<&Type> = load.carried().map(|column| &column.ty).collect();
        let keys = load
            .partition_by
            .iter()
            .map(|&position| texts(batch.column(position), types[position]))
            .collect::<Result<Vec<_>>>()?;
        let mut values: Vec<_> = keys.iter().map(|texts| texts.iter()).collect();
        let mut key = Vec::new();
        for row in 0..batch.num_rows() {
            key.clear();
            key.extend(values.iter_mut().flat_map(|column_values| column_values.next()));
            match groups.get_mut(&key) {
                Some(rows) => rows.push((batch_index, row)),
                None => drop(groups.insert(key.clone(), vec![(batch_index, row)])),
            }
        }
        let names = load.partition_names();
        for (key, rows) in groups {
            let name = |(name, value): (&String, Option<&str>)| {
                let value = value
                    .map_or(NULL_PARTITION.into(), |text| escape(text, if text == NULL_PARTITION { "_" } else { "" }));
                format!("{}={value}/", escape(name, ""))
            };
            self.pending.entry(names.iter().zip(key).map(name).collect()).or_default().extend(rows);
        }
        if self.pending.len() > MAX_PARTITIONS_PER_CHUNK {
            let message =
                format!("{} has over {MAX_PARTITIONS_PER_CHUNK} partitions by ({})", load.table.name, names.join(", "));
            return Err(Error::new(message, "give `partition_by` columns that have fewer values"));
        }
        Ok(())
    }
}
