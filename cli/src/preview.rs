//! The `preview` command, which shows sample rows before and after masking.

use veilflow_engine::{Purpose, TablePreview};

use crate::args::JobArgs;
use crate::output::{Failure, print, print_json, printable, say, table};
use crate::plan::find_table;
use crate::runtime::with_job;

const CELL_CHARS: usize = 48;

pub fn preview(args: &JobArgs, tables: &[String], rows: usize, json: bool) -> Result<(), Failure> {
    let previews = with_job(args, Purpose::Preview, async |mut job, cancel| {
        let report = job.report();
        if report.key_is_random {
            say("note: VEILFLOW_KEY is not set, so a run will give other masked values than these");
        }
        let wanted: Vec<&str> = tables.iter().map(|name| find_table(&report, name)).collect::<Result<_, _>>()?;
        Ok(job.preview(rows, |name| wanted.is_empty() || wanted.contains(&name), cancel).await?)
    })?;
    if json {
        print_json(&serde_json::json!({"tables": previews}))
    } else {
        print(previews.iter().map(render_table).collect::<Vec<_>>().join("\n\n"))
    }
    Ok(())
}

fn cell(value: &Option<String>) -> String {
    let text = value.as_deref().unwrap_or("NULL");
    let truncated =
        text.char_indices().nth(CELL_CHARS).map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]));
    truncated.replace('\n', " ")
}

/// Renders one line for each column of each row, so that a wide table fits the screen.
fn render_table(preview: &TablePreview) -> String {
    let rows = preview.columns.first().map_or(0, |column| column.before.len());
    let lines = (0..rows).flat_map(|row| {
        preview.columns.iter().enumerate().map(move |(index, column)| {
            let number = if index == 0 { (row + 1).to_string() } else { String::new() };
            vec![
                number,
                column.name.clone(),
                cell(&column.before[row]),
                cell(&column.after[row]),
                column.rule.clone().unwrap_or_default(),
            ]
        })
    });
    let body = if rows == 0 { "no rows".into() } else { table(&["row", "column", "before", "after", "rule"], lines) };
    format!("{}\n{body}", printable(&preview.name))
}
