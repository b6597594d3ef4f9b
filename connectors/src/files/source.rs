//! Reads the pieces of a table's files in parallel.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;

use super::data_file::{DataFile, Whereabouts, batch_of};
use super::discover::{Found, Lead, changed_since_written};
use super::formats::Reading;
use super::{Format, Place, Store};
use crate::parse::Decoder;
use crate::render::exact_cast;
use crate::{
    Batches, Budget, Carried, Catalog, Chunk, Definitions, Error, Part, Result, RowSet, SAMPLE_ROWS, Scan, Source,
    SourceAbilities, Table, Type,
};

pub struct FileSource {
    identity: String,
    found: Found,
    budget: Budget,
}

impl FileSource {
    /// With no place, it is standard input.
    pub async fn open(place: Option<&Place>, reading: &Reading, budget: Budget) -> Result<Self> {
        let found = Found::at(place, reading, budget).await?;
        Ok(Self { identity: place.map_or("standard input".into(), Place::identity), found, budget })
    }

    /// A table whose columns are known, from these files.
    pub async fn of_table(
        store: &Store,
        objects: Vec<ObjectMeta>,
        format: Format,
        table: Table,
        budget: Budget,
    ) -> Result<Self> {
        let leads = objects.into_iter().map(|own| Lead { format: Some(format), ..Lead::new(store, own) }).collect();
        Ok(Self { identity: store.place.identity(), found: Found::of_table(table, leads, budget).await?, budget })
    }

    fn files(&self, table: &Table) -> &[DataFile] {
        self.found.files.get(&table.name).map_or(&[], Vec::as_slice)
    }

    /// Whether each file stores each column, or has it in the name of a folder.
    pub fn has_all_columns(&self, table: &Table) -> bool {
        let has = |file: &DataFile, name: &str| {
            file.has(name) || file.constants.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))
        };
        self.files(table).iter().all(|file| table.columns.iter().all(|own| has(file, &own.name)))
    }

    fn all_files(&self) -> impl Iterator<Item = &DataFile> {
        self.found.files.values().flatten()
    }

    /// The id of the first row of a piece. Rows are numbered through all the table's files.
    async fn first_id(&self, table: &Table, file: usize, piece: usize) -> Result<u64> {
        let mut ids = 0u64;
        for (own, index) in self.files(table)[..=file].iter().zip(0..) {
            let pieces = own.pieces().await?;
            ids = pieces[..if index == file { piece } else { pieces.len() }]
                .iter()
                .fold(ids, |sum, own| sum.saturating_add(own.ids()));
        }
        Ok(ids)
    }

    /// The start of the first piece and of a middle one, and the end of the last.
    async fn sample(&self, scan: &Scan) -> Result<Batches> {
        let (mut pieces, each) = (Vec::new(), SAMPLE_ROWS / 3);
        for (own, file) in self.files(&scan.table).iter().zip(0..) {
            pieces.extend(
                own.pieces()
                    .await?
                    .iter()
                    .enumerate()
                    .filter(|(_, own)| own.ids() > 0)
                    .map(|(at, own)| (file, at, own)),
            );
        }
        let Some(last) = pieces.len().checked_sub(1) else { return Ok(stream::empty().boxed()) };
        let tail = if pieces[last].2.is_counted { (pieces[last].2.rows as usize).saturating_sub(each) } else { each };
        let starts = BTreeSet::from([(0, 0), (last / 2, 0), (last, if tail > 0 { tail.max(each) } else { 0 })]);
        let mut parts = Vec::new();
        for (index, first) in starts.into_iter().rev() {
            let (file, at, piece) = pieces[index];
            let window = first..(piece.ids() as usize).min(first + each);
            parts.push(self.read_pieces(scan, file, at..at + 1, Some(window)).await?);
        }
        Ok(stream::iter(parts).flatten().boxed())
    }

    async fn read_pieces(
        &self,
        scan: &Scan,
        index: usize,
        range: Range<usize>,
        window: Option<Range<usize>>,
    ) -> Result<Batches> {
        let file = &self.files(&scan.table)[index];
        let blob = file.whereabouts.open().await?;
        if range.start == 0 && window.is_none() {
            check_sum(file, &blob)?;
        }
        let (stored, others): (Vec<usize>, Vec<usize>) =
            (0..scan.columns.len()).partition(|&own| file.has(scan.schema.field(own).name()));
        let constants = others.iter().map(|&own| constant(file, scan, own)).collect::<Result<Vec<_>>>()?;
        let mut next_id = match scan.with_ids {
            true => Some(self.first_id(&scan.table, index, range.start).await? as i64),
            false => None,
        };
        let batches =
            file.contents.read(blob, &scan.projected(&stored)?, &file.pieces().await?[range], window, self.budget)?;
        let schema = scan.extended(next_id.map(|_| Type::signed(64))).schema;
        let mut complete = move |batch: RecordBatch| {
            let (mut columns, rows) = (batch.columns().to_vec(), batch.num_rows());
            for (&place, value) in others.iter().zip(&constants) {
                let repeated = arrow::compute::take(value, &UInt32Array::from(vec![0; rows]), None);
                columns.insert(place, repeated.map_err(Error::internal)?);
            }
            if let Some(next_id) = &mut next_id {
                columns.push(Arc::new(Int64Array::from_iter_values((*next_id..).take(rows))));
                *next_id += rows as i64;
            }
            batch_of(schema.clone(), columns, rows)
        };
        Ok(stream::iter(batches.map(move |batch| complete(batch?))).boxed())
    }
}

/// The one value of a column that a file does not store: what its folder says, or else NULL.
fn constant(file: &DataFile, scan: &Scan, place: usize) -> Result<ArrayRef> {
    let (field, ty) = (scan.schema.field(place), &scan.table.columns[scan.columns[place].column].ty);
    let text = file
        .constants
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(field.name()))
        .and_then(|(_, text)| text.as_ref());
    let Some(text) = text else { return Ok(arrow::array::new_null_array(field.data_type(), 1)) };
    let mut decoder = Decoder::new(ty.clone());
    let value = decoder.push(text.as_bytes()).and_then(|()| decoder.finish());
    let value = value.ok_or_else(|| {
        Error::new(format!("a folder gives {} a value that is no {ty}", scan.label(place)), "rename it")
    })?;
    exact_cast(&value, field.data_type())
}

fn check_sum(file: &DataFile, blob: &super::blob::Blob) -> Result<()> {
    let Some(expected) = &file.blake3 else { return Ok(()) };
    let hash = || blake3::Hasher::new().update_reader(blob.reader(0..blob.len, 64 << 10)).map(|own| own.finalize());
    match blob.guarded(file.format.title(), hash)?.to_hex().as_str() == expected {
        true => Ok(()),
        false => Err(changed_since_written(&blob.name)),
    }
}

#[async_trait]
impl Source for FileSource {
    fn abilities(&self) -> SourceAbilities {
        let systems: BTreeSet<&str> = self.all_files().map(|own| own.format.system()).collect();
        let system = systems.first().filter(|_| systems.len() == 1).copied().unwrap_or("files");
        SourceAbilities { system, loose_types: false, verbatim_in_blocks: system == Format::Parquet.system() }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.found.catalog
    }

    fn archive(&self) -> Option<&crate::Archive> {
        self.found.archive.as_ref()
    }

    async fn audit(&self) -> Result<()> {
        self.found.catalog.tables.iter().find_map(|own| own.obstacle.clone()).map_or(Ok(()), Err)?;
        for file in self.found.files.values().flatten().collect::<Vec<_>>() {
            check_sum(file, &file.whereabouts.open().await?)?;
        }
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.found.definitions.clone())
    }

    async fn mark(&self, table: &Table) -> Result<String> {
        let states = self.files(table).iter().map(|file| match &file.whereabouts {
            Whereabouts::Listed(_, object) => Ok(format!("{object:?}")),
            Whereabouts::Held(_) => crate::work::run_id(),
        });
        Ok(blake3::hash(format!("{} {}", self.identity, states.collect::<Result<String>>()?).as_bytes()).to_string())
    }

    /// Text that is stored as a dictionary stays one, so that each distinct value is masked once.
    fn field(&self, table: &Table, carried: Carried) -> Field {
        let field = carried.plain_field(table);
        match *field.data_type() == DataType::Utf8
            && self.files(table).iter().all(|own| own.contents.is_dictionary(field.name()))
        {
            true => field.with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())),
            false => field,
        }
    }

    fn travels_verbatim(&self, table: &Table, column: usize) -> bool {
        let files = self.files(table);
        !files.is_empty()
            && files.iter().all(|file| file.contents.travels_verbatim(&table.columns[column], self.budget))
    }

    fn may_misfit(&self, ty: &Type) -> bool {
        crate::source::may_misfit(ty) || self.found.has_guessed_types && ty.arrow() != DataType::Utf8
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let mut files = Vec::new();
        for file in self.files(table) {
            files.push(file.pieces().await?);
        }
        let chunk_bytes = self
            .budget
            .chunk_bytes(files.iter().copied().flatten().fold(0, |sum: u64, own| sum.saturating_add(own.bytes)));
        let mut chunks = Vec::new();
        for (file, pieces) in files.iter().enumerate() {
            let (mut start, mut bytes, mut rows) = (0, 0u64, 0u64);
            for (piece, end) in pieces.iter().zip(1..) {
                (bytes, rows) = (bytes.saturating_add(piece.bytes), rows.saturating_add(piece.rows));
                if bytes.saturating_add(piece.bytes) > chunk_bytes || end == pieces.len() {
                    chunks.push(Chunk { part: Part::Pieces { file, start, end }, estimated_rows: rows });
                    (start, bytes, rows) = (end, 0, 0);
                }
            }
        }
        chunks.extend(chunks.is_empty().then_some(Chunk { part: Part::Whole, estimated_rows: 0 }));
        Ok(chunks)
    }

    async fn chunks_of(&self, table: &Table, rows: &RowSet, whole: &[Chunk]) -> Result<Vec<Chunk>> {
        let mut needed = Vec::new();
        for chunk in whole {
            let Part::Pieces { file, start, end } = chunk.part else { continue };
            // A file's first chunk checks its checksum.
            let end = if start == 0 { self.files(table)[file].pieces().await?.len() } else { end };
            let (first, end) = (self.first_id(table, file, start).await?, self.first_id(table, file, end).await?);
            if end > first && rows.rank(end - 1) > first.checked_sub(1).map_or(0, |before| rows.rank(before)) {
                needed.push(chunk.clone());
            }
        }
        Ok(needed)
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        match chunk.part {
            Part::Pieces { file, start, end } => self.read_pieces(scan, file, start..end, None).await,
            Part::Sample => self.sample(scan).await,
            _ => Ok(stream::empty().boxed()),
        }
    }
}
