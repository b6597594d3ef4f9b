//! Renames tables and columns as the flow specifies, and adjusts the names that the target cannot store.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{Column, Load, Table, TableName, TargetCapabilities};

use crate::Findings;
use crate::flow::TargetSpec;
use crate::selection::Selection;

/// Names that must differ from one another.
pub struct Namespace {
    target: TargetCapabilities,
    /// Maps each name, folded as the target compares it, to its original spelling.
    taken: HashMap<String, String>,
}

impl Namespace {
    pub fn new(target: TargetCapabilities) -> Self {
        Self { target, taken: HashMap::new() }
    }

    /// Returns the name unchanged if the target can store it, or else a prefix of the name followed by a hash.
    pub fn fit(&mut self, name: &str) -> String {
        let folded = if self.target.names_ignore_case { name.to_ascii_lowercase() } else { name.into() };
        let is_free = self.taken.entry(folded).or_insert_with(|| name.into()) == name;
        if is_free && !name.is_empty() && name.len() <= self.target.max_name_bytes {
            return name.into();
        }
        let start = &name[..name.floor_char_boundary(self.target.max_name_bytes - 9)];
        format!("{start}_{}", &blake3::hash(name.as_bytes()).to_hex()[..8])
    }

    fn fit_and_warn(&mut self, name: &str, label: impl std::fmt::Display, findings: &mut Findings) -> String {
        let fitted = self.fit(name);
        if fitted != name {
            let message = format!("the target cannot hold the name of {label}, which becomes {fitted}");
            findings.warning(None, message, "choose another in `target.map` or `target.column_map`");
        }
        fitted
    }
}

struct NewNames {
    table: TableName,
    columns: HashMap<String, String>,
}

impl NewNames {
    fn apply<'a>(&self, names: impl IntoIterator<Item = &'a mut String>) {
        for name in names {
            self.columns.get(name).into_iter().for_each(|new| name.clone_from(new));
        }
    }
}

/// `indexes` holds the catalog index of each load's table.
pub fn rename(
    loads: &mut [Load],
    indexes: &[usize],
    spec: &TargetSpec,
    selection: &Selection,
    target: TargetCapabilities,
    keeps_former_names: bool,
    findings: &mut Findings,
) {
    let place = spec.endpoint.place;
    let mut tables = HashMap::new();
    let mut columns = HashMap::new();
    for (from, to) in &spec.map {
        tables.extend(from.tables(selection, findings).into_iter().map(|table| (table, to)));
    }
    for (from, to) in &spec.column_map {
        let named = from.columns(selection, findings).into_iter();
        let covered = named.flat_map(|id| selection.with_inherited(id));
        columns.extend(covered.map(|id| ((id.0, selection.column(id).name.as_str()), to)));
    }
    let mut schemas = Namespace::new(target);
    let mut namespaces = HashMap::new();
    let mut owners = HashMap::new();
    let mut renames = HashMap::new();
    for (Load { table, .. }, &index) in loads.iter().zip(indexes) {
        let requested = tables.get(&index).copied().or(table.former_name.as_ref().filter(|_| keeps_former_names));
        let schema = requested
            .and_then(|requested_name| requested_name.schema.as_ref())
            .or(spec.options.schema.as_ref())
            .or(table.name.schema.as_ref());
        let schema = schema.filter(|schema| ![target.default_schema, "public"].contains(&schema.as_str()));
        let schema = schema.map(|schema| schemas.fit_and_warn(schema, format_args!("the schema {schema}"), findings));
        let namespace = namespaces.entry(schema.clone()).or_insert_with(|| Namespace::new(target));
        let name = TableName {
            schema,
            name: namespace.fit_and_warn(&requested.unwrap_or(&table.name).name, &table.name, findings),
        };
        if let Some(other) = owners.insert(name.clone(), table.name.clone()) {
            let message = format!("{other} and {} would both be {name} in the target", table.name);
            findings.error(place, message, "give one another name in `target.map`");
        }
        let mut namespace = Namespace::new(target);
        let mut seen = HashSet::new();
        let mut renamed_columns = HashMap::new();
        for Column { name: old, former_name, .. } in &table.columns {
            let former = former_name.as_ref().filter(|_| keeps_former_names);
            let requested = columns.get(&(index, old.as_str())).copied().or(former).unwrap_or(old);
            let new_name = namespace.fit_and_warn(requested, table.name.label(old), findings);
            if !seen.insert(new_name.clone()) {
                findings.error(
                    place,
                    format!("two columns would be {} in the target", name.label(&new_name)),
                    "check `target.column_map`",
                );
            }
            renamed_columns.extend((new_name != *old).then(|| (old.clone(), new_name)));
        }
        renames.insert(table.name.clone(), NewNames { table: name, columns: renamed_columns });
    }
    loads.iter_mut().for_each(|load| apply(&mut load.table, &renames));
}

fn apply(table: &mut Table, renames: &HashMap<TableName, NewNames>) {
    let new_names = &renames[&table.name];
    table.name = new_names.table.clone();
    for column in &mut table.columns {
        let defined = column.defined_name().to_owned();
        new_names.apply([&mut column.name].into_iter().chain(column.generated_from.iter_mut().flatten()));
        column.renamed_from = (defined != column.name).then_some(defined);
    }
    new_names.apply(table.primary_key.iter_mut().chain(&mut table.unique_keys).flat_map(|key| &mut key.columns));
    for key in &mut table.foreign_keys {
        let parent = &renames[&key.parent];
        new_names.apply(&mut key.columns);
        parent.apply(&mut key.parent_columns);
        key.parent = parent.table.clone();
    }
    table.inherits.iter_mut().for_each(|parent| *parent = renames[parent].table.clone());
}
