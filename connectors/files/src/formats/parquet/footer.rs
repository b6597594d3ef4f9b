//! Reads a footer, and corrects the mistakes of old writers in it.

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use super::Cipher;
use crate::blob::Blob;

pub fn read(blob: &Blob, cipher: Option<Cipher>) -> Result<ParquetMetaData> {
    let reader = ParquetMetaDataReader::new().with_decryption_properties(cipher.map(Cipher::decryption).transpose()?);
    let metadata = reader.parse_and_finish(blob)?;
    if metadata.row_groups().iter().any(|group| group.num_rows() < 0) {
        return Err(ParquetError::General("a negative count of rows".into()));
    } else if cipher.is_some() {
        return Ok(metadata);
    }
    // Some writers leave the total row count at zero, and the reader would then return no rows.
    let file = metadata.file_metadata();
    let rows = metadata.row_groups().iter().map(|group| group.num_rows()).sum();
    let writer = file.created_by().map(String::from);
    let pairs = file.key_value_metadata().cloned();
    let file =
        FileMetaData::new(file.version(), rows, writer, pairs, file.schema_descr_ptr(), file.column_orders().cloned());
    let groups = metadata.into_builder().take_row_groups().into_iter().map(without_false_dictionaries);
    Ok(ParquetMetaData::new(file, groups.collect::<Result<_>>()?))
}

/// Some writers store a dictionary offset of 0 if the chunk has no dictionary, or if the data offset points at it.
fn without_false_dictionaries(mut group: RowGroupMetaData) -> Result<RowGroupMetaData> {
    for chunk in group.columns_mut().iter_mut().filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(group)
}

/// Estimates the memory needed to read a large chunk: its dictionary, and one page of the same size as the first.
pub fn page_bytes(blob: &Blob, chunk: &ColumnChunkMetaData) -> u64 {
    // A page header starts with its type, size and compressed size. Each is a tag byte and a zigzag varint.
    let sizes = |offset: i64| {
        let start = u64::try_from(offset).ok()?;
        let header = blob.bytes(start..blob.len.min(start + 16)).ok()?;
        let mut varints = header.split_inclusive(|byte| *byte < 0x80).skip(3).step_by(2);
        let mut size =
            || Some(varints.next()?.iter().take(5).rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)) >> 1);
        Some(size()? + size()?)
    };
    chunk.dictionary_page_offset().into_iter().chain([chunk.data_page_offset()]).filter_map(sizes).sum()
}
