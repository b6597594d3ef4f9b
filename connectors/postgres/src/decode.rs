//! Decodes binary COPY fields into Arrow arrays. Each column's decoder is chosen once.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, NullBufferBuilder,
    PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use veilflow_connectors::Type;

use crate::{EPOCH_DAYS, EPOCH_MICROSECONDS, numeric};

type ArrayResult = Result<ArrayRef, ArrowError>;

/// Accumulates the values of one column.
trait ColumnBuilder: Send {
    /// `None` if the Arrow type cannot hold the value.
    fn push(&mut self, bytes: &[u8]) -> Option<()>;
    fn push_placeholder(&mut self);
    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult;
}

pub struct Decoder {
    values: Box<dyn ColumnBuilder>,
    nulls: NullBufferBuilder,
}

impl Decoder {
    pub fn new(ty: &Type) -> Self {
        Self { values: builder_for(ty), nulls: NullBufferBuilder::new(0) }
    }

    /// Consumes one length-prefixed field from `input`. Returns `None` if the Arrow type cannot hold the value.
    #[inline(always)]
    pub fn read(&mut self, input: &mut &[u8]) -> Option<()> {
        match next_field(input)? {
            Some(bytes) => {
                self.nulls.append_non_null();
                self.values.push(bytes)
            }
            None => {
                self.push_null();
                Some(())
            }
        }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        self.values.push_placeholder();
    }

    pub fn finish(&mut self) -> ArrayResult {
        self.values.finish(self.nulls.finish())
    }
}

#[inline(always)]
fn next_i32(input: &mut &[u8]) -> Option<i32> {
    let (word, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(i32::from_be_bytes(*word))
}

/// The bytes of the next field, which are `None` for NULL.
#[inline(always)]
pub fn next_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(next_i32(input)?) {
        Ok(length) => input.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn builder_for(ty: &Type) -> Box<dyn ColumnBuilder> {
    macro_rules! big_endian {
        ($arrow:ty, $native:ty) => {
            primitive::<$arrow>(ty, |bytes| Some(<$native>::from_be_bytes(bytes.try_into().ok()?)))
        };
    }
    match (ty, ty.arrow()) {
        (_, DataType::Int16) => big_endian!(Int16Type, i16),
        (_, DataType::Int32) => big_endian!(Int32Type, i32),
        (_, DataType::Int64) => big_endian!(Int64Type, i64),
        (_, DataType::UInt32) => big_endian!(UInt32Type, u32),
        (_, DataType::Float32) => big_endian!(Float32Type, f32),
        (_, DataType::Float64) => big_endian!(Float64Type, f64),
        (Type::Time { .. }, _) => big_endian!(Time64MicrosecondType, i64),
        (Type::Date, _) => primitive::<Date32Type>(ty, |bytes| match i32::from_be_bytes(bytes.try_into().ok()?) {
            i32::MIN => Some(-i32::MAX),
            day => Some(day.saturating_add(EPOCH_DAYS)),
        }),
        (Type::Timestamp { .. }, _) => {
            primitive::<TimestampMicrosecondType>(ty, |bytes| match i64::from_be_bytes(bytes.try_into().ok()?) {
                i64::MIN => Some(-i64::MAX),
                i64::MAX => Some(i64::MAX),
                // The last thirty years of PostgreSQL's range are outside Arrow's range.
                ticks => ticks.checked_add(EPOCH_MICROSECONDS).filter(|&ticks| ticks < i64::MAX),
            })
        }
        (_, DataType::Decimal128(_, scale)) => {
            primitive::<Decimal128Type>(ty, move |bytes| numeric::to_unscaled(bytes, scale as u8))
        }
        (_, DataType::Decimal256(precision, scale)) => primitive::<Decimal256Type>(ty, move |bytes| {
            let mut text = Vec::new();
            numeric::to_text(bytes, &mut text)?;
            // Arrow's parser counts digits in a `u8`.
            let text = str::from_utf8(&text).ok().filter(|digits| digits.len() < 256)?;
            parse_decimal::<Decimal256Type>(text, precision, scale).ok()
        }),
        (Type::Numeric, _) => variable(ty, numeric::to_text),
        // `jsonb` starts with a version byte, which is never the first byte of a JSON text.
        (Type::Json, _) => variable(ty, |bytes, out| copy(bytes.strip_prefix(&[1]).unwrap_or(bytes), out)),
        (Type::Boolean, _) => Box::new(FixedWidthBuilder::<1>(Vec::new())),
        (Type::Uuid, _) => Box::new(FixedWidthBuilder::<16>(Vec::new())),
        (Type::List { item }, DataType::List(field)) => {
            Box::new(ListBuilder { field, ends: vec![0], items: Decoder::new(item) })
        }
        (Type::Struct { fields }, DataType::Struct(arrow_fields)) => Box::new(RecordBuilder {
            fields: arrow_fields,
            members: fields.iter().map(|(_, ty)| Decoder::new(ty)).collect(),
        }),
        _ => variable(ty, copy),
    }
}

#[inline(always)]
fn copy(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}

/// Takes the items, and reserves capacity for a next batch of about the same size.
fn take<T>(items: &mut Vec<T>) -> Vec<T> {
    let capacity = (items.len() + items.len() / 16).min((4 << 20) / size_of::<T>());
    std::mem::replace(items, Vec::with_capacity(capacity))
}

fn take_offsets(ends: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let offsets = OffsetBuffer::new(take(ends).into());
    ends.push(0);
    offsets
}

struct PrimitiveBuilder<T: ArrowPrimitiveType, F> {
    data_type: DataType,
    values: Vec<T::Native>,
    parse: F,
}

fn primitive<T: ArrowPrimitiveType>(
    ty: &Type,
    parse: impl Fn(&[u8]) -> Option<T::Native> + Send + 'static,
) -> Box<dyn ColumnBuilder> {
    Box::new(PrimitiveBuilder::<T, _> { data_type: ty.arrow(), values: Vec::new(), parse })
}

impl<T: ArrowPrimitiveType, F: Fn(&[u8]) -> Option<T::Native> + Send> ColumnBuilder for PrimitiveBuilder<T, F> {
    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        (self.parse)(bytes).map(|value| self.values.push(value))
    }

    fn push_placeholder(&mut self) {
        self.values.push(Default::default());
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult {
        Ok(Arc::new(
            PrimitiveArray::<T>::try_new(take(&mut self.values).into(), nulls)?.with_data_type(self.data_type.clone()),
        ))
    }
}

struct VariableWidthBuilder<F> {
    is_text: bool,
    bytes: Vec<u8>,
    ends: Vec<i32>,
    append: F,
}

fn variable(ty: &Type, append: impl Fn(&[u8], &mut Vec<u8>) -> Option<()> + Send + 'static) -> Box<dyn ColumnBuilder> {
    Box::new(VariableWidthBuilder { is_text: ty.arrow() == DataType::Utf8, bytes: Vec::new(), ends: vec![0], append })
}

impl<F: Fn(&[u8], &mut Vec<u8>) -> Option<()> + Send> ColumnBuilder for VariableWidthBuilder<F> {
    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        (self.append)(bytes, &mut self.bytes)?;
        self.ends.push(self.bytes.len().try_into().ok()?);
        Some(())
    }

    fn push_placeholder(&mut self) {
        self.ends.push(self.bytes.len() as i32);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult {
        let offsets = take_offsets(&mut self.ends);
        let bytes = take(&mut self.bytes).into();
        Ok(match self.is_text {
            true => Arc::new(StringArray::try_new(offsets, bytes, nulls)?),
            false => Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?),
        })
    }
}

/// Builds booleans (1 byte) or UUIDs (16 bytes).
struct FixedWidthBuilder<const BYTES: usize>(Vec<[u8; BYTES]>);

impl<const BYTES: usize> ColumnBuilder for FixedWidthBuilder<BYTES> {
    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        bytes.try_into().ok().map(|value| self.0.push(value))
    }

    fn push_placeholder(&mut self) {
        self.0.push([0; BYTES]);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult {
        let bytes = take(&mut self.0).into_flattened();
        Ok(match BYTES {
            1 => Arc::new(BooleanArray::new(bytes.iter().map(|&byte| byte != 0).collect(), nulls)),
            _ => Arc::new(FixedSizeBinaryArray::try_new(BYTES as i32, bytes.into(), nulls)?),
        })
    }
}

struct ListBuilder {
    field: FieldRef,
    ends: Vec<i32>,
    items: Decoder,
}

impl ColumnBuilder for ListBuilder {
    /// Only a one-dimensional array with a lower bound of 1 can become a list.
    fn push(&mut self, mut bytes: &[u8]) -> Option<()> {
        let dimensions = next_i32(&mut bytes)?;
        let _has_nulls = next_i32(&mut bytes)?;
        let _element = next_i32(&mut bytes)?;
        let (length, lower_bound) =
            if dimensions == 0 { (0, 1) } else { (next_i32(&mut bytes)?, next_i32(&mut bytes)?) };
        if dimensions > 1 || lower_bound != 1 || length < 0 {
            return None;
        }
        (0..length).try_for_each(|_| self.items.read(&mut bytes))?;
        self.ends.push(self.ends.last()? + length);
        Some(())
    }

    fn push_placeholder(&mut self) {
        self.ends.extend_from_within(self.ends.len() - 1..);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult {
        Ok(Arc::new(ListArray::try_new(self.field.clone(), take_offsets(&mut self.ends), self.items.finish()?, nulls)?))
    }
}

struct RecordBuilder {
    fields: Fields,
    members: Vec<Decoder>,
}

impl ColumnBuilder for RecordBuilder {
    fn push(&mut self, mut bytes: &[u8]) -> Option<()> {
        next_i32(&mut bytes).filter(|&count| count as usize == self.members.len())?;
        self.members.iter_mut().try_for_each(|member| next_i32(&mut bytes).and_then(|_oid| member.read(&mut bytes)))
    }

    fn push_placeholder(&mut self) {
        self.members.iter_mut().for_each(Decoder::push_null);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayResult {
        let members = self.members.iter_mut().map(Decoder::finish).collect::<Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), members, nulls)?))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use veilflow_connectors::Unit;

    use super::*;

    #[test]
    fn any_bytes_give_one_valid_value_or_are_refused() {
        let unit = Unit::Microsecond;
        let number = Type::Decimal { precision: 9, scale: 2 };
        let plain = [
            Type::Boolean,
            Type::signed(32),
            Type::Float { bits: 64 },
            Type::Numeric,
            Type::TEXT,
            Type::Json,
            Type::Uuid,
            Type::Date,
        ];
        let others = [
            Type::Decimal { precision: 60, scale: 30 },
            Type::Time { unit },
            Type::Timestamp { unit, zone: None },
            number.clone(),
        ];
        let nested =
            [Type::List { item: number.into() }, Type::Struct { fields: vec![("a".into(), Type::signed(16))] }];
        let mut random = StdRng::seed_from_u64(1);
        let mut decoded = 0;
        for ty in plain.iter().chain(&others).chain(&nested).cycle().take(60_000) {
            // Lengths, counts and weights are small numbers or extreme ones.
            let mut random_u16 = || {
                [0, 0, 0, 1, 1, 2, 4, 8, 9999, 0x7fff, 0x8000, 0xffff, random.random::<u16>()]
                    [random.random_range(0..13)]
            };
            let body: Vec<u8> = (0..random_u16() % 17).flat_map(|_| random_u16().to_be_bytes()).collect();
            let field = [&(body.len() as i32).to_be_bytes()[..], &body].concat();
            let mut decoder = Decoder::new(ty);
            if let Some(Ok(values)) = decoder.read(&mut &field[..]).map(|()| decoder.finish()) {
                assert!(values.len() == 1 && values.to_data().validate_full().is_ok(), "{ty} from {body:?}");
                decoded += 1;
            }
        }
        assert!(decoded > 3000);
    }
}
