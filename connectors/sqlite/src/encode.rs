//! Encodes Arrow arrays as SQLite values.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use rusqlite::types::ValueRef;
use veilflow_connectors::render::{exact_cast, texts};
use veilflow_connectors::{Load, Result, Type, ValueForm};

use crate::decode::from_verbatim;

/// A column in one of SQLite's storage classes.
pub enum EncodedColumn {
    Integers(Int64Array),
    Reals(Float64Array),
    Texts(StringArray),
    Blobs(BinaryArray),
    Verbatim(BinaryArray),
}

impl EncodedColumn {
    pub fn of_batch(batch: &RecordBatch, load: &Load) -> Result<Vec<Self>> {
        let columns = batch.columns().iter().zip(load.carried()).zip(&load.columns);
        columns.map(|((values, column), carried)| Self::new(values, &column.ty, carried.form)).collect()
    }

    fn new(values: &ArrayRef, ty: &Type, form: ValueForm) -> Result<Self> {
        Ok(match ty {
            _ if form == ValueForm::Verbatim => Self::Verbatim(values.as_binary().clone()),
            Type::Boolean | Type::Integer { bits: ..64, .. } | Type::Integer { signed: true, .. } => {
                Self::Integers(exact_cast(values, &DataType::Int64)?.as_primitive().clone())
            }
            Type::Float { .. } => Self::Reals(exact_cast(values, &DataType::Float64)?.as_primitive().clone()),
            Type::Bytes { .. } => Self::Blobs(exact_cast(values, &DataType::Binary)?.as_binary().clone()),
            _ => Self::Texts(texts(values, ty)?),
        })
    }

    pub fn value(&self, row: usize) -> ValueRef<'_> {
        match self {
            Self::Integers(column) if column.is_valid(row) => ValueRef::Integer(column.value(row)),
            // SQLite would store NaN as NULL.
            Self::Reals(column) if column.is_valid(row) && column.value(row).is_nan() => ValueRef::Text(b"NaN"),
            Self::Reals(column) if column.is_valid(row) => ValueRef::Real(column.value(row)),
            Self::Texts(column) if column.is_valid(row) => ValueRef::Text(column.value(row).as_bytes()),
            Self::Blobs(column) if column.is_valid(row) => ValueRef::Blob(column.value(row)),
            Self::Verbatim(column) if column.is_valid(row) => from_verbatim(column.value(row)),
            _ => ValueRef::Null,
        }
    }
}
