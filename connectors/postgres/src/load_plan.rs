//! Inspects a target database, plans the load, and reports the problems that would prevent the run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{
    Definition, DefinitionKind, Definitions, Diagnostic, Result, TargetCheck, TargetWork, left_out_warnings,
};

use crate::connect::Session;
use crate::ddl::{self, TargetGaps};
use crate::names::{NameMap, canonical, has_text_body};
use crate::schema_plan::{SchemaPlan, published_names, target_schema};
use crate::target_state::TargetState;
use crate::{STAGING, definitions, schema_of};

#[derive(Deserialize)]
struct DatabaseInfo {
    snapshot: String,
    is_superuser: bool,
    may_create_schemas: bool,
    #[serde(rename = "may_keep_ledger")]
    may_use_veilflow_schemas: bool,
    /// Each schema, and whether this role may create objects in it.
    schemas: HashMap<String, bool>,
    /// Each available extension, its schema if it is installed, and whether installing it requires a superuser.
    extensions: HashMap<String, (Option<String>, bool)>,
    missing_collations: HashSet<String>,
    roles: HashSet<String>,
}

pub struct PostgresLoadPlan {
    pub schema_plan: SchemaPlan,
    pub target_state: TargetState,
    /// The schemas that the target has.
    pub schemas: HashSet<String>,
    /// The snapshot at the time of planning. The plan is current as long as the server's snapshot is the same.
    pub snapshot: String,
}

async fn read_database_info(session: &Session, work: &TargetWork) -> Result<DatabaseInfo> {
    let columns = work.loads.iter().flat_map(|load| &load.table.columns);
    let collations: BTreeSet<&str> =
        columns.filter_map(ddl::collation).filter(|collation| canonical(collation).len() == 1).collect();
    let query = format!(
        "SELECT json_build_object(
            'snapshot', pg_current_snapshot()::text,
            'is_superuser', current_setting('is_superuser')::bool,
            'may_create_schemas', has_database_privilege(current_database(), 'CREATE'),
            'may_keep_ledger', NOT EXISTS (SELECT FROM pg_namespace WHERE nspname ~ '^_veilflow(_staging.*)?$' AND NOT has_schema_privilege(oid, 'USAGE')),
            'schemas', (SELECT json_object_agg(nspname, has_schema_privilege(oid, 'CREATE')) FROM pg_namespace),
            'extensions', {extensions},
            'missing_collations', array(SELECT name FROM unnest(ARRAY[{collations}]::text[]) name WHERE to_regcollation(name) IS NULL),
            'roles', array(SELECT rolname FROM pg_roles))",
        // Listing the available extensions reads a file for each.
        extensions = match work.definitions.iter().any(|definition| definition.kind == DefinitionKind::Extension) {
            true => "(SELECT json_object_agg(name, json_build_array(
                        (SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = name),
                        superuser AND NOT trusted))
                     FROM pg_available_extensions JOIN pg_available_extension_versions USING (name) WHERE version = default_version)",
            false => "'{}'::json",
        },
        collations = collations.iter().map(|name| literal(name)).joined(","),
    );
    session.json(&query).await
}

impl DatabaseInfo {
    /// Why a definition that the target lacks cannot be created there.
    fn obstacle(&self, work: &TargetWork, definition: &Definition) -> Option<String> {
        let extension = (definition.kind == DefinitionKind::Extension).then(|| self.extensions.get(&definition.name));
        let schema = definition
            .schema
            .as_deref()
            .filter(|_| definition.owner.is_none() && definition.kind != DefinitionKind::Table);
        let forbidden_schema =
            schema.map(|schema| target_schema(work, schema)).filter(|schema| self.schemas.get(*schema) == Some(&false));
        if let Some(None) = extension {
            Some(format!("the target's server does not have the {definition}"))
        } else if !self.is_superuser && (definition.needs_superuser || matches!(extension, Some(Some((None, true))))) {
            Some(format!("only a superuser can create the {definition}"))
        } else if let Some(role) = definition.roles.iter().find(|role| !self.roles.contains(*role)) {
            Some(format!("the target's server has no role {}", quote(role)))
        } else {
            forbidden_schema.map(|schema| format!("this role may not create in the target's schema {}", quote(schema)))
        }
    }

    /// Why an extension that is installed in the target cannot be used.
    fn schema_mismatch(&self, definition: &Definition) -> Option<String> {
        let (schema, _) = self.extensions.get(&definition.name)?;
        let schema = schema.as_ref().filter(|_| definition.kind == DefinitionKind::Extension)?;
        (Some(schema) != definition.other_name.as_ref()).then(|| {
            format!("the target has the {definition} in the schema {}, and the source in another", quote(schema))
        })
    }
}

/// Which of a run's definitions the target has already.
struct ExistingObjects<'a> {
    work: &'a TargetWork,
    loads: HashMap<String, usize>,
    published: NameMap,
    /// The existing objects, by their source id. A type has the statement that would create the target's version.
    by_id: HashMap<String, Option<String>>,
}

impl<'a> ExistingObjects<'a> {
    fn new(
        work: &'a TargetWork,
        definitions: &Definitions,
        ids: Vec<String>,
        present: Vec<(String, Option<String>)>,
    ) -> Self {
        let loads: HashMap<String, usize> = ids.into_iter().zip(0..).collect();
        let mut existing =
            Self { work, published: published_names(work, definitions, &loads), loads, by_id: HashMap::new() };
        let present: HashMap<_, _> = present.into_iter().map(|(id, sql)| (canonical(&id), sql)).collect();
        let top_level = definitions.iter().filter(|definition| definition.owner.is_none());
        existing.by_id = top_level
            .filter_map(|definition| {
                Some((definition.id.clone(), present.get(&existing.id_in_target(definition))?.clone()))
            })
            .collect();
        existing
    }

    fn id_in_target(&self, definition: &Definition) -> Vec<String> {
        match definition.kind {
            DefinitionKind::Schema => {
                canonical(&format!("schema {}", quote(target_schema(self.work, &definition.name))))
            }
            _ => canonical(&self.published.rewrite(Some(definition), &definition.id)),
        }
    }

    fn has(&self, definition: &Definition) -> bool {
        self.by_id.contains_key(&definition.id)
            || definition.kind == DefinitionKind::Schema && self.work.options.schema.is_some()
    }

    /// Whether the target has the object with this id, or the top-level object that it belongs to.
    fn has_root(&self, all: &Definitions, id: &str) -> bool {
        all.find(all.root(id)).is_some_and(|root| self.has(root))
    }

    /// Whether the target has this table under another name, or with renamed columns. SQL that names the source's
    /// columns cannot be applied to such a table.
    fn has_renamed(&self, definition: &Definition) -> bool {
        let table =
            self.loads.get(&definition.id).filter(|_| self.has(definition)).map(|&load| &self.work.loads[load].table);
        table.is_some_and(|table| {
            definition.name != table.name.name || table.columns.iter().any(|column| column.renamed_from.is_some())
        })
    }

    /// Whether the target has a type with this name and a different definition.
    fn has_different_type(&self, definition: &Definition) -> bool {
        let (DefinitionKind::Type | DefinitionKind::Domain, Some(Some(target_sql))) =
            (definition.kind, self.by_id.get(&definition.id))
        else {
            return false;
        };
        // A type that refers to a staging schema was left by a killed run, and is about to be dropped.
        !target_sql.contains(STAGING)
            && canonical(target_sql)
                != canonical(&self.published.rewrite(Some(definition), &definition.statements.concat()))
    }

    /// Removes the definitions that cannot be created in this target.
    fn leave_out(&self, definitions: &mut Definitions, database: &DatabaseInfo) -> Vec<Diagnostic> {
        let mut left_out = definitions.leave_out(|all, definition| match self.has_root(all, &definition.id) {
            true => database.schema_mismatch(definition),
            false => database.obstacle(self.work, definition).or_else(|| {
                if definition.kind <= DefinitionKind::ForeignKey {
                    return None;
                }
                let mut needed = definition.needs.iter().filter_map(|need| all.find(&need.on));
                needed
                    .find(|table| self.has_renamed(table))
                    .map(|table| format!("the target has the {table} under other names"))
            }),
        });
        let unmet = definitions.missing_dependencies().map(|(table, need)| {
            let reason = left_out
                .iter()
                .find(|(definition, _)| definition.id == need.on)
                .map_or("it is left out", |(_, reason)| reason);
            Diagnostic::error(
                format!("the {table} needs the {}, but {reason}", need.on),
                "create it in the target, or exclude the columns that use it with `exclude_columns_on_create: true`",
            )
        });
        let unmet: Vec<Diagnostic> = unmet.collect();
        left_out.retain(|(definition, _)| {
            !self.has(definition) && !definition.owner.iter().any(|id| self.has_root(definitions, id))
        });
        [unmet, left_out_warnings(&left_out)].concat()
    }

    /// Reports new objects that would have the same name, and existing types that differ from what the tables need.
    fn clashes(&self, schema_plan: &SchemaPlan) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let mut ids = HashMap::new();
        for definition in schema_plan.created().filter(|definition| {
            definition.owner.is_none() && !definition.is_auxiliary && definition.kind != DefinitionKind::Schema
        }) {
            diagnostics.extend(ids.insert(self.id_in_target(definition), definition).map(|other| {
                let message = format!("the {other} and the {definition} would have the same name in the target");
                Diagnostic::error(message, "leave one out with `target.exclude`, or remove `target.schema`")
            }));
        }
        // A composite type's fields are matched by position, so it must always be identical. For other types, it is
        // enough that the new values fit the existing table.
        let is_composite = |definition: &Definition| {
            definition.kind == DefinitionKind::Type && !definition.statements.concat().contains(" AS ENUM (")
        };
        let mut is_needed: Vec<bool> =
            schema_plan.definitions.iter().map(|definition| definition.kind == DefinitionKind::Table).collect();
        schema_plan.definitions.mark_dependencies(&mut is_needed, |_| true);
        let needed_by_new_tables: HashSet<&String> = schema_plan
            .created()
            .filter(|definition| definition.kind == DefinitionKind::Table)
            .flat_map(|table| &table.needs)
            .map(|need| &need.on)
            .collect();
        for (definition, is_needed) in schema_plan.definitions.iter().zip(is_needed) {
            let must_match = needed_by_new_tables.contains(&definition.id) || is_needed && is_composite(definition);
            if must_match && schema_plan.gaps.differing_types.contains(&definition.id) {
                let message = format!("the target's {definition} differs from the source's");
                diagnostics.push(Diagnostic::error(message, "drop it from the target, or alter it to match"));
            }
        }
        diagnostics
    }
}

impl PostgresLoadPlan {
    pub async fn of(session: &Session, work: &Arc<TargetWork>) -> Result<(Self, TargetCheck)> {
        let (database, present) = futures::try_join!(
            read_database_info(session, work),
            definitions::existing_objects(session, &work.definitions)
        )?;
        let (mut definitions, ids) = ddl::with_portable_tables(work);
        let existing = ExistingObjects::new(work, &definitions, ids, present);
        let mut diagnostics = existing.leave_out(&mut definitions, &database);
        for (load, column) in work.loads.iter().flat_map(|load| load.carried().map(move |column| (load, column))) {
            let money = column.native_in(crate::SYSTEM).filter(|native| native.type_name.starts_with("money"));
            if money.is_some_and(|native| native.money_digits.unwrap_or(2) != session.info.money_digits) {
                let label = load.table.name.label(&column.name);
                let message = format!("{label} is `money`, which has a different number of digits in the target");
                diagnostics.push(Diagnostic::error(message, "give the target's database the source's `lc_monetary`"));
            }
        }
        let unread = definitions.iter().filter(|definition| {
            matches!(definition.kind, DefinitionKind::Sequence | DefinitionKind::Identity)
                && definition.position.is_none()
        });
        if let Some(first) = unread.clone().next() {
            let message = format!(
                "the source's role may not read the positions of {} sequences, such as {}",
                unread.count(),
                first.name
            );
            diagnostics.push(Diagnostic::warning(
                message,
                "grant it SELECT on them; until then, each continues from its column's largest value",
            ));
        }
        diagnostics.extend(database.missing_collations.iter().map(|name| {
            Diagnostic::warning(format!("the target has no collation {name}"), "its columns get the database's default")
        }));
        let gaps = TargetGaps {
            missing_collations: database.missing_collations.clone(),
            lacks_virtual_columns: session.info.version < 18,
            lacks_superuser: !database.is_superuser,
            differing_types: definitions
                .iter()
                .filter(|definition| existing.has_different_type(definition))
                .map(|definition| definition.id.clone())
                .collect(),
        };
        let schema_plan = SchemaPlan::new(work.clone(), definitions, existing.loads.clone(), gaps, &|definition| {
            existing.has(definition)
        });
        diagnostics.extend(existing.clashes(&schema_plan));
        diagnostics.extend(stale_bodies(&schema_plan));
        diagnostics.extend(missing_rights(session, &schema_plan, &database));
        let mut verdict = TargetCheck { diagnostics, preconditions: Vec::new() };
        let target_state = TargetState::read(session, &schema_plan, &mut verdict).await?;
        let DatabaseInfo { schemas, snapshot, .. } = database;
        Ok((Self { schema_plan, target_state, schemas: schemas.into_keys().collect(), snapshot }, verdict))
    }
}

/// Warns about function bodies that may use an old name. Only schema-qualified table names in a body are rewritten.
fn stale_bodies(schema_plan: &SchemaPlan) -> Vec<Diagnostic> {
    let mut old_names = HashSet::new();
    for (index, table) in schema_plan.work.loads.iter().map(|load| &load.table).enumerate() {
        old_names.extend(table.columns.iter().filter_map(|column| column.renamed_from.as_ref()));
        old_names.extend(Some(&schema_plan.table(index).name).filter(|name| **name != table.name.name));
    }
    let functions = schema_plan.created().filter(|definition| !old_names.is_empty() && has_text_body(definition));
    let warn = |function: &Definition| {
        let text = schema_plan.published.rewrite(Some(function), &function.statements.concat());
        let word = canonical(text.split_once("\nAS ")?.1).into_iter().find(|word| old_names.contains(word))?;
        let message = format!("the {function} may name {word}, which has another name in the target");
        Some(Diagnostic::warning(message, "replace the function in `target.after`"))
    };
    functions.filter_map(warn).collect()
}

fn missing_rights(session: &Session, schema_plan: &SchemaPlan, database: &DatabaseInfo) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let work = &schema_plan.work;
    if session.info.read_only {
        diagnostics
            .push(Diagnostic::error("the target database is read-only", "connect to a primary that accepts writes"));
    } else if !database.may_create_schemas {
        let message = "this role may not create the staging schema in the target";
        diagnostics.push(Diagnostic::error(message, "grant it CREATE on the database"));
    } else if !database.may_use_veilflow_schemas {
        let message = "the target has `_veilflow` schemas that another role made, and this role may not use them";
        diagnostics
            .push(Diagnostic::error(message, "run as that role, or give those schemas and their tables to this one"));
    }
    if let Some(schema) = &work.options.schema
        && !work.options.create_schema
        && !database.schemas.contains_key(schema)
    {
        let message = format!("the target has no schema {}", quote(schema));
        diagnostics.push(Diagnostic::error(message, "create it, or add `create_schema: true`"));
    }
    let schemas: BTreeSet<&str> = schema_plan.new_loads().map(|load| schema_of(&work.loads[load].table.name)).collect();
    for schema in schemas.into_iter().filter(|schema| database.schemas.get(*schema) == Some(&false)) {
        let message = format!("this role may not create tables in the target's schema {}", quote(schema));
        diagnostics.push(Diagnostic::error(message, "grant it CREATE on the schema"));
    }
    diagnostics
}
