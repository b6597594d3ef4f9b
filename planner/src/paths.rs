//! Merges the `mask` lines that name a path inside a column, such as `customer.address.city`, into one `json` rule for
//! that column.

use std::collections::BTreeMap;

use veilflow_connectors::{SemanticType, Type};
use veilflow_udfs::{PolicyTrait, Rule};

use crate::Findings;
use crate::finding::Placed;
use crate::flow::{MaskLine, Masking, PlacedRule, Unlisted};
use crate::names::{ColumnId, Name};
use crate::selection::Selection;

/// Returns the `mask` lines, with each column's path lines merged into one.
pub fn merge_path_lines(masking: &Masking, selection: &Selection, findings: &mut Findings) -> Vec<MaskLine> {
    let columns_of = |name: &Name| name.columns(selection, &mut Findings::default());
    let can_have_paths = |id: &ColumnId| {
        let column = selection.column(*id);
        column.ty == Type::Json
            || column.ty.is_nested()
            || matches!(column.ty, Type::Text { max_chars: None, .. })
            || column.meaning == Some(SemanticType::Markup)
    };
    let mut lines = Vec::new();
    let mut paths = BTreeMap::<ColumnId, Vec<(&MaskLine, &String)>>::new();
    for line in &masking.lines {
        let names_column = line.nested.first().is_none_or(|(name, _)| name.text != line.columns.text);
        let mut candidates = line
            .nested
            .iter()
            .map(|(name, path)| (columns_of(name).into_iter().filter(can_have_paths).collect::<Vec<_>>(), path));
        match candidates
            .find(|(columns, _)| !columns.is_empty())
            .filter(|_| !names_column || columns_of(&line.columns).is_empty())
        {
            Some((columns, path)) => columns.into_iter().for_each(|id| paths.entry(id).or_default().push((line, path))),
            None if names_column || columns_of(&line.columns).is_empty() => lines.push(line.clone()),
            None => findings.error(
                line.columns.place,
                format!("`{}` has no nested values, so a path cannot follow its name", line.columns.text),
                "name the column without a path",
            ),
        }
    }
    for (id, column_paths) in paths {
        let label = selection.label(id);
        let place = column_paths[0].0.columns.place;
        let column_line = lines
            .iter()
            .position(|line| !line.columns.is_pattern() && columns_of(&line.columns) == [id])
            .map(|at| lines.remove(at));
        let mut rule = match column_line.as_ref().map(|line| &line.rules[..]) {
            Some([only]) if only.rule.has(PolicyTrait::MasksPaths) => only.rule.to_value(),
            Some([]) | None => serde_json::json!({"policy": "json", "unlisted": masking.unlisted.name()}),
            Some(_) => {
                findings.error(
                    place,
                    format!("{label} has a rule of its own, and one for a path inside it"),
                    "remove one of them, or move the column's rule to the path `$`",
                );
                continue;
            }
        };
        for (line, path) in column_paths {
            match &line.rules[..] {
                [] => {}
                [only] => rule["paths"][path] = only.rule.to_value(),
                _ => findings.error(
                    line.columns.place,
                    "a path takes one rule, with no `when`",
                    "give the column a list of `json` rules",
                ),
            }
        }
        let rule = Rule::from_value(&rule).map_err(|refusal| findings.error(place, refusal.message, refusal.help));
        let columns = Name::of_column(&Placed { value: label, place }, findings);
        lines.extend(columns.map(|columns| MaskLine {
            columns,
            nested: Vec::new(),
            rules: rule.into_iter().map(|rule| PlacedRule::new(rule, place)).collect(),
        }));
    }
    lines
}

impl Unlisted {
    fn name(self) -> &'static str {
        ["check", "fail", "keep"][self as usize]
    }
}
