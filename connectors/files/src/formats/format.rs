//! The file formats, with their names and the types that they can store.

use veilflow_connectors::{Type, Unit};

/// If a table has files in several formats, only the format that is listed first here is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Parquet,
    Orc,
    Arrow,
    Csv,
    Tsv,
    Jsonl,
    Json,
    Xlsx,
    Delta,
}

use Format::*;

/// Each format with its title and its extensions. The first extension is also the format's name.
const FORMATS: [(Format, &str, &[&str]); 9] = [
    (Parquet, "Parquet", &["parquet", "parq", "pq"]),
    (Orc, "ORC", &["orc"]),
    (Arrow, "Arrow", &["arrow", "arrows", "feather", "ipc"]),
    (Csv, "CSV", &["csv"]),
    (Tsv, "TSV", &["tsv", "tab"]),
    (Jsonl, "JSON", &["jsonl", "ndjson"]),
    (Json, "JSON", &["json"]),
    (Xlsx, "xlsx", &["xlsx", "xlsm"]),
    (Delta, "Delta", &["delta"]),
];

impl Format {
    pub const NAMES: &[&str] = &["parquet", "csv", "tsv", "jsonl", "json", "arrow", "delta", "orc", "xlsx"];

    pub fn from_name(name: &str) -> Option<Self> {
        FORMATS.iter().find(|(.., extensions)| extensions.contains(&name)).map(|(format, ..)| *format)
    }

    /// Returns the format, and the compression if there is a second extension such as `.gz`.
    pub fn from_file_name(name: &str) -> Option<(Self, Option<&'static str>)> {
        let name = name.to_lowercase();
        let (stem, extension) = name.rsplit_once('.')?;
        let (extension, compression) = match extension {
            "gz" | "gzip" => (stem.rsplit_once('.')?.1, Some("gzip")),
            "zst" | "zstd" => (stem.rsplit_once('.')?.1, Some("zstd")),
            _ => (extension, None),
        };
        let format = Self::from_name(extension)
            .filter(|format| *format != Delta && (compression.is_none() || format.is_textual()))?;
        Some((format, compression))
    }

    pub fn name(self) -> &'static str {
        FORMATS[self as usize].2[0]
    }

    pub fn title(self) -> &'static str {
        FORMATS[self as usize].1
    }

    /// Values can be copied verbatim between formats of the same system.
    pub fn system(self) -> &'static str {
        match self {
            Tsv => Csv.system(),
            Jsonl => Json.system(),
            _ => self.name(),
        }
    }

    pub fn is_typed(self) -> bool {
        matches!(self, Parquet | Orc | Arrow | Delta)
    }

    pub fn is_textual(self) -> bool {
        !self.is_typed()
    }

    /// The format of the data files, which is Parquet for a Delta table.
    pub fn data_file_format(self) -> Self {
        if self == Delta { Parquet } else { self }
    }

    /// The type in which this format stores values of type `ty`.
    pub fn storage_type(self, ty: &Type) -> Type {
        match self {
            Delta => lake_type(ty),
            _ if self.is_textual() && ty.is_nested() => Type::Json,
            _ => ty.clone(),
        }
    }
}

/// Maps a type to one that Delta and Hive support. They have no unsigned integers, times of day or UUIDs.
fn lake_type(ty: &Type) -> Type {
    let is_supported = |inner_type: &Type| lake_type(inner_type).arrow() == inner_type.arrow();
    match ty {
        Type::Integer { bits: 64, signed: false } => Type::decimal(20, 0),
        Type::Integer { bits, signed: false } => Type::signed(bits * 2),
        Type::Float { bits: ..32 } => Type::Float { bits: 32 },
        Type::Decimal { precision: 39.., .. } => Type::Numeric,
        Type::Uuid | Type::Time { .. } | Type::Duration { .. } | Type::Null => Type::TEXT,
        Type::Bytes { .. } => Type::BYTES,
        Type::Timestamp { zone, .. } => {
            Type::Timestamp { unit: Unit::Microsecond, zone: zone.as_ref().map(|_| "UTC".into()) }
        }
        Type::List { item } if !is_supported(item) => Type::Json,
        Type::Struct { fields } if !fields.iter().all(|(_, field_type)| is_supported(field_type)) => Type::Json,
        Type::Map { key, value } if !is_supported(key) || !is_supported(value) => Type::Json,
        _ => ty.clone(),
    }
}
