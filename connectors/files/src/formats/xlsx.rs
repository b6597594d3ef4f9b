//! Converts the sheets of a workbook to CSV, so that titles, headers and types are detected as in a CSV file.

use std::io::{BufWriter, Write};

use calamine::{DataRef, Reader, Xlsx, XlsxError};
use veilflow_connectors::disk::scratch_file;
use veilflow_connectors::{Budget, Error, Result};

use crate::blob::Blob;

/// A sheet may have this many empty cells, plus [`MAX_EMPTY_CELLS_PER_VALUE`] for each cell with a value.
const MAX_EMPTY_CELLS: u64 = 20_000_000;
const MAX_EMPTY_CELLS_PER_VALUE: u64 = 100;

/// Returns the name of each non-empty sheet, with a private CSV copy of the sheet.
pub fn sheets(blob: &Blob, budget: Budget) -> Result<Vec<(String, Blob)>> {
    let shared_string_bytes = blob.try_decode("xlsx", || {
        let mut parts = zip::ZipArchive::new(blob.reader(0..blob.len, 64 << 10))?;
        let position = parts
            .file_names()
            .position(|name| name.is_ok_and(|name| name.to_lowercase().ends_with("sharedstrings.xml")));
        position.map_or(Ok(0), |position| parts.by_index_raw(position).map(|part| part.size()))
    })?;
    budget.check_part_size(shared_string_bytes, || format!("{} has a list of texts", blob.name))?;
    let mut book = blob.try_decode("xlsx", || Xlsx::new(blob.reader(0..blob.len, 64 << 10)))?;
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec().into_iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet)
    {
        let name = format!("the sheet {} of {}", sheet.name, blob.name);
        let mut width = 0;
        let mut height = 0;
        let mut values = 0;
        blob.try_decode("xlsx", || {
            each_cell(&mut book, &sheet.name, |(row, column), _| {
                (width, height, values) = (width.max(column + 1), row + 1, values + 1);
            })
        })?;
        if width == 0 {
            continue;
        } else if u64::from(width) * u64::from(height) > MAX_EMPTY_CELLS + MAX_EMPTY_CELLS_PER_VALUE * values {
            let message = format!("{name} reaches to row {height} and column {width}, and is nearly all empty");
            return Err(Error::new(message, "delete the stray cells far from its table; Ctrl+End finds the last"));
        }
        let mut out = BufWriter::new(scratch_file(&tempfile::env::temp_dir())?);
        let mut cursor = (0, 0);
        let mut move_to = |out: &mut BufWriter<_>, (row, column): (u32, u32)| {
            while cursor < (row, column) {
                cursor = if cursor.1 + 1 < width { (cursor.0, cursor.1 + 1) } else { (cursor.0 + 1, 0) };
                out.write_all(if cursor.1 == 0 { b"\n" } else { b"," })?;
            }
            std::io::Result::Ok(())
        };
        let mut last_row = 0;
        let mut written = Ok(());
        blob.try_decode("xlsx", || {
            each_cell(&mut book, &sheet.name, |position, value| {
                if written.is_ok() {
                    (last_row, written) =
                        (position.0, move_to(&mut out, position).and_then(|()| write_cell(value, &mut out)));
                }
            })
        })?;
        let file = written.and_then(|()| move_to(&mut out, (last_row + 1, 0))).and_then(|()| Ok(out.into_inner()?));
        let file = file.map_err(|cause| Error::io("keep a copy of a sheet in `--temp-dir`", &cause))?;
        sheets.push((sheet.name.clone(), Blob::of_file(&name, file)?));
    }
    Ok(sheets)
}

fn each_cell<R: std::io::Read + std::io::Seek>(
    book: &mut Xlsx<R>,
    sheet: &str,
    mut visit: impl FnMut((u32, u32), &DataRef),
) -> Result<(), XlsxError> {
    const MAX_SHEET_SIZE: (u32, u32) = (1 << 20, 1 << 14);
    let mut cells = book.worksheet_cells_reader(sheet)?;
    let mut last = None;
    while let Some(cell) = cells.next_cell()? {
        let position = cell.get_position();
        if last.replace(position) >= Some(position) || position.0 >= MAX_SHEET_SIZE.0 || position.1 >= MAX_SHEET_SIZE.1
        {
            return Err(XlsxError::Unexpected("a cell is out of place"));
        } else if *cell.get_value() != DataRef::Empty {
            visit(position, cell.get_value());
        }
    }
    Ok(())
}

fn write_cell(value: &DataRef, out: &mut impl Write) -> std::io::Result<()> {
    let mut quoted = |text: &str| write!(out, "\"{}\"", text.replace('"', "\"\""));
    match value {
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => quoted(text),
        DataRef::SharedString(text) => quoted(text),
        DataRef::Int(number) => write!(out, "{number}"),
        DataRef::Float(number) => write!(out, "{number}"),
        DataRef::Bool(flag) => write!(out, "{flag}"),
        DataRef::Error(error) => write!(out, "{error}"),
        DataRef::DateTime(moment) if moment.is_duration() || moment.as_f64() < 1.0 => {
            let sign = if moment.as_f64() < 0.0 { "-" } else { "" };
            let millis = (moment.as_f64().abs() * 86_400_000.0).round() as i64;
            let fraction = if millis % 1000 == 0 { String::new() } else { format!(".{:03}", millis % 1000) };
            write!(
                out,
                "{sign}{:02}:{:02}:{:02}{fraction}",
                millis / 3_600_000,
                millis / 60_000 % 60,
                millis / 1000 % 60
            )
        }
        DataRef::DateTime(moment) => match moment.as_datetime() {
            Some(moment) if moment.time() == chrono::NaiveTime::MIN => write!(out, "{}", moment.date()),
            Some(moment) => write!(out, "{moment}"),
            None => write!(out, "{}", moment.as_f64()),
        },
        DataRef::Empty => Ok(()),
    }
}
