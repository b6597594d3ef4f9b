//! What is remembered of a file once the footers of a source have taken their share of memory.

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use veilflow_connectors::{Budget, Column, Result, Scan};

use super::ParquetFile;
use crate::blob::Blob;
use crate::data_file::{Contents, Piece, Reader};
use crate::formats::Opening;

/// About the files of one source that have been opened so far.
#[derive(Default)]
pub struct Footers {
    kept_bytes: usize,
    /// Those of the last file, for the next to share.
    columns: Arc<[Column]>,
}

struct Brief {
    columns: Arc<[Column]>,
    pieces: Vec<Piece>,
    held_bytes: u64,
    /// By column.
    is_dictionary: Vec<bool>,
    travels_verbatim: Vec<bool>,
    opening: Opening,
}

fn is_same(one: &Column, other: &Column) -> bool {
    (&one.name, &one.ty, one.nullable) == (&other.name, &other.ty, other.nullable)
        && one.obstacle.is_none()
        && other.obstacle.is_none()
}

pub fn open(blob: &Blob, opening: &Opening) -> Result<Arc<dyn Contents>> {
    let file = ParquetFile::open(blob, opening)?;
    let mut footers = opening.footers.lock().unwrap_or_else(PoisonError::into_inner);
    if footers.kept_bytes < opening.budget.working_bytes() / 16 {
        footers.kept_bytes += file.footer.metadata().memory_size() + size_of_val(&*file.columns);
        return Ok(Arc::new(file));
    }
    let pairs = footers.columns.iter().zip(&*file.columns);
    if footers.columns.len() != file.columns.len() || !pairs.into_iter().all(|(one, other)| is_same(one, other)) {
        footers.columns = file.columns.clone();
    }
    let columns = footers.columns.clone();
    drop(footers);
    Ok(Arc::new(Brief {
        pieces: file.pieces(blob)?,
        held_bytes: file.held_bytes(),
        is_dictionary: columns.iter().map(|column| file.is_dictionary(&column.name)).collect(),
        travels_verbatim: columns.iter().map(|column| file.travels_verbatim(column, opening.budget)).collect(),
        opening: opening.clone(),
        columns,
    }))
}

impl Contents for Brief {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    fn pieces(&self, _: &Blob) -> Result<Vec<Piece>> {
        Ok(self.pieces.clone())
    }

    fn read(
        &self,
        blob: Blob,
        scan: &Scan,
        pieces: &[Piece],
        window: Option<Range<usize>>,
        budget: Budget,
    ) -> Result<Reader> {
        ParquetFile::open(&blob, &self.opening)?.read(blob, scan, pieces, window, budget)
    }

    fn is_dictionary(&self, name: &str) -> bool {
        self.columns.iter().zip(&self.is_dictionary).any(|(column, is_so)| *is_so && column.name == name)
    }

    fn travels_verbatim(&self, column: &Column, _: Budget) -> bool {
        let is_alike = |stored_column: &Column| {
            stored_column.name == column.name
                && stored_column.nullable == column.nullable
                && stored_column.ty.arrow() == column.ty.arrow()
        };
        self.columns.iter().zip(&self.travels_verbatim).any(|(stored_column, is_so)| *is_so && is_alike(stored_column))
    }
}
