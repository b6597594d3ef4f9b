//! Detects file formats, and selects the reader and the encoder for each.

mod context;
mod csv;
mod dialect;
pub mod encoder;
mod format;
mod formulas;
mod inference;
mod ipc;
mod json;
mod orc;
mod parquet;
mod read_options;
pub mod reader;
mod records;
mod text_reader;
pub(super) mod text_writer;
mod totals_rows;
mod xlsx;

use std::sync::Arc;

use arrow::array::RecordBatch;
pub use context::{FooterCache, OpenContext};
pub use format::Format;
use format::Format::*;
pub use formulas::guard_warning;
pub use inference::{common_type, infer_type};
pub use parquet::Cipher;
pub use read_options::ReadOptions;
pub use text_writer::{TextEncoder, write_rows};
use veilflow_connectors::{Load, Result};
pub use xlsx::sheets;

use crate::blob::Blob;
use crate::formats::encoder::{BlockBuffer, EncodeError, Encoder, WriteOptions};
use crate::formats::reader::FormatReader;

impl Format {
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

    pub fn compressions(self) -> &'static [&'static str] {
        match self.data_file_format() {
            Parquet => parquet::COMPRESSIONS,
            Arrow => &["lz4", "zstd", "none"],
            _ => &["gzip", "zstd", "none"],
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
        write_options: WriteOptions,
    ) -> Result<Box<dyn Encoder>, EncodeError> {
        Ok(match self {
            Arrow => Box::new(ipc::ArrowEncoder::new(out, load, write_options)?),
            _ if self.is_typed() => Box::new(parquet::ParquetEncoder::new(out, load, sample, write_options)?),
            _ => Box::new(TextEncoder::new(out, load, write_options)?),
        })
    }
}
