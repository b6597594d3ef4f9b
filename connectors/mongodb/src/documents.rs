//! Converts documents to rows and back. A verbatim value is a BSON element without its name.

use std::fmt::Write;

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::ElementType;
use mongodb::bson::{Decimal128, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use veilflow_connectors::batcher::{Batcher, ColumnLookup};
use veilflow_connectors::parse::without_exponent;
use veilflow_connectors::render::{exact_cast, texts, ticks};
use veilflow_connectors::{Budget, Column, Error, Load, Result, Scan, Type, ValueForm};

use crate::{SYSTEM, bson_error, extended_json};

const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// The BSON type, as `$type` names it, for a column from another system. `None` means that any type may occur.
pub fn bson_type(ty: &Type) -> Option<&'static str> {
    Some(match *ty {
        Type::Boolean => "bool",
        Type::Integer { bits, signed } if bits + u8::from(!signed) <= 32 => "int",
        Type::Integer { bits, signed } if bits + u8::from(!signed) <= 64 => "long",
        Type::Integer { .. } | Type::Decimal { .. } | Type::Numeric => "decimal",
        Type::Float { .. } => "double",
        Type::Date | Type::Timestamp { .. } => "date",
        Type::Uuid => "uuid",
        Type::Bytes { .. } => "binData",
        Type::Json => return None,
        _ => "string",
    })
}

pub struct DocumentReader {
    pub batcher: Batcher,
    /// The names of the table's columns, and for each its position in the scan.
    names: ColumnLookup,
    scan_positions: Vec<Option<usize>>,
    is_seen: Vec<bool>,
    bytes: Vec<u8>,
    text: String,
}

impl DocumentReader {
    pub fn new(scan: &Scan, budget: Budget) -> Self {
        let scan_position = |column: usize| scan.columns.iter().position(|carried| carried.column == column);
        let mut names = ColumnLookup::default();
        scan.table.columns.iter().for_each(|column| _ = names.add(&column.name));
        names.find("_id", 0).unwrap_or_else(|| names.add("_id"));
        let scan_positions = (0..names.names.len()).map(scan_position).collect();
        let widen = |ty: &Type, _: &[u8]| (*ty != Type::Json).then_some(Type::Json);
        let batcher = Batcher::new(scan.extended(scan.with_ids.then_some(Type::signed(64))), budget, widen);
        Self {
            batcher,
            names,
            scan_positions,
            is_seen: vec![false; scan.columns.len()],
            bytes: Vec::new(),
            text: String::new(),
        }
    }

    /// Adds a document as a row, and returns whether the batch is full.
    pub fn add(&mut self, document: &RawDocument, id: Option<i64>) -> Result<bool> {
        // The elements follow the document's four-byte length.
        let mut start = 4;
        let mut expected_index = 0;
        for element in document.iter_elements() {
            let element = element.map_err(bson_error)?;
            let name = element.key().as_str();
            let value_start = start + element.key().len() + 2;
            start = value_start + element.size();
            let table = &self.batcher.scan.table.name;
            let name_index = self.names.find(name, expected_index).inspect(|index| expected_index = index + 1);
            let column = match name_index.map(|index| self.scan_positions[index]) {
                Some(None) => continue,
                Some(Some(column)) if !std::mem::replace(&mut self.is_seen[column], true) => column,
                Some(_) => {
                    return Err(Error::new(
                        format!("a document has {} twice", table.label(name)),
                        "remove one of them",
                    ));
                }
                None => return Err(Error::new(format!("{table} got a new field during the run"), "run again")),
            };
            if self.batcher.scan.columns[column].form == ValueForm::Verbatim {
                self.bytes.clear();
                self.bytes.push(element.element_type() as u8);
                self.bytes.extend_from_slice(&document.as_bytes()[value_start..start]);
                self.batcher.push(column, Some(&self.bytes))?;
            } else {
                self.push(column, element.value().map_err(bson_error)?)?;
            }
        }
        for column in 0..self.is_seen.len() {
            if !std::mem::take(&mut self.is_seen[column]) {
                self.batcher.push(column, None)?;
            }
        }
        id.map_or(Ok(()), |id| self.batcher.push_count(self.is_seen.len(), id))?;
        Ok(self.batcher.end_row())
    }

    fn push(&mut self, column: usize, value: RawBsonRef) -> Result<()> {
        let batcher = &mut self.batcher;
        let text = &mut self.text;
        text.clear();
        match (batcher.ty(column), value) {
            (_, RawBsonRef::Null) => return batcher.push(column, None),
            (Type::Json, _) => {
                extended_json::write(value, text).map_err(|error| error.within(batcher.scan.label(column)))?
            }
            (ty, RawBsonRef::String(string)) if bson_type(ty) == Some("string") => {
                return batcher.push(column, Some(string.as_bytes()));
            }
            (Type::Text { .. }, RawBsonRef::ObjectId(id)) => text.push_str(&id.to_hex()),
            (Type::Boolean, RawBsonRef::Boolean(flag)) => return batcher.push_count(column, flag.into()),
            (Type::Integer { .. } | Type::Float { .. }, RawBsonRef::Int32(number)) => {
                return batcher.push_count(column, number.into());
            }
            (Type::Integer { .. }, RawBsonRef::Int64(number)) => return batcher.push_count(column, number),
            (Type::Float { .. }, RawBsonRef::Double(number)) => write!(text, "{number:?}").map_err(Error::internal)?,
            (ty, RawBsonRef::Decimal128(number)) if ty.is_exact_number() => {
                text.extend(without_exponent(&number.to_string()))
            }
            (Type::Timestamp { .. }, RawBsonRef::DateTime(time)) => {
                return batcher.push_count(column, time.timestamp_millis());
            }
            (Type::Date, RawBsonRef::DateTime(time)) if time.timestamp_millis() % MILLISECONDS_PER_DAY == 0 => {
                return batcher.push_count(column, time.timestamp_millis() / MILLISECONDS_PER_DAY);
            }
            (Type::Uuid, RawBsonRef::Binary(binary)) if u8::from(binary.subtype) == 4 => {
                text.push_str(&hex::encode(binary.bytes))
            }
            (Type::Bytes { .. }, RawBsonRef::Binary(binary)) if u8::from(binary.subtype) == 0 => {
                return batcher.push(column, Some(binary.bytes));
            }
            _ => return Err(batcher.type_mismatch_error(column, &[])),
        }
        batcher.push(column, Some(text.as_bytes()))
    }
}

/// One column's values, in the form from which its BSON type is encoded.
enum ColumnValues {
    Integers(ScalarBuffer<i64>),
    Floats(ScalarBuffer<f64>),
    Bytes(BinaryArray),
}

struct FieldEncoder<'a> {
    column: &'a Column,
    /// The name of the BSON type to write, or `None` for a verbatim column.
    kind: Option<&'static str>,
    values: ColumnValues,
    writes_null: bool,
}

impl FieldEncoder<'_> {
    /// Appends the value in `row`, and returns its BSON element type. Returns `None` if BSON cannot hold the value.
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Option<u8> {
        let mut put = |kind: ElementType, parts: &[&[u8]]| {
            parts.iter().for_each(|part| out.extend_from_slice(part));
            Some(kind as u8)
        };
        let length = |bytes: usize| (bytes as i32).to_le_bytes();
        match (self.kind, &self.values) {
            (_, ColumnValues::Floats(numbers)) => put(ElementType::Double, &[&numbers[row].to_le_bytes()]),
            (Some("bool"), ColumnValues::Integers(flags)) => put(ElementType::Boolean, &[&[flags[row] as u8]]),
            (Some("int"), ColumnValues::Integers(numbers)) => {
                put(ElementType::Int32, &[&(numbers[row] as i32).to_le_bytes()])
            }
            (Some("long"), ColumnValues::Integers(numbers)) => put(ElementType::Int64, &[&numbers[row].to_le_bytes()]),
            (_, ColumnValues::Integers(ticks)) => {
                let milliseconds_per_tick = if self.column.ty == Type::Date { MILLISECONDS_PER_DAY } else { 1 };
                put(ElementType::DateTime, &[&(ticks[row] * milliseconds_per_tick).to_le_bytes()])
            }
            (kind, ColumnValues::Bytes(cells)) => match (kind, cells.value(row)) {
                (None, element) => put(ElementType::Null, &[element.get(1..)?]).map(|_| element[0]),
                (Some("string"), text) => put(ElementType::String, &[&length(text.len() + 1), text, &[0]]),
                (Some("binData"), bytes) => put(ElementType::Binary, &[&length(bytes.len()), &[0], bytes]),
                (Some("uuid"), bytes) => put(ElementType::Binary, &[&length(bytes.len()), &[4], bytes]),
                (Some("objectId"), text) => {
                    put(ElementType::ObjectId, &[&ObjectId::parse_str(str::from_utf8(text).ok()?).ok()?.bytes()])
                }
                (Some("decimal"), text) => {
                    put(ElementType::Decimal128, &[&str::from_utf8(text).ok()?.parse::<Decimal128>().ok()?.bytes()])
                }
                (_, json) => {
                    let is_extended = self.column.native_in(SYSTEM).is_some();
                    let mut wrapper = RawDocumentBuf::new();
                    wrapper.append(cstr!(""), extended_json::read(str::from_utf8(json).ok()?, is_extended, 0)?);
                    let bytes = wrapper.as_bytes();
                    put(ElementType::Null, &[&bytes[6..bytes.len() - 1]]).map(|_| bytes[4])
                }
            },
        }
    }
}

/// Encodes each row as a BSON document, and passes its bytes to `emit`.
pub fn encode(batch: &RecordBatch, load: &Load, mut emit: impl FnMut(&[u8])) -> Result<()> {
    let fields = load.carried().zip(&load.columns).zip(batch.columns()).map(|((column, carried), values)| {
        let native = column.native_in(SYSTEM).map(|native| native.type_name.as_str());
        let is_object_id = native.is_some_and(|type_name| type_name.contains("objectId")) && column.ty != Type::Json;
        let kind = (carried.form == ValueForm::Neutral)
            .then(|| if is_object_id { "objectId" } else { bson_type(&column.ty).unwrap_or("json") });
        let cells = match kind {
            Some("bool" | "int" | "long" | "date") => ColumnValues::Integers(ticks(values)?),
            Some("double") => ColumnValues::Floats(
                exact_cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone(),
            ),
            None | Some("uuid" | "binData") => {
                ColumnValues::Bytes(exact_cast(values, &DataType::Binary)?.as_binary().clone())
            }
            _ => ColumnValues::Bytes(texts(values, &column.ty)?.into()),
        };
        // If the source never stores null in a field, a NULL means that the field was missing, so it is left out.
        let writes_null = kind.is_some() && native.is_none_or(|type_name| type_name.contains("null"));
        Ok((FieldEncoder { column, kind, values: cells, writes_null }, values.logical_nulls()))
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    let mut document = Vec::new();
    for row in 0..batch.num_rows() {
        document.clear();
        document.extend([0; 4]);
        for (field, nulls) in &fields {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let start = document.len();
            if is_null && !field.writes_null {
                continue;
            }
            document.push(ElementType::Null as u8);
            document.extend_from_slice(field.column.name.as_bytes());
            document.push(0);
            if !is_null {
                document[start] = field.write(row, &mut document).ok_or_else(|| unencodable_value(load, field))?;
            }
        }
        document.push(0);
        let length = (document.len() as i32).to_le_bytes();
        document[..4].copy_from_slice(&length);
        emit(&document);
    }
    Ok(())
}

fn unencodable_value(load: &Load, field: &FieldEncoder) -> Error {
    let (problem, help) = match field.kind {
        Some("objectId") => {
            ("a value that is not an ObjectId", "mask it with {policy: custom, format: {regex: \"[0-9a-f]{24}\"}}")
        }
        Some("decimal") => ("a number of over 34 digits", "mask or exclude the column"),
        _ => (
            "a value that its BSON type cannot hold",
            "give each ObjectId, date or binary in it a rule that preserves its format, or `keep`",
        ),
    };
    Error::new(format!("{} has {problem}", load.table.name.label(&field.column.name)), help)
}
