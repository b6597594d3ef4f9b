//! Adapts a target's work to a replica, which loads a few tables at a time and then changes their rows in any order.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{
    Definition, DefinitionKind, Definitions, FollowSchema, ForeignKey, Load, ReplicaKey, TableName, Target, TargetWork,
};

use super::Route;

/// Mutes the triggers, and takes out the foreign keys, which would fail while a table is behind. Returns those that
/// the replicator can add later.
pub fn adapt(work: &mut TargetWork, target: &dyn Target) -> Vec<ReplicaKey> {
    let capabilities = target.capabilities();
    work.options.follow_schema = FollowSchema::Loaded;
    work.definitions.amend(|definition| {
        if matches!(definition.kind, DefinitionKind::Trigger | DefinitionKind::Rule) {
            target.mute_for_replica(definition);
        }
    });
    let mut keys = Vec::new();
    if capabilities.has_inline_keys {
        return keys;
    }
    let statements = target.foreign_key_statements(work);
    let has_new_names = |load: &&Load| load.table.columns.iter().any(|column| column.renamed_from.is_some());
    let with_new_names: HashSet<TableName> =
        work.loads.iter().filter(has_new_names).map(|load| load.table.name.clone()).collect();
    let removed =
        work.definitions.leave_out(|_, definition| (definition.kind == DefinitionKind::ForeignKey).then(String::new));
    let mut by_table = HashMap::<&str, Vec<&Definition>>::new();
    for (definition, _) in &removed {
        by_table
            .entry(work.definitions.root(definition.owner.as_deref().unwrap_or_default()))
            .or_default()
            .push(definition);
    }
    for table in work.loads.iter_mut().map(|load| &mut load.table) {
        let definitions = table.definition.as_deref().and_then(|id| by_table.get(id)).into_iter().flatten().copied();
        for mut key in std::mem::take(&mut table.foreign_keys) {
            let keeps_names = !with_new_names.contains(&table.name) && !with_new_names.contains(&key.parent);
            key.parent = target.name_in_copy(&key.parent);
            let replica_key = |key: ForeignKey, definition: Option<&Definition>, partition| ReplicaKey {
                table: target.name_in_copy(&table.name),
                partition,
                key,
                timing: definition.map_or("", timing).into(),
                statement: definition
                    .filter(|_| keeps_names)
                    .and_then(|definition| statements.get(&definition.id).cloned()),
            };
            if let Some(name) = &key.name {
                let definition = definitions.clone().find(|definition| definition.name == *name);
                keys.push(replica_key(key, definition, None));
                continue;
            }
            // A key with no name stands for those that some of the partitions declare.
            for definition in definitions.clone().filter(|definition| definition.system == capabilities.system) {
                let partition = definition.owner.as_ref().and_then(|id| work.definitions.find(id));
                let Some(partition) = partition.filter(|owner| owner.kind == DefinitionKind::Partition) else {
                    continue;
                };
                let used = definition.needs.iter().filter(|need| need.on == partition.id).flat_map(|need| &need.column);
                let used: HashSet<&String> = used.filter_map(|name| Some(&table.defined_as(name)?.name)).collect();
                if used == key.columns.iter().collect() {
                    let schema = work.options.schema.clone().or(partition.schema.clone());
                    let key = ForeignKey {
                        name: Some(definition.name.clone()),
                        enforced: !definition.is_unchecked,
                        ..key.clone()
                    };
                    keys.push(replica_key(
                        key,
                        Some(definition),
                        Some(TableName { schema, name: partition.name.clone() }),
                    ));
                }
            }
        }
    }
    keys.retain(|_| capabilities.is_database && capabilities.rebuilds_tables);
    keys
}

fn timing(key: &Definition) -> &'static str {
    let sql = key.statements.concat();
    let mut timings = [" DEFERRABLE INITIALLY DEFERRED", " DEFERRABLE"].into_iter();
    timings.find(|timing| sql.trim_end_matches(" NOT VALID").ends_with(timing)).unwrap_or_default()
}

/// Removes the loads of the tables that the replica keeps as they are. The views and functions on those tables stay.
pub fn keep_only_loaded(work: &mut TargetWork, routes: &mut [Option<Route>], is_loaded: impl Iterator<Item = bool>) {
    let mut kept = Vec::new();
    let mut loads = std::mem::take(&mut work.loads).into_iter();
    for (route, is_loaded) in routes.iter_mut().zip(is_loaded) {
        let Some((taken, load)) = route.take().and_then(|route| Some((route, loads.next()?))) else { continue };
        if is_loaded {
            *route = Some(Route { load: work.loads.len(), ..taken });
            work.loads.push(load);
        } else {
            kept.push(load);
        }
    }
    work.kept_tables = remove_tables(&mut work.definitions, &kept);
}

/// Returns the source's names of the tables that the remaining definitions may refer to. A definition names the
/// source's tables and columns, so one that needs a renamed table is removed too.
fn remove_tables(all: &mut Definitions, kept: &[Load]) -> Vec<TableName> {
    let definitions = kept.iter().filter_map(|load| Some((&load.table, all.find(load.table.definition.as_ref()?)?)));
    let ids: HashSet<String> = definitions.clone().map(|(_, definition)| definition.id.clone()).collect();
    let with_same_names = definitions.filter(|(table, definition)| {
        table.name.name == definition.name && table.columns.iter().all(|column| column.renamed_from.is_none())
    });
    let (usable_ids, names): (HashSet<&str>, Vec<TableName>) = with_same_names
        .map(|(_, table)| (table.id.as_str(), TableName { schema: table.schema.clone(), name: table.name.clone() }))
        .unzip();
    let usable = all.iter().filter(|definition| usable_ids.contains(all.root(&definition.id)));
    let usable: HashSet<String> = usable.map(|definition| definition.id.clone()).collect();
    all.amend(|definition| {
        let is_table = definition.kind == DefinitionKind::Table;
        definition.needs.retain(|need| !(usable.contains(&need.on) || is_table && ids.contains(&need.on)));
    });
    all.leave_out(|_, definition| ids.contains(&definition.id).then(String::new));
    all.keep(|all, definition| all.find(all.root(&definition.id)).is_some_and(|root| !root.is_auxiliary));
    names
}
