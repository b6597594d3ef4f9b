//! Converts values to a canonical form, so that values from different systems can be compared.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float64Type, Int32Type};
use veilflow_connectors::{Result, Type, exact_cast, texts};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The seed is random in each process, so that a hash collision does not recur in the next run.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// The form in which the two sides of a column are compared.
#[derive(Clone, Copy, PartialEq)]
pub enum CanonicalForm {
    /// Both sides have the same fixed-width type.
    Bits,
    Float,
    Text,
    Unpadded,
    /// Text without trailing zeros in the fraction.
    Number,
    Json,
    /// Text without a UTC offset or a time of midnight, which some systems cannot omit and others cannot store.
    DateTime,
    /// A boolean, which some systems store as a number.
    Boolean,
    /// Only the sign and the digits of an amount, because each database formats money differently.
    Money,
}

impl CanonicalForm {
    /// Chooses the form for verifying a copy. Returns `None` if the target reformats the values in an unknown way.
    pub fn of(source: &Type, target: &Type, is_masked: bool) -> Option<Self> {
        let either = |test: fn(&Type) -> bool| test(source) || test(target);
        Some(match (source, target) {
            _ if source == target && source.arrow().is_primitive() => Self::Bits,
            _ if source == target && !is_masked => Self::Text,
            (Type::Duration { .. }, Type::Other) => return None,
            // The source column is read as text because some values do not fit the type. Its text is therefore in the
            // source's format, while the target's is in the neutral format.
            (Type::Other, Type::List { .. } | Type::Struct { .. } | Type::Timestamp { .. }) => return None,
            (Type::Float { .. }, Type::Float { .. }) => Self::Float,
            (Type::Date | Type::Timestamp { .. }, Type::Date | Type::Timestamp { .. }) => Self::DateTime,
            _ if either(|ty| *ty == Type::Boolean) => Self::Boolean,
            _ if either(|ty| matches!(ty, Type::Decimal { .. } | Type::Numeric)) => Self::Number,
            _ if either(|ty| matches!(ty, Type::Text { padded: true, .. })) => Self::Unpadded,
            _ if either(|ty| *ty == Type::Json) => Self::Json,
            _ => Self::Text,
        })
    }

    /// Chooses a form that distinguishes all different values, even if they differ by only a digit or a space.
    pub fn exact(one: &Type, other: &Type) -> Self {
        let either = |test: fn(&Type) -> bool| test(one) || test(other);
        match (one, other) {
            (Type::Float { .. }, Type::Float { .. }) => Self::Float,
            _ if one == other && one.arrow().is_primitive() => Self::Bits,
            _ if one == other && *one != Type::Numeric => Self::Text,
            _ if either(|ty| matches!(ty, Type::Date | Type::Timestamp { .. })) => Self::DateTime,
            _ if either(|ty| *ty == Type::Boolean) => Self::Boolean,
            _ if either(|ty| matches!(ty, Type::Decimal { .. } | Type::Numeric | Type::Float { .. })) => Self::Number,
            _ => Self::Text,
        }
    }

    /// Converts values to text. Equal values have equal texts after [`Self::normalise`] is applied.
    pub fn texts(self, values: &ArrayRef, ty: &Type) -> Result<StringArray> {
        let Type::Float { bits } = *ty else { return texts(values, ty) };
        let text = |float: f64| match self {
            // When a float is compared with a decimal, its shortest text is used.
            Self::Number if bits == 32 => (float as f32 + 0.0).to_string(),
            _ => (float + 0.0).to_string(),
        };
        Ok(exact_cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .map(|float| float.map(text))
            .collect())
    }

    pub fn normalise(self, text: &str) -> Cow<'_, str> {
        match (self, text) {
            (Self::DateTime, _) => text.trim_end_matches("+00:00").trim_end_matches(" 00:00:00").into(),
            (Self::Boolean, "true") => "1".into(),
            (Self::Boolean, "false") => "0".into(),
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
        if let Some(encoded) =
            values.as_dictionary_opt::<Int32Type>().filter(|dictionary| dictionary.values().len() < dictionary.len())
        {
            let hashes = self.hashes(encoded.values(), ty)?;
            let keys = encoded.keys().values();
            return Ok(hash_rows(encoded.keys(), |row| hashes[keys[row] as usize]));
        }
        if self == Self::Float {
            let values = exact_cast(values, &DataType::Float64)?;
            let floats = values.as_primitive::<Float64Type>().values();
            // SQLite keeps neither the bits of a NaN nor the sign of a zero.
            let canonical = |float: f64| if float.is_nan() { f64::NAN } else { float + 0.0 };
            return Ok(hash_rows(&values, |row| hash(&canonical(floats[row]).to_le_bytes())));
        } else if self == Self::Bits {
            let values = exact_cast(values, &ty.arrow())?;
            let data = values.to_data();
            let width = values.data_type().primitive_width().unwrap_or(1);
            let bytes = &data.buffers()[0][data.offset() * width..];
            return Ok(hash_rows(&values, |row| hash(&bytes[row * width..][..width])));
        }
        let texts = if self == Self::Number { self.texts(values, ty) } else { texts(values, ty) }?;
        let hash_text = |text: &str| match self {
            Self::Json if let Some(json_hash) = crate::json_hash::hash(text, seed) => json_hash,
            _ => hash(self.normalise(text).as_bytes()),
        };
        Ok(hash_rows(&texts, |row| hash_text(texts.value(row))))
    }
}

/// Hashes each row. All NULLs get the same hash.
fn hash_rows(values: &dyn Array, hash: impl Fn(usize) -> u64) -> Vec<u64> {
    let Some(nulls) = values.nulls() else { return (0..values.len()).map(hash).collect() };
    let mut hashes = vec![*SEED; values.len()];
    nulls.valid_indices().for_each(|row| hashes[row] = hash(row));
    hashes
}

/// Mixes a column's hashes into the row hashes. The inputs are already random, so a cheap mix avoids collisions.
pub fn mix(rows: &mut [u64], cells: &[u64]) {
    for (row, cell) in rows.iter_mut().zip(cells) {
        let product = (row.rotate_left(23) ^ cell).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *row = product ^ product >> 29;
    }
}
