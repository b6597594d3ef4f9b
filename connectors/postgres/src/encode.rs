//! Encodes Arrow arrays as binary COPY fields, with one encoder for each column of a batch.

use std::cell::RefCell;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use veilflow_connectors::render::{exact_cast, renderer, ticks};
use veilflow_connectors::{Error, Result, Type, Unit};

use crate::types::WireFormat;
use crate::{EPOCH_DAYS, EPOCH_MICROSECONDS, numeric};

/// Why a value cannot be sent.
pub type EncodeError = &'static str;

/// Appends one length-prefixed field, for a row that is not NULL.
type WriteField = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<(), EncodeError> + Send>;

pub struct Encoder {
    nulls: Option<NullBuffer>,
    write: WriteField,
}

impl Encoder {
    /// An encoder for values of type `ty`, written to a column whose binary format is `wire`.
    pub fn new(values: &ArrayRef, ty: &Type, wire: &WireFormat) -> Result<Self> {
        Ok(Self {
            nulls: values.logical_nulls().filter(|nulls| nulls.null_count() > 0),
            write: field_writer(values, ty, wire)?,
        })
    }

    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            put_i32(-1, out);
            return Ok(());
        }
        (self.write)(row, out)
    }
}

#[inline(always)]
fn put_i32(word: i32, out: &mut Vec<u8>) {
    out.extend_from_slice(&word.to_be_bytes());
}

#[inline(always)]
fn field(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
    put_i32(bytes.len() as i32, out);
    out.extend_from_slice(bytes);
    Ok(())
}

/// Adds the length prefix to a field whose length is known only after it is written.
fn length_prefixed(write: impl Fn(usize, &mut Vec<u8>) -> Result<(), EncodeError> + Send + 'static) -> WriteField {
    Box::new(move |row, out| {
        put_i32(0, out);
        let start = out.len();
        write(row, out)?;
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        Ok(())
    })
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    values: &ArrayRef,
    bytes: impl Fn(T::Native) -> [u8; N] + Send + 'static,
) -> Result<WriteField> {
    let values = exact_cast(values, &T::DATA_TYPE)?.as_primitive::<T>().values().clone();
    Ok(Box::new(move |row, out| field(&bytes(values[row]), out)))
}

fn field_writer(values: &ArrayRef, ty: &Type, wire: &WireFormat) -> Result<WriteField> {
    if let Some(dictionary) = values.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty()) {
        let keys = dictionary.normalized_keys();
        let entry = field_writer(dictionary.values(), ty, wire)?;
        return Ok(Box::new(move |row, out| entry(keys[row], out)));
    }
    let scalar = match (wire, ty) {
        (WireFormat::Scalar(Type::Duration { .. }), Type::Duration { unit }) => return interval(values, *unit),
        (WireFormat::Scalar(scalar), _) => scalar,
        (WireFormat::Jsonb, _) => return text(values, ty, &[1]),
        (WireFormat::Array { element_oid, element }, Type::List { item }) => {
            return array(values, item, *element_oid, element);
        }
        (WireFormat::Record(wires), Type::Struct { fields }) => return record(values, fields, wires),
        _ => return Err(Error::internal(format_args!("{ty} cannot be written as {wire:?}"))),
    };
    match (scalar, scalar.arrow()) {
        (_, DataType::Int16) => fixed::<Int16Type, 2>(values, i16::to_be_bytes),
        (_, DataType::Int32) => fixed::<Int32Type, 4>(values, i32::to_be_bytes),
        (_, DataType::Int64) => fixed::<Int64Type, 8>(values, i64::to_be_bytes),
        (_, DataType::UInt32) => fixed::<UInt32Type, 4>(values, u32::to_be_bytes),
        (_, DataType::Float32) => fixed::<Float32Type, 4>(values, f32::to_be_bytes),
        (_, DataType::Float64) => fixed::<Float64Type, 8>(values, f64::to_be_bytes),
        (Type::Boolean, _) => fixed::<UInt8Type, 1>(values, u8::to_be_bytes),
        (Type::Date, _) => fixed::<Date32Type, 4>(values, |day| match day {
            i32::MAX => i32::MAX.to_be_bytes(),
            day if day == -i32::MAX => i32::MIN.to_be_bytes(),
            // A date that is too early must not become -infinity. It stays out of range, and the server rejects it.
            day => day.saturating_sub(EPOCH_DAYS).max(i32::MIN + 1).to_be_bytes(),
        }),
        (Type::Time { .. } | Type::Timestamp { .. }, _) => microseconds(values, ty),
        (Type::Numeric, _) => number(values, ty),
        (Type::Uuid, _) => {
            let values = values.as_fixed_size_binary().clone();
            Ok(Box::new(move |row, out| field(values.value(row), out)))
        }
        (Type::Bytes { .. }, _) => {
            let values = exact_cast(values, &DataType::Binary)?.as_binary::<i32>().clone();
            Ok(Box::new(move |row, out| field(values.value(row), out)))
        }
        _ => text(values, ty, &[]),
    }
}

fn text(values: &ArrayRef, ty: &Type, prefix: &'static [u8]) -> Result<WriteField> {
    if let (Some(values), []) = (values.as_string_opt::<i32>().cloned(), prefix) {
        return Ok(Box::new(move |row, out| field(values.value(row).as_bytes(), out)));
    }
    with_text(values, ty, move |text, out| {
        out.extend_from_slice(prefix);
        out.extend_from_slice(text.as_bytes());
        Ok(())
    })
}

fn with_text(
    values: &ArrayRef,
    ty: &Type,
    write: impl Fn(&str, &mut Vec<u8>) -> Result<(), EncodeError> + Send + 'static,
) -> Result<WriteField> {
    if let Some(values) = values.as_string_opt::<i32>().cloned() {
        return Ok(length_prefixed(move |row, out| write(values.value(row), out)));
    }
    let render = renderer(values, ty)?;
    let text = RefCell::new(String::new());
    Ok(length_prefixed(move |row, out| {
        let mut text = text.borrow_mut();
        text.clear();
        render(row, &mut text);
        write(&text, out)
    }))
}

fn number(values: &ArrayRef, ty: &Type) -> Result<WriteField> {
    let Some(decimals) = values.as_primitive_opt::<Decimal128Type>().cloned() else {
        return with_text(values, ty, |text, out| {
            numeric::from_text(text, out).ok_or("a value is not a number that `numeric` holds")
        });
    };
    let scale = decimals.scale() as u8;
    Ok(length_prefixed(move |row, out| {
        numeric::from_unscaled(decimals.value(row), scale, out);
        Ok(())
    }))
}

fn microseconds(values: &ArrayRef, ty: &Type) -> Result<WriteField> {
    const OUT_OF_RANGE: EncodeError = "a timestamp is outside PostgreSQL's range";
    let (unit, epoch) = match *ty {
        Type::Timestamp { unit, .. } => (unit, EPOCH_MICROSECONDS),
        Type::Time { unit } => (unit, 0),
        _ => return Err(Error::internal(format_args!("{ty} is not a time"))),
    };
    let ticks = ticks(values)?;
    let factor = Unit::Microsecond.per_second() / unit.per_second();
    Ok(Box::new(move |row, out| {
        let value = match ticks[row] {
            i64::MAX => i64::MAX,
            ticks if ticks <= -i64::MAX => i64::MIN,
            ticks if unit == Unit::Nanosecond && ticks % 1000 != 0 => return Err(HAS_NANOSECONDS),
            ticks if unit == Unit::Nanosecond => ticks / 1000 - epoch,
            ticks => ticks.checked_mul(factor).and_then(|ticks| ticks.checked_sub(epoch)).ok_or(OUT_OF_RANGE)?,
        };
        field(&value.to_be_bytes(), out)
    }))
}

const HAS_NANOSECONDS: EncodeError = "a value has nanoseconds, and PostgreSQL keeps only microseconds";

fn array(values: &ArrayRef, item: &Type, element_oid: u32, element: &WireFormat) -> Result<WriteField> {
    let lists = values.as_list::<i32>();
    let offsets = lists.offsets().clone();
    let items = Encoder::new(lists.values(), item, element)?;
    Ok(length_prefixed(move |row, out| {
        let start = offsets[row];
        let end = offsets[row + 1];
        // The server detects NULLs itself, and treats a length of 0 as an array with no dimensions.
        [1, 0, element_oid as i32, end - start, 1].into_iter().for_each(|word| put_i32(word, out));
        (start..end).try_for_each(|item| items.write(item as usize, out))
    }))
}

fn record(values: &ArrayRef, fields: &[(String, Type)], wires: &[(u32, WireFormat)]) -> Result<WriteField> {
    let members = values.as_struct().columns().iter().zip(fields).zip(wires);
    let members: Vec<_> = members
        .map(|((values, (_, ty)), (oid, wire))| Ok((*oid, Encoder::new(values, ty, wire)?)))
        .collect::<Result<_>>()?;
    Ok(length_prefixed(move |row, out| {
        put_i32(members.len() as i32, out);
        members.iter().try_for_each(|(oid, member)| {
            put_i32(*oid as i32, out);
            member.write(row, out)
        })
    }))
}

fn interval(values: &ArrayRef, unit: Unit) -> Result<WriteField> {
    let ticks = ticks(values)?;
    Ok(Box::new(move |row, out| {
        let nanoseconds = i128::from(ticks[row]) * i128::from(Unit::Nanosecond.per_second() / unit.per_second());
        let microseconds = i64::try_from(nanoseconds / 1000).map_err(|_| "a duration is outside PostgreSQL's range")?;
        if nanoseconds % 1000 != 0 {
            return Err(HAS_NANOSECONDS);
        }
        // Days and months follow, and are zero.
        field(&(u128::from(microseconds as u64) << 64).to_be_bytes(), out)
    }))
}
