//! Resolves `target.partition_by`, the columns by which a table's files are partitioned.

use veilflow_connectors::{Load, TargetCapabilities, Type};

use crate::Findings;
use crate::finding::Placed;
use crate::flow::TargetSpec;
use crate::names::Name;
use crate::selection::Selection;

/// The loads must still have the source's names. `indexes` holds the catalog index of each load's table.
pub fn assign(
    loads: &mut [Load],
    indexes: &[usize],
    spec: &TargetSpec,
    selection: &Selection,
    target: TargetCapabilities,
    findings: &mut Findings,
) {
    for Placed { value, place } in &spec.partition_by {
        if !target.has_partitions {
            return findings.error(*place, "`partition_by` is for folders of files, Delta and Hive", "remove it");
        }
        // An unqualified column name matches that column in every table that has it.
        let is_unqualified =
            !value.contains('.') || value.starts_with('"') && value.matches('"').count() == 2 && value.ends_with('"');
        let text = Placed { value: if is_unqualified { format!("*.{value}") } else { value.clone() }, place: *place };
        let Some(name) = Name::of_column(&text, findings) else { continue };
        for id in name.columns(selection, findings) {
            let Some(load) = indexes.iter().position(|&table| table == id.0).map(|load_index| &mut loads[load_index])
            else {
                continue;
            };
            let position = load.position(&selection.column(id).name);
            let can_partition = |ty: &Type| {
                ty.is_exact_number()
                    || matches!(ty, Type::Text { .. } | Type::Enum | Type::Date | Type::Boolean | Type::Uuid)
            };
            let reason = match position {
                None => "it is not copied",
                Some(position) if load.partition_by.contains(&position) => continue,
                Some(position) if !load.carried().nth(position).is_some_and(|column| can_partition(&column.ty)) => {
                    "its type has too many values"
                }
                Some(_) if load.partition_by.len() + 1 == load.columns.len() => "its files would have no column left",
                Some(position) => {
                    load.partition_by.push(position);
                    continue;
                }
            };
            let message = format!("{} cannot be a partition column, because {reason}", selection.label(id));
            findings.error(*place, message, "name a column of text, exact numbers, dates or booleans");
        }
    }
}
