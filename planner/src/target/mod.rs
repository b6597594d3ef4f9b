//! Plans the work for each target: its tables and columns, their names, and the schema objects to create.

mod exclusions;
mod load;
mod partitions;
mod portable;
mod rename;
mod replica;
mod schema_objects;
mod scrub;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use exclusions::Exclusions;
use load::{LoadBuilder, Parent};
use veilflow_connectors::{
    Definitions, Load, LoadOptions, Precondition, ReplicaKey, SchemaChange, Target, TargetCapabilities, TargetWork,
};

use crate::flow::TargetSpec;
use crate::prepare::PreparedTable;
use crate::selection::Selection;
use crate::{Findings, Goal, Treatment};

#[derive(Clone)]
pub struct TargetPlan {
    pub target: Arc<dyn Target>,
    /// The target's location, without secrets.
    pub label: String,
    pub work: Arc<TargetWork>,
    /// One entry for each table of the plan, which is `None` if this target does not receive the table.
    pub routes: Vec<Option<Route>>,
    pub preconditions: Arc<[Precondition]>,
    pub schema_changes: Vec<SchemaChange>,
    /// The foreign keys of a replica, which its loads lack.
    pub replica_keys: Vec<ReplicaKey>,
}

#[derive(Clone)]
pub struct Route {
    pub load: usize,
    /// The index in the source's table of each column that the load receives.
    pub columns: Vec<usize>,
}

impl TargetPlan {
    pub fn load(&self, table: usize) -> Option<&Load> {
        Some(&self.work.loads[self.routes[table].as_ref()?.load])
    }

    /// A table's name or path in the target.
    pub fn destination(&self, table: usize) -> Option<String> {
        Some(self.target.table_location(&self.load(table)?.table.name))
    }

    /// A column's name in the target, or `None` if the column is not sent there.
    pub fn column_name(&self, table: usize, column: usize) -> Option<&str> {
        let position =
            self.routes[table].as_ref()?.columns.iter().position(|&routed_column| routed_column == column)?;
        Some(&self.load(table)?.carried().nth(position)?.name)
    }
}

pub(crate) struct TargetPlanner<'a> {
    pub selection: &'a Selection,
    pub prepared_tables: &'a BTreeMap<usize, PreparedTable>,
    pub definitions: &'a Definitions,
    /// A template with the fields that are the same for every target.
    pub work: TargetWork,
    pub replica: Option<&'a crate::Replica>,
    pub goal: &'a Goal,
    pub masks: bool,
}

impl TargetPlanner<'_> {
    pub fn plan(&self, spec: &TargetSpec, target: Arc<dyn Target>, findings: &mut Findings) -> TargetPlan {
        let capabilities = target.capabilities();
        let mut exclusions = Exclusions::new(&spec.exclude, self.selection, self.definitions, findings);
        if let Some(loaded) = &self.goal.tables_to_load {
            let is_absent = |name| !loaded.contains(name) && !self.goal.kept_tables.contains(name);
            let absent = self.prepared_tables.iter().filter(|(_, prepared)| is_absent(&prepared.table.name));
            exclusions.tables.extend(absent.map(|(index, _)| *index));
        }
        let included = self.prepared_tables.iter().filter(|(index, _)| !exclusions.tables.contains(index));
        let treatments: BTreeMap<usize, Vec<Treatment>> = included
            .map(|(&index, prepared)| (index, self.treatments(index, prepared, &exclusions, capabilities)))
            .collect();
        let mut parents = HashMap::new();
        for (index, treatments) in &treatments {
            let table = &self.prepared_tables[index].table;
            parents.insert(&table.name, Parent { table, treatments });
        }
        let mut loads = Vec::new();
        let mut routes = Vec::new();
        for (index, prepared) in self.prepared_tables {
            routes.push(treatments.get(index).map(|treatments| {
                let drops_excluded = self.selection.drops_excluded.contains(index);
                let carried: Vec<_> =
                    prepared.forms.iter().copied().filter(|form| treatments[form.column].is_carried()).collect();
                if carried.is_empty() && prepared.treatments.iter().any(Treatment::is_carried) {
                    let message = format!("{} has no columns left for this target", prepared.table.name);
                    findings.error(spec.endpoint.place, message, "name the table itself in `exclude`");
                }
                let builder = LoadBuilder { target: capabilities, drops_excluded, parents: &parents };
                loads.push(builder.build(&prepared.table, treatments, &carried, findings));
                Route { load: loads.len() - 1, columns: carried.iter().map(|form| form.column).collect() }
            }));
        }
        let mut definitions = schema_objects::select_definitions(
            self.definitions,
            &mut loads,
            &exclusions.definitions,
            self.replica,
            &self.selection.catalog,
            capabilities,
            findings,
        );
        warn_about_large_objects(&loads, capabilities, findings);
        if self.masks {
            scrub::warn_about_sensitive_values(&definitions, &loads, findings);
        }
        let indexes: Vec<usize> = treatments.keys().copied().collect();
        let keeps_names = self.replica.is_some_and(|replica| replica.keeps_names);
        partitions::assign(&mut loads, &indexes, spec, self.selection, capabilities, findings);
        rename::rename(&mut loads, &indexes, spec, self.selection, capabilities, keeps_names, findings);
        if capabilities.is_database {
            portable::translate(&mut definitions, &mut loads, capabilities, findings);
        }
        let options = options(spec, capabilities, findings);
        let mut work = TargetWork { loads, definitions, options, ..self.work.clone() };
        let mut replica_keys = Vec::new();
        if self.replica.is_some() {
            if work.options.follow_schema == veilflow_connectors::FollowSchema::Never {
                let help = "remove it; `replicate.on_schema_change` can ignore changes, or suspend their tables";
                findings.error(None, "a replica cannot keep `follow_schema: false`", help);
            }
            replica_keys = replica::adapt(&mut work, &*target);
            if let Some(loaded) = &self.goal.tables_to_load {
                let is_loaded = self.prepared_tables.values().map(|prepared| loaded.contains(&prepared.table.name));
                replica::keep_only_loaded(&mut work, &mut routes, is_loaded);
            }
        }
        let label = target.resolved_location().unwrap_or_else(|| spec.endpoint.value.to_string());
        TargetPlan {
            target,
            label,
            work: Arc::new(work),
            routes,
            preconditions: Arc::new([]),
            schema_changes: Vec::new(),
            replica_keys,
        }
    }

    /// Adjusts the flow's treatments for one target, which may exclude or recompute more columns.
    fn treatments(
        &self,
        index: usize,
        prepared: &PreparedTable,
        exclusions: &Exclusions,
        target: TargetCapabilities,
    ) -> Vec<Treatment> {
        let table = &prepared.table;
        let is_excluded = |column: usize| {
            exclusions.columns.contains(&(index, column)) || self.selection.excluded.contains(&(index, column))
        };
        let treat = |(position, treatment): (usize, &Treatment)| {
            let column = &table.columns[position];
            let reads_excluded =
                column.generated_from.iter().flatten().filter_map(|name| table.column_index(name)).any(is_excluded);
            let has_expression = column.native_in(target.system).is_some_and(|native| native.generated.is_some());
            match treatment {
                _ if is_excluded(position) => Treatment::Excluded,
                Treatment::Masked { .. } | Treatment::Excluded => treatment.clone(),
                _ if has_expression && !(reads_excluded && self.selection.drops_excluded.contains(&index)) => {
                    Treatment::Recomputed
                }
                _ if reads_excluded => Treatment::Omitted,
                _ => treatment.clone(),
            }
        };
        prepared.treatments.iter().enumerate().map(treat).collect()
    }
}

fn options(spec: &TargetSpec, target: TargetCapabilities, findings: &mut Findings) -> LoadOptions {
    let compression = spec.compression.as_ref().and_then(|node| {
        if target.compressions.is_empty() {
            findings.error(node.place, "`compression` is for files, and this target is a database", "remove it");
            return None;
        }
        node.choice("`compression`", target.compressions, findings)
    });
    if !target.is_database && !spec.options.after.is_empty() {
        findings.error(spec.after_place, "`after` runs SQL, and this target is no database", "remove it");
    }
    LoadOptions { compression, ..spec.options.clone() }
}

/// Only a target of the source's system gets the objects themselves.
fn warn_about_large_objects(loads: &[Load], target: TargetCapabilities, findings: &mut Findings) {
    for table in loads.iter().map(|load| &load.table) {
        for column in &table.columns {
            if column.copies_large_objects() && column.native_in(target.system).is_none() {
                let label = table.name.label(&column.name);
                let message = format!("{label} may refer to large objects, and only their ids are copied");
                findings.warning(None, message, "copy a view that reads them with lo_get");
            }
        }
    }
}
