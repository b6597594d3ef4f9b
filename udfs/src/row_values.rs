//! Finds the values of a row's masked columns in the free text of the same row.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, StringArray};

use crate::MaskError;
use crate::text::{exact_text, fold_single_char, start_in};
use crate::written_date::{DateOrder, WrittenDate};

/// A shorter value would match unrelated words.
const MIN_CHARS: usize = 3;
/// A longer value is itself free text, and is not searched for.
const MAX_BYTES: usize = 200;

/// The original and the masked values of each masked column, as text.
pub struct RowValues(Vec<[StringArray; 2]>);

/// Converts to lower case without changing the byte offset of any character.
fn lowered(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().map(|c| fold_single_char(c).filter(|folded| folded.len_utf8() == c.len_utf8()).unwrap_or(c)).collect()
}

fn starts_word(text: &str, at: usize) -> bool {
    !text[..at].ends_with(char::is_alphanumeric)
}

impl RowValues {
    pub fn new(row: &[ArrayRef]) -> Result<Self, MaskError> {
        let pairs = row.as_chunks().0.iter().map(|[before, after]| Ok([exact_text(before)?, exact_text(after)?]));
        pairs.collect::<Result<_, _>>().map(Self)
    }

    /// Calls `found` with each range of `text` that repeats a value of the row, and with its replacement.
    pub fn find_in_text(&self, row: usize, text: &str, mut found: impl FnMut(Range<usize>, String)) {
        let haystack = if self.0.is_empty() { String::new() } else { lowered(text) };
        for [before, after] in self.0.iter().filter(|[before, _]| before.is_valid(row)) {
            let real = before.value(row).trim();
            let masked = if after.is_valid(row) { after.value(row).trim() } else { "" };
            if real == masked || real.len() > MAX_BYTES {
                continue;
            }
            let day = |value| {
                WrittenDate::parse(value, DateOrder::DayFirst).filter(WrittenDate::is_complete).map(|date| date.day)
            };
            if let Some(real_day) = day(real) {
                find_date(text, real_day, day(masked), &mut found);
            }
            let mut find = |real: &str, masked: &str| {
                if real.chars().count() < MIN_CHARS {
                    return;
                }
                let needle = lowered(real);
                for (at, _) in haystack.match_indices(&needle) {
                    let end = at + needle.len();
                    if starts_word(text, at) && !text[end..].starts_with(char::is_alphanumeric) {
                        found(at..end, masked.into());
                    }
                }
            };
            find(real, masked);
            // Each word of a name can also appear alone.
            let is_name =
                |word: &str| word.starts_with(char::is_uppercase) && !word.contains(|c: char| c.is_ascii_digit());
            if real.contains(' ') && real.split(' ').count() <= 4 && real.split(' ').all(is_name) {
                let mut masked_words =
                    masked.split(' ').rev().chain(std::iter::repeat(masked.split(' ').next().unwrap_or_default()));
                real.split(' ')
                    .rev()
                    .for_each(|word| find(word.trim_end_matches(','), masked_words.next().unwrap_or_default()));
            }
        }
    }
}

/// Finds the date `day` in `text`, in any date format.
fn find_date(text: &str, day: i64, masked_day: Option<i64>, found: &mut impl FnMut(Range<usize>, String)) {
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| (1..=10).contains(&word.len())) {
        let start = start_in(text, word);
        let rest = &text[start..text.floor_char_boundary(start + 24)];
        let read = |order| WrittenDate::starting(rest, order).or_else(|| WrittenDate::parse(word, order));
        let mut dates = [DateOrder::DayFirst, DateOrder::MonthFirst].into_iter().filter_map(read);
        if let Some(date) = dates.find(|date| date.is_complete() && date.day == day) {
            let mut moved = String::new();
            masked_day.inspect(|masked| date.write_moved(&rest[..date.end()], masked - day, &mut moved));
            found(start..start + date.end(), moved);
        }
    }
}
