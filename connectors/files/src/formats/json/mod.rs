//! JSON Lines and JSON arrays. Each key of an object is a column, so the whole file is looked at first.

mod objects;
mod survey;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use objects::Objects;
use survey::JsonLayout;
use veilflow_connectors::batcher::{Batcher, Places};
use veilflow_connectors::json::{Members, Text, string};
use veilflow_connectors::parse::is_faithful;
use veilflow_connectors::{Budget, Column, Concern, Form, Result, Scan, Type};

use super::Opening;
use super::feed::{Coding, Feed};
use super::spelling::roomy;
use crate::blob::Blob;
use crate::data_file::{Contents, Piece, Reader, windowed};

pub struct JsonFile {
    columns: Vec<Column>,
    concerns: Vec<Concern>,
    coding: Coding,
    pieces: Vec<Piece>,
    is_ours: bool,
}

impl JsonFile {
    pub fn open(blob: &Blob, opening: &Opening) -> Result<Self> {
        let mut concerns = Vec::new();
        let coding = Coding::of(blob, opening, &mut concerns)?;
        let JsonLayout { places, found, pieces } = JsonLayout::new(blob, coding, opening.budget)?;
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
        let is_raw = |carried: &veilflow_connectors::Carried| carried.form == Form::Verbatim;
        let raw = scan.columns.iter().map(is_raw).collect();
        let widen = |ty: &Type, _: &[u8]| (*ty != Type::Json).then_some(Type::Json);
        let batcher = Batcher::new(scan.clone(), budget, widen);
        let mut rows = JsonRows { objects: Objects { feed, depth: 0 }, places, raw, batcher, is_ours: self.is_ours };
        Ok(windowed(Box::new(std::iter::from_fn(move || rows.next().transpose())), window))
    }

    fn travels_verbatim(&self, _: &Column, _: Budget) -> bool {
        true
    }
}

struct JsonRows {
    objects: Objects,
    places: Places,
    /// Whether each column passes as it is written. NULL then means that an object lacks the key.
    raw: Arc<[bool]>,
    batcher: Batcher,
    is_ours: bool,
}

impl JsonRows {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Self { objects, places, raw, batcher, is_ours } = self;
        let mut is_given = vec![false; raw.len()];
        let mut add = |members: &Members, _: &Feed| {
            let mut likely = 0;
            for (Text(name), value) in &members.0 {
                let Some(column) = places.find(name, likely) else { continue };
                let value = value.get();
                let ty = batcher.ty(column);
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
