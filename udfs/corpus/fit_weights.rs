//! Fits the weights of discovery's evidence to the labelled schemas, by logistic regression. See README.md.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde::Deserialize;
use veilflow_udfs::{ColumnSample, ColumnSpec, DOUBTFUL_SCORE, Kind, TableProfile, TableSample, column_evidence};

/// Each schema is also seen with fewer rows, so that a small table is not taken for a harmless one. Each number of rows
/// comes with the importance of its examples.
const SAMPLES: [(usize, f32); 3] = [(usize::MAX, 1.0), (30, 0.2), (8, 0.2)];
/// A sign that occurs in fewer schemas than this gets no weight.
const MIN_SCHEMAS: usize = 3;
const MIN_WEIGHT: f32 = 0.02;
const EPOCHS: usize = 12;
const LEARNING_RATE: f32 = 0.1;
/// The factor of the squared weights in the loss.
const REGULARISATION: f32 = 1.0;
const FOLDS: usize = 5;

#[derive(Deserialize)]
struct Schema {
    /// Schemas with one number were written together, and share some of their data.
    batch: usize,
    tables: Vec<Table>,
}

#[derive(Deserialize)]
struct Table {
    name: String,
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    kind: Kind,
    is_key: bool,
    parent: Option<usize>,
    label: Label,
    values: Vec<Option<String>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Label {
    Personal,
    Harmless,
    Either,
}

struct Example {
    batch: usize,
    is_personal: bool,
    importance: f32,
    /// The number and the strength of each sign.
    signs: Vec<(usize, f32)>,
}

fn profile(table: &Table, rows: usize) -> TableProfile {
    let sample = |column: &Column| ColumnSample {
        name: column.name.clone(),
        column_spec: ColumnSpec::new(column.kind, DataType::Utf8),
        values: Arc::new(column.values.iter().take(rows).map(Option::as_deref).collect::<StringArray>()),
        is_key: column.is_key,
        parent: column.parent,
        rule: None,
    };
    let columns = table.columns.iter().map(sample).collect();
    TableProfile::new(&TableSample { name: table.name.clone(), columns, is_named_by_first_row: false }, 1 << 18)
}

/// Returns the examples, and the names of their signs by number.
fn examples(schemas: &[Schema]) -> (Vec<Example>, Vec<String>) {
    let mut numbers = HashMap::<String, usize>::new();
    let mut seen_in = Vec::<BTreeSet<usize>>::new();
    let mut examples = Vec::new();
    for (index, Schema { batch, tables }) in schemas.iter().enumerate() {
        for (rows, importance) in SAMPLES {
            for ((table, column), evidence) in
                column_evidence(tables.iter().map(|table| profile(table, rows)).collect())
            {
                let label = tables[table].columns[column].label;
                let numbered = |(sign, strength)| {
                    let number = *numbers.entry(sign).or_insert(seen_in.len());
                    seen_in.resize_with(numbers.len(), BTreeSet::new);
                    seen_in[number].insert(index);
                    (number, strength)
                };
                if label != Label::Either {
                    let signs = evidence.0.into_iter().map(numbered).collect();
                    examples.push(Example { batch: *batch, is_personal: label == Label::Personal, importance, signs });
                }
            }
        }
    }
    examples.iter_mut().for_each(|example| example.signs.retain(|(sign, _)| seen_in[*sign].len() >= MIN_SCHEMAS));
    let names: BTreeMap<usize, String> = numbers.into_iter().map(|(name, number)| (number, name)).collect();
    (examples, names.into_values().collect())
}

fn score(weights: &[f32], example: &Example) -> f32 {
    example.signs.iter().map(|&(sign, strength)| weights[sign] * strength).sum()
}

/// Stochastic gradient descent with AdaGrad.
fn fit(mut examples: Vec<&Example>, signs: usize) -> Vec<f32> {
    let mut uses = vec![0.0; signs];
    examples.iter().flat_map(|example| &example.signs).for_each(|&(sign, _)| uses[sign] += 1.0);
    let mut weights = vec![0.0; signs];
    let mut squares = vec![0.3f32; signs];
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..EPOCHS {
        examples.shuffle(&mut random);
        for example in &examples {
            let probability = 1.0 / (1.0 + (-score(&weights, example)).exp());
            let error = (probability - f32::from(example.is_personal)) * example.importance;
            for &(sign, strength) in &example.signs {
                let gradient = error * strength + REGULARISATION * weights[sign] / uses[sign];
                squares[sign] += gradient * gradient;
                weights[sign] -= LEARNING_RATE * gradient / squares[sign].sqrt();
            }
        }
    }
    weights
}

/// Prints how well the scores alone tell the columns apart, in batches that the weights were not fitted to.
fn cross_validate(examples: &[Example], signs: usize) {
    let mut scored = Vec::new();
    for fold in 0..FOLDS {
        let (unseen, seen): (Vec<_>, Vec<_>) = examples.iter().partition(|example| example.batch % FOLDS == fold);
        let weights = fit(seen, signs);
        let whole = unseen.into_iter().filter(|example| example.importance == 1.0);
        scored.extend(whole.map(|example| (example.is_personal, score(&weights, example))));
    }
    let personal = scored.iter().filter(|(is_personal, _)| *is_personal).count() as f32;
    for threshold in [-1.0, -0.5, 0.0, 0.5, 1.0].map(|offset| DOUBTFUL_SCORE + offset) {
        let flagged = || scored.iter().filter(|(_, score)| *score >= threshold);
        let found = 100.0 * flagged().filter(|(is_personal, _)| *is_personal).count() as f32;
        let precision = found / flagged().count() as f32;
        println!("from a score of {threshold:.1}: recall {:.1}%, precision {precision:.1}%", found / personal);
    }
}

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Reads every `step`th schema.
fn read_schemas(step: usize) -> Result<Vec<Schema>, Box<dyn Error>> {
    let file = zstd::Decoder::new(std::fs::File::open(path("corpus/schemas.jsonl.zst"))?)?;
    BufReader::new(file).lines().step_by(step).map(|line| Ok(serde_json::from_str(&line?)?)).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let (examples, names) = examples(&read_schemas(1)?);
    cross_validate(&examples, names.len());
    let weights = fit(examples.iter().collect(), names.len());
    let kept: BTreeMap<_, _> = names.iter().zip(weights).filter(|(_, weight)| weight.abs() >= MIN_WEIGHT).collect();
    let lines: String = kept.iter().map(|(sign, weight)| format!("{sign}\t{weight:.2}\n")).collect();
    Ok(std::fs::write(path("src/discovery/weights.tsv"), lines)?)
}

#[cfg(test)]
mod tests {
    use veilflow_udfs::{ColumnClassification, DiscoveryPurpose, discover};

    use super::*;

    /// The weights were fitted to these schemas, so this only shows that they still fit the evidence.
    #[test]
    fn the_weights_are_up_to_date_and_a_check_asks_for_no_more_than_a_draft_gives() {
        let is_masked = |verdict: &ColumnClassification| match verdict {
            ColumnClassification::PerPath(document) => !document.unlisted.is_empty(),
            _ => verdict.needs_rule(),
        };
        let mut outcomes = Vec::new();
        for Schema { tables, .. } in read_schemas(13).unwrap() {
            let verdicts = |purpose| discover(tables.iter().map(|table| profile(table, usize::MAX)).collect(), purpose);
            let [drafted, checked] = [DiscoveryPurpose::Draft, DiscoveryPurpose::Check].map(verdicts);
            let columns = tables.iter().flat_map(|table| &table.columns);
            for (column, (drafted, checked)) in columns.zip(drafted.iter().flatten().zip(checked.iter().flatten())) {
                assert!(is_masked(drafted) || !is_masked(checked), "{}", column.name);
                outcomes.push((column.label, is_masked(drafted)));
            }
        }
        let count = |outcome| outcomes.iter().filter(|seen| **seen == outcome).count();
        let [found, missed, needless] =
            [(Label::Personal, true), (Label::Personal, false), (Label::Harmless, true)].map(count);
        assert!(
            found > 400 && 100 * missed < found && 100 * found > 85 * (found + needless),
            "{found} {missed} {needless}"
        );
    }
}
