//! Cuts a file into runs of rows: its row groups, or parts of those that are too large for one worker.

use std::ops::Range;

use parquet::file::metadata::RowGroupMetaData;

use crate::data_file::Piece;

/// More than the usual writers put in a row group.
const MOST_ROWS: u64 = 3 << 19;
const PART_ROWS: u64 = 128 << 10;

fn rows_of(group: &RowGroupMetaData) -> u64 {
    group.num_rows() as u64
}

/// A reader gets to a part by passing over whole pages. It cannot where a page's header does not tell its rows, as in
/// a list, and an object store would send those pages all the same.
pub fn is_cut(group: &RowGroupMetaData, is_remote: bool) -> bool {
    // A footer that claims far more rows than it has bytes for would else give countless parts.
    let is_large = rows_of(group) > MOST_ROWS && group.compressed_size() > group.num_rows() / 8;
    is_large && !is_remote && group.schema_descr().columns().iter().all(|leaf| leaf.max_rep_level() == 0)
}

/// Their ranges are of rows, counted through the file.
pub fn of(groups: &[RowGroupMetaData], file_bytes: u64, is_remote: bool) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut first = 0u64;
    for group in groups.iter().filter(|group| rows_of(group) > 0) {
        let rows = rows_of(group);
        let bytes = group.total_byte_size() as u64;
        let is_cut = is_cut(group, is_remote) && group.compressed_size() as u64 <= file_bytes;
        let step = if is_cut { PART_ROWS } else { rows };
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

/// The row groups that hold these rows, and the rows as counted from the first of them, unless that is all of theirs.
pub fn locate(groups: &[RowGroupMetaData], rows: Range<u64>) -> (Range<usize>, Option<Range<usize>>) {
    let mut starts = vec![0u64];
    groups.iter().for_each(|group| starts.push(starts[starts.len() - 1].saturating_add(rows_of(group))));
    let first = starts.partition_point(|&start| start <= rows.start) - 1;
    let end = starts.partition_point(|&start| start < rows.end).clamp(first, groups.len());
    let window = (rows.start - starts[first]) as usize..(rows.end - starts[first]) as usize;
    (first..end, (rows != (starts[first]..starts[end])).then_some(window))
}
