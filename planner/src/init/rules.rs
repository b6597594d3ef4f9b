//! Drafts a rule, with its reason, for each column that discovery flags.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use serde_json::{Value, json};
use veilflow_connectors::{Error, Result, Table};
use veilflow_udfs::{ColumnClassification, DocumentClassification, Key, PolicyTrait, Rule, SensitiveData};

use super::{item, label};
use crate::checks::{CheckConstraints, CheckTester};
use crate::constraints::ColumnConstraints;
use crate::discovery::{Discoverer, Verdicts};
use crate::expression::ExprCompiler;
use crate::keys::KeyLinks;
use crate::names::ColumnId;
use crate::relationships::{KeyColumns, Relationship};
use crate::sampling::{Sample, is_readable, readable_columns};
use crate::selection::Selection;
use crate::suggest::{document_rule, fallbacks, fitted, suits};
use crate::yaml;

pub async fn draft(discoverer: &Discoverer<'_>, tables: &[(usize, &Table)], verdicts: &Verdicts) -> Result<RuleLines> {
    let Discoverer { source, selection, relationships, budget } = *discoverer;
    let links = KeyLinks::new(relationships, &BTreeMap::new());
    let definitions = source.definitions().await?;
    let key = Key::random().map_err(Error::internal)?;
    let checks = CheckConstraints::new(&definitions);
    let compiler = ExprCompiler::new(&key, budget);
    let mut draft = Draft {
        selection,
        relationships,
        groups: links.groups.iter().flat_map(|group| group.iter().map(move |&id| (id, group))).collect(),
        verdicts,
        key: &key,
        covered: HashSet::new(),
        lines: RuleLines::default(),
    };
    let children: HashSet<ColumnId> =
        relationships.iter().flat_map(Relationship::pairs).map(|(child, _)| child).collect();
    // Among linked columns, a certain verdict takes precedence over an unsure one, and then a parent over its child.
    let is_sure = |id: &ColumnId| matches!(&verdicts[id], ColumnClassification::SensitiveColumn(sensitive_data) if sensitive_data.is_high_confidence);
    for &(index, table) in tables {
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

#[derive(Default)]
pub struct RuleLines {
    /// The columns that no policy suits.
    pub exclude: Vec<String>,
    pub mask: BTreeMap<ColumnId, String>,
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
    lines: RuleLines,
}

fn reason(sensitive_data: &SensitiveData) -> String {
    yaml::comment(&format!("{}{sensitive_data}", if sensitive_data.is_high_confidence { "" } else { "UNSURE: " }))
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
        let rule =
            rules.into_iter().chain(fallbacks).map(|rule| fitted(rule, &tables[id.0].columns[id.1])).find(|rule| {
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
                let note = if rule == fitted(default_rules[0].clone(), column) {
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
