//! The `archive`, `delete` and `restore` commands.

use std::path::Path;
use std::sync::Arc;

use veilflow_engine::{DeleteReport, Environment, Purpose, Report, TableDeleteCounts, plan_restore};

use crate::args::{EngineArgs, JobArgs};
use crate::output::{Failure, print, print_json, say, say_findings, say_new_findings, table};
use crate::progress::Display;
use crate::runtime::{block_on, with_job};
use crate::summary;

pub fn archive(args: &JobArgs, is_confirmed: bool, json: bool) -> Result<(), Failure> {
    let report = with_job(args, Purpose::Copy, async |mut job, cancel| {
        let display = Arc::new(Display::new());
        let report = job.archive(display.clone(), cancel).await;
        display.clear();
        Ok(report?)
    })?;
    if !json {
        print(format_args!("{}\nThe archive was read back and verified.", summary::render_run(&report)));
    }
    let deletes = args.load_flow()?.deletes_after_archive;
    let receipt = deletes.then(|| remove(args, &report.targets[0].target, is_confirmed)).transpose();
    match (json, receipt?) {
        (true, receipt) => {
            let mut json = serde_json::json!(report);
            json["deletion"] = serde_json::json!(receipt);
            print_json(&json);
        }
        (false, receipt) => receipt.iter().for_each(|receipt| print(format_args!("\n{}", render(receipt)))),
    }
    Ok(())
}

pub fn delete(args: &JobArgs, archive: &str, is_confirmed: bool, json: bool) -> Result<(), Failure> {
    remove(args, archive, is_confirmed).map(|receipt| if json { print_json(&receipt) } else { print(render(&receipt)) })
}

fn remove(args: &JobArgs, archive: &str, is_confirmed: bool) -> Result<DeleteReport, Failure> {
    let options = args.options()?;
    let flow = args.load_flow()?;
    let display = Display::new();
    let receipt = block_on(options.threads, async |cancel| {
        Ok(veilflow_engine::delete(flow, archive, is_confirmed, options, &display, cancel).await?)
    });
    display.clear();
    receipt
}

fn render(receipt: &DeleteReport) -> String {
    let row = |outcome: &TableDeleteCounts| {
        let counts = [
            outcome.selected,
            outcome.deleted,
            outcome.not_found,
            outcome.changed,
            outcome.parent_changed,
            outcome.still_referenced,
        ];
        [outcome.name.clone()].into_iter().chain(counts.map(|count| count.to_string())).collect()
    };
    let rows = receipt.tables.iter().map(|outcome| outcome.deleted).sum::<u64>();
    let source = &receipt.source;
    let (heading, conclusion) = match receipt.status {
        "done" => (">deleted", format!("Deleted {rows} of the selected rows from {source}.")),
        _ => {
            (">to delete", format!("Nothing was deleted. With `--yes`, {rows} of the selected rows go from {source}."))
        }
    };
    let headings = ["table", ">selected", heading, ">not found", ">changed", ">parent changed", ">still referenced"];
    format!("{}\n\n{conclusion}", table(&headings, receipt.tables.iter().map(row)))
}

pub fn restore(archive: &str, target: &str, mode: &str, engine_args: &EngineArgs, json: bool) -> Result<(), Failure> {
    let options = engine_args.options()?;
    let target = serde_json::json!({"url": target, "mode": mode});
    let report: Report = block_on(options.threads, async |cancel| {
        let mut job = plan_restore(archive, target, &Environment::of_process(""), options).await?;
        let planned = job.report();
        say_findings(planned.findings.iter(), None);
        let display = Arc::new(Display::new());
        let report = job.run(display.clone(), cancel).await;
        display.clear();
        let report = report?;
        say_new_findings(&planned, &report, Path::new(archive));
        Ok(report)
    })?;
    match (report.rows_go_to_stdout, json) {
        (true, _) => say(summary::render_run(&report)),
        (_, true) => print_json(&report),
        _ => print(summary::render_run(&report)),
    }
    Ok(())
}
