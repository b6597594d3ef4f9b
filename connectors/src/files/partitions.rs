//! Folders named `column=value`, as Hive has them.

use std::collections::HashMap;

use arrow::array::{RecordBatch, UInt32Array};
use futures::{StreamExt, TryStreamExt};

use super::data_file::DataFile;
use super::formats::{Reading, joined, plain_type};
use super::layout::{escape, unescape};
use crate::render::texts;
use crate::{Batches, Column, Error, Load, Result, Type};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MOST_IN_A_CHUNK: usize = 10_000;

/// The columns and values that the folders of a path name.
pub fn of_path(path: &str) -> Vec<(String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (unescape(name), (value != NULL).then(|| unescape(value)))).collect()
}

/// Those that the files do not store themselves.
pub fn columns(files: &[DataFile], reading: &Reading) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for (name, text) in files.iter().flat_map(|file| &file.constants).filter(|(name, _)| !files[0].has(name)) {
        let ty = text.as_ref().map_or(Type::Null, |text| {
            plain_type(text.as_bytes()).filter(|_| !reading.is_text(name)).unwrap_or(Type::TEXT)
        });
        match columns.iter_mut().find(|own| own.name.eq_ignore_ascii_case(name)) {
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
    /// By folder, with their size.
    waiting: HashMap<String, (Vec<RecordBatch>, usize)>,
    most_bytes: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(load: &'a Load, batches: Batches, most_bytes: usize) -> Self {
        let stored = (0..load.columns.len()).filter(|place| !load.partition_by.contains(place)).collect();
        Self { load, batches: Some(batches), stored, waiting: HashMap::new(), most_bytes }
    }

    /// The load as its files have it.
    pub fn stored(&self) -> Load {
        Load {
            columns: self.stored.iter().map(|&own| self.load.columns[own]).collect(),
            partition_by: Vec::new(),
            ..self.load.clone()
        }
    }

    /// Some rows, and their folder with a slash at its end. A folder may come more than once.
    pub async fn next(&mut self) -> Result<Option<(String, Batches)>> {
        while self.waiting.values().map(|(_, bytes)| bytes).sum::<usize>() < self.most_bytes
            && let Some(batches) = &mut self.batches
        {
            match batches.try_next().await? {
                Some(batch) => self.sort(&batch)?,
                None => self.batches = None,
            }
        }
        let largest =
            self.waiting.iter().max_by_key(|(folder, (_, bytes))| (*bytes, *folder)).map(|(folder, _)| folder.clone());
        let taken = largest.and_then(|folder| self.waiting.remove_entry(&folder));
        Ok(taken.map(|(folder, (batches, _))| (folder, futures::stream::iter(batches).map(Ok).boxed())))
    }

    fn sort(&mut self, batch: &RecordBatch) -> Result<()> {
        let (load, mut groups) = (self.load, HashMap::<Vec<Option<&str>>, Vec<u32>>::new());
        let types: Vec<&Type> = load.carried().map(|own| &own.ty).collect();
        let keys = load
            .partition_by
            .iter()
            .map(|&place| texts(batch.column(place), types[place]))
            .collect::<Result<Vec<_>>>()?;
        let mut values: Vec<_> = keys.iter().map(|own| own.iter()).collect();
        let mut key = Vec::new();
        for row in 0..batch.num_rows() as u32 {
            key.clear();
            key.extend(values.iter_mut().flat_map(|own| own.next()));
            match groups.get_mut(&key) {
                Some(rows) => rows.push(row),
                None => drop(groups.insert(key.clone(), vec![row])),
            }
        }
        let (stored, names) = (batch.project(&self.stored).map_err(Error::internal)?, load.partition_names());
        for (key, rows) in groups {
            let name = |(name, value): (&String, Option<&str>)| {
                let value = value.map_or(NULL.into(), |text| escape(text, if text == NULL { "_" } else { "" }));
                format!("{}={value}/", escape(name, ""))
            };
            let rows = arrow::compute::take_record_batch(&stored, &UInt32Array::from(rows)).map_err(Error::internal)?;
            let (batches, bytes) = self.waiting.entry(names.iter().zip(key).map(name).collect()).or_default();
            let size = |own: &arrow::array::ArrayRef| match arrow::array::AsArray::as_any_dictionary_opt(own) {
                Some(dictionary) => dictionary.keys().get_array_memory_size(),
                None => own.get_array_memory_size(),
            };
            *bytes += rows.columns().iter().map(size).sum::<usize>();
            batches.push(rows);
        }
        if self.waiting.len() > MOST_IN_A_CHUNK {
            let message =
                format!("{} has over {MOST_IN_A_CHUNK} partitions by ({})", load.table.name, names.join(", "));
            return Err(Error::new(message, "give `partition_by` columns that have fewer values"));
        }
        Ok(())
    }
}
