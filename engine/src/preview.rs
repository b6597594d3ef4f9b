//! Previews some rows of each table, before and after masking. Unlike a report, a preview contains cell values.

use futures::TryStreamExt;
use serde::Serialize;
use veilflow_connectors::{Result, texts};
use veilflow_planner::TablePlan;

use crate::session::PhysicalPlan;

#[derive(Debug, Serialize)]
pub struct TablePreview {
    pub name: String,
    pub columns: Vec<ColumnPreview>,
}

#[derive(Debug, Serialize)]
pub struct ColumnPreview {
    pub name: String,
    /// `None` if the column is copied unchanged.
    pub rule: Option<String>,
    pub before: Vec<Option<String>>,
    pub after: Vec<Option<String>>,
}

pub async fn preview(plan: &TablePlan, rows: usize) -> Result<TablePreview> {
    let carried: Vec<usize> = plan.carried().collect();
    let column = |&column: &usize| ColumnPreview {
        name: plan.table.columns[column].name.clone(),
        rule: crate::report::rule_text(&plan.treatments[column]),
        before: Vec::new(),
        after: Vec::new(),
    };
    let mut columns: Vec<ColumnPreview> = carried.iter().map(column).collect();
    let mut remaining = rows;
    let physical_plan = PhysicalPlan::new(plan.before_and_after(&carried)).await?;
    for mut batches in physical_plan.chunks() {
        while remaining > 0
            && let Some(batch) = batches.try_next().await?
        {
            let batch = batch.slice(0, batch.num_rows().min(remaining));
            remaining -= batch.num_rows();
            for ((preview, &column), pair) in columns.iter_mut().zip(&carried).zip(batch.columns().chunks(2)) {
                for (cells, values) in [&mut preview.before, &mut preview.after].into_iter().zip(pair) {
                    cells.extend(
                        texts(values, &plan.table.columns[column].ty)?.iter().map(|text| text.map(String::from)),
                    );
                }
            }
        }
    }
    Ok(TablePreview { name: plan.table.name.to_string(), columns })
}
