//! Brings the values of two systems into one form.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float64Type, Int32Type};
use veilflow_connectors::{Result, Type, exact_cast, texts};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// New in each process, so that no two values have the same hash run after run.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// The form in which the two sides of a column are compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Common {
    /// Both have the same type of fixed width.
    Bits,
    Float,
    Text,
    Unpadded,
    /// Text without zeros at the end of a fraction.
    Number,
    Json,
    /// Text without UTC's offset and without midnight, which a system may have no way to leave out or to say.
    Moment,
    /// A flag, which some systems keep as a number.
    Flag,
    /// The sign and the digits of an amount, which its database spells in its own way.
    Money,
}

impl Common {
    /// `None` if the target respells the values in a way that is not known here.
    pub fn of(source: &Type, target: &Type, is_masked: bool) -> Option<Self> {
        let either = |test: fn(&Type) -> bool| test(source) || test(target);
        Some(match (source, target) {
            _ if source == target && source.arrow().is_primitive() => Self::Bits,
            _ if source == target && !is_masked => Self::Text,
            (Type::Duration { .. }, Type::Other) => return None,
            // Only the source has values that the type cannot hold, so only its values come in its own spelling.
            (Type::Other, Type::List { .. } | Type::Struct { .. } | Type::Timestamp { .. }) => return None,
            (Type::Float { .. }, Type::Float { .. }) => Self::Float,
            (Type::Date | Type::Timestamp { .. }, Type::Date | Type::Timestamp { .. }) => Self::Moment,
            _ if either(|ty| *ty == Type::Boolean) => Self::Flag,
            _ if either(|ty| matches!(ty, Type::Decimal { .. } | Type::Numeric)) => Self::Number,
            _ if either(|ty| matches!(ty, Type::Text { padded: true, .. })) => Self::Unpadded,
            _ if either(|ty| *ty == Type::Json) => Self::Json,
            _ => Self::Text,
        })
    }

    /// The form that tells apart all values that differ, be it by a digit or by a space.
    pub fn exact(one: &Type, other: &Type) -> Self {
        let either = |test: fn(&Type) -> bool| test(one) || test(other);
        match (one, other) {
            (Type::Float { .. }, Type::Float { .. }) => Self::Float,
            _ if one == other && one.arrow().is_primitive() => Self::Bits,
            _ if one == other && *one != Type::Numeric => Self::Text,
            _ if either(|ty| matches!(ty, Type::Date | Type::Timestamp { .. })) => Self::Moment,
            _ if either(|ty| *ty == Type::Boolean) => Self::Flag,
            _ if either(|ty| matches!(ty, Type::Decimal { .. } | Type::Numeric | Type::Float { .. })) => Self::Number,
            _ => Self::Text,
        }
    }

    /// Texts that are equal where the values are, once they are in their [`Self::form`].
    pub fn texts(self, values: &ArrayRef, ty: &Type) -> Result<StringArray> {
        let Type::Float { bits } = *ty else { return texts(values, ty) };
        let text = |float: f64| match self {
            // Beside a decimal, a float stands for its shortest text.
            Self::Number if bits == 32 => (float as f32 + 0.0).to_string(),
            _ => (float + 0.0).to_string(),
        };
        Ok(exact_cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .map(|float| float.map(text))
            .collect())
    }

    pub fn form(self, text: &str) -> Cow<'_, str> {
        match (self, text) {
            (Self::Moment, _) => text.trim_end_matches("+00:00").trim_end_matches(" 00:00:00").into(),
            (Self::Flag, "true") => "1".into(),
            (Self::Flag, "false") => "0".into(),
            (Self::Money, _) => {
                let digits: String =
                    text.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').collect();
                if text.contains('-') && !digits.is_empty() { format!("-{digits}") } else { digits }.into()
            }
            (Self::Unpadded, _) => text.trim_end_matches(' ').into(),
            (Self::Number, _) if text.contains('.') && !text.contains(['e', 'E']) => {
                text.trim_end_matches('0').trim_end_matches('.').into()
            }
            _ => text.into(),
        }
    }

    pub fn hashes(self, values: &ArrayRef, ty: &Type) -> Result<Vec<u64>> {
        let seed = *SEED;
        let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, seed);
        if let Some(words) =
            values.as_dictionary_opt::<Int32Type>().filter(|dictionary| dictionary.values().len() < dictionary.len())
        {
            let hashes = self.hashes(words.values(), ty)?;
            let keys = words.keys().values();
            return Ok(by_row(words.keys(), |row| hashes[keys[row] as usize]));
        }
        if self == Self::Float {
            let values = exact_cast(values, &DataType::Float64)?;
            let floats = values.as_primitive::<Float64Type>().values();
            // SQLite keeps neither the bits of a NaN nor the sign of a zero.
            let plain = |float: f64| if float.is_nan() { f64::NAN } else { float + 0.0 };
            return Ok(by_row(&values, |row| hash(&plain(floats[row]).to_le_bytes())));
        } else if self == Self::Bits {
            let values = exact_cast(values, &ty.arrow())?;
            let data = values.to_data();
            let width = values.data_type().primitive_width().unwrap_or(1);
            let bytes = &data.buffers()[0][data.offset() * width..];
            return Ok(by_row(&values, |row| hash(&bytes[row * width..][..width])));
        }
        let texts = if self == Self::Number { self.texts(values, ty) } else { texts(values, ty) }?;
        let of_text = |text: &str| match self {
            Self::Json if let Some(json_hash) = crate::json_hash::hash(text, seed) => json_hash,
            _ => hash(self.form(text).as_bytes()),
        };
        Ok(by_row(&texts, |row| of_text(texts.value(row))))
    }
}

/// All NULLs have one hash.
fn by_row(values: &dyn Array, hash: impl Fn(usize) -> u64) -> Vec<u64> {
    let Some(nulls) = values.nulls() else { return (0..values.len()).map(hash).collect() };
    let mut hashes = vec![*SEED; values.len()];
    nulls.valid_indices().for_each(|row| hashes[row] = hash(row));
    hashes
}

/// Adds a column's hashes to those of its rows. They are random already, so a light mix keeps rows apart.
pub fn mix(rows: &mut [u64], cells: &[u64]) {
    for (row, cell) in rows.iter_mut().zip(cells) {
        let product = (row.rotate_left(23) ^ cell).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *row = product ^ product >> 29;
    }
}
