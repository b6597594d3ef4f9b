//! What a policy needs to know about the column that it masks.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

/// The logical type of a column's values, independent of their Arrow layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Text,
    Integer,
    /// An Arrow decimal, or the text of a number with no fixed precision.
    Decimal,
    Float,
    Date,
    Timestamp,
    Uuid,
    Json,
    Bytes,
    Boolean,
    /// A struct or a map.
    Nested,
    IpAddress,
    MacAddress,
    Geometry,
    SearchVector,
    /// XML, or key-value pairs such as `hstore`.
    Markup,
    Other,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::Float => "float",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Bytes => "bytes",
            Self::Boolean => "boolean",
            Self::Nested => "struct",
            Self::IpAddress => "IP address",
            Self::MacAddress => "MAC address",
            Self::Geometry => "geometry",
            Self::SearchVector => "search vector",
            Self::Markup => "markup",
            Self::Other => "other",
        }
    }
}

/// Describes a column or, for a list column, its elements.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnSpec {
    pub kind: Kind,
    /// The type that kernels work on: `Utf8` for all text, and never a dictionary.
    pub data_type: DataType,
    pub max_chars: Option<usize>,
    /// Whether the database compares these values without regard to case.
    pub ignores_case: bool,
    /// Whether trailing spaces are padding, as in `char(n)`.
    pub is_padded: bool,
    /// The fields of a struct, or a single unnamed entry for the values of a map.
    pub members: Vec<(Option<String>, ColumnSpec)>,
}

impl ColumnSpec {
    pub fn new(kind: Kind, data_type: DataType) -> Self {
        Self { kind, data_type, max_chars: None, ignores_case: false, is_padded: false, members: Vec::new() }
    }

    pub fn text() -> Self {
        Self::new(Kind::Text, DataType::Utf8)
    }

    /// Infers a slot from an Arrow type alone.
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let kind = match data_type {
            Dictionary(_, values) => return Self::of(values),
            List(item) | LargeList(item) | FixedSizeList(item, _) => return Self::of(item.data_type()),
            Utf8 | LargeUtf8 | Utf8View => return Self::text(),
            Binary | LargeBinary | BinaryView => return Self::new(Kind::Bytes, Binary),
            Date64 => return Self::new(Kind::Date, Date32),
            Decimal32(precision, scale) | Decimal64(precision, scale) => {
                return Self::new(Kind::Decimal, Decimal128(*precision, *scale));
            }
            Struct(fields) => {
                let members = fields.iter().map(|field| (Some(field.name().clone()), Self::of(field.data_type())));
                return Self { members: members.collect(), ..Self::new(Kind::Nested, data_type.clone()) };
            }
            Map(pair, _) => {
                let values = Self::of(pair.data_type()).members.pop().map(|(_, column_spec)| (None, column_spec));
                return Self { members: values.into_iter().collect(), ..Self::new(Kind::Nested, data_type.clone()) };
            }
            Boolean => Kind::Boolean,
            FixedSizeBinary(16) => Kind::Uuid,
            FixedSizeBinary(_) => Kind::Bytes,
            Decimal128(..) | Decimal256(..) => Kind::Decimal,
            Float16 | Float32 | Float64 => Kind::Float,
            Date32 => Kind::Date,
            Timestamp(..) => Kind::Timestamp,
            other if other.is_integer() => Kind::Integer,
            _ => Kind::Other,
        };
        Self::new(kind, data_type.clone())
    }
}
