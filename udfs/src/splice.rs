//! Masks substrings of values. It collects them into one column per mask, and splices the results back in.

use std::ops::Range;

use arrow::array::{Array, ArrayBuilder, ArrayRef, AsArray, StringArray, StringBuilder};

use crate::text::{rewrite, truncate_chars};
use crate::{Mask, MaskError};

struct Piece<T> {
    row: usize,
    range: Range<usize>,
    /// The index of the mask, or `None` if the replacement comes from `note` alone.
    mask: Option<usize>,
    note: T,
}

/// `T` is a note that the caller attaches to each piece, and gets back when the piece is written.
pub(crate) struct Splicer<'a, T> {
    masks: &'a [Mask],
    pieces: Vec<Piece<T>>,
    columns: Vec<StringBuilder>,
    /// For each mask that reads another value, that value for each of its pieces.
    inputs: Vec<StringBuilder>,
}

impl<'a, T> Splicer<'a, T> {
    pub fn new(masks: &'a [Mask]) -> Self {
        let builders = || masks.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        Self { masks, pieces: Vec::new(), columns: builders(), inputs: builders() }
    }

    /// Queues a range of a row to be replaced by the masked `text`. Pieces must be added in order, and not overlap.
    pub fn add(&mut self, row: usize, range: Range<usize>, mask: usize, text: &str, note: T) {
        self.columns[mask].append_value(text);
        self.pieces.push(Piece { row, range, mask: Some(mask), note });
    }

    /// Gives a mask the other value that it reads. Call it for all of the mask's pieces, or for none.
    pub fn add_input(&mut self, mask: usize, input: Option<&str>) {
        self.inputs[mask].append_option(input);
    }

    /// Queues a range of a row to be replaced using only its note.
    pub fn add_unmasked(&mut self, row: usize, range: Range<usize>, note: T) {
        self.pieces.push(Piece { row, range, mask: None, note });
    }

    /// Returns the unmasked pieces that were collected for each mask.
    pub fn into_columns(mut self) -> Vec<StringArray> {
        self.columns.iter_mut().map(StringBuilder::finish).collect()
    }

    /// Applies the masks and builds the column. `write` appends a masked piece, which is `None` if it became NULL.
    pub fn finish(
        mut self,
        values: &StringArray,
        max_chars: Option<usize>,
        write: impl Fn(&T, Option<&str>, &mut String),
    ) -> Result<ArrayRef, MaskError> {
        let apply = |((column, input), mask): ((&mut StringBuilder, &mut StringBuilder), &Mask)| {
            let row = Vec::from_iter((!input.is_empty()).then(|| ArrayBuilder::finish(input)));
            mask.apply(&ArrayBuilder::finish(column), &row)
        };
        let columns = self.columns.iter_mut().zip(&mut self.inputs).zip(self.masks);
        let masked: Vec<ArrayRef> = columns.map(apply).collect::<Result<_, _>>()?;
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
            truncate_chars(text, start, max_chars);
        })
    }
}

impl Splicer<'_, ()> {
    pub fn finish_without_notes(self, values: &StringArray, max_chars: Option<usize>) -> Result<ArrayRef, MaskError> {
        self.finish(values, max_chars, |(), masked, text| text.push_str(masked.unwrap_or_default()))
    }
}

/// Returns the rows that are not NULL, empty or only padding.
pub(crate) fn filled_rows(values: &StringArray) -> impl Iterator<Item = (usize, &str)> {
    let rows = (0..values.len()).filter(|&row| values.is_valid(row));
    rows.map(|row| (row, values.value(row))).filter(|(_, value)| !crate::text::unpadded(value).is_empty())
}
