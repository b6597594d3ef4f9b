//! Decodes the rows of INSERT statements.

use arrow::array::RecordBatch;
use memchr::{memchr2, memchr3};
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::dump::{RowLayout, malformed_row_error, without_ending};
use veilflow_connectors::{Budget, Carried, Error, Result, Scan, Type};

/// Returns the length of the string that starts after its opening quote, including the closing one.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'\'', b'\\', text.get(at..)?)?;
        if text[at] == b'\'' && text.get(at + 1) != Some(&b'\'') {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Counts the rows in a line of values. `None` if a string does not end in that line.
pub fn count(mut values: &[u8]) -> Option<u64> {
    let mut rows = 0;
    while let Some(at) = memchr2(b'\'', b')', values) {
        rows += u64::from(values[at] == b')');
        let skipped = if values[at] == b')' { 0 } else { string_length(&values[at + 1..])? };
        values = &values[at + 1 + skipped..];
    }
    Some(rows)
}

fn unescape<'a>(mut text: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr2(b'\\', b'\'', text).is_none() {
        return text;
    }
    buffer.clear();
    while let Some((at, &escaped)) = memchr2(b'\\', b'\'', text).and_then(|at| Some((at, text.get(at + 1)?))) {
        buffer.extend_from_slice(&text[..at]);
        buffer.extend(matches!(escaped, b'%' | b'_').then_some(b'\\'));
        buffer.push(match escaped {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 8,
            b'0' => 0,
            b'Z' => 0x1a,
            other => other,
        });
        text = &text[at + 2..];
    }
    buffer.extend_from_slice(text);
    buffer
}

/// A literal, as it is written.
enum Literal<'a> {
    Null,
    Number(&'a [u8]),
    String(&'a [u8]),
    Hex(&'a [u8]),
    Bits(&'a [u8]),
}

/// Reads the literal at the start of `text`, and returns the text after it.
fn literal(text: &[u8]) -> Option<(Literal<'_>, &[u8])> {
    let end = memchr3(b',', b')', b'\'', text)?;
    let word = text[..end].trim_ascii();
    if text[end] != b'\'' {
        let literal = if word == b"NULL" {
            Literal::Null
        } else {
            word.strip_prefix(b"0x").map_or(Literal::Number(word), Literal::Hex)
        };
        return Some((literal, &text[end..]));
    }
    let (string, rest) = text[end + 1..].split_at(string_length(&text[end + 1..])?);
    let string = &string[..string.len() - 1];
    Some((
        match word {
            b"X" | b"x" => Literal::Hex(string),
            b"b" => Literal::Bits(string),
            _ => Literal::String(string),
        },
        rest,
    ))
}

/// Returns a value as the server would send it: bytes as they are, and a `bit` as its number.
fn value<'a>(literal: Literal<'a>, is_bit: bool, buffer: &'a mut Vec<u8>) -> Option<Option<&'a [u8]>> {
    let number_of = |bytes: &[u8]| bytes.iter().fold(0u64, |number, byte| number << 8 | u64::from(*byte));
    let number = match literal {
        Literal::Null => return Some(None),
        Literal::Number(digits) => return Some(Some(digits)),
        Literal::String(text) if !is_bit => return Some(Some(unescape(text, buffer))),
        Literal::Hex(digits) if !is_bit => {
            *buffer = hex::decode(digits).ok()?;
            return Some(Some(buffer));
        }
        Literal::String(text) => number_of(unescape(text, buffer)),
        Literal::Hex(digits) => number_of(&hex::decode(digits).ok()?),
        Literal::Bits(digits) => u64::from_str_radix(str::from_utf8(digits).ok()?, 2).ok()?,
    };
    *buffer = number.to_string().into();
    Some(Some(buffer))
}

pub fn decode(block: &[u8], layout: &RowLayout, scan: &Scan, budget: Budget) -> Result<Vec<RecordBatch>> {
    let (positions, missing) = layout.positions(scan);
    let is_bit = |carried: &Carried| {
        scan.table.columns[carried.column].native.iter().any(|native| native.type_name.starts_with("bit"))
    };
    let bits: Vec<bool> = scan.columns.iter().map(is_bit).collect();
    let is_text = |carried: &Carried| {
        matches!(scan.table.columns[carried.column].ty, Type::Text { .. } | Type::Enum | Type::Json)
    };
    let texts: Vec<bool> = scan.columns.iter().map(is_text).collect();
    let mut batcher = Batcher::new(scan.clone(), budget, veilflow_sql::widen_result);
    let mut batches = Vec::new();
    let mut buffer = Vec::new();
    let malformed = || malformed_row_error(scan);
    for line in block.split_inclusive(|byte| *byte == b'\n').map(without_ending) {
        let mut rest = line.strip_prefix(&layout.prefix[..]).unwrap_or(line);
        while let Some(start) = rest.iter().position(|byte| *byte == b'(') {
            rest = &rest[start..];
            for (index, position) in positions.iter().enumerate() {
                let separator = if index == 0 { b"(" } else { b"," };
                let (literal, after) = rest.strip_prefix(separator).and_then(literal).ok_or_else(malformed)?;
                rest = after;
                if let &Some(position) = position {
                    let value = value(literal, bits[position], &mut buffer).ok_or_else(malformed)?;
                    if texts[position] && value.is_some_and(|text| str::from_utf8(text).is_err()) {
                        let message = format!("the dump's text for {} is not UTF-8", scan.label(position));
                        return Err(Error::new(message, "make it with `--default-character-set=utf8mb4`"));
                    }
                    batcher.push(position, value)?;
                }
            }
            rest = rest.strip_prefix(b")").ok_or_else(malformed)?;
            missing.iter().try_for_each(|&position| batcher.push(position, None))?;
            if batcher.end_row() {
                batches.extend(batcher.take()?);
            }
        }
    }
    batches.extend(batcher.take()?);
    Ok(batches)
}
