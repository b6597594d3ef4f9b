//! Adapts a target's work to a replica, which loads a few tables at a time and then changes their rows in any order.

use std::collections::{HashMap, HashSet};
use veilflow_connectors::catalog::ReferentialAction;

use veilflow_connectors::{
    Definition, DefinitionKind, Definitions, FollowSchema, ForeignKey, Load, ReplicaKey, Table, TableName, Target,
    TargetWork,
};

use super::Route;
use super::schema_objects::tables_by_id;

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
    let removed =
        work.definitions.leave_out(|_, definition| (definition.kind == DefinitionKind::ForeignKey).then(String::new));
    let load_indexes = tables_by_id(&work.loads);
    let table_of = |id: &str| Some(&work.loads[*load_indexes.get(work.definitions.root(id))?].table);
    let mut timings = HashMap::new();
    for (definition, _) in &removed {
        let Some(table) = definition.owner.as_deref().and_then(table_of) else { continue };
        timings.insert((&table.name, Some(&definition.name)), timing(definition));
        let statement = statements.get(&definition.id);
        keys.extend(statement.and_then(|statement| as_written(definition, statement, work, table_of)));
    }
    let written: HashSet<_> = keys.iter().map(|key| (key.table.clone(), key.key.name.clone())).collect();
    for table in work.loads.iter().map(|load| &load.table) {
        // A key with no name stands for those that some of the partitions declare.
        let others = table
            .foreign_keys
            .iter()
            .filter(|key| key.name.is_some() && !written.contains(&(table.name.clone(), key.name.clone())));
        keys.extend(others.map(|key| ReplicaKey {
            table: table.name.clone(),
            partition: None,
            key: key.clone(),
            timing: timings.get(&(&table.name, key.name.as_ref())).copied().unwrap_or_default().into(),
            statement: None,
        }));
    }
    work.loads.iter_mut().for_each(|load| load.table.foreign_keys.clear());
    keys.retain(|_| capabilities.is_database && capabilities.rebuilds_tables);
    for key in &mut keys {
        (key.table, key.key.parent) = (target.name_in_copy(&key.table), target.name_in_copy(&key.key.parent));
    }
    keys
}

/// The key that the source's statement adds. `None` if the statement names a column that the flow renames.
fn as_written<'a>(
    definition: &Definition,
    statement: &str,
    work: &TargetWork,
    table_of: impl Fn(&str) -> Option<&'a Table>,
) -> Option<ReplicaKey> {
    let owner = work.definitions.find(definition.owner.as_ref()?)?;
    let table = table_of(&owner.id)?;
    let (mut columns, mut parent) = (Vec::new(), table);
    for (need, name) in definition.needs.iter().filter_map(|need| Some((need, need.column.as_ref()?))) {
        let needed = table_of(&need.on)?;
        needed.defined_as(name).filter(|column| column.renamed_from.is_none())?;
        if need.on == owner.id { columns.push(name.clone()) } else { parent = needed }
    }
    let schema = work.options.schema.clone().or(owner.schema.clone());
    Some(ReplicaKey {
        table: table.name.clone(),
        partition: (owner.kind == DefinitionKind::Partition).then(|| TableName { schema, name: owner.name.clone() }),
        key: ForeignKey {
            name: Some(definition.name.clone()),
            columns,
            parent: parent.name.clone(),
            parent_columns: Vec::new(),
            on_update: ReferentialAction::NoAction,
            on_delete: ReferentialAction::NoAction,
            enforced: !definition.is_unchecked,
        },
        timing: String::new(),
        statement: Some(statement.into()),
    })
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
