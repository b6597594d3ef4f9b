//! The `plan` command, including `--counts`, `--why` and `--graph`.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use indicatif::HumanCount;
use veilflow_engine::udfs::closest;
use veilflow_engine::{Graph, Purpose, Report, RunError, SubsetCounts};

use crate::args::{JobArgs, PlanArgs};
use crate::output::{Failure, is_too_long, print, print_json, print_text, printable, say_new_findings, shorten, table};
use crate::runtime::with_job;
use crate::summary;

pub fn plan(args: &JobArgs, plan_args: &PlanArgs, json: bool) -> Result<(), Failure> {
    with_job(args, Purpose::Copy, async |mut job, cancel| {
        let estimated = job.report();
        let why = plan_args.why.as_deref().map(|name| find_table(&estimated, name)).transpose()?;
        if plan_args.counts || why.is_some() {
            cancel.run_until_cancelled(job.count()).await.ok_or(RunError::Cancelled)??;
        }
        let report = job.report();
        let plans = if plan_args.explain { job.explain()? } else { Vec::new() };
        say_new_findings(&estimated, &report, &args.flow);
        let reasons = why.zip(report.counts.as_ref()).map(|(table, counts)| reasons(counts, table));
        if let Some(format) = &plan_args.graph {
            return draw(&job.graph(), format, json);
        } else if json {
            let mut value = serde_json::json!(report);
            plans.into_iter().enumerate().for_each(|(table, plan)| value["tables"][table]["plan"] = plan.into());
            reasons.into_iter().for_each(|reasons| value["why"] = reasons.into());
            print_json(&value);
        } else if let Some(reasons) = reasons {
            print(printable(&reasons.join("\n")));
        } else {
            print(summary::render_plan(&report));
            report.counts.iter().for_each(|counts| print(format_args!("\n{}", count_tables(counts))));
            plans.iter().for_each(|plan| print(format_args!("\n{}", printable(plan))));
        }
        Ok(())
    })
}

/// Finds the table that the user named, and returns its name as written in the report.
pub fn find_table<'a>(report: &'a Report, name: &str) -> Result<&'a str, Failure> {
    let names = || report.tables.iter().map(|table| table.name.as_str());
    let matches_loosely = |candidate: &&str| {
        [name, name.strip_prefix("public.").unwrap_or(name)]
            .iter()
            .any(|name| candidate.replace('"', "").eq_ignore_ascii_case(name))
    };
    names().find(|candidate| *candidate == name).or_else(|| names().find(matches_loosely)).ok_or_else(|| {
        let help = closest(name, names())
            .map_or("`veilflow plan` lists its tables".into(), |near| format!("did you mean `{near}`?"));
        Failure::refused(format!("the flow has no table `{name}`"), help)
    })
}

fn draw(graph: &Graph, format: &Path, json: bool) -> Result<(), Failure> {
    let picture = match format.extension().unwrap_or(format.as_os_str()).to_str() {
        Some("mermaid" | "mmd") => graph.mermaid(),
        Some("svg") => graph
            .svg()
            .ok_or_else(|| Failure::refused("the flow has too many tables for an SVG", "use `--graph mermaid`"))?,
        _ => {
            return Err(Failure::refused(
                "`--graph` takes mermaid, svg, or a .mmd or .svg file",
                "write `--graph svg`",
            ));
        }
    };
    if format.extension().is_none() {
        print_text("graph", &picture, json);
        return Ok(());
    }
    std::fs::write(format, picture)
        .map_err(|cause| Failure::failed(format!("cannot write {}: {cause}", format.display()), "check its folder"))
}

fn count_tables(counts: &SubsetCounts) -> String {
    let row = |name: &String, numbers: &[u64]| {
        [name.clone()].into_iter().chain(numbers.iter().map(|&count| HumanCount(count).to_string())).collect()
    };
    let (mut tables, mut links) = (Vec::from_iter(&counts.tables), Vec::from_iter(&counts.relationships));
    if is_too_long(tables.len().max(links.len())) {
        tables.sort_by_key(|table| Reverse(table.selected + table.required));
        links.sort_by_key(|link| Reverse(link.selected + link.required));
    }
    let (more_tables, more_links) = (shorten(&mut tables, "tables"), shorten(&mut links, "relationships"));
    let tables = tables.iter().map(|table| row(&table.name, &[table.selected, table.required, table.removed]));
    let links = links
        .iter()
        .map(|link| row(&link.name, &[link.selected, link.required, link.removed, link.nulled, link.orphans]));
    let links = table(&["relationship", ">selected", ">required", ">removed", ">set to NULL", ">no parent"], links)
        + &more_links;
    let tables = table(&["table", ">selected", ">required", ">removed"], tables) + &more_tables;
    if counts.relationships.is_empty() { tables } else { format!("{tables}\n\n{links}") }
}

/// Explains why the table's rows are copied, and then does the same for each table that contributed to that.
fn reasons(counts: &SubsetCounts, table: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut pending = vec![table];
    let mut seen = HashSet::from([table]);
    while let Some(table_counts) = pending.pop().and_then(|name| counts.tables.iter().find(|table| table.name == name))
    {
        let [selected, required, removed] =
            [table_counts.selected, table_counts.required, table_counts.removed].map(HumanCount);
        lines.push(format!("{}: {selected} selected, {required} required, {removed} removed", table_counts.name));
        let inbound = || counts.relationships.iter().filter(|link| link.parent == table_counts.name);
        let by_reference = table_counts.required.saturating_sub(inbound().map(|link| link.required).sum());
        // Returns a row count, its explanation in the singular or plural, and the related table that caused it.
        let cause = |count, singular: &str, plural: &str, suffix: &str, from| {
            (count, if count == 1 { format!("is {singular}{suffix}") } else { format!("are {plural}{suffix}") }, from)
        };
        let untouched = if counts.has_start { 0 } else { table_counts.selected };
        let mut causes = vec![
            cause(table_counts.started, "a start row", "start rows", "", None),
            cause(table_counts.filtered, "removed", "removed", " by its `filter` or by `empty`", None),
            cause(by_reference, "required", "required", " because it is a reference table", None),
            cause(untouched, "copied because nothing removes it", "copied because nothing removes them", "", None),
        ];
        for link in counts.relationships.iter().filter(|link| link.child == table_counts.name) {
            let by = format!(", by {}", link.name);
            let parent = Some(link.parent.as_str());
            causes.push(cause(link.selected, "selected as a child", "selected as children", &by, parent));
            causes.push(cause(link.removed, "removed as a child", "removed as children", &by, parent));
        }
        for link in inbound() {
            let by = format!(", by {}", link.name);
            causes.push(cause(link.required, "required as a parent", "required as parents", &by, Some(&link.child)));
        }
        causes.retain(|(count, ..)| *count > 0);
        let nothing = if counts.has_start { "  no row of it is reached from `start`" } else { "  it has no rows" };
        lines.extend(causes.is_empty().then(|| nothing.to_owned()));
        for (count, cause, from) in causes {
            lines.push(format!("  {} {cause}", HumanCount(count)));
            pending.extend(from.filter(|from| seen.insert(from)));
        }
    }
    lines
}
