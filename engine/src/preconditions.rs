//! Reads the masked rows before a run, to settle what a target could not tell from their types.

use arrow::array::Array;
use futures::TryStreamExt;
use veilflow_connectors::{Precondition, Result, Test, texts};
use veilflow_planner::{Findings, Plan};

use crate::session::Runnable;

/// `preconditions` has those of each target. The plan decodes every value.
pub async fn check(plan: &Plan, preconditions: &[std::sync::Arc<[Precondition]>]) -> Result<Findings> {
    let mut findings = Findings::default();
    for (target, preconditions) in plan.targets.iter().zip(preconditions) {
        for (table, route) in plan.tables.iter().zip(&target.routes) {
            let Some(route) = route else { continue };
            let table_demands: Vec<&Precondition> =
                preconditions.iter().filter(|precondition| precondition.load == route.load).collect();
            let columns: Vec<usize> = table_demands
                .iter()
                .flat_map(|precondition| &precondition.columns)
                .map(|&place| route.columns[place])
                .collect();
            if columns.is_empty() {
                continue;
            }
            let mut missing: Vec<_> = table_demands
                .iter()
                .map(
                    |precondition| {
                        if let Test::Include(keys) = &precondition.test { keys.clone() } else { Default::default() }
                    },
                )
                .collect();
            let rows = Runnable::new(table.masked_columns(&columns), Vec::new()).await?;
            let mut misfits = vec![false; table_demands.len()];
            for chunk in 0..table.chunks().len() {
                let mut batches = rows.chunk(chunk);
                while let Some(batch) = batches.try_next().await? {
                    let mut all = batch
                        .columns()
                        .iter()
                        .zip(&columns)
                        .map(|(values, &column)| texts(values, &table.table.columns[column].ty));
                    for (index, precondition) in table_demands.iter().enumerate() {
                        let texts = all.by_ref().take(precondition.columns.len()).collect::<Result<Vec<_>>>()?;
                        misfits[index] |= !texts[0].iter().flatten().all(|text| precondition.test.admits(text));
                        for row in (0..batch.num_rows()).filter(|&row| texts.iter().all(|column| column.is_valid(row)))
                        {
                            if missing[index].is_empty() {
                                break;
                            }
                            missing[index]
                                .remove(&texts.iter().map(|column| column.value(row).to_owned()).collect::<Vec<_>>());
                        }
                    }
                }
            }
            let failed =
                table_demands.iter().enumerate().filter(|(index, _)| misfits[*index] || !missing[*index].is_empty());
            failed.for_each(|(_, precondition)| findings.add(None, precondition.otherwise.clone()));
        }
    }
    Ok(findings)
}
