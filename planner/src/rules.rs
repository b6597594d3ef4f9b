//! Gives each column the line of `mask` that covers it.

use std::collections::BTreeMap;

use crate::Findings;
use crate::flow::MaskLine;
use crate::names::ColumnId;
use crate::selection::Selection;

#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub line: &'a MaskLine,
    /// The column that the line names, if the rule came to this one along a relationship.
    pub follows: Option<ColumnId>,
}

impl Assignment<'_> {
    /// Whether both have sound rules, and they differ.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        !self.line.rules.is_empty() && !other.line.rules.is_empty() && self.line.rules != other.line.rules
    }
}

pub type Assignments<'a> = BTreeMap<ColumnId, Assignment<'a>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Pattern,
    Inherited,
    Exact,
}

pub fn assign<'a>(lines: &'a [MaskLine], selection: &Selection, findings: &mut Findings) -> Assignments<'a> {
    let mut claims: BTreeMap<ColumnId, Vec<(Strength, Assignment)>> = BTreeMap::new();
    for line in lines {
        let (direct, inherited) = if line.columns.is_pattern() {
            (Strength::Pattern, Strength::Pattern)
        } else {
            (Strength::Exact, Strength::Inherited)
        };
        for named in line.columns.columns(selection, findings) {
            for (id, strength) in
                selection.inherited(named).into_iter().map(|id| (id, inherited)).chain([(named, direct)])
            {
                claims.entry(id).or_default().push((strength, Assignment { line, follows: None }));
            }
        }
    }
    let settle = |(id, mut claims): (ColumnId, Vec<(Strength, Assignment<'a>)>)| {
        claims.sort_by_key(|(strength, _)| std::cmp::Reverse(*strength));
        let (strongest, winner) = claims[0];
        let rival = claims.iter().find(|(strength, rival)| *strength == strongest && rival.conflicts_with(&winner));
        if let Some((_, rival)) = rival.filter(|_| !selection.is_left_out(id)) {
            let first = &winner.line.columns;
            let second = &rival.line.columns;
            let label = selection.label(id);
            let message = format!(
                "`{}` and `{}` (line {}) give {label} different rules",
                second.text, first.text, first.place.line
            );
            let help = if strongest == Strength::Exact {
                "remove one of them".into()
            } else {
                format!("add a line for {label}: an exact name wins")
            };
            findings.error(second.place, message, help);
        }
        (id, winner)
    };
    claims.into_iter().map(settle).collect()
}
