//! CSV and TSV, as people save them: finds the delimiter, the header and the types, and reads the rows.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use veilflow_connectors::batcher::Batcher;
use veilflow_connectors::names::best_match;
use veilflow_connectors::parse::is_faithful;
use veilflow_connectors::{Budget, Column, Concern, Error, Form, Result, Scan, Type};

use super::feed::{Coding, Feed, SAMPLE_BYTES};
use super::formulas::unguarded;
use super::records::{Field, Marks};
use super::spelling::{Guess, Habit, Spelling, Verdict, is_number, tight_type, widen};
use super::{Format, Opening, dialect, strays};
use crate::blob::Blob;
use crate::data_file::{Contents, Piece, Reader, windowed};

const SAMPLE_ROWS: usize = 5000;
/// How far down a header is looked for.
const TITLE_ROWS: usize = 30;

#[derive(Clone)]
pub struct CsvFile {
    columns: Arc<[Column]>,
    /// For each column, its place in a row, its spelling, and whether that can pass into another file.
    fields: Vec<(usize, Spelling, bool)>,
    concerns: Vec<Concern>,
    coding: Coding,
    marks: Marks,
    /// Where the rows begin, and about how many there are.
    start: u64,
    estimated_rows: u64,
    /// The texts that are NULL unless they are in quotes.
    nulls: Vec<String>,
    /// If so, quotes say nothing about NULL.
    quotes_all: bool,
    /// We wrote it: an empty line is a row, and values are spelled as their types are.
    is_ours: bool,
    guards_all: bool,
    /// The place of each column in `columns`, by its name.
    places: Arc<HashMap<String, usize>>,
}

/// One of a file's first rows.
struct Row {
    /// Each with whether it is in quotes.
    cells: Vec<(Vec<u8>, bool)>,
    /// In the text.
    range: Range<u64>,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|(text, _)| text.trim_ascii()).filter(|text| !text.is_empty())
    }
}

fn first_rows(feed: &mut Feed, marks: Marks) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut fields = Vec::new();
    let mut scratch = Vec::new();
    while rows.len() < SAMPLE_ROWS
        && (feed.offset < SAMPLE_BYTES as u64 || rows.len() < 2)
        && let Some(length) = marks.next_row(feed, &mut fields)?
    {
        let cells = fields
            .iter()
            .map(|field| (field.text(feed.rest(), marks, &mut scratch).to_vec(), field.is_quoted))
            .collect();
        rows.push(Row { cells, range: feed.offset..feed.offset + length as u64 });
        feed.consume(length);
    }
    Ok(rows)
}

/// Text with each run of digits as one `9`, and each run of letters as one `a`.
fn outline(text: &[u8]) -> Vec<u8> {
    let class = |byte: &u8| match byte {
        b'0'..=b'9' => b'9',
        b'A'..=b'Z' | b'a'..=b'z' | 128.. => b'a',
        other => *other,
    };
    let mut classes: Vec<u8> = text.trim_ascii().iter().map(class).collect();
    classes.dedup();
    classes
}

/// The place of the header among the rows. Those before it are blank, or far emptier than the rest.
fn find_header(rows: &[Row], name: &str, concerns: &mut Vec<Concern>) -> Result<usize> {
    let mut widths: HashMap<usize, usize> = HashMap::new();
    let reach = |row: &Row| row.cells.iter().rposition(|(text, _)| !text.trim_ascii().is_empty()).map(|last| last + 1);
    rows.iter().filter_map(reach).for_each(|width| *widths.entry(width).or_default() += 1);
    let width = widths
        .into_iter()
        .filter(|(_, count)| *count * 10 >= rows.len().min(100))
        .map(|(width, _)| width)
        .max()
        .unwrap_or(1);
    let is_title = |row: &Row| {
        reach(row).is_none_or(|row_width| row_width < width && (row.filled().count() == 1 || row_width * 2 < width))
    };
    let Some(header) = rows.iter().take(TITLE_ROWS).position(|row| !is_title(row)) else {
        return Err(Error::new(
            format!("{name} is empty, or has no header near its start"),
            "set `source.header_row`, or skip the table",
        ));
    };
    let is_value = |text: &&[u8]| tight_type(text).is_some() && !(text.len() == 4 && matches!(text[0], b'1' | b'2'));
    let is_address =
        |text: &[u8]| text.iter().position(|byte| *byte == b'@').is_some_and(|at| at > 0 && text[at..].contains(&b'.'));
    let recurs = |(place, (text, _)): (usize, &(Vec<u8>, bool))| {
        let below = rows[header + 1..].iter().filter(|row| row.cells != rows[header].cells);
        text.len() > 1 && below.filter(|row| row.cells.get(place).is_some_and(|cell| cell.0 == *text)).count() > 1
    };
    // Such as a phone number above others. A column of years, or a `line1`, has fewer digits.
    let is_like_those_below = |(place, (text, _)): (usize, &(Vec<u8>, bool))| {
        let below =
            rows[header + 1..].iter().filter_map(|row| row.cells.get(place)).filter(|(text, _)| !text.is_empty());
        let alike = below.clone().filter(|(other, _)| outline(other) == outline(text)).count();
        text.iter().filter(|byte| byte.is_ascii_digit()).count() > 4 && 2 * alike > below.count()
    };
    if rows[header].filled().any(|text| is_value(&text) || is_address(text))
        || rows[header].cells.iter().enumerate().any(is_like_those_below)
        || rows[header].cells.iter().enumerate().any(recurs)
    {
        let help = format!("set `source.header_row` to 0 if there is no header, or to {} if that is it", header + 1);
        return Err(Error::new(
            format!("row {} of {name} looks like values, not the names of columns", header + 1),
            help,
        ));
    }
    let could_be_names = |row: &Row| row.filled().count() == width && !row.filled().any(|text| is_value(&text));
    if rows[header].filled().count() * 2 < width && rows.get(header + 1).is_some_and(could_be_names) {
        let help = format!("set `source.header_row` to {} or {}, whichever has the names", header + 1, header + 2);
        return Err(Error::new(format!("the header of {name} seems to take two rows"), help));
    }
    if rows[..header].iter().any(|row| reach(row).is_some()) {
        let message =
            format!("the header of {name} is taken to be row {}, and the title above it is left out", header + 1);
        concerns.push(Concern::warning(message, "set `source.header_row` to say otherwise"));
    }
    Ok(header)
}

impl CsvFile {
    pub fn open(blob: &Blob, format: Format, opening: &Opening) -> Result<Self> {
        let reading = &opening.reading;
        let is_ours = opening.declared.is_some();
        let mut concerns = Vec::new();
        let coding = Coding::of(blob, opening, &mut concerns)?;
        let mut feed = coding.feed(blob, coding.start..u64::MAX, opening.budget)?;
        let marks = dialect::marks(&mut feed, format, opening, &mut concerns)?;
        let rows = first_rows(&mut feed, marks)?;
        let header_row = match reading.header_row.or(is_ours.then_some(1)) {
            Some(row) if row.max(1) <= rows.len() => row,
            _ => find_header(&rows, &blob.name, &mut concerns)? + 1,
        };
        let header = header_row.checked_sub(1).map(|index| &rows[index]);
        let body = &rows[header_row..];
        let mut file = Self {
            columns: [].into(),
            fields: Vec::new(),
            concerns,
            coding,
            marks,
            start: header.map_or_else(|| rows[0].range.start, |row| row.range.end),
            estimated_rows: if feed.is_done {
                body.len() as u64
            } else {
                4 * blob.len * rows.len() as u64 / feed.offset
            },
            nulls: reading.nulls.clone(),
            quotes_all: !is_ours
                && body
                    .iter()
                    .filter(|row| row.cells.len() > 1)
                    .flat_map(|row| &row.cells)
                    .all(|(_, is_quoted)| *is_quoted)
                && header.iter().flat_map(|row| &row.cells).all(|(_, is_quoted)| *is_quoted),
            is_ours,
            guards_all: is_ours && opening.guards_all,
            places: Arc::default(),
        };
        file.find_columns(header, body, &feed, opening)?;
        Ok(file)
    }

    fn is_null(&self, text: &[u8], is_quoted: bool) -> bool {
        (!is_quoted || self.quotes_all)
            && (text.is_empty() || self.nulls.iter().any(|null_text| null_text.as_bytes() == text))
    }

    fn find_columns(&mut self, header: Option<&Row>, body: &[Row], feed: &Feed, opening: &Opening) -> Result<()> {
        let width = header.or(body.first()).map_or(0, |row| row.cells.len());
        let mut scratch = Vec::new();
        let mut guesses = Vec::new();
        for place in 0..width {
            let name = header
                .map(|row| &row.cells[place].0[..])
                .map(|name| String::from_utf8_lossy(if self.guards_all { unguarded(name) } else { name }))
                .unwrap_or_default();
            let mut guess = Guess::default();
            let name = if self.is_ours { name.into() } else { name.trim().to_owned() };
            let cells = || {
                body.iter()
                    .filter_map(|row| row.cells.get(place))
                    .filter(|(text, is_quoted)| !self.is_null(text, *is_quoted))
            };
            cells()
                .map(|(text, _)| text.trim_ascii())
                .filter(|text| !text.is_empty())
                .for_each(|text| guess.see(text, &mut scratch));
            match name.is_empty() && !self.is_ours {
                true if header.is_some() && cells().next().is_none() => {}
                true => guesses.push((place, format!("column{}", place + 1), guess)),
                false => guesses.push((place, name, guess)),
            }
        }
        let told = &opening.reading.habits;
        let is_comma_likely = told.contains(&Habit::Comma) || self.marks.delimiter == b';';
        let proofs = guesses.iter().filter_map(|(.., guess)| guess.proof());
        let proofs = proofs.filter(|habit| *habit != Habit::Comma || self.marks.delimiter != b',');
        let habits: Vec<Habit> = proofs
            .filter(|habit| told.iter().all(|it| it.question() != habit.question()))
            .chain(told.iter().copied())
            .collect();
        let is_comma_likely = is_comma_likely || habits.contains(&Habit::Comma);
        let mut columns = Vec::<Column>::new();
        let is_number_at =
            |row: &Row, place: usize| row.cells.get(place).is_some_and(|(text, _)| is_number(text.trim_ascii()));
        // It has words above numbers, and nothing else.
        let is_units = |first: &&Row| {
            let mut filled = (0..first.cells.len()).filter(|&place| !first.cells[place].0.trim_ascii().is_empty());
            filled.all(|place| {
                !is_number_at(first, place) && body[1..].iter().take(9).any(|row| is_number_at(row, place))
            })
        };
        let mut names = HashSet::new();
        let units_row = body.first().filter(is_units).map(|row| row.range.start);
        for (place, name, guess) in guesses {
            let label = opening.table.label(&name);
            let is_proven = guess.proof().is_some();
            if !names.insert(name.clone()) {
                return Err(Error::new(format!("{label} is in {} twice", feed.name()), "rename one of them"));
            }
            let (spelling, ty) = match guess.verdict(&habits, is_comma_likely) {
                _ if opening.reading.is_text(&name) => (Spelling::Plain, Type::TEXT),
                Verdict::Clear(spelling, ty) => {
                    if ty == Type::TEXT && !self.is_ours {
                        let cells = body.iter().filter_map(|row| Some((row.range.start, row.cells.get(place)?)));
                        let values = cells.filter(|(_, (text, is_quoted))| {
                            !self.is_null(text, *is_quoted) && !text.trim_ascii().is_empty()
                        });
                        let values: Vec<_> = values.map(|(offset, (text, _))| (offset, text.trim_ascii())).collect();
                        self.concerns.extend(strays::check(feed, &label, &values, units_row)?);
                    }
                    (spelling, ty)
                }
                Verdict::Ambiguous(habit) => {
                    let message = format!("{label} can be read in two ways, and so stays text");
                    self.concerns.extend((!self.is_ours).then(|| Concern::warning(message, habit.question())));
                    (Spelling::Plain, Type::TEXT)
                }
            };
            let can_pass = match spelling {
                Spelling::Plain => true,
                Spelling::Grouped(_) => false,
                Spelling::Dated(pattern) => {
                    is_proven || !pattern.contains("%m/%") && !pattern.contains("%m-%") || pattern.starts_with("%Y")
                }
            };
            self.fields.push((place, spelling, can_pass));
            columns.push(Column { is_guessed: !self.is_ours, ..Column::new(name, ty) });
        }
        self.places = Arc::new(columns.iter().map(|column| column.name.clone()).zip(0..).collect());
        self.columns = columns.into();
        Ok(())
    }

    fn field(&self, name: &str) -> Option<(usize, Spelling, bool)> {
        let loosely = || best_match(name, 0..self.columns.len(), |&at| &self.columns[at].name);
        self.places.get(name).copied().or_else(loosely).map(|at| self.fields[at])
    }
}

impl Contents for CsvFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn concerns(&self) -> &[Concern] {
        &self.concerns
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        // To cut a remote file, it would have to be fetched twice.
        if !self.coding.is_plain() || blob.is_remote() || !self.marks.is_usual() {
            return Ok(vec![Piece { range: self.start..u64::MAX, ..Piece::whole(blob, self.estimated_rows) }]);
        }
        self.marks.pieces(self.coding.feed(blob, self.start..blob.len, Budget::new(0, 1))?)
    }

    fn read(
        &self,
        blob: Blob,
        scan: &Scan,
        pieces: &[Piece],
        window: Option<Range<usize>>,
        budget: Budget,
    ) -> Result<Reader> {
        let way = |carried: &veilflow_connectors::Carried| {
            let column = &scan.table.columns[carried.column];
            let (place, spelling, _) =
                self.field(&column.name).ok_or_else(|| Error::internal("a column is not in its file"))?;
            let way = match column.ty {
                _ if (self.guards_all || self.is_ours && column.is_masked)
                    && column.ty.arrow() == Type::TEXT.arrow() =>
                {
                    Way::Guarded
                }
                _ if carried.form == Form::Verbatim => Way::Text,
                Type::Bytes { .. } => Way::Hex,
                _ if column.ty.arrow() == Type::TEXT.arrow() => Way::Text,
                _ => Way::Typed(spelling),
            };
            Ok((place, way))
        };
        let mut rows = CsvRows {
            file: self.clone(),
            feed: self.coding.feed(&blob, pieces[0].range.start..pieces[pieces.len() - 1].range.end, budget)?,
            ways: scan.columns.iter().map(way).collect::<Result<_>>()?,
            batcher: Batcher::new(scan.clone(), budget, widen),
        };
        Ok(windowed(Box::new(std::iter::from_fn(move || rows.next().transpose())), window))
    }

    fn travels_verbatim(&self, column: &Column, _: Budget) -> bool {
        self.field(&column.name).is_some_and(|(.., can_pass)| can_pass)
    }
}

#[derive(Clone, Copy)]
enum Way {
    Text,
    /// It may have been kept from starting a formula.
    Guarded,
    Hex,
    Typed(Spelling),
}

struct CsvRows {
    file: CsvFile,
    feed: Feed,
    /// For each of the scan's columns, with its place in a row.
    ways: Vec<(usize, Way)>,
    batcher: Batcher,
}

impl CsvRows {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut fields = Vec::new();
        let mut unquoted = Vec::new();
        let mut respelled = Vec::new();
        let width = self.file.fields.last().map_or(0, |(place, ..)| place + 1);
        while let Some(length) = self.file.marks.next_row(&mut self.feed, &mut fields)? {
            let file = &self.file;
            let row = self.feed.rest();
            let is_blank = |field: &Field| field.is_empty() && (!field.is_quoted || file.quotes_all);
            if !file.is_ours && (fields.iter().all(is_blank) || width > 1 && row[..length].trim_ascii().is_empty()) {
                self.feed.consume(length);
                continue;
            }
            if fields.len() != width || file.fields.len() != width {
                self.check_width(&fields, width)?;
            }
            for (column, &(place, way)) in self.ways.iter().enumerate() {
                let text = fields[place].text(row, file.marks, &mut unquoted);
                let value = match way {
                    _ if file.is_null(text, fields[place].is_quoted) => Ok(None),
                    Way::Text => Ok(Some(text)),
                    Way::Guarded => Ok(Some(unguarded(text))),
                    Way::Hex => {
                        respelled = hex::decode(text).map_err(|_| self.batcher.misfit(column, b"?"))?;
                        Ok(Some(&respelled[..]))
                    }
                    Way::Typed(_) if text.trim_ascii().is_empty() => Ok(None),
                    Way::Typed(spelling) => {
                        let plain = spelling.plain(text.trim_ascii(), &mut respelled);
                        let plain = plain.filter(|text| file.is_ours || is_faithful(text, self.batcher.ty(column)));
                        plain.map(Some).ok_or_else(|| self.batcher.misfit(column, b"?"))
                    }
                };
                let pushed = value.and_then(|value| self.batcher.push(column, value));
                pushed.map_err(|error| {
                    match !file.is_ours && error.misfit.is_some() && strays::is_totals_label(text) {
                        true => strays::totals_row(&self.feed, self.feed.offset, &self.batcher.scan.label(column)),
                        false => error,
                    }
                })?;
            }
            self.feed.consume(length);
            if self.batcher.end_row() {
                break;
            }
        }
        self.batcher.take()
    }

    /// A field that has no column must be empty.
    fn check_width(&self, fields: &[Field], width: usize) -> Result<()> {
        let has_column =
            |place: usize| self.file.fields.binary_search_by_key(&place, |(field_place, ..)| *field_place).is_ok();
        if fields.len() >= width
            && fields.iter().enumerate().all(|(place, field)| field.is_empty() || has_column(place))
        {
            return Ok(());
        }
        let what = format!("has {} fields, and its header names {}", fields.len(), self.file.fields.len());
        Err(self.feed.fault(
            0,
            &what,
            "correct or remove the line, or set `delimiter`, `quote`, `escape` or `header_row` of `source`",
        ))
    }
}
