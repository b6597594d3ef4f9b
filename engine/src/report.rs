//! Reports what a run will do or has done, column by column. A report contains no cell values and no secrets.

use std::time::Duration;

use serde::Serialize;
use veilflow_connectors::{Column, CommitOutcome, LoadCounts, Mode, RunStamp, SchemaChange};
use veilflow_planner::{Findings, Plan, TablePlan, TargetPlan, Treatment};

use crate::staging::Receipts;
use crate::subset::Selection;
use crate::{SubsetCounts, Verification};

#[derive(Debug, Serialize)]
pub struct Report {
    pub format_version: u32,
    /// `planned`, `done`, or `failed` if only some of the targets committed.
    pub status: &'static str,
    pub name: Option<String>,
    #[serde(flatten)]
    pub stamp: RunStamp,
    pub key_is_random: bool,
    pub source: String,
    /// The labels of all `targets`, joined with "and".
    pub target: String,
    pub targets: Vec<TargetReport>,
    /// Whether the rows are written to standard output. If so, nothing else may be printed there.
    #[serde(skip)]
    pub rows_go_to_stdout: bool,
    /// `None` until the run is done.
    pub rows: Option<u64>,
    pub seconds: Option<f64>,
    /// Whether the flow leaves rows out. If so, a table's estimate is an upper bound until the rows are counted.
    pub is_subset: bool,
    pub tables: Vec<TableReport>,
    /// The row counts of a subset, once it has been computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<SubsetCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    pub findings: Findings,
}

#[derive(Debug, Serialize)]
pub struct TargetReport {
    pub target: String,
    pub mode: Mode,
    pub committed: bool,
    /// How the run changes the objects that the target already has. It is empty on a first run.
    pub schema_changes: Vec<SchemaChange>,
    pub tables: Vec<LoadReport>,
}

#[derive(Debug, Serialize)]
pub struct LoadReport {
    /// The table's name in the source.
    pub name: String,
    pub destination: String,
    /// `None` until the target has committed.
    #[serde(flatten)]
    pub tally: Option<LoadCounts>,
}

#[derive(Debug, Serialize)]
pub struct TableReport {
    pub name: String,
    pub destination: String,
    pub estimated_rows: u64,
    pub rows: Option<u64>,
    pub chunks: usize,
    /// The number of chunks that were reused from an earlier run.
    pub reused_chunks: usize,
    /// The row counts in the first target that receives the table.
    #[serde(flatten)]
    pub tally: Option<LoadCounts>,
    pub columns: Vec<ColumnReport>,
}

#[derive(Debug, Serialize)]
pub struct ColumnReport {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    /// `copied`, `kept`, `masked`, `excluded`, `recomputed` or `omitted`.
    pub treatment: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<&'static str>,
    /// The policy and its options, except the options that could contain data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The column from which this column inherited its rule through a relationship.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The number of values that did not fit the policy's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid: Option<u64>,
}

impl Report {
    pub const FORMAT_VERSION: u32 = 1;

    pub(crate) fn new(plan: &Plan, selection: Option<&Selection>) -> Self {
        let tables =
            plan.tables.iter().enumerate().map(|(index, table)| TableReport::new(table, plan.destinations(index)));
        let mut tables: Vec<TableReport> = tables.collect();
        for (index, table) in tables.iter_mut().enumerate() {
            table.estimated_rows = match selection.map(|selection| &selection.counts.tables[index]) {
                Some(counts) => counts.selected + counts.required,
                None if plan.subset.tables[index].is_reachable => table.estimated_rows,
                None => 0,
            };
        }
        let mut findings = plan.warnings.clone();
        findings.add_all(None, selection.into_iter().flat_map(Selection::warnings));
        Self {
            format_version: Self::FORMAT_VERSION,
            status: "planned",
            name: plan.flow().name.clone(),
            stamp: plan.context().stamp.clone(),
            key_is_random: plan.masks_with_random_key(),
            source: plan.source_label(),
            target: plan.targets.iter().map(|target| target.label.as_str()).collect::<Vec<_>>().join(" and "),
            targets: plan.targets.iter().map(|target| TargetReport::new(plan, target)).collect(),
            rows_go_to_stdout: plan.flow().writes_standard_output(),
            rows: None,
            seconds: None,
            is_subset: plan.finder.is_some()
                || selection.is_some_and(|selection| selection.rows.iter().any(|rows| rows.ids.is_some())),
            tables,
            counts: selection.map(|selection| selection.counts.clone()),
            verification: None,
            findings,
        }
    }

    /// Warns if a restore skipped a selected row because its key already exists in the target. The row's restored
    /// children then refer to the existing row.
    pub(crate) fn warn_of_key_conflicts(&mut self, plan: &Plan) {
        let Some(archive) = plan.source.archive() else { return };
        if self.is_subset {
            return;
        }
        let tallies = || {
            plan.tables.iter().zip(&self.tables).filter_map(|(planned, report)| Some((&planned.table, report.tally?)))
        };
        for (table, LoadCounts { inserted, skipped, .. }) in tallies() {
            let archived = archive.tables.iter().find(|archived| archived.name == table.name);
            let conflicts = archived.map_or(0, |archived| archived.selected_rows.saturating_sub(inserted).min(skipped));
            let mut children =
                tallies().filter(|(child, _)| child.foreign_keys.iter().any(|key| key.parent == table.name));
            if let Some((child, _)) = children.find(|(_, tally)| conflicts > 0 && tally.inserted > 0) {
                let message = format!(
                    "{conflicts} archived rows of {} were not restored, because their keys already exist in the \
                     target, and restored rows of {} may refer to the existing rows",
                    table.name, child.name
                );
                let help = "this is expected if the delete kept those rows; `veilflow compare` shows reused keys";
                self.findings.warning(None, message, help);
            }
        }
    }

    /// Adds the results of a run. `reused` lists the table and the chunk of each reused chunk.
    pub(crate) fn finished<'a>(
        mut self,
        receipts: &Receipts,
        committed: &[CommitOutcome],
        reused: impl Iterator<Item = &'a (usize, usize)>,
        elapsed: Duration,
    ) -> Self {
        let mut tallies = std::collections::HashMap::new();
        for (target, CommitOutcome { load_counts: target_tallies, warnings }) in self.targets.iter_mut().zip(committed)
        {
            target.committed = true;
            for (load, &tally) in target.tables.iter_mut().zip(target_tallies) {
                load.tally = Some(tally);
                tallies.entry(load.name.clone()).or_insert(tally);
            }
            self.findings.add_all(None, warnings.clone());
        }
        for (table, chunks) in self.tables.iter_mut().zip(receipts) {
            table.rows = Some(
                chunks.iter().filter_map(|chunk_receipts| chunk_receipts.first()).map(|receipt| receipt.rows).sum(),
            );
            table.tally = tallies.remove(&table.name);
        }
        reused
            .filter(|(table, chunk)| !receipts[*table][*chunk].is_empty())
            .for_each(|(table, _)| self.tables[*table].reused_chunks += 1);
        Self {
            status: if committed.len() == self.targets.len() { "done" } else { "failed" },
            rows: self.tables.iter().map(|table| table.rows).sum(),
            seconds: Some(elapsed.as_secs_f64()),
            ..self
        }
    }
}

impl TargetReport {
    fn new(plan: &Plan, target: &TargetPlan) -> Self {
        let load = |(index, table): (usize, &TablePlan)| {
            Some(LoadReport {
                name: table.table.name.to_string(),
                destination: target.destination(index)?,
                tally: None,
            })
        };
        let tables = plan.tables.iter().enumerate().filter_map(load).collect();
        Self {
            target: target.label.clone(),
            mode: target.work.options.mode,
            committed: false,
            schema_changes: target.schema_changes.clone(),
            tables,
        }
    }
}

impl TableReport {
    /// Counts the columns that have one of these treatments.
    pub fn count(&self, treatments: &[&str]) -> usize {
        self.columns.iter().filter(|column| treatments.contains(&column.treatment)).count()
    }

    fn new(plan: &TablePlan, destination: String) -> Self {
        Self {
            name: plan.table.name.to_string(),
            destination,
            estimated_rows: plan.estimated_rows(),
            rows: None,
            chunks: plan.chunks().len(),
            reused_chunks: 0,
            tally: None,
            columns: plan.table.columns.iter().zip(&plan.treatments).map(ColumnReport::new).collect(),
        }
    }
}

impl ColumnReport {
    fn new((column, treatment): (&Column, &Treatment)) -> Self {
        let steps = treatment.steps();
        let invalid = steps.iter().filter_map(|step| step.mask()).map(|mask| mask.invalid_count());
        Self {
            name: column.name.clone(),
            ty: column.native.as_ref().map_or_else(|| column.ty.to_string(), |native| native.type_name.clone()),
            treatment: treatment.name(),
            policy: steps.iter().map(|step| step.rule.policy().name).rfind(|name| *name != "keep"),
            rule: rule_text(treatment),
            follows: if let Treatment::Masked { follows, .. } = treatment { follows.clone() } else { None },
            invalid: (!steps.is_empty()).then(|| invalid.sum()),
        }
    }
}

/// Describes a column's rule. A condition may contain data, so the text says only that there is one.
pub(crate) fn rule_text(treatment: &Treatment) -> Option<String> {
    let steps = treatment
        .steps()
        .iter()
        .map(|step| format!("{}{}", step.rule, if step.when.is_some() { " when its condition holds" } else { "" }));
    steps.reduce(|earlier, step| format!("{earlier}, else {step}"))
}
