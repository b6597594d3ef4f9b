//! Masks pieces of values: gathers them into one column for each mask, and puts the results back in place.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};

use crate::text::{cut, rewrite};
use crate::{Mask, MaskError};

struct Piece<T> {
    row: usize,
    range: Range<usize>,
    /// `None` if the note has all that is to be written.
    mask: Option<usize>,
    note: T,
}

/// `T` is what the caller needs to remember of a piece.
pub(crate) struct Splicer<'a, T> {
    masks: &'a [Mask],
    pieces: Vec<Piece<T>>,
    columns: Vec<StringBuilder>,
}

impl<'a, T> Splicer<'a, T> {
    pub fn new(masks: &'a [Mask]) -> Self {
        Self { masks, pieces: Vec::new(), columns: masks.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect() }
    }

    /// Has the masked `text` replace a range of a row. Pieces come in order, and do not overlap.
    pub fn add(&mut self, row: usize, range: Range<usize>, mask: usize, text: &str, note: T) {
        self.columns[mask].append_value(text);
        self.pieces.push(Piece { row, range, mask: Some(mask), note });
    }

    /// Has a range of a row replaced from its note alone.
    pub fn add_unmasked(&mut self, row: usize, range: Range<usize>, note: T) {
        self.pieces.push(Piece { row, range, mask: None, note });
    }

    /// What each mask was given, as it was.
    pub fn into_columns(mut self) -> Vec<StringArray> {
        self.columns.iter_mut().map(StringBuilder::finish).collect()
    }

    /// `write` appends a masked piece, which is `None` if it has become NULL.
    pub fn finish(
        mut self,
        values: &StringArray,
        max_chars: Option<usize>,
        write: impl Fn(&T, Option<&str>, &mut String),
    ) -> Result<ArrayRef, MaskError> {
        let columns = self.columns.iter_mut().zip(self.masks);
        let masked: Vec<ArrayRef> = columns
            .map(|(column, mask)| mask.apply(&arrow::array::ArrayBuilder::finish(column), &[]))
            .collect::<Result<_, _>>()?;
        let mut masked: Vec<_> = masked.iter().map(|column| column.as_string::<i32>().iter()).collect();
        let mut pieces = self.pieces.iter().peekable();
        rewrite(values, |row, _, text| {
            let value = values.value(row);
            let start = text.len();
            let mut done = 0;
            while let Some(piece) = pieces.next_if(|piece| piece.row == row) {
                text.push_str(&value[done..piece.range.start]);
                write(&piece.note, piece.mask.and_then(|mask| masked[mask].next().flatten()), text);
                done = piece.range.end;
            }
            text.push_str(&value[done..]);
            cut(text, start, max_chars);
        })
    }
}

impl Splicer<'_, ()> {
    pub fn finish_plain(self, values: &StringArray, max_chars: Option<usize>) -> Result<ArrayRef, MaskError> {
        self.finish(values, max_chars, |(), masked, text| text.push_str(masked.unwrap_or_default()))
    }
}

/// The rows that are not NULL, and have more than padding.
pub(crate) fn filled_rows(values: &StringArray) -> impl Iterator<Item = (usize, &str)> {
    let rows = (0..values.len()).filter(|&row| values.is_valid(row));
    rows.map(|row| (row, values.value(row))).filter(|(_, value)| !crate::text::unpadded(value).is_empty())
}
