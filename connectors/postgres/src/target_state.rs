//! Reads the target's existing tables, and checks whether they can accept their loads.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::schema::Part;
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{
    Column, Definition, DefinitionKind, Diagnostic, Load, Mode, Precondition, Requirement, Result, Table, TableName,
    TargetCheck, Type,
};

use crate::assignments::{self, Assignment};
use crate::catalog::{self, Relation};
use crate::connect::Session;
use crate::names::{canonical, quoted};
use crate::rebuild::Rebuild;
use crate::schema_plan::SchemaPlan;
use crate::{DEFAULT_SCHEMA, bookkeeping, number_array, qualified, schema_of};

/// Referenced keys beyond this limit are checked only in the commit, not before the run.
const MAX_KEYS_TO_PRECHECK: usize = 100_000;

/// A statement, and the one that undoes it.
pub type ReversibleStatement = (String, String);

#[derive(Deserialize)]
pub struct TableProperties {
    pub is_owned: bool,
    /// Whether row security applies to this role.
    #[serde(rename = "is_forced")]
    has_row_security: bool,
    rights: Vec<String>,
    pub bytes: u64,
    /// An estimate.
    pub rows: u64,
    /// Whether the table supports ON CONFLICT, and has no second unique key that would make the order of rows matter.
    #[serde(rename = "takes_upserts")]
    pub supports_upsert: bool,
    #[serde(rename = "stored_views")]
    materialized_views: Vec<String>,
    /// Statements that disable and restore the table's triggers, rules and forced row security.
    #[serde(rename = "mutes")]
    pub suspensions: Vec<ReversibleStatement>,
    /// NOT VALID constraints, which the server still enforces for new rows.
    unchecked: Vec<ReversibleStatement>,
    pub indexes: Vec<ReversibleStatement>,
}

/// A foreign key that refers to one of the existing tables.
#[derive(Deserialize)]
pub struct InboundKey {
    name: String,
    pub child: u32,
    pub parent: u32,
    pub child_name: String,
    may_read_child: bool,
    columns: Vec<String>,
    parent_columns: Vec<String>,
    #[serde(rename = "remake")]
    pub recreate: Option<ReversibleStatement>,
}

pub struct ExistingTable {
    pub load: usize,
    pub relation: Relation,
    pub table: Table,
    pub properties: TableProperties,
    /// The columns that get values.
    pub assignments: Vec<Assignment>,
    /// The key by which `replace` must match rows, because a table outside the flow refers to it.
    pub referenced_key: Option<Vec<String>>,
}

#[derive(Default)]
pub struct TargetState {
    pub tables: Vec<ExistingTable>,
    pub keys: Vec<InboundKey>,
    /// The tables that are dropped, for good or to be rebuilt.
    pub removed: Vec<(Relation, Table)>,
    /// The result of [`attached_objects`] before the rest was read.
    attached: HashSet<String>,
}

impl ExistingTable {
    /// A FROM item for the table. It includes the table's partitions, but not the tables that inherit from it.
    pub fn rows(&self) -> String {
        format!("{}{}", if self.relation.kind == 'p' { "" } else { "ONLY " }, qualified(&self.table.name))
    }

    pub fn has_right(&self, right: &str) -> bool {
        self.properties.rights.iter().any(|granted| granted == right)
    }

    pub fn ignores_case(&self, column: &str) -> bool {
        self.table.column(column).is_some_and(|column| column.ignores_case)
    }
}

/// A subquery that returns the schema and the name of each table.
fn table_names_query<'a>(tables: impl Iterator<Item = &'a TableName>) -> String {
    let (schemas, names): (Vec<_>, Vec<_>) =
        tables.map(|table| (literal(schema_of(table)), literal(&table.name))).unzip();
    format!("(SELECT * FROM unnest(ARRAY[{}]::text[], ARRAY[{}]::text[]))", schemas.join(","), names.join(","))
}

/// `names` is a [`table_names_query`].
async fn attached_objects(session: &Session, names: &str) -> Result<HashSet<String>> {
    session.json(&include_str!("attached_objects.sql").replace("$NAMES", names)).await
}

impl TargetState {
    /// Fails if the tables have been replaced since they were read, or have other triggers or more foreign keys.
    pub async fn confirm(&self, session: &Session) -> Result<()> {
        let names = table_names_query(self.tables.iter().map(|existing| &existing.table.name));
        let is_current = self.tables.is_empty() || attached_objects(session, &names).await?.is_subset(&self.attached);
        if is_current { Ok(()) } else { Err(veilflow_connectors::error::target_changed_during_run()) }
    }

    /// `added_parts` has, for each load, what the run adds to its existing table.
    pub async fn read(
        session: &Session,
        schema_plan: &SchemaPlan,
        rebuild: &Rebuild,
        added_parts: &[&[Part]],
        verdict: &mut TargetCheck,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        struct StateResponse {
            tables: Option<HashMap<u32, TableProperties>>,
            keys: Vec<InboundKey>,
        }
        let loads = &schema_plan.work.loads;
        let existing_loads: Vec<usize> = (0..loads.len()).filter(|&load| !schema_plan.is_new(load)).collect();
        let name_of = |table: &Definition| TableName {
            schema: table.schema.clone().filter(|schema| schema != DEFAULT_SCHEMA),
            name: table.name.clone(),
        };
        let removed_names: Vec<TableName> = rebuild.removed_tables().map(name_of).collect();
        if existing_loads.is_empty() && removed_names.is_empty() {
            return Ok(Self::default());
        }
        let existing_names = || existing_loads.iter().map(|&load| &loads[load].table.name);
        let attached = attached_objects(session, &table_names_query(existing_names())).await?;
        let names = table_names_query(existing_names().chain(&removed_names));
        let (relations, types) = catalog::read(session, &format!("(nspname::text, relname::text) IN {names}")).await?;
        let tables = relations.into_iter().filter(|relation| matches!(relation.kind, 'r' | 'p'));
        let mut relations: HashMap<TableName, Relation> =
            tables.map(|relation| (relation.name.clone(), relation)).collect();
        let oids = number_array(relations.values().map(|relation| relation.oid));
        let query = include_str!("target_state.sql").replace("$TABLES", &oids);
        let StateResponse { tables, keys } = session.json(&query).await?;
        let mut properties_by_oid = tables.unwrap_or_default();
        let removed = removed_names.iter().filter_map(|name| relations.remove(name));
        let removed: Vec<(Relation, Table)> = removed
            .map(|relation| {
                let table = relation.table(&types);
                (relation, table)
            })
            .collect();
        let removed_oids: HashSet<u32> = removed.iter().map(|(relation, _)| relation.oid).collect();
        let remaining_keys = keys.into_iter().filter(|key| !removed_oids.contains(&key.child));
        let (keys_to_removed, keys): (Vec<_>, Vec<_>) =
            remaining_keys.partition(|key| removed_oids.contains(&key.parent));
        let mut target_state = Self { tables: Vec::new(), keys, removed, attached };
        let unchecked = schema_plan.definitions.iter().filter(|definition| definition.is_unchecked);
        let may_break_constraints: HashSet<usize> =
            unchecked.filter_map(|definition| schema_plan.load_of(&definition.id)).collect();
        for load in existing_loads {
            let name = &loads[load].table.name;
            let Some((properties, relation)) =
                relations.remove(name).and_then(|relation| Some((properties_by_oid.remove(&relation.oid)?, relation)))
            else {
                let message = format!("the target has something named {name} that is not a table of its own");
                verdict
                    .diagnostics
                    .push(Diagnostic::error(message, "drop it, or give the table another name in `target.map`"));
                continue;
            };
            let mut existing = ExistingTable {
                load,
                table: relation.table(&types),
                relation,
                properties,
                assignments: Vec::new(),
                referenced_key: None,
            };
            // An earlier run leaves a foreign key NOT VALID if the source has rows without a parent.
            let has_invalid_key = existing.properties.unchecked.iter().any(|(_, add)| add.contains(" FOREIGN KEY ("));
            if existing.properties.is_owned && (may_break_constraints.contains(&load) || has_invalid_key) {
                existing.properties.suspensions.append(&mut existing.properties.unchecked);
            }
            existing.assignments = assignments::plan(&existing, &types, schema_plan, verdict);
            existing.add_columns(added_parts[load], schema_plan);
            verdict.diagnostics.extend(existing.stale_views(schema_plan));
            target_state.tables.push(existing);
        }
        if schema_plan.work.options.mode == Mode::Replace {
            let mut referenced: HashMap<u32, Vec<String>> =
                target_state.outside_keys().map(|key| (key.parent, key.parent_columns.clone())).collect();
            for existing in &mut target_state.tables {
                existing.referenced_key = referenced.remove(&existing.relation.oid);
            }
        }
        target_state.check(session, schema_plan, verdict).await?;
        let is_loaded = |oid: u32| target_state.tables.iter().any(|existing| existing.relation.oid == oid);
        for key in keys_to_removed.iter().filter(|key| !is_loaded(key.child)) {
            let parent =
                target_state.removed.iter().find(|(relation, _)| relation.oid == key.parent).map(|(_, table)| table);
            if let Some((parent, load)) =
                parent.and_then(|parent| Some((parent, loads.iter().position(|load| load.table.name == parent.name)?)))
            {
                check_outside_key(session, key, (parent, true), (load, &loads[load]), verdict).await?;
            }
        }
        Ok(target_state)
    }

    /// The foreign keys of tables that this run does not fill.
    pub fn outside_keys(&self) -> impl Iterator<Item = &InboundKey> {
        let inside: HashSet<u32> = self.tables.iter().map(|existing| existing.relation.oid).collect();
        self.keys.iter().filter(move |key| !inside.contains(&key.child))
    }

    /// For each table, whether it has rows, or may have.
    pub async fn have_rows(&self, session: &Session) -> Result<Vec<bool>> {
        let mut has_rows = Vec::new();
        for batch in self.tables.chunks(200) {
            let test = |existing: &ExistingTable| match existing.has_right("SELECT")
                && !existing.properties.has_row_security
            {
                true => format!("EXISTS (SELECT FROM {})", existing.rows()),
                false => (existing.properties.bytes > 0).to_string(),
            };
            let tests = batch.iter().map(test).joined(", ");
            has_rows.extend(session.json::<Vec<bool>>(&format!("SELECT to_json(ARRAY[{tests}])")).await?);
        }
        Ok(has_rows)
    }

    async fn check(&self, session: &Session, schema_plan: &SchemaPlan, verdict: &mut TargetCheck) -> Result<()> {
        let work = &schema_plan.work;
        let mode = schema_plan.work.options.mode;
        let fingerprints = if mode.adds() { bookkeeping::fingerprints(session).await? } else { HashMap::new() };
        for (existing, holds_rows) in self.tables.iter().zip(self.have_rows(session).await?) {
            let load = &work.loads[existing.load];
            let name = &existing.table.name;
            let has_default = |column: &Column| {
                existing.relation.attribute(&column.name).is_some_and(|attribute| attribute.has_default)
            };
            let conflicts = load
                .conflicts_with(&existing.table, mode, holds_rows, |column| !column.nullable && !has_default(column));
            let state = TableState::of_table(holds_rows, fingerprints.get(&qualified(name)).cloned());
            verdict.diagnostics.extend(decide(work, load, name, state).diagnostics);
            verdict.diagnostics.extend(conflicts.into_iter().chain(existing.missing_rights(mode)));
        }
        if mode == Mode::Replace {
            for key in self.outside_keys() {
                if let Some(parent) = self.tables.iter().find(|existing| existing.relation.oid == key.parent) {
                    check_outside_key(
                        session,
                        key,
                        (&parent.table, parent.has_right("UPDATE")),
                        (parent.load, &work.loads[parent.load]),
                        verdict,
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }
}

impl ExistingTable {
    fn missing_rights(&self, mode: Mode) -> Option<Diagnostic> {
        let name = &self.table.name;
        let properties = &self.properties;
        let needed: &[&str] = match mode {
            Mode::Create | Mode::Append => &["SELECT", "INSERT"],
            Mode::Replace => &["SELECT", "INSERT", "DELETE"],
            Mode::Merge => &["SELECT", "INSERT", "UPDATE"],
            Mode::Update => &["SELECT", "UPDATE"],
        };
        let missing: Vec<&str> = needed.iter().copied().filter(|right| !self.has_right(right)).collect();
        if !missing.is_empty() {
            let message = format!("this role lacks {} on the target's table {name}", missing.join(" and "));
            return Some(Diagnostic::error(message, "grant the role those privileges, and USAGE on the schema"));
        }
        (!properties.is_owned && (properties.has_row_security || !properties.suspensions.is_empty())).then(|| {
            let message = format!(
                "the target's table {name} has triggers, rules or row security, which only its owner can suspend"
            );
            Diagnostic::error(message, "run as a member of the role that owns it")
        })
    }

    /// Counts in the columns that the commit adds to the table.
    fn add_columns(&mut self, added: &[Part], schema_plan: &SchemaPlan) {
        let load = &schema_plan.work.loads[self.load];
        for column in added.iter().filter_map(|part| load.table.column(part.column_name()?)) {
            let value = format!("i.{}", quote(schema_plan.staged_column_name(self.load, column)));
            self.assignments.extend((!column.absent).then(|| Assignment {
                name: column.name.clone(),
                value,
                is_changed: None,
            }));
            self.table.columns.push(column.clone());
        }
    }

    /// Warns about the materialized views that keep the table's old rows.
    fn stale_views(&self, schema_plan: &SchemaPlan) -> Vec<Diagnostic> {
        let name = &self.table.name;
        let is_refreshed = |view: &String| {
            let views = schema_plan.definitions.of_kind(DefinitionKind::MaterializedView);
            let mut names = views.filter_map(|definition| schema_plan.published.name_of(&definition.id));
            names.any(|name| canonical(&quoted(name)) == canonical(view))
        };
        let stale = self.properties.materialized_views.iter().filter(|view| !is_refreshed(view)).map(|view| {
            let message = format!("the target's materialized view {view} keeps the earlier rows of {name}");
            Diagnostic::warning(message, "refresh it in `target.after`")
        });
        stale.collect()
    }
}

/// Checks that the new rows include every key that a table outside the flow refers to.
async fn check_outside_key(
    session: &Session,
    key: &InboundKey,
    (parent, may_update): (&Table, bool),
    (load_index, load): (usize, &Load),
    verdict: &mut TargetCheck,
) -> Result<()> {
    let subject =
        format!("{} is outside the flow, and refers to {} by {}", key.child_name, parent.name, quote(&key.name));
    let help = "add that table to the flow, empty it, or use mode `merge`";
    let columns: Option<Vec<usize>> = key.parent_columns.iter().map(|name| load.position(name)).collect();
    let Some(columns) = columns.filter(|_| may_update) else {
        let message =
            format!("{subject}, which `replace` can keep only if that key is copied and this role may UPDATE");
        verdict.diagnostics.push(Diagnostic::error(message, help));
        return Ok(());
    };
    // Only these types are certain to have one text form for each value, in both the target and the source.
    let has_one_text_form = |table: &Table, name: &String| {
        table.column(name).is_some_and(|column| {
            matches!(column.ty, Type::Integer { .. } | Type::Uuid | Type::Text { padded: false, .. })
                && !column.ignores_case
        })
    };
    let is_comparable = |name| has_one_text_form(parent, name) && has_one_text_form(&load.table, name);
    if key.may_read_child && key.parent_columns.iter().all(is_comparable) {
        let list = |suffix: &str| key.columns.iter().map(|name| quote(name) + suffix).joined(", ");
        let query = format!(
            "SELECT to_json(array(SELECT DISTINCT jsonb_build_array({}) FROM {} \
             WHERE num_nulls({}) = 0 LIMIT {MAX_KEYS_TO_PRECHECK}))",
            list("::text"),
            key.child_name,
            list("")
        );
        let keys: HashSet<Vec<String>> = session.json(&query).await?;
        let otherwise =
            Diagnostic::error(format!("{subject}, and `replace` would remove rows that it refers to"), help);
        verdict.preconditions.extend((!keys.is_empty()).then_some(Precondition {
            load: load_index,
            columns,
            test: Requirement::IncludesKeys(keys),
            otherwise,
        }));
    } else {
        let message = format!("{subject}; the run fails at its end if it would remove a row that is referred to");
        verdict.diagnostics.push(Diagnostic::warning(message, help));
    }
    Ok(())
}
