//! A permutation of numbers that keeps sign and digit count, and gives the same result in every numeric type.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, UInt64Type};

use crate::cipher::{NumeralReader, NumeralWriter, Point};
use crate::format::{Format, scramble};
use crate::policy::{Kernel, Masked, Scrambler, Setup};
use crate::text::{Overwrite, rewrite};
use crate::{Kind, MaskError, RuleError};

/// The maximum number of decimal digits that always fit in 128 bits.
const MAX_DIGITS: usize = 38;

const POWERS_OF_TEN: [u128; MAX_DIGITS + 1] = {
    let mut powers = [1; MAX_DIGITS + 1];
    let mut n = 1;
    while n <= MAX_DIGITS {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

/// Returns the band of `magnitude`: the range of magnitudes that it can be masked to. Bands end at powers of ten and at
/// the limits of the 8, 16, 24, 32 and 64-bit integers, so that the result fits every type that can hold the original.
#[inline(always)]
fn band(magnitude: u128, negative: bool) -> std::ops::Range<u128> {
    let (cuts, by_bits) = &BANDS[usize::from(negative)];
    let first = usize::from(by_bits[(128 - magnitude.leading_zeros()) as usize]);
    // Between two powers of two, there is at most one power of ten and one limit of a negative integer.
    let index = first + usize::from(cuts[first + 1] <= magnitude) + usize::from(cuts[first + 2] <= magnitude);
    cuts[index]..cuts[index + 1]
}

/// For each sign: the start of each band, and for each bit length the index of the band that holds its smallest value.
static BANDS: LazyLock<[(Vec<u128>, Vec<u8>); 2]> = LazyLock::new(|| {
    [false, true].map(|negative| {
        let limits = [8, 16, 24, 32, 64]
            .map(|bits| if negative { [(1 << (bits - 1)) + 1; 2] } else { [1 << (bits - 1), 1 << bits] });
        let mut cuts = [&[0, 1 << 127, u128::MAX - 1, u128::MAX][..], &POWERS_OF_TEN, limits.as_flattened()].concat();
        cuts.sort_unstable();
        cuts.dedup();
        let by_bits = (0..=128)
            .map(|bits| cuts.partition_point(|&cut| cut <= if bits == 0 { 0 } else { 1 << (bits - 1) }) as u8 - 1)
            .collect();
        (cuts, by_bits)
    })
});

/// The number `digits / 10^scale`, with no trailing zeros in its fraction.
#[derive(Clone, Copy)]
struct Number {
    negative: bool,
    digits: u128,
    scale: usize,
}

impl Number {
    fn new(unscaled: i128, mut scale: usize) -> Self {
        let mut digits = unscaled.unsigned_abs();
        while scale > 0 && digits.is_multiple_of(10) {
            (digits, scale) = (digits / 10, scale - 1);
        }
        Self { negative: unscaled < 0, digits, scale }
    }

    fn unscaled(self, scale: usize) -> i128 {
        let magnitude = self.digits.saturating_mul(POWERS_OF_TEN[scale - self.scale]) as i128;
        if self.negative { magnitude.wrapping_neg() } else { magnitude }
    }

    /// Returns the number's rank among those with the same band and scale, and the `digits` at which that band starts.
    #[inline(always)]
    fn rank(self) -> (Point, u128) {
        let tweak = (self.scale as u128 * 2 + u128::from(self.negative)) << 120;
        if self.scale == 0 {
            let band = band(self.digits, self.negative);
            return (Point { value: self.digits - band.start, size: band.end - band.start, tweak }, band.start);
        }
        let unit = POWERS_OF_TEN[self.scale];
        let band = band(self.digits / unit, self.negative);
        let offset = self.digits - band.start * unit;
        // Multiples of ten are left out: they have a shorter fraction.
        let size = (band.end - band.start) * (unit / 10 * 9);
        (Point { value: offset - offset / 10 - 1, size, tweak }, band.start * unit)
    }

    fn unrank(self, rank: u128, first: u128) -> Self {
        Self { digits: first + if self.scale == 0 { rank } else { rank + rank / 9 + 1 }, ..self }
    }

    /// Reads plain decimal text of up to [`MAX_DIGITS`] significant digits.
    fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = significant_digits(text)?;
        (whole.len() + fraction.len() <= MAX_DIGITS).then(|| Self {
            negative: text.starts_with('-'),
            digits: whole.bytes().chain(fraction.bytes()).fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0')),
            scale: fraction.len(),
        })
    }
}

/// Returns the digits before the point without leading zeros, and the digits after it without trailing zeros.
fn significant_digits(text: &str) -> Option<(&str, &str)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_number = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_number.then(|| (whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}

/// The format of numbers with more digits than [`Number`] holds. Leading and trailing zeros are not masked, so the
/// first digit of the integer part and the last digit of the fraction must never become zero.
struct LongNumber;

impl LongNumber {
    /// Returns the byte offset and the minimum value of each digit that is masked.
    fn places(value: &str, &(whole, fraction): &(usize, usize)) -> impl Iterator<Item = (usize, u8)> + use<> {
        let point = value.find('.').unwrap_or(value.len());
        let before = (point - whole..point).map(move |at| (at, b'0' + u8::from(at == point - whole)));
        before.chain((point + 1..=point + fraction).map(move |at| (at, b'0' + u8::from(at == point + fraction))))
    }
}

impl Format for LongNumber {
    type Parsed = (usize, usize);

    fn parse(&self, value: &str) -> Option<Self::Parsed> {
        let (whole, fraction) = significant_digits(value)?;
        (whole.len() + fraction.len() > MAX_DIGITS).then_some((whole.len(), fraction.len()))
    }

    fn rank(&self, value: &str, parsed: &Self::Parsed, numerals: &mut NumeralWriter) {
        for (at, min_digit) in Self::places(value, parsed) {
            numerals.put((value.as_bytes()[at] - min_digit).into(), (b'9' + 1 - min_digit).into());
        }
    }

    fn unrank(&self, value: &str, parsed: &Self::Parsed, numerals: &mut NumeralReader, masked: &mut [u8]) {
        for (at, min_digit) in Self::places(value, parsed) {
            masked[at] = min_digit + numerals.take((b'9' + 1 - min_digit).into()) as u8;
        }
    }
}

pub(crate) struct NumberPermutation {
    scrambler: Scrambler,
    /// Numbers that are left unchanged. No other number is masked to one of them.
    except: Vec<Number>,
}

impl NumberPermutation {
    /// Returns `None` if an item of `except` is not a number.
    pub fn new<'a>(scrambler: Scrambler, except: impl Iterator<Item = &'a str>) -> Option<Self> {
        Some(Self { scrambler, except: except.map(Number::parse).collect::<Option<_>>()? })
    }

    pub fn mask(&self, values: &ArrayRef) -> Result<ArrayRef, MaskError> {
        let Some(units) = to_units(values)? else {
            return exact_cast(&self.mask_text(exact_cast(values, &DataType::Utf8)?.as_string())?, values.data_type());
        };
        let scale = units.scale() as usize;
        let mut numbers: Vec<Number> = units.iter().map(|value| Number::new(value.unwrap_or(0), scale)).collect();
        self.permute(&mut numbers);
        from_units(numbers.iter().map(|number| number.unscaled(scale)).collect(), values)
    }

    /// NaN and the infinities have no digits, and are left unchanged.
    fn mask_text(&self, values: &StringArray) -> Result<ArrayRef, MaskError> {
        let mut long = Overwrite::new(values);
        scramble(&LongNumber, &self.scrambler, values, &mut long);
        let values = long.finish()?;
        let mut numbers: Vec<Number> = values.iter().flatten().filter_map(Number::parse).collect();
        self.permute(&mut numbers);
        let mut numbers = numbers.into_iter();
        rewrite(&values, |_, value, text| match Number::parse(value).and_then(|_| numbers.next()) {
            None => text.push_str(value),
            Some(Number { negative, digits, scale }) => {
                let unit = POWERS_OF_TEN[scale];
                let sign = if negative { "-" } else { "" };
                let _ = write!(text, "{sign}{}", digits / unit);
                if let Some((_, fraction)) = value.split_once('.') {
                    text.push('.');
                    if scale > 0 {
                        let _ = write!(text, "{:0scale$}", digits % unit);
                    }
                    text.push_str(&fraction[scale..]);
                }
            }
        })
    }

    fn permute(&self, numbers: &mut [Number]) {
        let is_excepted = |number: &Number| {
            self.except
                .iter()
                .any(|e| (e.digits, e.scale, e.negative) == (number.digits, number.scale, number.negative))
        };
        const CHUNK_ROWS: usize = 2048;
        if numbers.len() > CHUNK_ROWS {
            return numbers.chunks_mut(CHUNK_ROWS).for_each(|numbers| self.permute(numbers));
        }
        let mut pending: Vec<usize> = (0..numbers.len()).filter(|&row| !is_excepted(&numbers[row])).collect();
        while !pending.is_empty() {
            let (mut points, firsts): (Vec<Point>, Vec<u128>) = pending.iter().map(|&row| numbers[row].rank()).unzip();
            self.scrambler.points(&mut points);
            for ((&row, point), first) in pending.iter().zip(points).zip(firsts) {
                numbers[row] = numbers[row].unrank(point.value, first);
            }
            pending.retain(|&row| is_excepted(&numbers[row]));
        }
    }
}

/// Adapts a text kernel to whole numbers by casting them to text and back.
pub(crate) struct AsDigits(Box<dyn Kernel>);

impl AsDigits {
    /// Wraps `kernel` for a numeric column, and returns it unchanged for a text column.
    pub fn around(kernel: Box<dyn Kernel>, setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
        match setup.column_spec.data_type {
            _ if setup.column_spec.kind == Kind::Text => Ok(kernel),
            DataType::Decimal128(_, 1..) | DataType::Decimal256(_, 1..) => Err(RuleError::new(
                format!("`{}` masks only whole numbers", setup.rule.policy().name),
                "use `format_preserving`",
            )),
            _ => Ok(Box::new(Self(kernel))),
        }
    }
}

impl Kernel for AsDigits {
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let masked = self.0.mask(&exact_cast(values, &DataType::Utf8)?, row)?;
        Ok(Masked { values: exact_cast(&masked.values, values.data_type())?, ..masked })
    }

    fn one_to_one(&self) -> Option<bool> {
        self.0.one_to_one()
    }
}

/// Converts integers, and decimals of up to 38 digits, to unscaled 128-bit values. Returns `None` for other types.
pub(crate) fn to_units(values: &ArrayRef) -> Result<Option<Decimal128Array>, MaskError> {
    Ok(Some(match *values.data_type() {
        DataType::Decimal128(_, 0..) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            decimals.validate_decimal_precision(38).map_err(|_| MaskError::OutOfRange)?;
            decimals.clone()
        }
        DataType::UInt64 => {
            values.as_primitive::<UInt64Type>().unary(i128::from).with_data_type(DataType::Decimal128(38, 0))
        }
        ref integer if integer.is_integer() => {
            let integers = exact_cast(values, &DataType::Int64)?;
            integers.as_primitive::<Int64Type>().unary(i128::from).with_data_type(DataType::Decimal128(38, 0))
        }
        _ => return Ok(None),
    }))
}

/// The inverse of [`to_units`]. The result has the type and the NULLs of `like`, and every value must fit that type.
pub(crate) fn from_units(units: Vec<i128>, like: &ArrayRef) -> Result<ArrayRef, MaskError> {
    let units = Decimal128Array::new(units.into(), like.nulls().cloned());
    match like.data_type() {
        decimal @ DataType::Decimal128(..) => Ok(Arc::new(units.with_data_type(decimal.clone()))),
        DataType::UInt64 => Ok(Arc::new(units.unary::<_, UInt64Type>(|units| units as u64))),
        integer => exact_cast(&(Arc::new(units.unary::<_, Int64Type>(|units| units as i64)) as _), integer),
    }
}

/// Whether `text` consists of digits, with an optional minus sign and decimal point.
pub(crate) fn is_plain_number(text: &str) -> bool {
    significant_digits(text).is_some()
}

/// A cast that fails where Arrow's default cast returns NULL. Arrow's message would quote the value, so it is dropped.
pub(crate) fn exact_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, MaskError> {
    cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() }).map_err(|_| MaskError::OutOfRange)
}
