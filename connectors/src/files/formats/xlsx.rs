//! Turns the sheets of a workbook into CSV, so that titles, headers and types are found as they are there.

use std::io::{BufWriter, Write};

use calamine::{DataRef, Reader, Xlsx, XlsxError};

use crate::disk::scratch_file;
use crate::files::blob::Blob;
use crate::{Error, Result};

/// Each sheet that has a value, with a private copy of it.
pub fn sheets(blob: &Blob) -> Result<Vec<(String, Blob)>> {
    let mut book = blob.guarded("xlsx", || Xlsx::new(blob.reader(0..blob.len, 64 << 10)))?;
    let mut all = Vec::new();
    for sheet in book.sheets_metadata().to_vec().into_iter().filter(|own| own.typ == calamine::SheetType::WorkSheet) {
        let mut width = 0;
        blob.guarded("xlsx", || {
            each_cell(&mut book, &sheet.name, |(_, column), _| {
                width = width.max(column + 1);
                Ok(())
            })
        })?;
        if width == 0 {
            continue;
        }
        let (mut out, mut at) = (BufWriter::new(scratch_file(&tempfile::env::temp_dir())?), (0, 0));
        let mut move_to = |out: &mut BufWriter<_>, (row, column): (u32, u32)| {
            while at < (row, column) {
                at = if at.1 + 1 < width { (at.0, at.1 + 1) } else { (at.0 + 1, 0) };
                out.write_all(if at.1 == 0 { b"\n" } else { b"," })?;
            }
            std::io::Result::Ok(at.0)
        };
        let mut last_row = 0;
        blob.guarded("xlsx", || {
            each_cell(&mut book, &sheet.name, |place, value| {
                last_row = move_to(&mut out, place)?;
                write_cell(value, &mut out)
            })
        })?;
        let file = move_to(&mut out, (last_row + 1, 0)).and_then(|_| Ok(out.into_inner()?));
        let file = file.map_err(|cause| Error::io("keep a copy of a sheet", &cause))?;
        all.push((sheet.name.clone(), Blob::of_file(&format!("the sheet {} of {}", sheet.name, blob.name), file)?));
    }
    Ok(all)
}

fn each_cell<R: std::io::Read + std::io::Seek>(
    book: &mut Xlsx<R>,
    sheet: &str,
    mut take: impl FnMut((u32, u32), &DataRef) -> std::io::Result<()>,
) -> Result<(), XlsxError> {
    const CORNER: (u32, u32) = (1 << 20, 1 << 14);
    let (mut cells, mut last) = (book.worksheet_cells_reader(sheet)?, None);
    while let Some(cell) = cells.next_cell()? {
        let place = cell.get_position();
        if last.replace(place) >= Some(place) || place.0 >= CORNER.0 || place.1 >= CORNER.1 {
            return Err(XlsxError::Unexpected("a cell is out of place"));
        } else if *cell.get_value() != DataRef::Empty {
            take(place, cell.get_value())?;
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
            let (sign, ticks) =
                (if moment.as_f64() < 0.0 { "-" } else { "" }, (moment.as_f64().abs() * 86_400_000.0).round() as i64);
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
