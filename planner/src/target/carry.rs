//! Picks the source's definitions that go with a target's tables, and tells of those that do not.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{
    Catalog, Column, Definition, Definitions, Kind, LeftOut, Load, Need, Table, TargetAbilities, Type, warn_of,
};

use crate::Findings;

pub fn tables_by_id(loads: &[Load]) -> HashMap<String, usize> {
    loads.iter().enumerate().filter_map(|(index, load)| Some((load.table.definition.clone()?, index))).collect()
}

/// The loads still have the source's names.
pub fn carry(
    source: &Definitions,
    loads: &mut [Load],
    excluded: &HashSet<String>,
    catalog: &Catalog,
    target: TargetAbilities,
    findings: &mut Findings,
) -> Definitions {
    let (mut all, places) = (source.clone(), tables_by_id(loads));
    let concealed = super::conceal::conceal(&mut all, loads, findings);
    note_counts(&all, loads, &places);
    let flattened = fit_to_loads(&mut all, loads, &places, target);
    let reason = |all: &Definitions, own: &Definition| {
        let lacks = |need: &Need| {
            let table = &loads[*places.get(all.root(&need.on))?].table;
            let column = table.defined_as(need.column.as_ref()?);
            let label = table.name.label(need.column.as_ref()?);
            column.is_none_or(|column| column.absent && own.kind.constrains()).then(|| format!("{label} is excluded"))
        };
        let mut needed = own.needs.iter().map(|need| &need.on).chain(&own.owner);
        match own.kind {
            Kind::Table if places.contains_key(&own.id) => None,
            _ if own.obstacle.is_some() => own.obstacle.clone(),
            _ if concealed.contains_key(&own.id) => concealed.get(&own.id).cloned(),
            Kind::Table => Some(format!("the {own} is not in the flow")),
            _ if excluded.contains(&own.id) => Some(format!("`target.exclude` names the {own}")),
            _ if let Some(view) = needed.find(|id| flattened.contains(*id)) => {
                Some(format!("the {} was a view", all.find(view)?))
            }
            _ if !target.is_database
                && own.kind > Kind::ForeignKey
                && !matches!(own.kind, Kind::Setting | Kind::Statistics) =>
            {
                Some(TABLES_ALONE.into())
            }
            _ => own.needs.iter().find_map(lacks),
        }
    };
    let mut left_out = all.leave_out(reason);
    left_out.extend(leave_out_unwanted(&mut all, catalog, loads, target));
    check_tables(&mut all, loads, &places, &left_out, target, findings);
    for (own, _) in left_out.iter().filter(|(own, _)| excluded.contains(&own.id)) {
        places
            .get(own.owner.as_ref().unwrap_or(&own.id))
            .into_iter()
            .for_each(|&load| forget_key(&mut loads[load], &own.name));
    }
    // Of some, the flow itself or the table's own warnings have told.
    left_out.retain(|(own, reason)| {
        let goes_with_column = matches!(own.kind, Kind::Default | Kind::Identity) && reason.ends_with(" is excluded");
        let is_told = matches!(own.kind, Kind::Table | Kind::PrimaryKey | Kind::ForeignKey) && own.obstacle.is_none();
        !(is_told
            || goes_with_column
            || own.is_auxiliary
            || concealed.contains_key(&own.id)
            || excluded.contains(&own.id)
            || own.owner.iter().any(|id| flattened.contains(id)))
    });
    warn_of(&left_out).into_iter().for_each(|warning| findings.add(None, warning));
    all
}

/// Takes from each table's definition what its load lacks. Returns the ids of the views that become tables.
fn fit_to_loads(
    all: &mut Definitions,
    loads: &[Load],
    places: &HashMap<String, usize>,
    target: TargetAbilities,
) -> HashSet<String> {
    let tables = all.iter().filter(|own| own.kind == Kind::Table).map(|own| own.id.clone());
    let (others, mut flattened): (HashSet<String>, _) =
        (tables.filter(|id| !places.contains_key(id)).collect(), HashSet::new());
    all.amend(|own| {
        let Some(load) = places.get(own.owner.as_ref().unwrap_or(&own.id)).map(|&load| &loads[load]) else { return };
        own.needs.retain(|need| need.for_column.iter().all(|name| load.table.defined_as(name).is_some()));
        if let Some(shape) = &mut own.shape {
            shape.members.retain(|member| load.table.defined_as(&member.name).is_some());
            // A table can do without one that it inherits from.
            own.needs.retain(|need| need.for_column.is_some() || !others.contains(&need.on));
            if shape.is_verbatim && load.is_reshaped && !target.is_database {
                own.statements.clear();
            }
        } else if own.owner.is_none() {
            own.needs.retain(|need| need.for_column.is_some());
            (own.kind, own.statements, own.obstacle) = (Kind::Table, Vec::new(), None);
            flattened.insert(own.id.clone());
        }
    });
    flattened
}

const TABLES_ALONE: &str = "files hold tables alone";

/// What stands by itself goes along, unless the flow passes over all the tables of its schema.
fn leave_out_unwanted(
    all: &mut Definitions,
    catalog: &Catalog,
    loads: &[Load],
    target: TargetAbilities,
) -> Vec<LeftOut> {
    let mut passed_over: HashSet<&str> =
        catalog.tables.iter().filter(|own| !own.is_view).map(|own| schema_of(own, catalog)).collect();
    loads.iter().for_each(|load| _ = passed_over.remove(schema_of(&load.table, catalog)));
    let reason = |own: &Definition| {
        let schema = if own.kind == Kind::Schema { Some(own.name.as_str()) } else { own.schema.as_deref() };
        match schema.filter(|schema| passed_over.contains(schema)) {
            _ if own.kind == Kind::Table => None,
            _ if !target.is_database || own.is_auxiliary => Some(TABLES_ALONE.to_owned()),
            schema => schema.map(|schema| format!("no table of the schema {schema} is in the flow")),
        }
    };
    let others = all.keep(|all, own| all.find(all.root(&own.id)).and_then(reason).is_none());
    let told = others.into_iter().filter(|own| own.owner.is_none() && own.kind != Kind::Schema);
    told.filter_map(|own| reason(&own).map(|reason| (own, reason))).collect()
}

fn schema_of<'a>(table: &'a Table, catalog: &'a Catalog) -> &'a str {
    table.name.schema.as_deref().or(catalog.default_schema.as_deref()).unwrap_or("public")
}

fn forget_key(load: &mut Load, name: &str) {
    let (table, is_named) = (&mut load.table, |own: &Option<String>| own.as_deref() == Some(name));
    table.primary_key.take_if(|key| is_named(&key.name));
    table.unique_keys.retain(|key| !is_named(&key.name));
    table.foreign_keys.retain(|key| !is_named(&key.name));
}

/// Tells each column that counts up where the source's sequence is.
fn note_counts(all: &Definitions, loads: &mut [Load], places: &HashMap<String, usize>) {
    for own in all.iter().filter(|own| matches!(own.kind, Kind::Table | Kind::Default | Kind::Identity)) {
        let position = own.position.or_else(|| {
            own.needs.iter().filter_map(|need| all.find(&need.on)).find(|own| own.kind == Kind::Sequence)?.position
        });
        let Some((position, &load)) = position.zip(places.get(own.owner.as_ref().unwrap_or(&own.id))) else { continue };
        let is_meant = |column: &Column| {
            own.kind == Kind::Table
                || own.needs.iter().any(|need| need.column.as_deref() == Some(column.defined_name()))
        };
        for column in loads[load].table.columns.iter_mut().filter(|column| column.counts_up && is_meant(column)) {
            column.last_count = Some(position.last());
        }
    }
}

/// A table cannot be left out for what it needs. A column can do without the row type of another table.
fn check_tables(
    all: &mut Definitions,
    loads: &mut [Load],
    places: &HashMap<String, usize>,
    left_out: &[LeftOut],
    target: TargetAbilities,
    findings: &mut Findings,
) {
    let mut met = HashSet::new();
    for (own, need) in all.unmet_needs() {
        let table = &mut loads[places[&own.id]].table;
        let column = table.columns.iter_mut().find(|column| Some(column.defined_name()) == need.for_column.as_deref());
        let reason =
            left_out.iter().find(|(own, _)| own.id == need.on).map_or("that is left out", |(_, reason)| reason);
        match column.filter(|own| {
            own.native.iter().all(|native| !native.travels_verbatim) && own.generated_from.is_none()
                || target.system != own.native.as_ref().map_or("", |own| &own.system)
        }) {
            Some(column) => {
                let message = format!("{} cannot keep its type, because {reason}", table.name.label(&column.name));
                if column.native.take().is_some_and(|native| native.system == target.system) {
                    findings.warning(None, message, "its values arrive as JSON or as text");
                }
            }
            None if own.system == target.system => findings.error(
                None,
                format!("the {own} cannot be created without the {}, and {reason}", need.on),
                "exclude the column that needs it, with `exclude_columns_on_create: true`",
            ),
            None => {}
        }
        met.insert(need.on.clone());
    }
    all.amend(|own| own.needs.retain(|need| !met.contains(&need.on)));
    for own in all.iter().filter(|own| own.system == target.system) {
        let Some((shape, &load)) = own.shape.as_ref().zip(places.get(all.root(&own.id))) else { continue };
        let table = &loads[load].table;
        for name in shape.partition_key.iter().filter(|name| table.defined_as(name).is_none_or(|column| column.absent))
        {
            let message = format!("{} is excluded, but the {own} is partitioned by it", table.name.label(name));
            findings.error(None, message, "copy the column, or mask it");
        }
    }
}

/// Warns of each constraint that masked values may break, and of a sequence that they may leave little room.
pub fn warn_of_masks(
    all: &Definitions,
    loads: &[Load],
    is_carried: impl Fn(&Definition) -> bool,
    target: TargetAbilities,
    findings: &mut Findings,
) {
    let places = tables_by_id(loads);
    let mut warn = |id: &str, column: Option<&String>, what: String| {
        let Some(table) = places.get(all.root(id)).map(|&load| &loads[load].table) else { return };
        if let Some(column) = column.and_then(|name| table.defined_as(name)).filter(|own| own.is_masked) {
            let message = format!("masking {} may break the {what}", table.name.label(&column.name));
            findings.warning(
                None,
                message,
                "the run then fails and changes nothing; `target.exclude` can leave a constraint out",
            );
        }
    };
    let checked: HashSet<&String> =
        all.iter().filter(|own| own.kind == Kind::Check).flat_map(|own| &own.owner).collect();
    for own in all.iter().filter(|own| is_carried(own) && (own.system == target.system || own.kind == Kind::Check)) {
        for need in &own.needs {
            match all.find(&need.on) {
                _ if matches!(own.kind, Kind::Check | Kind::ExclusionConstraint) => {
                    warn(&need.on, need.column.as_ref(), own.to_string())
                }
                Some(domain) if domain.kind == Kind::Domain && checked.contains(&domain.id) => {
                    warn(&own.id, need.for_column.as_ref(), format!("checks of the {domain}"));
                }
                _ => {}
            }
        }
        for column in own.shape.iter().flat_map(|shape| &shape.partition_key) {
            warn(&own.id, Some(column), format!("partition bounds of the {own}"));
        }
    }
    for table in loads.iter().map(|load| &load.table) {
        for column in table.columns.iter().filter(|own| own.is_masked) {
            let (Type::Integer { bits, .. }, Some(last)) = (&column.ty, column.last_count) else { continue };
            // A number masks to one of as many digits.
            if column.may_collide || 10u128.pow(last.max(1).ilog10() + 1) >= 1 << (bits - 1) {
                let message = format!(
                    "masked values of {} may come near the most that its type holds",
                    table.name.label(&column.name)
                );
                findings.warning(None, message, "its sequence then has little room; use `keep`, or a wider type");
            }
        }
    }
}
