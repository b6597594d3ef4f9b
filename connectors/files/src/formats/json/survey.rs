//! The look at a whole file that finds its columns, their types and its pieces.

use std::ops::Range;

use veilflow_connectors::batcher::Places;
use veilflow_connectors::json::{Members, Text, string};
use veilflow_connectors::parse::is_faithful;
use veilflow_connectors::{Budget, Result, Type};

use super::objects::Objects;
use crate::blob::Blob;
use crate::data_file::Piece;
use crate::formats::feed::{Coding, Feed, PIECE_BYTES};
use crate::formats::spelling::{joined, tight_type};

const MOST_COLUMNS: usize = 10_000;

/// `so_far` is the type of the column's earlier values.
fn type_of(raw: &str, so_far: &Type) -> Type {
    let float = Type::Float { bits: 64 };
    match raw.as_bytes()[0] {
        b'n' => Type::Null,
        b'"' if *so_far == Type::TEXT && !raw.contains("\\u") => Type::TEXT,
        b'"' => string(raw).map_or(Type::Json, |text| {
            tight_type(text.as_bytes())
                .filter(|ty| matches!(ty, Type::Date | Type::Timestamp { .. }))
                .unwrap_or(Type::TEXT)
        }),
        b'{' | b'[' => Type::Json,
        _ => tight_type(raw.as_bytes())
            .or_else(|| is_faithful(raw.as_bytes(), &float).then_some(float))
            .unwrap_or(Type::Json),
    }
}

/// What a look at some of a file's text has found.
#[derive(Default)]
pub struct JsonLayout {
    pub places: Places,
    /// Each column's type, and the last row that had it.
    pub found: Vec<(Type, u64)>,
    pub pieces: Vec<Piece>,
}

impl JsonLayout {
    pub fn new(blob: &Blob, coding: Coding, budget: Budget) -> Result<Self> {
        Self::by_lines(blob, coding, budget).map_or_else(|| Self::whole(blob, coding, budget), Ok)
    }

    fn place(&mut self, name: &str, likely: usize) -> usize {
        self.places.find(name, likely).unwrap_or_else(|| {
            self.found.push((Type::Null, 0));
            self.places.add(name)
        })
    }

    fn see(&mut self, members: &Members, row: u64, feed: &Feed) -> Result<()> {
        for (likely, (Text(name), raw)) in members.0.iter().enumerate() {
            let place = self.place(name, likely);
            let (ty, last_row) = &mut self.found[place];
            if std::mem::replace(last_row, row) == row {
                return Err(feed.fault(0, "starts an object that has a key twice", "remove one of them"));
            } else if place >= MOST_COLUMNS {
                return Err(feed.fault(
                    0,
                    &format!("takes the keys past {MOST_COLUMNS}"),
                    "each object must be one row",
                ));
            }
            *ty = joined(ty, &type_of(raw.get(), ty), true);
        }
        Ok(())
    }

    /// Also gives the objects as they are at the end of the range.
    fn of(blob: &Blob, coding: Coding, range: Range<u64>, budget: Budget) -> Result<(Self, Objects)> {
        let mut start = range.start;
        let mut survey = Self::default();
        let mut row = 0;
        let mut first_row = 0;
        let mut objects = Objects { feed: coding.feed(blob, range, budget)?, depth: 0 };
        loop {
            let is_more = objects.next(|members, feed| survey.see(members, row + 1, feed))?.is_some();
            row += u64::from(is_more);
            let end = objects.feed.offset;
            let rows = row - first_row;
            if rows > 0 && (!is_more || coding.is_plain() && end - start >= PIECE_BYTES) {
                survey.pieces.push(Piece { range: start..end, bytes: end - start, rows, is_counted: true });
                (start, first_row) = (end, row);
            }
            if !is_more {
                return Ok((survey, objects));
            }
        }
    }

    /// Looks at runs of lines side by side. `None` if one ends inside an object, or the file has a fault.
    fn by_lines(blob: &Blob, coding: Coding, budget: Budget) -> Option<Self> {
        // The pieces must depend on the file alone, as a run may be resumed with other workers.
        let parts = (blob.len / PIECE_BYTES).min(64);
        if parts < 2 || !coding.is_plain() || blob.is_remote() {
            return None;
        }
        let next_line = |part: u64| {
            let start = blob.len / parts * part;
            Some(start + memchr::memchr(b'\n', &blob.bytes(start..start + PIECE_BYTES / 8).ok()?)? as u64)
        };
        let bounds = [Some(coding.start)].into_iter().chain((1..parts).map(next_line)).chain([Some(blob.len)]);
        let bounds: Vec<u64> = bounds.collect::<Option<_>>()?;
        let mut all = Self::default();
        let mut depth = 0;
        for some in bounds.array_windows().collect::<Vec<_>>().chunks(budget.workers()) {
            let surveys: Option<Vec<_>> = std::thread::scope(|scope| {
                let start =
                    |&&[start, end]: &&[u64; 2]| scope.spawn(move || Self::of(blob, coding, start..end, budget).ok());
                some.iter().map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().ok()?).collect()
            });
            for (survey, objects) in surveys? {
                for (name, (ty, _)) in survey.places.names.iter().zip(survey.found) {
                    let place = all.place(name, 0);
                    all.found[place].0 = joined(&all.found[place].0, &ty, true);
                }
                all.pieces.extend(survey.pieces);
                depth += objects.depth;
            }
        }
        (depth == 0 && all.found.len() <= MOST_COLUMNS).then_some(all)
    }

    fn whole(blob: &Blob, coding: Coding, budget: Budget) -> Result<Self> {
        match Self::of(blob, coding, coding.start..u64::MAX, budget)? {
            (survey, Objects { depth: 0, .. }) => Ok(survey),
            (_, objects) => {
                Err(objects.feed.fault(0, "ends the file before its array ends", "copy or export it again"))
            }
        }
    }
}
