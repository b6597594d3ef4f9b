//! Renders reports as human-readable tables.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indicatif::HumanCount;
use veilflow_engine::{ColumnReport, Report, TableReport, TargetReport, Verification};

use crate::output::{is_too_long, printable, shorten, table};

fn tables(report: &Report, rows_heading: &str) -> String {
    let row = |table: &TableReport| {
        let rows = HumanCount(table.rows.unwrap_or(table.estimated_rows)).to_string();
        let [masked, left_out] =
            [&["masked"][..], &["excluded", "omitted"]].map(|treatments| table.count(treatments).to_string());
        vec![table.name.clone(), rows, table.columns.len().to_string(), masked, left_out, table.destination.clone()]
    };
    let mut tables = Vec::from_iter(&report.tables);
    if is_too_long(tables.len()) {
        tables.sort_by_key(|table| Reverse(table.rows.unwrap_or(table.estimated_rows)));
    }
    let rest = shorten(&mut tables, "tables");
    table(&["table", rows_heading, ">columns", ">masked", ">excluded", "target"], tables.into_iter().map(row)) + &rest
}

fn columns(report: &Report) -> impl Iterator<Item = (String, &ColumnReport)> {
    report
        .tables
        .iter()
        .flat_map(|table| table.columns.iter().map(|column| (format!("{}.{}", table.name, column.name), column)))
}

fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn masking(report: &Report) -> String {
    match report.tables.iter().map(|table| table.count(&["masked"])).sum::<usize>() {
        0 if report.stamp.key_fingerprint.is_some() => "No column needed masking.".into(),
        0 => "This is a plain copy: nothing is masked.".into(),
        masked => format!("{} masked.", plural(masked as u64, "column")),
    }
}

fn schema_changes(report: &Report) -> String {
    let of_target = |target: &TargetReport| {
        let mut changes = Vec::from_iter(&target.schema_changes);
        // What is lost matters most.
        changes.sort_by_key(|change| change.action != "drop");
        let rest = shorten(&mut changes, "changes");
        let lines: String = changes.iter().map(|change| format!("\n  {change}")).collect();
        printable(&format!("Schema changes in {}:{lines}{rest}\n\n", target.target))
    };
    report.targets.iter().filter(|target| !target.schema_changes.is_empty()).map(of_target).collect()
}

/// Lists the columns that change or, if they are many, counts them by policy.
fn treatments(report: &Report) -> Option<String> {
    let changed: Vec<_> =
        columns(report).filter(|(_, column)| !["copied", "kept"].contains(&column.treatment)).collect();
    let treatment = |column: &ColumnReport| column.rule.clone().unwrap_or_else(|| column.treatment.into());
    if is_too_long(changed.len()) {
        let mut by_policy: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (label, column) in changed {
            by_policy
                .entry(treatment(column).chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect())
                .or_default()
                .push(label);
        }
        let rows =
            by_policy.into_iter().map(|(policy, labels)| vec![policy, labels.len().to_string(), labels[0].clone()]);
        return Some(table(&["treatment", ">columns", "such as"], rows) + "\n`--verbose` lists every column.");
    }
    let row = |(label, column): &(String, &ColumnReport)| {
        let follows = column.follows.as_ref().map(|origin| format!(", following {origin}")).unwrap_or_default();
        vec![label.clone(), column.ty.clone(), treatment(column) + &follows]
    };
    (!changed.is_empty()).then(|| table(&["column", "type", "treatment"], changed.iter().map(row)))
}

pub fn render_plan(report: &Report) -> String {
    let rows_heading = match report.counts {
        Some(_) => ">rows",
        None if report.is_subset => ">at most about",
        None => ">about rows",
    };
    format!(
        "Ready to copy {} of {} to {}. {}\n\n{}{}{}",
        plural(report.tables.len() as u64, "table"),
        report.source,
        report.target,
        masking(report),
        schema_changes(report),
        tables(report, rows_heading),
        treatments(report).map(|treatments| format!("\n\n{treatments}")).unwrap_or_default(),
    )
}

pub fn render_run(report: &Report) -> String {
    let invalid = columns(report).filter_map(|(label, column)| {
        let values = plural(column.invalid.filter(|&count| count > 0)?, "value");
        Some(format!("{label}: {values} did not fit the format of `{}`.\n", column.rule.as_deref()?))
    });
    let tallies = report.targets.iter().filter(|target| target.mode.adds()).map(|target| {
        let all = target
            .tables
            .iter()
            .filter_map(|table| table.tally)
            .map(|tally| [tally.inserted, tally.updated, tally.skipped]);
        let [inserted, updated, skipped] = [0, 1, 2].map(|at| HumanCount(all.clone().map(|counts| counts[at]).sum()));
        format!("{}: {inserted} inserted, {updated} updated, {skipped} skipped.\n", target.target)
    });
    let reused = report.tables.iter().map(|table| table.reused_chunks as u64).sum::<u64>();
    let reused = (reused > 0).then(|| format!("Resumed: {} of an earlier run reused.\n", plural(reused, "chunk")));
    format!(
        "Copied {} of {} to {} in {:.2} s. {}\n{}\n{}{}",
        plural(report.rows.unwrap_or(0), "row"),
        plural(report.tables.len() as u64, "table"),
        report.target,
        report.seconds.unwrap_or(0.0),
        masking(report),
        printable(&tallies.chain(reused).chain(invalid).collect::<String>()),
        schema_changes(report),
        tables(report, ">rows"),
    )
}

pub fn render_verification(verification: &Verification) -> String {
    let mut tables = Vec::from_iter(&verification.tables);
    if is_too_long(tables.len()) {
        tables.sort_by_key(|table| (table.differences.is_empty(), Reverse(table.rows)));
    }
    let rest = shorten(&mut tables, "tables");
    let rows = tables.iter().map(|table| {
        let result = if table.differences.is_empty() { "matches".into() } else { table.differences.join("\n") };
        vec![
            table.name.clone(),
            HumanCount(table.rows).to_string(),
            table.columns_checked.to_string(),
            table.keys_checked.to_string(),
            result,
        ]
    });
    let unchecked: String = verification.unchecked.iter().map(|why| format!("Not checked: {why}.\n")).collect();
    let scan = verification.leak_scan.iter().flat_map(|scan| {
        let leaks =
            scan.leaks.iter().map(|leak| format!("{}: {leak}.\n", if leak.is_kept { "Warning" } else { "Leak" }));
        leaks.chain([format!("{scan}\n")])
    });
    let scan: String = scan.collect();
    let verdict = match verification.tables.iter().filter(|table| !table.differences.is_empty()).count() {
        0 if !verification.passed => "The copy is what the flow gives, and the flow leaks.".into(),
        0 if unchecked.is_empty() => "Verified: the copy is what the flow gives.".into(),
        0 => "Verified: all that could be checked is what the flow gives.".into(),
        differing => format!("Differences in {}.", plural(differing as u64, "table")),
    };
    format!(
        "{verdict}\n{}\n{}{rest}",
        printable(&(unchecked + &scan)),
        table(&["table", ">rows", ">columns", ">keys", "result"], rows),
    )
}
