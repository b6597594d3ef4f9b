//! Encodes batches as the text form of COPY.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use veilflow_connectors::render::{exact_cast, texts};
use veilflow_connectors::{Error, Load, Result, Type, ValueForm};

use crate::SYSTEM;
use crate::types::type_name;

/// Builds each value's text from its row. NULL stays NULL.
fn each(values: &dyn Array, mut write: impl FnMut(usize, &mut String)) -> StringArray {
    let mut texts = StringBuilder::new();
    let mut text = String::new();
    for row in 0..values.len() {
        text.clear();
        texts.append_option(values.is_valid(row).then(|| write(row, &mut text)).map(|()| &text));
    }
    texts.finish()
}

/// Appends an element of an array or a field of a record.
fn push_quoted(value: &str, text: &mut String) {
    text.push('"');
    for character in value.chars() {
        text.extend(matches!(character, '"' | '\\').then_some('\\').into_iter().chain([character]));
    }
    text.push('"');
}

/// Returns the values as the server's input functions take them.
fn input_texts(values: &ArrayRef, ty: &Type) -> Result<StringArray> {
    Ok(match ty {
        Type::Boolean => exact_cast(values, &DataType::Boolean)?
            .as_boolean()
            .iter()
            .map(|flag| flag.map(|flag| if flag { "t" } else { "f" }))
            .collect(),
        Type::Bytes { .. } => {
            let values = exact_cast(values, &DataType::Binary)?;
            each(&values, |row, text| text.extend(["\\x", &hex::encode(values.as_binary::<i32>().value(row))]))
        }
        Type::List { item } => {
            let values = exact_cast(values, &ty.arrow())?;
            let lists = values.as_list::<i32>();
            let items = input_texts(lists.values(), item)?;
            each(lists, |row, text| {
                text.push('{');
                for at in lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize {
                    text.extend((text.len() > 1).then_some(','));
                    if items.is_valid(at) { push_quoted(items.value(at), text) } else { text.push_str("NULL") }
                }
                text.push('}');
            })
        }
        Type::Struct { fields } => {
            let members =
                values.as_struct().columns().iter().zip(fields).map(|(values, (_, ty))| input_texts(values, ty));
            let members: Vec<StringArray> = members.collect::<Result<_>>()?;
            each(values, |row, text| {
                for (index, member) in members.iter().enumerate() {
                    text.push(if index == 0 { '(' } else { ',' });
                    if member.is_valid(row) {
                        push_quoted(member.value(row), text);
                    }
                }
                text.push(')');
            })
        }
        Type::Date | Type::Timestamp { .. } => with_eras(texts(values, ty)?),
        _ => texts(values, ty)?,
    })
}

/// The server has no year 0, and writes earlier years with `BC`.
fn with_eras(dates: StringArray) -> StringArray {
    let is_before_common_era = |date: &str| date.starts_with("0000") || date.starts_with('-') && date != "-infinity";
    if !dates.iter().flatten().any(is_before_common_era) {
        return dates;
    }
    each(&dates, |row, text| match dates.value(row) {
        date if is_before_common_era(date) => {
            let (year, rest) = date.trim_start_matches('-').split_once('-').unwrap_or_default();
            let _ = write!(text, "{:04}-{rest} BC", year.parse::<u64>().unwrap_or(0) + 1);
        }
        date => text.push_str(date),
    })
}

fn needs_escape(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')
}

fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| needs_escape(*byte)) {
        out.extend_from_slice(&text[..at]);
        out.extend([
            b'\\',
            match text[at] {
                b'\t' => b't',
                b'\n' => b'n',
                b'\r' => b'r',
                other => other,
            },
        ]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

pub fn write_rows(load: &Load, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut columns: Vec<(BinaryArray, bool)> = Vec::new();
    for (index, ((column, carried), values)) in load.carried().zip(&load.columns).zip(batch.columns()).enumerate() {
        let is_json = column.native_in(SYSTEM).is_none() && type_name(&column.ty) == "jsonb";
        let cells: BinaryArray = match carried.form {
            ValueForm::Verbatim => values.as_binary().clone(),
            ValueForm::Neutral if is_json => texts(values, &column.ty)?.into(),
            ValueForm::Neutral => input_texts(values, &column.ty)?.into(),
        };
        let offsets = cells.value_offsets();
        let bytes = &cells.value_data()[offsets[0] as usize..offsets[cells.len()] as usize];
        let is_plain =
            memchr::memchr3(b'\\', b'\t', b'\n', bytes).is_none() && memchr::memchr2(b'\r', 0, bytes).is_none();
        if !is_plain && cells.iter().flatten().any(|cell| cell.contains(&0)) {
            return Err(Error::new(
                format!("{} has a NUL character, which PostgreSQL cannot store", load.label(index)),
                "mask or exclude the column",
            ));
        }
        out.reserve(bytes.len() + 3 * cells.len());
        columns.push((cells, is_plain));
    }
    for row in 0..batch.num_rows() {
        for (cells, is_plain) in &columns {
            match cells.value(row) {
                _ if cells.is_null(row) => out.extend_from_slice(b"\\N"),
                text if *is_plain => out.extend_from_slice(text),
                text => write_escaped(text, out),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(())
}
