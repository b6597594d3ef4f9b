//! Reads the pieces of a table's files in parallel.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;
use veilflow_connectors::{
    Batches, Budget, Carried, Catalog, Chunk, ChunkRange, Definitions, Result, RowSet, SAMPLE_ROWS, Scan, Source,
    SourceCapabilities, Table, Type,
};

use crate::data_file::{DataFile, FileLocation};
use crate::discover::{Discovered, UnopenedFile};
use crate::formats::ReadOptions;
use crate::scan::{ids_after, read_files, read_pieces, verify_checksum};
use crate::{Format, Store, StoreLocation};

pub struct FileSource {
    identity: String,
    system: &'static str,
    discovered: Discovered,
    budget: Budget,
}

impl FileSource {
    fn new(identity: String, discovered: Discovered, budget: Budget) -> Self {
        let systems: BTreeSet<&str> =
            discovered.files.values().flat_map(|files| &**files).map(|file| file.format.system()).collect();
        let system = systems.first().filter(|_| systems.len() == 1).copied().unwrap_or("files");
        Self { identity, system, discovered, budget }
    }

    /// Reads standard input if `place` is `None`.
    pub async fn open(place: Option<&StoreLocation>, read_options: &ReadOptions, budget: Budget) -> Result<Self> {
        let discovered = Discovered::at(place, read_options, budget).await?;
        Ok(Self::new(place.map_or("standard input".into(), StoreLocation::identity), discovered, budget))
    }

    /// Opens these files as one table whose columns are already known.
    pub async fn of_table(
        store: &Store,
        objects: Vec<ObjectMeta>,
        format: Format,
        table: Table,
        budget: Budget,
    ) -> Result<Self> {
        let unopened_files = objects
            .into_iter()
            .map(|object| UnopenedFile { format: Some(format), ..UnopenedFile::new(store, object) })
            .collect();
        Ok(Self::new(store.place.identity(), Discovered::of_table(table, unopened_files, budget).await?, budget))
    }

    fn files(&self, table: &Table) -> &[DataFile] {
        self.discovered.files.get(&table.name).map_or(&[], |files| files)
    }

    /// Whether every file has every column, either stored or as a partition value.
    pub fn has_all_columns(&self, table: &Table) -> bool {
        let is_in_folder = |file: &DataFile, name: &str| {
            file.partition_values.iter().any(|(partition_column, _)| partition_column.eq_ignore_ascii_case(name))
        };
        let has_all = |file: &DataFile| file.missing_columns(table).all(|column| is_in_folder(file, &column.name));
        self.files(table).iter().all(has_all)
    }

    /// The id of the first row of a piece. Rows are numbered across all the table's files.
    async fn first_id(&self, table: &Table, file: usize, piece: usize) -> Result<u64> {
        let mut ids = 0u64;
        for (data_file, index) in self.files(table)[..=file].iter().zip(0..) {
            let pieces = data_file.pieces().await?;
            ids = ids_after(ids, &pieces[..if index == file { piece } else { pieces.len() }]);
        }
        Ok(ids)
    }

    /// Reads the start of the first piece and of a middle piece, and the end of the last piece.
    async fn sample(&self, scan: &Scan) -> Result<Batches> {
        let mut pieces = Vec::new();
        let rows_per_piece = SAMPLE_ROWS / 3;
        for (data_file, file) in self.files(&scan.table).iter().zip(0..) {
            let numbered = data_file.pieces().await?.iter().enumerate();
            pieces.extend(numbered.filter(|(_, piece)| piece.id_count() > 0).map(|(at, piece)| (file, at, piece)));
        }
        let Some(last) = pieces.len().checked_sub(1) else { return Ok(stream::empty().boxed()) };
        let tail = if pieces[last].2.is_counted {
            (pieces[last].2.rows as usize).saturating_sub(rows_per_piece)
        } else {
            rows_per_piece
        };
        let starts =
            BTreeSet::from([(0, 0), (last / 2, 0), (last, if tail > 0 { tail.max(rows_per_piece) } else { 0 })]);
        let mut parts = Vec::new();
        for (index, first) in starts.into_iter().rev() {
            let (file, at, piece) = pieces[index];
            let window = first..(piece.id_count() as usize).min(first + rows_per_piece);
            parts.push(self.read_pieces(scan, file, at..at + 1, Some(window)).await?);
        }
        Ok(stream::iter(parts).flatten().boxed())
    }

    async fn read_pieces(
        &self,
        scan: &Scan,
        file: usize,
        range: Range<usize>,
        window: Option<Range<usize>>,
    ) -> Result<Batches> {
        let first_id = if scan.with_ids { self.first_id(&scan.table, file, range.start).await? } else { 0 };
        read_pieces(&self.files(&scan.table)[file], scan, (range, first_id), window, self.budget).await
    }
}

#[async_trait]
impl Source for FileSource {
    fn capabilities(&self) -> SourceCapabilities {
        let system = self.system;
        SourceCapabilities { system, loose_types: false, verbatim_in_blocks: system == Format::Parquet.system() }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.discovered.catalog
    }

    fn archive(&self) -> Option<&veilflow_connectors::Archive> {
        self.discovered.archive.as_ref()
    }

    fn has_manifest(&self) -> bool {
        self.discovered.has_manifest
    }

    fn max_readers(&self) -> usize {
        let largest_unit =
            self.discovered.files.values().flat_map(|files| &**files).map(|file| file.reader.min_memory_bytes()).max();
        self.budget.parts_that_fit(largest_unit.unwrap_or(0)).max(1)
    }

    async fn verify_checksums(&self) -> Result<()> {
        self.discovered.catalog.tables.iter().find_map(|table| table.unreadable_reason.clone()).map_or(Ok(()), Err)?;
        for file in self.discovered.files.values().flat_map(|files| &**files).collect::<Vec<_>>() {
            verify_checksum(file, &file.location.open().await?)?;
        }
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.discovered.definitions.clone())
    }

    async fn mark(&self, table: &Table) -> Result<String> {
        let states = self.files(table).iter().map(|file| match &file.location {
            FileLocation::Stored(_, object) => Ok(format!("{object:?}")),
            FileLocation::Temporary(_) => veilflow_connectors::work::run_id(),
        });
        Ok(blake3::hash(format!("{} {}", self.identity, states.collect::<Result<String>>()?).as_bytes()).to_string())
    }

    /// Dictionary-encoded text stays a dictionary, so that each distinct value is masked once.
    fn field(&self, table: &Table, carried: Carried) -> Field {
        let field = carried.plain_field(table);
        match *field.data_type() == DataType::Utf8
            && self.files(table).iter().all(|file| file.reader.is_dictionary(field.name()))
        {
            true => field.with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())),
            false => field,
        }
    }

    fn supports_verbatim(&self, table: &Table, column: usize) -> bool {
        let files = self.files(table);
        !files.is_empty()
            && files.iter().all(|file| {
                file.deleted_rows.is_none() && file.reader.travels_verbatim(&table.columns[column], self.budget)
            })
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        veilflow_connectors::source::may_have_type_mismatch(ty)
            || self.discovered.has_guessed_types && ty.arrow() != DataType::Utf8
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let mut files = Vec::new();
        for file in self.files(table) {
            files.push(file.pieces().await?);
        }
        // An archive stores its selected rows and its other rows in separate files, so files must not be joined.
        Ok(crate::chunks::plan(&files, self.discovered.archive.is_none(), self.budget))
    }

    async fn chunks_of(&self, table: &Table, rows: &RowSet, all_chunks: &[Chunk]) -> Result<Vec<Chunk>> {
        let mut needed = Vec::new();
        for chunk in all_chunks {
            let (file, start, last_file, end) = match chunk.part {
                // A file's first chunk checks its checksum.
                ChunkRange::Pieces { file, start, end } => (file, start, file, Some(end).filter(|_| start > 0)),
                ChunkRange::Files { start, end } => (start, 0, end - 1, None),
                _ => continue,
            };
            let end = end.unwrap_or(self.files(table)[last_file].pieces().await?.len());
            let first = self.first_id(table, file, start).await?;
            let end = self.first_id(table, last_file, end).await?;
            if end > first && rows.rank(end - 1) > first.checked_sub(1).map_or(0, |before| rows.rank(before)) {
                needed.push(chunk.clone());
            }
        }
        Ok(needed)
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        match chunk.part {
            ChunkRange::Pieces { file, start, end } => self.read_pieces(scan, file, start..end, None).await,
            ChunkRange::Files { start, end } => {
                let files = &self.discovered.files[&scan.table.name];
                let first_id = self.first_id(&scan.table, start, 0).await?;
                Ok(read_files(files.clone(), scan, (start..end, first_id), self.budget))
            }
            ChunkRange::Sample => self.sample(scan).await,
            _ => Ok(stream::empty().boxed()),
        }
    }
}
