//! Reads the pieces of a table's files in parallel.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use object_store::ObjectMeta;
use veilflow_connectors::{
    Batches, Budget, Carried, Catalog, Chunk, Definitions, Part, Result, RowSet, SAMPLE_ROWS, Scan, Source,
    SourceAbilities, Table, Type,
};

use crate::data_file::{DataFile, Whereabouts};
use crate::discover::{Found, Lead};
use crate::formats::Reading;
use crate::scan::{check_sum, ids_after, read_files, read_pieces};
use crate::{Format, Place, Store};

pub struct FileSource {
    identity: String,
    system: &'static str,
    found: Found,
    budget: Budget,
}

impl FileSource {
    fn new(identity: String, found: Found, budget: Budget) -> Self {
        let systems: BTreeSet<&str> =
            found.files.values().flat_map(|files| &**files).map(|file| file.format.system()).collect();
        let system = systems.first().filter(|_| systems.len() == 1).copied().unwrap_or("files");
        Self { identity, system, found, budget }
    }

    /// With no place, it is standard input.
    pub async fn open(place: Option<&Place>, reading: &Reading, budget: Budget) -> Result<Self> {
        let found = Found::at(place, reading, budget).await?;
        Ok(Self::new(place.map_or("standard input".into(), Place::identity), found, budget))
    }

    /// A table whose columns are known, from these files.
    pub async fn of_table(
        store: &Store,
        objects: Vec<ObjectMeta>,
        format: Format,
        table: Table,
        budget: Budget,
    ) -> Result<Self> {
        let leads =
            objects.into_iter().map(|object| Lead { format: Some(format), ..Lead::new(store, object) }).collect();
        Ok(Self::new(store.place.identity(), Found::of_table(table, leads, budget).await?, budget))
    }

    fn files(&self, table: &Table) -> &[DataFile] {
        self.found.files.get(&table.name).map_or(&[], |files| files)
    }

    /// Whether each file stores each column, or has it in the name of a folder.
    pub fn has_all_columns(&self, table: &Table) -> bool {
        let is_in_folder = |file: &DataFile, name: &str| {
            file.constants.iter().any(|(constant_name, _)| constant_name.eq_ignore_ascii_case(name))
        };
        let has_all = |file: &DataFile| file.lacking(table).all(|column| is_in_folder(file, &column.name));
        self.files(table).iter().all(has_all)
    }

    /// The id of the first row of a piece. Rows are numbered through all the table's files.
    async fn first_id(&self, table: &Table, file: usize, piece: usize) -> Result<u64> {
        let mut ids = 0u64;
        for (data_file, index) in self.files(table)[..=file].iter().zip(0..) {
            let pieces = data_file.pieces().await?;
            ids = ids_after(ids, &pieces[..if index == file { piece } else { pieces.len() }]);
        }
        Ok(ids)
    }

    /// The start of the first piece and of a middle one, and the end of the last.
    async fn sample(&self, scan: &Scan) -> Result<Batches> {
        let mut pieces = Vec::new();
        let each = SAMPLE_ROWS / 3;
        for (data_file, file) in self.files(&scan.table).iter().zip(0..) {
            pieces.extend(
                data_file
                    .pieces()
                    .await?
                    .iter()
                    .enumerate()
                    .filter(|(_, piece)| piece.ids() > 0)
                    .map(|(at, piece)| (file, at, piece)),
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
    fn abilities(&self) -> SourceAbilities {
        let system = self.system;
        SourceAbilities { system, loose_types: false, verbatim_in_blocks: system == Format::Parquet.system() }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.found.catalog
    }

    fn archive(&self) -> Option<&veilflow_connectors::Archive> {
        self.found.archive.as_ref()
    }

    fn most_readers(&self) -> usize {
        let held = self.found.files.values().flat_map(|files| &**files).map(|file| file.contents.held_bytes()).max();
        self.budget.room_for(held.unwrap_or(0)).max(1)
    }

    async fn audit(&self) -> Result<()> {
        self.found.catalog.tables.iter().find_map(|table| table.obstacle.clone()).map_or(Ok(()), Err)?;
        for file in self.found.files.values().flat_map(|files| &**files).collect::<Vec<_>>() {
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
            Whereabouts::Held(_) => veilflow_connectors::work::run_id(),
        });
        Ok(blake3::hash(format!("{} {}", self.identity, states.collect::<Result<String>>()?).as_bytes()).to_string())
    }

    /// Text that is stored as a dictionary stays one, so that each distinct value is masked once.
    fn field(&self, table: &Table, carried: Carried) -> Field {
        let field = carried.plain_field(table);
        match *field.data_type() == DataType::Utf8
            && self.files(table).iter().all(|file| file.contents.is_dictionary(field.name()))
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
        veilflow_connectors::source::may_misfit(ty) || self.found.has_guessed_types && ty.arrow() != DataType::Utf8
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let mut files = Vec::new();
        for file in self.files(table) {
            files.push(file.pieces().await?);
        }
        // An archive keeps its selected rows apart from the others by file.
        Ok(crate::chunks::of(&files, self.found.archive.is_none(), self.budget))
    }

    async fn chunks_of(&self, table: &Table, rows: &RowSet, whole: &[Chunk]) -> Result<Vec<Chunk>> {
        let mut needed = Vec::new();
        for chunk in whole {
            let (file, start, last_file, end) = match chunk.part {
                // A file's first chunk checks its checksum.
                Part::Pieces { file, start, end } => (file, start, file, Some(end).filter(|_| start > 0)),
                Part::Files { start, end } => (start, 0, end - 1, None),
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
            Part::Pieces { file, start, end } => self.read_pieces(scan, file, start..end, None).await,
            Part::Files { start, end } => {
                let files = &self.found.files[&scan.table.name];
                let first_id = self.first_id(&scan.table, start, 0).await?;
                Ok(read_files(files.clone(), scan, (start..end, first_id), self.budget))
            }
            Part::Sample => self.sample(scan).await,
            _ => Ok(stream::empty().boxed()),
        }
    }
}
