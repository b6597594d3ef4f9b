//! Reads CSV and TSV files, and detects their dialect, header and column types.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::names::best_match;
use veilflow_connectors::parse::is_lossless;
use veilflow_connectors::{Budget, Column, Diagnostic, Error, Result, Type, ValueForm};

use super::formulas::unguarded;
use super::inference::{Convention, Inference, Notation, TypeCandidates, is_number, narrowest_type, widen};
use super::records::{CsvDialect, FieldSpan};
use super::text_reader::{SAMPLE_BYTES, TextCodec, TextReader};
use super::{Format, OpenContext, dialect, totals_rows};
use crate::blob::Blob;
use crate::formats::reader::{BatchIter, FormatReader, Piece, ReadRequest, slice_rows, span};

const SAMPLE_ROWS: usize = 5000;
/// How many rows are searched for the header.
const MAX_HEADER_ROW: usize = 30;

#[derive(Clone)]
pub struct CsvFile {
    columns: Arc<[Column]>,
    /// For each column: its position in a row, its notation, and whether its text can be copied verbatim.
    fields: Vec<(usize, Notation, bool)>,
    diagnostics: Vec<Diagnostic>,
    codec: TextCodec,
    dialect: CsvDialect,
    /// The offset of the first data row.
    start: u64,
    estimated_rows: u64,
    /// The texts that are NULL unless they are in quotes.
    nulls: Vec<String>,
    /// Whether every field is quoted. Quotes then do not distinguish text from NULL.
    quotes_all: bool,
    /// Whether Veilflow wrote the file. An empty line is then a row, and values are in their types' plain notation.
    is_veilflow_output: bool,
    guards_all_text: bool,
    /// The index of each column in `columns`, by name.
    column_indexes: Arc<HashMap<String, usize>>,
}

/// One of a file's first rows.
struct SampleRow {
    /// Each cell's text, and whether it is quoted.
    cells: Vec<(Vec<u8>, bool)>,
    /// The row's byte range in the decoded text.
    range: Range<u64>,
}

impl SampleRow {
    fn filled(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|(text, _)| text.trim_ascii()).filter(|text| !text.is_empty())
    }
}

fn sample_rows(reader: &mut TextReader, dialect: CsvDialect) -> Result<Vec<SampleRow>> {
    let mut rows = Vec::new();
    let mut fields = Vec::new();
    let mut scratch = Vec::new();
    while rows.len() < SAMPLE_ROWS
        && (reader.offset < SAMPLE_BYTES as u64 || rows.len() < 2)
        && let Some(length) = dialect.next_row(reader, &mut fields)?
    {
        let cells = fields
            .iter()
            .map(|field| (field.text(reader.rest(), dialect, &mut scratch).to_vec(), field.is_quoted))
            .collect();
        rows.push(SampleRow { cells, range: reader.offset..reader.offset + length as u64 });
        reader.consume(length);
    }
    Ok(rows)
}

/// The text with each run of digits replaced by `9`, and each run of letters by `a`.
fn shape(text: &[u8]) -> Vec<u8> {
    let class = |byte: &u8| match byte {
        b'0'..=b'9' => b'9',
        b'A'..=b'Z' | b'a'..=b'z' | 128.. => b'a',
        other => *other,
    };
    let mut classes: Vec<u8> = text.trim_ascii().iter().map(class).collect();
    classes.dedup();
    classes
}

/// Returns the index of the header row. The rows before it are blank, or have far fewer cells than the rest.
fn find_header(rows: &[SampleRow], name: &str, diagnostics: &mut Vec<Diagnostic>) -> Result<usize> {
    let mut widths: HashMap<usize, usize> = HashMap::new();
    let filled_width =
        |row: &SampleRow| row.cells.iter().rposition(|(text, _)| !text.trim_ascii().is_empty()).map(|last| last + 1);
    rows.iter().filter_map(filled_width).for_each(|width| *widths.entry(width).or_default() += 1);
    let width = widths
        .into_iter()
        .filter(|(_, count)| *count * 10 >= rows.len().min(100))
        .map(|(width, _)| width)
        .max()
        .unwrap_or(1);
    let is_title = |row: &SampleRow| {
        filled_width(row)
            .is_none_or(|row_width| row_width < width && (row.filled().count() == 1 || row_width * 2 < width))
    };
    let Some(header) = rows.iter().take(MAX_HEADER_ROW).position(|row| !is_title(row)) else {
        return Err(Error::new(
            format!("{name} is empty, or has no header near its start"),
            "set `source.header_row`, or skip the table",
        ));
    };
    let is_value =
        |text: &&[u8]| narrowest_type(text).is_some() && !(text.len() == 4 && matches!(text[0], b'1' | b'2'));
    let is_email =
        |text: &[u8]| text.iter().position(|byte| *byte == b'@').is_some_and(|at| at > 0 && text[at..].contains(&b'.'));
    let recurs = |(position, (text, _)): (usize, &(Vec<u8>, bool))| {
        let below = rows[header + 1..].iter().filter(|row| row.cells != rows[header].cells);
        text.len() > 1 && below.filter(|row| row.cells.get(position).is_some_and(|cell| cell.0 == *text)).count() > 1
    };
    // This catches a value such as a phone number above other phone numbers. A header such as a year or `line1` has
    // fewer digits.
    let is_like_those_below = |(position, (text, _)): (usize, &(Vec<u8>, bool))| {
        let below =
            rows[header + 1..].iter().filter_map(|row| row.cells.get(position)).filter(|(text, _)| !text.is_empty());
        let alike = below.clone().filter(|(other, _)| shape(other) == shape(text)).count();
        text.iter().filter(|byte| byte.is_ascii_digit()).count() > 4 && 2 * alike > below.count()
    };
    if rows[header].filled().any(|text| is_value(&text) || is_email(text))
        || rows[header].cells.iter().enumerate().any(is_like_those_below)
        || rows[header].cells.iter().enumerate().any(recurs)
    {
        let help = format!("set `source.header_row` to 0 if there is no header, or to {} if that is it", header + 1);
        return Err(Error::new(
            format!("row {} of {name} looks like values, not the names of columns", header + 1),
            help,
        ));
    }
    let could_be_names = |row: &SampleRow| row.filled().count() == width && !row.filled().any(|text| is_value(&text));
    if rows[header].filled().count() * 2 < width && rows.get(header + 1).is_some_and(could_be_names) {
        let help = format!("set `source.header_row` to {} or {}, whichever has the names", header + 1, header + 2);
        return Err(Error::new(format!("the header of {name} seems to take two rows"), help));
    }
    if rows[..header].iter().any(|row| filled_width(row).is_some()) {
        let message =
            format!("the header of {name} is taken to be row {}, and the title above it is left out", header + 1);
        diagnostics.push(Diagnostic::warning(message, "if that is wrong, set `source.header_row`"));
    }
    Ok(header)
}

impl CsvFile {
    pub fn open(blob: &Blob, format: Format, context: &OpenContext) -> Result<Self> {
        let read_options = &context.read_options;
        let is_veilflow_output = context.is_declared;
        let mut diagnostics = Vec::new();
        let codec = TextCodec::of(blob, context, &mut diagnostics)?;
        let mut reader = codec.reader(blob, codec.start..u64::MAX, context.budget)?;
        let dialect = dialect::detect(&mut reader, format, context, &mut diagnostics)?;
        let rows = sample_rows(&mut reader, dialect)?;
        let header_row = match read_options.header_row.or(is_veilflow_output.then_some(1)) {
            Some(row) if row.max(1) <= rows.len() => row,
            _ => find_header(&rows, &blob.name, &mut diagnostics)? + 1,
        };
        let header = header_row.checked_sub(1).map(|index| &rows[index]);
        let body = &rows[header_row..];
        let mut cells = body.iter().filter(|row| row.cells.len() > 1).chain(header).flat_map(|row| &row.cells);
        let quotes_all = !is_veilflow_output && cells.all(|(_, is_quoted)| *is_quoted);
        let mut file = Self {
            columns: [].into(),
            fields: Vec::new(),
            diagnostics,
            codec,
            dialect,
            start: header.map_or_else(|| rows[0].range.start, |row| row.range.end),
            estimated_rows: if reader.is_eof {
                body.len() as u64
            } else {
                4 * blob.len * rows.len() as u64 / reader.offset
            },
            nulls: read_options.nulls.clone(),
            quotes_all,
            is_veilflow_output,
            guards_all_text: is_veilflow_output && context.guards_all_text,
            column_indexes: Arc::default(),
        };
        file.find_columns(header, body, &reader, context)?;
        Ok(file)
    }

    fn is_null(&self, text: &[u8], is_quoted: bool) -> bool {
        (!is_quoted || self.quotes_all)
            && (text.is_empty() || self.nulls.iter().any(|null_text| null_text.as_bytes() == text))
    }

    fn find_columns(
        &mut self,
        header: Option<&SampleRow>,
        body: &[SampleRow],
        reader: &TextReader,
        context: &OpenContext,
    ) -> Result<()> {
        let width = header.or(body.first()).map_or(0, |row| row.cells.len());
        let mut scratch = Vec::new();
        let mut column_candidates = Vec::new();
        for position in 0..width {
            let name = header
                .map(|row| &row.cells[position].0[..])
                .map(|name| String::from_utf8_lossy(if self.guards_all_text { unguarded(name) } else { name }))
                .unwrap_or_default();
            let mut candidates = TypeCandidates::default();
            let name = if self.is_veilflow_output { name.into() } else { name.trim().to_owned() };
            let cells = || {
                body.iter()
                    .filter_map(|row| row.cells.get(position))
                    .filter(|(text, is_quoted)| !self.is_null(text, *is_quoted))
            };
            cells()
                .map(|(text, _)| text.trim_ascii())
                .filter(|text| !text.is_empty())
                .for_each(|text| candidates.observe(text, &mut scratch));
            match name.is_empty() && !self.is_veilflow_output {
                true if header.is_some() && cells().next().is_none() => {}
                true => column_candidates.push((position, format!("column{}", position + 1), candidates)),
                false => column_candidates.push((position, name, candidates)),
            }
        }
        let configured = &context.read_options.conventions;
        let proven = column_candidates.iter().filter_map(|(.., candidates)| candidates.proven_convention());
        let proven = proven.filter(|convention| *convention != Convention::Comma || self.dialect.delimiter != b',');
        let conventions: Vec<Convention> = proven
            .filter(|convention| configured.iter().all(|other| other.help() != convention.help()))
            .chain(configured.iter().copied())
            .collect();
        let is_comma_likely = self.dialect.delimiter == b';' || conventions.contains(&Convention::Comma);
        let mut columns = Vec::<Column>::new();
        let is_number_at = |row: &SampleRow, position: usize| {
            row.cells.get(position).is_some_and(|(text, _)| is_number(text.trim_ascii()))
        };
        // A row of units has only words, each above a column of numbers.
        let is_units = |first: &&SampleRow| {
            let mut filled =
                (0..first.cells.len()).filter(|&position| !first.cells[position].0.trim_ascii().is_empty());
            filled.all(|position| {
                !is_number_at(first, position) && body[1..].iter().take(9).any(|row| is_number_at(row, position))
            })
        };
        let mut names = HashSet::new();
        let units_row = body.first().filter(is_units).map(|row| row.range.start);
        for (position, name, candidates) in column_candidates {
            let label = context.table.label(&name);
            let is_proven = candidates.proven_convention().is_some();
            if !names.insert(name.clone()) {
                return Err(Error::new(format!("{label} is in {} twice", reader.name()), "rename one of them"));
            }
            let (notation, ty) = match candidates.infer(&conventions, is_comma_likely) {
                _ if context.read_options.is_text(&name) => (Notation::Plain, Type::TEXT),
                Inference::Certain(notation, ty) => {
                    if ty == Type::TEXT && !self.is_veilflow_output {
                        let cells = body.iter().filter_map(|row| Some((row.range.start, row.cells.get(position)?)));
                        let values = cells.filter(|(_, (text, is_quoted))| {
                            !self.is_null(text, *is_quoted) && !text.trim_ascii().is_empty()
                        });
                        let values: Vec<_> = values.map(|(offset, (text, _))| (offset, text.trim_ascii())).collect();
                        self.diagnostics.extend(totals_rows::check(reader, &label, &values, units_row)?);
                    }
                    (notation, ty)
                }
                Inference::Ambiguous(convention) => {
                    let message = format!("{label} can be read in two ways, and so stays text");
                    self.diagnostics
                        .extend((!self.is_veilflow_output).then(|| Diagnostic::warning(message, convention.help())));
                    (Notation::Plain, Type::TEXT)
                }
            };
            let can_copy_verbatim = match notation {
                Notation::Plain => true,
                Notation::Grouped(_) => false,
                Notation::DatePattern(pattern) => {
                    is_proven || !pattern.contains("%m/%") && !pattern.contains("%m-%") || pattern.starts_with("%Y")
                }
            };
            self.fields.push((position, notation, can_copy_verbatim));
            columns.push(Column { is_guessed: !self.is_veilflow_output, ..Column::new(name, ty) });
        }
        self.column_indexes = Arc::new(columns.iter().map(|column| column.name.clone()).zip(0..).collect());
        self.columns = columns.into();
        Ok(())
    }

    fn field(&self, name: &str) -> Option<(usize, Notation, bool)> {
        let best_match_index = || best_match(name, 0..self.columns.len(), |&at| &self.columns[at].name);
        self.column_indexes.get(name).copied().or_else(best_match_index).map(|at| self.fields[at])
    }
}

impl FormatReader for CsvFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        // To cut a remote file, it would have to be fetched twice.
        if !self.codec.is_plain() || blob.is_remote() || !self.dialect.is_standard() {
            return Ok(vec![Piece { range: self.start..u64::MAX, ..Piece::whole(blob, self.estimated_rows) }]);
        }
        self.dialect.pieces(self.codec.reader(blob, self.start..blob.len, Budget::new(0, 1))?)
    }

    fn read(&self, ReadRequest { blob, scan, pieces, window, budget }: ReadRequest) -> Result<BatchIter> {
        let decoding = |carried: &veilflow_connectors::Carried| {
            let column = &scan.table.columns[carried.column];
            let (position, notation, _) =
                self.field(&column.name).ok_or_else(|| Error::internal("a column is not in its file"))?;
            let decoding = match column.ty {
                _ if (self.guards_all_text || self.is_veilflow_output && column.is_masked)
                    && column.ty.arrow() == Type::TEXT.arrow() =>
                {
                    CellDecoding::Guarded
                }
                _ if carried.form == ValueForm::Verbatim => CellDecoding::Text,
                Type::Bytes { .. } => CellDecoding::Hex,
                _ if column.ty.arrow() == Type::TEXT.arrow() => CellDecoding::Text,
                _ => CellDecoding::Typed(notation),
            };
            Ok((position, decoding))
        };
        let mut rows = CsvRows {
            file: self.clone(),
            reader: self.codec.reader(&blob, span(pieces), budget)?,
            decodings: scan.columns.iter().map(decoding).collect::<Result<_>>()?,
            batcher: Batcher::new(scan.clone(), budget, widen),
        };
        Ok(slice_rows(Box::new(std::iter::from_fn(move || rows.next().transpose())), window))
    }

    fn travels_verbatim(&self, column: &Column, _: Budget) -> bool {
        self.field(&column.name).is_some_and(|(.., can_copy_verbatim)| can_copy_verbatim)
    }
}

#[derive(Clone, Copy)]
enum CellDecoding {
    Text,
    /// Text that may have an apostrophe as a guard against spreadsheet formulas.
    Guarded,
    Hex,
    Typed(Notation),
}

struct CsvRows {
    file: CsvFile,
    reader: TextReader,
    /// For each of the scan's columns, its position in a row and how it is decoded.
    decodings: Vec<(usize, CellDecoding)>,
    batcher: Batcher,
}

impl CsvRows {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut fields = Vec::new();
        let mut unquoted = Vec::new();
        let mut normalized = Vec::new();
        let width = self.file.fields.last().map_or(0, |(position, ..)| position + 1);
        while let Some(length) = self.file.dialect.next_row(&mut self.reader, &mut fields)? {
            let file = &self.file;
            let row = self.reader.rest();
            let is_blank = |field: &FieldSpan| field.is_empty() && (!field.is_quoted || file.quotes_all);
            if !file.is_veilflow_output
                && (fields.iter().all(is_blank) || width > 1 && row[..length].trim_ascii().is_empty())
            {
                self.reader.consume(length);
                continue;
            }
            if fields.len() != width || file.fields.len() != width {
                self.check_width(&fields, width)?;
            }
            for (column, &(position, decoding)) in self.decodings.iter().enumerate() {
                let text = fields[position].text(row, file.dialect, &mut unquoted);
                let value = match decoding {
                    _ if file.is_null(text, fields[position].is_quoted) => Ok(None),
                    CellDecoding::Text => Ok(Some(text)),
                    CellDecoding::Guarded => Ok(Some(unguarded(text))),
                    CellDecoding::Hex => {
                        normalized = hex::decode(text).map_err(|_| self.batcher.type_mismatch_error(column, b"?"))?;
                        Ok(Some(&normalized[..]))
                    }
                    CellDecoding::Typed(_) if text.trim_ascii().is_empty() => Ok(None),
                    CellDecoding::Typed(notation) => {
                        let plain_text = notation.normalize(text.trim_ascii(), &mut normalized);
                        let plain_text = plain_text
                            .filter(|text| file.is_veilflow_output || is_lossless(text, self.batcher.ty(column)));
                        plain_text.map(Some).ok_or_else(|| self.batcher.type_mismatch_error(column, b"?"))
                    }
                };
                let pushed = value.and_then(|value| self.batcher.push(column, value));
                if let Err(error) = pushed {
                    if !file.is_veilflow_output && error.misfit.is_some() && totals_rows::is_totals_label(text) {
                        let label = self.batcher.scan.label(column);
                        return Err(totals_rows::totals_row(&self.reader, self.reader.offset, &label));
                    }
                    return Err(error);
                }
            }
            self.reader.consume(length);
            if self.batcher.end_row() {
                break;
            }
        }
        self.batcher.take()
    }

    /// A field that has no column must be empty.
    fn check_width(&self, fields: &[FieldSpan], width: usize) -> Result<()> {
        let has_column = |position: usize| {
            self.file.fields.binary_search_by_key(&position, |(field_position, ..)| *field_position).is_ok()
        };
        if fields.len() >= width
            && fields.iter().enumerate().all(|(position, field)| field.is_empty() || has_column(position))
        {
            return Ok(());
        }
        let what = format!("has {} fields, and its header names {}", fields.len(), self.file.fields.len());
        Err(self.reader.line_error(
            0,
            &what,
            "correct or remove the line, or set `delimiter`, `quote`, `escape` or `header_row` of `source`",
        ))
    }
}
