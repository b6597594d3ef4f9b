//! The leak scan: searches the whole copy for the distinctive real values of all masked columns.

mod search;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use futures::{StreamExt, TryStreamExt, stream};
use search::LeakSearch;
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Batches, Chunk, Column, Error, Result, Source, Table, Type};
use veilflow_planner::{ColumnAction, Findings, Plan, RuleStep, TablePlan, Treatment, decoded_scan, is_key_column};
use veilflow_udfs::{PolicyTrait, Rule, could_identify, searchable_text};

use crate::session::{PhysicalPlan, read_chunk};

/// The result of a leak scan. It contains no cell values.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeakScan {
    /// The number of distinctive real values that were searched for. A repeated value may be counted more than once.
    pub values: u64,
    pub columns_searched: usize,
    pub leaks: Vec<Leak>,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    /// The column of the copy that contains the real values.
    pub column: String,
    /// The masked column that the real values belong to.
    pub origin: String,
    pub count: u64,
    /// Whether the flow keeps the column on purpose, which makes the leak a warning instead of an error.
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
            if leak.is_kept {
                let help = "the flow keeps this column unmasked; mask it if these values must not be in the copy";
                findings.warning(None, leak.to_string(), help);
            } else {
                let help =
                    "mask this column with the same rule or `prose`, or use `keep` to allow these values in the copy";
                findings.error(None, leak.to_string(), help);
            }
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

/// A table in a finished copy, which is read back for the scan.
pub struct CopiedTable {
    pub source: Arc<dyn Source>,
    pub table: Arc<Table>,
    pub chunks: Vec<Chunk>,
    /// The table's index in the plan.
    pub plan_index: usize,
    /// The index of each column, with the index of the source column that it was copied from.
    pub columns: Vec<(usize, Option<usize>)>,
    /// Whether verification confirmed that the masked columns hold the output of their rules.
    pub is_confirmed: bool,
    pub has_differences: bool,
}

/// Whether a value in this column could contain a value from another column.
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

/// Numeric key columns are not searched, because sequential ids match other columns' numbers by chance.
fn is_searched(table: &Table, column: usize) -> bool {
    let Column { name, ty, .. } = &table.columns[column];
    can_hold_text(&table.columns[column]) && !(ty.is_exact_number() && is_key_column(table, name))
}

fn is_partly_masked(treatment: &Treatment) -> bool {
    treatment.steps().iter().any(|step| step.rule.may_leave_text_unmasked())
}

/// A stream of batches, and the function to call on each batch.
type ScanTask = (Batches, Arc<dyn Fn(&RecordBatch) -> Result<()> + Send + Sync>);

struct Scanner<'a> {
    plan: &'a Plan,
    search: Arc<LeakSearch>,
    /// The labels of the masked columns, indexed by their ids in the search.
    origins: Vec<String>,
    searched: Vec<SearchedColumn>,
}

struct SearchedColumn {
    label: String,
    is_kept: bool,
    /// Fewer matches than this may be values that the column's own rule generated by chance.
    min_matches: u64,
}

/// Searches `copies` or, if there are none, the rows that the flow would write. `plan` must decode every value.
pub async fn scan(plan: &Plan, copies: Option<&[CopiedTable]>) -> Result<LeakScan> {
    let start = std::time::Instant::now();
    let masked_cells = |table: &TablePlan| {
        table.estimated_rows() * table.treatments.iter().filter(|treatment| treatment.is_masked()).count() as u64
    };
    let expected_values = plan.tables.iter().map(masked_cells).sum();
    let search = Arc::new(LeakSearch::new(expected_values, plan.context().budget, &plan.context().temp_dir));
    let mut scanner = Scanner { plan, search, origins: Vec::new(), searched: Vec::new() };
    let mut tasks = Vec::new();
    for table in &plan.tables {
        tasks.extend(scanner.collect_real_values(table).await?);
    }
    scanner.run(tasks).await?;
    let mut tasks = Vec::new();
    for (index, table) in plan.tables.iter().enumerate() {
        tasks.extend(scanner.search_flow(index, table, copies.is_none()).await?);
    }
    tasks.extend(copies.into_iter().flatten().flat_map(|copy| scanner.search_copy(copy)));
    if scanner.search.values() > 0 {
        scanner.run(tasks).await?;
    }
    let Scanner { search, origins, searched, .. } = scanner;
    let values = search.values();
    let matches = tokio::task::spawn_blocking(move || search.finish()).await??;
    let leak = |matched: search::ColumnMatch| {
        let SearchedColumn { label, is_kept, min_matches } = &searched[matched.column as usize];
        (matched.count >= *min_matches).then(|| Leak {
            column: label.clone(),
            origin: origins[matched.origin as usize].clone(),
            count: matched.count,
            is_kept: *is_kept,
        })
    };
    let leaks = matches.into_iter().filter_map(leak).collect();
    Ok(LeakScan { values, columns_searched: searched.len(), leaks, seconds: start.elapsed().as_secs_f64() })
}

async fn scan_tasks(
    rows: datafusion::common::Result<datafusion::logical_expr::LogicalPlan>,
    visit: impl Fn(&RecordBatch) -> Result<()> + Send + Sync + 'static,
) -> Result<Vec<ScanTask>> {
    let rows = PhysicalPlan::new(rows).await?;
    let visit = Arc::new(visit);
    Ok(rows.chunks().map(|batches| (batches, visit.clone() as _)).collect())
}

/// A rule that only removes values says nothing of their kind, and is often used for traits, which many rows share.
fn identifying_values(values: &ArrayRef, is_removed: bool) -> Result<ArrayRef> {
    if !is_removed {
        return Ok(values.clone());
    }
    let texts = searchable_text(values).map_err(Error::internal)?;
    Ok(Arc::new(texts.iter().map(|text| text.filter(|text| could_identify(text))).collect::<StringArray>()))
}

/// Joins each row's two names with a space.
fn full_names(first: &ArrayRef, last: &ArrayRef) -> Result<ArrayRef> {
    let first = searchable_text(first).map_err(Error::internal)?;
    let last = searchable_text(last).map_err(Error::internal)?;
    let spaces = StringArray::new_repeated(" ", first.len());
    Ok(Arc::new(concat_elements_utf8_many(&[&first, &spaces, &last]).map_err(Error::internal)?))
}

impl Scanner<'_> {
    async fn run(&self, tasks: Vec<ScanTask>) -> Result<()> {
        let start = |(batches, visit): ScanTask| {
            AbortOnDropHandle::new(tokio::spawn(batches.try_for_each(move |batch| std::future::ready(visit(&batch)))))
        };
        let workers = self.plan.context().budget.workers();
        stream::iter(tasks).map(start).buffer_unordered(workers).map(|outcome| outcome?).try_collect().await
    }

    fn add_origin(&mut self, label: String) -> u32 {
        self.origins.push(label);
        self.origins.len() as u32 - 1
    }

    /// Returns the tasks that collect a table's real values.
    async fn collect_real_values(&mut self, table: &TablePlan) -> Result<Vec<ScanTask>> {
        let columns = || (0..table.treatments.len()).filter(|&column| can_hold_text(&table.table.columns[column]));
        let with_rule = |is_wanted: &dyn Fn(&Rule) -> bool| -> Vec<usize> {
            columns()
                .filter(|&column| table.treatments[column].steps().iter().any(|step| is_wanted(&step.rule)))
                .collect()
        };
        let (partly_masked, fully_masked): (Vec<usize>, Vec<usize>) = with_rule(&Rule::hides_identifiers)
            .into_iter()
            .partition(|&column| is_partly_masked(&table.treatments[column]));
        let [first, last] =
            [PolicyTrait::FirstName, PolicyTrait::LastName].map(|part| with_rule(&|rule| rule.has(part)));
        let mut read_columns = Vec::new();
        let mut tasks = Vec::new();
        let mut add_column = |column: usize| {
            read_columns.push(column);
            read_columns.len() - 1
        };
        let fully_masked: Vec<_> = fully_masked
            .into_iter()
            .map(|column| {
                let is_removed = table.treatments[column].steps().iter().all(|step| step.rule.makes_nulls());
                (add_column(column), self.add_origin(table.table.label(column)), is_removed)
            })
            .collect();
        let are_scalar = |(first, last): &(usize, usize)| {
            [first, last].iter().all(|&&column| !table.table.columns[column].ty.is_nested())
        };
        let names = first.into_iter().zip(last).filter(are_scalar).map(|(first, last)| {
            (
                add_column(first),
                add_column(last),
                self.add_origin(format!("{} with {}", table.table.label(first), table.table.columns[last].name)),
            )
        });
        let names: Vec<_> = names.collect();
        let mut documents = Vec::new();
        for column in with_rule(&|rule| rule.nested_rules().any(|part| part.hides_identifiers())) {
            if let [RuleStep { action: ColumnAction::Mask(mask, inputs), .. }] = table.treatments[column].steps() {
                let inputs: Vec<usize> = inputs.iter().map(|&input| add_column(input)).collect();
                documents.push((add_column(column), inputs, mask.clone(), self.add_origin(table.table.label(column))));
            }
        }
        let search = self.search.clone();
        let add = move |batch: &RecordBatch| {
            for &(position, origin, is_removed) in &fully_masked {
                search.add_real(origin, &identifying_values(batch.column(position), is_removed)?, None)?;
            }
            for &(first, last, origin) in &names {
                for (one, other) in [(first, last), (last, first)] {
                    search.add_real(origin, &full_names(batch.column(one), batch.column(other))?, None)?;
                }
            }
            for (position, inputs, mask, origin) in &documents {
                let row: Vec<ArrayRef> = inputs.iter().map(|&input| batch.column(input).clone()).collect();
                let parts = mask.masked_parts(batch.column(*position), &row).map_err(Error::internal)?;
                for (rule, values) in parts.iter().filter(|(rule, _)| rule.hides_identifiers()) {
                    search.add_real(*origin, &identifying_values(values, rule.makes_nulls())?, None)?;
                }
            }
            Ok(())
        };
        if !read_columns.is_empty() {
            tasks.extend(scan_tasks(table.real_columns(&read_columns), add).await?);
        }
        let origins: Vec<u32> =
            partly_masked.iter().map(|&column| self.add_origin(table.table.label(column))).collect();
        let search = self.search.clone();
        let add = move |batch: &RecordBatch| {
            let mut pairs = batch.columns().as_chunks().0.iter().zip(&origins);
            pairs.try_for_each(|([before, after], &origin)| search.add_real(origin, before, Some(after)))
        };
        if !partly_masked.is_empty() {
            tasks.extend(scan_tasks(table.before_and_after(&partly_masked), add).await?);
        }
        Ok(tasks)
    }

    fn is_kept(&self, treatment: &Treatment) -> bool {
        let keeps =
            |rule: &Rule| rule.is_keep() || [rule.text("unlisted"), rule.text("invalid")].contains(&Some("keep"));
        match treatment {
            Treatment::Kept => true,
            Treatment::Masked { steps, .. } => {
                steps.iter().any(|step| keeps(&step.rule) || step.rule.nested_rules().any(|part| part.is_keep()))
            }
            _ => self.plan.flow().keeps_unlisted(),
        }
    }

    fn add_searched_column(&mut self, label: String, is_kept: bool, min_matches: u64) -> u32 {
        self.searched.push(SearchedColumn { label, is_kept, min_matches });
        self.searched.len() as u32 - 1
    }

    /// Returns the tasks that search the flow's output: its partly masked and shuffled columns and, if `with_unmasked`,
    /// its unmasked columns.
    async fn search_flow(&mut self, index: usize, table: &TablePlan, with_unmasked: bool) -> Result<Vec<ScanTask>> {
        let is_written =
            |&column: &usize| self.plan.targets.iter().any(|target| target.column_name(index, column).is_some());
        let columns: Vec<usize> =
            table.carried().filter(is_written).filter(|&column| is_searched(&table.table, column)).collect();
        let with_treatment = |is_wanted: &dyn Fn(&Treatment) -> bool| -> Vec<usize> {
            columns.iter().copied().filter(|&column| is_wanted(&table.treatments[column])).collect()
        };
        // A shuffle keeps every value, only in other rows.
        let unchanged = with_treatment(&|treatment| treatment.is_shuffled() || with_unmasked && !treatment.is_masked());
        let partly_masked = with_treatment(&|treatment| !treatment.is_shuffled() && is_partly_masked(treatment));
        let mut tasks = Vec::new();
        for (columns, width) in
            [(unchanged, 1), (partly_masked, 2)].into_iter().filter(|(columns, _)| !columns.is_empty())
        {
            let column_ids = columns.iter().map(|&column| {
                self.add_searched_column(table.table.label(column), self.is_kept(&table.treatments[column]), 1)
            });
            let column_ids: Vec<u32> = column_ids.collect();
            let search = self.search.clone();
            let add = move |batch: &RecordBatch| {
                let mut cells = batch.columns().chunks(width).zip(&column_ids);
                cells.try_for_each(|(cell, &column_id)| {
                    search.search_column(column_id, &cell[width - 1], cell[..width - 1].first())
                })
            };
            let rows = if width == 1 { table.real_columns(&columns) } else { table.before_and_after(&columns) };
            tasks.extend(scan_tasks(rows, add).await?);
        }
        Ok(tasks)
    }

    /// Returns the tasks that search a finished copy: its unmasked columns, and any masked ones that were not verified.
    fn search_copy(&mut self, copy: &CopiedTable) -> Vec<ScanTask> {
        let table_plan = &self.plan.tables[copy.plan_index];
        let mut carried = Vec::new();
        let mut column_ids = Vec::new();
        for &(column, origin) in copy.columns.iter().filter(|(column, _)| can_hold_text(&copy.table.columns[*column])) {
            let treatment = origin.map_or(&Treatment::Copied, |origin| &table_plan.treatments[origin]);
            let is_masked = treatment.is_masked();
            if is_masked && copy.is_confirmed || origin.is_some_and(|origin| !is_searched(&table_plan.table, origin)) {
                continue;
            }
            let min_matches = if is_masked && !copy.has_differences { table_plan.estimated_rows() / 2 + 2 } else { 1 };
            column_ids.push(self.add_searched_column(
                table_plan.table.name.label(&copy.table.columns[column].name),
                self.is_kept(treatment),
                min_matches,
            ));
            carried.push(column);
        }
        let scan = decoded_scan(&*copy.source, copy.table.clone(), &carried);
        let search = self.search.clone();
        if scan.columns.is_empty() {
            return Vec::new();
        }
        let add = Arc::new(move |batch: &RecordBatch| {
            batch
                .columns()
                .iter()
                .zip(&column_ids)
                .try_for_each(|(values, &column_id)| search.search_column(column_id, values, None))
        });
        copy.chunks.iter().map(|chunk| (read_chunk(&copy.source, &scan, chunk), add.clone() as _)).collect()
    }
}
