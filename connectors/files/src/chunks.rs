//! Groups the pieces of a table's files into chunks.

use veilflow_connectors::{Budget, Chunk, ChunkRange};

use crate::formats::reader::Piece;

/// With `joins_files`, many small files share one chunk, and so become one file in a target.
pub fn plan(files: &[&[Piece]], joins_files: bool, budget: Budget) -> Vec<Chunk> {
    let total = |pieces: &[Piece], part: fn(&Piece) -> u64| pieces.iter().map(part).fold(0, u64::saturating_add);
    let sizes: Vec<u64> = files.iter().map(|pieces| total(pieces, |piece| piece.bytes)).collect();
    let chunk_bytes = budget.chunk_bytes(sizes.iter().copied().fold(0, u64::saturating_add));
    let max_files = if joins_files { files.len() / budget.chunks_per_table() } else { 1 };
    let mut chunks = Vec::new();
    let mut file = 0;
    while file < files.len() {
        let mut free_bytes = Some(chunk_bytes);
        let fits = |bytes: &&u64| {
            free_bytes = free_bytes.and_then(|free_bytes| free_bytes.checked_sub(**bytes));
            free_bytes.is_some()
        };
        let count = sizes[file..].iter().take(max_files).take_while(fits).count();
        if count > 1 {
            let rows = files[file..file + count].iter().map(|pieces| total(pieces, |piece| piece.rows));
            let part = ChunkRange::Files { start: file, end: file + count };
            chunks.push(Chunk { part, estimated_rows: rows.fold(0, u64::saturating_add) });
        } else {
            split_file(file, files[file], chunk_bytes, &mut chunks);
        }
        file += count.max(1);
    }
    chunks.extend(chunks.is_empty().then_some(Chunk { part: ChunkRange::Whole, estimated_rows: 0 }));
    chunks
}

fn split_file(file: usize, pieces: &[Piece], chunk_bytes: u64, chunks: &mut Vec<Chunk>) {
    let mut start = 0;
    let mut bytes = 0u64;
    let mut rows = 0u64;
    for (piece, end) in pieces.iter().zip(1..) {
        (bytes, rows) = (bytes.saturating_add(piece.bytes), rows.saturating_add(piece.rows));
        if bytes.saturating_add(piece.bytes) > chunk_bytes || end == pieces.len() {
            chunks.push(Chunk { part: ChunkRange::Pieces { file, start, end }, estimated_rows: rows });
            (start, bytes, rows) = (end, 0, 0);
        }
    }
}
