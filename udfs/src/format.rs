//! The kernel of every one-to-one text policy: rank the value, permute the rank, unrank in place.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};

use crate::cipher::{NumeralReader, NumeralWriter, Numerals, with_widest_simd};
use crate::policy::{Kernel, Masked, Scrambler, Setup};
use crate::text::{Overwrite, rewrite, unpadded};
use crate::{MaskError, RuleError, alphabet};

/// The number of values ranked at a time, chosen so that the three passes over them stay in cache.
const CHUNK_ROWS: usize = 2048;
const MAX_WALK_STEPS: usize = 4096;

/// A set of valid values, with a way to enumerate the values that have the same shape.
pub(crate) trait Format: Send + Sync + 'static {
    /// The information that `parse` extracts from a value.
    type Parsed;

    /// Returns `None` for an invalid value. A valid value must still be valid after masking.
    fn parse(&self, value: &str) -> Option<Self::Parsed>;

    fn fits(&self, value: &str) -> bool {
        self.parse(value).is_some()
    }

    /// Derives the tweak from the parts that are kept, so that values that differ only there are masked differently.
    fn tweak(&self, _value: &str, _parsed: &Self::Parsed) -> u64 {
        0
    }

    fn rank(&self, value: &str, parsed: &Self::Parsed, numerals: &mut NumeralWriter);

    /// `masked` starts as a copy of `value`.
    fn unrank(&self, value: &str, parsed: &Self::Parsed, numerals: &mut NumeralReader, masked: &mut [u8]);
}

/// A format that replaces the letters and digits in one span of the value.
pub(crate) trait Span: Send + Sync + 'static {
    fn span(&self, value: &str) -> Option<Range<usize>>;

    fn tweak(&self, _value: &str, _span: &Range<usize>) -> u64 {
        0
    }
}

impl<S: Span> Format for S {
    type Parsed = Range<usize>;

    #[inline(always)]
    fn parse(&self, value: &str) -> Option<Range<usize>> {
        self.span(value)
    }

    #[inline(always)]
    fn tweak(&self, value: &str, span: &Range<usize>) -> u64 {
        Span::tweak(self, value, span)
    }

    #[inline(always)]
    fn rank(&self, value: &str, span: &Range<usize>, numerals: &mut NumeralWriter) {
        alphabet::rank(&value[span.clone()], numerals);
    }

    #[inline(always)]
    fn unrank(&self, value: &str, span: &Range<usize>, numerals: &mut NumeralReader, masked: &mut [u8]) {
        alphabet::unrank(&value[span.clone()], numerals, &mut masked[span.clone()]);
    }
}

/// A format that accepts any value and masks all of it.
pub(crate) struct AnyText;

impl Span for AnyText {
    fn span(&self, value: &str) -> Option<Range<usize>> {
        Some(0..value.len())
    }
}

pub(crate) struct FormatKernel<F> {
    format: F,
    scrambler: Scrambler,
}

impl<F: Format> FormatKernel<F> {
    pub fn new(format: F, setup: &Setup) -> Result<Self, RuleError> {
        Ok(Self { format, scrambler: setup.scrambler(setup.rule.policy().name)? })
    }

    pub fn boxed(format: F, setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
        Ok(Box::new(Self::new(format, setup)?))
    }

    /// Returns the masked column, and the rows whose values were invalid.
    pub fn mask_text(&self, values: &StringArray) -> Result<(StringArray, Vec<u32>), MaskError> {
        let mut masked = Overwrite::new(values);
        let invalid = scramble(&self.format, &self.scrambler, values, &mut masked);
        mask_invalid(&self.scrambler, values, &invalid, |value| self.format.fits(value), &mut masked)?;
        Ok((masked.finish()?, invalid))
    }
}

impl<F: Format> Kernel for FormatKernel<F> {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let (masked, invalid) = self.mask_text(values.as_string())?;
        Ok(Masked { values: Arc::new(masked), invalid })
    }
}

/// Masks `rows` by character class. Each result must still be invalid, or it could collide with a masked valid value.
pub(crate) fn mask_invalid(
    scrambler: &Scrambler,
    values: &StringArray,
    rows: &[u32],
    fits: impl Fn(&str) -> bool,
    masked: &mut Overwrite,
) -> Result<(), MaskError> {
    let step = |values: &StringArray| {
        let mut masked = Overwrite::new(values);
        scramble(&AnyText, scrambler, values, &mut masked);
        masked.finish()
    };
    walk(values, rows, step, |value| !fits(value), masked)
}

/// Cycle walking: applies `step` to each of `rows` until `accept` returns true. The original values must be acceptable,
/// so that each cycle ends. If almost no value of a shape is acceptable, the walk stops after [`MAX_WALK_STEPS`] and
/// fills the value with `*`.
pub(crate) fn walk(
    values: &StringArray,
    rows: &[u32],
    step: impl Fn(&StringArray) -> Result<StringArray, MaskError>,
    mut accept: impl FnMut(&str) -> bool,
    masked: &mut Overwrite,
) -> Result<(), MaskError> {
    let mut pending = rows.to_vec();
    let mut values = StringArray::from_iter_values(rows.iter().map(|&row| values.value(row as usize)));
    for _ in 0..MAX_WALK_STEPS {
        if pending.is_empty() {
            break;
        }
        let stepped = step(&values)?;
        let mut rejected = Vec::new();
        for (row, value) in std::mem::take(&mut pending).into_iter().zip(stepped.iter().flatten()) {
            if accept(value) {
                masked.value_mut(row as usize).copy_from_slice(value.as_bytes());
            } else {
                pending.push(row);
                rejected.push(value);
            }
        }
        values = StringArray::from(rejected);
    }
    pending.into_iter().for_each(|row| masked.value_mut(row as usize).fill(b'*'));
    Ok(())
}

/// Builds the output of a kernel that writes valid values from scratch. Rows for which `parsed` is `None` are invalid,
/// and are masked by character class. `write` appends the text of every other row.
pub(crate) fn rewrite_valid<T>(
    scrambler: &Scrambler,
    values: &StringArray,
    parsed: &[Option<T>],
    fits: impl Fn(&str) -> bool,
    mut write: impl FnMut(&T, &mut String),
) -> Result<Masked, MaskError> {
    let invalid = invalid_rows(values, parsed);
    let mut scrambled = Overwrite::new(values);
    mask_invalid(scrambler, values, &invalid, fits, &mut scrambled)?;
    let values = rewrite(&scrambled.finish()?, |row, fallback, text| match &parsed[row] {
        Some(value) => write(value, text),
        None => text.push_str(fallback),
    })?;
    Ok(Masked { values, invalid })
}

/// Returns the rows that failed to parse, except those that are NULL or empty.
pub(crate) fn invalid_rows<T>(values: &StringArray, parsed: &[Option<T>]) -> Vec<u32> {
    let is_invalid =
        |&row: &usize| parsed[row].is_none() && values.is_valid(row) && !unpadded(values.value(row)).is_empty();
    (0..values.len()).filter(is_invalid).map(|row| row as u32).collect()
}

/// Masks the valid values, and returns the rows of the invalid ones.
pub(crate) fn scramble<F: Format>(
    format: &F,
    scrambler: &Scrambler,
    values: &StringArray,
    masked: &mut Overwrite,
) -> Vec<u32> {
    let mut invalid = Vec::new();
    let mut valid = Vec::with_capacity(values.len().min(CHUNK_ROWS));
    for start in (0..values.len()).step_by(CHUNK_ROWS) {
        let mut numerals = Numerals::with_capacity(valid.capacity());
        with_widest_simd(
            #[inline(always)]
            || {
                for row in (start..values.len().min(start + CHUNK_ROWS)).filter(|&row| values.is_valid(row)) {
                    let value = values.value(row);
                    match format.parse(value) {
                        Some(parsed) => {
                            numerals.push(
                                format.tweak(value, &parsed),
                                #[inline(always)]
                                |writer| format.rank(value, &parsed, writer),
                            );
                            valid.push((row, parsed));
                        }
                        None if unpadded(value).is_empty() => {}
                        None => invalid.push(row as u32),
                    }
                }
            },
        );
        scrambler.numerals(&mut numerals);
        with_widest_simd(
            #[inline(always)]
            || {
                for ((row, parsed), mut reader) in valid.iter().zip(numerals.readers()) {
                    format.unrank(values.value(*row), parsed, &mut reader, masked.value_mut(*row));
                }
            },
        );
        valid.clear();
    }
    invalid
}
