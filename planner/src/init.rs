//! Writes a first flow for a source: a rule for each column that discovery finds, with the reason.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use serde_json::{Value, json};
use veilflow_connectors::{Budget, Endpoint, Environment, Error, Result, Source, Table};
use veilflow_udfs::{DocumentVerdict, Key, Rule, Sighting, Verdict};

use crate::checks::{Checks, Trial};
use crate::discovery::Discoverer;
use crate::expression::Compiler;
use crate::keys::Links;
use crate::names::ColumnId;
use crate::preconditions::Demands;
use crate::relationships::{End, Relationship, likely_relationships};
use crate::selection::Selection;
use crate::suggest::{document_rule, fallbacks, suits};
use crate::survey::Sample;
use crate::{Findings, relationships, yaml};

/// Tables that are sampled at once.
const READERS: usize = 4;

/// The flow's text. `source` and `target` are as the user wrote them.
pub async fn draft_flow(source: &str, target: &str, environment: &Environment) -> Result<String> {
    let source_url = spelled(source, "SOURCE", environment)?;
    let target_url = spelled(target, "TARGET", environment)?;
    let endpoint = <dyn Endpoint>::parse(source, environment)?;
    let budget = Budget::new(Budget::DEFAULT_MEMORY, READERS);
    let source = endpoint.open_source(budget).await?;
    let selection = Selection::all(source.catalog().clone().into());
    if selection.tables().next().is_none() {
        return Err(Error::new(format!("{endpoint} has no tables"), "check the database's name, or the path"));
    }
    let Lines { skip, exclude, mask } = draft_lines(&*source, &selection, budget).await?;
    let suggest = |(child, parent)| {
        let line = json!({"child": selection.label(child), "parent": selection.label(parent)});
        format!("  #   - {}\n", yaml::comment(&yaml::inline(&line)))
    };
    let suggested: Vec<String> = likely_relationships(&selection).into_iter().map(suggest).collect();
    let mut flow = String::from(
        "# Discovery reads names and a sample. Check every table, and change a rule marked UNSURE to `keep` if it is harmless.\n",
    );
    if [&source_url, &target_url].iter().any(|url| url.contains("_PASSWORD}")) {
        flow += "# Set each ..._PASSWORD variable to the password as the URL spelled it.\n";
    }
    let _ =
        writeln!(flow, "source: {}\ntarget: {}", yaml::with_variables(&source_url), yaml::with_variables(&target_url));
    let section = |heading: &str, lines: &[String]| {
        if lines.is_empty() { String::new() } else { format!("  {heading}\n{}", lines.concat()) }
    };
    let heading = "# Likely, by their names, and not declared. Uncomment those that are real, so that subsets and masked keys follow them.\n  # relationships:";
    let access = [section("skip:", &skip), section("exclude:", &exclude), section(heading, &suggested)].concat();
    if !access.is_empty() {
        let _ = write!(flow, "\naccess:\n{access}");
    }
    let _ = write!(
        flow,
        "\nmask:\n{}\n# A column with no rule stops the run unless it is shown to be harmless.\nunlisted: check\n",
        mask.into_values().collect::<String>()
    );
    Ok(flow)
}

async fn draft_lines(source: &dyn Source, selection: &Selection, budget: Budget) -> Result<Lines> {
    let relationships = relationships::resolve(&[], selection, &mut Findings::default());
    let links = Links::new(&relationships, &BTreeMap::new());
    let mut lines = Lines::default();
    let tables = readable_tables(selection, &mut lines);
    let discoverer = Discoverer { source, selection, relationships: &relationships, budget };
    let (verdicts, definitions) = futures::try_join!(discoverer.discover(&tables, &|_| None), source.definitions())?;
    let key = Key::random().map_err(Error::internal)?;
    let checks = Checks::new(&definitions);
    let compiler = Compiler::new(&key, budget);
    let mut draft = Draft {
        selection,
        relationships: &relationships,
        groups: links.groups.iter().flat_map(|group| group.iter().map(move |&id| (id, group))).collect(),
        verdicts: &verdicts,
        key: &key,
        covered: HashSet::new(),
        lines,
    };
    let children: HashSet<ColumnId> =
        relationships.iter().flat_map(Relationship::pairs).map(|(child, _)| child).collect();
    // Of linked columns, one that is known gives the rule before one that is in doubt, and a parent before its child.
    let is_sure = |id: &ColumnId| matches!(&verdicts[id], Verdict::Whole(sighting) if sighting.is_sure);
    for &(index, table) in &tables {
        let yields = |id: &ColumnId| {
            let mut group = draft.groups.get(id).into_iter().copied().flatten();
            let is_child = |id: &ColumnId| children.contains(id);
            group.any(|other| {
                (is_sure(other), !is_child(other)) > (is_sure(id), !is_child(id))
                    && draft.needs_rule(*other)
                    && !draft.refers_to_list(*other)
            })
        };
        let ids: Vec<ColumnId> = (0..table.columns.len())
            .map(|column| (index, column))
            .filter(|id| draft.needs_rule(*id) && !yields(id))
            .collect();
        let checks = checks.of(table);
        let mut trial = None;
        if ids.iter().any(|id| Trial::is_needed(&checks, id.1)) {
            let is_read = |&column: &usize| !table.columns[column].absent && table.columns[column].obstacle.is_none();
            let sample =
                Sample::read(source, table, &(0..table.columns.len()).filter(is_read).collect::<Vec<_>>()).await?;
            trial = Some(Trial::new(checks, sample, &compiler));
        }
        for id in ids {
            if !draft.covered.contains(&id) {
                draft.add_column(id, &mut trial);
            }
        }
    }
    Ok(draft.lines)
}

/// A URL for the flow file, which may be saved anywhere, with any password as a variable.
fn spelled(url: &str, role: &str, environment: &Environment) -> Result<String> {
    if environment.directory.is_some() {
        return Ok(url.replace("${", "$${"));
    }
    let endpoint = <dyn Endpoint>::parse(url, environment)?;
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

#[derive(Default)]
struct Lines {
    skip: Vec<String>,
    exclude: Vec<String>,
    mask: BTreeMap<ColumnId, String>,
}

struct Draft<'a> {
    selection: &'a Selection,
    relationships: &'a [Relationship],
    /// The columns that keys link each column to, itself among them.
    groups: HashMap<ColumnId, &'a BTreeSet<ColumnId>>,
    verdicts: &'a HashMap<ColumnId, Verdict>,
    key: &'a Key,
    /// Columns that have a rule, or that one will reach along a relationship.
    covered: HashSet<ColumnId>,
    lines: Lines,
}

fn item(name: &str, reason: &str) -> String {
    format!("    - {}  # {}\n", yaml::scalar(name), yaml::comment(reason))
}

fn reason(sighting: &Sighting) -> String {
    yaml::comment(&format!("{}{sighting}", if sighting.is_sure { "" } else { "UNSURE: " }))
}

/// The tables that can be read. The others are skipped, and so are the columns that cannot.
fn readable_tables<'a>(selection: &'a Selection, lines: &mut Lines) -> Vec<(usize, &'a Table)> {
    let mut tables = Vec::new();
    for (index, table) in selection.tables().map(|index| (index, &selection.catalog.tables[index])) {
        let columns = || table.columns.iter().enumerate().filter(|(_, column)| !column.absent);
        if table.obstacle.is_some() || columns().all(|(_, column)| column.obstacle.is_some()) {
            let reason =
                table.obstacle.as_ref().map_or("it has no column that may be read", |obstacle| &obstacle.message);
            lines.skip.push(item(&full_name(selection, table), reason));
            continue;
        }
        let closed = columns().filter_map(|(place, column)| Some((place, column.obstacle.as_ref()?)));
        lines
            .exclude
            .extend(closed.map(|(place, obstacle)| item(&label(selection, (index, place)), &obstacle.message)));
        tables.push((index, table));
    }
    tables
}

impl Draft<'_> {
    /// Whether a column gets a rule of its own. One that is generated from a masked one is recomputed or omitted.
    fn needs_rule(&self, id: ColumnId) -> bool {
        let table = &self.selection.catalog.tables[id.0];
        let column = self.selection.column(id);
        let is_sighted = |id| self.verdicts.get(&id).is_some_and(Verdict::needs_rule);
        let sources = column.generated_from.iter().flatten().filter_map(|name| table.column_index(name));
        let mut sources = sources.filter(|&source| table.columns[source].generated_from.is_none());
        is_sighted(id)
            && !column.absent
            && column.obstacle.is_none()
            && !sources.any(|source| is_sighted((id.0, source)))
    }

    fn is_masked(&self, id: ColumnId) -> bool {
        self.covered.contains(&id) || self.needs_rule(id)
    }

    /// Whether a column only refers to a list that is copied as it is, and so can be shuffled.
    fn refers_to_list(&self, id: ColumnId) -> bool {
        let has_it = |end: &End| end.ids().any(|other| other == id);
        let is_apart = |relationship: &Relationship| {
            !has_it(&relationship.parent) && (!has_it(&relationship.child) || relationship.child.columns.len() == 1)
        };
        let parents = self.relationships.iter().flat_map(Relationship::pairs).filter(|(child, _)| *child == id);
        self.relationships.iter().all(is_apart) && parents.into_iter().all(|(_, parent)| !self.is_masked(parent))
    }

    /// The first of the rules that suits the column, all that keys link it to, and its checks. Those then count as covered.
    fn choose(&mut self, id: ColumnId, usual: &[Value], trial: &mut Option<Trial>) -> Option<Value> {
        let tables = &self.selection.catalog.tables;
        let group = self.groups.get(&id).copied();
        let is_identifier =
            usual.first().and_then(|rule| Rule::from_value(rule).ok()).is_some_and(|rule| rule.hides_identifiers());
        let is_shuffled = group.is_some() && !is_identifier && self.refers_to_list(id);
        let group = group.filter(|_| !is_shuffled);
        let others: Vec<ColumnId> = group.into_iter().flatten().copied().chain(self.selection.inherited(id)).collect();
        let mut rules = if is_shuffled {
            vec![json!({"policy": "shuffle", "nulls": "move"}), json!("shuffle")]
        } else {
            usual.to_vec()
        };
        if let Some(partner) = Demands::partner(&tables[id.0], id.1).filter(|_| rules[0]["policy"] == "shuffle") {
            rules.insert(0, json!({"policy": "shuffle", "within": partner}));
        }
        let rules = trial.as_ref().map_or(rules.clone(), |trial| trial.candidates(id.1, &rules));
        let fallbacks = fallbacks().filter(|rule| !is_shuffled || rule == "set_null");
        let rule = rules.into_iter().chain(fallbacks).find(|rule| {
            let suits = |&(table, column): &ColumnId| {
                suits(
                    rule,
                    &tables[table].columns[column],
                    Demands::of(&tables[table], column, group.is_some()),
                    self.key,
                )
            };
            others.iter().chain([&id]).all(suits) && trial.as_mut().is_none_or(|trial| trial.accepts(id.1, rule))
        })?;
        // A table that inherits a document can have paths of its own.
        self.covered.extend(others.into_iter().filter(|_| rule != "json" && rule["policy"] != "json"));
        Some(rule)
    }

    fn add_column(&mut self, id: ColumnId, trial: &mut Option<Trial>) {
        let name = label(self.selection, id);
        let column = self.selection.column(id);
        let (usual, reason) = match &self.verdicts[&id] {
            Verdict::Clear => return,
            Verdict::Whole(sighting) => (sighting.rules.clone(), reason(sighting)),
            Verdict::Parts(verdict) => {
                (vec![document_rule(verdict, column, self.key)], "holds documents, whose paths are checked".into())
            }
        };
        let Some(rule) = self.choose(id, &usual, trial) else {
            return self.lines.exclude.push(item(&name, &format!("{reason}, and no policy suits it")));
        };
        let lines = match &self.verdicts[&id] {
            Verdict::Parts(verdict) if rule == usual[0] && !verdict.unlisted.is_empty() => {
                document_lines(&name, &rule, verdict)
            }
            _ => {
                let note = if rule == usual[0] {
                    ""
                } else {
                    "; the usual rule does not suit its type, width, keys or checks"
                };
                format!("  {}  # {reason}{note}\n", yaml::line(&name, &rule))
            }
        };
        self.lines.mask.insert(id, lines);
    }
}

/// A `json` rule with a line for each path.
fn document_lines(name: &str, rule: &Value, verdict: &DocumentVerdict) -> String {
    let reasons: HashMap<_, _> =
        verdict.unlisted.iter().map(|found| ((found.path.as_str(), found.in_names), &found.sighting)).collect();
    let mut lines = format!("  {}:\n", yaml::scalar(name));
    for (option, value) in rule.as_object().into_iter().flatten() {
        let Some(paths) = value.as_object() else {
            let _ = writeln!(lines, "    {}", yaml::line(option, value));
            continue;
        };
        let _ = writeln!(lines, "    {option}:");
        for (path, rule) in paths {
            let sighting = reasons.get(&(path.as_str(), option == "keys")).and_then(|sighting| sighting.as_ref());
            let comment = sighting.map(|sighting| format!("  # {}", reason(sighting))).unwrap_or_default();
            let _ = writeln!(lines, "      {}: {}{comment}", yaml::scalar(path), yaml::inline(rule));
        }
    }
    lines
}

fn label(selection: &Selection, (table, column): ColumnId) -> String {
    let table = &selection.catalog.tables[table];
    full_name(selection, table) + &table.label(column)[table.name.to_string().len()..]
}

/// With its schema, if another table has the same name.
fn full_name(selection: &Selection, table: &Table) -> String {
    let catalog = &selection.catalog;
    let mut others =
        selection.tables_like(&table.name.name.to_lowercase()).iter().map(|&index| &catalog.tables[index].name);
    let is_shared = table.name.schema.is_none()
        && others.any(|other_name| other_name.name == table.name.name && *other_name != table.name);
    match catalog.default_schema.as_ref().filter(|_| is_shared) {
        Some(schema) => format!("{schema}.{}", table.name),
        None => table.name.to_string(),
    }
}
