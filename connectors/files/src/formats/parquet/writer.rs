//! Encodes batches as one Parquet file.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use veilflow_connectors::{Budget, Load, ValueForm};

use super::verbatim;
use crate::formats::encoder::{BlockBuffer, EncodeError, Encoder, WriteOptions};

const ROW_GROUP_ROWS: usize = 128 << 10;
/// The memory that a dictionary encoder allocates before its first value.
const DICTIONARY_BYTES: usize = 128 << 10;
const SAMPLE_ROWS: usize = 4096;

/// Encodes columns into row groups, together with verbatim columns that are already encoded.
pub struct ParquetEncoder {
    file: SerializedFileWriter<BlockBuffer>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    is_verbatim: Vec<bool>,
    budget: Budget,
    /// For each leaf of the open row group, its encoder, and its packed chunk if the column is verbatim.
    leaves: Vec<(ArrowColumnWriter, Option<Bytes>)>,
    rows: usize,
}

impl ParquetEncoder {
    /// `sample` is used to choose the columns' encodings.
    pub fn new(
        out: BlockBuffer,
        load: &Load,
        sample: Option<&RecordBatch>,
        write_options: WriteOptions,
    ) -> ParquetResult<Self> {
        let schema = load.schema();
        let budget = write_options.budget;
        let dictionaries_fit = load.columns.len() * DICTIONARY_BYTES < 2 * budget.write_buffer_bytes();
        let mut properties = properties(sample, write_options.compression).set_dictionary_enabled(dictionaries_fit);
        if let Some(cipher) = write_options.cipher {
            properties = properties.with_file_encryption_properties(cipher.encryption()?);
        }
        let (file, factory) =
            ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?.into_serialized_writer()?;
        let is_verbatim = load.columns.iter().map(|carried| carried.form == ValueForm::Verbatim).collect();
        Ok(Self { file, factory, schema, is_verbatim, budget, leaves: Vec::new(), rows: 0 })
    }

    fn end_group(&mut self) -> ParquetResult<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for (encoder, packed) in self.leaves.drain(..) {
            match packed {
                Some(packed) => verbatim::unpack(&packed, &mut group)?,
                None => encoder.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), EncodeError> {
        let is_full = match self.is_verbatim.iter().position(|is_verbatim| *is_verbatim) {
            Some(column) => verbatim::packed_in(batch.column(column)).is_some(),
            None => {
                let bytes: usize = self.leaves.iter().map(|(encoder, _)| encoder.memory_size()).sum();
                self.rows >= ROW_GROUP_ROWS || bytes > self.budget.write_buffer_bytes()
            }
        };
        if batch.num_rows() == 0 {
            return Ok(());
        } else if is_full || self.leaves.is_empty() {
            self.end_group()?;
            let encoders = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            self.leaves = encoders.into_iter().map(|encoder| (encoder, None)).collect();
        }
        let mut leaves = self.leaves.iter_mut();
        for ((field, values), &is_verbatim) in self.schema.fields().iter().zip(batch.columns()).zip(&self.is_verbatim) {
            if !is_verbatim {
                compute_leaves(field, values)?
                    .iter()
                    .zip(&mut leaves)
                    .try_for_each(|(leaf, (encoder, _))| encoder.write(leaf))?;
            } else if let Some((_, packed @ None)) = leaves.next() {
                *packed = verbatim::packed_in(values);
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn finish(&mut self) -> Result<(), EncodeError> {
        Ok(self.end_group().and_then(|()| self.file.finish()).map(drop)?)
    }
}

pub const COMPRESSIONS: &[&str] = &["snappy", "zstd", "gzip", "lz4", "brotli", "none"];

fn properties(sample: Option<&RecordBatch>, compression: Option<&str>) -> WriterPropertiesBuilder {
    let compression = match compression {
        Some("zstd") => Compression::ZSTD(Default::default()),
        Some("gzip") => Compression::GZIP(Default::default()),
        Some("lz4") => Compression::LZ4_RAW,
        Some("brotli") => Compression::BROTLI(Default::default()),
        Some("none") => Compression::UNCOMPRESSED,
        _ => Compression::SNAPPY,
    };
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        // Without this key, Hive would read dates before 1582 as Julian.
        .set_key_value_metadata(Some(vec![KeyValue::new("writer.date.proleptic".into(), "true".to_owned())]));
    for (field, values) in sample.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns())) {
        let Some((is_mostly_distinct, is_sorted)) = profile_values(values) else { continue };
        let path = ColumnPath::from(field.name().as_str());
        // The minimum and maximum of unsorted text do not help a reader to skip data.
        if !field.data_type().is_primitive() && !is_sorted {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
        }
        if !is_mostly_distinct {
            continue;
        }
        properties = properties.set_column_dictionary_enabled(path.clone(), false);
        // These encodings leave less work for Snappy, and give smaller files.
        let encoding = match field.data_type() {
            DataType::Utf8 | DataType::Binary => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            DataType::Int32
            | DataType::Int64
            | DataType::Date32
            | DataType::Timestamp(..)
            | DataType::Decimal128(..=18, _) => Encoding::DELTA_BINARY_PACKED,
            _ => continue,
        };
        properties = properties.set_column_encoding(path, encoding);
    }
    properties
}

/// Returns whether a column's values are mostly distinct, and whether their bytes are sorted. A dictionary of distinct
/// values would overflow and be discarded in every row group.
fn profile_values(values: &ArrayRef) -> Option<(bool, bool)> {
    if let Some(dictionary) = values.as_any_dictionary_opt() {
        let sample =
            arrow::compute::take(dictionary.values(), &dictionary.keys().slice(0, values.len().min(SAMPLE_ROWS)), None);
        return profile_values(&sample.ok()?).map(|(_, is_sorted)| (false, is_sorted));
    }
    let data = values.to_data();
    let rows = (0..values.len()).filter(|&row| values.is_valid(row)).take(SAMPLE_ROWS);
    let sample: Vec<&[u8]> = match (values.data_type().primitive_width(), values.data_type()) {
        (Some(width), _) => rows.map(|row| &data.buffers()[0][(data.offset() + row) * width..][..width]).collect(),
        (_, DataType::Utf8) => rows.map(|row| values.as_string::<i32>().value(row).as_bytes()).collect(),
        (_, DataType::Binary) => rows.map(|row| values.as_binary::<i32>().value(row)).collect(),
        (_, DataType::FixedSizeBinary(_)) => rows.map(|row| values.as_fixed_size_binary().value(row)).collect(),
        _ => return None,
    };
    // A small table is written with the default encodings.
    (sample.len() >= 100)
        .then(|| (sample.iter().collect::<HashSet<_>>().len() * 10 > sample.len() * 9, sample.is_sorted()))
}
