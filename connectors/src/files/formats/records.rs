//! Splits delimited text into rows and fields. Unlike the usual parsers, it tells `""` from an empty field, and
//! refuses a quote that is left open.

use super::feed::{Feed, PIECE_BYTES};
use crate::Result;
use crate::files::data_file::Piece;

#[derive(Clone, Copy)]
pub struct Marks {
    pub delimiter: u8,
    /// A line feed, or in a file that has none a carriage return.
    pub terminator: u8,
}

#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    end: usize,
    pub is_quoted: bool,
    has_quotes: bool,
}

impl Field {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// `row` is the text that it was found in.
    #[inline]
    pub fn text<'a>(self, row: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut rest = &row[self.start..self.end];
        if !self.has_quotes {
            return rest;
        }
        scratch.clear();
        while let Some(at) = memchr::memchr(b'"', rest) {
            scratch.extend_from_slice(&rest[..=at]);
            rest = &rest[at + 2..];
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
                Ok(length) => return Ok(Some(length).filter(|own| *own > 0)),
                Err(Stop::Short) => feed.refill()?,
                Err(Stop::Unclosed(at)) => {
                    let help = "close it, and write a quote inside a field as two";
                    return Err(feed.fault(at, "has a quote that is not closed at the end of its field", help));
                }
            }
        }
    }

    #[inline]
    fn split(self, text: &[u8], is_all: bool, fields: &mut Vec<Field>) -> Result<usize, Stop> {
        fields.clear();
        let mut start = 0;
        loop {
            let quoted = if text.get(start) == Some(&b'"') { Some(closing(text, start, is_all)?) } else { None };
            let from = quoted.map_or(start, |own| own.end + 1);
            let end = match memchr::memchr2(self.delimiter, self.terminator, &text[from..]) {
                Some(at) => from + at,
                None if is_all => text.len(),
                None => return Err(Stop::Short),
            };
            let (is_last, mut bare) =
                (text.get(end) != Some(&self.delimiter), Field { start, end, is_quoted: false, has_quotes: false });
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

    /// Cuts all that is left of a feed between rows. Only quotes can hide the end of one.
    pub fn pieces(self, mut feed: Feed) -> Result<Vec<Piece>> {
        let (mut pieces, mut start, mut rows) = (Vec::new(), feed.offset, 0);
        let (mut is_inside, mut closed_at, mut before) = (false, None, self.terminator);
        while !feed.is_done {
            feed.refill()?;
            let text = feed.rest();
            for at in memchr::memchr2_iter(b'"', self.terminator, text) {
                let (place, previous) = (feed.offset + at as u64, at.checked_sub(1).map_or(before, |own| text[own]));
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

/// The field that the quote at `opening` starts.
fn closing(text: &[u8], opening: usize, is_all: bool) -> Result<Field, Stop> {
    let (start, mut from) = (opening + 1, opening + 1);
    loop {
        let end = from
            + memchr::memchr(b'"', &text[from..]).ok_or(if is_all { Stop::Unclosed(opening) } else { Stop::Short })?;
        if text.get(end + 1) != Some(&b'"') {
            return Ok(Field { start, end, is_quoted: true, has_quotes: from > start });
        }
        from = end + 2;
    }
}
