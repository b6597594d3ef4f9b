//! JSON Lines and JSON arrays. Each key of an object is a column, so the whole file is looked at first.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Opening;
use super::feed::{Coding, Feed, PIECE_BYTES};
use super::spelling::{is_faithful, joined, roomy, tight_type};
use crate::batcher::Batcher;
use crate::files::blob::Blob;
use crate::files::data_file::{Contents, Piece, Reader, windowed};
use crate::json::{Members, Text, string};
use crate::{Budget, Column, Concern, Form, Result, Scan, Type};

const MOST_COLUMNS: usize = 10_000;

pub struct JsonFile {
    columns: Vec<Column>,
    concerns: Vec<Concern>,
    coding: Coding,
    pieces: Vec<Piece>,
    is_ours: bool,
}

struct Objects {
    feed: Feed,
    /// How many more `[` than `]` have been passed between them.
    depth: i64,
}

impl Objects {
    /// `None` at the end.
    fn next<T>(&mut self, mut take: impl FnMut(&Members, &Feed) -> Result<T>) -> Result<Option<T>> {
        loop {
            let gap = self.feed.rest().iter().take_while(|own| b" \t\r\n,[]".contains(own));
            let (length, depth) = gap.fold((0, self.depth), |(length, depth), own| {
                (length + 1, depth + i64::from(*own == b'[') - i64::from(*own == b']'))
            });
            self.depth = depth;
            self.feed.consume(length);
            // The parser takes a number that the window cuts off there for a wrong one.
            let ends_in_number = self.feed.rest().last().is_some_and(|own| b"-+.eE".contains(own));
            let mut objects = serde_json::Deserializer::from_slice(self.feed.rest()).into_iter::<Members>();
            match objects.next() {
                Some(Ok(members)) => {
                    let (taken, length) = (take(&members, &self.feed)?, objects.byte_offset());
                    self.feed.consume(length);
                    return Ok(Some(taken));
                }
                None if self.feed.is_done => return Ok(None),
                // Its message may quote a value.
                Some(Err(error)) if self.feed.is_done || !(error.is_eof() || ends_in_number) => {
                    let what = if error.is_data() {
                        "has a value that is no object"
                    } else {
                        "starts an object that is not whole, valid JSON"
                    };
                    return Err(self.feed.fault(
                        0,
                        what,
                        "a file of rows has one object for each, on a line or in an array",
                    ));
                }
                _ => self.feed.refill()?,
            }
        }
    }
}

/// Finds a key's column at once where objects have their keys in one order.
#[derive(Default)]
struct Places {
    names: Vec<String>,
    by_name: HashMap<String, usize>,
}

impl Places {
    fn add(&mut self, name: &str) -> usize {
        self.by_name.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }

    fn find(&self, name: &str, likely: usize) -> Option<usize> {
        if self.names.get(likely).is_some_and(|own| own == name) {
            Some(likely)
        } else {
            self.by_name.get(name).copied()
        }
    }
}

/// `so_far` is the type of the column's earlier values.
fn type_of(raw: &str, so_far: &Type) -> Type {
    let float = Type::Float { bits: 64 };
    match raw.as_bytes()[0] {
        b'n' => Type::Null,
        b'"' if *so_far == Type::TEXT && !raw.contains("\\u") => Type::TEXT,
        b'"' => string(raw).map_or(Type::Json, |text| {
            tight_type(text.as_bytes())
                .filter(|own| matches!(own, Type::Date | Type::Timestamp { .. }))
                .unwrap_or(Type::TEXT)
        }),
        b'{' | b'[' => Type::Json,
        _ => tight_type(raw.as_bytes())
            .or_else(|| is_faithful(raw.as_bytes(), &float).then_some(float))
            .unwrap_or(Type::Json),
    }
}

impl JsonFile {
    pub fn open(blob: &Blob, opening: &Opening) -> Result<Self> {
        let mut concerns = Vec::new();
        let coding = Coding::of(blob, opening, &mut concerns)?;
        let mut objects = Objects { feed: coding.feed(blob, coding.start..u64::MAX, opening.budget)?, depth: 0 };
        // Each column's type, and the last row that had it.
        let (mut places, mut found, mut row) = (Places::default(), Vec::<(Type, u64)>::new(), 0);
        let mut look = |members: &Members, feed: &Feed| {
            row += 1;
            for (likely, (Text(name), raw)) in members.0.iter().enumerate() {
                let place = places.find(name, likely).unwrap_or_else(|| places.add(name));
                found.resize(places.names.len(), (Type::Null, 0));
                if std::mem::replace(&mut found[place].1, row) == row {
                    return Err(feed.fault(0, "starts an object that has a key twice", "remove one of them"));
                } else if place >= MOST_COLUMNS {
                    return Err(feed.fault(
                        0,
                        &format!("takes the keys past {MOST_COLUMNS}"),
                        "each object must be one row",
                    ));
                }
                found[place].0 = joined(&found[place].0, &type_of(raw.get(), &found[place].0), true);
            }
            Ok(())
        };
        let (mut pieces, mut start, mut rows) = (Vec::new(), coding.start, 0);
        let piece = |range: Range<u64>, rows| Piece { bytes: range.end - range.start, range, rows, is_counted: true };
        while objects.next(&mut look)?.is_some() {
            rows += 1;
            if coding.is_plain() && objects.feed.offset - start >= PIECE_BYTES {
                pieces
                    .push(piece(std::mem::replace(&mut start, objects.feed.offset)..start, std::mem::take(&mut rows)));
            }
        }
        if objects.depth != 0 {
            return Err(objects.feed.fault(0, "ends the file before its array ends", "copy or export it again"));
        }
        pieces.extend((rows > 0).then(|| piece(start..objects.feed.offset, rows)));
        let column = |(name, (ty, _)): (String, (Type, u64))| {
            let is_text = ty == Type::Null || opening.reading.is_text(&name);
            Column::new(name, if is_text { Type::TEXT } else { roomy(ty) })
        };
        let columns = places.names.into_iter().zip(found).map(column).collect();
        Ok(Self { columns, concerns, coding, pieces, is_ours: opening.declared.is_some() })
    }
}

impl Contents for JsonFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn concerns(&self) -> &[Concern] {
        &self.concerns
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
        let feed = self.coding.feed(&blob, pieces[0].range.start..pieces[pieces.len() - 1].range.end, budget)?;
        let mut places = Places::default();
        scan.schema.fields().iter().for_each(|field| _ = places.add(field.name()));
        let is_raw = |own: &crate::Carried| own.form == Form::Verbatim;
        let (raw, widen) = (scan.columns.iter().map(is_raw).collect(), |ty: &Type, _: &[u8]| {
            (*ty != Type::Json).then_some(Type::Json)
        });
        let batcher = Batcher::new(scan.clone(), budget, widen);
        let mut rows = Rows { objects: Objects { feed, depth: 0 }, places, raw, batcher, is_ours: self.is_ours };
        Ok(windowed(Box::new(std::iter::from_fn(move || rows.next().transpose())), window))
    }

    fn travels_verbatim(&self, _: &Column, _: Budget) -> bool {
        true
    }
}

struct Rows {
    objects: Objects,
    places: Places,
    /// Whether each column passes as it is written. NULL then means that an object lacks the key.
    raw: Arc<[bool]>,
    batcher: Batcher,
    is_ours: bool,
}

impl Rows {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Self { objects, places, raw, batcher, is_ours } = self;
        let mut is_given = vec![false; raw.len()];
        let mut add = |members: &Members, _: &Feed| {
            let mut likely = 0;
            for (Text(name), value) in &members.0 {
                let Some(column) = places.find(name, likely) else { continue };
                let (value, ty) = (value.get(), batcher.ty(column));
                (is_given[column], likely) = (true, column + 1);
                let text = match value.as_bytes()[0] {
                    _ if raw[column] => Some(Cow::from(value.as_bytes())),
                    b'n' => None,
                    b'"' if *ty != Type::Json => {
                        let text = string(value).ok_or_else(|| batcher.misfit(column, &[]))?;
                        Some(match text {
                            _ if matches!(ty, Type::Bytes { .. }) => {
                                hex::decode(&*text).map_err(|_| batcher.misfit(column, &[]))?.into()
                            }
                            Cow::Borrowed(text) => text.as_bytes().into(),
                            Cow::Owned(text) => text.into_bytes().into(),
                        })
                    }
                    _ if !*is_ours && !is_faithful(value.as_bytes(), ty) => return Err(batcher.misfit(column, &[])),
                    _ => Some(value.as_bytes().into()),
                };
                batcher.push(column, text.as_deref())?;
            }
            for (column, is_given) in is_given.iter_mut().enumerate() {
                if !std::mem::take(is_given) {
                    batcher.push(column, None)?;
                }
            }
            Ok(batcher.end_row())
        };
        while objects.next(&mut add)? == Some(false) {}
        batcher.take()
    }
}
