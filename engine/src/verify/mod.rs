//! Reads a finished copy back, and compares it with the result of masking the source again.

mod digest;
mod keys;

use std::collections::HashMap;
use std::sync::Arc;

use digest::{CanonicalForm, Digest, DigestColumn};
use keys::KeyChecker;
use serde::Serialize;
use veilflow_connectors::{Error, Result, Source, Table, Type, best_match, match_table_names};
use veilflow_planner::{
    Finder, Plan, TablePlan, TargetPlan, Treatment, TypeCheckDepth, decoded_scan, is_readable, widen,
};

use crate::leaks::{self, CopiedTable, LeakScan};
use crate::session::{PhysicalPlan, read_chunk};

/// The result of verifying a copy. It contains no cell values.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    pub passed: bool,
    pub tables: Vec<TableCheck>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
    /// `None` for a flow that masks nothing.
    pub leak_scan: Option<LeakScan>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableCheck {
    pub name: String,
    pub expected_rows: u64,
    pub rows: u64,
    pub columns_checked: usize,
    pub keys_checked: usize,
    pub differences: Vec<String>,
}

struct Verifier<'a> {
    copy: &'a Arc<dyn Source>,
    target: &'a TargetPlan,
    has_key: bool,
    workers: usize,
    unchecked: Vec<String>,
    copied: &'a mut Vec<CopiedTable>,
}

/// `earlier_scan` is the result of the leak scan before the run, if there was one.
pub async fn verify(plan: &Plan, has_key: bool, earlier_scan: Option<LeakScan>) -> Result<Verification> {
    let mut combined = Verification::default();
    let mut copied = Vec::new();
    for target in &plan.targets {
        let verification = verify_target(plan, target, has_key, &mut copied).await?;
        let suffix = if plan.targets.len() > 1 { format!(" in {}", target.label) } else { String::new() };
        let checks = verification.tables.into_iter().zip(&target.routes).filter(|(_, route)| route.is_some());
        combined
            .tables
            .extend(checks.map(|(check, _)| TableCheck { name: format!("{}{suffix}", check.name), ..check }));
        combined.unchecked.extend(verification.unchecked.into_iter().map(|reason| format!("{reason}{suffix}")));
    }
    let leak_scan = match earlier_scan {
        None if plan.flow().masks() => Some(leaks::scan(plan, Some(&copied)).await?),
        earlier_scan => earlier_scan,
    };
    let passed =
        combined.tables.iter().all(|table| table.differences.is_empty()) && leak_scan.iter().all(LeakScan::passed);
    Ok(Verification { passed, leak_scan, ..combined })
}

async fn verify_target(
    plan: &Plan,
    target: &TargetPlan,
    has_key: bool,
    copied: &mut Vec<CopiedTable>,
) -> Result<Verification> {
    let copy = target.target.open_copy(&target.work).await?;
    let names: Vec<_> = target.work.loads.iter().map(|load| target.target.name_in_copy(&load.table.name)).collect();
    let mut matched_tables = match_table_names(&names, &copy.catalog().tables).into_iter();
    let mut verifier = Verifier {
        copy: &copy,
        target,
        has_key,
        workers: plan.context().budget.workers(),
        unchecked: Vec::new(),
        copied,
    };
    let mut tables = Vec::new();
    let mut copies = HashMap::new();
    for (index, table_plan) in plan.tables.iter().enumerate() {
        let mut check = TableCheck { name: table_plan.table.name.to_string(), ..TableCheck::default() };
        if target.load(index).is_some() {
            let compared = match matched_tables.next().flatten() {
                Some(table) => verifier.compare(index, table_plan, table.clone(), &mut check).await?,
                None => Err(Error::new("the target does not have the table", "")),
            };
            match compared {
                Ok(table) => drop(copies.insert(index, table)),
                Err(unreadable) => check.differences.push(unreadable.message),
            }
        }
        tables.push(check);
    }
    let mut verification = Verification { passed: false, tables, unchecked: verifier.unchecked, leak_scan: None };
    let finder = async |source: &Arc<dyn Source>| Finder::new(source, plan.context()).await;
    let copy_finder = finder(&copy).await?;
    let source_finder = finder(&plan.source).await?;
    let checker =
        KeyChecker { plan, target, copies, copy_finder: copy_finder.get(), source_finder: source_finder.get() };
    checker.check(&mut verification).await.map(|()| verification)
}

impl Verifier<'_> {
    /// Returns the reason why a column's expected values cannot be computed, if there is one.
    fn unverifiable_reason(&self, treatment: &Treatment) -> Option<&'static str> {
        match treatment {
            Treatment::Recomputed => Some("the target computes it"),
            Treatment::Masked { steps, .. } if !steps.iter().all(|step| step.is_repeatable()) => {
                Some("its rule is not repeatable")
            }
            Treatment::Masked { .. } if !self.has_key => Some("there is no key to mask it with again"),
            _ => None,
        }
    }

    /// Compares one table. The inner error means that the copy is unreadable, which is a difference and not a failure.
    async fn compare(
        &mut self,
        table: usize,
        plan: &TablePlan,
        mut copy: Table,
        check: &mut TableCheck,
    ) -> Result<Result<Arc<Table>>> {
        let mut column_pairs = Vec::new();
        for (column, treatment) in plan.treatments.iter().enumerate() {
            self.unchecked.extend(
                self.unverifiable_reason(treatment).map(|reason| format!("{}: {reason}", plan.table.label(column))),
            );
            let Some(name) = self.target.column_name(table, column) else { continue };
            match best_match(name, 0..copy.columns.len(), |&copy_column| &copy.columns[copy_column].name)
                .filter(|&copy_column| !copy.columns[copy_column].absent)
            {
                Some(copy_column) => column_pairs.push((column, copy_column)),
                None => check.differences.push(format!("the target has no column {name}")),
            }
        }
        let copy_columns: Vec<usize> = column_pairs.iter().map(|(_, copy_column)| *copy_column).collect();
        let opened = async {
            copy.unreadable_reason.clone().map_or(Ok(()), |obstacle| Err(Error::from(obstacle)))?;
            let text_columns = column_pairs.iter().filter(|(column, _)| plan.table.columns[*column].ty == Type::TEXT);
            self.copy
                .widen_lossy_to_text(&mut copy, &text_columns.map(|(_, position)| *position).collect::<Vec<_>>())
                .await?;
            let chunks = self.copy.chunks(&copy).await?;
            widen(&**self.copy, &mut copy, copy_columns.clone(), &chunks, TypeCheckDepth::Thorough)
                .await
                .map(|()| chunks)
        };
        let chunks = match opened.await {
            Ok(_) if column_pairs.is_empty() => {
                return Ok(Err(Error::new("the target's table has none of the columns", "")));
            }
            Ok(chunks) => chunks,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let mut columns = Vec::new();
        let mut expected = Vec::new();
        let mut actual = Vec::new();
        let carried: Vec<usize> = plan.carried().collect();
        for (index, &(column, copy_column)) in column_pairs.iter().enumerate() {
            let treatment = &plan.treatments[column];
            if self.unverifiable_reason(treatment).is_some() {
                continue;
            }
            let ty = &plan.table.columns[column].ty;
            let is_money =
                *ty == Type::Other && copy.columns[copy_column].native.iter().any(|native| native.type_name == "money");
            let form = if is_money {
                Some(CanonicalForm::Money)
            } else {
                CanonicalForm::of(ty, &copy.columns[copy_column].ty, treatment.is_masked())
            };
            let Some(form) = form else {
                self.unchecked
                    .push(format!("{}: the target stores its values in a different format", plan.table.label(column)));
                continue;
            };
            let is_in_row_hash = !treatment.is_shuffled();
            expected.push(DigestColumn {
                index: carried.partition_point(|&other| other < column),
                ty: ty.clone(),
                form,
                is_in_row_hash,
            });
            actual.push(DigestColumn { index, ty: copy.columns[copy_column].ty.clone(), form, is_in_row_hash });
            columns.push(column);
        }
        let masked = PhysicalPlan::new(plan.masked_rows()).await?;
        let expected = Digest::of(masked.chunks().collect(), expected, self.workers).await?;
        let scan = decoded_scan(&**self.copy, copy, &copy_columns);
        let batches = chunks.iter().map(|chunk| read_chunk(self.copy, &scan, chunk)).collect();
        let actual = match Digest::of(batches, actual, self.workers).await {
            Ok(actual) => actual,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        check.expected_rows = expected.count;
        check.rows = actual.count;
        check.columns_checked = columns.len();
        let mode = self.target.work.options.mode;
        let differences = differences(plan, &columns, &expected, &actual);
        let lacks_rows = actual.count < expected.count && mode != veilflow_connectors::Mode::Update;
        if mode.adds() && !differences.is_empty() && !lacks_rows {
            check.columns_checked = 0;
            self.unchecked.push(format!(
                "the values of {}: mode `{}` may have kept other rows in the table",
                plan.table.name,
                mode.name()
            ));
        } else {
            check.differences.extend(differences);
        }
        let origin =
            |position: usize| column_pairs.iter().find(|(_, column)| *column == position).map(|(origin, _)| *origin);
        let is_read = |&position: &usize| {
            let column = &scan.table.columns[position];
            origin(position).is_some() || is_readable(column) && !self.copy.may_have_type_mismatch(&column.ty)
        };
        let is_checked = |column: usize| !plan.treatments[column].is_masked() || columns.contains(&column);
        let has_differences = !check.differences.is_empty();
        self.copied.push(CopiedTable {
            source: self.copy.clone(),
            table: scan.table.clone(),
            plan_index: table,
            columns: (0..scan.table.columns.len())
                .filter(is_read)
                .map(|position| (position, origin(position)))
                .collect(),
            is_confirmed: !has_differences && check.columns_checked > 0 && plan.carried().all(is_checked),
            has_differences,
            chunks,
        });
        Ok(Ok(scan.table))
    }
}

fn differences(plan: &TablePlan, columns: &[usize], expected: &Digest, actual: &Digest) -> Vec<String> {
    if expected.count != actual.count {
        return vec![format!("it has {} rows, and should have {}", actual.count, expected.count)];
    }
    let describe = |&column: &usize| {
        let from =
            if plan.treatments[column].is_masked() { "what its rule produces with this key" } else { "the source's" };
        format!("the values of {} differ from {from}", plan.table.columns[column].name)
    };
    let differing = columns.iter().enumerate().filter(|(part, _)| expected.columns[*part] != actual.columns[*part]);
    match differing.map(|(_, column)| describe(column)).collect::<Vec<_>>() {
        none if none.is_empty() && expected.rows != actual.rows => {
            vec!["each column has the right values, but they are not in the right rows".into()]
        }
        differences => differences,
    }
}
