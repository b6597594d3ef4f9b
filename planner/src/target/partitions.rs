//! `target.partition_by`: the columns by whose values a table's files are divided.

use veilflow_connectors::{Load, TargetAbilities, Type};

use crate::Findings;
use crate::finding::Placed;
use crate::flow::TargetLine;
use crate::names::Name;
use crate::selection::Selection;

/// The loads still have the source's names. `indexes` has the place of each one's table in the catalog.
pub fn assign(
    loads: &mut [Load],
    indexes: &[usize],
    line: &TargetLine,
    selection: &Selection,
    target: TargetAbilities,
    findings: &mut Findings,
) {
    for Placed { value, place } in &line.partition_by {
        if !target.has_partitions {
            return findings.error(*place, "`partition_by` is for folders of files, Delta and Hive", "remove it");
        }
        // A column's name alone stands for it in every table that has it.
        let is_bare =
            !value.contains('.') || value.starts_with('"') && value.matches('"').count() == 2 && value.ends_with('"');
        let text = Placed { value: if is_bare { format!("*.{value}") } else { value.clone() }, place: *place };
        let Some(name) = Name::of_column(&text, findings) else { continue };
        for id in name.columns(selection, findings) {
            let Some(load) = indexes.iter().position(|&table| table == id.0).map(|load_index| &mut loads[load_index])
            else {
                continue;
            };
            let position = load.position(&selection.column(id).name);
            let can_name = |ty: &Type| {
                ty.is_exact_number()
                    || matches!(ty, Type::Text { .. } | Type::Enum | Type::Date | Type::Boolean | Type::Uuid)
            };
            let why = match position {
                None => "it is not copied",
                Some(position) if load.partition_by.contains(&position) => continue,
                Some(position) if !load.carried().nth(position).is_some_and(|column| can_name(&column.ty)) => {
                    "its type has too many values"
                }
                Some(_) if load.partition_by.len() + 1 == load.columns.len() => "its files would have no column left",
                Some(position) => {
                    load.partition_by.push(position);
                    continue;
                }
            };
            let message = format!("{} cannot name partitions, because {why}", selection.label(id));
            findings.error(*place, message, "name a column of text, exact numbers, dates or flags");
        }
    }
}
