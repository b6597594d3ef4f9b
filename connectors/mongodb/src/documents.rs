//! Documents into rows, and rows into documents. A verbatim value is a BSON element without its name.

use std::fmt::Write;

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::ElementType;
use mongodb::bson::{Decimal128, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use veilflow_connectors::batcher::{Batcher, Places};
use veilflow_connectors::parse::without_exponent;
use veilflow_connectors::render::{exact_cast, texts, ticks};
use veilflow_connectors::{Budget, Column, Error, Form, Load, Result, Scan, Type};

use crate::{SYSTEM, bson_error, extended};

const MILLISECONDS_A_DAY: i64 = 86_400_000;

/// The BSON type, by its name in `$type`, that holds a column of another system. `None` for any.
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

pub struct Reader {
    pub batcher: Batcher,
    /// The table's columns, and for each its place in the scan.
    names: Places,
    places: Vec<Option<usize>>,
    is_given: Vec<bool>,
    bytes: Vec<u8>,
    text: String,
}

impl Reader {
    pub fn new(scan: &Scan, budget: Budget) -> Self {
        let place = |column: usize| scan.columns.iter().position(|carried| carried.column == column);
        let mut names = Places::default();
        scan.table.columns.iter().for_each(|column| _ = names.add(&column.name));
        names.find("_id", 0).unwrap_or_else(|| names.add("_id"));
        let places = (0..names.names.len()).map(place).collect();
        let widen = |ty: &Type, _: &[u8]| (*ty != Type::Json).then_some(Type::Json);
        let batcher = Batcher::new(scan.extended(scan.with_ids.then_some(Type::signed(64))), budget, widen);
        Self {
            batcher,
            names,
            places,
            is_given: vec![false; scan.columns.len()],
            bytes: Vec::new(),
            text: String::new(),
        }
    }

    /// Returns whether the batch is full.
    pub fn add(&mut self, document: &RawDocument, id: Option<i64>) -> Result<bool> {
        let (mut start, mut likely) = (4, 0);
        for element in document.iter_elements() {
            let element = element.map_err(bson_error)?;
            let name = element.key().as_str();
            let value = start + element.key().len() + 2;
            start = value + element.size();
            let table = &self.batcher.scan.table.name;
            let found = self.names.find(name, likely).inspect(|index| likely = index + 1);
            let column = match found.map(|index| self.places[index]) {
                Some(None) => continue,
                Some(Some(column)) if !std::mem::replace(&mut self.is_given[column], true) => column,
                Some(_) => {
                    return Err(Error::new(
                        format!("a document has {} twice", table.label(name)),
                        "remove one of them",
                    ));
                }
                None => return Err(Error::new(format!("{table} got a new field during the run"), "run again")),
            };
            if self.batcher.scan.columns[column].form == Form::Verbatim {
                self.bytes.clear();
                self.bytes.push(element.element_type() as u8);
                self.bytes.extend_from_slice(&document.as_bytes()[value..start]);
                self.batcher.push(column, Some(&self.bytes))?;
            } else {
                self.push(column, element.value().map_err(bson_error)?)?;
            }
        }
        for column in 0..self.is_given.len() {
            if !std::mem::take(&mut self.is_given[column]) {
                self.batcher.push(column, None)?;
            }
        }
        id.map_or(Ok(()), |id| self.batcher.push_count(self.is_given.len(), id))?;
        Ok(self.batcher.end_row())
    }

    fn push(&mut self, column: usize, value: RawBsonRef) -> Result<()> {
        let (batcher, text) = (&mut self.batcher, &mut self.text);
        text.clear();
        match (batcher.ty(column), value) {
            (_, RawBsonRef::Null) => return batcher.push(column, None),
            (Type::Json, _) => {
                extended::write(value, text).map_err(|error| error.within(batcher.scan.label(column)))?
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
            (Type::Date, RawBsonRef::DateTime(time)) if time.timestamp_millis() % MILLISECONDS_A_DAY == 0 => {
                return batcher.push_count(column, time.timestamp_millis() / MILLISECONDS_A_DAY);
            }
            (Type::Uuid, RawBsonRef::Binary(binary)) if u8::from(binary.subtype) == 4 => {
                text.push_str(&hex::encode(binary.bytes))
            }
            (Type::Bytes { .. }, RawBsonRef::Binary(binary)) if u8::from(binary.subtype) == 0 => {
                return batcher.push(column, Some(binary.bytes));
            }
            _ => return Err(batcher.misfit(column, &[])),
        }
        batcher.push(column, Some(text.as_bytes()))
    }
}

/// One column's values, in the form that its BSON type is made from.
enum Values {
    Counts(ScalarBuffer<i64>),
    Floats(ScalarBuffer<f64>),
    Bytes(BinaryArray),
}

struct Field<'a> {
    column: &'a Column,
    /// `None` for a verbatim one.
    kind: Option<&'static str>,
    values: Values,
    writes_null: bool,
}

impl Field<'_> {
    /// Appends the value, and returns its type. `None` if BSON cannot hold it.
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Option<u8> {
        let mut put = |kind: ElementType, parts: &[&[u8]]| {
            parts.iter().for_each(|part| out.extend_from_slice(part));
            Some(kind as u8)
        };
        let length = |bytes: usize| (bytes as i32).to_le_bytes();
        match (self.kind, &self.values) {
            (_, Values::Floats(numbers)) => put(ElementType::Double, &[&numbers[row].to_le_bytes()]),
            (Some("bool"), Values::Counts(flags)) => put(ElementType::Boolean, &[&[flags[row] as u8]]),
            (Some("int"), Values::Counts(numbers)) => put(ElementType::Int32, &[&(numbers[row] as i32).to_le_bytes()]),
            (Some("long"), Values::Counts(numbers)) => put(ElementType::Int64, &[&numbers[row].to_le_bytes()]),
            (_, Values::Counts(ticks)) => {
                let step = if self.column.ty == Type::Date { MILLISECONDS_A_DAY } else { 1 };
                put(ElementType::DateTime, &[&(ticks[row] * step).to_le_bytes()])
            }
            (kind, Values::Bytes(cells)) => match (kind, cells.value(row)) {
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
                    let mut holder = RawDocumentBuf::new();
                    holder.append(
                        cstr!(""),
                        extended::read(str::from_utf8(json).ok()?, self.column.native_in(SYSTEM).is_some(), 0)?,
                    );
                    let bytes = holder.as_bytes();
                    put(ElementType::Null, &[&bytes[6..bytes.len() - 1]]).map(|_| bytes[4])
                }
            },
        }
    }
}

/// Hands each row to `take` as the bytes of a document.
pub fn encode(batch: &RecordBatch, load: &Load, mut take: impl FnMut(&[u8])) -> Result<()> {
    let fields = load.carried().zip(&load.columns).zip(batch.columns()).map(|((column, carried), values)| {
        let native = column.native_in(SYSTEM).map(|native| native.type_name.as_str());
        let is_id = native.is_some_and(|type_name| type_name.contains("objectId")) && column.ty != Type::Json;
        let kind = (carried.form == Form::Neutral)
            .then(|| if is_id { "objectId" } else { bson_type(&column.ty).unwrap_or("json") });
        let cells = match kind {
            Some("bool" | "int" | "long" | "date") => Values::Counts(ticks(values)?),
            Some("double") => {
                Values::Floats(exact_cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
            }
            None | Some("uuid" | "binData") => {
                Values::Bytes(exact_cast(values, &DataType::Binary)?.as_binary().clone())
            }
            _ => Values::Bytes(texts(values, &column.ty)?.into()),
        };
        // A field that the source only ever lacks is left out again.
        let writes_null = kind.is_some() && native.is_none_or(|type_name| type_name.contains("null"));
        Ok((Field { column, kind, values: cells, writes_null }, values.logical_nulls()))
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
                document[start] = field.write(row, &mut document).ok_or_else(|| unwritable(load, field))?;
            }
        }
        document.push(0);
        let length = (document.len() as i32).to_le_bytes();
        document[..4].copy_from_slice(&length);
        take(&document);
    }
    Ok(())
}

fn unwritable(load: &Load, field: &Field) -> Error {
    let (what, help) = match field.kind {
        Some("objectId") => {
            ("a value that is no ObjectId", "mask it with {policy: custom, format: {regex: \"[0-9a-f]{24}\"}}")
        }
        Some("decimal") => ("a number of over 34 digits", "mask or exclude the column"),
        _ => (
            "a value that its BSON type cannot hold",
            "give each ObjectId, date or binary in it a rule that keeps its form, or `keep`",
        ),
    };
    Error::new(format!("{} has {what}", load.table.name.label(&field.column.name)), help)
}
