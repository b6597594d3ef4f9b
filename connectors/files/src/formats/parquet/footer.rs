//! Reads a footer, and mends what old writers get wrong in it.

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
    // Some leave the total at zero, and the reader would then read nothing.
    let file = metadata.file_metadata();
    let rows = metadata.row_groups().iter().map(|group| group.num_rows()).sum();
    let writer = file.created_by().map(String::from);
    let pairs = file.key_value_metadata().cloned();
    let file =
        FileMetaData::new(file.version(), rows, writer, pairs, file.schema_descr_ptr(), file.column_orders().cloned());
    let groups = metadata.into_builder().take_row_groups().into_iter().map(without_false_dictionaries);
    Ok(ParquetMetaData::new(file, groups.collect::<Result<_>>()?))
}

/// Some write 0 for the offset of a dictionary that the chunk does not have, or that starts its data.
fn without_false_dictionaries(mut group: RowGroupMetaData) -> Result<RowGroupMetaData> {
    for chunk in group.columns_mut().iter_mut().filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(group)
}

/// What a reader holds of a large chunk: its dictionary, and a page that is taken to be like the first.
pub fn page_bytes(blob: &Blob, chunk: &ColumnChunkMetaData) -> u64 {
    // A page's header starts with its kind, its size and its packed size: each a byte, and a zigzag varint.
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
