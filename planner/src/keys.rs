//! Propagates rules along relationships, so that linked columns share one rule and joins survive masking.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use veilflow_udfs::{PolicyTrait, Rule};

use crate::Findings;
use crate::flow::PlacedRule;
use crate::names::ColumnId;
use crate::relationships::Relationship;
use crate::rules::{Assignment, Assignments};
use crate::selection::Selection;

/// A column's rules after propagation.
#[derive(Clone)]
pub struct ColumnRules {
    /// Empty if the `mask` line is invalid.
    pub rules: Vec<PlacedRule>,
    /// The column that the line names, if the rules were propagated from there along a relationship.
    pub follows: Option<ColumnId>,
    /// Whether the `when` conditions come from polymorphic relationships rather than from `mask`.
    pub is_polymorphic: bool,
}

pub struct KeyLinks {
    /// Each child column with its parent column, in the whole source.
    pairs: Vec<(ColumnId, ColumnId)>,
    /// The pairs whose child column is shuffled. Rules are not propagated along them.
    shuffled: Vec<(ColumnId, ColumnId)>,
    /// The sets of directly or indirectly linked columns. A link may pass through a table that is not in the flow.
    pub groups: Vec<BTreeSet<ColumnId>>,
}

impl KeyLinks {
    /// A polymorphic column links its parents only if it has an explicit rule, which the parents must then share.
    pub fn new(relationships: &[Relationship], assignments: &Assignments) -> Self {
        let mut neighbours: BTreeMap<ColumnId, Vec<ColumnId>> = BTreeMap::new();
        // Shuffling a foreign key points its rows at other parents, and leaves the parents unchanged.
        let is_shuffled = |relationship: &&Relationship| {
            let rules = assignments
                .get(&(relationship.child.table, relationship.child.columns[0]))
                .map(|assignment| &assignment.line.rules[..]);
            relationship.child.columns.len() == 1
                && matches!(rules, Some([only]) if only.rule.has(PolicyTrait::Shuffles))
        };
        let (shuffled, relationships): (Vec<_>, Vec<_>) = relationships.iter().partition(is_shuffled);
        for relationship in &relationships {
            for (child, parent) in
                relationship.pairs().filter(|(child, _)| relationship.when.is_none() || assignments.contains_key(child))
            {
                neighbours.entry(child).or_default().push(parent);
                neighbours.entry(parent).or_default().push(child);
            }
        }
        let mut groups = Vec::new();
        while let Some((first, mut pending)) = neighbours.pop_first() {
            let mut group = BTreeSet::from([first]);
            while let Some(next) = pending.pop() {
                group.insert(next);
                pending.extend(neighbours.remove(&next).unwrap_or_default());
            }
            groups.push(group);
        }
        let [pairs, shuffled] =
            [relationships, shuffled].map(|all| all.into_iter().flat_map(Relationship::pairs).collect());
        Self { pairs, shuffled, groups }
    }

    /// The links that also exist in the copy.
    pub fn copied(&self, selection: &Selection) -> impl Iterator<Item = (ColumnId, ColumnId)> {
        self.pairs
            .iter()
            .copied()
            .filter(|&(child, parent)| !selection.is_left_out(child) && !selection.is_left_out(parent))
    }

    /// Propagates each group's rule to all columns of the group, and to the tables that inherit those columns.
    pub fn propagate(
        &self,
        mut assignments: Assignments,
        relationships: &[Relationship],
        selection: &Selection,
        findings: &mut Findings,
    ) -> HashMap<ColumnId, ColumnRules> {
        let group_of: HashMap<ColumnId, usize> = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| group.iter().map(move |&id| (id, index)))
            .collect();
        let mut pending: Vec<ColumnId> = assignments.keys().rev().copied().collect();
        let mut visited = HashSet::new();
        while let Some(origin) = pending.pop() {
            let Some(&group) = group_of.get(&origin).filter(|&&group| visited.insert(group)) else { continue };
            let assignment = assignments[&origin];
            let propagated = Assignment { follows: Some(assignment.follows.unwrap_or(origin)), ..assignment };
            for &id in &self.groups[group] {
                let existing = *assignments.entry(id).or_insert(propagated);
                if existing.conflicts_with(&assignment) {
                    let label = selection.label(id);
                    let other = selection.label(origin);
                    let line = assignment.line.columns.place.line;
                    let message = format!(
                        "{label} and {other} (line {line}) are linked by a foreign key, and have different rules"
                    );
                    findings.error(
                        existing.line.columns.place,
                        message,
                        "give only one of them a rule: the other gets the same rule automatically",
                    );
                }
                // An inherited column may belong to another group, which then gets the rule too.
                for inherited in selection.inherited(id) {
                    assignments.entry(inherited).or_insert(propagated);
                    pending.push(inherited);
                }
            }
        }
        for &(child, parent) in &self.shuffled {
            if assignments
                .get(&parent)
                .is_some_and(|assignment| assignment.line.rules.iter().any(|placed| !placed.rule.is_keep()))
            {
                let message = format!(
                    "{} is shuffled, and refers to {}, which is masked",
                    selection.label(child),
                    selection.label(parent)
                );
                findings.error(assignments[&child].line.columns.place, message, "remove one of the two rules");
            }
        }
        let to_column_rules = |assignment: &Assignment| ColumnRules {
            rules: assignment.line.rules.clone(),
            follows: assignment.follows,
            is_polymorphic: false,
        };
        let mut rules_by_column: HashMap<ColumnId, ColumnRules> =
            assignments.iter().map(|(&id, assignment)| (id, to_column_rules(assignment))).collect();
        for relationship in relationships.iter().rev() {
            relationship
                .pairs()
                .for_each(|pair| add_conditional_rule(relationship, pair, &mut rules_by_column, selection, findings));
        }
        for relationship in relationships {
            relationship.pairs().for_each(|pair| add_conditional_keep(relationship, pair, &mut rules_by_column));
        }
        rules_by_column
    }
}

/// Leaves a polymorphic column unmasked in the rows that refer to a parent without a rule.
fn add_conditional_keep(
    relationship: &Relationship,
    (child, parent): (ColumnId, ColumnId),
    rules_by_column: &mut HashMap<ColumnId, ColumnRules>,
) {
    let (Some(when), false, Ok(keep)) =
        (&relationship.when, rules_by_column.contains_key(&parent), Rule::named("keep"))
    else {
        return;
    };
    if let Some(child_rules) = rules_by_column.get_mut(&child).filter(|column_rules| column_rules.is_polymorphic) {
        let mut rule = PlacedRule::new(keep, when.place);
        rule.when = Some(when.clone());
        child_rules.rules.insert(child_rules.rules.len() - 1, rule);
    }
}

/// Prepends a parent's rule to a polymorphic column's rules, with the relationship's `when` as its condition.
fn add_conditional_rule(
    relationship: &Relationship,
    (child, parent): (ColumnId, ColumnId),
    rules_by_column: &mut HashMap<ColumnId, ColumnRules>,
    selection: &Selection,
    findings: &mut Findings,
) {
    let (Some(when), Some([rule])) =
        (&relationship.when, rules_by_column.get(&parent).map(|column_rules| &column_rules.rules[..]))
    else {
        return;
    };
    // A value that meets no condition may still be some parent's key, so it is masked too.
    let mut rule = rule.clone();
    let fallback = || ColumnRules { rules: vec![rule.clone()], follows: Some(parent), is_polymorphic: true };
    let child_rules = rules_by_column.entry(child).or_insert_with(fallback);
    if let Some(last) = child_rules.rules.last_mut().filter(|last| child_rules.is_polymorphic && last.rule.is_keep()) {
        last.clone_from(&rule);
    }
    if child_rules.is_polymorphic {
        rule.when = Some(when.clone());
        child_rules.rules.insert(0, rule);
    } else if !child_rules.rules.is_empty() && child_rules.rules != [rule] {
        let message =
            format!("{} refers to {}, and has a different rule", selection.label(child), selection.label(parent));
        findings.error(when.place, message, "give the rule only to the parent: the child gets it automatically");
    }
}
