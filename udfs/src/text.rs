//! Text helpers, including the two ways to build a masked column: overwrite a copy, or write each value from scratch.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use arrow::util::display::ArrayFormatter;

use crate::{ColumnSpec, Kind, MaskError};

/// A copy of a column's bytes, for masks that keep each value's length. It reuses the source's offsets.
pub struct Overwrite<'a> {
    source: &'a StringArray,
    start: usize,
    bytes: Vec<u8>,
}

impl<'a> Overwrite<'a> {
    pub fn new(source: &'a StringArray) -> Self {
        let offsets = source.value_offsets();
        let start = offsets[0] as usize;
        let end = offsets[source.len()] as usize;
        let mut copy = Self { source, start, bytes: source.value_data()[start..end].to_vec() };
        // Arrow allows bytes to remain under a NULL. No mask would process them, so blank them out.
        if source.null_count() > 0 {
            (0..source.len()).filter(|&row| source.is_null(row)).for_each(|row| copy.value_mut(row).fill(b' '));
        }
        copy
    }

    #[inline]
    pub fn value_mut(&mut self, row: usize) -> &mut [u8] {
        let offsets = self.source.value_offsets();
        &mut self.bytes[offsets[row] as usize - self.start..offsets[row + 1] as usize - self.start]
    }

    pub fn finish(self) -> Result<StringArray, MaskError> {
        let offsets = match self.start as i32 {
            0 => self.source.offsets().clone(),
            start => OffsetBuffer::new(self.source.value_offsets().iter().map(|offset| offset - start).collect()),
        };
        Ok(StringArray::try_new(offsets, self.bytes.into(), self.source.nulls().cloned())?)
    }
}

/// Builds a column by calling `write` to append the new text of each row. NULLs, empty values and values that are only
/// padding are copied unchanged. `write` receives the other values without their padding.
pub fn rewrite(source: &StringArray, mut write: impl FnMut(usize, &str, &mut String)) -> Result<ArrayRef, MaskError> {
    let offsets = source.value_offsets();
    let mut text = String::with_capacity((offsets[source.len()] - offsets[0]) as usize + 8 * source.len());
    let mut ends = Vec::with_capacity(source.len() + 1);
    ends.push(0);
    for (row, value) in source.iter().enumerate() {
        let value = value.unwrap_or_default();
        match unpadded(value) {
            "" => text.push_str(value),
            value => write(row, value, &mut text),
        }
        ends.push(i32::try_from(text.len()).map_err(|_| MaskError::TooLong)?);
    }
    let nulls = source.nulls().cloned();
    Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(ends.into()), text.into_bytes().into(), nulls)?))
}

/// Decodes bytes that may not be valid UTF-8. Each invalid byte maps to a different private-use character, so that
/// distinct values stay distinct.
pub fn decode(values: &BinaryArray) -> ArrayRef {
    let escape_byte = |&byte: &u8| char::from_u32(0xe000 + u32::from(byte));
    let text = |bytes: &[u8]| -> String {
        bytes
            .utf8_chunks()
            .flat_map(|part| part.valid().chars().chain(part.invalid().iter().filter_map(escape_byte)))
            .collect()
    };
    Arc::new(values.iter().map(|bytes| bytes.map(text)).collect::<StringArray>())
}

/// Flattens a column of lists, at any depth, into its elements. Any other column is returned unchanged.
pub fn elements(values: &ArrayRef) -> ArrayRef {
    let Some(lists) = values.as_list_opt::<i32>() else { return values.clone() };
    let first = lists.offsets()[0] as usize;
    let last = lists.offsets()[lists.len()] as usize;
    elements(&lists.values().slice(first, last - first))
}

/// Strips the trailing spaces that pad a `char(n)` value.
#[inline]
pub fn unpadded(value: &str) -> &str {
    &value[..value.len() - value.bytes().rev().take_while(|&byte| byte == b' ').count()]
}

/// Returns every row without its padding. The result for a NULL row is unspecified.
pub fn unpadded_rows(values: &StringArray) -> impl Iterator<Item = &str> + Clone {
    (0..values.len()).map(|row| unpadded(values.value(row)))
}

/// Truncates the part of `text` from byte `start` onward to `max_chars` characters, if there is a limit.
pub fn truncate_chars(text: &mut String, start: usize, max_chars: Option<usize>) {
    let over = max_chars.filter(|&max| text.len() - start > max).and_then(|max| text[start..].char_indices().nth(max));
    if let Some((end, _)) = over {
        text.truncate(start + end);
    }
}

/// Folds case through upper case, so that ς matches σ and ß matches ss.
fn fold(character: char) -> impl Iterator<Item = char> {
    character.to_uppercase().flat_map(char::to_lowercase)
}

/// Returns the case-folded character, or `None` if it folds to several. The standard library searches two long tables
/// for each character, so the results are cached in blocks of code points.
#[inline]
pub fn fold_single_char(character: char) -> Option<char> {
    static BLOCKS: [OnceLock<Box<[Option<char>; 128]>>; 1024] = [const { OnceLock::new() }; 1024];
    let block = character as usize / 128;
    let offset = character as usize % 128;
    let fold_at = |offset: usize| {
        let mut folded = fold(char::from_u32((block * 128 + offset) as u32)?);
        folded.next().filter(|_| folded.next().is_none())
    };
    BLOCKS.get(block)?.get_or_init(|| Box::new(std::array::from_fn(fold_at)))[offset]
}

/// Writes into `folded` a form that is the same for values that differ only in case.
#[inline]
pub fn fold_case<'a>(value: &str, folded: &'a mut String) -> &'a str {
    folded.clear();
    if value.is_ascii() {
        folded.push_str(value);
        folded.make_ascii_lowercase();
    } else {
        for character in value.chars() {
            match fold_single_char(character) {
                Some(single) => folded.push(single),
                None => folded.extend(fold(character)),
            }
        }
    }
    folded
}

/// Returns the letters and digits of `text`, in lower case and without western European accents.
pub fn plain_letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(fold).map(|letter| match letter {
        'à'..='å' => 'a',
        'ç' => 'c',
        'è'..='ë' => 'e',
        'ì'..='ï' => 'i',
        'ñ' => 'n',
        'ò'..='ö' | 'ø' => 'o',
        'ù'..='ü' => 'u',
        other => other,
    })
}

/// Decodes URL, HTML and JSON escapes, which would otherwise hide values from a search.
pub fn unescaped(text: &str) -> Cow<'_, str> {
    if memchr::memchr3(b'%', b'\\', b'&', text.as_bytes()).is_none() {
        return text.into();
    }
    // A URL inside a URL's parameter is encoded twice.
    let text = text.replace("%25", "%");
    let decoded = percent_encoding::percent_decode_str(&text).decode_utf8_lossy();
    let entity = |name: &str| quick_xml::escape::resolve_predefined_entity(name).or(Some(" "));
    let decoded = quick_xml::escape::unescape_with(&decoded, entity).unwrap_or(Cow::Borrowed(&decoded));
    let mut parts = decoded.split('\\');
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let code = part.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
        match code.and_then(char::from_u32) {
            Some(character) => result.extend([character].into_iter().chain(part[5..].chars())),
            None if part.starts_with(['n', 'r', 't']) => result.extend([" ", &part[1..]]),
            None => result.extend(["\\", part]),
        }
    }
    result.into()
}

/// Whether a short, space-separated list contains `word`, ignoring case.
pub fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Returns the byte offset of `part`, which must be a slice of `text`.
pub fn start_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// Converts a column to canonical text, which is the same for a value in every type that can hold it.
pub fn exact_text(values: &ArrayRef) -> Result<StringArray, MaskError> {
    match values.data_type() {
        DataType::Utf8 => return Ok(values.as_string().clone()),
        DataType::Dictionary(_, entries) if **entries == DataType::Utf8 => {
            return Ok(arrow::compute::cast(values, entries)?.as_string().clone());
        }
        _ => {}
    }
    let formatter = ArrayFormatter::try_new(values, &Default::default())?;
    let is_decimal = ColumnSpec::of(values.data_type()).kind == Kind::Decimal;
    let nulls = values.logical_nulls();
    let mut column = StringBuilder::new();
    let mut text = String::new();
    for row in 0..values.len() {
        text.clear();
        if formatter.value(row).write(&mut text).is_err() {
            // The date is infinite, or outside the range that can be formatted.
            text.replace_range(.., "out of range");
        }
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        column.append_option(is_valid.then(|| if is_decimal { without_trailing_zeros(&text) } else { &text }));
    }
    Ok(column.finish())
}

/// Converts a column's values, or the elements of its lists, to searchable text. Bytes are decoded as UTF-8.
pub fn searchable_text(values: &ArrayRef) -> Result<StringArray, MaskError> {
    let values = elements(values);
    match values.data_type() {
        DataType::Binary => Ok(StringArray::try_from_binary(values.as_binary().clone())
            .unwrap_or_else(|_| decode(values.as_binary()).as_string().clone())),
        _ => exact_text(&values),
    }
}

/// Strips trailing zeros from a fraction: `1.50` becomes `1.5`, and `2.00` becomes `2`.
pub fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_folds_as_the_standard_library_has_it() {
        for character in '\0'..=char::MAX {
            let text = format!("é{character}");
            assert_eq!(fold_case(&text, &mut String::new()), text.chars().flat_map(fold).collect::<String>());
        }
    }
}
