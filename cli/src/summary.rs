//! Renders reports as human-readable tables.

use indicatif::HumanCount;
use veilflow_engine::{ColumnReport, Report, TableReport, Verification};

use crate::output::table;

fn tables(report: &Report, rows_heading: &str) -> String {
    let row = |table: &TableReport| {
        let rows = HumanCount(table.rows.unwrap_or(table.estimated_rows)).to_string();
        let [masked, left_out] =
            [&["masked"][..], &["excluded", "omitted"]].map(|treatments| table.count(treatments).to_string());
        vec![table.name.clone(), rows, table.columns.len().to_string(), masked, left_out, table.destination.clone()]
    };
    table(&["table", rows_heading, ">columns", ">masked", ">excluded", "target"], report.tables.iter().map(row))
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

pub fn render_plan(report: &Report) -> String {
    let changed =
        columns(report).filter(|(_, column)| !["copied", "kept"].contains(&column.treatment)).map(|(label, column)| {
            let follows = column.follows.as_ref().map(|origin| format!(", following {origin}")).unwrap_or_default();
            vec![label, column.ty.clone(), format!("{}{follows}", column.rule.as_deref().unwrap_or(column.treatment))]
        });
    let changed: Vec<_> = changed.collect();
    let treatments =
        if changed.is_empty() { String::new() } else { table(&["column", "type", "treatment"], changed) + "\n\n" };
    format!(
        "{}\n\n{treatments}Ready to copy {} to {}. {}",
        tables(
            report,
            if report.counts.is_some() {
                ">rows"
            } else if report.is_subset {
                ">at most about"
            } else {
                ">about rows"
            }
        ),
        report.source,
        report.target,
        masking(report)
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
        "{}\n\n{}Copied {} of {} to {} in {:.2} s. {}",
        tables(report, ">rows"),
        crate::output::printable(&invalid.chain(tallies).chain(reused).collect::<String>()),
        plural(report.rows.unwrap_or(0), "row"),
        plural(report.tables.len() as u64, "table"),
        report.target,
        report.seconds.unwrap_or(0.0),
        masking(report),
    )
}

pub fn render_verification(verification: &Verification) -> String {
    let rows = verification.tables.iter().map(|table| {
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
        "{}\n\n{}{verdict}",
        table(&["table", ">rows", ">columns", ">keys", "result"], rows),
        crate::output::printable(&(unchecked + &scan))
    )
}
