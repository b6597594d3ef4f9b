//! Inspects a target keyspace, and plans how to create or fill each table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use veilflow_connectors::load::{Decision, Inspection, Placement, TableState, decide};
use veilflow_connectors::recast::{FineTimes, recast_load};
use veilflow_connectors::sql::name_list;
use veilflow_connectors::{
    Budget, Column, DefinitionKind, Diagnostic, Load, Result, Source, Staging, TableName, Target, TargetCapabilities,
    TargetCheck, TargetWork, quote,
};

use crate::catalog::{Keyspace, SURROGATE_KEY, StoredTable, cql_type_of};
use crate::source::CassandraSource;
use crate::staging::CassandraStaging;
use crate::values::can_hold;
use crate::{Cluster, SYSTEM};

#[derive(Clone)]
pub struct CassandraTarget {
    pub(crate) cluster: Cluster,
    pub fine_times: FineTimes,
    pub budget: Budget,
}

#[derive(Default)]
pub struct TablePlan {
    /// The name and CQL type of each column in the batches.
    pub columns: Vec<(String, String)>,
    /// The positions of the key columns in the batches. Empty if the table has a surrogate key.
    pub key: Vec<usize>,
    /// The statements that create a new table: first its user types, then the table.
    pub create: Vec<String>,
    pub create_indexes: Vec<String>,
    pub is_in_new_keyspace: bool,
    pub holds_rows: bool,
    /// Whether two rows may have the same key. Cassandra would silently keep only the last.
    pub may_repeat_keys: bool,
}

impl CassandraTarget {
    pub async fn inspect(&self, work: &TargetWork) -> Result<Inspection<TablePlan>> {
        let mut placements = Vec::new();
        let mut diagnostics = Vec::new();
        let mut keyspaces = BTreeMap::new();
        let schemas = work.loads.iter().map(|load| self.name_in_copy(&load.table.name).schema);
        for schema in schemas.chain([None]).collect::<BTreeSet<_>>() {
            let keyspace = Keyspace::read(&self.cluster, schema.as_ref()).await?;
            match (&schema, keyspace.exists) {
                (_, true) => {}
                (Some(name), _) if work.options.create_schema || work.options.schema.as_ref() != Some(name) => {}
                (name, _) => diagnostics.push(Diagnostic::error(
                    format!("the target has no keyspace {}", name.as_ref().unwrap_or(&self.cluster.keyspace)),
                    "create it, with the replication settings that you need",
                )),
            }
            keyspaces.insert(schema, keyspace);
        }
        for load in &work.loads {
            let mut load = recast_load(load, |column| self.fine_times.storage_type(&column.ty));
            load.table.name = self.name_in_copy(&load.table.name);
            let keyspace = &keyspaces[&load.table.name.schema];
            let (state, details) = match keyspace.tables.iter().find(|stored| stored.table.name == load.table.name) {
                Some(existing) => {
                    let plan = self.plan_existing_table(work, &load, existing, &mut diagnostics).await?;
                    let mask_record = existing.kept.as_ref().and_then(|kept| kept.key_fingerprint.clone());
                    (TableState::of_table(plan.holds_rows, mask_record), plan)
                }
                None => (TableState::Missing, self.plan_new_table(work, &load, !keyspace.exists, &mut diagnostics)),
            };
            let Decision { action, mask_record, diagnostics: refusals } = decide(work, &load, &load.table.name, state);
            diagnostics.extend(refusals);
            placements.push(Placement { load, action, mask_record, system_plan: details });
        }
        diagnostics.push(Diagnostic::no_transaction("Cassandra's rows"));
        if !work.options.after.is_empty() {
            diagnostics
                .push(Diagnostic::error("`after` runs in a transaction, which Cassandra does not have", "remove it"));
        }
        Ok((placements, diagnostics))
    }

    async fn plan_existing_table(
        &self,
        work: &TargetWork,
        load: &Load,
        existing: &StoredTable,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<TablePlan> {
        let name = &load.table.name;
        let mode = work.options.mode;
        let target_table = existing.table.with_column_case_of(&load.table);
        let first_row = format!("SELECT {} FROM {} LIMIT 1", existing.token_expression(), self.cluster.qualify(name));
        let holds_rows = !self.cluster.run(&first_row).await?.is_empty();
        let key_names: Vec<String> =
            target_table.keys().flat_map(|key| key.columns.clone()).filter(|name| name != SURROGATE_KEY).collect();
        let key: Vec<usize> = key_names.iter().filter_map(|name| load.position(name)).collect();
        diagnostics.extend(load.conflicts_with(&target_table, mode, holds_rows, |column| {
            !column.nullable && column.name != SURROGATE_KEY
        }));
        if mode.adds() && key.is_empty() && load.matching_key(&target_table, mode).is_some() {
            let message = format!(
                "mode `{}` cannot find rows in {name}, because Cassandra looks them up only by its primary key",
                mode.name()
            );
            diagnostics.push(Diagnostic::error(message, "drop the table, or use `replace`"));
        }
        let mut columns = Vec::new();
        for source_column in load.carried() {
            let Some(index) = target_table.column_index(&source_column.name) else { continue };
            let column = &existing.table.columns[index];
            if !can_hold(cql_type_of(column), &source_column.ty) {
                let message = format!(
                    "the target has {} as {}, which cannot hold values of type {}",
                    name.label(&source_column.name),
                    cql_type_of(column),
                    source_column.ty
                );
                diagnostics.push(Diagnostic::error(message, "drop the target's table, or exclude the column"));
            }
            columns.push((column.name.clone(), cql_type_of(column).into()));
        }
        let may_repeat_keys = !key.is_empty() && load.may_have_duplicate_keys(&target_table, &key_names);
        Ok(TablePlan { columns, key, holds_rows, may_repeat_keys, ..TablePlan::default() })
    }

    fn plan_new_table(
        &self,
        work: &TargetWork,
        load: &Load,
        is_in_new_keyspace: bool,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> TablePlan {
        let table = &load.table;
        let name = self.cluster.qualify(&load.table.name);
        if !table.name.name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') {
            let message = format!("Cassandra cannot name a table {}", table.name);
            diagnostics.push(Diagnostic::error(message, "give it a name of letters, digits and `_` in `target.map`"));
        }
        let definitions = || {
            work.definitions
                .iter()
                .filter(|definition| definition.owner.as_ref().or(Some(&definition.id)) == table.definition.as_ref())
        };
        let shape = definitions().find_map(|definition| definition.shape.as_ref());
        let has_clause = |name: &String, clause: &str| {
            let defined = table.column_index(name).map(|index| table.columns[index].defined_name());
            shape
                .iter()
                .flat_map(|shape| &shape.members)
                .any(|member| Some(&*member.name) == defined && member.clause.as_deref() == Some(clause))
        };
        // A counter can only be incremented, so its value is stored in a `bigint` column.
        let cql = |column: &Column| {
            Some(cql_type_of(column)).filter(|type_name| *type_name != "counter").unwrap_or("bigint").to_owned()
        };
        let column_definitions = table.columns.iter().map(|column| {
            let clause = if has_clause(&column.name, "STATIC") { " STATIC" } else { "" };
            format!("{} {}{clause}", quote(&column.name), cql(column))
        });
        let key: Vec<_> = table.row_key().iter().flatten().map(|&index| table.columns[index].name.clone()).collect();
        let (partition, clustering) = key.split_at(shape.map_or(1, |shape| shape.partition_key.len()).min(key.len()));
        let primary_key = match key.is_empty() {
            true => format!("{} uuid PRIMARY KEY", quote(SURROGATE_KEY)),
            false => format!(
                "PRIMARY KEY (({}){})",
                name_list(partition),
                clustering.iter().map(|column| format!(", {}", quote(column))).collect::<String>()
            ),
        };
        let order = clustering
            .iter()
            .map(|column| format!("{} {}", quote(column), if has_clause(column, "DESC") { "DESC" } else { "ASC" }))
            .collect::<Vec<_>>();
        let order = (!order.is_empty()).then(|| format!("CLUSTERING ORDER BY ({})", order.join(", ")));
        let options: Vec<String> = order.into_iter().chain(shape.map(|shape| shape.tail.clone())).collect();
        let with_clause = if options.is_empty() { String::new() } else { format!(" WITH {}", options.join(" AND ")) };
        let types = work
            .definitions
            .iter()
            .filter(|definition| definition.kind == DefinitionKind::Type && shape.is_some())
            .map(|user_type| {
                let name = self.cluster.qualify(&TableName { name: user_type.name.clone(), ..table.name.clone() });
                format!("CREATE TYPE IF NOT EXISTS {name} {}", user_type.statements.concat())
            });
        let mut create: Vec<String> = types.collect();
        create.push(format!(
            "CREATE TABLE {name} ({}){with_clause}",
            column_definitions.chain([primary_key]).collect::<Vec<_>>().join(", ")
        ));
        let mut create_indexes = Vec::new();
        for index in definitions().filter(|definition| definition.kind == DefinitionKind::Index) {
            let Some(column) = index.needs.iter().find_map(|need| table.defined_as(need.column.as_ref()?)) else {
                continue;
            };
            let body = index.statements.concat();
            let custom = if body.contains(" USING ") { "CUSTOM " } else { "" };
            let body = body.replace("{0}", &quote(&column.name));
            create_indexes.push(format!("CREATE {custom}INDEX ON {name} {body}"));
        }
        // A Cassandra index covers one column, so only the first column of each index or unique key is indexed.
        let indexed = table.indexes.iter().map(|index| &index.columns[0].0);
        let unique = table.unique_keys.iter().map(|key| &key.columns[0]);
        for column in indexed.chain(unique).filter(|column| !partition.contains(column)).collect::<BTreeSet<_>>() {
            create_indexes.push(format!("CREATE INDEX ON {name} ({})", quote(column)));
        }
        if table.keys().count() > 1 || !table.foreign_keys.is_empty() || !table.checks.is_empty() {
            let message = format!("Cassandra enforces only the primary key of {}", table.name);
            diagnostics.push(Diagnostic::warning(
                message,
                "the other keys are recorded, and are restored in a copy out of Cassandra",
            ));
        }
        let columns = load.carried().map(|column| (column.name.clone(), cql(column))).collect();
        let may_repeat_keys = !key.is_empty() && load.may_have_duplicate_keys(table, &key);
        let key = key.iter().filter_map(|name| load.position(name)).collect();
        TablePlan { columns, key, create, create_indexes, is_in_new_keyspace, holds_rows: false, may_repeat_keys }
    }
}

impl TablePlan {
    /// Picks the key's cells from a row that has one cell for each column.
    pub fn key_of<'a, T>(&self, row: &'a [T]) -> Vec<&'a T> {
        self.key.iter().map(|&position| &row[position]).collect()
    }
}

#[async_trait]
impl Target for CassandraTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            system: SYSTEM,
            writers: self.budget.workers(),
            is_database: true,
            max_name_bytes: 48,
            ..TargetCapabilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.cluster.identity
    }

    fn table_location(&self, table: &TableName) -> String {
        table.to_string()
    }

    async fn open_copy(&self, work: &TargetWork) -> Result<Arc<dyn Source>> {
        let other_keyspaces: BTreeSet<String> =
            work.loads.iter().filter_map(|load| self.name_in_copy(&load.table.name).schema).collect();
        Ok(Arc::new(CassandraSource::open(self.cluster.clone(), &Vec::from_iter(other_keyspaces), self.budget).await?))
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName {
            schema: table.schema.clone().filter(|schema| *schema != self.cluster.keyspace),
            name: table.name.clone(),
        }
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        Ok(self.inspect(work).await?.1.into())
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        Ok(Arc::new(CassandraStaging::open(self.clone(), work.clone()).await?))
    }
}
