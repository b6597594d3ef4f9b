//! Finds how the rows and fields of a delimited file are marked.

use veilflow_connectors::{Concern, Result};

use super::feed::{Feed, SAMPLE_BYTES};
use super::records::{Escape, Field, Marks};
use super::spelling::tight_type;
use super::{Format, Opening};

pub fn marks(feed: &mut Feed, format: Format, opening: &Opening, concerns: &mut Vec<Concern>) -> Result<Marks> {
    while !feed.is_done && feed.rest().len() < SAMPLE_BYTES {
        feed.refill()?;
    }
    let start = &feed.rest()[..feed.rest().len().min(16 << 10)];
    let is_ours = opening.declared.is_some();
    let terminator = if start.contains(&b'\r') && !start.contains(&b'\n') && !is_ours { b'\r' } else { b'\n' };
    // Excel's own way to name the delimiter.
    let named = start
        .strip_prefix(b"sep=")
        .filter(|rest| matches!(rest.get(1), Some(b'\r' | b'\n')) && !is_ours)
        .map(|rest| rest[0]);
    let sniffed = || {
        let lines = &start
            [..start.iter().rposition(|byte| *byte == terminator).filter(|_| !feed.is_done).unwrap_or(start.len())];
        let sniffed = csv_nose::Sniffer::new().quote(csv_nose::Quote::Some(b'"')).sniff_bytes(lines).ok()?;
        Some(sniffed.dialect.delimiter).filter(|delimiter| b",;\t|".contains(delimiter))
    };
    let delimiter = match format {
        Format::Xlsx => b',',
        _ if let Some(told) = opening.reading.delimiter.or(named) => told,
        Format::Tsv => b'\t',
        _ => (!is_ours).then(sniffed).flatten().unwrap_or(b','),
    };
    if named.is_some() {
        feed.consume(start.iter().position(|byte| *byte == terminator).map_or(start.len(), |end| end + 1));
    }
    let usual = Marks { delimiter, terminator, quote: Some(b'"'), escape: Escape::Double, skips_spaces: false };
    Ok(if is_ours || format == Format::Xlsx { usual } else { quoting(usual, feed, opening, concerns) })
}

/// The usual marks, unless the flow or the file's start shows others.
fn quoting(usual: Marks, feed: &Feed, opening: &Opening, concerns: &mut Vec<Concern>) -> Marks {
    let reading = &opening.reading;
    let sample = feed.rest();
    let rows_by = |marks: Marks| marks.rows_of(sample, feed.is_done);
    let escape = reading.escape.unwrap_or(usual.escape);
    let mut marks = Marks { quote: reading.quote.unwrap_or(usual.quote), escape, ..usual };
    let mut tell = |what: &str, key: &str| {
        let message = format!("{} is read {what}", feed.name());
        concerns.push(Concern::warning(message, format!("if that is wrong, set `source.{key}`")));
    };
    let has = |bytes: &[u8]| memchr::memmem::find(sample, bytes).is_some();
    let spaced = has(&[marks.delimiter, b' ']);
    let variants = |marks: Marks| [Marks { skips_spaces: spaced, ..marks }, marks];
    let is_readable = |marks: Marks| variants(marks).into_iter().any(|marks| rows_by(marks).is_some());
    let single = Marks { quote: Some(b'\''), ..marks };
    let has_single_quotes = |marks: Marks| rows_by(marks).is_some_and(|rows| has_all_text_in_quotes(&rows, marks));
    if reading.quote.is_none()
        && has(b"'")
        && variants(single)
            .into_iter()
            .flat_map(|marks| [marks, Marks { escape: Escape::Backslash, ..marks }])
            .any(has_single_quotes)
    {
        marks = single;
        tell("with single quotes around its fields", "quote");
    }
    let escaped = Marks { escape: Escape::Backslash, ..marks };
    let may_escape = reading.escape.is_none() && marks.quote.is_some_and(|quote| has(&[b'\\', quote]));
    if may_escape && rows_by(variants(marks)[0]).is_none() && is_readable(escaped) {
        marks = escaped;
        tell("with backslashes as escapes", "escape");
    }
    let is_spaced = |(row, fields): &(&[u8], Vec<Field>)| {
        fields[1..].iter().all(|field| field.is_empty() || field.follows_space(row))
    };
    let is_all_spaced = spaced
        && rows_by(variants(marks)[0]).is_some_and(|rows| {
            rows.first().is_some_and(is_spaced) && rows.iter().filter(|row| !is_spaced(row)).count() * 4 < rows.len()
        });
    Marks { skips_spaces: is_all_spaced, ..marks }
}

/// Below the header, some field is in quotes, and all that are not are numbers, dates or the like.
fn has_all_text_in_quotes(rows: &[(&[u8], Vec<Field>)], marks: Marks) -> bool {
    let fields = || rows.iter().skip(1).flat_map(|(row, fields)| fields.iter().map(move |field| (*row, *field)));
    let mut scratch = Vec::new();
    let is_value = |text: &[u8]| text.is_empty() || text.eq_ignore_ascii_case(b"null") || tight_type(text).is_some();
    fields().all(|(row, field)| field.is_quoted || is_value(field.text(row, marks, &mut scratch).trim_ascii()))
        && fields().any(|(_, field)| field.is_quoted)
}
