//! Splits delimited text into rows and fields. Unlike common parsers, this one distinguishes `""` from an empty field,
//! and refuses an unclosed quote.

use veilflow_connectors::Result;

use super::text_reader::{MIN_PIECE_BYTES, TextReader};
use crate::formats::reader::Piece;

/// How a quote is escaped in a field. In both backslash styles, `\N` is NULL.
#[derive(Clone, Copy, PartialEq)]
pub enum Escape {
    Double,
    /// A backslash escapes a quote, a backslash or a line feed, and only between quotes. Spark and PHP write this.
    Backslash,
    /// A backslash escapes anywhere, and sequences such as `\t` mean control characters.
    MySql,
}

#[derive(Clone, Copy)]
pub struct CsvDialect {
    pub delimiter: u8,
    /// A line feed, or a carriage return if the file has no line feeds.
    pub terminator: u8,
    pub quote: Option<u8>,
    pub escape: Escape,
    /// Whether spaces after a delimiter are excluded from the next field.
    pub skips_spaces: bool,
}

#[derive(Clone, Copy)]
pub struct FieldSpan {
    start: usize,
    end: usize,
    pub is_quoted: bool,
    /// Whether the field may need unescaping.
    has_escapes: bool,
}

impl FieldSpan {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn follows_space(self, row: &[u8]) -> bool {
        row[..self.start - usize::from(self.is_quoted)].ends_with(b" ")
    }

    /// Returns the unescaped text. `row` is the text in which the field was found.
    #[inline]
    pub fn text<'a>(self, row: &'a [u8], dialect: CsvDialect, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut rest = &row[self.start..self.end];
        if !self.has_escapes {
            return rest;
        } else if rest == br"\N" && !self.is_quoted {
            return b"";
        } else if !self.is_quoted && dialect.escape != Escape::MySql {
            return rest;
        }
        scratch.clear();
        let quote = dialect.quote.filter(|_| self.is_quoted).unwrap_or(b'\\');
        while let Some(at) = memchr::memchr2(quote, dialect.escape_byte(quote), rest) {
            scratch.extend_from_slice(&rest[..at]);
            let unescaped = match *rest.get(at + 1).unwrap_or(&rest[at]) {
                other if dialect.escape != Escape::MySql && ![quote, b'\\', b'\n'].contains(&other) => {
                    scratch.push(b'\\');
                    other
                }
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'0' => 0,
                b'Z' => 0x1a,
                literal => literal,
            };
            scratch.push(unescaped);
            rest = rest.get(at + 2..).unwrap_or_default();
        }
        scratch.extend_from_slice(rest);
        scratch
    }
}

enum SplitError {
    Incomplete,
    /// The quote at this offset is not closed at the end of its field.
    UnclosedQuote(usize),
}

impl CsvDialect {
    /// Finds the fields of the next row, and returns the row's length. The row is not consumed.
    #[inline]
    pub fn next_row(self, reader: &mut TextReader, fields: &mut Vec<FieldSpan>) -> Result<Option<usize>> {
        loop {
            match self.split(reader.rest(), reader.is_eof, fields) {
                Ok(length) => return Ok(Some(length).filter(|length| *length > 0)),
                Err(SplitError::Incomplete) => reader.refill()?,
                Err(SplitError::UnclosedQuote(at)) => {
                    let help =
                        "close it, and write a quote inside a field as two; or set `source.escape` or `source.quote`";
                    return Err(reader.line_error(at, "has a quote that is not closed at the end of its field", help));
                }
            }
        }
    }

    /// Splits a text into its complete rows and their fields. `None` if a quote is not closed.
    pub fn rows_of(self, mut text: &[u8], is_eof: bool) -> Option<Vec<(&[u8], Vec<FieldSpan>)>> {
        let mut rows = Vec::new();
        let mut fields = Vec::new();
        loop {
            match self.split(text, is_eof, &mut fields) {
                Ok(0) | Err(SplitError::Incomplete) => return Some(rows),
                Ok(length) => rows.push((text.split_off(..length)?, fields.clone())),
                Err(SplitError::UnclosedQuote(_)) => return None,
            }
        }
    }

    fn escape_byte(self, quote: u8) -> u8 {
        if self.escape == Escape::Double { quote } else { b'\\' }
    }

    /// Whether the quoting is standard, so that the start of a row can be found without parsing all fields.
    pub fn is_standard(self) -> bool {
        self.quote == Some(b'"') && self.escape == Escape::Double && !self.skips_spaces
    }

    #[inline]
    fn split(self, text: &[u8], is_eof: bool, fields: &mut Vec<FieldSpan>) -> Result<usize, SplitError> {
        fields.clear();
        let mut start = 0;
        loop {
            while self.skips_spaces && start > 0 && text.get(start) == Some(&b' ') {
                start += 1;
            }
            let quoted = match self.quote {
                Some(quote) if text.get(start) == Some(&quote) => Some(self.quoted_field(text, start, is_eof)?),
                _ => None,
            };
            let from = quoted.map_or(start, |field| field.end + 1);
            let (end, has_escapes) = match self.field_end(text, from) {
                Some(found) => found,
                None if is_eof => (text.len(), self.escape != Escape::Double),
                None => return Err(SplitError::Incomplete),
            };
            let is_last = text.get(end) != Some(&self.delimiter);
            let mut unquoted = FieldSpan { start, end, is_quoted: false, has_escapes };
            while is_last && unquoted.end > start && text[unquoted.end - 1] == b'\r' {
                unquoted.end -= 1;
            }
            if quoted.is_some() && end > from && !text[from..end].trim_ascii().is_empty() {
                return Err(SplitError::UnclosedQuote(start));
            }
            fields.push(quoted.unwrap_or(unquoted));
            if is_last {
                return Ok(text.len().min(end + 1));
            }
            start = end + 1;
        }
    }

    /// Returns the offset at which the field ends, and whether the field may have escapes.
    #[inline]
    fn field_end(self, text: &[u8], start: usize) -> Option<(usize, bool)> {
        if self.escape != Escape::MySql {
            let end = start + memchr::memchr2(self.delimiter, self.terminator, &text[start..])?;
            return Some((end, self.escape == Escape::Backslash));
        }
        let mut from = start;
        loop {
            let at = from + memchr::memchr3(self.delimiter, self.terminator, b'\\', text.get(from..)?)?;
            if text[at] != b'\\' {
                return Some((at, from > start));
            }
            from = at + 2;
        }
    }

    /// Parses the field that starts with the quote at `opening`.
    fn quoted_field(self, text: &[u8], opening: usize, is_eof: bool) -> Result<FieldSpan, SplitError> {
        let quote = text[opening];
        let start = opening + 1;
        let mut from = opening + 1;
        loop {
            let next = text.get(from..).and_then(|rest| memchr::memchr2(quote, self.escape_byte(quote), rest));
            let end =
                from + next.ok_or(if is_eof { SplitError::UnclosedQuote(opening) } else { SplitError::Incomplete })?;
            if text[end] == quote && text.get(end + 1) != Some(&quote) {
                return Ok(FieldSpan { start, end, is_quoted: true, has_escapes: from > start });
            }
            from = end + 2;
        }
    }

    /// Splits the rest of the text into pieces at row boundaries. In the standard dialect, only quotes can hide a
    /// boundary.
    pub fn pieces(self, mut reader: TextReader) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut start = reader.offset;
        let mut rows = 0;
        let mut is_in_quotes = false;
        let mut closed_at = None;
        let mut last_byte = self.terminator;
        while !reader.is_eof {
            reader.refill()?;
            let text = reader.rest();
            for at in memchr::memchr2_iter(b'"', self.terminator, text) {
                let offset = reader.offset + at as u64;
                let previous = at.checked_sub(1).map_or(last_byte, |index| text[index]);
                if text[at] != b'"' {
                    rows += u64::from(!is_in_quotes);
                    if !is_in_quotes && offset - start >= MIN_PIECE_BYTES {
                        pieces.push(Piece::of_text(start..offset + 1, rows));
                        (start, rows) = (offset + 1, 0);
                    }
                } else if is_in_quotes {
                    (is_in_quotes, closed_at) = (false, Some(offset + 1));
                } else {
                    is_in_quotes =
                        previous == self.delimiter || previous == self.terminator || closed_at == Some(offset);
                }
            }
            last_byte = text.last().copied().unwrap_or(last_byte);
            reader.consume(text.len());
        }
        let rows = rows + u64::from(last_byte != self.terminator || is_in_quotes);
        pieces.extend((rows > 0).then_some(Piece::of_text(start..reader.offset, rows)));
        Ok(pieces)
    }
}
