//! The leak scan: searches the whole copy for the distinctive real values of all masked columns.

mod search;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use futures::{StreamExt, TryStreamExt, stream};
use search::Search;
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Batches, Carried, Chunk, Column, Concern, Error, Form, Result, Scan, Source, Table, Type};
use veilflow_planner::{Action, Findings, Plan, RuleStep, TablePlan, Treatment};
use veilflow_udfs::{Rule, Trait, searchable_text};

use crate::session::Runnable;

/// It holds no cell values.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeakScan {
    /// How many distinctive real values were looked for. One that repeats may count more than once.
    pub values: u64,
    pub columns_searched: usize,
    pub leaks: Vec<Leak>,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    /// In the copy.
    pub column: String,
    /// The masked column whose real values it has.
    pub origin: String,
    pub count: u64,
    /// Whether the flow keeps the column by choice, which makes this a warning.
    pub is_kept: bool,
}

impl std::fmt::Display for Leak {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { column, origin, count, .. } = self;
        write!(f, "{column} holds real values of {origin} in {count} place{}", if *count == 1 { "" } else { "s" })
    }
}

impl LeakScan {
    pub fn passed(&self) -> bool {
        self.leaks.iter().all(|leak| leak.is_kept)
    }

    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        for leak in &self.leaks {
            let finding = match leak.is_kept {
                true => Concern::warning(
                    leak.to_string(),
                    "the flow keeps that column; mask it if those values are not meant to be in the copy",
                ),
                false => Concern::error(
                    leak.to_string(),
                    "give that column the same rule, or `prose`; or `keep` if the values may be in the copy",
                ),
            };
            findings.add(None, finding);
        }
        findings
    }
}

impl std::fmt::Display for LeakScan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let result = match (self.leaks.is_empty(), self.passed()) {
            (true, _) => "none is in the copy",
            (_, true) => "some are in columns that the flow keeps",
            _ => "some are in the copy",
        };
        let Self { values, columns_searched, .. } = self;
        let columns = if *columns_searched == 1 { "column" } else { "columns" };
        write!(
            f,
            "Leak scan: of {values} distinctive real values, looked for in {columns_searched} {columns}, {result}."
        )
    }
}

/// A table of a finished copy, to be searched as it is.
pub struct CopiedTable {
    pub source: Arc<dyn Source>,
    pub table: Arc<Table>,
    pub chunks: Vec<Chunk>,
    /// Its index in the plan.
    pub planned: usize,
    /// Its columns, each with the source's column that fills it.
    pub columns: Vec<(usize, Option<usize>)>,
    /// Whether its masked columns are known to hold what their rules give.
    pub is_confirmed: bool,
    pub has_differences: bool,
}

/// Whether a value of this column could spell out another's.
fn can_hold_text(column: &Column) -> bool {
    match &column.ty {
        Type::Integer { bits, .. } => *bits >= 32,
        Type::Decimal { scale, .. } => *scale == 0,
        Type::Bytes { length } => length.is_none(),
        Type::Boolean
        | Type::Float { .. }
        | Type::Date
        | Type::Time { .. }
        | Type::Timestamp { .. }
        | Type::Duration { .. } => false,
        _ => true,
    }
}

/// Surrogate keys count up, and so run through the numbers of others.
fn is_searched(table: &Table, column: usize) -> bool {
    let (name, ty) = (&table.columns[column].name, &table.columns[column].ty);
    let mut in_keys = table
        .primary_key
        .iter()
        .flat_map(|key| &key.columns)
        .chain(table.foreign_keys.iter().flat_map(|key| &key.columns));
    can_hold_text(&table.columns[column]) && !(ty.is_exact_number() && in_keys.any(|key| key == name))
}

fn passes_text_on(treatment: &Treatment) -> bool {
    treatment.steps().iter().any(|step| step.rule.may_pass_text_on())
}

/// Some batches, and what to do with each.
type Pass = (Batches, Arc<dyn Fn(&RecordBatch) -> Result<()> + Send + Sync>);

struct Scanner<'a> {
    plan: &'a Plan,
    keeps_unlisted: bool,
    search: Arc<Search>,
    workers: usize,
    /// The labels of the masked columns, by their numbers in the search.
    origins: Vec<String>,
    searched: Vec<Searched>,
}

struct Searched {
    label: String,
    is_kept: bool,
    /// Fewer matches than this may be what its own rule invented.
    least: u64,
}

/// Searches `copies`, or with none what the flow would write. The plan decodes every value.
pub async fn scan(plan: &Plan, copies: Option<&[CopiedTable]>) -> Result<LeakScan> {
    let start = std::time::Instant::now();
    let of_table = |table: &TablePlan| {
        table.estimated_rows()
            * table.treatments.iter().filter(|treatment| !treatment.steps().is_empty()).count() as u64
    };
    let search =
        Arc::new(Search::new(plan.tables.iter().map(of_table).sum(), plan.context().budget, &plan.context().temp_dir));
    let mut scanner = Scanner {
        plan,
        keeps_unlisted: plan.flow().keeps_unlisted(),
        search,
        workers: plan.context().budget.workers(),
        origins: Vec::new(),
        searched: Vec::new(),
    };
    let mut passes = Vec::new();
    for table in &plan.tables {
        passes.extend(scanner.collect(table).await?);
    }
    scanner.run(passes).await?;
    let mut passes = Vec::new();
    for (index, table) in plan.tables.iter().enumerate() {
        passes.extend(scanner.search_flow(index, table, copies.is_none()).await?);
    }
    passes.extend(copies.into_iter().flatten().flat_map(|copy| scanner.search_copy(copy)));
    if scanner.search.values() > 0 {
        scanner.run(passes).await?;
    }
    let Scanner { search, origins, searched, .. } = scanner;
    let values = search.values();
    let matches = tokio::task::spawn_blocking(move || search.finish()).await??;
    let leak = |found: search::Match| {
        let Searched { label, is_kept, least } = &searched[found.column as usize];
        (found.count >= *least).then(|| Leak {
            column: label.clone(),
            origin: origins[found.origin as usize].clone(),
            count: found.count,
            is_kept: *is_kept,
        })
    };
    let leaks = matches.into_iter().filter_map(leak).collect();
    Ok(LeakScan { values, columns_searched: searched.len(), leaks, seconds: start.elapsed().as_secs_f64() })
}

async fn passes_over(
    table: &TablePlan,
    rows: datafusion::common::Result<datafusion::logical_expr::LogicalPlan>,
    visit: impl Fn(&RecordBatch) -> Result<()> + Send + Sync + 'static,
) -> Result<Vec<Pass>> {
    let rows = Runnable::new(rows, Vec::new()).await?;
    let visit = Arc::new(visit);
    Ok((0..table.chunks().len()).map(|chunk| (rows.chunk(chunk), visit.clone() as _)).collect())
}

/// Each row's two names as one.
fn joined(first: &ArrayRef, last: &ArrayRef) -> Result<ArrayRef> {
    let [first, last] = [first, last].map(|names| searchable_text(names).map_err(Error::internal));
    let (first, last) = (first?, last?);
    let spaces: ArrayRef = Arc::new(arrow::array::StringArray::new_repeated(" ", arrow::array::Array::len(&first)));
    Ok(Arc::new(concat_elements_utf8_many(&[&first, spaces.as_string(), &last]).map_err(Error::internal)?))
}

impl Scanner<'_> {
    async fn run(&self, passes: Vec<Pass>) -> Result<()> {
        let start = |(batches, visit): Pass| {
            AbortOnDropHandle::new(tokio::spawn(batches.try_for_each(move |batch| std::future::ready(visit(&batch)))))
        };
        stream::iter(passes).map(start).buffer_unordered(self.workers).map(|outcome| outcome?).try_collect().await
    }

    fn origin(&mut self, label: String) -> u32 {
        self.origins.push(label);
        self.origins.len() as u32 - 1
    }

    /// The passes that gather a table's real values.
    async fn collect(&mut self, table: &TablePlan) -> Result<Vec<Pass>> {
        let columns = || (0..table.treatments.len()).filter(|&column| can_hold_text(&table.table.columns[column]));
        let with_rule = |is_wanted: &dyn Fn(&Rule) -> bool| -> Vec<usize> {
            columns()
                .filter(|&column| table.treatments[column].steps().iter().any(|step| is_wanted(&step.rule)))
                .collect()
        };
        let (partial, whole): (Vec<usize>, Vec<usize>) = with_rule(&Rule::hides_identifiers)
            .into_iter()
            .partition(|&column| passes_text_on(&table.treatments[column]));
        let [first, last] = [Trait::FirstName, Trait::LastName].map(|part| with_rule(&|rule| rule.has(part)));
        let (mut read, mut passes) = (Vec::new(), Vec::new());
        let mut place = |column: usize| {
            read.push(column);
            read.len() - 1
        };
        let whole: Vec<_> =
            whole.into_iter().map(|column| (place(column), self.origin(table.table.label(column)))).collect();
        let is_plain = |(first, last): &(usize, usize)| {
            [first, last].iter().all(|&&column| !table.table.columns[column].ty.is_nested())
        };
        let names = first.into_iter().zip(last).filter(is_plain).map(|(first, last)| {
            (
                place(first),
                place(last),
                self.origin(format!("{} with {}", table.table.label(first), table.table.columns[last].name)),
            )
        });
        let names: Vec<_> = names.collect();
        let mut documents = Vec::new();
        for column in with_rule(&|rule| rule.parts().any(|part| part.hides_identifiers())) {
            if let [RuleStep { action: Action::Mask(mask, inputs), .. }] = table.treatments[column].steps() {
                let inputs: Vec<usize> = inputs.iter().map(|&input| place(input)).collect();
                documents.push((place(column), inputs, mask.clone(), self.origin(table.table.label(column))));
            }
        }
        let search = self.search.clone();
        let add = move |batch: &RecordBatch| {
            whole.iter().try_for_each(|&(place, origin)| search.add_real(origin, batch.column(place), None))?;
            for &(first, last, origin) in &names {
                search.add_real(origin, &joined(batch.column(first), batch.column(last))?, None)?;
            }
            for (place, inputs, mask, origin) in &documents {
                let row: Vec<ArrayRef> = inputs.iter().map(|&input| batch.column(input).clone()).collect();
                let parts = mask.masked_parts(batch.column(*place), &row).map_err(Error::internal)?;
                parts
                    .iter()
                    .filter(|(rule, _)| rule.hides_identifiers())
                    .try_for_each(|(_, values)| search.add_real(*origin, values, None))?;
            }
            Ok(())
        };
        if !read.is_empty() {
            passes.extend(passes_over(table, table.real_columns(&read), add).await?);
        }
        let origins: Vec<u32> = partial.iter().map(|&column| self.origin(table.table.label(column))).collect();
        let search = self.search.clone();
        let add = move |batch: &RecordBatch| {
            let mut pairs = batch.columns().as_chunks().0.iter().zip(&origins);
            pairs.try_for_each(|([before, after], &origin)| search.add_real(origin, before, Some(after)))
        };
        if !partial.is_empty() {
            passes.extend(passes_over(table, table.before_and_after(&partial), add).await?);
        }
        Ok(passes)
    }

    fn is_kept(&self, treatment: &Treatment) -> bool {
        let keeps =
            |rule: &Rule| rule.is_keep() || [rule.text("unlisted"), rule.text("invalid")].contains(&Some("keep"));
        match treatment {
            Treatment::Kept => true,
            Treatment::Masked { steps, .. } => {
                steps.iter().any(|step| keeps(&step.rule) || step.rule.parts().any(|part| part.is_keep()))
            }
            _ => self.keeps_unlisted,
        }
    }

    fn searched(&mut self, label: String, is_kept: bool, least: u64) -> u32 {
        self.searched.push(Searched { label, is_kept, least });
        self.searched.len() as u32 - 1
    }

    /// The passes over what the flow gives: the columns that are masked in part, and if so asked the unmasked ones.
    async fn search_flow(&mut self, index: usize, table: &TablePlan, with_unmasked: bool) -> Result<Vec<Pass>> {
        let is_sent =
            |&column: &usize| self.plan.targets.iter().any(|target| target.column_name(index, column).is_some());
        let columns: Vec<usize> =
            table.carried().filter(is_sent).filter(|&column| is_searched(&table.table, column)).collect();
        let is_shuffled = |column: usize| {
            table.treatments[column].steps().iter().any(|step| matches!(step.action, Action::Shuffle(_)))
        };
        // A shuffle keeps every value, only in other rows.
        let (whole, masked): (Vec<usize>, Vec<usize>) =
            columns.into_iter().partition(|&column| table.treatments[column].steps().is_empty() || is_shuffled(column));
        let partial: Vec<usize> =
            masked.into_iter().filter(|&column| passes_text_on(&table.treatments[column])).collect();
        let whole: Vec<usize> = whole.into_iter().filter(|&column| with_unmasked || is_shuffled(column)).collect();
        let mut passes = Vec::new();
        for (columns, width) in [(whole, 1), (partial, 2)].into_iter().filter(|(columns, _)| !columns.is_empty()) {
            let numbers = columns
                .iter()
                .map(|&column| self.searched(table.table.label(column), self.is_kept(&table.treatments[column]), 1));
            let numbers: Vec<u32> = numbers.collect();
            let search = self.search.clone();
            let add = move |batch: &RecordBatch| {
                let mut cells = batch.columns().chunks(width).zip(&numbers);
                cells.try_for_each(|(cell, &number)| {
                    search.add_copy(number, &cell[width - 1], cell[..width - 1].first())
                })
            };
            let rows = if width == 1 { table.real_columns(&columns) } else { table.before_and_after(&columns) };
            passes.extend(passes_over(table, rows, add).await?);
        }
        Ok(passes)
    }

    /// The passes over a finished copy: its unmasked columns, and the masked ones that are not known to be right.
    fn search_copy(&mut self, copy: &CopiedTable) -> Vec<Pass> {
        let planned = &self.plan.tables[copy.planned];
        let (mut carried, mut numbers) = (Vec::new(), Vec::new());
        for &(column, origin) in copy.columns.iter().filter(|(column, _)| can_hold_text(&copy.table.columns[*column])) {
            let treatment = origin.map_or(&Treatment::Copied, |origin| &planned.treatments[origin]);
            let is_masked = !treatment.steps().is_empty();
            if is_masked && copy.is_confirmed || origin.is_some_and(|origin| !is_searched(&planned.table, origin)) {
                continue;
            }
            let least = if is_masked && !copy.has_differences { planned.estimated_rows() / 2 + 2 } else { 1 };
            numbers.push(self.searched(
                planned.table.name.label(&copy.table.columns[column].name),
                self.is_kept(treatment),
                least,
            ));
            carried.push(Carried { column, form: Form::Neutral });
        }
        let scan = Scan::new(&*copy.source, copy.table.clone(), carried);
        let search = self.search.clone();
        let chunks = copy.chunks.iter().filter(|_| !scan.columns.is_empty());
        let add = Arc::new(move |batch: &RecordBatch| {
            batch.columns().iter().zip(&numbers).try_for_each(|(values, &number)| search.add_copy(number, values, None))
        });
        chunks.map(|chunk| (crate::verify::read(&copy.source, &scan, chunk), add.clone() as _)).collect()
    }
}
