//! The `sql` command.

use std::io::Write;

use clap::{Args, ValueEnum};
use futures::TryStreamExt;
use veilflow_engine::arrow::array::RecordBatch;
use veilflow_engine::arrow::datatypes::Schema;
use veilflow_engine::connectors::{Batches, Type, texts};
use veilflow_engine::{Environment, Error, Finding, Options, RowPrinter, RunError, open_source, query_natively};

use crate::args::EngineArgs;
use crate::output::{Failure, print, say, say_findings, table};
use crate::runtime::block_on;

/// The `table` format is limited because its layout is computed in memory.
const MAX_TABLE_ROWS: usize = 10_000;

#[derive(Args)]
pub struct SqlArgs {
    /// The source to query: a URL, a file, a folder or an archive
    source: String,
    /// The SELECT statement to run
    query: String,
    /// Add another source. Tables with the same name are read as one table; may be repeated
    #[arg(long, value_name = "SOURCE")]
    with: Vec<String>,
    /// The output format
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Before the query, scan for values that do not fit their declared types, such as NaN in a decimal column
    #[arg(long)]
    widen_first: bool,
    #[command(flatten)]
    engine_args: EngineArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

pub fn sql(args: &SqlArgs, json: bool) -> Result<(), Failure> {
    let mut options = Options { widen_first: args.widen_first, ..args.engine_args.options()? };
    let format = if json { Format::Json } else { args.format };
    block_on(options.threads, async |cancel| {
        let work = async {
            let mut sources = Vec::new();
            for url in [&args.source].into_iter().chain(&args.with) {
                let source =
                    open_source(url, &Environment::of_process(""), &options).await.map_err(RunError::refused)?;
                say_findings(
                    &source.catalog().diagnostics.iter().cloned().map(Finding::from).collect::<Vec<_>>(),
                    None,
                );
                sources.push(source);
            }
            loop {
                let (schema, batches) =
                    query_natively(&sources, &args.query, &options).await.map_err(RunError::refused)?;
                let mut has_printed = false;
                match show(&schema, batches, format, &mut has_printed).await {
                    Err(Error { misfit: Some(_), .. }) if !has_printed && !options.widen_first => {
                        options.widen_first = true
                    }
                    Err(Error { misfit: Some(_), message, .. }) => {
                        return Err(Failure::failed(message, "add `--widen-first`"));
                    }
                    outcome => return Ok(outcome?),
                }
            }
        };
        cancel
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Failure::failed("the query was interrupted", "run it again"))?
    })
}

async fn show(schema: &Schema, mut batches: Batches, format: Format, has_printed: &mut bool) -> Result<(), Error> {
    if format == Format::Table {
        let mut rows = Vec::new();
        while rows.len() <= MAX_TABLE_ROWS
            && let Some(batch) = batches.try_next().await?
        {
            rows.extend(cells(&batch)?);
        }
        let is_truncated = rows.len() > MAX_TABLE_ROWS;
        let heading = |field: &std::sync::Arc<veilflow_engine::arrow::datatypes::Field>| {
            format!("{}{}", if field.data_type().is_numeric() { ">" } else { "" }, field.name())
        };
        let headings: Vec<String> = schema.fields().iter().map(heading).collect();
        print(table(&headings.iter().map(String::as_str).collect::<Vec<_>>(), rows.into_iter().take(MAX_TABLE_ROWS)));
        if is_truncated {
            say(format_args!("note: these are the first {MAX_TABLE_ROWS} rows; `--format csv` prints all"));
        }
        return Ok(());
    }
    let mut printer = RowPrinter::new(schema, format == Format::Json);
    let mut text = printer.head();
    loop {
        let batch = batches.try_next().await?;
        text.extend(batch.as_ref().map(|batch| printer.rows(batch)).unwrap_or_else(|| Ok(printer.tail().into()))?);
        *has_printed = true;
        match std::io::stdout().write_all(&std::mem::take(&mut text)) {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                return Err(Error::io("print the rows", &cause));
            }
            Ok(()) if batch.is_some() => {}
            _ => return Ok(()),
        }
    }
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>, Error> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
    let columns = columns.map(|(values, field)| texts(values, &Type::of(field).unwrap_or(Type::Other)));
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in columns {
        rows.iter_mut().zip(&column?).for_each(|(row, cell)| row.push(cell.unwrap_or("NULL").into()));
    }
    Ok(rows)
}
