//! Renders a report as a self-contained HTML page, with no scripts and no external links.

use std::fmt::Write;

use html_escape::encode_text;
use veilflow_planner::{Findings, Severity};

use crate::{Report, TableReport, Verification};

const DISCLAIMER: &str = "Masking is deterministic: it hides values, but shows which are equal, and their shape. \
    Columns marked copied or kept arrive unchanged. Whoever has the key can undo a one-to-one policy. This page holds \
    no cell values and no secrets.";

impl crate::Comparison {
    pub fn html(&self) -> String {
        let mut page = Page::new(if self.is_equal { "Comparison: equal" } else { "Comparison: different" });
        page.table(&crate::TableComparison::HEADINGS, self.tables.iter().map(|table| table.cells()));
        for table in self.tables.iter().filter(|table| !table.difference_details().is_empty()) {
            page.add("h2", "", &table.name);
            table.difference_details().iter().for_each(|remark| page.add("p", "", remark));
        }
        page.0
    }
}

/// The start of every report page, which distinguishes a report from other HTML files.
pub const HTML_HEAD: &str = "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
    <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n";

/// Builds a page, and escapes all text that is added to it.
struct Page(String);

impl Page {
    fn new(title: &str) -> Self {
        let mut page = Self(format!(
            "{HTML_HEAD}<meta name=\"viewport\" content=\"width=device-width\">\n<style>\n{}</style>\n",
            include_str!("style.css")
        ));
        page.add("title", "", title);
        page.add("h1", "", title);
        page
    }

    fn add(&mut self, tag: &'static str, class: &'static str, text: &str) {
        let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
        let _ = writeln!(self.0, "<{tag}{class}>{}</{tag}>", encode_text(text));
    }

    /// Adds a table. A heading that starts with `>` marks a numeric column.
    fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        self.styled_table(headings, rows.into_iter().map(|cells| ("", cells)));
    }

    /// Like [`Self::table`], but each row has a CSS class and its cells.
    fn styled_table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = (&'static str, Vec<String>)>) {
        let class = |heading: &str| if heading.starts_with('>') { "number" } else { "" };
        self.0 += "<table>\n<tr>";
        headings.iter().for_each(|heading| self.add("th", class(heading), heading.trim_start_matches('>')));
        for (row_class, cells) in rows {
            let _ = write!(self.0, "</tr><tr class=\"{row_class}\">");
            cells.iter().zip(headings).for_each(|(cell, heading)| self.add("td", class(heading), cell));
        }
        self.0 += "</tr></table>\n";
    }

    fn findings(&mut self, findings: &Findings) {
        if findings.iter().next().is_some() {
            self.add("h2", "", "Findings");
            let severity = |severity| if severity == Severity::Error { "error" } else { "warning" }.to_owned();
            let rows = findings
                .iter()
                .map(|finding| vec![severity(finding.severity), finding.message.clone(), finding.help.clone()]);
            self.table(&["Kind", "Finding", "What to do"], rows);
        }
    }

    fn verification(&mut self, verification: &Verification) {
        self.add("h2", "", "Verification");
        self.add("p", "", "The copy was read back, and compared with the source masked again at the same snapshot.");
        let rows = verification.tables.iter().map(|table| {
            let counts = [table.expected_rows, table.rows, table.columns_checked as u64, table.keys_checked as u64]
                .map(|count| count.to_string());
            let (class, result) = match &table.differences[..] {
                [] => ("", "matches".into()),
                differences => ("bad", differences.join("; ")),
            };
            (class, [&[table.name.clone()][..], &counts, &[result]].concat())
        });
        let headings = ["Table", ">Rows expected", ">Rows found", ">Columns checked", ">Keys checked", "Result"];
        self.styled_table(&headings, rows);
        if !verification.unchecked.is_empty() {
            self.table(&["Not checked"], verification.unchecked.iter().map(|reason| vec![reason.clone()]));
        }
        if let Some(scan) = &verification.leak_scan {
            self.add("h2", "", "Leak scan");
            self.add("p", if scan.leaks.is_empty() { "good" } else { "bad" }, &scan.to_string());
            let rows =
                scan.leaks.iter().map(|leak| vec![leak.column.clone(), leak.origin.clone(), leak.count.to_string()]);
            if !scan.leaks.is_empty() {
                self.table(&["Column", "Has real values of", ">Places"], rows);
            }
        }
    }

    fn columns(&mut self, table: &TableReport) {
        self.add("h3", "", &table.name);
        let rows = table.columns.iter().map(|column| {
            let follows = column.follows.iter().map(|origin| format!(", following {origin}"));
            let rule = column.rule.iter().cloned().chain(follows).collect();
            let invalid = column.invalid.map(|count| count.to_string()).unwrap_or_default();
            (column.treatment, vec![column.name.clone(), column.ty.clone(), column.treatment.into(), rule, invalid])
        });
        self.styled_table(&["Column", "Type", "Treatment", "Rule", ">Values that did not fit the format"], rows);
    }
}

/// Renders the page for a run that was refused or failed.
pub fn failure_html(status: &str, findings: &Findings) -> String {
    let mut page = Page::new("Veilflow run report");
    page.add("p", "bad", &format!("Status: {status}."));
    page.findings(findings);
    page.0
}

impl Report {
    pub fn html(&self) -> String {
        let mut page = Page::new(&format!(
            "Veilflow run report{}",
            self.name.iter().map(|name| format!(": {name}")).collect::<String>()
        ));
        match self.verification.as_ref().map(|verification| verification.passed) {
            Some(true) => page.add("p", "good", "Done, and verified against the source."),
            Some(false) => page.add("p", "bad", "Done, but verification found differences."),
            None => page.add("p", "", "Done. The copy was not read back."),
        }
        let key = match &self.stamp.key_fingerprint {
            Some(fingerprint) if self.key_is_random => format!("{fingerprint} (random, and stored nowhere)"),
            fingerprint => fingerprint.clone().unwrap_or("none: this is a plain copy, and nothing is masked".into()),
        };
        let summary = [
            ("Source", self.source.clone()),
            ("Target", self.target.clone()),
            ("Started", self.stamp.started_at.clone()),
            ("Seconds", format!("{:.2}", self.seconds.unwrap_or(0.0))),
            ("Rows copied", self.rows.unwrap_or(0).to_string()),
            ("Flow hash (BLAKE3)", self.stamp.flow_hash.clone()),
            ("Key fingerprint", key),
            ("Veilflow version", env!("CARGO_PKG_VERSION").into()),
        ];
        page.table(&["Run", ""], summary.map(|(label, value)| vec![label.into(), value]));
        page.add("p", "", DISCLAIMER);
        page.findings(&self.findings);
        page.add("h2", "", "Tables");
        let rows = self.tables.iter().map(|table| {
            let counts = [&["masked"][..], &["excluded", "omitted"], &["kept", "copied"]]
                .map(|treatments| table.count(treatments).to_string());
            [&[table.name.clone(), table.destination.clone(), table.rows.unwrap_or(0).to_string()][..], &counts]
                .concat()
        });
        page.table(&["Table", "Target", ">Rows", ">Columns masked", ">Left out", ">Unchanged"], rows);
        if let Some(counts) = &self.counts {
            page.add("h2", "", "Subset");
            let rows = counts.tables.iter().map(|table| {
                let counts = [table.selected, table.required, table.removed].map(|count| count.to_string());
                [&[table.name.clone()][..], &counts].concat()
            });
            page.table(&["Table", ">Selected", ">Required", ">Removed"], rows);
        }
        self.verification.iter().for_each(|verification| page.verification(verification));
        page.add("h2", "", "Columns");
        self.tables.iter().for_each(|table| page.columns(table));
        page.0
    }
}
