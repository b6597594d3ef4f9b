//! Helpers that mask with a fixed key. A rule is written as a policy's name, followed by any options as a JSON object.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use rand::SeedableRng;
use rand::rngs::StdRng;
use veilflow_udfs::{ColumnSpec, Key, Kind, Mask, Rule};

pub static KEY: LazyLock<Key> = LazyLock::new(|| Key::from_secret("a key for tests, which is no secret").unwrap());

pub fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

#[track_caller]
pub fn rule(text: &str) -> Rule {
    let (name, options) = text.split_once(' ').unwrap_or((text, "{}"));
    Rule::with_options(name, &serde_json::from_str(options).unwrap()).unwrap()
}

#[track_caller]
pub fn mask(text: &str, column_spec: &ColumnSpec) -> Mask {
    Mask::new(&rule(text), column_spec, &KEY).unwrap()
}

#[track_caller]
pub fn refusal(text: &str, column_spec: &ColumnSpec) -> String {
    Mask::new(&rule(text), column_spec, &KEY).unwrap_err().to_string()
}

pub fn varchar(chars: usize) -> ColumnSpec {
    ColumnSpec { max_chars: Some(chars), ..ColumnSpec::text() }
}

/// The slot of a number with no fixed precision, which is represented as text.
pub fn numeric() -> ColumnSpec {
    ColumnSpec { kind: Kind::Decimal, ..ColumnSpec::text() }
}

pub fn column(values: &[impl AsRef<str>]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

#[track_caller]
pub fn cast(values: &ArrayRef, to: &DataType) -> ArrayRef {
    cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() }).unwrap()
}

#[track_caller]
pub fn texts(values: &ArrayRef) -> Vec<String> {
    cast(values, &DataType::Utf8).as_string::<i32>().iter().map(|text| text.unwrap_or("NULL").into()).collect()
}

#[track_caller]
pub fn apply(mask: &Mask, values: &[impl AsRef<str>]) -> Vec<String> {
    texts(&mask.apply(&column(values), &[]).unwrap())
}

#[track_caller]
pub fn masked(rule: &str, values: &[impl AsRef<str>]) -> Vec<String> {
    apply(&mask(rule, &ColumnSpec::text()), values)
}

#[track_caller]
pub fn mask_one(rule: &str, value: &str) -> String {
    masked(rule, &[value]).remove(0)
}

/// Masks a column of any type, and checks that the type is unchanged.
#[track_caller]
pub fn masked_array(rule: &str, values: &ArrayRef) -> ArrayRef {
    let masked = mask(rule, &ColumnSpec::of(values.data_type())).apply(values, &[]).unwrap();
    assert_eq!((masked.data_type(), masked.len()), (values.data_type(), values.len()), "{rule}");
    masked.to_data().validate_full().unwrap();
    masked
}

/// Casts text to `data_type`, masks it, and returns the results as text.
#[track_caller]
pub fn masked_as(rule: &str, data_type: &DataType, values: &[impl AsRef<str>]) -> Vec<String> {
    texts(&masked_array(rule, &cast(&column(values), data_type)))
}

pub fn distinct<T: Eq + Hash>(values: &[T]) -> usize {
    values.iter().collect::<HashSet<_>>().len()
}

pub fn unchanged<T: PartialEq>(before: &[T], after: &[T]) -> usize {
    before.iter().zip(after).filter(|(before, after)| before == after).count()
}

pub fn without_separators(value: &str) -> String {
    value.replace(|c: char| !c.is_alphanumeric(), "")
}
