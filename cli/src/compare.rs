//! The `compare` command.

use std::path::PathBuf;

use clap::Args;
use veilflow_engine::connectors::Endpoint;
use veilflow_engine::{
    CompareOptions, Comparison, Error, Finding, Options, RunError, TableComparison, TableMatch, Tolerance,
    match_optim_tables, match_tables, open_source,
};

use crate::args::{EngineArgs, environment};
use crate::output::{Failure, print, print_json, printable, say_findings, table};
use crate::progress::Display;
use crate::runtime::block_on;

#[derive(Args)]
pub struct CompareArgs {
    /// The two sources to compare. Each is a URL, a file, a folder or an archive
    #[arg(num_args = 2, value_names = ["A", "B"], required_unless_present = "optim")]
    sources: Vec<String>,
    /// Compare only this table; may be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Match rows by these columns, in one table or in all tables; may be repeated
    #[arg(long = "key", value_name = "[TABLE=]COLUMN,...")]
    keys: Vec<String>,
    /// Treat numbers as equal if they differ by at most this amount
    #[arg(long, value_name = "AMOUNT", default_value_t = 0.0)]
    number_tolerance: f64,
    /// Treat times as equal if they differ by at most this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 0.0)]
    time_tolerance: f64,
    /// Ignore trailing spaces when comparing text
    #[arg(long)]
    ignore_trailing_spaces: bool,
    /// Ignore case when comparing text
    #[arg(long)]
    ignore_case: bool,
    /// Also fail the comparison if column types, nullability or primary keys differ
    #[arg(long)]
    strict_schema: bool,
    /// Show up to N differences for each table, including their cell values
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10", default_value_t = 0)]
    show_values: u16,
    /// Write all differing rows to this folder, as Parquet
    #[arg(long, value_name = "DIR")]
    differences: Option<String>,
    /// Write the result to this file, as a web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Compare the tables that this IBM Optim flow's compare node names
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sources", "tables", "keys"])]
    optim: Option<PathBuf>,
    /// The URL of a connection that the Optim flow names; may be repeated
    #[arg(long = "connection", value_name = "NAME=URL", requires = "optim")]
    connections: Vec<String>,
    #[command(flatten)]
    engine_args: EngineArgs,
}

impl CompareArgs {
    async fn matches(&self, options: &Options) -> Result<Vec<TableMatch>, Failure> {
        let environment = environment(&self.connections)?;
        if let Some(path) = &self.optim {
            let text = std::fs::read_to_string(path)
                .map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause));
            return Ok(match_optim_tables(&text.map_err(RunError::refused)?, &environment, options).await?);
        }
        let [a, b] = [0, 1].map(|side| open_source(&self.sources[side], &environment, options));
        let (a, b) = futures::try_join!(a, b).map_err(RunError::refused)?;
        let diagnostics = [&a, &b].map(|source| source.catalog().diagnostics.iter().cloned().map(Finding::from));
        say_findings(&diagnostics.into_iter().flatten().collect::<Vec<_>>(), None);
        let key = |text: &String| {
            let (table, columns) =
                text.split_once('=').map_or((None, &**text), |(table, columns)| (Some(table.into()), columns));
            (table, columns.split(',').map(|column| column.trim().into()).collect())
        };
        Ok(match_tables(&a, &b, &self.tables, &self.keys.iter().map(key).collect::<Vec<_>>())
            .map_err(RunError::refused)?)
    }
}

pub fn compare(args: &CompareArgs, json: bool) -> Result<(), Failure> {
    let options = args.engine_args.options()?;
    let display = Display::new();
    let compared = block_on(options.threads, async |cancel| {
        let work = async {
            let listing = match &args.differences {
                Some(url) => Some(<dyn Endpoint>::parse(url, &environment(&[])?)?.open_target(options.budget()).await?),
                None => None,
            };
            let tolerance = Tolerance {
                number: args.number_tolerance,
                seconds: args.time_tolerance,
                ignores_trailing_spaces: args.ignore_trailing_spaces,
                ignores_case: args.ignore_case,
            };
            let compare_options = CompareOptions {
                tolerance,
                examples: args.show_values.into(),
                differences_target: listing,
                compares_schema: args.strict_schema,
            };
            Ok(veilflow_engine::compare(&args.matches(&options).await?, &compare_options, &options, &display).await?)
        };
        cancel
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Failure::failed("the comparison was interrupted", "run it again"))?
    });
    display.clear();
    let comparison: Comparison = compared?;
    if json {
        print_json(&comparison)
    } else {
        print(render(&comparison))
    }
    if let Some(path) = &args.html {
        std::fs::write(path, comparison.html())
            .map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))?;
    }
    let help = "`--show-values` shows some of the differences, and `--differences DIR` saves all";
    if comparison.is_equal { Ok(()) } else { Err(Failure::differs("the sources differ", help)) }
}

fn render(comparison: &Comparison) -> String {
    let mut text = table(&TableComparison::HEADINGS, comparison.tables.iter().map(TableComparison::cells)) + "\n";
    for compared in &comparison.tables {
        text.extend(
            compared.difference_details().iter().map(|remark| printable(&format!("\n{}: {remark}", compared.name))),
        );
    }
    let differing = comparison.tables.iter().filter(|table| !table.is_equal).count();
    let total = comparison.tables.len();
    let verdict = if differing == 0 {
        "All rows are equal.".into()
    } else {
        format!("Tables that differ: {differing} of {total}.")
    };
    format!("{}\n\n{verdict}", text.trim_end())
}
