//! What each target is asked to do: which tables and columns it gets, under which names, with which definitions.

mod carry;
mod conceal;
mod exclusions;
mod load;
mod partitions;
mod portable;
mod rename;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use exclusions::Exclusions;
use load::{Definer, Parent};
use veilflow_connectors::{
    Definitions, Kind, Load, LoadOptions, Precondition, TableName, Target, TargetAbilities, Work,
};

use crate::flow::TargetLine;
use crate::selection::Selection;
use crate::treated::Treated;
use crate::{Findings, Treatment};

#[derive(Clone)]
pub struct TargetPlan {
    pub target: Arc<dyn Target>,
    /// Where it is, without secrets.
    pub label: String,
    pub work: Arc<Work>,
    /// One for each table of the plan; `None` if this target does not get it.
    pub routes: Vec<Option<Route>>,
    pub preconditions: Arc<[Precondition]>,
}

#[derive(Clone)]
pub struct Route {
    pub load: usize,
    /// The source's column for each of the load's carried ones.
    pub columns: Vec<usize>,
}

impl TargetPlan {
    pub fn load(&self, table: usize) -> Option<&Load> {
        Some(&self.work.loads[self.routes[table].as_ref()?.load])
    }

    /// Where a table goes, in the target's terms.
    pub fn destination(&self, table: usize) -> Option<String> {
        Some(self.target.place_of(&self.load(table)?.table.name))
    }

    /// `None` for a column that the target is not sent.
    pub fn column_name(&self, table: usize, column: usize) -> Option<&str> {
        let place = self.routes[table].as_ref()?.columns.iter().position(|&routed_column| routed_column == column)?;
        Some(&self.load(table)?.carried().nth(place)?.name)
    }
}

pub(crate) struct Shaper<'a> {
    pub selection: &'a Selection,
    pub treated: &'a BTreeMap<usize, Treated>,
    pub definitions: &'a Definitions,
    /// With all that is the same for every target.
    pub work: Work,
    pub replica: Option<&'a crate::Replica>,
    /// See [`crate::Goal::loads`].
    pub loads: Option<&'a HashSet<TableName>>,
    pub masks: bool,
}

impl Shaper<'_> {
    pub fn plan(&self, line: &TargetLine, target: Arc<dyn Target>, findings: &mut Findings) -> TargetPlan {
        let abilities = target.abilities();
        let mut exclusions = Exclusions::new(&line.exclude, self.selection, self.definitions, findings);
        if self.replica.is_some() {
            // Tables are loaded and dropped one by one, and rows come in any order.
            let ties = self.definitions.iter().filter(|definition| {
                matches!(
                    definition.kind,
                    Kind::ForeignKey | Kind::View | Kind::MaterializedView | Kind::Trigger | Kind::Rule
                )
            });
            exclusions.definitions.extend(ties.map(|definition| definition.id.clone()));
            let is_left =
                |(_, treated): &(_, &Treated)| self.loads.is_some_and(|loads| !loads.contains(&treated.table.name));
            exclusions.tables.extend(self.treated.iter().filter(is_left).map(|(index, _)| *index));
        }
        let included = self.treated.iter().filter(|(index, _)| !exclusions.tables.contains(index));
        let treatments: BTreeMap<usize, Vec<Treatment>> = included
            .map(|(&index, treated)| (index, self.treatments(index, treated, &exclusions, abilities)))
            .collect();
        let parent = |(index, treatments)| {
            (&self.treated[index].table.name, Parent { table: &self.treated[index].table, treatments })
        };
        let parents: HashMap<_, _> =
            treatments.iter().map(|(index, table_treatments)| parent((index, &table_treatments[..]))).collect();
        let (mut loads, mut routes) = (Vec::new(), Vec::new());
        for (index, treated) in self.treated {
            routes.push(treatments.get(index).map(|treatments| {
                let drops_excluded = self.selection.drops_excluded.contains(index);
                let carried: Vec<_> =
                    treated.forms.iter().copied().filter(|form| treatments[form.column].is_carried()).collect();
                if carried.is_empty() && treated.treatments.iter().any(Treatment::is_carried) {
                    let message = format!("{} has no columns left for this target", treated.table.name);
                    findings.error(line.endpoint.place, message, "name the table itself in `exclude`");
                }
                let definer = Definer { target: abilities, drops_excluded, parents: &parents };
                loads.push(definer.load(&treated.table, treatments, &carried, findings));
                Route { load: loads.len() - 1, columns: carried.iter().map(|form| form.column).collect() }
            }));
        }
        loads.iter_mut().filter(|_| self.replica.is_some()).for_each(|load| load.table.foreign_keys.clear());
        let mut definitions = carry::carry(
            self.definitions,
            &mut loads,
            &exclusions.definitions,
            self.replica.is_some(),
            &self.selection.catalog,
            abilities,
            findings,
        );
        if self.masks {
            conceal::warn_of_values(&definitions, &loads, findings);
        }
        partitions::assign(
            &mut loads,
            &treatments.keys().copied().collect::<Vec<_>>(),
            line,
            self.selection,
            abilities,
            findings,
        );
        rename::rename(
            &mut loads,
            treatments.keys().copied(),
            line,
            self.selection,
            abilities,
            self.replica.is_some_and(|replica| replica.keeps_names),
            findings,
        );
        if abilities.is_database {
            portable::translate(&mut definitions, &mut loads, abilities, findings);
        }
        let work = Work { loads, definitions, options: options(line, abilities, findings), ..self.work.clone() };
        let label = target.place().unwrap_or_else(|| line.endpoint.value.to_string());
        TargetPlan { target, label, work: Arc::new(work), routes, preconditions: Arc::new([]) }
    }

    /// The flow's treatments, as they are for one target, which may exclude more and compute more.
    fn treatments(
        &self,
        index: usize,
        treated: &Treated,
        exclusions: &Exclusions,
        target: TargetAbilities,
    ) -> Vec<Treatment> {
        let table = &treated.table;
        let is_excluded = |column: usize| {
            exclusions.columns.contains(&(index, column)) || self.selection.excluded.contains(&(index, column))
        };
        let treat = |(place, treatment): (usize, &Treatment)| {
            let column = &table.columns[place];
            let reads_excluded =
                column.generated_from.iter().flatten().filter_map(|name| table.column_index(name)).any(is_excluded);
            let has_expression = column.native_in(target.system).is_some_and(|native| native.generated.is_some());
            match treatment {
                _ if is_excluded(place) => Treatment::Excluded,
                Treatment::Masked { .. } | Treatment::Excluded => treatment.clone(),
                _ if has_expression && !(reads_excluded && self.selection.drops_excluded.contains(&index)) => {
                    Treatment::Recomputed
                }
                _ if reads_excluded => Treatment::Omitted,
                _ => treatment.clone(),
            }
        };
        treated.treatments.iter().enumerate().map(treat).collect()
    }
}

fn options(line: &TargetLine, target: TargetAbilities, findings: &mut Findings) -> LoadOptions {
    let compression = line.compression.as_ref().and_then(|node| {
        if target.compressions.is_empty() {
            findings.error(node.place, "`compression` is for files, and this target is a database", "remove it");
            return None;
        }
        node.choice("`compression`", target.compressions, findings)
    });
    if !target.is_database && !line.options.after.is_empty() {
        findings.error(line.after_place, "`after` runs SQL, and this target is no database", "remove it");
    }
    LoadOptions { compression, ..line.options.clone() }
}
