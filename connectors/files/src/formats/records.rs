//! Splits delimited text into rows and fields. Unlike the usual parsers, it tells `""` from an empty field, and
//! refuses a quote that is left open.

use veilflow_connectors::Result;

use super::feed::{Feed, PIECE_BYTES};
use crate::data_file::Piece;

/// How a quote is written in a field. With either use of backslashes, `\N` is NULL.
#[derive(Clone, Copy, PartialEq)]
pub enum Escape {
    Double,
    /// Between quotes alone, before a quote, a backslash or a line feed, as Spark and PHP write.
    Backslash,
    /// Anywhere, and `\t` and the like stand for control characters.
    MySql,
}

#[derive(Clone, Copy)]
pub struct Marks {
    pub delimiter: u8,
    /// A line feed, or in a file that has none a carriage return.
    pub terminator: u8,
    pub quote: Option<u8>,
    pub escape: Escape,
    /// Spaces after a delimiter are no part of the next field.
    pub skips_spaces: bool,
}

#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    end: usize,
    pub is_quoted: bool,
    /// Whether its text differs from what is written.
    has_escapes: bool,
}

impl Field {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn follows_space(self, row: &[u8]) -> bool {
        row[..self.start - usize::from(self.is_quoted)].ends_with(b" ")
    }

    /// `row` is the text that it was found in.
    #[inline]
    pub fn text<'a>(self, row: &'a [u8], marks: Marks, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut rest = &row[self.start..self.end];
        if !self.has_escapes {
            return rest;
        } else if rest == br"\N" && !self.is_quoted {
            return b"";
        } else if !self.is_quoted && marks.escape != Escape::MySql {
            return rest;
        }
        scratch.clear();
        let quote = marks.quote.filter(|_| self.is_quoted).unwrap_or(b'\\');
        while let Some(at) = memchr::memchr2(quote, marks.escaper(quote), rest) {
            scratch.extend_from_slice(&rest[..at]);
            let meant = match *rest.get(at + 1).unwrap_or(&rest[at]) {
                other if marks.escape != Escape::MySql && ![quote, b'\\', b'\n'].contains(&other) => {
                    scratch.push(b'\\');
                    other
                }
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'0' => 0,
                b'Z' => 0x1a,
                itself => itself,
            };
            scratch.push(meant);
            rest = rest.get(at + 2..).unwrap_or_default();
        }
        scratch.extend_from_slice(rest);
        scratch
    }
}

enum Stop {
    Short,
    /// A quote, at this place, is not closed where its field ends.
    Unclosed(usize),
}

impl Marks {
    /// Finds the fields of the next row, which stays at the start of the feed, and returns its length.
    #[inline]
    pub fn next_row(self, feed: &mut Feed, fields: &mut Vec<Field>) -> Result<Option<usize>> {
        loop {
            match self.split(feed.rest(), feed.is_done, fields) {
                Ok(length) => return Ok(Some(length).filter(|length| *length > 0)),
                Err(Stop::Short) => feed.refill()?,
                Err(Stop::Unclosed(at)) => {
                    let help =
                        "close it, and write a quote inside a field as two; or set `source.escape` or `source.quote`";
                    return Err(feed.fault(at, "has a quote that is not closed at the end of its field", help));
                }
            }
        }
    }

    /// The fields of each whole row of a text. `None` if a quote is left open.
    pub fn rows_of(self, mut text: &[u8], is_all: bool) -> Option<Vec<(&[u8], Vec<Field>)>> {
        let (mut rows, mut fields) = (Vec::new(), Vec::new());
        loop {
            match self.split(text, is_all, &mut fields) {
                Ok(0) | Err(Stop::Short) => return Some(rows),
                Ok(length) => rows.push((text.split_off(..length)?, fields.clone())),
                Err(Stop::Unclosed(_)) => return None,
            }
        }
    }

    fn escaper(self, otherwise: u8) -> u8 {
        if self.escape == Escape::Double { otherwise } else { b'\\' }
    }

    /// Whether a row's start can be found without reading all its fields.
    pub fn is_usual(self) -> bool {
        self.quote == Some(b'"') && self.escape == Escape::Double && !self.skips_spaces
    }

    #[inline]
    fn split(self, text: &[u8], is_all: bool, fields: &mut Vec<Field>) -> Result<usize, Stop> {
        fields.clear();
        let mut start = 0;
        loop {
            while self.skips_spaces && start > 0 && text.get(start) == Some(&b' ') {
                start += 1;
            }
            let quoted = match self.quote {
                Some(quote) if text.get(start) == Some(&quote) => Some(self.closing(text, start, is_all)?),
                _ => None,
            };
            let from = quoted.map_or(start, |field| field.end + 1);
            let (end, has_escapes) = match self.field_end(text, from) {
                Some(found) => found,
                None if is_all => (text.len(), self.escape != Escape::Double),
                None => return Err(Stop::Short),
            };
            let is_last = text.get(end) != Some(&self.delimiter);
            let mut bare = Field { start, end, is_quoted: false, has_escapes };
            while is_last && bare.end > start && text[bare.end - 1] == b'\r' {
                bare.end -= 1;
            }
            if quoted.is_some() && end > from && !text[from..end].trim_ascii().is_empty() {
                return Err(Stop::Unclosed(start));
            }
            fields.push(quoted.unwrap_or(bare));
            if is_last {
                return Ok(text.len().min(end + 1));
            }
            start = end + 1;
        }
    }

    /// With whether the field may have escapes.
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

    /// The field that the quote at `opening` starts.
    fn closing(self, text: &[u8], opening: usize, is_all: bool) -> Result<Field, Stop> {
        let quote = text[opening];
        let start = opening + 1;
        let mut from = opening + 1;
        loop {
            let next = text.get(from..).and_then(|rest| memchr::memchr2(quote, self.escaper(quote), rest));
            let end = from + next.ok_or(if is_all { Stop::Unclosed(opening) } else { Stop::Short })?;
            if text[end] == quote && text.get(end + 1) != Some(&quote) {
                return Ok(Field { start, end, is_quoted: true, has_escapes: from > start });
            }
            from = end + 2;
        }
    }

    /// Cuts all that is left of a feed between rows. In a usual file, only quotes can hide the end of one.
    pub fn pieces(self, mut feed: Feed) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut start = feed.offset;
        let mut rows = 0;
        let mut is_inside = false;
        let mut closed_at = None;
        let mut before = self.terminator;
        while !feed.is_done {
            feed.refill()?;
            let text = feed.rest();
            for at in memchr::memchr2_iter(b'"', self.terminator, text) {
                let place = feed.offset + at as u64;
                let previous = at.checked_sub(1).map_or(before, |index| text[index]);
                if text[at] != b'"' {
                    rows += u64::from(!is_inside);
                    if !is_inside && place - start >= PIECE_BYTES {
                        pieces.push(Piece {
                            range: start..place + 1,
                            bytes: place + 1 - start,
                            rows,
                            is_counted: true,
                        });
                        (start, rows) = (place + 1, 0);
                    }
                } else if is_inside {
                    (is_inside, closed_at) = (false, Some(place + 1));
                } else {
                    is_inside = previous == self.delimiter || previous == self.terminator || closed_at == Some(place);
                }
            }
            before = text.last().copied().unwrap_or(before);
            feed.consume(text.len());
        }
        let rows = rows + u64::from(before != self.terminator || is_inside);
        pieces.extend((rows > 0).then_some(Piece {
            range: start..feed.offset,
            bytes: feed.offset - start,
            rows,
            is_counted: true,
        }));
        Ok(pieces)
    }
}
