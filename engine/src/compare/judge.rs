//! The second pass, on the values of the rows that may differ.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use veilflow_connectors::{Error, Result, Type, in_parallel};

use super::pair::{Pair, Shared};
use super::sieve::{Suspects, hashes};
use super::{Difference, Setting, TableComparison, Tolerance};
use crate::spill::Buckets;

const NULL: u32 = u32::MAX;

type Row<'a> = Vec<Option<&'a str>>;

/// Reads the suspects' rows again, as text, into buckets by their keys.
pub async fn gather(pair: &Arc<Pair>, suspects: Suspects, bytes: u64, setting: &Setting<'_>) -> Result<Arc<Buckets>> {
    let buckets = Arc::new(Buckets::new(bytes, setting.budget, setting.temp_dir.into()));
    let (shared_pair, sorted) = (pair.clone(), buckets.clone());
    let keep = move |side: usize, batch: &RecordBatch| {
        let keys = hashes(&shared_pair, side, batch, 0..shared_pair.key_width)?;
        let picked = keys.iter().map(|&hash| Some(suspects.has(hash))).collect();
        let batch = arrow::compute::filter_record_batch(batch, &picked).map_err(Error::internal)?;
        let columns = shared_pair
            .columns
            .iter()
            .zip(batch.columns())
            .map(|(column, values)| column.common.texts(values, &column.types[side]));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        sorted.add(keys.into_iter().filter(|&hash| suspects.has(hash)).enumerate(), |row, out| {
            out.push(side as u8);
            for (texts, shared) in columns.iter().zip(&shared_pair.columns) {
                let text = texts.is_valid(row).then(|| shared.common.form(texts.value(row)));
                out.extend(text.as_ref().map_or(NULL, |text| text.len() as u32).to_le_bytes());
                out.extend(text.unwrap_or_default().as_bytes());
            }
        })
    };
    setting.watch(in_parallel(pair.read(keep), setting.budget.workers())).await.map(|()| buckets)
}

fn next_row<'a>(bytes: &mut &'a [u8], width: usize) -> Option<(usize, Row<'a>)> {
    let side = usize::from(*bytes.split_off_first()?);
    let cell = |_| match u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) {
        NULL => Some(None),
        length => str::from_utf8(bytes.split_off(..length as usize)?).ok().map(Some),
    };
    Some((side, (0..width).map(cell).collect::<Option<_>>()?))
}

/// What one bucket adds to a table's comparison.
#[derive(Default)]
pub struct Verdict {
    pub counts: TableComparison,
    /// By the pair's columns.
    pub changed: Vec<u64>,
    /// How many of its rows are A's.
    pub rows_of_a: u64,
    /// Each differing row, with its kind and its side before its cells.
    pub rows: Option<RecordBatch>,
}

pub fn judge(
    pair: &Pair,
    mut bytes: &[u8],
    tolerance: &Tolerance,
    examples: usize,
    keeps_rows: bool,
) -> Result<Verdict> {
    let width = pair.columns.len();
    let mut by_key = HashMap::<Row, [Vec<Row>; 2]>::new();
    while let Some((side, row)) = next_row(&mut bytes, width) {
        by_key.entry(row[..pair.key_width].to_vec()).or_default()[side].push(row);
    }
    let mut verdict = Verdict { changed: vec![0; width], ..Verdict::default() };
    let mut listed = Vec::new();
    for [a, b] in by_key.values() {
        let counts = &mut verdict.counts;
        let matched = a.len().min(b.len());
        verdict.rows_of_a += a.len() as u64;
        let (kind, a, b, changed): (_, &[Row], &[Row], Vec<usize>) = match (&a[..], &b[..]) {
            _ if pair.is_keyed && a.len().max(b.len()) > 1 => {
                counts.duplicate_keys += 1;
                ("duplicate_key", a, b, Vec::new())
            }
            ([one], [other]) => {
                let differs = |&column: &usize| !tolerance.allows(&pair.columns[column], one[column], other[column]);
                let changed: Vec<usize> = (pair.key_width..width).filter(differs).collect();
                changed.iter().for_each(|&column| verdict.changed[column] += 1);
                *if changed.is_empty() { &mut counts.equal } else { &mut counts.changed } += 1;
                if changed.is_empty() { continue } else { ("changed", a, b, changed) }
            }
            _ => {
                counts.equal += matched as u64;
                counts.only_in_a += (a.len() - matched) as u64;
                counts.only_in_b += (b.len() - matched) as u64;
                (if a.len() > matched { "only_in_a" } else { "only_in_b" }, &a[matched..], &b[matched..], Vec::new())
            }
        };
        let Some(first) = a.iter().chain(b).next() else { continue };
        if counts.examples.len() < examples {
            let name = |column: usize| pair.columns[column].name.clone();
            let text = |cell: Option<&str>| cell.map(String::from);
            counts.examples.push(Difference {
                kind,
                key: (0..pair.key_width).map(|column| (name(column), text(first[column]))).collect(),
                cells: changed
                    .into_iter()
                    .map(|column| (name(column), text(a[0][column]), text(b[0][column])))
                    .collect(),
            });
        }
        let sides = a.iter().map(|row| ("a", row)).chain(b.iter().map(|row| ("b", row)));
        listed.extend(sides.filter(|_| keeps_rows).map(|(side, row)| (kind, side, row)));
    }
    if keeps_rows {
        let column = |place: usize| {
            let cells = listed.iter().map(|(kind, side, row)| {
                [Some(*kind), Some(*side)].get(place).copied().unwrap_or_else(|| row[place - 2])
            });
            Arc::new(cells.collect::<StringArray>()) as ArrayRef
        };
        let rows = RecordBatch::try_new(pair.listing().schema(), (0..width + 2).map(column).collect());
        verdict.rows = Some(rows.map_err(Error::internal)?);
    }
    Ok(verdict)
}

impl Tolerance {
    fn allows(&self, column: &Shared, one: Option<&str>, other: Option<&str>) -> bool {
        let (Some(one), Some(other)) = (one, other) else { return one == other };
        let either = |test: fn(&Type) -> bool| column.types.iter().any(test);
        let is_near = |limit: f64, read: fn(&str) -> Option<f64>| {
            limit > 0.0
                && read(one).zip(read(other)).is_some_and(|(one, other)| (one - other).abs() <= limit * (1.0 + 1e-9))
        };
        let plain = |text: &str| {
            let text = if self.ignores_trailing_spaces { text.trim_end_matches(' ') } else { text };
            if self.ignores_case { text.to_lowercase() } else { text.into() }
        };
        match () {
            () if one == other => true,
            () if either(|ty| ty.is_exact_number() || matches!(ty, Type::Float { .. })) => {
                is_near(self.number, |text| text.parse().ok())
            }
            () if either(|ty| matches!(ty, Type::Timestamp { .. } | Type::Time { .. })) => {
                let gap = moment(one).zip(moment(other)).map(|(one, other)| (one - other).abs().as_seconds_f64());
                gap.is_some_and(|gap| self.seconds > 0.0 && gap <= self.seconds)
            }
            () => plain(one) == plain(other),
        }
    }
}

fn moment(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim_end_matches("+00:00");
    let whole = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok();
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    whole.or_else(day).or_else(|| Some(NaiveDate::default().and_time(text.parse().ok()?)))
}
