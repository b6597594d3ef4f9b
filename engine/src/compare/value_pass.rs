//! The second pass of a comparison, which compares the values of the rows that may differ.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use veilflow_connectors::{Error, Result, Type};

use super::hash_pass::{SuspectKeys, row_hashes};
use super::pair::{ColumnPair, TablePair};
use super::{CompareOptions, Difference, PassContext, TableComparison, Tolerance};
use crate::spill::Buckets;

const NULL_LENGTH: u32 = u32::MAX;

type Row<'a> = Vec<Option<&'a str>>;

/// Reads the rows with suspect keys again, and partitions them into buckets by key, as text.
pub async fn collect_suspect_rows(
    pair: &Arc<TablePair>,
    suspects: SuspectKeys,
    bytes: u64,
    context: &PassContext<'_>,
) -> Result<Arc<Buckets>> {
    let buckets = Arc::new(Buckets::new(bytes, context.budget, context.temp_dir.into()));
    let shared_buckets = buckets.clone();
    let add_batch = move |pair: &TablePair, side: usize, batch: &RecordBatch| {
        let keys = row_hashes(pair, side, batch, 0..pair.key_width)?;
        let is_suspect = keys.iter().map(|&hash| Some(suspects.may_contain(hash))).collect();
        let batch = arrow::compute::filter_record_batch(batch, &is_suspect).map_err(Error::internal)?;
        let to_texts = |(column, values): (&ColumnPair, &ArrayRef)| column.form.texts(values, &column.types[side]);
        let columns = pair.columns.iter().zip(batch.columns()).map(to_texts).collect::<Result<Vec<_>>>()?;
        shared_buckets.add(keys.into_iter().filter(|&hash| suspects.may_contain(hash)).enumerate(), |row, out| {
            out.push(side as u8);
            for (texts, column) in columns.iter().zip(&pair.columns) {
                let text = texts.is_valid(row).then(|| column.form.normalise(texts.value(row)));
                out.extend(text.as_ref().map_or(NULL_LENGTH, |text| text.len() as u32).to_le_bytes());
                out.extend(text.unwrap_or_default().as_bytes());
            }
        })
    };
    context.drain_with_progress(pair.read(add_batch)).await.map(|()| buckets)
}

fn next_row<'a>(bytes: &mut &'a [u8], width: usize) -> Option<(usize, Row<'a>)> {
    let side = usize::from(*bytes.split_off_first()?);
    let cell = |_| match u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) {
        NULL_LENGTH => Some(None),
        length => str::from_utf8(bytes.split_off(..length as usize)?).ok().map(Some),
    };
    Some((side, (0..width).map(cell).collect::<Option<_>>()?))
}

/// The result of comparing the rows in one bucket.
#[derive(Default)]
pub struct BucketResult {
    pub counts: TableComparison,
    /// The number of changed rows for each of the pair's columns.
    pub changed: Vec<u64>,
    /// The number of the bucket's rows that come from A.
    pub rows_from_a: u64,
    /// The differing rows. Each starts with the kind of difference and its side.
    pub rows: Option<RecordBatch>,
}

pub fn compare_bucket(pair: &TablePair, mut bytes: &[u8], options: &CompareOptions) -> Result<BucketResult> {
    let CompareOptions { tolerance, examples, .. } = options;
    let keeps_rows = options.differences_target.is_some();
    let width = pair.columns.len();
    let mut by_key = HashMap::<Row, [Vec<Row>; 2]>::new();
    while let Some((side, row)) = next_row(&mut bytes, width) {
        by_key.entry(row[..pair.key_width].to_vec()).or_default()[side].push(row);
    }
    let mut result = BucketResult { changed: vec![0; width], ..BucketResult::default() };
    let mut listed = Vec::new();
    for [a, b] in by_key.values() {
        let counts = &mut result.counts;
        let matched = a.len().min(b.len());
        result.rows_from_a += a.len() as u64;
        let (kind, a, b, changed): (_, &[Row], &[Row], Vec<usize>) = match (&a[..], &b[..]) {
            _ if pair.is_keyed && a.len().max(b.len()) > 1 => {
                counts.duplicate_keys += 1;
                ("duplicate_key", a, b, Vec::new())
            }
            ([one], [other]) => {
                let differs = |&column: &usize| !tolerance.allows(&pair.columns[column], one[column], other[column]);
                let changed: Vec<usize> = (pair.key_width..width).filter(differs).collect();
                changed.iter().for_each(|&column| result.changed[column] += 1);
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
        if counts.examples.len() < *examples {
            let name = |column: usize| pair.columns[column].name.clone();
            let text = |cell: Option<&str>| cell.map(String::from);
            let key = (0..pair.key_width).map(|column| (name(column), text(first[column]))).collect();
            let cells = changed.into_iter().map(|column| (name(column), text(a[0][column]), text(b[0][column])));
            counts.examples.push(Difference { kind, key, cells: cells.collect() });
        }
        if keeps_rows {
            let sides = a.iter().map(|row| ("a", row)).chain(b.iter().map(|row| ("b", row)));
            listed.extend(sides.map(|(side, row)| (kind, side, row)));
        }
    }
    if keeps_rows {
        let column = |position: usize| {
            let cells = listed.iter().map(|(kind, side, row)| {
                [Some(*kind), Some(*side)].get(position).copied().unwrap_or_else(|| row[position - 2])
            });
            Arc::new(cells.collect::<StringArray>()) as ArrayRef
        };
        let rows = RecordBatch::try_new(pair.listing().schema(), (0..width + 2).map(column).collect());
        result.rows = Some(rows.map_err(Error::internal)?);
    }
    Ok(result)
}

impl Tolerance {
    fn allows(&self, column: &ColumnPair, one: Option<&str>, other: Option<&str>) -> bool {
        let (Some(one), Some(other)) = (one, other) else { return one == other };
        let either = |test: fn(&Type) -> bool| column.types.iter().any(test);
        let is_near = |limit: f64, read: fn(&str) -> Option<f64>| {
            limit > 0.0
                && read(one).zip(read(other)).is_some_and(|(one, other)| (one - other).abs() <= limit * (1.0 + 1e-9))
        };
        let normalised = |text: &str| {
            let text = if self.ignores_trailing_spaces { text.trim_end_matches(' ') } else { text };
            if self.ignores_case { text.to_lowercase() } else { text.into() }
        };
        match () {
            () if one == other => true,
            () if either(|ty| ty.is_exact_number() || matches!(ty, Type::Float { .. })) => {
                is_near(self.number, |text| text.parse().ok())
            }
            () if either(|ty| matches!(ty, Type::Timestamp { .. } | Type::Time { .. })) => {
                let times = parse_date_time(one).zip(parse_date_time(other));
                let gap = times.map(|(one, other)| (one - other).abs().as_seconds_f64());
                gap.is_some_and(|gap| self.seconds > 0.0 && gap <= self.seconds)
            }
            () => normalised(one) == normalised(other),
        }
    }
}

fn parse_date_time(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim_end_matches("+00:00");
    let timestamp = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok();
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    timestamp.or_else(day).or_else(|| Some(NaiveDate::default().and_time(text.parse().ok()?)))
}
