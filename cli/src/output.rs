//! Prints results to standard output and messages to standard error. A closed pipe is not an error.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use comfy_table::{CellAlignment, Table, presets};
use veilflow_engine::{Error, Finding, Findings, Report, RunError, Severity, TargetReport};

/// The first error that occurred while writing to standard output.
static FIRST_WRITE_ERROR: Mutex<Option<std::io::Error>> = Mutex::new(None);

static IS_VERBOSE: AtomicBool = AtomicBool::new(false);

/// The number of rows of a table, and of similar findings, that are printed without `--verbose`.
const MAX_ROWS: usize = 40;
const MAX_SIMILAR_FINDINGS: usize = 20;

pub fn set_verbose(is_verbose: bool) {
    IS_VERBOSE.store(is_verbose, Ordering::Relaxed);
}

fn limit(count: usize) -> usize {
    if IS_VERBOSE.load(Ordering::Relaxed) { usize::MAX } else { count }
}

/// Whether a list of this length is too long to read.
pub fn is_too_long(rows: usize) -> bool {
    rows > limit(MAX_ROWS)
}

/// Cuts a long list to its first items, and returns the line that says so.
pub fn shorten<T>(items: &mut Vec<T>, noun: &str) -> String {
    if !is_too_long(items.len()) {
        return String::new();
    }
    format!("\n{}", more(items.drain(MAX_ROWS / 2..).len(), noun))
}

fn more(count: usize, noun: &str) -> String {
    format!("... and {count} more {noun}, which `--verbose` lists")
}

pub fn print(text: impl Display) {
    record_write_error(writeln!(std::io::stdout(), "{text}"));
}

fn record_write_error(outcome: std::io::Result<()>) {
    if let Some(cause) = outcome.err().filter(|cause| cause.kind() != std::io::ErrorKind::BrokenPipe) {
        FIRST_WRITE_ERROR.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(cause);
    }
}

/// Fails unless all results have reached standard output.
pub fn finish_printing() -> Result<(), Failure> {
    record_write_error(std::io::stdout().flush());
    let cause = FIRST_WRITE_ERROR.lock().unwrap_or_else(PoisonError::into_inner).take();
    cause.map_or(Ok(()), |cause| Err(Error::io("write to standard output", &cause).into()))
}

pub fn print_json(value: &impl serde::Serialize) {
    print(serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Prints the text as is or, with `json`, as the only field of a JSON object.
pub fn print_text(field: &str, text: &str, json: bool) {
    if json { print_json(&serde_json::json!({field: text})) } else { print(text.trim_end()) }
}

pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Replaces control characters, so that names and values from the data cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Renders a table. Columns whose heading starts with `>` are right-aligned.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2)).set_cell_alignment(if heading.starts_with('>') {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.trim_fmt()
}

/// Prints findings. Those with the same cause and cure stand together, and the cure is given once.
pub fn say_findings<'a>(findings: impl IntoIterator<Item = &'a Finding>, flow: Option<&Path>) {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut positions = HashMap::new();
    for finding in findings {
        // A cure that names its column starts as the others do.
        let cure = finding.help.split_once('`').filter(|(start, _)| finding.place.is_some() && !start.is_empty());
        let place = finding.place.filter(|_| finding.severity == Severity::Error);
        let kind = (finding.severity, place, cure.map_or(finding.help.as_str(), |(start, _)| start));
        let position = *positions.entry(kind).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(finding);
    }
    for group in groups {
        let (shown, hidden) = group.split_at(group.len().min(limit(MAX_SIMILAR_FINDINGS)));
        shown
            .chunk_by(|one, other| (&one.help, one.place) == (&other.help, other.place))
            .for_each(|findings| say(printable(&render_findings(findings, flow))));
        if !hidden.is_empty() {
            say(format_args!("  {}", more(hidden.len(), "of this kind")));
        }
    }
}

/// Renders findings that differ only in their messages.
fn render_findings(findings: &[&Finding], flow: Option<&Path>) -> String {
    let Finding { severity, place, help, .. } = findings[0];
    let severity = if *severity == Severity::Error { "error" } else { "warning" };
    let messages: String = findings.iter().map(|finding| format!("{severity}: {}\n", finding.message)).collect();
    let place = place.zip(flow).map(|(place, flow)| {
        format!("  --> {}:{}:{}\n", place.file.map_or(flow, Path::new).display(), place.line, place.column)
    });
    format!("{messages}{}  help: {help}", place.unwrap_or_default())
}

/// Prints the findings that are in `later` but not in `earlier`.
pub fn say_new_findings(earlier: &Report, later: &Report, flow: &Path) {
    let printed: HashSet<&Finding> = earlier.findings.iter().collect();
    say_findings(later.findings.iter().filter(|finding| !printed.contains(finding)), Some(flow));
}

/// The reason that a command did not succeed.
pub struct Failure {
    /// One of `refused`, `failed` and `differs`. With `differs`, the result has already been printed.
    status: &'static str,
    findings: Findings,
    /// The outcome for each target. It is empty unless some of the targets committed.
    targets: Vec<TargetReport>,
}

impl Failure {
    pub fn failed(message: impl Into<String>, help: impl Into<String>) -> Self {
        let mut findings = Findings::default();
        findings.error(None, message, help);
        Self { status: "failed", findings, targets: Vec::new() }
    }

    pub fn refused(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { status: "refused", ..Self::failed(message, help) }
    }

    pub fn differs(message: &str, help: &str) -> Self {
        Self { status: "differs", ..Self::failed(message, help) }
    }

    /// Rewords an error from verification to say that the copy itself is complete.
    pub fn after_commit(self) -> Self {
        let causes: Vec<&str> = self
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .map(|finding| finding.message.as_str())
            .collect();
        Self::failed(
            format!("the copy is complete, but was not verified: {}", causes.join("; ")),
            "run `veilflow verify`",
        )
    }

    pub fn html(&self) -> String {
        veilflow_engine::failure_html(self.status, &self.findings)
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::json!({"format_version": Report::FORMAT_VERSION, "status": self.status, "targets": self.targets, "findings": self.findings})
    }

    pub fn report(self, flow: Option<&Path>, json: bool) -> u8 {
        say_findings(self.findings.iter(), flow);
        if json && self.status != "differs" {
            print_json(&self.json());
        }
        match self.status {
            "refused" => 2,
            "differs" => 3,
            _ => 1,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::failed(error.message, error.help)
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Refused(findings) => Self { status: "refused", findings, targets: Vec::new() },
            RunError::Partial { error, report } => {
                let mut failure = Self::failed(error.message, error.help);
                for target in &report.targets {
                    let state = if target.committed { "has the new copy" } else { "is as it was" };
                    failure.findings.warning(None, format!("{} {state}", target.target), "targets commit one by one");
                }
                Self { targets: report.targets, ..failure }
            }
            RunError::Failed(error) => Self::failed(error.message, error.help),
            RunError::Cancelled => {
                Self::failed("the run was interrupted", "the target is as it was; run again to start afresh")
            }
        }
    }
}
