//! Some rows of each table, before and after. This is the one result that holds cell values.

use futures::TryStreamExt;
use serde::Serialize;
use veilflow_connectors::{Result, texts};
use veilflow_planner::TablePlan;

use crate::session::Runnable;

#[derive(Debug, Serialize)]
pub struct TablePreview {
    pub name: String,
    pub columns: Vec<ColumnPreview>,
}

#[derive(Debug, Serialize)]
pub struct ColumnPreview {
    pub name: String,
    /// `None` if it is copied as it is.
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
    let mut left = rows;
    let runnable = Runnable::new(plan.before_and_after(&carried), Vec::new()).await?;
    for chunk in 0..plan.chunks().len() {
        let mut batches = runnable.chunk(chunk);
        while left > 0
            && let Some(batch) = batches.try_next().await?
        {
            let batch = batch.slice(0, batch.num_rows().min(left));
            left -= batch.num_rows();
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
