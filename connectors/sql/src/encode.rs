//! Encodes values as the text that is sent to a database, and checks that each target column can store them exactly.

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::DataType;
use veilflow_connectors::parse::is_plain;
use veilflow_connectors::render::{exact_cast, texts};
use veilflow_connectors::{Column, Error, Load, Requirement, Result, Type, ValueForm};

use crate::Dialect;

/// A batch of rows, by column. Binary values are unchanged, and all others are text.
pub struct EncodedBatch {
    pub rows: usize,
    pub columns: Vec<BinaryArray>,
}

pub type EncodedBatches<'a> = &'a mut dyn Iterator<Item = Result<EncodedBatch>>;

impl EncodedBatch {
    pub fn row(&self, row: usize) -> impl Iterator<Item = Option<&[u8]>> {
        self.columns.iter().map(move |column| arrow::array::Array::is_valid(column, row).then(|| column.value(row)))
    }

    /// `columns` are the target's, in the order of the batch.
    pub fn of(batch: &RecordBatch, load: &Load, columns: &[Column], dialect: &Dialect) -> Result<Self> {
        let pairs = load.carried().zip(&load.columns).zip(columns);
        let cells = batch.columns().iter().zip(pairs).map(|(values, ((from, carried), to))| {
            let cells = encode_column(values, from, carried.form, to, dialect)?;
            let native = |column: &'_ Column| column.native_in(dialect.system).map(|native| native.type_name.clone());
            let problem = (carried.form == ValueForm::Neutral || native(from) != native(to))
                .then(|| find_unstorable(&cells, from, carried.form, to, dialect));
            problem.flatten().map_or(Ok(cells), |problem| {
                let label = load.table.name.label(&from.name);
                let ty = native(to).unwrap_or_default();
                let help = "create the target's table with a type that holds it, or mask or exclude the column";
                Err(Error::new(format!("{label} has {problem}, which {} cannot hold as {ty}", dialect.title), help))
            })
        });
        Ok(Self { rows: batch.num_rows(), columns: cells.collect::<Result<_>>()? })
    }
}

fn encode_column(
    values: &ArrayRef,
    from: &Column,
    form: ValueForm,
    to: &Column,
    dialect: &Dialect,
) -> Result<BinaryArray> {
    let cast = |ty: Type| texts(&exact_cast(&exact_cast(values, &from.ty.arrow())?, &ty.arrow())?, &ty);
    let is_numeric_boolean = to.ty.is_exact_number() || to.ty == Type::Boolean && dialect.types.boolean != "BOOLEAN";
    let texts = match (&from.ty, &to.ty) {
        _ if form == ValueForm::Verbatim => return Ok(values.as_binary().clone()),
        (Type::Bytes { .. }, _) | (Type::Uuid, Type::Bytes { .. }) => {
            return Ok(exact_cast(values, &DataType::Binary)?.as_binary().clone());
        }
        (Type::Boolean, _) if is_numeric_boolean => cast(Type::signed(8))?,
        // The shortest text of a narrower float would be parsed as a double, and could round to a different value.
        (Type::Float { .. }, Type::Float { .. }) => cast(Type::Float { bits: 64 })?,
        (&Type::Timestamp { unit, zone: Some(_) }, Type::Timestamp { zone, .. })
            if zone.is_none() || dialect.types.zoned.is_none() =>
        {
            let plain = Type::Timestamp { unit, zone: None };
            texts(&exact_cast(&exact_cast(values, &DataType::Int64)?, &plain.arrow())?, &plain)?
        }
        _ => texts(values, &from.ty)?,
    };
    Ok(texts.into())
}

/// Describes a value that the target column would round, truncate or reject, if there is one.
fn find_unstorable(
    cells: &BinaryArray,
    source: &Column,
    form: ValueForm,
    to: &Column,
    dialect: &Dialect,
) -> Option<&'static str> {
    let any =
        |is_wrong: &dyn Fn(&str) -> bool| cells.iter().flatten().any(|cell| str::from_utf8(cell).is_ok_and(is_wrong));
    let from = &source.ty;
    let is_from_other_system = source.native_in(dialect.system).is_none();
    let parsed_type = to.native.as_ref().map(|native| dialect.parse_native_type(&native.type_name));
    let digits = parsed_type.as_ref().and_then(|parsed| parsed.second_digits());
    let is_temporal = matches!(from, Type::Date | Type::Timestamp { .. }) && form == ValueForm::Neutral;
    let is_out_of_range =
        |text: &str| text.as_bytes().get(4) != Some(&b'-') || is_from_other_system && text.starts_with("0000");
    let base = parsed_type.as_ref().map_or("", |parsed| parsed.base.as_str());
    // MySQL takes a number for the position of a label, and matches labels in any case.
    let is_not_a_label = |text: &str| {
        !text.is_empty()
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b' ')
            && !to.native.iter().any(|native| native.type_name.contains(&format!("'{text}'")))
    };
    match to.ty {
        _ if matches!(base, "enum" | "set") => any(&is_not_a_label).then_some("a value that is not one of the labels"),
        _ if base == "year" && any(&|text| matches!(text.parse(), Ok(1..100))) => Some("a year of one or two digits"),
        _ if let Some(length) = parsed_type.as_ref().and_then(|parsed| parsed.padded_length()) => {
            cells.iter().flatten().any(|cell| cell.len() != length).then_some("a value of another length")
        }
        Type::Float { bits }
            if let Some(scale) = parsed_type.as_ref().and_then(|parsed| parsed.float_scale())
                && any(&|text| text.parse().is_ok_and(|number| is_rounded_at(number, scale, bits))) =>
        {
            Some("a number with too many decimal places")
        }
        Type::Float { .. } if !dialect.types.has_nan && any(&|text| !text.ends_with(|c: char| c.is_ascii_digit())) => {
            Some("NaN or an infinity")
        }
        Type::Float { bits } if !to.ty.holds(from) => {
            let is_rounded = |text: &str| match (text.parse::<f64>(), bits, from) {
                (Ok(wide), 32, Type::Float { .. }) => f64::from(wide as f32) != wide && !wide.is_nan(),
                (Ok(_), _, Type::Float { .. }) => false,
                _ => text.trim_matches(['-', '0', '.']).replace('.', "").len() > if bits == 32 { 6 } else { 15 },
            };
            any(&is_rounded).then_some("a number with too many digits")
        }
        Type::Integer { .. } | Type::Decimal { .. } if !to.ty.holds(from) => {
            let ty = parsed_type.and_then(|parsed| parsed.capacity()).unwrap_or_else(|| to.ty.clone());
            any(&|text| !is_plain(text) || !ty.admits(text)).then_some("a number that is too large or too precise")
        }
        Type::Text { max_chars: Some(length), .. } => {
            any(&|text| text.len() > length as usize && !to.ty.admits(text)).then_some("a text that is too long")
        }
        Type::Date | Type::Timestamp { .. } if is_temporal && any(&is_out_of_range) => {
            Some("a date outside the years 1 to 9999")
        }
        Type::Date if matches!(from, Type::Timestamp { .. }) => {
            any(&|text| text.get(10..).is_some_and(|time| time.contains(|c| matches!(c, '1'..='9'))))
                .then_some("a time of day")
        }
        _ => {
            let test = Requirement::SecondDigits(digits?);
            any(&|text| !test.admits(text.trim_end_matches('0'))).then_some("a time that is too precise")
        }
    }
}

/// Whether rounding to `scale` decimal places changes a number, in a float of this width.
fn is_rounded_at(number: f64, scale: usize, bits: u8) -> bool {
    let rounded: f64 = format!("{number:.scale$}").parse().unwrap_or(number);
    if bits == 32 { rounded as f32 != number as f32 } else { rounded != number }
}
