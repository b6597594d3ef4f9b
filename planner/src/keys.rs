//! Columns that relationships link share one rule, so that every join survives masking.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use veilflow_udfs::{Rule, Trait};

use crate::Findings;
use crate::flow::PlacedRule;
use crate::names::ColumnId;
use crate::relationships::Relationship;
use crate::rules::{Assignment, Assignments};
use crate::selection::Selection;

/// The rules of a column, once they have spread.
#[derive(Clone)]
pub struct Ruling {
    /// Empty if the line has a fault.
    pub rules: Vec<PlacedRule>,
    /// The column that the line names, if the rules came to this one along a relationship.
    pub follows: Option<ColumnId>,
    /// Whether each `when` is a polymorphic relationship's, and not the flow's own.
    pub is_polymorphic: bool,
}

pub struct Links {
    /// Each child column with its parent column, in the whole source.
    pairs: Vec<(ColumnId, ColumnId)>,
    /// Those whose child is shuffled, which link nothing.
    shuffled: Vec<(ColumnId, ColumnId)>,
    /// The sets of columns that are linked, directly or not. A table outside the flow still links those inside.
    pub groups: Vec<BTreeSet<ColumnId>>,
}

impl Links {
    /// A polymorphic column links its parents only if it has a rule of its own, which they must then share.
    pub fn new(relationships: &[Relationship], assignments: &Assignments) -> Self {
        let mut neighbours: BTreeMap<ColumnId, Vec<ColumnId>> = BTreeMap::new();
        // A shuffled foreign key has other parents, and they stay as they are.
        let is_shuffled = |relationship: &&Relationship| {
            let rules = assignments
                .get(&(relationship.child.table, relationship.child.columns[0]))
                .map(|given| &given.line.rules[..]);
            relationship.child.columns.len() == 1 && matches!(rules, Some([only]) if only.rule.has(Trait::Shuffles))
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

    /// The links that the copy will have too.
    pub fn copied(&self, selection: &Selection) -> impl Iterator<Item = (ColumnId, ColumnId)> {
        self.pairs
            .iter()
            .copied()
            .filter(|&(child, parent)| !selection.is_left_out(child) && !selection.is_left_out(parent))
    }

    /// Gives each group's rule to all its columns, and to the tables that inherit those.
    pub fn spread(
        &self,
        mut assignments: Assignments,
        relationships: &[Relationship],
        selection: &Selection,
        findings: &mut Findings,
    ) -> HashMap<ColumnId, Ruling> {
        let group_of: HashMap<ColumnId, usize> = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| group.iter().map(move |&id| (id, index)))
            .collect();
        let mut pending: Vec<ColumnId> = assignments.keys().rev().copied().collect();
        let mut reached = HashSet::new();
        while let Some(origin) = pending.pop() {
            let Some(&group) = group_of.get(&origin).filter(|&&group| reached.insert(group)) else { continue };
            let given = assignments[&origin];
            let follower = Assignment { follows: Some(given.follows.unwrap_or(origin)), ..given };
            for &id in &self.groups[group] {
                let assigned = *assignments.entry(id).or_insert(follower);
                if assigned.conflicts_with(&given) {
                    let label = selection.label(id);
                    let other = selection.label(origin);
                    let line = given.line.columns.place.line;
                    let message = format!(
                        "{label} and {other} (line {line}) are linked by a foreign key, and have different rules"
                    );
                    findings.error(
                        assigned.line.columns.place,
                        message,
                        "give one of them a rule: it follows the relationship by itself",
                    );
                }
                // An inherited column can start a group of its own.
                for heir in selection.inherited(id) {
                    assignments.entry(heir).or_insert(follower);
                    pending.push(heir);
                }
            }
        }
        for &(child, parent) in &self.shuffled {
            if assignments
                .get(&parent)
                .is_some_and(|given| given.line.rules.iter().any(|placed| !placed.rule.is_keep()))
            {
                let message = format!(
                    "{} is shuffled, and refers to {}, which is masked",
                    selection.label(child),
                    selection.label(parent)
                );
                findings.error(assignments[&child].line.columns.place, message, "remove one of the two rules");
            }
        }
        let ruling = |given: &Assignment| Ruling {
            rules: given.line.rules.clone(),
            follows: given.follows,
            is_polymorphic: false,
        };
        let mut rulings: HashMap<ColumnId, Ruling> =
            assignments.iter().map(|(&id, given)| (id, ruling(given))).collect();
        for relationship in relationships.iter().rev() {
            relationship
                .pairs()
                .for_each(|pair| take_under_condition(relationship, pair, &mut rulings, selection, findings));
        }
        for relationship in relationships {
            relationship.pairs().for_each(|pair| keep_under_condition(relationship, pair, &mut rulings));
        }
        rulings
    }
}

/// A polymorphic column stays as it is where it refers to a parent that has no rule.
fn keep_under_condition(
    relationship: &Relationship,
    (child, parent): (ColumnId, ColumnId),
    rulings: &mut HashMap<ColumnId, Ruling>,
) {
    let (Some(when), false, Ok(keep)) = (&relationship.when, rulings.contains_key(&parent), Rule::named("keep")) else {
        return;
    };
    if let Some(child_ruling) = rulings.get_mut(&child).filter(|ruling| ruling.is_polymorphic) {
        let mut rule = PlacedRule::new(keep, when.place);
        rule.when = Some(when.clone());
        child_ruling.rules.insert(child_ruling.rules.len() - 1, rule);
    }
}

/// Puts a parent's rule in front of those that a polymorphic column has so far.
fn take_under_condition(
    relationship: &Relationship,
    (child, parent): (ColumnId, ColumnId),
    rulings: &mut HashMap<ColumnId, Ruling>,
    selection: &Selection,
    findings: &mut Findings,
) {
    let (Some(when), Some([rule])) = (&relationship.when, rulings.get(&parent).map(|ruling| &ruling.rules[..])) else {
        return;
    };
    // A value that meets no condition may still be some parent's key, so it is masked too.
    let mut rule = rule.clone();
    let otherwise = || Ruling { rules: vec![rule.clone()], follows: Some(parent), is_polymorphic: true };
    let child_ruling = rulings.entry(child).or_insert_with(otherwise);
    if let Some(last) = child_ruling.rules.last_mut().filter(|last| child_ruling.is_polymorphic && last.rule.is_keep())
    {
        last.clone_from(&rule);
    }
    if child_ruling.is_polymorphic {
        rule.when = Some(when.clone());
        child_ruling.rules.insert(0, rule);
    } else if !child_ruling.rules.is_empty() && child_ruling.rules != [rule] {
        let message =
            format!("{} refers to {}, and has a different rule", selection.label(child), selection.label(parent));
        findings.error(when.place, message, "give the rule to the parent alone: it follows the relationship by itself");
    }
}
