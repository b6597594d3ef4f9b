//! Maps a system's type names to the neutral types, and back.

use veilflow_connectors::{Column, SemanticType, Type, Unit};

use crate::{Dialect, Expression};

#[derive(Clone, Copy, PartialEq)]
pub enum TypeFamily {
    Boolean,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    Decimal,
    /// A decimal in a system that has no separate integer types.
    Number,
    Money(u8, u8),
    /// A decimal with no fixed scale.
    Numeric,
    Char,
    Varchar,
    Text,
    Enum,
    Json,
    Markup,
    Uuid,
    Bytes,
    Geometry,
    IpAddress,
    Date,
    /// The argument is the number of fractional-second digits, for a type name that does not give it.
    Time(u8),
    Timestamp(u8),
    Zoned(u8),
    Other,
}

use TypeFamily::*;

/// The standard type families, each with a comma-separated list of its names.
const STANDARD: &[(&str, TypeFamily)] = &[
    ("boolean, bool, bit", Boolean),
    ("tinyint, byteint", Signed(8)),
    ("smallint, int2", Signed(16)),
    ("integer, int, int4, serial", Signed(32)),
    ("bigint, int8, bigserial, serial8", Signed(64)),
    ("real, float4", Float(32)),
    ("double precision, double, float, float8", Float(64)),
    ("decimal, numeric, dec", Decimal),
    ("number", Number),
    ("decfloat", Numeric),
    ("character, char, nchar, bpchar, graphic", Char),
    ("character varying, varchar, nvarchar, varchar2, nvarchar2, lvarchar, vargraphic", Varchar),
    ("text, ntext, clob, nclob, dbclob, string, long varchar", Text),
    ("json, jsonb", Json),
    ("xml, xmltype", Markup),
    ("uuid, uniqueidentifier", Uuid),
    ("binary, varbinary, blob, bytea, image, raw, long raw, byte, varbyte, bytes", Bytes),
    ("char for bit data, varchar for bit data, long varchar for bit data", Bytes),
    ("date", Date),
    ("time", Time(6)),
    ("timestamp, datetime", Timestamp(6)),
    ("timestamp with time zone, timestamp with local time zone, timestamptz", Zoned(6)),
    ("time with time zone", Other),
];

/// A parsed native type name.
pub struct ParsedType {
    /// The first word of the name, in lower case.
    pub base: String,
    numbers: Vec<i32>,
    family: TypeFamily,
    /// The expression that selects a value of this type.
    pub read: Expression,
}

fn find_by_name<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(names, _)| names.split(", ").any(|listed_name| listed_name == name)).map(|(_, value)| *value)
}

impl Dialect {
    pub fn parse_column_type(&self, column: &Column) -> ParsedType {
        self.parse_native_type(column.native.as_ref().map_or("", |native| &native.type_name))
    }

    pub fn parse_native_type(&self, native: &str) -> ParsedType {
        let whole = native.to_lowercase();
        let (before, rest) = whole.split_once(['(', '<']).unwrap_or((&whole, ")"));
        let (inside, after) = rest.rsplit_once([')', '>']).unwrap_or_default();
        let words: Vec<&str> = before.split_whitespace().chain(after.split_whitespace()).collect();
        let prefixes = (1..=words.len()).rev().map(|count| words[..count].join(" "));
        let names: Vec<String> = [whole.clone()].into_iter().chain(prefixes).chain(["*".into()]).collect();
        let family =
            names.iter().find_map(|name| find_by_name(self.families, name).or_else(|| find_by_name(STANDARD, name)));
        let read = names.iter().find_map(|name| find_by_name(self.reads, name)).unwrap_or(|value| value.into());
        let numbers =
            inside.split(',').map_while(|argument| argument.split_whitespace().next()?.parse().ok()).collect();
        ParsedType {
            base: words.first().copied().unwrap_or_default().into(),
            numbers,
            family: family.unwrap_or(Other),
            read,
        }
    }
}

impl ParsedType {
    /// Returns the number of fractional-second digits of a time or timestamp type.
    pub fn second_digits(&self) -> Option<usize> {
        let (Time(default_digits) | Timestamp(default_digits) | Zoned(default_digits)) = self.family else {
            return None;
        };
        Some(self.numbers.first().map_or(default_digits.into(), |&digits| digits as usize))
    }

    /// The number of decimal places to which a float type such as MySQL's `double(8,2)` rounds.
    pub fn float_scale(&self) -> Option<usize> {
        let (Float(_), &[_, scale]) = (self.family, &self.numbers[..]) else { return None };
        Some(scale as usize)
    }

    /// The length to which a `binary(n)` pads its values.
    pub fn padded_length(&self) -> Option<usize> {
        self.numbers.first().filter(|_| self.base == "binary").map(|&length| length as usize)
    }

    /// Whether most systems can neither sort nor index this type.
    pub fn is_large(&self) -> bool {
        matches!(self.family, Text | Json | Markup | Geometry | Other)
            || matches!(self.family, Bytes | Varchar) && self.numbers.first().is_none_or(|&size| size > 32_767)
    }

    /// Returns the full range of a `NUMBER` with no scale. Such a column is read as an integer as long as its values
    /// fit.
    pub fn capacity(&self) -> Option<Type> {
        let (Number, &[digits] | &[digits, 0]) = (self.family, &self.numbers[..]) else { return None };
        Some(Type::decimal(digits, 0))
    }

    pub fn meaning(&self) -> Option<SemanticType> {
        match self.family {
            Markup => Some(SemanticType::Markup),
            Geometry => Some(SemanticType::Geometry),
            IpAddress => Some(SemanticType::IpAddress),
            _ => None,
        }
    }

    pub fn neutral(&self) -> Type {
        let unit = if self.second_digits() > Some(6) { Unit::Nanosecond } else { Unit::Microsecond };
        let max_chars =
            self.numbers.first().and_then(|&length| u32::try_from(length).ok()).filter(|length| *length > 0);
        match (self.family, &self.numbers[..]) {
            (Boolean, _) => Type::Boolean,
            (Signed(bits), _) => Type::signed(bits),
            (Unsigned(bits), _) => Type::Integer { bits, signed: false },
            (Float(bits), _) => Type::Float { bits },
            (Number, [..=9] | [..=9, 0]) => Type::signed(32),
            (Number, [..=19 | 38] | [..=19 | 38, 0]) => Type::signed(64),
            (Decimal | Number, &[precision]) => Type::decimal(precision, 0),
            (Decimal | Number, &[precision, scale]) => Type::decimal(precision, scale),
            (Decimal | Number | Numeric, _) => Type::Numeric,
            (Money(precision, scale), _) => Type::Decimal { precision, scale },
            (Char | Varchar, _) => Type::Text { max_chars, padded: self.family == Char },
            (Text, _) => Type::TEXT,
            (Enum, _) => Type::Enum,
            (Json, _) => Type::Json,
            (Uuid, _) => Type::Uuid,
            (Bytes | Geometry, _) => Type::BYTES,
            (Date, _) => Type::Date,
            (Time(_), _) => Type::Time { unit },
            // Nanoseconds cover only the years 1677 to 2262, so the type widens to them only when a value needs them.
            (Timestamp(_), _) => Type::Timestamp { unit: Unit::Microsecond, zone: None },
            (Zoned(_), _) => Type::Timestamp { unit: Unit::Microsecond, zone: Some("UTC".into()) },
            (Markup | IpAddress | Other, _) => Type::Other,
        }
    }
}

/// See [`veilflow_connectors::batcher::Widen`].
pub fn widen(ty: &Type, text: &[u8]) -> Option<Type> {
    match ty.clone() {
        Type::Boolean => Some(Type::signed(8)),
        Type::Integer { bits: ..64, .. } => Some(Type::signed(64)),
        Type::Integer { .. } => Some(Type::decimal(38, 0)),
        Type::Decimal { .. } => Some(Type::Numeric),
        Type::Time { unit } => Some(Type::Duration { unit }),
        Type::Timestamp { unit: Unit::Microsecond, zone }
            if veilflow_connectors::parse::parse_timestamp_ticks(text, Unit::Nanosecond).is_some() =>
        {
            Some(Type::Timestamp { unit: Unit::Nanosecond, zone })
        }
        // The value is too precise for microseconds, and out of range for nanoseconds.
        Type::Timestamp { .. } => veilflow_connectors::parse::date(text.get(..10)?).map(|_| Type::Other),
        _ => None,
    }
}

/// Like [`widen`], for the result of a user's query, in which an invalid date is shown as text.
pub fn widen_result(ty: &Type, text: &[u8]) -> Option<Type> {
    widen(ty, text)
        .or_else(|| matches!(ty, Type::Date | Type::Timestamp { .. } | Type::Json | Type::Uuid).then_some(Type::TEXT))
}

/// The type names for columns that come from another system. A value that has no matching type is stored as text.
pub struct TypeNames {
    pub boolean: &'static str,
    /// The integer types of 8, 16, 32 and 64 bits.
    pub signed: [&'static str; 4],
    pub unsigned: Option<[&'static str; 4]>,
    pub floats: [&'static str; 2],
    pub has_nan: bool,
    /// The decimal type, its maximum precision and its maximum scale.
    pub decimal: (fn(precision: u8, scale: u8) -> String, u8, u8),
    pub numeric: &'static str,
    /// The varchar type, and its maximum length in characters.
    pub varchar: (fn(chars: u32) -> String, u32),
    /// The maximum total length of all the varchar columns in a row.
    pub max_row_chars: u32,
    pub text: &'static str,
    /// The clause that makes a text key column compare exactly.
    pub exact_collation: &'static str,
    pub bytes: &'static str,
    /// The binary type for a key column.
    pub short_bytes: &'static str,
    pub uuid: Option<&'static str>,
    pub date: &'static str,
    pub time: Option<fn(digits: u8) -> String>,
    pub timestamp: fn(digits: u8) -> String,
    /// The timestamp type with a time zone. Without it, an instant is stored as its time in UTC.
    pub zoned: Option<fn(digits: u8) -> String>,
    /// The maximum number of fractional-second digits.
    pub second_digits: u8,
    /// Writes the default of a large object column, if such a column can have one.
    pub large_default: Option<Expression>,
    /// The default for the current time, in a column of this precision and type.
    pub now: fn(digits: usize, ty: &str) -> String,
    /// The clause that marks a column as nullable, in systems where that is not the default.
    pub nullable: &'static str,
}

/// The length of a text key column that has no length limit in its source.
const DEFAULT_KEY_CHARS: u32 = 255;

impl TypeNames {
    pub const STANDARD: Self = Self {
        boolean: "SMALLINT",
        signed: ["SMALLINT", "SMALLINT", "INTEGER", "BIGINT"],
        unsigned: None,
        floats: ["REAL", "DOUBLE PRECISION"],
        has_nan: false,
        decimal: (|precision, scale| format!("DECIMAL({precision},{scale})"), 38, 38),
        numeric: "DECIMAL(38,10)",
        varchar: (|chars| format!("VARCHAR({chars})"), 4000),
        max_row_chars: u32::MAX,
        text: "CLOB",
        exact_collation: "",
        bytes: "BLOB",
        short_bytes: "VARBINARY(255)",
        uuid: None,
        date: "DATE",
        time: Some(|digits| format!("TIME({digits})")),
        timestamp: |digits| format!("TIMESTAMP({digits})"),
        zoned: None,
        second_digits: 6,
        large_default: Some(|text| text.into()),
        now: |_, _| "CURRENT_TIMESTAMP".into(),
        nullable: "",
    };

    pub fn varchar(&self, chars: u32) -> String {
        (self.varchar.0)(chars)
    }

    pub fn of(&self, ty: &Type, is_key: bool) -> String {
        let with_precision = |name: fn(u8) -> String, unit: Unit| {
            let digits = if unit == Unit::Nanosecond { self.second_digits } else { self.second_digits.min(6) };
            name(digits)
        };
        let width_index = |bits: u8| bits.max(8).ilog2() as usize - 3;
        match *ty {
            Type::Boolean => self.boolean.into(),
            Type::Integer { bits, signed: true } => self.signed[width_index(bits)].into(),
            Type::Integer { bits, .. } if let Some(names) = self.unsigned => names[width_index(bits)].into(),
            Type::Integer { bits: 64, .. } => self.of(&Type::decimal(20, 0), is_key),
            Type::Integer { bits, .. } => self.signed[width_index(bits) + 1].into(),
            Type::Float { bits } => self.floats[usize::from(bits > 32)].into(),
            Type::Decimal { precision, scale } if precision <= self.decimal.1 && scale <= self.decimal.2 => {
                (self.decimal.0)(precision, scale)
            }
            Type::Decimal { .. } => self.varchar(80),
            Type::Numeric => self.numeric.into(),
            Type::Text { max_chars: Some(length), .. } if (1..=self.varchar.1).contains(&length) => {
                self.varchar(length)
            }
            Type::Enum => self.varchar(DEFAULT_KEY_CHARS),
            Type::Uuid => self.uuid.map_or_else(|| self.varchar(36), String::from),
            Type::Bytes { .. } => if is_key { self.short_bytes } else { self.bytes }.into(),
            Type::Date => self.date.into(),
            Type::Time { unit } if let Some(name) = self.time => with_precision(name, unit),
            Type::Time { .. } | Type::Duration { .. } => self.varchar(32),
            Type::Timestamp { unit, zone: Some(_) } => with_precision(self.zoned.unwrap_or(self.timestamp), unit),
            Type::Timestamp { unit, .. } => with_precision(self.timestamp, unit),
            _ if is_key => self.varchar(DEFAULT_KEY_CHARS),
            _ => self.text.into(),
        }
    }
}
