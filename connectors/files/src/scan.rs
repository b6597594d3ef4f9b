//! Reads a scan's rows from one file, or from many small ones.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::parse::Decoder;
use veilflow_connectors::render::exact_cast;
use veilflow_connectors::{Batches, Budget, Error, Result, Scan, Type, ValueForm};

use crate::blob::Blob;
use crate::data_file::DataFile;
use crate::discover::changed_since_written;
use crate::formats::reader::{Piece, ReadRequest, batch_of};

/// `first_id` is the id of the first row of the pieces in `range`.
pub async fn read_pieces(
    file: &DataFile,
    scan: &Scan,
    (range, first_id): (Range<usize>, u64),
    window: Option<Range<usize>>,
    budget: Budget,
) -> Result<Batches> {
    let blob = file.location.open().await?;
    if range.start == 0 && window.is_none() {
        verify_checksum(file, &blob)?;
    }
    let names = file.stored_names(&scan.table);
    let name_of = |position: usize| names[scan.columns[position].column];
    let (stored, missing): (Vec<usize>, Vec<usize>) =
        (0..scan.columns.len()).partition(|&position| name_of(position).is_some());
    let as_stored =
        |&position: &usize| scan.schema.field(position).clone().with_name(name_of(position).unwrap_or_default());
    let file_scan = Scan {
        schema: Schema::new(stored.iter().map(as_stored).collect::<Vec<_>>()).into(),
        ..scan.projected(&stored)?
    };
    let constants = missing.iter().map(|&position| constant_value(file, scan, position)).collect::<Result<Vec<_>>>()?;
    let mut next_id = scan.with_ids.then_some(first_id as i64);
    let pieces = &file.pieces().await?[range];
    let mut next_row =
        pieces.first().map_or(0, |piece| piece.range.start) + window.as_ref().map_or(0, |window| window.start as u64);
    let deleted_rows = file.deleted_rows.clone();
    let batches = file.reader.read(ReadRequest { blob, scan: &file_scan, pieces, window, budget })?;
    let schema = scan.extended(next_id.map(|_| Type::signed(64))).schema;
    let mut complete = move |batch: RecordBatch| {
        let mut columns = batch.columns().to_vec();
        let rows = batch.num_rows();
        for (&position, value) in missing.iter().zip(&constants) {
            let repeated = arrow::compute::take(value, &UInt32Array::from(vec![0; rows]), None);
            columns.insert(position, repeated.map_err(Error::internal)?);
        }
        if let Some(next_id) = &mut next_id {
            columns.push(Arc::new(Int64Array::from_iter_values((*next_id..).take(rows))));
            *next_id += rows as i64;
        }
        let batch = batch_of(schema.clone(), columns, rows)?;
        let Some(deleted_rows) = &deleted_rows else { return Ok(batch) };
        let first_row = next_row;
        next_row += rows as u64;
        let is_kept = BooleanBuffer::collect_bool(rows, |row| !deleted_rows.contains(first_row + row as u64));
        filter_record_batch(&batch, &is_kept.into()).map_err(Error::internal)
    };
    Ok(stream::iter(batches.map(move |batch| complete(batch?))).boxed())
}

/// Reads the files in `range` in order, and opens each only when it is reached.
pub fn read_files(
    files: Arc<[DataFile]>,
    scan: &Scan,
    (range, first_id): (Range<usize>, u64),
    budget: Budget,
) -> Batches {
    let next = move |(files, scan, mut range, first_id): (Arc<[DataFile]>, Scan, Range<usize>, u64)| async move {
        let Some(file) = range.next().map(|index| &files[index]) else { return Ok::<_, Error>(None) };
        let pieces = file.pieces().await?;
        let batches = match pieces.len() {
            0 => stream::empty().boxed(),
            count => read_pieces(file, &scan, (0..count, first_id), None, budget).await?,
        };
        let next_id = ids_after(first_id, pieces);
        Ok(Some((batches, (files, scan, range, next_id))))
    };
    let batches = stream::try_unfold((files, scan.clone(), range, first_id), next).try_flatten().boxed();
    // A verbatim block must stay at the start of its batch.
    if scan.columns.iter().any(|carried| carried.form == ValueForm::Verbatim) {
        batches
    } else {
        coalesce(batches, budget)
    }
}

pub fn ids_after(first_id: u64, pieces: &[Piece]) -> u64 {
    pieces.iter().fold(first_id, |sum, piece| sum.saturating_add(piece.id_count()))
}

/// Concatenates small batches, because masks and writers have a fixed cost for each batch.
fn coalesce(batches: Batches, budget: Budget) -> Batches {
    let next = move |mut batches: stream::Fuse<Batches>| async move {
        let mut pending = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < Budget::BATCH_ROWS / 2
            && bytes < budget.batch_bytes() / 2
            && let Some(batch) = batches.try_next().await?
        {
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            pending.push(batch);
        }
        let combined =
            pending.first().map(|first| concat_batches(first.schema_ref(), &pending).map_err(Error::internal));
        Ok::<_, Error>(combined.transpose()?.map(|batch| (batch, batches)))
    };
    stream::try_unfold(batches.fuse(), next).boxed()
}

/// The value of a column that the file does not store: its partition value, or else NULL.
fn constant_value(file: &DataFile, scan: &Scan, position: usize) -> Result<ArrayRef> {
    let field = scan.schema.field(position);
    let ty = &scan.table.columns[scan.columns[position].column].ty;
    let partition = file.partition_values.iter().find(|(name, _)| name.eq_ignore_ascii_case(field.name()));
    let Some((_, Some(text))) = partition else { return Ok(arrow::array::new_null_array(field.data_type(), 1)) };
    let mut decoder = Decoder::new(ty.clone());
    let value = decoder.push(text.as_bytes()).and_then(|()| decoder.finish());
    let value = value.ok_or_else(|| {
        Error::new(
            format!("a folder gives {} a value that is not a valid {ty}", scan.label(position)),
            "rename the folder",
        )
    })?;
    exact_cast(&value, field.data_type())
}

pub fn verify_checksum(file: &DataFile, blob: &Blob) -> Result<()> {
    let Some(expected) = &file.blake3 else { return Ok(()) };
    let hash =
        || blake3::Hasher::new().update_reader(blob.reader(0..blob.len, 64 << 10)).map(|hasher| hasher.finalize());
    match blob.try_decode(file.format.title(), hash)?.to_hex().as_str() == expected {
        true => Ok(()),
        false => Err(changed_since_written(&blob.name)),
    }
}
