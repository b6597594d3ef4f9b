//! Copies a column chunk from file to file without decoding it.
//!
//! The chunk is packed as a one-column Parquet file, in the first row of its row group. The other rows are NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use veilflow_connectors::{Budget, Column, Type};

use super::ParquetFile;
use crate::blob::Blob;

/// The Parquet schema that Veilflow would write for the column.
fn output_schema(column: &Column) -> Result<SchemaDescriptor> {
    ArrowSchemaConverter::new()
        .convert(&Schema::new(vec![column.ty.field(&column.name).with_nullable(column.nullable)]))
}

fn leaf_of(file: &ParquetFile, column: &Column) -> Option<usize> {
    let leaf = *file.leaves.get(&column.name)?;
    (file.footer.parquet_schema().column(leaf).path().parts().len() == 1).then_some(leaf)
}

/// Whether a file stores the column exactly as Veilflow would write it, in row groups that fit in memory.
pub(super) fn can_copy(file: &ParquetFile, column: &Column, budget: Budget) -> bool {
    let (Some(leaf), Ok(written_schema), Ok(field)) =
        (leaf_of(file, column), output_schema(column), file.footer.schema().field_with_name(&column.name))
    else {
        return false;
    };
    let layout = |leaf: ColumnDescPtr| {
        (leaf.physical_type(), leaf.type_length().max(0), leaf.max_def_level(), leaf.max_rep_level())
    };
    let is_text = column.ty.arrow() == DataType::Utf8 && Type::of(field) == Some(Type::TEXT);
    let groups = file.groups();
    let is_copyable = |chunk: &ColumnChunkMetaData| {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let has_valid_offsets = start > 0 && start <= chunk.data_page_offset() && chunk.compressed_size() > 0;
        chunk.compression() == Compression::SNAPPY && has_valid_offsets
    };
    written_schema.num_columns() == 1
        && layout(written_schema.column(0)) == layout(file.footer.parquet_schema().column(leaf))
        && (is_text || *field.data_type() == column.ty.arrow() && !matches!(field.data_type(), DataType::Duration(_)))
        && groups.iter().all(|group| {
            let chunk = group.column(leaf);
            is_copyable(chunk)
                && chunk.num_values() == group.num_rows()
                && group.total_byte_size() as usize <= budget.row_group_bytes()
        })
}

fn append<W: std::io::Write + Send>(
    group: &mut SerializedRowGroupWriter<W>,
    from: &impl ChunkReader,
    metadata: ColumnChunkMetaData,
) -> Result<()> {
    let column = ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: metadata.num_values() as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    group.append_column(from, column)
}

pub(super) fn pack(file: &ParquetFile, blob: &Blob, group: usize, column: &Column) -> Result<Vec<u8>> {
    let schema = output_schema(column)?;
    let chunk = file.footer.metadata().row_group(group).column(leaf_of(file, column).unwrap_or(0));
    let mut metadata = ColumnChunkMetaData::builder(schema.column(0))
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes());
    if let Some(statistics) = chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated()) {
        metadata = metadata.set_statistics(statistics.clone());
    }
    let buffer = Vec::with_capacity((chunk.compressed_size() as usize).min(blob.len as usize) + 1024);
    let mut writer = SerializedFileWriter::new(buffer, schema.root_schema_ptr(), Default::default())?;
    let mut group = writer.next_row_group()?;
    append(&mut group, blob, metadata.build()?)?;
    group.close()?;
    writer.into_inner()
}

/// An array of `rows` rows. The first holds `packed`, unless that is empty, and the others are NULL.
pub fn carrier_array(packed: Vec<u8>, rows: usize) -> ArrayRef {
    if packed.is_empty() {
        return Arc::new(BinaryArray::new_null(rows));
    }
    let offsets = OffsetBuffer::from_lengths((0..rows).map(|row| if row == 0 { packed.len() } else { 0 }));
    let nulls = NullBuffer::from_iter((0..rows).map(|row| row == 0));
    Arc::new(BinaryArray::new(offsets, Buffer::from_vec(packed), Some(nulls)))
}

/// The packed column chunk in the first row, if there is one.
pub fn packed_in(values: &ArrayRef) -> Option<Bytes> {
    let values = values.as_binary_opt::<i32>().filter(|values| !values.is_empty() && values.is_valid(0))?;
    Some(Bytes::copy_from_slice(values.value(0)))
}

pub fn unpack<W: std::io::Write + Send>(packed: &Bytes, group: &mut SerializedRowGroupWriter<W>) -> Result<()> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(packed)?;
    append(group, packed, footer.row_group(0).column(0).clone())
}
