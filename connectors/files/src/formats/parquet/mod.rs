//! Reads Parquet's row groups, a page at a time.

mod cipher;
mod footer;
mod int96;
mod julian;
mod pieces;
mod summary;
mod verbatim;
mod writer;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::Bytes;
pub use cipher::Cipher;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Encoding};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
pub use summary::open;
use veilflow_connectors::{Budget, Column, Error, Result, Scan, Type, Unit, ValueForm};
pub use writer::{COMPRESSIONS, ParquetEncoder};

use super::OpenContext;
use crate::blob::{Blob, BlobReader};
use crate::formats::reader::{
    BatchIter, FormatReader, MAX_DEPTH, Piece, ReadRequest, batch_of, columns_of, conform, span, too_deep,
};

const TITLE: &str = "Parquet";
/// The pages of a smaller column chunk are too small to matter for the memory budget.
const LARGE_CHUNK_BYTES: i64 = 8 << 20;

impl Length for Blob {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Blob {
    type T = BlobReader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<BlobReader> {
        Ok(self.reader(start..self.len, 1 << 10))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.bytes(start..start.saturating_add(length as u64))?)
    }
}

#[derive(Clone)]
struct ParquetFile {
    footer: ArrowReaderMetadata,
    columns: Arc<[Column]>,
    /// The first leaf of each column, by its name.
    leaves: Arc<HashMap<String, usize>>,
    /// For each column, the bytes of pages that a reader holds at once.
    page_bytes: Arc<[u64]>,
    calendar: Option<julian::LegacyCalendar>,
    is_encrypted: bool,
    is_remote: bool,
}

impl ParquetFile {
    fn open(blob: &Blob, context: &OpenContext) -> Result<Self> {
        let is_encrypted =
            blob.len > 4 && blob.try_decode(TITLE, || blob.bytes(blob.len - 4..blob.len))? == b"PARE"[..];
        let cipher =
            is_encrypted.then(|| context.read_options.cipher.ok_or_else(|| Cipher::missing(&blob.name))).transpose()?;
        let footer = blob.with_large_stack(|| {
            let failed = |error| if is_encrypted { Cipher::wrong(&blob.name) } else { error };
            let metadata = blob.try_decode(TITLE, || footer::read(blob, cipher)).map_err(failed)?;
            // A list or a map adds two levels to a column's path.
            let leaves = metadata.file_metadata().schema_descr().columns();
            if leaves.iter().any(|leaf| leaf.path().parts().len() > 2 * MAX_DEPTH + 1) {
                return Err(too_deep(&blob.name));
            }
            blob.try_decode(TITLE, || ArrowReaderMetadata::try_new(metadata.into(), Default::default())).map_err(failed)
        })?;
        let mut columns = columns_of(footer.schema(), &context.table, &blob.name)?;
        let schema = footer.parquet_schema();
        for (root, _) in int96::leaves(schema) {
            columns[root].ty = int96::with_unit(&columns[root].ty, Unit::Microsecond);
        }
        let mut page_bytes = vec![0; columns.len()];
        let mut leaves = HashMap::new();
        for (leaf, stored) in schema.columns().iter().enumerate() {
            let column = &mut columns[schema.get_column_root_idx(leaf)];
            leaves.entry(column.name.clone()).or_insert(leaf);
            if stored.converted_type() == ConvertedType::ENUM && column.ty == Type::BYTES {
                column.ty = Type::TEXT;
            }
            let chunks = footer.metadata().row_groups().iter().map(|group| group.column(leaf));
            let largest = chunks.max_by_key(|chunk| chunk.uncompressed_size());
            let large = largest.filter(|chunk| chunk.uncompressed_size() > LARGE_CHUNK_BYTES && !is_encrypted);
            let bytes = large.map_or(0, |chunk| footer::page_bytes(blob, chunk));
            let fits =
                context.budget.check_part_size(bytes, || format!("{} has a page", context.table.label(&column.name)));
            column.unreadable_reason = column.unreadable_reason.take().or(fits.err().map(Into::into));
            page_bytes[schema.get_column_root_idx(leaf)] += bytes;
        }
        let calendar = julian::detect(footer.metadata().file_metadata());
        Ok(Self {
            footer,
            columns: columns.into(),
            leaves: leaves.into(),
            page_bytes: page_bytes.into(),
            calendar,
            is_encrypted,
            is_remote: blob.is_remote(),
        })
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    /// Whether the row groups average at least one batch. Smaller groups are not worth copying verbatim, and their
    /// dictionaries do not show how often values repeat.
    fn has_full_groups(&self) -> bool {
        let metadata = self.footer.metadata();
        metadata.file_metadata().num_rows() as usize >= metadata.num_row_groups() * Budget::BATCH_ROWS
    }

    /// Reads one row group, and combines its verbatim columns with its decoded columns.
    fn read_group_verbatim(&self, blob: &Blob, scan: &Scan, group: usize, budget: Budget) -> Result<BatchIter> {
        let (copied, decoded): (Vec<usize>, Vec<usize>) =
            (0..scan.columns.len()).partition(|&position| scan.columns[position].form == ValueForm::Verbatim);
        let batches = self.read_groups(blob.clone(), &scan.projected(&decoded)?, group..group + 1, None, budget)?;
        let pack = |&position: &usize| {
            blob.try_decode(TITLE, || {
                verbatim::pack(self, blob, group, &scan.table.columns[scan.columns[position].column])
            })
        };
        let mut packed: Vec<Vec<u8>> = copied.iter().map(pack).collect::<Result<_>>()?;
        let schema = scan.schema.clone();
        let mut join = move |batch: RecordBatch| {
            let mut columns = batch.columns().to_vec();
            for (&position, packed) in copied.iter().zip(&mut packed) {
                columns.insert(position, verbatim::carrier_array(std::mem::take(packed), batch.num_rows()));
            }
            batch_of(schema.clone(), columns, batch.num_rows())
        };
        Ok(Box::new(batches.map(move |batch| join(batch?))))
    }

    fn read_groups(
        &self,
        blob: Blob,
        scan: &Scan,
        range: Range<usize>,
        window: Option<Range<usize>>,
        budget: Budget,
    ) -> Result<BatchIter> {
        let root = |name: &String| match self.leaves.get(name) {
            Some(&leaf) => Ok(self.footer.parquet_schema().get_column_root_idx(leaf)),
            None => self.footer.schema().index_of(name).map_err(Error::internal),
        };
        let roots: Vec<usize> = scan.schema.fields().iter().map(|field| root(field.name())).collect::<Result<_>>()?;
        let needed_bytes = roots.iter().map(|&root| self.page_bytes[root]).sum();
        budget.check_part_size(needed_bytes, || format!("the columns of {} have pages", blob.name))?;
        let int96_columns: Vec<String> =
            int96::leaves(self.footer.parquet_schema()).map(|(root, _)| self.columns[root].name.clone()).collect();
        let calendar = self.calendar;
        let groups = &self.groups()[range.clone()];
        let projection = ProjectionMask::roots(self.footer.parquet_schema(), roots.iter().copied());
        let chunks = |group| {
            RowGroupMetaData::columns(group).iter().enumerate().filter(|(leaf, _)| projection.leaf_included(*leaf))
        };
        let ranges = blob.try_decode(TITLE, || {
            let chunk_range = |(leaf, chunk): (usize, &ColumnChunkMetaData)| {
                (chunk.byte_range().0..chunk.byte_range().0 + chunk.byte_range().1, leaf)
            };
            Ok::<_, ()>(groups.iter().flat_map(chunks).map(chunk_range).collect())
        })?;
        let blob = Arc::new(blob.with_read_ahead(ranges, budget.write_buffer_bytes()));
        let wanted = ArrowReaderOptions::new()
            .with_schema(Arc::new(Schema::new(wanted_fields(scan, self, &roots, groups, &blob)?)));
        let row_bytes = |group| {
            chunks(group).map(|(_, chunk)| decoded_bytes(chunk) / group.num_rows().max(1)).sum::<i64>().max(1) as usize
        };
        let batch_rows =
            (budget.batch_bytes() / groups.iter().map(row_bytes).max().unwrap_or(1)).clamp(1, Budget::BATCH_ROWS);
        let mut reader = blob.try_decode(TITLE, || {
            let footer = ArrowReaderMetadata::try_new(self.footer.metadata().clone(), wanted)?;
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Blob::clone(&blob), footer)
                .with_projection(projection);
            let builder = builder.with_row_groups(range.collect()).with_batch_size(batch_rows);
            match &window {
                Some(window) => builder.with_offset(window.start).with_limit(window.len()).build(),
                None => builder.build(),
            }
        })?;
        let all_rows = || groups.iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add);
        let mut rows_left = window.map_or_else(all_rows, |window| window.len() as u64);
        let scan = scan.clone();
        let mut next = move || match blob.try_decode(TITLE, || reader.next().transpose())? {
            Some(mut batch) => {
                rows_left = rows_left.saturating_sub(batch.num_rows() as u64);
                if let Some(calendar) = calendar {
                    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
                    let rebased = columns
                        .map(|(values, field)| julian::rebased(values, calendar, int96_columns.contains(field.name())));
                    batch = batch_of(batch.schema(), rebased.collect::<Result<_>>()?, batch.num_rows())?;
                }
                conform(&batch, &scan, budget).map(Some)
            }
            // Without this check, truncated pages would be accepted as a complete row group.
            None => blob.try_decode(TITLE, || if rows_left == 0 { Ok(None) } else { Err(()) }),
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

impl FormatReader for ParquetFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn min_memory_bytes(&self) -> u64 {
        self.page_bytes.iter().sum()
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        blob.try_decode(TITLE, || Ok::<_, ()>(pieces::split(self.groups(), blob.len, self.is_remote)))
    }

    fn read(&self, ReadRequest { blob, scan, pieces, window, budget }: ReadRequest) -> Result<BatchIter> {
        let Range { start: first, end } = span(pieces);
        let rows = window.map_or(first..end, |window| first + window.start as u64..first + window.end as u64);
        let (groups, window) = pieces::locate(self.groups(), rows);
        if scan.columns.iter().all(|carried| carried.form == ValueForm::Neutral) {
            return self.read_groups(blob, scan, groups, window, budget);
        }
        let file = self.clone();
        let scan = scan.clone();
        let read_group = move |group| {
            file.read_group_verbatim(&blob, &scan, group, budget)
                .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        Ok(Box::new(groups.flat_map(read_group)))
    }

    fn is_dictionary(&self, name: &str) -> bool {
        let is_text = |leaf: &usize| {
            let stored = &self.footer.parquet_schema().columns()[*leaf];
            stored.path().parts() == [name] && stored.converted_type() == ConvertedType::UTF8
        };
        let leaf = self.leaves.get(name).copied().filter(is_text);
        leaf.filter(|_| self.has_full_groups())
            .is_some_and(|leaf| self.groups().iter().all(|group| is_all_dictionary(group.column(leaf))))
    }

    fn travels_verbatim(&self, column: &Column, budget: Budget) -> bool {
        let is_split = self.groups().iter().any(|group| pieces::should_split(group, self.is_remote));
        let is_rebased = self.calendar.is_some() && matches!(column.ty, Type::Date | Type::Timestamp { .. });
        !self.is_encrypted
            && !is_rebased
            && !is_split
            && self.has_full_groups()
            && verbatim::can_copy(self, column, budget)
    }
}

/// Whether all pages hold indexes into the chunk's dictionary.
fn is_all_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let is_index = |encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
    match chunk.page_encoding_stats_mask() {
        Some(pages) => pages.encodings().all(is_index),
        None => chunk.encodings().any(is_index) && chunk.encodings().all(|encoding| encoding != Encoding::PLAIN),
    }
}

/// The size of a column chunk's values, counting each use of a dictionary's entry.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    let entries =
        chunk.statistics().and_then(|statistics| statistics.distinct_count_opt()).filter(|_| is_all_dictionary(chunk));
    let from_entries =
        entries.and_then(|entries| (chunk.uncompressed_size() - chunk.num_values() * 2).checked_div(entries as i64));
    let values = chunk
        .unencoded_byte_array_data_bytes()
        .or(from_entries.map(|entry_bytes| entry_bytes.saturating_mul(chunk.num_values())));
    values.unwrap_or(0).max(chunk.uncompressed_size()).saturating_add(chunk.num_values().saturating_mul(4))
}

/// The file's fields, changed to the scan's Arrow types where the reader can produce those directly.
fn wanted_fields(
    scan: &Scan,
    file: &ParquetFile,
    roots: &[usize],
    groups: &[RowGroupMetaData],
    blob: &Arc<Blob>,
) -> Result<Vec<FieldRef>> {
    let mut fields: Vec<FieldRef> = file.footer.schema().fields().iter().map(castable).collect();
    for (&root, field) in roots.iter().zip(scan.schema.fields()) {
        if Type::of(&fields[root]).is_some_and(|ty| ty.arrow() == DataType::Utf8 && ty != Type::Null) {
            fields[root] = Arc::new(fields[root].as_ref().clone().with_data_type(field.data_type().clone()));
        }
    }
    for (root, leaf) in int96::leaves(file.footer.parquet_schema()) {
        let Some(index) = roots.iter().position(|&wanted| wanted == root) else { continue };
        let column = scan.columns[index].column;
        let ty = &scan.table.columns[column].ty;
        let label = scan.label(index);
        let finest = int96::with_unit(ty, Unit::Nanosecond);
        let unit = if *ty == finest { Unit::Nanosecond } else { Unit::Microsecond };
        for group in groups {
            if !blob.try_decode(TITLE, || int96::fits(blob, group, leaf, unit))? {
                let message = format!(
                    "{label} has both nanoseconds and years outside 1677 to 2262, which no timestamp type holds"
                );
                return Err(if *ty == finest {
                    Error::new(message, "exclude the column")
                } else {
                    Error::type_mismatch_error(&label, column, finest)
                });
            }
        }
        fields[root] = int96::field_with_unit(&fields[root], unit);
    }
    Ok(fields)
}

/// Replaces the Arrow layouts that Parquet does not store, and that Arrow cannot cast from.
fn castable(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) | DataType::ListView(item) | DataType::LargeListView(item) => {
            DataType::List(castable(item))
        }
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(castable).collect()),
        DataType::Map(pair, _sorted) => DataType::Map(castable(pair), false),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
