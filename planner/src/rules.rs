//! Assigns each column the line of `mask` that covers it.

use std::collections::BTreeMap;

use crate::Findings;
use crate::flow::MaskLine;
use crate::names::ColumnId;
use crate::selection::Selection;

#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub line: &'a MaskLine,
    /// The column that the line names, if the rule was propagated from there along a relationship.
    pub follows: Option<ColumnId>,
}

impl Assignment<'_> {
    /// Whether both assignments have valid rules, and those rules differ.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        !self.line.rules.is_empty() && !other.line.rules.is_empty() && self.line.rules != other.line.rules
    }
}

pub type Assignments<'a> = BTreeMap<ColumnId, Assignment<'a>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Pattern,
    Inherited,
    Exact,
}

pub fn assign<'a>(lines: &'a [MaskLine], selection: &Selection, findings: &mut Findings) -> Assignments<'a> {
    let mut candidates: BTreeMap<ColumnId, Vec<(Precedence, Assignment)>> = BTreeMap::new();
    for line in lines {
        let (direct, inherited) = if line.columns.is_pattern() {
            (Precedence::Pattern, Precedence::Pattern)
        } else {
            (Precedence::Exact, Precedence::Inherited)
        };
        for named in line.columns.columns(selection, findings) {
            for (id, precedence) in
                selection.inherited(named).into_iter().map(|id| (id, inherited)).chain([(named, direct)])
            {
                candidates.entry(id).or_default().push((precedence, Assignment { line, follows: None }));
            }
        }
    }
    let pick_winner = |(id, mut candidates): (ColumnId, Vec<(Precedence, Assignment<'a>)>)| {
        let has_own_mask = candidates.iter().any(|(_, assignment)| assignment.line.columns.place.file.is_none());
        // The flow's own line overrides an included one, and an included `keep` never overrides the flow's pattern.
        let rank = |(precedence, Assignment { line, .. }): &(Precedence, Assignment)| {
            let is_included = line.columns.place.file.is_some();
            let keeps = line.rules.iter().all(|placed| placed.rule.is_keep());
            (has_own_mask && is_included && keeps, std::cmp::Reverse(*precedence), is_included)
        };
        candidates.sort_by_key(rank);
        let (highest, winner) = candidates[0];
        let conflict =
            candidates.iter().find(|other| rank(other) == rank(&candidates[0]) && other.1.conflicts_with(&winner));
        if let Some((_, conflict)) = conflict.filter(|_| !selection.is_left_out(id)) {
            let first = &winner.line.columns;
            let second = &conflict.line.columns;
            let label = selection.label(id);
            let message = format!(
                "`{}` and `{}` (line {}{}) give {label} different rules",
                second.text,
                first.text,
                first.place.line,
                first.place.file.map(|file| format!(" of {file}")).unwrap_or_default()
            );
            let help = if highest == Precedence::Exact {
                "remove one of them".into()
            } else {
                format!("add a line for {label}: an exact name wins")
            };
            findings.error(second.place, message, help);
        }
        (id, winner)
    };
    candidates.into_iter().map(pick_winner).collect()
}
