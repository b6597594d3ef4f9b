//! Reads the masked rows before a run, to check the preconditions that a target cannot decide from types alone.

use arrow::array::Array;
use futures::TryStreamExt;
use veilflow_connectors::{Precondition, Requirement, Result, texts};
use veilflow_planner::{Findings, Plan};

use crate::session::PhysicalPlan;

/// `preconditions` has one list for each target. `plan` must decode every value.
pub async fn check(plan: &Plan, preconditions: &[std::sync::Arc<[Precondition]>]) -> Result<Findings> {
    let mut findings = Findings::default();
    for (target, preconditions) in plan.targets.iter().zip(preconditions) {
        for (table, route) in plan.tables.iter().zip(&target.routes) {
            let Some(route) = route else { continue };
            let checks: Vec<&Precondition> =
                preconditions.iter().filter(|precondition| precondition.load == route.load).collect();
            let columns: Vec<usize> = checks
                .iter()
                .flat_map(|precondition| &precondition.columns)
                .map(|&place| route.columns[place])
                .collect();
            if columns.is_empty() {
                continue;
            }
            let mut missing_keys: Vec<_> = checks
                .iter()
                .map(|precondition| match &precondition.test {
                    Requirement::IncludesKeys(keys) => keys.clone(),
                    _ => Default::default(),
                })
                .collect();
            let rows = PhysicalPlan::new(table.masked_columns(&columns)).await?;
            let mut has_invalid_value = vec![false; checks.len()];
            for mut batches in rows.chunks() {
                while let Some(batch) = batches.try_next().await? {
                    let mut column_texts = batch
                        .columns()
                        .iter()
                        .zip(&columns)
                        .map(|(values, &column)| texts(values, &table.table.columns[column].ty));
                    for (index, precondition) in checks.iter().enumerate() {
                        let texts =
                            column_texts.by_ref().take(precondition.columns.len()).collect::<Result<Vec<_>>>()?;
                        has_invalid_value[index] |=
                            !texts[0].iter().flatten().all(|text| precondition.test.admits(text));
                        for row in (0..batch.num_rows()).filter(|&row| texts.iter().all(|column| column.is_valid(row)))
                        {
                            if missing_keys[index].is_empty() {
                                break;
                            }
                            missing_keys[index]
                                .remove(&texts.iter().map(|column| column.value(row).to_owned()).collect::<Vec<_>>());
                        }
                    }
                }
            }
            for (index, precondition) in checks.iter().enumerate() {
                if has_invalid_value[index] || !missing_keys[index].is_empty() {
                    findings.add(None, precondition.otherwise.clone());
                }
            }
        }
    }
    Ok(findings)
}
