//! Turns the sheets of a workbook into CSV, so that titles, headers and types are found as they are there.

use std::io::{BufWriter, Write};

use calamine::{DataRef, Reader, Xlsx, XlsxError};
use veilflow_connectors::disk::scratch_file;
use veilflow_connectors::{Budget, Error, Result};

use crate::blob::Blob;

/// A sheet may have so many empty cells, and [`EMPTY_FOR_EACH_VALUE`] more for each that is not.
const EMPTY_CELLS: u64 = 20_000_000;
const EMPTY_FOR_EACH_VALUE: u64 = 100;

/// Each sheet that has a value, with a private copy of it.
pub fn sheets(blob: &Blob, budget: Budget) -> Result<Vec<(String, Blob)>> {
    let texts = blob.guarded("xlsx", || {
        let mut parts = zip::ZipArchive::new(blob.reader(0..blob.len, 64 << 10))?;
        let place = parts
            .file_names()
            .position(|name| name.is_ok_and(|name| name.to_lowercase().ends_with("sharedstrings.xml")));
        place.map_or(Ok(0), |place| parts.by_index_raw(place).map(|part| part.size()))
    })?;
    budget.admit_whole(texts, || format!("{} has a list of texts", blob.name))?;
    let mut book = blob.guarded("xlsx", || Xlsx::new(blob.reader(0..blob.len, 64 << 10)))?;
    let mut all = Vec::new();
    for sheet in book.sheets_metadata().to_vec().into_iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet)
    {
        let name = format!("the sheet {} of {}", sheet.name, blob.name);
        let mut width = 0;
        let mut height = 0;
        let mut values = 0;
        blob.guarded("xlsx", || {
            each_cell(&mut book, &sheet.name, |(row, column), _| {
                (width, height, values) = (width.max(column + 1), row + 1, values + 1);
            })
        })?;
        if width == 0 {
            continue;
        } else if u64::from(width) * u64::from(height) > EMPTY_CELLS + EMPTY_FOR_EACH_VALUE * values {
            let message = format!("{name} reaches to row {height} and column {width}, and is nearly all empty");
            return Err(Error::new(message, "delete the stray cells far from its table; Ctrl+End finds the last"));
        }
        let mut out = BufWriter::new(scratch_file(&tempfile::env::temp_dir())?);
        let mut at = (0, 0);
        let mut move_to = |out: &mut BufWriter<_>, (row, column): (u32, u32)| {
            while at < (row, column) {
                at = if at.1 + 1 < width { (at.0, at.1 + 1) } else { (at.0 + 1, 0) };
                out.write_all(if at.1 == 0 { b"\n" } else { b"," })?;
            }
            std::io::Result::Ok(())
        };
        let mut last_row = 0;
        let mut written = Ok(());
        blob.guarded("xlsx", || {
            each_cell(&mut book, &sheet.name, |place, value| {
                if written.is_ok() {
                    (last_row, written) =
                        (place.0, move_to(&mut out, place).and_then(|()| write_cell(value, &mut out)));
                }
            })
        })?;
        let file = written.and_then(|()| move_to(&mut out, (last_row + 1, 0))).and_then(|()| Ok(out.into_inner()?));
        let file = file.map_err(|cause| Error::io("keep a copy of a sheet in `--temp-dir`", &cause))?;
        all.push((sheet.name.clone(), Blob::of_file(&name, file)?));
    }
    Ok(all)
}

fn each_cell<R: std::io::Read + std::io::Seek>(
    book: &mut Xlsx<R>,
    sheet: &str,
    mut take: impl FnMut((u32, u32), &DataRef),
) -> Result<(), XlsxError> {
    const CORNER: (u32, u32) = (1 << 20, 1 << 14);
    let mut cells = book.worksheet_cells_reader(sheet)?;
    let mut last = None;
    while let Some(cell) = cells.next_cell()? {
        let place = cell.get_position();
        if last.replace(place) >= Some(place) || place.0 >= CORNER.0 || place.1 >= CORNER.1 {
            return Err(XlsxError::Unexpected("a cell is out of place"));
        } else if *cell.get_value() != DataRef::Empty {
            take(place, cell.get_value());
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
            let ticks = (moment.as_f64().abs() * 86_400_000.0).round() as i64;
            let fraction = if ticks % 1000 == 0 { String::new() } else { format!(".{:03}", ticks % 1000) };
            write!(out, "{sign}{:02}:{:02}:{:02}{fraction}", ticks / 3_600_000, ticks / 60_000 % 60, ticks / 1000 % 60)
        }
        DataRef::DateTime(moment) => match moment.as_datetime() {
            Some(moment) if moment.time() == chrono::NaiveTime::MIN => write!(out, "{}", moment.date()),
            Some(moment) => write!(out, "{moment}"),
            None => write!(out, "{}", moment.as_f64()),
        },
        DataRef::Empty => Ok(()),
    }
}
