//! Folders named `column=value`, as Hive has them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::render::texts;
use veilflow_connectors::{Batches, Budget, Column, Error, Load, Result, Type};

use crate::data_file::DataFile;
use crate::formats::{Reading, joined, plain_type};
use crate::layout::{escape, unescape};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MOST_IN_A_CHUNK: usize = 10_000;

/// The columns and values that the folders of a path name.
pub fn of_path(path: &str) -> Vec<(String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (unescape(name), (value != NULL).then(|| unescape(value)))).collect()
}

/// Those that are not among the columns that the files store.
pub fn columns(files: &[DataFile], stored: &[Column], reading: &Reading) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for (name, text) in files
        .iter()
        .flat_map(|file| &file.constants)
        .filter(|(name, _)| !stored.iter().any(|column| column.name.eq_ignore_ascii_case(name)))
    {
        let ty = text.as_ref().map_or(Type::Null, |text| {
            plain_type(text.as_bytes()).filter(|_| !reading.is_text(name)).unwrap_or(Type::TEXT)
        });
        match columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(name)) {
            Some(column) => column.ty = joined(&column.ty, &ty, false),
            None => columns.push(Column::new(name, ty)),
        }
    }
    columns
}

/// Sorts a chunk's rows by their folders. It holds them up to a size, so that only one file is open at a time.
pub struct Sorter<'a> {
    load: &'a Load,
    batches: Option<Batches>,
    /// The places of the columns that the files store.
    stored: Vec<usize>,
    held: Arc<[RecordBatch]>,
    /// By folder, each row as its batch and its place there.
    waiting: BTreeMap<String, Vec<(usize, usize)>>,
    most_bytes: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(load: &'a Load, batches: Batches, most_bytes: usize) -> Self {
        let stored = (0..load.columns.len()).filter(|place| !load.partition_by.contains(place)).collect();
        Self { load, batches: Some(batches), stored, held: [].into(), waiting: BTreeMap::new(), most_bytes }
    }

    /// The load as its files have it.
    pub fn stored(&self) -> Load {
        Load {
            columns: self.stored.iter().map(|&place| self.load.columns[place]).collect(),
            partition_by: Vec::new(),
            ..self.load.clone()
        }
    }

    /// Some rows, and their folder with a slash at its end. A folder may come more than once.
    pub async fn next(&mut self) -> Result<Option<(String, Batches)>> {
        if self.waiting.is_empty() {
            self.held = [].into();
            let mut held = Vec::new();
            let mut bytes = 0;
            while (bytes < self.most_bytes || self.waiting.is_empty())
                && let Some(batches) = &mut self.batches
            {
                let Some(batch) = batches.try_next().await? else {
                    self.batches = None;
                    break;
                };
                self.sort(&batch, held.len())?;
                bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
                held.push(batch.project(&self.stored).map_err(Error::internal)?);
            }
            self.held = held.into();
        }
        let Some((folder, rows)) = self.waiting.pop_first() else { return Ok(None) };
        let held = self.held.clone();
        let step = held.iter().map(RecordBatch::num_rows).max().unwrap_or(1).clamp(1, Budget::BATCH_ROWS);
        let gather = move |rows: Vec<(usize, usize)>| {
            interleave_record_batch(&held.iter().collect::<Vec<_>>(), &rows).map_err(Error::internal)
        };
        Ok(Some((folder, futures::stream::iter(rows).chunks(step).map(gather).boxed())))
    }

    fn sort(&mut self, batch: &RecordBatch, number: usize) -> Result<()> {
        let load = self.load;
        let mut groups = HashMap::<Vec<Option<&str>>, Vec<(usize, usize)>>::new();
        let types: Vec<&Type> = load.carried().map(|column| &column.ty).collect();
        let keys = load
            .partition_by
            .iter()
            .map(|&place| texts(batch.column(place), types[place]))
            .collect::<Result<Vec<_>>>()?;
        let mut values: Vec<_> = keys.iter().map(|texts| texts.iter()).collect();
        let mut key = Vec::new();
        for row in 0..batch.num_rows() {
            key.clear();
            key.extend(values.iter_mut().flat_map(|column_values| column_values.next()));
            match groups.get_mut(&key) {
                Some(rows) => rows.push((number, row)),
                None => drop(groups.insert(key.clone(), vec![(number, row)])),
            }
        }
        let names = load.partition_names();
        for (key, rows) in groups {
            let name = |(name, value): (&String, Option<&str>)| {
                let value = value.map_or(NULL.into(), |text| escape(text, if text == NULL { "_" } else { "" }));
                format!("{}={value}/", escape(name, ""))
            };
            self.waiting.entry(names.iter().zip(key).map(name).collect()).or_default().extend(rows);
        }
        if self.waiting.len() > MOST_IN_A_CHUNK {
            let message =
                format!("{} has over {MOST_IN_A_CHUNK} partitions by ({})", load.table.name, names.join(", "));
            return Err(Error::new(message, "give `partition_by` columns that have fewer values"));
        }
        Ok(())
    }
}
