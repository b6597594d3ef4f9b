//! Finds the tables that a database can only rebuild together.

use veilflow_planner::Plan;

use super::fingerprints::Fingerprinter;
use super::review::ReplicatedTable;

/// Groups the tables that inherit from one another. A database can only rebuild them together.
pub(super) fn families<'a>(plan: &Plan, tables: &'a [ReplicatedTable]) -> Vec<Vec<&'a ReplicatedTable>> {
    let mut families: Vec<Vec<_>> = tables.iter().map(|table| vec![table]).collect();
    let source_table = |table: &ReplicatedTable| &plan.tables[table.index].table;
    for child in tables.iter().filter(|_| plan.targets[0].target.capabilities().is_database).map(source_table) {
        for parent in &child.inherits {
            let is_related = |table: &&ReplicatedTable| [parent, &child.name].contains(&&source_table(table).name);
            let merged = families.extract_if(.., |family| family.iter().any(is_related)).flatten().collect();
            families.push(merged);
        }
    }
    families
}

/// The families that must be loaded. `lacks_objects` says whether a view or a function must be created.
pub(super) fn due_families<'a>(
    plan: &Plan,
    fingerprinter: &Fingerprinter<'_>,
    tables: &'a [ReplicatedTable],
    is_unloaded: impl Fn(&ReplicatedTable) -> bool,
    lacks_objects: bool,
) -> Vec<Vec<&'a ReplicatedTable>> {
    let used = fingerprinter.used_by_objects();
    let is_used = |table: &ReplicatedTable| {
        plan.tables[table.index].table.definition.as_deref().is_some_and(|id| used.contains(id))
    };
    let creates_objects = lacks_objects || tables.iter().any(|table| is_unloaded(table) && is_used(table));
    // A view is written with the source's names, so it can be created only before its tables get their new ones.
    let is_renamed = |table: &ReplicatedTable| {
        let mut columns = plan.targets[0].load(table.index).into_iter().flat_map(|load| &load.table.columns);
        table.made.0.name != plan.tables[table.index].table.name.name
            || columns.any(|column| column.renamed_from.is_some())
    };
    let is_due =
        |table: &&ReplicatedTable| is_unloaded(table) || creates_objects && is_used(table) && is_renamed(table);
    families(plan, tables).into_iter().filter(|family| family.iter().any(is_due)).collect()
}
