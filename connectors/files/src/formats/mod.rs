//! Detects file formats, and selects the reader and the encoder for each.

mod csv;
mod dialect;
mod formulas;
mod inference;
mod ipc;
mod json;
mod orc;
mod parquet;
mod read_options;
mod records;
mod text_reader;
pub(super) mod text_writer;
mod totals_rows;
mod xlsx;

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
pub use formulas::guard_warning;
pub use inference::{common_type, infer_type};
pub use parquet::{Cipher, FooterCache};
pub use read_options::ReadOptions;
pub use text_writer::{TextEncoder, write_rows};
use veilflow_connectors::{Budget, Load, Result, Table, TableName, Type, Unit};
pub use xlsx::sheets;

use crate::blob::Blob;
use crate::data_file::FormatReader;
use crate::writer::{BlockBuffer, EncodeError, Encoder, Writing};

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

/// What a format's reader is told about a file before opening it.
#[derive(Clone)]
pub struct OpenContext {
    pub table: TableName,
    /// The table's definition from a manifest. If it is set, a text file is known to be in Veilflow's output format.
    pub declared: Option<Arc<Table>>,
    /// Whether all text columns were guarded against spreadsheet formulas, instead of only the masked columns.
    pub guards_all_text: bool,
    pub read_options: ReadOptions,
    pub budget: Budget,
    pub footer_cache: Arc<Mutex<FooterCache>>,
}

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

    /// Detects the format from the first bytes, for a file whose name does not show it.
    pub fn sniff(blob: &Blob) -> Result<Self> {
        let start = text_reader::read_prefix(blob, 1 << 10)?;
        let magic_numbers: [(&[u8], Self); 5] = [
            (b"PAR1", Parquet),
            (b"ARROW1", Arrow),
            (b"\xff\xff\xff\xff", Arrow),
            (b"PK\x03\x04", Xlsx),
            (b"ORC", Orc),
        ];
        let matched = magic_numbers.iter().find(|(magic, format)| {
            start.starts_with(magic) && (*format != Orc || start.iter().any(|byte| *byte < b'\t'))
        });
        let first = start.iter().find(|byte| byte.is_ascii_graphic());
        Ok(matched.map_or(if matches!(first, Some(b'{' | b'[')) { Json } else { Csv }, |(_, format)| *format))
    }

    pub fn title(self) -> &'static str {
        FORMATS[self as usize].1
    }

    /// Values can be copied verbatim between formats of the same system.
    pub fn system(self) -> &'static str {
        match self {
            Tsv => Csv.system(),
            Jsonl => Json.system(),
            _ => FORMATS[self as usize].2[0],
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

    pub fn compressions(self) -> &'static [&'static str] {
        match self.data_file_format() {
            Parquet => parquet::COMPRESSIONS,
            Arrow => &["lz4", "zstd", "none"],
            _ => &["gzip", "zstd", "none"],
        }
    }

    /// The type in which this format stores values of type `ty`.
    pub fn holder(self, ty: &Type) -> Type {
        match self {
            Delta => lake_type(ty),
            _ if self.is_textual() && ty.is_nested() => Type::Json,
            _ => ty.clone(),
        }
    }

    pub fn open(self, blob: &Blob, context: &OpenContext) -> Result<Arc<dyn FormatReader>> {
        Ok(match self {
            Parquet | Delta => parquet::open(blob, context)?,
            Orc => Arc::new(orc::OrcFile::open(blob, context)?),
            Arrow => Arc::new(ipc::ArrowFile::open(blob, context)?),
            Csv | Tsv | Xlsx => Arc::new(csv::CsvFile::open(blob, self, context)?),
            Jsonl | Json => Arc::new(json::JsonFile::open(blob, context)?),
        })
    }

    /// `sample` is used to choose the columns' encodings.
    pub fn encoder(
        self,
        out: BlockBuffer,
        load: &Load,
        sample: Option<&RecordBatch>,
        write_options: Writing,
    ) -> Result<Box<dyn Encoder>, EncodeError> {
        Ok(match self {
            Arrow => Box::new(ipc::ArrowEncoder::new(out, load, write_options)?),
            _ if self.is_typed() => Box::new(parquet::ParquetEncoder::new(out, load, sample, write_options)?),
            _ => Box::new(TextEncoder::new(out, load, write_options)?),
        })
    }
}

impl Writing {
    pub fn extension(&self) -> String {
        let compression = match self.compression.filter(|_| self.format.is_textual()) {
            Some("gzip") => ".gz",
            Some("zstd") => ".zst",
            _ => "",
        };
        format!("{}{compression}", FORMATS[self.format as usize].2[0])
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
