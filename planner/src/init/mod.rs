//! Drafts a whole flow for a source: its masking rules, its undeclared relationships, and the tables that a subset must
//! copy whole or leave empty.

mod links;
mod passwords;
mod rules;
mod tables;

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::json;
use veilflow_connectors::{Budget, Connector, Endpoint, Environment, Error, Mode, Result, Source, Table};
use veilflow_udfs::DiscoveryPurpose;

use crate::discovery::Discoverer;
use crate::finding::Placed;
use crate::flow::PASSWORD_VARIABLE;
use crate::names::{ColumnId, Name};
use crate::relationships::Relationship;
use crate::sampling::is_readable;
use crate::selection::Selection;
use crate::{Findings, Flow, Place, relationships, yaml};

/// The number of tables that are sampled concurrently.
const READERS: usize = 4;

/// What the user has chosen for a draft.
#[derive(Clone, Debug, Default)]
pub struct DraftOptions {
    pub mode: Option<Mode>,
    /// The tables that a subset starts from, each with the percentage of its rows, or `None` for all of them.
    pub start: Vec<(String, Option<f64>)>,
}

/// Returns the flow's text. `source` and `target` are the URLs or paths as the user wrote them.
pub async fn draft_flow(source: &str, target: &str, environment: &Environment) -> Result<String> {
    draft_flow_with(source, target, &DraftOptions::default(), environment).await
}

pub async fn draft_flow_with(
    source: &str,
    target: &str,
    options: &DraftOptions,
    environment: &Environment,
) -> Result<String> {
    let source_url = url_for_flow(source, "SOURCE", environment)?;
    let target_url = url_for_flow(target, "TARGET", environment)?;
    let endpoint = <dyn Endpoint>::parse(source, environment)?;
    let budget = Budget::new(Budget::DEFAULT_MEMORY, READERS);
    let source = endpoint.open_source(budget).await?;
    let selection = Selection::all(source.catalog().clone().into());
    if selection.tables().next().is_none() {
        return Err(Error::new(format!("{endpoint} has no tables"), "check the database's name, or the path"));
    }
    let (access, mask) = draft_sections(&*source, &selection, options, budget).await?;
    let mut flow = String::from(
        "# Discovery reads names and a sample. Check every table, \
         and change a rule marked UNSURE to `keep` if it is harmless.\n",
    );
    if [&source_url, &target_url].iter().any(|url| url.contains("_PASSWORD}")) {
        flow += "# Set each ..._PASSWORD variable in a URL to the password as the URL spelled it.\n";
    }
    if mask.contains("# seems to hold password hashes") {
        let _ =
            writeln!(flow, "# Set {PASSWORD_VARIABLE} to the password with which every user can log in to the copy.");
    }
    let [source, target] = [source_url, target_url].map(|url| yaml::with_variables(&url));
    let target =
        options.mode.map_or(format!(" {target}"), |mode| format!("\n  url: {target}\n  mode: {}", mode.name()));
    let _ = writeln!(flow, "source: {source}\ntarget:{target}");
    if !access.is_empty() {
        let _ = write!(flow, "\naccess:\n{access}");
    }
    let _ = write!(
        flow,
        "\nmask:\n{mask}\n# A column with no rule stops the run unless it is shown to be harmless.\nunlisted: check\n"
    );
    Ok(flow)
}

/// Returns the lines under `access`, and those under `mask`.
async fn draft_sections(
    source: &dyn Source,
    selection: &Selection,
    options: &DraftOptions,
    budget: Budget,
) -> Result<(String, String)> {
    let name = |index: usize| full_name(selection, &selection.catalog.tables[index]);
    let (mut start, mut excepted) = (Vec::new(), HashSet::new());
    for (table, percent) in &options.start {
        let sampling = percent.map_or("{}".into(), |percent| format!("{{percent: {percent}}}"));
        for index in start_tables(table, selection)? {
            start.push(format!("    {}: {sampling}\n", yaml::with_variables(&name(index))));
            excepted.insert(index);
        }
    }
    let (mut skip, mut exclude) = (Vec::new(), Vec::new());
    let tables = readable_tables(selection, &mut skip, &mut exclude);
    let (confirmed, doubtful): (Vec<_>, Vec<_>) =
        links::find(source, selection).await?.into_iter().partition(links::Link::is_confirmed);
    let relationships = resolve(confirmed.iter(), selection);

    let discoverer = Discoverer { source, selection, relationships: &relationships, budget };
    let mut verdicts = discoverer.discover(&tables, &|_| None, DiscoveryPurpose::Draft).await?;
    let mut emptied =
        Vec::from_iter(tables::to_empty(&tables, &relationships).into_iter().filter(|index| excepted.insert(*index)));
    emptied.sort();
    let possible = resolve(confirmed.iter().chain(&doubtful), selection);
    let reference = tables::for_reference(source, &tables, &possible, &verdicts, &excepted).await?;
    passwords::suggest(source, &tables, &mut verdicts).await?;
    let rules = rules::draft(&discoverer, &tables, &verdicts).await?;
    exclude.extend(rules.exclude);

    let link_line = |link: &links::Link| {
        let line = format!("  - {}  # {}", yaml::inline(&link.entry(selection)), link.evidence());
        if link.is_confirmed() { format!("  {line}\n") } else { format!("  # {}\n", yaml::comment(&line)) }
    };
    let link_heading = format!(
        "# The source does not declare these. Those that its data did not confirm are comments.\n  {}relationships:",
        if confirmed.is_empty() { "# " } else { "" }
    );
    let sections = [
        ("start:", start),
        ("skip:", skip),
        ("exclude:", exclude),
        ("empty:", emptied.into_iter().map(|index| item(&name(index), "login sessions or tokens")).collect()),
        (
            "# A subset copies these whole.\n  reference:",
            reference.into_iter().map(|(index, reason)| item(&name(index), reason)).collect(),
        ),
        (&link_heading, confirmed.iter().chain(&doubtful).map(link_line).collect()),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let access = sections.map(|(heading, lines)| format!("  {heading}\n{}", lines.concat())).collect();
    Ok((access, rules.mask.into_values().collect()))
}

/// The source's relationships, as a flow that lists these links has them.
fn resolve<'a>(links: impl Iterator<Item = &'a links::Link>, selection: &Selection) -> Vec<Relationship> {
    let entries: Vec<_> = links.map(|link| link.entry(selection)).collect();
    let specs =
        Flow::build(&json!({"access": {"relationships": entries}}), &Environment::default()).access.relationships;
    relationships::resolve(&specs, selection, &mut Findings::default())
}

fn start_tables(name: &str, selection: &Selection) -> Result<Vec<usize>> {
    let mut findings = Findings::default();
    let text = Placed { value: name.into(), place: Place { file: None, line: 1, column: 1 } };
    let tables = Name::of_table(&text, &mut findings).map(|name| selection.tables_named(&name, &mut findings));
    match findings.iter().next() {
        Some(finding) => {
            Err(Error::new(format!("cannot start from {name}: {}", finding.message), finding.help.clone()))
        }
        None => Ok(tables.unwrap_or_default()),
    }
}

/// Formats a URL for the flow file, which may be saved in any folder. A password is replaced with a variable.
fn url_for_flow(url: &str, role: &str, environment: &Environment) -> Result<String> {
    if environment.directory.is_some() {
        return Ok(url.replace("${", "$${"));
    }
    let (connector, endpoint) = Connector::resolve(url, environment)?;
    // A connection string, such as ODBC's, can hold secrets under any key.
    if connector.is_server && url.split_once(':').is_some_and(|(_, rest)| !rest.starts_with("//")) {
        let shows_everything = endpoint.to_string().eq_ignore_ascii_case(url);
        return Ok(if shows_everything { url.replace("${", "$${") } else { format!("${{{role}_URL}}") });
    }
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !["file", "sqlite"].contains(scheme)) else {
        let text = if role == "SOURCE" { endpoint.to_string() } else { url.into() };
        return Ok(text.replace("${", "$${"));
    };
    let variable = format!("${{{role}_PASSWORD}}");
    let login =
        rest.rsplit_once('@').filter(|(login, _)| !login.contains("?password=") && !login.contains("&password="));
    let rest = match login.and_then(|(login, host)| Some((login.split_once(':')?.0, host))) {
        Some((user, host)) => format!("{user}:{variable}@{host}"),
        None => rest.into(),
    };
    let parameter = |part: &str| match part.starts_with("password=") {
        true => format!("password={variable}{}", if part.ends_with('&') { "&" } else { "" }),
        false => part.into(),
    };
    Ok(format!("{scheme}://{}", rest.split_inclusive(['?', '&']).map(parameter).collect::<String>()))
}

fn item(name: &str, reason: &str) -> String {
    format!("    - {}  # {}\n", yaml::scalar(name), yaml::comment(reason))
}

/// Returns the readable tables. Unreadable tables are added to `skip`, and unreadable columns to `exclude`.
fn readable_tables<'a>(
    selection: &'a Selection,
    skip: &mut Vec<String>,
    exclude: &mut Vec<String>,
) -> Vec<(usize, &'a Table)> {
    let mut tables = Vec::new();
    for (index, table) in selection.tables().map(|index| (index, &selection.catalog.tables[index])) {
        if table.unreadable_reason.is_some() || !table.columns.iter().any(is_readable) {
            let reason = table
                .unreadable_reason
                .as_ref()
                .map_or("it has no column that may be read", |obstacle| &obstacle.message);
            skip.push(item(&full_name(selection, table), reason));
            continue;
        }
        for (position, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.absent) {
            if let Some(obstacle) = &column.unreadable_reason {
                exclude.push(item(&label(selection, (index, position)), &obstacle.message));
            }
        }
        tables.push((index, table));
    }
    tables
}

fn label(selection: &Selection, (table, column): ColumnId) -> String {
    let table = &selection.catalog.tables[table];
    full_name(selection, table) + &table.label(column)[table.name.to_string().len()..]
}

/// The table's name, qualified with its schema if another table has the same name.
fn full_name(selection: &Selection, table: &Table) -> String {
    let catalog = &selection.catalog;
    let mut others =
        selection.tables_with_name(&table.name.name.to_lowercase()).iter().map(|&index| &catalog.tables[index].name);
    let is_shared = table.name.schema.is_none()
        && others.any(|other_name| other_name.name == table.name.name && *other_name != table.name);
    match catalog.default_schema.as_ref().filter(|_| is_shared) {
        Some(schema) => format!("{schema}.{}", table.name),
        None => table.name.to_string(),
    }
}
