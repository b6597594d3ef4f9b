//! Detects the delimiter, line terminator, quotes and escapes of a delimited file.

use veilflow_connectors::{Diagnostic, Result};

use super::inference::narrowest_type;
use super::records::{CsvDialect, Escape, FieldSpan};
use super::text_reader::{SAMPLE_BYTES, TextReader};
use super::{Format, OpenContext};

pub fn detect(
    reader: &mut TextReader,
    format: Format,
    context: &OpenContext,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<CsvDialect> {
    while !reader.is_eof && reader.rest().len() < SAMPLE_BYTES {
        reader.refill()?;
    }
    let start = &reader.rest()[..reader.rest().len().min(16 << 10)];
    let is_veilflow_output = context.is_declared;
    let terminator =
        if start.contains(&b'\r') && !start.contains(&b'\n') && !is_veilflow_output { b'\r' } else { b'\n' };
    // Excel declares the delimiter in a first line such as `sep=;`.
    let declared = start
        .strip_prefix(b"sep=")
        .filter(|rest| matches!(rest.get(1), Some(b'\r' | b'\n')) && !is_veilflow_output)
        .map(|rest| rest[0]);
    let sniffed = || {
        let lines = &start
            [..start.iter().rposition(|byte| *byte == terminator).filter(|_| !reader.is_eof).unwrap_or(start.len())];
        let sniffed = csv_nose::Sniffer::new().quote(csv_nose::Quote::Some(b'"')).sniff_bytes(lines).ok()?;
        Some(sniffed.dialect.delimiter).filter(|delimiter| b",;\t|".contains(delimiter))
    };
    let delimiter = match format {
        Format::Xlsx => b',',
        _ if let Some(configured) = context.read_options.delimiter.or(declared) => configured,
        Format::Tsv => b'\t',
        _ => (!is_veilflow_output).then(sniffed).flatten().unwrap_or(b','),
    };
    if declared.is_some() {
        reader.consume(start.iter().position(|byte| *byte == terminator).map_or(start.len(), |end| end + 1));
    }
    let standard = CsvDialect { delimiter, terminator, quote: Some(b'"'), escape: Escape::Double, skips_spaces: false };
    Ok(if is_veilflow_output || format == Format::Xlsx {
        standard
    } else {
        detect_quoting(standard, reader, context, diagnostics)
    })
}

/// Returns the standard dialect, with the quoting that the flow sets or that the start of the file shows.
fn detect_quoting(
    standard: CsvDialect,
    reader: &TextReader,
    context: &OpenContext,
    diagnostics: &mut Vec<Diagnostic>,
) -> CsvDialect {
    let read_options = &context.read_options;
    let sample = reader.rest();
    let parse_with = |dialect: CsvDialect| dialect.rows_of(sample, reader.is_eof);
    let escape = read_options.escape.unwrap_or(standard.escape);
    let mut dialect = CsvDialect { quote: read_options.quote.unwrap_or(standard.quote), escape, ..standard };
    let mut warn = |what: &str, key: &str| {
        let message = format!("{} is read {what}", reader.name());
        diagnostics.push(Diagnostic::warning(message, format!("if that is wrong, set `source.{key}`")));
    };
    let has = |bytes: &[u8]| memchr::memmem::find(sample, bytes).is_some();
    let spaced = has(&[dialect.delimiter, b' ']);
    let variants = |dialect: CsvDialect| [CsvDialect { skips_spaces: spaced, ..dialect }, dialect];
    let is_readable = |dialect: CsvDialect| variants(dialect).into_iter().any(|dialect| parse_with(dialect).is_some());
    let single_quoted = CsvDialect { quote: Some(b'\''), ..dialect };
    let has_single_quotes =
        |dialect: CsvDialect| parse_with(dialect).is_some_and(|rows| has_all_text_in_quotes(&rows, dialect));
    if read_options.quote.is_none()
        && has(b"'")
        && variants(single_quoted)
            .into_iter()
            .flat_map(|dialect| [dialect, CsvDialect { escape: Escape::Backslash, ..dialect }])
            .any(has_single_quotes)
    {
        dialect = single_quoted;
        warn("with single quotes around its fields", "quote");
    }
    let escaped = CsvDialect { escape: Escape::Backslash, ..dialect };
    let may_escape = read_options.escape.is_none() && dialect.quote.is_some_and(|quote| has(&[b'\\', quote]));
    if may_escape && parse_with(variants(dialect)[0]).is_none() && is_readable(escaped) {
        dialect = escaped;
        warn("with backslashes as escapes", "escape");
    }
    let is_spaced = |(row, fields): &(&[u8], Vec<FieldSpan>)| {
        fields[1..].iter().all(|field| field.is_empty() || field.follows_space(row))
    };
    let is_all_spaced = spaced
        && parse_with(variants(dialect)[0]).is_some_and(|rows| {
            rows.first().is_some_and(is_spaced) && rows.iter().filter(|row| !is_spaced(row)).count() * 4 < rows.len()
        });
    CsvDialect { skips_spaces: is_all_spaced, ..dialect }
}

/// Whether some field below the header is quoted, and all unquoted fields there are numbers, dates or similar values.
fn has_all_text_in_quotes(rows: &[(&[u8], Vec<FieldSpan>)], dialect: CsvDialect) -> bool {
    let fields = || rows.iter().skip(1).flat_map(|(row, fields)| fields.iter().map(move |field| (*row, *field)));
    let mut scratch = Vec::new();
    let is_value =
        |text: &[u8]| text.is_empty() || text.eq_ignore_ascii_case(b"null") || narrowest_type(text).is_some();
    fields().all(|(row, field)| field.is_quoted || is_value(field.text(row, dialect, &mut scratch).trim_ascii()))
        && fields().any(|(_, field)| field.is_quoted)
}
