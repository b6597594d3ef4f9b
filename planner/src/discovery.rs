//! Samples a source's tables, and runs discovery on all of them together.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{Budget, Column, Result, SemanticType, Source, Table, Type};
use veilflow_udfs::{
    ColumnClassification, ColumnSample, ColumnSpec, DiscoveryPurpose, PolicyTrait, Rule, TableProfile, TableSample,
};

use crate::constraints::{column_spec, is_key_column};
use crate::names::ColumnId;
use crate::naming::likely_relationships;
use crate::relationships::Relationship;
use crate::sampling::{Sample, readable_columns};
use crate::selection::Selection;

/// The maximum size of the values that are retained for each column until all tables have been read.
const MAX_RETAINED_BYTES: usize = 256 << 10;

pub type Verdicts = HashMap<ColumnId, ColumnClassification>;

pub struct Discoverer<'a> {
    pub source: &'a dyn Source,
    pub selection: &'a Selection,
    pub relationships: &'a [Relationship],
    pub budget: Budget,
}

/// The slot under which discovery classifies a column. Bytes that are mostly text are classified as text.
fn slot_for_discovery(column: &Column, values: &ArrayRef) -> ColumnSpec {
    let is_text = |bytes: &[u8]| str::from_utf8(bytes).is_ok_and(|text| !text.contains(|c: char| c < '\t'));
    let holds_text = values.as_binary_opt::<i32>().is_some_and(|bytes| {
        let non_null = bytes.len() - bytes.null_count();
        non_null > 0 && 10 * bytes.iter().flatten().filter(|bytes| is_text(bytes)).count() >= 9 * non_null
    });
    match column.meaning {
        // A large object's id is classified like the bytes that it refers to.
        Some(SemanticType::LargeObject) => ColumnSpec::of(&Type::BYTES.arrow()),
        None if holds_text => ColumnSpec { max_chars: column_spec(column).max_chars, ..ColumnSpec::text() },
        _ => column_spec(column),
    }
}

impl Discoverer<'_> {
    /// Classifies the columns of `tables`, each of which is paired with its index in the catalog. `rule_of` returns a
    /// column's rule in the flow.
    pub async fn discover(
        &self,
        tables: &[(usize, &Table)],
        rule_of: &(dyn Fn(ColumnId) -> Option<Rule> + Sync),
        purpose: DiscoveryPurpose,
    ) -> Result<Verdicts> {
        let positions: HashMap<usize, usize> = tables.iter().map(|(index, _)| *index).zip(0..).collect();
        let declared = self.relationships.iter().flat_map(Relationship::pairs);
        let parents: HashMap<ColumnId, ColumnId> =
            likely_relationships(self.selection).into_iter().chain(declared).collect();
        let columns: usize = tables.iter().map(|(_, table)| table.columns.len()).sum();
        let max_bytes = (self.budget.working_bytes() / 4 / columns.max(1)).min(MAX_RETAINED_BYTES);
        let describe = |index: usize, sample: &Sample| {
            let table = &sample.table;
            let column = |(position, column): (usize, &Column)| {
                let values = sample.values(position);
                let parent = parents.get(&(index, position));
                ColumnSample {
                    name: column.name.clone(),
                    column_spec: slot_for_discovery(column, &values),
                    values,
                    is_key: is_key_column(table, &column.name) || parent.is_some() && column.ty.is_exact_number(),
                    parent: parent.and_then(|(table, _)| positions.get(table).copied()),
                    rule: rule_of((index, position)),
                }
            };
            Arc::new(TableSample {
                name: table.name.name.clone(),
                columns: table.columns.iter().enumerate().map(column).collect(),
                is_named_by_first_row: table.has_guessed_header,
            })
        };
        let profile = async |position: usize| {
            let (index, table) = tables[position];
            let profile_of =
                |sample: Arc<TableSample>| tokio::task::spawn_blocking(move || TableProfile::new(&sample, max_bytes));
            let read = readable_columns(table);
            let sample = Sample::read(self.source, table, &read).await?;
            let profile = profile_of(describe(index, &sample)).await?;
            // A rare path or key that the sample missed would stop the run, so small tables are read in full.
            match profile.has_paths() {
                true if let Some(full) = sample.read_in_full(self.source, &read, self.budget).await? => {
                    Ok(profile_of(describe(index, &full)).await?)
                }
                _ => Ok::<_, veilflow_connectors::Error>(profile),
            }
        };
        let reads: Vec<_> = (0..tables.len()).map(|position| profile(position)).collect();
        let profiles: Vec<TableProfile> = stream::iter(reads).buffered(self.budget.workers()).try_collect().await?;
        if let Some((_, (_, table))) = profiles.iter().zip(tables).find(|(profile, _)| profile.has_values_as_names) {
            return Err(veilflow_connectors::Error::new(
                format!("the first row of {} looks like a person, and not like the names of columns", table.name),
                "set `source.header_row` to 0 if there is no header, or to 1 if that row is the header",
            ));
        }
        let verdicts =
            tables.iter().zip(veilflow_udfs::discover(profiles, purpose)).flat_map(|(&(index, table), verdicts)| {
                // An enum's labels are a fixed set, so an unsure verdict is cleared, unless it is for a trait or a name.
                let adjust_for_enum = move |(verdict, position): (ColumnClassification, usize)| match verdict {
                    ColumnClassification::SensitiveColumn(sensitive_data)
                        if table.columns[position].ty == Type::Enum
                            && !sensitive_data.is_high_confidence
                            && !Rule::from_value(&sensitive_data.rules[0]).is_ok_and(|rule| {
                                rule.has(PolicyTrait::Shuffles) || rule.has(PolicyTrait::FullName)
                            }) =>
                    {
                        ((index, position), ColumnClassification::NoRuleNeeded)
                    }
                    verdict => ((index, position), verdict),
                };
                verdicts.into_iter().zip(0..).map(adjust_for_enum)
            });
        Ok(verdicts.collect())
    }
}
