//! Maps PostgreSQL's types to neutral types and to binary formats.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use veilflow_connectors::{Result, SemanticType, Type, Unit};

use crate::connect::Session;
use crate::number_array;

/// Built-in types have OIDs below this, the same on every server.
pub const FIRST_UNSTABLE_OID: u32 = 10_000;

#[derive(Clone, Default, Deserialize)]
pub struct PgType {
    pub oid: u32,
    pub name: String,
    /// `typtype`, or `a` for an array.
    pub kind: char,
    pub has_binary_form: bool,
    pub not_null: bool,
    /// The base of a domain, the element of an array, the subtype of a range, or the range of a multirange.
    pub inner: u32,
    pub modifier: i32,
    pub fields: Vec<(String, u32, i32)>,
    pub labels: Vec<String>,
    pub is_from_extension: bool,
}

/// A binary format that the encoder can write.
#[derive(Clone, Debug, PartialEq, serde::Serialize, Deserialize)]
pub enum WireFormat {
    /// A format that the neutral type fully determines.
    Scalar(Type),
    Jsonb,
    Array {
        element_oid: u32,
        element: Box<WireFormat>,
    },
    Record(Vec<(u32, WireFormat)>),
}

#[derive(Default)]
pub struct Types(pub HashMap<u32, PgType>);

impl Types {
    pub async fn load(session: &Session, oids: impl Iterator<Item = u32>) -> Result<Self> {
        let query = include_str!("types.sql").replace("$TYPES", &number_array(oids.collect::<BTreeSet<_>>()));
        let types: Vec<PgType> = session.json(&query).await?;
        Ok(Self(types.into_iter().map(|ty| (ty.oid, ty)).collect()))
    }

    /// The base type under any domains, with its modifier.
    fn base(&self, oid: u32, modifier: i32) -> Option<(&PgType, i32)> {
        match self.0.get(&oid)? {
            domain @ PgType { kind: 'd', .. } => self.base(domain.inner, domain.modifier),
            base => Some((base, modifier)),
        }
    }

    pub fn ignores_case(&self, oid: u32) -> bool {
        self.base(oid, -1).is_some_and(|(ty, _)| ty.name == "citext" && ty.is_from_extension)
    }

    pub fn meaning(&self, oid: u32) -> Option<SemanticType> {
        let (ty, _) = self.base(oid, -1)?;
        Some(match ty.name.as_str() {
            _ if ty.kind == 'a' => return self.meaning(ty.inner).map(|_| SemanticType::Markup),
            _ if ty.kind == 'c' => SemanticType::Markup,
            "inet" | "cidr" => SemanticType::IpAddress,
            "macaddr" | "macaddr8" => SemanticType::MacAddress,
            "point" | "circle" | "path" | "polygon" | "box" | "lseg" | "geometry" | "geography" | "earth" => {
                SemanticType::Geometry
            }
            "tsvector" | "vector" | "halfvec" => SemanticType::SearchVector,
            "xml" | "hstore" => SemanticType::Markup,
            _ => return None,
        })
    }

    /// Whether a domain forbids NULL.
    pub fn not_null(&self, oid: u32) -> bool {
        self.0.get(&oid).is_some_and(|ty| ty.kind == 'd' && (ty.not_null || self.not_null(ty.inner)))
    }

    pub fn neutral(&self, oid: u32, modifier: i32) -> Type {
        self.decodable(oid, modifier).unwrap_or(Type::Other)
    }

    /// The neutral type, if the decoder can read the binary format of the type and of all its parts.
    fn decodable(&self, oid: u32, modifier: i32) -> Option<Type> {
        let (ty, modifier) = self.base(oid, modifier)?;
        let max_chars = u32::try_from(modifier - 4).ok();
        let microsecond = Unit::Microsecond;
        Some(match (ty.kind, if ty.oid < FIRST_UNSTABLE_OID { ty.name.as_str() } else { "" }) {
            ('a', _) => Type::List { item: Box::new(self.decodable(ty.inner, modifier)?) },
            ('c', _) if !ty.fields.is_empty() => {
                let field =
                    |(name, oid, modifier): &(String, u32, i32)| Some((name.clone(), self.decodable(*oid, *modifier)?));
                Type::Struct { fields: ty.fields.iter().map(field).collect::<Option<_>>()? }
            }
            ('e', _) => Type::Enum,
            (_, "bool") => Type::Boolean,
            (_, "int2") => Type::signed(16),
            (_, "int4") => Type::signed(32),
            (_, "int8") => Type::signed(64),
            (_, "oid") => Type::Integer { bits: 32, signed: false },
            (_, "float4") => Type::Float { bits: 32 },
            (_, "float8") => Type::Float { bits: 64 },
            (_, "numeric") if modifier < 0 => Type::Numeric,
            // The scale is a signed 11-bit field.
            (_, "numeric") => Type::decimal((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024),
            (_, "text") => Type::TEXT,
            (_, "name") => Type::Text { max_chars: Some(63), padded: false },
            (_, "varchar") => Type::Text { max_chars, padded: false },
            (_, "bpchar") => Type::Text { max_chars, padded: true },
            (_, "json" | "jsonb") => Type::Json,
            (_, "uuid") => Type::Uuid,
            (_, "bytea") => Type::BYTES,
            (_, "date") => Type::Date,
            (_, "time") => Type::Time { unit: microsecond },
            (_, "timestamp") => Type::Timestamp { unit: microsecond, zone: None },
            (_, "timestamptz") => Type::Timestamp { unit: microsecond, zone: Some("UTC".into()) },
            _ if self.ignores_case(oid) => Type::TEXT,
            _ => return None,
        })
    }

    pub fn wire(&self, oid: u32) -> Option<WireFormat> {
        let (ty, _) = self.base(oid, -1)?;
        Some(match self.decodable(ty.oid, -1)? {
            Type::List { .. } => WireFormat::Array { element_oid: ty.inner, element: Box::new(self.wire(ty.inner)?) },
            Type::Struct { .. } => WireFormat::Record(
                ty.fields.iter().map(|(_, oid, _)| Some((*oid, self.wire(*oid)?))).collect::<Option<_>>()?,
            ),
            Type::Json if ty.name == "jsonb" => WireFormat::Jsonb,
            scalar => WireFormat::Scalar(scalar),
        })
    }

    /// Whether the type has a binary format that is valid on another server, so that it contains no server-specific
    /// OID.
    pub fn travels_verbatim(&self, oid: u32) -> bool {
        self.base(oid, -1).is_some_and(|(ty, _)| match ty.kind {
            'a' => ty.inner < FIRST_UNSTABLE_OID && self.travels_verbatim(ty.inner),
            'r' | 'm' => self.travels_verbatim(ty.inner),
            'c' => false,
            _ if ty.oid >= FIRST_UNSTABLE_OID => ty.has_binary_form,
            // The server rejects its own binary output for an empty `tsquery`, `int2vector` or `oidvector`.
            _ => {
                ty.has_binary_form
                    && !ty.name.starts_with("reg")
                    && !["tsquery", "int2vector", "oidvector"].contains(&ty.name.as_str())
            }
        })
    }

    pub fn labels(&self, oid: u32) -> &[String] {
        self.base(oid, -1).map_or(&[], |(ty, _)| &ty.labels)
    }

    pub fn is_oid(&self, oid: u32) -> bool {
        self.base(oid, -1).is_some_and(|(ty, _)| ty.oid < FIRST_UNSTABLE_OID && ty.name == "oid")
    }
}

/// The PostgreSQL type for values from another system. Types with no SQL equivalent become JSON or text.
pub fn type_name(ty: &Type) -> String {
    match ty {
        Type::Boolean => "boolean".into(),
        Type::Integer { bits, signed } => match bits + u8::from(!signed) {
            ..=16 => "smallint".into(),
            17..=32 => "integer".into(),
            33..=64 => "bigint".into(),
            _ => "numeric(20,0)".into(),
        },
        Type::Float { bits: ..=32 } => "real".into(),
        Type::Float { .. } => "double precision".into(),
        Type::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Type::Numeric => "numeric".into(),
        Type::Text { max_chars: Some(max @ 1..=10_485_760), padded: false } => format!("character varying({max})"),
        Type::Null | Type::Text { .. } | Type::Enum | Type::Other => "text".into(),
        Type::Uuid => "uuid".into(),
        Type::Bytes { .. } => "bytea".into(),
        Type::Date => "date".into(),
        Type::Time { .. } => "time without time zone".into(),
        Type::Timestamp { zone: None, .. } => "timestamp without time zone".into(),
        Type::Timestamp { .. } => "timestamp with time zone".into(),
        Type::Duration { .. } => "interval".into(),
        // `jsonb` would reorder keys and drop repeated ones.
        Type::Json => "json".into(),
        Type::Struct { .. } | Type::Map { .. } => "jsonb".into(),
        Type::List { item } => match **item {
            Type::List { .. } | Type::Struct { .. } | Type::Map { .. } | Type::Duration { .. } => "jsonb".into(),
            _ => format!("{}[]", type_name(item)),
        },
    }
}
