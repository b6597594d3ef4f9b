//! Keeps only a summary of each Parquet file once a source's footers have used up their share of memory.

use std::sync::{Arc, PoisonError};

use veilflow_connectors::{Budget, Column, Result};

use super::ParquetFile;
use crate::blob::Blob;
use crate::formats::OpenContext;
use crate::formats::reader::{BatchIter, FormatReader, Piece, ReadRequest};

struct FileSummary {
    columns: Arc<[Column]>,
    pieces: Vec<Piece>,
    min_memory_bytes: u64,
    /// This field and the next have one flag for each column.
    is_dictionary: Vec<bool>,
    travels_verbatim: Vec<bool>,
    context: OpenContext,
}

fn can_share(one: &Column, other: &Column) -> bool {
    (&one.name, &one.ty, one.nullable) == (&other.name, &other.ty, other.nullable)
        && one.unreadable_reason.is_none()
        && other.unreadable_reason.is_none()
}

pub fn open(blob: &Blob, context: &OpenContext) -> Result<Arc<dyn FormatReader>> {
    let file = ParquetFile::open(blob, context)?;
    let mut footer_cache = context.footer_cache.lock().unwrap_or_else(PoisonError::into_inner);
    if footer_cache.kept_bytes < context.budget.working_bytes() / 16 {
        footer_cache.kept_bytes += file.footer.metadata().memory_size() + size_of_val(&*file.columns);
        return Ok(Arc::new(file));
    }
    let mut pairs = footer_cache.columns.iter().zip(&*file.columns);
    if footer_cache.columns.len() != file.columns.len() || !pairs.all(|(one, other)| can_share(one, other)) {
        footer_cache.columns = file.columns.clone();
    }
    let columns = footer_cache.columns.clone();
    drop(footer_cache);
    Ok(Arc::new(FileSummary {
        pieces: file.pieces(blob)?,
        min_memory_bytes: file.min_memory_bytes(),
        is_dictionary: columns.iter().map(|column| file.is_dictionary(&column.name)).collect(),
        travels_verbatim: columns.iter().map(|column| file.travels_verbatim(column, context.budget)).collect(),
        context: context.clone(),
        columns,
    }))
}

impl FormatReader for FileSummary {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn min_memory_bytes(&self) -> u64 {
        self.min_memory_bytes
    }

    fn pieces(&self, _: &Blob) -> Result<Vec<Piece>> {
        Ok(self.pieces.clone())
    }

    fn read(&self, request: ReadRequest) -> Result<BatchIter> {
        ParquetFile::open(&request.blob, &self.context)?.read(request)
    }

    fn is_dictionary(&self, name: &str) -> bool {
        self.columns.iter().zip(&self.is_dictionary).any(|(column, flag)| *flag && column.name == name)
    }

    fn travels_verbatim(&self, column: &Column, _: Budget) -> bool {
        let is_same_column = |stored_column: &Column| {
            stored_column.name == column.name
                && stored_column.nullable == column.nullable
                && stored_column.ty.arrow() == column.ty.arrow()
        };
        self.columns.iter().zip(&self.travels_verbatim).any(|(stored, flag)| *flag && is_same_column(stored))
    }
}
