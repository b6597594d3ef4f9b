//! Removes the real values of masked columns from the copy's DDL, and warns about other personal data in it.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{Column, ColumnDefault, Definition, DefinitionKind, Definitions, Load, Type};
use veilflow_udfs::ValueScreen;

use crate::Findings;
use crate::target::schema_objects::{counters, is_filled_by, sequences_of};

/// Edits the definitions and the loads. Returns the ids of the definitions that must be left out, with the reasons.
pub fn scrub(
    all: &mut Definitions,
    loads: &mut [Load],
    load_indexes: &HashMap<String, usize>,
    findings: &mut Findings,
) -> HashMap<String, String> {
    let mut left_out = unpartition(all, loads, load_indexes, findings);
    left_out.extend(drop_enum_labels(all, loads, findings));
    round_sequences(all, loads, load_indexes);
    left_out
}

/// Removes a table's partitioning if the partition bounds are values of a masked column.
fn unpartition(
    all: &mut Definitions,
    loads: &[Load],
    load_indexes: &HashMap<String, usize>,
    findings: &mut Findings,
) -> HashMap<String, String> {
    let mut reasons: HashMap<String, String> = HashMap::new();
    for definition in all.iter() {
        let root = all.root(&definition.id);
        let Some((shape, &load)) = definition.shape.as_ref().zip(load_indexes.get(root)) else { continue };
        let Some((_, clause)) = shape.tail.split_once("PARTITION BY") else { continue };
        let is_bounded = clause.contains("LIST") || clause.contains("RANGE");
        let is_in_key = |column: &&Column| {
            let name = column.defined_name();
            shape.partition_key.iter().any(|key| key == name) || clause.contains(&format!("`{name}`"))
        };
        let table = &loads[load].table;
        if let Some(column) =
            table.columns.iter().filter(|column| column.hides_value_range && is_bounded).find(is_in_key)
        {
            let reason = format!("the bounds of its partitions are real values of {}", table.name.label(&column.name));
            if reasons.insert(root.into(), reason.clone()).is_none() {
                findings.warning(
                    None,
                    format!("{} is created with no partitions, because {reason}", table.name),
                    "use `keep` on that column to keep them",
                );
            }
        }
    }
    let partitions = all.iter().filter(|definition| definition.kind == DefinitionKind::Partition);
    let left_out = partitions
        .filter_map(|partition| Some((partition.id.clone(), reasons.get(all.root(&partition.id))?.clone())))
        .collect();
    all.amend(|definition| {
        if let Some(shape) = definition.shape.as_mut().filter(|_| reasons.contains_key(&definition.id)) {
            // MySQL wraps the clause in a versioned comment.
            let start = shape.tail.find("/*!").into_iter().chain(shape.tail.find("PARTITION BY")).min().unwrap_or(0);
            shape.tail.truncate(start);
            shape.partition_key.clear();
        }
    });
    left_out
}

/// Converts an enum that is masked as text or with NULL to a text column, because its labels are real values.
fn drop_enum_labels(all: &mut Definitions, loads: &mut [Load], findings: &mut Findings) -> HashMap<String, String> {
    let mut left_out = HashMap::new();
    for load in loads {
        for column in load.table.columns.iter_mut().filter(|column| column.ty == Type::Enum && column.hides_labels) {
            let label = load.table.name.label(&column.name);
            column.ty = Type::TEXT;
            column.native = None;
            column.default = None;
            load.is_reshaped = true;
            findings.warning(
                None,
                format!("{label} is masked, so it becomes text and loses its labels"),
                "use `shuffle` to keep its type",
            );
            let is_of_column = |name: &Option<String>| name.as_deref() == Some(column.defined_name());
            let Some(id) = &load.table.definition else { continue };
            let partitions = all.of_kind(DefinitionKind::Partition).filter(|partition| all.root(&partition.id) == id);
            let partitions: HashSet<String> = partitions.map(|partition| partition.id.clone()).collect();
            all.amend(|definition| {
                if definition.id == *id || partitions.contains(&definition.id) {
                    let types = definition.needs.extract_if(.., |need| is_of_column(&need.for_column));
                    left_out.extend(types.map(|need| (need.on, format!("its labels are real values of {label}"))));
                    definition
                        .needs
                        .retain(|need| !(partitions.contains(&definition.id) && left_out.contains_key(&need.on)));
                    let members = definition.shape.iter_mut().flat_map(|shape| &mut shape.members);
                    members
                        .filter(|member| member.name == column.defined_name())
                        .for_each(|member| member.clause = None);
                }
            });
        }
    }
    left_out
}

/// Rounds the start and the position of a masked column's sequence down to a power of ten, as they are real values.
fn round_sequences(all: &mut Definitions, loads: &[Load], load_indexes: &HashMap<String, usize>) {
    let mut masked_counters = HashSet::new();
    for (counter, load) in counters(all, load_indexes) {
        if loads[load].table.columns.iter().any(|column| column.is_masked && is_filled_by(column, counter)) {
            masked_counters.extend(sequences_of(all, counter).chain([counter]).map(|definition| definition.id.clone()));
        }
    }
    all.amend(|definition| {
        if masked_counters.contains(&definition.id) {
            definition.position.iter_mut().for_each(|position| position.value = round_down(position.value));
            let tail = definition.shape.iter_mut().map(|shape| &mut shape.tail);
            for text in definition.statements.iter_mut().chain(tail) {
                ["START ", "MINVALUE ", "AUTO_INCREMENT="].into_iter().for_each(|word| round_after(text, word));
            }
        }
    });
}

fn round_down(count: i64) -> i64 {
    count.checked_ilog10().map_or(count, |digits| 10i64.pow(digits))
}

fn round_after(text: &mut String, word: &str) {
    let Some(start) = text.find(word).map(|at| at + word.len()) else { return };
    let end = start + text[start..].bytes().take_while(u8::is_ascii_digit).count();
    if let Ok(count) = text[start..end].parse() {
        text.replace_range(start..end, &round_down(count).to_string());
    }
}

/// Warns about each definition and default that contains certainly personal or secret data.
pub fn warn_about_sensitive_values(all: &Definitions, loads: &[Load], findings: &mut Findings) {
    let mut warn = |subject: &dyn std::fmt::Display, text: &str| {
        if let Some(holds) = ValueScreen::describe_sensitive_data(text) {
            let help =
                "correct it in the source, leave it out with `target.exclude`, or replace it with `target.after`";
            findings.warning(None, format!("the {subject} holds {holds}, and is copied as it is written"), help);
        }
    };
    let describe = |definition: &Definition| match definition.owner.as_ref().and_then(|id| all.find(id)) {
        Some(owner) if definition.kind == DefinitionKind::Setting => format!("comment or setting of the {owner}"),
        _ => definition.to_string(),
    };
    for definition in all.iter().filter(|definition| definition.kind != DefinitionKind::Default) {
        let shape = definition
            .shape
            .iter()
            .flat_map(|shape| shape.members.iter().flat_map(|member| &member.clause).chain([&shape.tail]));
        warn(
            &describe(definition),
            &definition.statements.iter().chain(shape).map(String::as_str).collect::<Vec<_>>().join("\n"),
        );
    }
    for (table, column) in loads.iter().flat_map(|load| load.table.columns.iter().map(|column| (&load.table, column))) {
        let portable = if let Some(ColumnDefault::Text(text)) = &column.default { Some(text) } else { None };
        if let Some(default) = column.native.as_ref().and_then(|native| native.default.as_ref()).or(portable) {
            warn(&format_args!("default of {}", table.name.label(&column.name)), default);
        }
    }
}
