//! The formats of files: how each is told, opened and written.

mod csv;
mod dialect;
mod feed;
mod formulas;
mod ipc;
mod json;
mod orc;
mod parquet;
mod reading;
mod records;
mod spelling;
mod strays;
pub(super) mod text_writer;
mod xlsx;

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
pub use formulas::tell_of_guards;
pub use parquet::{Cipher, Footers};
pub use reading::Reading;
pub use spelling::{joined, plain_type};
pub use text_writer::{TextEncoder, write_rows};
use veilflow_connectors::{Budget, Load, Result, Table, TableName, Type, Unit};
pub use xlsx::sheets;

use crate::blob::Blob;
use crate::data_file::Contents;
use crate::writer::{Blocks, Encoder, Failure, Writing};

/// Where a table's folder has several, the first is read.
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

/// Each with its endings. The first is its name.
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

/// What a reader knows of a file before it looks.
#[derive(Clone)]
pub struct Opening {
    pub table: TableName,
    /// The table as a manifest has it. Its text is then spelled as we write it.
    pub declared: Option<Arc<Table>>,
    /// Whether all its texts were kept from starting a formula, and not the masked ones alone.
    pub guards_all: bool,
    pub reading: Reading,
    pub budget: Budget,
    pub footers: Arc<Mutex<Footers>>,
}

impl Format {
    pub const NAMES: &[&str] = &["parquet", "csv", "tsv", "jsonl", "json", "arrow", "delta", "orc", "xlsx"];

    pub fn named(name: &str) -> Option<Self> {
        FORMATS.iter().find(|(.., endings)| endings.contains(&name)).map(|(format, ..)| *format)
    }

    /// With the compression that a further ending names.
    pub fn of_name(name: &str) -> Option<(Self, Option<&'static str>)> {
        let name = name.to_lowercase();
        let (stem, ending) = name.rsplit_once('.')?;
        let (ending, compression) = match ending {
            "gz" | "gzip" => (stem.rsplit_once('.')?.1, Some("gzip")),
            "zst" | "zstd" => (stem.rsplit_once('.')?.1, Some("zstd")),
            _ => (ending, None),
        };
        let format = Self::named(ending)
            .filter(|format| *format != Delta && (compression.is_none() || format.is_table_of_text()))?;
        Some((format, compression))
    }

    /// For a file whose name does not tell.
    pub fn of_bytes(blob: &Blob) -> Result<Self> {
        let start = feed::start_of(blob, 1 << 10)?;
        let marks: [(&[u8], Self); 5] = [
            (b"PAR1", Parquet),
            (b"ARROW1", Arrow),
            (b"\xff\xff\xff\xff", Arrow),
            (b"PK\x03\x04", Xlsx),
            (b"ORC", Orc),
        ];
        let marked = marks.iter().find(|(mark, format)| {
            start.starts_with(mark) && (*format != Orc || start.iter().any(|byte| *byte < b'\t'))
        });
        let first = start.iter().find(|byte| byte.is_ascii_graphic());
        Ok(marked.map_or(if matches!(first, Some(b'{' | b'[')) { Json } else { Csv }, |(_, format)| *format))
    }

    pub fn title(self) -> &'static str {
        FORMATS[self as usize].1
    }

    /// Values pass undecoded between formats of one system.
    pub fn system(self) -> &'static str {
        match self {
            Tsv => Csv.system(),
            Jsonl => Json.system(),
            _ => FORMATS[self as usize].2[0],
        }
    }

    pub fn has_own_types(self) -> bool {
        matches!(self, Parquet | Orc | Arrow | Delta)
    }

    pub fn is_table_of_text(self) -> bool {
        !self.has_own_types()
    }

    /// That of the files which hold its rows.
    pub fn of_files(self) -> Self {
        if self == Delta { Parquet } else { self }
    }

    pub fn compressions(self) -> &'static [&'static str] {
        match self.of_files() {
            Parquet => parquet::COMPRESSIONS,
            Arrow => &["lz4", "zstd", "none"],
            _ => &["gzip", "zstd", "none"],
        }
    }

    /// The type in which it holds the values of another.
    pub fn holder(self, ty: &Type) -> Type {
        match self {
            Delta => lake_type(ty),
            _ if self.is_table_of_text() && ty.is_nested() => Type::Json,
            _ => ty.clone(),
        }
    }

    pub fn open(self, blob: &Blob, opening: &Opening) -> Result<Arc<dyn Contents>> {
        Ok(match self {
            Parquet | Delta => parquet::open(blob, opening)?,
            Orc => Arc::new(orc::OrcFile::open(blob, opening)?),
            Arrow => Arc::new(ipc::ArrowFile::open(blob, opening)?),
            Csv | Tsv | Xlsx => Arc::new(csv::CsvFile::open(blob, self, opening)?),
            Jsonl | Json => Arc::new(json::JsonFile::open(blob, opening)?),
        })
    }

    /// `sample` shows what the values are like.
    pub fn encoder(
        self,
        out: Blocks,
        load: &Load,
        sample: Option<&RecordBatch>,
        writing: Writing,
    ) -> Result<Box<dyn Encoder>, Failure> {
        Ok(match self {
            Arrow => Box::new(ipc::ArrowEncoder::new(out, load, writing)?),
            _ if self.has_own_types() => Box::new(parquet::ParquetEncoder::new(out, load, sample, writing)?),
            _ => Box::new(TextEncoder::new(out, load, writing)?),
        })
    }
}

impl Writing {
    pub fn extension(&self) -> String {
        let packing = match self.compression.filter(|_| self.format.is_table_of_text()) {
            Some("gzip") => ".gz",
            Some("zstd") => ".zst",
            _ => "",
        };
        format!("{}{packing}", FORMATS[self.format as usize].2[0])
    }
}

/// The types of Delta and Hive have no unsigned numbers, no times of day and no UUIDs.
fn lake_type(ty: &Type) -> Type {
    let is_kept = |inner_type: &Type| lake_type(inner_type).arrow() == inner_type.arrow();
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
        Type::List { item } if !is_kept(item) => Type::Json,
        Type::Struct { fields } if !fields.iter().all(|(_, field_type)| is_kept(field_type)) => Type::Json,
        Type::Map { key, value } if !is_kept(key) || !is_kept(value) => Type::Json,
        _ => ty.clone(),
    }
}
