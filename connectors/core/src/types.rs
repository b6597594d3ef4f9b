//! Defines the neutral types. Each system maps its own types to and from these, and each has one Arrow type.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use arrow_schema::extension::{Json, Uuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl Unit {
    pub fn per_second(self) -> i64 {
        1000i64.pow(self as u32)
    }

    fn arrow(self) -> TimeUnit {
        [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond][self as usize]
    }

    pub fn of(unit: &TimeUnit) -> Self {
        match unit {
            TimeUnit::Second => Self::Second,
            TimeUnit::Millisecond => Self::Millisecond,
            TimeUnit::Microsecond => Self::Microsecond,
            TimeUnit::Nanosecond => Self::Nanosecond,
        }
    }
}

/// Manifests store these, so a variant or field is never renamed or removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Type {
    /// No declared type, and no value seen but NULL.
    #[default]
    Null,
    Boolean,
    Integer {
        bits: u8,
        signed: bool,
    },
    Float {
        bits: u8,
    },
    /// Up to 76 digits; the scale is from 0 to the precision.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Any number, including NaN and the infinities, as plain decimal text.
    Numeric,
    Text {
        max_chars: Option<u32>,
        padded: bool,
    },
    /// The label of an enumeration.
    Enum,
    Json,
    Uuid,
    Bytes {
        length: Option<u32>,
    },
    /// Days from 1970. `±i32::MAX` are the infinities, as in DuckDB.
    Date,
    Time {
        unit: Unit,
    },
    /// Ticks from 1970, in UTC if there is a zone. `±i64::MAX` are the infinities, as in DuckDB.
    Timestamp {
        unit: Unit,
        zone: Option<String>,
    },
    Duration {
        unit: Unit,
    },
    List {
        item: Box<Type>,
    },
    Struct {
        fields: Vec<(String, Type)>,
    },
    Map {
        key: Box<Type>,
        value: Box<Type>,
    },
    /// A type that Arrow cannot hold, in its own system's text form.
    Other,
}

impl Type {
    pub const TEXT: Self = Self::Text { max_chars: None, padded: false };
    pub const BYTES: Self = Self::Bytes { length: None };

    pub fn has_zone(&self) -> bool {
        matches!(self, Self::Timestamp { zone: Some(_), .. })
    }

    pub const fn signed(bits: u8) -> Self {
        Self::Integer { bits, signed: true }
    }

    /// Returns the type for numbers with `whole` digits before the decimal point and `fraction` digits after it.
    pub fn exact(whole: usize, fraction: usize) -> Self {
        Self::decimal((whole + fraction).min(100) as i32, fraction.min(100) as i32)
    }

    /// `numeric(precision, scale)`, where the scale may be negative or exceed the precision.
    pub fn decimal(precision: i32, scale: i32) -> Self {
        match (precision.max(scale) - scale.min(0), scale.max(0)) {
            (precision @ 1..=76, scale) => Self::Decimal { precision: precision as u8, scale: scale as u8 },
            _ => Self::Numeric,
        }
    }

    pub fn field(&self, name: &str) -> Field {
        let field = Field::new(name, self.arrow(), true);
        match self {
            Self::Json => field.with_extension_type(Json::default()),
            Self::Uuid => field.with_extension_type(Uuid),
            _ => field,
        }
    }

    pub fn arrow(&self) -> DataType {
        use DataType::*;
        match *self {
            Self::Boolean => Boolean,
            Self::Integer { bits, signed: true } => match bits {
                ..=8 => Int8,
                9..=16 => Int16,
                17..=32 => Int32,
                _ => Int64,
            },
            Self::Integer { bits, signed: false } => match bits {
                ..=8 => UInt8,
                9..=16 => UInt16,
                17..=32 => UInt32,
                _ => UInt64,
            },
            Self::Float { bits: ..=16 } => Float16,
            Self::Float { bits: ..=32 } => Float32,
            Self::Float { .. } => Float64,
            Self::Decimal { precision: precision @ ..=38, scale } => Decimal128(precision, scale as i8),
            Self::Decimal { precision, scale } => Decimal256(precision, scale as i8),
            Self::Null | Self::Numeric | Self::Text { .. } | Self::Enum | Self::Json | Self::Other => Utf8,
            Self::Uuid => FixedSizeBinary(16),
            Self::Bytes { length } => length.map_or(Binary, |length| FixedSizeBinary(length as i32)),
            Self::Date => Date32,
            Self::Time { unit: unit @ (Unit::Second | Unit::Millisecond) } => Time32(unit.arrow()),
            Self::Time { unit } => Time64(unit.arrow()),
            Self::Timestamp { unit, ref zone } => Timestamp(unit.arrow(), zone.as_deref().map(Arc::from)),
            Self::Duration { unit } => Duration(unit.arrow()),
            Self::List { ref item } => List(item.field("element").into()),
            Self::Struct { ref fields } => Struct(fields.iter().map(|(name, ty)| ty.field(name)).collect()),
            Self::Map { ref key, ref value } => {
                let pair = Struct(vec![key.field("key").with_nullable(false), value.field("value")].into());
                Map(Field::new("key_value", pair, false).into(), false)
            }
        }
    }

    /// The type that holds the values of an Arrow field, if there is one.
    pub fn of(field: &Field) -> Option<Self> {
        use DataType::*;
        let boxed = |field: &Field| Self::of(field).map(Box::new);
        let bits = field.data_type().primitive_width().map_or(0, |bytes| bytes.min(8) as u8 * 8);
        Some(match (field.data_type(), field.extension_type_name()) {
            (Utf8 | LargeUtf8 | Utf8View, Some("arrow.json")) => Self::Json,
            (FixedSizeBinary(16), Some("arrow.uuid")) => Self::Uuid,
            (Dictionary(_, values), _) => Self::of(&field.clone().with_data_type(*values.clone()))?,
            (Null, _) => Self::Null,
            (Boolean, _) => Self::Boolean,
            (integer, _) if integer.is_integer() => Self::Integer { bits, signed: integer.is_signed_integer() },
            (Float16 | Float32 | Float64, _) => Self::Float { bits },
            (Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s), _) => {
                Self::decimal((*p).into(), (*s).into())
            }
            (Utf8 | LargeUtf8 | Utf8View, _) => Self::TEXT,
            (Binary | LargeBinary | BinaryView, _) => Self::BYTES,
            (FixedSizeBinary(length), _) => Self::Bytes { length: Some(*length as u32) },
            (Date32 | Date64, _) => Self::Date,
            // Parquet has no logical type that counts seconds.
            (Time32(unit) | Time64(unit), _) => Self::Time { unit: Unit::of(unit).max(Unit::Millisecond) },
            (Timestamp(unit, zone), _) => Self::Timestamp {
                unit: Unit::of(unit).max(Unit::Millisecond),
                zone: zone.as_deref().map(str::to_owned),
            },
            (Duration(unit), _) => Self::Duration { unit: Unit::of(unit) },
            (List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _), _) => {
                Self::List { item: boxed(item)? }
            }
            (Struct(fields), _) => Self::Struct {
                fields: fields
                    .iter()
                    .map(|field| Some((field.name().clone(), Self::of(field)?)))
                    .collect::<Option<_>>()?,
            },
            (Map(pair, _), _) => match pair.data_type() {
                Struct(pair) if pair.len() == 2 => Self::Map { key: boxed(&pair[0])?, value: boxed(&pair[1])? },
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Whether a column of this type can store every value of `other` unchanged.
    pub fn holds(&self, other: &Self) -> bool {
        use Type::*;
        match (self, other) {
            (Integer { bits, signed }, Integer { bits: other_bits, signed: other_signed }) => {
                (signed == other_signed && bits >= other_bits) || (*signed && bits > other_bits)
            }
            (Float { bits }, Float { bits: other_bits }) => bits >= other_bits,
            (Decimal { precision, scale }, Decimal { precision: other_precision, scale: other_scale }) => {
                scale >= other_scale && precision - scale >= other_precision - other_scale
            }
            (Numeric, Integer { .. } | Decimal { .. }) => true,
            (Text { max_chars: None, padded: false }, Text { .. } | Enum | Uuid | Json | Null) => true,
            (Text { max_chars: Some(max), .. }, Text { max_chars: Some(other), .. }) => max >= other,
            _ => false,
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Struct { .. } | Self::Map { .. })
    }

    pub fn is_exact_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. } | Self::Numeric)
    }

    /// Whether a text or number column of this type can store the value with this text unchanged.
    pub fn admits(&self, text: &str) -> bool {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        match *self {
            Self::Text { max_chars: Some(max), .. } => text.chars().count() <= max as usize,
            Self::Integer { bits, signed } => {
                let range = if signed { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1i128 << bits };
                fraction.is_empty() && whole.parse().is_ok_and(|number| range.contains(&number))
            }
            Self::Decimal { precision, scale } => {
                text == "NaN"
                    || fraction.len() <= scale.into()
                        && whole.trim_start_matches(['-', '0']).len() <= (precision - scale).into()
            }
            _ => true,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = |unit: &Unit| ["s", "ms", "us", "ns"][*unit as usize];
        match self {
            Self::Integer { bits, signed } => write!(f, "{}int{bits}", if *signed { "" } else { "u" }),
            Self::Float { bits } => write!(f, "float{bits}"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Text { max_chars: Some(max), padded } => write!(f, "{}char({max})", if *padded { "" } else { "var" }),
            Self::Time { unit: u } => write!(f, "time({})", unit(u)),
            Self::Timestamp { unit: u, zone } => {
                write!(f, "timestamp{}({})", if zone.is_some() { "tz" } else { "" }, unit(u))
            }
            Self::Duration { unit: u } => write!(f, "duration({})", unit(u)),
            Self::List { item } => write!(f, "list of {item}"),
            Self::Null => f.write_str("null"),
            Self::Boolean => f.write_str("boolean"),
            Self::Numeric => f.write_str("numeric text"),
            Self::Text { .. } => f.write_str("text"),
            Self::Other => f.write_str("opaque text"),
            Self::Enum => f.write_str("enum"),
            Self::Json => f.write_str("json"),
            Self::Uuid => f.write_str("uuid"),
            Self::Bytes { .. } => f.write_str("bytes"),
            Self::Date => f.write_str("date"),
            Self::Struct { .. } => f.write_str("struct"),
            Self::Map { .. } => f.write_str("map"),
        }
    }
}
