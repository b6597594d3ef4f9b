//! Reads JSON Lines and JSON arrays. Each key of an object is a column, so the whole file is scanned first.

mod objects;
mod prescan;

use std::borrow::Cow;

use arrow::array::RecordBatch;
use objects::ObjectReader;
use prescan::JsonLayout;
use veilflow_connectors::batcher::{Batcher, ColumnLookup};
use veilflow_connectors::json::{Members, Text, string};
use veilflow_connectors::parse::is_lossless;
use veilflow_connectors::{Budget, Column, Diagnostic, Result, Type, ValueForm};

use super::OpenContext;
use super::inference::with_headroom;
use super::text_reader::{TextCodec, TextReader};
use crate::blob::Blob;
use crate::formats::reader::{BatchIter, FormatReader, Piece, ReadRequest, slice_rows, span};

pub struct JsonFile {
    columns: Vec<Column>,
    diagnostics: Vec<Diagnostic>,
    codec: TextCodec,
    pieces: Vec<Piece>,
    is_veilflow_output: bool,
}

impl JsonFile {
    pub fn open(blob: &Blob, context: &OpenContext) -> Result<Self> {
        let mut diagnostics = Vec::new();
        let codec = TextCodec::of(blob, context, &mut diagnostics)?;
        let JsonLayout { column_names, column_types, pieces } = JsonLayout::new(blob, codec, context.budget)?;
        let column = |(name, (ty, _)): (String, (Type, u64))| {
            let is_text = ty == Type::Null || context.read_options.is_text(&name);
            Column::new(name, if is_text { Type::TEXT } else { with_headroom(ty) })
        };
        let columns = column_names.names.into_iter().zip(column_types).map(column).collect();
        Ok(Self { columns, diagnostics, codec, pieces, is_veilflow_output: context.is_declared })
    }
}

impl FormatReader for JsonFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    fn pieces(&self, _: &Blob) -> Result<Vec<Piece>> {
        Ok(self.pieces.clone())
    }

    fn read(&self, ReadRequest { blob, scan, pieces, window, budget }: ReadRequest) -> Result<BatchIter> {
        let reader = self.codec.reader(&blob, span(pieces), budget)?;
        let mut column_names = ColumnLookup::default();
        scan.schema.fields().iter().for_each(|field| _ = column_names.add(field.name()));
        let is_verbatim = scan.columns.iter().map(|carried| carried.form == ValueForm::Verbatim).collect();
        let widen = |ty: &Type, _: &[u8]| (*ty != Type::Json).then_some(Type::Json);
        let batcher = Batcher::new(scan.clone(), budget, widen);
        let mut rows = JsonRows {
            objects: ObjectReader { reader, depth: 0 },
            column_names,
            is_verbatim,
            batcher,
            is_veilflow_output: self.is_veilflow_output,
        };
        Ok(slice_rows(Box::new(std::iter::from_fn(move || rows.next().transpose())), window))
    }

    fn travels_verbatim(&self, _: &Column, _: Budget) -> bool {
        true
    }
}

struct JsonRows {
    objects: ObjectReader,
    column_names: ColumnLookup,
    /// Whether each column is copied verbatim. NULL then means that an object lacks the key.
    is_verbatim: Vec<bool>,
    batcher: Batcher,
    is_veilflow_output: bool,
}

impl JsonRows {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Self { objects, column_names, is_verbatim, batcher, is_veilflow_output } = self;
        let mut is_present = vec![false; is_verbatim.len()];
        let mut add = |members: &Members, _: &TextReader| {
            let mut likely_index = 0;
            for (Text(name), value) in &members.0 {
                let Some(column) = column_names.find(name, likely_index) else { continue };
                let value = value.get();
                let ty = batcher.ty(column);
                (is_present[column], likely_index) = (true, column + 1);
                let text = match value.as_bytes()[0] {
                    _ if is_verbatim[column] => Some(Cow::from(value.as_bytes())),
                    b'n' => None,
                    b'"' if *ty != Type::Json => {
                        let text = string(value).ok_or_else(|| batcher.type_mismatch_error(column, &[]))?;
                        Some(match text {
                            _ if matches!(ty, Type::Bytes { .. }) => {
                                hex::decode(&*text).map_err(|_| batcher.type_mismatch_error(column, &[]))?.into()
                            }
                            Cow::Borrowed(text) => text.as_bytes().into(),
                            Cow::Owned(text) => text.into_bytes().into(),
                        })
                    }
                    _ if !*is_veilflow_output && !is_lossless(value.as_bytes(), ty) => {
                        return Err(batcher.type_mismatch_error(column, &[]));
                    }
                    _ => Some(value.as_bytes().into()),
                };
                batcher.push(column, text.as_deref())?;
            }
            for (column, is_present) in is_present.iter_mut().enumerate() {
                if !std::mem::take(is_present) {
                    batcher.push(column, None)?;
                }
            }
            Ok(batcher.end_row())
        };
        while objects.next(&mut add)? == Some(false) {}
        batcher.take()
    }
}
