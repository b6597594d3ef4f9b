//! Writes rows as CSV, TSV or JSON.

use std::io::Write;

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use flate2::write::GzEncoder;
use veilflow_connectors::render::texts;
use veilflow_connectors::{Column, Load, Result, Table, Type, ValueForm};

use super::Format;
use super::formulas::needs_guard;
use crate::formats::encoder::{BlockBuffer, EncodeError, Encoder, WriteOptions};

const END_OF_ARRAY: &[u8] = b"\n]\n";

enum Compressor {
    None(BlockBuffer),
    Gzip(Box<GzEncoder<BlockBuffer>>),
    Zstd(zstd::Encoder<'static, BlockBuffer>),
}

pub struct TextEncoder {
    compressor: Compressor,
    format: Format,
    load: Load,
    text: Vec<u8>,
    guarded_count: u64,
    is_at_start: bool,
}

impl TextEncoder {
    pub fn new(out: BlockBuffer, load: &Load, write_options: WriteOptions) -> Result<Self, EncodeError> {
        let compressor = match write_options.compression {
            Some("gzip") => Compressor::Gzip(GzEncoder::new(out, flate2::Compression::new(3)).into()),
            Some("zstd") => Compressor::Zstd(zstd::Encoder::new(out, 0)?),
            _ => Compressor::None(out),
        };
        let mut encoder = Self {
            compressor,
            format: write_options.format,
            load: load.clone(),
            text: Vec::new(),
            guarded_count: 0,
            is_at_start: true,
        };
        encoder.out().write_all(&head(write_options.format, load))?;
        Ok(encoder)
    }

    fn out(&mut self) -> &mut dyn Write {
        match &mut self.compressor {
            Compressor::None(out) => out,
            Compressor::Gzip(out) => out,
            Compressor::Zstd(out) => out,
        }
    }

    /// Appends all or part of the output of [`write_rows`].
    pub fn append(&mut self, text: &[u8]) -> Result<(), EncodeError> {
        let is_first = !text.is_empty() && std::mem::take(&mut self.is_at_start);
        let comma = usize::from(is_first && self.format == Format::Json);
        Ok(self.out().write_all(&text[comma..])?)
    }
}

impl Encoder for TextEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), EncodeError> {
        let mut text = std::mem::take(&mut self.text);
        text.clear();
        self.guarded_count += write_rows(self.format, &self.load, batch, &mut text)?;
        self.append(&text).map(|()| self.text = text)
    }

    fn guarded_formulas(&self) -> Option<u64> {
        delimiter(self.format).map(|_| self.guarded_count)
    }

    fn finish(&mut self) -> Result<(), EncodeError> {
        if self.format == Format::Json {
            self.out().write_all(END_OF_ARRAY)?;
        }
        match &mut self.compressor {
            Compressor::None(_) => Ok(()),
            Compressor::Gzip(out) => Ok(out.try_finish()?),
            Compressor::Zstd(out) => Ok(out.do_finish()?),
        }
    }
}

fn head(format: Format, load: &Load) -> Vec<u8> {
    let mut head = Vec::from(if format == Format::Json { "[" } else { "" });
    if let Some(delimiter) = delimiter(format) {
        for column in load.carried() {
            let guard = if needs_guard(column.name.as_bytes()) { "'" } else { "" };
            write_field(format!("{guard}{}", column.name).as_bytes(), delimiter, &mut head);
            head.push(delimiter);
        }
        head.pop();
        head.push(b'\n');
    }
    head
}

/// Formats arbitrary batches as CSV or as a JSON array, one batch at a time.
pub struct RowPrinter {
    format: Format,
    load: Load,
    is_at_start: bool,
}

impl RowPrinter {
    pub fn new(schema: &Schema, is_json: bool) -> Self {
        let column = |field: &FieldRef| Column::new(field.name(), Type::of(field).unwrap_or(Type::Other));
        let table = Table { columns: schema.fields().iter().map(column).collect(), ..Table::default() };
        Self { format: if is_json { Format::Json } else { Format::Csv }, load: Load::of(table), is_at_start: true }
    }

    pub fn head(&self) -> Vec<u8> {
        head(self.format, &self.load)
    }

    pub fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        write_rows(self.format, &self.load, batch, &mut text)?;
        let is_first = !text.is_empty() && std::mem::take(&mut self.is_at_start);
        text.drain(..usize::from(is_first && self.format == Format::Json));
        Ok(text)
    }

    pub fn tail(&self) -> &[u8] {
        if self.format == Format::Json { END_OF_ARRAY } else { b"" }
    }
}

fn delimiter(format: Format) -> Option<u8> {
    match format {
        Format::Csv => Some(b','),
        Format::Tsv => Some(b'\t'),
        _ => None,
    }
}

/// In a JSON array, each row starts with a comma. Returns the number of texts guarded against formulas.
pub fn write_rows(format: Format, load: &Load, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<u64> {
    let columns = load.carried().zip(&load.columns).zip(batch.columns()).map(|((column, carried), values)| {
        let cells = if carried.form == ValueForm::Verbatim {
            values.as_binary().clone()
        } else {
            texts(values, &column.ty)?.into()
        };
        Ok((column, carried.form, cells))
    });
    let columns: Vec<(&Column, ValueForm, BinaryArray)> = columns.collect::<Result<_>>()?;
    if let Some(delimiter) = delimiter(format) {
        return Ok(write_delimited(&columns, batch.num_rows(), delimiter, out));
    }
    write_objects(&columns, batch.num_rows(), format == Format::Json, out);
    Ok(0)
}

fn needs_quotes(text: &[u8], delimiter: u8) -> bool {
    memchr::memchr3(delimiter, b'"', b'\n', text).is_some() || memchr::memchr(b'\r', text).is_some()
}

/// Empty text is quoted, because an empty field means NULL.
fn write_field(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    if !text.is_empty() && !needs_quotes(text, delimiter) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for part in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.last().filter(|byte| **byte == b'"'));
    }
    out.push(b'"');
}

/// Returns the number of texts guarded against formulas.
fn write_delimited(
    columns: &[(&Column, ValueForm, BinaryArray)],
    rows: usize,
    delimiter: u8,
    out: &mut Vec<u8>,
) -> u64 {
    let traits = columns.iter().map(|(column, _, cells)| {
        let is_text = column.ty.arrow() == Type::TEXT.arrow() && column.ty != Type::Numeric;
        (cells, is_text, !needs_quotes(cells.value_data(), delimiter))
    });
    let traits: Vec<_> = traits.collect();
    let mut guarded_count = 0;
    for row in 0..rows {
        for &(cells, is_text, never_needs_quotes) in &traits {
            match cells.value(row) {
                _ if cells.is_null(row) => {}
                text if is_text && needs_guard(text) => {
                    write_field(&[b"'", text].concat(), delimiter, out);
                    guarded_count += 1;
                }
                text if never_needs_quotes && !text.is_empty() => out.extend_from_slice(text),
                text => write_field(text, delimiter, out),
            }
            out.push(delimiter);
        }
        out.pop();
        out.push(b'\n');
    }
    guarded_count
}

fn write_objects(columns: &[(&Column, ValueForm, BinaryArray)], rows: usize, is_array: bool, out: &mut Vec<u8>) {
    let keys: Vec<String> = columns.iter().map(|(column, ..)| format!("{}:", serde_json::json!(column.name))).collect();
    for row in 0..rows {
        out.extend_from_slice(if is_array { b",\n{" } else { b"{" });
        for ((column, form, cells), key) in
            columns.iter().zip(&keys).filter(|((_, form, cells), _)| *form == ValueForm::Neutral || cells.is_valid(row))
        {
            let text = cells.value(row);
            let ty = &column.ty;
            out.extend_from_slice(key.as_bytes());
            // JSON has no NaN and no infinity.
            let is_number = (ty.is_exact_number() || matches!(ty, Type::Float { .. }))
                && text.last().is_some_and(u8::is_ascii_digit);
            if cells.is_null(row) {
                out.extend_from_slice(b"null");
            } else if *form == ValueForm::Verbatim || *ty == Type::Json || ty.is_nested() {
                out.extend(text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            } else if is_number || *ty == Type::Boolean {
                out.extend_from_slice(text);
            } else {
                serde_json::to_writer(&mut *out, str::from_utf8(text).unwrap_or_default()).ok();
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(if is_array { b"}" } else { b"}\n" });
    }
}
