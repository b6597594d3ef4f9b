//! Converts BSON to MongoDB's Extended JSON and back. A value for which JSON has no type is written as an object with
//! one key that starts with `$`.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mongodb::bson::raw::CString;
use mongodb::bson::{Binary, DateTime, Document, RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, Regex, Timestamp};
use serde_json::Value;
use serde_json::value::RawValue;
use veilflow_connectors::json::{Members, Text, string};
use veilflow_connectors::render::{json_string, push_timestamp};
use veilflow_connectors::{Error, Result, Type, Unit, parse};

use crate::bson_error;

/// The server accepts up to 180 levels of nesting.
const MAX_DEPTH: usize = 200;
const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

pub fn write(value: RawBsonRef, out: &mut String) -> Result<()> {
    let mut wrap = |key: &str, inner: Value| write!(out, "{{\"{key}\":{inner}}}").map_err(Error::internal);
    match value {
        RawBsonRef::Double(number) if number.is_finite() => write!(out, "{number:?}").map_err(Error::internal),
        RawBsonRef::Double(number) => wrap("$numberDouble", number.to_string().replace("inf", "Infinity").into()),
        RawBsonRef::Int64(number) if i32::try_from(number).is_ok() => wrap("$numberLong", number.to_string().into()),
        RawBsonRef::Int64(number) => write!(out, "{number}").map_err(Error::internal),
        RawBsonRef::Int32(number) => write!(out, "{number}").map_err(Error::internal),
        RawBsonRef::Boolean(flag) => write!(out, "{flag}").map_err(Error::internal),
        RawBsonRef::Null => out.write_str("null").map_err(Error::internal),
        RawBsonRef::String(text) => out.write_str(&json_string(text)).map_err(Error::internal),
        RawBsonRef::Decimal128(number) => wrap("$numberDecimal", number.to_string().into()),
        RawBsonRef::ObjectId(id) => wrap("$oid", id.to_hex().into()),
        RawBsonRef::DateTime(time) if YEARS_1_TO_9999.contains(&time.timestamp_millis()) => {
            let mut text = String::new();
            push_timestamp(time.timestamp_millis(), Unit::Millisecond, 'T', &mut text);
            wrap("$date", (text + "Z").into())
        }
        RawBsonRef::DateTime(time) => {
            wrap("$date", serde_json::json!({"$numberLong": time.timestamp_millis().to_string()}))
        }
        RawBsonRef::Binary(binary) => match (u8::from(binary.subtype), uuid::Uuid::from_slice(binary.bytes)) {
            (4, Ok(uuid)) => wrap("$uuid", uuid.to_string().into()),
            (subtype, _) => {
                let base64 = BASE64_STANDARD.encode(binary.bytes);
                wrap("$binary", serde_json::json!({"base64": base64, "subType": format!("{subtype:02x}")}))
            }
        },
        RawBsonRef::RegularExpression(regex) => wrap(
            "$regularExpression",
            serde_json::json!({"pattern": regex.pattern.as_str(), "options": regex.options.as_str()}),
        ),
        RawBsonRef::Timestamp(timestamp) => {
            wrap("$timestamp", serde_json::json!({"t": timestamp.time, "i": timestamp.increment}))
        }
        RawBsonRef::JavaScriptCode(code) => wrap("$code", code.into()),
        RawBsonRef::Symbol(name) => wrap("$symbol", name.into()),
        RawBsonRef::Undefined => wrap("$undefined", true.into()),
        RawBsonRef::MinKey => wrap("$minKey", 1.into()),
        RawBsonRef::MaxKey => wrap("$maxKey", 1.into()),
        RawBsonRef::Array(items) => {
            out.push('[');
            for (item, position) in items.into_iter().zip(0..) {
                out.push_str(if position > 0 { "," } else { "" });
                write(item.map_err(bson_error)?, out)?;
            }
            out.write_char(']').map_err(Error::internal)
        }
        RawBsonRef::Document(members) => {
            out.push('{');
            for (member, position) in members.into_iter().zip(0..) {
                let (name, value) = member.map_err(bson_error)?;
                out.extend([if position > 0 { "," } else { "" }, &json_string(name.as_str()), ":"]);
                write(value, out)?;
            }
            out.write_char('}').map_err(Error::internal)
        }
        RawBsonRef::JavaScriptCodeWithScope(_) | RawBsonRef::DbPointer(_) => Err(Error::new(
            "a value has a BSON type that MongoDB has deprecated",
            "exclude the field, or copy it unmasked to MongoDB",
        )),
    }
}

/// Parses JSON as BSON. Wrappers such as `$oid` are interpreted only if `is_extended`. Returns `None` if BSON cannot
/// hold the value exactly.
pub fn read(json: &str, is_extended: bool, depth: usize) -> Option<RawBson> {
    let json = json.trim();
    let read_nested = |nested: &RawValue| read(nested.get(), is_extended, depth + 1);
    Some(match json.as_bytes().first().filter(|_| depth < MAX_DEPTH)? {
        b'n' => RawBson::Null,
        b't' | b'f' => RawBson::Boolean(json.parse().ok()?),
        b'"' => RawBson::String(string(json)?.into()),
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            RawBson::Array(elements.into_iter().map(read_nested).collect::<Option<RawArrayBuf>>()?)
        }
        b'{' => match &serde_json::from_str::<Members>(json).ok()?.0[..] {
            [(Text(key), inner)] if is_extended && TYPE_WRAPPERS.contains(&&**key) => {
                read_wrapped(key, &serde_json::from_str(inner.get()).ok()?)?
            }
            members => {
                let mut document = RawDocumentBuf::new();
                for (Text(name), value) in members {
                    document.append(CString::try_from(&**name).ok()?, read_nested(value)?);
                }
                RawBson::Document(document)
            }
        },
        _ if let Ok(number) = json.parse::<i64>() => {
            i32::try_from(number).map_or(RawBson::Int64(number), RawBson::Int32)
        }
        _ if is_extended || veilflow_connectors::parse::is_lossless(json.as_bytes(), &Type::Float { bits: 64 }) => {
            RawBson::Double(json.parse().ok()?)
        }
        _ => RawBson::Decimal128(json.parse().ok()?),
    })
}

const TYPE_WRAPPERS: [&str; 14] = [
    "$numberDouble",
    "$numberLong",
    "$numberDecimal",
    "$oid",
    "$date",
    "$uuid",
    "$binary",
    "$regularExpression",
    "$timestamp",
    "$code",
    "$symbol",
    "$undefined",
    "$minKey",
    "$maxKey",
];

fn read_wrapped(key: &str, inner: &Value) -> Option<RawBson> {
    let binary = |subtype: u8, bytes| RawBson::Binary(Binary { subtype: subtype.into(), bytes });
    Some(match (key, inner.as_str()) {
        ("$numberDouble", text) => RawBson::Double(text?.parse().ok()?),
        ("$numberLong", text) => RawBson::Int64(text?.parse().ok()?),
        ("$numberDecimal", text) => RawBson::Decimal128(text?.parse().ok()?),
        ("$oid", text) => RawBson::ObjectId(text?.parse().ok()?),
        ("$date", Some(text)) => RawBson::DateTime(DateTime::from_millis(
            parse::parse_timestamp_ticks(text.as_bytes(), Unit::Millisecond)?.0,
        )),
        ("$date", None) => RawBson::DateTime(DateTime::from_millis(inner["$numberLong"].as_str()?.parse().ok()?)),
        ("$uuid", text) => binary(4, uuid::Uuid::try_parse(text?).ok()?.into_bytes().into()),
        ("$binary", _) => binary(
            u8::from_str_radix(inner["subType"].as_str()?, 16).ok()?,
            BASE64_STANDARD.decode(inner["base64"].as_str()?).ok()?,
        ),
        ("$regularExpression", _) => {
            let [pattern, options] = ["pattern", "options"].map(|key| CString::try_from(inner[key].as_str()?).ok());
            RawBson::RegularExpression(Regex { pattern: pattern?, options: options? })
        }
        ("$timestamp", _) => RawBson::Timestamp(Timestamp {
            time: inner["t"].as_u64()?.try_into().ok()?,
            increment: inner["i"].as_u64()?.try_into().ok()?,
        }),
        ("$code", text) => RawBson::JavaScriptCode(text?.into()),
        ("$symbol", text) => RawBson::Symbol(text?.into()),
        ("$undefined", _) => RawBson::Undefined,
        ("$minKey", _) => RawBson::MinKey,
        _ => RawBson::MaxKey,
    })
}

/// Serializes the options of a collection or an index, to be stored in a definition.
pub fn document_to_text(document: &Document) -> Result<String> {
    let mut text = String::new();
    write(RawBsonRef::Document(&RawDocumentBuf::try_from(document).map_err(bson_error)?), &mut text).map(|()| text)
}

pub fn document_from_text(text: &str) -> Result<Document> {
    match read(text, true, 0) {
        Some(RawBson::Document(document)) => Ok(document.try_into().map_err(bson_error)?),
        _ => Err(Error::new("a definition for MongoDB is damaged", "copy from the source again")),
    }
}
