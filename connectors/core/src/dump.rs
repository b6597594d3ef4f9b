//! Defines what a connector implements so that its system's SQL dumps can be written and read with no server.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::{
    Budget, Catalog, Column, Connector, Definitions, Diagnostic, Error, Result, Scan, TableName, TargetCapabilities,
    TargetWork,
};

pub struct DumpDialect {
    /// Those of a target that is a dump. The values that a dump holds verbatim are in the same form when it is read.
    pub capabilities: TargetCapabilities,
    pub writer: fn(&Arc<TargetWork>) -> Result<Box<dyn DumpWriter>>,
    /// Whether a file that starts with this text is a dump of this system.
    pub recognizes: fn(start: &str) -> bool,
    /// Reads a whole dump once, to find its schema and its rows.
    pub index: fn(&mut Lines) -> Result<Dump>,
}

impl DumpDialect {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        Connector::all().into_iter().filter_map(|connector| connector.dump)
    }
}

/// A dump is its opening, the rows of each load between that load's brackets, any large objects, and its closing.
pub trait DumpWriter: Send + Sync {
    fn warnings(&self) -> Vec<Diagnostic>;

    fn opening(&self) -> String;

    fn brackets(&self, _load: usize) -> [String; 2] {
        Default::default()
    }

    fn write_rows(&self, load: usize, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()>;

    /// The ids of the large objects that the rows written so far refer to.
    fn large_object_ids(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Writes a batch from [`crate::LargeObjects::read_pieces`].
    fn write_large_objects(&self, _pieces: &RecordBatch, _out: &mut Vec<u8>) {}

    fn closing(&self) -> String;
}

pub type DecodeBlock = fn(&[u8], &RowLayout, &Scan, Budget) -> Result<Vec<RecordBatch>>;

/// What a dump holds, and where.
pub struct Dump {
    pub catalog: Catalog,
    pub definitions: Definitions,
    pub blocks: HashMap<TableName, Vec<RowBlock>>,
    pub decode: DecodeBlock,
    pub supports_verbatim: fn(&Column) -> bool,
}

/// How the rows of one COPY, or of a table's INSERT statements, are written.
#[derive(Default, PartialEq)]
pub struct RowLayout {
    pub columns: Vec<String>,
    /// The text that starts each statement, if the blocks have it.
    pub prefix: Vec<u8>,
}

impl RowLayout {
    /// For each of the layout's columns, its position in the scan. Also returns the positions that have no column.
    pub fn positions(&self, scan: &Scan) -> (Vec<Option<usize>>, Vec<usize>) {
        let names: Vec<&str> =
            scan.columns.iter().map(|carried| scan.table.columns[carried.column].defined_name()).collect();
        let positions: Vec<Option<usize>> =
            self.columns.iter().map(|column| names.iter().position(|name| name == column)).collect();
        let missing = (0..names.len()).filter(|position| !positions.contains(&Some(*position))).collect();
        (positions, missing)
    }
}

/// Whole lines of the dump that hold rows of one table.
pub struct RowBlock {
    pub bytes: Range<u64>,
    pub rows: u64,
    pub layout: Arc<RowLayout>,
}

/// Adds the line that was just read to a table's blocks.
pub fn add_line(blocks: &mut Vec<RowBlock>, lines: &Lines, rows: u64, layout: &Arc<RowLayout>) {
    add_lines(blocks, lines.start(), lines, rows, layout);
}

/// Adds the lines from the position `start` to the one that was just read.
pub fn add_lines(blocks: &mut Vec<RowBlock>, start: u64, lines: &Lines, rows: u64, layout: &Arc<RowLayout>) {
    const BLOCK_BYTES: u64 = 512 << 10;
    let line = start..lines.bytes.end;
    match blocks.last_mut() {
        Some(last)
            if last.bytes.end == line.start
                && line.start - last.bytes.start < BLOCK_BYTES
                && Arc::ptr_eq(&last.layout, layout) =>
        {
            last.bytes.end = line.end;
            last.rows += rows;
        }
        _ => blocks.push(RowBlock { bytes: line, rows, layout: layout.clone() }),
    }
}

/// Reads a dump line by line, within the memory budget.
pub struct Lines<'a> {
    input: &'a mut dyn BufRead,
    max_bytes: usize,
    line: Vec<u8>,
    /// The position of the current line in the file.
    bytes: Range<u64>,
    number: u64,
}

/// Removes a line's ending, which is CR LF if the file has been through Windows.
pub fn without_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl<'a> Lines<'a> {
    pub fn new(input: &'a mut dyn BufRead, budget: Budget) -> Self {
        Self { input, max_bytes: budget.max_row_size(), line: Vec::new(), bytes: 0..0, number: 0 }
    }

    /// Moves to the next line. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        let read = (&mut self.input).take(self.max_bytes as u64).read_until(b'\n', &mut self.line);
        let length = read.map_err(|cause| Error::io("read the dump", &cause))?;
        self.bytes = self.bytes.end..self.bytes.end + length as u64;
        self.number += 1;
        self.check_size(length).map(|()| length > 0)
    }

    /// Fails if a line or a statement of this length does not fit the memory budget.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes < self.max_bytes {
            Ok(())
        } else {
            Err(self.error("this is too long for the memory budget", "raise `--memory`"))
        }
    }

    /// The position of the current line in the file.
    pub fn start(&self) -> u64 {
        self.bytes.start
    }

    pub fn line(&self) -> &[u8] {
        let line = without_ending(&self.line);
        if self.number == 1 { line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) } else { line }
    }

    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.line())
            .map_err(|_| self.error("this is not UTF-8", "make the dump in UTF-8, and do not convert it"))
    }

    pub fn error(&self, message: &str, help: &str) -> Error {
        Error::new(format!("line {}: {message}", self.number), help)
    }
}

pub fn truncated_error() -> Error {
    Error::new("the dump is cut short", "make it or copy it again")
}

pub fn malformed_row_error(scan: &Scan) -> Error {
    let message = format!("a row of {} in the dump does not have the table's columns", scan.table.name);
    Error::new(message, "make the dump again, and do not edit it").about(&scan.table.name)
}
