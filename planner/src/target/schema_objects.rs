//! Selects the source's definitions to create in a target, and warns about those that are left out.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{
    Catalog, Column, Definition, DefinitionKind, Definitions, Dependency, LeftOut, Load, Table, TargetCapabilities,
    Type, left_out_warnings,
};

use crate::Findings;

pub fn tables_by_id(loads: &[Load]) -> HashMap<String, usize> {
    loads.iter().enumerate().filter_map(|(index, load)| Some((load.table.definition.clone()?, index))).collect()
}

/// The index of the load whose table the definition creates or belongs to.
fn load_of(definition: &Definition, load_indexes: &HashMap<String, usize>) -> Option<usize> {
    load_indexes.get(definition.owner.as_ref().unwrap_or(&definition.id)).copied()
}

/// The definitions that can make a column of a load count up, each with the index of that load.
pub fn counters<'a>(all: &'a Definitions, load_indexes: &HashMap<String, usize>) -> Vec<(&'a Definition, usize)> {
    let counters = all.iter().filter(|definition| {
        matches!(definition.kind, DefinitionKind::Table | DefinitionKind::Default | DefinitionKind::Identity)
    });
    counters.filter_map(|counter| Some((counter, load_of(counter, load_indexes)?))).collect()
}

/// Whether `counter`, which is one of the [`counters`] of the column's table, gives the column its values.
pub fn is_filled_by(column: &Column, counter: &Definition) -> bool {
    let is_of_column = |need: &Dependency| need.column.as_deref() == Some(column.defined_name());
    column.counts_up && (counter.kind == DefinitionKind::Table || counter.needs.iter().any(is_of_column))
}

pub fn sequences_of<'a>(all: &'a Definitions, counter: &Definition) -> impl Iterator<Item = &'a Definition> {
    counter.needs.iter().filter_map(|need| all.find(&need.on)).filter(|needed| needed.kind == DefinitionKind::Sequence)
}

/// Returns the definitions to create. The loads must still have the source's names.
pub fn select_definitions(
    source: &Definitions,
    loads: &mut [Load],
    excluded: &HashSet<String>,
    replica: Option<&crate::Replica>,
    catalog: &Catalog,
    target: TargetCapabilities,
    findings: &mut Findings,
) -> Definitions {
    let mut all = source.clone();
    let load_indexes = tables_by_id(loads);
    let scrubbed = super::scrub::scrub(&mut all, loads, &load_indexes, findings);
    record_sequence_positions(&all, loads, &load_indexes);
    let flattened = fit_to_loads(&mut all, loads, &load_indexes, target);
    let excluded_column = |all: &Definitions, loads: &[Load], definition: &Definition, need: &Dependency| {
        let table = &loads[*load_indexes.get(all.root(&need.on))?].table;
        let column = table.defined_as(need.column.as_ref()?);
        let label = table.name.label(need.column.as_ref()?);
        column.is_none_or(|column| column.absent && definition.needs_values()).then(|| format!("{label} is excluded"))
    };
    let reason = |all: &Definitions, definition: &Definition| {
        let mut needed = definition.needs.iter().map(|need| &need.on).chain(&definition.owner);
        match definition.kind {
            DefinitionKind::Table if load_indexes.contains_key(&definition.id) => None,
            _ if definition.obstacle.is_some() => definition.obstacle.clone(),
            _ if scrubbed.contains_key(&definition.id) => scrubbed.get(&definition.id).cloned(),
            DefinitionKind::Table if replica.is_some() => Some(format!("the {definition} is not being replicated")),
            DefinitionKind::Table => Some(format!("the {definition} is not in the flow")),
            _ if excluded.contains(&definition.id) => Some(format!("`target.exclude` names the {definition}")),
            _ if let Some(view) = needed.find(|id| flattened.contains(*id)) => {
                Some(format!("the {} was a view", all.find(view)?))
            }
            _ if holds_only_tables(target)
                && definition.kind > DefinitionKind::ForeignKey
                && !matches!(definition.kind, DefinitionKind::Setting | DefinitionKind::Statistics) =>
            {
                Some(ONLY_TABLES.into())
            }
            DefinitionKind::Trigger | DefinitionKind::Rule if replica.is_some_and(|replica| replica.fires_triggers) => {
                Some("the target's role cannot keep it from firing for the replicator's changes".into())
            }
            _ => definition.needs.iter().find_map(|need| excluded_column(all, loads, definition, need)),
        }
    };
    let mut left_out = all.leave_out(reason);
    left_out.extend(leave_out_standalone(&mut all, catalog, loads, target));
    handle_missing_dependencies(&mut all, loads, &load_indexes, &left_out, target, findings);
    for (definition, _) in left_out.iter().filter(|(definition, _)| excluded.contains(&definition.id)) {
        if let Some(load) = load_of(definition, &load_indexes) {
            remove_key(&mut loads[load].table, &definition.name);
        }
    }
    // No warning is needed for an object that the flow excludes explicitly, or that another warning already covers.
    left_out.retain(|(definition, _)| {
        let goes_with_column = matches!(definition.kind, DefinitionKind::Default | DefinitionKind::Identity)
            && definition.needs.iter().any(|need| excluded_column(&all, loads, definition, need).is_some());
        let is_reported =
            matches!(definition.kind, DefinitionKind::Table | DefinitionKind::PrimaryKey | DefinitionKind::ForeignKey)
                && definition.obstacle.is_none();
        !(is_reported
            || goes_with_column
            || definition.is_auxiliary
            || scrubbed.contains_key(&definition.id)
            || excluded.contains(&definition.id)
            || definition.owner.iter().any(|id| flattened.contains(id)))
    });
    findings.add_all(None, left_out_warnings(&left_out));
    all
}

/// Removes the columns that a load lacks from its table's definition. Returns the ids of the views that become tables.
fn fit_to_loads(
    all: &mut Definitions,
    loads: &[Load],
    load_indexes: &HashMap<String, usize>,
    target: TargetCapabilities,
) -> HashSet<String> {
    let tables = all
        .iter()
        .filter(|definition| definition.kind == DefinitionKind::Table)
        .map(|definition| definition.id.clone());
    let others: HashSet<String> = tables.filter(|id| !load_indexes.contains_key(id)).collect();
    let mut flattened = HashSet::new();
    all.amend(|definition| {
        let Some(load) = load_of(definition, load_indexes).map(|load| &loads[load]) else { return };
        definition.needs.retain(|need| need.for_column.iter().all(|name| load.table.defined_as(name).is_some()));
        if let Some(shape) = &mut definition.shape {
            shape.members.retain(|member| load.table.defined_as(&member.name).is_some());
            // A table can be created without a parent table that it inherits from.
            definition.needs.retain(|need| need.for_column.is_some() || !others.contains(&need.on));
            if shape.is_verbatim && load.is_reshaped && !target.is_database {
                definition.statements.clear();
            }
        } else if definition.owner.is_none() {
            definition.needs.retain(|need| need.for_column.is_some());
            (definition.kind, definition.statements, definition.obstacle) = (DefinitionKind::Table, Vec::new(), None);
            flattened.insert(definition.id.clone());
        }
    });
    flattened
}

const ONLY_TABLES: &str = "the target holds tables alone";

fn holds_only_tables(target: TargetCapabilities) -> bool {
    !(target.is_database || target.stores_definitions)
}

/// Leaves out standalone objects if the target holds only tables, or if the flow skips all tables of their schema.
/// Objects that a copied table needs are kept.
fn leave_out_standalone(
    all: &mut Definitions,
    catalog: &Catalog,
    loads: &[Load],
    target: TargetCapabilities,
) -> Vec<LeftOut> {
    let mut skipped_schemas: HashSet<&str> =
        catalog.tables.iter().filter(|table| !table.is_view).map(|table| schema_of(table, catalog)).collect();
    loads.iter().for_each(|load| _ = skipped_schemas.remove(schema_of(&load.table, catalog)));
    let reason = |definition: &Definition| {
        let schema = if definition.kind == DefinitionKind::Schema {
            Some(definition.name.as_str())
        } else {
            definition.schema.as_deref()
        };
        match schema.filter(|schema| skipped_schemas.contains(schema)) {
            _ if definition.kind == DefinitionKind::Table => None,
            _ if holds_only_tables(target) || definition.is_auxiliary => Some(ONLY_TABLES.to_owned()),
            schema => schema.map(|schema| format!("no table of the schema {schema} is in the flow")),
        }
    };
    let others = all.keep(|all, definition| all.find(all.root(&definition.id)).and_then(reason).is_none());
    let reported =
        others.into_iter().filter(|definition| definition.owner.is_none() && definition.kind != DefinitionKind::Schema);
    reported.filter_map(|definition| reason(&definition).map(|reason| (definition, reason))).collect()
}

fn schema_of<'a>(table: &'a Table, catalog: &'a Catalog) -> &'a str {
    table.name.schema.as_deref().or(catalog.default_schema.as_deref()).unwrap_or("public")
}

fn remove_key(table: &mut Table, name: &str) {
    let is_named = |key_name: &Option<String>| key_name.as_deref() == Some(name);
    table.primary_key.take_if(|key| is_named(&key.name));
    table.unique_keys.retain(|key| !is_named(&key.name));
    table.foreign_keys.retain(|key| !is_named(&key.name));
}

/// Records the position of the source's sequence in each auto-increment column.
fn record_sequence_positions(all: &Definitions, loads: &mut [Load], load_indexes: &HashMap<String, usize>) {
    for (counter, load) in counters(all, load_indexes) {
        let Some(position) = counter.position.or_else(|| sequences_of(all, counter).next()?.position) else { continue };
        for column in loads[load].table.columns.iter_mut().filter(|column| is_filled_by(column, counter)) {
            column.last_sequence_value = Some(position.last());
        }
    }
}

/// Handles tables with a missing dependency, because a table cannot be left out. A column whose type is missing, such
/// as another table's row type, loses its native type if possible. Otherwise the dependency is an error.
fn handle_missing_dependencies(
    all: &mut Definitions,
    loads: &mut [Load],
    load_indexes: &HashMap<String, usize>,
    left_out: &[LeftOut],
    target: TargetCapabilities,
    findings: &mut Findings,
) {
    let mut handled = HashSet::new();
    for (definition, need) in all.missing_dependencies() {
        let table = &mut loads[load_indexes[&definition.id]].table;
        let column = table.columns.iter_mut().find(|column| Some(column.defined_name()) == need.for_column.as_deref());
        let reason =
            left_out.iter().find(|(omitted, _)| omitted.id == need.on).map_or("that is left out", |(_, reason)| reason);
        match column.filter(|column| {
            column.native.iter().all(|native| !native.supports_verbatim) && column.generated_from.is_none()
                || target.system != column.native.as_ref().map_or("", |native| &native.system)
        }) {
            Some(column) => {
                let message = format!("{} cannot keep its type, because {reason}", table.name.label(&column.name));
                if column.native.take().is_some_and(|native| native.system == target.system) {
                    findings.warning(None, message, "its values arrive as JSON or as text");
                }
            }
            None if definition.system == target.system => findings.error(
                None,
                format!("the {definition} cannot be created without the {}, and {reason}", need.on),
                "exclude the column that needs it, with `exclude_columns_on_create: true`",
            ),
            None => {}
        }
        handled.insert(need.on.clone());
    }
    all.amend(|definition| definition.needs.retain(|need| !handled.contains(&need.on)));
    for definition in all.iter().filter(|definition| definition.system == target.system) {
        let Some((shape, &load)) = definition.shape.as_ref().zip(load_indexes.get(all.root(&definition.id))) else {
            continue;
        };
        let table = &loads[load].table;
        for name in shape.partition_key.iter().filter(|name| table.defined_as(name).is_none_or(|column| column.absent))
        {
            let message = format!("{} is excluded, but the {definition} is partitioned by it", table.name.label(name));
            findings.error(None, message, "copy the column, or mask it");
        }
    }
}

/// Warns about constraints that masked values may violate, and sequences that they may bring close to overflow.
pub fn warn_about_masked_columns(
    all: &Definitions,
    loads: &[Load],
    is_carried: impl Fn(&Definition) -> bool,
    target: TargetCapabilities,
    findings: &mut Findings,
) {
    let load_indexes = tables_by_id(loads);
    let mut warn = |id: &str, column: Option<&String>, what: String| {
        let Some(table) = load_indexes.get(all.root(id)).map(|&load| &loads[load].table) else { return };
        if let Some(column) = column.and_then(|name| table.defined_as(name)).filter(|column| column.is_masked) {
            let message = format!("masking {} may break the {what}", table.name.label(&column.name));
            findings.warning(
                None,
                message,
                "the run then fails and changes nothing; `target.exclude` can leave a constraint out",
            );
        }
    };
    let checked: HashSet<&String> = all
        .iter()
        .filter(|definition| definition.kind == DefinitionKind::Check)
        .flat_map(|check| &check.owner)
        .collect();
    for definition in all.iter().filter(|definition| {
        is_carried(definition) && (definition.system == target.system || definition.kind == DefinitionKind::Check)
    }) {
        for need in &definition.needs {
            match all.find(&need.on) {
                _ if matches!(definition.kind, DefinitionKind::Check | DefinitionKind::ExclusionConstraint) => {
                    warn(&need.on, need.column.as_ref(), definition.to_string())
                }
                Some(domain) if domain.kind == DefinitionKind::Domain && checked.contains(&domain.id) => {
                    warn(&definition.id, need.for_column.as_ref(), format!("checks of the {domain}"));
                }
                _ => {}
            }
        }
        for column in definition.shape.iter().flat_map(|shape| &shape.partition_key) {
            warn(&definition.id, Some(column), format!("partition bounds of the {definition}"));
        }
    }
    for table in loads.iter().map(|load| &load.table) {
        for column in table.columns.iter().filter(|column| column.is_masked) {
            let (Type::Integer { bits, .. }, Some(last)) = (&column.ty, column.last_sequence_value) else { continue };
            // A masked number has as many digits as the original.
            if column.may_collide || 10u128.pow(last.max(1).ilog10() + 1) >= 1 << (bits - 1) {
                let message = format!(
                    "masked values of {} may come close to the maximum of its type",
                    table.name.label(&column.name)
                );
                findings.warning(None, message, "its sequence could then overflow; use `keep`, or a wider type");
            }
        }
    }
}
