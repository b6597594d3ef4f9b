//! Splits a file into pieces: its row groups, or parts of those that are too large for one worker.

use std::ops::Range;

use parquet::file::metadata::RowGroupMetaData;

use crate::formats::reader::Piece;

/// Larger row groups are split. Common writers stay below this size.
const MAX_UNSPLIT_ROWS: u64 = 3 << 19;
const PART_ROWS: u64 = 128 << 10;

fn rows_of(group: &RowGroupMetaData) -> u64 {
    group.num_rows() as u64
}

/// A reader reaches a part by skipping whole pages. That is impossible if page headers have no row count, as in lists,
/// and useless in an object store, which would send the skipped pages anyway.
pub fn should_split(group: &RowGroupMetaData, is_remote: bool) -> bool {
    // Without the size check, a footer that claims far too many rows would produce countless parts.
    let is_large = rows_of(group) > MAX_UNSPLIT_ROWS && group.compressed_size() > group.num_rows() / 8;
    is_large && !is_remote && group.schema_descr().columns().iter().all(|leaf| leaf.max_rep_level() == 0)
}

/// The pieces' ranges are row numbers, counted from the start of the file.
pub fn split(groups: &[RowGroupMetaData], file_bytes: u64, is_remote: bool) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut first = 0u64;
    for group in groups.iter().filter(|group| rows_of(group) > 0) {
        let rows = rows_of(group);
        let bytes = group.total_byte_size() as u64;
        let is_split = should_split(group, is_remote) && group.compressed_size() as u64 <= file_bytes;
        let step = if is_split { PART_ROWS } else { rows };
        for start in (0..rows).step_by(step as usize) {
            let count = step.min(rows - start);
            let parts = rows.div_ceil(step);
            let range = first..first.saturating_add(count);
            first = range.end;
            pieces.push(Piece { range, bytes: bytes / parts, rows: count, is_counted: true });
        }
    }
    pieces
}

/// Returns the row groups that contain these rows, and the rows relative to the first group, or `None` for all rows.
pub fn locate(groups: &[RowGroupMetaData], rows: Range<u64>) -> (Range<usize>, Option<Range<usize>>) {
    let mut starts = vec![0u64];
    groups.iter().for_each(|group| starts.push(starts[starts.len() - 1].saturating_add(rows_of(group))));
    let first = starts.partition_point(|&start| start <= rows.start) - 1;
    let end = starts.partition_point(|&start| start < rows.end).clamp(first, groups.len());
    let window = (rows.start - starts[first]) as usize..(rows.end - starts[first]) as usize;
    (first..end, (rows != (starts[first]..starts[end])).then_some(window))
}
