//! Reads Spark's and Impala's 96-bit timestamps, whose range and precision no Arrow type can match together. They are
//! read as microseconds unless a value is more precise.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use parquet::basic::Type as Physical;
use parquet::column::reader::{get_column_reader, get_typed_column_reader};
use parquet::data_type::Int96Type;
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::SchemaDescriptor;
use veilflow_connectors::{Type, Unit};

use crate::blob::Blob;

/// Returns the column index and the leaf index of each INT96 leaf.
pub fn leaves(schema: &SchemaDescriptor) -> impl Iterator<Item = (usize, usize)> {
    let is_int96 = |leaf: &usize| schema.column(*leaf).physical_type() == Physical::INT96;
    (0..schema.num_columns()).filter(is_int96).map(|leaf| (schema.get_column_root_idx(leaf), leaf))
}

/// Sets the unit of every timestamp in a type.
pub fn with_unit(ty: &Type, unit: Unit) -> Type {
    let inner = |ty: &Type| Box::new(with_unit(ty, unit));
    match ty {
        Type::Timestamp { zone, .. } => Type::Timestamp { unit, zone: zone.clone() },
        Type::List { item } => Type::List { item: inner(item) },
        Type::Struct { fields } => {
            Type::Struct { fields: fields.iter().map(|(name, ty)| (name.clone(), *inner(ty))).collect() }
        }
        Type::Map { key, value } => Type::Map { key: inner(key), value: inner(value) },
        other => other.clone(),
    }
}

/// Sets the unit of every timestamp in a file's Arrow field, and keeps the field's structure, as the reader requires.
pub fn field_with_unit(field: &Field, unit: Unit) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(_, zone) => Type::Timestamp { unit, zone: zone.as_deref().map(String::from) }.arrow(),
        DataType::List(item) => DataType::List(field_with_unit(item, unit)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| field_with_unit(field, unit)).collect()),
        DataType::Map(pair, sorted) => DataType::Map(field_with_unit(pair, unit), *sorted),
        other => other.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type))
}

/// Whether every value of a leaf is a whole number of `unit`s that fits in 64 bits.
pub fn fits(file: &Arc<Blob>, group: &RowGroupMetaData, leaf: usize, unit: Unit) -> Result<bool> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let pages = SerializedPageReader::new(file.clone(), group.column(leaf), group.num_rows() as usize, None)?;
    let mut reader =
        get_typed_column_reader::<Int96Type>(get_column_reader(group.schema_descr().column(leaf), Box::new(pages)));
    let nanos_per_tick = i128::from(Unit::Nanosecond.per_second() / unit.per_second());
    loop {
        let mut definitions = Vec::new();
        let mut repetitions = Vec::new();
        let mut values = Vec::new();
        if reader.read_records(8192, Some(&mut definitions), Some(&mut repetitions), &mut values)?.0 == 0 {
            return Ok(true);
        }
        for value in values {
            let nanos_of_day = i64::from(value.data()[1]) << 32 | i64::from(value.data()[0]);
            let day = value.data()[2] as i32;
            let nanoseconds = (i128::from(day) - JULIAN_DAY_OF_1970) * 86_400_000_000_000 + i128::from(nanos_of_day);
            // Spark's arithmetic overflows in its last years, and the reader's undoes that at microsecond precision.
            if nanoseconds % nanos_per_tick != 0 || unit == Unit::Nanosecond && i64::try_from(nanoseconds).is_err() {
                return Ok(false);
            }
        }
    }
}
