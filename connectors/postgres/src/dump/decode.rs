//! Decodes the text form of COPY.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::dump::{RowLayout, malformed_row_error, without_ending};
use veilflow_connectors::parse::Decoder;
use veilflow_connectors::{Budget, Column, Error, Result, Scan, Type, ValueForm};

/// Whether a column's values can pass from one dump to another as their text, which costs nothing and changes nothing.
/// Text itself is always decoded, because it may be screened.
pub fn supports_verbatim(column: &Column) -> bool {
    !(column.ty.arrow() == DataType::Utf8 || column.ty.is_nested() || matches!(column.ty, Type::Bytes { .. }))
}

fn unescape<'a>(mut field: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    while let Some((at, &escaped)) = memchr::memchr(b'\\', field).and_then(|at| Some((at, field.get(at + 1)?))) {
        buffer.extend_from_slice(&field[..at]);
        buffer.push(match escaped {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 8,
            b'v' => 11,
            b'f' => 12,
            other => other,
        });
        field = &field[at + 2..];
    }
    buffer.extend_from_slice(field);
    buffer
}

/// Converts the server's text of a value to what a [`Decoder`] takes. `None` if it is not of that type.
#[inline]
fn neutral_text<'a>(text: &'a [u8], ty: &Type) -> Option<Cow<'a, [u8]>> {
    Some(match (ty, text) {
        (Type::Boolean, b"t") => b"1".into(),
        (Type::Boolean, b"f") => b"0".into(),
        (Type::Bytes { .. }, _) => hex::decode(text.strip_prefix(b"\\x")?).ok()?.into(),
        (Type::Date | Type::Timestamp { .. }, [date @ .., b' ', b'B', b'C']) => {
            let (year, rest) = str::from_utf8(date).ok()?.split_once('-')?;
            format!("{:+05}-{rest}", 1 - year.parse::<i32>().ok()?).into_bytes().into()
        }
        _ => text.into(),
    })
}

/// A value that the neutral type cannot hold, such as `infinity` or an array of arrays, keeps its text.
fn widen(ty: &Type, _: &[u8]) -> Option<Type> {
    match ty {
        Type::Decimal { .. } => Some(Type::Numeric),
        Type::Date | Type::Timestamp { .. } => Some(Type::Other),
        _ => None,
    }
}

type Items = Vec<Option<Vec<u8>>>;

/// Splits the text of an array, `{a,b}`, or of a record, `(a,b)`. `None` for an array with several dimensions or with
/// other bounds.
fn split(text: &[u8], is_array: bool) -> Option<Items> {
    let inside = if is_array {
        text.strip_prefix(b"{")?.strip_suffix(b"}")?
    } else {
        text.strip_prefix(b"(")?.strip_suffix(b")")?
    };
    let mut items = Items::new();
    let mut bytes = inside.iter().copied().peekable();
    let mut has_more = !(is_array && inside.is_empty());
    while has_more {
        let mut item = Vec::new();
        let is_quoted = bytes.next_if_eq(&b'"').is_some();
        while is_quoted && let Some(byte) = bytes.next() {
            match byte {
                b'\\' => item.push(bytes.next()?),
                b'"' if is_array || bytes.next_if_eq(&b'"').is_none() => break,
                byte => item.push(byte),
            }
        }
        item.extend(std::iter::from_fn(|| bytes.next_if(|byte| *byte != b',')));
        if is_array && !is_quoted && item.starts_with(b"{") {
            return None;
        }
        let is_null = !is_quoted && if is_array { item == b"NULL" } else { item.is_empty() };
        items.push((!is_null).then_some(item));
        has_more = bytes.next().is_some();
    }
    Some(items)
}

/// Builds an array of any type from the server's texts. `None` if one of them does not fit.
fn nested(texts: &[Option<&[u8]>], ty: &Type) -> Option<ArrayRef> {
    let nulls = || Some(texts.iter().map(Option::is_some).collect::<NullBuffer>());
    let parts = |is_array| {
        texts
            .iter()
            .map(|text| text.map_or(Some(Items::new()), |text| split(text, is_array)))
            .collect::<Option<Vec<Items>>>()
    };
    match (ty, ty.arrow()) {
        (Type::List { item }, DataType::List(field)) => {
            let lists = parts(true)?;
            let items: Vec<Option<&[u8]>> = lists.iter().flatten().map(Option::as_deref).collect();
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            Some(Arc::new(ListArray::try_new(field, offsets, nested(&items, item)?, nulls()).ok()?))
        }
        (Type::Struct { fields }, DataType::Struct(arrow_fields)) => {
            let records = parts(false)?;
            let member = |(index, (_, ty)): (usize, &(String, Type))| {
                nested(&records.iter().map(|record| record.get(index)?.as_deref()).collect::<Vec<_>>(), ty)
            };
            let members = fields.iter().enumerate().map(member).collect::<Option<_>>()?;
            Some(Arc::new(StructArray::try_new(arrow_fields, members, nulls()).ok()?))
        }
        _ => {
            let mut decoder = Decoder::new(ty.clone());
            for text in texts {
                match text {
                    Some(text) => decoder.push(&neutral_text(text, ty)?)?,
                    None => decoder.push_null(),
                }
            }
            decoder.finish()
        }
    }
}

/// The scan with text in the place of each nested type.
fn flattened(scan: &Scan) -> Scan {
    let mut table = (*scan.table).clone();
    table.columns.iter_mut().filter(|column| column.ty.is_nested()).for_each(|column| column.ty = Type::TEXT);
    let fields: Vec<_> = scan.columns.iter().map(|carried| carried.plain_field(&table)).collect();
    Scan { table: table.into(), schema: arrow::datatypes::Schema::new(fields).into(), ..scan.clone() }
}

fn with_nested_values(batch: RecordBatch, scan: &Scan) -> Result<RecordBatch> {
    let column = |(index, values): (usize, &ArrayRef)| match &scan.table.columns[scan.columns[index].column].ty {
        ty if ty.is_nested() => {
            let texts: Vec<Option<&[u8]>> =
                values.as_string::<i32>().iter().map(|text| text.map(str::as_bytes)).collect();
            nested(&texts, ty).ok_or_else(|| {
                Error::type_mismatch_error(&scan.label(index), scan.columns[index].column, Type::Other)
                    .about(&scan.table.name)
            })
        }
        _ => Ok(values.clone()),
    };
    let columns: Vec<ArrayRef> = batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
    if columns.iter().all(|values| !values.data_type().is_nested()) {
        return Ok(batch);
    }
    RecordBatch::try_new(scan.schema.clone(), columns).map_err(Error::internal)
}

pub fn decode(block: &[u8], layout: &RowLayout, scan: &Scan, budget: Budget) -> Result<Vec<RecordBatch>> {
    let converted;
    let block = if layout.prefix.is_empty() {
        block
    } else {
        converted = super::inserts::to_copy_text(block).ok_or_else(|| malformed_row_error(scan))?;
        &converted
    };
    let (positions, missing) = layout.positions(scan);
    let mut batcher = Batcher::new(flattened(scan), budget, widen);
    let mut batches = Vec::new();
    let mut buffer = Vec::new();
    let mut line_start = 0;
    for line_end in memchr::memchr_iter(b'\n', block) {
        let line = without_ending(&block[line_start..line_end]);
        line_start = line_end + 1;
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        let ends = memchr::memchr_iter(b'\t', line).chain([line.len()]);
        let mut fields = ends.scan(0, |start, end| Some(&line[std::mem::replace(start, end + 1)..end]));
        for position in &positions {
            let field = fields.next().ok_or_else(|| malformed_row_error(scan))?;
            let &Some(position) = position else { continue };
            match if has_escapes && field != b"\\N" {
                Some(unescape(field, &mut buffer))
            } else {
                Some(field).filter(|_| !has_escapes)
            } {
                Some(text) if scan.columns[position].form == ValueForm::Neutral => {
                    let text = neutral_text(text, batcher.ty(position))
                        .ok_or_else(|| batcher.type_mismatch_error(position, text))?;
                    batcher.push(position, Some(&text))?;
                }
                text => batcher.push(position, text)?,
            }
        }
        if fields.next().is_some() && !positions.is_empty() {
            return Err(malformed_row_error(scan));
        }
        missing.iter().try_for_each(|&position| batcher.push(position, None))?;
        if batcher.end_row() {
            batches.extend(batcher.take()?);
        }
    }
    batches.into_iter().chain(batcher.take()?).map(|batch| with_nested_values(batch, scan)).collect()
}
