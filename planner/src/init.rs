//! Drafts a flow for a source, with a rule and a reason for each column that discovery flags.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use serde_json::{Value, json};
use veilflow_connectors::{Budget, Connector, Endpoint, Environment, Error, Result, Source, Table};
use veilflow_udfs::{ColumnClassification, DocumentClassification, Key, PolicyTrait, Rule, SensitiveData};

use crate::checks::{CheckConstraints, CheckTester};
use crate::constraints::ColumnConstraints;
use crate::discovery::Discoverer;
use crate::expression::ExprCompiler;
use crate::keys::KeyLinks;
use crate::names::ColumnId;
use crate::relationships::{KeyColumns, Relationship, likely_relationships};
use crate::sampling::{Sample, is_readable, readable_columns};
use crate::selection::Selection;
use crate::suggest::{document_rule, fallbacks, suits};
use crate::{Findings, relationships, yaml};

/// The number of tables that are sampled concurrently.
const READERS: usize = 4;

/// Returns the flow's text. `source` and `target` are the URLs or paths as the user wrote them.
pub async fn draft_flow(source: &str, target: &str, environment: &Environment) -> Result<String> {
    let source_url = url_for_flow(source, "SOURCE", environment)?;
    let target_url = url_for_flow(target, "TARGET", environment)?;
    let endpoint = <dyn Endpoint>::parse(source, environment)?;
    let budget = Budget::new(Budget::DEFAULT_MEMORY, READERS);
    let source = endpoint.open_source(budget).await?;
    let selection = Selection::all(source.catalog().clone().into());
    if selection.tables().next().is_none() {
        return Err(Error::new(format!("{endpoint} has no tables"), "check the database's name, or the path"));
    }
    let DraftLines { skip, exclude, mask } = draft_lines(&*source, &selection, budget).await?;
    let suggest = |(child, parent)| {
        let line = json!({"child": selection.label(child), "parent": selection.label(parent)});
        format!("  #   - {}\n", yaml::comment(&yaml::inline(&line)))
    };
    let suggested: Vec<String> = likely_relationships(&selection).into_iter().map(suggest).collect();
    let mut flow = String::from(
        "# Discovery reads names and a sample. Check every table, \
         and change a rule marked UNSURE to `keep` if it is harmless.\n",
    );
    if [&source_url, &target_url].iter().any(|url| url.contains("_PASSWORD}")) {
        flow += "# Set each ..._PASSWORD variable to the password as the URL spelled it.\n";
    }
    let _ =
        writeln!(flow, "source: {}\ntarget: {}", yaml::with_variables(&source_url), yaml::with_variables(&target_url));
    let section = |heading: &str, lines: &[String]| {
        if lines.is_empty() { String::new() } else { format!("  {heading}\n{}", lines.concat()) }
    };
    let heading = "# Likely, by their names, and not declared. Uncomment those that are real, \
                   so that subsets and masked keys follow them.\n  # relationships:";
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

async fn draft_lines(source: &dyn Source, selection: &Selection, budget: Budget) -> Result<DraftLines> {
    let relationships = relationships::resolve(&[], selection, &mut Findings::default());
    let links = KeyLinks::new(&relationships, &BTreeMap::new());
    let mut lines = DraftLines::default();
    let tables = readable_tables(selection, &mut lines);
    let discoverer = Discoverer { source, selection, relationships: &relationships, budget };
    let (verdicts, definitions) = futures::try_join!(discoverer.discover(&tables, &|_| None), source.definitions())?;
    let key = Key::random().map_err(Error::internal)?;
    let checks = CheckConstraints::new(&definitions);
    let compiler = ExprCompiler::new(&key, budget);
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
    // Among linked columns, a certain verdict takes precedence over an unsure one, and then a parent over its child.
    let is_sure = |id: &ColumnId| matches!(&verdicts[id], ColumnClassification::SensitiveColumn(sensitive_data) if sensitive_data.is_high_confidence);
    for &(index, table) in &tables {
        let defers_to_other = |id: &ColumnId| {
            let mut group = draft.groups.get(id).into_iter().copied().flatten();
            let is_child = |id: &ColumnId| children.contains(id);
            group.any(|other| {
                (is_sure(other), !is_child(other)) > (is_sure(id), !is_child(id))
                    && draft.needs_rule(*other)
                    && !draft.refers_to_lookup_table(*other)
            })
        };
        let mut ids: Vec<ColumnId> = (0..table.columns.len())
            .map(|column| (index, column))
            .filter(|id| draft.needs_rule(*id) && !defers_to_other(id))
            .collect();
        let checks = checks.for_table(table);
        let mut tester = None;
        if ids.iter().any(|id| CheckTester::is_needed(&checks, id.1)) {
            let sample = Sample::read_for_checks(source, table, &readable_columns(table)).await?;
            ids.sort_by_key(|id| is_derived(&verdicts[id]));
            let derived = ids.iter().filter(|id| is_derived(&verdicts[id])).map(|id| id.1).collect();
            tester = Some(CheckTester::new(checks, sample, derived, &compiler));
        }
        for id in ids {
            if !draft.covered.contains(&id) {
                draft.add_column(id, &mut tester);
            }
        }
    }
    Ok(draft.lines)
}

/// Whether the usual rule builds a full name from the masked names in the same row.
fn is_derived(verdict: &ColumnClassification) -> bool {
    let ColumnClassification::SensitiveColumn(sensitive_data) = verdict else { return false };
    Rule::from_value(&sensitive_data.rules[0])
        .is_ok_and(|rule| rule.has(PolicyTrait::FullName) && rule.row_columns().next().is_some())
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

#[derive(Default)]
struct DraftLines {
    skip: Vec<String>,
    exclude: Vec<String>,
    mask: BTreeMap<ColumnId, String>,
}

struct Draft<'a> {
    selection: &'a Selection,
    relationships: &'a [Relationship],
    /// For each column, the group of columns that foreign keys link it to, including the column itself.
    groups: HashMap<ColumnId, &'a BTreeSet<ColumnId>>,
    verdicts: &'a HashMap<ColumnId, ColumnClassification>,
    key: &'a Key,
    /// The columns that have a rule, or will get one along a relationship.
    covered: HashSet<ColumnId>,
    lines: DraftLines,
}

fn item(name: &str, reason: &str) -> String {
    format!("    - {}  # {}\n", yaml::scalar(name), yaml::comment(reason))
}

fn reason(sensitive_data: &SensitiveData) -> String {
    yaml::comment(&format!("{}{sensitive_data}", if sensitive_data.is_high_confidence { "" } else { "UNSURE: " }))
}

/// Returns the readable tables. Unreadable tables are added to `skip`, and unreadable columns to `exclude`.
fn readable_tables<'a>(selection: &'a Selection, lines: &mut DraftLines) -> Vec<(usize, &'a Table)> {
    let mut tables = Vec::new();
    for (index, table) in selection.tables().map(|index| (index, &selection.catalog.tables[index])) {
        if table.unreadable_reason.is_some() || !table.columns.iter().any(is_readable) {
            let reason = table
                .unreadable_reason
                .as_ref()
                .map_or("it has no column that may be read", |obstacle| &obstacle.message);
            lines.skip.push(item(&full_name(selection, table), reason));
            continue;
        }
        for (position, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.absent) {
            if let Some(obstacle) = &column.unreadable_reason {
                lines.exclude.push(item(&label(selection, (index, position)), &obstacle.message));
            }
        }
        tables.push((index, table));
    }
    tables
}

impl Draft<'_> {
    /// Whether a column needs a rule. A column generated from a masked column does not: it is recomputed or omitted.
    fn needs_rule(&self, id: ColumnId) -> bool {
        let table = &self.selection.catalog.tables[id.0];
        let column = self.selection.column(id);
        let is_flagged = |id| self.verdicts.get(&id).is_some_and(ColumnClassification::needs_rule);
        let sources = column.generated_from.iter().flatten().filter_map(|name| table.column_index(name));
        let mut sources = sources.filter(|&source| table.columns[source].generated_from.is_none());
        is_flagged(id) && is_readable(column) && !sources.any(|source| is_flagged((id.0, source)))
    }

    fn is_masked(&self, id: ColumnId) -> bool {
        self.covered.contains(&id) || self.needs_rule(id)
    }

    /// Whether a column only refers to an unmasked lookup table, and so can be shuffled.
    fn refers_to_lookup_table(&self, id: ColumnId) -> bool {
        let contains_column = |end: &KeyColumns| end.ids().any(|other| other == id);
        let allows_shuffle = |relationship: &Relationship| {
            !contains_column(&relationship.parent)
                && (!contains_column(&relationship.child) || relationship.child.columns.len() == 1)
        };
        let parents = self.relationships.iter().flat_map(Relationship::pairs).filter(|(child, _)| *child == id);
        self.relationships.iter().all(allows_shuffle) && parents.into_iter().all(|(_, parent)| !self.is_masked(parent))
    }

    /// Picks the first rule that fits the column, its linked columns and its CHECK constraints. The linked columns then
    /// count as covered.
    fn choose(&mut self, id: ColumnId, default_rules: &[Value], tester: &mut Option<CheckTester>) -> Option<Value> {
        let tables = &self.selection.catalog.tables;
        let group = self.groups.get(&id).copied();
        let is_identifier = default_rules
            .first()
            .and_then(|rule| Rule::from_value(rule).ok())
            .is_some_and(|rule| rule.hides_identifiers());
        let is_shuffled = group.is_some() && !is_identifier && self.refers_to_lookup_table(id);
        let group = group.filter(|_| !is_shuffled);
        let others: Vec<ColumnId> = group.into_iter().flatten().copied().chain(self.selection.inherited(id)).collect();
        let mut rules = if is_shuffled {
            vec![json!({"policy": "shuffle", "nulls": "move"}), json!("shuffle")]
        } else {
            default_rules.to_vec()
        };
        if let Some(partner) =
            ColumnConstraints::partner(&tables[id.0], id.1).filter(|_| rules[0]["policy"] == "shuffle")
        {
            rules.insert(0, json!({"policy": "shuffle", "within": partner}));
        }
        let rules = tester.as_ref().map_or(rules.clone(), |tester| tester.candidates(id.1, &rules));
        let fallbacks = fallbacks().filter(|rule| !is_shuffled || rule == "set_null");
        let rule = rules.into_iter().chain(fallbacks).find(|rule| {
            let suits = |&(table, column): &ColumnId| {
                let constraints = ColumnConstraints::of(&tables[table], column, group.is_some());
                suits(rule, &tables[table].columns[column], constraints, self.key)
            };
            others.iter().chain([&id]).all(suits) && tester.as_mut().is_none_or(|tester| tester.accepts(id.1, rule))
        })?;
        // An inherited document column may have other paths, so it needs a separate rule.
        self.covered.extend(others.into_iter().filter(|_| rule != "json" && rule["policy"] != "json"));
        Some(rule)
    }

    fn add_column(&mut self, id: ColumnId, tester: &mut Option<CheckTester>) {
        let name = label(self.selection, id);
        let column = self.selection.column(id);
        let (default_rules, reason) = match &self.verdicts[&id] {
            ColumnClassification::NoRuleNeeded => return,
            ColumnClassification::SensitiveColumn(sensitive_data) => {
                (sensitive_data.rules.clone(), reason(sensitive_data))
            }
            ColumnClassification::PerPath(verdict) => {
                (vec![document_rule(verdict, column, self.key)], "holds documents, whose paths are checked".into())
            }
        };
        let Some(rule) = self.choose(id, &default_rules, tester) else {
            return self.lines.exclude.push(item(&name, &format!("{reason}, and no policy suits it")));
        };
        let lines = match &self.verdicts[&id] {
            ColumnClassification::PerPath(verdict) if rule == default_rules[0] && !verdict.unlisted.is_empty() => {
                document_lines(&name, &rule, verdict)
            }
            _ => {
                let note = if rule == default_rules[0] {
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

/// Formats a `json` rule with one line for each path.
fn document_lines(name: &str, rule: &Value, verdict: &DocumentClassification) -> String {
    let reasons: HashMap<_, _> = verdict
        .unlisted
        .iter()
        .map(|unlisted| ((unlisted.path.as_str(), unlisted.is_in_keys), &unlisted.sensitive_data))
        .collect();
    let mut lines = format!("  {}:\n", yaml::scalar(name));
    for (option, value) in rule.as_object().into_iter().flatten() {
        let Some(paths) = value.as_object() else {
            let _ = writeln!(lines, "    {}", yaml::line(option, value));
            continue;
        };
        let _ = writeln!(lines, "    {option}:");
        for (path, rule) in paths {
            let sensitive_data =
                reasons.get(&(path.as_str(), option == "keys")).and_then(|sensitive_data| sensitive_data.as_ref());
            let comment =
                sensitive_data.map(|sensitive_data| format!("  # {}", reason(sensitive_data))).unwrap_or_default();
            let _ = writeln!(lines, "      {}: {}{comment}", yaml::scalar(path), yaml::inline(rule));
        }
    }
    lines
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
