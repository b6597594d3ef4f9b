//! The `run` and `verify` commands.

use std::path::Path;
use std::sync::Arc;

use veilflow_engine::{Purpose, Report, Resume, Verification};

use crate::args::JobArgs;
use crate::output::{Failure, print, print_json, say, say_new_findings};
use crate::progress::Display;
use crate::runtime::with_job;
use crate::summary;

pub fn run(args: &JobArgs, report_path: Option<&Path>, verify: bool, json: bool) -> Result<(), Failure> {
    report_path.map_or(Ok(()), check_report_path)?;
    let outcome = copy(args, verify);
    match &outcome {
        Ok(report) if report.rows_go_to_stdout => {
            say(if json { format!("{:#}", serde_json::json!(report)) } else { summary::render_run(report).to_string() })
        }
        Ok(report) if json => print_json(report),
        Ok(report) => {
            print(summary::render_run(report));
            report
                .verification
                .iter()
                .for_each(|verification| print(format_args!("\n{}", summary::render_verification(verification))));
        }
        Err(_) => {}
    }
    let written = report_path.map_or(Ok(()), |path| {
        let text = match is_html(path) {
            true => outcome.as_ref().map_or_else(Failure::html, Report::html),
            false => format!("{:#}\n", outcome.as_ref().map_or_else(Failure::json, |report| serde_json::json!(report))),
        };
        std::fs::write(path, text)
            .map_err(|cause| Failure::failed(unwritable(path, cause), "the copy itself is complete"))
    });
    outcome?.verification.iter().try_for_each(verdict).and(written)
}

pub fn verify(args: &JobArgs, json: bool) -> Result<(), Failure> {
    let verification = with_job(args, Purpose::Verify, async |mut job, cancel| Ok(job.verify(cancel).await?))?;
    if json {
        print_json(&verification)
    } else {
        print(summary::render_verification(&verification))
    }
    verdict(&verification)
}

fn verdict(verification: &Verification) -> Result<(), Failure> {
    let help = "see the differences above; they also come from `after`, or a change to the source, the flow or the key since the run";
    if verification.leak_scan.iter().any(|scan| !scan.passed()) {
        return Err(Failure::differs(
            "the copy holds real values",
            "mask the columns named above, and run again with mode `replace`",
        ));
    }
    if verification.passed { Ok(()) } else { Err(Failure::differs("the copy is not what the flow gives", help)) }
}

fn is_html(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("html"))
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot write the report {}: {cause}", path.display())
}

/// Checks that the report would overwrite only an earlier report, and never a flow, a key or a manifest.
fn check_report_path(path: &Path) -> Result<(), Failure> {
    let refused = |cause: &dyn std::fmt::Display, help| Failure::refused(unwritable(path, cause), help);
    if !is_html(path) && path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) {
        return Err(refused(&"its name must end in .json or .html", "write `--report report.html`"));
    }
    let earlier = std::fs::read(path).unwrap_or_default();
    let is_report = match is_html(path) {
        true => earlier.starts_with(veilflow_engine::HTML_HEAD.as_bytes()),
        false => serde_json::from_slice(&earlier)
            .is_ok_and(|json: serde_json::Value| json["status"].is_string() && json["findings"].is_array()),
    };
    if !earlier.is_empty() && !is_report {
        return Err(refused(&"that file holds something else", "name another file"));
    }
    std::fs::write(path, "").map_err(|cause| refused(&cause, "check its folder"))
}

/// Runs a flow, showing its warnings and its progress.
pub fn copy(args: &JobArgs, verify: bool) -> Result<Report, Failure> {
    with_job(args, Purpose::Copy, async |mut job, cancel| {
        let planned = job.report();
        if verify && planned.rows_go_to_stdout {
            return Err(Failure::refused(
                "standard output cannot be read back",
                "name a file, or leave `--verify` out",
            ));
        }
        if planned.key_is_random {
            say("note: VEILFLOW_KEY is not set, so this run masks with a random key that is stored nowhere");
        }
        if verify {
            job.scan_for_leaks(cancel).await?;
        }
        let display = Arc::new(Display::new());
        let outcome = job.run(display.clone(), cancel).await;
        display.clear();
        let mut report = outcome?;
        say_new_findings(&planned, &report, &args.flow);
        if args.resume != Resume::No && report.tables.iter().all(|table| table.reused_chunks == 0) {
            say("note: no earlier run had left chunks that are provably still right, so all was copied afresh");
        }
        if verify {
            say("note: the copy is complete, and is being read back");
            report.verification = Some(job.verify(cancel).await.map_err(|error| Failure::from(error).after_commit())?);
        }
        Ok(report)
    })
}
