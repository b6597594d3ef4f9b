//! Scans a whole JSON file to find its columns, their types and its pieces.

use std::ops::Range;

use veilflow_connectors::batcher::ColumnLookup;
use veilflow_connectors::json::{Members, Text, string};
use veilflow_connectors::parse::is_lossless;
use veilflow_connectors::{Budget, Result, Type};

use super::objects::ObjectReader;
use crate::blob::Blob;
use crate::formats::inference::{common_type, narrowest_type};
use crate::formats::reader::Piece;
use crate::formats::text_reader::{MIN_PIECE_BYTES, TextCodec, TextReader};

const MAX_COLUMNS: usize = 10_000;

/// `so_far` is the type of the column's earlier values.
fn type_of(raw: &str, so_far: &Type) -> Type {
    let float = Type::Float { bits: 64 };
    match raw.as_bytes()[0] {
        b'n' => Type::Null,
        b'"' if *so_far == Type::TEXT && !raw.contains("\\u") => Type::TEXT,
        b'"' => string(raw).map_or(Type::Json, |text| {
            narrowest_type(text.as_bytes())
                .filter(|ty| matches!(ty, Type::Date | Type::Timestamp { .. }))
                .unwrap_or(Type::TEXT)
        }),
        b'{' | b'[' => Type::Json,
        _ => narrowest_type(raw.as_bytes())
            .or_else(|| is_lossless(raw.as_bytes(), &float).then_some(float))
            .unwrap_or(Type::Json),
    }
}

/// The columns and pieces found in all or part of a file.
#[derive(Default)]
pub struct JsonLayout {
    pub column_names: ColumnLookup,
    /// Each column's type, and the last row in which the column occurred.
    pub column_types: Vec<(Type, u64)>,
    pub pieces: Vec<Piece>,
}

impl JsonLayout {
    pub fn new(blob: &Blob, codec: TextCodec, budget: Budget) -> Result<Self> {
        Self::scan_in_parallel(blob, codec, budget).map_or_else(|| Self::scan_sequentially(blob, codec, budget), Ok)
    }

    fn column_index(&mut self, name: &str, likely_index: usize) -> usize {
        self.column_names.find(name, likely_index).unwrap_or_else(|| {
            self.column_types.push((Type::Null, 0));
            self.column_names.add(name)
        })
    }

    fn observe(&mut self, members: &Members, row: u64, reader: &TextReader) -> Result<()> {
        for (likely_index, (Text(name), raw)) in members.0.iter().enumerate() {
            let index = self.column_index(name, likely_index);
            let (ty, last_row) = &mut self.column_types[index];
            if std::mem::replace(last_row, row) == row {
                return Err(reader.line_error(0, "starts an object that has a key twice", "remove one of them"));
            } else if index >= MAX_COLUMNS {
                return Err(reader.line_error(
                    0,
                    &format!("brings the number of distinct keys past {MAX_COLUMNS}"),
                    "each object must be one row",
                ));
            }
            *ty = common_type(ty, &type_of(raw.get(), ty), true);
        }
        Ok(())
    }

    /// Scans a range. Also returns the object reader in its state at the end of the range.
    fn scan_range(blob: &Blob, codec: TextCodec, range: Range<u64>, budget: Budget) -> Result<(Self, ObjectReader)> {
        let mut start = range.start;
        let mut layout = Self::default();
        let mut row = 0;
        let mut first_row = 0;
        let mut objects = ObjectReader { reader: codec.reader(blob, range, budget)?, depth: 0 };
        loop {
            let has_more = objects.next(|members, reader| layout.observe(members, row + 1, reader))?.is_some();
            row += u64::from(has_more);
            let end = objects.reader.offset;
            let rows = row - first_row;
            if rows > 0 && (!has_more || codec.is_plain() && end - start >= MIN_PIECE_BYTES) {
                layout.pieces.push(Piece::of_text(start..end, rows));
                (start, first_row) = (end, row);
            }
            if !has_more {
                return Ok((layout, objects));
            }
        }
    }

    /// Scans ranges of lines in parallel. Returns `None` if a range ends inside an object, or if the file is invalid.
    fn scan_in_parallel(blob: &Blob, codec: TextCodec, budget: Budget) -> Option<Self> {
        // The pieces must depend only on the file, because a run may be resumed with a different number of workers.
        let parts = (blob.len / MIN_PIECE_BYTES).min(64);
        if parts < 2 || !codec.is_plain() || blob.is_remote() {
            return None;
        }
        let next_line = |part: u64| {
            let start = blob.len / parts * part;
            Some(start + memchr::memchr(b'\n', &blob.bytes(start..start + MIN_PIECE_BYTES / 8).ok()?)? as u64)
        };
        let bounds = [Some(codec.start)].into_iter().chain((1..parts).map(next_line)).chain([Some(blob.len)]);
        let bounds: Vec<u64> = bounds.collect::<Option<_>>()?;
        let mut merged = Self::default();
        let mut depth = 0;
        for ranges in bounds.array_windows().collect::<Vec<_>>().chunks(budget.workers()) {
            let layouts: Option<Vec<_>> = std::thread::scope(|scope| {
                let start = |&&[start, end]: &&[u64; 2]| {
                    scope.spawn(move || Self::scan_range(blob, codec, start..end, budget).ok())
                };
                ranges.iter().map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().ok()?).collect()
            });
            for (layout, objects) in layouts? {
                for (name, (ty, _)) in layout.column_names.names.iter().zip(layout.column_types) {
                    let index = merged.column_index(name, 0);
                    merged.column_types[index].0 = common_type(&merged.column_types[index].0, &ty, true);
                }
                merged.pieces.extend(layout.pieces);
                depth += objects.depth;
            }
        }
        (depth == 0 && merged.column_types.len() <= MAX_COLUMNS).then_some(merged)
    }

    fn scan_sequentially(blob: &Blob, codec: TextCodec, budget: Budget) -> Result<Self> {
        match Self::scan_range(blob, codec, codec.start..u64::MAX, budget)? {
            (layout, ObjectReader { depth: 0, .. }) => Ok(layout),
            (_, objects) => {
                Err(objects.reader.line_error(0, "ends the file before its array ends", "copy or export it again"))
            }
        }
    }
}
