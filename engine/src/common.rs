//! Brings the values of two systems into one form.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float64Type};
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
        let text = |own: f64| match self {
            // Beside a decimal, a float stands for its shortest text.
            Self::Number if bits == 32 => (own as f32 + 0.0).to_string(),
            _ => (own + 0.0).to_string(),
        };
        Ok(exact_cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .map(|own| own.map(text))
            .collect())
    }

    pub fn form(self, text: &str) -> Cow<'_, str> {
        match (self, text) {
            (Self::Moment, _) => text.trim_end_matches("+00:00").trim_end_matches(" 00:00:00").into(),
            (Self::Flag, "true") => "1".into(),
            (Self::Flag, "false") => "0".into(),
            (Self::Unpadded, _) => text.trim_end_matches(' ').into(),
            (Self::Number, _) if text.contains('.') && !text.contains(['e', 'E']) => {
                text.trim_end_matches('0').trim_end_matches('.').into()
            }
            (Self::Json, _) if let Ok(mut json) = serde_json::from_str::<serde_json::Value>(text) => {
                json.sort_all_objects();
                json.to_string().into()
            }
            _ => text.into(),
        }
    }

    pub fn hashes(self, values: &ArrayRef, ty: &Type) -> Result<Vec<u64>> {
        let hash = |bytes: Option<&[u8]>| bytes.map_or(*SEED, |bytes| xxh3_64_with_seed(bytes, *SEED));
        if matches!(self, Self::Bits | Self::Float) {
            let values = exact_cast(values, &if self == Self::Float { DataType::Float64 } else { ty.arrow() })?;
            let (data, width) = (values.to_data(), values.data_type().primitive_width().unwrap_or(1));
            let floats = values.as_primitive_opt::<Float64Type>().filter(|_| self == Self::Float);
            // SQLite keeps neither the bits of a NaN nor the sign of a zero.
            let of_row = |row: usize| match floats.map(|floats| floats.value(row)) {
                Some(float) => hash(Some(&if float.is_nan() { f64::NAN } else { float + 0.0 }.to_le_bytes())),
                None => hash(Some(&data.buffers()[0][(data.offset() + row) * width..][..width])),
            };
            return Ok((0..values.len())
                .map(|row| if values.is_valid(row) { of_row(row) } else { hash(None) })
                .collect());
        }
        let texts = if self == Self::Number { self.texts(values, ty) } else { texts(values, ty) }?;
        Ok(texts.iter().map(|text| hash(text.map(|own| self.form(own)).as_deref().map(str::as_bytes))).collect())
    }
}
