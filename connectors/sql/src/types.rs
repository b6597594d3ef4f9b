//! A system's names of types, to the neutral types and back.

use veilflow_connectors::{Meaning, Type, Unit};

use crate::{Dialect, Expression};

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Boolean,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    Decimal,
    /// A decimal in a system that has no other integers.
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
    /// With the digits after the seconds, where the name does not give them.
    Time(u8),
    Timestamp(u8),
    Zoned(u8),
    Other,
}

use Family::*;

/// Each with all its names.
const STANDARD: &[(&str, Family)] = &[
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

/// The name of a type, taken apart.
pub struct Named {
    /// In lower case, without what is in brackets.
    pub base: String,
    numbers: Vec<i32>,
    family: Family,
    /// How it is selected.
    pub read: Expression,
}

fn among<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(names, _)| names.split(", ").any(|listed_name| listed_name == name)).map(|(_, found)| *found)
}

impl Dialect {
    pub fn named(&self, native: &str) -> Named {
        let whole = native.to_lowercase();
        let (before, rest) = whole.split_once(['(', '<']).unwrap_or((&whole, ")"));
        let (inside, after) = rest.rsplit_once([')', '>']).unwrap_or_default();
        let words: Vec<&str> = before.split_whitespace().chain(after.split_whitespace()).collect();
        let starts = (1..=words.len()).rev().map(|count| words[..count].join(" "));
        let names: Vec<String> = [whole.clone()].into_iter().chain(starts).chain(["*".into()]).collect();
        let family = names.iter().find_map(|name| among(self.families, name).or_else(|| among(STANDARD, name)));
        let read = names.iter().find_map(|name| among(self.reads, name)).unwrap_or(|value| value.into());
        let numbers =
            inside.split(',').map_while(|argument| argument.split_whitespace().next()?.parse().ok()).collect();
        Named {
            base: words.first().copied().unwrap_or_default().into(),
            numbers,
            family: family.unwrap_or(Other),
            read,
        }
    }
}

impl Named {
    /// How many digits a time has after its seconds.
    pub fn second_digits(&self) -> Option<usize> {
        let (Time(usual) | Timestamp(usual) | Zoned(usual)) = self.family else { return None };
        Some(self.numbers.first().map_or(usual.into(), |&digits| digits as usize))
    }

    /// Whether it can be neither sorted nor indexed in most systems.
    pub fn is_large(&self) -> bool {
        matches!(self.family, Text | Json | Markup | Geometry | Other)
            || matches!(self.family, Bytes | Varchar) && self.numbers.first().is_none_or(|&size| size > 32_767)
    }

    /// All that a whole `NUMBER` can take. It is read as an integer while its values allow.
    pub fn capacity(&self) -> Option<Type> {
        let (Number, &[digits] | &[digits, 0]) = (self.family, &self.numbers[..]) else { return None };
        Some(Type::decimal(digits, 0))
    }

    pub fn meaning(&self) -> Option<Meaning> {
        match self.family {
            Markup => Some(Meaning::Markup),
            Geometry => Some(Meaning::Geometry),
            IpAddress => Some(Meaning::IpAddress),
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
            // Nanoseconds reach only from 1677 to 2262, so they wait for a value that needs them.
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
            if veilflow_connectors::parse::moment(text, Unit::Nanosecond).is_some() =>
        {
            Some(Type::Timestamp { unit: Unit::Nanosecond, zone })
        }
        // It is both too fine for microseconds and too far for nanoseconds.
        Type::Timestamp { .. } => veilflow_connectors::parse::date(text.get(..10)?).map(|_| Type::Other),
        _ => None,
    }
}

/// For the result of a user's query, in which a date that is not in the calendar is shown as text.
pub fn widen_result(ty: &Type, text: &[u8]) -> Option<Type> {
    widen(ty, text)
        .or_else(|| matches!(ty, Type::Date | Type::Timestamp { .. } | Type::Json | Type::Uuid).then_some(Type::TEXT))
}

/// The types for columns that come from another system. Where there is none, the value goes as text.
pub struct TypeNames {
    pub boolean: &'static str,
    /// Of 8, 16, 32 and 64 bits.
    pub signed: [&'static str; 4],
    pub unsigned: Option<[&'static str; 4]>,
    pub floats: [&'static str; 2],
    pub has_nan: bool,
    /// With the maximum precision and the maximum scale.
    pub decimal: (fn(precision: u8, scale: u8) -> String, u8, u8),
    pub numeric: &'static str,
    /// With the maximum number of characters.
    pub varchar: (fn(chars: u32) -> String, u32),
    /// The most characters in all the varchars of a row.
    pub most_row_chars: u32,
    pub text: &'static str,
    /// For a key: what follows the type of text that is to be compared exactly.
    pub exact_collation: &'static str,
    pub bytes: &'static str,
    /// For a key.
    pub short_bytes: &'static str,
    pub json: Option<&'static str>,
    pub uuid: Option<&'static str>,
    pub date: &'static str,
    pub time: Option<fn(digits: u8) -> String>,
    pub timestamp: fn(digits: u8) -> String,
    /// Without it, a moment is kept as its time in UTC.
    pub zoned: Option<fn(digits: u8) -> String>,
    /// The most digits after the seconds.
    pub second_digits: u8,
    /// The default of a large object, if it can have one.
    pub large_default: Option<Expression>,
    /// The default for the current time, in a column of this precision and type.
    pub now: fn(digits: usize, ty: &str) -> String,
    /// What follows a column that may be NULL, where that is not the default.
    pub nullable: &'static str,
}

/// What a key's column gets, if its own system set no bound.
const KEY_CHARS: u32 = 255;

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
        most_row_chars: u32::MAX,
        text: "CLOB",
        exact_collation: "",
        bytes: "BLOB",
        short_bytes: "VARBINARY(255)",
        json: None,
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
        let timed = |name: fn(u8) -> String, unit: Unit| {
            let digits = if unit == Unit::Nanosecond { self.second_digits } else { self.second_digits.min(6) };
            name(digits)
        };
        let place = |bits: u8| bits.max(8).ilog2() as usize - 3;
        match *ty {
            Type::Boolean => self.boolean.into(),
            Type::Integer { bits, signed: true } => self.signed[place(bits)].into(),
            Type::Integer { bits, .. } if let Some(names) = self.unsigned => names[place(bits)].into(),
            Type::Integer { bits: 64, .. } => self.of(&Type::decimal(20, 0), is_key),
            Type::Integer { bits, .. } => self.signed[place(bits) + 1].into(),
            Type::Float { bits } => self.floats[usize::from(bits > 32)].into(),
            Type::Decimal { precision, scale } if precision <= self.decimal.1 && scale <= self.decimal.2 => {
                (self.decimal.0)(precision, scale)
            }
            Type::Decimal { .. } => self.varchar(80),
            Type::Numeric => self.numeric.into(),
            Type::Text { max_chars: Some(most), .. } if (1..=self.varchar.1).contains(&most) => self.varchar(most),
            Type::Enum => self.varchar(KEY_CHARS),
            Type::Uuid => self.uuid.map_or_else(|| self.varchar(36), String::from),
            Type::Bytes { .. } => if is_key { self.short_bytes } else { self.bytes }.into(),
            Type::Date => self.date.into(),
            Type::Time { unit } if let Some(name) = self.time => timed(name, unit),
            Type::Time { .. } | Type::Duration { .. } => self.varchar(32),
            Type::Timestamp { unit, zone: Some(_) } => timed(self.zoned.unwrap_or(self.timestamp), unit),
            Type::Timestamp { unit, .. } => timed(self.timestamp, unit),
            _ if is_key => self.varchar(KEY_CHARS),
            Type::Json | Type::List { .. } | Type::Struct { .. } | Type::Map { .. } => {
                self.json.unwrap_or(self.text).into()
            }
            _ => self.text.into(),
        }
    }
}
