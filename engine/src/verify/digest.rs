//! Sums of hashes, which are equal for the same rows in any order and in any system's types.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Batches, Result, Type, exact_cast, texts};

/// The form in which the two sides of a column are compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Common {
    /// Both have the same type of fixed width.
    Bits,
    Float,
    Text,
    Unpadded,
    /// Text without zeros at the end of a fraction.
    Number,
    Json,
    /// Text without UTC's offset and without midnight, which a system may have no way to leave out or to say.
    Moment,
    /// A flag, which some systems keep as a number.
    Flag,
}

impl Common {
    /// `None` if the target respells the values in a way that is not known here.
    pub fn of(source: &Type, target: &Type, is_masked: bool) -> Option<Self> {
        let either = |test: fn(&Type) -> bool| test(source) || test(target);
        Some(match (source, target) {
            _ if source == target && source.arrow().is_primitive() => Self::Bits,
            _ if source == target && !is_masked => Self::Text,
            (Type::Duration { .. }, Type::Other) => return None,
            // Only the source has values that the type cannot hold, so only its values come in its own spelling.
            (Type::Other, Type::List { .. } | Type::Struct { .. } | Type::Timestamp { .. }) => return None,
            (Type::Float { .. }, Type::Float { .. }) => Self::Float,
            (Type::Date | Type::Timestamp { .. }, Type::Date | Type::Timestamp { .. }) => Self::Moment,
            _ if either(|ty| *ty == Type::Boolean) => Self::Flag,
            _ if either(|ty| matches!(ty, Type::Decimal { .. } | Type::Numeric)) => Self::Number,
            _ if either(|ty| matches!(ty, Type::Text { padded: true, .. })) => Self::Unpadded,
            _ if either(|ty| *ty == Type::Json) => Self::Json,
            _ => Self::Text,
        })
    }

    fn hashes(self, values: &ArrayRef, ty: &Type) -> Result<Vec<u64>> {
        let hash = |bytes: Option<&[u8]>| {
            let mut hasher = DefaultHasher::new();
            bytes.inspect(|bytes| [bytes, &b"."[..]].iter().for_each(|part| hasher.write(part)));
            hasher.finish()
        };
        if matches!(self, Self::Bits | Self::Float) {
            let values = exact_cast(values, &if self == Self::Float { DataType::Float64 } else { ty.arrow() })?;
            let (data, width) = (values.to_data(), values.data_type().primitive_width().unwrap_or(1));
            let floats = values.as_primitive_opt::<Float64Type>().filter(|_| self == Self::Float);
            // SQLite keeps neither the bits of a NaN nor the sign of a zero.
            let of_row = |row: usize| match floats.map(|floats| floats.value(row)) {
                Some(float) => hash(Some(&if float.is_nan() { f64::NAN } else { float + 0.0 }.to_le_bytes())),
                None => hash(Some(&data.buffers()[0][(data.offset() + row) * width..][..width])),
            };
            return Ok((0..values.len())
                .map(|row| if values.is_valid(row) { of_row(row) } else { hash(None) })
                .collect());
        }
        let of_text = |text: &str| match self {
            Self::Moment => hash(Some(text.trim_end_matches("+00:00").trim_end_matches(" 00:00:00").as_bytes())),
            Self::Flag => hash(Some(text.replace("true", "1").replace("false", "0").as_bytes())),
            Self::Unpadded => hash(Some(text.trim_end_matches(' ').as_bytes())),
            Self::Number if text.contains('.') => {
                hash(Some(text.trim_end_matches('0').trim_end_matches('.').as_bytes()))
            }
            Self::Json if let Ok(mut json) = serde_json::from_str::<serde_json::Value>(text) => {
                json.sort_all_objects();
                hash(Some(json.to_string().as_bytes()))
            }
            _ => hash(Some(text.as_bytes())),
        };
        Ok(texts(values, ty)?.iter().map(|text| text.map_or_else(|| hash(None), of_text)).collect())
    }
}

/// A column of the batches, and how to hash it.
#[derive(Clone)]
pub struct Part {
    pub index: usize,
    pub ty: Type,
    pub common: Common,
    /// Whether its values belong to their rows, as shuffled ones do not.
    pub is_in_row: bool,
}

#[derive(Clone, Default)]
pub struct Digest {
    pub count: u64,
    pub columns: Vec<u64>,
    pub rows: u64,
}

impl Digest {
    pub async fn of(chunks: Vec<Batches>, parts: Vec<Part>, workers: usize) -> Result<Self> {
        let (empty, parts) = (Self { columns: vec![0; parts.len()], ..Self::default() }, Arc::new(parts));
        let start = |batches: Batches| {
            let parts = parts.clone();
            AbortOnDropHandle::new(tokio::spawn(
                batches.try_fold(empty.clone(), move |digest, batch| std::future::ready(digest.with(&batch, &parts))),
            ))
        };
        let (mut digests, mut total) = (stream::iter(chunks).map(start).buffer_unordered(workers), empty.clone());
        while let Some(digest) = digests.next().await {
            let digest = digest??;
            (total.count, total.rows) = (total.count + digest.count, total.rows.wrapping_add(digest.rows));
            total.columns.iter_mut().zip(digest.columns).for_each(|(sum, own)| *sum = sum.wrapping_add(own));
        }
        Ok(total)
    }

    fn with(mut self, batch: &RecordBatch, parts: &[Part]) -> Result<Self> {
        let mut rows = vec![DefaultHasher::new(); batch.num_rows()];
        for (part, sum) in parts.iter().zip(&mut self.columns) {
            let hashes = part.common.hashes(batch.column(part.index), &part.ty)?;
            *sum = hashes.iter().fold(*sum, |sum, hash| sum.wrapping_add(*hash));
            rows.iter_mut().zip(hashes).filter(|_| part.is_in_row).for_each(|(row, hash)| row.write_u64(hash));
        }
        self.rows = rows.iter().fold(self.rows, |sum, row| sum.wrapping_add(row.finish()));
        self.count += batch.num_rows() as u64;
        Ok(self)
    }
}
